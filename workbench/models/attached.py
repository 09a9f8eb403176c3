"""Hook points for a PyTorch model that has none."""

import copy
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint

from probes.seeding import seeded
from workbench.models.hooked import Hooked
from workbench.support.errors import InputError, unknown

Call = Callable[..., Tensor]


class Attached(Hooked):
    """A user's module, with a hook point on the output of each chosen submodule.

    The module is not changed: its submodules carry hooks only for the length of a call.
    """

    def __init__(self, module: nn.Module, sites: Mapping[str, str], call: Call | None) -> None:
        super().__init__()
        paths = [path for path, _ in module.named_modules() if path]
        for path in sites.values():
            if path not in paths:
                raise unknown("submodule", path, paths)
        self.module, self._call = module, call
        self.aliases = dict(sites)
        self.points = nn.ModuleList(HookPoint() for _ in set(sites.values()))
        self.hook_dict = dict(zip(dict.fromkeys(sites.values()), self.points, strict=True))  # type: ignore[arg-type]
        self.mod_dict = dict(self.hook_dict)
        for path, point in self.hook_dict.items():
            point.name = path

    def forward(self, *inputs: Any) -> Any:
        """Call the module in evaluation mode; NumPy inputs become tensors of its type."""
        like = next(self.module.parameters(), torch.empty(0))
        tensors = [like.new_tensor(v) if isinstance(v, np.ndarray) else v for v in inputs]
        with ExitStack() as undo:
            for part in self.module.modules():
                undo.callback(setattr, part, "training", part.training)
                part.training = False
            for path, point in self.hook_dict.items():
                submodule = self.module.get_submodule(path)
                undo.callback(submodule.register_forward_hook(partial(_route, point)).remove)
            return self._call(self.module, *tensors) if self._call else self.module(*tensors)

    def untrained_twin(self) -> "Attached":
        """A copy with every layer's `reset_parameters` applied."""
        twin = copy.deepcopy(self.module)
        with seeded(0):
            for part in twin.modules():
                for method in ("reset_parameters", "_reset_parameters"):
                    if callable(reset := getattr(part, method, None)):
                        reset()
        return Attached(twin, self.aliases, self._call)


def _route(point: HookPoint, module: nn.Module, inputs: Any, output: Any) -> Any:
    # The copy keeps a later in-place operation from rewriting a cached activation.
    if isinstance(output, Tensor):
        return point(output).clone()
    if isinstance(output, tuple) and isinstance(output[0], Tensor):
        return (point(output[0]).clone(), *output[1:])
    raise InputError(f"Site {point.name!r} outputs {type(output).__name__}, not a tensor.")


def attach(
    module: nn.Module, sites: Iterable[str] | Mapping[str, str], call: Call | None = None
) -> Attached:
    """Give `module` caches, probes and patching at `sites`: submodule paths, or names for them.

    Experiments call `module(x, y, x_query)` on [batch, points] tensors; for another signature
    pass `call(module, x, y, x_query)`. A site's output must be batch first.
    """
    named = sites if isinstance(sites, Mapping) else {path: path for path in _listed(sites)}
    if not named:
        raise InputError("attach needs at least one site.")
    return Attached(module, named, call)


def _listed(sites: Iterable[str]) -> Iterable[str]:
    return [sites] if isinstance(sites, str) else sites
