"""Hook points that cost next to nothing while no hook is attached."""

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_modules
from transformer_lens import hook_points


def _has_backward_hooks(module: nn.Module) -> bool:
    return bool(
        module._backward_hooks
        or module._backward_pre_hooks
        or torch_modules._global_backward_hooks
        or torch_modules._global_backward_pre_hooks
    )


def has_forward_hooks(module: nn.Module) -> bool:
    """Whether torch runs a hook when the module is called: its own, or one for all modules."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or torch_modules._global_forward_hooks
        or torch_modules._global_forward_pre_hooks
    )


def is_hooked(*points: nn.Module) -> bool:
    return any(has_forward_hooks(point) or _has_backward_hooks(point) for point in points)


class HookPoint(hook_points.HookPoint):
    def __call__(self, activation: Tensor) -> Tensor:
        if _has_backward_hooks(self):
            return self._with_gradient(activation)
        if has_forward_hooks(self):
            return super().__call__(activation)
        return activation

    def _with_gradient(self, activation: Tensor) -> Tensor:
        """Frozen weights build no graph, so a backward hook starts one here."""
        if torch.is_grad_enabled() and not activation.requires_grad:
            activation = activation.detach().requires_grad_()
        # Torch forbids editing in place what a backward hook has seen, as later layers may.
        return super().__call__(activation).clone()
