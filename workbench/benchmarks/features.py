"""Sparse autoencoders on planted directions and on the shipped models; effective weights."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.decomposition import PCA

import probes
from workbench import interventions
from workbench.benchmarks import Measurement, Settings, measured
from workbench.core.arrays import Array
from workbench.probing.features.autoencoder import REPORT_TASKS, load_autoencoder

MODELS = ("dva", "dva-spectral")
_RECOVERED = 0.95
"""The least cosine at which a planted direction counts as found."""
_FRESH_SEED = 1000


def planted_rows(
    n_rows: int, n_directions: int, width: int, k: int, seed: int = 0
) -> tuple[Array, Array]:
    """Noisy sums of k of the directions each, and the directions, [n_directions, width]."""
    rng = np.random.default_rng(seed)
    directions = rng.standard_normal((n_directions, width))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    used = rng.random((n_rows, n_directions)).argsort(1) < k
    rows = (used * rng.uniform(0.5, 2, used.shape)) @ directions
    return rows + 0.02 * rng.standard_normal(rows.shape), directions


def share_recovered(planted: Array, found: Array) -> float:
    """Each found direction may stand for one planted direction only."""
    cosines = np.abs(planted @ found.T)
    pairs = linear_sum_assignment(cosines, maximize=True)
    return float((cosines[pairs] > _RECOVERED).sum() / len(planted))


def planted(settings: Settings) -> Iterator[Measurement]:
    shares: dict[str, list[float]] = {"autoencoder": [], "PCA": []}
    for seed in range(settings.size(3, 1)):
        rows, directions = planted_rows(20_000, 64, 32, 3, seed)
        fitted = probes.SparseAutoencoder(96, 3, settings.size(2000, 100), seed=seed).fit(rows)
        shares["autoencoder"].append(share_recovered(directions, fitted.directions_))
        shares["PCA"].append(share_recovered(directions, PCA().fit(rows).components_))
    for name, values in shares.items():
        what = f"{name}: recovered of 64 directions planted in 32 dimensions, worst seed"
        yield measured(what, 100 * min(values), "%")


def shipped(settings: Settings) -> Iterator[Measurement]:
    """Measured again, on tasks that neither training nor the stored report saw."""
    for model in MODELS:
        found = load_autoencoder(model)
        n_tasks = settings.size(REPORT_TASKS, 16)
        report = found.report(
            found.recipe.tasks.replace(n_tasks=n_tasks, seed=_FRESH_SEED), settings.progress
        )
        yield measured(f"{model}: NLL rise with the site at its mean", report.loss_rise_without)
        for row in report.comparison.itertuples():
            name = f"{model}, {row.dictionary}"
            yield measured(f"{name}: variance explained", 100 * row.variance_explained, "%")
            yield measured(f"{name}: dead of {row.units} units", row.dead)
            yield measured(f"{name}: NLL rise when spliced in", (row.loss_rise, row.low, row.high))
        for row in report.matches.itertuples():
            yield measured(f"{model}, {row.dictionary}: best R² for {row.quantity}", row.match)


def weights(settings: Settings) -> Iterator[Measurement]:
    for model in MODELS:
        lens = interventions.weight_lens(
            model, n_tasks=settings.size(20, 2), progress=settings.progress
        )
        for row in lens.table().groupby(["source", "kernel"]).tail(1).itertuples():
            name = f"{model}, {row.source}: cosine with the {row.kernel} kernel's weights"
            yield measured(name, (row.cosine, row.low, row.high))


def solvers(settings: Settings) -> Iterator[Measurement]:
    for model in MODELS:
        steps = interventions.solver_lens(model, n_tasks=settings.size(64, 4)).equivalent_steps()
        for row in steps[steps["kernel"] == "true"].itertuples():
            yield measured(f"{model}, layer {row.layer}: steps of {row.method} to match", row.steps)


PARTS = {"planted": planted, "shipped": shipped, "weights": weights, "solvers": solvers}
