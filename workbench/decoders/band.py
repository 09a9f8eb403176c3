"""Noticing cycles that are too fast for a decoder, which it would report as noise."""

import warnings

import numpy as np
from scipy import fft, special

from workbench.core.arrays import Array
from workbench.core.errors import InputWarning
from workbench.decoders.windows import onto_window
from workbench.kernels.spectra import standardise

_RESOLUTION_HZ = 0.5
"""One cycle in the window [-1, 1]."""
_LEAKAGE_HZ = 1.0
"""A peak at the band's edge spills this far over it."""
_CELLS_PER_POINT = 4
_RUN_GROWTH = 4
_MIN_SHARE = 0.1
"""Of the variance; less is not worth a warning."""
_FALSE_ALARM_RATE = 1e-4
_CHANCE_PEAK = 8.0
"""Random x seldom gives its own spectrum a peak above this many times 1/n."""
_ALIAS_MARGIN = 1.5


def _power(window: Array, rows: Array) -> Array:
    """|mean of rows·exp(−2πifx)|² at 0, 1, 2… cycles a window, averaged over [tasks, M, points].

    Each point goes to the nearest cell of a fine, even grid, so that an FFT serves any spacing.
    """
    n_tasks, n_rows, n_points = rows.shape
    n_cells = fft.next_fast_len(_CELLS_PER_POINT * n_points, real=True)
    cells = np.rint((window + 1) / 2 * n_cells).astype(int) % n_cells
    offsets = n_cells * np.arange(n_tasks * n_rows).reshape(n_tasks, n_rows, 1)
    places = (offsets + cells[:, None]).ravel()
    gridded = np.bincount(places, rows.ravel(), n_tasks * n_rows * n_cells)
    spectrum = fft.rfft(gridded.reshape(n_tasks, n_rows, n_cells))[..., :n_points]
    return (np.abs(spectrum / n_points) ** 2).mean(1)


def _excess_over_white(shares: Array, n_points: int) -> Array:
    """The most that a run of [tasks, frequencies] has above white noise; zero if it is chance."""
    totals = np.concatenate([np.zeros((len(shares), 1)), shares.cumsum(1)], axis=1)
    white, most = 2 / n_points, np.zeros(len(shares))
    run = min(2, shares.shape[1])  # a line may fall between two frequencies
    while run <= shares.shape[1]:
        largest = (totals[:, run:] - totals[:, :-run]).max(1)
        # Under white noise a run's sum is gamma distributed.
        by_chance = white * special.gammainccinv(run, _FALSE_ALARM_RATE / shares.shape[1])
        most = np.maximum(most, np.where(largest > by_chance, largest - run * white, 0))
        run *= _RUN_GROWTH
    return most


def _aliases(window: Array, in_band: Array) -> Array:
    """The images of one task's in-band shares, which tied or clustered x casts above the band."""
    sampling = _power(window[None], np.ones((1, 1, len(window))))[0]
    sampling[sampling < _CHANCE_PEAK / len(window)] = 0
    both_signs = np.concatenate([in_band[:0:-1], in_band])
    return _ALIAS_MARGIN * np.convolve(sampling, both_signs)[len(in_band) - 1 :]


def share_beyond(window: Array, y: Array, top_hz: float) -> Array:
    """The share of each task's variance above `top_hz` that noise and aliases do not explain.

    For windows [tasks, points] and y [tasks, M, points].
    """
    n_points = y.shape[2]
    first, end = int(np.ceil((top_hz + _LEAKAGE_HZ) / _RESOLUTION_HZ)), n_points // 2 + 1
    if first >= end:
        return np.zeros(len(y))
    shares = 2 * _power(window, standardise(y))
    excess = _excess_over_white(shares[:, first:end], n_points)
    for task in np.flatnonzero(excess):
        own = shares[task, first:end] - _aliases(window[task], shares[task, :first])[first:end]
        excess[task] = _excess_over_white(own[None], n_points)[0]
    return excess


def warn_beyond_band(x: Array, y: Array, top_hz: float, decoder: str) -> None:
    """For grids [tasks, points] in the data's units, and y [tasks, M, points]."""
    window, stretch = onto_window(x)
    shares = share_beyond(window, y, top_hz)
    affected = np.flatnonzero(shares >= _MIN_SHARE)
    if not len(affected):
        return
    first = affected[0]
    which = "y" if len(y) == 1 else f"Series {first} (one of {len(affected)} such)"
    warnings.warn(
        f"{which} has about {min(shares[first], 1):.0%} of its variance at periods under "
        f"{1 / (top_hz * stretch[first]):.3g}, too short for decoder {decoder!r}, which resolves "
        f"{2 * top_hz:.0f} cycles over the range of x. Use workbench.discover for such a series.",
        InputWarning,
        stacklevel=4,
    )
