"""Experiments paired with their figures, and written out."""
