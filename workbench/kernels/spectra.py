"""Estimating and comparing spectra."""

import numpy as np

from workbench.core.arrays import Array
from workbench.core.statistics import SMALLEST_SCALE
from workbench.kernels.families import Kernel, Stationary


def standardise(y: Array) -> Array:
    """Zero mean and unit variance along the last axis; a constant becomes zeros."""
    shifted = y - y[..., :1]
    centred = shifted - shifted.mean(-1, keepdims=True)
    return centred / np.maximum(centred.std(-1, keepdims=True), SMALLEST_SCALE)


def periodogram(x: Array, y: Array, frequencies: Array) -> Array:
    """|mean of z·exp(−2πifx)|² for standardised y: [batch, points] to [batch, frequencies]."""
    grids = x[:1] if (x == x[0]).all() else x
    angles = (2 * np.pi * grids[..., None] * frequencies).astype(np.float32)
    z = standardise(y)[:, None].astype(np.float32) / y.shape[1]
    return ((z @ np.cos(angles)) ** 2 + (z @ np.sin(angles)) ** 2)[:, 0]


def peaks_of(values: Array, height: float, distance: int = 1) -> Array:
    """The places of the local maxima that reach `height`, as `scipy.signal.find_peaks` gives them.

    That module takes a third of a second to import. Of two peaks under `distance` apart, the
    higher stays.
    """
    changes = np.flatnonzero(np.diff(values))
    rises = values[changes + 1] > values[changes]
    is_top = rises[:-1] & ~rises[1:]
    peaks = (changes[:-1][is_top] + 1 + changes[1:][is_top]) // 2  # a flat top's middle
    peaks = peaks[values[peaks] >= height]
    if distance == 1:
        return peaks
    kept: list[int] = []
    for peak in peaks[np.argsort(values[peaks])[::-1]]:
        if all(abs(peak - higher) >= distance for higher in kept):
            kept.append(peak)
    return np.sort(kept).astype(int)


def interpolation(wanted: Array, frequencies: Array, above: float | None = None) -> Array:
    """[wanted, frequencies]: the matrix that interpolates linearly between rows.

    Beyond the last frequency it reads the last row, or with `above=0` nothing.
    """
    columns = [np.interp(wanted, frequencies, row, right=above) for row in np.eye(len(frequencies))]
    return np.stack(columns, axis=1)


def density(kernel: Stationary, edges: Array) -> Array:
    """The one-sided spectral density, in variance per Hz, averaged between `edges`."""
    return np.diff(kernel.power_below(edges)).clip(0) / np.diff(edges)


def wasserstein(first: Stationary, second: Stationary, top: float = 12.0) -> float:
    """The earth mover's distance in Hz between two normalised spectra, up to `top` Hz."""
    grid = np.linspace(0, top, 1201)[1:]
    a, b = (kernel.power_below(grid) / kernel.total_variance for kernel in (first, second))
    return float(np.abs(a - b).mean() * top)


def alignment(first: Kernel, second: Kernel, x: Array) -> float:
    """The cosine between two Gram matrices on `x`."""
    a, b = first(x), second(x)
    return float((a * b).sum() / (np.linalg.norm(a) * np.linalg.norm(b)))
