"""The released path of `workbench.decoders.views`."""

from workbench.decoders.views import DecodeSpec, fits, matrices, spectra

__all__ = ["DecodeSpec", "fits", "matrices", "spectra"]
