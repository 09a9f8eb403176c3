"""`workbench.plot`: the figure that goes with a result, or with a table that an analysis gave."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from torch import Tensor

import probes
from probes.results import Result
from probes.scoring import score_table
from workbench.core.arrays import as_floats
from workbench.core.errors import InputError
from workbench.core.records import Results
from workbench.interventions import plots as interventions
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.exact import Prediction
from workbench.models.activations.collection import Activations
from workbench.notebook import plots
from workbench.paper.attention import plots as attention
from workbench.paper.attention import power_flow_plots
from workbench.probing import plots as probing
from workbench.probing.controls import MODEL
from workbench.series.report import overview_figure
from workbench.series.result import Discovery
from workbench.sweeps.plots import sweep_figure

Draw = Callable[[Any], go.Figure]


def _experiment_figure(results: Results) -> go.Figure:
    table = results.table()
    match results.record["spec"]["kind"]:
        case "comparison":
            return attention.scaling_figure(table[table.study == table.study.iloc[0]], "nll")
        case "power-flow":
            return power_flow_plots.accuracy_figure(table)
        case "any-dimension":
            return attention.reference_figure(table, "the PFN")
        case _:
            return plots.times_figure(table)


def _scores_figure(scores: Mapping[Any, probes.Score]) -> go.Figure:
    """Of `data_efficiency`, whose keys are sizes, or of `evaluate_with_controls`."""
    figures = {key: (score.r2, score.low, score.high) for key, score in scores.items()}
    if all(isinstance(key, int) for key in scores):
        rows = [(MODEL, size, *own) for size, own in figures.items()]
        return probing.efficiency_figure(score_table(rows, "source", "n_train"))
    rows = [(source, "all", *own) for source, own in figures.items()]
    return probing.probe_figure(score_table(rows, "source", "target"))


_BY_TYPE: dict[type, Draw] = {
    Activations: plots.activations_figure,
    DecodedKernel: plots.kernel_figure,
    Discovery: overview_figure,
    Prediction: plots.prediction_figure,
    Results: _experiment_figure,
}
_BY_KIND: dict[str, Callable[[pd.DataFrame], go.Figure]] = {
    "ablation": interventions.ablation_figure,
    "attribution": interventions.attribution_figure,
    "efficiency": probing.efficiency_figure,
    "forecast": plots.forecast_figure,
    "lens": interventions.lens_figure,
    "patching": interventions.patching_figure,
    "probe": probing.probe_figure,
    "subspace": interventions.subspace_figure,
    "sweep": sweep_figure,
}
"""The figure of each DataFrame that `of_kind` marks."""


def draw(result: Result) -> go.Figure:
    """For results whose class has no `plot` of its own."""
    return next(_BY_TYPE[kind] for kind in type(result).__mro__ if kind in _BY_TYPE)(result)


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
        return plots.array_figure(as_floats(values, "The array"))
    raise InputError(f"There is no figure for a {type(result).__name__}.")
