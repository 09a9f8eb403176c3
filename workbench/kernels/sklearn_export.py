"""Our kernels as scikit-learn's."""

from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels

from workbench.core.arrays import Array
from workbench.kernels.families import Kernel


class FixedKernel(kernels.StationaryKernelMixin, kernels.Kernel):
    """A scikit-learn kernel with no free hyperparameter."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        gram = self.kernel(X, Y)
        return (gram, np.empty((*gram.shape, 0))) if eval_gradient else gram

    def diag(self, X: Any) -> Array:
        return np.full(len(X), self.kernel.total_variance)

    def __repr__(self) -> str:
        return f"FixedKernel({self.kernel!r})"


def with_level_and_noise(kernel: Kernel, level_var: float, noise_var: float) -> kernels.Kernel:
    level = kernels.ConstantKernel(level_var, "fixed")
    return FixedKernel(kernel) + level + kernels.WhiteKernel(noise_var, "fixed")
