"""Controls that several pages have. Each offers only what the chosen models have."""

from dataclasses import dataclass

from workbench.core.memo import memoised
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice, Options, plain
from workbench.dashboard.page import COMPARE
from workbench.dashboard.settings import Settings
from workbench.models.pool import borrow

DEFAULT_MODEL = "dva-spectral"
RELEASED_MODEL = "dva"
TASKS = {
    "frequency": "One frequency",
    "mixing-weight": "Mixing weight",
    "two-frequencies": "Two frequencies",
    "two-with-amplitudes": "Two, with amplitudes",
    "three-with-amplitudes": "Three, with amplitudes",
    "amplitude-ratio": "Amplitude ratio",
    "bandwidth": "Bandwidth",
    "lengthscale": "Lengthscale",
    "noise": "Noise level",
}
POOLINGS = plain("mean", "max", "mean+std", "attention", "none")
PROBES = {"ridge": "Ridge", "mlp": "MLP"}
FREQUENCY_SITES = {"spectrum": "Frequency stream", "gain": "Gains"}
SITES = {
    "h": "H",
    "v": "V",
    "h+v": "H + V",
    "q": "Q",
    "k": "K",
    "z": "Heads' output",
    **FREQUENCY_SITES,
}
DEFAULT_PLACE = "paper"
"""For a layer: the encoders' Q, K and V, and the last layer's other sites."""
DEFAULT = "usual"
VARIED = {
    "frequency": "One frequency",
    "noise": "Noise",
    "bandwidth": "Bandwidth",
    "phase": "Phase",
    "outlier": "One outlier",
}
METRICS = {
    DEFAULT: "What that moves most",
    "mean": "Mean",
    "log_std": "Log deviation",
    "nll": "NLL of held-out points",
}


@dataclass(frozen=True)
class Parts:
    n_layers: int
    n_heads: int
    sites: tuple[str, ...]
    is_forecaster: bool


@memoised(64)
def parts_of(model: str) -> Parts:
    with borrow(model) as pfn:
        return Parts(pfn.n_layers, pfn.n_heads, pfn.sites, pfn.is_forecaster)


def chosen_parts(settings: Settings) -> list[Parts]:
    """Of the model, and of the one compared with it."""
    return [parts_of(name) for name in (settings["model"], settings.get(COMPARE)) if name]


def checkpoint_choices(
    key: str, default: str, sources: dict[str, str], released: str | None = None
) -> list[Choice]:
    """The one to look at, and one to compare it with."""
    options = plain(*sources)
    return [
        Choice(key, key.capitalize(), default, options, convert=sources.get, released=released),
        Choice(COMPARE, "Compare with", None, options, convert=sources.get),
    ]


def model_choices(catalogue: Catalogue, released: str | None = None) -> list[Choice]:
    return checkpoint_choices("model", DEFAULT_MODEL, catalogue.models, released)


def site_options(catalogue: Catalogue, usual: Options) -> Options:
    return {**usual, **plain(*catalogue.own_sites)}


def site_choice(
    catalogue: Catalogue, label: str, default: str, usual: Options, released: str | None = None
) -> Choice:
    options = site_options(catalogue, usual)

    def lacking(settings: Settings) -> list[str]:
        held = {site for parts in chosen_parts(settings) for site in parts.sites}
        return [option for option in options if not held.issuperset(option.split("+"))]

    return Choice("site", label, default, options, lacking=lacking, released=released)


def fewest(counts: list[int]) -> int:
    """How many layers or heads two models share. One that shows none sets no limit."""
    return min(filter(None, counts), default=0)


def layer_choice(default: str = DEFAULT_PLACE, allow_default: bool = True) -> Choice:
    """With `allow_default`, a view's `layer` may be None, which means `DEFAULT_PLACE`."""

    def n_layers(settings: Settings) -> int:
        return fewest([parts.n_layers for parts in chosen_parts(settings)])

    def options(settings: Settings) -> Options:
        if not allow_default:
            return plain(*range(max(n_layers(settings), 1)))
        return {
            DEFAULT_PLACE: "Encoder for Q, K, V; else last",
            **plain(*range(n_layers(settings))),
        }

    return Choice(
        "layer",
        "Layer",
        default,
        options,
        convert=lambda value: None if value == DEFAULT_PLACE else int(value),
        unused=lambda settings: None if n_layers(settings) else "This model shows no layers.",
    )


def task_choice(default: str, resets: tuple[str, ...] = ()) -> Choice:
    return Choice("task", "Task", default, TASKS, resets=resets)


def size_choice() -> Choice:
    return Choice("n_tasks", "Number of tasks", "300", plain(100, 300, 1000, 2000), convert=int)
