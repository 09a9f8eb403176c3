"""Local maxima. `scipy.signal` has them too, but takes longer to import than a discovery to run."""

import numpy as np

from workbench.support.arrays import Array


def local_maxima(values: Array, height: float, distance: int = 1) -> Array:
    """Inner peaks that reach `height`; of two closer than `distance`, the higher stays."""
    steps = np.flatnonzero(np.diff(values))
    rises = values[steps + 1] > values[steps]
    tops = np.flatnonzero(rises[:-1] & ~rises[1:])
    peaks = (steps[tops] + 1 + steps[tops + 1]) // 2  # the middle of a plateau
    peaks = peaks[values[peaks] >= height]
    if distance == 1:
        return peaks
    kept: list[int] = []
    for peak in peaks[np.argsort(values[peaks])[::-1]]:
        if all(abs(peak - other) >= distance for other in kept):
            kept.append(peak)
    return np.array(sorted(kept), int)
