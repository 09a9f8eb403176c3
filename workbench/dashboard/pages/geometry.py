"""Geometry: how tasks are laid out inside the model."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import cache, partial
from typing import Any
from urllib.parse import urlencode

import numpy as np
import pandas as pd
from joblib.externals.loky import ProcessPoolExecutor

import probes
from workbench.core.arrays import Array
from workbench.core.calls import Call
from workbench.core.errors import MissingPart
from workbench.core.memo import memoised
from workbench.core.plotting.data import figure_data
from workbench.core.plotting.theme import sketch_of
from workbench.core.progress import Progress
from workbench.dashboard.catalogue import Catalogue, loaded
from workbench.dashboard.controls import Choice, Options, Settings, Slider, plain
from workbench.dashboard.page import COMPARE, Drawing, Group, Link, Page, Shown, View
from workbench.dashboard.pages import own_tasks, shared
from workbench.dashboard.pages.own_tasks import N_CONTEXT, File, Reading
from workbench.dashboard.pages.signals import SignalSpec, address_in_explore, build
from workbench.dashboard.python import (
    POOLED_LINE,
    lines,
    model_line,
    pandas_plot,
    plotted,
    result_of,
    showing,
)
from workbench.models.hooked import Hooked
from workbench.probing.comparing import layer_similarity
from workbench.probing.geometry import layouts, plots
from workbench.sweeps.analysis import given
from workbench.tasks import TaskSet
from workbench.tasks.questions import target_names

_PANELS = {"layers": "H, from the first layer to the last", "sites": "Q, K, V and H"}
_NO_LABEL = "no label"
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


@memoised(32)
def _embedded(
    model: str,
    task: str | File,
    reading: Reading,
    method: str,
    n_tasks: int,
    sites: tuple[str, ...],
    progress: Progress,
) -> layouts.Embeddings:
    def elsewhere(features: Array, method: str, seed: int) -> Array:
        future = _umap_process().submit(probes.embed, np.array(features), method, seed)
        while wait([future], timeout=_SECONDS_BETWEEN_REPORTS).not_done:
            progress("UMAP, whose first run takes up to a minute", 0, 1)
        return future.result()

    embed: Callable[..., Array] = elsewhere if method == "umap" else probes.embed
    tasks = result_of(reading.tasks(task, n_tasks))
    return layouts.embeddings(loaded(model), tasks, method, sites, embed, progress)


@memoised(16)
def _unmarked(
    found: layouts.Embeddings, colour: str, names: tuple[tuple[str, str], ...]
) -> Drawing:
    """Remembered, so that choosing another task only moves its rings."""
    titles = dict(names)
    figure = plots.embeddings_figure(found, colour, list(titles), len(titles), titles)
    return Drawing(sketch_of(figure), partial(figure_data, figure))


def _embeddings(
    model: str,
    task: str | File,
    reading: Reading,
    panels: str,
    method: str,
    colour: str,
    n_tasks: int,
    index: int,
    progress: Progress,
) -> Shown:
    names = _panels(loaded(model), panels)
    found = _embedded(model, task, reading, method, n_tasks, tuple(names), progress=progress)
    varying = [site for site in names if found.points[site].any()] or list(names)
    plain_dots = _unmarked(found, colour, tuple((site, names[site]) for site in varying))
    traces = [*plain_dots.sketch["data"], *plots.rings(found, varying, index)]
    figure = Drawing(plain_dots.sketch | {"data": traces}, plain_dots.table)
    tasks = reading.tasks(task, n_tasks)
    python = lines(
        model_line(model),
        tasks.assigned("tasks"),
        f"found = workbench.collect(model, tasks, {varying!r}, {result_of(tasks).usual_pooling!r})",
        "for site, features in found.arrays.items():",
        f"    points = pd.DataFrame(probes.embed(features, {method!r}), columns=['x', 'y'])",
        f"    points['label'] = found.labels.get({colour!r})",
        "    " + pandas_plot("points", kind="scatter", x="x", y="y", color="label"),
    )
    constant = ", ".join(name for site, name in names.items() if site not in varying)
    note = f"Left out, since their mean is the same for every task: {constant}."
    return Shown(figure, python, [note] if constant else [])


def _own_series(tasks: Call, index: int) -> Call:
    if result_of(tasks).input_names:
        raise MissingPart("A point is one of the table's rows, and no series.")
    return Call(TaskSet.task, tasks, index)


def _task_signal(task: str | File, reading: Reading, n_tasks: int, index: int) -> Shown:
    if isinstance(task, File):
        call = _own_series(reading.tasks(task, n_tasks), index)
        table = result_of(call)
        x, y = table.columns[:2]
        python = lines(call.assigned("table"), pandas_plot("table", x=x, y=y))
        return Shown(plots.signal_figure(table), python, [f"Series {table.attrs['name']}."])
    sample = build(SignalSpec(task, noise=0, n_context=N_CONTEXT, spacing="even", index=index))
    python = lines(sample.python, pandas_plot("pd.Series(y, index=x, name='y')"))
    table = pd.DataFrame({"x": sample.x, "y": sample.y})
    return Shown(plots.signal_figure(table), python, [f"Task {index} of {task}."])


@memoised(16)
def _phase_loops(model: str) -> dict[str, probes.PhaseInvariance]:
    pfn = loaded(model)
    return layouts.phase_invariance(
        pfn, shared.main_sites(pfn, "vh") + _side_streams(pfn), N_CONTEXT
    )


def _phase_invariance(model: str, progress: Progress) -> Shown:
    pfn, found = loaded(model), _phase_loops(model)
    python = lines(
        model_line(model),
        f"x = np.linspace(-1, 1, {N_CONTEXT})",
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


def _layer_similarity(
    model: str, other: str | None, task: str | File, reading: Reading, progress: Progress
) -> Shown:
    tasks = reading.tasks(task, _N_SIMILARITY_TASKS)
    return plotted(Call(layer_similarity, model, tasks, **given(other=other)), progress)


def _colours(settings: Settings) -> Options:
    return plain(*target_names(own_tasks.tasks_of(settings)) or [_NO_LABEL])


def _last_point(settings: Settings) -> tuple[int, int]:
    tasks = own_tasks.tasks_of(settings)
    return 0, tasks.n_tasks * (tasks.n_query if tasks.input_names else 1) - 1


def _in_explore(catalogue: Catalogue, settings: Settings) -> str:
    model, tasks = settings.value("model"), own_tasks.tasks_of(settings)
    if tasks.data:
        one = tasks.take(settings["index"]).batch()
        x, y = np.append(one.x, one.x_query), np.append(one.y, one.y_query)
        return address_in_explore(catalogue, x, y, model=model)
    task = {"signal": settings["task"], "index": settings["index"]}
    context = {"n_context": N_CONTEXT, "spacing": "even", "noise": 0}
    return "/?" + urlencode({"model": model, **task, **context})


def page(catalogue: Catalogue) -> Page:
    task, upload, *reading = own_tasks.controls(catalogue, "task", "Task", "frequency", "colour")
    sidebar = [
        *shared.model_choices(catalogue),
        task,
        upload,
        Choice("panels", "Sites to show", "layers", _PANELS),
        Choice("method", "Projection", "pca", {"pca": "PCA", "tsne": "t-SNE", "umap": "UMAP"}),
        Choice("colour", "Colour by", "frequency", _colours),
        shared.size_choice(),
        Slider("index", "Task to show", 0, 0, 1999, 1, limits=_last_point),
        *reading,
    ]
    views = [
        View(
            "embeddings",
            "The tasks, as the model holds them",
            "A point for each task; click one to see it. ρ correlates distances in the site with "
            "distances in the label.",
            _embeddings,
            is_wide=True,
            on_click=lambda click, settings: {"index": click.customdata},
        ),
        View(
            "signal",
            "The chosen task",
            "The signal behind the point.",
            _task_signal,
            link=Link("Open this signal in Explore", partial(_in_explore, catalogue)),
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
        "in order mean that a site holds the label."
    )
    return Page("Geometry", "/geometry", Group.LOOK, intro, sidebar, views, "model")
