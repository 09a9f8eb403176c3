"""scikit-learn estimators that predict with the table model."""

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from probes.arrays import without_mask
from workbench.core.arrays import Array, as_finite
from workbench.core.columns import column_names, in_order
from workbench.core.errors import InputError, as_input_errors
from workbench.core.memory import require_memory
from workbench.core.threads import one_thread, threads_for
from workbench.models.inputs import widened
from workbench.models.pfn.table import TablePFN
from workbench.models.registry import Model, as_model
from workbench.models.table_columns import TableColumns

MAX_ROWS = 50_000
MAX_CONTEXT = 2500
"""Rows in one pass, whose time grows with their cube. A longer table is split."""
MAX_QUERIES = 2500
_KEPT_ON_EACH_SIDE = 0.6
"""The two sides of a split overlap, so that a query near the cut has neighbours across it."""


def as_frame(X: Any, name: str = "X") -> pd.DataFrame:
    if not isinstance(X, pd.DataFrame):
        with as_input_errors():
            return pd.DataFrame(check_array(without_mask(X), dtype=None, ensure_all_finite=False))
    if X.empty:
        raise InputError(f"{name} is empty: it has {len(X)} row(s) and {X.shape[1]} column(s).")
    return X if column_names(X) is None else X.rename(columns=str)


