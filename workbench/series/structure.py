"""The model of a series (trend, background, families of peaks, noise)."""

from dataclasses import dataclass, replace

import numpy as np

from workbench.core.arrays import Array
from workbench.kernels.damped import DampedMixture
from workbench.kernels.linear_time import Covariance
from workbench.series.series import Series

N_BACKGROUND = 3
"""A smooth trend, a smooth background (both Matérn 3/2) and a rough one (Matérn 1/2)."""
_N_SMOOTH = 2
SHARPEST = 1e-6
"""The least bandwidth, in cycles per span."""


@dataclass(frozen=True)
class Line:
    multiple: int
    weight: float
    source: str
    evidence: float = 0.0
    """The gain in log likelihood when it was added."""
    share: float = 0.0
    """The variance of its fitted part of the series, once the search is over."""
    is_frozen: bool = False
    """Too faint to show in the subset that a long series is fitted on."""


@dataclass(frozen=True)
class Family:
    """Lines at multiples k of one frequency, with bandwidths that grow as k^growth."""

    frequency: float
    bandwidth: float
    lines: tuple[Line, ...]
    growth: float = 0.5
    frequency_std: float = 0.1

    @property
    def multiples(self) -> Array:
        return np.array([line.multiple for line in self.lines], dtype=float)

    @property
    def frequencies(self) -> Array:
        return self.frequency * self.multiples

    @property
    def bandwidths(self) -> Array:
        return self.bandwidth * self.multiples**self.growth

    def with_lines(self, *lines: Line) -> "Family":
        return replace(self, lines=lines)


@dataclass(frozen=True)
class Structure:
    background_weights: Array
    background_bandwidths: Array
    noise_var: float
    families: tuple[Family, ...] = ()

    @property
    def lines(self) -> list[Line]:
        return [line for family in self.families for line in family.lines]

    @property
    def kernel(self) -> DampedMixture:
        """The background's components, then the lines."""
        weights = np.concatenate([self.background_weights, [line.weight for line in self.lines]])
        return DampedMixture(
            weights,
            np.concatenate([np.zeros(N_BACKGROUND), *(f.frequencies for f in self.families)]),
            np.concatenate([self.background_bandwidths, *(f.bandwidths for f in self.families)]),
            np.arange(len(weights)) < _N_SMOOTH,
        )

    def with_family(self, index: int, family: Family | None) -> "Structure":
        """With family `index` replaced, removed (None) or, one past the end, added."""
        changed = (*self.families[:index], family, *self.families[index + 1 :])
        return replace(self, families=tuple(f for f in changed if f and f.lines))

    def plus(self, family: Family) -> "Structure":
        return self.with_family(len(self.families), family)

    def covariance(self, series: Series) -> Covariance:
        return Covariance(self.kernel, series.t, series.noise_var(self.noise_var))

    def log_likelihood(self, series: Series) -> float:
        try:
            return self.covariance(series).log_likelihood(series.z)
        except np.linalg.LinAlgError:
            return -np.inf
