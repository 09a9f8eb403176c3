"""Train, validation and test rows, split by task."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probes.arrays import Array, plain_array

MIN_TASKS = 20
INTERVAL_ENDS = (2.5, 97.5)
_RESAMPLES = 1000
_MIN_TO_HOLD_OUT = 8
_TRAIN_PERCENT, _VALIDATION_PERCENT = 65, 15
_FITTED_PERCENT = _TRAIN_PERCENT + _VALIDATION_PERCENT


@dataclass(frozen=True)
class Split:
    """The row numbers of each part."""

    train: Array
    validation: Array
    test: Array
    groups: Array | None = None
    """A number for each row. Rows that share one are resampled together, in an interval."""

    def resampled_shares(self, seed: int) -> Array:
        """[resample, test row]: bootstrap weights that sum to one."""
        groups = self.test if self.groups is None else self.groups[self.test]
        numbers, distinct = pd.factorize(groups)
        counts = _resampled_counts(len(distinct), seed)[:, numbers]
        return counts / counts.sum(1, keepdims=True)


@lru_cache(maxsize=1)  # the cells of a sweep all draw the same
def _resampled_counts(n_groups: int, seed: int) -> Array:
    equal = np.full(n_groups, 1 / n_groups)
    return np.random.default_rng(seed).multinomial(n_groups, equal, _RESAMPLES)


def _numbered(groups: ArrayLike) -> Array:
    names = plain_array(groups)
    if (names != names).any():  # only NaN differs from itself
        raise ValueError("groups contains NaN, or a masked or missing value.")
    return np.unique(names, return_inverse=True)[1]


def _stratified(rank: Array, classes: Array) -> Array:
    """The same random order within each class, with the classes spread evenly through it."""
    by_class = pd.Series(rank).groupby(classes)
    places = (by_class.rank() - 0.5) / by_class.transform("size")
    return np.lexsort((rank, places)).argsort()


def split_tasks(
    n_rows: int, seed: int = 0, groups: ArrayLike | None = None, classes: ArrayLike | None = None
) -> Split:
    """A 65/15/20 split. Rows with the same `groups` value (one task) stay together.

    With `classes`, each part gets its share of every class.
    """
    task = np.arange(n_rows) if groups is None else _numbered(groups)
    if len(task) != n_rows:
        raise ValueError(f"groups has {len(task)} entries for {n_rows} rows.")
    n_tasks = int(task.max(initial=-1)) + 1
    if n_tasks < MIN_TASKS:
        raise ValueError(f"A probe needs at least {MIN_TASKS} tasks to split, not {n_tasks}.")
    rank = np.random.default_rng(seed).permutation(n_tasks)
    if classes is not None:
        rank = _stratified(rank, plain_array(classes)[np.unique(task, return_index=True)[1]])
    rank = rank[task]
    order = np.argsort(rank, kind="stable")
    ends = [round(percent / 100 * n_tasks) for percent in (_TRAIN_PERCENT, _FITTED_PERCENT)]
    cuts = np.searchsorted(rank[order], ends)
    train, validation, test = np.split(order, cuts)
    return Split(train, validation, test, task)


def hold_out(X: Array, y: Array, seed: int) -> tuple[Array, Array, Array, Array]:
    """Training and validation parts in the ratio 65:15, for a `fit` that was given none."""
    if len(X) < _MIN_TO_HOLD_OUT:
        raise ValueError(f"Too few samples to hold any out for validation: n_samples={len(X)}.")
    order = np.random.default_rng(seed).permutation(len(X))
    train, validation = np.split(order, [round(len(X) * _TRAIN_PERCENT / _FITTED_PERCENT)])
    return X[train], y[train], X[validation], y[validation]
