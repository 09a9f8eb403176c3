"""What a set of times can resolve, and periodograms on them. Frequencies are cycles per span."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from workbench.core.arrays import Array
from workbench.kernels.spectra import peaks_of

MIN_CYCLES = 1.5
_OVERSAMPLING = 4
_MAX_FOR_LOMB_SCARGLE = 20_000
"""Points, and cycles per span: it takes long for many of either, where one FFT does not."""
_AFFORDABLE_TOP = 2e5
_MAX_DEFAULT_TOP = 5e4
"""For uneven times, unless a shorter period is asked for."""
_MAX_WOBBLE = 0.3
"""Of a step: times that stray no more from their grid need no finer cells."""
_MIN_WINDOW_PEAK = 0.5
"""Of the spectral window's amplitude at zero."""
_MAX_WINDOW_PEAKS = 6

# Finding the grid that the times lie on
_NEARLY_MEDIAN = 0.8
"""The times are dense if nine steps in ten are over this share of the median."""
_COHERENCE_IF_DENSE = 0.97
"""Calendar months wobble about their grid."""
_COHERENCE_IF_SPARSE = 0.997
"""Nightly observations nearly sit on a grid, and yet resolve periods under a day."""
_COHERENT_POINTS = 2000
_DIVISORS = np.arange(1, 8)
"""How many of the grid's steps the shortest gaps of sparse times may hold."""
_REFINEMENTS = 8


def _gridded_power(t: Array, values: Array, top: float, per_cycle: float) -> tuple[Array, Array]:
    """Frequencies to `top`, and |Σ v exp(−2πift)|² averaged over columns, by one FFT."""
    rate = per_cycle * top
    cells = np.rint((t - t[0]) * rate).astype(np.int64)
    size = fft.next_fast_len(int(_OVERSAMPLING * rate) + 2, real=True)
    count = min(int(top * size / rate), size // 2) + 1
    power = np.zeros(count)
    for column in values.T:
        power += np.abs(fft.rfft(np.bincount(cells, column).astype("f4"), size)[:count]) ** 2
    return np.arange(count) * rate / size, power / values.shape[1]


def _refined_step(steps: Array, step: float) -> float:
    """From a guess. Short steps fix the grid well enough to count the longer ones."""
    for refinement in range(_REFINEMENTS):
        counts = np.rint(steps / step)
        usable = (counts >= 1) & (counts <= 2 * 4**refinement)
        if usable.any():
            step = steps[usable].sum() / counts[usable].sum()
    return step


def _lattice_rate(t: Array, ceiling: float) -> float | None:
    """Samples per span of the grid that the times lie on, if they do, with or without gaps."""
    steps = np.diff(t)
    median = np.median(steps)
    is_dense = np.quantile(steps, 0.1) > _NEARLY_MEDIAN * median
    needed = _COHERENCE_IF_DENSE if is_dense else _COHERENCE_IF_SPARSE
    guesses = [median] if is_dense else np.quantile(steps, 0.05) / _DIVISORS
    head = t[:_COHERENT_POINTS] - t[0]
    for guess in guesses:
        step = _refined_step(steps, guess)
        is_coherent = np.abs(np.exp(2j * np.pi * head / step).mean()) > needed
        has_whole_steps = is_dense and np.cos(2 * np.pi * steps / step).mean() > needed
        if step * ceiling > 0.5 and (is_coherent or has_whole_steps):
            return float(1 / step)
    return None


@dataclass(frozen=True)
class Sampling:
    t: Array
    top: float
    """The highest frequency worth searching: Nyquist's on a grid."""
    on_grid: bool
    is_capped: bool
    """Whether `top` was lowered to keep the search affordable."""

    @classmethod
    def of(cls, t: Array, wanted_top: float | None = None) -> "Sampling":
        ceiling = max(_AFFORDABLE_TOP, 2.0 * len(t))
        if rate := _lattice_rate(t, ceiling):
            return cls(t, rate / 2, on_grid=True, is_capped=False)
        steps = np.diff(t)
        # Uneven times resolve periods well under their typical gap.
        usual = min(max(4 / np.quantile(steps, 0.25), 5.0 * len(t)), _MAX_DEFAULT_TOP)
        top = max(wanted_top or usual, 0.5 / np.median(steps))
        return cls(t, min(top, ceiling), on_grid=False, is_capped=top > ceiling)

    @property
    def typical_step(self) -> float:
        return 0.5 / self.top if self.on_grid else float(np.median(np.diff(self.t)))

    @property
    def is_dense_grid(self) -> bool:
        return self.on_grid and len(self.t) > self.top

    def power(self, values: Array) -> tuple[Array, Array]:
        """Frequencies, and the periodogram of [points, columns]; white noise gives its variance."""
        if self.on_grid or max(len(self.t), self.top) > _MAX_FOR_LOMB_SCARGLE:
            cells = self.t * 2 * self.top
            is_exact = self.on_grid and np.ptp(cells - np.rint(cells - cells[0])) < _MAX_WOBBLE
            per_cycle = 2 if is_exact else 4
            frequencies, power = _gridded_power(self.t, values, self.top, per_cycle)
            return frequencies, power / len(self.t)
        from astropy.timeseries import LombScargle

        frequencies = np.arange(1, int(self.top * _OVERSAMPLING) + 1) / _OVERSAMPLING
        powers = [
            LombScargle(self.t, column, fit_mean=False, normalization="psd").power(
                frequencies, method="fast", assume_regular_frequency=True
            )
            for column in values.T
        ]
        return frequencies, np.nan_to_num(np.mean(powers, axis=0), posinf=0)

    def plain_power(self, values: Array) -> tuple[Array, Array]:
        """`power` without the linear trend and, on a full grid, with a Hann taper."""
        line = np.polynomial.polynomial.polyfit(self.t, values, 1)
        taper = np.sqrt(8 / 3) * np.cos(np.pi * self.t[:, None]) ** 2 if self.is_dense_grid else 1.0
        return self.power((values - line[0] - self.t[:, None] * line[1]) * taper)

    @cached_property
    def window_peaks(self) -> Array:
        """Peaks of the spectral window: a line at f has aliases at f ± these."""
        frequencies, power = _gridded_power(
            self.t, np.ones((len(self.t), 1)), self.top, per_cycle=4
        )
        peaks = peaks_of(np.sqrt(power) / len(self.t), _MIN_WINDOW_PEAK)
        return frequencies[peaks[np.argsort(-power[peaks])[:_MAX_WINDOW_PEAKS]]]
