"""Where the decoders see peaks, read at every scale of the series."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from workbench.core.arrays import Array
from workbench.decoders.loading import as_decoder
from workbench.decoders.peaks import PEAK_FREQUENCIES, PeakDecoder
from workbench.decoders.series import SeriesDecoder, SeriesSpectrum
from workbench.kernels.spectra import peaks_of
from workbench.series.sampling import Sampling
from workbench.series.series import MIN_ROWS, Series

DECODER = "decoder"
PERIODOGRAM = "periodogram"
CALENDAR = "calendar"
"""Who may propose a period."""

# Windows on a grid, for the series decoder
_WINDOW_CELLS = 512
_MAX_WINDOWS = 4
_SCALE_RATIO = 4
_MIN_FILLED = 0.6
_MIN_IF_SPARSE = 24
_MIN_MARGIN = 1.0
"""In cycles a window: what a window resolves."""
_RELATIVE_MARGIN = 0.02

# Short windows of uneven times, for the wide decoder
_MIN_POINTS = 22
_MAX_POINTS = 128
_MAX_UNEVEN_WINDOWS = 12
_MIN_EXTENT = 0.7
"""Of a window's width."""
_MIN_PROBABILITY = 0.2
_BINS_A_PEAK = 5
"""A peak's probability is the sum over so many of the decoder's frequencies."""
_UNEVEN_MARGIN = 0.06
_MIN_MARGIN_HZ = 0.15


@dataclass(frozen=True)
class Proposal:
    """A band of frequencies, in cycles per span, that a decoder expects a peak in."""

    low: float
    high: float
    probability: float


def is_proposed(frequencies: Array, proposals: list[Proposal]) -> Array:
    low = np.array([proposal.low for proposal in proposals])[:, None]
    high = np.array([proposal.high for proposal in proposals])[:, None]
    return np.any((frequencies >= low) & (frequencies <= high), axis=0)


def _cell_sizes(n_steps: int) -> list[int]:
    """In steps: from one, to the least that fits the whole series into a window."""
    largest = math.ceil(n_steps / _WINDOW_CELLS)
    count = int(np.ceil(np.log(largest) / np.log(_SCALE_RATIO))) + 1
    return np.unique(np.geomspace(1, largest, count).round().astype(int)).tolist()


def _filled_with_trend(cells: Array, y: Array) -> tuple[Array, Array]:
    """A window too sparse for the PFN, with its straight line in every empty cell.

    That keeps each cycle's frequency, and makes it fainter against the noise.
    """
    every = np.arange(np.ptp(cells) + 1.0)
    filled = np.polyval(np.polyfit(cells - cells[0], y, 1), every)
    filled[cells - cells[0]] = y
    return every, filled


