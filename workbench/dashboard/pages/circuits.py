"""Circuits: the few connections that carry one computation."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench import interventions
from workbench.core.calls import Call
from workbench.core.progress import Progress, silent
from workbench.dashboard.catalogue import Catalogue, loaded
from workbench.dashboard.controls import Button, Choice, Hidden, Settings, Slider
from workbench.dashboard.page import Click, Download, Group, Page, Shown, View
from workbench.dashboard.pages import shared
from workbench.dashboard.python import drawn, loading, plotted, result_of
from workbench.interventions.circuits.circuit import Circuit
from workbench.interventions.pairs import usual_metric
from workbench.models.checkpoints import PRETRAINED, fingerprint, shipped
from workbench.sweeps.analyses import CircuitSearch

_N_SHOWN_PAIRS, _N_SHOWN_CONTEXT, _N_SHOWN_QUERIES = 6, 64, 62
"""Other pairs than the search saw, with enough queries to draw a curve."""
SHIPPED_CIRCUITS = PRETRAINED / "circuits"
"""MODEL-VARY-METRIC.json holds what the search finds, so that the page opens at once.

After a change to the search, run the card's Python and `save` its circuit there.
"""


@dataclass(frozen=True)
class _Search:
    model: str
    vary: str
    metric: str | None

    @property
    def _metric(self) -> str:
        return self.metric or usual_metric(self.vary)

    @property
    def call(self) -> Call:
        return CircuitSearch(vary=self.vary, metric=self._metric).call(loading(self.model))

    def _stored(self) -> Circuit | None:
        path = SHIPPED_CIRCUITS / f"{self.model}-{self.vary}-{self._metric}.json"
        if self.model not in shipped("model") or not path.exists():
            return None
        circuit = interventions.load_circuit(path)
        return circuit if circuit.model_hash == fingerprint(loaded(self.model)) else None

    def found(self, progress: Progress) -> Circuit:
        return result_of(self.call, progress, self._stored)

    def sized(self, size: float, progress: Progress) -> Call:
        """From −1, the fewest edges that were scored, through 0, the circuit found, to 1, all."""
        found = self.found(progress)
        sizes = found.sizes
        place = np.interp(size, [-1, 0, 1], [0, sizes.index(found.size), len(sizes) - 1])
        return Call(Circuit.at, self.call, sizes[round(float(place))]) if size else self.call

    def strongest_edge(self, progress: Progress) -> str:
        found = self.found(progress)
        return found.ranking[int(np.abs(found.effects).argmax())].name


def _graph(search: _Search, size: float, part: str | None, progress: Progress) -> Shown:
    marked = part or search.strongest_edge(progress)
    return drawn(Call(Circuit.plot, search.sized(size, progress), marked=marked), progress)


def _curve(search: _Search, size: float, progress: Progress) -> Shown:
    return drawn(Call(Circuit.plot_curve, search.sized(size, progress)), progress)


def _circuit_json(search: _Search, size: float) -> str:
    return result_of(search.sized(size, silent)).to_json()


def _carried(search: _Search, part: str | None, pair: int, progress: Progress) -> Shown:
    """`pair` counts from 1."""
    sizes = {"n_pairs": _N_SHOWN_PAIRS, "n_context": _N_SHOWN_CONTEXT, "n_query": _N_SHOWN_QUERIES}
    pairs = Call(interventions.make_pairs, vary=search.vary, **sizes, seed=1)
    name = part or search.strongest_edge(progress)
    options = {"metric": search.metric, "pair": pair - 1}
    call = Call(interventions.carried, loading(search.model), pairs, name, **options)
    return plotted(call, progress)


def _choose_part(click: Click, settings: Settings) -> dict[str, Any]:
    is_named = isinstance(click.customdata, list) and click.customdata
    return {"part": click.customdata[0]} if is_named else {}


def page(catalogue: Catalogue) -> Page:
    anew = ("size", "part")
    model = replace(shared.model_choices(catalogue)[0], resets=anew)
    sidebar = [
        model,
        Choice("vary", "Pairs differ in", "frequency", shared.VARIED, resets=anew),
        replace(shared.metric_choice(), resets=anew),
        Slider("size", "Size (−1 fewest, 0 as found, 1 all)", 0.0, -1, 1, 0.1),
        "What it carries",
        Slider("pair", "Pair to show", 1, 1, _N_SHOWN_PAIRS, 1),
        Hidden("part", "Clicked node or edge", "", convert=lambda part: part or None),
        Button("strongest", "Back to the strongest edge", lambda settings: {"part": ""}),
    ]
    views = [
        View(
            "graph",
            "The circuit",
            "Every edge that is not drawn carries the base's value. Thicker edges matter more. "
            "Click a node, or the dot on an edge.",
            _graph,
            on_click=_choose_part,
            downloads=(Download("JSON", "circuit.json", _circuit_json),),
        ),
        View(
            "curve",
            "Its faithfulness",
            "The normalised effect of these edges alone, on fresh pairs. Random edges, and the "
            "same edges in the untrained twin, are the controls.",
            _curve,
        ),
        View(
            "carried",
            "What it carries",
            "The chosen node or edge: its message in the base and in the donor, and the donor's "
            "output when that message alone is the base's.",
            _carried,
            is_wide=True,
        ),
    ]
    intro = (
        "Two tasks, a base and a donor, differ in one thing. A circuit is a small set of edges "
        "between heads and MLPs that alone carries that difference to the output."
    )
    return Page("Circuits", "/circuits", Group.TEST, intro, sidebar, views)
