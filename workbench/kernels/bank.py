"""A fixed bank of spectral bins on the window [-1, 1], and batched GP algebra on their weights."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from workbench.core.arrays import Array
from workbench.kernels.families import SpectralMixture, Stationary

_FINE = 0.05 * np.arange(105)
_COARSE = 5.375 + 0.3 * np.arange(143)
_FINE_BANDWIDTH, _COARSE_BANDWIDTH = 0.02, 0.15
N_FINE_BINS = len(_FINE)
N_BINS = 148
N_WIDE_BINS = len(_FINE) + len(_COARSE)
"""The usual bank ends at 18 Hz. The wide one goes on to 48, for harmonics and rough kernels."""
WIDE_FREQUENCIES = np.concatenate([_FINE, _COARSE])
_BANDWIDTHS = np.repeat([_FINE_BANDWIDTH, _COARSE_BANDWIDTH], [len(_FINE), len(_COARSE)])
_WIDE_EDGES = np.concatenate([[0], _FINE + 0.025, _COARSE + 0.15])
FREQUENCIES = WIDE_FREQUENCIES[:N_BINS]
EDGES = _WIDE_EDGES[: N_BINS + 1]
_JITTER = 1e-10
"""As a share of the variance."""
_SMALLEST_TRACE = 1e-12
"""Rounding could leave a trace at zero or below."""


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


class _Band:
    """Bins of one bandwidth. They share an envelope, so their Gram matrix is one product."""

    def __init__(self, a: Tensor, b: Tensor, bins: slice, bandwidth: float) -> None:
        self.bins = bins
        self.left = _waves(a, bins)
        self.right = _waves(b, bins)
        self.envelope = (-2 * (math.pi * bandwidth) ** 2 * (a[:, None] - b) ** 2).exp()

    def gram(self, weights: Tensor) -> Tensor:
        return (self.left * weights[:, None, self.bins].tile(2)) @ self.right.T * self.envelope

    def traces(self, matrices: Tensor) -> Tensor:
        by_wave = (((matrices * self.envelope) @ self.right) * self.left).sum(1)
        return by_wave.unflatten(1, (2, -1)).sum(1)  # each bin's cosine and sine


class BankGram:
    """Gram matrices between two float64 grids, for any batch of bin weights."""

    def __init__(self, a: Tensor, b: Tensor, n_bins: int = N_BINS) -> None:
        self._fine = _Band(a, b, slice(0, N_FINE_BINS), _FINE_BANDWIDTH)
        self._coarse = _Band(a, b, slice(N_FINE_BINS, n_bins), _COARSE_BANDWIDTH)

    def __call__(self, weights: Tensor) -> Tensor:
        """[batch, n_bins] to [batch, len(a), len(b)]."""
        return self._fine.gram(weights) + self._coarse.gram(weights)

    def traces(self, matrices: Tensor) -> Tensor:
        """tr(A Kᵢ) for every bin's kernel Kᵢ: [batch, n, n] to [batch, n_bins]."""
        return torch.cat([self._fine.traces(matrices), self._coarse.traces(matrices)], dim=1)


def _factor(gram: Tensor, noise_var: Tensor) -> Tensor:
    nugget = noise_var + _JITTER * gram[:, 0, 0].detach()
    return torch.linalg.cholesky(gram + torch.diag_embed(nugget[:, None].expand(gram.shape[:2])))


@dataclass(frozen=True)
class Evidence:
    """The marginal likelihood and its gradient, which is (found − expected) / 2 per variance.

    The last column of `found` and `expected` is the noise's.
    """

    log_likelihood: Tensor
    """Averaged over realisations, and without the constant −(n/2) log 2π."""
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
    of_bins = grid.traces(both)
    of_noise = both.diagonal(dim1=1, dim2=2).sum(1, keepdim=True)
    found, expected = torch.cat([of_bins, of_noise], dim=1).clamp(min=_SMALLEST_TRACE).chunk(2)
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
