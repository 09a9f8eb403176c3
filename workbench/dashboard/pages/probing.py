"""Probes: is a quantity in the model, and where?"""

from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice
from workbench.dashboard.page import Page, View
from workbench.dashboard.pages import shared
from workbench.probing import views as probing


def page(catalogue: Catalogue) -> Page:
    sidebar = [
        *shared.model_choices(catalogue),
        shared.task_choice("two-frequencies"),
        Choice("site", "Site", "h", shared.site_options(catalogue, shared.SITES)),
        shared.layer_choice(catalogue),
        Choice("pooling", "Pooling", "mean", shared.POOLINGS),
        Choice("probe", "Probe", "ridge", shared.PROBES),
        shared.size_choice(),
    ]
    views = [
        View(
            "scatter",
            "True against predicted",
            "Held-out tasks; the nearer the diagonal, the better.",
            probing.predictions,
        ),
        View(
            "layers",
            "Score by layer",
            "With 95% intervals. Dotted lines are controls.",
            probing.by_layer,
        ),
        View(
            "efficiency",
            "Data efficiency",
            "A feature that the model has made explicit needs few examples.",
            probing.data_efficiency,
        ),
        View(
            "pooling",
            "Pooling ablation",
            "How the points are summarised before the probe reads them.",
            probing.pooling_ablation,
        ),
    ]
    intro = (
        "A probe is a small regression from activations to a task's true parameters. A high score "
        "alone proves little: "
        "look at how far the model is above its untrained twin and a plain periodogram."
    )
    return Page("Probes", "/probes", intro, sidebar, views, "model", shared.bind_sites)
