"""Probes: is a quantity in the model, and where?"""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from probes.scoring import ClassScore
from workbench.core.calls import Call
from workbench.core.errors import MissingPart
from workbench.core.memo import memoised
from workbench.core.progress import Progress
from workbench.dashboard.catalogue import Catalogue, loaded
from workbench.dashboard.controls import Choice, Options, Settings, plain
from workbench.dashboard.page import Group, Page, Shown, View
from workbench.dashboard.pages import own_tasks, shared
from workbench.dashboard.pages.own_tasks import File, Reading
from workbench.dashboard.python import (
    drawn,
    lines,
    loading,
    model_line,
    notes_of,
    pandas_plot,
    plotted,
    result_of,
)
from workbench.probing import plots
from workbench.probing.study import ProbeResult, ProbeStudy, data_efficiency
from workbench.sweeps.analyses import Probe
from workbench.tasks.questions import target_names

_POOLINGS = ("mean", "max", "mean+std", "attention")
_ALL = "all"


@dataclass(frozen=True)
class _Study(Reading):
    model: str
    task: str | File
    n_tasks: int
    probe: str
    target: str

    @property
    def targets(self) -> dict[str, Any]:
        """As a keyword, if it is not left to the default."""
        return {} if self.target == _ALL else {"targets": [self.target]}

    def run(self, site: str = "h", layer: int | None = None, pooling: str = "mean") -> Probe:
        place = {"site": site, "layer": shared.clamp_layer(loaded(self.model), layer)}
        fitting = {"pooling": pooling, "probe": self.probe, **self.targets}
        return self.probing(self.task, self.n_tasks, **place, **fitting)

    def opened(self, progress: Progress) -> ProbeStudy:
        """For several probes, which then share their forward passes."""
        tasks = result_of(self.tasks(self.task, self.n_tasks))
        return ProbeStudy(loaded(self.model), tasks, **self.targets, progress=progress)

    def name(self, site: str, layer: int | None) -> str:
        pfn = loaded(self.model)
        return shared.site_name(pfn, site, shared.clamp_layer(pfn, layer))

    @property
    def python(self) -> str:
        return lines(model_line(self.model), self.tasks(self.task, self.n_tasks).assigned("tasks"))

    @property
    def options(self) -> dict[str, Any]:
        return {"probe": self.probe, **self.targets}


def _score_name(table: pd.DataFrame) -> str:
    return "auc" if "auc" in table else "r2"


def _predictions(
    study: _Study, site: str, layer: int | None, pooling: str, progress: Progress
) -> Shown:
    call = study.run(site, layer, pooling).call(loading(study.model))
    result = result_of(call, progress=progress)
    controls = ", ".join(f"{name} {score.value:.3f}" for name, score in result.controls.items())
    score = result.score if isinstance(result.score, ClassScore) else f"R² {result.score}"
    note = f"{score} from {study.name(site, layer)}. Controls: {controls}."
    return drawn(Call(ProbeResult.plot_predictions, call), progress, [note])


@memoised(64)
def _layer_scores(study: _Study, site: str, pooling: str, progress: Progress) -> pd.DataFrame:
    runs = [study.run(site, layer, pooling) for layer in loaded(study.model).layers]
    return study.opened(progress).compare(runs).query("target == 'all'")


def _by_layer(study: _Study, site: str, pooling: str, progress: Progress) -> Shown:
    table = _layer_scores(study, site, pooling, progress=progress)
    python = lines(
        study.python,
        f"options = {study.options | {'pooling': pooling}!r}",
        "tables = []",
        "for layer in model.layers:",
        f"    result = workbench.probe(model, tasks, {site!r}, layer=layer, **options)",
        "    tables.append(result.table().assign(layer=layer))",
        "table = pd.concat(tables).query(\"target == 'all'\")",
        pandas_plot("table", x="layer", y=_score_name(table), color="source"),
    )
    is_also_encoders = "(encoder)" in study.name(site, None)
    notes = ["Each layer's own, not the encoder's."] if is_also_encoders else []
    return Shown(plots.layers_figure(table), python, [*notes, *notes_of(table)])


