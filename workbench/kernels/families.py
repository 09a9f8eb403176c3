"""Stationary kernels. Frequencies are in cycles per unit of x ("Hz"), never radians."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ive, ndtr, stdtr

from workbench.core.arrays import Array, as_floats, as_points
from workbench.core.columns import column_names, in_order
from workbench.core.errors import InputError
from workbench.core.memory import require_memory
from workbench.core.threads import one_thread

Rng = np.random.Generator
LOWEST_EXPONENT = -200
"""exp of less would be a denormal number or near one, and those are a hundred times slower."""
NARROWEST_PEAK = 1e-100
"""Stands in for a bandwidth of zero as a divisor."""
_MIN_LINES, _MAX_LINES = 64, 2**16
_LINE_DEVIATIONS = 4.5
"""A periodic kernel's lines fall off as a Gaussian of deviation 1/ℓ. Beyond these lies 1e-5."""
_FAINTEST_LINE = 1e-9
"""As a share of the variance."""
_FEATURES_PER_BROAD_PEAK = 8
"""A kernel with one broad spectrum draws as many features as a mixture of this many peaks."""
_CONVOLUTION_FEATURES = 128
_ENTRIES_THAT_ALWAYS_FIT = 10**6
_WORKING_COPIES = 3


class Kernel(ABC):
    """A covariance function: `kernel(x1, x2)` is the Gram matrix [len(x1), len(x2)]."""

    def __call__(self, x1: Any, x2: Any = None) -> Array:
        a = self._points(x1)
        b = a if x2 is None else self._points(in_order(x2, column_names(x1)))
        if not a.shape[1] == b.shape[1] == self.n_inputs:
            raise InputError(
                f"This kernel takes {self.n_inputs} input(s), not {a.shape[1]} and {b.shape[1]}."
            )
        if len(a) * len(b) > _ENTRIES_THAT_ALWAYS_FIT:
            what = f"A Gram matrix of {len(a):,} by {len(b):,} points"
            advice = "Use fewer points; `discover` fits and predicts in linear time."
            require_memory(8 * _WORKING_COPIES * len(a) * len(b), what, advice)
        with one_thread():  # its time goes on elementwise functions, at any size
            return self.gram(a, b)

    def _points(self, x: Any) -> Array:
        return as_points(x)

    @property
    def n_inputs(self) -> int:
        """How many columns x has."""
        return 1

    @property
    def total_variance(self) -> float:
        """k(x, x): the variance at any one point."""
        return float(self(np.zeros((1, self.n_inputs)))[0, 0])

    @abstractmethod
    def gram(self, a: Array, b: Array) -> Array:
        """The Gram matrix of two checked [points, n_inputs] arrays."""

    @abstractmethod
    def features(self, rng: Rng, n: int) -> tuple[Array, Array]:
        """Random Fourier features, about `n` a peak: (frequencies [k, n_inputs], variances [k])."""


class Stationary(Kernel):
    """A kernel of one input, given by its value at a lag and by its spectrum."""

    @abstractmethod
    def at(self, lag: Array) -> Array:
        """The covariance of two points that lie `lag` apart."""

    @abstractmethod
    def power_below(self, frequency: Array) -> Array:
        """The variance at |f| < frequency: the one-sided spectral distribution function."""

    def gram(self, a: Array, b: Array) -> Array:
        return self.at(a - b.T)

    def __add__(self, other: "Stationary") -> "Sum":
        if not isinstance(other, Stationary):
            return NotImplemented
        return Sum(self, other)

    def __mul__(self, other: "Stationary") -> "Product":
        if not isinstance(other, Stationary):
            return NotImplemented
        return Product(self, other)


