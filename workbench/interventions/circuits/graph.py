"""A model as a graph. Nodes add to the residual stream, and an edge is one node's part in what a
later node reads.

The nodes are as fine as the model's interface allows. Where a head's own wiring is not known, its
attention or its whole layer reads and writes, and the head is an inner node with one edge to that.
"""

from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, pairwise

import pandas as pd
from torch import Tensor

from workbench.core.errors import InputError, MissingPart
from workbench.interventions.circuits.names import INPUT, OUTPUT, Edge, head_name, part_name
from workbench.models.hooked import Hooked
from workbench.models.sites import HeadInput, HeadWiring, layer_hook


@dataclass(frozen=True, eq=False)
class Writer:
    """The nodes whose sum is the activation at one hook."""

    nodes: tuple[str, ...]
    hook: str
    layer: int
    wiring: HeadWiring | None = None
    is_whole_layer: bool = False
    """Then `hook` is the stream after the layer, and the node is what the layer changed."""


@dataclass(frozen=True, eq=False)
class Reader:
    """Nodes that read at one place, with a block of edges for each writer that they hear."""

    nodes: tuple[str, ...]
    writers: tuple[Writer, ...]
    first_edge: int
    head_input: HeadInput | None = None
    hook: str = ""
    """Of a head's input. Any other reader takes the stream as it is."""

    @property
    def is_link(self) -> bool:
        """Whether it reads something other than the stream, by one edge for each head."""
        return not self.writers

    @property
    def n_edges(self) -> int:
        n_sources = 1 if self.is_link else sum(len(writer.nodes) for writer in self.writers)
        return len(self.nodes) * n_sources

    def own(self, by_edge: Tensor) -> Tensor:
        """[node, source]: a view of this reader's entries."""
        return by_edge[self.first_edge : self.first_edge + self.n_edges].view(len(self.nodes), -1)

    def blocks(self, by_edge: Tensor) -> Iterator[tuple[Writer, Tensor]]:
        sizes = [len(writer.nodes) for writer in self.writers]
        return zip(self.writers, self.own(by_edge).split(sizes, dim=1), strict=True)


def additive_sites(model: Hooked, layer: int) -> list[str] | None:
    """The sites that the layer adds to its stream, if adding is all that it does to it."""
    try:
        steps = model.steps(layer)
    except MissingPart:
        return None
    sites = [step for step in steps if isinstance(step, str)]
    return sites if len(sites) == len(steps) else None


def _writers_of(model: Hooked, layer: int) -> Iterator[Writer]:
    sites = additive_sites(model, layer)
    if sites is None:
        hook = model.hook_at("resid_post", layer)
        yield Writer((part_name("layer", layer),), hook, layer, is_whole_layer=True)
        return
    for site in sites:
        wiring = model.head_wiring(layer) if site == "attn_out" else None
        nodes = [part_name(site, layer)]
        if wiring:
            nodes = [head_name(layer, head) for head in model.heads]
            if wiring.has_spectrum:
                nodes.append(part_name("spectrum", layer))
        yield Writer(tuple(nodes), model.hook_at(site, layer), layer, wiring)


