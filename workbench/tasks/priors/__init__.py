"""Priors: each draws a task together with its true parameters."""
