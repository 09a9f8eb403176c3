"""Frozen, validated settings that survive JSON and TOML."""

import hashlib
import json
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from workbench.core.errors import InputError
from workbench.core.files import read_text

_Item = TypeVar("_Item")
OneOrMore = Annotated[tuple[_Item, ...], Field(min_length=1)]
"""A list in a spec that may not be empty."""


class Spec(BaseModel):
    """Plain values, checked on construction; an unknown key is an error."""

    # Building every validator on import would cost each command a tenth of a second.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Any, source: object = "settings") -> Self:
        """Validate `values`, reporting every fault on one line that names `source`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = "; ".join(cls._describe(fault) for fault in error.errors())
            raise InputError(f"{source}: {faults}") from None

    @classmethod
    def _describe(cls, fault: Any) -> str:
        key = ".".join(str(part) for part in fault["loc"])
        if fault["type"] == "extra_forbidden":
            valid = f" (valid: {', '.join(cls.model_fields)})" if len(fault["loc"]) == 1 else ""
            return f"unknown key {key!r}{valid}"
        message = fault["msg"].removeprefix("Value error, ")
        return f"{key}: {message}" if key else message

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        return self.parse({**self.model_dump(), **changes})

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def identity(self) -> dict[str, Any]:
        """What to hash: without the defaults, so that a field added later changes no hash."""
        return self.model_dump(mode="json", exclude_defaults=True)


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def digest(value: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]
