"""A forward pass that ends at a hook, for when the later layers are not needed."""

from contextlib import suppress
from typing import Any

from torch import Tensor

from workbench.core.errors import MissingPart
from workbench.models.named_hooks import NamedHooks


class _Reached(Exception):
    """Torch has no other way to leave a forward pass."""


def run_until(model: NamedHooks, name: str, *inputs: Any) -> Tensor:
    """The activation at the hook `name`, after any hooks that are already there."""
    found = []

    def stop(activation: Tensor, hook: Any) -> None:
        found.append(activation.detach())
        raise _Reached

    with suppress(_Reached), model.hooks([(name, stop)]):
        model(*inputs)
    if not found:
        raise MissingPart(f"The forward pass never reaches {name}.")
    return found[0]
