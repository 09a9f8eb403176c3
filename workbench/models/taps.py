"""Taps lead a foreign module's tensors through hook points, for the length of one pass."""

import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

import torch
from einops import rearrange
from torch import Tensor, nn

from workbench.core.errors import InputError
from workbench.models.points import HookPoint, is_hooked

Sizes = Mapping[str, int]
"""The lengths of a pass's axes: batch, and n_query where the model knows it."""
Side = Literal["input", "output"]


@dataclass(frozen=True)
class Layout:
    """Two einops patterns, such as "pos (batch cell) d" and "batch pos cell d"."""

    theirs: str = "..."
    ours: str = "..."

    def shown(self, tensor: Tensor, sizes: Mapping[str, int]) -> Tensor:
        """`sizes` has the lengths that unfold an axis, such as the batch's."""
        if self.theirs == self.ours:
            return tensor
        folded = " ".join(re.findall(r"\((.*?)\)", self.theirs)).split()
        known = {axis: size for axis, size in sizes.items() if axis in folded}
        return rearrange(tensor, f"{self.theirs} -> {self.ours}", **known)

    def restored(self, tensor: Tensor) -> Tensor:
        """A copy, so that a later operation in place cannot rewrite what a hook kept."""
        if self.theirs != self.ours:
            tensor = rearrange(tensor, f"{self.ours} -> {self.theirs}")
        return tensor.clone(memory_format=torch.contiguous_format)


AS_IT_IS = Layout()


def through(point: HookPoint, layout: Layout, tensor: Tensor, sizes: Sizes) -> Tensor:
    if not is_hooked(point):
        return tensor
    return layout.restored(point(layout.shown(tensor, sizes)))


def _with_first_tensor(value: Any, edit: Callable[[Tensor], Tensor]) -> Any:
    """`value` with its first tensor edited, or None if it holds none."""
    if isinstance(value, Tensor):
        return edit(value)
    if not isinstance(value, tuple | list | dict):
        return None
    for key, entry in value.items() if isinstance(value, dict) else enumerate(value):
        if (edited := _with_first_tensor(entry, edit)) is not None:
            return _replaced(value, key, edited)
    return None


def _replaced(container: Any, key: Any, entry: Any) -> Any:
    if isinstance(container, dict):
        return type(container)(**{**container, key: entry})
    entries = [*container[:key], entry, *container[key + 1 :]]
    return container._make(entries) if hasattr(container, "_make") else type(container)(entries)


def intercept(
    submodule: nn.Module, side: Side, edit: Callable[[Tensor], Tensor], name: str, undo: ExitStack
) -> None:
    """Until `undo` closes, pass the first tensor into or out of `submodule` through `edit`."""

    def edited(value: Any) -> Any:
        found = _with_first_tensor(value, edit)
        if found is None:
            raise InputError(f"The {side} of site {name!r} holds no tensor.")
        return found

    if side == "input":
        handle = submodule.register_forward_pre_hook(
            lambda _, arguments, options: edited((arguments, options)), with_kwargs=True
        )
    else:
        handle = submodule.register_forward_hook(lambda _, inputs, output: edited(output))
    undo.callback(handle.remove)


@dataclass(frozen=True)
class Call:
    """One of the times that a submodule runs in a pass."""

    index: int = 0
    out_of: int = 1

    def check(self, path: str, count: int) -> None:
        if count not in (0, self.out_of):
            raise InputError(
                f"{path} ran {count} times in this pass, not {self.out_of}. Each call is its own "
                "site: give attach an example=(x, y, x_query) on which it runs as often."
            )


ONLY_CALL = Call()


class Tap:
    """Subclasses name a submodule by its path, so that a copy of a model taps its own module."""

    @property
    def points(self) -> list[HookPoint]:
        raise NotImplementedError

    def install(self, module: nn.Module, sizes: Sizes, undo: ExitStack) -> Callable[[], None]:
        """Tap the module until `undo` closes. Returns a check to run after the pass."""
        raise NotImplementedError


@dataclass
class TensorTap(Tap):
    """The first tensor that enters or leaves a submodule."""

    path: str
    point: HookPoint
    layout: Layout = AS_IT_IS
    side: Side = "output"
    call: Call = ONLY_CALL

    @property
    def points(self) -> list[HookPoint]:
        return [self.point]

    def _edit(self, tensor: Tensor, sizes: Sizes) -> Tensor:
        return through(self.point, self.layout, tensor, sizes)

    def install(self, module: nn.Module, sizes: Sizes, undo: ExitStack) -> Callable[[], None]:
        count = 0

        def edit(tensor: Tensor) -> Tensor:
            nonlocal count
            count += 1
            return self._edit(tensor, sizes) if count == self.call.index + 1 else tensor

        intercept(module.get_submodule(self.path), self.side, edit, self.path, undo)
        return lambda: self.call.check(self.path, count)


@dataclass
class QueryTap(TensorTap):
    """H: the queries' rows of a stream and, if its rows are cells of a table, their last cell."""

    has_context: bool = True

    def _edit(self, tensor: Tensor, sizes: Sizes) -> Tensor:
        stream = self.layout.shown(tensor, sizes).clone()
        rows = slice(-sizes["n_query"], None) if self.has_context else slice(None)
        last_cell = [-1] * (stream.ndim - 3)
        place: Any = (slice(None), rows, *last_cell)
        stream[place] = self.point(stream[place].clone())
        return self.layout.restored(stream)
