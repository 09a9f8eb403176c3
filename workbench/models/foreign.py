"""Somebody else's module behind the model interface. `attach` and the adapters build on it."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from threading import RLock
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from workbench.core.arrays import Array, as_finite
from workbench.core.errors import InputError, MissingPart
from workbench.models.attention_taps import Heads
from workbench.models.hooked import Hooked
from workbench.models.pfn.steps import MIN_POINTS, whole_steps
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

_UNEVENNESS = 0.1
"""How far a step may differ from the mean one, as a share of it: months differ by 8%."""


def _is_compiled(part: nn.Module) -> bool:
    return "_orig_mod" in part._modules or part._compiled_call_impl is not None


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Afterwards each part is in its own mode again, even one that switched itself.

    A compiled part runs uncompiled: it would miss hooks, or compile anew for each.
    """
    modes = [(part, part.training) for part in module.modules()]
    is_compiled = any(_is_compiled(part) for part, _ in modes)
    try:
        for part, is_training in modes:
            if is_training:
                part.training = False
        with torch.compiler.set_stance("force_eager") if is_compiled else nullcontext():
            yield
    finally:
        for part, is_training in modes:
            if part.training != is_training:
                part.training = is_training


def _is_even(x: Tensor) -> bool:
    gaps = x.diff(dim=1)
    step = gaps.mean(1, keepdim=True)
    return bool(((gaps - step).abs() < _UNEVENNESS * step).all())


def even_step(x: Tensor) -> Tensor:
    """[batch, 1], of ascending x, [batch, points]."""
    if not _is_even(x):
        raise MissingPart("This model forecasts a series: it needs evenly spaced x, in order.")
    return x.diff(dim=1).mean(1, keepdim=True)


def with_gaps_as_nan(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Ascending x that skips some steps, made even. The series end together."""
    if _is_even(x) or x.shape[1] < MIN_POINTS:
        even_step(x)
        return x, y
    steps, size = whole_steps(x)
    n_steps = int(steps.max()) + 1
    places = (steps + n_steps - 1 - steps[:, -1:]).to(y.device)
    even = x[:, -1:] + size * torch.arange(1 - n_steps, 1).to(x)
    return even, y.new_full((len(y), n_steps), torch.nan).scatter(1, places, y)


def steps_ahead(x: Tensor, x_query: Tensor, max_steps: int) -> Tensor:
    """How far each query lies after ascending x: [batch, n_query], 0 for the next step."""
    ahead = (x_query - x[:, -1:]) / even_step(x)
    steps = ahead.round()
    is_off = (ahead - steps).abs() > 2 * _UNEVENNESS
    if (is_off | (steps < 1) | (steps > max_steps)).any():
        raise MissingPart(
            f"This model has no prediction at those x. It forecasts 1 to {max_steps} whole steps "
            "after the context, such as model.forecast_points(x)."
        )
    return steps.long() - 1


class Foreign(Hooked):
    """The module is never changed: it is tapped only during a pass, and only where hooked."""

    horizon: int = 0
    """Of a forecaster: the steps that one pass predicts."""
    max_classes: int = 0
    """Of a classifier: how many its output has room for."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.training = False  # of this wrapper alone
        self.module = module
        self.points = nn.ModuleList()
        self.taps: list[Tap] = []
        self._rows: dict[str, RowKind] = {}

    @property
    def lock(self) -> RLock:
        """The module's, since several models may be attached to one."""
        return lock_of(self.module)

    @property
    def classifies(self) -> bool:  # type: ignore[override]
        return self.max_classes > 0

    def _require_room_for(self, n_classes: int) -> None:
        if n_classes and not self.classifies:
            raise MissingPart("This model has no classes: it predicts a number.")
        if n_classes > self.max_classes:
            raise InputError(f"y has {n_classes} classes; this model takes {self.max_classes}.")

    def rows(self, name: str) -> RowKind:
        return self._rows[self.hook_name(name).removesuffix("_grad")]

    def forecast_points(self, x: Any) -> Array:
        if not self.is_forecaster:
            return super().forecast_points(x)
        ordered = np.sort(as_finite(x, "x").ravel())
        step = even_step(torch.from_numpy(ordered)[None]).item()
        return ordered[-1] + step * np.arange(1, self.horizon + 1)

    @torch.no_grad()
    def _with_last_stream_of(self, y: Any, base: Any, x: Any, x_query: Any) -> Any:
        """The output for `base`, if the last layer gave what it gives for `y`."""
        last = self.hook_at("resid_post", -1)
        stream = self.run_with_cache(x, y, x_query, names_filter=last)[1][last]
        with self.hooks([(last, lambda activation, hook: stream)]):
            return self(x, base, x_query)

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
        self.hook_dict[name] = point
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

    def _taps_for(self, sizes: Sizes) -> Sequence[Tap]:
        return self.taps

    @contextmanager
    def _tapped(self, sizes: Sizes) -> Iterator[None]:
        """One pass, in evaluation mode."""
        with self.lock, ExitStack() as undo, evaluating(self.module):
            wanted = [tap for tap in self._taps_for(sizes) if is_hooked(*tap.points)]
            checks = [tap.install(self.module, sizes, undo) for tap in wanted]
            yield
        for check in checks:
            check()
