"""Probes: is a quantity in the model, and where?"""

from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice
from workbench.dashboard.page import Group, Page, View
from workbench.dashboard.pages import shared
from workbench.dashboard.views import probing


def page(catalogue: Catalogue) -> Page:
    sidebar = [
        *shared.model_choices(catalogue, shared.RELEASED_MODEL),
        shared.task_choice("two-frequencies"),
        shared.site_choice(catalogue, "Site", "h", shared.SITES),
        shared.layer_choice(),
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
            "The site in every layer, with 95% intervals. Dotted lines are controls.",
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
            "Each way to summarise the points, for H and V at the chosen layer.",
            probing.pooling_ablation,
        ),
    ]
    intro = (
        "A probe is a small regression from activations to a task's true parameters. A high score "
        "alone proves little: "
        "look at how far the model is above its untrained twin and a plain periodogram."
    )
    return Page("Probes", "/probes", Group.LOOK, intro, sidebar, views, "model")
