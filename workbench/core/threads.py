"""Small work runs on one thread, and large work on as many as the user has set.

torch and each BLAS keep a pool of threads that spin while they wait. On small arrays the pools
take the cores from each other, and every operation waits for a thread that has none.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple, TypeVar

from threadpoolctl import OpenBLASController, get_cached_controller

MIN_OPERATIONS_FOR_THREADS = 1e10
"""A few tenths of a second on one core. Below it, one busy core costs more than threads save."""
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class _Pool(NamedTuple):
    name: str
    size: int
    resize: Callable[[int], object]
    is_shared: bool
    """Whether its size holds for the whole process, or only for the Python thread that sets it."""


def _pools() -> list[_Pool]:
    pools = []
    if torch := sys.modules.get("torch"):  # GP algebra alone does not load it
        pools.append(_Pool("torch", torch.get_num_threads(), torch.set_num_threads, False))
    for library in get_cached_controller().lib_controllers:
        is_shared = getattr(library, "threading_layer", None) == "pthreads"
        size = library.num_threads or 1
        pools.append(_Pool(library.filepath, size, library.set_num_threads, is_shared))
    return pools


class _Limit:
    """The Python threads that run small work, and the sizes that the pools had before."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: set[int] = set()
        self._found: dict[str, int] = {}

    @property
    def is_held(self) -> bool:
        return threading.get_ident() in self._holders

    def users_size(self, name: str) -> int:
        with self._lock:
            return self._found.get(name) or {pool.name: pool.size for pool in _pools()}[name]

    def hold(self) -> None:
        with self._lock:
            self._holders.add(threading.get_ident())
            for pool in _pools():
                if pool.size > 1:
                    self._found[pool.name] = pool.size
                    pool.resize(1)
            # Otherwise threadpoolctl ignores every Python thread but the first that resized.
            OpenBLASController.clear_controlling_thread()

    def release(self) -> None:
        if not self.is_held:
            return
        with self._lock:
            self._holders.remove(threading.get_ident())
            for pool in _pools() if self._found else []:
                is_needed_by_others = pool.is_shared and self._holders
                if pool.name in self._found and not is_needed_by_others:
                    pool.resize(self._found[pool.name])
            OpenBLASController.clear_controlling_thread()
            if not self._holders:
                self._found.clear()


_LIMIT = _Limit()


@contextmanager
def one_thread() -> Iterator[None]:
    """Run a block, or a decorated function, on one thread of torch and of every BLAS."""
    if _LIMIT.is_held:
        yield
        return
    try:
        _LIMIT.hold()
        yield
    finally:
        _LIMIT.release()


@contextmanager
def threads_for(operations: float) -> Iterator[None]:
    """`one_thread`, unless the block has so many multiplications that threads pay.

    Such a block also ends any `one_thread` around it, since that call has turned out to be
    large: the backward pass of a large model follows its forward pass.
    """
    if operations < MIN_OPERATIONS_FOR_THREADS:
        with one_thread():
            yield
        return
    _LIMIT.release()
    yield


def n_threads() -> int:
    """How many threads the user lets torch have, even inside `one_thread`."""
    return _LIMIT.users_size("torch")


def side_by_side(
    workers: Sequence[Callable[[_Item], _Result]], items: Iterable[_Item]
) -> Iterator[_Result]:
    """A result for each item, in order. Each worker takes one item at a time, on one thread.

    This suits many small pieces of work: no operation waits for another thread, so a busy core
    takes only its own share.
    """
    if len(workers) == 1:
        yield from map(workers[0], items)
        return
    waiting = iter(items)
    with ThreadPoolExecutor(len(workers)) as pool:
        while taken := list(islice(waiting, len(workers))):
            yield from pool.map(lambda work, item: one_thread()(work)(item), workers, taken)
