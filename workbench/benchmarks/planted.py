"""A small PFN wired by hand, so that its circuit is known.

Each channel of its stream holds one thing, and it has no norm to mix them. The mean is the sum of
two paths, and beside them lie decoys: parts that read y and write to a channel that nothing reads,
and a part that writes to the output but reads only a constant.

    input → L0H1 → L1H0 → M1 → output
    input → L0H1 → M0 → output
"""

import torch
from torch import nn

from workbench.interventions.circuits.names import Edge
from workbench.models.pfn.config import ModelConfig
from workbench.models.pfn.model import HookedPFN

PLANTED = frozenset(
    map(
        Edge.parse,
        ("input>L0H1:v", "L0H1>L1H0:v", "L1H0>M1", "M1>output", "L0H1>M0", "M0>output"),
    )
)
_Y, _ONE, _SMOOTHED, _SMOOTHED_TWICE, _MEAN, _UNREAD = range(6)
_OPEN_GATE = 20.0
"""SiLU is the identity this far from zero, so an MLP with a constant gate is linear."""


def _wire_head(attention: nn.Module, head: int, reads: int, writes: int) -> None:
    attention.W_V[head, reads, 0] = 1  # type: ignore[index,operator]
    attention.W_O[head, 0, writes] = 1  # type: ignore[index,operator]


def _wire_unit(mlp: nn.Module, unit: int, reads: int, writes: int, gain: float = 1.0) -> None:
    weights = dict(mlp.named_parameters())
    weights["gate.bias"][unit] = _OPEN_GATE
    weights["up.weight"][unit, reads] = 1
    weights["down.weight"][writes, unit] = gain / _OPEN_GATE


@torch.no_grad()
def planted_model() -> HookedPFN:
    model = HookedPFN(ModelConfig(d_model=8, n_layers=2, n_heads=2, d_mlp=4))
    model.eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        if not name.endswith(("log_width", "frequencies")):
            weight.zero_()
    first, second = blocks = [model.get_submodule(f"blocks.{layer}") for layer in model.layers]
    for block in blocks:
        block.ln1, block.ln2 = nn.Identity(), nn.Identity()
        block.get_parameter("attn.log_width").fill_(-3)  # a window about 0.05 wide
    model.get_parameter("y_encoder.weight")[_Y] = 1
    model.get_parameter("y_encoder.bias")[_ONE] = 1
    model.head.linear.weight[0, _MEAN] = 1

    attentions, mlps = (
        [b.get_submodule(part) for b in (first, second)] for part in ("attn", "mlp")
    )
    _wire_head(attentions[0], 1, _Y, _SMOOTHED)
    _wire_unit(mlps[0], 0, _SMOOTHED, _MEAN, gain=0.5)
    _wire_head(attentions[1], 0, _SMOOTHED, _SMOOTHED_TWICE)
    _wire_unit(mlps[1], 0, _SMOOTHED_TWICE, _MEAN)

    _wire_head(attentions[0], 0, _Y, _UNREAD)
    _wire_unit(mlps[0], 1, _Y, _UNREAD)
    _wire_head(attentions[1], 1, _ONE, _MEAN)
    return model
