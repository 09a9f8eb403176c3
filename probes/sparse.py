"""A sparse autoencoder for any activations, with scikit-learn's interface."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from probes.arrays import Array, finite_array, without_mask
from probes.sparse_network import TopK, TopKTraining


def typical_size(centred: Array) -> float:
    """The root mean square of the rows' lengths, or 1 if they are all zero."""
    return float(np.sqrt(np.square(centred).sum(-1).mean(dtype=np.float64))) or 1.0


def variance_explained(centred: Array, errors: Array) -> float:
    total = np.square(centred).sum(dtype=np.float64)
    if not total:
        raise ValueError("The activations do not vary, so there is no variance to explain.")
    return float(1 - np.square(errors).sum(dtype=np.float64) / total)


class SparseAutoencoder(TransformerMixin, BaseEstimator):
    """Writes each row of X as a sum of at most `k` of `n_features` learned directions.

    After `fit`, `directions_` is [n_features, width], each of unit length.
    """

    def __init__(
        self,
        n_features: int = 64,
        k: int = 4,
        steps: int = 2000,
        batch_size: int = 256,
        learning_rate: float = 3e-3,
        seed: int = 0,
        device: str = "cpu",
    ) -> None:
        self.n_features = n_features
        self.k = k
        self.steps = steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.seed = seed
        self.device = device

    def _tensor(self, values: Array) -> torch.Tensor:
        return torch.as_tensor(values / self.scale_, dtype=torch.float32, device=self.device)

    def _checked(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        return validate_data(self, without_mask(X), reset=False, dtype=np.float64)

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """X is [n_rows, width]."""
        rows = validate_data(self, without_mask(X), dtype=np.float64)
        network = TopK(rows.shape[1], self.n_features, self.k, self.seed).to(self.device)
        training = TopKTraining(network, self.steps, self.batch_size, self.learning_rate, self.seed)
        self.mean_ = rows.mean(0)
        self.scale_ = typical_size(rows - self.mean_)
        standardised = self._tensor(rows - self.mean_)
        while training.done < self.steps:
            training.step(standardised)
        self.network_ = network.requires_grad_(False)
        self.directions_ = network.directions.detach().cpu().double().numpy()
        return self

    def transform(self, X: ArrayLike) -> Array:
        """[n_rows, n_features]: how much of each direction a row has, in X's units."""
        rows = self._checked(X)
        codes = self.network_.encode(self._tensor(rows - self.mean_))
        return self.scale_ * codes.cpu().double().numpy()

    def inverse_transform(self, codes: ArrayLike) -> Array:
        """The rows that these feature activations rebuild, in the units of X."""
        check_is_fitted(self)
        values = finite_array(codes, "codes")
        if values.shape[-1:] != (len(self.directions_),):
            raise ValueError(f"codes must have {len(self.directions_)} columns, one a feature.")
        rebuilt = self.network_.decode(self._tensor(values))
        return self.mean_ + self.scale_ * rebuilt.cpu().double().numpy()

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """The share of X's variance that its reconstruction explains."""
        rows = self._checked(X)
        errors = rows - self.inverse_transform(self.transform(X))
        return variance_explained(rows - rows.mean(0), errors)
