"""Hook points, which cost next to nothing while no hook is attached, and their lock."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from threading import RLock
from typing import Any, Literal
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_modules
from torch.utils.hooks import RemovableHandle

from workbench.core.errors import unknown

Hook = Callable[..., Tensor | None]
"""Called as `hook(activation, hook=point)`. What it returns replaces the activation."""
Direction = Literal["fwd", "bwd"]
Directions = Literal["fwd", "bwd", "both"]

_FOR_ALL_FORWARD = torch_modules._global_forward_hooks, torch_modules._global_forward_pre_hooks
_FOR_ALL_BACKWARD = torch_modules._global_backward_hooks, torch_modules._global_backward_pre_hooks
_FOR_ALL = _FOR_ALL_FORWARD + _FOR_ALL_BACKWARD
"""Torch's tables of the hooks that run on every module."""
_LOCKS: WeakKeyDictionary[nn.Module, RLock] = WeakKeyDictionary()
"""Kept outside the modules, since a lock can be neither copied nor pickled."""


def lock_of(module: nn.Module) -> RLock:
    return _LOCKS.setdefault(module, RLock())


def _has_forward_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or any(_FOR_ALL_FORWARD))


def has_backward_hooks(module: nn.Module) -> bool:
    return bool(module._backward_hooks or module._backward_pre_hooks or any(_FOR_ALL_BACKWARD))


def is_hooked(*points: nn.Module) -> bool:
    for point in points:  # written out, since every pass asks this many times
        if point._forward_hooks or point._forward_pre_hooks:
            return True
        if point._backward_hooks or point._backward_pre_hooks:
            return True
    return any(_FOR_ALL)


@cache
def _method_names(kind: type) -> frozenset[str]:
    return frozenset(name for name in dir(kind) if callable(getattr(kind, name, None)))


def _overrides_a_method(part: nn.Module) -> bool:
    own = vars(part)
    if own.get("_compiled_call_impl"):  # set by `Module.compile`
        return True
    kind: type = type(part)
    return not _method_names(kind).isdisjoint(own)


def has_edited_part(module: nn.Module) -> bool:
    parts = [module]
    while parts:  # much quicker than `modules()`, and every decoding asks
        part = parts.pop()
        if _has_forward_hooks(part) or _overrides_a_method(part):
            return True
        if part._modules:
            parts += [child for child in part._modules.values() if child is not None]
    return False


@dataclass(frozen=True)
class AddedHook:
    handle: RemovableHandle
    dir: Direction
    is_permanent: bool
    level: int | None
    """How deep the `with model.hooks(...)` block that added it lies."""


class HookPoint(nn.Module):
    """The identity, as a named place at which an activation or its gradient is read or changed."""

    def __init__(self) -> None:
        super().__init__()
        self.name = ""
        self.ctx: dict[str, Any] = {}  # for hooks to keep things in
        self.added: list[AddedHook] = []

    def layer(self) -> int:
        """The L of a name that starts with blocks.L."""
        return int(self.name.split(".")[1])

    def add_hook(
        self,
        hook: Hook,
        dir: Direction = "fwd",
        is_permanent: bool = False,
        level: int | None = None,
        prepend: bool = False,
    ) -> None:
        def on_activation(point: nn.Module, inputs: Any, activation: Tensor) -> Tensor | None:
            return hook(activation, hook=point)

        def on_gradient(point: nn.Module, inputs: Any, gradients: Any) -> Any:
            changed = hook(gradients[0], hook=point)
            return (changed,) if isinstance(changed, Tensor) else changed

        if dir == "fwd":
            handle = self.register_forward_hook(on_activation, prepend=prepend)
        elif dir == "bwd":
            handle = self.register_full_backward_hook(on_gradient, prepend=prepend)
        else:
            raise unknown("direction", dir, ("fwd", "bwd"))
        self.added.append(AddedHook(handle, dir, is_permanent, level))

    def added_hooks(
        self, dir: Directions = "both", including_permanent: bool = True, level: int | None = None
    ) -> list[AddedHook]:
        return [
            one
            for one in self.added
            if dir in (one.dir, "both")
            and level in (one.level, None)
            and (including_permanent or not one.is_permanent)
        ]

    def has_hooks(self, dir: Directions = "both", including_permanent: bool = True) -> bool:
        return bool(self.added_hooks(dir, including_permanent))

    def remove_hooks(
        self, dir: Directions = "fwd", including_permanent: bool = False, level: int | None = None
    ) -> None:
        for one in self.added_hooks(dir, including_permanent, level):
            one.handle.remove()
            self.added.remove(one)

    def forward(self, activation: Tensor) -> Tensor:
        return activation

    def __call__(self, activation: Tensor) -> Tensor:
        has_forward = self._forward_hooks or self._forward_pre_hooks
        if not (has_forward or self._backward_hooks or self._backward_pre_hooks or any(_FOR_ALL)):
            return activation  # as `is_hooked`, without the cost of a call
        if not has_backward_hooks(self):
            return super().__call__(activation)
        if torch.is_grad_enabled() and not activation.requires_grad:
            activation = activation.detach().requires_grad_()  # frozen weights build no graph
        # Torch forbids editing in place what a backward hook has seen, as later layers may.
        return super().__call__(activation).clone()
