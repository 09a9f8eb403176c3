"""Exact GP algebra for a `DampedMixture`, in time linear in the number of points.

x is ascending and of order one; right-hand sides are [points, columns]. Only a component at zero
frequency may be `smooth`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.gp import kalman
from workbench.gp.damped import DampedMixture
from workbench.support.arrays import Array


def _model(kernel: DampedMixture) -> tuple[Array, ...]:
    rates, speeds = 2 * np.pi * kernel.bandwidths, 2 * np.pi * kernel.frequencies
    return kernel.weights.copy(), rates, speeds, kernel.smooth.copy()


def _log_density(errors: Array, variances: Array) -> float:
    normaliser = errors.shape[1] * np.log(2 * np.pi * variances).sum()
    return float(-0.5 * ((errors**2 / variances[:, None]).sum() + normaliser))


@dataclass(frozen=True)
class Gradient:
    """The log marginal likelihood, and its derivative by each named quantity."""

    value: float
    log_weights: Array
    log_bandwidths: Array
    frequencies: Array
    noise_var: Array
    """[points]"""


@dataclass(frozen=True)
class Covariance:
    """kernel(x) + diag(noise_var). Raises LinAlgError if rounding leaves it indefinite."""

    kernel: DampedMixture
    x: Array
    noise_var: Array

    def _filter(self, y: Array, gains: bool = False, history: bool = False) -> Any:
        (n, columns), rank = y.shape, 2 * len(self.kernel.weights)
        kept = np.empty((n * gains, rank)), np.empty((n * history, rank + columns, rank))
        errors, variances = kalman.forward(
            _model(self.kernel), self.x, np.ascontiguousarray(y), self.noise_var, *kept
        )
        if not (variances > 0).all():
            raise np.linalg.LinAlgError("The covariance is not positive definite.")
        return errors, variances, *kept

    def _smooth(self, filtered: Any) -> Any:
        return kalman.backward(_model(self.kernel), self.x, *filtered)

    def whiten(self, y: Array) -> Array:
        """One-step prediction errors in standard deviations: white noise if the kernel is right."""
        errors, variances, *_ = self._filter(y)
        errors /= np.sqrt(variances)[:, None]
        return errors

    def one_step_variances(self) -> Array:
        return self._filter(np.zeros((len(self.x), 1)))[1]

    def log_likelihood(self, y: Array) -> float:
        return _log_density(*self._filter(y)[:2])

    def solve(self, y: Array) -> Array:
        return self._smooth(self._filter(y, gains=True))[0]

    def gradient(self, y: Array) -> Gradient:
        """Needs memory for [points, J, J], with J twice the number of components."""
        filtered = self._filter(y, gains=True, history=True)
        _, by_noise, _, (by_weight, by_log_rate, by_speed) = self._smooth(filtered)
        by_log_weight, by_frequency = by_weight * self.kernel.weights, 2 * np.pi * by_speed
        value = _log_density(*filtered[:2])
        return Gradient(value, by_log_weight, by_log_rate, by_frequency, by_noise)

    def posterior_variance(self, x_query: Array) -> Array:
        """Of the noise-free function."""
        points, order, rows = _merge(self.x, x_query)
        noise = np.concatenate([self.noise_var, np.full(len(x_query), np.inf)])[order]
        joint = Covariance(self.kernel, points, noise)
        filtered = joint._filter(np.zeros((len(points), 1)), gains=True)
        given_earlier = filtered[2][rows, : len(self.kernel.weights)].sum(1)
        return (given_earlier - 2 * joint._smooth(filtered)[2][rows]).clip(0)


def _merge(x: Array, x_query: Array) -> tuple[Array, Array, Array]:
    """All points in order, that order, and where the queries went."""
    points = np.concatenate([x, x_query])
    order = np.argsort(points, kind="stable")
    return points[order], order, np.argsort(order)[len(x) :]


def posterior_mean(kernel: DampedMixture, x: Array, alpha: Array, x_query: Array) -> Array:
    """K(x_query, x) α, [n_query, columns]. Pass a part of a kernel to get that part's fit."""
    points, order, rows = _merge(x, x_query)
    loads = np.pad(alpha, [(0, len(x_query)), (0, 0)])[order]
    earlier = kalman.lower_product(_model(kernel), points, loads)
    later = kalman.lower_product(_model(kernel), -points[::-1], loads[::-1].copy())[::-1]
    return earlier[rows] + later[rows]
