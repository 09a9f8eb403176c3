"""Taps lead a foreign module's tensors through hook points, for the length of one pass."""

import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import wraps
from typing import Any, Literal

import torch
from einops import rearrange
from torch import Tensor, nn

from workbench.core.errors import InputError, Setting
from workbench.models.points import HookPoint, is_hooked

Sizes = Mapping[str, int]
"""The lengths of a pass's axes: batch, and n_query where the model knows it."""
Side = Literal["input", "output"]
Address = tuple[int | str, ...]
"""The indices and keys that lead to a tensor, in a submodule's output or its (args, kwargs)."""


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


def tensors_in(value: Any) -> dict[Address, Tensor]:
    """Every tensor in nested tuples, lists and dictionaries, in order."""
    if isinstance(value, Tensor):
        return {(): value}
    if not isinstance(value, tuple | list | dict):
        return {}
    found = {}
    for key, entry in value.items() if isinstance(value, dict) else enumerate(value):
        for rest, tensor in tensors_in(entry).items():
            found[(key, *rest)] = tensor
    return found


def _with_tensor(value: Any, address: Address, tensor: Tensor) -> Any:
    if not address:
        return tensor
    key = address[0]
    return _replaced(value, key, _with_tensor(value[key], address[1:], tensor))


def _replaced(container: Any, key: Any, entry: Any) -> Any:
    if isinstance(container, dict):
        return type(container)(**{**container, key: entry})
    entries = [*container[:key], entry, *container[key + 1 :]]
    return container._make(entries) if hasattr(container, "_make") else type(container)(entries)


def watch(submodule: nn.Module, side: Side, see: Callable[[Any], Any], undo: ExitStack) -> None:
    """Until `undo` closes, `see` gets the output or the (args, kwargs), and may return others."""
    if side == "input":
        handle = submodule.register_forward_pre_hook(
            lambda _, arguments, options: see((arguments, options)), with_kwargs=True
        )
    else:
        handle = submodule.register_forward_hook(lambda _, inputs, output: see(output))
    undo.callback(handle.remove)


def with_edit(value: Any, edit: Callable[[Tensor], Tensor], address: Address | None = None) -> Any:
    """`value` with the tensor at `address` edited, or by default its first."""
    tensors = tensors_in(value)
    address = next(iter(tensors), None) if address is None else address
    if address not in tensors:
        raise InputError("A hooked site holds no tensor in this pass.")
    return _with_tensor(value, address, edit(tensors[address]))


def reroute_direct_calls(submodule: nn.Module, undo: ExitStack) -> None:
    """Torch runs no hook on `submodule.forward(h)`, so make that `submodule(h)` for a while."""
    forward, hooks_ran = submodule.forward, False

    def note(*_: Any) -> None:
        nonlocal hooks_ran
        hooks_ran = True

    def rerouted(*arguments: Any, **options: Any) -> Any:
        nonlocal hooks_ran
        if not hooks_ran:
            return submodule(*arguments, **options)
        hooks_ran = False
        return forward(*arguments, **options)

    own = vars(submodule)
    if "forward" in own:
        undo.callback(own.update, forward=forward)
    else:
        undo.callback(own.pop, "forward")
    own["forward"] = wraps(forward)(rerouted)
    undo.callback(submodule.register_forward_pre_hook(note).remove)


@dataclass(frozen=True)
class Call:
    """One of the times that a submodule runs in a pass."""

    index: int = 0
    out_of: int = 1
    address: Address | None = None
    """Which tensor is tapped in that call; by default, the first."""

    def check(self, path: str, count: int) -> None:
        if count not in (0, self.out_of):
            raise InputError(
                f"{path} ran {count} times in this pass, not {self.out_of}. Each call is its own "
                "site: give attach a task on which it runs as often, as ",
                Setting("example"),
            )


ONLY_CALL = Call()


class Tap:
    """Subclasses name a submodule by its path, so that a copy of a model taps its own module."""

    path: str

    @property
    def points(self) -> list[HookPoint]:
        raise NotImplementedError

    def install(self, module: nn.Module, sizes: Sizes, undo: ExitStack) -> Callable[[], None]:
        """Tap the module until `undo` closes. Returns a check to run after the pass."""
        raise NotImplementedError


@dataclass
class TensorTap(Tap):
    """A tensor that enters or leaves a submodule."""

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

        def see(value: Any) -> Any:
            nonlocal count
            count += 1
            if count != self.call.index + 1:
                return value
            return with_edit(value, lambda tensor: self._edit(tensor, sizes), self.call.address)

        watch(module.get_submodule(self.path), self.side, see, undo)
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
