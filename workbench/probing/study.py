"""Is this quantity in the model, and where? A probe beside its controls."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import ConfigDict, NonNegativeInt, PositiveFloat, PositiveInt

import probes
from probes.results import Result
from probes.scoring import SHUFFLED, ClassScore, Score, shuffled
from workbench.core.arrays import Array
from workbench.core.errors import InputError, MissingPart, as_input_errors
from workbench.core.memory import require_memory
from workbench.core.progress import Progress, in_notebook
from workbench.core.specs import Spec
from workbench.core.tables import of_kind
from workbench.core.threads import one_thread, threads_for
from workbench.models.activations.collection import (
    QUERIES,
    UNPOOLED,
    Column,
    collect_columns,
    in_its_form,
)
from workbench.models.activations.store import Store
from workbench.models.hooked import Hooked
from workbench.models.registry import as_model
from workbench.models.twins import TWIN, twin_or_reason
from workbench.probing.controls import (
    CONTROLS,
    MODEL,
    MODEL_FREE,
    PERIODOGRAM_HZ,
    check_controls,
    model_free_features,
    usual_controls,
)
from workbench.tasks import TaskSet
from workbench.tasks.questions import Question, by_query, only, questions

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

    def columns(self, model: Hooked, of_queries: bool = False) -> list[Column]:
        hooks = [model.hook_at(site, self.layer) for site in self.site.split("+")]
        if self.head is not None:
            for hook in hooks:
                model.head_axis(hook, self.head)
        pooling = UNPOOLED if self.pooling == "attention" else self.pooling
        return [(hook, QUERIES if of_queries else pooling) for hook in hooks]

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
    others: tuple["ProbeResult", ...] = ()
    """Of targets that need a probe of their own, such as each label of classes."""

    def _rows(self, is_alone: bool) -> list[dict[str, Any]]:
        places: list[tuple[str, int | None]] = [("all", None)] if is_alone else []
        if len(self.targets) > 1 or not is_alone:
            places += [(target, index) for index, target in enumerate(self.targets)]
        return [
            {"source": source, "target": target, **score.columns(index)}
            for source, score in {MODEL: self.score, **self.controls}.items()
            for target, index in places
        ]

    def table(self) -> pd.DataFrame:
        """A row for each source of features and each target.

        Numbers have the column r2, and classes auc and accuracy. Where one probe reads all the
        targets, target "all" is their mean.
        """
        rows = [row for part in (self, *self.others) for row in part._rows(not self.others)]
        return of_kind(pd.DataFrame(rows), "probe", self.notes)

    def plot(self) -> Any:
        from workbench.probing import plots

        return plots.probe_figure(self.table())

    def plot_predictions(self) -> Any:
        """What the probe reads from each test task, against the truth."""
        from workbench.probing import plots

        if isinstance(self.score, ClassScore):
            return plots.confusion_figure(self.score)
        return plots.scatter_figure(self.score, self.targets)

    @property
    def _measure(self) -> str:
        return "Classes" if isinstance(self.score, ClassScore) else "R²"

    def _caption(self) -> str:
        targets = (target for part in (self, *self.others) for target in part.targets)
        return f"Test scores for {', '.join(targets)}, with 95% intervals"

    def __str__(self) -> str:
        lines = [f"{self._measure} for {', '.join(self.targets)} [95% interval]"]
        scores = {MODEL: self.score, **self.controls}
        width = max(16, *map(len, scores))
        lines += [f"  {source:{width}} {score}" for source, score in scores.items()]
        return "\n".join([*lines, *map(str, self.others), *self.notes])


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
        self.tasks = in_its_form(self.model, tasks)
        _require_room(self.tasks)
        self._estimator = estimator
        self.questions = questions(self.tasks, _as_names(targets or ()))
        self.targets = tuple(name for question in self.questions for name in question.targets)
        self._store, self._progress = store, progress
        self._columns: dict[str, dict[Column, Array]] = {MODEL: {}, TWIN: {}}
        self._model_free: dict[tuple[str, bool], Array] = {}
        self._model_free_scores: dict[tuple[Any, ...], Score] = {}

    @property
    def split(self) -> probes.Split:
        """Of the first question, like `labels`."""
        return self.questions[0].split

    @cached_property
    def _twin(self) -> tuple[Hooked | None, str]:
        return twin_or_reason(self.model)

    @cached_property
    def params(self) -> dict[str, Array]:
        """The labels of whole tasks."""
        return collect_columns(self.model, self.tasks, [], store=self._store)[1]

    @property
    def labels(self) -> Array:
        return self.questions[0].labels(self.params)

    def _collect(self, readings: Iterable[Reading], source: str) -> None:
        model = self._twin[0] if source == TWIN else self.model
        if model is None:
            raise MissingPart(self._twin[1])
        held = self._columns[source]
        levels = {question.of_queries for question in self.questions}
        wanted = {c for one in readings for level in levels for c in one.columns(model, level)}
        missing = wanted - held.keys()
        if missing:
            found, self.params = collect_columns(
                model, self.tasks, sorted(missing), None, self._store, self._progress
            )
            held |= found

    def prefetch(self, readings: Sequence[Reading], controls: Sequence[str] = ()) -> None:
        """Collect what all `readings` need in one pass of the model, and one of its twin."""
        self._collect(readings, MODEL)
        if TWIN in self.available(controls, self.questions[0])[0]:
            self._collect(readings, TWIN)

    def available(
        self, controls: Sequence[str], question: Question
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The controls that can be run, and a note if the twin is not among them."""
        usual = usual_controls(self.tasks, question.of_queries)
        controls = usual if controls is CONTROLS else _as_names(controls)
        check_controls(controls)
        if TWIN in controls and self._twin[0] is None:
            return tuple(name for name in controls if name != TWIN), (self._twin[1],)
        return controls, ()

    def _of_head(self, values: Array, column: Column, head: int | None) -> Array:
        if head is None:
            return values
        hook, pooling = column
        axis = self.model.head_axis(hook, head)
        if pooling not in (UNPOOLED, QUERIES):
            axis -= 1  # the rows are gone
        # Where heads are the last axis, "mean+std" lists them twice.
        return values.take(range(head, values.shape[axis], self.model.n_heads), axis)

    def _activations(self, reading: Reading, source: str, of_queries: bool) -> Array:
        self._collect([reading], source)
        parts = [
            self._of_head(self._columns[source][column], column, reading.head)
            for column in reading.columns(self.model, of_queries)
        ]
        kept = 2 if reading.pooling == "attention" or of_queries else 1
        if len({part.shape[:kept] for part in parts}) > 1:
            raise MissingPart(f"The sites of {reading.site!r} have no rows in common to attend to.")
        return np.concatenate([part.reshape(*part.shape[:kept], -1) for part in parts], axis=-1)

    def features(
        self, reading: Reading, source: str = MODEL, question: Question | None = None
    ) -> Array:
        """[rows, width], or [rows, points, width] for attention pooling."""
        question = question or self.questions[0]
        key = (source, question.of_queries)
        if source not in MODEL_FREE:
            found = self._activations(reading, MODEL if source == SHUFFLED else source, key[1])
        elif key in self._model_free:
            found = self._model_free[key]
        else:
            found = self._model_free[key] = model_free_features(source, self.tasks, key[1])
        return (by_query(self.tasks, found) if question.of_queries else found)[question.rows]

    def _probe(self, reading: Reading, features: Array) -> Any:
        if self._estimator is not None:
            return self._estimator
        return reading.estimator(self.tasks.seed, unpooled=features.ndim == 3)

    def _score(self, reading: Reading, source: str, question: Question) -> Score:
        key = (source, question.targets, reading.probe, reading.alpha, reading.max_epochs)
        if key in self._model_free_scores:
            return self._model_free_scores[key]
        features, seed = self.features(reading, source, question), self.tasks.seed
        labels = question.labels(self.params)
        with as_input_errors(), threads_for(features.size * min(features.shape[-2:])):
            labels = shuffled(labels, seed) if source == SHUFFLED else labels
            estimator = self._probe(reading, features)
            score = probes.evaluate(features, labels, estimator, question.split, seed)
        if source in MODEL_FREE:
            self._model_free_scores[key] = score
        return score

    def _answer(self, reading: Reading, controls: Sequence[str], question: Question) -> ProbeResult:
        controls, notes = self.available(controls, question)
        scores = {}
        for source in (MODEL, *controls):
            scores[source] = self._score(reading, source, question)
            self._progress("fitting probes", len(scores), len(controls) + 1)
        return ProbeResult(reading, question.targets, scores.pop(MODEL), scores, notes)

    @one_thread()
    def run(self, reading: Reading, controls: Sequence[str] = CONTROLS) -> ProbeResult:
        first, *others = (self._answer(reading, controls, one) for one in self.questions)
        return replace(first, others=tuple(replace(one, notes=()) for one in others))

    def compare(
        self, readings: Sequence[Reading], controls: Sequence[str] = CONTROLS
    ) -> pd.DataFrame:
        """The tables of several readings, stacked, with each one's settings as columns."""
        self.prefetch(readings, controls)
        tables = [self.run(r, controls).table().assign(**r.place()) for r in readings]
        return pd.concat(tables, ignore_index=True)

    @one_thread()
    def data_efficiency(self, reading: Reading) -> pd.DataFrame:
        """The score against the number of training tasks, beside the controls' features."""
        rows = []
        controls, notes = self.available(CONTROLS, only(self.questions, "A curve"))
        for source in (MODEL, *(name for name in controls if name != SHUFFLED)):
            features, seed = self.features(reading, source), self.tasks.seed
            estimator = self._probe(reading, features)
            with as_input_errors():
                curve = probes.data_efficiency(
                    features, self.labels, None, estimator, seed, self.split
                )
            rows += [{"source": source, "n_train": n, **own.columns()} for n, own in curve.items()]
        return of_kind(pd.DataFrame(rows), "efficiency", notes)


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
    """Probe `site` for the tasks' labels. A `TaskSet` brings its own size and seed.

    `probe` is "ridge", "mlp", or any estimator with `fit` and `predict`. Numbers are scored by R²,
    and classes by AUC and balanced accuracy. A target that is a table's column, or "y", is read
    from each held-out row.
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


def data_efficiency(
    model: Hooked | str | Path = "dva",
    task: TaskSet | str = "frequency",
    site: str = "h",
    *,
    targets: Sequence[str] | None = None,
    progress: Progress = in_notebook,
    **reading: Any,
) -> pd.DataFrame:
    """`probe`'s score against the number of training tasks, with the same keywords."""
    study = ProbeStudy(model, task, targets, progress=progress)
    return study.data_efficiency(Reading.parse({"site": site, **reading}))
