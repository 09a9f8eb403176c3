"""What a probe's score is set beside, and the features of the controls that need no model."""

from collections.abc import Callable, Iterable

import numpy as np

from probes.scoring import SHUFFLED
from workbench.core.arrays import Array
from workbench.core.errors import InputError, unknown
from workbench.core.statistics import SMALLEST_SCALE
from workbench.kernels.spectra import periodogram, standardise
from workbench.models.twins import TWIN
from workbench.tasks import Batch, TaskSet

MODEL, PERIODOGRAM, RAW_Y = "model", "periodogram", "raw y"
SUMMARY, RAW_X = "summary statistics", "raw x"
CONTROLS_OF_SIGNALS = (TWIN, SHUFFLED, PERIODOGRAM, RAW_Y)
CONTROLS = (*CONTROLS_OF_SIGNALS, SUMMARY, RAW_X)
"""As an argument, those that are usual for the tasks."""
PERIODOGRAM_HZ = np.concatenate([np.linspace(0.1, 6.0, 60), np.geomspace(6.5, 48, 12)])
_LAGS = (*range(1, 13), 24)
_QUANTILES = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 1)


def check_controls(controls: Iterable[str]) -> None:
    for control in controls:
        if control not in CONTROLS:
            raise unknown("control", control, CONTROLS)


def _possible(tasks: TaskSet, of_queries: bool) -> dict[str, bool]:
    is_series = tasks.n_inputs == 1 and not of_queries
    return {
        PERIODOGRAM: is_series,
        RAW_Y: is_series and not tasks.is_ragged,
        SUMMARY: not of_queries,
        RAW_X: of_queries and isinstance(tasks.n_inputs, int),
    }


def usual_controls(tasks: TaskSet, of_queries: bool) -> tuple[str, ...]:
    """Summary statistics are to real data what the periodogram is to a prior's signals."""
    possible = _possible(tasks, of_queries)
    if tasks.data is None:
        possible |= {SUMMARY: False, PERIODOGRAM: possible[RAW_Y]}
    return TWIN, SHUFFLED, *(name for name in possible if possible[name])


def _spectrum(batch: Batch) -> Array:
    # Power shows peaks; its logarithm shows faint floors such as the noise level.
    power = periodogram(batch.x, batch.y, PERIODOGRAM_HZ)
    return np.hstack([power, np.log(power + 1e-9)])


def _in_order(batch: Batch) -> Array:
    """Along the first input."""
    first = batch.x.reshape(*batch.y.shape, -1)[..., 0]
    return np.take_along_axis(batch.y, first.argsort(1), 1)


def _summary(batch: Batch) -> Array:
    """Length, season, level, spread, shape, trend, and autocorrelations of y and its changes."""
    y = _in_order(batch)
    z, changes, n_points = standardise(y), standardise(np.diff(y)), y.shape[1]
    line = standardise(np.arange(n_points, dtype=float))
    season = batch.periods[0] if batch.periods else 1
    spread = y.std(1).clip(SMALLEST_SCALE)
    columns = [
        np.full(len(y), np.log(n_points)),
        np.full(len(y), np.log(season)),
        np.log(spread),
        np.arcsinh(y.mean(1) / spread),
        np.log(np.diff(z).std(1) + 1e-6),
        (y == 0).mean(1),
        (np.diff(y) > 0).mean(1),
        z @ line / n_points,
        z @ standardise(line**2) / n_points,
        *np.quantile(z, _QUANTILES, axis=1),
    ]
    for values in (z, changes):
        columns += [np.arcsinh((values**power).mean(1)) for power in (3, 4)]
        columns += [(values[:, lag:] * values[:, :-lag]).sum(1) / n_points for lag in _LAGS]
    return np.column_stack(columns)


def _filled_queries(batch: Batch) -> Array:
    """A missing value is its column's mean in the context."""
    means = np.ma.masked_invalid(batch.x).mean(1, keepdims=True).filled(0)
    return np.where(np.isnan(batch.x_query), means, batch.x_query)


MODEL_FREE: dict[str, Callable[[Batch], Array]] = {
    PERIODOGRAM: _spectrum,
    RAW_Y: lambda batch: standardise(_in_order(batch)),
    SUMMARY: _summary,
    RAW_X: _filled_queries,
}
_NEEDS = {
    PERIODOGRAM: "one input, and a label of the whole task",
    RAW_Y: "one input and one n_context, and a label of the whole task",
    SUMMARY: "a label of the whole task",
    RAW_X: "a label of each held-out row",
}


def model_free_features(control: str, tasks: TaskSet, of_queries: bool) -> Array:
    if not _possible(tasks, of_queries)[control]:
        raise InputError(f"The control {control!r} needs {_NEEDS[control]}.")
    return tasks.gathered(MODEL_FREE[control])
