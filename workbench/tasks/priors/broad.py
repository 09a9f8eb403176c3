"""The broad prior: the paper's mixtures, its other kernel families and its probe sinusoids."""

import numpy as np

from workbench.core.arrays import Array
from workbench.kernels.families import Rng, Stationary
from workbench.tasks.priors.gaussian import PAPER_BAND, random_kernel, random_mixture
from workbench.tasks.priors.sinusoids import PROBE_BAND
from workbench.tasks.registry import Range, Signal, log_uniform, register_prior

WHOLE_BAND = (0.1, 17.5)
_SHARES = {
    "paper": 0.62,
    "probe band": 0.07,
    "sinusoids": 0.05,
    "whole band": 0.05,
    "periodic": 0.06,
    "rbf+periodic": 0.04,
    "rbf*periodic": 0.03,
    "rbf": 0.035,
    "matern12": 0.015,
    "matern32": 0.015,
    "matern52": 0.015,
}
_LENGTHSCALES = (0.015, 0.8)
_PERIODIC_LENGTHSCALES = (0.085, 1.2)
_NOISE = (0.004, 0.4)
_HEAVY_NOISE = (0.4, 5.0)
_HEAVY_NOISE_SHARE = 0.06


def _kernel(rng: Rng, kind: str) -> Stationary:
    if kind == "paper":
        return random_mixture(rng, (1, 4), PAPER_BAND)
    if kind == "probe band":
        return random_mixture(rng, (1, 4), PROBE_BAND)
    if kind == "sinusoids":  # lines of no width: each draw is a sum of pure tones
        return random_mixture(rng, (1, 3), PROBE_BAND, (0.0, 0.0))
    if kind == "whole band":
        top = log_uniform(rng, (3.0, WHOLE_BAND[1]))
        return random_mixture(rng, (1, 6), (WHOLE_BAND[0], top), _around(rng, (0.005, 0.5)))
    lengthscales = _around(rng, _LENGTHSCALES), _around(rng, _PERIODIC_LENGTHSCALES)
    return random_kernel(rng, kind, 1.0, *lengthscales)


def _around(rng: Rng, bounds: Range) -> Range:
    """A narrow range about a log-uniform draw."""
    centre = log_uniform(rng, bounds)
    return centre / 1.1, centre * 1.1


@register_prior("broad")
def broad(rng: Rng, x: Array) -> Signal:
    """What `dva-spectral` learns from. `kind` is the index of the family that was drawn."""
    kind = int(rng.choice(len(_SHARES), p=list(_SHARES.values())))
    kernel = _kernel(rng, list(_SHARES)[kind])
    noise_std = log_uniform(rng, _HEAVY_NOISE if rng.random() < _HEAVY_NOISE_SHARE else _NOISE)
    params = {"kind": kind, "log10_noise_std": np.log10(noise_std)}
    return Signal(params, kernel=kernel, noise_std=noise_std)
