"""Muon on the hidden matrices, AdamW on the rest."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

_FORGETTING = 0.05
"""One less the momentum."""
_ADAMW_RMS = 0.2
"""The usual size of an AdamW update, which Muon's is scaled to so that they share a rate."""
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 5
_NARROWEST_HIDDEN = 16
"""A matrix with fewer rows or columns is left to AdamW."""
_FILTER_PARAMETERS = ("log_width", "shift", "series", "empty_logit")
_FILTER_RATE_FACTOR = 4
"""Attention filters are logits, which must travel further than weights do."""


class Muon(torch.optim.Optimizer):
    """`torch.optim.Muon` with `match_rms_adamw`, in float32 and batched by shape.

    torch's own works in bfloat16, which CPUs without that instruction run 50 times slower.
    """

    def __init__(self, params: Any, lr: float, weight_decay: float) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for shape, pairs in self._updates_by_shape(group["params"]).items():
                steps = _orthogonalise(torch.stack([update for _, update in pairs]))
                for (weight, _), step in zip(pairs, steps, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(step, alpha=_ADAMW_RMS * group["lr"] * max(shape) ** 0.5)

    def _updates_by_shape(self, weights: list[Tensor]) -> dict[Any, list[tuple[Tensor, Tensor]]]:
        """Each weight with its Nesterov update, both transposed if they are taller than wide."""
        by_shape = defaultdict(list)
        for weight in weights:
            if weight.grad is None:
                continue
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            momentum.lerp_(weight.grad, _FORGETTING)
            update = weight.grad.lerp(momentum, 1 - _FORGETTING)
            if len(weight) > weight.shape[1]:
                weight, update = weight.T, update.T
            by_shape[weight.shape].append((weight, update))
        return by_shape


def _orthogonalise(matrices: Tensor) -> Tensor:
    a, b, c = _NEWTON_SCHULZ
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=a)
    return matrices


def _is_hidden_matrix(name: str, weight: Tensor) -> bool:
    is_head_or_embedding = "head." in name or name.endswith("embedding")
    is_wide_matrix = weight.ndim == 2 and min(weight.shape) >= _NARROWEST_HIDDEN
    return is_wide_matrix and not is_head_or_embedding


def make_optimisers(
    module: nn.Module, lr: float, weight_decay: float, muon: bool
) -> list[torch.optim.Optimizer]:
    hidden, filters, rest = [], [], []
    for name, weight in module.named_parameters():
        if name.endswith(_FILTER_PARAMETERS):
            filters.append(weight)
        elif muon and _is_hidden_matrix(name, weight):
            hidden.append(weight)
        else:
            rest.append(weight)
    groups: list[dict[str, Any]] = [
        {"params": rest},
        {"params": filters, "lr": _FILTER_RATE_FACTOR * lr},
    ]
    decay = 0.0 if muon else weight_decay
    adam = torch.optim.AdamW(groups, lr=lr, betas=(0.9, 0.98), weight_decay=decay, fused=True)
    return [adam, Muon(hidden, lr, weight_decay)] if hidden else [adam]
