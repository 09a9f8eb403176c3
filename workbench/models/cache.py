"""One run's activations, with the methods of TransformerLens's `ActivationCache`.

A layer may drop rows that no later layer reads, as our last one drops the context. So whatever
stacks several layers keeps the rows that they share, which are the last ones.
"""

from collections.abc import Callable, Iterator, Mapping
from numbers import Integral
from typing import Any, NoReturn

import numpy as np
import torch
from einops import einsum, rearrange
from torch import Tensor, nn

from workbench.core.errors import InputError, MissingPart, unknown
from workbench.models.sites import row_axis

Parts = dict[str, Tensor]
"""Batch-first tensors by their labels."""
Index = int | slice | list[int]
EVERY = slice(None)
_USE_THE_LENS = "Use interventions.layer_lens, or model.unembed on the rows of accumulated_resid."
_USE_NEURONS = "Use cache['post', layer] for the hidden units, and decompose_resid for their sum."
_USE_THE_PARTS = "Use decompose_resid for layers, and stack_head_results for heads."


def as_index(given: Any, keeps_axis: bool = False) -> Index:
    """From None for all, a number, a slice or a tuple of its arguments, or a list or an array."""
    if given is None:
        return EVERY
    if isinstance(given, tuple):
        return slice(*given)
    if isinstance(given, slice):
        return given
    numbers = given.tolist() if isinstance(given, Tensor | np.ndarray) else given
    if isinstance(numbers, Integral):
        return [int(numbers)] if keeps_axis else int(numbers)
    return list(numbers)


def indexed(tensor: Tensor, index: Index, axis: int) -> Tensor:
    return tensor[(*[EVERY] * (axis % tensor.ndim), index)]


def without_batch(activation: Tensor) -> Tensor:
    if len(activation) != 1:
        raise InputError(f"remove_batch_dim needs one task, and there are {len(activation)}.")
    return activation[0]


def _instead(advice: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: Any, **options: Any) -> NoReturn:
        raise MissingPart(f"This part of TransformerLens is for language models. {advice}")

    return refuse


def _counts_from_the_end(chosen: Index) -> bool:
    if not isinstance(chosen, slice):
        return bool(np.all(np.asarray(chosen) < 0))
    if chosen == EVERY:
        return True
    return (chosen.start or 0) < 0 and (chosen.stop or -1) < 0 and (chosen.step or 1) > 0


def _last_rows(tensors: Parts, axis: int = 1) -> Parts:
    count = min(tensor.shape[axis] for tensor in tensors.values())
    return {label: tensor.narrow(axis, -count, count) for label, tensor in tensors.items()}


def through_norm(parts: Parts, norm: Any, label: str) -> Parts:
    """With its scale held at the whole stream's, a norm is affine, and acts on each part alone."""
    parts = _last_rows(parts)
    if isinstance(norm, nn.LayerNorm):
        parts = {name: part - part.mean(-1, keepdim=True) for name, part in parts.items()}
    stream = torch.stack(list(parts.values())).sum(0)
    epsilon = torch.finfo(stream.dtype).eps if norm.eps is None else norm.eps
    scale = (stream.square().mean(-1, keepdim=True) + epsilon).rsqrt()
    if norm.weight is not None:
        scale = scale * norm.weight.detach()
    parts = {name: scale * part for name, part in parts.items()}
    if getattr(norm, "bias", None) is not None:
        parts[label] = parts.get(label, 0) + norm.bias.detach().expand_as(stream)
    return parts


