"""Geometry: how tasks are laid out inside the model."""

from typing import Any
from urllib.parse import urlencode

import dash_mantine_components as dmc
from dash import Dash, Output, State

from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice, Slider, as_data, plain
from workbench.dashboard.page import COMPARE, Page, View
from workbench.dashboard.pages import shared
from workbench.geometry import views as geometry
from workbench.priors import TaskSet


def _bind(app: Dash, page: Page) -> None:
    @app.callback(
        page.wire("index", Output), shared.clicks(page, "embeddings"), prevent_initial_call=True
    )
    def choose_task(*_: Any) -> int:
        return page.controls["index"].clean(shared.clicked_point().get("customdata"))

    @app.callback(
        Output(page.id("colour"), "data"),
        page.wire("colour", Output),
        page.wire("task"),
        page.wire("colour", State),
    )
    def list_parameters(task: Any, colour: Any) -> tuple[Any, str]:
        names = list(TaskSet(prior=page.controls["task"].clean(task)).batch(0, 1).params)
        return as_data(plain(*names)), colour if colour in names else names[0]

    @app.callback(
        Output("geometry-open", "href"), [page.wire(key) for key in ("model", "task", "index")]
    )
    def link_to_explore(*raw: Any) -> str:
        model, task, index = (
            page.controls[k].clean(v) for k, v in zip(("model", "task", "index"), raw, strict=True)
        )
        context = {"n_context": geometry.N_CONTEXT, "spacing": "even", "noise": 0}
        return "/?" + urlencode({"model": model, "signal": task, "index": index, **context})


def page(catalogue: Catalogue) -> Page:
    sidebar = [
        *shared.model_choices(catalogue),
        shared.task_choice("frequency"),
        Choice("method", "Method", "pca", {"pca": "PCA", "tsne": "t-SNE", "umap": "UMAP"}),
        Choice("colour", "Colour by", "frequency", plain("frequency"), is_open=True),
        shared.size_choice(),
        Slider("index", "Task to show", 0, 0, 1999, 1),
    ]
    link = dmc.Anchor("Open this signal in Explore", id="geometry-open", href="/", size="sm")
    views = [
        View(
            "embeddings",
            "Q, K, V and H",
            "A point for each task; click one to see it. ρ correlates distances in the site with "
            "distances in the parameter.",
            geometry.embeddings,
            is_wide=True,
        ),
        View(
            "signal",
            "The chosen task",
            "The signal behind the point.",
            geometry.task_signal,
            extras=(link,),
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
        "in order mean that a site "
        "holds the parameter. In our models, Q and K are a single point, since all tasks share x. "
        "So is V where φy is linear, as in dva; compare with dva-paper."
    )
    return Page("Geometry", "/geometry", intro, sidebar, views, "model", _bind)
