"""A scikit-learn regressor that decodes its kernel in `fit`."""

from contextlib import suppress
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from probes.arrays import without_mask
from workbench.core.arrays import Array
from workbench.core.columns import ColumnNames, column_names, in_order
from workbench.core.progress import silent
from workbench.core.threads import one_thread
from workbench.decoders.band import BeyondBand, line_beyond
from workbench.decoders.decoding import decode
from workbench.decoders.windows import MIN_POINTS, onto_window
from workbench.kernels import bank
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.families import SpectralMixture
from workbench.series.pipeline import discover


def _has_fast_cycle(X: Array, y: Array) -> bool:
    """Even one that is fainter than the noise, which `decode` would let pass."""
    windows, _ = onto_window(X.T[np.ptp(X, axis=0) > 0])
    rows = np.broadcast_to(y, (len(windows), 1, len(y)))
    return len(windows) > 0 and bool(line_beyond(windows, rows, bank.FREQUENCIES[-1]).any())


class SpectralRegressor(RegressorMixin, BaseEstimator):
    """Exact GP regression with a decoded kernel, `kernel_`, which is additive or has interactions.

    Where y has a cycle that is too fast for the decoder, the kernel is `discover`'s.
    """

    def __init__(
        self, refine: bool = False, decoder: str | None = None, device: str | None = None
    ) -> None:
        self.refine = refine
        self.decoder = decoder
        self.device = device

    @one_thread()
    def fit(self, X: Any, y: Any) -> Self:
        """Decode the kernel of X, [points, n_inputs], and y, [points]."""
        self._input_names: ColumnNames | None = column_names(X)
        X, y = without_mask(X), without_mask(y)
        self.X_train_, self.y_train_ = validate_data(
            self, X, y, y_numeric=True, dtype=np.float64, ensure_min_samples=2, copy=True
        )
        self.kernel_ = self._find_kernel(self.X_train_, self.y_train_)
        return self

    def _find_kernel(self, X: Array, y: Array) -> DecodedKernel:
        if len(y) < MIN_POINTS:
            return self._smooth_default()
        if not _has_fast_cycle(X, y):
            with suppress(BeyondBand):
                return decode(X, y, self.refine, decoder=self.decoder, device=self.device)
        return discover(X, y, device=self.device, progress=silent).kernel

    def _smooth_default(self) -> DecodedKernel:
        """Too few points to decode, as in a small fold: an RBF a third of each range wide."""
        variance, spans = np.var(self.y_train_), np.ptp(self.X_train_, axis=0)
        widths = 3 / (2 * np.pi * np.where(spans > 0, spans, 1))
        parts = [SpectralMixture(*np.array([[variance / len(spans)], [0], [w]])) for w in widths]
        return DecodedKernel(tuple(parts), 0.3 * float(np.sqrt(variance)), "smooth default")

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean at X; with `return_std`, also the deviation of a new observation."""
        check_is_fitted(self)
        X = without_mask(in_order(X, self._input_names))
        points = validate_data(self, X, reset=False, dtype=np.float64)
        found = self.kernel_.predict(self.X_train_, self.y_train_, points)
        return (found.mean, found.std) if return_std else found.mean
