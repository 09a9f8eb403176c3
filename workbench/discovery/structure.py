"""The model of a series (trend, background, families of peaks, noise), and fitting it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from workbench.discovery.sampling import FEWEST_CYCLES, Sampling
from workbench.discovery.series import Series
from workbench.gp.damped import DampedMixture
from workbench.gp.linear_time import Covariance
from workbench.support.arrays import Array

N_BACKGROUND = 3
"""A smooth trend, a smooth background (both Matérn 3/2) and a rough one (Matérn 1/2)."""
SHARPEST = 1e-6
"""The least bandwidth, in cycles per span."""
WIDEST = 0.4
"""The most bandwidth, as a share of the frequency."""
_LOG_WEIGHT_BOUNDS = (-30.0, 8.0)
_TOLERANCE_NATS = 0.01


@dataclass(frozen=True)
class Line:
    multiple: int
    weight: float
    source: str
    evidence: float = 0.0
    """The gain in log likelihood when it was added."""
    share: float = 0.0
    """The variance of its fitted part of the series, once the search is over."""
    is_frozen: bool = False
    """Too faint to show in the subset that a long series is fitted on."""


@dataclass(frozen=True)
class Family:
    """Lines at multiples k of one frequency, with bandwidths that grow as k^growth."""

    frequency: float
    bandwidth: float
    lines: tuple[Line, ...]
    growth: float = 0.5
    frequency_std: float = 0.1

    @property
    def multiples(self) -> Array:
        return np.array([line.multiple for line in self.lines], dtype=float)

    @property
    def frequencies(self) -> Array:
        return self.frequency * self.multiples

    @property
    def bandwidths(self) -> Array:
        return self.bandwidth * self.multiples**self.growth


@dataclass(frozen=True)
class Structure:
    background_weights: Array
    background_bandwidths: Array
    noise_var: float
    families: tuple[Family, ...] = ()

    @property
    def lines(self) -> list[Line]:
        return [line for family in self.families for line in family.lines]

    @property
    def kernel(self) -> DampedMixture:
        """The background's components, then the lines."""
        weights = np.concatenate([self.background_weights, [line.weight for line in self.lines]])
        return DampedMixture(
            weights,
            np.concatenate([np.zeros(N_BACKGROUND), *(f.frequencies for f in self.families)]),
            np.concatenate([self.background_bandwidths, *(f.bandwidths for f in self.families)]),
            np.arange(len(weights)) < 2,
        )

    def with_family(self, index: int, family: Family | None) -> "Structure":
        """With family `index` replaced, removed (None) or, one past the end, added."""
        changed = (*self.families[:index], family, *self.families[index + 1 :])
        return replace(self, families=tuple(f for f in changed if f and f.lines))

    def covariance(self, series: Series) -> Covariance:
        return Covariance(self.kernel, series.t, series.noise_var(self.noise_var))

    def log_likelihood(self, series: Series) -> float:
        try:
            return self.covariance(series).log_likelihood(series.z)
        except np.linalg.LinAlgError:
            return -np.inf


