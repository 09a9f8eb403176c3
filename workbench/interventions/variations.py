"""One signal with one thing changed.

A task is held as its random numbers and its parameters apart, so that a parameter can change
while every random number stays.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from workbench.core.arrays import Array, as_finite
from workbench.core.errors import InputError
from workbench.kernels.exact import draw_features
from workbench.kernels.families import ARD, RBF, Kernel, Rng, SpectralMixture
from workbench.tasks import Signal, TaskSet
from workbench.tasks.priors.repeating import MIN_PERIOD, PERIOD_SHARES, Repeating
from workbench.tasks.priors.sinusoids import PROBE_BAND
from workbench.tasks.registry import get_prior

Truth = tuple[Kernel, float]
"""A task's kernel and noise_std."""
Values = tuple[float, float]
"""Of the varied quantity, in the base and in the donor."""

NOISE_LEVELS = (0.03, 0.3)
"""In standard deviations of the signal."""
FREQUENCY_SHIFTS_HZ = (0.75, 1.5)
"""On [-1, 1] a tone is about 1 Hz wide, so a smaller shift would hardly be another tone."""
BANDWIDTHS_HZ = (0.02, 0.4)
PERIOD_CHANGES = (0.2, 0.4)
"""As shares of the period."""
PHASES = (0.0, np.pi / 2)
OUTLIER_SIZES = (0.0, 3.0)
"""In standard deviations of the signal."""
_MIN_NOISE = 0.01
"""Of the signal's deviation. The exact GP of a pure tone needs some noise."""
_WAVES_PER_PEAK = 32
_NAMES_A_FREQUENCY = re.compile(r"frequency|f\d+")
_EXACT_FIT = 1e-6
"""Of the signal's deviation: the largest error of a function that is its named tones alone."""


@dataclass(frozen=True)
class Peaks:
    """f(x) = Re Σ_peak Σ_wave load · exp 2πi(μ + σ·offset)x: a draw from a spectral mixture."""

    kernel: SpectralMixture
    offsets: Array
    """[peak, wave], standard normal."""
    loads: Array
    """[peak, wave], complex."""

    @property
    def strongest(self) -> int:
        return int(self.kernel.weights.argmax())

    def with_strongest(self, parameter: str, value: float) -> "Peaks":
        values = getattr(self.kernel, parameter).copy()
        values[self.strongest] = value
        return replace(self, kernel=replace(self.kernel, **{parameter: values}))

    def __call__(self, x: Array) -> Array:
        hertz = self.kernel.frequencies[:, None] + self.kernel.bandwidths[:, None] * self.offsets
        return (np.exp(2j * np.pi * np.outer(x, hertz)) @ self.loads.ravel()).real


@dataclass(frozen=True)
class Task:
    f: Array
    """At the context's points, then the queries'."""
    noise_std: float
    kernel: Kernel | None
    labels: dict[str, float] = field(default_factory=dict)
    outliers: Array | float = 0.0


@dataclass(frozen=True)
class Draw:
    """What a variation starts from."""

    prior: str
    signal: Signal
    grid: Array
    n_context: int
    rng: Rng

    def peaks(self) -> Peaks | None:
        kernel = self.signal.kernel
        if self.signal.function is not None:
            return self._tones()
        if isinstance(kernel, RBF):  # one peak, at 0 Hz
            width = 1 / (2 * np.pi * kernel.lengthscale)
            kernel = SpectralMixture(np.array([kernel.variance]), np.zeros(1), np.array([width]))
        if not isinstance(kernel, SpectralMixture):
            return None
        offsets, real, imaginary = self.rng.standard_normal(
            (3, len(kernel.weights), _WAVES_PER_PEAK)
        )
        sizes = np.sqrt(kernel.weights / _WAVES_PER_PEAK)[:, None]
        return Peaks(kernel, offsets, sizes * (real + 1j * imaginary))

    def _tones(self) -> Peaks | None:
        """If the function is a sum of sinusoids at the frequencies that its params name."""
        params = self.signal.params
        hertz = np.array([params[name] for name in params if _NAMES_A_FREQUENCY.fullmatch(name)])
        if not len(hertz) or self.grid.ndim > 1 or len(self.grid) <= 2 * len(hertz):
            return None
        f, angles = self._function(), 2 * np.pi * np.outer(self.grid, hertz)
        waves = np.hstack([np.cos(angles), -np.sin(angles)])
        solution = np.linalg.lstsq(waves, f)[0]
        if np.abs(waves @ solution - f).max() > _EXACT_FIT * f.std():
            return None
        loads = solution[: len(hertz)] + 1j * solution[len(hertz) :]
        # Rounded, so that among equal tones the strongest is the first, on any machine.
        powers = (np.abs(loads) ** 2 / 2).astype(np.float32)
        kernel = SpectralMixture(powers, hertz, np.zeros(len(hertz)))
        return Peaks(kernel, self.rng.standard_normal((len(hertz), 1)), loads[:, None])

    def _function(self) -> Array:
        assert self.signal.function is not None
        return as_finite(self.signal.function(self.grid), f"The function of prior {self.prior!r}")

    def required_peaks(self, vary: str) -> Peaks:
        peaks = self.peaks()
        if peaks is None:
            raise InputError(
                f"Prior {self.prior!r} has no peak whose {vary} could vary. That needs spectral "
                'mixtures, or sinusoids whose params name their frequencies, as "frequency" has.'
            )
        return peaks

    def task(self, f: Array, kernel: Kernel | None, **labels: float) -> Task:
        return Task(f, self.signal.noise_std, kernel, labels)

    def of_peaks(self, peaks: Peaks, **labels: float) -> Task:
        return self.task(peaks(self.grid), peaks.kernel, **labels)

    def as_drawn(self) -> Task:
        if peaks := self.peaks():
            return self.of_peaks(peaks)
        if self.signal.sample is not None:
            return self.task(self.signal.sample(self.grid)[1], None)
        kernel = self.signal.kernel
        if self.signal.function is not None or kernel is None:
            return self.task(self._function(), kernel)
        return self.task(draw_features(kernel, self.grid, self.rng)[0], kernel)


