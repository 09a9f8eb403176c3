"""Refusing cycles that are too fast for a decoder, which it would report as noise.

Two things count: a tenth of the variance anywhere above the band, and one fainter cycle that is
most of what lies there, as a yearly cycle is beside a strong trend.
"""

from collections.abc import Sequence

import numpy as np
from scipy import fft, special

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.decoders.windows import onto_window
from workbench.kernels.families import Stationary
from workbench.kernels.spectra import standardise

_RESOLUTION_HZ = 0.5
"""One cycle in the window [-1, 1]."""
_LEAKAGE_HZ = 1.0
"""A peak at the band's edge spills this far over it."""
_CELLS_PER_POINT = 4
_RUN_GROWTH = 4
_MIN_SHARE = 0.1
_MIN_LINE_SHARE = 0.002
"""Both of the variance."""
_MIN_LINE_DOMINANCE = 0.5
"""Of the variance above the band."""
_LINE_WIDTH = 4
"""In cycles a window, under the taper, which leaves about half of them independent."""
_FALSE_ALARM_RATE = 1e-7
"""For each series, so that a batch of thousands is not refused by chance."""
_CHANCE_PEAK = 8.0
"""Random x seldom gives its own spectrum a peak above this many times 1/n."""
_ALIAS_MARGIN, _LINE_ALIAS_MARGIN = 1.5, 4.0
_POINTS_PER_WAVE = 8
_FAINTEST_WAVE = 0.01
"""Relative singular value. Fainter combinations of slow waves could imitate a fast one."""
_KERNEL_MARGIN = 4.0
"""One draw may have this many times the variance that its kernel expects at a frequency."""
_KERNEL_CYCLES = 100
"""No decoder's kernel reaches beyond this many cycles a window."""


class BeyondBand(InputError):
    """y has a cycle that is too fast for the decoder."""


def _power(window: Array, rows: Array) -> Array:
    """|mean of rows·exp(−2πifx)|² at 0, 1, 2… cycles a window, averaged over [tasks, M, points].

    Each point is shared between two cells of a fine, even grid, so that an FFT serves any spacing.
    """
    n_tasks, n_rows, n_points = rows.shape
    n_cells = fft.next_fast_len(_CELLS_PER_POINT * n_points, real=True)
    past, left = np.modf((window[:, None] + 1).clip(0) / 2 * n_cells)
    offsets = n_cells * np.arange(n_tasks * n_rows).reshape(n_tasks, n_rows, 1)
    gridded = np.zeros(n_tasks * n_rows * n_cells)
    for cells, share in ((left, 1 - past), (left + 1, past)):
        places = offsets + cells.astype(int) % n_cells
        gridded += np.bincount(places.ravel(), (share * rows).ravel(), len(gridded))
    spectrum = fft.rfft(gridded.reshape(n_tasks, n_rows, n_cells))[..., :n_points]
    return (np.abs(spectrum / n_points) ** 2).mean(1)


def _run_sums(shares: Array, run: int) -> Array:
    totals = np.concatenate([np.zeros((len(shares), 1)), shares.cumsum(1)], axis=1)
    return totals[:, run:] - totals[:, :-run]


def _excess_over_white(shares: Array, n_points: int) -> Array:
    """The most that a run of [tasks, frequencies] has above white noise; zero if it is chance."""
    white, most = 2 / n_points, np.zeros(len(shares))
    run = min(2, shares.shape[1])  # a line may fall between two frequencies
    while run <= shares.shape[1]:
        largest = _run_sums(shares, run).max(1)
        # Under white noise a run's sum is gamma distributed.
        by_chance = white * special.gammainccinv(run, _FALSE_ALARM_RATE / shares.shape[1])
        most = np.maximum(most, np.where(largest > by_chance, largest - run * white, 0))
        run *= _RUN_GROWTH
    return most


def _aliases(sampling: Array, in_band: Array) -> Array:
    """The images of one task's in-band shares, which tied or clustered x casts above the band."""
    both_signs = np.concatenate([in_band[:0:-1], in_band])
    return np.convolve(sampling, both_signs)[len(in_band) - 1 :]


