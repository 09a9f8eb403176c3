"""Seeded use of torch's global generators that leaves the caller's random state alone."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_LOCK = threading.RLock()  # threads share the generators


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the CPU, and the accelerator if one is in use."""
    with _LOCK, torch.random.fork_rng(devices=[]), _seeded_accelerator(seed):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def _seeded_accelerator(seed: int) -> Iterator[None]:
    accelerator = torch.accelerator.current_accelerator()
    backend = accelerator and torch.get_device_module(accelerator)
    # Reading CUDA's state would start it, which takes seconds. MPS has no such start.
    if not backend or not getattr(backend, "is_initialized", backend.is_available)():
        yield
        return
    states = [backend.get_rng_state(index) for index in range(backend.device_count())]
    getattr(backend, "manual_seed_all", backend.manual_seed)(seed)
    try:
        yield
    finally:
        for index, state in enumerate(states):
            backend.set_rng_state(state, index)
