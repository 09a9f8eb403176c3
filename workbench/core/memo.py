"""Remembering results, so that threads asking for the same one compute it once."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar, cast

from workbench.core.progress import Progress, in_notebook, silent

_Function = TypeVar("_Function", bound=Callable[..., Any])
_RELAY_SECONDS = 0.1


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    is_done: bool = False
    result: Any = None
    n_bytes: int = 0
    status: tuple[str, int, int] = ("working", 0, 1)


class Memo:
    """The last `size` results, and beyond the newest only as many as fit in `max_bytes`."""

    def __init__(
        self, size: int, max_bytes: float = math.inf, weigh: Callable[[Any], int] = lambda _: 0
    ) -> None:
        self._size = size
        self._max_bytes = max_bytes
        self._weigh = weigh
        self._slots: OrderedDict[Hashable, _Slot] = OrderedDict()
        self._guard = threading.Lock()

    @property
    def n_bytes(self) -> int:
        return sum(slot.n_bytes for slot in list(self._slots.values()))

    def get(
        self, key: Hashable, compute: Callable[[Progress], Any], progress: Progress = in_notebook
    ) -> Any:
        """A thread that waits for another's result hears its progress, and can be cancelled."""
        with self._guard:
            slot = self._slots[key] = self._slots.pop(key, _Slot())

        def report(what: str, done: int, total: int) -> None:
            slot.status = (what, done, total)
            progress(what, done, total)

        while not slot.lock.acquire(timeout=_RELAY_SECONDS):
            progress(*slot.status)
        try:
            if not slot.is_done:
                slot.result = compute(report)
                slot.is_done = True
                slot.n_bytes = self._weigh(slot.result)
            return slot.result
        finally:
            slot.lock.release()
            self._forget_oldest(keeping=key)

    def _forget_oldest(self, keeping: Hashable) -> None:
        with self._guard:
            while len(self._slots) > self._size or self.n_bytes > self._max_bytes:
                oldest = next((key for key in self._slots if key != keeping), None)
                if oldest is None:
                    return
                del self._slots[oldest]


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
