"""Views of how activations are laid out. `model` is any name that `load` takes."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from joblib.externals.loky import ProcessPoolExecutor

import probes
from workbench.core.arrays import Array
from workbench.core.memo import memoised
from workbench.core.plotting.data import with_note
from workbench.core.progress import Progress, silent
from workbench.dashboard.views.explore import main_sites, site_name
from workbench.dashboard.views.signals import SignalSpec, build
from workbench.models.hooked import Hooked
from workbench.models.names import short_names
from workbench.models.pool import borrow
from workbench.probing.geometry import layouts as geometry
from workbench.probing.geometry import plots as figures
from workbench.tasks import TaskSet

N_CONTEXT = 100
_N_PANELS = 4
_N_SIMILARITY_TASKS = 200
_UMAP_IDLE_SECONDS = 1800
_SECONDS_BETWEEN_REPORTS = 0.3


@cache
def _umap_process() -> Any:
    """UMAP compiles for a long while and holds the interpreter's lock, so it lives elsewhere."""
    return ProcessPoolExecutor(1, timeout=_UMAP_IDLE_SECONDS)


def warm_umap() -> Future[Array]:
    return _umap_process().submit(probes.embed, np.random.default_rng(0).random((30, 4)), "umap")


def stop_umap() -> None:
    _umap_process().shutdown(wait=True, kill_workers=True)
    _umap_process.cache_clear()


def _side_streams(model: Hooked) -> list[str]:
    return ["spectrum"] if "spectrum" in model.sites else []


def _panels(model: str, panels: str) -> dict[str, str]:
    """The sites or hooks to embed, and their names."""
    with borrow(model) as pfn:
        side = _side_streams(pfn)
        if panels != "layers" or not pfn.n_layers:
            return {site: site_name(pfn, site) for site in main_sites(pfn) + side}
        layers = np.linspace(0, pfn.n_layers - 1, _N_PANELS - len(side)).round().astype(int)
        places = [("h", int(layer)) for layer in layers] + [(site, pfn.layers[-1]) for site in side]
        return {pfn.hook_at(*place): site_name(pfn, *place) for place in places}


@memoised(32)
def _embeddings(
    model: str, task: str, method: str, n_tasks: int, sites: tuple[str, ...], progress: Progress
) -> geometry.Embeddings:
    def elsewhere(features: Array, method: str, seed: int) -> Array:
        future = _umap_process().submit(probes.embed, np.array(features), method, seed)
        while wait([future], timeout=_SECONDS_BETWEEN_REPORTS).not_done:
            progress("UMAP, whose first run takes up to a minute", 0, 1)
        return future.result()

    tasks = TaskSet.parse({"prior": task, "n_tasks": n_tasks, "n_context": N_CONTEXT})
    with borrow(model) as pfn:
        embed: Callable[..., Array] = elsewhere if method == "umap" else probes.embed
        return geometry.embeddings(pfn, tasks, method, sites, embed, progress)


def embeddings(
    model: str,
    task: str,
    method: str,
    colour: str,
    n_tasks: int,
    progress: Progress = silent,
    panels: str = "sites",
    index: int | None = None,
) -> go.Figure:
    """`colour` is one of the task's parameters; any other value means its first.

    `panels` is "sites" for Q, K, V and H, or "layers" for H at several depths. Task `index` is
    marked.
    """
    names = _panels(model, panels)
    found = _embeddings(model, task, method, n_tasks, tuple(names), progress=progress)
    label = colour if colour in found.labels else next(iter(found.labels))
    varying = [site for site in names if found.points[site].any()] or list(names)
    drawn = figures.embeddings_figure(found, label, varying, len(varying), names, index)
    constant = ", ".join(name for site, name in names.items() if site not in varying)
    note = f"Left out, since their mean is the same for every task: {constant}."
    return with_note(drawn, note if constant else "")


def task_signal(task: str, index: int) -> go.Figure:
    sample = build(SignalSpec(task, noise=0, n_context=N_CONTEXT, spacing="even", index=index))
    return with_note(figures.signal_figure(sample.x, sample.y), f"Task {index} of {task}.")


@memoised(16)
def _phase_invariance(model: str) -> dict[str, probes.PhaseInvariance]:
    with borrow(model) as pfn:
        sites = main_sites(pfn, "vh") + _side_streams(pfn)
        return geometry.phase_invariance(pfn, sites, N_CONTEXT)


def phase_invariance(model: str, progress: Progress = silent) -> go.Figure:
    found = _phase_invariance(model)
    with borrow(model) as pfn:
        return figures.phase_figure({site_name(pfn, site): own for site, own in found.items()})


@memoised(32)
def _similarity(model: str, other: str, task: str) -> pd.DataFrame:
    tasks = TaskSet.parse({"prior": task, "n_tasks": _N_SIMILARITY_TASKS, "n_context": N_CONTEXT})
    with borrow(model) as first, borrow(other) as second:
        return geometry.layer_similarity(first, second, tasks)


def layer_similarity(
    model: str, other: str | None, task: str, progress: Progress = silent
) -> go.Figure:
    other = other or model
    names = short_names([model, other])
    return figures.similarity_figure(_similarity(model, other, task), names[model], names[other])
