"""Hook points that cost next to nothing while no hook is attached."""

from torch import Tensor
from transformer_lens import hook_points


def is_hooked(*points: hook_points.HookPoint) -> bool:
    return any(p._forward_hooks or p._backward_hooks or p._forward_pre_hooks for p in points)


class HookPoint(hook_points.HookPoint):
    def __call__(self, activation: Tensor) -> Tensor:
        if self._forward_hooks or self._backward_hooks or self._forward_pre_hooks:
            return super().__call__(activation)
        return activation