def _signal_std(task: Task) -> float:
    return task.kernel.total_variance**0.5 if task.kernel else float(task.f.std())


def _noise(draw: Draw, values: Values | None) -> list[Task]:
    task = draw.as_drawn()
    levels = values or [level * _signal_std(task) for level in NOISE_LEVELS]
    return [replace(task, noise_std=level, labels={"noise_std": level}) for level in levels]


def _outlier(draw: Draw, values: Values | None) -> list[Task]:
    task = draw.as_drawn()
    point, sign = draw.rng.integers(draw.n_context), draw.rng.choice([-1, 1])
    bump = np.zeros(len(draw.grid))
    bump[point] = sign * _signal_std(task)
    return [
        replace(task, outliers=size * bump, labels={"outlier": size, "point": float(point)})
        for size in values or OUTLIER_SIZES
    ]


def _frequency(draw: Draw, values: Values | None) -> list[Task]:
    peaks = draw.required_peaks("frequency")
    own = float(peaks.kernel.frequencies[peaks.strongest])
    shift = draw.rng.uniform(*FREQUENCY_SHIFTS_HZ)
    moved = own + shift if own < np.mean(PROBE_BAND) else own - shift  # it stays in the band
    return [
        draw.of_peaks(peaks.with_strongest("frequencies", hertz), frequency=hertz)
        for hertz in values or (own, moved)
    ]


def _bandwidth(draw: Draw, values: Values | None) -> list[Task]:
    peaks = draw.required_peaks("bandwidth")
    if draw.signal.function is not None:
        raise InputError(f'Prior {draw.prior!r} has pure tones, of no width; use "bandwidth".')
    return [
        draw.of_peaks(peaks.with_strongest("bandwidths", hertz), bandwidth=hertz)
        for hertz in values or BANDWIDTHS_HZ
    ]


def _phase(draw: Draw, values: Values | None) -> list[Task]:
    peaks, tasks = draw.required_peaks("phase"), []
    for angle in values or PHASES:
        loads = peaks.loads.copy()
        loads[peaks.strongest] *= np.exp(1j * angle)
        tasks.append(draw.of_peaks(replace(peaks, loads=loads), phase=angle))
    return tasks


def _relevance(draw: Draw, values: Values | None) -> list[Task]:
    """The first input's inverse lengthscale: none in the base, and the greatest in the donor."""
    if not isinstance(draw.signal.kernel, ARD) or draw.grid.ndim < 2:
        raise InputError(
            'Varying relevance needs several inputs, each with a lengthscale: the prior "rbf" '
            'or "relevance", and n_inputs of 2 or more.'
        )
    lengthscales = np.sort(draw.signal.kernel.lengthscales)
    seed, tasks = draw.rng.integers(2**63), []
    for relevance in values or (0.0, 1 / lengthscales[0]):
        kernel = ARD(np.array([1 / relevance if relevance else np.inf, *lengthscales[1:]]))
        f = draw_features(kernel, draw.grid, np.random.default_rng(seed))[0]
        tasks.append(draw.task(f, kernel, relevance=relevance))
    return tasks


def _repeating(draw: Draw, vary: str) -> Repeating:
    if not isinstance(draw.signal.function, Repeating):
        raise InputError(f'Varying the {vary} needs the prior "motifs" or "seasons".')
    return draw.signal.function


