"""Remembering results, so that threads asking for the same one compute it once."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    results: list[Any] = field(default_factory=list)


def memoised(size: int) -> Callable[[_Function], _Function]:
    """Like `lru_cache`, but a `progress` keyword is no part of the key."""

    def decorate(function: _Function) -> _Function:
        slots: OrderedDict[Any, _Slot] = OrderedDict()
        guard = threading.Lock()

        @wraps(function)
        def remembering(*arguments: Any, **options: Any) -> Any:
            key = (arguments, tuple(sorted(p for p in options.items() if p[0] != "progress")))
            with guard:
                slot = slots[key] = slots.pop(key, _Slot())
                if len(slots) > size:
                    slots.popitem(last=False)
            with slot.lock:
                if not slot.results:
                    slot.results.append(function(*arguments, **options))
                return slot.results[0]

        return cast(_Function, remembering)

    return decorate
