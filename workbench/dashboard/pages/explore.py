"""Explore: one signal inside the model."""

from typing import Any

from dash import Dash, Input, Output, State, ctx, no_update

from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice, Edits, Slider, plain
from workbench.dashboard.layout import button
from workbench.dashboard.page import COMPARE, Page, View
from workbench.dashboard.pages import shared
from workbench.dashboard.pages.shared import clicked_point, clicks
from workbench.examples import EXAMPLES
from workbench.explore import views as explore
from workbench.explore.signals import SINUSOIDS, SignalSpec
from workbench.models.pool import borrow

_CONTEXT_TRACE = 2
_SITES = {
    "q": "Q",
    "k": "K",
    "v": "V",
    "pattern": "Attention",
    "z": "Heads' output",
    "h": "H",
    **shared.FREQUENCY_SITES,
}


def _bind(app: Dash, page: Page) -> None:
    shared.bind_sites(app, page)

    @app.callback(page.wire("spacing", Output), page.wire("model"), page.wire(COMPARE))
    def space_evenly_for_a_forecaster(model: Any, other: Any) -> Any:
        names = page.controls["model"].argument(model), page.controls[COMPARE].argument(other)
        for name in filter(None, names):
            with borrow(name) as pfn:
                if pfn.is_forecaster:
                    return "even"
        return no_update

    @app.callback(
        page.wire("edits", Output),
        [
            *clicks(page, "pfn"),
            *clicks(page, "gp"),
            Input("explore-undo", "n_clicks"),
            page.wire("signal"),
        ],
        page.wire("edits", State),
        prevent_initial_call=True,
    )
    def edit(*values: Any) -> str:
        if ctx.triggered_id in ("explore-undo", page.id("signal")):
            return ""
        point = clicked_point()
        added = "" if point.get("curveNumber") == _CONTEXT_TRACE else f":{point.get('y', 0):.3f}"
        return page.controls["edits"].clean(f"{values[-1]}_{point.get('x', 0):.4f}{added}")

    @app.callback(
        [page.wire(key, Output) for key in ("site", "layer", "head")],
        clicks(page, "map"),
        prevent_initial_call=True,
    )
    def choose_place(*_: Any) -> tuple[Any, ...]:
        site, index = clicked_point().get("customdata", (no_update, no_update))
        return (no_update, no_update, index) if site == "head" else (site, index, no_update)

    @app.callback(page.wire("query", Output), clicks(page, "attention"), prevent_initial_call=True)
    def choose_query(*_: Any) -> float:
        return round(page.controls["query"].clean(clicked_point().get("x")), 2)


def page(catalogue: Catalogue) -> Page:
    usual = SignalSpec()
    signals = {SINUSOIDS: "Sinusoids", **EXAMPLES} | {
        k: f"Task: {v}" for k, v in shared.TASKS.items()
    }
    sidebar = [
        *shared.model_choices(catalogue),
        "Context",
        Choice("signal", "Signal", SINUSOIDS, signals),
        Slider("n_context", "Points", usual.n_context, 12, 256, 1),
        Slider("noise", "Added noise (sd)", usual.noise, 0, 0.5, 0.01),
        Choice("spacing", "Spacing", usual.spacing, plain("random", "even")),
        Slider("index", "Draw", usual.index, 0, 1999, 1),
        Edits("edits", "Clicked points", ""),
        button("Undo clicked points", "explore-undo", variant="light"),
        "Sinusoids",
        Slider("f1", "Frequency 1 (Hz)", usual.f1, 0.5, 5, 0.05),
        Slider("phase", "Phase 1 (radians)", usual.phase, 0, 6.3, 0.1),
        Slider("f2", "Frequency 2 (Hz)", usual.f2, 0.5, 5, 0.05),
        Slider("a2", "Amplitude 2", usual.a2, 0, 2, 0.05),
        Slider("f3", "Frequency 3 (Hz)", usual.f3, 0.5, 5, 0.05),
        Slider("a3", "Amplitude 3", usual.a3, 0, 2, 0.05),
        "Inside the model",
        Choice("site", "Site", "pattern", shared.site_options(catalogue, _SITES)),
        shared.layer_choice(catalogue, "1"),
        Choice("head", "Head", "4", plain(*range(catalogue.n_heads)), convert=int),
        Slider("query", "Query x", 0.2, -1.1, 1.5, 0.01),
    ]
    views = [
        View(
            "pfn",
            "The PFN's prediction",
            "Darker is likelier. Click to add a point, or click a point to remove it.",
            explore.pfn_density,
        ),
        View(
            "gp",
            "The exact GP",
            "The answer that the PFN imitates, given the true kernel and noise.",
            explore.gp_density,
        ),
        View(
            "sites",
            "Q, K, V and H",
            "In our models, Q and K see only x, and V sees only y. H, the last layer's stream, is "
            "where they have met.",
            explore.four_sites,
            is_wide=True,
        ),
        View("map", "Map of the model", "Click a site or a head to draw it.", explore.architecture),
        View("site", "The chosen site", "Its activation, row by row.", explore.activation),
        View(
            "attention",
            "Where a query attends",
            "Click along the prediction to move the query.",
            explore.attention,
        ),
        View(
            "reading",
            "A probe's reading",
            "The power-weighted mean frequency, read linearly from the mean of H.",
            explore.probe_reading,
        ),
    ]
    intro = (
        "A PFN does Gaussian-process regression in one pass, without being told the kernel. "
        "Change the signal and watch it work the frequencies out. x spans two units, so 1 Hz is "
        "two cycles."
    )
    return Page("Explore", "/", intro, sidebar, views, "model", _bind)
