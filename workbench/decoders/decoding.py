"""`decode`: one window of data to an explicit kernel."""

import math
from collections import defaultdict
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
_ROWS_AT_ONCE = 96
_BACKFITTING_ROUNDS = 3
_MOST_POINTS_TO_BACKFIT = 1000


def _thin(x: Array, y: Array, most: int) -> tuple[Array, Array]:
    """At most `most` points, evenly spread through the first input's order."""
    if len(x) <= most:
        return x, y
    order = np.argsort(x.reshape(len(x), -1)[:, 0], kind="stable")
    kept = order[np.linspace(0, len(x) - 1, most).round().astype(int)]
    return x[kept], y[..., kept]


def _window(x: Array) -> tuple[Array, float]:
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
def _decode_grid(decoder: DensityDecoder, x: Array, y: Array, refine: bool) -> list[DecodedKernel]:
    """A kernel for each task of y, [tasks, M, points], all on the one input x."""
    x, y = _thin(x, y, MOST_POINTS)
    y = y - y[..., :1]
    spreads = np.sqrt(y.var(2).mean(1))
    kernels = [DecodedKernel((ZERO,), float(spread), decoder.name, refine) for spread in spreads]
    varied = np.flatnonzero(spreads)
    if not np.ptp(x) or not len(varied):
        return kernels
    window, stretch = _window(x)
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


def _decode_additive(decoder: DensityDecoder, x: Array, y: Array, refine: bool) -> DecodedKernel:
    """Decode each input with the others as noise, subtract the others' fits, and decode again."""
    x, y = _thin(x, y, _MOST_POINTS_TO_BACKFIT)
    y = y - y.mean(1, keepdims=True)
    residuals = [y] * x.shape[1]
    for round_ in range(_BACKFITTING_ROUNDS):
        is_last = round_ == _BACKFITTING_ROUNDS - 1
        each = [
            _decode_grid(decoder, column, residual[None], refine and is_last)[0]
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


def _check_points(points: Array) -> None:
    if len(points) < FEWEST_POINTS:
        raise InputError(f"Decoding needs at least {FEWEST_POINTS} points, not {len(points)}.")
    if not np.ptp(points, axis=0).any():
        raise InputError("x is constant.")


def decode(
    x: Any,
    y: Any,
    refine: bool = False,
    *,
    decoder: Decoder | str | Path = "density",
    device: str | None = None,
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
    _check_points(points)
    network = as_decoder(decoder, device)
    if isinstance(network, FilterBankDecoder) and not refine:
        return _decode_filterbank(network, points, values)
    if not isinstance(network, DensityDecoder):
        wanted = "a density decoder to refine" if refine else "a density or filter-bank decoder"
        raise InputError(f"decode needs {wanted}; {network.name!r} is not one.")
    if points.shape[1] > 1:
        return _decode_additive(network, points, values, refine)
    return _decode_grid(network, points[:, 0], values[None], refine)[0]


def decode_many(
    x: Any,
    y: Any,
    refine: bool = False,
    *,
    decoder: Decoder | str | Path = "density",
    device: str | None = None,
) -> list[DecodedKernel]:
    """`decode` for each series of y: [series, points], or [series, M, points].

    x is [points], or [series, points]. Series on one grid share all that depends on x alone.
    """
    values, grids = as_finite(y, "y"), as_finite(x, "x")
    values = values[:, None] if values.ndim == 2 else values
    if values.ndim != 3 or not values.size:
        raise InputError(
            f"y must be [series, points] or [series, M, points], not {[*np.shape(y)]}."
        )
    if grids.shape not in (values.shape[2:], values.shape[::2]):
        raise InputError(f"x has shape {[*grids.shape]}, which does not fit y's {[*np.shape(y)]}.")
    network, by_grid = as_decoder(decoder, device), defaultdict(list)
    grids = np.broadcast_to(grids, values.shape[::2])
    if not isinstance(network, DensityDecoder):
        return [decode(*pair, refine, decoder=network) for pair in zip(grids, values, strict=True)]
    for series, grid in enumerate(grids):
        by_grid[grid.tobytes()].append(series)
    kernels: dict[int, DecodedKernel] = {}
    for members in by_grid.values():
        _check_points(grid := grids[members[0]])
        kernels.update(
            zip(members, _decode_grid(network, grid, values[members], refine), strict=True)
        )
    return [kernels[series] for series in range(len(values))]
