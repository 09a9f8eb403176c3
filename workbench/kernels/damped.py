"""Spectral mixtures whose peaks have Matérn envelopes, as `discover` fits them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gamma, stdtr

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.kernels.families import LOWEST_EXPONENT, NARROWEST_PEAK, Rng, SpectralMixture

_LOG_S_RANGE, _LOG_S_STEP = (-44, 3.7), 0.45
_SMALLEST_SHARE = 1e-10
"""These set the accuracy of `as_gaussians`."""


@dataclass(frozen=True, eq=False)
class DampedMixture(SpectralMixture):
    """k(τ) = Σ w (1 + s·r) exp(−r) cos(2πμτ), with r = 2πσ|τ| and s = 1 where `smooth`.

    The envelope is Matérn 1/2, a Lorentzian peak of half-width σ, or 3/2 where `smooth`. Both
    are Markov, so a GP with this kernel costs time linear in the number of points.
    """

    smooth: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "smooth", np.atleast_1d(np.asarray(self.smooth, dtype=bool)))
        if self.smooth.shape != self.weights.shape:
            raise InputError("smooth must hold one flag per component.")

    def at(self, lag: Array) -> Array:
        total = np.zeros(np.shape(lag))
        columns = (self.weights, self.frequencies, self.bandwidths, self.smooth)
        for w, mu, sigma, smooth in zip(*columns, strict=True):
            r = 2 * np.pi * sigma * np.abs(lag)
            polynomial = 1 + r if smooth else 1
            decay = np.exp(np.maximum(-r, LOWEST_EXPONENT))
            total += w * polynomial * decay * np.cos(2 * np.pi * mu * lag)
        return total

    def gram(self, a: Array, b: Array) -> Array:
        # Sampled series repeat their lags, so most of the work is shared.
        lags, index = np.unique(np.abs(a - b.T), return_inverse=True)
        return self.at(lags)[index].reshape(len(a), len(b))

    @property
    def _freedom(self) -> Array:
        """A peak's shape is Student's t with this many degrees of freedom, 2ν."""
        return np.where(self.smooth, 3.0, 1.0)

    def power_below(self, frequency: Array) -> Array:
        f = np.asarray(frequency)[..., None]
        scale = np.maximum(self.bandwidths, NARROWEST_PEAK) / np.sqrt(self._freedom)
        above, below = ((edge - self.frequencies) / scale for edge in (f, -f))
        return (stdtr(self._freedom, above) - stdtr(self._freedom, below)) @ self.weights

    def features(self, rng: Rng, n: int) -> tuple[Array, Array]:
        spread = rng.standard_t(self._freedom, (n, len(self.weights))) / np.sqrt(self._freedom)
        drawn = self.frequencies + self.bandwidths * spread
        return drawn.reshape(-1, 1), np.tile(self.weights / n, n)

    def take(self, index: Array | slice) -> "DampedMixture":
        columns = (self.weights, self.frequencies, self.bandwidths, self.smooth)
        return DampedMixture(*(column[index] for column in columns))

    def scaled(self, factor: float, stretch: float = 1.0) -> "DampedMixture":
        frequencies, bandwidths = self.frequencies * stretch, self.bandwidths * stretch
        return DampedMixture(self.weights * factor, frequencies, bandwidths, self.smooth)

    def as_gaussians(self) -> SpectralMixture:
        """The same kernel to about 1e-9 of its variance, with Gaussian peaks alone.

        A Matérn envelope is E exp(−r²/4s) for s ~ Gamma(ν); this is the trapezoid rule in log s.
        """
        s = np.exp(np.arange(*_LOG_S_RANGE, _LOG_S_STEP))
        nu = self._freedom[:, None] / 2
        shares = _LOG_S_STEP * s**nu * np.exp(-s) / gamma(nu)
        kept = shares > _SMALLEST_SHARE
        return SpectralMixture(
            (self.weights[:, None] * shares)[kept],
            np.broadcast_to(self.frequencies[:, None], kept.shape)[kept],
            (self.bandwidths[:, None] / np.sqrt(2 * s))[kept],
        )
