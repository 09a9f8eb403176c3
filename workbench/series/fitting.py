"""Fitting a structure's parameters by maximum marginal likelihood."""

from dataclasses import astuple, dataclass, replace

import numpy as np
from scipy.optimize import minimize

from workbench.core.arrays import Array
from workbench.series.sampling import MIN_CYCLES, Sampling
from workbench.series.series import Series
from workbench.series.structure import N_BACKGROUND, SHARPEST, Family, Structure

_WIDEST = 0.4
"""The most bandwidth, as a share of the frequency."""
_LOG_WEIGHT_BOUNDS = (-30.0, 8.0)
_MAX_LOG_NOISE_VAR = 2.0
_MIN_NOISE_SHARE = 3e-4
"""Of the variance of a step. With no floor, a noise-free curve's rounding would be evidence."""
_REVIVED_SHARE = 0.02
"""Of the variance of a step: enough for a faded component to have a slope again."""
_GROWTH_BOUNDS = (0.0, 2.0)
_FREQUENCY_FLOOR = 0.8 * MIN_CYCLES
"""A little under the slowest period that is reported, so that none is held at the bound."""
_FAILURE_NATS = 1e3
"""How much worse than the start a failed factorisation counts, so that the search backs off."""
FULL_FIT = 40
"""Iterations."""
_TOLERANCE_NATS = 0.01
_OBJECTIVE_SIZE = 1e7
"""Added to the objective, which turns SciPy's relative tolerance into nats."""
_RECENT_STEPS = 4
_HOPEFUL_FACTOR = 6
"""A fit is given up if this many times its recent progress would not reach the goal."""


@dataclass(frozen=True)
class _Parameter:
    value: float
    low: float
    high: float
    typical_step: float = 1.0

    def held(self) -> "_Parameter":
        return _Parameter(self.value, self.value, self.value)


def _packed(noise: Array, weights: Array, background: Array, families: Array) -> Array:
    """The optimiser's order, for values, bounds and slopes alike; `_unpacked` undoes it.

    The first three are logarithms: of the noise variance, of each component's weight, and of the
    background's bandwidths. Each family then has its frequency, log bandwidth and growth.
    """
    return np.concatenate([noise, weights, background, *families])


def _unpacked(template: Structure, values: Array) -> Structure:
    sizes = [1, N_BACKGROUND + len(template.lines), N_BACKGROUND]
    log_noise, log_weights, log_background, by_family = np.split(values, np.cumsum(sizes))
    line_weights = iter(np.exp(log_weights[N_BACKGROUND:]))
    families = []
    for family, own in zip(template.families, by_family.reshape(-1, 3), strict=True):
        frequency, log_bandwidth, growth = own
        lines = tuple(replace(line, weight=next(line_weights)) for line in family.lines)
        families.append(
            Family(frequency, np.exp(log_bandwidth), lines, growth, family.frequency_std)
        )
    return Structure(
        background_weights=np.exp(log_weights[:N_BACKGROUND]),
        background_bandwidths=np.exp(log_background),
        noise_var=np.exp(log_noise[0]),
        families=tuple(families),
    )


def _rows(parameters: list[_Parameter]) -> Array:
    return np.array([astuple(parameter) for parameter in parameters])


