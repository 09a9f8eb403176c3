"""Grids over the analyses: parallel and resumable."""
