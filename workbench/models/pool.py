"""Loaded models for threads. Hooks are shared state, so each borrower gets its own copy."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from workbench.models.checkpoints import load
from workbench.models.pfn.model import HookedPFN

_IDLE: defaultdict[str, list[HookedPFN]] = defaultdict(list)


@contextmanager
def borrow(name: str) -> Iterator[HookedPFN]:
    try:
        model = _IDLE[name].pop()
    except IndexError:
        model = load(name)
    try:
        yield model
    finally:
        _IDLE[name].append(model)
