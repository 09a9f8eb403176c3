"""Two shipped architectures in plain PyTorch, with no hook points and no checks on the input.

They are the baselines for the cost of hooks, and a second implementation to test against.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from workbench.models.pfn.encoders import LOCALITY_FREQUENCY
from workbench.models.pfn.model import HookedPFN


class PlainTwin(nn.Module):
    """Shares the layers of a stationary or vanilla model with a gated MLP and a Gaussian head."""

    def __init__(self, model: HookedPFN) -> None:
        super().__init__()
        self.cfg, self.head = model.cfg, model.head.linear
        self.x_encoder, self.y_encoder = model.x_encoder, model.y_encoder
        self.layers = [
            {name.rpartition(".")[2]: part for name, part in block.named_modules()}
            for block in model.blocks
        ]

    def _stationary(self, attn: nn.Module, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        learned = dict(attn.named_parameters(recurse=False))
        arc = 2 * math.pi * LOCALITY_FREQUENCY * learned["log_width"].exp()
        height, turn = arc**-2, arc * learned["shift"]
        window = height * torch.stack([turn.cos(), turn.sin()])
        a, b = torch.cat([window[..., None], learned["series"]], dim=-1).tile(2)[:, :, None]
        cos, sin = q[:, None].chunk(2, dim=-1)
        q = torch.addcmul(q[:, None] * a, torch.cat([sin, -cos], dim=-1), b)
        logits = (q.flatten(1, 2) @ k.mT).unflatten(1, (len(a), -1))
        weights = (
            logits.sub_((height + learned["empty_logit"])[:, None, None]).clamp_(-30, 50).exp_()
        )
        return weights @ v / (weights.sum(-1, keepdim=True) + 1)

    def _heads(self, rows: Tensor) -> Tensor:
        return rows.unflatten(-1, (self.cfg.n_heads, -1)).transpose(1, 2)

    def forward(self, x: Tensor, y: Tensor, x_query: Tensor) -> Tensor:
        n, is_vanilla = y.shape[1], self.cfg.attention == "vanilla"
        z = (y - y.mean(1, keepdim=True)) / y.std(1, correction=0, keepdim=True)
        places = self.x_encoder(torch.cat([x, x_query], dim=1)[..., None])
        resid = F.pad(self.y_encoder(z[..., None]), (0, 0, 0, x_query.shape[1]))
        resid = resid + places if is_vanilla else resid
        for layer in self.layers:
            kept = n if layer is self.layers[-1] else 0
            normed = layer["ln1"](resid if is_vanilla else resid[:, :n])
            v = self._heads(layer["value"](normed[:, :n]))
            if is_vanilla:
                q, k = layer["query"](normed[:, kept:]), layer["key"](normed[:, :n])
                read = F.scaled_dot_product_attention(self._heads(q), self._heads(k), v)
            else:
                read = self._stationary(layer["attn"], places[:, kept:], places[:, :n], v)
            resid = resid[:, kept:] + layer["out"](read.transpose(1, 2).flatten(-2))
            normed = layer["ln2"](resid)
            resid = resid + layer["down"](F.silu(layer["gate"](normed)) * layer["up"](normed))
        return self.head(resid)
