"""`TableRegressor` and `TableClassifier` on real tables, beside what a user would fit instead.

Of each kind of task, the second, fourth and so on in the index are scored. The others were looked
at while the model and its prior were designed.
"""

import json
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import ensemble, gaussian_process, linear_model
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from workbench.benchmarks import Measurement, Settings, measured
from workbench.benchmarks.kernels import kernels
from workbench.core.arrays import Array
from workbench.core.errors import InputError, Setting
from workbench.core.files import read_text
from workbench.core.statistics import NORMAL_95, bootstrap, mean_interval
from workbench.models.table_estimators import TableClassifier, TableRegressor
from workbench.tasks import TaskSet

_OURS, _FOREST, _GP = "dva-table", "random forest", "fitted GP"
_TASKS = ("regression", "classification")
_MAX_SCORED = 500
_MAX_CONTEXT_SHARE = 0.8
_MAX_GP_ROWS = 400
_MIN_PROBABILITY = 1e-3
"""Or one class without a vote would make a forest's log loss infinite."""


class _FittedGP(BaseEstimator):
    """A Matérn GP with a lengthscale for each input, which are fitted on the first 400 rows."""

    def _make(self, **settings: Any) -> Any:
        return gaussian_process.GaussianProcessRegressor(normalize_y=True, **settings)

    def _kernel(self, n_inputs: int) -> Any:
        return ConstantKernel() * Matern(np.full(n_inputs, n_inputs**0.5), nu=2.5) + WhiteKernel(
            0.1
        )

    def fit(self, x: Array, y: Array) -> Self:
        tuned = self._make(kernel=self._kernel(x.shape[1])).fit(x[:_MAX_GP_ROWS], y[:_MAX_GP_ROWS])
        self.gp_ = self._make(kernel=tuned.kernel_, optimizer=None).fit(x, y)
        return self

    def predict(self, x: Array, **options: Any) -> Any:
        return self.gp_.predict(x, **options)


class _FittedGPClassifier(ClassifierMixin, _FittedGP):
    def _make(self, **settings: Any) -> Any:
        return gaussian_process.GaussianProcessClassifier(**settings)

    def _kernel(self, n_inputs: int) -> Any:
        return super()._kernel(n_inputs).k1

    def predict_proba(self, x: Array) -> Array:
        return self.gp_.predict_proba(x)


_BASELINES: dict[str, tuple[Callable[[], Any], Callable[[], Any]]] = {
    _FOREST: (
        partial(ensemble.RandomForestRegressor, 200, random_state=0),
        partial(ensemble.RandomForestClassifier, 200, random_state=0),
    ),
    "gradient boosting": (
        partial(ensemble.HistGradientBoostingRegressor, random_state=0),
        partial(ensemble.HistGradientBoostingClassifier, random_state=0),
    ),
    "linear model": (
        partial(linear_model.RidgeCV, np.logspace(-3, 3, 13)),
        partial(linear_model.LogisticRegression, max_iter=1000),
    ),
    _GP: (_FittedGP, lambda: OneVsRestClassifier(_FittedGPClassifier())),
}
"""A regressor and a classifier of each kind."""


@dataclass(frozen=True)
class _Split:
    x: pd.DataFrame
    x_query: pd.DataFrame
    y: Array
    y_query: Array
    has_classes: bool


def _estimator(method: str, has_classes: bool) -> Any:
    if method == _OURS:
        return TableClassifier() if has_classes else TableRegressor()
    one_hot = OneHotEncoder(handle_unknown="ignore", drop="if_binary", sparse_output=False)
    as_numbers = make_column_transformer(
        (one_hot, make_column_selector(dtype_exclude="number")), remainder=SimpleImputer()
    )
    return make_pipeline(as_numbers, StandardScaler(), _BASELINES[method][has_classes]())


def _scores(method: str, split: _Split) -> dict[str, float]:
    start, truth = time.perf_counter(), split.y_query
    with warnings.catch_warnings():
        warnings.simplefilter(
            "ignore", ConvergenceWarning
        )  # an idle input's lengthscale has no end
        warnings.filterwarnings("ignore", "Found unknown categories")
        fitted = _estimator(method, split.has_classes).fit(split.x, split.y)
        if split.has_classes:
            scores = _class_scores(fitted.predict_proba(split.x_query), truth, fitted.classes_)
        elif method in (_OURS, _GP):
            mean, std = fitted.predict(split.x_query, return_std=True)
            is_covered = np.abs(mean - truth) <= NORMAL_95 * std
            scores = {"log_rmse": _log_rmse(mean, truth), "coverage": is_covered.mean()}
        else:
            scores = {"log_rmse": _log_rmse(fitted.predict(split.x_query), truth)}
    return scores | {"seconds": time.perf_counter() - start}


def _log_rmse(mean: Array, truth: Array) -> float:
    return 0.5 * np.log(np.square(mean - truth).mean())


