"""The linear probe."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from probes.arrays import Array, finite_array, without_mask
from probes.scaling import mean_and_scale
from probes.splits import hold_out

ALPHAS = tuple(10.0**power for power in range(-3, 6))
_SMALLEST_VARIANCE = 1e-300
"""Stands in for that of a constant target."""


def _solve_shifted(gram: Array, right: Array, alphas: Array) -> Array:
    """(gram + α·I)⁻¹ right for every α, from one eigendecomposition."""
    spectrum, basis = np.linalg.eigh(gram)
    return basis @ (basis.T @ right / (spectrum.clip(0) + alphas[:, None])[..., None])


def _ridge_path(X: Array, y: Array, alphas: Array) -> Array:
    """[alphas, features, targets] for centred X and y, by the smaller of the two Gram matrices."""
    n_rows, n_features = X.shape
    if n_features <= n_rows:
        return _solve_shifted(X.T @ X, X.T @ y, alphas)
    return X.T @ _solve_shifted(X @ X.T, y, alphas)


def _best_by_r2(errors: Array, truth: Array) -> int:
    """Which alpha's errors, [alphas, rows, targets], leave the least of the variance."""
    unexplained = (errors**2).mean(1) / truth.var(0).clip(_SMALLEST_VARIANCE)
    return int(unexplained.mean(1).argmin())


class RidgeProbe(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Ridge regression on standardised features; one that only rounding moves is not scaled up.

    With `alpha=None`, the one of `alphas` with the best validation R² is taken; the whole path
    comes from one eigendecomposition. `coef_` is [targets, features], in the features' units.
    """

    def __init__(
        self, alpha: float | None = None, alphas: Sequence[float] = ALPHAS, seed: int = 0
    ) -> None:
        self.alpha = alpha
        self.alphas = alphas
        self.seed = seed

    def fit(self, X: ArrayLike, y: ArrayLike, X_val: Any = None, y_val: Any = None) -> Self:
        """Without an `alpha`, choose one on the validation rows, or on some held out of X."""
        features, labels = validate_data(
            self,
            without_mask(X),
            without_mask(y),
            multi_output=True,
            y_numeric=True,
            dtype=np.float64,
        )
        alphas = np.array(self.alphas if self.alpha is None else [self.alpha], dtype=float)
        if not (alphas > 0).all():
            raise ValueError("alpha must be positive.")
        if self.alpha is None and X_val is None:
            features, labels, X_val, y_val = hold_out(features, labels, self.seed)
        targets = labels.reshape(len(labels), -1).astype(np.float64)
        centre, scale = mean_and_scale(features)
        mean = targets.mean(0)
        path = _ridge_path((features - centre) / scale, targets - mean, alphas)
        best = 0
        if self.alpha is None:
            truth = finite_array(y_val, "y_val").reshape(len(y_val), -1)
            held_out = finite_array(X_val, "X_val")
            if held_out.shape != (len(truth), len(centre)):
                raise ValueError(f"X_val must be [{len(truth)}, {len(centre)}], like y_val and X.")
            errors = (held_out - centre) / scale @ path + mean - truth
            best = _best_by_r2(errors, truth)
        self.alpha_ = float(alphas[best])
        coef = path[best].T / scale
        self.coef_ = coef if labels.ndim == 2 else coef[0]
        self.intercept_ = mean - coef @ centre
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The targets, in their own units."""
        check_is_fitted(self)
        features = validate_data(self, without_mask(X), reset=False, dtype=np.float64)
        return features @ self.coef_.T + self.intercept_
