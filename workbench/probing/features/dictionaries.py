"""Ways to write an activation as a few directions: an autoencoder, and two to compare it with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from probes.scaling import varies
from probes.sparse import TopK, typical_size
from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.models.activations.collection import as_rows

Edit = Callable[[Tensor], Tensor]
"""From [batch, row, width] to the same."""


def hook_function(edit: Edit) -> Callable[[Tensor, Any], Tensor]:
    def apply(activation: Tensor, hook: Any) -> Tensor:
        return edit(as_rows(activation).float()).to(activation).reshape(activation.shape)

    return apply


@dataclass(frozen=True, eq=False)
class Dictionary:
    baseline: Tensor
    """The mean activation, [1, width]; or [row, width], where each row has its own meaning."""

    def encode(self, rows: Tensor) -> Tensor:
        """[batch, row, unit]: each unit's activity."""
        raise NotImplementedError

    def reconstruct(self, rows: Tensor) -> Tensor:
        raise NotImplementedError

    def centred(self, rows: Tensor) -> Tensor:
        if rows.shape[-1] != self.baseline.shape[1]:
            raise InputError(
                f"These rows are {rows.shape[-1]} wide, and the autoencoder's are "
                f"{self.baseline.shape[1]}. Its tasks had other inputs or classes."
            )
        return rows - self.baseline.to(rows)


@dataclass(frozen=True, eq=False)
class Sparse(Dictionary):
    scale: float
    network: TopK

    @classmethod
    def untrained(cls, rows: Array, by_row: bool, n_features: int, k: int, seed: int) -> Self:
        """For `rows`, [task, row, width]. With `by_row`, each row has a baseline of its own."""
        mean = rows.mean(0, dtype=np.float64)
        baseline = (mean if by_row else mean.mean(0, keepdims=True)).astype(np.float32)
        if not varies(rows.reshape(-1, baseline.size)).any():
            raise InputError("This site holds the same values in every task; choose another.")
        network = TopK(rows.shape[2], n_features, k, seed)
        return cls(torch.from_numpy(baseline), typical_size(rows - baseline), network)

    @classmethod
    def from_state(cls, state: dict[str, Tensor], k: int) -> Self:
        weights = dict(state)
        baseline, scale = weights.pop("baseline"), weights.pop("scale")
        network = TopK(baseline.shape[1], len(weights["bias"]), k)
        network.load_state_dict(weights)
        return cls(baseline, scale.item(), network.requires_grad_(False))

    def state(self) -> dict[str, Tensor]:
        scale = torch.tensor(self.scale, dtype=torch.float64)
        return {"baseline": self.baseline, "scale": scale, **self.network.state_dict()}

    def standardised(self, rows: Tensor) -> Tensor:
        return self.centred(rows) / self.scale

    def encode(self, rows: Tensor) -> Tensor:
        """In units of a row's typical length."""
        return self.network.encode(self.standardised(rows))

    def reconstruct(self, rows: Tensor) -> Tensor:
        return self.baseline.to(rows) + self.scale * self.network.decode(self.encode(rows))

    def steered(
        self, rows: Tensor, features: Tensor, factor: float, along: Tensor | None = None
    ) -> Tensor:
        """Multiply one feature of each task by `factor`, and keep all else, the error too.

        `along`, [batch, width], moves the rows just as far in other directions.
        """
        activity = self.encode(rows).take_along_dim(features[:, None, None], dim=2)
        directions = self.network.directions[features] if along is None else along
        return rows + (factor - 1) * self.scale * activity * directions[:, None]


@dataclass(frozen=True, eq=False)
class Principal(Dictionary):
    """Every principal component is a unit, and the first k rebuild a row."""

    axes: Tensor
    """[width, component], by falling variance."""
    k: int

    @classmethod
    def fit(cls, baseline: Tensor, rows: Tensor, k: int) -> Self:
        centred = Dictionary(baseline).centred(rows).flatten(0, 1).cpu().double()
        _, by_rising_variance = torch.linalg.eigh(centred.T @ centred)
        return cls(baseline, by_rising_variance.flip(1).float().to(rows), k)

    def encode(self, rows: Tensor) -> Tensor:
        return self.centred(rows) @ self.axes

    def reconstruct(self, rows: Tensor) -> Tensor:
        kept = self.axes[:, : self.k]
        return self.baseline.to(rows) + self.centred(rows) @ kept @ kept.T


@dataclass(frozen=True, eq=False)
class Neurons(Dictionary):
    """Every coordinate is a unit, and the k farthest from their means rebuild a row."""

    k: int

    def encode(self, rows: Tensor) -> Tensor:
        return self.centred(rows)

    def reconstruct(self, rows: Tensor) -> Tensor:
        centred = self.centred(rows)
        places = centred.abs().topk(min(self.k, rows.shape[2])).indices
        kept = torch.zeros_like(rows).scatter(2, places, centred.gather(2, places))
        return self.baseline.to(rows) + kept
