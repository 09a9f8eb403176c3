"""Circuits: the few connections that carry one computation."""

from bisect import bisect
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench import interventions
from workbench.core.calls import Call
from workbench.core.errors import InputError
from workbench.core.memo import memoised
from workbench.core.progress import Progress, silent
from workbench.dashboard.catalogue import Catalogue, loaded
from workbench.dashboard.controls import (
    Button,
    Choice,
    Hidden,
    Settings,
    Slider,
    quoted,
)
from workbench.dashboard.page import Click, Download, Group, Page, Shown, View
from workbench.dashboard.pages import shared
from workbench.dashboard.python import drawn, loading, plotted, result_of
from workbench.interventions.circuits.circuit import Circuit
from workbench.interventions.circuits.names import INPUT, OUTPUT
from workbench.interventions.circuits.plots import MAX_READABLE_EDGES
from workbench.interventions.runs import PatchRun
from workbench.models.checkpoints import PRETRAINED, fingerprint, shipped
from workbench.sweeps.analyses import CircuitSearch

_N_SHOWN_PAIRS, _N_SHOWN_CONTEXT, _N_SHOWN_QUERIES = 6, 64, 62
"""Other pairs than the search saw, with enough queries to draw a curve."""
_READABLE = -0.5
_SIZE_HELP = (
    f"−1 is one edge, −0.5 at most {MAX_READABLE_EDGES}, 0 the circuit that the search found, and "
    "1 the whole graph."
)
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
        return self.metric or shared.default_metric(self.vary, shared.readable_metrics(self.model))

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
        """`size` is on the scale of `_SIZE_HELP`."""
        found = self.found(progress)
        sizes = found.sizes
        readable = max(bisect(sizes, min(found.size, MAX_READABLE_EDGES)) - 1, 0)
        stops = {-1: 0, _READABLE: readable, 0: sizes.index(found.size), 1: len(sizes) - 1}
        kept = sizes[round(float(np.interp(size, list(stops), list(stops.values()))))]
        return self.call if kept == found.size else Call(Circuit.at, self.call, kept)

    def circuit(self, size: float, progress: Progress) -> Circuit:
        return result_of(self.sized(size, progress), progress)


def _marked(circuit: Circuit, part: str | None) -> str:
    """The clicked node or edge, for as long as the circuit holds it."""
    held = {INPUT, OUTPUT, *(name for edge in circuit.edges for name in (edge.name, *edge[:2]))}
    return part if part and part in held else circuit.strongest_edge


def _graph(search: _Search, size: float, part: str | None, progress: Progress) -> Shown:
    found, circuit = search.found(progress), search.circuit(size, progress)
    plot = Call(Circuit.plot, search.sized(size, progress), marked=_marked(circuit, part))
    whole = f"The search kept {found.size:,} edges, which carry {found.faithfulness.value:.0%}."
    return drawn(plot, progress, [whole] if circuit.size != found.size else [])


def _curve(search: _Search, size: float, progress: Progress) -> Shown:
    return drawn(Call(Circuit.plot_curve, search.sized(size, progress)), progress)


def _circuit_json(search: _Search, size: float) -> str:
    return search.circuit(size, silent).to_json()


def _carried(
    search: _Search, size: float, part: str | None, pair: int, progress: Progress
) -> Shown:
    """`pair` counts from 1."""
    sizes = {"n_pairs": _N_SHOWN_PAIRS, "n_context": _N_SHOWN_CONTEXT, "n_query": _N_SHOWN_QUERIES}
    pairs = Call(interventions.make_pairs, vary=search.vary, **sizes, seed=1)
    circuit = search.circuit(size, progress)
    name = _marked(circuit, part)
    options = {"metric": search.metric, "pair": pair - 1}
    call = Call(interventions.carried, loading(search.model), pairs, name, **options)
    notes = [f"This circuit does not hold {quoted(part)}."] if part and part != name else []
    if name != part:
        notes.append(f"In the search, {name} was the strongest of these {circuit.size:,} edges.")
    return plotted(call, progress, notes)


@memoised(256)
def _can_run(model: str, vary: str) -> bool:
    """Tried on two pairs, since only a pass shows whether a model takes them."""
    try:
        pairs = interventions.make_pairs(vary=vary, n_pairs=2, n_context=_N_SHOWN_CONTEXT)
        PatchRun(loaded(model), pairs, [])
    except InputError:
        return False
    return True


def _unfit_variations(settings: Settings) -> list[str]:
    return [vary for vary in shared.VARIED if not _can_run(settings["model"], vary)]


def _choose_part(click: Click, settings: Settings) -> dict[str, Any]:
    is_named = isinstance(click.customdata, list) and click.customdata
    return {"part": click.customdata[0]} if is_named else {}


def page(catalogue: Catalogue) -> Page:
    anew, ours = ("size", "part"), shipped("model")

    def classifiers(settings: Settings) -> list[str]:
        """These pairs are curves. Every network of our own predicts a number."""
        adapted = (name for name, source in catalogue.models.items() if name == source)
        return [own for own in adapted if own not in ours and not loaded(own).regresses]

    model = replace(shared.model_choices(catalogue)[0], resets=anew, lacking=classifiers)
    sidebar = [
        model,
        Choice(
            "vary",
            "The two tasks differ in",
            "frequency",
            shared.VARIED,
            lacking=_unfit_variations,
            resets=anew,
        ),
        replace(shared.metric_choice(), label="Output to explain", resets=anew),
        Slider("size", "Size of the circuit", _READABLE, -1, 1, 0.1, help=_SIZE_HELP),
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
            is_wide=True,
            on_click=_choose_part,
            downloads=(Download("JSON", "circuit.json", _circuit_json),),
        ),
        View(
            "carried",
            "What it carries",
            "The chosen node or edge: its message in the base and in the donor, and the donor's "
            "output when that message alone is the base's.",
            _carried,
            is_wide=True,
        ),
        View(
            "curve",
            "Its faithfulness",
            "The normalised effect of these edges alone, on fresh pairs. Random edges, and the "
            "same edges in the untrained twin, are the controls.",
            _curve,
            is_wide=True,
        ),
    ]
    intro = (
        "Two tasks, a base and a donor, differ in one thing. A circuit is a small set of edges "
        "between heads and MLPs that alone carries that difference to the output."
    )
    return Page("Circuits", "/circuits", Group.TEST, intro, sidebar, views)
