"""A forward pass in which each node may read a stream of its own.

The model is never rewritten. A head's input is computed again from its own stream. For any other
node, an offset joins the stream just before the node reads, and leaves it as the node writes.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from einops import einsum
from torch import Tensor

from workbench.core.errors import MissingPart
from workbench.interventions.circuits.graph import Graph, Reader, Writer
from workbench.interventions.circuits.names import node_of
from workbench.interventions.pairs import Inputs
from workbench.interventions.runs import Edits, run_edited


def last_rows(values: Tensor, count: int, axis: int = 1) -> Tensor:
    """A layer may drop the context's rows, which come first."""
    return values.narrow(axis, -count, count)


class Pass:
    """A pass that keeps what each node wrote. Subclasses change what the nodes read."""

    def __init__(self, graph: Graph, inputs: dict[str, Tensor] | None = None) -> None:
        """`inputs` replace the activations at the hooks where y enters."""
        self.graph = graph
        self.inputs = inputs or {}
        self.seen: dict[str, Tensor] = {}
        """Activations by hook, without the offsets that pass through them."""
        self._parts: dict[Writer, Tensor] = {}
        self._in_stream: Tensor | None = None
        """The offset that the stream holds now."""
        self._first_stream = torch.empty(0)

    def touches(self, reader: Reader) -> bool:
        return False

    def offset(self, reader: Reader, rows: slice, like: Tensor) -> Tensor:
        """[node, *like.shape]: what each of the reader's nodes reads beyond the stream."""
        raise NotImplementedError

    def linked(self, reader: Reader, activation: Tensor) -> Tensor:
        """What the heads get in place of an activation that is not read from the stream."""
        raise NotImplementedError

    def parts(self, writer: Writer) -> Tensor:
        """[node, batch, pos, d_model]: what each of its nodes added to the stream."""
        if writer not in self._parts:
            self._parts[writer] = self._split(writer)
        return self._parts[writer]

    def _split(self, writer: Writer) -> Tensor:
        written = self.seen[writer.hook]
        if not writer.wiring:
            return written[None]
        z = self.seen[self.graph.model.hook_at("z", writer.layer)]
        heads = einsum(z, writer.wiring.write, "b pos head d, head d m -> head b pos m")
        if not writer.wiring.has_spectrum:
            return heads.contiguous()
        return torch.cat([heads, (written - heads.sum(0))[None]])

    def run(self, inputs: Inputs) -> Any:
        return run_edited(self.graph.model, inputs, self._edits())

    def _edits(self) -> Edits:
        model = self.graph.model
        edits: Edits = {}
        for writer in self.graph.writers:
            if writer.wiring or writer.is_whole_layer:
                sites = ["resid_pre", "z"] if writer.wiring else ["resid_pre"]
                for hook in (model.hook_at(site, writer.layer) for site in sites):
                    edits.setdefault(hook, partial(self._keep, hook))
            edits[writer.hook] = partial(self._written, writer)
        for reader in self.graph.readers:
            if reader.hook and (reader.is_link or self.touches(reader)):
                edits[reader.hook] = partial(self._head_input, reader)
        return edits

    def _keep(self, hook: str, activation: Tensor) -> Tensor:
        self.seen[hook] = activation
        return activation

    def _written(self, writer: Writer, activation: Tensor) -> Tensor:
        activation = self.inputs.get(writer.hook, activation)
        n_rows = activation.shape[1]
        self.seen[writer.hook] = activation
        if writer in self.graph.starts:
            self._in_stream = None
        elif writer.is_whole_layer:
            self.seen[writer.hook] = activation - self._entered(writer, activation)
        if self._in_stream is not None:
            activation = activation - last_rows(self._in_stream, n_rows)
        reader = self.graph.reads_after.get(writer)
        self._in_stream = None
        if reader and self.touches(reader):
            self._in_stream = self.offset(reader, slice(-n_rows, None), activation)[0]
            activation = activation + self._in_stream
        if writer in self.graph.starts:
            self._first_stream = activation
        return activation

    def _entered(self, writer: Writer, left: Tensor) -> Tensor:
        """The stream as a whole layer read it."""
        is_first = writer.layer == self.graph.model.first_layer_of_stream(writer.layer)
        hook = self.graph.model.hook_at("resid_pre", writer.layer)
        entered = self._first_stream if is_first else self.seen[hook]
        if entered.shape[2:] != left.shape[2:] or entered.shape[1] < left.shape[1]:
            raise MissingPart(f"This model has no residual stream through layer {writer.layer}.")
        return last_rows(entered, left.shape[1])

    def _head_input(self, reader: Reader, activation: Tensor) -> Tensor:
        assert reader.head_input
        if reader.head_input.project is None:
            self.seen[reader.hook] = activation
            return self.linked(reader, activation) if self.touches(reader) else activation
        model, n_rows = self.graph.model, activation.shape[1]
        rows = slice(n_rows) if model.rows(reader.hook) == "context" else slice(-n_rows, None)
        layer = node_of(reader.nodes[0]).layer
        stream = self.seen[model.hook_at("resid_pre", layer)][:, rows]
        return reader.head_input.project(stream + self.offset(reader, rows, stream))


