"""Attention: decoupled against vanilla, from one input to a power grid."""

from collections.abc import Callable
from typing import Any

import plotly.graph_objects as go

from workbench.core.calls import literal, rebuilding
from workbench.core.progress import Progress
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice, Options, Settings, plain
from workbench.dashboard.page import Group, Page, Shown, View
from workbench.dashboard.python import lines, pandas_map, pandas_plot
from workbench.interventions.lenses import LENS_TASKS
from workbench.models.registry import loaded
from workbench.paper.attention import views
from workbench.paper.attention.plots import METRICS

_BARS: dict[str, Any] = {"kind": "bar", "barmode": "group"}
_LABEL_BACKBONES = "table = table.assign(network=table.backbone + ' ' + table.d_model.astype(str))"


def _table(experiment: str, table: str, **settings: object) -> str:
    """The lines that give `table`: the shipped rows that have these settings."""
    condition = " and ".join(f"{name} == {literal(value)}" for name, value in settings.items())
    return lines(
        f"table = workbench.load_results({experiment!r}).tables[{table!r}]",
        f"table = table.query({condition!r})" if settings else None,
    )


def _localisation(n_inputs: int, layer: int | None) -> Shown:
    python = lines(
        _table("attention", "localisation", study="scaling", n_inputs=n_inputs),
        None if layer is None else f"table = table[table.layer == min({layer}, table.layer.max())]",
        "curves = table.groupby(['rule', 'distance'], as_index=False)['weight'].mean()",
        pandas_plot("curves", x="distance", y="weight", color="rule"),
    )
    return Shown(views.localisation(n_inputs, layer), python)


def _model_localisation(model: str, other: str, layer: int | None, progress: Progress) -> Shown:
    layers = "model.layers" if layer is None else f"[min({layer}, model.layers[-1])]"
    python = lines(
        rebuilding(LENS_TASKS).assigned("tasks"),
        "batch = tasks.batch(0, 4)",
        "distance = np.abs(batch.x_query[:, :, None] - batch.x[:, None]).ravel()",
        "quantiles = [0, 0.01, 0.03, 0.06, 0.1, 0.2, 0.3, 0.45, 0.6, 0.75, 0.9, 1]",
        "table = pd.DataFrame({'distance': distance})",
        f"for name in {[model, other]!r}:",
        "    model = workbench.load(name)",
        f"    hooks = [model.hook_at('pattern', layer) for layer in {layers}]",
        "    _, cache = model.run_with_cache(batch.x, batch.y, batch.x_query, names_filter=hooks)",
        "    sizes = tasks.n_context, tasks.n_query",
        "    patterns = [model.query_attention(hook, cache[hook], *sizes).cpu() for hook in hooks]",
        "    weights = np.abs(patterns)  # [layer, task, head, query, point]",
        "    table[name] = (weights / weights.mean(-1, keepdims=True)).mean((0, 2)).ravel()",
        "curves = table.groupby(pd.qcut(distance, quantiles, labels=False)).mean()",
        pandas_plot("curves.set_index('distance')"),
    )
    return Shown(views.model_localisation(model, other, layer), python)


def _scaling(metric: str, n_context: int) -> Shown:
    python = lines(
        _table("attention", "scores", study="scaling", n_context=n_context),
        f"means = table.pivot_table({metric!r}, index='n_inputs', columns='rule')",
        pandas_plot("means", log_x=True, log_y=metric != "nll"),
    )
    return Shown(views.scaling(metric, n_context), python)


def _feeder_density(bus: int, sample: int) -> Shown:
    python = lines(
        _table("power-flow", "densities", bus=bus, sample=sample),
        pandas_plot("table", kind="scatter", x="method", y="mean", error_y="std"),
    )
    return Shown(views.feeder_density(bus, sample), python)


def _backbones(n_context: int) -> Shown:
    python = lines(
        _table("attention", "scores", study="backbones", n_context=n_context),
        _LABEL_BACKBONES,
        pandas_plot("table", x="network", y="excess_mse", color="rule", **_BARS),
    )
    return Shown(views.backbones(n_context), python)


def _without_settings(draw: Callable[[], go.Figure], *python: str) -> Callable[[], Shown]:
    return lambda: Shown(draw(), lines(*python))


