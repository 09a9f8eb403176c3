"""What a node or an edge carries: its message in both runs, and the output without it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probes.arrays import plain_array
from probes.results import Finding
from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.threads import one_thread
from workbench.interventions.circuits.edges import EdgeRuns
from workbench.interventions.circuits.graph import Graph
from workbench.interventions.circuits.names import FREQUENCY_STREAM, INPUT, OUTPUT, Edge, node_of
from workbench.interventions.metrics import Effect, Metric
from workbench.interventions.pairs import Pairs
from workbench.interventions.runs import recorded
from workbench.models.registry import Model, as_model

MESSAGE, PREDICTION = "message", "output"
FREQUENCY, X, ROW = "frequency (Hz)", "x", "row"
_CUT = "donor, with it cut"


@dataclass(frozen=True, eq=False, repr=False)
class Carried(Finding):
    """What one node or edge passes on, for the base and for the donor."""

    name: str
    metric: str
    effect: Effect
    """The normalised effect that the donor's run loses when this alone is cut."""
    explained: float
    """The share of the message's change that lies along the one direction that is shown."""
    _rows: pd.DataFrame

    @property
    def sentence(self) -> str:
        """The finding in words."""
        found = self.effect
        shown = f"The direction shown holds {self.explained:.0%} of the change in its message."
        return (
            f"Giving {self.name} the base's value undoes {found.value:.0%} "
            f"[{found.low:.0%}, {found.high:.0%}] of the change in {self.metric}. "
            + (shown if self.explained else "Its message is the same in both runs.")
        )

    def table(self) -> pd.DataFrame:
        """Columns panel, run, axis, position and value, for one of the pairs."""
        return self._rows.copy()

    def plot(self) -> Any:
        from workbench.interventions.circuits import plots

        return plots.carried_figure(self.table(), self.name, self.metric, self.sentence)


def _edges_of(graph: Graph, name: str) -> list[int]:
    """The edge of this name, or those out of the node; into it, if it ends a stream."""
    if ">" in name:
        return graph.between(*Edge.parse(name))
    graph.require_node(name)
    leaving = [index for index, edge in enumerate(graph.edges) if edge.source == name]
    return leaving or [index for index, edge in enumerate(graph.edges) if edge.target == name]


class _Message(NamedTuple):
    base: Tensor
    """[pairs, rows, ...]"""
    donor: Tensor
    hook: str
    """One that has the same rows."""


def _whole_activation(runs: EdgeRuns, hook: str) -> _Message:
    model, pairs = runs.graph.model, runs.pairs
    _, base = recorded(model, pairs.base_inputs, [hook])
    _, donor = recorded(model, pairs.donor_inputs, [hook])
    return _Message(base[hook], donor[hook], hook)


def _message(runs: EdgeRuns, name: str, edges: list[int]) -> _Message:
    graph, model = runs.graph, runs.graph.model
    source = node_of(name.partition(">")[0])
    is_node = source.name == name
    if is_node and source.kind == FREQUENCY_STREAM:
        return _whole_activation(runs, model.hook_at("spectrum", source.layer))

    links = [reader for reader in map(graph.reader_of, edges) if reader.is_link]
    if links and (source.name == INPUT or len(links) == len(edges)):
        hook = links[0].hook
        if source.name in graph.owners:
            heads: Any = slice(None) if source.head is None else source.head
        else:
            heads = slice(None) if is_node else node_of(graph.edges[edges[0]].target).head
        return _Message(runs.base.seen[hook][:, :, heads], runs.donor.seen[hook][:, :, heads], hook)

    for writer in graph.writers:
        if source.name in writer.nodes:
            at = writer.nodes.index(source.name)
            return _Message(runs.base.parts(writer)[at], runs.donor.parts(writer)[at], writer.hook)

    # The end of a stream writes nothing, so it shows what it reads.
    layer = -1 if source.name == OUTPUT else source.layer
    return _whole_activation(runs, model.hook_at("h", layer))


def _along_the_change(base: Tensor, donor: Tensor) -> tuple[Array, Array, float]:
    """Each [pairs, rows], along the direction in which they differ most; and its share of that."""
    before, after = (
        run.reshape(*run.shape[:2], -1).cpu().double().numpy() for run in (base, donor)
    )
    change = (after - before).reshape(-1, before.shape[-1])
    powers, directions = np.linalg.eigh(change.T @ change)
    main = directions[:, -1]
    main = main * np.sign(main[np.abs(main).argmax()])  # an eigenvector's sign is arbitrary
    explained = powers[-1] / powers.sum() if powers.any() else 0.0
    return before @ main, after @ main, float(explained)


def _positions(runs: EdgeRuns, rows: str, count: int, pair: int) -> tuple[str, Array]:
    x, queries = runs.pairs.x[pair], runs.pairs.queries[pair]
    if rows == "frequencies":
        return FREQUENCY, runs.graph.model.frequencies
    points = {"points": np.concatenate([x, queries]), "context": x, "queries": queries}.get(rows)
    if points is not None and points.size == len(points) == count:  # one input, a row for each
        return X, points.ravel()
    return ROW, np.arange(count)


def _panel(name: str, axis: str, positions: Array, curves: dict[str, Array]) -> pd.DataFrame:
    order = np.argsort(positions, kind="stable")
    columns = {"axis": axis, "position": positions[order]}
    return pd.concat(
        pd.DataFrame({"panel": name, "run": run, **columns, "value": values[order]})
        for run, values in curves.items()
    )


@one_thread()
@torch.no_grad()
def carried(model: Model, pairs: Pairs, name: str, metric: Metric = None, pair: int = 0) -> Carried:
    """What the node ("L3H2") or edge ("L3H2>M4", "S2>L2H5:gain") of this name carries.

    Its effect is over all the pairs, and its curves are those of the one numbered `pair`.
    """
    runs = EdgeRuns(as_model(model), pairs, metric)
    normalised, n_pairs = runs.metric, runs.pairs.n_pairs
    if not 0 <= pair < n_pairs:
        raise InputError(f"pair must be from 0 to {n_pairs - 1}, not {pair}.")
    edges = _edges_of(runs.graph, str(name))
    readings = {
        "base": normalised.of_base,
        "donor": normalised.of_base + normalised.gap,
        _CUT: normalised.read(runs.cutting(runs.gates(edges))),
    }
    effect = normalised.effect_from(normalised.along_gap(readings["donor"] - readings[_CUT]))

    message = _message(runs, name, edges)
    before, after, explained = _along_the_change(message.base, message.donor)
    rows = _positions(runs, runs.graph.model.rows(message.hook), before.shape[1], pair)
    queries = _positions(runs, "queries", normalised.of_base.shape[1], pair)
    panels = [
        _panel(MESSAGE, *rows, {"base": before[pair], "donor": after[pair]}),
        _panel(PREDICTION, *queries, {run: plain_array(v[pair]) for run, v in readings.items()}),
    ]
    table = pd.concat(panels, ignore_index=True)
    return Carried(name, normalised.name, effect, explained, table)
