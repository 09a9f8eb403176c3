"""Views of probes. `model` is any name that `load` takes."""

from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd
import plotly.graph_objects as go

from workbench.core.memo import memoised
from workbench.core.plotting.data import with_note
from workbench.core.progress import Progress, silent
from workbench.dashboard.views.explore import clamp_layer, main_sites, site_name
from workbench.models.pool import borrow
from workbench.probing import plots as figures
from workbench.probing.study import ProbeResult, ProbeStudy, Reading
from workbench.tasks import TaskSet

_POOLINGS = ("mean", "max", "mean+std", "attention")
_N_CONTEXT = 100
_REMEMBERED = 64
"""Results of each kind."""


@contextmanager
def _study(model: str, task: str, n_tasks: int, progress: Progress) -> Iterator[ProbeStudy]:
    with borrow(model) as pfn:
        tasks = TaskSet.parse({"prior": task, "n_tasks": n_tasks, "n_context": _N_CONTEXT})
        yield ProbeStudy(pfn, tasks, progress=progress)


def _reading(study: ProbeStudy, site: str, layer: int | None, pooling: str, probe: str) -> Reading:
    place = clamp_layer(study.model, layer)
    return Reading.parse({"site": site, "layer": place, "pooling": pooling, "probe": probe})


def _name(model: str, site: str, layer: int | None) -> str:
    with borrow(model) as pfn:
        return site_name(pfn, site, clamp_layer(pfn, layer))


# Results are remembered, and figures drawn anew, since whoever gets a figure may edit it.


@memoised(_REMEMBERED)
def _result(
    model: str,
    task: str,
    n_tasks: int,
    site: str,
    layer: int | None,
    pooling: str,
    probe: str,
    progress: Progress,
) -> ProbeResult:
    with _study(model, task, n_tasks, progress) as study:
        return study.run(_reading(study, site, layer, pooling, probe))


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
    result = _result(model, task, n_tasks, site, layer, pooling, probe, progress=progress)
    controls = ", ".join(f"{name} {score.r2:.3f}" for name, score in result.controls.items())
    note = f"R² {result.score} from {_name(model, site, layer)}. Controls: {controls}."
    return with_note(result.plot_predictions(), note)


@memoised(_REMEMBERED)
def _by_layer(
    model: str, task: str, n_tasks: int, site: str, pooling: str, probe: str, progress: Progress
) -> pd.DataFrame:
    with _study(model, task, n_tasks, progress) as study:
        layers = study.model.layers
        return study.compare([_reading(study, site, layer, pooling, probe) for layer in layers])


def by_layer(
    model: str,
    task: str,
    site: str,
    pooling: str,
    probe: str,
    n_tasks: int,
    progress: Progress = silent,
) -> go.Figure:
    table = _by_layer(model, task, n_tasks, site, pooling, probe, progress=progress)
    drawn = figures.layers_figure(table[table["target"] == "all"])
    is_also_encoders = "(encoder)" in _name(model, site, None)
    return with_note(drawn, "Each layer's own, not the encoder's." if is_also_encoders else "")


@memoised(_REMEMBERED)
def _curve(
    model: str,
    task: str,
    n_tasks: int,
    site: str,
    layer: int | None,
    pooling: str,
    probe: str,
    progress: Progress,
) -> pd.DataFrame:
    with _study(model, task, n_tasks, progress) as study:
        return study.data_efficiency(_reading(study, site, layer, pooling, probe))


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
    table = _curve(model, task, n_tasks, site, layer, pooling, probe, progress=progress)
    return with_note(figures.efficiency_figure(table), f"From {_name(model, site, layer)}.")


@memoised(_REMEMBERED)
def _by_pooling(
    model: str, task: str, n_tasks: int, probe: str, layer: int | None, progress: Progress
) -> pd.DataFrame:
    with _study(model, task, n_tasks, progress) as study:
        sites = main_sites(study.model, "hv")
        if len(sites) > 1 and not study.model.is_forecaster:  # whose H and V share no rows
            sites.append("+".join(sites))
        readings = [_reading(study, s, layer, p, probe) for s in sites for p in _POOLINGS]
        return study.compare(readings, controls=())


def pooling_ablation(
    model: str,
    task: str,
    probe: str,
    n_tasks: int,
    progress: Progress = silent,
    layer: int | None = None,
) -> go.Figure:
    table = _by_pooling(model, task, n_tasks, probe, layer, progress=progress)
    table = table[table["target"] == "all"]
    names = {site: _name(model, site, layer) for site in table["site"].unique()}
    return figures.score_bars_figure(table.assign(site=table["site"].map(names)), "pooling", "site")
