"""Geometry: how tasks are laid out inside the model."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import cache
from typing import Any
from urllib.parse import urlencode

import numpy as np
import pandas as pd
from joblib.externals.loky import ProcessPoolExecutor

import probes
from workbench.core.arrays import Array
from workbench.core.calls import literal
from workbench.core.memo import memoised
from workbench.core.progress import Progress
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice, Options, Settings, Slider, plain
from workbench.dashboard.page import COMPARE, Group, Link, Page, Shown, View
from workbench.dashboard.pages import shared
from workbench.dashboard.pages.signals import SignalSpec, build
from workbench.dashboard.python import (
    POOLED_LINE,
    lines,
    model_line,
    pandas_map,
    pandas_plot,
    showing,
)
from workbench.models.hooked import Hooked
from workbench.models.names import short_names
from workbench.models.registry import loaded
from workbench.probing.geometry import layouts, plots
from workbench.tasks import TaskSet

_PANELS = {"layers": "H, from the first layer to the last", "sites": "Q, K, V and H"}
_N_CONTEXT = 100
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


def _panels(model: Hooked, panels: str) -> dict[str, str]:
    """The sites or hooks to embed, and their names."""
    side = _side_streams(model)
    if panels != "layers" or not model.n_layers:
        return {site: shared.site_name(model, site) for site in shared.main_sites(model) + side}
    layers = np.linspace(0, model.n_layers - 1, _N_PANELS - len(side)).round().astype(int)
    places = [("h", int(layer)) for layer in layers] + [(site, model.layers[-1]) for site in side]
    return {model.hook_at(*place): shared.site_name(model, *place) for place in places}


def _tasks(task: str, n_tasks: int) -> TaskSet:
    return TaskSet(prior=task, n_tasks=n_tasks, n_context=_N_CONTEXT)


@memoised(32)
def _embedded(
    model: str, task: str, method: str, n_tasks: int, sites: tuple[str, ...], progress: Progress
) -> layouts.Embeddings:
    def elsewhere(features: Array, method: str, seed: int) -> Array:
        future = _umap_process().submit(probes.embed, np.array(features), method, seed)
        while wait([future], timeout=_SECONDS_BETWEEN_REPORTS).not_done:
            progress("UMAP, whose first run takes up to a minute", 0, 1)
        return future.result()

    embed: Callable[..., Array] = elsewhere if method == "umap" else probes.embed
    return layouts.embeddings(loaded(model), _tasks(task, n_tasks), method, sites, embed, progress)


def _embeddings(
    model: str,
    task: str,
    panels: str,
    method: str,
    colour: str,
    n_tasks: int,
    index: int,
    progress: Progress,
) -> Shown:
    names = _panels(loaded(model), panels)
    found = _embedded(model, task, method, n_tasks, tuple(names), progress=progress)
    varying = [site for site in names if found.points[site].any()] or list(names)
    figure = plots.embeddings_figure(found, colour, varying, len(varying), names, index)
    python = lines(
        model_line(model),
        f"tasks = {literal(_tasks(task, n_tasks))}",
        f"found = workbench.collect(model, tasks, {varying!r})",
        "for site, features in found.arrays.items():",
        f"    points = pd.DataFrame(probes.embed(features, {method!r}), columns=['x', 'y'])",
        f"    points[{colour!r}] = found.labels[{colour!r}]",
        f"    print(site, probes.distance_correlation(features, points[{colour!r}]))",
        "    " + pandas_plot("points", kind="scatter", x="x", y="y", color=colour),
    )
    constant = ", ".join(name for site, name in names.items() if site not in varying)
    note = f"Left out, since their mean is the same for every task: {constant}."
    return Shown(figure, python, [note] if constant else [])


def _task_signal(task: str, index: int) -> Shown:
    sample = build(SignalSpec(task, noise=0, n_context=_N_CONTEXT, spacing="even", index=index))
    python = lines(sample.python, pandas_plot("pd.Series(y, index=x, name='y')"))
    return Shown(plots.signal_figure(sample.x, sample.y), python, [f"Task {index} of {task}."])


@memoised(16)
def _phase_loops(model: str) -> dict[str, probes.PhaseInvariance]:
    pfn = loaded(model)
    return layouts.phase_invariance(
        pfn, shared.main_sites(pfn, "vh") + _side_streams(pfn), _N_CONTEXT
    )


def _phase_invariance(model: str, progress: Progress) -> Shown:
    pfn, found = loaded(model), _phase_loops(model)
    python = lines(
        model_line(model),
        f"x = np.linspace(-1, 1, {_N_CONTEXT})",
        "frequencies = np.linspace(0.7, 4.9, 7)[:, None, None]",
        "phases = np.linspace(0, 2 * np.pi, 24, endpoint=False)[:, None]",
        "y = np.sin(2 * np.pi * frequencies * x + phases).reshape(7 * 24, -1)",
        f"hooks = {[pfn.hook_at(site) for site in found]!r}",
        "_, cache = model.run_with_cache(x, y, x, names_filter=hooks)",
        "for hook in hooks:",
        f"    {POOLED_LINE}",
        "    found = probes.phase_invariance(pooled.reshape(7, 24, -1))",
        "    print(hook, found.ratio)",
        "    " + showing("workbench.plot(found.loops[1] / np.sqrt(found.frequency_variance or 1))"),
    )
    named = {shared.site_name(pfn, site): own for site, own in found.items()}
    return Shown(plots.phase_figure(named), python)


@memoised(32)
def _similarity(model: str, other: str, task: str) -> pd.DataFrame:
    return layouts.layer_similarity(loaded(model), loaded(other), _tasks(task, _N_SIMILARITY_TASKS))


def _layer_similarity(model: str, other: str | None, task: str, progress: Progress) -> Shown:
    other = other or model
    names, table = short_names([model, other]), _similarity(model, other, task)
    python = lines(
        f"tasks = {literal(_tasks(task, _N_SIMILARITY_TASKS))}",
        "first, second = (",
        "    workbench.collect(model, tasks, model.layer_hooks('h')).arrays.values()",
        f"    for model in map(workbench.load, {[model, other]!r})",
        ")",
        "cka = np.array([[probes.cka(a, b) for b in second] for a in first])",
        pandas_map("pd.DataFrame(cka)"),
    )
    return Shown(plots.similarity_figure(table, names[model], names[other]), python)


@cache
def _parameters(task: str) -> Options:
    return plain(*TaskSet(prior=task).batch(0, 1).params)


def _in_explore(settings: Settings) -> str:
    task = {"signal": settings["task"], "index": settings["index"]}
    context = {"n_context": _N_CONTEXT, "spacing": "even", "noise": 0}
    return "/?" + urlencode({"model": settings.value("model"), **task, **context})


def page(catalogue: Catalogue) -> Page:
    sidebar = [
        *shared.model_choices(catalogue),
        shared.task_choice("frequency"),
        Choice("panels", "Panels", "layers", _PANELS),
        Choice("method", "Method", "pca", {"pca": "PCA", "tsne": "t-SNE", "umap": "UMAP"}),
        Choice("colour", "Colour by", "frequency", lambda settings: _parameters(settings["task"])),
        shared.size_choice(),
        Slider("index", "Task to show", 0, 0, 1999, 1, limits=lambda s: (0, s["n_tasks"] - 1)),
    ]
    views = [
        View(
            "embeddings",
            "The tasks, as the model holds them",
            "A point for each task; click one to see it. ρ correlates distances in the site with "
            "distances in the parameter.",
            _embeddings,
            is_wide=True,
            on_click=lambda click, settings: {"index": click.customdata},
        ),
        View(
            "signal",
            "The chosen task",
            "The signal behind the point.",
            _task_signal,
            link=Link("Open this signal in Explore", _in_explore),
        ),
        View(
            "phase",
            "Phase invariance",
            "Shifting a sinusoid's phase traces a loop. A small loop, against frequency's effect, "
            "means that phase is ignored.",
            _phase_invariance,
        ),
        View(
            "similarity",
            "Similarity of layers",
            "CKA of pooled H between layers, or between the two models; 1 is the same geometry.",
            _layer_similarity,
            is_compared=False,
            renamed={"other": COMPARE},
        ),
    ]
    intro = (
        "Each task's activations are averaged over its points and flattened to a plane. Colours "
        "in order mean that a site holds the parameter."
    )
    return Page("Geometry", "/geometry", Group.LOOK, intro, sidebar, views, "model")
