"""What several pages have: controls that offer only what the chosen models have, and names."""

import re
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import torch

from workbench.core.errors import MissingPart
from workbench.core.memo import memoised
from workbench.dashboard.catalogue import Catalogue, loaded
from workbench.dashboard.controls import Choice, Options, Settings, plain
from workbench.dashboard.page import COMPARE
from workbench.interventions.metrics import NUMBER_METRICS
from workbench.interventions.pairs import usual_metric
from workbench.models.hooked import Hooked
from workbench.models.sites import layer_hook
from workbench.tasks.registry import is_shipped, prior_names

DEFAULT_MODEL = "dva-spectral"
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
PATCHED_SITES = {
    "attn_out": "Attention's output",
    "z": "Each head's output",
    "v": "V",
    "k": "K",
    "q": "Q",
    "pattern": "Attention",
    "h": "H",
    "mlp_out": "MLP output",
    **FREQUENCY_SITES,
}
DEFAULT_PLACE = "paper"
"""For a layer: the encoders' Q, K and V, and the last layer's other sites."""
_DEFAULT_METRIC = "usual"
_EVERY_LAYER = "every"
ENCODER_HOOKS = ("hook_q", "hook_k", "hook_v")
VARIED = {
    "frequency": "One frequency",
    "noise": "Noise",
    "bandwidth": "Bandwidth",
    "phase": "Phase",
    "outlier": "One outlier",
    "period": "A pattern's period",
    "shape": "A pattern's shape",
}
METRIC_NAMES = {
    "mean": "Predicted mean",
    "log_std": "Log of the predicted deviation",
    "nll": "NLL of held-out points",
}


def clamp_layer(model: Hooked, layer: int | None) -> int | None:
    """A layer beyond the model's last means its last."""
    return None if layer is None or not model.n_layers else min(layer, model.n_layers - 1)


def layers_with(model: Hooked, site: str) -> list[int]:
    """Some sites, such as a decoder's own attention, are in some layers only."""
    return [layer for layer in range(model.n_layers) if layer_hook(site, layer) in model.hook_dict]


def main_sites(model: Hooked, wanted: str = "qkvh") -> list[str]:
    """Those of the paper's sites that a model has, or else its first few."""
    return [site for site in wanted if site in model.sites] or list(model.sites[: len(wanted)])


def _place_name(hook: str) -> str:
    """Where a hook is, since a model has a V in its encoder and another in each layer."""
    layer = re.match(r"blocks\.(\d+)\.", hook)
    return f"layer {layer[1]}" if layer else "encoder" if hook in ENCODER_HOOKS else hook


def site_name(model: Hooked, site: str, layer: int | None = None) -> str:
    """Such as "V (encoder)" or "H (layer 5) + V (layer 5)"."""
    return " + ".join(
        f"{own.upper() if len(own) == 1 else own} ({_place_name(model.hook_at(own, layer))})"
        for own in site.split("+")
    )


def chosen_models(settings: Settings) -> list[Hooked]:
    """The model, and the one compared with it."""
    return [loaded(name) for name in (settings["model"], settings.get(COMPARE)) if name]


def checkpoint_choices(key: str, default: str, sources: dict[str, str]) -> list[Choice]:
    """The one to look at, and one to compare it with."""
    options = plain(*sources)
    return [
        Choice(key, key.capitalize(), default, options, convert=sources.get),
        Choice(COMPARE, "Compare with", None, options, convert=sources.get),
    ]


def model_choices(catalogue: Catalogue, default: str = DEFAULT_MODEL) -> list[Choice]:
    return checkpoint_choices("model", default, catalogue.models)


@memoised(16)
@torch.no_grad()
def readable_metrics(name: str) -> frozenset[str]:
    """A model may predict a mean with no deviation, or both with no density."""
    model, x, found = loaded(name), np.linspace(-1, 1, 32)[None], set()
    y, queries = np.sin(3 * x), model.forecast_points(x[0])[None, :1] if model.is_forecaster else x
    with suppress(MissingPart):
        out = model(x, y, queries)
        std = model.moments(out, y)[1]
        found |= {"mean"} if std.isnan().all() else {"mean", "log_std"}
        model.nll(out, y, queries)
        found.add("nll")
    return frozenset(found)


def default_metric(vary: str | None, readable: Collection[str]) -> str:
    return next((own for own in (usual_metric(vary), "mean") if own in readable), "")


def metric_choice() -> Choice:
    """For pairs of numbers, which are all that the pages make."""

    def readable(settings: Settings) -> set[str]:
        names = filter(None, (settings["model"], settings.get(COMPARE)))
        return {metric for name in names for metric in readable_metrics(name)}

    def options(settings: Settings) -> Options:
        usual = default_metric(settings["vary"], readable(settings))
        return {_DEFAULT_METRIC: f"Default: {METRIC_NAMES.get(usual, 'Raw output')}"} | METRIC_NAMES

    def lacking(settings: Settings) -> set[str]:
        without_held_out = set() if settings["vary"] else {"nll"}
        return (set(NUMBER_METRICS) - readable(settings)) | without_held_out

    def convert(metric: str) -> str | None:
        return None if metric == _DEFAULT_METRIC else metric

    return Choice("metric", "Metric", _DEFAULT_METRIC, options, lacking=lacking, convert=convert)


def site_options(catalogue: Catalogue, listed: Options) -> Options:
    return {**listed, **plain(*catalogue.own_sites)}


def _has_site(model: Hooked, site: str, layer: object) -> bool:
    """In this layer if it is a number, in the last if it is None, and else in every one."""
    held = layers_with(model, site)
    if layer == _EVERY_LAYER:
        return site in model.sites and len(held) in (0, model.n_layers)
    if held and isinstance(layer, int) and layer >= 0:
        return clamp_layer(model, layer) in held
    return site in model.sites


def site_choice(
    catalogue: Catalogue, label: str, default: str, listed: Options, at_one_layer: bool = True
) -> Choice:
    """A site must be in the page's chosen layer, or in every layer where none is chosen."""
    options = site_options(catalogue, listed)

    def lacking(settings: Settings) -> list[str]:
        models = chosen_models(settings)
        layer = settings["layer"] if at_one_layer and "layer" in settings.controls else _EVERY_LAYER
        return [
            option
            for option in options
            if not any(
                all(_has_site(model, site, layer) for site in option.split("+")) for model in models
            )
        ]

    return Choice("site", label, default, options, lacking=lacking)


def fewest(counts: list[int]) -> int:
    """How many layers or heads two models share. One that shows none sets no limit."""
    return min(filter(None, counts), default=0)


def layer_choice(default: str = DEFAULT_PLACE, allow_default: bool = True) -> Choice:
    """With `allow_default`, a view's `layer` may be None, which means `DEFAULT_PLACE`."""

    def n_layers(settings: Settings) -> int:
        return fewest([model.n_layers for model in chosen_models(settings)])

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


def priors() -> Options:
    """With those that a plugin registered."""
    return {**TASKS, **plain(*(name for name in prior_names() if not is_shipped(name)))}


def task_choice(default: str) -> Choice:
    return Choice("task", "Task", default, priors())


def ablation_choice() -> Choice:
    kinds = {"mean": "Its mean over the tasks", "zero": "Zero"}
    return Choice("kind", "Replace a head's output by", "mean", kinds)


def size_choice() -> Choice:
    return Choice("n_tasks", "Number of tasks", "300", plain(100, 300, 1000, 2000), convert=int)
