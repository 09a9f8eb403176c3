"""Sparing a forward pass the page faults of fresh memory."""

import numpy as np


def reuse_freed_memory() -> None:
    """glibc hands large blocks straight back to the system, unless it has freed a larger one.

    Freeing one just under its 32 MB limit makes it keep an activation's memory for the next.
    The block is never touched, so with another allocator this does nothing.
    """
    np.empty(31 << 20, np.uint8)
