"""Reading a user's series with their labels, and cutting them into tasks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from workbench.core.arrays import Array, as_finite, as_floats
from workbench.core.errors import InputError, Message, Setting
from workbench.reading.calendars.axis import Axis, axis_of
from workbench.reading.calendars.calendar import Calendar
from workbench.reading.columns import Dataset, reshaped, select
from workbench.reading.marks import without_marks
from workbench.reading.roles import is_identifier_heading, is_series_heading
from workbench.reading.selection import Selection
from workbench.reading.table import NUMBER, Column, Table
from workbench.tasks.batch import Labels
from workbench.tasks.data import Points, SeriesData
from workbench.tasks.own_labels import (
    as_label,
    column_label,
    group_numbers,
    is_table,
    named_table,
    require_count,
)

MIN_CONTEXT = 6
MAX_TASKS = 1_000_000
_MAX_DEFAULT_QUERIES = 16
_MAX_PERIODS = 4


@dataclass(frozen=True)
class _Series:
    name: str
    x: Array
    y: Array
    axis: Axis | None = None
    """None where x merely counts the points."""
    labels: Labels = field(default_factory=dict)
    """Those that change along it, with a value for each point."""
    aggregate: str | None = None

    def take(self, rows: Array) -> "_Series":
        labels = {name: values[rows] for name, values in self.labels.items()}
        return replace(self, x=self.x[rows], y=self.y[rows], labels=labels)

    def tidied(self) -> "_Series":
        """Its known points in order, one at each x."""
        known = np.flatnonzero(np.isfinite(self.x) & np.isfinite(self.y))
        own = self.take(known[np.argsort(self.x[known], kind="stable")])
        firsts = np.flatnonzero(np.diff(own.x, prepend=-np.inf))
        if len(firsts) == len(own.x):
            return own
        totals, counts = np.add.reduceat(own.y, firsts), np.diff(firsts, append=len(own.x))
        return replace(own.take(firsts), y=totals if self.aggregate == "sum" else totals / counts)


@dataclass(frozen=True)
class Collection:
    name: str
    series: list[_Series]
    labels: Labels
    """With a value for each series, or for each window that is yet to be cut."""
    groups: Any
    periods: Any = None
    columns: tuple[str, str] = ("x", "y")


def _array_series(name: Any, values: Any, missing: tuple[str, ...]) -> _Series:
    y = as_floats(values, f"Series {name}")
    if y.ndim != 1:
        raise InputError(f"Series {name} must have one axis, not the shape {list(y.shape)}.")
    y = without_marks(y, f"series {name}", missing)[0]
    if isinstance(values, pd.Series) and not pd.api.types.is_integer_dtype(values.index):
        x, axis = axis_of(values.index)
        return _Series(str(name), x, y, axis)
    return _Series(str(name), np.arange(len(y), dtype=float), y)


def _listed(data: Any) -> Mapping[Any, Any]:
    if isinstance(data, Mapping):
        return data
    if not hasattr(data, "__iter__") or getattr(data, "ndim", 1) == 0:
        raise InputError("The series must be a list of arrays, a long DataFrame or a file's path.")
    entries = list(data)
    return {0: data} if entries and np.ndim(entries[0]) == 0 else dict(enumerate(entries))


def _with_labels(series: list[_Series], given: Any) -> tuple[list[_Series], Labels]:
    """Labels that have a value for each point go to their series."""
    if isinstance(given, pd.Series):
        given = {given.name or "label": given}
    if not isinstance(given, Mapping | pd.DataFrame):
        raise InputError(Setting("labels"), ' must map each name to its values: {"kind": [...]}.')
    lengths, labels = [len(own.y) for own in series], {}
    for key, values in given.items():
        name, what = str(key), f"Label {key!r}"
        if isinstance(values, Mapping):
            by_name = {str(key): value for key, value in values.items()}
            values = [by_name.get(own.name) for own in series]
        parts = list(values) if hasattr(values, "__iter__") else []
        if parts and np.ndim(parts[0]) == 1:
            if list(map(np.size, parts)) != lengths:
                raise InputError(f"{what} must have one value for each point of each series.")
            flat = as_label(pd.concat(map(pd.Series, parts)), what)
        elif lengths != [len(flat := as_label(values, what))]:
            labels[name] = flat
            continue
        pairs = zip(series, np.split(flat, np.cumsum(lengths)[:-1]), strict=True)
        series = [replace(own, labels=own.labels | {name: part}) for own, part in pairs]
    return series, labels


def _from_arrays(data: Any, labels: Any, groups: Any, selection: Selection) -> Collection:
    if unused := sorted(selection.identity().keys() - {"missing"}):
        raise InputError(_ours(Setting(unused[0])), " is for a table, not for arrays.")
    series = [_array_series(*pair, selection.missing) for pair in _listed(data).items()]
    return Collection("series", *_with_labels(series, {} if labels is None else labels), groups)


def _settings(message: Message) -> Iterator[Setting]:
    for part in message.parts:
        if isinstance(part, Message):
            yield from _settings(part)
        elif isinstance(part, Setting):
            yield part


def _ours(part: Any) -> Any:
    """What the reader calls a group is a series here."""
    if isinstance(part, Message):
        return Message(*map(_ours, part.parts))
    return replace(part, name="series") if getattr(part, "name", None) == "group" else part


def _datasets(table: Table, selection: Selection) -> tuple[list[Dataset], Selection]:
    """Where the reader finds several series, it names the columns that tell them apart."""
    try:
        return select(table, selection), selection
    except InputError as error:
        advised = (own.value for own in _settings(error) if own.name == "group")
        keys = next(advised, None)
        if not keys or tuple(keys) == selection.group:
            raise InputError(_ours(error)) from None
        return _datasets(table, selection.replace(group=keys))


def _names_a_series(column: Column) -> bool:
    """Even where the series follow one another in time, or have none."""
    n_runs = 1 + int(np.count_nonzero(np.diff(column.codes)))
    is_headed = is_series_heading(column.name) or is_identifier_heading(column.name)
    return is_headed and 1 < n_runs <= len(column.codes) / MIN_CONTEXT


def _of_each(values: Array, datasets: list[Dataset]) -> Array | None:
    """The one value of each series, unless it changes along one."""
    codes = pd.factorize(values, use_na_sentinel=False)[0]
    if any(np.ptp(codes[data.rows]) for data in datasets):
        return None
    return values[[data.rows[0] for data in datasets]]


def _from_table(data: Any, labels: Any, groups: Any, selection: Selection) -> Collection:
    name, table = named_table(data, selection.decimal, selection.sheet)
    table, selection = reshaped(table, selection), selection.replace(where=())
    if not selection.group:
        selection = selection.replace(group=[c.name for c in table.columns if _names_a_series(c)])
    names = [labels] if isinstance(labels, str) else labels
    named = [table[own] for own in names] if isinstance(names, list | tuple) else []
    apart = [*named, *([table[groups]] if isinstance(groups, str) else [])]
    keys = [table[own] for own in (*selection.group, *selection.time, *selection.y)]
    hidden = {c for c in apart if c.kind == NUMBER} - set(keys)  # lest one be taken for y
    visible = replace(table, columns=[c for c in table.columns if c not in hidden])
    datasets, selection = _datasets(visible, selection)
    if empty := [data.group for data in datasets if not len(data.rows)]:
        raise InputError(f"Series {empty[0]} has no usable row.")
    series = [
        _Series(own.group or "0", own.x, own.y, own.axis, aggregate=own.aggregate)
        for own in datasets
    ]
    columns = datasets[0].x_names[0], datasets[0].y_names[0]
    found: Labels = {}
    others = [c for c in table.columns if c.name not in columns]
    for column in others if labels is None else named:
        values = column_label(column)
        each = _of_each(values, datasets)
        if each is None and named:
            pairs = zip(series, datasets, strict=True)
            series = [replace(s, labels=s.labels | {column.name: values[d.rows]}) for s, d in pairs]
        elif each is not None and (named or _is_a_label(each, column, selection)):
            found[column.name] = each
    if labels is not None and not named:
        series, found = _with_labels(series, labels)
    if isinstance(groups, str):
        column = table[groups]
        if (groups := _of_each(np.array(column.text, str), datasets)) is None:
            raise InputError(f"Column {column.name!r} changes along a series, so it is no group.")
    return Collection(name or "series", series, found, groups, columns=columns)


def _is_a_label(values: Array, column: Column, selection: Selection) -> bool:
    """Unasked: one that varies, and that is not just a name for each series."""
    n_values = len(np.unique(values))
    is_name = values.dtype.kind == "U" or column.name in selection.group
    return n_values > 1 and not (is_name and n_values == len(values))


def read(data: Any, labels: Any, groups: Any, periods: Any, columns: dict[str, Any]) -> Collection:
    selection = Selection.parse(columns, "from_series")
    found = (_from_table if is_table(data) else _from_arrays)(data, labels, groups, selection)
    if not found.series:
        raise InputError("There are no series.")
    if found.series[0].x.ndim != 1:
        raise InputError("A series has one x. For several inputs, use TaskSet.from_table.")
    return replace(found, series=[own.tidied() for own in found.series], periods=periods)


def _calendars(series: list[_Series]) -> list[tuple[Array | None, tuple[float, ...]]]:
    """Each one's steps, if it is on a calendar, and its periods."""
    known: dict[tuple[Axis, bytes], tuple[Array | None, tuple[float, ...]]] = {}
    found: list[tuple[Array | None, tuple[float, ...]]] = []
    for own in series:
        if own.axis is None:
            found.append((own.x, ()))
            continue
        if (key := (own.axis, own.x.tobytes())) not in known:
            calendar = Calendar.of(own.x, own.axis)
            known[key] = calendar.steps(own.x, to_end=False), calendar.periods
        found.append(known[key])
    return found


