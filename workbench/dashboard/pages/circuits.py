"""Circuits: the few connections that carry one computation."""

from dataclasses import replace
from typing import Any

from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Button, Choice, Hidden, Slider
from workbench.dashboard.page import Click, Download, Group, Page, View
from workbench.dashboard.pages import shared
from workbench.dashboard.settings import Settings
from workbench.dashboard.views import circuits


def _choose_part(click: Click, settings: Settings) -> dict[str, Any]:
    is_named = isinstance(click.customdata, list) and click.customdata
    return {"part": click.customdata[0]} if is_named else {}


def page(catalogue: Catalogue) -> Page:
    anew = ("size", "part")
    model = replace(shared.model_choices(catalogue)[0], resets=anew)
    sidebar = [
        model,
        Choice("vary", "Pairs differ in", "frequency", shared.VARIED, resets=anew),
        Choice(
            "metric",
            "Metric",
            shared.DEFAULT,
            shared.METRICS,
            convert=lambda metric: None if metric == shared.DEFAULT else metric,
            resets=anew,
        ),
        Slider("size", "Size (−1 fewest, 0 as found, 1 all)", 0.0, -1, 1, 0.1),
        "What it carries",
        Slider("pair", "Pair to show", 1, 1, circuits.N_SHOWN_PAIRS, 1),
        Hidden("part", "Clicked node or edge", "", convert=lambda part: part or None),
        Button("strongest", "Back to the strongest edge", lambda settings: {"part": ""}),
    ]
    views = [
        View(
            "graph",
            "The circuit",
            "Every edge that is not drawn carries the base's value. Thicker edges matter more. "
            "Click a node, or the dot on an edge.",
            circuits.graph,
            on_click=_choose_part,
            downloads=(Download("JSON", "circuit.json", circuits.circuit_json),),
        ),
        View(
            "curve",
            "Its faithfulness",
            "The share of the change that the edges carry alone, on fresh pairs. Random edges, and "
            "the same edges in the untrained twin, are the controls.",
            circuits.curve,
        ),
        View(
            "carried",
            "What it carries",
            "The chosen node or edge: its message in the base and in the donor, and the donor's "
            "output when that message alone is the base's.",
            circuits.message,
            is_wide=True,
        ),
    ]
    intro = (
        "Two tasks, a base and a donor, differ in one thing. A circuit is a small set of edges "
        "between heads and MLPs that alone carries that difference to the output."
    )
    return Page("Circuits", "/circuits", Group.TEST, intro, sidebar, views)
