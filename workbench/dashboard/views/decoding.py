"""Views of a decoder on one task of known kernel."""

from dataclasses import dataclass

import numpy as np
import plotly.graph_objects as go

from workbench.core.arrays import Array
from workbench.core.memo import memoised
from workbench.core.plotting.data import with_note
from workbench.core.progress import Progress, silent
from workbench.decoders import plots as figures
from workbench.decoders.loading import as_decoder
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.exact import draw_exact, posterior
from workbench.kernels.families import Stationary
from workbench.kernels.spectra import alignment, wasserstein
from workbench.tasks.priors.gaussian import random_kernel

MAX_REALISATIONS = 64
_GRID = np.linspace(-1, 2, 200)


@dataclass(frozen=True)
class DecodeSpec:
    family: str = "sm2"
    seed: int = 1
    realisations: int = 1
    n_context: int = 100
    noise: float = 0.1
    refine: bool = False
    """A filter bank is never refined."""


@memoised(64)
def _case(decoder: str, spec: DecodeSpec) -> tuple[Array, Array, Stationary, DecodedKernel]:
    rng = np.random.default_rng(spec.seed)
    truth, x = random_kernel(rng, spec.family), np.sort(rng.uniform(-1, 1, spec.n_context))
    f = draw_exact(truth, x, rng, MAX_REALISATIONS)  # always all, so that raising M only adds
    y = (f + spec.noise * rng.standard_normal(f.shape))[: spec.realisations]
    network = as_decoder(decoder).ignoring_fast_cycles()
    refine = spec.refine and network.can_refine
    return x, y[0], truth, network.decode(x, y, refine)


@memoised(32)
def can_refine(decoder: str) -> bool:
    return as_decoder(decoder).can_refine


def spectra(decoder: str, spec: DecodeSpec, progress: Progress = silent) -> go.Figure:
    _, _, truth, kernel = _case(decoder, spec)
    note = f"Wasserstein distance {wasserstein(truth, kernel.spectrum):.2f} Hz"
    if kernel.uncertainty:
        note += f" (the decoder expected {kernel.uncertainty.spectrum_error:.2f})"
    if spec.refine:
        note += ", refined" if kernel.refined else "; this decoder cannot be refined"
    return with_note(figures.spectra_figure(truth, {"decoded": kernel.spectrum}), note + ".")


def matrices(decoder: str, spec: DecodeSpec, progress: Progress = silent) -> go.Figure:
    x, _, truth, kernel = _case(decoder, spec)
    return with_note(
        figures.matrices_figure(truth, kernel.spectrum),
        f"Alignment {alignment(truth, kernel, x):.3f}.",
    )


def fits(decoder: str, spec: DecodeSpec, progress: Progress = silent) -> go.Figure:
    x, y, truth, kernel = _case(decoder, spec)
    noise = kernel.noise_std if kernel.uncertainty else spec.noise
    both = {
        "true kernel": posterior(truth, x, y, _GRID, spec.noise),
        "decoded kernel": posterior(kernel, x, y, _GRID, noise),
    }
    note = (
        f"Decoded noise {noise:.3f}, true {spec.noise:g}."
        if kernel.uncertainty
        else "This decoder is told the noise."
    )
    return with_note(figures.fits_figure(x, y, _GRID, both), note)