def _told_periods(given: Any, n_series: int) -> list[tuple[float, ...]]:
    """A number or a tuple holds for all the series; a list has an entry for each."""
    each = [given] * n_series if np.isscalar(given) or isinstance(given, tuple) else list(given)
    if len(each) != n_series:
        raise InputError(
            Setting("periods"),
            f" has {len(each)} entries for {n_series} series. For periods that they all share, "
            "give a tuple.",
        )
    found = [np.unique(as_finite(() if own is None else own, "periods")) for own in each]
    return [tuple(own[own > 1].tolist()) for own in found]


def _points(found: Collection, n_query: int) -> Points:
    series = found.series
    steps, periods = zip(*_calendars(series), strict=True)
    if found.periods is not None:
        periods = tuple(_told_periods(found.periods, len(series)))
    groups = np.arange(len(series))
    if found.groups is not None:
        groups = group_numbers(as_label(found.groups, "groups"))
    if len(groups) != len(series):
        raise InputError(f"groups has {len(groups)} entries for {len(series)} series.")
    x = np.concatenate([own.x for own in series])
    are_dates = all(own.axis and own.axis.is_dates for own in series)
    places = [own.x if told is None else told for own, told in zip(series, steps, strict=True)]
    return Points(
        x=Axis(are_dates).shown(x),
        steps=np.concatenate(places, dtype=float),
        y=np.concatenate([own.y for own in series]),
        ends=np.cumsum([len(own.y) for own in series]),
        names=np.array([own.name for own in series]),
        groups=groups,
        is_even=np.array([own is not None for own in steps]),
        periods=tuple(own[:_MAX_PERIODS] for own in periods),
        columns=found.columns,
        n_query=n_query,
    )


