"""The paper's probing signals: sums of sinusoids with random phases, and its triangle waves."""

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.arrays import Array
from workbench.kernels.families import Rng
from workbench.tasks.registry import Range, Signal, register_prior

PROBE_BAND = (0.5, 5.0)
_AMPLITUDES = (0.5, 2.0)


def sinusoids(frequencies: Any, amplitudes: Any, phases: Any) -> Callable[[Array], Array]:
    """x ↦ Σ a sin(2πfx + φ)."""
    f, a, phase = np.atleast_1d(frequencies, amplitudes, phases)
    return lambda x: np.sin(2 * np.pi * x[:, None] * f + phase) @ a


def _tones(rng: Rng, amplitudes: Array, band: Range) -> tuple[dict[str, float], Any]:
    # Ordered, or the labels would be exchangeable and no probe could tell them apart.
    frequencies = np.sort(rng.uniform(*band, len(amplitudes)))
    phases = rng.uniform(0, 2 * np.pi, len(amplitudes))
    return _numbered("f", frequencies), sinusoids(frequencies, amplitudes, phases)


def _numbered(letter: str, values: Array) -> dict[str, float]:
    return {f"{letter}{index}": value for index, value in enumerate(values, 1)}


def _tones_and_amplitudes(rng: Rng, count: int, band: Range) -> Signal:
    amplitudes = rng.uniform(*_AMPLITUDES, count)
    frequencies, function = _tones(rng, amplitudes, band)
    return Signal({**frequencies, **_numbered("a", amplitudes)}, function)


@register_prior("frequency")
def frequency(rng: Rng, x: Array, band: Range = PROBE_BAND) -> Signal:
    """One sinusoid: 1 parameter."""
    params, function = _tones(rng, np.ones(1), band)
    return Signal({"frequency": params["f1"]}, function)


@register_prior("mixing-weight")
def mixing_weight(rng: Rng, x: Array, band: Range = PROBE_BAND) -> Signal:
    """a sin(2πf₁x + φ₁) + (1 − a) sin(2πf₂x + φ₂), with f₁ < f₂; the target is a."""
    weight = rng.uniform()
    return Signal({"weight": weight}, _tones(rng, np.array([weight, 1 - weight]), band)[1])


@register_prior("mixing-weight-fixed")
def mixing_weight_fixed(rng: Rng, x: Array, frequencies: Range = (1.0, 3.0)) -> Signal:
    """The same with f₁ and f₂ fixed. Drawn from one band, they are often too close to resolve."""
    weight, phases = rng.uniform(), rng.uniform(0, 2 * np.pi, 2)
    return Signal({"weight": weight}, sinusoids(frequencies, [weight, 1 - weight], phases))


@register_prior("two-frequencies")
def two_frequencies(rng: Rng, x: Array, band: Range = PROBE_BAND) -> Signal:
    """Two sinusoids of equal amplitude: 2 parameters."""
    return Signal(*_tones(rng, np.ones(2), band))


@register_prior("two-with-amplitudes")
def two_with_amplitudes(rng: Rng, x: Array, band: Range = PROBE_BAND) -> Signal:
    """4 parameters."""
    return _tones_and_amplitudes(rng, 2, band)


@register_prior("three-with-amplitudes")
def three_with_amplitudes(rng: Rng, x: Array, band: Range = PROBE_BAND) -> Signal:
    """6 parameters."""
    return _tones_and_amplitudes(rng, 3, band)


@register_prior("amplitude-ratio")
def amplitude_ratio(rng: Rng, x: Array, band: Range = PROBE_BAND) -> Signal:
    """The signals of `two-with-amplitudes`; the target is log(a₁/a₂), which scaling y keeps."""
    signal = _tones_and_amplitudes(rng, 2, band)
    return Signal({"log_ratio": np.log(signal.params["a1"] / signal.params["a2"])}, signal.function)


@register_prior("triangle")
def triangle(rng: Rng, x: Array, band: Range = (1.0, 3.0), noise_std: float = 0.01) -> Signal:
    """The paper's out-of-distribution test, at unit variance."""
    f, phase = rng.uniform(*band), rng.uniform()

    def wave(at: Array) -> Array:
        return np.sqrt(3) * (4 * np.abs((f * at + phase) % 1 - 0.5) - 1)

    return Signal({"frequency": f}, wave, noise_std=noise_std)


@register_prior("mean-frequency")
def mean_frequency(rng: Rng, x: Array, band: Range = PROBE_BAND) -> Signal:
    """One to three noisy sinusoids; the target is their mean frequency, weighted by power."""
    amplitudes = rng.uniform(0.2, 1.0, rng.integers(1, 4))
    frequencies, function = _tones(rng, amplitudes, band)
    mean = np.average(list(frequencies.values()), weights=amplitudes**2)
    return Signal({"frequency": mean}, function, noise_std=rng.uniform(0, 0.15))