@dataclass(frozen=True, eq=False)
class SpectralMixture(Stationary):
    """k(τ) = Σ w exp(−2π²σ²τ²) cos(2πμτ), for weights w, frequencies μ and bandwidths σ."""

    weights: Array
    frequencies: Array
    bandwidths: Array

    def __post_init__(self) -> None:
        for name in ("weights", "frequencies", "bandwidths"):
            values = np.atleast_1d(as_floats(getattr(self, name), name))
            object.__setattr__(self, name, values)
            if values.ndim != 1 or values.shape != self.weights.shape:
                raise InputError(f"{name} must hold one number per component.")
        every = np.concatenate([self.weights, self.frequencies, self.bandwidths])
        if not (every.min(initial=0) >= 0 and every.max(initial=0) < np.inf):
            raise InputError("weights, frequencies and bandwidths must be finite and non-negative.")

    def at(self, lag: Array) -> Array:
        total = np.zeros(np.shape(lag))
        for w, mu, sigma in zip(self.weights, self.frequencies, self.bandwidths, strict=True):
            total += w * np.exp(-2 * (np.pi * sigma * lag) ** 2) * np.cos(2 * np.pi * mu * lag)
        return total

    def gram(self, a: Array, b: Array) -> Array:
        """cos(u − v) = cos u cos v + sin u sin v, so peaks of one bandwidth are one product."""
        total = np.zeros((len(a), len(b)))
        origin = a[0] if len(a) else 0.0  # keeps phases exact for x such as Julian dates
        a, b = a - origin, b - origin
        squared_lag = (a - b.T) ** 2
        for sigma in np.unique(self.bandwidths):
            same = self.bandwidths == sigma
            u, v = (2 * np.pi * points * self.frequencies[same] for points in (a, b))
            w = self.weights[same]
            waves = (np.cos(u) * w) @ np.cos(v).T + (np.sin(u) * w) @ np.sin(v).T
            exponent = -2 * (np.pi * sigma) ** 2 * squared_lag
            total += waves * np.exp(np.maximum(exponent, LOWEST_EXPONENT))
        return total

    def power_below(self, frequency: Array) -> Array:
        f = np.asarray(frequency)[..., None]
        sigma = np.maximum(self.bandwidths, NARROWEST_PEAK)
        inside = ndtr((f - self.frequencies) / sigma) - ndtr((-f - self.frequencies) / sigma)
        return inside @ self.weights

    def features(self, rng: Rng, n: int) -> tuple[Array, Array]:
        drawn = self.frequencies + self.bandwidths * rng.standard_normal((n, len(self.weights)))
        return drawn.reshape(-1, 1), np.tile(self.weights / n, n)

    def scaled(self, factor: float, stretch: float = 1.0) -> "SpectralMixture":
        """With the variance times `factor`, and every frequency and bandwidth times `stretch`."""
        frequencies, bandwidths = self.frequencies * stretch, self.bandwidths * stretch
        return SpectralMixture(self.weights * factor, frequencies, bandwidths)

    def as_gaussians(self) -> "SpectralMixture":
        """The same kernel with Gaussian peaks alone, as this one already is."""
        return self


def _require_positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < np.inf:
            raise InputError(f"{name} must be positive, not {value}.")


@dataclass(frozen=True)
class RBF(Stationary):
    """k(τ) = v exp(−τ² / 2ℓ²)."""

    lengthscale: float
    variance: float = 1.0

    def __post_init__(self) -> None:
        _require_positive(lengthscale=self.lengthscale, variance=self.variance)

    def at(self, lag: Array) -> Array:
        return self.variance * np.exp(-0.5 * (lag / self.lengthscale) ** 2)

    def power_below(self, frequency: Array) -> Array:
        return self.variance * (2 * ndtr(2 * np.pi * self.lengthscale * frequency) - 1)

    def features(self, rng: Rng, n: int) -> tuple[Array, Array]:
        n *= _FEATURES_PER_BROAD_PEAK
        drawn = rng.standard_normal((n, 1)) / (2 * np.pi * self.lengthscale)
        return drawn, np.full(n, self.variance / n)


