"""Views of a sweep's folder."""

import io
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from workbench.core.errors import InputError, MissingPart, unknown
from workbench.core.paths import cache_root
from workbench.core.plotting.data import figure_data, with_table
from workbench.core.plotting.export import Exporter
from workbench.core.plotting.layout import for_print
from workbench.core.plotting.theme import text
from workbench.core.tables import to_csv
from workbench.dashboard.page import Shown
from workbench.dashboard.python import lines, pandas_plot
from workbench.models.checkpoints import PRETRAINED
from workbench.paper.tables import Table, number
from workbench.sweeps import plots as figures
from workbench.sweeps.scores import DEFAULT, FINAL, INTERVALS, Scores, read_scores
from workbench.sweeps.scores import means as mean_scores

AXES = ("model", "task", "site", "layer", "head", "pooling", "probe", "seed", "source", "target")
_NEVER_AVERAGED = ("model", "analysis", "vary", "metric", "quantity", "source", "target")
"""A mean of two models, of a model and its control or of two quantities would mean nothing."""
_UNLESS_ASKED = {"source": "model", "target": "all"}
_PAGE_WIDTH_PX = round(6.5 * 96)
"""Inches times pixels to the inch, the unit of `COLUMN_WIDTHS_PX`."""


@dataclass(frozen=True)
class PivotSpec:
    folder: str
    rows: str = "task"
    columns: str = "site"
    only: tuple[str, ...] = ()
    """Filters such as "model=dva"; several on one column mean any of them."""


@dataclass(frozen=True)
class _Means:
    scores: Scores
    table: pd.DataFrame
    """The settings in `apart`, then those asked for, then the score and its interval."""
    apart: list[str]
    """The settings that vary, were not asked for, and must not be averaged."""
    sentence: str
    python: str
    """The lines that give `means`."""
    filters: dict[str, str]
    """The values that the user kept, of each setting that the rows and columns do not show."""
    subject: str

    def labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """With a first column for each filter, so that its numbers cannot be taken for others."""
        filters = {axis: kept for axis, kept in self.filters.items() if axis not in table}
        return table.assign(**filters)[[*filters, *table.columns]]

    def shown(self, content: Any, *python: str) -> Shown:
        if isinstance(content, pd.DataFrame):
            content = self.labelled(content)
        else:
            content = with_table(content, self.labelled(figure_data(content)))
        code = lines(self.python, *python)
        return Shown(content, code, [self.sentence], self.scores.warnings, self.subject)


def filters_of(folder: str) -> list[str]:
    scores = read_scores(folder)
    varied = [axis for axis in scores.axes if scores.table[axis].nunique() > 1]
    return [f"{axis}={value}" for axis in varied for value in scores.table[axis].unique()]


def _wanted(scores: Scores, only: tuple[str, ...], axes: list[str]) -> dict[str, list[str]]:
    """The values to keep, of each setting that is filtered."""
    table = scores.table
    wanted: dict[str, list[str]] = {}
    for condition in only:
        axis, _, value = condition.partition("=")
        value = scores.names.get(value, value) if axis == "model" else value
        if axis in scores.axes and (table[axis] == value).any():
            wanted.setdefault(axis, []).append(value)
    for axis, value in _UNLESS_ASKED.items():
        if axis in scores.axes and axis not in axes and (table[axis] == value).any():
            wanted.setdefault(axis, [value])
    return wanted


def _filtered(scores: Scores, wanted: dict[str, list[str]]) -> pd.DataFrame:
    table = scores.table
    for axis, values in wanted.items():
        table = table[table[axis].isin(values)]
    if table.empty:
        kind = MissingPart if scores.table.empty and not scores.failures else InputError
        raise kind(" ".join(["No finished cell matches.", *scores.warnings]))
    return table


def _python(folder: str, scores: Scores, wanted: dict[str, list[str]], by: list[str]) -> str:
    name = Path(folder).name if Path(folder).is_relative_to(PRETRAINED) else folder
    settings = list(dict.fromkeys([*wanted, *by]))
    shortened = {given: short for given, short in scores.names.items() if given != short}
    halves = f"table['model'].str.extract(r'(.*?)(?:@(\\d+))?$').fillna({FINAL!r})"
    return lines(
        f"table = workbench.read_sweep({name!r}).dropna(subset='value')",
        f"table['model'] = table['model'].replace({shortened!r})" if shortened else None,
        f"table[['run', 'step']] = {halves}" if {"run", "step"} & set(settings) else None,
        f"settings = {settings!r}",
        f"table[settings] = table[settings].astype('string').fillna({DEFAULT!r})",
        *(f"table = table[table[{axis!r}].isin({own!r})]" for axis, own in wanted.items()),
        f"means = table.groupby({by!r}, sort=False)['value'].mean()",
    )


def _varies(table: pd.DataFrame, axis: str, within: list[str]) -> bool:
    return axis not in within and table.groupby(within)[axis].nunique().max() > 1


def _means(spec: PivotSpec, axes: list[str]) -> _Means:
    scores = read_scores(spec.folder)
    for axis in axes:
        if axis not in scores.axes:
            raise unknown("setting", axis, scores.axes)
    wanted = _wanted(scores, spec.only, axes)
    table = _filtered(scores, wanted)
    apart: list[str] = []
    for axis in _NEVER_AVERAGED:
        if axis in scores.axes and _varies(table, axis, [*apart, *axes]):
            apart.append(axis)
    averaged = [axis for axis in scores.axes if _varies(table, axis, [*apart, *axes])]
    means = mean_scores(table, [*apart, *axes])
    kept = {axis: " or ".join(values) for axis, values in wanted.items()}
    chosen = {condition.partition("=")[0] for condition in spec.only}
    filters = {axis: own for axis, own in kept.items() if axis in chosen - {*apart, *axes}}
    where = f", where {_conditions(kept)}" if kept else ""
    over = f", averaged over {', '.join(averaged)}" if averaged else ""
    sentence = f"{scores.title[0].upper()}{scores.title[1:]}{where}{over}."
    python = _python(spec.folder, scores, wanted, [*apart, *axes])
    return _Means(scores, means, apart, sentence, python, filters, _subject(spec))


