"""Checking and shaping what a model is given."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.core.arrays import as_floats
from workbench.core.columns import column_names, in_order
from workbench.core.dates import as_numbers
from workbench.core.errors import InputError
from workbench.core.statistics import SMALLEST_SCALE


def _precise(device: torch.device) -> torch.device:
    """Where float64 can live: Apple's GPUs have none, so inputs are standardised on the CPU."""
    return device if device.type == "cuda" else torch.device("cpu")


def widened(values: Tensor) -> Tensor:
    """A model's output in float64, on the device of its checked inputs."""
    return values.to(_precise(values.device)).double()


def as_tensor(values: Any, name: str, device: torch.device) -> Tensor:
    """Finite float64, for a model on `device`."""
    values = with_gaps(values, name)
    if values.is_complex():
        raise InputError(f"{name} must be real numbers.")
    values = values.to(_precise(device)).double()
    if math.isnan((values.detach() * 0).sum().item()):  # quicker than isfinite
        raise InputError(f"{name} contains NaN or infinity, or a masked value.")
    return values


def with_gaps(values: Any, name: str) -> Tensor:
    """A tensor that may hold NaN."""
    if isinstance(values, Tensor):
        return values
    return torch.from_numpy(as_floats(values, name).copy())


def keeping_gaps(
    checked: Callable[..., tuple[Tensor, Tensor, Tensor]], x: Any, y: Any, x_query: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """`checked(x, y, x_query)`, for a model to which NaN in x is a missing value."""
    if np.ndim(y) == 1 or count_inputs(x, y) > 1:  # otherwise a table's columns are points
        x_query = in_order(x_query, column_names(x))
    x, x_query = with_gaps(x, "x"), with_gaps(x_query, "x_query")
    if not (x.isnan().any() or x_query.isnan().any()):
        return checked(x, y, x_query)
    gaps, _, query_gaps = checked(x.isnan(), y, x_query.isnan())
    x, y, x_query = checked(x.masked_fill(x.isnan(), 0), y, x_query.masked_fill(x_query.isnan(), 0))
    return x.masked_fill(gaps > 0, torch.nan), y, x_query.masked_fill(query_gaps > 0, torch.nan)


def as_labels(y: Tensor, n_classes: int) -> Tensor:
    """Checked numbers of classes, as integers."""
    if n_classes < 2 or not torch.isin(y, torch.arange(n_classes).to(y)).all():
        last = max(n_classes, 2) - 1
        raise InputError(f"y must hold the numbers of two or more classes, 0 to {last}.")
    return y.long()


def _in_days(points: Any) -> tuple[Any, bool]:
    """Dates and durations as numbers, and whether they were dates. Anything else is left alone."""
    with suppress(InputError):
        as_floats(points, "x")
        return points, False
    with suppress(InputError):
        return as_numbers(points)
    return points, False  # `as_tensor` names the fault


def dates_as_days(x: Any, x_query: Any) -> tuple[Any, Any]:
    (x, has_dates), (x_query, has_query_dates) = _in_days(x), _in_days(x_query)
    if has_dates != has_query_dates:
        raise InputError("x and x_query must both be dates, or both be numbers.")
    return x, x_query


def _shape(values: Any, name: str) -> tuple[int, ...]:
    return tuple((values if isinstance(values, Tensor) else as_floats(values, name)).shape)


def count_inputs(x: Any, y: Any, at_most: float = math.inf) -> int:
    """One input if x is a vector or has y's shape; otherwise the length of its last axis."""
    shape, y_shape = _shape(x, "x"), _shape(y, "y")
    count = 1 if len(shape) < 2 or shape == y_shape else shape[-1]
    if not count:
        raise InputError("x has no inputs.")
    if count > at_most:
        raise InputError(f"x has {count} inputs, and this model takes 1 to {at_most}.")
    return count


def as_task_tensors(
    x: Any, y: Any, x_query: Any, n_inputs: int, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """Float64 [batch, n_context, n_inputs], [batch, n_context] and [batch, n_query, n_inputs].

    y's rank decides batching. A batch may give one x, or one x_query, for all its tasks.
    """
    values = as_tensor(y, "y", device)
    if values.ndim not in (1, 2) or values.shape[-1] < 2 or not values.numel():
        raise InputError(
            f"y must be [points] or [batch, points] with 2 or more points, not {[*values.shape]}."
        )
    batch = len(values) if values.ndim == 2 else 1
    if values.ndim == 1 or n_inputs > 1:  # otherwise a table's columns are points
        x_query = in_order(x_query, column_names(x))

    def points(given: Any, name: str) -> Tensor:
        grid = original = as_tensor(given, name, device)
        if n_inputs == 1 and not (grid.ndim == values.ndim + 1 and grid.shape[-1] == 1):
            grid = grid[..., None]
        if grid.ndim == 2:
            grid = grid.expand(batch, -1, -1)
        if grid.ndim != 3 or (len(grid), grid.shape[2]) != (batch, n_inputs):
            raise InputError(
                f"{name} has shape {[*original.shape]}, which does not fit y's "
                f"{[*values.shape]} and a model with {n_inputs} input(s)."
            )
        if not grid.shape[1]:
            raise InputError(f"{name} is empty.")
        return grid

    context = points(x, "x")
    if context.shape[1] != values.shape[-1]:
        raise InputError(f"x has {context.shape[1]} points, but y has {values.shape[-1]}.")
    return context, torch.atleast_2d(values), points(x_query, "x_query")


def distinct_grids(x: Tensor, x_query: Tensor) -> tuple[Tensor, Tensor]:
    """One row for each grid, if the batch is equal runs of tasks that share theirs."""
    if len(x) == 1 or x.requires_grad or x_query.requires_grad:
        return x, x_query
    both = torch.cat([x, x_query], dim=1).flatten(1)
    changes = (both[1:] != both[:-1]).any(1).nonzero()[:, 0] + 1
    run = int(changes[0]) if len(changes) else len(x)
    if len(x) % run or (changes % run).any():
        return x, x_query
    return x[::run], x_query[::run]


def location_and_scale(y: Tensor) -> tuple[Tensor, Tensor]:
    """Each task's mean and standard deviation, [batch, 1]; a constant y gets a vanishing scale."""
    shifted = y - y[:, :1]  # exact for a constant y, however large
    scale, mean = torch.std_mean(shifted, dim=1, correction=0, keepdim=True)
    return y[:, :1] + mean, scale.clamp(min=SMALLEST_SCALE)
