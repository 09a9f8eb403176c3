"""Remembering results, so that threads asking for the same one compute it once."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from cachetools import LRUCache

from workbench.core.progress import Cancelled, Progress, in_notebook, silent

_Function = TypeVar("_Function", bound=Callable[..., Any])
_RELAY_SECONDS = 0.1


@dataclass
class _Work:
    """One result that is being computed, and how far it has got."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    status: tuple[str, int, int] = ("working", 0, 1)
    waiting: set[int] = field(default_factory=set)
    """The threads that wait for it."""


class Memo:
    """The last `size` results, and beyond the newest only as many as fit in `max_bytes`."""

    def __init__(
        self, size: int, max_bytes: int = 1, weigh: Callable[[Any], int] = lambda _: 0
    ) -> None:
        def room(result: Any) -> int:
            """In units of 1/size bytes. Each takes at least an equal share, and at most all."""
            return min(max(size * weigh(result), max_bytes), size * max_bytes)

        self._results: LRUCache[Hashable, Any] = LRUCache(size * max_bytes, room)
        self._running: WeakValueDictionary[Hashable, _Work] = WeakValueDictionary()
        self._guard = threading.Lock()

    def get(
        self, key: Hashable, compute: Callable[[Progress], Any], progress: Progress = in_notebook
    ) -> Any:
        """A thread that waits for another's result hears its progress, and can be cancelled.

        The thread that computes it goes on, even if cancelled, for as long as another waits.
        """
        with self._guard:
            work = self._running.setdefault(key, _Work())

        def report(what: str, done: int, total: int) -> None:
            work.status = (what, done, total)
            try:
                progress(what, done, total)
            except Cancelled:
                if not work.waiting:
                    raise

        work.waiting.add(threading.get_ident())
        try:
            while not work.lock.acquire(timeout=_RELAY_SECONDS):
                progress(*work.status)
        finally:
            work.waiting.discard(threading.get_ident())
        try:
            with self._guard:
                if key in self._results:
                    return self._results[key]
            result = compute(report)
            with self._guard:
                self._results[key] = result
            return result
        finally:
            work.lock.release()


def memoised(size: int) -> Callable[[_Function], _Function]:
    """Like `lru_cache`, but a `progress` keyword is no part of the key."""

    def decorate(function: _Function) -> _Function:
        memo = Memo(size)

        @wraps(function)
        def remembering(*arguments: Any, **options: Any) -> Any:
            progress = options.pop("progress", None)

            def compute(report: Progress) -> Any:
                reporting = {"progress": report} if progress else {}
                return function(*arguments, **options, **reporting)

            key = (arguments, tuple(sorted(options.items())))
            return memo.get(key, compute, progress or silent)

        return cast(_Function, remembering)

    return decorate
