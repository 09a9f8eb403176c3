"""Explore: one signal inside the model."""

import json
from collections.abc import Callable
from functools import partial

from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import (
    Button,
    Changes,
    Choice,
    Hidden,
    Options,
    Settings,
    Slider,
    plain,
)
from workbench.dashboard.page import Click, Group, Page, View
from workbench.dashboard.pages import explore_views, shared
from workbench.dashboard.pages.signals import (
    MAX_POINTS,
    OWN,
    SINUSOIDS,
    Edits,
    SignalSpec,
    edits_after_click,
    spell,
)
from workbench.reading.examples import EXAMPLES

_SITES = {
    "q": "Q",
    "k": "K",
    "v": "V",
    "pattern": "Attention",
    "z": "Heads' output",
    "h": "H",
    **shared.FREQUENCY_SITES,
}
_MIN_POINTS = 12
_NEW_POINTS = ("edits",)
"""What is reset by a control that draws the points anew."""


def _edit(click: Click, settings: Settings) -> Changes:
    spec = settings.as_a(SignalSpec)
    return {"edits": spell(edits_after_click(spec, click.x, click.y, click.trace == "context"))}


def _choose_place(click: Click, settings: Settings) -> Changes:
    site, index = click.customdata
    return {"head": index} if site == "head" else {"site": site, "layer": index}


def _choose_query(click: Click, settings: Settings) -> Changes:
    return {"query": round(click.x, 2)}


def _signals(settings: Settings) -> Options:
    own = {OWN: "Your series"} if settings.value("points") else {}
    tasks = {name: f"Task: {label}" for name, label in shared.priors().items()}
    return {SINUSOIDS: "Sinusoids", **own, **EXAMPLES, **tasks}


def _own_points(catalogue: Catalogue, key: str) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, json.loads(catalogue.uploads.get(key).content))) if key else ()


def _point_limits(settings: Settings) -> tuple[int, int]:
    most = len(settings["points"]) if settings["signal"] == OWN else MAX_POINTS
    return min(_MIN_POINTS, most), most


def _is_series(settings: Settings) -> bool:
    return settings["signal"] in (OWN, *EXAMPLES)


def _spacings_lacking(settings: Settings) -> list[str]:
    is_forecaster = any(model.is_forecaster for model in shared.chosen_models(settings))
    return ["random"] if is_forecaster else []


def _draw_unused(settings: Settings) -> str | None:
    is_even_sinusoid = settings["signal"] == SINUSOIDS and settings["spacing"] == "even"
    is_fixed = (_is_series(settings) or is_even_sinusoid) and not settings["noise"]
    return "Nothing is random without noise." if is_fixed else None


def _sinusoid_unused(amplitude: str | None = None) -> Callable[[Settings], str | None]:
    def reason(settings: Settings) -> str | None:
        if settings["signal"] != SINUSOIDS:
            return "These shape the signal “Sinusoids” only."
        return "Its amplitude is 0." if amplitude and not settings[amplitude] else None

    return reason


def _heads(settings: Settings) -> Options:
    n_heads = shared.fewest([model.n_heads for model in shared.chosen_models(settings)])
    return plain(*range(max(n_heads, 1)))


