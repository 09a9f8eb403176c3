"""A user's table as numbers: one input for each column, with NaN where a value is missing."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from workbench.core.arrays import Array
from workbench.core.dates import as_numbers, dates_to_days
from workbench.core.errors import InputError

MAX_CODED_LEVELS = 12
"""The prior has no column with more categories. Beyond it, a category is its mean target."""
_MIN_READABLE = 0.8
"""Of a text column's distinct values. The rest, such as "?", then stand for missing values."""
_N_FOLDS = 10
_PRIOR_ROWS = 2
"""A category's mean is drawn towards the overall mean, as if by so many more rows."""


def _plain(column: pd.Series) -> pd.Series:
    """Numbers and text, with NaN for a blank."""

    def plain(value: Any) -> Any:
        return float(value) if isinstance(value, Real | np.bool_) else str(value).strip() or np.nan

    return column.astype(object).where(column.notna(), np.nan).map(plain).astype(object)


def _read_numbers(column: pd.Series) -> Array:
    if types.is_numeric_dtype(column) or types.is_timedelta64_dtype(column):
        return as_numbers(column)[0]
    return pd.to_numeric(_plain(column), errors="coerce").to_numpy(float)


def _read_dates(column: pd.Series) -> Array:
    """In days. Text must be in ISO form, in which no day can be taken for a month."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return as_numbers(column)[0]
    dates = pd.to_datetime(column.astype(str), format="ISO8601", utc=True, errors="coerce")
    return dates_to_days(dates.dt.tz_localize(None))


@dataclass(frozen=True)
class _Quantity:
    is_dated: bool
    blanks: frozenset[Any] = frozenset()

    def _read(self, column: pd.Series) -> tuple[Array, set[Any]]:
        """The values, and whatever could not be read."""
        values = _read_dates(column) if self.is_dated else _read_numbers(column)
        return values, set(_plain(column[np.isnan(values)]).dropna())

    @classmethod
    def of(cls, column: pd.Series) -> "_Quantity | None":
        for is_dated in (False, True):
            values, unread = cls(is_dated)._read(column)
            n_read = len(np.unique(values[~np.isnan(values)]))
            if n_read >= _MIN_READABLE * (n_read + len(unread)):
                return cls(is_dated, frozenset(unread))
        return None

    def __call__(self, column: pd.Series) -> Array:
        values, unread = self._read(column)
        if strange := unread - self.blanks:
            kind = "dates" if self.is_dated else "numbers"
            value = min(map(str, strange))
            raise InputError(f"Column {column.name!r} held {kind} in fit, and here has {value!r}.")
        if np.isinf(values).any():
            raise InputError(f"Column {column.name!r} contains infinity. Use NaN for a gap.")
        return values


@dataclass(frozen=True)
class _Categories:
    """One that was never seen counts as missing."""

    numbers: dict[Any, float]

    def __call__(self, column: pd.Series) -> Array:
        return _plain(column).map(self.numbers).to_numpy(float)


def _coded(levels: Any) -> _Categories:
    return _Categories({level: float(code) for code, level in enumerate(levels)})


def _means(labels: pd.Series, target: Array) -> pd.DataFrame:
    groups = pd.DataFrame(target - target.mean(0)).groupby(labels.to_numpy(), sort=False)
    return groups.sum().div(groups.size() + _PRIOR_ROWS, axis=0)


@dataclass(frozen=True)
class TargetMeans(_Categories):
    """Categories that stand for their mean target, through which a row also reaches a query."""

    labels: pd.Series
    score: Array
    """[rows, 1]"""

    @classmethod
    def of(cls, labels: pd.Series, score: Array) -> "TargetMeans":
        return cls(_means(labels, score)[0].to_dict(), labels, score)

    def keeping(self, is_kept: Array) -> "TargetMeans":
        return self.of(self.labels[is_kept], self.score[is_kept])

    def pulls(self, column: pd.Series) -> Array:
        """[len(column), rows]: how far each of the fitted rows moves each value."""
        is_alike = _plain(column).to_numpy()[:, None] == self.labels.to_numpy()
        gaps = self.score.T - np.nan_to_num(self(column))[:, None]
        return is_alike * gaps / (is_alike.sum(1, keepdims=True) - 1 + _PRIOR_ROWS)


def _by_target(labels: pd.Series, target: Array) -> tuple[TargetMeans, Array]:
    """The context's own rows get means from other rows, or the column would give their y away."""
    # With several classes, the direction in which the categories differ most.
    direction = np.linalg.svd(_means(labels, target), full_matrices=False).Vh[:1].T
    score = (target - target.mean(0)) @ direction
    score *= np.copysign(1, score[0])  # whichever sign the order of the classes gave it
    folds = np.random.default_rng(0).permutation(len(labels)) % _N_FOLDS
    own = np.empty(len(labels))
    for fold in range(_N_FOLDS):
        is_held = folds == fold
        own[is_held] = labels[is_held].map(_means(labels[~is_held], score[~is_held])[0])
    return TargetMeans.of(labels, score), own


def _fit_column(column: pd.Series, target: Array) -> tuple[_Quantity | _Categories, Array]:
    reader: _Quantity | _Categories | None = None
    if not isinstance(column.dtype, pd.CategoricalDtype):
        reader = _Quantity.of(column)
    elif column.dtype.ordered:
        reader = _coded(_plain(column.dtype.categories.to_series()))
    if reader is None:
        labels = _plain(column)
        counts = labels.value_counts()
        if len(counts) > MAX_CODED_LEVELS:
            return _by_target(labels, target)
        reader = _coded(sorted(counts.index, key=lambda level: (counts[level], str(level))))
    return reader, reader(column)


@dataclass(frozen=True)
class TableColumns:
    """How each column of the fitted table is read."""

    readers: tuple[_Quantity | _Categories, ...]

    @classmethod
    def fit(cls, table: pd.DataFrame, target: Array) -> tuple["TableColumns", Array]:
        """With the table's own numbers. `target` is [rows, 1], or each class's indicator."""
        fitted = (_fit_column(column, target) for _, column in table.items())
        readers, values = zip(*fitted, strict=True)
        return cls(readers), np.column_stack(values)

    def __call__(self, table: pd.DataFrame) -> Array:
        pairs = zip(self.readers, table.items(), strict=True)
        return np.column_stack([read(column) for read, (_, column) in pairs])
