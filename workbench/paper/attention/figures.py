"""The figures of each kind of experiment by name, drawn from its tables."""

from collections.abc import Callable

import pandas as pd
import plotly.graph_objects as go

from workbench.core.errors import InputError, unknown
from workbench.core.plotting.data import with_note
from workbench.paper.attention import plots
from workbench.probing.plots import layers_figure

_Tables = dict[str, pd.DataFrame]


def select(table: pd.DataFrame, **settings: object) -> pd.DataFrame:
    rows = table[(table[list(settings)] == pd.Series(settings)).all(axis=1)]
    if rows.empty:
        raise InputError(f"These results have no run with {settings}.")
    return rows


def _first_study(tables: _Tables) -> go.Figure:
    scores = tables["scores"]
    return plots.scaling_figure(select(scores, study=scores["study"].iloc[0]), "nll")


def _localisation(tables: _Tables, n_inputs: int = 1, layer: int | None = None) -> go.Figure:
    runs = select(tables["localisation"], study="scaling", n_inputs=n_inputs)
    n_seeds = runs["seed"].nunique()
    over = f", mean of {n_seeds} seeds" if n_seeds > 1 else ", one seed"
    by_rule = {plots.rule_name(rule): own for rule, own in runs.groupby("rule")}
    return plots.localisation_figure(by_rule, layer, over)


def _theorem(tables: _Tables) -> go.Figure:
    table = select(tables["theorem"], study="theorem")
    largest = select(table, formula="with the untied part too")["error"].max()
    note = f"With both terms, the formula is exact: its error is at most {largest:.0e}."
    return with_note(plots.theorem_figure(table), note)


def _scaling(tables: _Tables, metric: str = "excess_mse", n_context: int = 100) -> go.Figure:
    if metric not in plots.METRICS:
        raise unknown("metric", metric, plots.METRICS)
    scores = select(tables["scores"], study="scaling", n_context=n_context)
    return plots.scaling_figure(scores, metric)


def _regimes(tables: _Tables) -> go.Figure:
    """The lengthscale study, and the scaling study where it has more inputs."""
    scores = tables["scores"]
    varied = select(scores, study="lengthscale")
    is_beyond = (scores["study"] == "scaling") & (scores["n_inputs"] > varied["n_inputs"].max())
    rows = pd.concat([varied, scores[is_beyond & (scores["seed"] == 0)]])
    return with_note(plots.regimes_figure(rows), "One seed.")


def _linear_attention(tables: _Tables) -> go.Figure:
    return plots.curves_figure(select(tables["curves"], study="weighting"), "weighting")


def _training(tables: _Tables, n_inputs: int = 1) -> go.Figure:
    return plots.curves_figure(select(tables["curves"], study="scaling", n_inputs=n_inputs, seed=0))


def _backbone_training(tables: _Tables) -> go.Figure:
    curves = select(tables["curves"], study="backbones")
    return plots.curves_figure(select(curves, d_model=curves["d_model"].min()), "backbone")


def _backbones(tables: _Tables, n_context: int = 100) -> go.Figure:
    scores = select(tables["scores"], study="backbones", n_context=n_context)
    return plots.backbones_figure(scores, "excess_mse", plots.METRICS["excess_mse"])


def _order_dependence(tables: _Tables) -> go.Figure:
    scores = select(tables["scores"], study="backbones")
    scores = select(scores, n_context=scores["n_context"].min())
    return plots.backbones_figure(scores, "order_dependence", "RMS change on shuffling")


def _density(tables: _Tables, bus: int = 18, sample: int = 0) -> go.Figure:
    return plots.density_figure(select(tables["densities"], bus=bus, sample=sample))


FIGURES: dict[str, dict[str, Callable[..., go.Figure]]] = {
    "comparison": {
        "first-study": _first_study,
        "localisation": _localisation,
        "theorem": _theorem,
        "scaling": _scaling,
        "regimes": _regimes,
        "linear-attention": _linear_attention,
        "training": _training,
        "backbone-training": _backbone_training,
        "backbones": _backbones,
        "order-dependence": _order_dependence,
    },
    "power-flow": {
        "accuracy": lambda tables: plots.accuracy_figure(tables["scores"]),
        "density": _density,
    },
    "any-dimension": {
        "error": lambda tables: plots.reference_figure(tables["reference"], "the PFN"),
        "relevance": lambda tables: layers_figure(tables["relevance"]),
    },
    "cookbook-time": {"times": lambda tables: plots.times_figure(tables["times"])},
}
"""By the kind of experiment. The first of each is its default."""
