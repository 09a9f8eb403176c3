"""Held-out R² or AUC with a bootstrap interval, its controls, and its data-efficiency curve."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from probes.arrays import Array, finite_array, plain_array
from probes.classes import as_classes, auc_and_accuracy, classifies, evidence
from probes.results import Result
from probes.ridge import RidgeProbe
from probes.scaling import mean_and_scale
from probes.splits import INTERVAL_ENDS, Split, split_tasks

SHUFFLED = "shuffled labels"
_SMALLEST_TRAINING_SET, _N_TRAINING_SIZES = 8, 7
_NEGLIGIBLE_VARIANCE = 1e-12


@dataclass(frozen=True)
class Score(Result):
    """Test R², averaged over targets, and a 95% interval from resampling the test tasks."""

    r2: float
    low: float
    high: float
    per_target: Array = field(repr=False)
    """[targets, 3]: each one's R², low and high."""
    truth: Array = field(repr=False)
    predicted: Array = field(repr=False)
    probe: Any = field(repr=False)

    @property
    def value(self) -> float:
        """What `low` and `high` bound: R², or the AUC of classes."""
        return float(self.per_target[:, 0].mean())

    def columns(self, target: int | None = None) -> dict[str, float]:
        """Its row of a table: for one target, by its number, or for their mean."""
        r2, low, high = (
            (self.r2, self.low, self.high) if target is None else self.per_target[target]
        )
        return {"r2": r2, "r2_low": low, "r2_high": high, "low": low, "high": high}

    def table(self) -> pd.DataFrame:
        """A row for each target."""
        return pd.DataFrame({"target": i, **self.columns(i)} for i in range(len(self.per_target)))

    def plot(self) -> Any:
        """What the probe reads from each test row, against the truth."""
        from probes import plots

        return plots.predictions_figure(self.truth, self.predicted)

    def __str__(self) -> str:
        return f"{self.r2:.3f} [{self.low:.3f}, {self.high:.3f}]"


@dataclass(frozen=True, repr=False)
class ClassScore(Score):
    """Test AUC, with `low` and `high`, and balanced accuracy: both are means over the classes.

    By chance the first is 0.5, and the second one over the number of classes. `r2` is NaN.
    """

    auc: float
    accuracy: float
    accuracy_low: float
    accuracy_high: float

    def columns(self, target: int | None = None) -> dict[str, float]:
        names = ("auc", "low", "high", "accuracy", "accuracy_low", "accuracy_high")
        return {name: getattr(self, name) for name in names}

    def plot(self) -> Any:
        """Which class the probe takes each class for."""
        from probes import plots

        return plots.confusion_figure(self.truth, self.predicted)

    def __repr__(self) -> str:
        return (
            f"AUC {self.auc:.3f} [{self.low:.3f}, {self.high:.3f}], balanced accuracy "
            f"{self.accuracy:.3f} [{self.accuracy_low:.3f}, {self.accuracy_high:.3f}]"
        )

    __str__ = __repr__


_Scorer = Callable[[Array], Score]


def _r2(truth: Array, predicted: Array, shares: Array) -> Array:
    """[resamples, targets], with row weights `shares` that sum to one."""
    centred = truth - truth.mean(0)
    variance = shares @ centred**2 - (shares @ centred) ** 2
    is_constant = variance <= _NEGLIGIBLE_VARIANCE * centred.var(0)  # a resample of one value
    return 1 - shares @ (truth - predicted) ** 2 / np.where(is_constant, np.nan, variance)


def _fitted(probe: Any, X: Array, y: Array, split: Split) -> Any:
    """A copy of `probe`, which gets the validation rows too if it takes them."""
    fitted = RidgeProbe() if probe is None else clone(probe, safe=False)
    validation = {}
    if has_fit_parameter(fitted, "X_val"):
        validation = {"X_val": X[split.validation], "y_val": y[split.validation]}
    fitted.fit(X[split.train], y[split.train], **validation)
    return fitted


