"""Discover's views of a file's series, and the files that it saves."""

import json
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd

from workbench.core.calls import Call
from workbench.core.errors import InputError, Message, MissingPart, Setting
from workbench.core.memo import Memo
from workbench.core.progress import Progress, silent
from workbench.core.tables import to_csv
from workbench.core.words import counted
from workbench.dashboard.controls import MAX_TEXT, distinct
from workbench.dashboard.page import Shown
from workbench.dashboard.python import lines, notes_of, showing
from workbench.reading.columns import Dataset, Selection, select
from workbench.reading.files import Upload, opened, table_of
from workbench.series.findings import describe_input, named_realisations, periods_table
from workbench.series.pipeline import discover, discover_dataset
from workbench.series.report import write_report
from workbench.series.result import Discovery

_BYTES_A_VALUE = 400
"""Generous, for all that is kept for each value of y."""
_MAX_BYTES = 64_000_000
"""For each of the three kinds of result that are remembered."""
_BLANK_GROUP = "(blank)"
_ROOM_FOR_A_NUMBER = 10
_PREVIEW_ROWS, _PREVIEW_COLUMNS = 5, 12


@dataclass(frozen=True)
class SeriesSpec:
    """The options of `workbench discover`."""

    file: str | Upload = "co2"
    """An example's name, or an upload."""
    x: str | None = None
    y: str | None = None
    error: str | None = None
    where: tuple[str, ...] = ()
    missing: str | None = None
    """Several marks are parted by spaces."""
    date_order: str | None = None
    decimal: str | None = None
    grid: bool = False
    log: bool = False
    sheet: str | None = None
    time: tuple[str, ...] = ()
    more_x: tuple[str, ...] = ()
    more_y: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    member: str | None = None
    """Which group's series to analyse; by default, the first."""
    aggregate: str | None = None
    min_period: float | None = None
    max_period: float | None = None


class _Found(NamedTuple):
    discovery: Discovery
    data: Dataset


def _selection(spec: SeriesSpec) -> Selection:
    given = {name: value for name, value in vars(spec).items() if name in Selection.model_fields}
    lists = {
        "x": [spec.x, *spec.more_x] if spec.x and not spec.time else [],
        "y": [spec.y, *spec.more_y] if spec.y else [],
        "missing": (spec.missing or "").split(),
    }
    return Selection.parse({name: value for name, value in (given | lists).items() if value})


def _key(spec: SeriesSpec) -> SeriesSpec:
    """With the file's digest in place of the file, which a remembered result must not hold."""
    return replace(spec, file=opened(spec.file).digest)


def _weigh(*datasets: Dataset) -> int:
    return _BYTES_A_VALUE * sum(data.y.size for data in datasets)


_DATASETS = Memo(8, _MAX_BYTES, lambda members: _weigh(*members.values()))
_DISCOVERIES = Memo(16, _MAX_BYTES, lambda found: _weigh(found.data))
_DERIVED = Memo(64, _MAX_BYTES, lambda pair: _weigh(pair[1]))


def members_of(spec: SeriesSpec) -> dict[str, Dataset]:
    """One series, or one for each group, under a name that a menu can hold."""

    def read(_: Progress) -> dict[str, Dataset]:
        members: dict[str, Dataset] = {}
        for data in select(table_of(spec.file, spec.decimal, spec.sheet), _selection(spec)):
            name = (data.group or _BLANK_GROUP)[: MAX_TEXT - _ROOM_FOR_A_NUMBER]
            members[distinct(name, members)] = data
        return members

    reading = replace(_key(spec), member=None, log=False, min_period=None, max_period=None)
    return _DATASETS.get(reading, read)


def _member(spec: SeriesSpec) -> str:
    members = members_of(spec)
    if not (spec.group and spec.member):
        return next(iter(members))
    if spec.member not in members:
        raise InputError(f"There is no group {spec.member!r}. Choose one with ", Setting("member"))
    return spec.member


def dataset_of(spec: SeriesSpec) -> Dataset:
    data = members_of(spec)[_member(spec)]
    return replace(data, notes=[*data.table_notes, *data.notes])


def _subject(spec: SeriesSpec) -> str:
    name = Path(spec.file.name).stem if isinstance(spec.file, Upload) else spec.file
    return " ".join([name, *spec.where, *([_member(spec)] if spec.group else [])])


def _of_its_group(spec: SeriesSpec, fault: Message) -> Message:
    """Names the group at fault, and advises the longest one."""
    if not spec.group:
        return fault
    members, own = members_of(spec), _member(spec)
    longest = max(members, key=lambda name: len(members[name].x))
    advice = Message(" ", Setting("member", longest), " has the most rows.")
    return Message(f"In group {own!r}: ", fault, "" if longest == own else advice)


def _search_options(spec: SeriesSpec) -> dict[str, Any]:
    return {"log": spec.log, "min_period": spec.min_period, "max_period": spec.max_period}


def _found(spec: SeriesSpec, progress: Progress = silent) -> _Found:
    def compute(report: Progress) -> _Found:
        report("reading the file", 0, 1)
        data = dataset_of(spec)
        try:
            return _Found(discover_dataset(data, progress=report, **_search_options(spec)), data)
        except InputError as fault:  # how the file was read may be the cause
            notes = (part for note in data.notes for part in (" ", note))
            raise InputError(_of_its_group(spec, Message(fault, *notes))) from None

    return _DISCOVERIES.get(_key(spec), compute, progress)


