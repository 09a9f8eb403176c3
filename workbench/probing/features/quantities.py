"""What a feature may stand for: the true quantities at each row, and tuning curves against them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from workbench.core.arrays import Array
from workbench.core.statistics import SMALLEST_SCALE
from workbench.kernels.families import Stationary
from workbench.kernels.spectra import periodogram
from workbench.models.hooked import Hooked
from workbench.probing.features.chunks import Chunks
from workbench.tasks import Batch, TaskSet
from workbench.tasks.batch import Labels
from workbench.tasks.data import TableData, is_class, is_known

MEANINGS = {
    "frequency": "frequency of the strongest peak (Hz)",
    "noise": "noise, as a share of y's deviation",
    "phase": "phase of the strongest peak at the point (radians)",
    "distance": "distance to the nearest other context point",
    "value": "standardised y at the point",
    "x": "x of the point",
    "row": "frequency of the row (Hz)",
    "offset": "frequency of the row less the strongest peak's (Hz)",
    "power": "true share of the variance near the row",
    "periodogram": "periodogram of the context at the row",
}
"""A prior's other parameters, and the labels of data, are quantities too, under their own names."""
N_BINS = 16
_OF_POINTS = ("context", "queries", "points")
_NEAR_HZ = 0.25
"""Half the resolution of a window two units wide."""


def point_rows(model: Hooked, hook: str, n_context: int, n_query: int, n_rows: int) -> slice | None:
    """Which of the context's points and then the queries the rows stand for, if any."""
    spans = {
        "context": slice(0, n_context),
        "queries": slice(n_context, n_context + n_query),
        "points": slice(0, n_context + n_query),
    }
    span = spans.get(model.rows(hook))
    return span if span and span.stop - span.start == n_rows else None


def _phases(x: Array, y: Array, frequency: Array) -> Array:
    """Of the best-fitting sinusoid at each task's frequency: zero at a crest."""
    angles = 2 * np.pi * frequency[:, None] * x
    waves = np.stack([np.cos(angles), np.sin(angles), np.ones_like(x)], axis=2)
    cosine, sine, _ = (np.linalg.pinv(waves) @ y[..., None]).transpose(1, 0, 2)
    return np.angle(np.exp(1j * (angles - np.arctan2(sine, cosine))))


def _distances(x: Array, n_context: int) -> Array:
    """[task, point], for x of [task, point, n_inputs]."""
    nearest = np.empty(x.shape[:2])
    for task, points in enumerate(x):
        gaps = np.linalg.norm(np.nan_to_num(points[:, None] - points[:n_context]), axis=2)
        np.fill_diagonal(gaps, np.inf)
        nearest[task] = gaps.min(1)
    return nearest


def _at_points(batch: Batch, deviation: Array) -> dict[str, Array]:
    x = np.concatenate([batch.x, batch.x_query], axis=1)
    y = np.concatenate([batch.y, batch.f_query], axis=1)
    found = {
        "distance": _distances(x.reshape(*y.shape, -1), batch.y.shape[1]),
        "value": (y - batch.y.mean(1, keepdims=True)) / deviation,
    }
    if x.ndim == 2:
        found["x"] = x
        if "frequency" in batch.params:
            found["phase"] = _phases(x, y, batch.params["frequency"])
    return found


def _at_frequencies(batch: Batch, rows: Array) -> dict[str, Array]:
    found = {"row": rows, "periodogram": periodogram(batch.x, batch.y, rows)}
    if "frequency" in batch.params:
        found["offset"] = rows - batch.params["frequency"][:, None]
    kernels = [kernel for kernel in batch.kernels if isinstance(kernel, Stationary)]
    if len(kernels) == len(batch.kernels):
        low, high = (rows - _NEAR_HZ).clip(0), rows + _NEAR_HZ
        shares = [(k.power_below(high) - k.power_below(low)) / k.total_variance for k in kernels]
        found["power"] = np.stack(shares)
    return found


def _of_batch(model: Hooked, hook: str, batch: Batch, n_rows: int) -> dict[str, Array]:
    deviation = batch.y.std(1, keepdims=True).clip(min=SMALLEST_SCALE)
    found = {name: values[:, None] for name, values in batch.params.items()}
    if np.ptp(batch.noise_std) > 0:
        found["noise"] = batch.noise_std[:, None] / deviation
    if model.rows(hook) == "frequencies":
        found |= _at_frequencies(batch, model.frequencies)
    elif span := point_rows(model, hook, batch.y.shape[1], batch.y_query.shape[1], n_rows):
        found |= {name: values[:, span] for name, values in _at_points(batch, deviation).items()}
    return {name: np.broadcast_to(own, (len(batch.y), n_rows)) for name, own in found.items()}


def own_labels(model: Hooked, hook: str, tasks: TaskSet) -> Labels:
    """Of data: each task's labels, [task, 1], and the columns of a table's rows, [task, row]."""
    found = {name: values[:, None] for name, values in tasks.labels.items()} if tasks.data else {}
    if isinstance(data := tasks.data, TableData) and model.rows(hook) in _OF_POINTS:
        rows = data.places[:, : -tasks.n_query] if model.rows(hook) == "context" else data.places
        rows = rows.repeat(tasks.realisations, axis=0)
        found |= {name: values[rows] for name, values in data.source.shown.items()}
    return found


def class_names(label: Array) -> list[str]:
    return np.unique(label).tolist() if is_class(label) else []


def _as_numbers(label: Array) -> Array:
    """A class is its place among `class_names`, and a missing number is the median."""
    if is_class(label):
        return np.unique(label, return_inverse=True)[1].reshape(label.shape).astype(float)
    known = label[is_known(label)]
    return np.where(is_known(label), label, np.median(known) if len(known) else 0)


def true_quantities(
    model: Hooked, hook: str, chunks: Chunks, row_counts: Array
) -> dict[str, Array]:
    """[task, row] for each quantity that these tasks define and that varies among them.

    Of tasks that differ in their `row_counts`, the last rows that they all have are taken.
    """
    n_rows, parts = row_counts.min(), []
    for batch, places in zip(chunks.batches, chunks.places, strict=True):
        unlabelled = replace(batch, params={}) if chunks.tasks.data else batch
        parts.append(_of_batch(model, hook, unlabelled, row_counts[places[0]]))
    order = np.concatenate(chunks.places).argsort()
    found = {n: np.concatenate([own[n][:, -n_rows:] for own in parts])[order] for n in parts[0]}
    for name, label in own_labels(model, hook, chunks.tasks).items():
        if label.shape[1] in (1, n_rows) or model.rows(hook) == "queries":
            found[name] = np.broadcast_to(_as_numbers(label)[:, -n_rows:], (len(order), n_rows))
    return {name: values for name, values in found.items() if np.ptp(values)}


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
