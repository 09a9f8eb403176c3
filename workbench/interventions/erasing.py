"""Hooks that erase a concept or steer along it, and what an erasure does to the prediction.

The hooks are for `with model.hooks([hook]):`. Both are fitted on mean-pooled activations and are
affine, so applying them at every point does to the pooled activation just what was fitted.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import probes
from probes.results import Result
from probes.scaling import without_rounding
from probes.splits import MIN_TASKS
from workbench.core.arrays import Array, as_finite
from workbench.core.errors import InputError, Setting, as_input_errors
from workbench.core.progress import Progress, in_notebook
from workbench.core.statistics import bootstrap
from workbench.core.threads import one_thread
from workbench.interventions.pairs import require_within_limits
from workbench.interventions.runs import Hook, on_twin
from workbench.models.activations.collection import as_rows, read_columns
from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model
from workbench.models.twins import TWIN
from workbench.tasks import Batch, TaskSet
from workbench.tasks.data import is_class
from workbench.tasks.questions import only, questions

NOTHING, CONCEPT, SHUFFLED = "nothing", "the concept", "shuffled labels"
_N_SHUFFLES = 3
_N_PREDICTED = 48
"""The fresh tasks whose predictions are compared; the probe takes them all."""


def _checked(pooled: Any, concept: Any) -> tuple[Array, Array]:
    features, labels = as_finite(pooled, "pooled"), as_finite(concept, "concept")
    if features.ndim != 2 or labels.shape[:1] != features.shape[:1]:
        raise InputError(
            "pooled must be [tasks, width], with a concept for each task; they are "
            f"{list(features.shape)} and {list(labels.shape)}."
        )
    if not np.ptp(labels, axis=0).any():
        raise InputError("The concept is the same for every task, so it has no direction.")
    return without_rounding(features), labels


@one_thread()
def erasure(hook_name: str, pooled: Array, concept: Array) -> Hook:
    """LEACE (Belrose et al. 2023): the least change that hides `concept` from linear probes."""
    from concept_erasure import LeaceEraser

    features, labels = _checked(pooled, concept)
    # Shrinkage and the default tolerance would leave the concept in low-variance directions,
    # where a probe on standardised features finds it.
    eraser = LeaceEraser.fit(
        torch.tensor(features),
        torch.tensor((labels - labels.mean(0)) / labels.std(0).max()),  # the tolerance is absolute
        shrinkage=False,
        constrain_cov_trace=False,
        svd_tol=1e-9,
    )

    def erase(activation: Tensor, hook: Any) -> Tensor:
        # The classes, cells or heads of a row may lie side by side in `pooled`.
        rows = activation.cpu().double()
        rows = rows if rows.shape[-1] == features.shape[1] else as_rows(rows)
        return eraser(rows).to(activation).reshape(activation.shape)

    return hook_name, erase


@one_thread()
def steering(hook_name: str, pooled: Array, concept: Array, amount: float) -> Hook:
    """Add the average change in the activation for a rise of `amount` in `concept`."""
    features, labels = _checked(pooled, concept)
    if labels.size != len(labels):
        raise InputError("steering follows one concept, with one number for each task.")
    centred = labels.ravel() - labels.mean()
    slope = centred @ (features - features.mean(0)) / (centred @ centred)
    step = torch.as_tensor(as_finite(amount, "amount") * slope)
    return hook_name, lambda activation, hook: activation + step.to(activation)


@dataclass(frozen=True, eq=False, repr=False)
class ErasureEffect(Result):
    """What erasing a concept does to a probe, and to the prediction."""

    _rows: pd.DataFrame
    notes: tuple[str, ...] = ()

    def table(self) -> pd.DataFrame:
        """Columns source, erased, probe_r2, and moved with its low and high.

        `probe_r2` is that of a new probe on fresh tasks; classes have probe_auc in its place.
        `moved` is the RMS change of the predictive mean, or of a classifier's probabilities, as a
        share of their own deviation.
        """
        return self._rows.copy()

    def plot(self) -> Any:
        from workbench.interventions import plots

        return plots.erasure_figure(self.table())

    def __repr__(self) -> str:
        return "\n".join([self._rows.round(3).to_string(index=False), *self.notes])


class _Measured(NamedTuple):
    probe_score: float
    prediction: list[Array]
    """Each task's readings."""


class _Sample(NamedTuple):
    batches: list[Batch]
    labels: Array
    """In the order of the batches."""
    split: probes.Split | None = None

    @classmethod
    def drawn(cls, batch: Batch, targets: Sequence[str]) -> "_Sample":
        return cls([batch], np.column_stack([batch.params[name] for name in targets]))

    @classmethod
    def of_data(cls, tasks: TaskSet, targets: Sequence[str]) -> "_Sample":
        # In the order of their batches, which the labels and the split then have too.
        tasks = tasks.take(np.concatenate([batch.indices for batch in tasks.batches()]))
        (question,) = questions(tasks, targets)
        kept = tasks.take(question.rows)
        return cls(list(kept.batches()), question.labels(tasks.labels), question.split)


