"""A top-k sparse autoencoder for any activations (Gao et al. 2024, arXiv 2406.04093)."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from probes.arrays import Array, finite_array, without_mask
from probes.scaling import without_rounding

MAX_FEATURES, MAX_BATCH_SIZE = 32_768, 16_384
_DEAD_AFTER_ROWS = 50_000
"""A feature that has been silent on this many rows in a row is given the residual to learn."""
_REVIVAL_WEIGHT = 1 / 32
_DECAY_SHARE = 0.3
"""The last part of training, over which the learning rate falls to zero."""
_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


def keep_largest(scores: Tensor, k: int) -> Tensor:
    """Each row's k largest scores where they are positive, and zero elsewhere."""
    values, places = scores.topk(k, sorted=False)
    return torch.zeros_like(scores).scatter(-1, places, values.relu())


class TopK(nn.Module):
    """z ≈ offset + codes @ directions, where at most k of a row's codes are above zero."""

    def __init__(self, width: int, n_features: int, k: int, seed: int = 0) -> None:
        super().__init__()
        if not 1 <= k <= n_features:
            raise ValueError(f"k must be from 1 to n_features, {n_features}, not {k}.")
        self.k = k
        drawn = torch.randn(n_features, width, generator=torch.Generator().manual_seed(seed))
        directions = nn.functional.normalize(drawn)
        self.directions = nn.Parameter(directions)  # [n_features, width], each of unit length
        self.encoder = nn.Parameter(directions.clone())
        self.bias = nn.Parameter(torch.zeros(n_features))
        self.offset = nn.Parameter(torch.zeros(width))

    def encode(self, z: Tensor) -> Tensor:
        """[..., width] to [..., n_features]."""
        return keep_largest(nn.functional.linear(z - self.offset, self.encoder, self.bias), self.k)

    def decode(self, codes: Tensor) -> Tensor:
        return self.offset + codes @ self.directions


class TopKTraining:
    """Adam on rows of zero mean and unit size. A step depends on the seed and its number alone,
    so a run that is restored ends exactly where an unbroken one does.
    """

    def __init__(
        self, network: TopK, steps: int, batch_size: int, learning_rate: float, seed: int
    ) -> None:
        if min(steps, batch_size) < 1 or not learning_rate > 0:
            raise ValueError("steps, batch_size and learning_rate must be above zero.")
        self.network = network
        self.steps = steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.seed = seed
        self.done = 0
        self._silent_rows = torch.zeros_like(network.bias, dtype=torch.int64)
        self._optimiser = torch.optim.Adam(network.parameters(), learning_rate)

    def _revival_loss(self, z: Tensor, residual: Tensor, is_dead: Tensor) -> Tensor:
        """How much of the residual the dead features miss. It moves only their own weights."""
        network = self.network
        centred = (z - network.offset).detach()
        scores = nn.functional.linear(centred, network.encoder[is_dead], network.bias[is_dead])
        codes = keep_largest(scores, min(scores.shape[1], network.k))
        return (residual.detach() - codes @ network.directions[is_dead]).square().sum(1).mean()

    def _loss(self, z: Tensor) -> Tensor:
        codes = self.network.encode(z)
        residual = z - self.network.decode(codes)
        loss = residual.square().sum(1).mean()
        self._silent_rows = torch.where(codes.detach().amax(0) > 0, 0, self._silent_rows + len(z))
        is_dead = self._silent_rows > _DEAD_AFTER_ROWS
        if is_dead.any():
            loss = loss + _REVIVAL_WEIGHT * self._revival_loss(z, residual, is_dead)
        return loss

    @torch.enable_grad()
    def step(self, rows: Tensor) -> None:
        """One step on a batch drawn from `rows`, [n_rows, width]."""
        chosen = np.random.default_rng([self.seed, self.done]).integers(
            0, len(rows), self.batch_size
        )
        left = 1 - self.done / self.steps
        self._optimiser.param_groups[0]["lr"] = self.learning_rate * min(left / _DECAY_SHARE, 1)
        self._optimiser.zero_grad()
        self._loss(rows[torch.from_numpy(chosen)].to(self.network.bias)).backward()

        directions = self.network.directions
        assert directions.grad is not None
        with torch.no_grad():  # a direction may turn, but its length stays one
            directions.grad -= (directions.grad * directions).sum(1, keepdim=True) * directions
            self._optimiser.step()
            directions.div_(directions.norm(dim=1, keepdim=True))
        self.done += 1

    def state(self) -> dict[str, Tensor]:
        """All that `restore` needs, after at least one step."""
        state = {"done": torch.tensor(self.done), "silent_rows": self._silent_rows}
        for name, weight in self.network.named_parameters():
            state[name] = weight.detach()
            state |= {f"{name}.{key}": self._optimiser.state[weight][key] for key in _ADAM_STATE}
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        names = [name for name, _ in self.network.named_parameters()]
        self.network.load_state_dict({name: state[name] for name in names})
        moments = [{key: state[f"{name}.{key}"] for key in _ADAM_STATE} for name in names]
        optimiser = self._optimiser.state_dict() | {"state": dict(enumerate(moments))}
        self._optimiser.load_state_dict(optimiser)
        self._silent_rows = state["silent_rows"].to(self._silent_rows)
        self.done = int(state["done"])


def require_within_limits(n_features: int, batch_size: int) -> None:
    if n_features > MAX_FEATURES:
        raise ValueError(
            f"The limit is {MAX_FEATURES:,} features, and this asks for {n_features:,}."
        )
    if batch_size > MAX_BATCH_SIZE:
        raise ValueError(f"The limit is {MAX_BATCH_SIZE:,} rows a batch, not {batch_size:,}.")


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

    def _tensor(self, values: Array) -> Tensor:
        return torch.as_tensor(values / self.scale_, dtype=torch.float32, device=self.device)

    def _checked(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        return validate_data(self, without_mask(X), reset=False, dtype=np.float64)

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """X is [n_rows, width]."""
        require_within_limits(self.n_features, self.batch_size)
        rows = without_rounding(validate_data(self, without_mask(X), dtype=np.float64))
        network = TopK(rows.shape[1], self.n_features, self.k, self.seed).to(self.device)
        training = TopKTraining(network, self.steps, self.batch_size, self.learning_rate, self.seed)
        self.mean_ = rows[0] + (rows - rows[0]).mean(0)  # exact for a constant column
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