def _data_efficiency(
    study: _Study, site: str, layer: int | None, pooling: str, progress: Progress
) -> Shown:
    probing = study.run(site, layer, pooling).call(loading(study.model))
    call = Call(data_efficiency, *probing.args, **probing.kwargs)
    return plotted(call, progress, [f"From {study.name(site, layer)}."])


@memoised(64)
def _pooling_scores(study: _Study, places: tuple[Any, ...], progress: Progress) -> pd.DataFrame:
    runs = [study.run(*place) for place in places]
    return study.opened(progress).compare(runs, controls=()).query("target == 'all'")


def _pooling_ablation(study: _Study, layer: int | None, progress: Progress) -> Shown:
    pfn = loaded(study.model)
    sites = shared.main_sites(pfn, "hv")
    if len(sites) > 1 and not pfn.is_forecaster:  # whose H and V share no rows
        sites.append("+".join(sites))
    tasks = result_of(study.tasks(study.task, study.n_tasks))
    if tasks.input_names:
        raise MissingPart("Each held-out row of a table is read by itself, so nothing is pooled.")
    poolings = [name for name in _POOLINGS if not (name == "attention" and tasks.is_ragged)]
    places = tuple((site, layer, pooling) for site in sites for pooling in poolings)
    table = _pooling_scores(study, places, progress=progress)
    options: dict[str, Any] = study.options | {
        "layer": shared.clamp_layer(pfn, layer),
        "controls": [],
    }
    python = lines(
        study.python,
        f"options = {options!r}",
        "table = pd.DataFrame()",
        f"for site in {sites!r}:",
        f"    for pooling in {poolings!r}:",
        "        result = workbench.probe(model, tasks, site, pooling=pooling, **options)",
        "        table.loc[pooling, site] = result.score.value",
        pandas_plot("table", kind="bar", barmode="group"),
    )
    named = table.assign(site=table["site"].map({own: study.name(own, layer) for own in sites}))
    return Shown(plots.score_bars_figure(named, "pooling", "site"), python, notes_of(table))


def _targets(settings: Settings) -> Options:
    """A prior's parameters are read together, unless one is chosen."""
    tasks = own_tasks.tasks_of(settings)
    return plain(*([] if tasks.data else [_ALL]), *target_names(tasks))


def page(catalogue: Catalogue) -> Page:
    task, upload, *reading = own_tasks.controls(
        catalogue, "task", "Task", "two-frequencies", "target"
    )
    sidebar = [
        *shared.model_choices(catalogue),
        task,
        upload,
        Choice("target", "Label to read", _ALL, _targets),
        shared.site_choice(catalogue, "Site", "h", shared.SITES),
        shared.layer_choice(),
        Choice("pooling", "Pooling", "mean", shared.POOLINGS),
        Choice("probe", "Probe", "ridge", shared.PROBES),
        shared.size_choice(),
        *reading,
    ]
    views = [
        View(
            "scatter",
            "True against predicted",
            "Held-out tasks; the more on the diagonal, the better.",
            _predictions,
        ),
        View(
            "layers",
            "Score by layer",
            "The site in every layer, with 95% intervals. Dotted lines are controls.",
            _by_layer,
        ),
        View(
            "efficiency",
            "Data efficiency",
            "A feature that the model has made explicit needs few examples.",
            _data_efficiency,
        ),
        View(
            "pooling",
            "Pooling ablation",
            "Each way to summarise the points, for H and V at the chosen layer.",
            _pooling_ablation,
        ),
    ]
    intro = (
        "A probe is a small model that reads a task's label from activations. A high score alone "
        "proves little: look at how far the model is above its untrained twin and plain features."
    )
    return Page("Probes", "/probes", Group.LOOK, intro, sidebar, views, "model")