def _class_scores(probabilities: Array, truth: Array, classes: Array) -> dict[str, float]:
    """AUC is the mean of each class's against the rest."""
    is_member = truth[:, None] == classes
    is_present = is_member.any(0)
    of_truth = (probabilities * is_member).sum(1).clip(_MIN_PROBABILITY)
    auc = roc_auc_score(is_member[:, is_present], probabilities[:, is_present])
    return {"auc": auc, "log_loss": -np.log(of_truth).mean()}


def _tables(settings: Settings) -> list[tuple[str, pd.DataFrame, bool]]:
    if settings.data is None:
        raise InputError("Name a folder of tables, with an index.json, in ", Setting("data"))
    folder = settings.data / "tables" if (settings.data / "tables").is_dir() else settings.data
    index = read_text(folder / "index.json")
    found = []
    try:
        for task in _TASKS:
            entries = [entry for entry in json.loads(index) if entry["task"] == task][1::2]
            for entry in entries[: settings.size(len(entries), 1)]:
                table = pd.read_csv(folder / entry["file"]).dropna(subset="y")
                found.append((entry["name"], table, task == "classification"))
    except (ValueError, KeyError, TypeError, OSError) as error:
        raise InputError(
            f"{folder / 'index.json'} must list the name, task and file of CSV tables whose "
            f"target is y: {error!r}."
        ) from None
    if not found:
        raise InputError(f"{folder / 'index.json'} must list two or more tables of one task.")
    return found


def _split(table: pd.DataFrame, has_classes: bool, n_context: int, seed: int) -> _Split:
    n_context = min(n_context, int(_MAX_CONTEXT_SHARE * len(table)))
    y = table["y"].to_numpy()
    x, x_query, y, y_query = train_test_split(
        table.drop(columns="y"),
        y,
        train_size=n_context,
        test_size=min(len(table) - n_context, _MAX_SCORED),
        stratify=y if has_classes else None,
        random_state=seed,
    )
    return _Split(x, x_query, y, y_query, has_classes)


def _figures(scores: pd.DataFrame, label: str) -> Iterator[Measurement]:
    """`scores` has a row for each method and table. The intervals resample the tables."""
    forest = scores.loc[_FOREST]
    for method in (_OURS, *_BASELINES):
        own, name = scores.loc[method].dropna(axis=1, how="all"), f"{label}, {method}"
        gain = own - forest
        if "log_rmse" in own:
            ratio = bootstrap(np.exp, gain["log_rmse"].dropna().to_numpy())
            yield measured(f"{name}: RMSE over the forest's, geometric mean", ratio)
        if "coverage" in own:
            covered = mean_interval(100 * own["coverage"].dropna().to_numpy())
            yield measured(f"{name}: inside the 95% interval", covered, "%")
        if "auc" in own:
            yield measured(f"{name}: mean AUC", own["auc"].mean())
            yield measured(
                f"{name}: AUC less the forest's", mean_interval(gain["auc"].dropna().to_numpy())
            )
            yield measured(f"{name}: mean log loss", own["log_loss"].mean())
        yield measured(f"{name}: fit and predict, median", own["seconds"].median(), "s")
    for table, gain in (scores.loc[_OURS] - forest).iterrows():
        name = f"{label}, {_OURS} on {table}"
        if pd.notna(gain.get("auc")):
            yield measured(f"{name}: AUC less the forest's", gain["auc"])
        else:
            yield measured(f"{name}: RMSE over the forest's", np.exp(gain["log_rmse"]))


def _compare(settings: Settings, n_context: int, n_splits: int) -> Iterator[Measurement]:
    tables, rows = _tables(settings), []
    n_context = settings.size(n_context, 32)
    for index, (name, table, has_classes) in enumerate(tables):
        settings.progress(name, index, len(tables))
        for seed in range(settings.size(n_splits, 1)):
            split = _split(table, has_classes, n_context, seed)
            for method in (_OURS, *_BASELINES):
                rows.append({"method": method, "table": name} | _scores(method, split))
    scores = pd.DataFrame(rows).groupby(["method", "table"]).mean()
    yield from _figures(scores, f"up to {n_context:,} rows")


def large(settings: Settings) -> Iterator[Measurement]:
    """One table of the model's own prior, with far more rows than any in its training."""
    n_rows, n_inputs = settings.size(10_000, 100), settings.size(100, 5)
    tasks = TaskSet(
        prior="table", spacing="table", n_context=n_rows, n_inputs=n_inputs, n_query=_MAX_SCORED
    )
    task = tasks.replace(options={"noise": (0.3, 0.3)}).batch(0, 1)
    frames = pd.DataFrame(task.x[0]), pd.DataFrame(task.x_query[0])
    split = _Split(*frames, task.y[0], task.y_query[0], has_classes=False)
    for method in (_OURS, _FOREST, "gradient boosting"):
        scores, name = _scores(method, split), f"{n_rows:,} rows of {n_inputs} columns, {method}"
        yield measured(f"{name}: RMSE", np.exp(scores["log_rmse"]))
        yield measured(f"{name}: fit and predict", scores["seconds"], "s")


PARTS = {
    "short": partial(_compare, n_context=256, n_splits=3),
    "long": partial(_compare, n_context=2000, n_splits=2),
    "large": large,
    "kernels": kernels,
}