@dataclass(eq=False, repr=False)
class Graph:
    model: Hooked
    writers: list[Writer] = field(default_factory=list)
    starts: set[Writer] = field(default_factory=set)
    """The writers that begin a stream: an encoder and a decoder have one each."""
    readers: list[Reader] = field(default_factory=list)
    reads_after: dict[Writer, Reader] = field(default_factory=dict)
    """Who takes the stream as it is once this writer has written."""
    owners: dict[str, str] = field(default_factory=dict)
    """The node that each inner head or MLP is part of."""
    edges: list[Edge] = field(default_factory=list)
    nodes: list[str] = field(default_factory=list)
    """Each after all that it can hear."""

    def __post_init__(self) -> None:
        model = self.model
        for first, members in groupby(model.layers, model.first_layer_of_stream):
            layers = list(members)
            is_last = layers[-1] == model.layers[-1]
            start = INPUT if first == 0 else f"{INPUT}{first}"
            heard = [Writer((start,), model.hook_at("resid_pre", first), first)]
            self.starts.add(heard[0])
            for layer in layers:
                for writer in _writers_of(model, layer):
                    self._add_readers(writer, tuple(heard))
                    heard.append(writer)
            end = OUTPUT if is_last else part_name("encoded", layers[-1])
            self.reads_after[heard[-1]] = self._add_reader((end,), tuple(heard))
            self.writers += heard
            written = (node for writer in heard for node in writer.nodes)
            self.nodes += [*(own for node in written for own in (*self.inside(node), node)), end]

    def inside(self, owner: str) -> list[str]:
        return [node for node, own in self.owners.items() if own == owner]

    def _add_inner_nodes(self, writer: Writer) -> None:
        model, layer, (owner,) = self.model, writer.layer, writer.nodes
        inner = {}
        if writer.is_whole_layer or writer.hook == layer_hook("attn_out", layer):
            inner["z"] = tuple(head_name(layer, head) for head in range(model.n_heads))
        if writer.is_whole_layer:
            inner["mlp_out"] = (part_name("mlp_out", layer),)
        for site, nodes in inner.items():
            if nodes and model.has_hook(hook := layer_hook(site, layer)):
                self.readers.append(Reader(nodes, (), len(self.edges), HeadInput(site), hook))
                self.edges += [Edge(node, owner) for node in nodes]
                self.owners |= dict.fromkeys(nodes, owner)

    def _add_readers(self, writer: Writer, heard: tuple[Writer, ...]) -> None:
        if not writer.wiring:
            self._add_inner_nodes(writer)
            self.reads_after[heard[-1]] = self._add_reader(writer.nodes, heard)
            return
        heads = writer.nodes[: self.model.n_heads]
        for head_input in writer.wiring.inputs:
            hook = self.model.hook_at(head_input.site, writer.layer)
            if head_input.project:
                self._add_reader(heads, heard, head_input, hook)
                continue
            is_input = head_input.origin == INPUT
            origin = INPUT if is_input else part_name(head_input.origin, writer.layer)
            self.readers.append(Reader(heads, (), len(self.edges), head_input, hook))
            self.edges += [Edge(origin, head, head_input.site) for head in heads]

    def _add_reader(
        self,
        nodes: tuple[str, ...],
        heard: tuple[Writer, ...],
        head_input: HeadInput | None = None,
        hook: str = "",
    ) -> Reader:
        self.readers.append(Reader(nodes, heard, len(self.edges), head_input, hook))
        sources = [source for writer in heard for source in writer.nodes]
        via = head_input.site if head_input else ""
        self.edges += [Edge(source, node, via) for node in nodes for source in sources]
        return self.readers[-1]

    def input_hooks(self) -> list[str]:
        """Where y enters."""
        links = [reader for reader in self.readers if reader.is_link]
        of_y = [link.hook for link in links if self.edges[link.first_edge].source == INPUT]
        return [self.writers[0].hook, *of_y]

    def reader_of(self, edge: int) -> Reader:
        after = bisect(self.readers, edge, key=lambda reader: reader.first_edge)
        return self.readers[after - 1]

    def require_node(self, name: str) -> None:
        if name not in self.nodes:
            some = ", ".join(dict.fromkeys([*self.nodes[:3], "…", *self.nodes[-3:]]))
            raise InputError(f"This model has no node {name!r}. Its nodes are {some}.")

    def between(self, source: str, target: str, via: str = "") -> list[int]:
        """The edges from one node to another: by one of a head's inputs, or by all."""
        self.require_node(source)
        self.require_node(target)
        found = [
            index
            for index, edge in enumerate(self.edges)
            if (edge.source, edge.target) == (source, target) and via in ("", edge.via)
        ]
        if not found:
            raise InputError(f"This model has no edge {Edge(source, target, via).name}.")
        return found

    def fixed_links(self) -> list[Edge]:
        """What no hook can cut: a frequency stream hears its layer's values and its own past."""
        streams = [w for w in self.writers if w.wiring and w.wiring.has_spectrum]
        links = [Edge(head, w.nodes[-1]) for w in streams for head in w.nodes[:-1]]
        return links + [Edge(a.nodes[-1], b.nodes[-1]) for a, b in pairwise(streams)]

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.edges, columns=list(Edge._fields))
