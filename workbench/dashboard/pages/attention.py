"""Attention: decoupled against vanilla, from one input to a power grid."""

from collections.abc import Callable
from typing import Any

from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice, Options, plain
from workbench.dashboard.page import Group, Page, View
from workbench.dashboard.pages import shared
from workbench.dashboard.settings import Settings
from workbench.paper.attention import views as attention
from workbench.paper.attention.plots import METRICS


def _shipped(key: str, title: str, caption: str, draw: Callable[..., Any], **more: Any) -> View:
    return View(key, title, caption, draw, fixed={"folder": None}, **more)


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
            attention.localisation,
        ),
        View(
            "live",
            "The same, for any model",
            "Computed now, on spectral mixtures of one input.",
            attention.model_localisation,
        ),
        _shipped(
            "scaling",
            "Error by dimension",
            "At equal training time; bars span three seeds, up to 10 inputs.",
            attention.scaling,
        ),
        _shipped(
            "regimes",
            "Where each rule wins",
            "DVA's excess MSE over vanilla's: DVA wins below 1, in blue.",
            attention.regimes,
        ),
        _shipped(
            "accuracy",
            "Power flow: error and time",
            "32 voltages from 64 loads, given 500 solved samples. Lower left is better.",
            attention.feeder_accuracy,
        ),
        _shipped(
            "density",
            "Power flow: predictive densities",
            "A good one is narrow, and covers the AC solution.",
            attention.feeder_density,
        ),
        _shipped(
            "theorem",
            "The Mahalanobis theorem",
            "How far each formula is from the first layer's attention, with a linear encoder.",
            attention.theorem,
        ),
        _shipped(
            "linear",
            "Softmax and linear attention",
            "Training at 5 inputs.",
            attention.linear_attention,
        ),
        _shipped(
            "backbones",
            "Backbones",
            "At 5 inputs and equal training time, with 95% intervals over tasks.",
            attention.backbones,
        ),
        _shipped(
            "order",
            "Dependence on the context's order",
            "A posterior has none. The functions have unit variance.",
            attention.order_dependence,
        ),
        _shipped(
            "any",
            "One PFN for any dimension",
            "The same weights at every size, against a GP that is told the kernel.",
            attention.any_dimension,
        ),
        _shipped(
            "relevance",
            "Does it know which inputs matter?",
            "A ridge probe for each input's log relevance. Dotted lines are controls.",
            attention.relevance,
        ),
    ]
    intro = (
        "Decoupled attention decides where to look from x alone; vanilla attention mixes x and y. "
        "All but the second view show shipped results, which the experiment command makes again."
    )
    return Page("Attention", "/attention", Group.COMPARE, intro, sidebar, views)
