"""A circuit that was found, and its file."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import PositiveInt, model_validator

from probes.results import Finding
from workbench.core.errors import InputError, unknown
from workbench.core.files import read_versioned, versioned_json, write_versioned
from workbench.core.specs import Spec
from workbench.interventions.circuits.names import Edge, node_of
from workbench.interventions.metrics import Effect
from workbench.models.twins import TWIN

CIRCUIT, RANDOM = "circuit", "random edges"
_SOURCES = (CIRCUIT, RANDOM, TWIN)
_MIB_SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
_KIND, _VERSION = "circuit", 2


class Point(NamedTuple):
    """A set of edges of one size, on fresh pairs."""

    source: str
    size: int
    faithfulness: float
    low: float
    high: float
    gap_closed: float


@dataclass(frozen=True, repr=False)
class Circuit(Finding):
    """The first `size` edges of a ranking of the whole graph."""

    size: int
    ranking: tuple[Edge, ...]
    effects: tuple[float, ...]
    """Of each edge of the ranking, when it alone is cut in the whole model."""
    exact_edges: frozenset[Edge]
    """Those that were patched. The effects of the others are estimates."""
    points: tuple[Point, ...]
    fixed_links: tuple[Edge, ...]
    """Connections that cannot be cut, so that every set of edges has them."""
    metric: str
    vary: str | None
    model_hash: str
    search_hash: str
    """Of the model, pairs and settings that it was found with."""
    notes: tuple[str, ...] = ()

    @property
    def edges(self) -> tuple[Edge, ...]:
        """The `size` edges that make the circuit."""
        return self.ranking[: self.size]

    @property
    def strongest_edge(self) -> str:
        """The name of the one among its `edges` whose effect is largest in size."""
        return self.edges[int(np.abs(self.effects[: self.size]).argmax())].name

    @property
    def n_edges(self) -> int:
        """Of the whole graph."""
        return len(self.ranking)

    @property
    def sizes(self) -> list[int]:
        """Those that were scored."""
        return [point.size for point in self.points if point.source == CIRCUIT]

    def _here(self) -> dict[str, Point]:
        return {point.source: point for point in self.points if point.size == self.size}

    @property
    def faithfulness(self) -> Effect:
        """The normalised effect that these edges alone carry, on fresh pairs."""
        found = {name: Effect(p.faithfulness, p.low, p.high) for name, p in self._here().items()}
        own = found.pop(CIRCUIT)
        return replace(own, controls=found, measure="faithfulness", notes=self.notes)

    @property
    def gap_closed(self) -> float:
        """1 − MSE(circuit, donor) / MSE(base, donor), which an overshoot lowers."""
        return self._here()[CIRCUIT].gap_closed

    @property
    def random(self) -> float | None:
        """The faithfulness of as many random edges; None if there were no controls."""
        point = self._here().get(RANDOM)
        return point.faithfulness if point else None

    def at(self, size: int) -> "Circuit":
        """The circuit of another of the `sizes`."""
        if size not in self.sizes:
            raise InputError(f"No circuit of {size} edges was scored. The sizes: {self.sizes}.")
        return replace(self, size=int(size))

    def table(self) -> pd.DataFrame:
        """Columns source, target, via, effect and is_exact, in the order of the ranking.

        Where `is_exact` is false, the effect is an estimate by integrated gradients.
        """
        table = pd.DataFrame(list(self.edges), columns=list(Edge._fields))
        is_exact = [edge in self.exact_edges for edge in self.edges]
        return table.assign(effect=self.effects[: self.size], is_exact=is_exact)

    def nodes(self) -> pd.DataFrame:
        """Columns node, kind, layer and head."""
        names = dict.fromkeys(name for edge in self.edges for name in (edge.source, edge.target))
        table = pd.DataFrame(map(node_of, names), columns=["node", "kind", "layer", "head"])
        return table.astype({"layer": "Int64", "head": "Int64"})

    def curve(self) -> pd.DataFrame:
        """Columns source, size, share_of_edges, faithfulness, low, high and gap_closed."""
        table = pd.DataFrame(list(self.points), columns=list(Point._fields))
        table.insert(2, "share_of_edges", table["size"] / self.n_edges)
        return table

    def areas(self) -> pd.DataFrame:
        """For each source, the two areas of the MIB benchmark (Mueller et al. 2025).

        From 0.1% to 100% of the edges, `cpr` is the area under the faithfulness curve, and `cmd`
        that between the curve and 1. The curve is read at MIB's ten sizes, by interpolation.
        """
        rows = []
        for source, own in self.curve().groupby("source", sort=False):
            curve = np.interp(_MIB_SHARES, [0, *own["share_of_edges"]], [0, *own["faithfulness"]])
            rows.append((source, *np.trapezoid([curve, np.abs(1 - curve)], _MIB_SHARES)))
        return pd.DataFrame(rows, columns=["source", "cpr", "cmd"])

    def plot(self, marked: str | None = None) -> Any:
        """The graph, with a ring round the node or edge that `marked` names."""
        from workbench.interventions.circuits import plots

        return plots.graph_figure(
            self.table(), self.ranking, self.fixed_links, marked, self.sentence
        )

    def plot_curve(self) -> Any:
        """Faithfulness against the number of edges, beside the controls."""
        from workbench.interventions.circuits import plots

        return plots.curve_figure(self.curve(), self.size, self.n_edges, self.sentence)

    def _body(self) -> dict[str, Any]:
        return {
            "metric": self.metric,
            "vary": self.vary,
            "model_hash": self.model_hash,
            "search_hash": self.search_hash,
            "notes": list(self.notes),
            "size": self.size,
            "curve": [point._asdict() for point in self.points],
            "fixed_links": [edge.name for edge in self.fixed_links],
            "edges": [edge.name for edge in self.ranking],
            "effects": list(self.effects),
            "exact_edges": sorted(edge.name for edge in self.exact_edges),
        }

    def to_json(self) -> str:
        """The text that `save` writes."""
        return versioned_json(_KIND, self._body(), _VERSION)

    def save(self, path: str | Path) -> None:
        """Write a JSON file that `load_circuit` opens."""
        write_versioned(Path(path), _KIND, self._body(), _VERSION)

    @property
    def sentence(self) -> str:
        """The finding in words."""
        found = self.faithfulness
        controls = ", ".join(f"{name} {one.value:z.0%}" for name, one in found.controls.items())
        return (
            f"{self.size:,} of {self.n_edges:,} edges ({self.size / self.n_edges:.1%}) carry "
            f"{found.value:.0%} [{found.low:.0%}, {found.high:.0%}] of the change in {self.metric} "
            f"on fresh pairs, and close {self.gap_closed:.0%} of the squared gap."
            + (f" Controls: {controls}." if controls else "")
        )


class _Stored(Spec):
    metric: str
    vary: str | None
    model_hash: str
    search_hash: str
    notes: tuple[str, ...]
    size: PositiveInt
    curve: tuple[Point, ...]
    fixed_links: tuple[str, ...]
    edges: tuple[str, ...]
    effects: tuple[float, ...]
    exact_edges: tuple[str, ...]

    @model_validator(mode="after")
    def _check_edges(self) -> Self:
        if len(self.effects) != len(self.edges):
            raise ValueError("there must be an effect for each edge")
        for name in (*self.edges, *self.fixed_links, *self.exact_edges):
            Edge.parse(name)
        if repeated := [name for name, count in Counter(self.edges).items() if count > 1]:
            raise ValueError(f"the edge {repeated[0]} is listed more than once")
        return self

    @model_validator(mode="after")
    def _check_curve(self) -> Self:
        sizes: dict[str, list[int]] = {source: [] for source in _SOURCES}
        for point in self.curve:
            if point.source not in sizes:
                raise unknown("source on the curve", point.source, _SOURCES)
            before = max(sizes[point.source], default=0)
            if not before < point.size <= len(self.edges):
                raise ValueError(
                    f"the curve's sizes for {point.source!r} must rise from 1 to at most "
                    f"{len(self.edges)}, the number of edges, and {point.size} does not"
                )
            sizes[point.source].append(point.size)
        if self.size not in sizes[CIRCUIT]:
            raise ValueError(f"size must be on the curve, and {self.size} is not")
        return self


def _from_version_1(body: dict[str, Any]) -> dict[str, Any]:
    """Its effects are all estimates, and it does not say which search found it."""
    return {"exact_edges": [], "search_hash": "", "notes": [], **body}


def load_circuit(path: str | Path) -> Circuit:
    """What `Circuit.save` wrote."""
    body = read_versioned(Path(path), _KIND, migrations=[_from_version_1])
    stored = _Stored.parse(body, path)
    return Circuit(
        size=stored.size,
        ranking=tuple(map(Edge.parse, stored.edges)),
        effects=stored.effects,
        exact_edges=frozenset(map(Edge.parse, stored.exact_edges)),
        points=stored.curve,
        fixed_links=tuple(map(Edge.parse, stored.fixed_links)),
        metric=stored.metric,
        vary=stored.vary,
        model_hash=stored.model_hash,
        search_hash=stored.search_hash,
        notes=stored.notes,
    )