def _number_scorer(probe: Any, X: Array, y: Array, split: Split, seed: int) -> _Scorer:
    truth = y[split.test].reshape(len(split.test), -1)
    if not np.ptp(truth, axis=0).all():
        raise ValueError("A target is constant over the test tasks, so it has no R².")
    fitted, shares = _fitted(probe, X, y, split), split.resampled_shares(seed)

    def score(features: Array) -> Score:
        predicted = fitted.predict(features[split.test]).reshape(truth.shape)
        point = _r2(truth, predicted, np.full(len(truth), 1 / len(truth)))
        resampled = _r2(truth, predicted, shares)
        low, high = np.nanpercentile(resampled.mean(1), INTERVAL_ENDS).tolist()
        per_target = np.column_stack([point, *np.nanpercentile(resampled, INTERVAL_ENDS, axis=0)])
        return Score(float(point.mean()), low, high, per_target, truth, predicted, fitted)

    return score


def _class_scorer(probe: Any, X: Array, y: Array, split: Split, seed: int) -> _Scorer:
    names, counts = np.unique(y[split.train], return_counts=True)
    is_member = y[:, None] == names
    if is_member[split.test].any(0).sum() < 2:
        raise ValueError("The training and test tasks have fewer than two classes in common.")
    fitted = _fitted(probe, X, is_member.argmax(1) if classifies(probe) else 1.0 * is_member, split)
    weights = np.vstack([np.ones(len(split.test)), split.resampled_shares(seed)])

    def score(features: Array) -> Score:
        scores = evidence(fitted, features[split.test], counts / counts.sum())
        found = auc_and_accuracy(is_member[split.test], scores, weights)
        ends = np.nanpercentile(found[:, 1:], INTERVAL_ENDS, axis=1)
        (auc, low, high), accuracy = np.column_stack([found[:, 0], *ends]).tolist()
        read = y[split.test], names[scores.argmax(1)]
        return ClassScore(
            np.nan, low, high, np.array([[auc, low, high]]), *read, fitted, auc, *accuracy
        )

    return score


def _scorer(
    features: ArrayLike, labels: Any, probe: Any, split: Split | None, seed: int
) -> _Scorer:
    """Fits the probe once, to score the test rows of these features or of others."""
    X, classes = plain_array(features), as_classes(labels, probe)
    y = finite_array(labels, "labels") if classes is None else classes
    if len(X) != len(y):
        raise ValueError(f"There are {len(X)} rows of features but {len(y)} labels.")
    split = split or split_tasks(len(y), seed, classes=classes)
    return (_number_scorer if classes is None else _class_scorer)(probe, X, y, split, seed)


def evaluate(
    features: ArrayLike,
    labels: ArrayLike,
    probe: Any = None,
    split: Split | None = None,
    seed: int = 0,
) -> Score:
    """Fit a copy of `probe` (ridge by default) on the training rows and score the test rows.

    Text, categories, booleans, and any labels of a classifier give a `ClassScore`.
    """
    return _scorer(features, labels, probe, split, seed)(plain_array(features))


def transfer(
    features: Sequence[ArrayLike],
    labels: ArrayLike,
    probe: Any = None,
    split: Split | None = None,
    seed: int = 0,
) -> list[list[Score]]:
    """[trained on, tested on]: a probe for each set of features, on the test rows of every set.

    Each set is first standardised, so that a stream that only grows or shifts transfers fully.
    """
    sets = [finite_array(own, "features") for own in features]
    if len({own.shape for own in sets}) > 1 or sets[0].ndim != 2:
        raise ValueError("A probe moves only between features of one shape, [rows, width].")
    split = split or split_tasks(len(sets[0]), seed, classes=as_classes(labels, probe))
    moments = [mean_and_scale(own[split.train]) for own in sets]
    sets = [(own - mean) / scale for own, (mean, scale) in zip(sets, moments, strict=True)]
    return [list(map(_scorer(own, labels, probe, split, seed), sets)) for own in sets]


def shuffled(labels: ArrayLike, seed: int = 0) -> Array:
    values = as_classes(labels)
    values = plain_array(labels) if values is None else values
    return np.random.default_rng([seed, 1]).permutation(values)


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
    split = split or split_tasks(len(plain_array(labels)), seed, classes=as_classes(labels, probe))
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
