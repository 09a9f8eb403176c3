"""The wide prior: what one window of a real series looks like."""

import numpy as np

from workbench.gp.kernels import Rng, SpectralMixture
from workbench.priors.registry import Signal, log_uniform, register_prior
from workbench.support.arrays import Array

WIDE_BAND = (0.8, 8.0)
_OCTAVES = 0.06 * 2.0 ** np.arange(9)


@register_prior("wide")
def wide(rng: Rng, x: Array) -> Signal:
    """0 to 4 peaks, sharp to 10% wide and sometimes harmonic, on a power law and white noise.

    The kernel is `peaks + background`, so `kernel.left` holds the peaks alone.
    """
    top = max(min(WIDE_BAND[1], 0.95 * (len(x) - 1) / 4), WIDE_BAND[0])  # Nyquist on [-1, 1]
    count = rng.choice(5, p=[0.2, 0.35, 0.2, 0.15, 0.1])
    frequencies = log_uniform(rng, (WIDE_BAND[0], top), count)
    weights = rng.gamma(1.5, 1.0, count)
    if count > 1 and rng.random() < 0.35:
        order = np.arange(1, count + 1)
        frequencies = order * log_uniform(rng, (WIDE_BAND[0], max(top / 2, WIDE_BAND[0])))
        frequencies, weights = (
            frequencies[frequencies <= top],
            (weights / order)[frequencies <= top],
        )
    widths = frequencies * log_uniform(rng, (0.002, 0.1), len(frequencies))
    peaks = SpectralMixture(weights / max(weights.sum(), 1e-12), frequencies, widths)

    slope, background_std = rng.uniform(0.5, 4.0), log_uniform(rng, (0.05, 6.0))
    power = _OCTAVES ** (1 - slope)
    background = SpectralMixture(background_std**2 * power / power.sum(), _OCTAVES, 0.4 * _OCTAVES)
    params = {"n_peaks": len(frequencies), "slope": slope, "background_std": background_std}
    return Signal(params, kernel=peaks + background, noise_std=log_uniform(rng, (0.02, 1.5)))
