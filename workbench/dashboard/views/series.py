"""Views of a file's series, and the files that the dashboard saves from it."""

import json
import shlex
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd
import plotly.graph_objects as go

from workbench.core.errors import InputError, MissingPart, Note, Setting, unknown
from workbench.core.memo import Memo
from workbench.core.plotting.data import figure_data, with_note, with_table
from workbench.core.plotting.summary import Summary
from workbench.core.progress import Progress, silent
from workbench.core.tables import to_csv
from workbench.series.files import Upload, opened, table_of
from workbench.series.findings import describe_input, named_realisations, periods_table
from workbench.series.pipeline import discover_dataset
from workbench.series.reading.columns import Dataset, Selection, select
from workbench.series.report import EXPLANATION_TITLES, Section, sections, usual_steps, write_report
from workbench.series.result import Discovery

_BYTES_A_VALUE = 400
"""Generous, for all that an analysis keeps for each value of y."""
_MAX_BYTES = 64_000_000
"""For each of the three kinds of result that are remembered."""


@dataclass(frozen=True)
class SeriesSpec:
    """The options of `workbench discover`."""

    file: str | Upload = "co2"
    """An example's name, a path or an upload."""
    x: str | None = None
    y: str | None = None
    error: str | None = None
    where: str | None = None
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


class Analysis(NamedTuple):
    found: Discovery
    data: Dataset


class _Report(NamedTuple):
    sections: list[Section]
    data: Dataset


def _conditions(typed: str) -> list[str]:
    """One as it stands, or any number as a hint spells them for the shell."""
    if typed.lstrip().startswith(("--where", "'")):
        with suppress(ValueError):
            return [word for word in shlex.split(typed) if word != "--where"]
    return [typed] if typed else []


def _selection(spec: SeriesSpec) -> Selection:
    given = {name: value for name, value in vars(spec).items() if name in Selection.model_fields}
    lists = {
        "x": [spec.x, *spec.more_x] if spec.x and not spec.time else [],
        "y": [spec.y, *spec.more_y] if spec.y else [],
        "where": _conditions(spec.where or ""),
        "missing": (spec.missing or "").split(),
    }
    return Selection.parse({name: value for name, value in (given | lists).items() if value})


def _key(spec: SeriesSpec) -> SeriesSpec:
    """With the file's digest in place of the file, which a remembered result must not hold."""
    return replace(spec, file=opened(spec.file).digest)


def _weigh_datasets(datasets: list[Dataset]) -> int:
    return _BYTES_A_VALUE * sum(data.y.size for data in datasets)


_DATASETS = Memo(8, _MAX_BYTES, _weigh_datasets)
_ANALYSES = Memo(16, _MAX_BYTES, lambda analysis: _weigh_datasets([analysis.data]))
_SECTIONS = Memo(8, _MAX_BYTES, lambda report: _weigh_datasets([report.data]))


def datasets_of(spec: SeriesSpec) -> list[Dataset]:
    """One, or one for each group."""
    reading = replace(_key(spec), member=None, log=False, min_period=None, max_period=None)
    return _DATASETS.get(
        reading, lambda _: select(table_of(spec.file, spec.decimal, spec.sheet), _selection(spec))
    )


def dataset_of(spec: SeriesSpec) -> Dataset:
    first, *others = datasets_of(spec)
    if not spec.group or spec.member in (None, first.group):
        return first
    for data in others:
        if data.group == spec.member:
            return data
    raise unknown("group", spec.member, [str(data.group) for data in [first, *others[:40]]])


def analyse(spec: SeriesSpec, progress: Progress = silent) -> Analysis:
    def compute(report: Progress) -> Analysis:
        report("reading the file", 0, 1)
        data = dataset_of(spec)
        bounds = {"min_period": spec.min_period, "max_period": spec.max_period}
        try:
            found = discover_dataset(data, log=spec.log, progress=report, **bounds)
        except InputError as fault:  # how the file was read may be the cause
            raise InputError(" ".join([str(fault), *data.notes])) from None
        return Analysis(found, data)

    return _ANALYSES.get(_key(spec), compute, progress)


def _sections(spec: SeriesSpec, progress: Progress, *forecast: Any) -> list[Section]:
    def compute(report: Progress) -> _Report:
        found, data = analyse(spec, report)
        report("forecasting and drawing", 0, 1)
        return _Report(sections(found, data, *forecast), data)

    return _SECTIONS.get((_key(spec), forecast), compute, progress).sections


def preview(
    file: str | Upload, decimal: str | None, progress: Progress = silent, sheet: str | None = None
) -> Summary:
    table = table_of(file, decimal, sheet)
    head = {name: column[:5] for name, column in zip(table.names[:12], table.columns, strict=False)}
    return Summary(
        [f"{len(table.lines):,} rows and {len(table.names)} column(s)."], pd.DataFrame(head)
    )


def findings(spec: SeriesSpec, progress: Progress = silent) -> Summary:
    found, data = analyse(spec, progress=progress)
    sentences = [*found.summary(data.x_names), describe_input(data, found)]
    return Summary(sentences, periods_table(found, data), found.warnings)


def section(
    spec: SeriesSpec,
    title: str,
    progress: Progress = silent,
    steps: int | None = None,
    method: str = "auto",
    level: float = 0.95,
) -> go.Figure:
    """One of the report's figures. By default, `steps` is a tenth of the series."""
    parts = _sections(spec, progress, steps, method, level)
    for part in parts:
        if part.title == title:
            # The caller may change it, and the report is remembered.
            own = go.Figure(part.figure.to_dict(), _validate=False)
            return with_note(with_table(own, partial(figure_data, part.figure)), part.caption)
    if not parts:
        raise MissingPart("There is nothing to draw: y is constant, or x has several columns.")
    if title not in EXPLANATION_TITLES:
        raise MissingPart("The series is too short for this.")
    found = analyse(spec).found
    steps = steps or usual_steps(found)
    choice = found.forecast_method(steps, method)
    if choice.method == "pfn":
        raise MissingPart("No season was found, so there is none to mute.")
    advice = ""
    with suppress(InputError):
        found.forecast_method(steps, "pfn")
        advice = Note(" To ask it all the same, pass ", Setting("method", "pfn"))
    raise MissingPart(f"Only the PFN's forecast is explained. {choice.reason}", advice)


def kernel_json(spec: SeriesSpec) -> str:
    return analyse(spec).found.kernel.to_json()


def findings_json(spec: SeriesSpec) -> str:
    return json.dumps(analyse(spec).found.to_dict(), indent=2)


def forecast_csv(spec: SeriesSpec, steps: int | None, method: str, level: float) -> str:
    found, data = analyse(spec)
    table = found.forecast(steps or usual_steps(found), method, level)
    return to_csv(named_realisations(table, data))


def gaps_csv(spec: SeriesSpec, level: float) -> str:
    found, data = analyse(spec)
    return to_csv(named_realisations(found.fill_gaps(level), data))


def report_html(spec: SeriesSpec, steps: int | None, method: str, level: float) -> bytes:
    with TemporaryDirectory() as folder:
        path = Path(folder) / "report.html"
        write_report(
            [analyse(spec)], opened(spec.file).name, path, steps=steps, method=method, level=level
        )
        return path.read_bytes()
