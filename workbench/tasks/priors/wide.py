"""The wide prior: what one window of a real series looks like."""

import numpy as np

from workbench.core.arrays import Array
from workbench.kernels.families import Rng, SpectralMixture
from workbench.tasks.registry import Signal, log_uniform, register_prior

WIDE_BAND = (0.8, 8.0)
_OCTAVES = 0.06 * 2.0 ** np.arange(9)
_PEAK_COUNT_SHARES = (0.2, 0.35, 0.2, 0.15, 0.1)
_HARMONIC_SHARE = 0.35
"""Of the tasks with several peaks."""
_RELATIVE_WIDTHS = (0.002, 0.1)


def _peaks(rng: Rng, top: float) -> SpectralMixture:
    """Of unit variance, if there are any, and none above `top` Hz."""
    low = WIDE_BAND[0]
    count = rng.choice(len(_PEAK_COUNT_SHARES), p=_PEAK_COUNT_SHARES)
    frequencies = log_uniform(rng, (low, top), count)
    weights = rng.gamma(1.5, 1.0, count)
    if count > 1 and rng.random() < _HARMONIC_SHARE:
        order = np.arange(1, count + 1)
        harmonics = order * log_uniform(rng, (low, max(top / 2, low)))
        is_kept = harmonics <= top
        frequencies = harmonics[is_kept]
        weights = (weights / order)[is_kept]
    widths = frequencies * log_uniform(rng, _RELATIVE_WIDTHS, len(frequencies))
    return SpectralMixture(weights / max(weights.sum(), 1e-12), frequencies, widths)


@register_prior("wide")
def wide(rng: Rng, x: Array) -> Signal:
    """0 to 4 peaks, sharp to 10% wide and sometimes harmonic, on a power law and white noise.

    The kernel is `peaks + background`, so `kernel.left` holds the peaks alone.
    """
    below_nyquist = 0.95 * (len(x) - 1) / 4  # on [-1, 1]
    peaks = _peaks(rng, top=max(min(WIDE_BAND[1], below_nyquist), WIDE_BAND[0]))
    slope = rng.uniform(0.5, 4.0)
    background_std = log_uniform(rng, (0.05, 6.0))
    power = _OCTAVES ** (1 - slope)
    background = SpectralMixture(background_std**2 * power / power.sum(), _OCTAVES, 0.4 * _OCTAVES)
    params = {"n_peaks": len(peaks.weights), "slope": slope, "background_std": background_std}
    return Signal(params, kernel=peaks + background, noise_std=log_uniform(rng, (0.02, 1.5)))
