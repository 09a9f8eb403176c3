"""Labels that are classes: telling them from numbers, and scoring what a probe says of them."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from probes.arrays import Array, plain_array

MAX_CLASSES = 200
_TEXT_OR_BOOLEAN = "USb"


def as_classes(labels: Any, probe: Any = None) -> Array | None:
    """Their names as text, or None for numbers. To a classifier, numbers are classes too."""
    values = plain_array(labels)
    has_text = values.dtype == object and any(isinstance(v, str | bool) for v in values.flat)
    is_category = isinstance(getattr(labels, "dtype", None), pd.CategoricalDtype)
    if not (values.dtype.kind in _TEXT_OR_BOOLEAN or has_text or is_category or classifies(probe)):
        return None
    if values.size != len(values):
        raise ValueError("Classes are probed one label at a time.")
    if pd.isna(values).any():
        raise ValueError("labels contains a missing class.")
    names = values.ravel().astype(str)
    if (count := len(np.unique(names))) > min(MAX_CLASSES, len(names) // 2):
        raise ValueError(f"{len(names):,} labels of {count:,} classes are too few for each class.")
    return names


def classifies(probe: Any) -> bool:
    if hasattr(probe, "__sklearn_tags__"):
        return bool(is_classifier(probe))
    return hasattr(probe, "predict_proba")


def evidence(probe: Any, X: Array, shares: Array) -> Array:
    """[row, class]: higher for a likelier class, whatever its share of the training rows.

    A regressor was fitted to each class's indicator, and so estimates its probability.
    """
    if hasattr(probe, "predict_proba"):
        return probe.predict_proba(X) / shares
    if hasattr(probe, "decision_function"):
        margins = probe.decision_function(X)
        return margins if margins.ndim == 2 else np.column_stack([-margins, margins])
    predicted = probe.predict(X)
    return np.eye(len(shares))[predicted] if classifies(probe) else predicted / shares


def _auc(is_member: Array, scores: Array, weights: Array) -> Array:
    """The chance that a member outscores another row, where a tie counts half."""
    order = np.argsort(scores, kind="stable")
    ties = np.flatnonzero(np.diff(scores[order], prepend=-np.inf))
    members = np.add.reduceat((weights * is_member)[:, order], ties, axis=1)
    others = np.add.reduceat((weights * ~is_member)[:, order], ties, axis=1)
    wins = (members * (others.cumsum(1) - others / 2)).sum(1)
    return wins / (members.sum(1) * others.sum(1))


def auc_and_accuracy(is_member: Array, scores: Array, weights: Array) -> Array:
    """[(AUC, balanced accuracy), resample], as means over the classes that a resample has.

    `is_member` and `scores` are [row, class], and `weights` is [resample, row].
    """
    is_chosen = scores.argmax(1)[:, None] == np.arange(scores.shape[1])
    with np.errstate(invalid="ignore"):
        aucs = [_auc(*own, weights) for own in zip(is_member.T, scores.T, strict=True)]
        recalls = weights @ (is_member & is_chosen) / (weights @ is_member)
    return np.ma.masked_invalid([np.transpose(aucs), recalls]).mean(2).filled(np.nan)
