"""Views of an autoencoder's features. `autoencoder` is any name that `load_autoencoder` takes.

A `feature` of None is the most telling one: it both follows a true quantity and moves the output.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import plotly.graph_objects as go

from workbench.core.memo import memoised
from workbench.core.plotting.data import with_note
from workbench.core.plotting.summary import Summary
from workbench.models.pool import borrow
from workbench.probing.features.autoencoder import Autoencoder, load_autoencoder
from workbench.probing.features.examples import Example, TopExamples
from workbench.probing.features.report import Feature, FeatureReport

_EFFECT_TITLES = {"mean": "Δ mean (RMS)", "log_std": "Δ log deviation", "loss": "Δ loss"}


@memoised(8)
def _loaded(autoencoder: str) -> Autoencoder:
    found = load_autoencoder(autoencoder)
    found.report()
    return found


@contextmanager
def _borrowed(autoencoder: str) -> Iterator[Autoencoder]:
    """With a copy of its model that no other thread hooks."""
    found = _loaded(autoencoder)
    with borrow(str(found.recipe.model)) as model:
        yield replace(found, model=model)


def report_of(autoencoder: str) -> FeatureReport:
    return _loaded(autoencoder).report()


@memoised(64)
def feature_of(autoencoder: str, feature: int | None) -> Feature:
    report = report_of(autoencoder)
    if feature is None:
        table = report.features
        moved = table["ablated_mean"] + table["ablated_log_std"].abs().fillna(0)
        feature = int(table["feature"][(table["match"] * moved).idxmax()])
    return report.feature(feature)


@memoised(64)
def _example(autoencoder: str, feature: int, rank: int) -> Example:
    with _borrowed(autoencoder) as found:
        return found.example(feature, rank)


def feature_map(autoencoder: str, feature: int | None) -> go.Figure:
    chosen = feature_of(autoencoder, feature)
    return with_note(report_of(autoencoder).plot_features(chosen.index), chosen.meaning)


def steering(autoencoder: str, feature: int | None, task: int, factor: float) -> go.Figure:
    """`task` counts the feature's top tasks from 1."""
    example = _example(autoencoder, feature_of(autoencoder, feature).index, task - 1)
    with _borrowed(autoencoder) as found:
        return found.steered(example, factor).plot()


def top_examples(autoencoder: str, feature: int | None) -> go.Figure:
    chosen = feature_of(autoencoder, feature)
    ranks = chosen.examples["rank"]
    return TopExamples([_example(autoencoder, chosen.index, rank) for rank in ranks]).plot()


def tuning(autoencoder: str, feature: int | None) -> go.Figure:
    return feature_of(autoencoder, feature).plot()


def effects(autoencoder: str, feature: int | None) -> Summary:
    chosen = feature_of(autoencoder, feature)
    return Summary([chosen.use], chosen.effects().rename(columns=_EFFECT_TITLES))


def best_matches(autoencoder: str) -> go.Figure:
    return report_of(autoencoder).plot()


def fidelity(autoencoder: str) -> Summary:
    found, report = _loaded(autoencoder), report_of(autoencoder)
    titles = {"variance_explained": "variance explained", "loss_rise": f"{report.loss_name} rise"}
    where = f"It reads {found.hook} of {found.recipe.model}."
    return Summary([where, report.sentence], report.comparison.rename(columns=titles))
