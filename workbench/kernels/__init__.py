"""Kernels for a prior of your own. Those of one input combine with `+` and `*`."""

from workbench.kernels.families import ARD, RBF, Additive, Matern, Periodic, SpectralMixture

__all__ = ["ARD", "RBF", "Additive", "Matern", "Periodic", "SpectralMixture"]
