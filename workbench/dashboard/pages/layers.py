"""Layers: which the model needs, and how its prediction takes shape along them."""

from workbench import interventions
from workbench.core.calls import Call
from workbench.core.progress import Progress
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.page import Group, Page, Shown, View
from workbench.dashboard.pages import held_out, shared
from workbench.dashboard.pages.held_out import Trial
from workbench.dashboard.python import drawn, loading, plotted, result_of
from workbench.interventions.behaviour import RuleComparison

_LENS_TASKS_PER_TASK = 4
"""A lens is fitted on three quarters of its tasks, and is then scored on as many as the rest."""


def _surgery(trial: Trial, surgery: str, progress: Progress) -> Shown:
    return plotted(trial.call(interventions.layer_surgery, surgery=surgery), progress)


def _lens(trial: Trial, progress: Progress) -> Shown:
    n_tasks = _LENS_TASKS_PER_TASK * trial.n_tasks
    return plotted(trial.call(interventions.tuned_lens, n_tasks=n_tasks), progress)


def _rules_by_layer(trial: Trial, progress: Progress) -> Shown:
    comparison = trial.call(interventions.compare_rules)
    notes = [f"The whole model: {result_of(comparison, progress).sentence}"]
    return drawn(Call(RuleComparison.plot_layers, comparison), progress, notes)


def _tones(model: str, n_context: int, progress: Progress) -> Shown:
    return plotted(Call(interventions.tone_sweep, loading(model), n_context=n_context), progress)


def _surgery_view(surgery: str, title: str, edit: str) -> View:
    caption = f"The rise in loss at held-out points when {edit}, beside the untrained twin."
    return View(surgery, title, caption, _surgery, fixed={"surgery": surgery})


def page(catalogue: Catalogue) -> Page:
    sidebar = [*shared.model_choices(catalogue), "Measured on", *held_out.controls()]
    views = [
        _surgery_view("skip", "Skip a layer", "one layer is left out"),
        View(
            "lens",
            "Where the answer is ready",
            "The loss if the model stopped after each layer: through a tuned lens, which is fitted "
            "on other tasks, and through its own output head.",
            _lens,
        ),
        _surgery_view("repeat", "Repeat a layer", "one layer runs twice"),
        _surgery_view("swap", "Swap two layers", "a layer changes places with the next"),
        View(
            "rules",
            "Which rule each layer follows",
            "How much of the prediction that is read from each layer a simple rule gives.",
            _rules_by_layer,
        ),
        View(
            "tones",
            "Which tones it carries forward",
            "The share of a sinusoid's amplitude that the forecast keeps. For a model of patches, "
            "dotted lines mark the tones that repeat with every patch.",
            _tones,
        ),
    ]
    intro = (
        "Leave a layer out, run it twice or swap it with the next, and see how far along the "
        "layers the prediction is ready, and which simple rule it resembles on the way."
    )
    return Page("Layers", "/layers", Group.TEST, intro, sidebar, views, "model")
