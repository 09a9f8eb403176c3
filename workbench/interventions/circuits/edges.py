"""Passes that mix a base and a donor edge by edge, and the gradients that estimate them.

Cutting an edge is ACDC's edit (Conmy et al. 2023). One gradient for all edges is edge attribution
patching, EAP (Syed et al. 2023), and integrating it is EAP-IG (Hanna et al. 2024).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import roots_sh_jacobi
from torch import Tensor

from probes.arrays import plain_array
from workbench.core.arrays import Array
from workbench.core.errors import MissingPart
from workbench.core.memory import require_memory
from workbench.core.progress import Progress
from workbench.interventions.circuits.graph import Graph, Reader
from workbench.interventions.circuits.passes import Gated, Nudged, Pass
from workbench.interventions.metrics import Metric, NormalisedMetric
from workbench.interventions.pairs import Pairs
from workbench.interventions.runs import pairs_for, recorded, require_same_rows
from workbench.models.hooked import Hooked

MAX_CHEAP_EDGES = 128
"""To patch this many exactly takes about as long as to search for a circuit."""
_MAX_LEAK = 0.05
"""The normalised effect that y may have by a path outside the graph."""
_STEPS = 3
"""Of the quadrature in `integrated`, each a forward and a backward pass."""
_COPIES_OF_EACH_PART = 8
"""Two unedited passes, a third with its differences, and their gradients."""


class EdgeRuns:
    """The passes of a set of pairs. To cut an edge is to give it the base's value."""

    @torch.no_grad()
    def __init__(self, model: Hooked, pairs: Pairs, metric: Metric, reverse: bool = False) -> None:
        self.graph = Graph(model)
        self.pairs = pairs_for(model, pairs, reverse)
        first, one = self.graph.writers[0].hook, self.pairs[:1]
        self._stream = recorded(model, one.base_inputs, [first])[1][first]
        n_parts = _COPIES_OF_EACH_PART * len(self.graph.nodes) * self.pairs.n_pairs
        n_bytes = n_parts * self._stream.nbytes
        require_memory(n_bytes, f"The graph of {self.pairs.n_pairs:,} pairs", "Use fewer.")
        self.base, self.donor = Pass(self.graph), Pass(self.graph)
        outputs = (
            self.base.run(self.pairs.base_inputs),
            self.donor.run(self.pairs.donor_inputs),
        )
        require_same_rows(self.base.seen, self.donor.seen)
        self.metric = NormalisedMetric(model, self.pairs, metric, *outputs)
        self._donor_inputs, self._donated = self.pairs.donor_inputs, {}
        if model.scales_y:  # then the donor's stream must run at the base's level and scale
            self._donor_inputs = self._donor_inputs._replace(y=self.pairs.base)
            self._donated = {first: self.donor.seen[first]}
        self._require_whole_graph()

    def _require_whole_graph(self) -> None:
        none = self.gates([])
        if self._donated:
            leak = 1 - self.metric.normalised_effect(self.cutting(none)).item()
        else:
            leak = self.metric.normalised_effect(self.keeping(none)).item()
        if not abs(leak) <= _MAX_LEAK:  # so that NaN is refused too
            raise MissingPart(
                f"This model has no graph that holds its computation: {leak:.0%} of y's effect "
                "takes a path outside its layers."
            )

    def gates(self, edges: Any) -> Tensor:
        """[edge]: one at these indices, and zero elsewhere."""
        gates = self._stream.new_zeros(len(self.graph.edges))
        gates[torch.as_tensor(np.array(edges, int), device=gates.device)] = 1
        return gates

    def keeping(self, kept: Tensor) -> Any:
        """The donor's output when every edge is cut but those kept."""
        return self.cutting(1 - kept)

    def cutting(self, cut: Tensor) -> Any:
        return Gated(self.graph, [(self.base, cut)], self._donated).run(self._donor_inputs)

    def inserting(self, inserted: Tensor, cut: Tensor) -> Any:
        """The base's output when some edges carry the donor's value, and others are cut."""
        swaps = [(self.donor, inserted), (self.base, cut)]
        return Gated(self.graph, swaps).run(self.pairs.base_inputs)

    @torch.no_grad()
    def exact(self, edge: int) -> float:
        """The normalised effect that the donor's run loses when this edge alone is cut."""
        return 1 - self.metric.normalised_effect(self.cutting(self.gates([edge]))).item()

    def with_exact(self, estimate: Array, edges: Array, progress: Progress) -> Array:
        """[edge]: the estimate, with the exact effect in its place at these indices."""
        effects = estimate.copy()
        for done, edge in enumerate(edges, 1):
            effects[edge] = self.exact(edge)
            progress("patching edges", done, len(edges))
        return effects

    def gradient(self) -> Array:
        """[edge]: `exact` to first order."""
        return self._attribution([1.0], [1.0])

    def integrated(self) -> Array:
        """[edge]: `exact` by gradients that are integrated as the input goes from base to donor.

        One cut takes the network only part of the way back to the base. With that part uniform,
        the gradient at a share s of the way counts with weight 2s.
        """
        shares, weights = roots_sh_jacobi(_STEPS, 2, 2)
        return self._attribution(shares.tolist(), (weights / weights.sum()).tolist())

    @torch.enable_grad()
    def _attribution(self, shares: Sequence[float], weights: Sequence[float]) -> Array:
        slopes: dict[Reader, Any] = dict.fromkeys(self.graph.readers, 0)
        for share, weight in zip(shares, weights, strict=True):
            inputs = {
                hook: torch.lerp(self.base.seen[hook], self.donor.seen[hook], share)
                for hook in self.graph.input_hooks()
            }
            nudged = Nudged(self.graph, inputs)
            effect = weight * self.metric.normalised_effect(nudged.run(self._donor_inputs))
            found = torch.autograd.grad(effect, [*nudged.nudges.values()], materialize_grads=True)
            for reader, slope in zip(nudged.nudges, found, strict=True):
                slopes[reader] += slope
        return plain_array(self._along_edges(slopes, nudged.rows)).astype(float)

    def _along_edges(self, slopes: dict[Reader, Tensor], rows: dict[Reader, slice]) -> Tensor:
        """The gradient where each edge enters, times donor − base along it."""
        effects = self.gates([])
        changes = {w: self.donor.parts(w) - self.base.parts(w) for w in self.graph.writers}
        for reader, slope in slopes.items():
            if reader.is_link:
                change = self.donor.seen[reader.hook] - self.base.seen[reader.hook]
                by_node = (slope * change).movedim(2, 0)  # heads; an MLP is one node
                reader.own(effects)[:, 0] = by_node.reshape(len(reader.nodes), -1).sum(1)
                continue
            for writer, block in reader.blocks(effects):
                block += slope.flatten(1) @ changes[writer][:, :, rows[reader]].flatten(1).T
        return effects