_regimes = _without_settings(
    views.regimes,
    _table("attention", "scores", seed=0),
    "largest = table[table.study == 'lengthscale'].n_inputs.max()",
    "is_beyond = (table.study == 'scaling') & (table.n_inputs > largest)",
    "table = table[(table.study == 'lengthscale') | is_beyond]",
    "table = table.assign(task=table.n_inputs.astype(str) + '-D, ' + table.scale.astype(str))",
    "excess = table.pivot_table('excess_mse', index='task', columns=['rule', 'n_context'])",
    pandas_map("np.log2(excess['strict'] / excess['vanilla']).rename(columns=str)"),
)
_feeder_accuracy = _without_settings(
    views.feeder_accuracy,
    _table("power-flow", "scores"),
    "table = table.assign(seconds=table.fit_seconds + table.query_seconds)",
    pandas_plot(
        "table", kind="scatter", x="seconds", y="mae", color="method", log_x=True, log_y=True
    ),
)
_theorem = _without_settings(
    views.theorem,
    _table("attention", "theorem", study="theorem"),
    "table = table.assign(model=table.n_inputs.astype(str) + '-D, ' + table.weights)",
    pandas_plot("table", x="model", y="error", color="formula", **_BARS),
)
_linear_attention = _without_settings(
    views.linear_attention,
    _table("attention", "curves", study="weighting"),
    pandas_plot("table", x="cpu_minutes", y="nll", color="weighting", line_dash="rule"),
)
_order_dependence = _without_settings(
    views.order_dependence,
    _table("attention", "scores", study="backbones"),
    "table = table[table.n_context == table.n_context.min()]",
    _LABEL_BACKBONES,
    pandas_plot("table", x="network", y="order_dependence", color="rule", **_BARS),
)
_any_dimension = _without_settings(
    views.any_dimension,
    _table("any-dimension", "reference"),
    pandas_plot("table", x="n_inputs", y="ratio", log_x=True),
)
_relevance = _without_settings(
    views.relevance,
    _table("any-dimension", "relevance"),
    pandas_plot("table", x="layer", y="r2", color="source"),
)


def _layers(settings: Settings) -> Options:
    n_layers = max(loaded(settings[key]).n_layers for key in ("model", "other"))
    return {"all": "Mean of all", **plain(*range(n_layers))}


def page(catalogue: Catalogue) -> Page:
    models = plain(*catalogue.models)
    sidebar = [
        "Localisation",
        Choice("n_inputs", "Inputs", "10", plain(1, 2, 5, 10, 50, 100), convert=int),
        Choice(
            "layer",
            "Layer",
            "all",
            _layers,
            convert=lambda value: None if value == "all" else int(value),
        ),
        Choice("model", "Model", "dva", models, convert=catalogue.models.get),
        Choice("other", "Beside", "vanilla", models, convert=catalogue.models.get),
        "Scaling",
        Choice("metric", "Measure", "excess_mse", METRICS),
        Choice("n_context", "Context points", "100", plain(25, 100, 250), convert=int),
        "Feeder",
        Choice("bus", "Bus", "18", plain(18, 33), convert=int),
        Choice("sample", "Load sample", "0", plain(0, 1, 2), convert=int),
    ]
    cards = [
        View(
            "localisation",
            "Attention against distance",
            "A local rule starts high and falls. These small models began with equal Q and K, "
            "which makes either rule local; the manual's Attention page has the other start too.",
            _localisation,
        ),
        View(
            "live",
            "The same, for any model",
            "Computed now, on spectral mixtures of one input.",
            _model_localisation,
        ),
        View(
            "scaling",
            "Error by dimension",
            "At equal training time; bars span three seeds, up to 10 inputs.",
            _scaling,
        ),
        View(
            "regimes",
            "Where each rule wins",
            "DVA's excess MSE over vanilla's: DVA wins below 1, in blue.",
            _regimes,
        ),
        View(
            "accuracy",
            "Power flow: error and time",
            "32 voltages from 64 loads, given 500 solved samples. Lower left is better.",
            _feeder_accuracy,
        ),
        View(
            "density",
            "Power flow: predictive densities",
            "A good one is narrow, and covers the AC solution.",
            _feeder_density,
        ),
        View(
            "theorem",
            "The Mahalanobis theorem",
            "How far each formula is from the first layer's attention, with a linear encoder.",
            _theorem,
        ),
        View(
            "linear",
            "Softmax and linear attention",
            "Training at 5 inputs.",
            _linear_attention,
        ),
        View(
            "backbones",
            "Backbones",
            "At 5 inputs and equal training time, with 95% intervals over tasks.",
            _backbones,
        ),
        View(
            "order",
            "Dependence on the context's order",
            "A posterior has none. The functions have unit variance.",
            _order_dependence,
        ),
        View(
            "any",
            "One PFN for any dimension",
            "The same weights at every size, against a GP that is told the kernel.",
            _any_dimension,
        ),
        View(
            "relevance",
            "Does it know which inputs matter?",
            "A ridge probe for each input's log relevance. Dotted lines are controls.",
            _relevance,
        ),
    ]
    intro = (
        "Decoupled attention decides where to look from x alone; vanilla attention mixes x and y. "
        "All but the second view show shipped results, which the experiment command makes again."
    )
    return Page("Attention", "/attention", Group.COMPARE, intro, sidebar, cards)
