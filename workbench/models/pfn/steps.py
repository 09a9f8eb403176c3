"""A series as the forecasting PFN sees it: x in whole steps, and y in units of its own changes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from workbench.core.errors import InputError, MissingPart
from workbench.core.statistics import SMALLEST_SCALE

MIN_POINTS = 6
MIN_FILLED = 0.5
"""The share of a context's steps that must have a point."""
_OFF_STEP = 0.25
"""How far x may lie from a whole step: calendar months wobble by a tenth of one."""
_LONGEST_SINGLE_STEP = 1.5
"""In units of the shortest distance between points. Anything longer spans a gap."""
_KNEE = 0.3
"""Of the mean: the warp of a never-negative series is linear below it, and logarithmic above."""
_END_WEIGHTS = (0.1, 0.2, 0.3, 0.4)
"""Of the last values, in the weighted mean that says where a series ends."""
_LARGEST_WARPED = 50.0
"""Keeps sinh finite for a wild quantile."""


def whole_steps(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's step, counted from the first, and one step's size [batch, 1]."""
    if x.shape[1] < MIN_POINTS:
        raise InputError(f"This model needs {MIN_POINTS} or more points, not {x.shape[1]}.")
    distances = x.diff(dim=1)
    if (distances > 0).all():
        is_single = distances < _LONGEST_SINGLE_STEP * distances.amin(1, keepdim=True)
        single = (distances * is_single).sum(1, keepdim=True) / is_single.sum(1, keepdim=True)
        steps = torch.nn.functional.pad((distances / single).round().cumsum(1), (1, 0))
        size = (x[:, -1:] - x[:, :1]) / steps[:, -1:]
        is_on_steps = ((x - x[:, :1]) / size - steps).abs().max() < _OFF_STEP
        if is_on_steps and x.shape[1] >= MIN_FILLED * (steps.max() + 1):
            return steps.long(), size
    raise MissingPart(
        "This model has no use for uneven x: it needs ascending, evenly spaced x, "
        "with at most half of the points missing."
    )


@dataclass(frozen=True)
class SeriesUnits:
    """z = (warp(y) − location) / scale. Every field is [batch, 1].

    The warp turns the growth and the seasons of a never-negative series from products into sums.
    """

    is_warped: Tensor
    knee: Tensor
    location: Tensor
    """Where the series ends."""
    spread: Tensor
    """The standard deviation of the warped values."""
    change: Tensor
    """Their mean absolute change from one point to the next."""

    @classmethod
    def of(cls, y: Tensor) -> "SeriesUnits":
        mean = y.mean(1, keepdim=True)
        is_warped = (y.amin(1, keepdim=True) >= 0) & (mean > SMALLEST_SCALE)
        knee = torch.where(is_warped, _KNEE * mean, 1.0)
        warped = torch.where(is_warped, (y / knee).asinh(), y)
        shifted = warped - warped[:, -1:]  # exact for a constant y, however large
        last = shifted[:, -len(_END_WEIGHTS) :] @ y.new_tensor(_END_WEIGHTS)
        spread = (shifted.var(1, correction=0, keepdim=True) + SMALLEST_SCALE**2).sqrt()
        change = warped.diff(dim=1).abs().mean(1, keepdim=True) + SMALLEST_SCALE
        return cls(is_warped, knee, warped[:, -1:] + last[:, None], spread, change)

    @property
    def scale(self) -> Tensor:
        """Between a step's change and the whole spread, as forecast errors are."""
        return self.spread.sqrt() * self.change.sqrt()

    def to_z(self, y: Tensor) -> Tensor:
        warped = torch.where(self.is_warped, (y / self.knee).asinh(), y)
        return (warped - self.location) / self.scale

    def to_y(self, z: Tensor) -> Tensor:
        warped = self.location + self.scale * z
        unwarped = self.knee * warped.clamp(-_LARGEST_WARPED, _LARGEST_WARPED).sinh()
        return torch.where(self.is_warped, unwarped, warped)

    def log_slope(self, y: Tensor) -> Tensor:
        """log dy/dz"""
        return self.scale.log() + torch.where(self.is_warped, y.hypot(self.knee).log(), 0.0)
