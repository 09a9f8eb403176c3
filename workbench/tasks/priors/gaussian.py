"""Gaussian-process priors of unit variance: the paper's mixtures and its kernel cookbook."""

from collections.abc import Sequence

import numpy as np

from workbench.core.arrays import Array
from workbench.core.errors import unknown
from workbench.kernels.families import (
    RBF,
    ZERO,
    Additive,
    Matern,
    Periodic,
    Rng,
    SpectralMixture,
    Stationary,
)
from workbench.tasks.registry import Range, Signal, log_uniform, register_prior

PAPER_BAND = (0.5, 3.0)
PAPER_BANDWIDTHS = (0.01, 0.05)
PERIODS = (1 / 3, 2.0)
LENGTHSCALES = (0.1, 0.3)
PERIODIC_LENGTHSCALES = (0.5, 1.0)
_MATERN = {"matern12": 0.5, "matern32": 1.5, "matern52": 2.5}
_MIXTURES = {"sm1": (1, 1), "sm2": (2, 2), "sm4": (4, 4), "sm": (1, 4)}
FAMILIES = ("rbf", "periodic", "rbf+periodic", "rbf*periodic", *_MATERN, *_MIXTURES)
_DECODING_NOISE_SHARES = {(0.004, 0.3): 0.87, (0.3, 3.0): 0.1, (3.0, 100.0): 0.03}


def random_mixture(
    rng: Rng,
    peaks: tuple[int, int],
    band: Range = PAPER_BAND,
    bandwidths: Range = PAPER_BANDWIDTHS,
) -> SpectralMixture:
    """Appendix C.1: uniform frequencies and bandwidths, Gamma(2, 1) weights that sum to one."""
    count = rng.integers(peaks[0], peaks[1] + 1)
    weights = rng.gamma(2.0, 1.0, count)
    frequencies = np.sort(rng.uniform(*band, count))
    return SpectralMixture(weights / weights.sum(), frequencies, rng.uniform(*bandwidths, count))


def blind_kernel() -> SpectralMixture:
    """50 equal peaks over the paper's band: it has never seen the data."""
    return SpectralMixture(np.full(50, 1 / 50), np.linspace(*PAPER_BAND, 50), np.full(50, 0.05))


def random_kernel(
    rng: Rng,
    family: str,
    variance: float = 1.0,
    lengthscales: Range = LENGTHSCALES,
    periodic_lengthscales: Range = PERIODIC_LENGTHSCALES,
) -> Stationary:
    if family in _MIXTURES:
        return random_mixture(rng, _MIXTURES[family]).scaled(variance)
    lengthscale = rng.uniform(*lengthscales)
    cycle = (rng.uniform(*PERIODS), rng.uniform(*periodic_lengthscales))
    if family in _MATERN:
        return Matern(lengthscale, _MATERN[family], variance)
    if family == "rbf":
        return RBF(lengthscale, variance)
    if family == "periodic":
        return Periodic(*cycle, variance)
    if family == "rbf+periodic":
        return RBF(lengthscale, variance / 2) + Periodic(*cycle, variance / 2)
    if family == "rbf*periodic":
        return RBF(lengthscale, variance) * Periodic(*cycle)
    raise unknown("kernel family", family, FAMILIES)


@register_prior("spectral-mixture")
def spectral_mixture(
    rng: Rng,
    x: Array,
    peaks: tuple[int, int] = (1, 4),
    band: Range = PAPER_BAND,
    bandwidths: Range = PAPER_BANDWIDTHS,
    noise: Range = (0.01, 0.01),
    noisy_share: float = 0.0,
) -> Signal:
    """The paper's prior. A `noisy_share` of the tasks get up to ten times the most noise."""
    kernel = random_mixture(rng, peaks, band, bandwidths)
    noisy = rng.random() < noisy_share
    noise_std = log_uniform(rng, (noise[1], 10 * noise[1]) if noisy else noise)
    top = kernel.weights.argmax()
    params = {
        "frequency": kernel.frequencies[top],
        "bandwidth": kernel.bandwidths[top],
        "n_peaks": len(kernel.weights),
    }
    return Signal(params, kernel=kernel, noise_std=noise_std)


@register_prior("cookbook")
def cookbook(
    rng: Rng,
    x: Array,
    families: Sequence[str] = FAMILIES,
    lengthscales: Range = LENGTHSCALES,
    periodic_lengthscales: Range = PERIODIC_LENGTHSCALES,
    noise: Range = (0.01, 0.01),
) -> Signal:
    """The families of the paper's Tables 1 and 6; `family` is the index into `families`."""
    index = int(rng.integers(len(families)))
    kernel = random_kernel(rng, families[index], 1.0, lengthscales, periodic_lengthscales)
    return Signal({"family": index}, kernel=kernel, noise_std=log_uniform(rng, noise))


@register_prior("additive")
def additive(
    rng: Rng,
    x: Array,
    families: Sequence[str] = ("rbf", "periodic", "sm1", "sm2", "sm4"),
    active: tuple[int, int] = (2, 4),
    noise: Range = (0.01, 0.01),
) -> Signal:
    """Appendix F.1: the mean of one family's kernels over a few active inputs."""
    n_inputs = x.shape[1] if x.ndim == 2 else 1
    family = families[int(rng.integers(len(families)))]
    count = min(int(rng.integers(active[0], active[1] + 1)), n_inputs)
    used = rng.permutation(n_inputs) < count
    parts = tuple(random_kernel(rng, family, 1 / count) if on else ZERO for on in used)
    params = {f"active_{d}": float(on) for d, on in enumerate(used)}
    return Signal(params, kernel=Additive(parts), noise_std=log_uniform(rng, noise))


@register_prior("bandwidth")
def bandwidth(rng: Rng, x: Array) -> Signal:
    """One peak, up to ten times the paper's width: narrower ones look alike on one window."""
    kernel = random_mixture(rng, (1, 1), (1.0, 4.0), (0.01, 0.5))
    return Signal({"bandwidth": kernel.bandwidths[0]}, kernel=kernel, noise_std=0.01)


@register_prior("lengthscale")
def lengthscale(rng: Rng, x: Array) -> Signal:
    value = log_uniform(rng, (0.05, 0.5))
    return Signal({"log10_lengthscale": np.log10(value)}, kernel=RBF(value), noise_std=0.01)


@register_prior("noise")
def noise_level(rng: Rng, x: Array) -> Signal:
    noise_std = log_uniform(rng, (0.01, 0.5))
    kernel = random_mixture(rng, (1, 4))
    return Signal({"log10_noise_std": np.log10(noise_std)}, kernel=kernel, noise_std=noise_std)


@register_prior("decoding")
def decoding(rng: Rng, x: Array, cookbook_share: float = 0.2) -> Signal:
    """What the density decoder learns from: mostly the paper's mixtures, in 0.5–3 or 0.5–5 Hz.

    Other families teach it power outside the band, and tasks drowned in noise teach it that an
    input may not matter.
    """
    kernel: Stationary
    if rng.random() < cookbook_share:
        kernel = random_kernel(rng, rng.choice([f for f in FAMILIES if f not in _MIXTURES]))
    else:
        kernel = random_mixture(rng, (1, 4), PAPER_BAND if rng.random() < 0.75 else (0.5, 5.0))
    ranges = list(_DECODING_NOISE_SHARES)
    noise = ranges[rng.choice(len(ranges), p=list(_DECODING_NOISE_SHARES.values()))]
    return Signal(kernel=kernel, noise_std=log_uniform(rng, noise))
