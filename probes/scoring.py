"""Held-out R² with a bootstrap interval, its controls, and its data-efficiency curve."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from probes.arrays import Array, finite_array, plain_array
from probes.results import Result
from probes.ridge import RidgeProbe
from probes.splits import Split, split_tasks

SHUFFLED = "shuffled labels"
_RESAMPLES = 1000
_INTERVAL_ENDS = (2.5, 97.5)
_SMALLEST_TRAINING_SET, _N_TRAINING_SIZES = 8, 7
_NEGLIGIBLE_VARIANCE = 1e-12


@dataclass(frozen=True)
class Score(Result):
    """Test R², averaged over targets, and a 95% interval from resampling the test rows."""

    r2: float
    low: float
    high: float
    per_target: Array = field(repr=False)
    """[targets, 3]: each one's R², low and high."""
    truth: Array = field(repr=False)
    predicted: Array = field(repr=False)
    probe: Any = field(repr=False)

    def table(self) -> pd.DataFrame:
        """A row for each target."""
        return score_table([(i, *figures) for i, figures in enumerate(self.per_target)], "target")

    def plot(self) -> Any:
        """What the probe reads from each test row, against the truth."""
        from probes import plots

        return plots.predictions_figure(self.truth, self.predicted)

    def __str__(self) -> str:
        return f"{self.r2:.3f} [{self.low:.3f}, {self.high:.3f}]"


def score_table(rows: Sequence[Sequence[Any]], *labels: str) -> pd.DataFrame:
    """From rows of `labels`, R² and its interval, whose ends are `low` and `high` as everywhere."""
    table = pd.DataFrame(rows, columns=[*labels, "r2", "r2_low", "r2_high"])
    return table.assign(low=table["r2_low"], high=table["r2_high"])


def _r2(truth: Array, predicted: Array, shares: Array) -> Array:
    """[resamples, targets], with row weights `shares` that sum to one."""
    centred = truth - truth.mean(0)
    variance = shares @ centred**2 - (shares @ centred) ** 2
    is_constant = variance <= _NEGLIGIBLE_VARIANCE * centred.var(0)  # a resample of one value
    return 1 - shares @ (truth - predicted) ** 2 / np.where(is_constant, np.nan, variance)


@lru_cache(maxsize=1)  # the cells of a sweep all draw the same
def _resampled_shares(n_rows: int, seed: int) -> Array:
    equal = np.full(n_rows, 1 / n_rows)
    return np.random.default_rng(seed).multinomial(n_rows, equal, _RESAMPLES) / n_rows


def _fitted(probe: Any, X: Array, y: Array, split: Split) -> Any:
    """A copy of `probe`, which gets the validation rows too if it takes them."""
    fitted = RidgeProbe() if probe is None else clone(probe, safe=False)
    validation = {}
    if has_fit_parameter(fitted, "X_val"):
        validation = {"X_val": X[split.validation], "y_val": y[split.validation]}
    fitted.fit(X[split.train], y[split.train], **validation)
    return fitted


def evaluate(
    features: ArrayLike,
    labels: ArrayLike,
    probe: Any = None,
    split: Split | None = None,
    seed: int = 0,
) -> Score:
    """Fit a copy of `probe` (ridge by default) on the training rows and score the test rows."""
    X, y = plain_array(features), finite_array(labels, "labels")
    if len(X) != len(y):
        raise ValueError(f"There are {len(X)} rows of features but {len(y)} labels.")
    split = split or split_tasks(len(y), seed)
    truth = y[split.test].reshape(len(split.test), -1)
    if not np.ptp(truth, axis=0).all():
        raise ValueError("A target is constant over the test tasks, so it has no R².")
    fitted = _fitted(probe, X, y, split)
    predicted = fitted.predict(X[split.test]).reshape(truth.shape)
    equal = np.full(len(truth), 1 / len(truth))
    point = _r2(truth, predicted, equal)
    resampled = _r2(truth, predicted, _resampled_shares(len(truth), seed))
    low, high = np.nanpercentile(resampled.mean(1), _INTERVAL_ENDS)
    per_target = np.column_stack([point, *np.nanpercentile(resampled, _INTERVAL_ENDS, axis=0)])
    return Score(float(point.mean()), float(low), float(high), per_target, truth, predicted, fitted)


def shuffled(labels: ArrayLike, seed: int = 0) -> Array:
    return np.random.default_rng([seed, 1]).permutation(plain_array(labels))


def evaluate_with_controls(
    features: ArrayLike,
    labels: ArrayLike,
    controls: Mapping[str, ArrayLike] | None = None,
    probe: Any = None,
    seed: int = 0,
) -> dict[str, Score]:
    """Scores of "features", of shuffled labels and of each control's features, on one split."""
    scores = {
        "features": evaluate(features, labels, probe, seed=seed),
        SHUFFLED: evaluate(features, shuffled(labels, seed), probe, seed=seed),
    }
    return scores | {k: evaluate(X, labels, probe, seed=seed) for k, X in (controls or {}).items()}


def data_efficiency(
    features: ArrayLike,
    labels: ArrayLike,
    sizes: Sequence[int] | None = None,
    probe: Any = None,
    seed: int = 0,
    split: Split | None = None,
) -> dict[int, Score]:
    """The score against the number of training rows; validation and test rows stay the same."""
    split = split or split_tasks(len(plain_array(labels)), seed)
    most = len(split.train)
    if sizes is None:
        chosen = np.unique(np.geomspace(_SMALLEST_TRAINING_SET, most, _N_TRAINING_SIZES).round())
    else:
        chosen = np.array(sizes)
    if not ((chosen >= 2) & (chosen <= most)).all():
        raise ValueError(f"Training sizes must lie between 2 and {most}.")
    return {
        size: evaluate(features, labels, probe, replace(split, train=split.train[:size]), seed)
        for size in chosen.astype(int).tolist()
    }
