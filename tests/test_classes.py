"""Probes for classes, against scikit-learn's metrics; and intervals over groups."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

import probes
import workbench


@pytest.fixture
def blobs(rng):
    kinds = rng.choice(["a", "b", "<c>"], 300, p=[0.7, 0.2, 0.1])
    centres = dict(zip(np.unique(kinds), np.eye(3, 5), strict=True))
    return 1.5 * np.array([centres[kind] for kind in kinds]) + rng.normal(size=(300, 5)), kinds


@pytest.mark.parametrize("probe", [LogisticRegression(), KNeighborsClassifier()])  # with ties
def test_auc_and_accuracy_are_scikit_learns(blobs, probe):
    X, kinds = blobs
    split = probes.split_tasks(300, classes=kinds)
    score = probes.evaluate(X, kinds, probe, split)
    chances = probe.fit(X[split.train], kinds[split.train]).predict_proba(X[split.test])
    assert score.auc == pytest.approx(roc_auc_score(kinds[split.test], chances, multi_class="ovr"))
    assert score.accuracy == pytest.approx(balanced_accuracy_score(score.truth, score.predicted))
    assert score.low < score.auc < score.high
    assert score.accuracy_low < score.accuracy < score.accuracy_high


@pytest.mark.parametrize("probe", [None, probes.MLPProbe(max_epochs=20), RidgeClassifier()])
def test_any_probe_finds_a_rare_class_and_nothing_in_shuffled_labels(blobs, probe):
    found, control = probes.evaluate_with_controls(*blobs, probe=probe).values()
    assert found.auc > 0.8 and control.low < 0.5 < control.high
    assert {"auc", "accuracy"} <= set(found.table()) and "r2" not in found.table()
    assert list(found.plot().data[0].x) == ["&lt;c&gt;", "a", "b"]
    assert workbench.plot({"features": found, "shuffled": control}).data[0].y[0] == found.auc


def test_what_counts_as_classes(blobs):
    X, kinds = blobs
    is_a = kinds == "a"
    auc = probes.evaluate(X, is_a).auc
    for same in (pd.Series(is_a.astype(int), dtype="category"), np.where(is_a, "y", "n").tolist()):
        assert probes.evaluate(X, same).auc == auc
    assert probes.evaluate(X, is_a.astype(int), LogisticRegression()).auc > 0.8
    assert not hasattr(probes.evaluate(X, is_a.astype(int)), "auc")
    with pytest.raises(ValueError, match="too few for each class"):
        probes.evaluate(X, X[:, 0], LogisticRegression())
    with pytest.raises(ValueError, match="missing class"):
        probes.evaluate(X, [None, *kinds[1:]])


@pytest.mark.parametrize("seed", range(5))
def test_every_part_of_a_split_gets_the_rare_class(seed):
    classes = np.arange(60) < 6
    split = probes.split_tasks(60, seed, classes=classes)
    assert [classes[part].sum() for part in (split.train, split.validation, split.test)] == [
        4,
        1,
        1,
    ]


def test_copies_of_a_task_do_not_narrow_its_interval(rng):
    X = rng.normal(size=(100, 3))
    y = X[:, 0] + rng.normal(size=100)
    once = probes.evaluate(X, y, probes.RidgeProbe(1e-3))
    split = probes.split_tasks(1000, groups=np.arange(100).repeat(10))
    copied = probes.evaluate(X.repeat(10, 0), y.repeat(10), probes.RidgeProbe(1e-3), split)
    assert (copied.low, copied.high) == pytest.approx((once.low, once.high), abs=1e-3)


def test_a_probe_transfers_across_a_scaling_but_not_a_rotation(rng):
    X = rng.normal(size=(200, 4))
    scores = probes.transfer([X, 7 * X + 3, np.roll(X, 1, axis=1)], X[:, 0])
    r2 = np.array([[score.r2 for score in row] for row in scores])
    assert (r2 > 0.99).tolist() == [[1, 1, 0], [1, 1, 0], [0, 0, 1]]
    assert r2[0, 2] < 0
