"""Exact GP algebra for a `DampedMixture`, in time linear in the number of points.

x is ascending and of order one; right-hand sides are [points, columns]. Only a component at zero
frequency may be `smooth`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.core.arrays import Array
from workbench.kernels import kalman
from workbench.kernels.damped import DampedMixture


def _model(kernel: DampedMixture) -> tuple[Array, ...]:
    rates, speeds = 2 * np.pi * kernel.bandwidths, 2 * np.pi * kernel.frequencies
    return kernel.weights.copy(), rates, speeds, kernel.smooth.copy()


class _Filtered(NamedTuple):
    """What `kalman.forward` gives and fills, and `kalman.backward` takes."""

    errors: Array
    variances: Array
    gains: Array
    history: Array

    def log_density(self) -> float:
        normaliser = self.errors.shape[1] * np.log(2 * np.pi * self.variances).sum()
        return float(-0.5 * ((self.errors**2 / self.variances[:, None]).sum() + normaliser))


class _Adjoint(NamedTuple):
    """What `kalman.backward` gives."""

    alpha: Array
    by_noise: Array
    explained: Array
    slopes: Array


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

    def _filter(
        self, y: Array, *, keep_gains: bool = False, keep_history: bool = False
    ) -> _Filtered:
        n, columns = y.shape
        rank = 2 * len(self.kernel.weights)
        gains = np.empty((n if keep_gains else 0, rank))
        history = np.empty((n if keep_history else 0, rank + columns, rank))
        errors, variances = kalman.forward(
            _model(self.kernel), self.x, np.ascontiguousarray(y), self.noise_var, gains, history
        )
        if not (variances > 0).all():
            raise np.linalg.LinAlgError("The covariance is not positive definite.")
        return _Filtered(errors, variances, gains, history)

    def _adjoint(self, filtered: _Filtered) -> _Adjoint:
        return _Adjoint(*kalman.backward(_model(self.kernel), self.x, *filtered))

    def whiten(self, y: Array) -> Array:
        """One-step prediction errors in standard deviations: white noise if the kernel is right."""
        filtered = self._filter(y)
        errors = filtered.errors
        errors /= np.sqrt(filtered.variances)[:, None]
        return errors

    def one_step_variances(self) -> Array:
        return self._filter(np.zeros((len(self.x), 1))).variances

    def log_likelihood(self, y: Array) -> float:
        return self._filter(y).log_density()

    def solve(self, y: Array) -> Array:
        return self._adjoint(self._filter(y, keep_gains=True)).alpha

    def gradient(self, y: Array) -> Gradient:
        """Needs memory for [points, J, J], with J twice the number of components."""
        filtered = self._filter(y, keep_gains=True, keep_history=True)
        adjoint = self._adjoint(filtered)
        by_weight, by_log_rate, by_speed = adjoint.slopes
        return Gradient(
            value=filtered.log_density(),
            log_weights=by_weight * self.kernel.weights,
            log_bandwidths=by_log_rate,
            frequencies=2 * np.pi * by_speed,
            noise_var=adjoint.by_noise,
        )

    def posterior_variance(self, x_query: Array) -> Array:
        """Of the noise-free function."""
        points, order, rows = _merge(self.x, x_query)
        noise = np.concatenate([self.noise_var, np.full(len(x_query), np.inf)])[order]
        joint = Covariance(self.kernel, points, noise)
        filtered = joint._filter(np.zeros((len(points), 1)), keep_gains=True)
        given_earlier = filtered.gains[rows, : len(self.kernel.weights)].sum(1)
        explained_by_later = 2 * joint._adjoint(filtered).explained[rows]
        return (given_earlier - explained_by_later).clip(0)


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