def _windows(lengths: Array, window: int | None, stride: int | None) -> Array:
    """[task, (start, stop)]. They are counted back from each series' end."""
    size = window or lengths.max()
    counts = 1 + (lengths - size).clip(0) // (stride or size)
    if counts.sum() > MAX_TASKS:
        raise InputError(f"That makes {counts.sum():,} tasks; the limit is {MAX_TASKS:,}.")
    series = np.arange(len(lengths)).repeat(counts)
    from_last = counts.cumsum()[series] - 1 - np.arange(len(series))
    stop = lengths.cumsum()[series] - from_last * (stride or size)
    return np.column_stack([stop - np.minimum(lengths[series], size), stop])


def _task_labels(found: Collection, points: Points, places: Array) -> Labels:
    """One that changes along a series takes its value at the context's last point."""
    series, labels = np.searchsorted(points.ends, places[:, 0], "right"), {}
    for name, values in found.labels.items():
        if len(values) not in (len(found.series), len(places)):
            cut = f", cut into {len(places)} windows" * (len(places) > len(found.series))
            counts = f"{len(values)} values for {len(found.series)} series{cut}"
            raise InputError(f"Label {name!r} has {counts}.")
        labels[name] = values[series] if len(values) == len(found.series) else values
    for name in found.series[0].labels:
        along = np.concatenate([own.labels[name] for own in found.series])
        labels[name] = along[places[:, 1] - points.n_query - 1]
    return labels


def cut(
    found: Collection,
    window: int | None,
    stride: int | None,
    n_context: int | None,
    n_query: int | None,
) -> SeriesData:
    require_count("window", window, MIN_CONTEXT)
    require_count("stride", stride, 1)
    require_count("n_context", n_context, MIN_CONTEXT)
    require_count("n_query", n_query, 0)
    if stride and not window:
        raise InputError(Setting("stride"), " needs a ", Setting("window"), ".")
    lengths = np.array([len(own.y) for own in found.series])
    shortest = min(lengths.min(), window or np.inf)
    if n_query is None:  # few enough that every model reaches them
        most = min(shortest // 4, shortest - MIN_CONTEXT, (n_context or np.inf) // 3)
        n_query = int(np.clip(most, 1, _MAX_DEFAULT_QUERIES))
    if shortest < MIN_CONTEXT + n_query:
        name = found.series[lengths.argmin()].name
        what = f"Series {name}" if shortest == lengths.min() else "A window"
        raise InputError(
            f"{what} has {shortest} known points. A task needs {MIN_CONTEXT} and its {n_query} "
            "queries."
        )
    places, points = _windows(lengths, window, stride), _points(found, n_query)
    if n_context:
        places[:, 0] = np.maximum(places[:, 0], places[:, 1] - n_query - n_context)
    return SeriesData(found.name, points, places, _task_labels(found, points, places))
