"""A fixed bank of spectral bins on the window [-1, 1], and batched GP algebra on their weights."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from workbench.gp.kernels import SpectralMixture, Stationary
from workbench.support.arrays import Array

_FINE = 0.05 * np.arange(105)
_COARSE = 5.375 + 0.3 * np.arange(143)
_FINE_BANDWIDTH, _COARSE_BANDWIDTH = 0.02, 0.15
N_FINE_BINS, N_BINS, N_WIDE_BINS = len(_FINE), 148, len(_FINE) + len(_COARSE)
"""The usual bank ends at 18 Hz. The wide one goes on to 48, for harmonics and rough kernels."""
WIDE_FREQUENCIES = np.concatenate([_FINE, _COARSE])
_BANDWIDTHS = np.repeat([_FINE_BANDWIDTH, _COARSE_BANDWIDTH], [len(_FINE), len(_COARSE)])
_WIDE_EDGES = np.concatenate([[0], _FINE + 0.025, _COARSE + 0.15])
FREQUENCIES, EDGES = WIDE_FREQUENCIES[:N_BINS], _WIDE_EDGES[: N_BINS + 1]


def as_mixture(weights: Array, stretch: float = 1.0) -> SpectralMixture:
    """The kernel with these weights on the first bins."""
    bins = slice(len(weights))
    return SpectralMixture(weights, WIDE_FREQUENCIES[bins] * stretch, _BANDWIDTHS[bins] * stretch)


def bin_power(kernel: Stationary, n_bins: int = N_BINS) -> Array:
    """A kernel's variance in each bin; what lies above the last bin is left out."""
    return np.diff(kernel.power_below(_WIDE_EDGES[: n_bins + 1])).clip(0)


def _waves(x: Tensor, bins: slice) -> Tensor:
    angles = 2 * math.pi * x[:, None] * x.new_tensor(WIDE_FREQUENCIES[bins])
    return torch.cat([angles.cos(), angles.sin()], dim=1)


class BankGram:
    """Gram matrices between two float64 grids, for any batch of bin weights."""

    def __init__(self, a: Tensor, b: Tensor, n_bins: int = N_BINS) -> None:
        squared_lag = (a[:, None] - b) ** 2
        groups = (
            (slice(0, N_FINE_BINS), _FINE_BANDWIDTH),
            (slice(N_FINE_BINS, n_bins), _COARSE_BANDWIDTH),
        )
        self.groups = [
            (bins, _waves(a, bins), _waves(b, bins), (-2 * (math.pi * w) ** 2 * squared_lag).exp())
            for bins, w in groups
        ]

    def __call__(self, weights: Tensor) -> Tensor:
        """[batch, n_bins] to [batch, len(a), len(b)]."""
        fine, coarse = (
            (left * weights[:, None, bins].tile(2)) @ right.T * envelope
            for bins, left, right, envelope in self.groups
        )
        return fine + coarse

    def traces(self, matrices: Tensor) -> Tensor:
        """tr(A Kᵢ) for every bin's kernel Kᵢ: [batch, n, n] to [batch, n_bins]."""
        halves = [
            (((matrices * envelope) @ right) * left).sum(1).unflatten(1, (2, -1)).sum(1)
            for _, left, right, envelope in self.groups
        ]
        return torch.cat(halves, dim=1)


def _factor(gram: Tensor, noise_var: Tensor) -> Tensor:
    nugget = noise_var + 1e-10 * gram[:, 0, 0].detach()
    return torch.linalg.cholesky(gram + torch.diag_embed(nugget[:, None].expand(gram.shape[:2])))


@dataclass(frozen=True)
class Evidence:
    """The marginal likelihood and its gradient, which is (found − expected) / 2 per variance.

    The last column of `found` and `expected` is the noise's.
    """

    log_likelihood: Tensor
    found: Tensor
    """αᵀKᵢα with α = K⁻¹y, averaged over realisations: [batch, n_bins + 1]."""
    expected: Tensor
    """tr(K⁻¹Kᵢ), which `found` equals on average if the kernel is right."""


def evidence(grid: BankGram, z: Tensor, weights: Tensor, noise_var: Tensor) -> Evidence:
    """For standardised z, [batch, M, points]. A constant term frees the level that was removed."""
    factor = _factor(grid(weights) + 1, noise_var)
    inverse = torch.cholesky_inverse(factor)
    alpha = z @ inverse
    both = torch.cat([alpha.mT @ alpha / z.shape[1], inverse])
    found, expected = (
        torch.cat([grid.traces(both), both.diagonal(dim1=1, dim2=2).sum(1, keepdim=True)], dim=1)
        .clamp(min=1e-12)
        .chunk(2)
    )
    log_det = factor.diagonal(dim1=1, dim2=2).log().sum(1)
    return Evidence(-0.5 * (alpha * z).sum(2).mean(1) - log_det, found, expected)


def held_out_nll(
    x: Tensor, y: Tensor, x_query: Tensor, y_query: Tensor, weights: Tensor, noise_var: Tensor
) -> Tensor:
    """[batch, M, n_query], differentiable in the kernels; y is [batch, M, points] on one grid."""
    grid = BankGram(x, torch.cat([x, x_query]), n_bins=weights.shape[1])
    gram, cross = grid(weights).split([len(x), len(x_query)], 2)
    solved = torch.linalg.solve_triangular(
        _factor(gram, noise_var), torch.cat([cross, y.mT], dim=2), upper=False
    )
    cross, white = solved.split([len(x_query), y.shape[1]], dim=2)
    unexplained = (weights.sum(1, keepdim=True) - cross.square().sum(1)).clamp(min=0)
    variance = (unexplained + noise_var[:, None])[:, None]
    return 0.5 * ((y_query - white.mT @ cross) ** 2 / variance + (2 * math.pi * variance).log())
