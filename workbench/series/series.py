"""A series made ready for the search: sorted, merged, and in standard units."""

from dataclasses import dataclass

import numpy as np

from workbench.core.arrays import Array
from workbench.core.errors import InputError

MIN_ROWS = 12
_RUN = 20
_SCALE_BOUNDS = (1e-140, 1e140)
"""Squares of these stay well within a float's range."""
CONSTANT_X = "x is constant, so there is nothing to find a period along."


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

    def take(self, kept: Array | slice) -> "Series":
        return Series(self.t[kept], self.z[kept], self.repeats[kept], self.known_var[kept])

    def thinned(self, most: int) -> "Series":
        """Half in runs, which show the noise, and half scattered, which show slow changes."""
        n = len(self.t)
        if n <= most:
            return self
        rng = np.random.default_rng(0)
        runs = rng.integers(n - _RUN, size=(most // 2 // _RUN, 1)) + np.arange(_RUN)
        kept = np.unique([0, n - 1, *runs.ravel(), *rng.choice(n, most // 2, replace=False)])
        return self.take(kept)

    def averaged(self, n_cells: int) -> "Series":
        """The mean in each of so many equal cells of t. Stated errors are left to the noise."""
        cells = ((self.t + 0.5) * n_cells).astype(int).clip(max=n_cells - 1)
        _, first, counts = np.unique(cells, return_index=True, return_counts=True)
        t = np.add.reduceat(self.t, first) / counts
        z = np.add.reduceat(self.z, first) / counts[:, None]
        return Series(t, z, np.ones(len(t)), np.zeros(len(t)))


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


def standardise(x: Array, y: Array, error: Array) -> tuple[Series, Units]:
    """From rows sorted by x; y is [rows, realisations]. Rows that share an x are averaged."""
    span = float(x[-1] - x[0])
    if not span:
        raise InputError(CONSTANT_X)
    shifted = y - y[0]  # exact for a constant y, however large
    centred = shifted - shifted.mean(0)
    size = float(np.abs(centred).max())
    scale = size * float((centred / size).std()) if size else 0.0
    least, most = _SCALE_BOUNDS
    if not least < span < most or (size and not least < scale < most):
        raise InputError(
            "x and y must each vary on a scale between 1e-140 and 1e140; rescale them."
        )
    units = Units(float(x[0]) + span / 2, span, y[0] + shifted.mean(0), scale)
    t, first, repeats = np.unique(units.to_t(x), return_index=True, return_counts=True)
    z = np.add.reduceat(centred / (scale or 1), first) / repeats[:, None]
    known_var = np.add.reduceat((error / (scale or 1)) ** 2, first) / repeats**2
    return Series(t, z.round(11), repeats, known_var), units
