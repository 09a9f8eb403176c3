"""What the user said about a table."""

from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from workbench.core.specs import Spec

Aggregate = Literal["mean", "sum"]


class Selection(Spec):
    """How to read a file; each field is the `discover` flag of the same name."""

    x: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    y: tuple[str, ...] = ()
    error: str | None = None
    where: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    aggregate: Aggregate | None = None
    missing: tuple[str, ...] = ()
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal[".", ","] | None = None
    grid: bool = False
    sheet: str | None = None

    @field_validator("x", "time", "y", "where", "group", "missing", mode="before")
    @classmethod
    def _as_texts(cls, given: Any) -> tuple[str, ...]:
        """From None, one value or several; conditions may come as a dictionary."""
        if isinstance(given, dict):
            return tuple(f"{name}={value}" for name, value in given.items())
        if given is None:
            return ()
        return tuple(map(str, given if isinstance(given, list | tuple) else [given]))

    @model_validator(mode="after")
    def _has_one_x(self) -> Self:
        if self.x and self.time:
            raise ValueError("give x or time, not both")
        return self
