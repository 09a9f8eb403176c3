"""scikit-learn's regressors, as baselines for several inputs."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import RidgeCV

from workbench.core.arrays import Array


def fitted_gp(x: Array, y: Array, per_input: bool = True) -> GaussianProcessRegressor:
    """An RBF kernel and noise at their maximum likelihood; x is of order one.

    With a lengthscale for each input the likelihood has poor local maxima, so it starts twice.
    """
    n_inputs, fits = x.shape[1], []
    starts = [(np.sqrt(n_inputs), 0.01), (1.0, 0.2)]
    for lengthscale, noise_var in starts if per_input else starts[:1]:
        shape = kernels.RBF(np.full(n_inputs if per_input else 1, lengthscale), (1e-2, 1e4))
        kernel = kernels.ConstantKernel() * shape + kernels.WhiteKernel(noise_var, (1e-8, 2))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fits.append(GaussianProcessRegressor(kernel, normalize_y=True).fit(x, y))
    return max(fits, key=lambda fit: fit.log_marginal_likelihood_value_)


TABLE_BASELINES: dict[str, Callable[[Array, Array], Any]] = {
    "fitted GP": fitted_gp,
    "ridge": lambda x, y: RidgeCV(np.logspace(-3, 3, 13)).fit(x, y),
    "gradient boosting": lambda x, y: GradientBoostingRegressor(random_state=0).fit(x, y),
}
