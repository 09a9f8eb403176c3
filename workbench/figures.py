"""`workbench.plot` and `save_figure`: any result as a figure, and at the size of a paper's."""

from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from torch import Tensor

import probes
from probes.results import Result
from workbench.core.arrays import Array, as_floats
from workbench.core.browser import find_chromium
from workbench.core.errors import InputError, unknown
from workbench.core.files import check_writable, write_bytes
from workbench.core.plotting.data import grid_table, with_table
from workbench.core.plotting.export import BROWSER_ADVICE, STATIC_FORMATS, Exporter
from workbench.core.plotting.layout import COLUMN_WIDTHS_PX, for_print
from workbench.core.plotting.theme import BLUE, dots, figure, heatmap, line
from workbench.interventions import plots as interventions
from workbench.probing import plots as probing
from workbench.probing.controls import MODEL
from workbench.series.plots import forecast_figure
from workbench.sweeps.plots import sweep_figure

_FORMATS = (*STATIC_FORMATS, "html")


def _scores_figure(scores: Mapping[Any, probes.Score]) -> go.Figure:
    """Of `data_efficiency`, whose keys are sizes, or of `evaluate_with_controls`."""
    table = pd.DataFrame(score.columns() for score in scores.values())
    if all(isinstance(key, int) for key in scores):
        return probing.efficiency_figure(table.assign(source=MODEL, n_train=list(scores)))
    return probing.probe_figure(table.assign(source=list(scores), target="all"))


_BY_KIND: dict[str, Callable[[pd.DataFrame], go.Figure]] = {
    "ablation": interventions.ablation_figure,
    "attribution": interventions.attribution_figure,
    "efficiency": probing.efficiency_figure,
    "forecast": forecast_figure,
    "lens": interventions.lens_figure,
    "patching": interventions.patching_figure,
    "probe": probing.probe_figure,
    "subspace": interventions.subspace_figure,
    "sweep": sweep_figure,
}
"""The figure of each DataFrame that `of_kind` marks."""


def _array_figure(values: Array) -> go.Figure:
    """A line for a vector, points for two columns, and a heat map for any other matrix."""
    if not values.size:
        raise InputError("The array is empty, so there is nothing to plot.")
    if values.ndim == 1:
        drawn = figure([line(np.arange(len(values)), values, "values", BLUE)], "index", "value")
        return with_table(drawn, grid_table(values, "value", index=range(len(values))))
    if values.ndim != 2:
        raise InputError(f"An array to plot has one or two axes, not {list(values.shape)}.")
    if values.shape[1] == 2:
        drawn = figure([dots(values[:, 0], values[:, 1], "rows", BLUE)], "column 0", "column 1")
    else:
        has_negatives = bool((values < 0).any())
        drawn = figure([heatmap(values, "value", diverging=has_negatives)], "column", "row")
    n_rows, n_columns = values.shape
    return with_table(
        drawn, grid_table(values, "value", row=range(n_rows), column=range(n_columns))
    )


def _table_figure(table: pd.DataFrame) -> go.Figure:
    if table.empty:
        raise InputError("The table is empty, so there is nothing to plot.")
    if (kind := table.attrs.get("kind")) not in _BY_KIND:
        raise InputError(
            f"No figure is known for a table of {', '.join(map(str, table.columns))}. If it came "
            "from a result's table(), plot the result itself. Open a saved sweep with read_sweep."
        )
    try:
        return _BY_KIND[kind](table)
    except (KeyError, AttributeError) as error:
        raise InputError(
            f"This {kind} table lacks a column that its figure needs ({error}). "
            "Filter its rows, and keep its columns."
        ) from None


def plot(result: Any) -> go.Figure:
    """A Plotly figure of any result, of a table that a sweep or an analysis gave, or of an array.

    A sweep's table may be filtered first. It is drawn over training steps if it has snapshots,
    or else over layers, or else as bars.
    """
    if isinstance(result, go.Figure):
        return result
    if isinstance(result, Result):
        return result.plot()
    if isinstance(result, pd.DataFrame):
        return _table_figure(result)
    if isinstance(result, Mapping) and result:
        if all(isinstance(score, probes.Score) for score in result.values()):
            return _scores_figure(result)
    elif isinstance(result, np.ndarray | Tensor):
        values = result.detach().cpu().double() if isinstance(result, Tensor) else result
        return _array_figure(as_floats(values, "The array"))
    raise InputError(f"There is no figure for a {type(result).__name__}.")


def _image(drawn: go.Figure, kind: str) -> bytes:
    if find_chromium() is None:
        raise InputError(f"The {kind.upper()} could not be made with no browser. {BROWSER_ADVICE}")
    with TemporaryDirectory() as folder:
        exporter = Exporter(Path(folder), formats=(kind,))
        exporter.add("figure", drawn)
        exporter.close()
        if fault := exporter.warning or exporter.failed.get("figure"):
            raise InputError(f"The {kind.upper()} could not be made. {fault}")
        return (Path(folder) / f"figure.{kind}").read_bytes()


def save_figure(result: Any, path: str | Path, width: str = "single") -> Path:
    """Save a figure, or anything that `plot` draws, as PDF, SVG, PNG or HTML by the path's suffix.

    `width` is "single" (3.33 inches) or "double" (6.88), in a paper's columns. Type is 8 points.
    """
    path = Path(path)
    kind = path.suffix.lower().removeprefix(".")
    if kind not in _FORMATS:
        raise unknown("kind of file", kind, _FORMATS)
    if width not in COLUMN_WIDTHS_PX:
        raise unknown("width", width, COLUMN_WIDTHS_PX)
    check_writable(path)
    sized = for_print(plot(result), COLUMN_WIDTHS_PX[width], stamp="")
    write_bytes(path, sized.to_html().encode() if kind == "html" else _image(sized, kind))
    return path
