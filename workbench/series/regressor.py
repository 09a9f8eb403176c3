"""A scikit-learn regressor that decodes its kernel in `fit`."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from probes.arrays import without_mask
from workbench.decoders.decoding import decode
from workbench.decoders.windows import MIN_POINTS
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.families import SpectralMixture


class SpectralRegressor(RegressorMixin, BaseEstimator):
    """Exact GP regression with a decoded kernel, `kernel_`, additive over the columns of X."""

    def __init__(
        self, refine: bool = False, decoder: str | None = None, device: str | None = None
    ) -> None:
        self.refine = refine
        self.decoder = decoder
        self.device = device

    def fit(self, X: Any, y: Any) -> Self:
        """Decode the kernel of X, [points, n_inputs], and y, [points]."""
        X, y = without_mask(X), without_mask(y)
        self.X_train_, self.y_train_ = validate_data(
            self, X, y, y_numeric=True, dtype=np.float64, ensure_min_samples=2, copy=True
        )
        if len(self.y_train_) >= MIN_POINTS:
            self.kernel_ = decode(
                self.X_train_, self.y_train_, self.refine, decoder=self.decoder, device=self.device
            )
        else:
            self.kernel_ = self._smooth_default()
        return self

    def _smooth_default(self) -> DecodedKernel:
        """Too few points to decode, as in a small fold: an RBF a third of each range wide."""
        variance, spans = np.var(self.y_train_), np.ptp(self.X_train_, axis=0)
        widths = 3 / (2 * np.pi * np.where(spans > 0, spans, 1))
        parts = [SpectralMixture(*np.array([[variance / len(spans)], [0], [w]])) for w in widths]
        return DecodedKernel(tuple(parts), 0.3 * float(np.sqrt(variance)), "smooth default")

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean at X; with `return_std`, also the deviation of a new observation."""
        check_is_fitted(self)
        points = validate_data(self, without_mask(X), reset=False, dtype=np.float64)
        found = self.kernel_.predict(self.X_train_, self.y_train_, points)
        return (found.mean, found.std) if return_std else found.mean
