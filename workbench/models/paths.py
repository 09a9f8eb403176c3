"""Naming a tensor inside a module: "encoder.layers.*.norm#1:input"."""

import re
from dataclasses import dataclass, replace

from torch import nn

from workbench.core.errors import InputError, Setting, unknown
from workbench.models.taps import Side

CALL_MARK, _INPUT_MARK = "#", ":input"


@dataclass(frozen=True)
class Spot:
    """What enters or leaves a submodule, in one of its calls if it has several."""

    path: str
    side: Side = "output"
    call: int | None = None

    def __str__(self) -> str:
        call = "" if self.call is None else f"{CALL_MARK}{self.call}"
        return self.path + call + (_INPUT_MARK if self.side == "input" else "")

    @property
    def place(self) -> tuple[str, Side]:
        return self.path, self.side

    def entering(self) -> "Spot":
        return replace(self, side="input")

    def each_call(self, n_calls: int) -> list["Spot"]:
        return [replace(self, call=index) for index in range(n_calls)]

    def call_among(self, n_calls: int) -> int:
        if (self.call or 0) >= n_calls:
            raise InputError(f"There is no {self}: it runs {n_calls} time(s), counted from 0.")
        return self.call or 0


def _paths(module: nn.Module) -> list[str]:
    return [path for path, _ in module.named_modules() if path]


def _parsed(text: str) -> Spot:
    side: Side = "input" if text.endswith(_INPUT_MARK) else "output"
    path, _, call = text.removesuffix(_INPUT_MARK).partition(CALL_MARK)
    if call and not call.isdecimal():
        raise InputError(f"In {text!r}, {CALL_MARK} must be followed by the number of a call.")
    return Spot(path, side, int(call) if call else None)


def spot_at(module: nn.Module, text: str) -> Spot:
    spot = _parsed(text)
    if spot.path not in _paths(module):
        raise unknown("submodule", spot.path, _paths(module))
    return spot


def layer_spots(module: nn.Module, text: str) -> list[Spot]:
    """The spots that match a path in which `*` is any number."""
    spot = _parsed(text.replace(f"{CALL_MARK}*", ""))
    pattern = re.escape(spot.path).replace(r"\*", r"\d+")
    found = [replace(spot, path=path) for path in _paths(module) if re.fullmatch(pattern, path)]
    if not found:
        raise unknown("submodule", spot.path, _paths(module))
    return found


def _is_list_of_blocks(part: nn.Module) -> bool:
    kinds = {type(child) for child in part.children()}
    return isinstance(part, nn.ModuleList | nn.Sequential) and len(kinds) == 1


def _size(part: nn.Module) -> int:
    return sum(weight.numel() for weight in part.parameters())


def find_layers(module: nn.Module, path: str | None) -> list[Spot]:
    """The blocks in the list at `path`, or the one block there; by default, the largest list."""
    if path is None:
        lists = {name: part for name, part in module.named_modules() if _is_list_of_blocks(part)}
        if not lists:
            raise InputError(
                "attach found no list of blocks; name some sites, or ", Setting("layers")
            )
        path = max(lists, key=lambda name: _size(lists[name]))
    elif "*" in path:
        return layer_spots(module, path)
    else:
        spot_at(module, path)
    part = module.get_submodule(path)
    if not isinstance(part, nn.ModuleList) and not _is_list_of_blocks(part):
        return [Spot(path)]
    return [Spot(f"{path}.{name}".lstrip(".")) for name, _ in part.named_children()]
