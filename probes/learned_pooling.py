"""Attention pooling, which probes and decoders share."""

import torch
from torch import Tensor, nn


class MultiQueryPooling(nn.Module):
    """Linear(Flatten(MultiheadAttention(queries, H, H))): [batch, points, width] to [batch, out].

    The queries are constants, so their product with the key projection is learned directly, and
    values are projected after they are averaged. That is the same function class at a tenth of
    the cost.
    """

    def __init__(self, width: int, out: int, n_queries: int = 4, n_heads: int = 4) -> None:
        super().__init__()
        d_head = max(out // n_heads, 1)
        self.queries = nn.Parameter(torch.randn(n_heads * n_queries, width))
        self.values = nn.Parameter(torch.randn(n_heads, width, d_head) / width**0.5)
        self.out = nn.Linear(n_heads * n_queries * d_head, out)

    def forward(self, rows: Tensor) -> Tensor:
        logits = nn.functional.linear(rows, self.queries / rows.shape[-1] ** 0.5)
        pooled = (logits.mT.softmax(-1) @ rows).unflatten(1, (len(self.values), -1))
        return self.out(torch.einsum("bhqw,hwd->bhqd", pooled, self.values).flatten(1))
