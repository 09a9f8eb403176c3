"""Our kernels as GPyTorch's."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.core.arrays import Array
from workbench.core.errors import InputError, missing_extra
from workbench.kernels.families import SpectralMixture

try:
    import gpytorch
    from gpytorch.models.exact_prediction_strategies import DefaultPredictionStrategy
except ImportError:
    raise missing_extra("GPyTorch", "gpytorch") from None

_NEAR_ZERO = 1e-300
_NEAR_INFINITY = 1e100
_ENTRIES_AT_ONCE = 20_000
"""Of a Gram matrix. GPyTorch holds each of them once for every one of some hundred components."""


class _CholeskyPrediction(DefaultPredictionStrategy):
    """Past 800 points GPyTorch solves iteratively, to 1% of y, and y's level may be most of it."""

    def exact_prediction(self, *arguments: Any, **options: Any) -> Any:
        exact = gpytorch.settings.max_cholesky_size(sys.maxsize)
        with exact, gpytorch.settings.fast_pred_var(False):
            return super().exact_prediction(*arguments, **options)


class KernelWithLevel(gpytorch.kernels.AdditiveKernel):
    """`kernels[0]` plus a constant term, which stands for y's unknown level."""

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        if {x1.dtype, self.dtype} != {torch.float64}:
            raise InputError("This kernel needs float64: call .double() on the model and the data.")
        summed = super().forward
        if diag:
            return summed(x1, x2, diag=True, **params)
        blocks = x1.split(max(_ENTRIES_AT_ONCE // x2.shape[-2], 1), dim=-2)
        return torch.cat([summed(rows, x2, **params).to_dense() for rows in blocks], dim=-2)

    def prediction_strategy(self, *arguments: Any) -> DefaultPredictionStrategy:
        return _CholeskyPrediction(*arguments)


def mixture_kernel(parts: Sequence[SpectralMixture]) -> gpytorch.kernels.Kernel:
    """A `SpectralMixtureKernel`; for several inputs, their sum."""
    kernels = []
    for d, part in enumerate(parts):
        kernel = gpytorch.kernels.SpectralMixtureKernel(
            max(len(part.weights), 1), active_dims=(d,) if len(parts) > 1 else None
        ).double()
        # Its parameters must be positive, and an empty mixture needs one silent component.
        columns = np.stack([part.weights, part.frequencies, part.bandwidths])
        values = torch.tensor(columns if columns.size else np.zeros((3, 1))).clamp(min=_NEAR_ZERO)
        kernel.mixture_weights = values[0]
        kernel.mixture_means, kernel.mixture_scales = values[1:, :, None, None]
        kernels.append(kernel)
    return kernels[0] if len(kernels) == 1 else gpytorch.kernels.AdditiveKernel(*kernels)


def ard_kernel(lengthscales: Array, variance: float) -> gpytorch.kernels.Kernel:
    rbf = gpytorch.kernels.RBFKernel(ard_num_dims=len(lengthscales))
    kernel = gpytorch.kernels.ScaleKernel(rbf).double()
    rbf.lengthscale = torch.tensor(lengthscales).clamp(max=_NEAR_INFINITY)
    kernel.outputscale = torch.tensor(variance, dtype=torch.float64)
    return kernel


def with_level(kernel: gpytorch.kernels.Kernel, level_var: float) -> KernelWithLevel:
    level = gpytorch.kernels.ConstantKernel().double()
    level.constant = torch.tensor(level_var, dtype=torch.float64)
    return KernelWithLevel(kernel, level.requires_grad_(False))