def _windows(steps: Array, z: Array, cell_size: int) -> list[tuple[Array, Array]]:
    """Cells, and the mean of z in each, for a few windows along the series."""
    cells, first, counts = np.unique(steps // cell_size, return_index=True, return_counts=True)
    means = np.add.reduceat(z, first) / counts[:, None]
    last = np.searchsorted(cells, cells[-1] - _WINDOW_CELLS + 1)
    count = min(int(np.ceil((cells[-1] + 1) / _WINDOW_CELLS)) * z.shape[1], _MAX_WINDOWS)
    windows = []
    for number, start in enumerate(np.linspace(0, last, count).astype(int)):
        inside = slice(start, np.searchsorted(cells, cells[start] + _WINDOW_CELLS))
        x, y = cells[inside], means[inside, number % z.shape[1]]
        if len(x) >= max(MIN_ROWS, _MIN_FILLED * (np.ptp(x) + 1)):
            windows.append((x.astype(float), y))
        elif len(x) >= _MIN_IF_SPARSE:
            windows.append(_filled_with_trend(x, y))
    return windows


def _mean_spectrum(spectra: list[SeriesSpectrum]) -> SeriesSpectrum:
    finest = max(spectra, key=lambda spectrum: len(spectrum.frequencies))
    each = [np.interp(finest.frequencies, s.frequencies, s.peak_probability) for s in spectra]
    return replace(finest, peak_probability=np.mean(each, axis=0))


def _even_proposals(series: Series, step: float, device: str | None) -> list[Proposal]:
    decoder = as_decoder("series", device)
    assert isinstance(decoder, SeriesDecoder)
    # Counted from row to row, so that months, which wobble, do not slip off their steps.
    steps = np.rint(np.diff(series.t, prepend=series.t[0]) / step).cumsum().astype(int)
    if abs(steps[-1] * step - 1) > _RELATIVE_MARGIN / 2:
        steps = np.rint((series.t - series.t[0]) / step).astype(int)
    found = []
    for cell_size in _cell_sizes(steps[-1] + 1):
        if not (windows := _windows(steps, series.z, cell_size)):
            continue
        peaks = _mean_spectrum([decoder.spectrum(x, y) for x, y in windows]).peaks()
        cells_in_span = steps[-1] / cell_size
        windows_in_span = cells_in_span / max(np.ptp(x) for x, _ in windows)
        for frequency, probability in zip(peaks.frequency, peaks.probability, strict=True):
            centre = frequency * cells_in_span
            margin = max(_MIN_MARGIN * windows_in_span, _RELATIVE_MARGIN * centre)
            found.append(Proposal(centre - margin, centre + margin, probability))
    return found


def _uneven_window(t: Array, z: Array) -> tuple[Array, Array]:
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
    count = min(round(2 / width) - 1, _MAX_UNEVEN_WINDOWS)
    # Windows start at data points, so that a long gap wastes none.
    last = max(int(np.searchsorted(t, t[-1] - width + 1e-12, "right")) - 1, 0)
    for number, start in enumerate(np.unique(np.linspace(0, last, count).astype(int))):
        stop = np.searchsorted(t, t[start] + width + 1e-12, "right")
        extent = t[stop - 1] - t[start]
        if stop - start >= min(_MIN_POINTS, len(t)) and extent > _MIN_EXTENT * width:
            x, y = _uneven_window(t[start:stop], series.z[start:stop, number % series.z.shape[1]])
            by_size[len(x)].append((x, y, extent / width))
    readings = []
    for windows in by_size.values():
        x, y, filled = map(np.array, zip(*windows, strict=True))
        for row, share in zip(decoder.probabilities(x, y), filled, strict=True):
            readings.append(np.interp(PEAK_FREQUENCIES * share, PEAK_FREQUENCIES, row, 0, 0))
    return np.mean(readings, axis=0) if readings else None


def _uneven_proposals(series: Series, device: str | None) -> list[Proposal]:
    """From the whole span, its halves and so on."""
    decoder = as_decoder("density-wide", device)
    assert isinstance(decoder, PeakDecoder)
    finest = min(_MIN_POINTS * float(np.median(np.diff(series.t))), 1.0)
    found = []
    for width in 0.5 ** np.arange(int(np.log2(1 / finest)) + 1):
        if (reading := _read_scale(decoder, series, width)) is None:
            continue
        mass = np.convolve(reading, np.ones(_BINS_A_PEAK), "same")
        peaks = peaks_of(np.pad(mass, 1), _MIN_PROBABILITY, distance=_BINS_A_PEAK - 1)
        for peak in peaks - 1:  # padded, so that either end can be a peak
            hertz = PEAK_FREQUENCIES[peak]
            margin = max(_UNEVEN_MARGIN * hertz, _MIN_MARGIN_HZ)
            low, high = 2 * (hertz - margin) / width, 2 * (hertz + margin) / width
            found.append(Proposal(low, high, float(mass[peak])))
    return found


def propose(series: Series, sampling: Sampling, device: str | None = None) -> list[Proposal]:
    """Likeliest first. The series decoder needs a grid; the wide one reads uneven times as well."""
    found = _even_proposals(series, sampling.typical_step, device)
    if not sampling.is_dense_grid:
        found += _uneven_proposals(series, device)
    return sorted(found, key=lambda proposal: -proposal.probability)
