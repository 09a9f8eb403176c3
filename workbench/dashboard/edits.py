"""The points that were clicked into or out of a signal, as a control."""

from dataclasses import dataclass
from typing import Any

from workbench.core.errors import InputError
from workbench.dashboard.controls import Hidden
from workbench.dashboard.settings import Settings

MAX_EDITS = 400
"""More would make the address too long to pass on."""
_LARGEST_VALUE = 1e4
Edit = tuple[float, ...]


def _parse(raw: Any) -> list[Edit]:
    try:
        edits = [tuple(map(float, edit.split(":")))[:3] for edit in raw.split("_") if edit]
    except (AttributeError, ValueError):
        return []
    return [edit for edit in edits if all(abs(v) < _LARGEST_VALUE for v in edit)][:MAX_EDITS]


def spell(edits: tuple[Edit, ...] | list[Edit]) -> str:
    if len(edits) > MAX_EDITS:
        raise InputError(f"A signal takes {MAX_EDITS} clicks; undo some to make more.")
    return "_".join(":".join(f"{value:g}" for value in edit) for edit in edits)


@dataclass(frozen=True)
class Edits(Hidden):
    """`SignalSpec.edits`, with colons between an edit's numbers and underscores between edits."""

    def clean(self, raw: Any, settings: Settings) -> Any:
        return spell(_parse(raw))

    def argument(self, value: Any) -> Any:
        return tuple(_parse(value))
