"""Hook points, which cost next to nothing while no hook is attached, and their lock."""

from functools import cache
from threading import RLock
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_modules
from transformer_lens import hook_points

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


class HookPoint(hook_points.HookPoint):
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
