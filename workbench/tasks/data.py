"""A user's own tasks, which a `TaskSet` holds in place of a prior."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from pydantic_core import core_schema

from probes.splits import MIN_TASKS
from workbench.core.arrays import Array
from workbench.core.errors import InputError, Message, Setting
from workbench.tasks import leaks
from workbench.tasks.batch import Batch, Labels

_WINDOWS_A_BLOCK = 4
"""For each window that is left out between two blocks."""


def is_class(label: Array) -> bool:
    return label.dtype.kind == "U"


def is_known(label: Array) -> Array:
    return label != "" if is_class(label) else ~np.isnan(label)


def _taken(labels: Labels, chosen: Array) -> Labels:
    return {name: values[chosen] for name, values in labels.items()}


class Data:
    """All that a stored result keeps of its data. Only a `HeldData` has the tasks themselves."""

    def __init__(self, name: str, digest: str) -> None:
        self.name = name
        self.digest = digest
        """A hash of the content."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Data) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<{self.name}>"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        def read(given: Any) -> Data:
            if isinstance(given, dict) and given.keys() == {"name", "digest"}:
                return Data(str(given["name"]), str(given["digest"]))
            if not isinstance(given, Data):
                raise ValueError("use TaskSet.from_series or TaskSet.from_table")
            return given

        def write(data: Data) -> dict[str, str]:
            return {"name": data.name, "digest": data.digest}

        writer = core_schema.plain_serializer_function_ser_schema(write, when_used="json")
        return core_schema.no_info_plain_validator_function(read, serialization=writer)


class HeldData(Data):
    """Tasks that are cut from `source`, each by its row of `places`."""

    why_alike: ClassVar[Message]
    """What joins tasks into too few clusters, and what to do about it."""
    n_query: int
    realisations = 1

    def __init__(self, name: str, source: Any, places: Array, labels: Labels) -> None:
        self.source, self.places, self.labels = source, places, labels
        content = hashlib.sha256()
        for key, part in {**vars(source), "places": places, "labels": labels}.items():
            for own, values in (part if isinstance(part, dict) else {"": part}).items():
                text = values.tobytes() if isinstance(values, np.ndarray) else repr(values).encode()
                content.update(f"{key}/{own}/{len(text)}".encode() + text)
        super().__init__(name, content.hexdigest()[:20])

    def __len__(self) -> int:
        return len(self.places)

    def take(self, chosen: Array) -> Self:
        return type(self)(self.name, self.source, self.places[chosen], _taken(self.labels, chosen))

    def sizes(self) -> dict[str, Any]:
        """The fields of a `TaskSet` that the data fixes."""
        raise NotImplementedError

    def _points(self, tasks: Array) -> tuple[Array, Array]:
        """x and y as a model gets them: the context, and then the queries."""
        raise NotImplementedError

    def task(self, index: int) -> pd.DataFrame:
        """In the user's own units and names, with the column is_query."""
        raise NotImplementedError

    def clusters(self, targets: Sequence[str]) -> Array:
        raise NotImplementedError

    def _ranks(self, seed: int) -> Array:
        """[task, any]: the place, in a random order, of each cluster that a task draws on."""
        clusters = self.clusters(())
        ranks = np.random.default_rng(seed).permutation(clusters.max() + 1)[clusters]
        return np.where(clusters == leaks.LEFT_OUT, np.nan, ranks)[:, None]

    def apart(self, share: float, seed: int) -> tuple[Array, Array]:
        """About this share of the tasks, and others that have nothing in common with those."""
        ranks = self._ranks(seed)
        cut = np.nanquantile(ranks, share, method="higher")
        cut = max(cut, np.nanmin(ranks) + 1)
        first, second = np.flatnonzero((ranks < cut).all(1)), np.flatnonzero((ranks >= cut).all(1))
        if not (len(first) and len(second)):
            raise InputError("No tasks are left to check the result on. ", self.why_alike)
        return first, second

    @cached_property
    def kinds(self) -> Array:
        """A number for each task. Only tasks of one kind share a batch."""
        return np.zeros(len(self), int)

    def batch(self, tasks: Array) -> Batch:
        x, y = self._points(tasks)
        n_context, rows = y.shape[1] - self.n_query, tasks.repeat(self.realisations)
        return Batch(
            x=x[:, :n_context],
            y=y[:, :n_context],
            x_query=x[:, n_context:],
            y_query=y[:, n_context:],
            f_query=y[:, n_context:],
            noise_std=np.full(len(y), np.nan),
            params=_taken(self.labels, rows),
            kernels=[None] * len(y),
            indices=(self.realisations * tasks[:, None] + range(self.realisations)).ravel(),
        )