class Fitter:
    """Fits to `series`, which may be a subset of `n_all` points."""

    def __init__(self, series: Series, sampling: Sampling, n_all: int) -> None:
        self.series = series
        self.top = sampling.top
        self.is_subset = n_all > len(series.t)
        self.step_var = float(np.median(np.diff(series.z, axis=0) ** 2)) or 1e-4
        self.least_noise = max(_MIN_NOISE_SHARE * self.step_var, 1e-10)
        fastest = max(0.2 / sampling.typical_step, 1.0)
        trend, smooth, rough = (0.03, 1.5), (0.5, fastest), (0.05, fastest)
        self.bandwidth_bounds = np.array([trend, smooth, rough])

    def fit_background(self) -> tuple[Structure, float]:
        """The best of a few starts. Each array is for the trend, the smooth part and the rough."""
        low, high = self.bandwidth_bounds.T
        var = self.step_var
        noise = Structure(
            background_weights=np.array([0.3, 0.05 * var, 0.3 * var]),
            background_bandwidths=np.array([0.2, *high[1:] / 4]),
            noise_var=var,
        )
        random_walk = Structure(
            background_weights=np.array([0.3, 0.1 * var, 0.5]),
            background_bandwidths=np.array([0.2, high[1] / 3, 0.5]),
            noise_var=var / 4,
        )
        smooth_curve = Structure(
            background_weights=np.array([0.3, 0.5, 0.1 * var]),
            background_bandwidths=np.sqrt(low * high),
            noise_var=var / 4,
        )
        fits = [self.fit(start) for start in (noise, random_walk, smooth_curve)]
        return max(fits, key=lambda result: result[1])

    def revived(self, structure: Structure) -> Structure:
        """Faded components made noticeable again: in log space they could not grow back."""
        floor = _REVIVED_SHARE * min(self.step_var, 1.0)
        weights = np.maximum(structure.background_weights, floor)
        return replace(
            structure, background_weights=weights, noise_var=max(structure.noise_var, floor)
        )

    def _family_parameters(self, family: Family) -> list[_Parameter]:
        f = family.frequency
        reach = 3 * family.bandwidth + 1
        first = family.multiples.min()
        lowest = min(max(f - reach, _FREQUENCY_FLOOR / first), f)
        highest = min(f + reach, max(self.top / first, f))
        step = (0.1 + family.bandwidth) / np.sqrt(family.multiples.sum())
        parameters = [
            _Parameter(f, lowest, highest, typical_step=step),
            _Parameter(np.log(family.bandwidth), np.log(SHARPEST), np.log(_WIDEST * f)),
            _Parameter(family.growth, *_GROWTH_BOUNDS, typical_step=0.4),
        ]
        if all(line.is_frozen for line in family.lines):
            return [parameter.held() for parameter in parameters]
        return parameters

    def _parameters(self, structure: Structure) -> Array:
        """A row of `_Parameter`'s fields for each parameter."""
        noise = _Parameter(
            np.log(structure.noise_var),
            np.log(self.least_noise),
            _MAX_LOG_NOISE_VAR,
            typical_step=0.5,
        )
        weights = [_Parameter(w, *_LOG_WEIGHT_BOUNDS) for w in np.log(structure.kernel.weights)]
        for component, line in enumerate(structure.lines, N_BACKGROUND):
            if line.is_frozen:
                weights[component] = weights[component].held()
        bandwidths = zip(structure.background_bandwidths, self.bandwidth_bounds, strict=True)
        background = [
            _Parameter(np.log(b), np.log(low), np.log(high), typical_step=0.6)
            for b, (low, high) in bandwidths
        ]
        families = np.array([_rows(self._family_parameters(f)) for f in structure.families])
        return _packed(_rows([noise]), _rows(weights), _rows(background), families)

    def _slopes(self, structure: Structure) -> tuple[float, Array]:
        """The log likelihood, and its derivative by each parameter."""
        by = structure.covariance(self.series).gradient(self.series.z)
        by_log_noise = structure.noise_var * (by.noise_var / self.series.repeats).sum()
        by_family = []
        start = N_BACKGROUND
        for family in structure.families:
            own = slice(start, start + len(family.lines))
            by_frequency = family.multiples @ by.frequencies[own]
            by_growth = np.log(family.multiples) @ by.log_bandwidths[own]
            by_family.append([by_frequency, by.log_bandwidths[own].sum(), by_growth])
            start = own.stop
        by_background = by.log_bandwidths[:N_BACKGROUND]
        slopes = _packed(
            np.array([by_log_noise]), by.log_weights, by_background, np.array(by_family)
        )
        return by.value, slopes

    def fit(
        self, start: Structure, iterations: int = FULL_FIT, goal: float = -np.inf
    ) -> tuple[Structure, float]:
        """The fitted structure and its log likelihood. It gives up if `goal` is out of reach."""
        values, low, high, steps = self._parameters(start).T
        values = values.clip(low, high)
        best = _unpacked(start, values)
        best_value = -np.inf
        baseline = best.log_likelihood(self.series)
        if not np.isfinite(baseline):
            return best, best_value
        offset = baseline + _OBJECTIVE_SIZE

        def objective(scaled: Array) -> tuple[float, Array]:
            nonlocal best, best_value
            structure = _unpacked(start, scaled * steps)
            try:
                value, slopes = self._slopes(structure)
            except np.linalg.LinAlgError:
                return offset - baseline + _FAILURE_NATS, np.zeros_like(scaled)
            if value > best_value:
                best, best_value = structure, value
            return offset - value, -slopes * steps

        history: list[float] = []

        def stop_if_hopeless(_: Array) -> None:
            history.append(best_value)
            if len(history) > _RECENT_STEPS:
                recent_gain = best_value - history[-1 - _RECENT_STEPS]
                if best_value + _HOPEFUL_FACTOR * recent_gain < goal:
                    raise StopIteration

        tolerance = _TOLERANCE_NATS / _OBJECTIVE_SIZE
        minimize(
            objective,
            values / steps,
            jac=True,
            callback=stop_if_hopeless,
            method="L-BFGS-B",
            bounds=np.column_stack([low, high]) / steps[:, None],
            options={"maxiter": iterations, "ftol": tolerance, "maxcor": 25},
        )
        return best, best_value