class Fitter:
    """Maximum marginal likelihood for one series."""

    def __init__(self, series: Series, sampling: Sampling, n_all: int) -> None:
        self.series, self.top, self.is_subset = series, sampling.top, n_all > len(series.t)
        self.step_var = float(np.median(np.diff(series.z, axis=0) ** 2)) or 1e-4
        # With no floor, the rounding in a noise-free curve would count as evidence.
        self.least_noise = max(3e-4 * self.step_var, 1e-10)
        fastest = max(0.2 / sampling.typical_step, 1.0)
        self.bandwidth_bounds = np.array([[0.03, 1.5], [0.5, fastest], [0.05, fastest]])

    def fit_background(self) -> tuple[Structure, float]:
        """The best of a few starts: noise, a random walk, and a smooth curve."""
        low, high = self.bandwidth_bounds.T
        middle, var = np.sqrt(low * high), self.step_var
        starts = [
            Structure(np.array([0.3, 0.05 * var, 0.3 * var]), np.array([0.2, *high[1:] / 4]), var),
            Structure(np.array([0.3, 0.1 * var, 0.5]), np.array([0.2, high[1] / 3, 0.5]), var / 4),
            Structure(np.array([0.3, 0.5, 0.1 * var]), middle, var / 4),
        ]
        return max((self.fit(start) for start in starts), key=lambda result: result[1])

    def revived(self, structure: Structure) -> Structure:
        """Faded components made noticeable again: in log space they could not grow back."""
        floor = 0.02 * min(self.step_var, 1.0)
        weights = np.maximum(structure.background_weights, floor)
        return replace(
            structure, background_weights=weights, noise_var=max(structure.noise_var, floor)
        )

    def _pack(self, structure: Structure) -> Array:
        """A row for each parameter: value, lower bound, upper bound and typical step."""
        rows: list[tuple[float, ...]] = [
            (np.log(structure.noise_var), np.log(self.least_noise), 2.0, 0.5)
        ]
        kernel = structure.kernel
        frozen = [False] * N_BACKGROUND + [line.is_frozen for line in structure.lines]
        for value, is_frozen in zip(np.log(kernel.weights), frozen, strict=True):
            rows.append((value, *((value, value) if is_frozen else _LOG_WEIGHT_BOUNDS), 1.0))
        limits = np.log(self.bandwidth_bounds)
        rows += [
            (np.log(b), *limits[i], 0.6) for i, b in enumerate(structure.background_bandwidths)
        ]
        for family in structure.families:
            f, width = family.frequency, np.log(family.bandwidth)
            reach = 3 * family.bandwidth + 1
            highest = max(self.top / family.multiples.min(), f)
            lowest = min(max(f - reach, 0.8 * FEWEST_CYCLES / family.multiples.min()), f)
            pace = (0.1 + family.bandwidth) / np.sqrt(family.multiples.sum())
            own = [
                (f, lowest, min(f + reach, highest), pace),
                (width, np.log(SHARPEST), np.log(WIDEST * f), 1.0),
                (family.growth, 0.0, 2.0, 0.4),
            ]
            is_frozen = all(line.is_frozen for line in family.lines)
            rows += [(row[0],) * 3 + (1.0,) for row in own] if is_frozen else own
        return np.array(rows)

    def _unpack(self, template: Structure, values: Array) -> Structure:
        n_components = N_BACKGROUND + len(template.lines)
        noise, weights, widths, rest = np.split(values, np.cumsum([1, n_components, N_BACKGROUND]))
        line_weights = iter(np.exp(weights[N_BACKGROUND:]))
        families = tuple(
            replace(
                family,
                frequency=frequency,
                bandwidth=np.exp(log_bandwidth),
                growth=growth,
                lines=tuple(replace(line, weight=next(line_weights)) for line in family.lines),
            )
            for family, (frequency, log_bandwidth, growth) in zip(
                template.families, rest.reshape(-1, 3), strict=True
            )
        )
        return Structure(np.exp(weights[:N_BACKGROUND]), np.exp(widths), np.exp(noise[0]), families)

    def _slopes(self, structure: Structure) -> tuple[float, Array]:
        series = self.series
        found = structure.covariance(series).gradient(series.z)
        slopes = [structure.noise_var * (found.noise_var / series.repeats).sum()]
        slopes += [*found.log_weights, *found.log_bandwidths[:N_BACKGROUND]]
        start = N_BACKGROUND
        for family in structure.families:
            k, own = family.multiples, slice(start, start := start + len(family.lines))
            by_width = found.log_bandwidths[own]
            slopes += [k @ found.frequencies[own], by_width.sum(), np.log(k) @ by_width]
        return found.value, np.array(slopes)

    def fit(
        self, start: Structure, iterations: int = 40, goal: float = -np.inf
    ) -> tuple[Structure, float]:
        """The fitted structure and its log likelihood. It gives up if `goal` is out of reach."""
        values, low, high, pace = self._pack(start).T
        best = (self._unpack(start, values.clip(low, high)), -np.inf)
        baseline = best[0].log_likelihood(self.series)
        if not np.isfinite(baseline):
            return best
        offset = baseline + 1e7  # a large objective turns SciPy's relative tolerance into nats

        def objective(scaled: Array) -> tuple[float, Array]:
            nonlocal best
            structure = self._unpack(start, scaled * pace)
            try:
                value, slopes = self._slopes(structure)
            except np.linalg.LinAlgError:
                return offset - baseline + 1e3, np.zeros_like(scaled)
            if value > best[1]:
                best = (structure, value)
            return offset - value, -slopes * pace

        history: list[float] = []

        def watch(_: Array) -> None:
            history.append(best[1])
            if len(history) > 4 and best[1] + 6 * (best[1] - history[-5]) < goal:
                raise StopIteration

        minimize(
            objective,
            values.clip(low, high) / pace,
            jac=True,
            callback=watch,
            method="L-BFGS-B",
            bounds=np.column_stack([low, high]) / pace[:, None],
            options={"maxiter": iterations, "ftol": _TOLERANCE_NATS / 1e7, "maxcor": 25},
        )
        return best
