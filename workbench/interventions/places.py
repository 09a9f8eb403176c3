"""Which part of an activation is edited: some heads, some positions, or a band of frequencies."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.core.arrays import Array, as_finite
from workbench.core.errors import InputError, MissingPart, unknown
from workbench.interventions.circuits.names import head_name
from workbench.interventions.pairs import Pairs
from workbench.models.hooked import Hooked
from workbench.models.sites import row_axis

Heads = int | Sequence[int] | None
Positions = Any
"""A name from POSITIONS, row numbers, or a mask of [rows] or [pairs, rows].

Points are numbered as the context and then the queries, whichever of them a hook has.
"""
POSITIONS = ("context", "queries")
_HEAD = re.compile(r"L(\d{1,4})H(\d{1,4})")
_EDGE_TOLERANCE_HZ = 1e-6


def rows_in_band(frequencies: Array, low: Any, high: Any) -> Array:
    return (frequencies >= low - _EDGE_TOLERANCE_HZ) & (frequencies <= high + _EDGE_TOLERANCE_HZ)


def _as_mask(positions: Positions, n_pairs: int, n_rows: int) -> Array:
    """[pairs, rows]"""
    given = np.asarray(positions.cpu() if isinstance(positions, Tensor) else positions)
    if given.dtype == bool and given.shape in ((n_rows,), (n_pairs, n_rows)):
        return np.broadcast_to(given, (n_pairs, n_rows))
    are_numbers = given.dtype.kind in "iu" and given.ndim < 2 and given.size
    if not (are_numbers and -n_rows <= given.min() and given.max() < n_rows):
        raise InputError(
            f"positions must be {' or '.join(map(repr, POSITIONS))}, row numbers below {n_rows}, "
            f"or a mask of [{n_rows}] or [{n_pairs}, {n_rows}]."
        )
    mask = np.zeros((n_pairs, n_rows), bool)
    mask[:, given] = True
    return mask


@dataclass(frozen=True)
class RowChoice:
    """Some positions, or a band, as a mask at any hook of a model."""

    model: Hooked
    pairs: Pairs
    positions: Positions = None
    band: tuple[Any, Any] | None = None
    """In Hz. Each end is a number, or has one for each pair."""

    def mask(self, hook: str, activation: Tensor) -> Tensor:
        """Booleans that broadcast against the activation."""
        if self.positions is None and self.band is None:
            return activation.new_ones((1,) * activation.ndim, dtype=torch.bool)
        if activation.ndim < 3 and self.model.rows(hook) == "other":
            raise MissingPart(f"{hook} has no positions to choose from.")
        axis = row_axis(hook) % activation.ndim
        chosen = np.ones((self.pairs.n_pairs, activation.shape[axis]), bool)
        if self.band is not None:
            chosen &= self._in_band(hook, self.band)
        if self.positions is not None:
            chosen &= self._at_positions(hook, activation.shape[axis])
        shape = [1] * activation.ndim
        shape[0], shape[axis] = chosen.shape
        return torch.as_tensor(chosen, device=activation.device).view(shape)

    def _in_band(self, hook: str, band: tuple[Any, Any]) -> Array:
        frequencies = self.model.frequencies
        if self.model.rows(hook) != "frequencies":
            raise InputError(f"The rows of {hook} are no frequencies; try 'spectrum' or 'gain'.")
        ends = [as_finite(end, "band") for end in band] if np.iterable(band) else []
        if len(ends) != 2 or any(end.shape not in ((), (self.pairs.n_pairs,)) for end in ends):
            raise InputError("band must be (low, high) in Hz: numbers, or one for each pair.")
        return rows_in_band(frequencies, *(end.reshape(-1, 1) for end in ends))

    def _at_positions(self, hook: str, n_rows: int) -> Array:
        kind, positions = self.model.rows(hook), self.positions
        n_pairs, n_context = self.pairs.base.shape
        n_query = self.pairs.queries.shape[1]
        is_named = isinstance(positions, str)
        if is_named and positions not in POSITIONS:
            raise unknown("positions", positions, POSITIONS)
        if kind not in ("points", "context", "queries"):
            if is_named:
                raise MissingPart(f"{hook} has no row for each point; its rows are {kind}.")
            return _as_mask(positions, n_pairs, n_rows)
        if is_named:
            is_query = np.arange(n_context + n_query) >= n_context
            positions = is_query if positions == "queries" else ~is_query
        points = _as_mask(positions, n_pairs, n_context + n_query)
        own = {"points": points, "context": points[:, :n_context], "queries": points[:, n_context:]}
        # A model may put rows of its own before the points.
        return np.pad(own[kind], ((0, 0), (n_rows - own[kind].shape[1], 0)))


def named_heads(model: Hooked, names: Sequence[str]) -> dict[int, list[int]]:
    """The heads of each layer, from names such as "L2H7"."""
    by_layer: dict[int, list[int]] = {}
    for name in dict.fromkeys([names] if isinstance(names, str) else names):
        if not (found := _HEAD.fullmatch(str(name))):
            raise InputError(f"{name!r} names no head, as L2H7 does: layer 2, head 7.")
        layer, head = map(int, found.groups())
        model.head_axis(model.hook_at("z", layer), head)  # refuses either out of range
        by_layer.setdefault(layer, []).append(head)
    if not by_layer:
        raise InputError("The list of heads is empty.")
    return by_layer


def checked_heads(model: Hooked, names: Sequence[str]) -> list[str]:
    """Each once, by layer."""
    by_layer = named_heads(model, names)
    return [head_name(layer, head) for layer, heads in by_layer.items() for head in heads]


def head_mask(model: Hooked, hook: str, heads: Heads, activation: Tensor) -> Tensor:
    """Booleans that broadcast against the activation."""
    shape = [1] * activation.ndim
    if heads is None:
        return activation.new_ones(shape, dtype=torch.bool)
    listed = np.ravel(heads).tolist()
    if not listed:
        raise InputError("The list of heads is empty; leave it out to take all of them.")
    (axis,) = {model.head_axis(hook, head) for head in listed}
    mask = activation.new_zeros(activation.shape[axis], dtype=torch.bool)
    mask[[int(head) for head in listed]] = True
    shape[axis] = len(mask)
    return mask.view(shape)
