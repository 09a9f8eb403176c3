"""`decode` and `decode_many`: a window of data to an explicit kernel."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench.core.arrays import Array
from workbench.core.dates import as_numbers
from workbench.core.progress import Progress, in_notebook
from workbench.core.threads import one_thread
from workbench.decoders.base import Decoder
from workbench.decoders.loading import DEFAULT_DECODER, as_decoder
from workbench.decoders.windows import (
    MAX_POINTS_TO_FACTOR,
    as_many_tasks,
    as_one_task,
    onto_window,
    thin,
)
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.exact import log_marginal_likelihood
from workbench.kernels.families import WithLevel
from workbench.models.pfn.crowding import is_crowded

_FOR_PILED_X = "density"
_NARROWEST_HALF = 0.2
"""Of the range of x. If half the points lie within less, `density` fails less often near them."""
_FOR_INTERACTIONS = "lengthscales"
_NATS_PER_SPECTRUM, _NATS_FOR_INTERACTIONS = 1.0, 1.0
"""A spectrum is decoded from the data that then judge it, which flatters its likelihood."""


def _is_piled(grids: Array) -> Array:
    """For each of [grids, points]. Few random points pile up by chance, but are not crowded."""
    ordered, half = np.sort(grids), grids.shape[1] // 2
    narrowest = (ordered[:, half:] - ordered[:, :-half]).min(1)
    is_piled = narrowest < _NARROWEST_HALF * (ordered[:, -1] - ordered[:, 0])
    is_piled[is_piled] = [is_crowded(onto_window(grid[None])[0]) for grid in grids[is_piled]]
    return is_piled


def _main_effects(ard: DecodedKernel, x: Array) -> DecodedKernel:
    """The additive part of an ARD kernel: each input's factor, with the others' averaged over x."""
    means = (1 + 2 * x.var(0) / ard.lengthscales**2) ** -0.5  # exact for normal inputs
    weights = ard.total_variance * means.prod() / means * (ard.relevance > 0)
    parts = tuple(replace(p, weights=w) for p, w in zip(ard.parts, weights, strict=True))
    return replace(ard, parts=parts, form="additive")


def _likeliest(spectra: DecodedKernel, ard: DecodedKernel, x: Array, y: Array) -> DecodedKernel:
    """Of the two, and of `ard` without its interactions, so that it never wins on additive y."""
    x, y = thin(x, y - y.mean(1, keepdims=True), MAX_POINTS_TO_FACTOR)
    penalties = {
        spectra: _NATS_PER_SPECTRUM * np.count_nonzero(np.ptp(x, axis=0)),
        _main_effects(ard, x): 0.0,
        ard: _NATS_FOR_INTERACTIONS,
    }

    def score(kernel: DecodedKernel) -> float:
        with_level = WithLevel(kernel, y.var())
        return log_marginal_likelihood(with_level, x, y, kernel.noise_std) - penalties[kernel]

    return max(penalties, key=score)


@one_thread()
def decode(
    x: Any,
    y: Any,
    refine: bool = False,
    *,
    decoder: Decoder | str | Path | None = None,
    device: str | None = None,
) -> DecodedKernel:
    """The kernel behind one window; y is [points], or [M, points] for M realisations.

    x is [points], or [points, n_inputs]. It is mapped onto [-1, 1] if it lies elsewhere, and the
    kernel comes back in the units of x and y. The decoder resolves up to 36 cycles a window, and
    refuses faster ones; for those use `discover`.

    Without a `decoder` it is `spectral`, or `density` if half the points lie in a fifth of the
    range of x; `source` says which. With several inputs `lengthscales` competes with it, and the
    likelihood chooses between an additive kernel and one with interactions; `form` says which.
    """
    if decoder is not None:
        return as_decoder(decoder, device).decode(x, y, refine)
    points, values = as_one_task(as_numbers(x)[0], y)
    name = _FOR_PILED_X if _is_piled(points.T).any() else DEFAULT_DECODER
    spectra = as_decoder(name, device).decode(x, y, refine)
    if spectra.n_inputs == 1:
        return spectra
    ard = as_decoder(_FOR_INTERACTIONS, device).ignoring_fast_cycles().decode(x, y, refine)
    return _likeliest(spectra, ard, points, values) if ard.form == "ard" else spectra


def decode_many(
    x: Any,
    y: Any,
    refine: bool = False,
    *,
    decoder: Decoder | str | Path | None = None,
    device: str | None = None,
    progress: Progress = in_notebook,
) -> list[DecodedKernel]:
    """`decode` for each series of y: [series, points], or [series, M, points].

    x is [points], or [series, points]. Series on one grid share all that depends on x alone.
    """
    if decoder is not None:
        return as_decoder(decoder, device).decode_many(x, y, refine, progress=progress)
    grids, values = as_many_tasks(as_numbers(x)[0], y)
    names = np.where(_is_piled(grids), _FOR_PILED_X, DEFAULT_DECODER)
    kernels: dict[int, DecodedKernel] = {}
    for name in set(names.tolist()):
        series = np.flatnonzero(names == name)
        own_x = x if len(series) == len(names) else np.asarray(x)[series]  # dates stay dates
        chosen = as_decoder(name, device)
        found = chosen.decode_many(own_x, values[series], refine, progress=progress)
        kernels.update(zip(series.tolist(), found, strict=True))
    return [kernels[series] for series in range(len(names))]
