"""A user's arrays as the rows to analyse: complete, sorted, and combined where x repeats."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.core.arrays import Array, as_floats
from workbench.core.errors import InputError, Note, Setting
from workbench.reading.limits import MAX_ROWS
from workbench.reading.selection import Aggregate
from workbench.series.series import CONSTANT_X, MIN_ROWS


@dataclass(frozen=True)
class Observations:
    x: Array
    """[rows, inputs], ascending in the first."""
    y: Array
    """[rows, realisations]"""
    errors: Array
    blank_x: Array = field(default_factory=lambda: np.empty(0))
    """The first input of rows that were dropped for want of a value."""
    warnings: tuple[str, ...] = ()
    start: float | None = None
    """Before this x, y was zero: the series had not begun."""

    def take(self, rows: Array) -> "Observations":
        return replace(self, x=self.x[rows], y=self.y[rows], errors=self.errors[rows])

    def warning(self, text: str) -> "Observations":
        return replace(self, warnings=(*self.warnings, text))


def _checked(x: Array, y: Array, error: Any) -> Observations:
    if x.ndim not in (1, 2) or y.ndim not in (1, 2) or y.shape[-1] != len(x):
        raise InputError(
            "x must be [rows] or [rows, inputs], and y [rows] or [realisations, rows], not "
            f"{list(x.shape)} and {list(y.shape)}."
        )
    if len(x) > MAX_ROWS:
        raise InputError(f"There are {len(x):,} rows; the limit is {MAX_ROWS:,}.")
    errors = np.zeros(()) if error is None else as_floats(error, "error")
    if errors.shape not in ((), (len(x),)) or (errors < 0).any():
        raise InputError("Measurement errors must be one non-negative number for each row.")
    if not (x.size and y.size):
        raise InputError("There are no rows.")
    return Observations(x.reshape(len(x), -1), np.atleast_2d(y).T, np.broadcast_to(errors, len(x)))


def _complete(rows: Observations) -> Observations:
    usable = np.isfinite(rows.x).all(1) & np.isfinite(rows.y).all(1) & np.isfinite(rows.errors)
    if usable.all():
        return rows
    kept = replace(rows.take(usable), blank_x=rows.x[~usable, 0])
    return kept.warning(f"Dropped {(~usable).sum()} row(s) with a missing or infinite value.")


def _is_repeat(table: Array) -> Array:
    """Whether each row equals the one before it."""
    return np.append(False, (np.diff(table, axis=0) == 0).all(1))


def _without_copies(rows: Observations) -> Observations:
    is_copy = _is_repeat(np.column_stack([rows.x, rows.y, rows.errors]))
    if not is_copy.any():
        return rows
    return rows.take(~is_copy).warning(
        Note(
            f"Dropped {is_copy.sum()} row(s) that repeat another exactly; ",
            Setting("aggregate", "mean"),
            " or ",
            Setting("aggregate", "sum"),
            " counts them.",
        )
    )


def _summed(rows: Observations) -> Observations:
    first = np.flatnonzero(~_is_repeat(rows.x))
    y = np.add.reduceat(rows.y, first)
    errors = np.sqrt(np.add.reduceat(rows.errors**2, first))
    summed = replace(rows, x=rows.x[first], y=y, errors=errors)
    counts = np.diff(first, append=len(rows.x))
    if not np.ptp(counts):
        return summed
    return summed.warning(
        f"The sums are over {counts.min()} to {counts.max()} rows each; a missing row lowers one."
    )


def _logarithms(rows: Observations) -> Observations:
    if (rows.y <= 0).any():
        raise InputError(f"A logarithm needs positive y, and the least is {rows.y.min():g}.")
    return replace(rows, y=np.log(rows.y), errors=rows.errors / rows.y.mean(1))


def prepare_rows(
    x: Array, y: Array, error: Any, log: bool, aggregate: Aggregate | None
) -> Observations:
    """Rows that still share an x are averaged by the fit, which then counts them."""
    rows = _complete(_checked(x, y, error))
    if not (np.diff(rows.x[:, 0]) > 0).all():
        if len(rows.x) >= MIN_ROWS and not np.ptp(rows.x, axis=0).any():
            raise InputError(CONSTANT_X)
        rows = rows.take(np.lexsort(np.column_stack([rows.x, rows.y, rows.errors]).T[::-1]))
        if aggregate is None:
            rows = _without_copies(rows)
        elif aggregate == "sum":
            rows = _summed(rows)
    if len(rows.x) < MIN_ROWS:
        raise InputError(f"At least {MIN_ROWS} usable rows are needed; there are {len(rows.x)}.")
    return _logarithms(rows) if log else rows