_MATERN_POLYNOMIALS: dict[float, Callable[[Array], Array | float]] = {
    0.5: lambda r: 1.0,
    1.5: lambda r: 1 + r,
    2.5: lambda r: 1 + r + r**2 / 3,
}


@dataclass(frozen=True)
class Matern(Stationary):
    """k(τ) = v p(r) exp(−r), r = √(2ν)|τ|/ℓ; p = 1, 1 + r, 1 + r + r²/3 for ν = 1/2, 3/2, 5/2."""

    lengthscale: float
    nu: float = 1.5
    variance: float = 1.0

    def __post_init__(self) -> None:
        _require_positive(lengthscale=self.lengthscale, variance=self.variance)
        if self.nu not in _MATERN_POLYNOMIALS:
            raise InputError(f"nu must be 0.5, 1.5 or 2.5, not {self.nu}.")

    def at(self, lag: Array) -> Array:
        r = np.sqrt(2 * self.nu) * np.abs(lag) / self.lengthscale
        return self.variance * _MATERN_POLYNOMIALS[self.nu](r) * np.exp(-r)

    def power_below(self, frequency: Array) -> Array:
        t = 2 * np.pi * self.lengthscale * frequency
        return self.variance * (2 * stdtr(2 * self.nu, t) - 1)

    def features(self, rng: Rng, n: int) -> tuple[Array, Array]:
        n *= _FEATURES_PER_BROAD_PEAK
        drawn = rng.standard_t(2 * self.nu, (n, 1)) / (2 * np.pi * self.lengthscale)
        return drawn, np.full(n, self.variance / n)


@dataclass(frozen=True)
class Periodic(Stationary):
    """k(τ) = v exp(−2 sin²(πτ/p) / ℓ²): lines at the harmonics of 1/p, with Bessel weights."""

    period: float
    lengthscale: float = 1.0
    variance: float = 1.0

    def __post_init__(self) -> None:
        _require_positive(period=self.period, lengthscale=self.lengthscale, variance=self.variance)

    def at(self, lag: Array) -> Array:
        sine = np.sin(np.pi * lag / self.period)
        return self.variance * np.exp(-2 * (sine / self.lengthscale) ** 2)

    def _lines(self) -> tuple[Array, Array]:
        """Their frequencies and variances."""
        needed = _LINE_DEVIATIONS / self.lengthscale
        if needed > _MAX_LINES:
            raise InputError(
                f"A periodic lengthscale of {self.lengthscale:g} has too many harmonics to list; "
                f"it must be at least {_LINE_DEVIATIONS / _MAX_LINES:.1g}."
            )
        harmonics = np.arange(max(math.ceil(needed), _MIN_LINES))
        sides = np.where(harmonics == 0, 1, 2)
        return harmonics / self.period, self.variance * sides * ive(harmonics, self.lengthscale**-2)

    def power_below(self, frequency: Array) -> Array:
        frequencies, variances = self._lines()
        return (frequencies < np.asarray(frequency)[..., None]) @ variances

    def features(self, rng: Rng, n: int) -> tuple[Array, Array]:
        frequencies, variances = self._lines()
        kept = variances > _FAINTEST_LINE * self.variance
        return frequencies[kept, None], variances[kept]


@dataclass(frozen=True)
class Sum(Stationary):
    left: Stationary
    right: Stationary

    def at(self, lag: Array) -> Array:
        return self.left.at(lag) + self.right.at(lag)

    def power_below(self, frequency: Array) -> Array:
        return self.left.power_below(frequency) + self.right.power_below(frequency)

    def features(self, rng: Rng, n: int) -> tuple[Array, Array]:
        (f, v), (g, w) = self.left.features(rng, n), self.right.features(rng, n)
        return np.concatenate([f, g]), np.concatenate([v, w])


