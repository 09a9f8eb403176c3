"""Stationary kernels, their spectra and exact Gaussian-process algebra in float64."""
