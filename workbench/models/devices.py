"""Where models run."""

import os

import torch

from workbench.core.errors import InputError


def resolve_device(name: str | torch.device | None) -> torch.device:
    """Without a name, the one in WORKBENCH_DEVICE, or else the CPU."""
    name = name or os.environ.get("WORKBENCH_DEVICE") or "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0][:120]
        raise InputError(f"Device {str(name)!r} is not available: {reason}") from None
