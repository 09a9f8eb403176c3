"""The untrained twin: the same network without its training, and the control for every analysis."""

import copy
from itertools import chain

import torch
from torch import Tensor, nn

from probes.seeding import seeded
from workbench.core.errors import MissingPart
from workbench.models.hooked import Hooked

TWIN = "untrained twin"


def twin_or_reason(model: Hooked) -> tuple[Hooked | None, str]:
    """The twin and "", or None and a sentence for the result that says why there is none."""
    try:
        return model.untrained_twin(), ""
    except MissingPart as reason:
        return None, str(reason)


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    """Those that training may have changed: a buffer that is not saved is derived, not learnt."""
    saved = module.state_dict().keys()
    named = chain(module.named_parameters(), module.named_buffers())
    return {name: value for name, value in named if value.is_floating_point() and name in saved}


def _reset(module: nn.Module) -> None:
    for part in module.modules():
        for method in ("reset_parameters", "_reset_parameters"):
            if callable(reset := getattr(part, method, None)):
                reset()


@torch.no_grad()
def untrained_copy(module: nn.Module) -> tuple[nn.Module, tuple[str, ...]]:
    """The copy, and the names of the tensors that it had to keep.

    What no `reset_parameters` reaches is drawn from a normal with the trained tensor's mean and
    spread. That cannot hide a single number, and would break a buffer such as a bin's borders, so
    those are kept.
    """
    twin = copy.deepcopy(module)
    trained = _tensors(module)
    kept = []
    for value in _tensors(twin).values():
        value.fill_(torch.nan)  # whatever is still NaN afterwards was not reset
    with seeded(0):
        _reset(twin)
        for name, value in _tensors(twin).items():
            if not value.isnan().any():
                continue
            original = trained[name]
            if isinstance(value, nn.Parameter) and original.min() < original.max():
                value.copy_(original.mean() + original.std() * torch.randn(value.shape).to(value))
            else:
                value.copy_(original)
                kept.append(name)
    return twin, tuple(kept)
