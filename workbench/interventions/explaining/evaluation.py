"""The table model on a user's file: held-out scores beside the baselines', and explanations."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupShuffleSplit

from probes.results import Finding
from workbench.core.arrays import Array
from workbench.core.errors import InputError, Setting, unknown
from workbench.core.threads import one_thread
from workbench.interventions.explaining.explanation import PredictionExplanation, explain
from workbench.interventions.explaining.predictors import holds_classes
from workbench.models.table_baselines import (
    BASELINES,
    GP,
    MAX_SCORED,
    OURS,
    HeldOutSplit,
    held_out_scores,
)
from workbench.models.table_estimators import TableClassifier, TableRegressor
from workbench.reading.selection import Selection
from workbench.reading.table import DATE, NUMBER, Table, frame_table
from workbench.reading.times import read_time
from workbench.tasks.own_labels import column_label, is_table, named_table, require_count
from workbench.tasks.own_table import MAX_CLASSES

EXAMPLE = "houses"
TARGETS = ("number", "class")
DEFAULT_CONTEXT = 256
_MIN_ROWS = 20
_HELD_OUT_SHARE = 0.25


def _houses(n_rows: int = 240) -> pd.DataFrame:
    """Made up. The door's number does not affect the price."""
    rng = np.random.default_rng(0)
    area, age = rng.lognormal(4.4, 0.35, n_rows).round(), rng.integers(0, 100, n_rows)
    town, has_garden = rng.integers(0, 3, n_rows), rng.random(n_rows) < 0.4
    price = area * np.array([2.5, 4, 3])[town] + 60 * np.exp(-age / 20) + 30 * has_garden
    return pd.DataFrame(
        {
            "area": area,
            "town": np.array(["Ayr", "Bath", "Cork"])[town],
            "age": np.where(rng.random(n_rows) < 0.05, np.nan, age),
            "garden": np.where(has_garden, "yes", "no"),
            "door": rng.integers(1, 200, n_rows),
            "price": (price + rng.normal(0, 12, n_rows)).round(),
        }
    )


def read_cases(data: Any) -> Table:
    if isinstance(data, str) and data == EXAMPLE:
        return frame_table(_houses())
    if not is_table(data):
        raise InputError(f"data must be a file or a DataFrame, not {type(data).__name__}.")
    return named_table(data, None, None)[1]


def _typed(table: Table, index: Any) -> pd.DataFrame:
    """Numbers, dates and text, with NaN for a blank."""
    columns = {}
    for column in table.columns:
        if column.kind == DATE:
            days = read_time(table, column, Selection()).values
            columns[column.name] = pd.Series(pd.to_datetime(days, unit="D").round("s"))
        else:
            values = pd.Series(column_label(column))
            columns[column.name] = values if column.kind == NUMBER else values.mask(values == "")
    return pd.DataFrame(columns).set_axis(index)


def _split(X: pd.DataFrame, n_context: int, seed: int) -> tuple[Array, Array]:
    """Copies of a row stay on one side, unless so few rows differ that chance makes copies."""
    groups = pd.util.hash_pandas_object(X, index=False).to_numpy()
    groups = groups if len(np.unique(groups)) >= _MIN_ROWS else np.arange(len(X))
    splitter = GroupShuffleSplit(1, test_size=_HELD_OUT_SHARE, random_state=seed)
    rng = np.random.default_rng(seed)
    context, held_out = map(rng.permutation, next(splitter.split(X, groups=groups)))
    return np.sort(context[:n_context]), np.sort(held_out[:MAX_SCORED])


def _for_baselines(X: pd.DataFrame, like: pd.DataFrame) -> pd.DataFrame:
    """Dates as days, and no column that is empty in `like`."""
    dates = X.select_dtypes("datetime")
    days = {name: (own - pd.Timestamp(0)) / pd.Timedelta(days=1) for name, own in dates.items()}
    return X.assign(**days).loc[:, like.notna().any()]


