"""Intervene: does the model use what it holds?"""

import math
from dataclasses import dataclass
from typing import Literal

from workbench import interventions
from workbench.core.calls import Call
from workbench.core.plotting.theme import BLUE, INK, ORANGE, axis, dots, line, sketch, steady_range
from workbench.core.progress import Progress
from workbench.dashboard.catalogue import Catalogue, loaded
from workbench.dashboard.controls import Choice, Settings, Slider, Toggle
from workbench.dashboard.page import Drawing, Group, Page, Shown, View
from workbench.dashboard.pages import equaliser, shared
from workbench.dashboard.python import drawn, lines, loading, plotted, result_of, showing
from workbench.interventions.editing import Steered
from workbench.sweeps.analyses import Ablation, Patching

_N_PAIRS, _N_FITTED_PAIRS, _N_CONTEXT = 16, 128, 64
_N_LENS_TASKS = 32
_Y_STEP = 0.6
_UNRELATED = "unrelated"
_VARIED = {**shared.VARIED, _UNRELATED: "Everything"}
_TARGETS = {"donor": "The model on the donor", "gp": "The exact GP"}
_MAX_STEERING_HZ = 4.0
_NO_GP_TARGET: dict[str | None, str] = {
    None: "The exact GP needs pairs that differ in one thing.",
    **dict.fromkeys(("phase", "outlier"), "These pairs share one kernel, and so one exact GP."),
    **dict.fromkeys(("period", "shape"), "A repeating pattern has no exact GP."),
}
"""By what the pairs differ in."""
_DIRECTIONS = {"own": "This signal's own", "shared": "One for all signals"}


def _patching(
    model: str,
    task: str,
    vary: str | None,
    site: str,
    metric: str | None,
    against: Literal["donor", "gp"],
    reverse: bool,
    controls: bool,
    progress: Progress,
) -> Shown:
    """Pairs differ in `vary` alone, or are unrelated signals of `task`."""
    analysis = Patching(
        task=None if vary else task,
        vary=vary,
        n_pairs=_N_PAIRS,
        site=site,
        metric=metric,
        against="donor" if vary in _NO_GP_TARGET else against,
        reverse=reverse,
        controls=controls,
    )
    pfn, note = loaded(model), f"“{shared.PATCHED_SITES.get(site, site)}” is patched in each layer."
    if all(map(pfn.ignores_y, pfn.layer_hooks(site))):
        note = "This site depends on x alone, which the pairs share."
    return plotted(analysis.call(loading(model)), progress, [note])


def _ablation(
    model: str, task: str, kind: Literal["mean", "zero"], controls: bool, progress: Progress
) -> Shown:
    analysis = Ablation(task=task, vary=None, n_pairs=_N_PAIRS, kind=kind, controls=controls)
    return plotted(analysis.call(loading(model)), progress)


@dataclass(frozen=True)
class _Steering:
    layer: int
    frequency: float
    steer: float
    along: str
    erase: bool

    def call(self, model: str) -> Call:
        return Call(
            interventions.steer_frequency,
            loading(model),
            frequency=self.frequency,
            by=self.steer,
            layer=shared.clamp_layer(loaded(model), self.layer) or 0,
            along=self.along,
            erase=self.erase,
        )


def _steered_prediction(model: str, steering: _Steering, progress: Progress) -> Shown:
    """Sketched on fixed axes, so that it follows the sliders quickly."""
    call = steering.call(model)
    steered = result_of(call, progress)
    before, after = steered.before, steered.after
    traces = [
        dots(before.x, before.y, "context", INK, 4),
        line(before.x_query, before.mean, "as it is", BLUE),
        line(after.x_query, after.mean, "edited", ORANGE),
    ]
    across = axis("x", range=[before.x_query[0], before.x_query[-1]])
    heights = axis("y", range=steady_range(_Y_STEP, before.y, before.mean, after.mean))
    drawing = Drawing(sketch(traces, across, heights, 280), steered.table)
    python = lines(call.assigned("steered"), showing("steered.plot()"))
    return Shown(drawing, python, [steered.sentence, *steered.notes])


def _steered_spectrum(model: str, steering: _Steering, progress: Progress) -> Shown:
    return drawn(Call(Steered.plot_spectrum, steering.call(model)), progress)


def _subspaces(model: str, task: str, layer: int, learned: bool, progress: Progress) -> Shown:
    sizes = {"n_fit": _N_FITTED_PAIRS, "n_test": _N_PAIRS, "n_context": _N_CONTEXT, "seed": 0}
    place = {"task": task, "layer": shared.clamp_layer(loaded(model), layer)}
    call = Call(interventions.subspace_study, loading(model), **place, **sizes, learned=learned)
    return plotted(call, progress)


