"""Hooks by name, with the methods and arguments that users know from TransformerLens.

That package is not imported, since it takes over a second to load its tools for language models.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import RLock
from typing import Any, Self

import torch
from torch import Tensor, nn

from workbench.core.errors import InputError, MissingPart, unknown
from workbench.core.threads import one_thread
from workbench.models.cache import EVERY, Cache, Index, as_index, indexed, without_batch
from workbench.models.points import (
    AddedHook,
    Direction,
    Directions,
    Hook,
    HookPoint,
    has_edited_part,
    lock_of,
)
from workbench.models.sites import RowKind, row_axis

Names = str | Iterable[str] | Callable[[str], bool] | None
Hooks = Iterable[tuple[Names, Hook]]


class NamedHooks(nn.Module):
    """A module whose hook points can be cached and patched by name."""

    def __init__(self) -> None:
        super().__init__()
        self.hook_dict: dict[str, HookPoint] = {}
        self.aliases: dict[str, str] = {}
        self.context_level = 0

    def setup(self) -> None:
        """Name each hook point by its path. A subclass calls this once it has all its parts."""
        parts = self.named_modules()
        self.hook_dict = {name: part for name, part in parts if isinstance(part, HookPoint)}
        for name, point in self.hook_dict.items():
            point.name = name

    def hook_points(self) -> Iterable[HookPoint]:
        """Every hook point. `hook_dict` has them by name."""
        return self.hook_dict.values()

    @property
    def lock(self) -> RLock:
        """Hooks are shared state, so threads take turns: a pass holds this, and so does `hooks`."""
        return lock_of(self)

    @property
    def is_edited(self) -> bool:
        """Whether a hook or a replaced method may do anything at all, on any task.

        No shortcut may then stand in for the model's own pass, and no stored result either.
        """
        with self.lock:  # another thread's hooks are no edit
            return has_edited_part(self)

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if torch.is_grad_enabled() and torch.is_inference_mode_enabled():
            raise InputError(
                "This needs gradients, and there are none inside torch.inference_mode(). "
                "Call it outside, or under torch.no_grad()."
            )
        with self.lock:
            return super().__call__(*inputs, **options)

    def rows(self, name: str) -> RowKind:
        raise NotImplementedError

    def output_readout(self, out: Any) -> Tensor:
        """The part of an output that interventions compare and `incl_bwd` differentiates."""
        return out

    def has_hook(self, name: str) -> bool:
        """Whether `name` is a hook's full or short name."""
        return self.aliases.get(name, name) in self.hook_dict

    def hook_name(self, name: str) -> str:
        """The full name of a hook; raises, listing the valid names, if there is none."""
        if self.has_hook(name):
            return self.aliases.get(name, name)
        if self.has_hook(name.removesuffix("_grad")):
            return self.hook_name(name.removesuffix("_grad")) + "_grad"
        raise unknown("hook", name, dict.fromkeys([*self.aliases, *self.hook_dict]))

    def _named(self, name: str) -> list[str]:
        """The hooks that one name stands for."""
        if name.endswith("_grad") and not self.has_hook(name):
            raise InputError(f"{name} is a gradient: name the hook itself, with incl_bwd=True.")
        return [self.hook_name(name)]

    def _select(self, names: Names) -> list[str]:
        if names is None:
            return list(self.hook_dict)
        if callable(names):
            chosen = [name for name in self.hook_dict if names(name)]
        else:
            listed = [names] if isinstance(names, str) else names
            chosen = [full for name in listed for full in self._named(name)]
        if not chosen:
            raise InputError(f"The filter matches no hook. Valid: {', '.join(self.hook_dict)}.")
        return list(dict.fromkeys(chosen))

    def add_hook(
        self,
        name: Names,
        hook: Hook,
        dir: Direction = "fwd",
        is_permanent: bool = False,
        level: int | None = None,
        prepend: bool = False,
    ) -> None:
        """Call `hook(activation, hook=point)` in every pass, until `reset_hooks`.

        What it returns replaces the activation, or with `dir="bwd"` its gradient. `name` is a full
        or a short name, a list of them, or a function that picks full names.
        """
        for full in self._select(name):
            self.hook_dict[full].add_hook(hook, dir, is_permanent, level, prepend)

    def _add_hooks(self, forward: Hooks, backward: Hooks, level: int | None = None) -> None:
        for name, hook in forward:
            self.add_hook(name, hook, "fwd", level=level)
        for name, hook in backward:
            self.add_hook(name, hook, "bwd", level=level)

    def add_perma_hook(self, name: Names, hook: Hook, dir: Direction = "fwd") -> None:
        """As `add_hook`, but only `reset_hooks(including_permanent=True)` removes it."""
        self.add_hook(name, hook, dir, is_permanent=True)

    def list_hooks(
        self, name_filter: Names = None, dir: Directions = "both", including_permanent: bool = True
    ) -> dict[str, list[AddedHook]]:
        """The hooks that have been added, for each point that has any."""
        points = (self.hook_dict[name] for name in self._select(name_filter))
        found = {point.name: point.added_hooks(dir, including_permanent) for point in points}
        return {name: hooks for name, hooks in found.items() if hooks}

    def remove_all_hook_fns(
        self,
        direction: Directions = "both",
        including_permanent: bool = False,
        level: int | None = None,
    ) -> None:
        """Remove the hooks, and keep each point's `ctx`."""
        for point in self.hook_points():
            if point.added:  # a call for every point would cost a tenth of a small pass
                point.remove_hooks(direction, including_permanent, level)

    def reset_hooks(
        self,
        clear_contexts: bool = True,
        direction: Directions = "both",
        including_permanent: bool = False,
        level: int | None = None,
    ) -> None:
        """Remove the hooks, and empty each point's `ctx`."""
        self.remove_all_hook_fns(direction, including_permanent, level)
        if clear_contexts:
            for point in self.hook_points():
                point.ctx = {}

    @contextmanager
    def hooks(
        self,
        fwd_hooks: Hooks = (),
        bwd_hooks: Hooks = (),
        reset_hooks_end: bool = True,
        clear_contexts: bool = False,
    ) -> Iterator[Self]:
        """Add these (name, hook) pairs for the length of a `with` block, however it ends.

        Other threads wait for the model until then.
        """
        with self.lock:
            self.context_level += 1
            try:
                self._add_hooks(fwd_hooks, bwd_hooks, self.context_level)
                yield self
            finally:
                if reset_hooks_end:
                    self.reset_hooks(clear_contexts, level=self.context_level)
                self.context_level -= 1

    def run_with_hooks(
        self,
        *inputs: Any,
        fwd_hooks: Hooks = (),
        bwd_hooks: Hooks = (),
        reset_hooks_end: bool = True,
        clear_contexts: bool = False,
        **options: Any,
    ) -> Any:
        """The output of one pass with these (name, hook) pairs."""
        with self.hooks(fwd_hooks, bwd_hooks, reset_hooks_end, clear_contexts):
            return self(*inputs, **options)

    def _sliced(self, name: str, activation: Tensor, positions: Index) -> Tensor:
        """Frequencies and inputs are no positions, so their rows all stay."""
        if positions is EVERY or self.rows(name) in ("frequencies", "inputs"):
            return activation
        if activation.ndim < 3 and self.rows(name) == "other":
            raise MissingPart(f"{name} has no positions to slice; leave it out of names_filter.")
        return indexed(activation, positions, row_axis(name))

    def get_caching_hooks(
        self,
        names_filter: Any = None,
        incl_bwd: bool = False,
        device: Any = None,
        remove_batch_dim: bool = False,
        cache: dict[str, Tensor] | None = None,
        pos_slice: Any = None,
    ) -> tuple[dict[str, Tensor], list[Any], list[Any]]:
        """A dictionary, and the forward and backward hooks that fill it."""
        entries = {} if cache is None else cache
        chosen, positions = self._select(names_filter), as_index(pos_slice, keeps_axis=True)

        def save(activation: Tensor, hook: HookPoint, suffix: str = "") -> None:
            kept = self._sliced(hook.name, activation.detach().to(device), positions)
            entries[hook.name + suffix] = without_batch(kept) if remove_batch_dim else kept

        forward = [(name, save) for name in chosen]
        backward = [(name, partial(save, suffix="_grad")) for name in chosen if incl_bwd]
        return entries, forward, backward

    def add_caching_hooks(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Add the hooks of `get_caching_hooks`, and return the dictionary that each pass fills."""
        entries, forward, backward = self.get_caching_hooks(*args, **kwargs)
        self._add_hooks(forward, backward)
        return entries

    @one_thread()
    def run_with_cache(
        self,
        *inputs: Any,
        names_filter: Any = None,
        device: Any = None,
        remove_batch_dim: bool = False,
        incl_bwd: bool = False,
        reset_hooks_end: bool = True,
        clear_contexts: bool = False,
        pos_slice: Any = None,
        metric: Callable[[Any], Tensor] | None = None,
        **options: Any,
    ) -> tuple[Any, Cache]:
        """The output, and the activations at `names_filter` (by default, at every hook).

        `incl_bwd` adds NAME_grad: the gradient of the sum of `metric(output)`, which by default is
        the predictive mean of standardised y.
        """
        entries, forward, backward = self.get_caching_hooks(
            names_filter, incl_bwd, device, remove_batch_dim, pos_slice=pos_slice
        )
        with (
            self.hooks(forward, backward, reset_hooks_end, clear_contexts),
            torch.set_grad_enabled(incl_bwd or torch.is_grad_enabled()),
        ):
            out = self(*inputs, **options)
            if incl_bwd:
                total = (metric or self.output_readout)(out).sum()
                if not total.requires_grad:
                    raise InputError("The output does not depend on any of the cached hooks.")
                total.backward()
        return out, Cache(entries, self, not remove_batch_dim, as_index(pos_slice))
