"""The hooked PFN, its parts, its checkpoints and its training."""
