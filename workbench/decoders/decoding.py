"""`decode`: one window of data to an explicit kernel."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.linalg import cho_solve

from workbench.decoders.base import MOST_POINTS, Decoder
from workbench.decoders.density import DensityDecoder, Spectra
from workbench.decoders.filterbank import FilterBankDecoder, analytic_scale
from workbench.decoders.loading import as_decoder
from workbench.decoders.refiner import STEPS, Refiner
from workbench.gp import bank
from workbench.gp.decoded import DecodedKernel, Uncertainty
from workbench.gp.exact import cholesky
from workbench.gp.kernels import ZERO, SpectralMixture
from workbench.support.arrays import Array, as_finite, as_points
from workbench.support.errors import InputError

FEWEST_POINTS = 12
FILTERBANK_NOISE = 0.01
"""The paper's decoder estimates no noise; it is given this share of y's root mean square."""
_BACKFITTING_ROUNDS = 3
_MOST_POINTS_TO_BACKFIT = 1000


def _thin(x: Array, y: Array, most: int) -> tuple[Array, Array]:
    """At most `most` points, evenly spread through the first input's order."""
    if len(x) <= most:
        return x, y
    order = np.argsort(x.reshape(len(x), -1)[:, 0], kind="stable")
    kept = order[np.linspace(0, len(x) - 1, most).round().astype(int)]
    return x[kept], y[:, kept]


def _window(x: Array) -> tuple[Array, float]:
    """x on [-1, 1], and the factor it was stretched by. Points that fill it are left alone."""
    low, high = x.min(), x.max()
    if low >= -1 - 1e-6 and high <= 1 + 1e-6 and high - low >= 1.2:
        return x, 1.0
    return 2 * (x - low) / (high - low) - 1, float(2 / (high - low))


def refine_from(x: Array, y: Array, start: Spectra, steps: int = STEPS) -> Spectra:
    """Refine one task's kernel; x is on [-1, 1] and y is [M, points]."""
    refiner = as_decoder("refiner", str(start.log_weights.device))
    assert isinstance(refiner, Refiner)
    return refiner(x, y[None], start, steps)[-1]


def in_units(spectra: Spectra, y: Array, stretch: float = 1.0) -> tuple[SpectralMixture, float]:
    """One task's bank kernel and noise level in the data's units."""
    variance = y.var(1).mean()
    mixture = bank.as_mixture(spectra.weights[0].cpu().numpy()).scaled(variance, stretch)
    return mixture, float(np.sqrt(spectra.noise_var.item() * variance))


@torch.inference_mode()
def _decode_input(decoder: DensityDecoder, x: Array, y: Array, refine: bool) -> DecodedKernel:
    x, y = _thin(x, y, MOST_POINTS)
    y = y - y[:, :1]
    if not np.ptp(x) or not y.any():
        return DecodedKernel((ZERO,), float(np.sqrt(y.var(1).mean())), decoder.name, refine)
    window, stretch = _window(x)
    estimate = decoder.estimate(window[None], y[None])
    mixture, noise_std = in_units(estimate, y, stretch)
    margin = np.exp(1.96 * estimate.log_noise_spread.exp().item())
    median = estimate.log_noise_median.exp().item() * np.sqrt(y.var(1).mean())
    uncertainty = Uncertainty(
        spectrum_error=estimate.log_spectrum_error.exp().item() * stretch,
        noise_std_low=median / margin,
        noise_std_high=median * margin,
    )
    if refine:
        mixture, noise_std = in_units(refine_from(window, y, estimate), y, stretch)
    return DecodedKernel((mixture,), noise_std, decoder.name, refine, None, uncertainty)