def _sidebar(catalogue: Catalogue) -> list[object]:
    default, sinusoid = SignalSpec(), _sinusoid_unused()
    return [
        *shared.model_choices(catalogue),
        "Context",
        Choice("signal", "Signal", SINUSOIDS, _signals, resets=_NEW_POINTS),
        Hidden("points", "Your series", "", convert=partial(_own_points, catalogue)),
        Slider(
            "n_context",
            "Points",
            default.n_context,
            _MIN_POINTS,
            MAX_POINTS,
            1,
            limits=_point_limits,
        ),
        Slider("noise", "Added noise (sd)", default.noise, 0, 0.5, 0.01),
        Choice(
            "spacing",
            "Spacing",
            default.spacing,
            plain("random", "even"),
            lacking=_spacings_lacking,
            unused=lambda settings: "A series has its own." if _is_series(settings) else None,
            resets=_NEW_POINTS,
        ),
        Slider(
            "index",
            "Random draw",
            default.index,
            0,
            1999,
            1,
            unused=_draw_unused,
            resets=_NEW_POINTS,
        ),
        Edits("edits", "Clicked points", ""),
        Button("undo", "Undo the last click", lambda s: {"edits": spell(s["edits"][:-1])}),
        Button("clear", "Undo all clicks", lambda settings: {"edits": ""}),
        "Sinusoids",
        Slider("f1", "Frequency 1 (Hz)", default.f1, 0.5, 5, 0.05, unused=sinusoid),
        Slider("phase", "Phase 1 (radians)", default.phase, 0, 6.3, 0.1, unused=sinusoid),
        Slider("f2", "Frequency 2 (Hz)", default.f2, 0.5, 5, 0.05, unused=_sinusoid_unused("a2")),
        Slider("a2", "Amplitude 2", default.a2, 0, 2, 0.05, unused=sinusoid),
        Slider("f3", "Frequency 3 (Hz)", default.f3, 0.5, 5, 0.05, unused=_sinusoid_unused("a3")),
        Slider("a3", "Amplitude 3", default.a3, 0, 2, 0.05, unused=sinusoid),
        "Inside the model",
        shared.site_choice(catalogue, "Site to draw", "pattern", _SITES),
        shared.layer_choice("1"),
        Choice("head", "Head", "4", _heads, convert=int),
        Slider("query", "Query x", 0.2, -1.1, 1.5, 0.01),
    ]


def page(catalogue: Catalogue) -> Page:
    views = [
        View(
            "pfn",
            "The PFN's prediction",
            "Darker is likelier. Click to add a point, or click a point to remove it.",
            explore_views.pfn_density,
            is_wide=True,
            on_click=_edit,
        ),
        View(
            "stream",
            "The kernel that it inferred, layer by layer",
            "The gain that each layer's heads give a frequency, as a share of the largest.",
            explore_views.gains,
            is_wide=True,
        ),
        View(
            "gp",
            "The exact GP",
            "The answer that the PFN imitates, from a GP that is given a kernel.",
            explore_views.gp_density,
            on_click=_edit,
        ),
        View(
            "rows",
            "The frequency stream",
            "What the gains are read from: how far each frequency's row stands out in its layer.",
            explore_views.frequency_stream,
        ),
        View(
            "weights",
            "Which points a query leans on",
            "How far each point's y moves the prediction. Click along it to move the query.",
            explore_views.query_weights,
            on_click=_choose_query,
        ),
        View(
            "attention",
            "Where a query attends",
            "One head's share in that. Click along the prediction to move the query.",
            explore_views.attention,
            on_click=_choose_query,
        ),
        View(
            "map",
            "Map of the model",
            "Click a site or a head to draw it.",
            explore_views.architecture,
            on_click=_choose_place,
        ),
        View("site", "The chosen site", "Its activation, row by row.", explore_views.activation),
        View(
            "sites",
            "Q, K, V and H",
            "In our models, the encoders' Q and K see only x, and their V sees only y. H, the last "
            "layer's stream, is where they have met.",
            explore_views.four_sites,
            is_wide=True,
        ),
        View(
            "reading",
            "A probe's reading",
            "The power-weighted mean frequency, read linearly from the means of H and, where there "
            "is one, of the frequency stream.",
            explore_views.probe_reading,
        ),
    ]
    intro = (
        "A PFN does Gaussian-process regression in one pass, without being told the kernel. "
        "Change the signal and watch it work the frequencies out. x spans two units, so 1 Hz is "
        "two cycles."
    )
    return Page("Explore", "/", Group.START, intro, _sidebar(catalogue), views, "model")