class Gated(Pass):
    """Each edge may carry what its source wrote in another pass, instead of what it writes now."""

    def __init__(
        self,
        graph: Graph,
        swaps: Sequence[tuple[Pass, Tensor]],
        inputs: dict[str, Tensor] | None = None,
    ) -> None:
        """`swaps` has those passes, each with [edge]: how much of each edge is taken from it."""
        super().__init__(graph, inputs)
        self.swaps = swaps
        self._differences: dict[tuple[Pass, Writer], Tensor] = {}

    def touches(self, reader: Reader) -> bool:
        return any(gates.requires_grad or reader.own(gates).any() for _, gates in self.swaps)

    def _difference(self, other: Pass, writer: Writer) -> Tensor:
        if (other, writer) not in self._differences:
            self._differences[other, writer] = other.parts(writer) - self.parts(writer)
        return self._differences[other, writer]

    def offset(self, reader: Reader, rows: slice, like: Tensor) -> Tensor:
        sums: dict[torch.Size, Tensor] = {}  # by shape, so that rows are cut once for each
        for other, gates in self.swaps:
            for writer, block in reader.blocks(gates):
                if block.requires_grad or block.any():
                    difference = self._difference(other, writer)
                    shape, flat = difference.shape[1:], difference.flatten(1)
                    sums[shape] = sums[shape].addmm_(block, flat) if shape in sums else block @ flat
        first, *others = (total.view(-1, *shape)[:, :, rows] for shape, total in sums.items())
        return sum(others, first)

    def linked(self, reader: Reader, activation: Tensor) -> Tensor:
        changed = activation
        for other, gates in self.swaps:
            by_head = reader.own(gates).view(-1, *[1] * (activation.ndim - 3))
            changed = changed + by_head * (other.seen[reader.hook] - activation)
        return changed


class Nudged(Pass):
    """A pass whose gradient can be taken at every reader."""

    def __init__(self, graph: Graph, inputs: dict[str, Tensor]) -> None:
        super().__init__(graph, inputs)
        self.nudges: dict[Reader, Tensor] = {}
        self.rows: dict[Reader, slice] = {}

    def touches(self, reader: Reader) -> bool:
        return True

    def offset(self, reader: Reader, rows: slice, like: Tensor) -> Tensor:
        self.rows[reader] = rows
        self.nudges[reader] = like.new_zeros(len(reader.nodes), *like.shape, requires_grad=True)
        return self.nudges[reader]

    def linked(self, reader: Reader, activation: Tensor) -> Tensor:
        self.nudges[reader] = torch.zeros_like(activation, requires_grad=True)
        return self.inputs.get(reader.hook, activation) + self.nudges[reader]
