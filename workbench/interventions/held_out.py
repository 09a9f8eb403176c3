"""Tasks that a model can answer, and its predictions and loss at their held-out points."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from probes.arrays import plain_array
from workbench.core.arrays import Array
from workbench.core.errors import InputError, MissingPart, Setting
from workbench.core.statistics import SMALLEST_SCALE
from workbench.interventions.own_pairs import SHUFFLED_Y
from workbench.interventions.pairs import Pairs, make_pairs
from workbench.interventions.runs import Edits, pairs_for, run_edited
from workbench.models.hooked import Hooked
from workbench.tasks import TaskSet, as_tasks

Tasks = TaskSet | Pairs | str | None
"""A task set or a prior's name; the bases of some pairs; or None for tasks that suit the model."""
DEFAULT_TASKS = 32
_SERIES = TaskSet(prior="seasons", n_context=96, n_query=16, spacing="ahead")
_CURVES = TaskSet(
    prior="spectral-mixture",
    options={"noise": (0.1, 0.1)},
    n_context=64,
    n_query=16,
    spacing="random",
)
_TABLES = TaskSet(prior="table", n_context=96, n_query=16, n_inputs=4, spacing="table")
_HELD_OUT_SHARE = 0.25


def usual_tasks(model: Hooked) -> TaskSet:
    """Seasons for a forecaster, noisy curves for a model of one input, and otherwise tables."""
    if model.is_forecaster:
        return _SERIES
    if model.n_inputs == 1 or not (model.n_inputs or model.takes(4)):
        tasks = _CURVES if model.regresses else _TABLES.replace(n_inputs=1)
    else:
        tasks = _TABLES.replace(n_inputs=model.n_inputs or _TABLES.n_inputs)
    classes = (0,) if model.regresses else (2,)
    return tasks.replace(n_classes=classes, domain=model.domain or tasks.domain)


def tasks_for(model: Hooked, tasks: TaskSet | str | None) -> TaskSet:
    """With queries that the model can answer, and with classes in the form that it takes."""
    chosen = usual_tasks(model) if tasks is None else as_tasks(tasks)
    chosen = chosen.with_queries(model.is_forecaster)
    if model.is_forecaster and chosen.spacing == "ahead":
        horizon = len(model.forecast_points(np.arange(np.min(chosen.n_context))))
        chosen = chosen.replace(n_query=min(chosen.n_query, horizon))
    return chosen.for_classifier() if model.classifies else chosen


def _split_off_queries(model: Hooked, pairs: Pairs) -> Pairs:
    """Pairs that bring no held-out values give up some of their context."""
    model.require_interpolation("a loss on pairs without held-out values")
    n_points = pairs.base.shape[1]
    if n_points < 3:
        raise InputError("To hold a point out, the tasks need 3 or more.")
    order = np.random.default_rng(0).permutation(n_points)
    n_held = max(round(_HELD_OUT_SHARE * n_points), 1)
    held, kept = np.sort(order[:n_held]), np.sort(order[n_held:])
    y = pairs.base[:, kept]
    queries = {"x_query": pairs.x[:, held], "base_query": pairs.base[:, held]}
    return replace(Pairs(pairs.x[:, kept], y, y, n_classes=pairs.n_classes), **queries)  # type: ignore[arg-type]


def held_out(model: Hooked, tasks: Tasks, n_tasks: int = DEFAULT_TASKS, seed: int = 0) -> Pairs:
    """Pairs whose bases are the tasks: of one length, so that one pass takes them all."""
    if not isinstance(tasks, Pairs):
        if n_tasks < 2:
            raise InputError(Setting("n_tasks", n_tasks), " must be 2 or more.")
        tasks = make_pairs(tasks_for(model, tasks), n_tasks, seed=seed, vary=SHUFFLED_Y).swapped()
    pairs = pairs_for(model, tasks)
    return _split_off_queries(model, pairs) if pairs.base_query is None else pairs


def in_two_parts(model: Hooked, tasks: Tasks, n_tasks: int, seed: int) -> tuple[Pairs, Pairs]:
    """Tasks to choose on, and others to measure on."""
    parts: Any
    if isinstance(tasks, Pairs):
        if tasks.n_pairs < 4:
            raise InputError("Half of the pairs are kept to measure on, so give 4 or more.")
        parts = tasks[: tasks.n_pairs // 2], tasks[tasks.n_pairs // 2 :]
    else:
        parts = tasks_for(model, tasks).apart(0.5)
    first, second = (held_out(model, part, n_tasks, seed) for part in parts)
    return first, second


def as_channels(y: Array, context: Array, n_classes: int) -> Array:
    """[task, point, channel]: each class's indicator, or y standardised by its context."""
    if n_classes:
        return 1.0 * (y[..., None] == np.arange(n_classes))
    deviation = context.std(1, keepdims=True).clip(min=SMALLEST_SCALE)
    return ((y - context.mean(1, keepdims=True)) / deviation)[..., None]


def predictions(model: Hooked, out: Any, context: Array, n_classes: int) -> Array:
    """Like `as_channels`: each class's probability, or the standardised mean."""
    if n_classes:
        return plain_array(model.logits(out).softmax(-1)).astype(float)
    return as_channels(plain_array(model.moments(out, context)[0]), context, 0)


def loss_name(n_classes: int) -> str:
    return "log loss" if n_classes else "MSE"


def task_losses(model: Hooked, out: Any, y: Array, y_query: Any, n_classes: int) -> torch.Tensor:
    """[task]: the log loss, or the MSE in units of each context's variance."""
    if n_classes:
        return model.log_loss(out, y_query).mean(1)
    mean = model.moments(out, y)[0]
    if mean.shape != y_query.shape:
        raise MissingPart("This model has no prediction for each query.")
    deviation = mean.new_tensor(y.std(1, keepdims=True).clip(min=SMALLEST_SCALE))
    return ((mean - mean.new_tensor(y_query)) / deviation).square().mean(1)


def losses(model: Hooked, pairs: Pairs, out: Any) -> Array:
    """`task_losses` of the bases."""
    return plain_array(task_losses(model, out, pairs.base, pairs.base_query, pairs.n_classes))


@torch.no_grad()
def losses_with(model: Hooked, pairs: Pairs, edits: Edits) -> Array:
    return losses(model, pairs, run_edited(model, pairs.base_inputs, edits))