def _decode_additive(decoder: DensityDecoder, x: Array, y: Array, refine: bool) -> DecodedKernel:
    """Decode each input with the others as noise, subtract the others' fits, and decode again."""
    x, y = _thin(x, y, _MOST_POINTS_TO_BACKFIT)
    y = y - y.mean(1, keepdims=True)
    residuals = [y] * x.shape[1]
    for round_ in range(_BACKFITTING_ROUNDS):
        is_last = round_ == _BACKFITTING_ROUNDS - 1
        each = [
            _decode_input(decoder, column, residual, refine and is_last)
            for column, residual in zip(x.T, residuals, strict=True)
        ]
        noise_std = min(kernel.noise_std for kernel in each)
        # Correlated inputs each claim the same variance at first.
        claimed = sum(kernel.total_variance for kernel in each)
        shrink = min(1.0, 2 * y.var() / claimed) if claimed else 1.0
        parts = tuple(kernel.spectrum.scaled(shrink) for kernel in each)
        if is_last or not claimed:
            break
        grams = [part(column) for part, column in zip(parts, x.T, strict=True)]
        factor = cholesky(sum(grams) + y.var() + noise_std**2 * np.eye(len(x)))
        alpha = cho_solve((factor, True), y.T).T
        # Leave-one-out errors keep the noise from shrinking merely because it was fitted.
        precision = np.diag(cho_solve((factor, True), np.eye(len(x))))
        unexplained = alpha * noise_std / np.sqrt(precision)
        residuals = [alpha @ gram + unexplained for gram in grams]
    return DecodedKernel(parts, noise_std, decoder.name, refine)


@torch.inference_mode()
def _decode_filterbank(decoder: FilterBankDecoder, x: Array, y: Array) -> DecodedKernel:
    """With several inputs it finds one spectrum for all, as in the paper."""
    n_inputs = decoder.model.cfg.n_inputs
    if x.shape[1] != n_inputs:
        raise InputError(f"Decoder {decoder.name!r} takes {n_inputs} input(s), not {x.shape[1]}.")
    points, values = _thin(x, y, MOST_POINTS)
    points, stretch = _window(points[:, 0]) if n_inputs == 1 else (points, 1.0)
    shape = decoder.mixture(points, values)
    part = shape.scaled(analytic_scale(y, shape.weights.sum()) / n_inputs, stretch)
    noise_std = FILTERBANK_NOISE * float(np.sqrt(np.mean(y**2)))
    return DecodedKernel((part,) * n_inputs, noise_std, decoder.name)


def decode(
    x: Any,
    y: Any,
    refine: bool = False,
    *,
    decoder: Decoder | str | Path = "density",
    device: str = "cpu",
) -> DecodedKernel:
    """The kernel behind one window; y is [points], or [M, points] for M realisations.

    x is [points], or [points, n_inputs] for an additive kernel. It is mapped onto [-1, 1] if it
    lies elsewhere, and the kernel comes back in the units of x and y. The decoder resolves up to
    10 cycles a window and reads at most 256 points; for longer series use `discover`.
    """
    values, points = np.atleast_2d(as_finite(y, "y")), as_finite(x, "x")
    if points.shape == values.shape and (points == points[0]).all():
        points = points[0]
    elif points.shape == values.shape and len(points) != values.shape[1]:
        raise InputError("Realisations must share one x.")
    points = as_points(points)
    if values.ndim != 2 or values.shape[1] != len(points) or not len(values):
        raise InputError(f"x has {len(points)} points, but y has shape {list(np.shape(y))}.")
    if len(points) < FEWEST_POINTS:
        raise InputError(f"Decoding needs at least {FEWEST_POINTS} points, not {len(points)}.")
    if not np.ptp(points, axis=0).any():
        raise InputError("x is constant.")
    network = as_decoder(decoder, device)
    if isinstance(network, FilterBankDecoder) and not refine:
        return _decode_filterbank(network, points, values)
    if not isinstance(network, DensityDecoder):
        wanted = "a density decoder to refine" if refine else "a density or filter-bank decoder"
        raise InputError(f"decode needs {wanted}; {network.name!r} is not one.")
    if points.shape[1] > 1:
        return _decode_additive(network, points, values, refine)
    return _decode_input(network, points[:, 0], values, refine)
