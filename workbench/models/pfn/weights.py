"""Attention's weights head by head, in TransformerLens's names and shapes."""

from typing import Any

import torch
from einops import einsum, rearrange
from torch import Tensor, nn

from workbench.core.errors import MissingPart
from workbench.models.points import HookPoint, is_hooked


class LayerWeights(nn.Module):
    """What every attention rule shares: V and the output are linear in each head."""

    n_heads: int
    value: nn.Linear
    out: nn.Linear
    hook_result: HookPoint

    def _reading(self, name: str) -> Tensor:
        if not hasattr(self, name):
            raise MissingPart(
                f"This attention rule has no {name} matrix. Read hook_q and hook_k instead."
            )
        weight = getattr(self, name).weight
        return rearrange(weight, "(head d_head) d -> head d d_head", head=self.n_heads)

    @property
    def W_Q(self) -> Tensor:
        return self._reading("query")

    @property
    def W_K(self) -> Tensor:
        return self._reading("key")

    @property
    def W_V(self) -> Tensor:
        """[head, d_model, d_head]"""
        return self._reading("value")

    @property
    def b_V(self) -> Tensor:
        return self.value.bias.view(self.n_heads, -1)

    @property
    def W_O(self) -> Tensor:
        """[head, d_head, d_model]"""
        return rearrange(self.out.weight, "d (head d_head) -> head d_head d", head=self.n_heads)

    @property
    def b_O(self) -> Tensor:
        bias: Tensor | None = self.out.bias
        return self.out.weight.new_zeros(self.out.out_features) if bias is None else bias

    def _write(self, z: Tensor) -> Tensor:
        """[batch, pos, head, d_head] to [batch, pos, d_model]."""
        written = self.out(z.flatten(-2))
        if not is_hooked(self.hook_result):
            return written
        # Adding only what the hook changed leaves a plain read exact to the last bit.
        result = einsum(z, self.W_O, "b pos head d_head, head d_head d -> b pos head d")
        return written + (self.hook_result(result.clone()) - result).sum(2)


def _by_layer(name: str) -> property:
    def stacked(model: Any) -> Tensor:
        return torch.stack([getattr(block.attn, name) for block in model.blocks])

    return property(stacked, doc=f"Each layer's `{name}`, stacked: a copy.")


class HeadWeights:
    """A model's attention weights, as [layer, head, …]."""

    W_Q = _by_layer("W_Q")
    W_K = _by_layer("W_K")
    W_V = _by_layer("W_V")
    W_O = _by_layer("W_O")
    b_V = _by_layer("b_V")
    b_O = _by_layer("b_O")

    def set_use_attn_result(self, use_attn_result: bool) -> None:
        """Nothing to set: `hook_result` is computed whenever it is hooked."""
