"""Our kernels as scikit-learn's."""

from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels

from workbench.core.arrays import Array
from workbench.kernels.families import Kernel
from workbench.kernels.offsets import Offset, indicators, offset_variances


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


class OffsetKernel(kernels.Kernel):
    """Gives each offset an unknown size, which a regressor then reads from its data."""

    def __init__(self, offsets: tuple[Offset, ...], size_var: float) -> None:
        self.offsets = offsets
        self.size_var = size_var

    def _features(self, X: Any) -> Array:
        scales = [np.sqrt(self.size_var + np.mean(own.sizes**2)) for own in self.offsets]
        return indicators(self.offsets, np.ravel(X))[:, 1:] * scales

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        gram = self._features(X) @ self._features(X if Y is None else Y).T
        if Y is None:
            np.fill_diagonal(gram, self.diag(X))
        return (gram, np.empty((*gram.shape, 0))) if eval_gradient else gram

    def diag(self, X: Any) -> Array:
        return (self._features(X) ** 2).sum(1) + offset_variances(self.offsets, np.ravel(X))

    def is_stationary(self) -> bool:
        return False


def with_level_and_noise(kernel: Kernel, level_var: float, noise_var: float) -> kernels.Kernel:
    level = kernels.ConstantKernel(level_var, "fixed")
    return FixedKernel(kernel) + level + kernels.WhiteKernel(noise_var, "fixed")
