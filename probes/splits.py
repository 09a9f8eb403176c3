"""Train, validation and test rows, split by task."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from probes.arrays import Array, plain_array

MIN_TASKS = 20
_MIN_TO_HOLD_OUT = 8
_TRAIN_PERCENT, _VALIDATION_PERCENT = 65, 15
_FITTED_PERCENT = _TRAIN_PERCENT + _VALIDATION_PERCENT


@dataclass(frozen=True)
class Split:
    """The row numbers of each part."""

    train: Array
    validation: Array
    test: Array


def _numbered(groups: ArrayLike) -> Array:
    names = plain_array(groups)
    if (names != names).any():  # only NaN differs from itself
        raise ValueError("groups contains NaN, or a masked or missing value.")
    return np.unique(names, return_inverse=True)[1]


def split_tasks(n_rows: int, seed: int = 0, groups: ArrayLike | None = None) -> Split:
    """A 65/15/20 split. Rows with the same `groups` value (one task) stay together."""
    task = np.arange(n_rows) if groups is None else _numbered(groups)
    if len(task) != n_rows:
        raise ValueError(f"groups has {len(task)} entries for {n_rows} rows.")
    n_tasks = int(task.max(initial=-1)) + 1
    if n_tasks < MIN_TASKS:
        raise ValueError(f"A probe needs at least {MIN_TASKS} tasks to split, not {n_tasks}.")
    rank = np.random.default_rng(seed).permutation(n_tasks)[task]
    order = np.argsort(rank, kind="stable")
    ends = [round(percent / 100 * n_tasks) for percent in (_TRAIN_PERCENT, _FITTED_PERCENT)]
    cuts = np.searchsorted(rank[order], ends)
    return Split(*np.split(order, cuts))


def hold_out(X: Array, y: Array, seed: int) -> tuple[Array, Array, Array, Array]:
    """Training and validation parts in the ratio 65:15, for a `fit` that was given none."""
    if len(X) < _MIN_TO_HOLD_OUT:
        raise ValueError(f"Too few samples to hold any out for validation: n_samples={len(X)}.")
    order = np.random.default_rng(seed).permutation(len(X))
    train, validation = np.split(order, [round(len(X) * _TRAIN_PERCENT / _FITTED_PERCENT)])
    return X[train], y[train], X[validation], y[validation]