def _best_cut(x: Array, target: Array) -> tuple[int, Array]:
    """The column whose lower and upper halves differ most in their targets, and its order."""
    orders = x.argsort(0, kind="stable").T
    gaps = [
        np.square((target[order[: len(x) // 2]] - target.mean(0)).sum(0)).sum() for order in orders
    ]
    column = int(np.argmax(gaps))
    return column, orders[column]


def _regions(
    x: Array, target: Array, x_query: Array, rows: Array, queries: Array
) -> Iterator[tuple[Array, Array]]:
    """Contexts short enough for one pass, each with the queries that fall into it.

    The cuts depend on the fitted table alone, so no query changes another's prediction.
    """
    if len(rows) <= MAX_CONTEXT or not len(queries):
        for first in range(0, len(queries), MAX_QUERIES):
            yield rows, queries[first : first + MAX_QUERIES]
        return
    rows = np.random.default_rng(0).permutation(rows)  # ties must not fall in the file's order
    column, order = _best_cut(x[rows], target[rows])
    rows, n_kept = rows[order], round(_KEPT_ON_EACH_SIDE * len(rows))
    is_low = x_query[queries, column] <= x[rows[len(rows) // 2], column]
    yield from _regions(x, target, x_query, rows[:n_kept], queries[is_low])
    yield from _regions(x, target, x_query, rows[-n_kept:], queries[~is_low])


def regions(x: Array, target: Array, x_query: Array) -> Iterator[tuple[Array, Array]]:
    """The rows of x and of x_query in each pass. `target` is as for `TableColumns.fit`."""
    last, last_query = (np.nan_to_num(part, nan=np.inf) for part in (x, x_query))
    return _regions(last, target, last_query, np.arange(len(x)), np.arange(len(x_query)))


def checked_rows(X: Any, y: Any) -> tuple[pd.DataFrame, Array]:
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    table = as_frame(X)
    with as_input_errors():
        y = column_or_1d(without_mask(y), warn=True)
        check_consistent_length(table, y)
    if not 2 <= len(y) <= MAX_ROWS:
        raise InputError(f"X has {len(y):,} sample(s), and fit takes 2 to {MAX_ROWS:,} rows.")
    if n_missing := pd.isna(y).sum():
        raise InputError(f"y is missing or NaN in {n_missing} row(s). Leave those rows out.")
    return table, y


def numbered_classes(y: Array) -> tuple[Array, Array]:
    """The classes in order, and the number of each row's."""
    y = pd.Series(y).infer_objects().to_numpy() if y.dtype == object else y
    if y.dtype == object and not all(isinstance(label, str) for label in y):
        raise InputError("Unknown label type: y's labels must be all text, or all numbers.")
    with as_input_errors():
        check_classification_targets(y)
    classes, numbers = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise InputError("y has only one class, and fit needs two or more.")
    what = f"A table of {len(y):,} rows and {len(classes):,} classes"
    require_memory(8 * len(y) * len(classes), what, "Is y an identifier?")
    return classes, numbers


def as_target(y: Array, n_classes: int) -> Array:
    """[rows, 1], or each class's indicator."""
    return (y[:, None] == np.arange(n_classes)).astype(float) if n_classes else y[:, None]


def in_float64(model: TablePFN) -> TablePFN:
    """A copy: in float32, the order of the rows would show in the fourth digit."""
    return copy.deepcopy(model).to(widened(model.head.linear.weight))


class TableEstimator(BaseEstimator):
    def __init__(self, model: Model = "dva-table", device: str | None = None) -> None:
        self.model = model
        self.device = device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _network(self) -> TablePFN:
        model = as_model(self.model, self.device)
        if not isinstance(model, TablePFN):
            raise InputError(f"{type(self).__name__} needs table attention, as dva-table has.")
        return in_float64(model)

    def _remember(self, table: pd.DataFrame, y: Array, target: Array) -> None:
        """Nothing is stored until all is checked, so a refused fit leaves the last one whole."""
        network = self._network()
        if not network.takes(table.shape[1]):
            limit = network.cfg.n_inputs
            raise InputError(f"X has {table.shape[1]} columns, and this model takes 1 to {limit}.")
        columns, x = TableColumns.fit(table, target)
        with as_input_errors():
            validate_data(self, table, skip_check_array=True)
        self.network_, self.columns_ = network, columns
        self._names = tuple(map(str, table.columns))
        self.X_train_, self.y_train_, self._target = x, y, target

    def _passes(self, X: Any, n_classes: int = 0) -> Iterator[tuple[Array, Array, torch.Tensor]]:
        """Which rows of X each pass predicts, its context's y, and its output."""
        check_is_fitted(self)
        table = in_order(as_frame(X), self._names)
        with as_input_errors():
            validate_data(self, table, reset=False, skip_check_array=True)
        x, x_query = self.X_train_, self.columns_(table)
        for rows, queries in regions(x, self._target, x_query):
            y = self.y_train_[rows]
            with torch.no_grad(), threads_for(self.network_.n_layers * len(rows) ** 3):
                out = self.network_(x[rows], y, x_query[queries], n_classes)
            yield queries, y, out


def _in_place(parts: list[tuple[Array, torch.Tensor]]) -> Array:
    """The passes' results, in the order of the rows of X."""
    queries, results = zip(*parts, strict=True)
    return torch.cat(results).cpu().numpy()[np.concatenate(queries).argsort()]


class TableRegressor(RegressorMixin, TableEstimator):
    """Predicts a number from a table of numbers, categories, text labels, dates and gaps.

    `fit` only reads the table. The model has seen no real data, and has no settings to tune.
    """

    @one_thread()
    def fit(self, X: Any, y: Any) -> Self:
        """X is a DataFrame or an array of up to 128 columns and 50,000 rows."""
        table, y = checked_rows(X, y)
        y = as_finite(y, "y").copy()
        self._remember(table, y, as_target(y, 0))
        return self

    @one_thread()
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean at each row; with `return_std`, also the deviation of a new observation."""
        parts = [
            (queries, torch.cat(self.network_.moments(out, y)).T)
            for queries, y, out in self._passes(X)
        ]
        mean, std = _in_place(parts).T
        return (mean, std) if return_std else mean


class TableClassifier(ClassifierMixin, TableEstimator):
    """Predicts one of any number of classes, from the same tables as `TableRegressor`."""

    @one_thread()
    def fit(self, X: Any, y: Any) -> Self:
        """X is a DataFrame or an array of up to 128 columns and 50,000 rows."""
        table, y = checked_rows(X, y)
        classes, numbers = numbered_classes(y)
        self._remember(table, numbers, as_target(numbers, len(classes)))
        self.classes_ = classes
        return self

    @one_thread()
    def predict_proba(self, X: Any) -> Array:
        """[rows, class], in the order of `classes_`."""
        check_is_fitted(self)
        passes = self._passes(X, len(self.classes_))
        return _in_place([(queries, out[0, ..., 0].softmax(-1)) for queries, _, out in passes])

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]
