"""Layers that decoders share."""

import torch
from torch import Tensor, nn


class Residual(nn.Module):
    """A pre-norm gated MLP layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.ln = nn.LayerNorm(width)
        self.up, self.gate = nn.Linear(width, width), nn.Linear(width, width)
        self.down = nn.Linear(width, width)

    def forward(self, stream: Tensor) -> Tensor:
        normed = self.ln(stream)
        return stream + self.down(nn.functional.silu(self.gate(normed)) * self.up(normed))


class BinMixing(nn.Module):
    """Mixes each frequency bin with those `reach` away on either side, and with a summary of all.

    The same weights serve every bin, so what is learned about one peak holds for all.
    """

    def __init__(self, width: int, reach: int) -> None:
        super().__init__()
        self.reach = reach
        self.local, self.summary = nn.Linear(3 * width, width), nn.Linear(width, width)
        self.out = nn.Linear(width, width)

    def forward(self, stream: Tensor, shares: Tensor) -> Tensor:
        """[batch, n_bins, width]; `shares`, [batch, 1, n_bins], weigh the summary."""
        padded = nn.functional.pad(stream, (0, 0, self.reach, self.reach))
        near = torch.cat([padded[:, : -2 * self.reach], stream, padded[:, 2 * self.reach :]], 2)
        hidden = self.local(near) + self.summary(shares @ stream)
        return stream + self.out(nn.functional.silu(hidden))