@dataclass(frozen=True)
class Points:
    """Every series' known points, end to end."""

    x: Array
    """As the user has them: numbers or datetimes."""
    steps: Array
    """Of the calendar, so that a missing value leaves a gap. If there is none, x as numbers."""
    y: Array
    ends: Array
    """Where each series stops. The next four have an entry for each series too."""
    names: Array
    groups: Array
    is_even: Array
    periods: tuple[tuple[float, ...], ...]
    columns: tuple[str, str]
    """What the user calls x and y."""
    n_query: int


class SeriesData(HeldData):
    """A task's row of `places` is where it starts and stops among the `Points`."""

    why_alike = Message(
        "Equal or overlapping series, the windows of one series and a group each count once. "
        "Bring more series, or let ",
        Setting("window"),
        " cut a long one whose labels change along it.",
    )
    source: Points

    @property
    def n_query(self) -> int:  # type: ignore[override]
        return self.source.n_query

    @cached_property
    def series(self) -> Array:
        """Each task's."""
        return np.searchsorted(self.source.ends, self.places[:, 0], "right")

    @property
    def lengths(self) -> Array:
        """Of each task's context."""
        return np.diff(self.places)[:, 0] - self.n_query

    def with_context(self, n_context: int) -> Self:
        """The tasks that have so many points, each cut to its last ones."""
        kept = self.lengths >= n_context
        places = self.places[kept, 1:] - [n_context + self.n_query, 0]
        return type(self)(self.name, self.source, places, _taken(self.labels, kept))

    def sizes(self) -> dict[str, Any]:
        lengths = self.lengths
        spread = int(lengths.min()), int(np.median(lengths)), int(lengths.max())
        return {
            "n_context": spread if np.ptp(lengths) else spread[0],
            "spacing": "steps" if self.source.is_even[self.series].all() else "random",
        }

    @cached_property
    def kinds(self) -> Array:
        """Gaps count too: a model that fills them in must not pad one series to another's span."""
        start, stop = self.places.T
        steps, is_even = self.source.steps, self.source.is_even[self.series]
        span = (steps[stop - self.n_query - 1] - steps[start]) * is_even
        calendars = pd.factorize(pd.Series(self.source.periods))[0][self.series]
        return np.unique([stop - start, span, calendars], axis=1, return_inverse=True)[1].ravel()

    def _points(self, tasks: Array) -> tuple[Array, Array]:
        """The context spans [-1, 1]."""
        start, stop = self.places[tasks].T
        rows = start[:, None] + np.arange(stop[0] - start[0])
        steps = self.source.steps[rows] - self.source.steps[start, None]
        return 2 * steps / steps[:, [-self.n_query - 1]] - 1, self.source.y[rows]

    def batch(self, tasks: Array) -> Batch:
        return replace(super().batch(tasks), periods=self.source.periods[self.series[tasks[0]]])

    def task(self, index: int) -> pd.DataFrame:
        rows, (x_name, y_name) = np.arange(*self.places[index]), self.source.columns
        table = pd.DataFrame({x_name: self.source.x[rows], y_name: self.source.y[rows]})
        table.attrs["name"] = str(self.source.names[self.series[index]])
        return table.assign(is_query=rows > rows[-1] - self.n_query)

    def _changes_within_series(self, label: Array) -> bool:
        n_values = pd.Series(label).groupby(self.series).nunique()
        return bool((n_values > 1).mean() > 0.5)

    def _blocks(self) -> Array:
        """Runs of consecutive windows. Those that reach into the next run are left out."""
        order = np.argsort(self.places[:, 0], kind="stable")
        start, stop = self.places[order].T
        n_overlapping = int((np.searchsorted(start, stop) - np.arange(len(self))).max())
        size = min(_WINDOWS_A_BLOCK * n_overlapping, len(self) // MIN_TASKS)
        size = max(size, n_overlapping)
        blocks = np.arange(len(self)) // size
        next_start = np.append(start, stop.max())[np.minimum((blocks + 1) * size, len(self))]
        return np.where(stop > next_start, leaks.LEFT_OUT, blocks)[np.argsort(order)]

    def _joined(self, parts: Array) -> Array:
        """The clusters, if tasks of one part stay together."""
        kept = np.flatnonzero(parts != leaks.LEFT_OUT)
        wholes = [self.source.y[start:stop] for start, stop in self.places[kept]]
        found = np.full(len(self), leaks.LEFT_OUT)
        found[kept] = leaks.clusters(
            len(kept), [leaks.by_content(wholes), leaks.by_value(parts[kept])]
        )
        return found

    @cached_property
    def _by_group(self) -> Array:
        return self._joined(self.source.groups[self.series])

    def clusters(self, targets: Sequence[str]) -> Array:
        """A series stays whole, unless there are too few and no target is the series' own."""
        is_grouped = len(set(self.source.groups)) < len(self.source.groups)
        may_cut = all(self._changes_within_series(self.labels[name]) for name in targets)
        if len(set(self.series)) < MIN_TASKS <= len(self) and may_cut and not is_grouped:
            return self._joined(self._blocks())
        return self._by_group


@dataclass(frozen=True)
class Rows:
    """A table whose target is known in every row."""

    shown: Labels
    """Each input's column as the user has it, and then the target's."""
    index: Array
    x: Array
    """[row, input], each within [-1, 1]."""
    y: Array
    """[realisation, row]: the target, or an indicator of each class."""
    clusters: Array
    """Equal rows and rows of one group have the same number. The numbers are in random order."""
    n_query: int
    n_classes: int = 0
    """If not zero, y holds the number of each row's class instead."""


class TableData(HeldData):
    """A task's row of `places` lists its context's rows, and then its held-out ones."""

    why_alike = Message(
        "Tasks that share a row count once. Probe the held-out rows for one of the table's "
        "columns, or draw fewer and smaller tasks."
    )
    source: Rows

    @property
    def n_query(self) -> int:  # type: ignore[override]
        return self.source.n_query

    @property
    def realisations(self) -> int:  # type: ignore[override]
        return len(self.source.y)

    @property
    def held_out(self) -> Array:
        """[task, query]"""
        return self.places[:, -self.n_query :]

    @property
    def target(self) -> Array:
        return list(self.source.shown.values())[-1]

    @property
    def has_classes(self) -> bool:
        return is_class(self.target)

    def with_class_numbers(self) -> Self:
        classes, numbers = np.unique(self.target, return_inverse=True)
        source = replace(self.source, y=numbers[None].astype(float), n_classes=len(classes))
        return type(self)(self.name, source, self.places, self.labels)

    def sizes(self) -> dict[str, Any]:
        return {
            "n_context": self.places.shape[1] - self.n_query,
            "n_inputs": self.source.x.shape[1],
            "n_classes": (self.source.n_classes,),
            "spacing": "random",
        }

    def batch(self, tasks: Array) -> Batch:
        return replace(super().batch(tasks), n_classes=self.source.n_classes)

    def _points(self, tasks: Array) -> tuple[Array, Array]:
        rows = self.places[tasks]
        x = self.source.x[rows].repeat(self.realisations, axis=0)
        y = self.source.y[:, rows].swapaxes(0, 1).reshape(len(x), -1)
        return (x[..., 0] if x.shape[2] == 1 else x), y

    def task(self, index: int) -> pd.DataFrame:
        rows = self.places[index]
        table = pd.DataFrame(_taken(self.source.shown, rows), self.source.index[rows])
        return table.assign(is_query=np.arange(len(rows)) >= len(rows) - self.n_query)

    def _ranks(self, seed: int) -> Array:
        """Contexts may share rows, since it is the held-out ones that are read."""
        return self.source.clusters[self.held_out]

    def clusters(self, targets: Sequence[str]) -> Array:
        tasks = np.arange(len(self)).repeat(self.places.shape[1])
        return leaks.clusters(len(self), [(tasks, self.source.clusters[self.places.ravel()])])


def require_held(data: Data) -> HeldData:
    if not isinstance(data, HeldData):
        raise InputError(
            f"These tasks came from your own data ({data.name}), which is not stored with a "
            "result. Make them again, and pass them as ",
            Setting("tasks"),
            ".",
        )
    return data
