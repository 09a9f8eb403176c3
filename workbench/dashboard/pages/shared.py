"""Controls and click handling that several pages have."""

from typing import Any

from dash import Dash, Input, Output, ctx

from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice, Options, as_data, plain
from workbench.dashboard.page import COMPARE, Page
from workbench.models.pool import borrow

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


def checkpoint_choices(key: str, default: str, sources: dict[str, str]) -> list[Choice]:
    """The one to look at, and one to compare it with."""
    options = plain(*sources)
    return [
        Choice(key, key.capitalize(), default, options, convert=sources.get),
        Choice(COMPARE, "Compare with", None, options, convert=sources.get),
    ]


def model_choices(catalogue: Catalogue) -> list[Choice]:
    return checkpoint_choices("model", "dva", catalogue.models)


def site_options(catalogue: Catalogue, usual: Options) -> Options:
    return {**usual, **plain(*catalogue.own_sites)}


def bind_sites(app: Dash, page: Page) -> None:
    """Grey out the sites that the chosen model lacks."""
    choice = page.controls["site"]
    assert isinstance(choice, Choice)

    @app.callback(Output(page.id("site"), "data"), page.wire("model"))
    def offer_sites(model: Any) -> list[dict[str, Any]]:
        with borrow(page.controls["model"].argument(model)) as pfn:
            held = set(pfn.sites)
        return [
            {**option, "disabled": not held.issuperset(option["value"].split("+"))}
            for option in as_data(choice.listed())
        ]


def layer_choice(catalogue: Catalogue, default: str = "paper") -> Choice:
    options = {"paper": "As in the paper", **plain(*range(catalogue.n_layers))}
    return Choice(
        "layer", "Layer", default, options, convert=lambda v: None if v == "paper" else int(v)
    )


def task_choice(default: str) -> Choice:
    return Choice("task", "Task", default, TASKS)


def size_choice() -> Choice:
    return Choice("n_tasks", "Number of tasks", "300", plain(100, 300, 1000, 2000), convert=int)


def clicks(page: Page, view: str) -> list[Input]:
    """The click events of a view's figures."""
    (found,) = (v for v in page.views if v.key == view)
    return [
        Input(page.id(view, "view", f"graph{slot}"), "clickData")
        for slot in range(1 + page.compares(found))
    ]


def clicked_point() -> dict[str, Any]:
    return ((ctx.triggered[0]["value"] or {}).get("points") or [{}])[0]
