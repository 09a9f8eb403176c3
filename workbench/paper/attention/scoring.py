"""A PFN's error beside that of the exact GP, and scikit-learn's regressors as baselines."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import RidgeCV

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.statistics import mean_interval
from workbench.kernels.exact import posterior
from workbench.models.pfn.model import HookedPFN
from workbench.models.training import evaluate
from workbench.tasks import Batch, TaskSet


def exact_scores(tasks: TaskSet) -> pd.DataFrame:
    """A line for each task: MSE against the noise-free function, NLL against noisy targets.

    `mean_mse` is that of predicting the context's mean everywhere.
    """
    lines = []
    for batch in tasks.batches():
        for i, kernel in enumerate(batch.kernels):
            if kernel is None:
                raise InputError(f"Prior {tasks.prior!r} has no kernel, and so no exact GP.")
            fit = posterior(kernel, batch.x[i], batch.y[i], batch.x_query[i], batch.noise_std[i])
            line = {
                "gp_mse": np.mean((fit.mean - batch.f_query[i]) ** 2),
                "gp_nll": np.mean(fit.nll(batch.y_query[i])),
                "mean_mse": np.mean((batch.y[i].mean() - batch.f_query[i]) ** 2),
                "noise_var": batch.noise_std[i] ** 2,
            }
            lines.append(line)
    return pd.DataFrame(lines)


def paired_scores(model: HookedPFN, tasks: TaskSet) -> pd.DataFrame:
    mse, nll = evaluate(model, tasks)
    return exact_scores(tasks).assign(mse=mse, nll=nll)


def with_interval(name: str, figures: tuple[float, float, float]) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), figures, strict=True))


def summarise(scores: pd.DataFrame) -> dict[str, float]:
    excess = mean_interval((scores["mse"] - scores["gp_mse"]).to_numpy())
    return scores.drop(columns="noise_var").mean().to_dict() | with_interval("excess_mse", excess)


def order_dependence(model: HookedPFN, batch: Batch) -> float:
    """The RMS change of the predictive mean when the context is shuffled, in y's units."""
    order = np.random.default_rng(0).permutation(batch.y.shape[1])
    given, shuffled = (
        model.predict(batch.x[:, rows], batch.y[:, rows], batch.x_query).mean
        for rows in (slice(None), order)
    )
    return float(np.sqrt(np.mean((given - shuffled) ** 2)))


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
