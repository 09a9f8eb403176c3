"""`workbench.plot`: the figure that goes with a result, or with a table that an analysis gave."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from torch import Tensor

import probes
from probes.results import Result
from workbench.core.arrays import as_floats
from workbench.core.errors import InputError
from workbench.core.records import Results
from workbench.interventions import plots as interventions
from workbench.interventions.bands import Stream
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.exact import Prediction
from workbench.models.activations.collection import Activations
from workbench.notebook import plots
from workbench.notebook.sweeps import sweep_figure
from workbench.paper.attention import plots as attention
from workbench.paper.attention import power_flow_plots
from workbench.probing import plots as probing
from workbench.probing.study import MODEL, ProbeResult
from workbench.series.report import overview_figure
from workbench.series.result import Discovery

Draw = Callable[[Any], go.Figure]


def _probe_figure(result: ProbeResult) -> go.Figure:
    return probing.score_bars_figure(result.table(), "source", "target")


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


def _efficiency_figure(scores: Mapping[int, probes.Score]) -> go.Figure:
    rows = [(size, MODEL, s.r2, s.low, s.high) for size, s in scores.items()]
    columns = ["n_train", "source", "r2", "r2_low", "r2_high"]
    return probing.efficiency_figure(pd.DataFrame(rows, columns=columns))


def _controls_figure(scores: Mapping[str, probes.Score]) -> go.Figure:
    rows = [(name, "all", s.r2, s.low, s.high) for name, s in scores.items()]
    table = pd.DataFrame(rows, columns=["source", "target", "r2", "r2_low", "r2_high"])
    return probing.score_bars_figure(table, "source", "target")


_BY_TYPE: dict[type, Draw] = {
    Activations: plots.activations_figure,
    DecodedKernel: plots.kernel_figure,
    Discovery: overview_figure,
    Prediction: plots.prediction_figure,
    ProbeResult: _probe_figure,
    Results: _experiment_figure,
    Stream: plots.stream_figure,
    probes.PhaseInvariance: plots.loops_figure,
    probes.Score: plots.score_figure,
}
_BY_COLUMNS: dict[tuple[str, ...], Draw] = {
    ("model", "source", "r2"): sweep_figure,
    ("model", "analysis", "value"): sweep_figure,
    ("source", "target", "r2"): lambda t: probing.score_bars_figure(t, "source", "target"),
    ("layer", "head", "effect"): lambda t: interventions.head_map_figure(t, "effect", "effect"),
    ("layer", "head", "mse_rise"): lambda t: interventions.head_map_figure(
        t, "mse_rise", "rise in MSE"
    ),
    ("method", "directions", "effect"): interventions.subspace_figure,
    ("layer", "mse", "low", "high"): interventions.lens_figure,
    ("x", "forecast", "low", "high"): plots.forecast_figure,
}


def draw(result: Result) -> go.Figure:
    """For results whose class has no `plot` of its own."""
    return next(_BY_TYPE[kind] for kind in type(result).__mro__ if kind in _BY_TYPE)(result)


def _table_figure(table: pd.DataFrame) -> go.Figure:
    if table.empty:
        raise InputError("The table is empty, so there is nothing to plot.")
    for columns, drawn in _BY_COLUMNS.items():
        if set(columns) <= set(table.columns):
            return drawn(table)
    raise InputError(
        f"No figure is known for a table of {', '.join(map(str, table.columns))}. "
        "If it came from a result's table(), plot the result itself."
    )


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
            is_by_size = all(isinstance(key, int) for key in result)
            return _efficiency_figure(result) if is_by_size else _controls_figure(result)
    elif isinstance(result, np.ndarray | Tensor):
        values = result.detach().cpu().double() if isinstance(result, Tensor) else result
        return plots.array_figure(as_floats(values, "The array"))
    raise InputError(f"There is no figure for a {type(result).__name__}.")
