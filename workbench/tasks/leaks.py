"""Which tasks must stay on one side of a split, since each would give the other's label away."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from workbench.core.arrays import Array
from workbench.kernels.spectra import standardise

LEFT_OUT = -1
"""In place of a cluster: a task that overlaps two of them."""
Link = tuple[Array, Array]
"""Tasks, and a key for each. Tasks with equal keys belong together."""
_RUNS = ((10, 7), (40, 3), (120, 2))
"""(length, distinct values): with fewer values, only a longer run is too rare to be chance."""
_MIN_CHANGES = 8
_SAME_SHAPE_DIGITS = 4
_WEIGHTS = np.random.default_rng(0).integers(2**63, size=_RUNS[-1][0], dtype=np.uint64) * 2 + 1


def _run_keys(y: Array) -> Array:
    """A hash of each telling stretch of consecutive values."""
    hashes = pd.util.hash_array(y.astype(np.float32) + 0.0)
    changes = np.append(0, np.cumsum(y[1:] != y[:-1]))
    keys = [np.empty(0, np.uint64)]
    for length, min_distinct in _RUNS:
        if len(y) < length:
            break
        runs = sliding_window_view(hashes, length)
        n_distinct = 1 + (np.diff(np.sort(runs), axis=1) > 0).sum(1)
        n_changes = changes[length - 1 :] - changes[: len(runs)]
        is_telling = (n_distinct >= min_distinct) & (n_changes >= _MIN_CHANGES)
        keys.append((runs @ _WEIGHTS[:length])[is_telling])
        if is_telling.all():
            break
    return np.concatenate(keys)


def _shape_key(y: Array) -> Array:
    """A model sees neither level nor scale, so series that differ only in those are one."""
    shape = standardise(y).round(_SAME_SHAPE_DIGITS) + 0.0
    places = np.arange(len(y), dtype=np.uint64)
    return pd.util.hash_array(pd.util.hash_array(shape) + places).sum(keepdims=True)


def by_content(series: Iterable[Array]) -> Link:
    """Links series that are equal, or that share a stretch, as overlapping windows do."""
    keys = [np.concatenate([_shape_key(y), _run_keys(y)]) for y in series]
    return np.repeat(np.arange(len(keys)), list(map(len, keys))), np.concatenate(keys)


def by_value(values: Array) -> Link:
    return np.arange(len(values)), values


def clusters(n_tasks: int, links: Iterable[Link]) -> Array:
    """A number for each task, equal for any two that a chain of links joins."""
    edges = [np.tile(np.arange(n_tasks), (2, 1))]
    for tasks, keys in links:
        codes, distinct = pd.factorize(keys)
        holder = np.empty(len(distinct), int)
        holder[codes] = tasks
        edges.append(np.stack([tasks, holder[codes]])[:, tasks != holder[codes]])
    pairs = np.concatenate(edges, axis=1)
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (n_tasks, n_tasks))
    return connected_components(graph, directed=False)[1]
