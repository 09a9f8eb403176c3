"""A series made ready for the search: sorted, merged, free of wild points, in standard units."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

from workbench.support.arrays import Array
from workbench.support.errors import InputError

FEWEST_ROWS = 12
_RUN = 20


@dataclass(frozen=True)
class Series:
    t: Array
    """Ascending and distinct, from −0.5 to 0.5."""
    z: Array
    """[points, realisations], standardised."""
    repeats: Array
    """The number of rows averaged into each point."""
    known_var: Array
    """The variance of the stated measurement errors."""

    def noise_var(self, row_noise_var: float) -> Array:
        return row_noise_var / self.repeats + self.known_var

    def thinned(self, most: int) -> "Series":
        """Half in runs, which show the noise, and half scattered, which show slow changes."""
        n = len(self.t)
        if n <= most:
            return self
        rng = np.random.default_rng(0)
        runs = rng.integers(n - _RUN, size=(most // 2 // _RUN, 1)) + np.arange(_RUN)
        kept = np.unique([0, n - 1, *runs.ravel(), *rng.choice(n, most // 2, replace=False)])
        return Series(self.t[kept], self.z[kept], self.repeats[kept], self.known_var[kept])


@dataclass(frozen=True)
class Units:
    """x = centre + span·t and y = level + scale·z."""

    centre: float
    span: float
    level: Array
    scale: float

    def to_t(self, x: Array) -> Array:
        # Rounding makes the search see the same numbers however x was shifted or scaled.
        return np.round((x - self.centre) / self.span, 13)


def find_outliers(y: Array) -> Array:
    """A mask of a few isolated wild points in [points, realisations], in x's order.

    Spikes that recur at equal distances are signal, and so are many.
    """
    wild = np.zeros(len(y), bool)
    for column in y.T:
        excess = np.abs(column - median_filter(column, 5, mode="mirror"))
        usual_step = np.quantile(np.abs(np.diff(column)), 0.85)
        spikes = np.flatnonzero(excess > 4 * usual_step)
        gaps = np.diff(spikes[np.diff(spikes, prepend=-9) > 2])
        recur = len(gaps) >= 3 and np.quantile(np.abs(gaps / np.median(gaps) - 1), 0.7) < 0.05
        if usual_step and len(spikes) <= max(4, 0.02 * len(y)) and not recur:
            wild[spikes] = True
    return wild


def find_level_shifts(x: Array, y: Array) -> Array:
    """The jump in [points, realisations] at each point; zero but at one or two lasting ones.

    Left in, one jump would pass for a rough background and drown weak peaks. More than two may be
    a square wave, so they stay.
    """
    jumps, is_close = np.zeros_like(y), np.diff(x) < 3 * np.median(np.diff(x))
    for column, found in zip(y.T, jumps.T, strict=True):
        steps = np.diff(column) - np.median(np.diff(column))
        usual = np.quantile(np.abs(steps), 0.85)
        large = np.flatnonzero((np.abs(steps) > 5 * usual) & is_close)
        if not (usual and 1 <= len(large) <= 2):
            continue
        for i in large[(large >= 5) & (large < len(y) - 6)]:
            lasting = np.median(column[i + 1 : i + 6]) - np.median(column[i - 4 : i + 1])
            is_alone = (np.abs(steps[max(i - 5, 0) : i + 6]) > 0.4 * abs(steps[i])).sum() <= 2
            found[i + 1] = steps[i] * (is_alone and lasting / steps[i] > 0.7)
    return jumps


def standardise(x: Array, y: Array, error: Array) -> tuple[Series, Units]:
    """From rows sorted by x; y is [rows, realisations]. Rows that share an x are averaged."""
    span = float(x[-1] - x[0])
    if not span:
        raise InputError("x is constant, so there is nothing to find a period along.")
    shifted = y - y[0]  # exact for a constant y, however large
    centred = shifted - shifted.mean(0)
    size = float(np.abs(centred).max())
    scale = size * float((centred / size).std()) if size else 0.0
    if not 1e-140 < span < 1e140 or (size and not 1e-140 < scale < 1e140):
        raise InputError(
            "x and y must each vary on a scale between 1e-140 and 1e140; rescale them."
        )
    units = Units(float(x[0]) + span / 2, span, y[0] + shifted.mean(0), scale)
    t, first, repeats = np.unique(units.to_t(x), return_index=True, return_counts=True)
    z = np.add.reduceat(centred / (scale or 1), first) / repeats[:, None]
    known_var = np.add.reduceat((error / (scale or 1)) ** 2, first) / repeats**2
    return Series(t, z.round(11), repeats, known_var), units
