"""A sweep's speed against the plain way, and collection's memory."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from probes import split_tasks
from probes.ridge import ALPHAS
from workbench.benchmarks import Measurement, Settings, measured
from workbench.benchmarks.resources import cpu_timed, in_fresh_process
from workbench.core.arrays import Array
from workbench.models.checkpoints import load
from workbench.models.pfn.model import HookedPFN
from workbench.sweeps.grid import sweep
from workbench.tasks import TaskSet

_TASKS = ("frequency", "mixing-weight", "two-frequencies", "two-with-amplitudes")
_SITES = ("h", "v", "q", "k")
_COLLECT = """
import pathlib, workbench
from workbench.models.activations.store import Store
tasks = workbench.TaskSet(prior="frequency", n_tasks={n_tasks}, n_context=32)
workbench.collect("dva", tasks, "h", store=Store(pathlib.Path({folder!r})))
"""
_OWN_SERIES = """
import pathlib, time, numpy, workbench
from workbench.models.activations.store import Store
rng, model, collect = numpy.random.default_rng(0), workbench.load("dva-series"), workbench.collect
series = [rng.normal(size=rng.integers(20, 121)).cumsum() for _ in range({n_series})]
workbench.TaskSet.from_series(series[:1])
start = time.process_time()
tasks = workbench.TaskSet.from_series(series)
tasks.clusters()
collect(model, tasks, "h", store=Store(pathlib.Path({folder!r})))
result["seconds"] = time.process_time() - start
"""


def _plain_ridge(X: Array, y: Array, seed: int) -> float:
    """scikit-learn's ridge, over the sweep's alphas and split."""
    split = split_tasks(len(y), seed)
    X = StandardScaler().fit(X[split.train]).transform(X)
    fits = [Ridge(alpha).fit(X[split.train], y[split.train]) for alpha in ALPHAS]
    best = max(fits, key=lambda fit: fit.score(X[split.validation], y[split.validation]))
    return best.score(X[split.test], y[split.test])


@torch.no_grad()
def plain_scores(model: HookedPFN, tasks: TaskSet, hooks: list[str]) -> dict[str, float]:
    """As a TransformerLens user would: one pass that caches the wanted hooks, then a ridge each."""
    pooled: dict[str, list[Array]] = {hook: [] for hook in hooks}
    labels = []
    for batch in tasks.batches():
        _, cache = model.run_with_cache(batch.x, batch.y, batch.x, names_filter=hooks)
        for hook, parts in pooled.items():
            at_queries = cache[hook][:, -batch.y.shape[1] :]
            parts.append(at_queries.mean(1).flatten(1).cpu().double().numpy())
        labels.append(np.column_stack(list(batch.params.values())))
    y = np.concatenate(labels)
    return {h: _plain_ridge(np.concatenate(parts), y, tasks.seed) for h, parts in pooled.items()}


def _race(settings: Settings, sites: tuple[str, ...]) -> Iterator[Measurement]:
    """In CPU time. Both start from nothing: the store is empty, and neither runs controls."""
    model, names = load("dva"), _TASKS[: settings.size(4, 1)]
    layers = list(range(settings.size(model.cfg.n_layers, 1)))
    size = {"n_tasks": settings.size(300, 40), "n_context": 100}
    spec = {"tasks": names, "sites": sites, "layers": layers, "controls": [], **size}
    hooks = {cell: model.hook_at(*cell) for cell in product(sites, layers)}

    def plain_loop() -> dict[str, Any]:
        sets = {task: TaskSet.parse({"prior": task, **size}) for task in names}
        return {task: plain_scores(model, own, [*hooks.values()]) for task, own in sets.items()}

    plain, plain_seconds = cpu_timed(plain_loop)

    seconds = []
    with TemporaryDirectory() as folder, patch.dict(os.environ, WORKBENCH_CACHE=folder):
        for out in ("first", "again"):
            table, taken = cpu_timed(sweep, spec, f"{folder}/{out}", progress=settings.progress)
            seconds.append(taken)

    gaps = [
        abs(row.r2 - plain[row.task][hooks[row.site, row.layer]])
        for row in table[table["target"] == "all"].itertuples()
    ]
    yield measured(f"sweep of {len(gaps)} cells", seconds[0], "s")
    yield measured("the same, with the activations in the store", seconds[1], "s")
    yield measured("the plain way", plain_seconds, "s")
    yield measured("speed-up", plain_seconds / seconds[0], "×", at_least=2)
    yield measured("largest difference in R²", max(gaps), at_most=1e-3)


def speed(settings: Settings) -> Iterator[Measurement]:
    """Q and K ignore y, so a sweep reads them once for each grid. H and V have no such shortcut."""
    yield from _race(settings, _SITES)
    for figure in _race(settings, ("h", "v")):
        yield replace(figure, name=f"H and V alone: {figure.name}")


def memory(settings: Settings) -> Iterator[Measurement]:
    peaks: list[float] = []
    for n_tasks in (settings.size(10_000, 100), settings.size(100_000, 1000)):
        settings.progress(f"collecting {n_tasks:,} tasks", len(peaks), 2)
        with TemporaryDirectory() as folder:
            peaks.append(
                in_fresh_process(_COLLECT.format(n_tasks=n_tasks, folder=folder))["peak_bytes"]
            )
        yield measured(f"peak memory, pooled H of {n_tasks:,} tasks", peaks[-1] / 1e6, "MB")
    yield measured("ratio of the two", peaks[1] / peaks[0], "×", at_most=1.2)


def own_series(settings: Settings) -> Iterator[Measurement]:
    """CPU time is that of building the set, splitting it and collecting, without the imports."""
    found: list[dict[str, float]] = []
    for n_series in (settings.size(1000, 20), settings.size(10_000, 200)):
        settings.progress(f"collecting {n_series:,} series", len(found), 2)
        with TemporaryDirectory() as folder:
            found.append(in_fresh_process(_OWN_SERIES.format(n_series=n_series, folder=folder)))
        yield measured(f"{n_series:,}: CPU time", found[-1]["seconds"], "s")
        yield measured(f"{n_series:,}: peak memory", found[-1]["peak_bytes"] / 1e6, "MB")
    few, many = found
    yield measured("ratio: CPU time", many["seconds"] / few["seconds"], "×", at_most=12)
    yield measured("ratio: peak memory", many["peak_bytes"] / few["peak_bytes"], "×", at_most=1.2)


PARTS = {"speed": speed, "memory": memory, "own-series": own_series}