@dataclass(frozen=True, eq=False, repr=False)
class TableEvaluation(Finding):
    """A table's training rows and held-out rows, with the estimator that is fitted to the first."""

    estimator: TableRegressor | TableClassifier
    X: pd.DataFrame
    y: pd.Series
    X_held_out: pd.DataFrame
    y_held_out: pd.Series
    notes: tuple[str, ...] = ()

    @property
    def sentence(self) -> str:
        """What is predicted, and from how many rows."""
        kind = "class" if isinstance(self.estimator, TableClassifier) else "number"
        return (
            f"{self.y.name!r} is predicted as a {kind}. Every method is fitted to "
            f"{len(self.y):,} rows, and scored on {len(self.y_held_out):,} others."
        )

    @cached_property
    def _scores(self) -> pd.DataFrame:
        has_classes = isinstance(self.estimator, TableClassifier)
        targets = self.y.to_numpy(), self.y_held_out.to_numpy()
        split = HeldOutSplit(self.X, self.X_held_out, *targets, has_classes)
        x, x_query = (_for_baselines(own, self.X) for own in (self.X, self.X_held_out))
        plain = replace(split, x=x, x_query=x_query)
        methods = [OURS, *(method for method in BASELINES if method != GP)]  # the GP is too slow
        scores = pd.DataFrame(held_out_scores(m, split if m == OURS else plain) for m in methods)
        own = scores[["auc", "log_loss"]] if has_classes else {"rmse": np.exp(scores["log_rmse"])}
        return pd.DataFrame({"method": methods, **own})

    @one_thread()
    def table(self) -> pd.DataFrame:
        """Each method's held-out RMSE, or for classes its AUC and log loss."""
        return self._scores.copy()

    def predictions(self) -> pd.DataFrame:
        """Columns row, y and prediction; for classes, also the true class's probability."""
        X, y = self.X_held_out, self.y_held_out.to_numpy()
        table = pd.DataFrame({"row": X.index, "y": y, "prediction": self.estimator.predict(X)})
        if isinstance(self.estimator, TableClassifier):
            is_true = y[:, None] == self.estimator.classes_
            table["probability"] = (self.estimator.predict_proba(X) * is_true).sum(1)
        return table

    def explain(self, row: Any) -> PredictionExplanation:
        """`interventions.explain` for one of the held-out rows."""
        if row not in self.X_held_out.index:
            raise InputError(Setting("row", row), " is not among the held-out rows.")
        return explain(self.estimator, self.X, self.y, self.X_held_out.loc[[row]])

    def plot(self, row: Any = None) -> Any:
        """The held-out predictions against the truth, with `row` marked."""
        from workbench.interventions.explaining import plots

        return plots.held_out_figure(self.predictions(), str(self.y.name), row)


def _has_classes(y: pd.Series, target: str | None) -> bool:
    is_number = y.dtype.kind == "f"
    if y.dtype.kind == "M" or (target == "number" and not is_number):
        raise InputError(
            f"{y.name!r} holds no numbers to predict. Choose another ", Setting("y"), "."
        )
    # A file does not tell integers from floats.
    values = pd.to_numeric(y, downcast="integer") if is_number else y
    has_classes = target == "class" if target else holds_classes(values.to_numpy())
    if has_classes and (n_classes := y.nunique()) > MAX_CLASSES:
        limit = f"{y.name!r} has {n_classes:,} classes; the limit is {MAX_CLASSES}."
        raise InputError(f"{limit} Choose another ", Setting("y"), ".")
    return has_classes


@one_thread()
def evaluate_table(
    data: Any = EXAMPLE,
    y: str | None = None,
    *,
    target: str | None = None,
    n_context: int = DEFAULT_CONTEXT,
    seed: int = 0,
) -> TableEvaluation:
    """Hold out a random quarter of a table, and fit dva-table to up to `n_context` other rows.

    `data` is a file, a DataFrame, or "houses" for a synthetic example. `y` names the column to
    predict, by default the last. `target` is "number" or "class", and by default follows y.
    """
    if target not in (None, *TARGETS):
        raise unknown("target", target, TARGETS)
    require_count("n_context", n_context or 0, _MIN_ROWS // 2)
    require_count("seed", seed, 0)
    table = read_cases(data)
    name = table.names[-1] if y is None else table[y].name
    whole = _typed(table, data.index if isinstance(data, pd.DataFrame) else table.lines)
    X = whole.dropna(subset=name)
    X, values = X.drop(columns=name), X[name]
    if len(X) < _MIN_ROWS or not X.notna().any(axis=None):
        raise InputError(
            f"This needs {_MIN_ROWS} rows with a value of {name!r}, and another column."
        )
    has_classes = _has_classes(values, target)
    if has_classes and values.dtype.kind == "f":
        values = values.map(lambda value: str(value).removesuffix(".0"))
    context, held_out = _split(X, n_context, seed)
    if min(values.iloc[rows].nunique() for rows in (context, held_out)) < 2:
        raise InputError(f"{name!r} has too few different values to both fit and test a model.")
    parts = [own.iloc[rows] for rows in (context, held_out) for own in (X, values)]
    estimator = (TableClassifier if has_classes else TableRegressor)().fit(*parts[:2])
    return TableEvaluation(estimator, *parts, tuple(table.notes))  # type: ignore[call-arg, arg-type]
