"""Any model by name: shipped, a folder, registered, or another package's.

Whatever takes a model's name from a user calls `load` or `as_model` here. (`checkpoints.load` opens
only our own networks, for the experiments that need one.) To use a model in another
process, send that process `loader(name)`: a worker has not run the user's registration.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, overload

import torch
from torch import nn

from probes.seeding import seeded
from workbench.core.errors import InputError, unknown
from workbench.core.memo import memoised
from workbench.models import checkpoints
from workbench.models.attached import attach
from workbench.models.hooked import Hooked

Factory = Callable[[], nn.Module]
Model = Hooked | str | Path
"""What every analysis accepts: a model, or a name for `load`."""
Device = str | torch.device | None
FAMILIES = ("chronos", "pfns", "tabicl", "tabpfn")
"""Each is a file in `adapters/` with a `load(location)`, and a model is named FAMILY:LOCATION."""
_FACTORIES: dict[str, Factory] = {}


@overload
def register_model(name: str) -> Callable[[Factory], Factory]: ...
@overload
def register_model(name: str, factory: Factory) -> Factory: ...
def register_model(name: str, factory: Factory | None = None) -> Any:
    """Let `name` stand for `factory()` wherever a model is named. It also serves as a decorator.

    The factory returns what `attach` or `load` does, or a plain module for `attach(module)`.
    """
    if not isinstance(name, str) or not name:
        raise InputError("register_model takes a name first, and then a function.")
    if name in checkpoints.shipped("model") or family_of(name):
        raise InputError(f"{name!r} already names a model; choose another name.")
    if factory is None:
        return lambda decorated: register_model(name, decorated)
    if isinstance(factory, nn.Module) or not callable(factory):
        raise InputError("register_model takes a function that makes the model: lambda: model.")
    _FACTORIES[name] = factory
    return factory


def registered_models() -> list[str]:
    return list(_FACTORIES)


def family_of(name: str | Path) -> str | None:
    family, colon, _ = str(name).partition(":")
    return family if colon and family in FAMILIES else None


@dataclass(frozen=True)
class Loader:
    """Call it to get the model. It carries a registered factory with it, so joblib and Dask can
    send it to a worker.
    """

    name: str | Path
    factory: Factory | None = None

    def __call__(self, device: Device = None) -> Hooked:
        if self.factory:
            return self._made(self.factory).to(checkpoints.resolve_device(device))
        if family := family_of(self.name):
            adapter = import_module(f"workbench.models.adapters.{family}")
            model = adapter.load(str(self.name).partition(":")[2])
            return model.to(checkpoints.resolve_device(device))
        return checkpoints.load(self.name, device)

    def _made(self, factory: Factory) -> Hooked:
        with seeded(0):  # whatever the factory leaves random is then alike in every process
            model = factory()
        if not isinstance(model, nn.Module):
            raise InputError(
                f"The factory of {self.name!r} returned {type(model).__name__}, not a model."
            )
        return model if isinstance(model, Hooked) else attach(model)


def loader(name: str | Path) -> Loader:
    """Raises at once for a name that is neither known nor a folder."""
    if not isinstance(name, str | Path):
        raise InputError(f"A model's name is text or a path, not {type(name).__name__}.")
    if isinstance(name, str) and name in _FACTORIES:
        return Loader(name, _FACTORIES[name])
    if not family_of(name) and not checkpoints.find(name, "model"):
        families = [f"{family}:…" for family in FAMILIES]
        known = [*checkpoints.shipped("model"), *_FACTORIES, *families]
        raise unknown("model or folder", str(name), known)
    return Loader(name)


def load(name: str | Path = "dva", device: Device = None) -> Hooked:
    """A model by shipped or registered name, a checkpoint folder, FOLDER@STEP for a snapshot, or
    FAMILY:LOCATION for another package's, such as "chronos:amazon/chronos-bolt-tiny".
    """
    return loader(name)(device)


@memoised(size=16)
def _loaded(source: Loader) -> Hooked:
    return source()


def loaded(name: str | Path) -> Hooked:
    """`load`, remembered: one model that a server's threads share, and must leave as it is."""
    return _loaded(loader(name))


def as_model(model: Model, device: Device = None) -> Hooked:
    if isinstance(model, Hooked):
        return model
    if isinstance(model, nn.Module):
        raise InputError("This module has no hook points; pass workbench.attach(module) instead.")
    return load(model, device)
