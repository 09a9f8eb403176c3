"""Everyday calls with default threads, idle and beside a busy core, against one thread."""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np

from workbench import interventions
from workbench.benchmarks import Measurement, Settings, measured
from workbench.benchmarks.resources import timed
from workbench.core.progress import silent
from workbench.decoders.decoding import decode, decode_many
from workbench.models.activations.collection import collect
from workbench.models.activations.store import Store
from workbench.models.checkpoints import load
from workbench.probing.study import ProbeStudy, Reading
from workbench.series.pipeline import discover
from workbench.series.regressor import SpectralRegressor
from workbench.tasks import TaskSet

Call = Callable[[], Any]
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_COMMAND = "workbench discover co2"
_SECONDS_PER_CALL = 1.5
_MAX_SLOWDOWN = 1.2


def _with_empty_store(work: Callable[[Store], Any]) -> None:
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        work(Store(Path(folder)))


def everyday_calls(is_tiny: bool = False) -> dict[str, Call]:
    """By name, each on data of a usual size."""
    n_points, n_tasks, n_pairs = (24, 20, 2) if is_tiny else (100, 200, 8)
    tasks = TaskSet(prior="frequency", n_context=n_points, n_tasks=n_tasks)
    batch = tasks.batch(0, n_tasks // 2)
    x, y = batch.x[0], batch.y[0]
    months = np.arange(2.0 * n_points)
    sales = np.random.default_rng(0).normal(10 + months / 50 + np.sin(np.pi * months / 6), 0.1)
    dva, spectral = load("dva"), load("dva-spectral")
    kernel, found = decode(x, y), discover(months, sales)
    pairs = interventions.make_pairs("frequency", n_pairs, n_points // 2)

    def probe(store: Store) -> None:
        ProbeStudy(dva, tasks, store=store, progress=silent).run(Reading())

    return {
        "decode": partial(decode, x, y),
        "decode, refined": partial(decode, x, y, refine=True),
        "decode_many": partial(decode_many, batch.x, batch.y),
        "a kernel's predict": partial(kernel.predict, x, y, x),
        "SpectralRegressor": lambda: SpectralRegressor().fit(x[:, None], y).predict(x[:, None]),
        "discover": partial(discover, months, sales),
        "forecast": partial(found.forecast, 12),
        "explain": partial(found.explain, 12),
        "dva's predict": partial(dva.predict, x, y, x),
        "dva-spectral's predict": partial(spectral.predict, x, y, x),
        "run_with_cache": partial(spectral.run_with_cache, x, y, x),
        "collect": partial(_with_empty_store, lambda store: collect(dva, tasks, store=store)),
        "probe": partial(_with_empty_store, probe),
        "patching_map": partial(interventions.patching_map, dva, pairs),
        "edge_attribution": partial(interventions.edge_attribution, dva, pairs),
    }


@cache
def _calls(is_tiny: bool) -> dict[str, Call]:
    """In a worker, where each is run once to warm it."""
    calls = everyday_calls(is_tiny)
    for call in calls.values():
        call()
    words = [sys.executable, "-m", *_COMMAND.split()]
    return calls | {_COMMAND: partial(subprocess.run, words, check=True, capture_output=True)}


def _names(is_tiny: bool) -> list[str]:
    return list(_calls(is_tiny))


def _seconds(name: str, is_tiny: bool) -> float:
    return timed(_calls(is_tiny)[name])[1]


@contextmanager
def worker(n_threads: int | None) -> Iterator[ProcessPoolExecutor]:
    """A fresh process whose libraries have this many threads, or with None their default."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with patch.dict(os.environ):
            for name in _THREAD_VARIABLES:
                os.environ.pop(name, None)
            if n_threads:
                os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(n_threads)))
            pool.submit(int)  # which starts the process
        yield pool


_SPIN = """
import sys, threading
threading.Thread(target=exec, args=("while True: pass",), daemon=True).start()
sys.stdin.read()
"""


@contextmanager
def _busy_core() -> Iterator[None]:
    """The spinner ends when its input closes, and so also if this process is killed."""
    with subprocess.Popen([sys.executable, "-c", _SPIN], stdin=subprocess.PIPE):
        yield


def default_threads(settings: Settings) -> Iterator[Measurement]:
    """The two processes take turns, so that a drift in the machine's speed touches both alike."""
    with worker(1) as single, worker(None) as default:
        warming = [pool.submit(_names, settings.quick) for pool in (single, default)]
        names, _ = (started.result() for started in warming)
        for condition, load_ in (("idle", nullcontext), ("a core busy", _busy_core)):
            ratios = []
            for done, name in enumerate(names):
                settings.progress(condition, done, len(names))
                rounds: list[list[float]] = []
                end = time.perf_counter() + (0 if settings.quick else _SECONDS_PER_CALL)
                with load_():
                    while len(rounds) < settings.size(3, 1) or time.perf_counter() < end:
                        turns = (
                            p.submit(_seconds, name, settings.quick) for p in (single, default)
                        )
                        rounds.append([turn.result() for turn in turns])
                one, usual = np.median(rounds, axis=0)
                ratios.append(usual / one)
                yield measured(f"{name}: {condition}, one thread", 1000 * one, "ms")
                yield measured(f"{name}: {condition}, default over that", ratios[-1], "×")
            yield measured(
                f"worst call: {condition}, default over that",
                max(ratios),
                "×",
                at_most=_MAX_SLOWDOWN,
            )
