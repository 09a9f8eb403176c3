"""Running independent pieces of work in local processes, or on a Dask cluster."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

import psutil

from workbench.core.errors import InputError, missing_extra

_Piece = TypeVar("_Piece")
_Result = TypeVar("_Result")
_SECONDS_BETWEEN_LOOKS = 0.5


def _end_with(parent_id: int) -> None:
    """In a worker. A parent that is killed cannot stop its workers, so they watch for it."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_id)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_SECONDS_BETWEEN_LOOKS)
        os._exit(1)

    if os.getpid() != parent_id:
        threading.Thread(target=watch, daemon=True).start()


def run_each(
    work: Callable[[_Piece], _Result], pieces: Sequence[_Piece], jobs: int, scheduler: str | None
) -> Iterator[_Result]:
    """Results as they are ready, in any order. With a `scheduler`, `jobs` is not used."""
    if scheduler is None:
        from joblib import Parallel, delayed

        watching = {"initializer": _end_with, "initargs": (os.getpid(),)}
        parallel = Parallel(jobs, return_as="generator_unordered", batch_size=1, **watching)
        yield from parallel(delayed(work)(piece) for piece in pieces)
        return
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise missing_extra("Dask", "dask") from None
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        for future in as_completed(client.map(work, pieces, pure=False), loop=client.loop):
            yield future.result()
