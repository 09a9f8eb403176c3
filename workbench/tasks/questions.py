"""What a probe is asked to read, from which rows, and a split of them that leaks nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

import probes
from probes.splits import MIN_TASKS
from workbench.core.arrays import Array
from workbench.core.errors import InputError, Message, Setting, unknown
from workbench.core.statistics import SMALLEST_SCALE
from workbench.tasks.batch import Batch, Labels
from workbench.tasks.data import TableData, is_class, is_known
from workbench.tasks.leaks import LEFT_OUT
from workbench.tasks.task_set import TaskSet

_ALIKE_ROWS = Message("Equal rows, and the rows of a group, each count once.")


@dataclass(frozen=True)
class Question:
    """One probe's: numbers that are read together, or one label of classes."""

    targets: tuple[str, ...]
    rows: Array | slice
    """Those with a known label that lie wholly in one cluster."""
    split: probes.Split
    """Of `rows`."""
    own_labels: Labels | None
    """Of each held-out query. None if the labels are of whole tasks."""

    @property
    def of_queries(self) -> bool:
        return self.own_labels is not None

    def labels(self, of_tasks: Labels) -> Array:
        columns = [(self.own_labels or of_tasks)[target][self.rows] for target in self.targets]
        return columns[0] if is_class(columns[0]) else np.column_stack(columns)


def by_query(tasks: TaskSet, values: Array) -> Array:
    """[task × realisation, query, ...] as a row for each query.

    A table's realisations are its classes' indicators, which describe one row between them.
    """
    if isinstance(tasks.data, TableData):
        values = values.reshape(tasks.n_tasks, tasks.realisations, tasks.n_query, -1).swapaxes(1, 2)
        return values.reshape(tasks.n_tasks * tasks.n_query, -1)
    return values.reshape(len(values) * tasks.n_query, -1)


def _standardised_queries(batch: Batch) -> Array:
    deviation = batch.y.std(1, keepdims=True).clip(SMALLEST_SCALE)
    return (batch.y_query - batch.y.mean(1, keepdims=True)) / deviation


def query_labels(tasks: TaskSet) -> Labels:
    """Of each held-out query: a table's columns, its target first; or its y, class or z-score."""
    if isinstance(data := tasks.data, TableData):
        *inputs, target = data.source.shown
        return {name: data.source.shown[name][data.held_out.ravel()] for name in (target, *inputs)}
    if tasks.has_classes:
        return {"y": tasks.gathered(lambda batch: batch.y_query).ravel().astype(int).astype(str)}
    return {"y": tasks.gathered(_standardised_queries).ravel()}


def _query_targets(tasks: TaskSet) -> list[str]:
    if isinstance(tasks.data, TableData):
        return list(query_labels(tasks))
    return ["y"] if tasks.n_query else []


def _query_clusters(tasks: TaskSet) -> tuple[Array, Message]:
    """With what makes a cluster."""
    if isinstance(data := tasks.data, TableData):
        return data.source.clusters[data.held_out.ravel()], _ALIKE_ROWS
    return tasks.clusters().repeat(tasks.realisations * tasks.n_query), tasks.why_alike


def target_names(tasks: TaskSet) -> list[str]:
    """The labels of whole tasks; of a table, which has none, those of its rows."""
    if isinstance(tasks.data, TableData):
        return _query_targets(tasks)
    return list(tasks.labels if tasks.data else tasks.batch(0, 1).params)


def _split(
    clusters: Array, label: Array | None, why_alike: Message, seed: int
) -> tuple[Array | slice, probes.Split]:
    is_used = (clusters != LEFT_OUT) & (True if label is None else is_known(label))
    rows = slice(None) if is_used.all() else np.flatnonzero(is_used)
    n_rows, n_clusters = is_used.sum(), len(np.unique(clusters[rows]))
    if n_clusters < MIN_TASKS <= n_rows:
        raise InputError(
            f"No split would be honest: a probe needs {MIN_TASKS} independent cases, and these "
            f"{n_rows:,} make only {n_clusters}. ",
            why_alike,
        )
    if n_clusters < MIN_TASKS:
        raise InputError(f"A probe needs at least {MIN_TASKS} tasks to split, not {n_clusters}.")
    classes = label[rows] if label is not None and is_class(label) else None
    return rows, probes.split_tasks(int(n_rows), seed, clusters[rows], classes)


def _together(targets: Sequence[str], labels: Labels) -> Iterator[tuple[str, ...]]:
    """Complete numbers share a probe. Any other label has its own."""
    alone = [
        n for n in targets if n in labels and (is_class(labels[n]) or np.isnan(labels[n]).any())
    ]
    if numbers := tuple(name for name in targets if name not in alone):
        yield numbers
    yield from ((name,) for name in alone)


def only(asked: list[Question], analysis: str) -> Question:
    if len(asked) > 1:
        one = Setting("targets", list(asked[0].targets))
        raise InputError(f"{analysis} reads numbers, or one label of classes. Choose with ", one)
    return asked[0]


def questions(tasks: TaskSet, targets: Sequence[str]) -> list[Question]:
    """With no `targets`: every label of the tasks, or else a table's target."""
    labels = tasks.labels if tasks.data else {}
    of_tasks, of_queries = list(labels or tasks.batch(0, 1).params), _query_targets(tasks)
    targets = targets or of_tasks or (of_queries[:1] if isinstance(tasks.data, TableData) else [])
    if not targets and tasks.data:
        raise InputError("These series have no label to probe for. Give them ", Setting("labels"))
    if not targets:
        raise InputError(f"Task {tasks.prior!r} gives no params to probe for.")
    for target in targets:
        if target not in of_tasks + of_queries:
            raise unknown("target", target, of_tasks + of_queries)
    found = []
    for names in _together([name for name in targets if name in of_tasks], labels):
        clusters = tasks.clusters(names).repeat(tasks.realisations)
        rows, split = _split(clusters, labels.get(names[0]), tasks.why_alike, tasks.seed)
        found.append(Question(names, rows, split, None))
    for name in (name for name in targets if name not in of_tasks):
        label, (clusters, why_alike) = query_labels(tasks)[name], _query_clusters(tasks)
        rows, split = _split(clusters, label, why_alike, tasks.seed)
        found.append(Question((name,), rows, split, {name: label}))
    return found
