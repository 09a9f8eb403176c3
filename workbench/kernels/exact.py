"""Draws, the exact posterior and the marginal likelihood of a zero-mean GP."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from probes.results import Result
from workbench.core.arrays import Array, as_finite, as_points
from workbench.core.errors import InputError
from workbench.core.threads import one_thread, threads_for
from workbench.kernels.families import Kernel, Rng

_JITTERS = (0.0, 1e-12, 1e-10, 1e-8, 1e-6)


@dataclass(frozen=True)
class Prediction(Result):
    """Mean and standard deviation of a new observation (noise included), in y's units."""

    mean: Any
    std: Any

    def table(self) -> pd.DataFrame:
        """A row for each task and query."""
        mean, std = (np.atleast_2d(np.array(part.tolist())) for part in (self.mean, self.std))
        task, query = np.indices(mean.shape).reshape(2, -1)
        return pd.DataFrame(
            {"task": task, "query": query, "mean": mean.ravel(), "std": std.ravel()}
        )

    def plot(self) -> Any:
        """The first few tasks, each with two deviations on either side."""
        from workbench.kernels import plots

        return plots.prediction_figure(self.table())

    def nll(self, y: Any) -> Any:
        """The Gaussian negative log density of each of `y`."""
        values = as_finite(y, "y")
        y = y if hasattr(y, "detach") else values  # a tensor stays one
        return 0.5 * ((y - self.mean) / self.std) ** 2 + np.log(self.std * np.sqrt(2 * np.pi))


def cholesky(covariance: Array) -> Array:
    """The lower factor, with the least jitter that works, up to 1e-6 of the mean diagonal."""
    scale = np.trace(covariance) / len(covariance)
    for jitter in _JITTERS:
        padded = covariance + jitter * scale * np.eye(len(covariance)) if jitter else covariance
        try:
            with threads_for(len(covariance) ** 3 / 3):
                return linalg.cholesky(padded, lower=True, check_finite=False)
        except linalg.LinAlgError:
            continue
    raise InputError("The covariance is not positive definite, even with jitter; add some noise.")


def _whiten(kernel: Kernel, x: Any, y: Any, noise_std: Any) -> tuple[Array, Array]:
    gram, values = kernel(x), as_finite(y, "y")
    if values.ndim not in (1, 2) or values.shape[-1] != len(gram):
        raise InputError(f"x has {len(gram)} points, but y has shape {list(values.shape)}.")
    gram[np.diag_indices_from(gram)] += np.square(noise_std)
    factor = cholesky(gram)
    return factor, linalg.solve_triangular(factor, values.T, lower=True, check_finite=False)


@one_thread()
def posterior(kernel: Kernel, x: Any, y: Any, x_query: Any, noise_std: float) -> Prediction:
    """Condition on y, [points] or [M, points]; the result is [n_query] or [M, n_query]."""
    factor, white = _whiten(kernel, x, y, noise_std)
    cross = linalg.solve_triangular(factor, kernel(x, x_query), lower=True, check_finite=False)
    mean = white.T @ cross
    variance = np.maximum(kernel.total_variance - (cross**2).sum(0), 0) + noise_std**2
    return Prediction(mean, np.broadcast_to(np.sqrt(variance), mean.shape).copy())


@one_thread()
def log_marginal_likelihood(kernel: Kernel, x: Any, y: Any, noise_std: Any) -> float:
    """log p(y), summed over realisations when y is [M, points]."""
    factor, white = _whiten(kernel, x, y, noise_std)
    log_normaliser = np.log(np.diag(factor)).mean() + 0.5 * np.log(2 * np.pi)
    return float(-0.5 * (white**2).sum() - white.size * log_normaliser)


def draw_exact(kernel: Kernel, x: Array, rng: Rng, count: int = 1) -> Array:
    """[count, points] noise-free functions."""
    return rng.standard_normal((count, len(x))) @ cholesky(kernel(x)).T


def draw_features(
    kernel: Kernel, x: Array, rng: Rng, count: int = 1, n_features: int = 32
) -> Array:
    """Like `draw_exact`, from random Fourier features: linear in the number of points."""
    frequencies, variances = kernel.features(rng, n_features)
    angles = (2 * np.pi * frequencies @ as_points(x).T).astype(np.float32)
    loads = (np.sqrt(variances) * rng.standard_normal((2, count, len(variances)))).astype("f4")
    return (loads[0] @ np.cos(angles) + loads[1] @ np.sin(angles)).astype(np.float64)
