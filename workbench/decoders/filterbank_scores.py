"""How well active bins mark the true peaks. A bin and a peak match if at most one bin apart."""

import numpy as np
import pandas as pd
from scipy.ndimage import maximum_filter1d

from workbench.core.arrays import Array
from workbench.core.statistics import bootstrap

RECALL, PRECISION, ACTIVE = "recall", "precision", "active bins per true peak"


def _or_beside(marked: Array) -> Array:
    return maximum_filter1d(marked, size=3, axis=1, mode="constant")


def peak_counts(is_active: Array, is_peak: Array) -> pd.DataFrame:
    """A row for each task, from two boolean arrays of [tasks, n_bins]."""
    return pd.DataFrame(
        {
            "peaks": is_peak.sum(1),
            "peaks_found": (is_peak & _or_beside(is_active)).sum(1),
            "active": is_active.sum(1),
            "active_rightly": (is_active & _or_beside(is_peak)).sum(1),
        }
    )


def peak_scores(counts: pd.DataFrame) -> dict[str, tuple[float, float, float]]:
    """Each with its 95% interval over tasks."""
    ratios = {
        RECALL: ("peaks_found", "peaks"),
        PRECISION: ("active_rightly", "active"),
        ACTIVE: ("active", "peaks"),
    }
    return {
        name: bootstrap(np.divide, counts[above].to_numpy(), counts[below].to_numpy())
        for name, (above, below) in ratios.items()
    }