class Cache(Mapping[str, Tensor]):
    """Activations by full hook name, by a short one such as "h", or by (site, layer)."""

    def __init__(
        self,
        cache_dict: dict[str, Tensor],
        model: Any,
        has_batch_dim: bool = True,
        positions: Index = EVERY,
    ) -> None:
        self.cache_dict, self.model, self.has_batch_dim = cache_dict, model, has_batch_dim
        self._positions = positions

    def __iter__(self) -> Iterator[str]:
        return iter(self.cache_dict)

    def __len__(self) -> int:
        return len(self.cache_dict)

    def __repr__(self) -> str:
        return f"Cache of {list(self)}"

    def _name(self, key: Any) -> str:
        if isinstance(key, str):
            return self.model.hook_name(key)
        site, layer = (*key, None)[:2]  # a third entry, such as "attn", adds nothing
        return self.model.hook_at(site, layer)

    def __getitem__(self, key: Any) -> Tensor:
        name = self._name(key)
        if name not in self.cache_dict:
            raise unknown("entry of this cache", name, self.cache_dict)
        return self.cache_dict[name]

    def __contains__(self, key: object) -> bool:
        try:
            return self._name(key) in self.cache_dict
        except (InputError, TypeError):
            return False

    def to(self, device: str | torch.device) -> "Cache":
        """Move every entry, in place."""
        self.cache_dict = {name: value.to(device) for name, value in self.items()}
        return self

    def remove_batch_dim(self) -> "Cache":
        """Drop the batch axis of a cache of one task, in place."""
        if self.has_batch_dim:
            self.cache_dict = {name: without_batch(value) for name, value in self.items()}
            self.has_batch_dim = False
        return self

    def apply_slice_to_batch_dim(self, batch_slice: Any) -> "Cache":
        """A cache of some of the tasks."""
        if not self.has_batch_dim:
            raise InputError("This cache has no batch axis to take tasks from.")
        tasks = as_index(batch_slice)
        entries = {name: value[tasks] for name, value in self.items()}
        return Cache(entries, self.model, not isinstance(tasks, int), self._positions)

    def _at(self, site: str, layer: int) -> Tensor:
        return self[site, layer] if self.has_batch_dim else self[site, layer][None]

    def _depth(self, layer: int | None) -> int:
        """How many layers come before `layer`; None and −1 mean all of them."""
        n_layers = len(self.model.layers)
        if layer is not None and not -1 <= layer <= n_layers:
            raise InputError(f"layer must be from 0 to {n_layers}, or None for the whole model.")
        return n_layers if layer in (None, -1) else layer

    def _before(self, depth: int) -> range:
        """The layers that wrote to the stream as layer `depth` reads it."""
        return range(self.model.first_layer_of_stream(min(depth, self.model.n_layers - 1)), depth)

    def _stream(self, depth: int) -> Tensor:
        if depth == self.model.n_layers:
            return self._at("resid_post", depth - 1)
        return self._at("resid_pre", depth)

    def _stacked(
        self, parts: Parts, pos_slice: Any, apply_ln: bool, return_labels: bool, axis: int = 1
    ) -> Any:
        if apply_ln:
            raise MissingPart(f"apply_ln is for language models. {_USE_THE_LENS}")
        if not parts:
            raise InputError("Nothing has written to the stream before that layer.")
        if not _counts_from_the_end(self._positions):
            raise InputError(
                "This cache's pos_slice counts from the start, where layers have different rows. "
                "Cache every position, and give pos_slice to this method instead."
            )
        positions = as_index(pos_slice)
        kept = [indexed(part, positions, axis) for part in _last_rows(parts, axis).values()]
        stack = torch.stack(kept) if self.has_batch_dim else torch.cat(kept)
        return (stack, list(parts)) if return_labels else stack

    def accumulated_resid(
        self,
        layer: int | None = None,
        incl_mid: bool = False,
        apply_ln: bool = False,
        pos_slice: Any = None,
        mlp_input: bool = False,
        return_labels: bool = False,
    ) -> Any:
        """[stage, batch, pos, d_model]: the stream as it enters each layer, up to `layer`."""
        depth = self._depth(layer)
        parts: Parts = {}
        for index in self._before(depth):
            parts[f"{index}_pre"] = self._at("resid_pre", index)
            if incl_mid:
                parts[f"{index}_mid"] = self._at("resid_mid", index)
        is_whole = depth == self.model.n_layers
        parts["final_post" if is_whole else f"{depth}_pre"] = self._stream(depth)
        if mlp_input and not is_whole:
            parts[f"{depth}_mid"] = self._at("resid_mid", depth)
        return self._stacked(parts, pos_slice, apply_ln, return_labels)

    def _parts(self, depth: int, mlp_input: bool) -> Parts:
        layers = self._before(depth)
        steps = [(index, step) for index in layers for step in self.model.steps(index)]
        if mlp_input and depth < self.model.n_layers:
            own = list(self.model.steps(depth))
            steps += [(depth, step) for step in own[: own.index("mlp_out")]]
        parts = {"embed": self._at("resid_pre", layers.start)}
        for index, step in steps:
            if isinstance(step, str):
                parts[f"{index}_{step}"] = self._at(step, index)
            else:
                parts = through_norm(parts, step, f"{index}_norm_bias")
        return _last_rows(parts)

    def decompose_resid(
        self,
        layer: int | None = None,
        mlp_input: bool = False,
        mode: str = "all",
        apply_ln: bool = False,
        pos_slice: Any = None,
        incl_embeds: bool = True,
        return_labels: bool = False,
    ) -> Any:
        """[part, batch, pos, d_model]: parts that sum to the stream as it enters `layer`.

        Where a model normalises the stream itself, each part has passed through those norms.
        """
        if mode not in ("all", "attn", "mlp"):
            raise unknown("mode", mode, ("all", "attn", "mlp"))

        def is_wanted(label: str) -> bool:
            if label == "embed":
                return incl_embeds
            return mode == "all" or mode in label

        every_part = self._parts(self._depth(layer), mlp_input)
        parts = {label: part for label, part in every_part.items() if is_wanted(label)}
        return self._stacked(parts, pos_slice, apply_ln, return_labels)

    def decompose_resid_labels(
        self,
        layer: int | None = None,
        mlp_input: bool = False,
        mode: str = "all",
        incl_embeds: bool = True,
    ) -> list[str]:
        """The names of the parts of `decompose_resid`."""
        options = {"incl_embeds": incl_embeds, "return_labels": True}
        return self.decompose_resid(layer, mlp_input, mode, **options)[1]

    def _head_results(self, layer: int) -> Tensor:
        if "result" not in self.model.sites:
            raise MissingPart("This model has no 'result' site. Each head's output is at 'z'.")
        if ("result", layer) in self:
            return self._at("result", layer)
        z, weights = self._at("z", layer), self.model.W_O[layer].detach()
        return einsum(z, weights, "b pos head d, head d m -> b pos head m")

    def compute_head_results(self) -> None:
        """Add each layer's `hook_result`, from its `hook_z`."""
        for layer in self.model.layers:
            result = self._head_results(layer)
            name = self.model.hook_at("result", layer)
            self.cache_dict[name] = result if self.has_batch_dim else result[0]

    def stack_head_results(
        self,
        layer: int = -1,
        return_labels: bool = False,
        incl_remainder: bool = False,
        pos_slice: Any = None,
        apply_ln: bool = False,
    ) -> Any:
        """[head, batch, pos, d_model]: what each head before `layer` wrote to the stream."""
        depth = self._depth(layer)
        parts: Parts = {}
        for index in self._before(depth):
            by_head = rearrange(self._head_results(index), "b pos head d -> head b pos d")
            parts |= {f"L{index}H{head}": result for head, result in enumerate(by_head)}
        if incl_remainder:
            parts = _last_rows(parts | {"remainder": self._stream(depth)})
            parts["remainder"] = parts.pop("remainder") - sum(parts.values())
        return self._stacked(parts, pos_slice, apply_ln, return_labels)

    def stack_activation(
        self, activation_name: str, layer: int = -1, sublayer_type: str | None = None
    ) -> Tensor:
        """[layer, batch, ...]: one site of each layer before `layer`."""
        depth = self._depth(layer)
        parts = {str(index): self._at(activation_name, index) for index in self._before(depth)}
        axis = row_axis(self.model.hook_at(activation_name, 0))
        return self._stacked(parts, None, apply_ln=False, return_labels=False, axis=axis)

    logit_lens = logit_attrs = apply_ln_to_stack = _instead(_USE_THE_LENS)
    get_neuron_results = stack_neuron_results = _instead(_USE_NEURONS)
    get_full_resid_decomposition = _instead(_USE_THE_PARTS)