def _period(draw: Draw, values: Values | None) -> list[Task]:
    """In steps. The two motifs start alike, and the two seasons have one shape."""
    function = _repeating(draw, "period")
    is_short = function.period < np.mean(PERIOD_SHARES) * draw.n_context
    change = max(round(draw.rng.uniform(*PERIOD_CHANGES) * function.period), 1)
    other = function.period + (change if is_short or function.period <= MIN_PERIOD else -change)
    periods = [round(period) for period in values or (function.period, other)]
    if not MIN_PERIOD <= min(periods) <= max(periods) <= len(function.numbers):
        raise InputError(f"A period must be {MIN_PERIOD} to {len(function.numbers)} steps.")
    return [draw.task(replace(function, period=p)(draw.grid), None, period=p) for p in periods]


def _shape(draw: Draw, values: Values | None) -> list[Task]:
    """Another motif or season, of the same period."""
    if values:
        raise InputError("A shape has no values to set.")
    function = _repeating(draw, "shape")
    other = replace(function, numbers=draw.rng.standard_normal(len(function.numbers)))
    return [draw.task(own(draw.grid), None, period=own.period) for own in (function, other)]


@dataclass(frozen=True)
class Variation:
    make: Callable[[Draw, Values | None], list[Task]]
    task: str
    """The prior, if none is named."""
    metric: str
    may_be_negative: bool = False
    queries: str = "both"


VARIATIONS = {
    "noise": Variation(_noise, "noise", "log_std"),
    "frequency": Variation(_frequency, "frequency", "mean"),
    "bandwidth": Variation(_bandwidth, "bandwidth", "log_std"),
    "phase": Variation(_phase, "frequency", "mean", may_be_negative=True),
    "outlier": Variation(_outlier, "spectral-mixture", "log_std", may_be_negative=True),
    "relevance": Variation(_relevance, "rbf", "mean"),
    "period": Variation(_period, "motifs", "mean", queries="beyond"),
    "shape": Variation(_shape, "seasons", "mean", queries="beyond"),
}


@dataclass(frozen=True)
class Side:
    """The bases, or the donors."""

    y: Array
    """[pairs, points]"""
    labels: dict[str, Array]
    truths: tuple[Truth, ...]


class _Sample(NamedTuple):
    task: Task
    standard_noise: Array
    """[points], before it is scaled to the task's noise_std."""


def _side(samples: Sequence[_Sample]) -> Side:
    tasks = [sample.task for sample in samples]
    standard_noise = np.stack([sample.standard_noise for sample in samples])
    levels = np.array([task.noise_std for task in tasks])
    clean = np.stack([task.f + task.outliers for task in tasks])
    labels = {name: np.array([task.labels[name] for task in tasks]) for name in tasks[0].labels}
    truths = tuple(
        (task.kernel, task.noise_std or _MIN_NOISE * _signal_std(task))
        for task in tasks
        if task.kernel
    )
    y = clean + levels[:, None] * standard_noise
    return Side(y, labels, truths if len(truths) == len(tasks) else ())


def _checked(values: Values, vary: str) -> Values:
    numbers = as_finite(values, "values")
    if numbers.shape != (2,) or numbers[0] == numbers[1]:
        raise InputError(f"values must be two different numbers, (base, donor), not {values}.")
    if numbers.min() < 0 and not VARIATIONS[vary].may_be_negative:
        raise InputError(f"A {vary} cannot be negative, as in values={values}.")
    return float(numbers[0]), float(numbers[1])


def draw_matched(
    tasks: TaskSet,
    n_pairs: int,
    grid: Array,
    n_context: int,
    vary: str | None,
    values: Values | None,
) -> tuple[Side, Side]:
    """The bases and the donors on one grid. With nothing to vary, they are unrelated."""
    tasks.batch(0, 1)  # refuses, in words, a prior that cannot take this many inputs
    values = _checked(values, vary) if vary and values is not None else None
    rng = np.random.default_rng(tasks.seed)

    def draw() -> Draw:
        signal = get_prior(tasks.prior)(rng, grid[:n_context])
        return Draw(tasks.prior, signal, grid, n_context, rng)

    def pair() -> list[_Sample]:
        if vary:
            both = VARIATIONS[vary].make(draw(), values)
            shared_noise = rng.standard_normal(len(grid))
            return [_Sample(task, shared_noise) for task in both]
        both = [replace(one.as_drawn(), labels=one.signal.params) for one in (draw(), draw())]
        return [_Sample(task, rng.standard_normal(len(grid))) for task in both]

    bases, donors = zip(*(pair() for _ in range(n_pairs)), strict=True)
    return _side(bases), _side(donors)
