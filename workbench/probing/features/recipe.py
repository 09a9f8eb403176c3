"""What an autoencoder reads, and how it is trained."""

from typing import Self

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from workbench.core.arrays import Array
from workbench.core.specs import Spec
from workbench.kernels.families import Rng
from workbench.models.hooked import Hooked
from workbench.tasks import TaskSet

DEFAULT_TASKS = TaskSet(
    prior="spectral-mixture",
    options={"peaks": [1, 2], "band": [0.5, 5.0], "noise": [0.01, 0.3]},
    n_tasks=4000,
    n_context=64,
    n_query=32,
    spacing="random",
    beyond=0.25,
    batch_size=48,
    tasks_per_grid=4,
)


class _Forecasts(TaskSet):
    """An even context over the domain, whose steps the queries continue."""

    def _grid(self, rng: Rng, n: int, n_inputs: int) -> Array:
        low, high = self.domain
        return low + (high - low) * np.arange(n + self.n_query) / max(n - 1, 1)


def tasks_for(model: Hooked, tasks: TaskSet) -> TaskSet:
    """A forecaster gets an even context, and the next steps as its queries."""
    needs_steps = model.is_forecaster and tasks.spacing != "steps"
    return _Forecasts.parse(tasks.model_dump()) if needs_steps else tasks


class AutoencoderRecipe(Spec):
    """The contents of a sparse autoencoder's TOML config."""

    model: str | None = None
    """A name for `load`; None for a model that was given as an object."""
    site: str = "h"
    layer: int | None = None
    tasks: TaskSet = DEFAULT_TASKS
    n_features: PositiveInt = 128
    k: PositiveInt = 8
    """How many features may be active in a row."""
    steps: PositiveInt = 6000
    batch_size: PositiveInt = 512
    learning_rate: PositiveFloat = 3e-3
    seed: NonNegativeInt = 0
    controls: bool = True
    """Whether the untrained twin gets an autoencoder too."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.k > self.n_features:
            raise ValueError(f"k, {self.k}, cannot exceed n_features, {self.n_features}")
        if isinstance(self.tasks.n_context, tuple) or isinstance(self.tasks.n_inputs, tuple):
            raise ValueError("the tasks need one fixed n_context and n_inputs")
        if not self.tasks.n_query:
            raise ValueError("the tasks have no queries; give them an n_query")
        return self
