"""Geometry: how tasks are laid out inside the model."""

from functools import cache
from urllib.parse import urlencode

from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice, Options, Slider, plain
from workbench.dashboard.page import COMPARE, Group, Link, Page, View
from workbench.dashboard.pages import shared
from workbench.dashboard.settings import Settings
from workbench.dashboard.views import geometry
from workbench.tasks import TaskSet

_PANELS = {"layers": "H, from the first layer to the last", "sites": "Q, K, V and H"}


@cache
def _parameters(task: str) -> Options:
    return plain(*TaskSet(prior=task).batch(0, 1).params)


def _in_explore(settings: Settings) -> str:
    task = {"signal": settings["task"], "index": settings["index"]}
    context = {"n_context": geometry.N_CONTEXT, "spacing": "even", "noise": 0}
    return "/?" + urlencode({"model": settings.value("model"), **task, **context})


def page(catalogue: Catalogue) -> Page:
    sidebar = [
        *shared.model_choices(catalogue, shared.RELEASED_MODEL),
        shared.task_choice("frequency"),
        Choice("panels", "Panels", "layers", _PANELS, released="sites"),
        Choice("method", "Method", "pca", {"pca": "PCA", "tsne": "t-SNE", "umap": "UMAP"}),
        Choice("colour", "Colour by", "frequency", lambda settings: _parameters(settings["task"])),
        shared.size_choice(),
        Slider("index", "Task to show", 0, 0, 1999, 1, limits=lambda s: (0, s["n_tasks"] - 1)),
    ]
    views = [
        View(
            "embeddings",
            "The tasks, as the model holds them",
            "A point for each task; click one to see it. ρ correlates distances in the site with "
            "distances in the parameter.",
            geometry.embeddings,
            is_wide=True,
            on_click=lambda click, settings: {"index": click.customdata},
        ),
        View(
            "signal",
            "The chosen task",
            "The signal behind the point.",
            geometry.task_signal,
            link=Link("Open this signal in Explore", _in_explore),
        ),
        View(
            "phase",
            "Phase invariance",
            "Shifting a sinusoid's phase traces a loop. A small loop, against frequency's effect, "
            "means that phase is ignored.",
            geometry.phase_invariance,
        ),
        View(
            "similarity",
            "Similarity of layers",
            "CKA of pooled H between layers, or between the two models; 1 is the same geometry.",
            geometry.layer_similarity,
            is_compared=False,
            renamed={"other": COMPARE},
        ),
    ]
    intro = (
        "Each task's activations are averaged over its points and flattened to a plane. Colours "
        "in order mean that a site holds the parameter."
    )
    return Page("Geometry", "/geometry", Group.LOOK, intro, sidebar, views, "model")
