"""Views of the attention experiments. `folder` holds an experiment's results; None, the shipped."""

from pathlib import Path

import pandas as pd
import plotly.graph_objects as go

from workbench.core.errors import InputError
from workbench.core.memo import memoised
from workbench.core.plotting.data import with_note
from workbench.core.progress import Progress, silent
from workbench.core.records import Results, read_results
from workbench.interventions.lenses import LENS_TASKS
from workbench.models.names import short_names
from workbench.models.pool import borrow
from workbench.paper.attention import plots as figures
from workbench.paper.attention import power_flow_plots as power_flow
from workbench.paper.attention.experiments import shipped_results
from workbench.paper.attention.localisation import attention_by_distance
from workbench.probing.plots import layers_figure

Folder = str | Path | None
_N_LOCALITY_TASKS = 4


def _results(name: str, folder: Folder) -> Results:
    return read_results(Path(folder)) if folder else shipped_results(name)


def select(table: pd.DataFrame, **settings: object) -> pd.DataFrame:
    rows = table[(table[list(settings)] == pd.Series(settings)).all(axis=1)]
    if rows.empty:
        raise InputError(f"These results have no run with {settings}.")
    return rows


def _compared(table: str, folder: Folder, **settings: object) -> pd.DataFrame:
    return select(_results("attention", folder).tables[table], **settings)


def _by_distance(table: pd.DataFrame, layer: int | None) -> tuple[pd.DataFrame, float]:
    """One layer's curve and correlation, or the mean over layers."""
    if layer is not None:
        table = table[table["layer"] == min(layer, table["layer"].max())]
    curve = table.groupby("distance", as_index=False)["weight"].mean()
    return curve, table["correlation"].mean()


def _localisation(tables: dict[str, pd.DataFrame], layer: int | None, over: str = "") -> go.Figure:
    found = {name: _by_distance(table, layer) for name, table in tables.items()}
    listed = ", ".join(f"{name} {correlation:.2f}" for name, (_, correlation) in found.items())
    drawn = figures.localisation_figure({name: curve for name, (curve, _) in found.items()})
    note = f"Rank correlation of weight with distance{over}: {listed}."
    for name, table in tables.items():
        if layer is not None and layer > table["layer"].max():
            note += f" {name} has no layer {layer}, so this is its last, {table['layer'].max()}."
    return with_note(drawn, note)


def localisation(n_inputs: int, layer: int | None = None, folder: Folder = None) -> go.Figure:
    runs = _compared("localisation", folder, study="scaling", n_inputs=n_inputs)
    n_seeds = runs["seed"].nunique()
    over = f", mean of {n_seeds} seeds" if n_seeds > 1 else ", one seed"
    by_rule = {figures.rule_name(rule): own for rule, own in runs.groupby("rule")}
    return _localisation(by_rule, layer, over)


@memoised(16)
def _measured_localisation(model: str) -> pd.DataFrame:
    with borrow(model) as pfn:
        return attention_by_distance(pfn, LENS_TASKS.batch(0, _N_LOCALITY_TASKS))


def model_localisation(
    model: str, other: str | None, layer: int | None, progress: Progress = silent
) -> go.Figure:
    names = short_names(filter(None, (model, other)))
    tables = {name: _measured_localisation(source) for source, name in names.items()}
    return _localisation(tables, layer)


def theorem(folder: Folder = None) -> go.Figure:
    table = _compared("theorem", folder, study="theorem")
    largest = select(table, formula="with the untied part too")["error"].max()
    note = f"With both terms, the formula is exact: its error is at most {largest:.0e}."
    return with_note(figures.theorem_figure(table), note)


def scaling(metric: str, n_context: int, folder: Folder = None) -> go.Figure:
    scores = _compared("scores", folder, study="scaling", n_context=n_context)
    return figures.scaling_figure(scores, metric)


def regimes(folder: Folder = None) -> go.Figure:
    """The lengthscale study, and the scaling study where it has more inputs."""
    varied = _compared("scores", folder, study="lengthscale")
    scores = _results("attention", folder).tables["scores"]
    is_beyond = (scores["study"] == "scaling") & (scores["n_inputs"] > varied["n_inputs"].max())
    rows = pd.concat([varied, scores[is_beyond & (scores["seed"] == 0)]])
    return with_note(figures.regimes_figure(rows), "One seed.")


def linear_attention(folder: Folder = None) -> go.Figure:
    return figures.curves_figure(_compared("curves", folder, study="weighting"), "weighting")


def training(n_inputs: int, folder: Folder = None) -> go.Figure:
    curves = _compared("curves", folder, study="scaling", n_inputs=n_inputs, seed=0)
    return figures.curves_figure(curves)


def backbone_training(folder: Folder = None) -> go.Figure:
    curves = _compared("curves", folder, study="backbones")
    return figures.curves_figure(select(curves, d_model=curves["d_model"].min()), "backbone")


def backbones(n_context: int, folder: Folder = None) -> go.Figure:
    scores = _compared("scores", folder, study="backbones", n_context=n_context)
    return figures.backbones_figure(scores, "excess_mse", figures.METRICS["excess_mse"])


def order_dependence(folder: Folder = None) -> go.Figure:
    scores = _compared("scores", folder, study="backbones")
    scores = select(scores, n_context=scores["n_context"].min())
    return figures.backbones_figure(scores, "order_dependence", "RMS change on shuffling")


def feeder_accuracy(folder: Folder = None) -> go.Figure:
    return power_flow.accuracy_figure(_results("power-flow", folder).tables["scores"])


def feeder_density(bus: int, sample: int, folder: Folder = None) -> go.Figure:
    densities = _results("power-flow", folder).tables["densities"]
    return power_flow.density_figure(select(densities, bus=bus, sample=sample))


def any_dimension(folder: Folder = None) -> go.Figure:
    results = _results("any-dimension", folder)
    name = Path(results.record["spec"]["model"]).name
    return figures.reference_figure(results.tables["reference"], name)


def relevance(folder: Folder = None) -> go.Figure:
    table = _results("any-dimension", folder).tables["relevance"]
    return layers_figure(table)