def _conditions(kept: dict[str, str]) -> str:
    return " and ".join(f"{axis} is {values}" for axis, values in kept.items())


def _subject(spec: PivotSpec) -> str:
    """The folder of a sweep that a browser started is named by its secret."""
    folder = Path(spec.folder)
    name = "yours" if folder.is_relative_to(cache_root() / "sweeps") else folder.name
    return " ".join([name, *spec.only])


def _pivoted(spec: PivotSpec) -> _Means:
    if spec.rows == spec.columns:
        raise InputError("Choose different settings for the rows and the columns.")
    return _means(spec, [spec.rows, spec.columns])


def pivot(spec: PivotSpec) -> Shown:
    means = _pivoted(spec)
    rows = [*means.apart, spec.rows]
    wide = means.table.pivot_table("value", rows, spec.columns, sort=False)
    # The source "model" may head a column beside the column of models.
    wide = wide.rename(columns={axis: f"{spec.columns} = {axis}" for axis in rows})
    table = (wide.round(3) + 0.0).rename_axis(columns=None).reset_index()  # −0.0 + 0.0 is 0.0
    return means.shown(table, "print(means.unstack().round(3))")


def bars(spec: PivotSpec) -> Shown:
    means = _pivoted(spec)
    drawn = figures.bars_figure(
        means.table, [spec.rows, *means.apart], spec.columns, means.scores.title
    )
    labelling = "wide.index = [', '.join(row) for row in wide.index.to_frame().to_numpy()]"
    bar_plot = pandas_plot("wide", kind="bar", barmode="group")
    return means.shown(drawn, "wide = means.unstack()", labelling, bar_plot)


def _lines(spec: PivotSpec, along: str, by: list[str], advice: str) -> Shown:
    """A line for each combination of the rows and the columns."""
    of_a_run = ("model", "step") if along == "step" else ()
    by = by + [axis for axis in (spec.rows, spec.columns) if axis not in (along, *of_a_run)]
    means = _means(spec, list(dict.fromkeys([along, *by])))
    is_numbered = means.table[along].str.isdecimal()
    table = means.table[is_numbered | (means.table[along] == FINAL)]
    if table[along].nunique() < 2:
        raise MissingPart(f"This sweep has one {along} only. {advice}")
    series = [axis for axis in dict.fromkeys([*means.apart, *by]) if table[axis].nunique() > 1]
    drawn = figures.lines_figure(table, along, series, means.scores.title)
    labels = f"curves[{series!r}].agg(', '.join, axis=1)"
    return means.shown(
        drawn,
        "curves = means.reset_index()",
        f"curves = curves[curves[{along!r}].isin({list(table[along].unique())!r})]",
        f"curves['line'] = {labels}" if series else "curves['line'] = 'value'",
        pandas_plot("curves", x=along, y="value", color="line"),
    )


def by_layer(spec: PivotSpec) -> Shown:
    return _lines(spec, "layer", [], "Start one with “Every layer”.")


def by_step(spec: PivotSpec) -> Shown:
    return _lines(spec, "step", ["run"], "Start one with “Training snapshots too”.")


def _every_figure(spec: PivotSpec) -> dict[str, Shown]:
    """Those that this sweep can give, by their views' names."""
    drawn = {}
    for view in (bars, by_layer, by_step):
        with suppress(MissingPart):
            drawn[view.__name__] = view(spec)
    return drawn


def _captions(drawn: dict[str, Shown], exporter: Exporter) -> str:
    """A line for each figure and the table, and then for whatever could not be exported."""
    captions = [
        " ".join([f"{name}:", *own.notes, *own.warnings, INTERVALS]) for name, own in drawn.items()
    ]
    return lines(*captions, exporter.warning, *exporter.failed.values()) + "\n"


def _zipped(folder: Path, texts: dict[str, str]) -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        for path in sorted(folder.iterdir()):
            packed.write(path, path.name)
        for name, content in texts.items():
            packed.writestr(name, content)
    return archive.getvalue()


def _cell(value: object) -> str:
    return number(value, ".3f") if isinstance(value, float) else str(value)


def for_a_paper(spec: PivotSpec) -> bytes:
    """A zip of each figure at a page's width, its numbers, and the pivot table in LaTeX."""
    pivoted = pivot(spec)
    table = pivoted.table()
    drawn = _every_figure(spec)
    texts = {
        "table.tex": Table(table, table.map(_cell)).latex(),
        "table.csv": to_csv(table),
        **{f"{name}.csv": to_csv(own.table()) for name, own in drawn.items()},
    }
    unfinished = ["Unfinished sweep"] if read_scores(spec.folder).is_unfinished else []
    stamp = text("; ".join([*unfinished, *spec.only]))
    printed = {name: for_print(own.content, _PAGE_WIDTH_PX, stamp) for name, own in drawn.items()}
    with TemporaryDirectory() as folder:
        exporter = Exporter(Path(folder))
        for name, own in printed.items():
            exporter.add(name, own)
        exporter.close()
        if exporter.warning:
            texts |= {f"{name}.html": own.to_html() for name, own in printed.items()}
        texts["captions.txt"] = _captions(drawn | {"table": pivoted}, exporter)
        return _zipped(Path(folder), texts)
