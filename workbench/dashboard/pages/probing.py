"""Probes: is a quantity in the model, and where?"""

from dataclasses import dataclass

import pandas as pd

from workbench.core.calls import Call, literal
from workbench.core.memo import memoised
from workbench.core.progress import Progress
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice
from workbench.dashboard.page import Group, Page, Shown, View
from workbench.dashboard.pages import shared
from workbench.dashboard.python import (
    drawn,
    lines,
    loading,
    model_line,
    notes_of,
    pandas_plot,
    result_of,
    showing,
)
from workbench.models.registry import loaded
from workbench.probing import plots
from workbench.probing.study import ProbeResult, ProbeStudy
from workbench.sweeps.analyses import Probe

_POOLINGS = ("mean", "max", "mean+std", "attention")
_N_CONTEXT = 100
_ESTIMATORS = {
    ("ridge", False): "probes.RidgeProbe()",
    ("mlp", False): "probes.MLPProbe()",
    ("ridge", True): "probes.AttentionProbe(hidden=(), learning_rate=3e-3)",
    ("mlp", True): "probes.AttentionProbe()",
}
"""The Python of each kind of probe, without and with attention pooling."""


@dataclass(frozen=True)
class _Study:
    model: str
    task: str
    n_tasks: int
    probe: str

    def run(self, site: str = "h", layer: int | None = None, pooling: str = "mean") -> Probe:
        tasks = {"task": self.task, "n_tasks": self.n_tasks, "n_context": _N_CONTEXT}
        place = {"site": site, "layer": shared.clamp_layer(loaded(self.model), layer)}
        return Probe.parse({**tasks, **place, "pooling": pooling, "probe": self.probe})

    def opened(self, progress: Progress) -> ProbeStudy:
        """For several probes, which then share their forward passes."""
        return ProbeStudy(loaded(self.model), self.run().task_set(), progress=progress)

    def name(self, site: str, layer: int | None) -> str:
        pfn = loaded(self.model)
        return shared.site_name(pfn, site, shared.clamp_layer(pfn, layer))

    @property
    def python(self) -> str:
        return lines(model_line(self.model), f"tasks = {literal(self.run().task_set())}")


def _predictions(
    study: _Study, site: str, layer: int | None, pooling: str, progress: Progress
) -> Shown:
    call = study.run(site, layer, pooling).call(loading(study.model))
    result = result_of(call, progress=progress)
    controls = ", ".join(f"{name} {score.r2:.3f}" for name, score in result.controls.items())
    note = f"R² {result.score} from {study.name(site, layer)}. Controls: {controls}."
    return drawn(Call(ProbeResult.plot_predictions, call), progress, [note])


@memoised(64)
def _layer_scores(study: _Study, site: str, pooling: str, progress: Progress) -> pd.DataFrame:
    runs = [study.run(site, layer, pooling) for layer in loaded(study.model).layers]
    return study.opened(progress).compare(runs).query("target == 'all'")


def _by_layer(study: _Study, site: str, pooling: str, progress: Progress) -> Shown:
    table = _layer_scores(study, site, pooling, progress=progress)
    python = lines(
        study.python,
        "tables = []",
        "for layer in model.layers:",
        "    result = workbench.probe(",
        f"        model, tasks, {site!r}, layer=layer, pooling={pooling!r}, probe={study.probe!r}",
        "    )",
        "    tables.append(result.table().assign(layer=layer))",
        "table = pd.concat(tables).query(\"target == 'all'\")",
        pandas_plot("table", x="layer", y="r2", color="source"),
    )
    is_also_encoders = "(encoder)" in study.name(site, None)
    notes = ["Each layer's own, not the encoder's."] if is_also_encoders else []
    return Shown(plots.layers_figure(table), python, [*notes, *notes_of(table)])


@memoised(64)
def _curve(study: _Study, run: Probe, progress: Progress) -> pd.DataFrame:
    return study.opened(progress).data_efficiency(run)


def _data_efficiency(
    study: _Study, site: str, layer: int | None, pooling: str, progress: Progress
) -> Shown:
    run, is_unpooled = study.run(site, layer, pooling), pooling == "attention"
    table, columns = _curve(study, run, progress=progress), run.columns(loaded(study.model))
    rows = "*array.shape[:2]" if is_unpooled else "len(array)"
    hooks, stored_as = [hook for hook, _ in columns], columns[0][1]
    python = lines(
        study.python,
        f"found = workbench.collect(model, tasks, {hooks!r}, pooling={stored_as!r})",
        f"parts = [array.reshape({rows}, -1) for array in found.arrays.values()]",
        "features = np.concatenate(parts, axis=-1)",
        "labels = np.column_stack(list(found.labels.values()))",
        f"probe = {_ESTIMATORS[study.probe, is_unpooled]}",
        "scores = probes.data_efficiency(features, labels, probe=probe)  # without the controls",
        showing("workbench.plot(scores)"),
    )
    notes = [f"From {study.name(site, layer)}.", *notes_of(table)]
    return Shown(plots.efficiency_figure(table), python, notes)


@memoised(64)
def _pooling_scores(study: _Study, runs: tuple[Probe, ...], progress: Progress) -> pd.DataFrame:
    return study.opened(progress).compare(runs, controls=()).query("target == 'all'")


def _pooling_ablation(study: _Study, layer: int | None, progress: Progress) -> Shown:
    pfn = loaded(study.model)
    sites = shared.main_sites(pfn, "hv")
    if len(sites) > 1 and not pfn.is_forecaster:  # whose H and V share no rows
        sites.append("+".join(sites))
    runs = tuple(study.run(site, layer, pooling) for site in sites for pooling in _POOLINGS)
    table = _pooling_scores(study, runs, progress=progress)
    python = lines(
        study.python,
        f"options = {{'layer': {runs[0].layer}, 'probe': {study.probe!r}, 'controls': []}}",
        "table = pd.DataFrame()",
        f"for site in {sites!r}:",
        f"    for pooling in {list(_POOLINGS)!r}:",
        "        result = workbench.probe(model, tasks, site, pooling=pooling, **options)",
        "        table.loc[pooling, site] = result.score.r2",
        pandas_plot("table", kind="bar", barmode="group"),
    )
    named = table.assign(site=table["site"].map({own: study.name(own, layer) for own in sites}))
    return Shown(plots.score_bars_figure(named, "pooling", "site"), python)


def page(catalogue: Catalogue) -> Page:
    sidebar = [
        *shared.model_choices(catalogue),
        shared.task_choice("two-frequencies"),
        shared.site_choice(catalogue, "Site", "h", shared.SITES),
        shared.layer_choice(),
        Choice("pooling", "Pooling", "mean", shared.POOLINGS),
        Choice("probe", "Probe", "ridge", shared.PROBES),
        shared.size_choice(),
    ]
    views = [
        View(
            "scatter",
            "True against predicted",
            "Held-out tasks; the nearer the diagonal, the better.",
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
        "A probe is a small regression from activations to a task's true parameters. A high score "
        "alone proves little: "
        "look at how far the model is above its untrained twin and a plain periodogram."
    )
    return Page("Probes", "/probes", Group.LOOK, intro, sidebar, views, "model")
