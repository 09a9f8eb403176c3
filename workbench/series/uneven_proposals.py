"""Where the wide decoder sees peaks. It reads short windows, whose times may be uneven."""

from collections import defaultdict

import numpy as np
from scipy.signal import find_peaks

from workbench.core.arrays import Array
from workbench.decoders.loading import as_decoder
from workbench.decoders.peaks import PEAK_FREQUENCIES, PeakDecoder
from workbench.series.series import Series

_MIN_POINTS = 22
_MAX_POINTS = 128
_MAX_WINDOWS = 12
_MIN_FILLED = 0.7
"""Of a window's width."""
_MIN_PROBABILITY = 0.2
_BINS_A_PEAK = 5
"""A peak's probability is the sum over so many of the decoder's frequencies."""
_RELATIVE_MARGIN = 0.06
_MIN_MARGIN_HZ = 0.15


def _window(t: Array, z: Array) -> tuple[Array, Array]:
    """x on [-1, 1] and y without its linear trend, averaged down to at most 128 points."""
    if len(t) > _MAX_POINTS:
        cell = ((t - t[0]) / (t[-1] - t[0]) * (_MAX_POINTS - 1e-9)).astype(int)
        counts = np.bincount(cell)
        t, z = (np.bincount(cell, v)[counts > 0] / counts[counts > 0] for v in (t, z))
    x = 2 * (t - t[0]) / (t[-1] - t[0]) - 1
    return x.round(6), z - np.polyval(np.polyfit(x, z, 1), x)


def _read_scale(decoder: PeakDecoder, series: Series, width: float) -> Array | None:
    """Mean peak probabilities at `PEAK_FREQUENCIES`, over windows of one width."""
    t = series.t
    by_size = defaultdict(list)
    count = min(round(2 / width) - 1, _MAX_WINDOWS)
    # Windows start at data points, so that a long gap wastes none.
    last = max(int(np.searchsorted(t, t[-1] - width + 1e-12, "right")) - 1, 0)
    for number, start in enumerate(np.unique(np.linspace(0, last, count).astype(int))):
        stop = np.searchsorted(t, t[start] + width + 1e-12, "right")
        extent = t[stop - 1] - t[start]
        if stop - start >= min(_MIN_POINTS, len(t)) and extent > _MIN_FILLED * width:
            x, y = _window(t[start:stop], series.z[start:stop, number % series.z.shape[1]])
            by_size[len(x)].append((x, y, extent / width))
    readings = []
    for windows in by_size.values():
        x, y, filled = map(np.array, zip(*windows, strict=True))
        for row, share in zip(decoder.probabilities(x, y), filled, strict=True):
            readings.append(np.interp(PEAK_FREQUENCIES * share, PEAK_FREQUENCIES, row, 0, 0))
    return np.mean(readings, axis=0) if readings else None


def uneven_bands(series: Series, device: str | None = None) -> list[tuple[float, float, float]]:
    """(low, high, probability), in cycles per span: from the whole span, its halves and so on."""
    decoder = as_decoder("density-wide", device)
    assert isinstance(decoder, PeakDecoder)
    finest = min(_MIN_POINTS * float(np.median(np.diff(series.t))), 1.0)
    found = []
    for width in 0.5 ** np.arange(int(np.log2(1 / finest)) + 1):
        if (reading := _read_scale(decoder, series, width)) is None:
            continue
        mass = np.convolve(reading, np.ones(_BINS_A_PEAK), "same")
        peaks, _ = find_peaks(np.pad(mass, 1), height=_MIN_PROBABILITY, distance=_BINS_A_PEAK - 1)
        for peak in peaks - 1:  # padded, so that either end can be a peak
            hertz = PEAK_FREQUENCIES[peak]
            margin = max(_RELATIVE_MARGIN * hertz, _MIN_MARGIN_HZ)
            low, high = 2 * (hertz - margin) / width, 2 * (hertz + margin) / width
            found.append((low, high, float(mass[peak])))
    return found
