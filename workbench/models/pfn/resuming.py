"""Rerunning our network from one layer on, for many edits of that layer's heads at once.

Nothing that the edits cannot reach is computed again: the layers before, attention patterns that
depend on x alone, and the keys and values of cross attention.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from workbench.models.pfn.block import Sources

_ENTRIES_AT_ONCE = 1 << 18
"""Of the stream, over the edits that run as one batch. More would fall out of the CPU's cache."""
_SAME_OUTPUT = 1e-4
"""The most that rounding makes a resumed pass differ from the whole one."""


def _repeated(value: Any, batch: int, copies: int) -> Any:
    """Each task `copies` times in a row, which keeps the runs of tasks that share a grid."""
    if isinstance(value, Tensor):
        return value.repeat_interleave(copies, dim=0) if len(value) == batch else value
    if not is_dataclass(value) or isinstance(value, type):
        return value
    parts = {part.name: getattr(value, part.name) for part in fields(value)}
    once = {id(part): _repeated(part, batch, copies) for part in parts.values()}  # q may be k
    return replace(value, **{name: once[id(part)] for name, part in parts.items()})


def _add_attention(block: Any, resid: Tensor, pattern: Tensor) -> Tensor:
    """With one pattern, [head, pos, n_context], for every task.

    V and z are kept channel first, where each head is one product with nothing to rearrange.
    """
    n_heads, n_rows, n_context = pattern.shape
    value, out = block.attn.value, block.attn.out
    v = (value.weight @ block.ln1(resid[:, :n_context]).flatten(0, 1).T).add_(value.bias[:, None])
    z = (v.view(n_heads, -1, n_context) @ pattern.mT).view(len(v), -1)
    resid = resid[:, -n_rows:].contiguous()
    resid.flatten(0, 1).addmm_(z.T, out.weight.T).add_(out.bias)
    return resid


def _add_cross_attention(block: Any, resid: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """k and v are [batch, n_context, head, d_head]. The copies of a task are more queries."""
    q = block.attn.query(block.ln1(resid)).view(len(k), -1, *k.shape[2:])
    q, k, v = (part.transpose(1, 2) for part in (q, k, v))
    z = nn.functional.scaled_dot_product_attention(q, k, v)
    return resid.add_(block.attn.out(z.transpose(1, 2).reshape(resid.shape)))


def _add_mlp(block: Any, resid: Tensor, n_query: int) -> Tensor:
    """In place, since a gated MLP is otherwise bound by memory."""
    mlp, normed = block.mlp, block.ln2(resid)
    if getattr(mlp, "gate", None) is None:
        return resid.add_(mlp(normed, n_query))
    post = nn.functional.silu(mlp.gate(normed), inplace=True).mul_(mlp.up(normed))
    resid.flatten(0, 1).addmm_(post.flatten(0, 1), mlp.down.weight.T).add_(mlp.down.bias)
    return resid


class Resumption:
    """One clean pass, kept so that an edit of a layer's z runs only what comes after it."""

    def __init__(self, model: Any, task: tuple[Any, Any, Any]) -> None:
        self.model = model
        self.sources: list[Sources] = []
        self.is_cross = model.cfg.attention == "cross" and model.cfg.weighting == "softmax"
        sites = ("z", "resid_mid", "k", "v") if self.is_cross else ("z", "resid_mid")
        names = [name for site in sites for name in model.layer_hooks(site)]
        with ExitStack() as undo:
            for block in model.blocks:
                undo.enter_context(block.register_forward_pre_hook(self._keep_sources))
            self.clean, self.cache = model.run_with_cache(*task, names_filter=names)
        self.n_query = self.sources[0].q.shape[1]
        self.patterns = self._fixed_patterns(task)

    def _keep_sources(self, block: nn.Module, inputs: tuple[Any, ...]) -> None:
        """As they enter each layer: a layer replaces the side stream's rows."""
        self.sources.append(replace(inputs[1], side_stream=copy.copy(inputs[1].side_stream)))

    def _fixed_patterns(self, task: tuple[Any, Any, Any]) -> list[Tensor]:
        """Each layer's, if all tasks share them and no edit can change them."""
        names = self.model.layer_hooks("pattern")
        has_one_grid = len(self.sources[0].k) == 1
        if not (has_one_grid and self.model.cfg.attention in ("strict", "stationary")):
            return []
        first = [part[:1] for part in self.model.task_tensors(*task)]
        cache = self.model.run_with_cache(*first, names_filter=names)[1]
        return [cache[name][0] for name in names]

    def __call__(self, layer: int, edits: Sequence[Callable[[Tensor], Tensor]]) -> Iterator[Any]:
        z, resid_mid = self.cache["z", layer], self.cache["resid_mid", layer]
        write = self.model.blocks[layer].attn.out.weight.T
        at_once = max(_ENTRIES_AT_ONCE // resid_mid.numel(), 1)
        for first in range(0, len(edits), at_once):
            edited = torch.stack([edit(z) for edit in edits[first : first + at_once]], dim=1)
            changes = edited.sub_(z[:, None]).flatten(-2) @ write
            with self.model.lock:
                out = self.model.unembed(self._finish(layer, changes.add_(resid_mid[:, None])))
            yield from out.unflatten(0, changes.shape[:2]).unbind(1)

    def _finish(self, layer: int, resid_mid: Tensor) -> Tensor:
        """From [batch, copies, pos, d_model] after the layer's attention, to the last H."""
        blocks = self.model.blocks
        batch, copies = resid_mid.shape[:2]
        resid = resid_mid.flatten(0, 1)
        later = range(layer + 1, len(blocks))
        if not (self.patterns or self.is_cross):
            sources = _repeated(self.sources[min(layer + 1, len(blocks) - 1)], batch, copies)
            resid = resid.add_(blocks[layer].feed_forward(resid, sources))
            for index in later:
                resid = blocks[index](resid, sources)
            return resid
        resid = _add_mlp(blocks[layer], resid, self.n_query)
        for index in later:
            if self.is_cross:
                k, v = self.cache["k", index], self.cache["v", index]
                resid = _add_cross_attention(blocks[index], resid, k, v)
            else:
                resid = _add_attention(blocks[index], resid, self.patterns[index])
            resid = _add_mlp(blocks[index], resid, self.n_query)
        return resid

    def is_faithful(self) -> bool:
        """Whether the model's own pass is this one, which a subclass's need not be."""
        (out,) = self(0, [torch.clone])
        return out.shape == self.clean.shape and torch.allclose(out, self.clean, atol=_SAME_OUTPUT)
