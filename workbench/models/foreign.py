"""Somebody else's module behind the model interface. `attach` and the adapters build on it."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import RLock
from typing import Self

import torch
from torch import Tensor, nn

from workbench.models.attention_taps import Heads
from workbench.models.hooked import Hooked
from workbench.models.points import HookPoint, is_hooked, lock_of
from workbench.models.sites import RowKind, layer_hook
from workbench.models.taps import (
    AS_IT_IS,
    ONLY_CALL,
    Call,
    Layout,
    QueryTap,
    Side,
    Sizes,
    Tap,
    TensorTap,
)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    with ExitStack() as undo:
        for part in module.modules():
            if part.training:
                undo.callback(setattr, part, "training", True)
                part.training = False
        yield


class Foreign(Hooked):
    """The module is never changed: it is tapped only during a pass, and only where hooked."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.points = nn.ModuleList()
        self.taps: list[Tap] = []
        self.aliases = {}
        self.hook_dict = {}
        self.mod_dict = {}
        self._rows: dict[str, RowKind] = {}

    @property
    def lock(self) -> RLock:
        """The module's, since several models may be attached to one."""
        return lock_of(self.module)

    def rows(self, name: str) -> RowKind:
        return self._rows[self.hook_name(name).removesuffix("_grad")]

    def _a_weight(self) -> Tensor:
        """Any tensor of the module's type, on its device."""
        return next(self.module.parameters(), torch.empty(0))

    def _around(self, module: nn.Module) -> Self:
        """The same sites on another copy of the module, with no hook attached."""
        with self.lock:
            other = copy.deepcopy(self, {id(self.module): module})
        other.context_level = 0
        other.reset_hooks(including_permanent=True)
        return other

    def _point(self, name: str, rows: RowKind) -> HookPoint:
        point = HookPoint()
        point.name = name
        self.points.append(point)
        self.hook_dict[name] = self.mod_dict[name] = point
        self._rows[name] = rows
        return point

    def _tap(
        self,
        name: str,
        path: str,
        rows: RowKind,
        layout: Layout = AS_IT_IS,
        side: Side = "output",
        call: Call = ONLY_CALL,
    ) -> None:
        self.taps.append(TensorTap(path, self._point(name, rows), layout, side, call))

    def _tap_h(
        self,
        layer: int,
        path: str,
        rows: RowKind,
        layout: Layout = AS_IT_IS,
        call: Call = ONLY_CALL,
    ) -> None:
        """H of a layer whose output, at `path`, has these rows."""
        name = layer_hook("h", layer)
        has_context = rows == "points"
        point = self._point(name, "queries" if has_context else rows)
        self.taps.append(QueryTap(path, point, layout, "output", call, has_context))
        self.aliases["h"] = name

    def _tap_stream(self, layer: int, path: str, rows: RowKind, layout: Layout = AS_IT_IS) -> None:
        """The stream as it enters and leaves the block at `path`."""
        self._tap(layer_hook("resid_pre", layer), path, rows, layout, "input")
        self._tap(layer_hook("resid_post", layer), path, rows, layout)
        self._tap_h(layer, path, rows, layout)

    def _heads(
        self, name: str, rows: RowKind, key_rows: RowKind, fold: str = "batch", along: str = "pos"
    ) -> Heads:
        """The hook points of an attention, such as "blocks.0.attn"; see `Heads`."""
        points = {
            site: self._point(f"{name}.hook_{site}", key_rows if site in ("k", "v") else rows)
            for site in ("q", "k", "v", "attn_scores", "pattern", "z")
        }
        return Heads(**points, fold=fold, along=along)

    @contextmanager
    def _tapped(self, sizes: Sizes) -> Iterator[None]:
        """One pass, in evaluation mode."""
        with self.lock, ExitStack() as undo, evaluating(self.module):
            wanted = [tap for tap in self.taps if is_hooked(*tap.points)]
            checks = [tap.install(self.module, sizes, undo) for tap in wanted]
            yield
        for check in checks:
            check()
