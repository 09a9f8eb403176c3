"""scikit-learn's regressors, as baselines for several inputs."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import RidgeCV

from workbench.support.arrays import Array


def fitted_gp(x: Array, y: Array, per_input: bool = True) -> GaussianProcessRegressor:
    """An RBF kernel and noise at their maximum likelihood; x is of order one."""
    n_inputs = x.shape[1]
    lengthscale = np.full(n_inputs if per_input else 1, np.sqrt(n_inputs))
    kernel = kernels.ConstantKernel() * kernels.RBF(lengthscale, (1e-2, 1e4))
    noise = kernels.WhiteKernel(0.01, (1e-8, 2))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return GaussianProcessRegressor(kernel + noise, normalize_y=True).fit(x, y)


TABLE_BASELINES: dict[str, Callable[[Array, Array], Any]] = {
    "fitted GP": fitted_gp,
    "ridge": lambda x, y: RidgeCV(np.logspace(-3, 3, 13)).fit(x, y),
    "gradient boosting": lambda x, y: GradientBoostingRegressor(random_state=0).fit(x, y),
}
