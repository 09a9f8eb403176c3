"""The table model's held-out scores, beside those of what a user would fit instead."""

import time
import warnings
from collections.abc import Callable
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
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from workbench.core.arrays import Array
from workbench.core.statistics import NORMAL_95
from workbench.models.table_estimators import TableClassifier, TableRegressor

OURS, FOREST, GP = "dva-table", "random forest", "fitted GP"
MAX_SCORED = 500
_MAX_CONTEXT_SHARE = 0.8
_MAX_GP_ROWS = 256
_N_DRAWS = 2000
_MIN_PROBABILITY = 1e-3
"""Or one class without a vote would make a forest's log loss infinite."""


class _FittedGP(BaseEstimator):
    """A Matérn GP with a lengthscale for each input, which are fitted on the first 256 rows."""

    def fit(self, x: Array, y: Array) -> Self:
        gp = partial(gaussian_process.GaussianProcessRegressor, normalize_y=True)
        matern = Matern(np.full(x.shape[1], x.shape[1] ** 0.5), nu=2.5)
        tuned = gp(ConstantKernel() * matern + WhiteKernel(0.1))
        tuned.fit(x[:_MAX_GP_ROWS], y[:_MAX_GP_ROWS])
        self.gp_ = gp(tuned.kernel_, optimizer=None).fit(x, y)
        return self

    def predict(self, x: Array, **options: Any) -> Any:
        return self.gp_.predict(x, **options)


class _FittedGPClassifier(ClassifierMixin, _FittedGP):
    """It regresses each class's indicator, and a class wins if its draw is the largest."""

    def fit(self, x: Array, y: Array) -> Self:
        self.classes_ = np.unique(y)
        return super().fit(x, 1.0 * (y[:, None] == self.classes_))

    def predict_proba(self, x: Array) -> Array:
        mean, std = self.gp_.predict(x, return_std=True)
        draws = mean + std * np.random.default_rng(0).standard_normal((_N_DRAWS, 1, mean.shape[1]))
        return (draws == draws.max(2, keepdims=True)).mean(0)


BASELINES: dict[str, tuple[Callable[[], Any], Callable[[], Any]]] = {
    FOREST: (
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
    GP: (_FittedGP, _FittedGPClassifier),
}
"""A regressor and a classifier of each kind."""


@dataclass(frozen=True)
class HeldOutSplit:
    x: pd.DataFrame
    x_query: pd.DataFrame
    y: Array
    y_query: Array
    has_classes: bool


def _estimator(method: str, has_classes: bool) -> Any:
    if method == OURS:
        return TableClassifier() if has_classes else TableRegressor()
    one_hot = OneHotEncoder(handle_unknown="ignore", drop="if_binary", sparse_output=False)
    as_numbers = make_column_transformer(
        (one_hot, make_column_selector(dtype_exclude="number")), remainder=SimpleImputer()
    )
    return make_pipeline(as_numbers, StandardScaler(), BASELINES[method][has_classes]())


def held_out_scores(method: str, split: HeldOutSplit) -> dict[str, float]:
    start, truth = time.perf_counter(), split.y_query
    with warnings.catch_warnings():
        # An idle input's lengthscale grows without end.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "Found unknown categories")
        fitted = _estimator(method, split.has_classes).fit(split.x, split.y)
        if split.has_classes:
            scores = _class_scores(fitted.predict_proba(split.x_query), truth, fitted.classes_)
        elif method in (OURS, GP):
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


def split_table(table: pd.DataFrame, has_classes: bool, n_context: int, seed: int) -> HeldOutSplit:
    n_context = min(n_context, int(_MAX_CONTEXT_SHARE * len(table)))
    y = table["y"].to_numpy()
    x, x_query, y, y_query = train_test_split(
        table.drop(columns="y"),
        y,
        train_size=n_context,
        test_size=min(len(table) - n_context, MAX_SCORED),
        stratify=y if has_classes else None,
        random_state=seed,
    )
    return HeldOutSplit(x, x_query, y, y_query, has_classes)
