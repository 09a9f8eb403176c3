"""Loaded models for threads. Hooks are shared state, so each borrower gets its own copy."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from workbench.models.hooked import Hooked
from workbench.models.registry import Loader, loader

_IDLE: defaultdict[str, list[tuple[Loader, Hooked]]] = defaultdict(list)


def _take(name: str) -> tuple[Loader, Hooked]:
    try:
        source, model = _IDLE[name].pop()
    except IndexError:
        source = loader(name)
        model = source()
        if source.factory:  # which may hand out one module every time
            model = copy.deepcopy(model)
        return source, model
    if source.factory and source != loader(name):  # the name was registered anew
        return _take(name)
    return source, model


def own_copy(name: str) -> Hooked:
    """For a thread to keep."""
    return _take(name)[1]


@contextmanager
def borrow(name: str) -> Iterator[Hooked]:
    source, model = _take(name)
    try:
        yield model
    finally:
        _IDLE[name].append((source, model))
