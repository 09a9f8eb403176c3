"""`decode` and `decode_many`: a window of data to an explicit kernel."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from workbench.decoders.additive import decode_additive
from workbench.decoders.base import MOST_POINTS, Decoder
from workbench.decoders.density import DensityDecoder
from workbench.decoders.filterbank import FilterBankDecoder, analytic_scale
from workbench.decoders.loading import as_decoder
from workbench.decoders.windows import decode_grid, onto_window, thin
from workbench.gp.decoded import DecodedKernel
from workbench.support.arrays import Array, as_finite, as_points
from workbench.support.errors import InputError

FEWEST_POINTS = 12
FILTERBANK_NOISE = 0.01
"""The paper's decoder estimates no noise; it is given this share of y's root mean square."""


@torch.inference_mode()
def _decode_filterbank(decoder: FilterBankDecoder, x: Array, y: Array) -> DecodedKernel:
    """With several inputs it finds one spectrum for all, as in the paper."""
    n_inputs = decoder.model.cfg.n_inputs
    if x.shape[1] != n_inputs:
        raise InputError(f"Decoder {decoder.name!r} takes {n_inputs} input(s), not {x.shape[1]}.")
    points, values = thin(x, y, MOST_POINTS)
    points, stretch = onto_window(points[:, 0]) if n_inputs == 1 else (points, 1.0)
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
        return decode_additive(network, points, values, refine)
    return decode_grid(network, points[:, 0], values[None], refine)[0]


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
            zip(members, decode_grid(network, grid, values[members], refine), strict=True)
        )
    return [kernels[series] for series in range(len(values))]
