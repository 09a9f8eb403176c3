"""Intervene: does the model use what it holds?"""

from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice, Slider, Toggle, plain
from workbench.dashboard.page import Page, View
from workbench.dashboard.pages import shared
from workbench.interventions import views as interventions

_SITES = {
    "z": "Heads' output",
    "v": "V",
    "k": "K",
    "q": "Q",
    "pattern": "Attention",
    "h": "H",
    "mlp_out": "MLP output",
    **shared.FREQUENCY_SITES,
}

_DIRECTIONS = {"own": "This signal's own", "shared": "One for all signals"}


def page(catalogue: Catalogue) -> Page:
    sidebar = [
        *shared.model_choices(catalogue),
        Choice("layer", "Layer", "2", plain(*range(catalogue.n_layers)), convert=int),
        "Steering",
        Choice("along", "Direction", "own", _DIRECTIONS),
        Slider("frequency", "Signal's frequency (Hz)", 1.5, 0.5, 5, 0.05),
        Slider("steer", "Steer by (Hz)", 0.8, -4, 4, 0.1),
        Toggle("erase", "Erase frequency (LEACE)", False),
        "Patching",
        shared.task_choice("frequency"),
        Choice("site", "Site to patch", "z", shared.site_options(catalogue, _SITES)),
        Choice("kind", "Ablation", "mean", plain("mean", "zero")),
        Toggle("learned", "Learn directions too (slow)", False),
    ]
    views = [
        View(
            "steered",
            "Steered prediction",
            "The stream is moved as a change of frequency would move it. With one direction for "
            "all signals, the probe is fooled but the prediction hardly is.",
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
            "patching",
            "Activation patching",
            "One place gets another task's activation. 1: the output becomes that task's.",
            interventions.patching,
        ),
        View(
            "ablation",
            "Head ablation",
            "How much worse the fit gets without each head.",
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
    return Page("Intervene", "/intervene", intro, sidebar, views, "model", shared.bind_sites)
