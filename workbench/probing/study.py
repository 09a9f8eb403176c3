"""Is this quantity in the model, and where? A probe beside its controls."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import ConfigDict, NonNegativeInt, PositiveFloat, PositiveInt

import probes
from probes.results import Result
from probes.scoring import SHUFFLED, Score, score_table, shuffled
from workbench.core.arrays import Array
from workbench.core.errors import InputError, MissingPart, as_input_errors, unknown
from workbench.core.memory import require_memory
from workbench.core.progress import Progress, in_notebook
from workbench.core.specs import Spec
from workbench.core.tables import of_kind
from workbench.core.threads import one_thread, threads_for
from workbench.models.activations.collection import UNPOOLED, Column, collect_columns
from workbench.models.activations.store import Store
from workbench.models.hooked import Hooked
from workbench.models.registry import as_model
from workbench.models.twins import TWIN, twin_or_reason
from workbench.probing.controls import (
    CONTROLS,
    MODEL,
    PERIODOGRAM,
    PERIODOGRAM_HZ,
    RAW_Y,
    check_controls,
    model_free_features,
)
from workbench.tasks import TaskSet

Pooling = Literal["mean", "max", "mean+std", "attention", "none"]
ProbeKind = Literal["ridge", "mlp"]


class Reading(Spec):
    """Where to read, and with what."""

    model_config = ConfigDict(use_attribute_docstrings=True)
    site: str = "h"
    """A site or hook name, or several joined by "+"."""
    layer: int | None = None
    head: NonNegativeInt | None = None
    pooling: Pooling = "mean"
    """With "none", a probe reads every row: for rows that mean the same in every task."""
    probe: ProbeKind = "ridge"
    """With attention pooling, "ridge" means a linear read-out trained with the pooling."""
    alpha: PositiveFloat | None = None
    """Ridge's penalty; by default it is chosen on validation tasks."""
    max_epochs: PositiveInt | None = None
    """For a probe that is a network, in place of its own limit."""

    def place(self) -> dict[str, Any]:
        """These settings alone, without a subclass's."""
        return self.model_dump(include={*Reading.model_fields})

    def columns(self, model: Hooked) -> list[Column]:
        hooks = [model.hook_at(site, self.layer) for site in self.site.split("+")]
        if self.head is not None:
            for hook in hooks:
                model.head_axis(hook, self.head)
        return [(hook, UNPOOLED if self.pooling == "attention" else self.pooling) for hook in hooks]

    def estimator(self, seed: int, unpooled: bool) -> Any:
        if self.probe == "ridge" and not unpooled:
            return probes.RidgeProbe(self.alpha)
        options: dict[str, Any] = {"seed": seed}
        if self.max_epochs:
            options["max_epochs"] = self.max_epochs
        if self.probe == "ridge":
            return probes.AttentionProbe(hidden=(), learning_rate=3e-3, **options)
        return (probes.AttentionProbe if unpooled else probes.MLPProbe)(**options)


@dataclass(frozen=True)
class ProbeResult(Result):
    """A probe's score on test tasks, beside its controls'."""

    reading: Reading
    targets: tuple[str, ...]
    score: Score
    controls: dict[str, Score]
    notes: tuple[str, ...] = ()

    def table(self) -> pd.DataFrame:
        """A row for each source of features and each target; target "all" is their mean."""
        rows: list[tuple[Any, ...]] = []
        for source, score in {MODEL: self.score, **self.controls}.items():
            rows.append((source, "all", score.r2, score.low, score.high))
            if len(self.targets) > 1:
                pairs = zip(self.targets, score.per_target, strict=True)
                rows += [(source, target, *figures) for target, figures in pairs]
        return of_kind(score_table(rows, "source", "target"), "probe", self.notes)

    def plot(self) -> Any:
        from workbench.probing import plots

        return plots.probe_figure(self.table())

    def plot_predictions(self) -> Any:
        """What the probe reads from each test task, against the truth."""
        from workbench.probing import plots

        return plots.scatter_figure(self.score, self.targets)

    def _caption(self) -> str:
        return f"Test R² for {', '.join(self.targets)}, with 95% intervals"

    def __str__(self) -> str:
        lines = [f"R² for {', '.join(self.targets)} [95% interval]"]
        scores = {MODEL: self.score, **self.controls}
        lines += [f"  {source:16} {score}" for source, score in scores.items()]
        return "\n".join([*lines, *self.notes])


