"""The shape of a set of activations: embeddings, distances, CKA and phase invariance."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA

from probes.arrays import Array, finite_array, plain_array
from probes.results import Result
from probes.scaling import varies

MIN_SAMPLES = {"pca": 3, "tsne": 10, "umap": 10}
_MAX_FOR_DISTANCES = 3000


def _centred(features: ArrayLike, fewest: int, purpose: str) -> Array:
    """[samples, features] about its mean; exactly zero where rows differ by rounding alone."""
    values = finite_array(features, f"The input of {purpose}")
    count = len(values) if values.ndim else 1
    if count < fewest:
        raise ValueError(f"There must be at least {fewest} samples for {purpose}, not {count}.")
    values = values.reshape(count, -1)
    offsets = values - values[0]  # exact for a constant column, however large
    return (offsets - offsets.mean(0)) * varies(values)


def _of_unit_size(centred: Array) -> Array:
    """For measures that ignore scale, so that no square overflows or vanishes."""
    return centred / (np.abs(centred).max(initial=0) or 1)


def embed(features: ArrayLike, method: str = "pca", seed: int = 0) -> Array:
    """[samples, 2]. Identical rows, such as Q and K on one grid, all land on the origin."""
    if method not in MIN_SAMPLES:
        raise ValueError(f"Unknown method {method!r}. Valid: {', '.join(MIN_SAMPLES)}.")
    X = _centred(features, MIN_SAMPLES[method], method)
    X = np.pad(X, [(0, 0), (0, max(2 - X.shape[1], 0))])
    if not X.any():
        return np.zeros((len(X), 2))
    if method == "pca":
        return PCA(2, random_state=seed).fit_transform(X)
    if method == "tsne":
        from sklearn.manifold import TSNE

        return TSNE(perplexity=min(30, (len(X) - 1) / 3), random_state=seed).fit_transform(X)
    from umap import UMAP  # takes many seconds, so only on first use

    neighbours = min(15, len(X) - 1)
    umap = UMAP(n_neighbors=neighbours, random_state=seed, n_jobs=1, compatibility_layout=True)
    return umap.fit_transform(X)


def distance_correlation(features: ArrayLike, target: ArrayLike) -> float:
    """Pearson's ρ between pairwise distances in `features` and in `target`; 0 if one is flat.

    Only the first 3,000 samples are used.
    """
    a, b = (_of_unit_size(_centred(v, 3, "a distance correlation")) for v in (features, target))
    if len(a) != len(b):
        raise ValueError(f"There are {len(a)} samples but {len(b)} targets.")
    distances = np.stack([pdist(values[:_MAX_FOR_DISTANCES]) for values in (a, b)])
    if not varies(distances.T).all():
        return 0.0
    return float(np.corrcoef(distances)[0, 1])


def _no_wider_than_tall(values: Array) -> Array:
    """The same samples after a rotation, which spares a [features, features] matrix."""
    return np.linalg.qr(values.T).R.T if values.shape[1] > len(values) else values


def cka(first: ArrayLike, second: ArrayLike) -> float:
    """Linear centred kernel alignment, ‖AᵀB‖² / (‖AᵀA‖ ‖BᵀB‖), of the same samples."""
    a, b = (_of_unit_size(_centred(values, 3, "CKA")) for values in (first, second))
    if len(a) != len(b):
        raise ValueError(f"CKA needs the same samples on both sides, not {len(a)} and {len(b)}.")
    a, b = _no_wider_than_tall(a), _no_wider_than_tall(b)
    norms = np.linalg.norm(a.T @ a) * np.linalg.norm(b.T @ b)
    return float(np.linalg.norm(a.T @ b) ** 2 / norms) if norms else 0.0


@dataclass(frozen=True)
class PhaseInvariance(Result):
    """How much pooled activations vary with a signal's phase, and with its frequency."""

    phase_variance: float
    frequency_variance: float
    loops: Array
    """[frequencies, phases, 2]: each frequency's path over phase, in its own principal plane."""

    def table(self) -> pd.DataFrame:
        variances = {"phase": self.phase_variance, "frequency": self.frequency_variance}
        return pd.DataFrame({"over": variances.keys(), "variance": variances.values()})

    def plot(self) -> Any:
        from probes import plots

        return plots.loops_figure(self.loops)

    @property
    def ratio(self) -> float:
        """Variance over phase as a multiple of that over frequency: 0 is invariant."""
        return self.phase_variance / self.frequency_variance if self.frequency_variance else 0.0


def phase_invariance(features: ArrayLike) -> PhaseInvariance:
    """Split the variance of pooled activations, [frequencies, phases, width], by its source."""
    grid = plain_array(features)
    if grid.ndim != 3 or len(grid) < 2 or grid.shape[1] < 3:
        raise ValueError("Phase invariance needs [frequencies ≥ 2, phases ≥ 3, width] features.")
    loops = np.stack([embed(row) for row in grid])
    grid = _centred(grid.reshape(-1, grid.shape[2]), 6, "phase invariance").reshape(grid.shape)
    by_phase, by_frequency = grid.var(1).sum(-1).mean(), grid.mean(1).var(0).sum()
    return PhaseInvariance(float(by_phase), float(by_frequency), loops)
