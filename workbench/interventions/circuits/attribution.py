"""The effect of every edge, and path patching (Wang et al. 2022)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from probes.results import Result
from workbench.core.arrays import Array
from workbench.core.errors import InputError, Setting, unknown
from workbench.core.progress import Progress, in_notebook
from workbench.core.threads import one_thread
from workbench.interventions.circuits.edges import MAX_CHEAP_EDGES, EdgeRuns
from workbench.interventions.circuits.graph import Graph
from workbench.interventions.circuits.names import Edge, node_of
from workbench.interventions.metrics import Effect, Metric
from workbench.interventions.pairs import Pairs
from workbench.interventions.runs import on_twin
from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model
from workbench.models.twins import TWIN

METHODS = ("integrated", "gradient", "exact")
_N_CHECKED = 8
_N_SHOWN, _N_DRAWN = 10, 20


@dataclass(frozen=True, eq=False, repr=False)
class EdgeEffects(Result):
    """Each edge's effect on the output."""

    _rows: pd.DataFrame
    notes: tuple[str, ...] = ()

    def table(self) -> pd.DataFrame:
        """Columns source, target, via, effect, estimate and is_exact, in the graph's order.

        `estimate` is from gradients alone. `effect` repeats it where `is_exact` is false.
        """
        return self._rows.copy()

    def strongest(self, count: int = _N_SHOWN) -> pd.DataFrame:
        """The table's rows with the largest effects, of either sign."""
        return self._rows.loc[self._rows["effect"].abs().nlargest(count).index]

    def plot(self) -> Any:
        from workbench.interventions.circuits import plots

        return plots.edges_figure(self.strongest(_N_DRAWN))

    def __repr__(self) -> str:
        shown = self.strongest().round(3).to_string(index=False)
        n_edges, n_exact = len(self._rows), self._rows["is_exact"].sum()
        title = f"The strongest of {n_edges:,} edges. {n_exact:,} were patched exactly"
        title += ", and the other effects are estimates:" if n_exact < n_edges else ":"
        return "\n".join([title, shown, *self.notes])


@one_thread()
def edge_attribution(
    model: Model,
    pairs: Pairs,
    metric: Metric = None,
    method: str = "integrated",
    *,
    n_checked: int | None = None,
    reverse: bool = False,
    controls: bool = True,
    progress: Progress = in_notebook,
) -> EdgeEffects:
    """How far the donor's output goes back to the base's when one edge carries the base's value.

    "exact" takes a pass for each edge. "integrated" gradients (EAP-IG) estimate them all in three
    passes, and a plain "gradient" (EAP) in one. Gradients err most on strong edges, so the
    `n_checked` strongest are then patched exactly: by default eight, or all in a graph of up to 128
    edges. The control is the column twin, which is always an estimate.
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if n_checked is not None and n_checked < 0:
        raise InputError(Setting("n_checked", n_checked), " must be zero or more.")
    model = as_model(model)

    def estimated(runs: EdgeRuns) -> Array:
        return runs.gradient() if method == "gradient" else runs.integrated()

    def in_twin(twin: Hooked) -> Array:
        return estimated(EdgeRuns(twin, pairs, metric, reverse))

    runs = EdgeRuns(model, pairs, metric, reverse)
    estimate = estimated(runs)
    if method == "exact" or (n_checked is None and len(estimate) <= MAX_CHEAP_EDGES):
        n_checked = len(estimate)
    elif n_checked is None:
        n_checked = _N_CHECKED
    checked = np.argsort(-np.abs(estimate))[:n_checked]
    effect = runs.with_exact(estimate, checked, progress)
    is_exact = np.isin(np.arange(len(effect)), checked)
    table = runs.graph.table().assign(effect=effect, estimate=estimate, is_exact=is_exact)
    twin, notes = on_twin(model, in_twin, controls)
    return EdgeEffects(table if twin is None else table.assign(twin=twin), notes)


def _hop(graph: Graph, source: str, after: str, is_first: bool) -> list[int]:
    """The edges of one step of a path. A fixed link has none."""
    target, _, via = after.partition(":")
    if not is_first and Edge(source, target, via) in graph.fixed_links():
        return []
    if not graph.owners.keys() & {source, target}:
        return graph.between(source, target, via)
    start, end = (graph.owners.get(node, node) for node in (source, target))
    leads_back = start == end and (source in (start, target) or node_of(target).head is not None)
    if via or leads_back:
        raise InputError(f"This model has no edge {Edge(source, target, via).name}.")
    out_of_its_owner = graph.between(source, start) if is_first and source != start else []
    return out_of_its_owner or ([] if start == end else graph.between(start, end))


def _path_edges(graph: Graph, path: Sequence[str]) -> tuple[list[int], list[int]]:
    """The edges that carry the donor's value, and those that are cut."""
    if isinstance(path, str) or len(path) < 2 or not all(isinstance(n, str) for n in path):
        raise InputError('A path is a list of two or more nodes, such as ["L0H1", "M2", "output"].')
    nodes = [name.partition(":")[0] for name in path]
    steps = list(zip(nodes, path[1:], strict=False))
    inserted = _hop(graph, *steps[0], is_first=True)
    later = steps if nodes[0] in graph.owners else steps[1:]
    open_edges = {*inserted, *(edge for step in later for edge in _hop(graph, *step, False))}

    outer = [graph.owners.get(node, node) for node in nodes]
    depth = {node: at for at, writer in enumerate(graph.writers) for node in writer.nodes}
    last = depth.get(outer[-1], len(graph.writers))
    silenced = {node for node in depth if depth[node] < last} | set(outer[:-1])
    if nodes[-1] in graph.owners:
        silenced.discard(outer[-1])
    for node in graph.owners.keys() & set(nodes):
        siblings = set(graph.inside(graph.owners[node])) - set(nodes)
        if node == nodes[-1] and node_of(node).head is not None:  # its layer's MLP comes after it
            siblings = {own for own in siblings if node_of(own).head is not None}
        silenced |= siblings
    cut = [at for at, edge in enumerate(graph.edges) if edge.source in silenced]
    return inserted, [edge for edge in cut if edge not in open_edges]


@one_thread()
@torch.no_grad()
def patch_path(
    model: Model,
    pairs: Pairs,
    path: Sequence[str],
    metric: Metric = None,
    *,
    reverse: bool = False,
    controls: bool = True,
) -> Effect:
    """The effect of the donor's value at the first node, when it may travel only along `path`.

    Past the last node it flows freely. "L3H2:k" enters a head by one input, and "L3H2" by all.
    """
    model = as_model(model)

    def effect(network: Hooked) -> Effect:
        runs = EdgeRuns(network, pairs, metric, reverse)
        inserted, cut = map(runs.gates, _path_edges(runs.graph, path))
        return runs.metric.effect(runs.inserting(inserted, cut))

    own = effect(model)
    twin, notes = on_twin(model, effect, controls)
    return replace(own, controls={TWIN: twin} if twin else {}, notes=notes)
