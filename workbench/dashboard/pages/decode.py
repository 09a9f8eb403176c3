"""Decode: activations to an explicit kernel."""

from dataclasses import dataclass

import numpy as np

from workbench.core.arrays import Array
from workbench.core.calls import rebuilding
from workbench.core.memo import memoised
from workbench.core.progress import Progress
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice, Settings, Slider, Toggle
from workbench.dashboard.page import COMPARE, Group, Page, Shown, View
from workbench.dashboard.pages import shared
from workbench.dashboard.python import lines, pandas_map, pandas_plot
from workbench.decoders import plots
from workbench.decoders.decoding import DEFAULT_DECODER, decode
from workbench.decoders.loading import as_decoder
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.exact import posterior
from workbench.kernels.families import Stationary
from workbench.kernels.spectra import alignment, wasserstein
from workbench.paper.evaluation.suites import FAMILY_NAMES
from workbench.tasks import TaskSet

_MAX_REALISATIONS = 64
_GRID = np.linspace(-1, 2, 200)
_MATRIX_GRID = np.linspace(-1, 1, 80)


@dataclass(frozen=True)
class _Asked:
    family: str = "sm2"
    seed: int = 1
    realisations: int = 1
    n_context: int = 100
    noise: float = 0.1
    refine: bool = False


@dataclass(frozen=True)
class _Decoded:
    x: Array
    y: Array
    """The first realisation."""
    truth: Stationary
    kernel: DecodedKernel
    python: str
    """The lines that give `x`, `y`, `truth` and `kernel`."""


@memoised(32)
def _can_refine(decoder: str) -> bool:
    return as_decoder(decoder).can_refine


@memoised(64)
def _decoded(decoder: str, asked: _Asked) -> _Decoded:
    tasks = TaskSet(
        prior="cookbook",
        options={"families": [asked.family], "noise": (asked.noise, asked.noise)},
        n_context=asked.n_context,
        spacing="random",
        realisations=_MAX_REALISATIONS,  # always all, so that raising M only adds
        draw="exact",
        seed=asked.seed,
    )
    task, refine = tasks.batch(0, 1), asked.refine and _can_refine(decoder)
    x, y, truth = task.x[0], task.y[: asked.realisations], task.kernels[0]
    assert isinstance(truth, Stationary)
    python = lines(
        rebuilding(tasks).assigned("tasks"),
        "task = tasks.batch(0, 1)",
        f"x, y, truth = task.x[0], task.y[:{asked.realisations}], task.kernels[0]",
        f"decoder = workbench.load_decoder({decoder!r}).ignoring_fast_cycles()",
        f"kernel = workbench.decode(x, y, refine={refine}, decoder=decoder)",
    )
    kernel = decode(x, y, refine, decoder=as_decoder(decoder).ignoring_fast_cycles())
    return _Decoded(x, y[0], truth, kernel, python)


def _spectra(decoder: str, asked: _Asked, progress: Progress) -> Shown:
    found = _decoded(decoder, asked)
    truth, kernel = found.truth, found.kernel
    note = f"Wasserstein distance {wasserstein(truth, kernel.spectrum):.2f} Hz"
    if kernel.uncertainty:
        note += f" (the decoder expected {kernel.uncertainty.spectrum_error:.2f})"
    if asked.refine:
        note += ", refined" if kernel.refined else "; this decoder cannot be refined"
    python = lines(
        found.python,
        "edges = np.arange(-0.025, 6, 0.05).clip(0)  # in Hz",
        "spectra = pd.DataFrame(index=(edges[1:] + edges[:-1]) / 2)",
        "for name, own in {'true': truth, 'decoded': kernel.spectrum}.items():",
        "    spectra[name] = np.diff(own.power_below(edges)) / np.diff(edges)",
        pandas_plot("spectra"),
    )
    return Shown(plots.spectra_figure(truth, {"decoded": kernel.spectrum}), python, [f"{note}."])


def _matrices(decoder: str, asked: _Asked, progress: Progress) -> Shown:
    found = _decoded(decoder, asked)
    python = lines(
        found.python,
        f"grid = np.linspace(-1, 1, {len(_MATRIX_GRID)})",
        "for own in (truth, kernel):",
        "    " + pandas_map("pd.DataFrame(own(grid), index=grid, columns=grid)"),
    )
    cosine = alignment(found.truth, found.kernel.spectrum, _MATRIX_GRID)
    note = f"Alignment {cosine:z.3f}; 1 is the same shape."
    return Shown(plots.matrices_figure(found.truth, found.kernel.spectrum), python, [note])


def _fits(decoder: str, asked: _Asked, progress: Progress) -> Shown:
    found = _decoded(decoder, asked)
    x, y, kernel = found.x, found.y, found.kernel
    noise_std, noise_python = asked.noise, str(asked.noise)
    note = "This decoder is told the noise."
    if kernel.uncertainty:
        noise_std, noise_python = kernel.noise_std, "kernel.noise_std"
        note = f"Decoded noise {noise_std:.3f}, true {asked.noise:g}."
    fits = {
        "true kernel": posterior(found.truth, x, y, _GRID, asked.noise),
        "decoded kernel": posterior(kernel, x, y, _GRID, noise_std),
    }
    python = lines(
        found.python,
        f"grid = np.linspace(-1, 2, {len(_GRID)})",
        "means = pd.DataFrame(index=grid)",
        f"gps = {{'true': (truth, {asked.noise}), 'decoded': (kernel, {noise_python})}}",
        "for name, (own, noise_std) in gps.items():",
        "    gram = own(x) + noise_std**2 * np.eye(len(x))",
        "    means[name] = own(grid, x) @ np.linalg.solve(gram, y[0])",
        pandas_plot("means"),
    )
    return Shown(plots.fits_figure(x, y, _GRID, fits), python, [note])


def _refine_unused(settings: Settings) -> str | None:
    chosen = filter(None, (settings["decoder"], settings[COMPARE]))
    return None if any(map(_can_refine, chosen)) else "A filter bank cannot be refined."


def page(catalogue: Catalogue) -> Page:
    default = _Asked()
    sidebar = [
        *shared.checkpoint_choices("decoder", DEFAULT_DECODER, catalogue.decoders),
        Toggle("refine", "Refine on the likelihood", default.refine, unused=_refine_unused),
        "Data",
        Choice("family", "True kernel", default.family, FAMILY_NAMES),
        Slider(
            "realisations",
            "Realisations, M",
            default.realisations,
            1,
            _MAX_REALISATIONS,
            1,
            is_live=False,
        ),
        Slider("n_context", "Points", default.n_context, 12, 256, 1, is_live=False),
        Slider("noise", "Noise (sd)", default.noise, 0.01, 0.5, 0.01, is_live=False),
        Slider("seed", "Random draw", default.seed, 0, 99, 1, is_live=False),
    ]
    views = [
        View(
            "spectra",
            "Spectrum",
            "One realisation shows where the peaks are; their weights need several.",
            _spectra,
        ),
        View(
            "matrices",
            "Kernel matrices",
            "The covariance between every pair of points.",
            _matrices,
        ),
        View(
            "fits",
            "GP fit and forecast",
            "Means and 95% bands. Kernels differ most beyond the data, right of x = 1.",
            _fits,
            is_wide=True,
        ),
    ]
    intro = (
        "A decoder turns a frozen PFN's activations into a spectrum, and so into a kernel. Here "
        "the true one is known. Raise M and watch them meet."
    )
    return Page("Decode", "/decode", Group.LOOK, intro, sidebar, views, "decoder")
