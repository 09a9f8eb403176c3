"""The tuned lens (Belrose et al. 2023): each layer's H is translated before the output head.

The translator is affine, and fitted to the last layer's H by ridge regression, as in Din et al.
(2023). It never sees a held-out y, so it can only find what the model itself will compute.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from probes.arrays import plain_array
from probes.results import Finding
from workbench.core.arrays import Array
from workbench.core.errors import InputError, Setting
from workbench.core.progress import Progress, in_notebook
from workbench.core.statistics import mean_interval
from workbench.core.threads import one_thread
from workbench.interventions.held_out import loss_name, task_losses, tasks_for
from workbench.interventions.losses import MODEL
from workbench.interventions.runs import lens_hooks, on_twin
from workbench.models.activations.collection import collect_columns
from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model
from workbench.models.twins import TWIN
from workbench.tasks import Batch, TaskSet

OWN_HEAD = "own head"
_FITTED_SHARE = 0.75
_MIN_TASKS = 8
_PENALTIES = np.logspace(-3, 5, 9)
_GOOD_ENOUGH = 1.25
"""Times the whole model's loss."""
_MAX_SHARE_OF_THE_MEAN = 0.95
"""A model whose loss is not clearly under this share of a constant's predicts nothing."""


@dataclass(frozen=True, eq=False, repr=False)
class TunedLens(Finding):
    """The loss of the prediction that each layer would give, on tasks that no lens has seen."""

    measure: str
    layers: tuple[int, ...]
    losses: dict[str, Array]
    """[task, layer]: by the model's tuned lens, by its own head, and by the twin's tuned lens."""
    notes: tuple[str, ...] = ()

    def table(self) -> pd.DataFrame:
        """Columns source, layer, loss, low and high."""
        rows = [
            (source, layer, *mean_interval(own))
            for source, by_task in self.losses.items()
            for layer, own in zip(self.layers, by_task.T, strict=True)
        ]
        return pd.DataFrame(rows, columns=["source", "layer", "loss", "low", "high"])

    @property
    def could_stop_at(self) -> int:
        """The first layer from which on the tuned lens is clearly within a quarter of the model."""
        own = self.losses[MODEL]
        highs = [mean_interval(loss - _GOOD_ENOUGH * own[:, -1])[2] for loss in own.T]
        short = [index for index, high in enumerate(highs[:-1]) if high > 0]
        return self.layers[max(short, default=-1) + 1]

    @property
    def sentence(self) -> str:
        """The finding in words."""
        own, layer = self.losses[MODEL], self.could_stop_at
        if TWIN in self.losses:
            gain = _MAX_SHARE_OF_THE_MEAN * self.losses[TWIN][:, -1] - own[:, -1]
            if mean_interval(gain)[1] <= 0:
                return "No layer predicts clearly better than the untrained twin."
        if layer == self.layers[-1]:
            return f"No earlier layer is clearly within a quarter of the model's {self.measure}."
        at = self.layers.index(layer)
        return (
            f"The model could stop after layer {layer}: with a tuned lens, its {self.measure} is "
            f"{own[:, at].mean():.3g}, against {own[:, -1].mean():.3g} at the end. "
            f"Its own head reads {self.losses[OWN_HEAD][:, at].mean():.3g} there."
        )

    def plot(self) -> Any:
        from workbench.interventions import plots

        return plots.tuned_lens_figure(self.table(), self.measure, self.sentence)


@torch.no_grad()
def _each_h(model: Hooked, batch: Batch) -> Array:
    hooks, told = list(lens_hooks(model).values()), model.told(batch.periods, batch.n_classes)
    cache = model.run_with_cache(batch.x, batch.y, batch.x_query, names_filter=hooks, **told)[1]
    return torch.stack([cache[hook] for hook in hooks], dim=1).float().cpu().numpy()


def _stored_h(model: Hooked, tasks: TaskSet, progress: Progress) -> Array:
    """[task, layer, row, ..., d_model]"""
    name = "h-of-each-layer.held-out"
    found, _ = collect_columns(model, tasks, [], {name: partial(_each_h, model)}, None, progress)
    return found[name]


def _translated(fitted_on: Array, h: Array) -> Array:
    """Each layer's H, plus what the later layers are expected to add."""
    from sklearn.linear_model import RidgeCV  # too slow to import for every analysis
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    width, translated = h.shape[-1], np.array(h)
    last = fitted_on[:, -1].reshape(-1, width)
    for layer in range(h.shape[1] - 1):
        rows = fitted_on[:, layer].reshape(-1, width).astype(float)
        translator = make_pipeline(StandardScaler(), RidgeCV(_PENALTIES)).fit(rows, last - rows)
        added = translator.predict(h[:, layer].reshape(-1, width))
        translated[:, layer] += added.reshape(h[:, layer].shape)
    return translated


@torch.no_grad()
def _losses(model: Hooked, tasks: TaskSet, h: Array) -> Array:
    """[task, layer]"""
    like, done = next(model.parameters()), 0

    def of(batch: Batch) -> Array:
        nonlocal done
        rows = done + np.arange(len(batch.y)) if batch.indices is None else batch.indices
        done += len(rows)
        task = batch.x, batch.y, batch.x_query, batch.n_classes
        outputs = [model.output_from(own, *task) for own in like.new_tensor(h[rows]).unbind(1)]
        found = [task_losses(model, o, batch.y, batch.y_query, batch.n_classes) for o in outputs]
        return plain_array(torch.stack(found, dim=1))

    return tasks.gathered(of)


@one_thread()
def tuned_lens(
    model: Model,
    tasks: TaskSet | str | None = None,
    n_tasks: int = 256,
    seed: int = 0,
    *,
    controls: bool = True,
    progress: Progress = in_notebook,
) -> TunedLens:
    """Each layer's loss through a lens that is fitted on three quarters of the tasks.

    The model's own head, which understates early layers, stands beside it. The control is a lens
    of the twin. The activations are kept in the store.
    """
    if n_tasks < _MIN_TASKS:
        raise InputError(Setting("n_tasks", n_tasks), f" must be {_MIN_TASKS} or more.")
    model = as_model(model)
    layers = tuple(lens_hooks(model))
    fitted_on, tested_on = tasks_for(model, tasks).sample(n_tasks, seed).apart(_FITTED_SHARE)

    def read(network: Hooked) -> tuple[Array, Array]:
        h = _stored_h(network, tested_on, progress)
        plain = _losses(network, tested_on, h)  # first, since it refuses a model without a head
        tuned = _translated(_stored_h(network, fitted_on, progress), h)
        return _losses(network, tested_on, tuned), plain

    losses = dict(zip((MODEL, OWN_HEAD), read(model), strict=True))
    twin, notes = on_twin(model, read, controls)
    losses |= {TWIN: twin[0]} if twin else {}
    return TunedLens(loss_name(tested_on.has_classes and model.classifies), layers, losses, notes)
