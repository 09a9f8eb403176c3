"""The released path of `workbench.decoders.views`."""

from workbench.dashboard.views.decoding import DecodeSpec, fits, matrices, spectra

__all__ = ["DecodeSpec", "fits", "matrices", "spectra"]
