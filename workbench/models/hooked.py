"""TransformerLens's hooks, with short names and no silent misspelling."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor
from transformer_lens import ActivationCache, HookedRootModule

from workbench.support.errors import InputError, unknown

Names = str | Iterable[str] | Callable[[str], bool] | None


class Cache(ActivationCache):
    """Activations by full hook name, or by a short one such as "h"."""

    def __getitem__(self, key: Any) -> Tensor:
        model: Any = self.model
        name = model.hook_name(key) if isinstance(key, str) else None
        if name is None:
            return super().__getitem__(key)
        if name not in self.cache_dict:
            raise unknown("entry of this cache", key, self.cache_dict)
        return self.cache_dict[name]

    def __contains__(self, key: object) -> bool:
        model: Any = self.model
        return model.aliases.get(key, key) in self.cache_dict


class Hooked(HookedRootModule):
    """A module whose hook points can be cached and patched by name."""

    aliases: dict[str, str]

    def untrained_twin(self) -> "Hooked":
        raise NotImplementedError

    def readout(self, x: Any, y: Any, x_query: Any) -> Tensor:
        """The differentiable output that interventions compare."""
        return self(x, y, x_query)

    def ignores_y(self, name: str) -> bool:
        """Whether this hook is known to depend on x alone."""
        return False

    def probed_rows(self, name: str, activation: Tensor, n_query: int) -> Tensor:
        """The part of an activation that probes read."""
        return activation

    def hook_name(self, name: str) -> str:
        """The full name of a hook; raises, listing the valid names, if there is none."""
        full = self.aliases.get(name, name)
        if full.removesuffix("_grad") not in self.hook_dict:
            raise unknown("hook", name, [*self.aliases, *self.hook_dict])
        return full

    def _select(self, names: Names) -> list[str]:
        if names is None:
            return list(self.hook_dict)
        if callable(names):
            chosen = [name for name in self.hook_dict if names(name)]
        else:
            chosen = [self.hook_name(n) for n in ([names] if isinstance(names, str) else names)]
        if not chosen:
            raise InputError(f"The filter matches no hook. Valid: {', '.join(self.hook_dict)}.")
        return chosen

    def _enable_hook(self, name: Any, hook: Any, dir: Any) -> None:
        for full in self._select(name):
            super()._enable_hook(full, hook, dir)

    def remove_all_hook_fns(
        self, direction: Any = "both", including_permanent: bool = False, level: int | None = None
    ) -> None:
        # Visiting only the points in use saves a tenth of a small forward pass.
        for point in self.hook_points():
            if point.fwd_hooks or point.bwd_hooks:
                point.remove_hooks(direction, including_permanent, level)

    def add_hook(self, name: Any, hook: Any, *args: Any, **kwargs: Any) -> None:
        for full in self._select(name):
            super().add_hook(full, hook, *args, **kwargs)

    def add_caching_hooks(self, names_filter: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().add_caching_hooks(self._select(names_filter), *args, **kwargs)

    def run_with_cache(
        self, *inputs: Any, names_filter: Any = None, **options: Any
    ) -> tuple[Any, Cache]:
        """The output, and the activations at `names_filter` (by default, at every hook)."""
        chosen = self._select(names_filter)
        out, entries = super().run_with_cache(*inputs, names_filter=chosen, **options)
        return out, Cache(entries, self, has_batch_dim=not options.get("remove_batch_dim"))