def discovery_of(spec: SeriesSpec) -> Discovery:
    return _found(spec).discovery


def _discovering(spec: SeriesSpec) -> str:
    """The Python for `found`. It reads the user's own copy of an upload, by its name."""
    selection = _selection(spec).model_dump(mode="json", exclude_defaults=True, exclude={"group"})
    selection["where"] = [*spec.where, *(dataset_of(spec).where if spec.group else ())]
    selection["inputs"] = selection.pop("x", None)
    options = {name: own for name, own in (selection | _search_options(spec)).items() if own}
    name = spec.file.name if isinstance(spec.file, Upload) else spec.file
    return Call(discover, name, **options).assigned("found")


def _derived(
    spec: SeriesSpec, key: Hashable, derive: Callable[[Discovery], Any], progress: Progress
) -> Any:
    """Something that takes a while to get from a discovery, remembered."""

    def compute(report: Progress) -> tuple[Any, Dataset]:
        discovery, data = _found(spec, report)
        report("forecasting and drawing", 0, 1)
        return derive(discovery), data

    return _DERIVED.get((_key(spec), key), compute, progress)[0]


def _method_line(name: str, *args: Any, **kwargs: Any) -> str:
    arguments = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
    return f"found.{name}({', '.join(arguments)})"


def findings(spec: SeriesSpec, progress: Progress) -> Shown:
    found, data = _found(spec, progress)
    python = lines(_discovering(spec), "print(*found.summary(), sep='\\n')", "print(found.table())")
    sentences = [*found.summary(data.x_names), describe_input(data, found)]
    return Shown(periods_table(found, data), python, sentences, found.warnings, _subject(spec))


def _plot(spec: SeriesSpec, part: str, progress: Progress, **options: Any) -> Shown:
    key = part, *options.values()
    figure = _derived(spec, key, lambda found: found.plot(part, **options), progress)
    python = lines(_discovering(spec), showing(_method_line("plot", part, **options)))
    return Shown(figure, python, subject=_subject(spec))


def of_the_kernel(spec: SeriesSpec, part: str, progress: Progress) -> Shown:
    return _plot(spec, part, progress)


def of_the_forecast(
    spec: SeriesSpec, part: str, steps: int | None, method: str, level: float, progress: Progress
) -> Shown:
    return _plot(spec, part, progress, steps=steps, method=method, level=level)


def of_the_explanation(
    spec: SeriesSpec, part: str, steps: int | None, method: str, progress: Progress
) -> Shown:
    found = _found(spec, progress).discovery
    if found.fit is None or not found.kernel.total_variance:
        raise MissingPart("There is nothing to explain: y is constant, or x has several columns.")
    n_steps = steps or found.default_steps
    key = "explanation", n_steps, method
    why = _derived(spec, key, lambda found: found.explain(n_steps, method=method), progress)
    if part not in why.telling_parts:
        raise MissingPart("No cycle was found, so there is none to mute.")
    python = lines(
        _discovering(spec),
        f"why = {_method_line('explain', n_steps, method=method)}",
        showing(f"why.plot({part!r})"),
    )
    return Shown(why.plot(part), python, notes_of(why), subject=_subject(spec))


def preview(
    file: str | Upload, decimal: str | None, sheet: str | None, progress: Progress
) -> Shown:
    table = table_of(file, decimal, sheet)
    head = table.preview(_PREVIEW_ROWS).iloc[:, :_PREVIEW_COLUMNS]
    note = f"{len(table.lines):,} rows and {counted(len(table.names), 'column')}."
    reading = _discovering(SeriesSpec(file, decimal=decimal, sheet=sheet))
    python = lines(reading, f"print(found.x[:{_PREVIEW_ROWS}], found.y[:{_PREVIEW_ROWS}])")
    return Shown(head, python, [note], subject=_subject(SeriesSpec(file)))


def kernel_json(spec: SeriesSpec) -> str:
    return _found(spec).discovery.kernel.to_json()


def findings_json(spec: SeriesSpec) -> str:
    found, data = _found(spec)
    return json.dumps(_group_of(data) | found.to_dict(), indent=2)


def _group_of(data: Dataset) -> dict[str, str]:
    return {} if data.group is None else {"group": data.group}


def _bands_csv(table: pd.DataFrame, data: Dataset, level: float, method: str) -> str:
    named = named_realisations(table, data)
    return to_csv(named.assign(**_group_of(data), level=level, method=method))


def forecast_csv(spec: SeriesSpec, steps: int | None, method: str, level: float) -> str:
    found, data = _found(spec)
    table = found.forecast(steps or found.default_steps, method, level)
    return _bands_csv(table, data, level, table.attrs["method"])


def gaps_csv(spec: SeriesSpec, level: float) -> str:
    found, data = _found(spec)
    return _bands_csv(found.fill_gaps(level), data, level, "gp")


def report_html(spec: SeriesSpec, steps: int | None, method: str, level: float) -> bytes:
    with TemporaryDirectory() as folder:
        path = Path(folder) / "report.html"
        title = ", ".join([opened(spec.file).name, *spec.where])
        write_report([_found(spec)], title, path, steps=steps, method=method, level=level)
        return path.read_bytes()
