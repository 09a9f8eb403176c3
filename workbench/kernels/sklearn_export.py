"""Our kernels as scikit-learn's and GPyTorch's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels as sklearn_kernels

from workbench.core.arrays import Array
from workbench.core.errors import missing_extra
from workbench.kernels.families import Kernel, SpectralMixture

_NEAR_ZERO = 1e-300


class FixedKernel(sklearn_kernels.StationaryKernelMixin, sklearn_kernels.Kernel):
    """A scikit-learn kernel with no free hyperparameter: `kernel` plus a constant."""

    def __init__(self, kernel: Kernel, constant: float = 0.0) -> None:
        self.kernel = kernel
        self.constant = constant

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        gram = self.kernel(X, Y) + self.constant
        return (gram, np.empty((*gram.shape, 0))) if eval_gradient else gram

    def diag(self, X: Any) -> Array:
        return np.full(len(X), self.kernel.total_variance + self.constant)

    def __repr__(self) -> str:
        return f"FixedKernel({self.kernel!r})"


def import_gpytorch() -> Any:
    try:
        import gpytorch
    except ImportError:
        raise missing_extra("GPyTorch", "gpytorch") from None
    return gpytorch


def to_gpytorch(parts: Sequence[SpectralMixture], constant: float = 0.0) -> Any:
    import torch

    gpytorch = import_gpytorch()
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
    if constant:
        level = gpytorch.kernels.ConstantKernel().double()
        level.constant = torch.tensor(constant, dtype=torch.float64)
        kernels.append(level.requires_grad_(False))
    return kernels[0] if len(kernels) == 1 else gpytorch.kernels.AdditiveKernel(*kernels)
