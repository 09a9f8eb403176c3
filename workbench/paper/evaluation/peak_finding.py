"""Do a filter bank's active bins mark the true peaks? Beside two methods with no network."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from scipy.optimize import nnls
from scipy.signal import correlate, find_peaks

from workbench.core.arrays import Array
from workbench.core.progress import Progress, in_notebook
from workbench.decoders.filterbank import (
    BIN_CENTRES,
    PAPER_THRESHOLD,
    FilterBank,
    active_bins,
    bin_targets,
    peak_counts,
    peak_scores,
)
from workbench.decoders.filterbank_summed import POSITIVE_WEIGHT, SummedFilterBank
from workbench.kernels.spectra import periodogram
from workbench.tasks import TaskSet
from workbench.tasks.priors.gaussian import PAPER_BANDWIDTHS

EVEN_ODDS = POSITIVE_WEIGHT / (POSITIVE_WEIGHT + 1)
"""What a classifier trained with that weight gives a bin that is as likely as not."""
_MIN_HEIGHT = 0.1
"""Of the highest peak. It is above the window's side lobes."""
_MIN_SHARE = 0.01


def periodogram_peaks(x: Array, y: Array) -> Array:
    """The local maxima of the mean periodogram of y, [M, points]."""
    power = y.var(1) @ periodogram(x[None], y, BIN_CENTRES)
    peaks, _ = find_peaks(np.pad(power, 1), height=_MIN_HEIGHT * power.max())
    return np.isin(np.arange(len(power)), peaks - 1)


def covariance_fit(x: Array, y: Array) -> Array:
    """The bins that a non-negative least-squares fit to the autocovariance uses. x is even."""
    n_pairs = np.arange(len(x), 0, -1)
    covariance = np.mean([correlate(row, row)[len(x) - 1 :] for row in y], axis=0) / n_pairs
    lags = x - x[0]
    envelope = np.exp(-2 * (np.pi * np.mean(PAPER_BANDWIDTHS) * lags) ** 2)
    bank = envelope[:, None] * np.cos(2 * np.pi * np.outer(lags, BIN_CENTRES))
    trust = np.sqrt(n_pairs)
    weights, _ = nnls(bank * trust[:, None], covariance * trust, maxiter=100 * len(BIN_CENTRES))
    return weights > _MIN_SHARE * weights.sum()


BASELINES: dict[str, Callable[[Array, Array], Array]] = {
    "periodogram's maxima": periodogram_peaks,
    "fit to the autocovariance": covariance_fit,
}


@torch.inference_mode()
def _at_each_threshold(decoder: FilterBank, x: Array, y: Array) -> Iterator[tuple[str, Array]]:
    thresholds = {"the paper's": PAPER_THRESHOLD}
    if isinstance(decoder, SummedFilterBank):
        thresholds |= {"calibrated": decoder.calibrated_threshold, "even odds": EVEN_ODDS}
    logits, _ = decoder.read(x, y)
    for name, threshold in thresholds.items():
        yield f"{threshold:.2f}, {name}", active_bins(logits, threshold)[0].cpu().numpy()


def peak_finding(
    decoders: Sequence[FilterBank], tasks: TaskSet, progress: Progress = in_notebook
) -> pd.DataFrame:
    """A row for each method, threshold and score. `tasks` are spectral mixtures on an even grid."""
    is_peak, called = [], defaultdict(list)
    for task in range(tasks.n_tasks):
        progress("finding peaks", task, tasks.n_tasks)
        batch = tasks.batch(task, 1)
        x, y = batch.x[0], batch.y
        is_peak.append(bin_targets(batch)[0, 0] > 0)
        for decoder in decoders:
            for threshold, is_active in _at_each_threshold(decoder, x, y):
                called[decoder.name, threshold].append(is_active)
        for name, baseline in BASELINES.items():
            called[name, ""].append(baseline(x, y))
    truth = np.stack(is_peak)
    rows = [
        (*key, score, *figures)
        for key, is_active in called.items()
        for score, figures in peak_scores(peak_counts(np.stack(is_active), truth)).items()
    ]
    table = pd.DataFrame(rows, columns=["method", "threshold", "score", "value", "low", "high"])
    return table.assign(realisations=tasks.realisations, n_tasks=tasks.n_tasks)
