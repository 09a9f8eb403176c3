"""One vocabulary for places in any model: sites, what their rows stand for, and heads' wiring."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor

LAYER_SITES = {
    "h": "hook_h",
    "q": "attn.hook_q",
    "k": "attn.hook_k",
    "v": "attn.hook_v",
    "z": "attn.hook_z",
    "result": "attn.hook_result",
    "attn_scores": "attn.hook_attn_scores",
    "pattern": "attn.hook_pattern",
    "attn_out": "hook_attn_out",
    "post": "mlp.hook_post",
    "mlp_out": "hook_mlp_out",
    "resid_pre": "hook_resid_pre",
    "resid_mid": "hook_resid_mid",
    "resid_post": "hook_resid_post",
    "spectrum": "hook_spectrum",
    "gain": "attn.hook_gain",
    "inputs": "attn.hook_inputs",
    "relevance": "attn.hook_relevance",
}
"""Each site's hook, after `blocks.L.`. Any other site S of a layer is `hook_S`."""
PATTERNS = ("hook_pattern", "hook_attn_scores")
"""The hooks that end in [..., pos, key]; every other has its rows on axis 1."""
HEAD_AXIS = {"pattern": 1, "attn_scores": 1} | dict.fromkeys(
    ("q", "k", "v", "z", "result", "gain", "relevance"), 2
)

RowKind = Literal["points", "context", "queries", "frequencies", "inputs", "patches", "other"]
"""What an activation has a row for. "points" is the context, then the queries."""


def layer_hook(site: str, layer: int) -> str:
    return f"blocks.{layer}.{LAYER_SITES.get(site, f'hook_{site}')}"


def row_axis(hook: str) -> int:
    return -2 if hook.removesuffix("_grad").endswith(PATTERNS) else 1


def axis_of_heads(hook: str) -> int | None:
    inside_attention = re.search(r"attn\d*\.hook_(\w+)$", hook)
    return HEAD_AXIS.get(inside_attention[1]) if inside_attention else None


Resumed = Callable[[int, Sequence[Callable[[Tensor], Tensor]]], Iterator[Any]]
"""From a layer and several edits of its z, the model's output under each edit alone."""


@dataclass(frozen=True)
class HeadInput:
    """A site through which each head of a layer reads something."""

    site: str
    project: Callable[[Tensor], Tensor] | None = None
    """If it reads the stream: the site, from each head's own [head, batch, pos, d_model]."""
    origin: str = "stream"
    """Otherwise what it is computed from: the "input", or the layer's "spectrum"."""


@dataclass(frozen=True)
class HeadWiring:
    """All the ways in which y reaches a layer's heads, and how they write to the stream."""

    inputs: Sequence[HeadInput]
    write: Tensor
    """[head, d_head, d_model]: z times this is a head's part of attn_out."""
    has_spectrum: bool = False
    """Whether a frequency stream hears the heads' values, and writes the rest of attn_out."""
