"""From the data's units onto the decoder's window, through a density decoder, and back."""

import math

import numpy as np
import torch

from workbench.decoders.base import MOST_POINTS
from workbench.decoders.density import DensityDecoder, Spectra
from workbench.decoders.loading import as_decoder
from workbench.decoders.refiner import STEPS, Refiner
from workbench.gp import bank
from workbench.gp.decoded import DecodedKernel, Uncertainty
from workbench.gp.kernels import ZERO, SpectralMixture
from workbench.support.arrays import Array

_ROWS_AT_ONCE = 96


def thin(x: Array, y: Array, most: int) -> tuple[Array, Array]:
    """At most `most` points, evenly spread through the first input's order."""
    if len(x) <= most:
        return x, y
    order = np.argsort(x.reshape(len(x), -1)[:, 0], kind="stable")
    kept = order[np.linspace(0, len(x) - 1, most).round().astype(int)]
    return x[kept], y[..., kept]


def onto_window(x: Array) -> tuple[Array, float]:
    """x on [-1, 1], and the factor it was stretched by. Points that fill it are left alone."""
    low, high = x.min(), x.max()
    if low >= -1 - 1e-6 and high <= 1 + 1e-6 and high - low >= 1.2:
        return x, 1.0
    return 2 * (x - low) / (high - low) - 1, float(2 / (high - low))


def refine_from(x: Array, y: Array, start: Spectra, steps: int = STEPS) -> Spectra:
    """Refine the kernels of tasks on one grid; x is on [-1, 1] and y is [tasks, M, points]."""
    refiner = as_decoder("refiner", str(start.log_weights.device))
    assert isinstance(refiner, Refiner)
    return refiner(x, y, start, steps)[-1]


def in_units(
    spectra: Spectra, y: Array, stretch: float = 1.0
) -> list[tuple[SpectralMixture, float]]:
    """Each task's bank kernel and noise level in the units of x and of y, [tasks, M, points]."""
    variances = y.var(2).mean(1)
    weights = spectra.weights.cpu().numpy() * variances[:, None]
    noises = np.sqrt(spectra.noise_var.cpu().numpy() * variances).tolist()
    return [(bank.as_mixture(w, stretch), noise) for w, noise in zip(weights, noises, strict=True)]


@torch.inference_mode()
def decode_grid(decoder: DensityDecoder, x: Array, y: Array, refine: bool) -> list[DecodedKernel]:
    """A kernel for each task of y, [tasks, M, points], all on the one input x."""
    x, y = thin(x, y, MOST_POINTS)
    y = y - y[..., :1]
    spreads = np.sqrt(y.var(2).mean(1))
    kernels = [DecodedKernel((ZERO,), float(spread), decoder.name, refine) for spread in spreads]
    varied = np.flatnonzero(spreads)
    if not np.ptp(x) or not len(varied):
        return kernels
    window, stretch = onto_window(x)
    step = max(_ROWS_AT_ONCE // y.shape[1], 1)
    for tasks in np.split(varied, range(step, len(varied), step)):
        estimate = decoder.estimate(np.tile(window, (len(tasks), 1)), y[tasks])
        spectra = refine_from(window, y[tasks], estimate) if refine else estimate
        logs = [estimate.log_noise_spread, estimate.log_noise_median, estimate.log_spectrum_error]
        doubts = torch.stack(logs, dim=1).exp().tolist()
        found = in_units(spectra, y[tasks], stretch)
        for task, (mixture, noise), (width, median, error) in zip(
            tasks, found, doubts, strict=True
        ):
            margin, median = math.exp(1.96 * width), median * spreads[task]
            uncertainty = Uncertainty(
                spectrum_error=error * stretch,
                noise_std_low=median / margin,
                noise_std_high=median * margin,
            )
            kernels[task] = DecodedKernel(
                (mixture,), noise, decoder.name, refine, None, uncertainty
            )
    return kernels
