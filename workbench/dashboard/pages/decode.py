"""Decode: activations to an explicit kernel."""

from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice, Slider, Toggle
from workbench.dashboard.page import COMPARE, Group, Page, View
from workbench.dashboard.pages import shared
from workbench.dashboard.settings import Settings
from workbench.dashboard.views import decoding
from workbench.decoders.decoding import DEFAULT_DECODER
from workbench.paper.evaluation.suites import FAMILY_NAMES


def _refine_unused(settings: Settings) -> str | None:
    chosen = filter(None, (settings["decoder"], settings[COMPARE]))
    return None if any(map(decoding.can_refine, chosen)) else "A filter bank cannot be refined."


def page(catalogue: Catalogue) -> Page:
    usual = decoding.DecodeSpec()
    sidebar = [
        *shared.checkpoint_choices("decoder", DEFAULT_DECODER, catalogue.decoders, "density"),
        Toggle("refine", "Refine on the likelihood", usual.refine, unused=_refine_unused),
        "Data",
        Choice("family", "True kernel", usual.family, FAMILY_NAMES),
        Slider(
            "realisations",
            "Realisations, M",
            usual.realisations,
            1,
            decoding.MAX_REALISATIONS,
            1,
            is_live=False,
        ),
        Slider("n_context", "Points", usual.n_context, 12, 256, 1, is_live=False),
        Slider("noise", "Noise (sd)", usual.noise, 0.01, 0.5, 0.01, is_live=False),
        Slider("seed", "Draw", usual.seed, 0, 99, 1, is_live=False),
    ]
    views = [
        View(
            "spectra",
            "Spectrum",
            "One realisation shows where the peaks are; their weights need several.",
            decoding.spectra,
        ),
        View(
            "matrices",
            "Kernel matrices",
            "The covariance between every pair of points.",
            decoding.matrices,
        ),
        View(
            "fits",
            "GP fit and forecast",
            "Means and 95% bands. Kernels differ most beyond the data, right of x = 1.",
            decoding.fits,
            is_wide=True,
        ),
    ]
    intro = (
        "A decoder turns a frozen PFN's activations into a spectrum, and so into a kernel. Here "
        "the true one is known. Raise M and watch them meet."
    )
    return Page("Decode", "/decode", Group.LOOK, intro, sidebar, views, "decoder")
