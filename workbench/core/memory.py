"""Refusing what cannot fit in memory, and sparing a forward pass its page faults."""

import ctypes
import gc
from contextlib import suppress

import numpy as np
import psutil

from workbench.core.errors import InputError, Message

POINTS_IN_CACHE = 3200
"""Points to pass through a PFN at once. More would spill the CPU's cache."""


def require_memory(n_bytes: float, what: str, advice: str | Message) -> None:
    """Call it before allocating. Half the machine's memory leaves room for working copies."""
    total = psutil.virtual_memory().total
    if n_bytes > total / 2:
        raise InputError(
            f"{what} would take {n_bytes / 1e9:,.0f} GB, and this machine has "
            f"{total / 1e9:.0f} GB. ",
            advice,
        )


def reuse_freed_memory() -> None:
    """For a process that is ours, such as the command's; the library never calls it.

    glibc hands large blocks straight back to the system, unless it has freed a larger one.
    Freeing one just under its 32 MB limit makes it keep an activation's memory for the next.
    The block is never touched, so with another allocator this does nothing.
    """
    np.empty(31 << 20, np.uint8)


def return_freed_memory() -> None:
    """For a server, after it has read a table.

    pandas leaves cycles of references to large columns, which Python collects by their number and
    not by their size. And glibc keeps whatever has been freed.
    """
    gc.collect()
    with suppress(AttributeError, OSError, TypeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)
