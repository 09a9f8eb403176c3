"""Power pooling: how much of an activation's variation over the points lies at each frequency.

A mean keeps what is the same at every point; this keeps how the rest oscillates, with the phase
removed. It is the sum over channels of |∫ a(x) exp(−2πifx) dx|², and again with a(x)·x, which
resolves peaks closer than one cycle a window.
"""

import numpy as np
import torch

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.kernels.bank import FREQUENCIES, N_FINE_BINS

POWER = "power"
N_TAPERS = 2
_ROWS_WORTH_FACTORING = 32
_NEGLIGIBLE_ENERGY = 1e-11
"""As a share of the strongest direction's."""


class PowerPooling:
    """For one batch of windows x, [batch, points] on [-1, 1]."""

    def __init__(self, x: Array) -> None:
        if x.ndim != 2:
            raise InputError("Power pooling needs tasks of one input.")
        grids = x[:1] if (x == x[0]).all() else x
        order = grids.argsort(1)
        ordered = np.take_along_axis(grids, order, 1)
        # Each point stands for the stretch nearest to it, so clusters do not leak power.
        edges = np.hstack([ordered[:, :1], (ordered[:, 1:] + ordered[:, :-1]) / 2, ordered[:, -1:]])
        widths = np.take_along_axis(np.diff(edges), order.argsort(1), 1)
        angles = (2 * np.pi * FREQUENCIES[:, None] * grids[:, None]).astype(np.float32)
        tapers = np.stack([widths, np.sqrt(3) * grids * widths], axis=1).astype(np.float32)
        cos_and_sin = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        waves = cos_and_sin[:, None] * tapers[:, :, None, None]  # [grid, taper, 2, bin, point]
        self._bands = [[torch.from_numpy(waves).flatten(1, 3)]]
        """For each run of bins, the matrices that transform an activation in turn."""
        if len(grids) == 1 and len(x) >= _ROWS_WORTH_FACTORING:
            fine, coarse = torch.from_numpy(waves).tensor_split([N_FINE_BINS], dim=3)
            self._bands = [_factored(fine.flatten(0, 3)), [coarse.flatten(1, 3)]]

    def __call__(self, values: Array) -> Array:
        """[batch, points, ...] to [batch, N_TAPERS · n_bins], relative to the mean power."""
        rows = torch.from_numpy(values).float().reshape(*values.shape[:2], -1)
        centred = rows - rows.mean(1, keepdim=True)
        bands = []
        for matrices in self._bands:
            waves = centred
            for matrix in matrices:
                waves = matrix @ waves
            parts = torch.linalg.vector_norm(waves, dim=2).square()
            bands.append(parts.view(len(rows), N_TAPERS, 2, -1).sum(2))
        power = torch.cat(bands, dim=2).flatten(1)
        return (power / power.mean(1, keepdim=True).clamp(min=1e-30)).numpy()


def _factored(transform: torch.Tensor) -> list[torch.Tensor]:
    """Two thin matrices whose product is `transform`: 420 slow waves span about 30 directions."""
    exact = transform.double()
    energies, directions = torch.linalg.eigh(exact.T @ exact)
    basis = directions[:, energies > _NEGLIGIBLE_ENERGY * energies[-1]]
    return [basis.T.float()[None], (exact @ basis).float()[None]]
