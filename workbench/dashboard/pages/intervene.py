"""Intervene: does the model use what it holds?"""

import math

from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice, Slider, Toggle, plain
from workbench.dashboard.page import Group, Page, View
from workbench.dashboard.pages import shared
from workbench.dashboard.settings import Settings
from workbench.dashboard.views import interventions
from workbench.dashboard.views import stream as stream_views

_SITES = {
    "attn_out": "Attention's output",
    "z": "Each head's output",
    "v": "V",
    "k": "K",
    "q": "Q",
    "pattern": "Attention",
    "h": "H",
    "mlp_out": "MLP output",
    **shared.FREQUENCY_SITES,
}
_UNRELATED = "unrelated"
_VARIED = {**shared.VARIED, _UNRELATED: "Everything"}
_TARGETS = {"donor": "The model on the donor", "gp": "The exact GP"}
_MAX_STEERING_HZ = 4.0
_DIRECTIONS = {"own": "This signal's own", "shared": "One for all signals"}


def _equaliser_unused(settings: Settings) -> str | None:
    has_stream = any("spectrum" in parts.sites for parts in shared.chosen_parts(settings))
    return None if has_stream else "This model has no frequency stream."


def _move_unused(settings: Settings) -> str | None:
    muted = None if settings["factor"] else "A muted band has nothing to move."
    return _equaliser_unused(settings) or muted


def _equaliser() -> list[object]:
    usual, unused = stream_views.EqualiserSpec(), _equaliser_unused
    return [
        "Equaliser",
        Slider("factor", "Level (0 mutes, 2 boosts)", usual.factor, 0, 3, 0.05, unused=unused),
        Slider("centre", "Band's centre (Hz)", usual.centre, 0.5, 5, 0.05, unused=unused),
        Slider("width", "Band's width (Hz)", usual.width, 0.3, 3, 0.1, unused=unused),
        Slider("move", "Move it by (Hz)", usual.move, -2, 2, 0.05, unused=_move_unused),
        Slider("tone1", "Signal's first tone (Hz)", usual.tone1, 0.5, 5, 0.05, unused=unused),
        Slider("tone2", "Its second tone (Hz)", usual.tone2, 0.5, 5, 0.05, unused=unused),
    ]


def _patching(catalogue: Catalogue) -> list[object]:
    def needs_matched_pairs(settings: Settings) -> str | None:
        return None if settings["vary"] else "The exact GP needs pairs that differ in one thing."

    return [
        "Patching",
        Choice(
            "vary",
            "Pairs differ in",
            "noise",
            _VARIED,
            convert=lambda vary: None if vary == _UNRELATED else vary,
            released=_UNRELATED,
        ),
        shared.site_choice(catalogue, "Site to patch", "spectrum", _SITES, released="z"),
        Choice(
            "metric",
            "Metric",
            "usual",
            shared.METRICS,
            convert=lambda metric: None if metric == "usual" else metric,
            lacking=lambda settings: [] if settings["vary"] else ["nll"],
        ),
        Choice("against", "1 means", "donor", _TARGETS, unused=needs_matched_pairs),
        Toggle("reverse", "Patch the other way", False),
        Toggle("controls", "With controls", True),
    ]


def _steering_limits(settings: Settings) -> tuple[float, float]:
    """It stops at 0 Hz, below which a frequency would rise again."""
    to_zero = math.floor(round(10 * settings["frequency"], 6)) / 10
    return -min(to_zero, _MAX_STEERING_HZ), _MAX_STEERING_HZ


def page(catalogue: Catalogue) -> Page:
    sidebar = [
        *shared.model_choices(catalogue, shared.RELEASED_MODEL),
        *_equaliser(),
        *_patching(catalogue),
        "Steering and subspaces",
        shared.layer_choice("2", allow_default=False),
        Choice("along", "Direction", "own", _DIRECTIONS),
        Slider("frequency", "Signal's frequency (Hz)", 1.5, 0.5, 5, 0.05),
        Slider("steer", "Steer by (Hz)", 0.8, -4, 4, 0.1, limits=_steering_limits),
        Toggle("erase", "Erase frequency (LEACE)", False),
        "Ablation, subspaces, unrelated pairs",
        shared.task_choice("frequency"),
        Choice("kind", "Ablation", "mean", plain("mean", "zero")),
        Toggle("learned", "Learn directions too (slow)", False),
    ]
    views = [
        View(
            "forecast",
            "Equaliser: the forecast",
            "One band of the frequency stream is edited, and x and y stay as they are.",
            stream_views.equalised_forecast,
        ),
        View(
            "kernel",
            "Equaliser: the kernel",
            "The heads' mean gain, with the band shaded, and the kernel that it makes.",
            stream_views.equalised_kernel,
        ),
        View(
            "patching",
            "Activation patching",
            "One place gets its activation from the pair's other task, the donor. 0: the output "
            "stays; 1: it goes all the way.",
            interventions.patching,
        ),
        View(
            "steered",
            "Steered prediction",
            "One layer's H is moved as a change of frequency would move it.",
            interventions.steered_prediction,
        ),
        View(
            "spectrum",
            "Steered spectrum",
            "What the decoder reads from the edited activations.",
            interventions.steered_spectrum,
            is_compared=False,
        ),
        View(
            "ablation",
            "Head ablation",
            "How much worse held-out points are predicted without each head.",
            interventions.ablation,
        ),
        View(
            "subspaces",
            "Subspace patching",
            "Only a few directions of H are patched. Directions that the output uses beat random "
            "ones.",
            interventions.subspaces,
        ),
        View(
            "responses",
            "Heads as filters",
            "What each head's attention lets through. A filter bank shows bands.",
            interventions.head_responses,
        ),
        View(
            "lens",
            "Layer lens",
            "The output head applied to each layer, against the exact posterior.",
            interventions.lens,
        ),
    ]
    intro = (
        "A probe shows what can be read; an intervention shows what is used. Edit an activation "
        "and see what follows."
    )
    return Page("Intervene", "/intervene", Group.TEST, intro, sidebar, views, "model")