def _as_names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _require_room(tasks: TaskSet) -> None:
    """A probe holds every task's features at once, and the controls' are as wide as y."""
    n_context = np.max(tasks.n_context)
    width = int(n_context) + 2 * len(PERIODOGRAM_HZ)
    what = f"Probing {tasks.n_tasks:,} tasks of {n_context:,} points"
    require_memory(8 * width * tasks.n_tasks * tasks.realisations, what, "Use fewer of either.")


class ProbeStudy:
    """One model on one task set. Readings share forward passes, the split and controls."""

    def __init__(
        self,
        model: Hooked | str | Path,
        tasks: TaskSet | str,
        targets: Sequence[str] | None = None,
        store: Store | None = None,
        progress: Progress = in_notebook,
        estimator: Any = None,
    ) -> None:
        """`estimator` stands in for each reading's own probe."""
        self.model = as_model(model)
        self.tasks = TaskSet.parse({"prior": tasks}) if isinstance(tasks, str) else tasks
        _require_room(self.tasks)
        self._estimator = estimator
        available = list(self.tasks.batch(0, 1).params)
        self.targets = _as_names(targets or available)
        if not self.targets:
            raise InputError(f"Task {self.tasks.prior!r} gives no params to probe for.")
        for target in self.targets:
            if target not in available:
                raise unknown("target", target, available)
        n_rows = self.tasks.n_tasks * self.tasks.realisations
        with as_input_errors():
            task_of_row = np.arange(n_rows) // self.tasks.realisations
            self.split = probes.split_tasks(n_rows, self.tasks.seed, task_of_row)
        self._store, self._progress = store, progress
        self._columns: dict[str, dict[Column, Array]] = {MODEL: {}, TWIN: {}}
        self._model_free_scores: dict[tuple[Any, ...], Score] = {}

    @property
    def usual_controls(self) -> tuple[str, ...]:
        """All that apply to these tasks."""
        is_series = self.tasks.n_inputs == 1 and isinstance(self.tasks.n_context, int)
        return CONTROLS if is_series else (TWIN, SHUFFLED)

    @cached_property
    def _twin(self) -> tuple[Hooked | None, str]:
        return twin_or_reason(self.model)

    @cached_property
    def params(self) -> dict[str, Array]:
        return collect_columns(self.model, self.tasks, [], store=self._store)[1]

    @property
    def labels(self) -> Array:
        return np.column_stack([self.params[target] for target in self.targets])

    @cached_property
    def _model_free(self) -> dict[str, Array]:
        if PERIODOGRAM not in self.usual_controls:
            raise InputError("The periodogram and raw y controls need one input and one n_context.")
        return model_free_features(self.tasks)

    def _collect(self, readings: Iterable[Reading], source: str) -> None:
        model = self._twin[0] if source == TWIN else self.model
        if model is None:
            raise MissingPart(self._twin[1])
        held = self._columns[source]
        missing = {c for reading in readings for c in reading.columns(model)} - held.keys()
        if missing:
            found, self.params = collect_columns(
                model, self.tasks, sorted(missing), None, self._store, self._progress
            )
            held |= found

    def prefetch(self, readings: Sequence[Reading], controls: Sequence[str] = ()) -> None:
        """Collect what all `readings` need in one pass of the model, and one of its twin."""
        self._collect(readings, MODEL)
        if TWIN in self._available(controls)[0]:
            self._collect(readings, TWIN)

    def _available(self, controls: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The controls that can be run, and a note if the twin is not among them."""
        controls = self.usual_controls if controls is CONTROLS else _as_names(controls)
        check_controls(controls)
        if TWIN in controls and self._twin[0] is None:
            return tuple(name for name in controls if name != TWIN), (self._twin[1],)
        return controls, ()

    def _of_head(self, values: Array, column: Column, head: int | None) -> Array:
        if head is None:
            return values
        hook, pooling = column
        axis = self.model.head_axis(hook, head)
        if pooling != UNPOOLED:
            axis -= 1  # the rows are gone
        # Where heads are the last axis, "mean+std" lists them twice.
        return values.take(range(head, values.shape[axis], self.model.n_heads), axis)

    def features(self, reading: Reading, source: str = MODEL) -> Array:
        """[tasks, width], or [tasks, points, width] for attention pooling."""
        if source in (PERIODOGRAM, RAW_Y):
            return self._model_free[source]
        source = MODEL if source == SHUFFLED else source
        self._collect([reading], source)
        parts = [
            self._of_head(self._columns[source][column], column, reading.head)
            for column in reading.columns(self.model)
        ]
        kept = 2 if reading.pooling == "attention" else 1
        if len({part.shape[:kept] for part in parts}) > 1:
            raise MissingPart(f"The sites of {reading.site!r} have no rows in common to attend to.")
        return np.concatenate([part.reshape(*part.shape[:kept], -1) for part in parts], axis=-1)

    def _probe(self, reading: Reading, features: Array) -> Any:
        if self._estimator is not None:
            return self._estimator
        return reading.estimator(self.tasks.seed, unpooled=features.ndim == 3)

    def _score(self, reading: Reading, source: str) -> Score:
        key = (source, reading.probe, reading.alpha, reading.max_epochs)
        if key in self._model_free_scores:
            return self._model_free_scores[key]
        features, seed = self.features(reading, source), self.tasks.seed
        labels = shuffled(self.labels, seed) if source == SHUFFLED else self.labels
        with as_input_errors(), threads_for(features.size * min(features.shape[-2:])):
            estimator = self._probe(reading, features)
            score = probes.evaluate(features, labels, estimator, self.split, seed)
        if source in (PERIODOGRAM, RAW_Y):
            self._model_free_scores[key] = score
        return score

    @one_thread()
    def run(self, reading: Reading, controls: Sequence[str] = CONTROLS) -> ProbeResult:
        controls, notes = self._available(controls)
        scores = {}
        for source in (MODEL, *controls):
            scores[source] = self._score(reading, source)
            self._progress("fitting probes", len(scores), len(controls) + 1)
        return ProbeResult(reading, self.targets, scores.pop(MODEL), scores, notes)

    def compare(
        self, readings: Sequence[Reading], controls: Sequence[str] = CONTROLS
    ) -> pd.DataFrame:
        """The tables of several readings, stacked, with each one's settings as columns."""
        self.prefetch(readings, controls)
        tables = [self.run(r, controls).table().assign(**r.place()) for r in readings]
        return pd.concat(tables, ignore_index=True)

    @one_thread()
    def data_efficiency(self, reading: Reading) -> pd.DataFrame:
        """R² against the number of training tasks, for the model and its feature controls."""
        rows = []
        controls, notes = self._available(CONTROLS)
        for source in (MODEL, *(name for name in controls if name != SHUFFLED)):
            features, seed = self.features(reading, source), self.tasks.seed
            estimator = self._probe(reading, features)
            with as_input_errors():
                curve = probes.data_efficiency(
                    features, self.labels, None, estimator, seed, self.split
                )
            rows += [(source, size, s.r2, s.low, s.high) for size, s in curve.items()]
        return of_kind(score_table(rows, "source", "n_train"), "efficiency", notes)


def _as_estimator(probe: Any, pooling: str, alpha: float | None) -> Any:
    if isinstance(probe, type) or not all(hasattr(probe, name) for name in ("fit", "predict")):
        raise InputError('probe must be "ridge", "mlp", or an object with fit and predict.')
    if pooling == "attention" or alpha is not None:
        raise InputError("Attention pooling and alpha belong to the built-in probes.")
    return probe


def probe(
    model: Hooked | str | Path = "dva",
    task: TaskSet | str = "frequency",
    site: str = "h",
    *,
    layer: int | None = None,
    head: int | None = None,
    pooling: str = "mean",
    probe: Any = "ridge",
    alpha: float | None = None,
    max_epochs: int | None = None,
    targets: Sequence[str] | None = None,
    controls: Sequence[str] = CONTROLS,
    n_tasks: int = 2000,
    seed: int = 0,
    progress: Progress = in_notebook,
) -> ProbeResult:
    """Probe `site` for a task's true parameters. A `TaskSet` brings its own size and seed.

    `probe` is "ridge", "mlp", or any estimator with `fit` and `predict`.
    """
    estimator = None
    if not isinstance(probe, str):
        estimator, probe = _as_estimator(probe, pooling, alpha), "ridge"
    place = {"site": site, "layer": layer, "head": head}
    fitting = {"probe": probe, "alpha": alpha, "max_epochs": max_epochs}
    reading = Reading.parse({**place, "pooling": pooling, **fitting})
    if isinstance(task, str):
        task = TaskSet.parse({"prior": task, "n_tasks": n_tasks, "seed": seed})
    study = ProbeStudy(model, task, targets, progress=progress, estimator=estimator)
    return study.run(reading, controls)
