"""How a foreign tensor is laid out, and how to show it batch first."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor


@dataclass(frozen=True)
class Layout:
    """Two einops patterns, such as "pos (batch cell) d" and "batch pos cell d"."""

    theirs: str = "..."
    ours: str = "..."

    def shown(self, tensor: Tensor, sizes: Mapping[str, int]) -> Tensor:
        """`sizes` has the lengths that unfold an axis, such as the batch's."""
        if self.theirs == self.ours:
            return tensor
        folded = " ".join(re.findall(r"\((.*?)\)", self.theirs)).split()
        known = {axis: size for axis, size in sizes.items() if axis in folded}
        return rearrange(tensor, f"{self.theirs} -> {self.ours}", **known)

    def restored(self, tensor: Tensor) -> Tensor:
        """A copy, so that a later operation in place cannot rewrite what a hook kept."""
        if self.theirs != self.ours:
            tensor = rearrange(tensor, f"{self.ours} -> {self.theirs}")
        return tensor.clone(memory_format=torch.contiguous_format)


AS_IT_IS = Layout()
