"""The paper's Section 4, measured."""

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.core.progress import Progress, in_notebook
from workbench.decoders.base import Decoder
from workbench.decoders.decoding import decode
from workbench.decoders.filterbank import analytic_scale
from workbench.decoders.loading import as_decoder
from workbench.kernels.exact import draw_exact
from workbench.kernels.families import SpectralMixture, Stationary
from workbench.kernels.spectra import wasserstein
from workbench.tasks import TaskSet
from workbench.tasks.priors.gaussian import PAPER_BANDWIDTHS, random_mixture

_GRID = np.linspace(-1, 1, 100)


def rescaling_change(decoder: str, n_tasks: int = 10, seed: int = 8100) -> float:
    """Theorem 4.1: the largest change in the unit-variance Gram matrix when y is rescaled."""
    batch = TaskSet(prior="spectral-mixture", n_context=len(_GRID), seed=seed).batch(0, n_tasks)
    changes = []
    for y in batch.y:
        kernels = [decode(_GRID, factor * y, decoder=decoder) for factor in (1, 1e-6, 1e6)]
        shapes = np.stack([kernel(_GRID) / kernel.total_variance for kernel in kernels])
        changes.append(np.ptp(shapes, axis=0).max())
    return float(max(changes))


def scale_estimates(n_tasks: int = 4000, seed: int = 8200) -> Array:
    """Proposition 4.2: the analytic scale over the true one, for single realisations."""
    rng, ratios = np.random.default_rng(seed), []
    for _ in range(max(n_tasks // 20, 1)):
        shape, scale = random_mixture(rng, (1, 4)), np.exp(rng.normal())
        draws = draw_exact(shape.scaled(scale), _GRID, rng, 20)
        ratios += [analytic_scale(y, shape.total_variance) / scale for y in draws]
    return np.array(ratios)


def _shares(kernel: Stationary, truth: SpectralMixture) -> Array:
    """The kernel's share of variance nearest to each true peak."""
    borders = (truth.frequencies[1:] + truth.frequencies[:-1]) / 2
    return np.diff(kernel.power_below(borders) / kernel.total_variance, prepend=0, append=1)


def errors_by_realisations(
    decoder: Decoder | str,
    counts: tuple[int, ...] = (1, 4, 16, 64),
    n_tasks: int = 40,
    seed: int = 8300,
    progress: Progress = in_notebook,
    bandwidth: float | None = None,
    n_points: int = len(_GRID),
) -> pd.DataFrame:
    """Theorem 4.3, on mixtures of 2 to 4 peaks: a line for each task and number of realisations."""
    rng, lines = np.random.default_rng(seed), []
    bandwidths = (bandwidth, bandwidth) if bandwidth else PAPER_BANDWIDTHS
    grid = np.linspace(-1, 1, n_points)
    for task in range(n_tasks):
        progress("decoding from more realisations", task, n_tasks)
        truth = random_mixture(rng, (2, 4), bandwidths=bandwidths)
        y = draw_exact(truth, grid, rng, max(counts)) + rng.normal(0, 0.01, (max(counts), n_points))
        for count in counts:
            found = as_decoder(decoder).ignoring_fast_cycles().decode(grid, y[:count]).spectrum
            lines.append(
                {
                    "realisations": count,
                    "wasserstein": wasserstein(found, truth),
                    "relative weights": np.abs(_shares(found, truth) - truth.weights).sum() / 2,
                    "overall scale": abs(np.log(found.total_variance)),
                }
            )
    return pd.DataFrame(lines)
