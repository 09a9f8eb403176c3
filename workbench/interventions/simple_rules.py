"""Simple rules that a model may behave like. Each maps one task to [n_query, channel]."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from workbench.core.arrays import Array
from workbench.core.statistics import SMALLEST_SCALE
from workbench.interventions.variations import Truth
from workbench.kernels.exact import posterior
from workbench.kernels.lengthscales import as_kernel, improved

MEAN = "the context's mean"
_N_NEIGHBOURS = 5
_MOTIF_LENGTH = 16
_PENALTIES = np.logspace(-2, 3, 6)
_GP_STEPS = 15
_MAX_GP_POINTS = 300
_MIN_PROBABILITY = 0.01


@dataclass(frozen=True)
class Task:
    x: Array
    """[n_context, n_inputs], as is `x_query`."""
    z: Array
    """[n_context, channel]: standardised y, or each class's indicator."""
    x_query: Array
    period: float | None = None
    """In x's units."""
    truth: Truth | None = None
    level: float = 0.0
    """What standardising took from z. The true kernel's GP knows that y's own level is zero."""

    @property
    def has_classes(self) -> bool:
        return self.z.shape[1] > 1

    def standardised(self) -> tuple[Array, Array]:
        centre, spread = self.x.mean(0), np.where(np.ptp(self.x, axis=0), self.x.std(0), np.inf)
        return (self.x - centre) / spread, (self.x_query - centre) / spread

    def on_steps(self) -> tuple[Array, Array, float]:
        """z at every step, how many steps each query lies after the last, and one step's size."""
        order = self.x[:, 0].argsort()
        time, step = self.x[order, 0], float(np.median(np.diff(self.x[order, 0])))
        grid = np.linspace(time[0], time[-1], round(np.ptp(time) / step) + 1)
        ahead = ((self.x_query[:, 0] - time[-1]) / step).round().astype(int).clip(1)
        return np.interp(grid, time, self.z[order, 0]), ahead, step


Rule = Callable[[Task], Array]


def as_probabilities(values: Array) -> Array:
    """Regressed indicators may leave [0, 1], and a vote may be sure and wrong."""
    if values.shape[-1] == 1:
        return values
    clipped = values.clip(_MIN_PROBABILITY, 1)
    return clipped / clipped.sum(-1, keepdims=True)


def _mean(task: Task) -> Array:
    return np.tile(task.z.mean(0), (len(task.x_query), 1))


def _repeating(z: Array, ahead: Array, lag: int) -> Array:
    return z[len(z) - lag + (ahead - 1) % lag, None]


def _last_value(task: Task) -> Array:
    return _repeating(*task.on_steps()[:2], 1)


def _seasonal_naive(task: Task) -> Array:
    z, ahead, step = task.on_steps()
    return _repeating(z, ahead, int(np.clip(round((task.period or step) / step), 1, len(z))))


def _seasonal_mean(task: Task) -> Array:
    z, ahead, step = task.on_steps()
    lag = int(np.clip(round((task.period or step) / step), 1, len(z)))
    return np.array([[z[(len(z) - 1 + own) % lag :: lag].mean()] for own in ahead])


def _best_motif(task: Task) -> Array:
    """What followed the earlier stretch that is most like the latest (Zhang and Gilpin 2025)."""
    z, ahead, _ = task.on_steps()
    length = max(min(_MOTIF_LENGTH, len(z) // 3), 1)
    stretches = np.lib.stride_tricks.sliding_window_view(z, length)
    misses = np.square(stretches[:-1] - stretches[-1]).sum(1)
    return _repeating(z, ahead, len(misses) - int(misses.argmin()))


def _neighbours(task: Task) -> Array:
    x, x_query = task.standardised()
    return task.z[cdist(x_query, x).argsort(1)[:, :_N_NEIGHBOURS]].mean(1)


def _class_mean(task: Task) -> Array:
    """A softmax of the distances to each class's mean, in units of the spread within classes."""
    (x, x_query), counts = task.standardised(), task.z.sum(0)
    means = task.z.T @ x / counts.clip(1)[:, None]
    variance = np.square(x - task.z @ means).mean() + SMALLEST_SCALE
    distances = cdist(x_query, means, "sqeuclidean") / (2 * variance)
    return softmax(np.where(counts > 0, -distances, -np.inf), axis=1)


def _linear(task: Task) -> Array:
    from sklearn.linear_model import RidgeCV  # too slow to import for every analysis

    x, x_query = task.standardised()
    return RidgeCV(_PENALTIES).fit(x, task.z).predict(x_query).reshape(len(x_query), -1)


def _fitted_gp(task: Task) -> Array:
    """RBF, with a lengthscale for each input."""
    (x, x_query), level = task.standardised(), task.z.mean(0)
    scale = (task.z - level).std() + SMALLEST_SCALE
    z = (task.z - level).T / scale
    logs = improved(x[:_MAX_GP_POINTS], z[:, :_MAX_GP_POINTS], steps=_GP_STEPS)
    kernel, noise_std = as_kernel(logs)
    return level + scale * posterior(kernel, x, z, x_query, noise_std).mean.T


def _exact_gp(task: Task) -> Array:
    assert task.truth
    kernel, noise_std = task.truth
    found = posterior(kernel, task.x, task.z[:, 0] + task.level, task.x_query, noise_std)
    return found.mean[:, None] - task.level


def rules_for(task: Task, is_forecast: bool) -> dict[str, Rule]:
    rules: dict[str, Rule] = {MEAN: _mean}
    if is_forecast:
        rules |= {"the last value": _last_value, "copying the best motif": _best_motif}
        if task.period:
            rules |= {"seasonal naive": _seasonal_naive, "the seasonal mean": _seasonal_mean}
    else:
        rules |= {"nearest neighbours": _neighbours, "a linear fit": _linear}
        rules |= {"the nearest class mean": _class_mean} if task.has_classes else {}
        rules["a fitted GP"] = _fitted_gp
    return rules | ({"the exact GP": _exact_gp} if task.truth else {})
