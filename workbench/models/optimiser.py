"""Muon on the hidden matrices, AdamW on the rest."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_FILTER_PARAMETERS = ("log_width", "shift", "series", "empty_logit")


class Muon(torch.optim.Optimizer):
    """`torch.optim.Muon` with `match_rms_adamw`, in float32 and batched by shape.

    torch's own works in bfloat16, which CPUs without that instruction run 50 times slower.
    """

    def __init__(self, params: Any, lr: float, weight_decay: float) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                    update = weight.grad.lerp(momentum.lerp_(weight.grad, 0.05), 0.95)
                    if len(weight) > weight.shape[1]:
                        weight, update = weight.T, update.T
                    by_shape[weight.shape].append((weight, update))
            for shape, pairs in by_shape.items():
                steps = _orthogonalise(torch.stack([update for _, update in pairs]))
                for (weight, _), step in zip(pairs, steps, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(step, alpha=0.2 * group["lr"] * max(shape) ** 0.5)


def _orthogonalise(matrices: Tensor) -> Tensor:
    a, b, c = _NEWTON_SCHULZ
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=a)
    return matrices


def _is_end(name: str) -> bool:
    """Embeddings and output heads are not hidden matrices."""
    return "head." in name or name.endswith("embedding")


def make_optimisers(
    module: nn.Module, lr: float, weight_decay: float, muon: bool
) -> list[torch.optim.Optimizer]:
    hidden, filters, rest = [], [], []
    for name, weight in module.named_parameters():
        if name.endswith(_FILTER_PARAMETERS):
            filters.append(weight)
        elif muon and weight.ndim == 2 and min(weight.shape) >= 16 and not _is_end(name):
            hidden.append(weight)
        else:
            rest.append(weight)
    # Attention filters are logits, which must travel further than weights do.
    groups: list[dict[str, Any]] = [{"params": rest}, {"params": filters, "lr": 4 * lr}]
    decay = 0.0 if muon else weight_decay
    adam = torch.optim.AdamW(groups, lr=lr, betas=(0.9, 0.98), weight_decay=decay, fused=True)
    return [adam, Muon(hidden, lr, weight_decay)] if hidden else [adam]
