"""Attention: decoupled against vanilla, from one input to a power grid."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from workbench.core.calls import Call, rebuilding
from workbench.core.errors import MissingPart
from workbench.core.memo import memoised
from workbench.core.progress import Progress
from workbench.dashboard.catalogue import Catalogue, loaded
from workbench.dashboard.controls import Choice, Options, Settings, plain
from workbench.dashboard.page import Group, Page, Shown, View
from workbench.dashboard.python import drawn, lines, pandas_plot
from workbench.interventions.lenses import LENS_TASKS
from workbench.models.names import short_names
from workbench.paper.attention.localisation import attention_by_distance
from workbench.paper.attention.plots import METRICS, localisation_figure
from workbench.paper.attention.results import Results, load_results

_N_LOCALITY_TASKS = 4


def _shipped(experiment: str, figure: str) -> Callable[..., Shown]:
    def card(**settings: Any) -> Shown:
        return drawn(Call(Results.plot, Call(load_results, experiment), figure, **settings))

    return card


@memoised(16)
def _by_distance(model: str) -> pd.DataFrame:
    loaded(model).require_interpolation("attention against distance")
    return attention_by_distance(loaded(model), LENS_TASKS.batch(0, _N_LOCALITY_TASKS))


def _model_localisation(model: str, other: str, layer: int | None, progress: Progress) -> Shown:
    tables, sources, lacking = {}, [], []
    for source, name in short_names([model, other]).items():
        try:
            tables[name] = _by_distance(source)
            sources.append(source)
        except MissingPart as error:  # the other's curve is still drawn
            lacking.append(f"{name}: {error}")
    if not tables:
        raise MissingPart(" ".join(lacking))
    layers = "model.layers" if layer is None else f"[min({layer}, model.layers[-1])]"
    python = lines(
        rebuilding(LENS_TASKS).assigned("tasks"),
        f"batch = tasks.batch(0, {_N_LOCALITY_TASKS})",
        "distance = np.abs(batch.x_query[:, :, None] - batch.x[:, None]).ravel()",
        "quantiles = [0, 0.01, 0.03, 0.06, 0.1, 0.2, 0.3, 0.45, 0.6, 0.75, 0.9, 1]",
        "table = pd.DataFrame({'distance': distance})",
        f"for name in {sources!r}:",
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
    return Shown(localisation_figure(tables, layer), python, lacking)


def _layers(settings: Settings) -> Options:
    n_layers = max(loaded(settings[key]).n_layers for key in ("model", "other"))
    return {"all": "Mean of all", **plain(*range(n_layers))}


def page(catalogue: Catalogue) -> Page:
    models = plain(*catalogue.models)
    sidebar = [
        "Localisation",
        Choice("n_inputs", "Number of inputs", "10", plain(1, 2, 5, 10, 50, 100), convert=int),
        Choice(
            "layer",
            "Layer",
            "all",
            _layers,
            convert=lambda value: None if value == "all" else int(value),
        ),
        Choice("model", "Model", "dva", models, convert=catalogue.models.get),
        Choice("other", "Compare with", "vanilla", models, convert=catalogue.models.get),
        "Scaling",
        Choice("metric", "Error measure", "excess_mse", METRICS),
        Choice("n_context", "Context points", "100", plain(25, 100, 250), convert=int),
        "Feeder",
        Choice("bus", "Bus", "18", plain(18, 33), convert=int),
        Choice("sample", "Load sample", "0", plain(0, 1, 2), convert=int),
    ]
    views = [
        View(
            "localisation",
            "Attention against distance",
            "A local rule starts high and falls. These small models began with equal Q and K, "
            "which makes either rule local; the manual's findings have the other start too.",
            _shipped("attention", "localisation"),
            keywords=("n_inputs", "layer"),
        ),
        View(
            "live",
            "The same, for any model",
            "Computed for the two chosen models, on spectral mixtures of one input.",
            _model_localisation,
        ),
        View(
            "scaling",
            "Error by dimension",
            "At equal training time; bars span three seeds, up to 10 inputs.",
            _shipped("attention", "scaling"),
            keywords=("metric", "n_context"),
        ),
        View(
            "regimes",
            "Where each rule wins",
            "DVA's excess MSE over vanilla's: DVA wins below 1, in blue.",
            _shipped("attention", "regimes"),
        ),
        View(
            "accuracy",
            "Power flow: error and time",
            "32 voltages from 64 loads, given 500 solved samples. Lower left is better.",
            _shipped("power-flow", "accuracy"),
        ),
        View(
            "density",
            "Power flow: predictive densities",
            "A good one is narrow, and covers the AC solution.",
            _shipped("power-flow", "density"),
            keywords=("bus", "sample"),
        ),
        View(
            "theorem",
            "The Mahalanobis theorem",
            "How far each formula is from the first layer's attention, with a linear encoder.",
            _shipped("attention", "theorem"),
        ),
        View(
            "linear",
            "Softmax and linear attention",
            "Training at 5 inputs.",
            _shipped("attention", "linear-attention"),
        ),
        View(
            "backbones",
            "Backbones",
            "At 5 inputs and equal training time, with 95% intervals over tasks.",
            _shipped("attention", "backbones"),
            keywords=("n_context",),
        ),
        View(
            "order",
            "Dependence on the context's order",
            "A posterior has none. The functions have unit variance.",
            _shipped("attention", "order-dependence"),
        ),
        View(
            "any",
            "One PFN for any dimension",
            "The same weights at every size, against a GP that is told the kernel.",
            _shipped("any-dimension", "error"),
        ),
        View(
            "relevance",
            "Does it know which inputs matter?",
            "A ridge probe for each input's log relevance. Dotted lines are controls.",
            _shipped("any-dimension", "relevance"),
        ),
    ]
    intro = (
        "Decoupled attention decides where to look from x alone; vanilla attention mixes x and y. "
        "All but the second view show shipped results, which the experiment command makes again."
    )
    return Page("Attention", "/attention", Group.COMPARE, intro, sidebar, views)
