"""How activations are laid out: embeddings and phase invariance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import probes
from workbench.core.arrays import Array
from workbench.core.errors import as_input_errors
from workbench.core.progress import Progress, in_notebook
from workbench.models.activations.collection import collect, read_columns
from workbench.models.hooked import Hooked
from workbench.tasks import TaskSet
from workbench.tasks.data import is_class, is_known

PHASE_FREQUENCIES = np.linspace(0.7, 4.9, 7)
_PHASES = np.linspace(0, 2 * np.pi, 24, endpoint=False)


@dataclass(frozen=True, eq=False)
class Embeddings:
    method: str
    points: dict[str, Array]
    """[tasks, 2] for each site."""
    labels: dict[str, Array]
    correlations: dict[str, dict[str, float]]
    """By site and label: ρ of pairwise distances, in the full space rather than the plane."""
    has_units: bool = True
    """Whether the labels are a prior's, whose units are known."""


def _flat(pooled: Array) -> Array:
    return pooled.reshape(len(pooled), -1)


def _correlation(features: Array, label: Array) -> float:
    """Over the tasks that have the label. Any two classes are equally far apart."""
    known = is_known(label)
    values = label[known]
    target = 1.0 * (values[:, None] == np.unique(values)) if is_class(label) else values
    return probes.distance_correlation(features[known], target)


def embeddings(
    model: Hooked,
    tasks: TaskSet,
    method: str = "pca",
    sites: Sequence[str] = ("q", "k", "v", "h"),
    embed: Callable[[Array, str, int], Array] = probes.embed,
    progress: Progress = in_notebook,
) -> Embeddings:
    """Mean-pooled sites, or a table's held-out rows, each flattened to a plane."""
    found = collect(model, tasks, sites, tasks.usual_pooling, progress=progress)
    points, correlations = {}, {}
    with as_input_errors():
        for done, site in enumerate(sites):
            progress(f"embedding with {method}", done, len(sites))
            features = _flat(found[site])
            points[site] = embed(features, method, tasks.seed)
            correlations[site] = {
                name: _correlation(features, values) for name, values in found.labels.items()
            }
    return Embeddings(method, points, found.labels, correlations, tasks.data is None)


def phase_invariance(
    model: Hooked, sites: Sequence[str] = ("v", "h"), n_context: int = 200
) -> dict[str, probes.PhaseInvariance]:
    """Mean-pooled sites for sinusoids at `PHASE_FREQUENCIES` and 24 phases."""
    x = np.linspace(-1, 1, n_context)
    y = np.sin(2 * np.pi * PHASE_FREQUENCIES[:, None, None] * x + _PHASES[:, None])
    rows = y.reshape(-1, n_context)
    columns = [(model.hook_at(site), "mean") for site in sites]
    found = read_columns(model, np.tile(x, (len(rows), 1)), rows, columns)
    return {
        site: probes.phase_invariance(found[column].reshape(*y.shape[:2], -1))
        for site, column in zip(sites, columns, strict=True)
    }
