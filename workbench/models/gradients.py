"""Gradients through a module that was written to give none."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.overrides import TorchFunctionMode
from torch.utils import checkpoint

from workbench.core.errors import MissingPart
from workbench.models.assumptions import numbers, rounding_of
from workbench.models.foreign import Foreign
from workbench.models.taps import tensors_in
from workbench.models.tracing import Task

_SLOPE_TOLERANCE = 0.05


@contextmanager
def frozen(module: nn.Module) -> Iterator[None]:
    """A graph that is built meanwhile leaves no gradient on the weights."""
    trainable = [w for w in module.parameters() if w.requires_grad and not w.is_inference()]
    try:
        for weight in trainable:
            weight.requires_grad_(False)
        yield
    finally:
        for weight in trainable:
            weight.requires_grad_(True)


def _obstacle(func: Any) -> str | None:
    """What stands between this operation and its gradient."""
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    if torch.is_inference_mode_enabled():
        return "torch.inference_mode()"
    if checkpoint.__name__ in callers:
        return f"gradient checkpointing with use_reentrant={not torch.is_grad_enabled()}"
    if not torch.is_grad_enabled():
        return "torch.no_grad()"
    if func in (Tensor.detach, torch.detach, Tensor.data.__get__):  # type: ignore[attr-defined]
        return "detach()"
    return None


class NoteObstacles(TorchFunctionMode):
    """Watches a pass that began with gradients on."""

    def __init__(self) -> None:
        super().__init__()
        self.found: set[str] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if obstacle := _obstacle(func):
            self.found.add(obstacle)
        return func(*args, **(kwargs or {}))


class KeepGraph(TorchFunctionMode):
    """Each operation records its gradient and keeps what that needs.

    This undoes `no_grad` and gradient checkpointing, whose second pass would run without the
    hooks. Where that is not enough, `fault` says why, and the first use of a gradient raises it.
    """

    def __init__(self, fault: str = "") -> None:
        super().__init__()
        self.fault = fault

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.fault and any(part.requires_grad for part in tensors_in((args, kwargs)).values()):
            raise MissingPart(self.fault)
        with torch.enable_grad(), saved_tensors_hooks(Tensor.detach, lambda saved: saved):
            return func(*args, **(kwargs or {}))


def _slope_is_right(output_at: Callable[[Tensor], Any], start: Tensor, rounding: float) -> bool:
    """Whether the gradient at `start`, towards another task's, is the finite difference."""
    direction = start.roll(1, 0) - start
    if not direction.any():
        direction = start.abs().mean() * torch.randn(start.shape).to(start)
    step = rounding ** (1 / 3) * direction
    with torch.no_grad():
        ahead, behind = numbers(output_at(start + step)), numbers(output_at(start - step))
    change = (ahead - behind) / 2
    point = start.clone().requires_grad_()
    try:
        (gradient,) = torch.autograd.grad(numbers(output_at(point)) @ change, point)
    except RuntimeError:  # torch's ways of saying that there is no graph
        return not change.any()
    slope, expected = (gradient.float() * step.float()).sum().cpu(), change @ change
    noise = rounding * ahead.norm() * change.norm()
    return bool((slope - expected).abs() <= _SLOPE_TOLERANCE * expected + noise)


def gradient_faults(model: Foreign, tasks: Task, obstacles: set[str]) -> dict[str, str]:
    """Why "gradients" at the hooks, or "gradients of y", are wrong even under `KeepGraph`."""
    x, y, x_query = tasks
    names = [name for name in model.hook_dict if name.endswith("hook_z")]
    names = [model.hook_at("resid_pre", 0), *names] if model.n_layers else list(model.hook_dict)
    with torch.no_grad():
        out, cache = model.run_with_cache(*tasks, names_filter=names)
    rounding = rounding_of(model, out)

    def output_with(name: str, activation: Tensor) -> Any:
        with model.hooks([(name, lambda _, hook: activation.clone())]):
            return model(*tasks)

    cause = f"because it uses {' and '.join(sorted(obstacles))}. Patching and probes need none."
    for name, start in cache.items():
        is_continuous = start.is_floating_point()
        if is_continuous and not _slope_is_right(partial(output_with, name), start, rounding):
            fault = f"This model has no right gradients, {cause}"
            return {"gradients": fault, "gradients of y": fault}
    if model.regresses and not _slope_is_right(
        lambda values: model(x, values, x_query), y, rounding
    ):
        return {"gradients of y": f"This model has no right gradients of y, {cause}"}
    return {}
