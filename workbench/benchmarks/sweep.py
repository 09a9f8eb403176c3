"""A sweep's speed against the plain way, and collection's memory."""

import os
from collections.abc import Iterator
from itertools import product
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from probes import split_tasks
from probes.ridge import ALPHAS
from workbench.benchmarks import Measurement, Settings, measured
from workbench.benchmarks.resources import in_fresh_process, timed
from workbench.models.checkpoints import load
from workbench.models.pfn.model import HookedPFN
from workbench.priors import TaskSet
from workbench.sweeps.grid import sweep

_TASKS = ("frequency", "mixing-weight", "two-frequencies", "two-with-amplitudes")
_SITES = ("h", "v", "q", "k")
_COLLECT = """
import pathlib, workbench
from workbench.activations.store import Store
tasks = workbench.TaskSet(prior="frequency", n_tasks={n_tasks}, n_context=32)
workbench.collect("dva", tasks, "h", store=Store(pathlib.Path({folder!r})))
"""


def plain_cell(model: HookedPFN, tasks: TaskSet, hook: str) -> float:
    """`run_with_cache`, then scikit-learn's ridge over the same alphas and split."""
    features, labels = [], []
    for batch in tasks.batches():
        _, cache = model.run_with_cache(batch.x, batch.y, batch.x, names_filter=hook)
        features.append(
            cache[hook][:, -batch.y.shape[1] :].mean(1).flatten(1).double().cpu().numpy()
        )
        labels.append(np.column_stack(list(batch.params.values())))
    X, y = np.concatenate(features), np.concatenate(labels)
    split = split_tasks(len(y), tasks.seed)
    fits = [
        make_pipeline(StandardScaler(), Ridge(a)).fit(X[split.train], y[split.train])
        for a in ALPHAS
    ]
    best = max(fits, key=lambda fit: fit.score(X[split.validation], y[split.validation]))
    return best.score(X[split.test], y[split.test])


def speed(settings: Settings) -> Iterator[Measurement]:
    """Both start from nothing: the store is empty, and neither runs controls."""
    model, names = load("dva"), _TASKS[: settings.size(4, 1)]
    layers = list(range(settings.size(model.cfg.n_layers, 1)))
    size = {"n_tasks": settings.size(300, 40), "n_context": 100}
    spec = {"tasks": names, "sites": _SITES, "layers": layers, "controls": [], **size}
    with TemporaryDirectory() as folder, patch.dict(os.environ, WORKBENCH_CACHE=folder):
        table, fast = timed(sweep, spec, f"{folder}/sweep", progress=settings.progress)
    ours = table[table["target"] == "all"].set_index(["task", "site", "layer"])["r2"]
    slow = 0.0
    gaps: list[float] = []
    for task, site, layer in product(names, _SITES, layers):
        settings.progress("the plain way", len(gaps), len(ours))
        tasks = TaskSet.parse({"prior": task, **size})
        score, seconds = timed(plain_cell, model, tasks, model.hook_at(site, layer))
        slow += seconds
        gaps.append(abs(score - ours[task, site, layer]))
    yield measured(f"sweep of {len(gaps)} cells", fast, "s")
    yield measured("the plain way", slow, "s")
    yield measured("speed-up", slow / fast, "×", at_least=10)
    yield measured("largest difference in R²", max(gaps), at_most=1e-3)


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


PARTS = {"speed": speed, "memory": memory}
