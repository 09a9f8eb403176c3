"""Views of probes. `model` is any name that `load` takes."""

from collections.abc import Iterator
from contextlib import contextmanager

import plotly.graph_objects as go

from workbench.explore.views import clamp_layer, main_sites
from workbench.models.pool import borrow
from workbench.plotting.data import with_note
from workbench.priors import TaskSet
from workbench.probing import plots as figures
from workbench.probing.study import ProbeStudy, Reading
from workbench.support.memo import memoised
from workbench.support.progress import Progress, silent

_POOLINGS = ("mean", "max", "mean+std", "attention")


@contextmanager
def _study(model: str, task: str, n_tasks: int, progress: Progress) -> Iterator[ProbeStudy]:
    with borrow(model) as pfn:
        tasks = TaskSet.parse({"prior": task, "n_tasks": n_tasks, "n_context": 100})
        yield ProbeStudy(pfn, tasks, progress=progress)


def _reading(study: ProbeStudy, site: str, layer: int | None, pooling: str, probe: str) -> Reading:
    place = clamp_layer(study.model, layer)
    return Reading.parse({"site": site, "layer": place, "pooling": pooling, "probe": probe})


@memoised(64)
def predictions(
    model: str,
    task: str,
    site: str,
    layer: int | None,
    pooling: str,
    probe: str,
    n_tasks: int,
    progress: Progress = silent,
) -> go.Figure:
    with _study(model, task, n_tasks, progress) as study:
        result = study.run(_reading(study, site, layer, pooling, probe))
    controls = ", ".join(f"{name} {score.r2:.3f}" for name, score in result.controls.items())
    return with_note(figures.scatter_figure(result), f"R² {result.score}. Controls: {controls}.")


@memoised(64)
def by_layer(
    model: str,
    task: str,
    site: str,
    pooling: str,
    probe: str,
    n_tasks: int,
    progress: Progress = silent,
) -> go.Figure:
    with _study(model, task, n_tasks, progress) as study:
        layers = study.model.layers
        table = study.compare([_reading(study, site, layer, pooling, probe) for layer in layers])
    return figures.layers_figure(table[table["target"] == "all"])


@memoised(64)
def data_efficiency(
    model: str,
    task: str,
    site: str,
    layer: int | None,
    pooling: str,
    probe: str,
    n_tasks: int,
    progress: Progress = silent,
) -> go.Figure:
    with _study(model, task, n_tasks, progress) as study:
        table = study.data_efficiency(_reading(study, site, layer, pooling, probe))
    return figures.efficiency_figure(table)


@memoised(64)
def pooling_ablation(
    model: str, task: str, probe: str, n_tasks: int, progress: Progress = silent
) -> go.Figure:
    with _study(model, task, n_tasks, progress) as study:
        sites = main_sites(study.model, "hv")
        if len(sites) > 1 and not study.model.is_forecaster:  # whose H and V share no rows
            sites.append("+".join(sites))
        readings = [_reading(study, s, None, p, probe) for s in sites for p in _POOLINGS]
        table = study.compare(readings, controls=())
    table = table[table["target"] == "all"].assign(site=lambda rows: rows["site"].str.upper())
    return figures.score_bars_figure(table, "pooling", "site")
