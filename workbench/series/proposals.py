"""Where the decoders see peaks, read at every scale of the series."""

import math
from dataclasses import dataclass, replace

import numpy as np

from workbench.core.arrays import Array
from workbench.decoders.loading import as_decoder
from workbench.decoders.series import SeriesDecoder, SeriesSpectrum
from workbench.series.sampling import Sampling
from workbench.series.series import MIN_ROWS, Series
from workbench.series.uneven_proposals import uneven_bands

DECODER = "decoder"
PERIODOGRAM = "periodogram"
_WINDOW_CELLS = 512
_MAX_WINDOWS = 4
_SCALE_RATIO = 4
_MIN_FILLED = 0.6
_MIN_IF_SPARSE = 24
_MIN_MARGIN = 1.0
"""In cycles a window: what a window resolves."""
_RELATIVE_MARGIN = 0.02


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


def propose(series: Series, sampling: Sampling, device: str | None = None) -> list[Proposal]:
    """Likeliest first. The series decoder needs a grid; the wide one reads uneven times as well."""
    found = _even_proposals(series, sampling.typical_step, device)
    if not sampling.is_dense_grid:
        found += [Proposal(*band) for band in uneven_bands(series, device)]
    return sorted(found, key=lambda proposal: -proposal.probability)
