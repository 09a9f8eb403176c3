"""A spectrum for each of several inputs, by backfitting."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_solve

from workbench.core.arrays import Array
from workbench.decoders.windows import thin
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.exact import cholesky

DecodeInput = Callable[[Array, Array, bool], DecodedKernel]
"""From one input's x, y as [M, points] and whether to refine."""
_BACKFITTING_ROUNDS = 3
_MAX_POINTS_TO_BACKFIT = 1000


def backfit(decode_input: DecodeInput, x: Array, y: Array, refine: bool) -> DecodedKernel:
    """Decode each input with the others as noise, subtract the others' fits, and decode again."""
    x, y = thin(x, y, _MAX_POINTS_TO_BACKFIT)
    y = y - y.mean(1, keepdims=True)
    residuals = [y] * x.shape[1]
    for round_ in range(_BACKFITTING_ROUNDS):
        is_last = round_ == _BACKFITTING_ROUNDS - 1
        each = [
            decode_input(column, residual, refine and is_last)
            for column, residual in zip(x.T, residuals, strict=True)
        ]
        noise_std = min(kernel.noise_std for kernel in each)
        # Correlated inputs each claim the same variance at first.
        claimed = sum(kernel.total_variance for kernel in each)
        shrink = min(1.0, 2 * y.var() / claimed) if claimed else 1.0
        parts = tuple(kernel.spectrum.scaled(shrink) for kernel in each)
        if is_last or not claimed:
            break
        grams = [part(column) for part, column in zip(parts, x.T, strict=True)]
        factor = cholesky(sum(grams) + y.var() + noise_std**2 * np.eye(len(x)))
        alpha = cho_solve((factor, True), y.T).T
        # Leave-one-out errors keep the noise from shrinking merely because it was fitted.
        precision = np.diag(cho_solve((factor, True), np.eye(len(x))))
        unexplained = alpha * noise_std / np.sqrt(precision)
        residuals = [alpha @ gram + unexplained for gram in grams]
    return DecodedKernel(parts, noise_std, each[0].source, refine)
