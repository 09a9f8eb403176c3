"""Views of how activations are laid out. `model` is any name that `load` takes."""

from concurrent.futures import Future, wait
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from joblib.externals.loky import ProcessPoolExecutor

import probes
from workbench.explore.signals import SignalSpec, build
from workbench.explore.views import main_sites
from workbench.geometry import layouts as geometry
from workbench.geometry import plots as figures
from workbench.models.hooked import Hooked
from workbench.models.pool import borrow
from workbench.plotting.data import with_note
from workbench.priors import TaskSet
from workbench.support.arrays import Array
from workbench.support.memo import memoised
from workbench.support.progress import Progress, silent

N_CONTEXT = 100


@cache
def _umap_process() -> Any:
    """UMAP compiles for a long while and holds the interpreter's lock, so it lives elsewhere."""
    return ProcessPoolExecutor(1, timeout=1800)


def warm_umap() -> Future[Array]:
    return _umap_process().submit(probes.embed, np.random.default_rng(0).random((30, 4)), "umap")


def stop_umap() -> None:
    _umap_process().shutdown(wait=True, kill_workers=True)
    _umap_process.cache_clear()


def _side_streams(model: Hooked) -> list[str]:
    return ["spectrum"] if "spectrum" in model.sites else []


@memoised(32)
def _embeddings(
    model: str, task: str, method: str, n_tasks: int, progress: Progress
) -> geometry.Embeddings:
    def elsewhere(*arguments: Any) -> Array:
        future = _umap_process().submit(probes.embed, np.array(arguments[0]), *arguments[1:])
        while wait([future], timeout=0.3).not_done:
            progress("UMAP, whose first run takes up to a minute", 0, 1)
        return future.result()

    tasks = TaskSet.parse({"prior": task, "n_tasks": n_tasks, "n_context": N_CONTEXT})
    with borrow(model) as pfn:
        embed = elsewhere if method == "umap" else probes.embed
        sites = main_sites(pfn) + _side_streams(pfn)
        return geometry.embeddings(pfn, tasks, method, sites, embed, progress)


def embeddings(
    model: str, task: str, method: str, colour: str, n_tasks: int, progress: Progress = silent
) -> go.Figure:
    """`colour` is one of the task's parameters; any other value means its first."""
    found = _embeddings(model, task, method, n_tasks, progress=progress)
    label = colour if colour in found.labels else next(iter(found.labels))
    return figures.embeddings_figure(found, label, found.points, columns=len(found.points))


def task_signal(task: str, index: int) -> go.Figure:
    sample = build(SignalSpec(task, noise=0, n_context=N_CONTEXT, spacing="even", index=index))
    return with_note(figures.signal_figure(sample.x, sample.y), f"Task {index} of {task}.")


@memoised(16)
def _phase_invariance(model: str) -> dict[str, probes.PhaseInvariance]:
    with borrow(model) as pfn:
        sites = main_sites(pfn, "vh") + _side_streams(pfn)
        return geometry.phase_invariance(pfn, sites, N_CONTEXT)


def phase_invariance(model: str, progress: Progress = silent) -> go.Figure:
    return figures.phase_figure(_phase_invariance(model))


@memoised(32)
def _similarity(model: str, other: str, task: str) -> pd.DataFrame:
    tasks = TaskSet.parse({"prior": task, "n_tasks": 200, "n_context": N_CONTEXT})
    with borrow(model) as first, borrow(other) as second:
        return geometry.layer_similarity(first, second, tasks)


def layer_similarity(
    model: str, other: str | None, task: str, progress: Progress = silent
) -> go.Figure:
    names = model, other or model
    table = _similarity(*names, task)
    return figures.similarity_figure(table, *(name.rpartition("/")[2] for name in names))
