"""Attention: decoupled against vanilla, from one input to a power grid."""

from collections.abc import Callable
from typing import Any

from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice, Options, plain
from workbench.dashboard.page import Group, Page, View
from workbench.dashboard.pages import shared
from workbench.dashboard.settings import Settings
from workbench.interventions.lenses import LENS_TASKS
from workbench.models.names import short_names
from workbench.models.registry import loaded
from workbench.paper.attention.localisation import attention_by_distance
from workbench.paper.attention.plots import METRICS, localisation_figure
from workbench.paper.attention.results import load_results


def _model_localisation(model: str, other: str | None, layer: int | None) -> Any:
    names, batch = short_names(filter(None, (model, other))), LENS_TASKS.batch(0, 4)
    tables = {name: attention_by_distance(loaded(source), batch) for source, name in names.items()}
    return localisation_figure(tables, layer)


def _shipped(key: str, title: str, caption: str, draw: Callable[..., Any], **more: Any) -> View:
    return View(key, title, caption, draw, **more)


def _layers(settings: Settings) -> Options:
    n_layers = max(shared.parts_of(settings[key]).n_layers for key in ("model", "other"))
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
    views = [
        _shipped(
            "localisation",
            "Attention against distance",
            "A local rule starts high and falls. These small models began with equal Q and K, "
            "which makes either rule local; the manual's Attention page has the other start too.",
            lambda n_inputs, layer: load_results("attention").plot(
                "localisation", n_inputs=n_inputs, layer=layer
            ),
        ),
        View(
            "live",
            "The same, for any model",
            "Computed now, on spectral mixtures of one input.",
            _model_localisation,
        ),
        _shipped(
            "scaling",
            "Error by dimension",
            "At equal training time; bars span three seeds, up to 10 inputs.",
            lambda metric, n_context: load_results("attention").plot(
                "scaling", metric=metric, n_context=n_context
            ),
        ),
        _shipped(
            "regimes",
            "Where each rule wins",
            "DVA's excess MSE over vanilla's: DVA wins below 1, in blue.",
            lambda: load_results("attention").plot("regimes"),
        ),
        _shipped(
            "accuracy",
            "Power flow: error and time",
            "32 voltages from 64 loads, given 500 solved samples. Lower left is better.",
            lambda: load_results("power-flow").plot("accuracy"),
        ),
        _shipped(
            "density",
            "Power flow: predictive densities",
            "A good one is narrow, and covers the AC solution.",
            lambda bus, sample: load_results("power-flow").plot("density", bus=bus, sample=sample),
        ),
        _shipped(
            "theorem",
            "The Mahalanobis theorem",
            "How far each formula is from the first layer's attention, with a linear encoder.",
            lambda: load_results("attention").plot("theorem"),
        ),
        _shipped(
            "linear",
            "Softmax and linear attention",
            "Training at 5 inputs.",
            lambda: load_results("attention").plot("linear-attention"),
        ),
        _shipped(
            "backbones",
            "Backbones",
            "At 5 inputs and equal training time, with 95% intervals over tasks.",
            lambda n_context: load_results("attention").plot("backbones", n_context=n_context),
        ),
        _shipped(
            "order",
            "Dependence on the context's order",
            "A posterior has none. The functions have unit variance.",
            lambda: load_results("attention").plot("order-dependence"),
        ),
        _shipped(
            "any",
            "One PFN for any dimension",
            "The same weights at every size, against a GP that is told the kernel.",
            lambda: load_results("any-dimension").plot("error"),
        ),
        _shipped(
            "relevance",
            "Does it know which inputs matter?",
            "A ridge probe for each input's log relevance. Dotted lines are controls.",
            lambda: load_results("any-dimension").plot("relevance"),
        ),
    ]
    intro = (
        "Decoupled attention decides where to look from x alone; vanilla attention mixes x and y. "
        "All but the second view show shipped results, which the experiment command makes again."
    )
    return Page("Attention", "/attention", Group.COMPARE, intro, sidebar, views)