@torch.no_grad()
def _erased(
    model: Hooked, hook: str, fit: _Sample, fresh: _Sample, shuffles: int, progress: Progress
) -> pd.DataFrame:
    def pooled(sample: _Sample) -> Array:
        column = (hook, "mean")
        found = [
            read_columns(model, b.x, b.y, [column], b.periods, b.n_classes) for b in sample.batches
        ]
        return np.concatenate([own[column].reshape(len(own[column]), -1) for own in found])

    def predictions() -> Iterator[Array]:
        for batch in fresh.batches:
            x, y = batch.x[:_N_PREDICTED], batch.y[:_N_PREDICTED]
            readout = model.output_readout(
                model(x, y, x, **model.told(batch.periods, batch.n_classes))
            )
            yield from readout.reshape(len(y), -1).cpu().double().numpy()

    def measure(hooks: list[Hook]) -> _Measured:
        with model.hooks(list(hooks)), as_input_errors():
            score = probes.evaluate(pooled(fresh), fresh.labels, split=fresh.split)
            return _Measured(score.value, list(predictions()))

    features, labels = pooled(fit), fit.labels
    if is_class(labels):
        labels = 1.0 * (labels[:, None] == np.unique(labels))
    concepts = {CONCEPT: [labels]}
    if shuffles:
        rng = np.random.default_rng(0)
        concepts[SHUFFLED] = [rng.permutation(labels) for _ in range(shuffles)]
    intact = measure([])
    level = np.concatenate(intact.prediction).mean()
    spread = np.array([np.square(own - level).mean() for own in intact.prediction])
    rows = [(NOTHING, intact.probe_score, 0.0, 0.0, 0.0)]
    for done, (name, draws) in enumerate(concepts.items(), 1):
        erased = [measure([erasure(hook, features, draw)]) for draw in draws]
        by_task = zip(intact.prediction, *(one.prediction for one in erased), strict=True)
        moved = np.array([np.square(np.stack(after) - own).mean() for own, *after in by_task])
        interval = bootstrap(lambda change, size: np.sqrt(change / size), moved, spread)
        rows.append((name, float(np.mean([one.probe_score for one in erased])), *interval))
        progress("erasing", done, len(concepts))
    score = "probe_auc" if is_class(fit.labels) else "probe_r2"
    return pd.DataFrame(rows, columns=["erased", score, "moved", "low", "high"])


def _samples(tasks: TaskSet, n_tasks: int, targets: Sequence[str]) -> tuple[_Sample, _Sample]:
    """The tasks that the erasure is fitted on, and fresh ones."""
    question = only(questions(tasks, targets), "An erasure")
    if question.of_queries:
        raise InputError("An erasure needs a label of whole tasks, not of their held-out rows.")
    if tasks.data is None:
        fit, fresh = (_Sample.drawn(tasks.batch(i, n_tasks), question.targets) for i in (0, 1))
        return fit, fresh
    first, second = (half.sample(n_tasks) for half in tasks.apart(0.5))
    return _Sample.of_data(first, question.targets), _Sample.of_data(second, question.targets)


@one_thread()
def erasure_effect(
    model: Model,
    task: TaskSet | str = "frequency",
    site: str = "h",
    layer: int | None = None,
    n_tasks: int = 400,
    *,
    targets: Sequence[str] | None = None,
    n_context: int = 64,
    seed: int = 0,
    controls: bool = True,
    progress: Progress = in_notebook,
) -> ErasureEffect:
    """Erase the labels of a prior's or your own tasks at one place, by LEACE; measure on others.

    Any erasure disturbs a model, so the control is to erase shuffled labels in the same way.
    """
    model = as_model(model)
    hook = model.hook_at(site, layer)
    if n_tasks < MIN_TASKS:
        raise InputError(Setting("n_tasks", n_tasks), f" must be {MIN_TASKS} or more.")
    require_within_limits(n_tasks, n_context, "tasks")
    if not isinstance(task, TaskSet):
        task = TaskSet.parse(
            {"prior": task, "n_tasks": n_tasks, "n_context": n_context, "seed": seed}
        )
    fit, fresh = _samples(task, n_tasks, targets or ())

    def erased(network: Hooked) -> pd.DataFrame:
        return _erased(network, hook, fit, fresh, _N_SHUFFLES if controls else 0, progress)

    own = erased(model)
    twin, notes = on_twin(model, erased, controls)
    table = pd.concat({"model": own, TWIN: twin}, names=["source"]).reset_index(0)
    return ErasureEffect(table.reset_index(drop=True), notes)
