"""Views of a file's series."""

import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go

from workbench.discovery.findings import describe_input, periods_table
from workbench.discovery.pipeline import discover_dataset
from workbench.discovery.report import Section, sections
from workbench.discovery.result import Discovery
from workbench.examples import EXAMPLES, example_path
from workbench.plotting.data import figure_data, with_note, with_table
from workbench.plotting.summary import Summary
from workbench.support.errors import InputError
from workbench.support.files import read_bytes
from workbench.support.memo import memoised
from workbench.support.progress import Progress, silent
from workbench.tables.columns import Dataset, Selection, select
from workbench.tables.reading import read_table
from workbench.tables.table import Table


@dataclass(frozen=True, repr=False)
class Upload:
    """A file's contents. Its name is only ever shown, never opened."""

    name: str
    content: bytes = field(repr=False)

    def __repr__(self) -> str:
        return repr(self.name)  # so that a view's code reads the user's own copy


@dataclass(frozen=True)
class SeriesSpec:
    file: str | Upload = "co2"
    """An example's name, a path or an upload."""
    x: str | None = None
    y: str | None = None
    error: str | None = None
    where: str | None = None
    missing: str | None = None
    date_order: str | None = None
    decimal: str | None = None
    grid: bool = False
    log: bool = False


@memoised(8)
def table_of(file: str | Upload, decimal: str | None = None) -> Table:
    if isinstance(file, Upload):
        return read_table(file.content, decimal=decimal)
    path = example_path(file) if file in EXAMPLES else Path(file)
    return read_table(read_bytes(path), decimal=decimal)


def _conditions(typed: str) -> list[str]:
    """One as it stands, or any number as a hint spells them for the shell."""
    if typed.lstrip().startswith(("--where", "'")):
        with suppress(ValueError):
            return [word for word in shlex.split(typed) if word != "--where"]
    return [typed] if typed else []


@memoised(16)
def analyse(spec: SeriesSpec, progress: Progress = silent) -> tuple[Discovery, Dataset]:
    given = {name: value for name, value in vars(spec).items() if value}
    given["where"] = _conditions(spec.where or "")
    selection = Selection.parse({k: v for k, v in given.items() if k in Selection.model_fields})
    data = select(table_of(spec.file, spec.decimal), selection)[0]
    return discover_dataset(data, log=spec.log, progress=progress), data


@memoised(16)
def _sections(spec: SeriesSpec, progress: Progress) -> list[Section]:
    return sections(*analyse(spec, progress=progress))


def preview(file: str | Upload, decimal: str | None, progress: Progress = silent) -> Summary:
    table = table_of(file, decimal)
    head = {name: column[:5] for name, column in zip(table.names[:12], table.columns, strict=False)}
    return Summary(
        [f"{len(table.lines):,} rows and {len(table.names)} column(s)."], pd.DataFrame(head)
    )


def findings(spec: SeriesSpec, progress: Progress = silent) -> Summary:
    found, data = analyse(spec, progress=progress)
    sentences = [*found.summary(), describe_input(data, found)]
    return Summary(sentences, periods_table(found, data), found.warnings)


def section(spec: SeriesSpec, title: str, progress: Progress = silent) -> go.Figure:
    """One figure of the report, by its title."""
    for part in _sections(spec, progress=progress):
        if part.title == title:
            own = go.Figure(part.figure)  # the caller may change it, and the report is remembered
            return with_note(with_table(own, figure_data(part.figure)), part.caption)
    raise InputError(
        "There is nothing to draw: y is constant, or the series is too short for this."
    )
