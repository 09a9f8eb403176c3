"""The paper's MLP probe, and a probe that learns its pooling."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from probes.arrays import Array, finite_array, without_mask
from probes.learned_pooling import MultiQueryPooling
from probes.scaling import mean_and_scale
from probes.seeding import seeded
from probes.splits import hold_out

_POOLED_WIDTH = 128


class _Dropout(nn.Module):
    """Dropout from its own generator, so that probes in several threads stay reproducible."""

    def __init__(self, rate: float, generator: torch.Generator) -> None:
        super().__init__()
        self.rate = rate
        self.generator = generator

    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            return values
        kept = torch.rand(values.shape, generator=self.generator) >= self.rate
        return values * kept.to(values.device) / (1 - self.rate)


class MLPProbe(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Appendix A.4: LayerNorm, GELU and dropout; AdamW, cosine annealing and early stopping."""

    _rank = 2

    def __init__(
        self,
        hidden: Sequence[int] = (256, 128, 64),
        dropout: float = 0.1,
        learning_rate: float = 1e-3,
        max_epochs: int = 150,
        patience: int = 50,
        batch_size: int = 128,
        seed: int = 0,
        device: str = "cpu",
        standardise: bool = True,
    ) -> None:
        self.hidden = hidden
        self.dropout = dropout
        self.learning_rate = learning_rate
        self.max_epochs = max_epochs
        self.patience = patience
        self.batch_size = batch_size
        self.seed = seed
        self.device = device
        self.standardise = standardise

    def _layers(self, width: int, n_targets: int, generator: torch.Generator) -> list[nn.Module]:
        widths = [width, *self.hidden]
        layers: list[nn.Module] = []
        for before, after in pairwise(widths):
            layers += [nn.Linear(before, after), nn.LayerNorm(after), nn.GELU()]
            layers.append(_Dropout(self.dropout, generator))
        return [*layers, nn.Linear(widths[-1], n_targets)]

    def _inputs(self, X: Any) -> Tensor:
        scaled = (np.asarray(X) - self.x_mean_) / self.x_scale_
        return torch.as_tensor(scaled, dtype=torch.float32, device=self.device)

    def _targets(self, y: Any) -> Tensor:
        scaled = ((np.asarray(y) - self.y_mean_) / self.y_scale_).reshape(len(y), -1)
        return torch.as_tensor(scaled, dtype=torch.float32, device=self.device)

    @torch.enable_grad()
    def fit(self, X: ArrayLike, y: ArrayLike, X_val: Any = None, y_val: Any = None) -> Self:
        """Stop early on the validation rows; without any, some rows of X are held out."""
        if min(self.max_epochs, self.batch_size) < 1 or not 0 <= self.dropout < 1:
            raise ValueError("max_epochs and batch_size must be positive, and dropout in [0, 1).")
        X, y = without_mask(X), without_mask(y)
        features, labels = validate_data(
            self, X, y, multi_output=True, y_numeric=True, allow_nd=True, dtype=_precision(X)
        )
        if features.ndim != self._rank:
            raise ValueError(f"{type(self).__name__} takes {self._rank}-dimensional features.")
        if X_val is None:
            features, labels, X_val, y_val = hold_out(features, labels, self.seed)
        else:
            X_val, y_val = finite_array(X_val, "X_val"), finite_array(y_val, "y_val")
        moments = mean_and_scale(features.reshape(-1, features.shape[-1]))
        self.x_mean_, self.x_scale_ = (part.astype(features.dtype) for part in moments)
        if not self.standardise:
            self.x_mean_, self.x_scale_ = np.zeros_like(self.x_mean_), np.ones_like(self.x_scale_)
        labels = labels.astype(np.float64)
        self.y_mean_ = labels.mean(0)
        self.y_scale_ = np.where(np.ptp(labels, axis=0) > 0, labels.std(0), 1.0)
        inputs, targets = self._inputs(features), self._targets(labels)
        generator = torch.Generator().manual_seed(self.seed)
        with seeded(self.seed):
            layers = self._layers(inputs.shape[-1], targets.shape[1], generator)
        self.network_ = nn.Sequential(*layers).to(self.device)
        self._train(inputs, targets, self._inputs(X_val), self._targets(y_val), generator)
        return self

    def _train(
        self, X: Tensor, y: Tensor, X_val: Tensor, y_val: Tensor, rng: torch.Generator
    ) -> None:
        network = self.network_
        optimiser = torch.optim.AdamW(network.parameters(), self.learning_rate, fused=True)
        annealing = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, self.max_epochs)
        best_loss, best_epoch = np.inf, 0
        best_weights = network.state_dict()
        for epoch in range(self.max_epochs):
            network.train()
            for rows in torch.randperm(len(X), generator=rng).split(self.batch_size):
                optimiser.zero_grad()
                nn.functional.mse_loss(network(X[rows]), y[rows]).backward()
                optimiser.step()
            annealing.step()
            with torch.no_grad():
                loss = nn.functional.mse_loss(network.eval()(X_val), y_val).item()
            if loss < best_loss:
                best_loss, best_epoch = loss, epoch
                best_weights = copy.deepcopy(network.state_dict())
            elif epoch - best_epoch >= self.patience:
                break
        self.n_epochs_ = epoch + 1
        network.load_state_dict(best_weights)

    @torch.no_grad()
    def predict(self, X: ArrayLike) -> Array:
        """The targets, in their own units."""
        check_is_fitted(self)
        X = without_mask(X)
        features = validate_data(self, X, reset=False, allow_nd=True, dtype=_precision(X))
        out = self.network_(self._inputs(features)).cpu().double().numpy()
        return out.reshape(len(out), *np.shape(self.y_mean_)) * self.y_scale_ + self.y_mean_


class AttentionProbe(MLPProbe):
    """Multi-query attention pooling of [tasks, points, width], then the MLP.

    With `hidden=()` the read-out after the pooling is linear.
    """

    _rank = 3

    def _layers(self, width: int, n_targets: int, generator: torch.Generator) -> list[nn.Module]:
        pooling = MultiQueryPooling(width, _POOLED_WIDTH)
        return [pooling, *super()._layers(_POOLED_WIDTH, n_targets, generator)]


def _precision(X: Any) -> list[str]:
    """Half precision becomes single, to save memory; integers need double to keep their digits."""
    return ["f4"] if getattr(X, "dtype", None) == np.float16 else ["f8", "f4"]
