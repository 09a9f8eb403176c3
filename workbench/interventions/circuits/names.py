"""What the nodes and edges of a model's graph are called."""

import re
from typing import NamedTuple

from workbench.core.errors import InputError

INPUT, OUTPUT = "input", "output"
FREQUENCY_STREAM = "frequency stream"
_PARTS = {
    "attn_out": ("A", "attention"),
    "mlp_out": ("M", "MLP"),
    "spectrum": ("S", FREQUENCY_STREAM),
    "layer": ("L", "layer"),
    "encoded": ("E", "encoder's output"),
    "self_attn_out": ("SA", "self-attention"),
    "feature_attn_out": ("FA", "attention between features"),
    "group_attn_out": ("GA", "attention between series"),
    "norm": ("N", "norm"),
}
"""By site: the letters that begin its nodes' names, and their kind."""
_LETTERS = {site: letters for site, (letters, _) in _PARTS.items()}
_KINDS = dict(_PARTS.values())
_NODE = re.compile(r"L(?P<of>\d{1,4})H(?P<head>\d{1,4})|(?P<letters>[A-Za-z_]+)(?P<layer>\d{1,4})")
_EDGE = re.compile(r"(\w+)>(\w+)(?::(\w+))?")


class Node(NamedTuple):
    name: str
    kind: str
    layer: int | None = None
    head: int | None = None


class Edge(NamedTuple):
    source: str
    target: str
    via: str = ""
    """Which of a head's inputs it enters: q, k, v or gain."""

    @classmethod
    def parse(cls, name: str) -> "Edge":
        found = _EDGE.fullmatch(name)
        if not found:
            raise InputError(f"{name!r} names no edge, as L3H2>M4 and S2>L2H5:gain do.")
        return cls(node_of(found[1]).name, node_of(found[2]).name, found[3] or "")

    @property
    def name(self) -> str:
        return f"{self.source}>{self.target}" + (f":{self.via}" if self.via else "")


def head_name(layer: int, head: int) -> str:
    return f"L{layer}H{head}"


def part_name(site: str, layer: int) -> str:
    return f"{_LETTERS.get(site, site)}{layer}"


def node_of(name: str) -> Node:
    if name in (INPUT, OUTPUT):
        return Node(name, name)
    found = _NODE.fullmatch(name)
    if not found:
        raise InputError(f"{name!r} names no node. Nodes are input, L3H2, M4, output and so on.")
    if found["head"]:
        return Node(name, "head", int(found["of"]), int(found["head"]))
    return Node(name, _KINDS.get(found["letters"], found["letters"]), int(found["layer"]))
