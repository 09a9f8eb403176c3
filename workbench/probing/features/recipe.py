"""What an autoencoder reads, and how it is trained."""

from typing import Self

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from workbench.core.arrays import Array
from workbench.core.specs import Spec
from workbench.kernels.families import Rng
from workbench.models.activations.collection import in_its_form
from workbench.models.hooked import Hooked
from workbench.tasks import TaskSet

REPORT_TASKS, MIN_REPORT_TASKS = 480, 8
_TRAINING_SHARE = 0.7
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
    """A forecaster gets an even context, and the next steps that it reaches as its queries."""
    needs_steps = model.is_forecaster and tasks.spacing != "steps" and not tasks.data
    if not needs_steps:
        return in_its_form(model, tasks)
    reach = len(model.forecast_points(np.arange(np.max(tasks.n_context))))
    return _Forecasts.parse(tasks.model_dump() | {"n_query": min(tasks.n_query, reach)})


def training_tasks(tasks: TaskSet) -> TaskSet:
    """Data keeps some back for the report."""
    return tasks.apart(_TRAINING_SHARE)[0] if tasks.data else tasks


def in_two_halves(tasks: TaskSet, most: int) -> TaskSet:
    """Of data. A report chooses on its first half and scores on its second, so none may leak."""
    data = tasks.held
    assert data
    rng = np.random.default_rng(tasks.seed)
    halves = [rng.permutation(half) for half in data.apart(0.5, tasks.seed)]
    count = min(most // 2, *map(len, halves))
    return tasks.take(np.concatenate([half[:count] for half in halves]))


def report_tasks(trained: TaskSet) -> TaskSet:
    """Fresh tasks like those of training."""
    if trained.data:
        return in_two_halves(trained.apart(_TRAINING_SHARE)[1], REPORT_TASKS)
    n_tasks = max(min(REPORT_TASKS, trained.n_tasks), MIN_REPORT_TASKS)
    return trained.replace(n_tasks=n_tasks, seed=trained.seed + 1)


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
        if (self.tasks.is_ragged and not self.tasks.data) or isinstance(self.tasks.n_inputs, tuple):
            raise ValueError("the tasks need one fixed n_context and n_inputs")
        if len(set(self.tasks.n_classes)) > 1:
            raise ValueError("the tasks need one fixed n_classes")
        if not self.tasks.n_query:
            raise ValueError("the tasks have no queries; give them an n_query")
        return self