@dataclass(frozen=True)
class Product(Stationary):
    """A product of kernels, whose spectrum is the convolution of theirs."""

    left: Stationary
    right: Stationary

    def at(self, lag: Array) -> Array:
        return self.left.at(lag) * self.right.at(lag)

    def power_below(self, frequency: Array) -> Array:
        """Exact when a factor is periodic; otherwise a seeded Monte Carlo convolution."""
        lines, other = self.left, self.right
        if isinstance(other, Periodic):
            lines, other = other, lines
        shifts, variances = lines.features(np.random.default_rng(0), _CONVOLUTION_FEATURES)
        f = np.asarray(frequency)[..., None]
        ends = np.stack([f + shifts[:, 0], f - shifts[:, 0]])
        return (np.sign(ends) * other.power_below(np.abs(ends))).mean(0) @ variances

    def features(self, rng: Rng, n: int) -> tuple[Array, Array]:
        count = n * _FEATURES_PER_BROAD_PEAK
        total = np.zeros((count, 1))
        variance = 1.0
        for factor in (self.left, self.right):
            f, v = factor.features(rng, n)
            total += rng.choice(f, count, p=v / v.sum()) * rng.choice([-1, 1], (count, 1))
            variance *= v.sum()
        return total, np.full(count, variance / count)


@dataclass(frozen=True)
class Additive(Kernel):
    """k(x, x′) = Σ_d k_d(x_d − x′_d), one part for each input."""

    parts: tuple[Stationary, ...]

    @property
    def n_inputs(self) -> int:
        return len(self.parts)

    def gram(self, a: Array, b: Array) -> Array:
        total = np.zeros((len(a), len(b)))
        for d, part in enumerate(self.parts):
            total += part.gram(a[:, [d]], b[:, [d]])
        return total

    def features(self, rng: Rng, n: int) -> tuple[Array, Array]:
        drawn = [part.features(rng, n) for part in self.parts]
        on_axes = [f * axis for (f, _), axis in zip(drawn, np.eye(self.n_inputs), strict=True)]
        return np.concatenate(on_axes), np.concatenate([v for _, v in drawn])


@dataclass(frozen=True, eq=False)
class ARD(Kernel):
    """k(x, x′) = v exp(−½ Σ_d (x_d − x′_d)² / ℓ_d²); an infinite ℓ_d makes input d irrelevant."""

    lengthscales: Array
    variance: float = 1.0

    def __post_init__(self) -> None:
        _require_positive(variance=self.variance)
        values = np.atleast_1d(as_floats(self.lengthscales, "lengthscales"))
        if values.ndim != 1 or not values.size or not (values > 0).all():
            raise InputError("lengthscales must hold one positive number for each input.")
        object.__setattr__(self, "lengthscales", values)

    @property
    def n_inputs(self) -> int:
        return len(self.lengthscales)

    def gram(self, a: Array, b: Array) -> Array:
        squares = cdist(a / self.lengthscales, b / self.lengthscales, "sqeuclidean")
        return self.variance * np.exp(-0.5 * squares)

    def features(self, rng: Rng, n: int) -> tuple[Array, Array]:
        n *= _FEATURES_PER_BROAD_PEAK
        drawn = rng.standard_normal((n, self.n_inputs)) / (2 * np.pi * self.lengthscales)
        return drawn, np.full(n, self.variance / n)


@dataclass(frozen=True)
class WithLevel(Kernel):
    """A kernel plus a constant term, which stands for y's unknown level."""

    kernel: Kernel
    level_var: float

    @property
    def n_inputs(self) -> int:
        return self.kernel.n_inputs

    def gram(self, a: Array, b: Array) -> Array:
        return self.kernel.gram(a, b) + self.level_var

    def features(self, rng: Rng, n: int) -> tuple[Array, Array]:
        frequencies, variances = self.kernel.features(rng, n)
        return np.pad(frequencies, [(0, 1), (0, 0)]), np.append(variances, self.level_var)


ZERO = SpectralMixture(np.empty(0), np.empty(0), np.empty(0))
"""The kernel of an input that does not matter."""