def _head_responses(model: str, progress: Progress) -> Shown:
    call = Call(interventions.frequency_responses, loading(model))
    kinds = result_of(call).table()["kind"]
    note = f"{(kinds == 'band-pass').sum()} of {len(kinds)} heads have a pass band above 0 Hz."
    return plotted(call, progress, [note])


def _lens(model: str, progress: Progress) -> Shown:
    return plotted(Call(interventions.layer_lens, loading(model), n_tasks=_N_LENS_TASKS), progress)


def _patching_controls(catalogue: Catalogue) -> list[object]:
    return [
        "Patching",
        Choice(
            "vary",
            "Pairs differ in",
            "noise",
            _VARIED,
            convert=lambda vary: None if vary == _UNRELATED else vary,
        ),
        shared.site_choice(
            catalogue, "Site to patch", "spectrum", shared.PATCHED_SITES, at_one_layer=False
        ),
        shared.metric_choice(),
        Choice(
            "against",
            "Target (an effect of 1)",
            "donor",
            _TARGETS,
            unused=lambda settings: _NO_GP_TARGET.get(settings["vary"]),
        ),
        Toggle("reverse", "Swap base and donor", False),
        Toggle("controls", "Show the twin and random controls", True),
    ]


def _steering_limits(settings: Settings) -> tuple[float, float]:
    """It stops at 0 Hz, below which a frequency would rise again."""
    to_zero = math.floor(round(10 * settings["frequency"], 6)) / 10
    return -min(to_zero, _MAX_STEERING_HZ), _MAX_STEERING_HZ


def _steering_unused(settings: Settings) -> str | None:
    can_steer = any(not model.is_forecaster for model in shared.chosen_models(settings))
    return None if can_steer else "A model that only forecasts cannot be steered."


def page(catalogue: Catalogue) -> Page:
    sidebar = [
        *shared.model_choices(catalogue),
        *equaliser.controls(),
        *_patching_controls(catalogue),
        "Steering and subspaces",
        shared.layer_choice("2", allow_default=False),
        Choice(
            "along",
            "Steering direction",
            "own",
            _DIRECTIONS,
            convert=lambda along: "probe" if along == "shared" else along,
            unused=_steering_unused,
        ),
        Slider("frequency", "Signal's frequency (Hz)", 1.5, 0.5, 5, 0.05, unused=_steering_unused),
        Slider(
            "steer",
            "Steer by (Hz)",
            0.8,
            -4,
            4,
            0.1,
            limits=_steering_limits,
            unused=_steering_unused,
        ),
        Toggle("erase", "Erase frequency (LEACE)", False, unused=_steering_unused),
        "Ablation, subspaces, unrelated pairs",
        shared.task_choice("frequency"),
        shared.ablation_choice(),
        Toggle("learned", "Add learned subspaces (slow)", False),
    ]
    views = [
        View(
            "forecast",
            "Equaliser: the forecast",
            "One band of the frequency stream is edited, and x and y stay as they are.",
            equaliser.forecast,
        ),
        View(
            "kernel",
            "Equaliser: the kernel",
            "The heads' mean gain, with the band shaded, and the kernel that it makes.",
            equaliser.kernel,
        ),
        View(
            "patching",
            "Activation patching",
            "One place gets its activation from the pair's other task, the donor. The normalised "
            "effect is 0 if the metric stays, and 1 if it moves all the way.",
            _patching,
        ),
        View(
            "steered",
            "Steered prediction",
            "One layer's H is moved as a change of frequency would move it.",
            _steered_prediction,
        ),
        View(
            "spectrum",
            "Steered spectrum",
            "What the decoder reads from the edited activations.",
            _steered_spectrum,
            is_compared=False,
        ),
        View(
            "ablation",
            "Head ablation",
            "How much worse held-out points are predicted without each head.",
            _ablation,
        ),
        View(
            "subspaces",
            "Subspace patching",
            "Only a few directions of H are patched. Directions that the output uses beat random "
            "ones.",
            _subspaces,
        ),
        View(
            "responses",
            "Heads as filters",
            "What each head's attention lets through. A filter bank shows bands.",
            _head_responses,
        ),
        View(
            "lens",
            "Layer lens",
            "The output head applied to each layer, against the exact posterior.",
            _lens,
        ),
    ]
    intro = (
        "A probe shows what can be read; an intervention shows what is used. Edit an activation "
        "and see what follows."
    )
    return Page("Intervene", "/intervene", Group.TEST, intro, sidebar, views, "model")
