"""Heads: what each attends to, and what the prediction loses without it."""

from dataclasses import dataclass, replace
from typing import Any

import plotly.graph_objects as go

from workbench import interventions
from workbench.core.calls import Call
from workbench.core.errors import MissingPart
from workbench.core.plotting.data import with_table
from workbench.core.plotting.theme import INK
from workbench.core.progress import Progress, silent
from workbench.dashboard.catalogue import Catalogue, loaded
from workbench.dashboard.controls import (
    Button,
    Changes,
    Choice,
    Choices,
    Options,
    Settings,
    Slider,
    Toggle,
    plain,
)
from workbench.dashboard.page import Click, Group, Page, Shown, View
from workbench.dashboard.pages import held_out, shared
from workbench.dashboard.pages.held_out import Trial
from workbench.dashboard.python import drawn, plotted, result_of
from workbench.interventions.circuits.names import head_name, node_of
from workbench.interventions.head_examples import AblatedPrediction, HeadAttention

_NEEDED = "needed"
_MAP_HEIGHT = 270
"""Low, so that the cards which a click changes are in view below it."""
_ORDERS = {"needed": "The most needed first", "idle": "The most idle first"}


def _most_needed(trial: Trial, progress: Progress) -> str:
    first_to_go = trial.call(interventions.prune_heads, sizes=[1], controls=False)
    try:
        return result_of(first_to_go, progress).order[0]
    except MissingPart:  # a model without gradients still shows its attention
        return head_name(0, 0)


@dataclass(frozen=True)
class _Chosen(Trial):
    head: str | None

    def name(self, progress: Progress) -> str:
        return self.head or _most_needed(self, progress)

    def with_others(self, off: tuple[str, ...], progress: Progress) -> list[str]:
        return list(dict.fromkeys([*off, self.name(progress)]))


def _frame(name: str, panel: int, dash: str) -> dict[str, Any]:
    _, _, layer, head = node_of(name)
    assert layer is not None
    assert head is not None
    suffix = str(panel + 1) if panel else ""
    corners = {"x0": head - 0.5, "x1": head + 0.5, "y0": layer - 0.5, "y1": layer + 0.5}
    look = {"color": INK, "width": 2, "dash": dash}
    return {"type": "rect", "xref": f"x{suffix}", "yref": f"y{suffix}", "line": look, **corners}


def _map(chosen: _Chosen, off: tuple[str, ...], progress: Progress) -> Shown:
    shown = plotted(chosen.call(interventions.head_scores), progress)
    figure = go.Figure(shown.content)  # a copy, since the plain one is remembered
    figure.layout.height = _MAP_HEIGHT
    dashes = dict.fromkeys(off, "dot") | {chosen.name(progress): "solid"}
    panels = range(len(figure.data))
    figure.layout.shapes = [_frame(name, at, dashes[name]) for name in dashes for at in panels]
    return replace(shown, content=with_table(figure, shown.table()))


def _attention(chosen: _Chosen, task: int, query: int, progress: Progress) -> Shown:
    """`task` and `query` count from 1."""
    found = chosen.call(interventions.head_attention, head=chosen.name(progress))
    return drawn(Call(HeadAttention.plot, found, task=task - 1, query=query - 1), progress)


def _prediction(
    chosen: _Chosen, off: tuple[str, ...], kind: str, task: int, progress: Progress
) -> Shown:
    heads = chosen.with_others(off, progress)
    found = chosen.call(interventions.ablated_prediction, heads=heads, kind=kind)
    return drawn(Call(AblatedPrediction.plot, found, task=task - 1), progress)


def _loss(chosen: _Chosen, off: tuple[str, ...], kind: str, progress: Progress) -> Shown:
    heads = chosen.with_others(off, progress)
    return plotted(chosen.call(interventions.ablate, heads=heads, kind=kind), progress)


def _pruning(trial: Trial, order: str, kind: str, progress: Progress) -> Shown:
    return plotted(trial.call(interventions.prune_heads, order=order, kind=kind), progress)


def _knockout(chosen: _Chosen, off: tuple[str, ...], everywhere: bool, progress: Progress) -> Shown:
    heads = {} if everywhere else {"heads": chosen.with_others(off, progress)}
    return plotted(chosen.call(interventions.knockout, **heads), progress)


def _heads(settings: Settings) -> Options:
    model = loaded(settings["model"])
    places = ((layer, head) for layer in range(model.n_layers) for head in range(model.n_heads))
    return plain(*(head_name(*place) for place in places))


def _without_heads(settings: Settings) -> str | None:
    return None if _heads(settings) else "This model shows no heads."


def _choose_head(click: Click, settings: Settings) -> Changes:
    name = head_name(click.y, click.x)
    return {"head": name} if name in _heads(settings) else {}


def _choose_query(click: Click, settings: Settings) -> Changes:
    return {"query": click.customdata + 1} if isinstance(click.customdata, int) else {}


def _keep_off(settings: Settings) -> Changes:
    if _without_heads(settings):
        return {}
    chosen = settings.as_a(_Chosen)
    return {"off": chosen.with_others(settings["off"], silent)}


def page(catalogue: Catalogue) -> Page:
    sidebar = [
        replace(shared.model_choices(catalogue)[0], resets=("head", "off", "query")),
        Choice(
            "head",
            "Head (or click one)",
            _NEEDED,
            lambda settings: {_NEEDED: "The most needed", **_heads(settings)},
            convert=lambda name: None if name == _NEEDED else name,
            unused=_without_heads,
        ),
        Slider("task", "Task to show", 1, 1, 32, 1, limits=lambda own: (1, own["n_tasks"])),
        Slider(
            "query", "Query", 1, 1, 48, 1, limits=lambda own: (1, own.as_a(Trial).tasks.n_query)
        ),
        "Switching off",
        Button("keep", "Keep this head off", _keep_off, is_main=True),
        Choices("off", "Heads kept off", (), _heads, unused=_without_heads),
        Button("restore", "Switch those on again", lambda settings: {"off": []}),
        shared.ablation_choice(),
        Choice("order", "Order of pruning", "needed", _ORDERS),
        Toggle("everywhere", "Block attention in every head", True),
        "Measured on",
        *held_out.controls(),
    ]
    views = [
        View(
            "map",
            "What each head attends to",
            "Click a head. Red is more attention on a target than on as many other points. A "
            "solid frame marks the chosen head, and a dotted one each head that is kept off.",
            _map,
            is_wide=True,
            on_click=_choose_head,
        ),
        View(
            "attention",
            "Where it looks",
            "The chosen head's attention from one query; larger dots get more. Click a cross to "
            "make it the query.",
            _attention,
            on_click=_choose_query,
        ),
        View(
            "prediction",
            "Switched off",
            "The same task's prediction without the chosen head and those that are kept off.",
            _prediction,
        ),
        View(
            "loss",
            "Does the model need them?",
            "The rise in loss over all the tasks without those heads. As many random heads, and "
            "the same heads in the untrained twin, are the controls.",
            _loss,
        ),
        View(
            "knockout",
            "Does it need what they attend to?",
            "The rise in loss when the queries may not attend to a target, in every head or only "
            "in those that are switched off. As many other points are the control.",
            _knockout,
        ),
        View(
            "pruning",
            "How many heads it can lose",
            "More and more heads are removed, in an order found on other tasks, beside random "
            "orders.",
            _pruning,
            is_wide=True,
        ),
    ]
    intro = (
        "Click a head to see where it looks, and what is predicted with it switched off. Keep it "
        "off and click another to remove several at once."
    )
    return Page("Heads", "/heads", Group.TEST, intro, sidebar, views)
