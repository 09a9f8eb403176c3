"""Decoders beside blind, fitted and true kernels."""
