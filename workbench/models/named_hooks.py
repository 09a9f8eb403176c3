"""TransformerLens's hooks, with short names and no silent misspelling."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import RLock
from typing import Any

import torch
from torch import Tensor
from transformer_lens import HookedRootModule
from transformer_lens.hook_points import HookPoint
from transformer_lens.utilities import Slice

from workbench.core.errors import InputError, MissingPart, unknown
from workbench.core.threads import one_thread
from workbench.models.cache import Cache, without_batch
from workbench.models.points import has_edited_part, lock_of
from workbench.models.sites import RowKind, row_axis

Names = str | Iterable[str] | Callable[[str], bool] | None


class NamedHooks(HookedRootModule):
    """A module whose hook points can be cached and patched by name."""

    aliases: dict[str, str]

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

    @contextmanager
    def hooks(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        """As in TransformerLens. Other threads wait for the model until the block ends."""
        with self.lock, super().hooks(*args, **kwargs):
            yield self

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

    def _enable_hook(self, name: Any, hook: Any, dir: Any) -> None:
        for full in self._select(name):
            super()._enable_hook(full, hook, dir)

    def remove_all_hook_fns(
        self, direction: Any = "both", including_permanent: bool = False, level: int | None = None
    ) -> None:
        """As in TransformerLens."""
        # Visiting only the points in use saves a tenth of a small forward pass.
        for point in self.hook_points():
            if point.fwd_hooks or point.bwd_hooks:
                point.remove_hooks(direction, including_permanent, level)

    def add_hook(self, name: Any, hook: Any, *args: Any, **kwargs: Any) -> None:
        """As in TransformerLens; `name` may be short, and a misspelt one is an error."""
        for full in self._select(name):
            super().add_hook(full, hook, *args, **kwargs)

    def list_hooks(self, name_filter: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in TransformerLens, with the names that `add_hook` takes."""
        return super().list_hooks(self._select(name_filter), *args, **kwargs)

    def _sliced(self, name: str, activation: Tensor, positions: Slice) -> Tensor:
        """Frequencies and inputs are no positions, so their rows all stay."""
        if positions.mode == "identity" or self.rows(name) in ("frequencies", "inputs"):
            return activation
        if activation.ndim < 3 and self.rows(name) == "other":
            raise MissingPart(f"{name} has no positions to slice; leave it out of names_filter.")
        return positions.apply(activation, row_axis(name))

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
        chosen, positions = self._select(names_filter), Slice.unwrap(pos_slice)

        def save(activation: Tensor, hook: HookPoint, suffix: str = "") -> None:
            name = str(hook.name)
            kept = self._sliced(name, activation.detach().to(device), positions)
            entries[name + suffix] = without_batch(kept) if remove_batch_dim else kept

        self.is_caching = True
        forward = [(name, save) for name in chosen]
        backward = [(name, partial(save, suffix="_grad")) for name in chosen if incl_bwd]
        return entries, forward, backward

    def add_caching_hooks(self, names_filter: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in TransformerLens, with the names that `add_hook` takes."""
        return super().add_caching_hooks(self._select(names_filter), *args, **kwargs)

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
        return out, Cache(entries, self, not remove_batch_dim, Slice.unwrap(pos_slice))