def _without_slow_part(window: Array, rows: Array, n_cycles: int) -> Array:
    """One task's [M, points], less its least-squares fit by waves of up to `n_cycles` a window."""
    n_waves = min(2 * n_cycles, len(window) // _POINTS_PER_WAVE)
    waves = np.cos(np.outer(window + 1, np.pi / 2 * np.arange(n_waves + 1)))
    loads, _, rank, _ = np.linalg.lstsq(waves, rows.T, rcond=_FAINTEST_WAVE)
    return (rows - (waves @ loads).T) / np.sqrt(1 - rank / len(window))  # noise keeps its level


def _beyond(top_hz: float, n_points: int) -> slice:
    """In cycles a window, up to the Nyquist frequency of even spacing."""
    return slice(int(np.ceil((top_hz + _LEAKAGE_HZ) / _RESOLUTION_HZ)), n_points // 2 + 1)


def share_beyond(window: Array, y: Array, top_hz: float, covered: Array | float = 0.0) -> Array:
    """The share of each task's variance above `top_hz` that noise and aliases do not explain.

    For windows [tasks, points] and y [tasks, M, points]. `covered` is the share to overlook at
    each frequency above the band.
    """
    n_points = y.shape[2]
    beyond = _beyond(top_hz, n_points)
    if beyond.start >= beyond.stop:
        return np.zeros(len(y))
    z = standardise(y)
    excess = _excess_over_white(2 * _power(window, z)[:, beyond], n_points)
    for task in np.flatnonzero(excess):
        # Where x is crowded, a slope within one clump has power at every frequency.
        rest = _without_slow_part(window[task], z[task], int(top_hz / _RESOLUTION_HZ))
        shares = 2 * _power(window[[task]], rest[None])[0]
        sampling = _power(window[[task]], np.ones((1, 1, n_points)))[0]
        sampling[sampling < _CHANCE_PEAK / n_points] = 0
        aliases = _ALIAS_MARGIN * _aliases(sampling, shares[: beyond.start])[beyond]
        own = shares[beyond] - aliases - np.minimum(covered, shares[beyond])
        excess[task] = _excess_over_white(own[None], n_points)[0]
    return excess


def _dominance(shares: Array, total: Array) -> Array:
    """Fisher's g test: the strongest line's part of `total`, or zero if chance could give it."""
    runs = _run_sums(shares.clip(0), _LINE_WIDTH)
    # A line rises above the run before it, which the falling tail of a rough series does not.
    line = (runs[:, _LINE_WIDTH:] - runs[:, :-_LINE_WIDTH]).max(1).clip(0)
    part, n_bins = line / total.clip(_MIN_LINE_SHARE), shares.shape[1]
    by_chance = n_bins * special.betaincc(
        _LINE_WIDTH / 2, n_bins / 2 - _LINE_WIDTH, part.clip(0, 1)
    )
    return np.where((line >= _MIN_LINE_SHARE) & (by_chance < _FALSE_ALARM_RATE), part, 0)


def line_beyond(window: Array, y: Array, top_hz: float, covered: Array | float = 0.0) -> Array:
    """As `share_beyond`, for the strongest single cycle, and of the variance above `top_hz`."""
    beyond = _beyond(top_hz, y.shape[2])
    if beyond.stop - beyond.start <= 4 * _LINE_WIDTH:
        return np.zeros(len(y))
    hann = np.sqrt(8 / 3) * np.cos(np.pi * window / 2)[:, None] ** 2  # or a trend would leak
    shares = 2 * _power(window, hann * standardise(y))
    totals = shares[:, beyond].sum(1)
    with_edge = slice(beyond.start - _LINE_WIDTH, beyond.stop)
    parts = _dominance(shares[:, with_edge], totals)
    for task in np.flatnonzero(parts):
        sampling = _power(window[[task]], hann[[task]])[0]
        aliases = _LINE_ALIAS_MARGIN * _aliases(sampling, shares[task, : beyond.start])[beyond]
        shares[task, beyond] -= aliases + covered
        parts[task] = _dominance(shares[[task], with_edge], totals[[task]])[0]
    return parts


def _is_missed(window: Array, y: Array, top_hz: float, covered: Array | float = 0.0) -> Array:
    is_large = share_beyond(window, y, top_hz, covered) >= _MIN_SHARE
    return is_large | (line_beyond(window, y, top_hz, covered) >= _MIN_LINE_DOMINANCE)


def _covered(kernel: Stationary, stretch: float, y: Array, top_hz: float) -> Array:
    """The shares of y's variance that a kernel accounts for above the band, as harmonics may."""
    beyond = _beyond(top_hz, y.shape[1])
    cycles = np.arange(beyond.start, min(beyond.stop, _KERNEL_CYCLES))
    below, above = (
        kernel.power_below((cycles + side) * _RESOLUTION_HZ * stretch) for side in (-1, 1)
    )
    shares = _KERNEL_MARGIN * (above - below) / 2 / y.var(1).mean()
    return np.pad(shares, (0, beyond.stop - beyond.start - len(shares)))


def refuse_beyond_band(
    x: Array, y: Array, kernels: Sequence[Stationary], top_hz: float, decoder: str
) -> None:
    """For grids [tasks, points] in the data's units, y [tasks, M, points] and what was decoded."""
    window, stretch = onto_window(x)
    for task in np.flatnonzero(_is_missed(window, y, top_hz)):
        covered = _covered(kernels[task], stretch[task], y[task], top_hz)
        if _is_missed(window[[task]], y[[task]], top_hz, covered)[0]:
            raise BeyondBand(
                f"{'y' if len(y) == 1 else f'Series {task}'} varies at periods under "
                f"{1 / (top_hz * stretch[task]):.3g}, too short for decoder {decoder!r}, which "
                f"resolves {2 * top_hz:.0f} cycles over the range of x. Use workbench.discover."
            )
