"""Tuning curves: a unit's mean activity against a true quantity, and how much that explains."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from workbench.core.arrays import Array

N_BINS = 16


def _bins(values: Array) -> Array:
    """The bin of each value. Half of the edges share the rows equally and half the range, so that
    neither a crowded stretch nor a rare extreme is lost in one bin.
    """
    distinct = np.unique(values)
    if len(distinct) <= N_BINS:
        return np.searchsorted(distinct, values)
    ranks = np.searchsorted(np.sort(values), values) / len(values)
    places = (values - distinct[0]) / np.ptp(distinct)
    bins = (N_BINS * (ranks + places) / 2).astype(int)
    return np.unique(bins, return_inverse=True)[1]


def _bin_means(activity: Array, bins: Array, n_bins: int) -> Array:
    """[bin, unit]; an empty bin gets the overall mean."""
    members = sparse.csr_array(
        (np.ones(len(bins), np.float32), (bins, np.arange(len(bins)))), (n_bins, len(bins))
    )
    counts = np.bincount(bins, minlength=n_bins)[:, None]
    return np.where(counts > 0, members @ activity / counts.clip(min=1), activity.mean(0))


def _explained(activity: Array, bins: Array, curves: Array) -> Array:
    """Each unit's R² when `curves` predict it; zero for a unit that does not vary."""
    variance = activity.var(0, dtype=np.float64)
    own = _bin_means(activity, bins, len(curves))
    shares = np.bincount(bins, minlength=len(curves)) / len(bins)
    gain = shares @ ((own - activity.mean(0)) ** 2 - (own - curves) ** 2)
    return np.divide(gain, variance, out=np.zeros_like(variance), where=variance > 0)


@dataclass(frozen=True, eq=False)
class Tuning:
    centres: Array
    """[bin]: the quantity's median in each."""
    curves: Array
    """[bin, unit], over all tasks."""
    fitted: Array
    """[unit]: the R² on the first half of the tasks of the curve from that half. It chooses."""
    match: Array
    """[unit]: that curve's R² on the second half. It is what gets reported."""


def tune(activity: Array, quantity: Array) -> Tuning:
    """For [task, row, unit] and [task, row]. The halves are of tasks, whose rows are alike."""
    cut = len(quantity) // 2 * quantity.shape[1]
    activity, values = activity.reshape(quantity.size, -1), quantity.ravel()
    bins = _bins(values)
    n_bins = bins.max() + 1
    from_first = _bin_means(activity[:cut], bins[:cut], n_bins)
    return Tuning(
        centres=np.array([np.median(values[bins == index]) for index in range(n_bins)]),
        curves=_bin_means(activity, bins, n_bins),
        fitted=_explained(activity[:cut], bins[:cut], from_first),
        match=_explained(activity[cut:], bins[cut:], from_first),
    )
