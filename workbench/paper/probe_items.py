"""The kernel paper's mechanistic figures and tables."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import plotly.graph_objects as go

import probes
from workbench.core.files import read_versioned
from workbench.core.plotting.theme import axis
from workbench.models.checkpoints import PRETRAINED, fingerprint
from workbench.models.twins import TWIN
from workbench.paper import printed
from workbench.paper.items import item
from workbench.paper.run import Run, shared
from workbench.paper.tables import Table, interval, number
from workbench.probing import plots as figures
from workbench.probing.controls import MODEL, PERIODOGRAM
from workbench.probing.geometry import layouts as geometry
from workbench.probing.geometry import plots as geometry_figures
from workbench.probing.study import ProbeResult, ProbeStudy, Reading
from workbench.sweeps.folder import RECORD_FILE, read_sweep
from workbench.sweeps.grid import sweep
from workbench.sweeps.spec import read_spec
from workbench.tasks import TaskSet

PAPER_MODEL = "dva-paper"
SITES = ("h", "v", "h+v")
_POOLING_SWEEP = "table4-long"
_SIMPLE_TASKS = {
    "frequency": "Frequency",
    "mixing-weight-fixed": "Weight, 1 and 3 Hz",
    "mixing-weight": "Weight, any two",
}


def probe_tasks(run: Run, task: str) -> TaskSet:
    sizes = {"n_tasks": run.size(2000, 200, 30), "n_context": run.size(200, 100, 24)}
    return TaskSet.parse({"prior": task, "seed": run.seed(0), **sizes})


def geometry_tasks(run: Run) -> TaskSet:
    return probe_tasks(run, "frequency").replace(n_tasks=run.size(600, 200, 30))


def paper_mlp(run: Run, **changes: Any) -> probes.MLPProbe:
    """The paper's later version lets it run to 500 epochs."""
    return probes.MLPProbe(max_epochs=run.size(500, 100, 10), seed=run.seed(0), **changes)


@shared
def probe_study(run: Run, task: str, probe: str) -> ProbeStudy:
    model, estimator = run.model(PAPER_MODEL), paper_mlp(run) if probe == "mlp" else None
    study = ProbeStudy(model, probe_tasks(run, task), progress=run.progress, estimator=estimator)
    study.prefetch([Reading(site="h+v")])
    return study


@shared
def probed(run: Run, task: str, site: str, probe: str) -> ProbeResult:
    """Ridge at the paper's α = 1, or its MLP. Ridge on H is run beside its controls."""
    reading = Reading.parse({"site": site, "probe": probe, "alpha": 1.0})
    controls = (TWIN, PERIODOGRAM) if (site, probe) == ("h", "ridge") else ()
    return probe_study(run, task, probe).run(reading, controls)


@shared
def planes(run: Run) -> geometry.Embeddings:
    """Section 3 speaks of the two-dimensional space, so ρ is taken in the t-SNE plane."""
    model = run.model(PAPER_MODEL)
    found = geometry.embeddings(model, geometry_tasks(run), "tsne", progress=run.progress)
    correlations = {
        site: {"frequency": probes.distance_correlation(points, found.labels["frequency"])}
        for site, points in found.points.items()
    }
    return replace(found, correlations=correlations)


@shared
def phase(run: Run) -> dict[str, probes.PhaseInvariance]:
    return geometry.phase_invariance(run.model(PAPER_MODEL), n_context=run.size(200, 100, 24))


def pooling_tasks(run: Run) -> int:
    first, _ = next(read_spec(_POOLING_SWEEP).runs("probe"))
    return run.size(first.task_set().n_tasks, 100, 20)


@shared
def pooling_sweep(run: Run) -> pd.DataFrame:
    """Table 4 trains dozens of networks for each model, so the shipped models' results ship too."""
    name, key = run.model_name(PAPER_MODEL), fingerprint(run.model(PAPER_MODEL))
    folder = PRETRAINED / "results" / _POOLING_SWEEP
    record = read_versioned(folder / RECORD_FILE, "sweep", "models", "versions")
    if record["models"].get(name) == key and not run.options.recompute:
        run.note_shipped(
            _POOLING_SWEEP, f"workbench sweep {_POOLING_SWEEP} --out DIR", record["versions"]
        )
    else:
        spec = read_spec(_POOLING_SWEEP)
        sizes = {"n_tasks": pooling_tasks(run), "n_context": run.size(200, 48, 12)}
        spec = spec.replace(models=[name], seeds=[run.seed(0)], **sizes)
        spec = spec.replace(max_epochs=paper_mlp(run).max_epochs)
        stem = Path(name).name.replace(":", "-")
        label = f"table4-{stem}-{key[:8]}-{run.options.size}-{run.options.seed}"
        folder = run.out / "recomputed" / label
        # The folder is only a cache, so it starts afresh if the model's code was edited.
        sweep(spec, folder, progress=run.progress, force=True)
    table = read_sweep(folder).query("model == @name and target == 'all'")
    parameters = {task: count for task, (count, _) in printed.TABLE_4.items()}
    return table.assign(parameters=table["task"].map(parameters))


@item("figure-1", "t-SNE of H and V")
def figure_1(run: Run) -> go.Figure:
    """Mean-pooled activations of sinusoids, coloured by frequency. ρ correlates pairwise
    distances in this plane with differences in frequency."""
    return geometry_figures.embeddings_figure(planes(run), "frequency", "hv", run.columns(2))


@item("figure-6", "t-SNE of Q, K, V and H")
def figure_6(run: Run) -> go.Figure:
    """As Figure 1, for all four sites. Q and K depend on x alone, and every signal has the same
    grid, so each is a single point."""
    return geometry_figures.embeddings_figure(planes(run), "frequency", "qkvh", 2)


def _scatter_panels(run: Run, panels: dict[str, tuple[ProbeResult, int]], across: int) -> go.Figure:
    drawn = {
        f"{title}: R² {number(result.score.per_target[index, 0], '.3f')}": figures.target_figure(
            result.score, result.targets, index
        )
        for title, (result, index) in panels.items()
    }
    return run.panels(drawn, across).update_layout(showlegend=False)


@item("figure-7", "Probing frequency and mixing weight")
def figure_7(run: Run) -> go.Figure:
    """The MLP probe on mean-pooled H, for held-out signals. The mixing weight is of two tones
    at 1 and 3 Hz, and then of two drawn anew for each signal, which is harder."""
    panels = {title: (probed(run, task, "h", "mlp"), 0) for task, title in _SIMPLE_TASKS.items()}
    return _scatter_panels(run, panels, 3)


@item("figure-8", "Linear and MLP probes, by site")
def figure_8(run: Run) -> go.Figure:
    """Test R² with 95% intervals, from mean-pooled H, V and both, for the tasks of Figure 7."""
    panels = {}
    for task, title in _SIMPLE_TASKS.items():
        table = pd.concat(
            probed(run, task, site, probe).table().head(1).assign(site=site.upper(), probe=label)
            for probe, label in (("ridge", "ridge"), ("mlp", "MLP"))
            for site in SITES
        )
        panels[title] = figures.score_bars_figure(table, "site", "probe")
    return run.panels(panels, 3)


@item("figure-9", "Mean against attention pooling")
def figure_9(run: Run) -> go.Figure:
    """The MLP probe on H as the signal gains parameters, with 95% intervals. The periodogram, a
    control, uses no network."""
    table = pooling_sweep(run).query("site == 'h' and source != 'raw y'")
    table = table[(table["source"] == MODEL) | (table["pooling"] == "mean")]
    table = table.sort_values("source", kind="stable")
    label = (table["pooling"] + " pooling").where(table["source"] == MODEL, table["source"])
    drawn = figures.score_bars_figure(table.assign(label=label), "parameters", "label")
    return drawn.update_xaxes(axis("parameters of the signal"))


@item("figure-10", "Phase invariance")
def figure_10(run: Run) -> go.Figure:
    """Pooled V and H for sinusoids of 24 phases: their variance over phase and over frequency,
    and their path over phase at one frequency, in units of frequency's effect. V is on a smaller
    scale than H, so compare the two bars of a site, and not the sites."""
    panels = {
        "Variance": geometry_figures.phase_variance_figure(phase(run)),
        "Path over phase": geometry_figures.phase_figure(phase(run)),
    }
    return run.panels(panels)


@item("figure-11", "Probing two frequencies and two amplitudes")
def figure_11(run: Run) -> go.Figure:
    """The MLP probe on mean-pooled H. Standardising y removes the amplitudes' common scale, which
    caps their R² at about a half."""
    result = probed(run, "two-with-amplitudes", "h", "mlp")
    return _scatter_panels(run, {name: (result, i) for i, name in enumerate(result.targets)}, 2)


@item("table-3", "Linear probes")
def table_3(run: Run) -> Table:
    """Test R² of ridge (α = 1) on mean-pooled activations, with 95% intervals, beside two
    controls and the paper's figures."""
    data, shown = [], []
    for task, (title, theirs) in printed.TABLE_3.items():
        row = {"Target": title}
        for site in SITES:
            scores = probed(run, task, site, "ridge").table().query("target == 'all'")
            paper = scores["source"].map({MODEL: theirs[site]})
            data.append(scores.assign(task=task, site=site, paper=paper))
            row[site.upper()] = interval(tuple(scores.iloc[0][["r2", "r2_low", "r2_high"]]), ".3f")
        for name, score in probed(run, task, "h", "ridge").controls.items():
            row[name.capitalize()] = number(score.r2, ".3f")
        shown.append(row | {"Paper: H, V, H+V": ", ".join(f"{v:.2f}" for v in theirs.values())})
    return Table(pd.concat(data), pd.DataFrame(shown))


@item("table-4", "Pooling ablation")
def table_4(run: Run) -> Table:
    """Test R² of the MLP probe, with the paper's figure in brackets. The CSV has the intervals
    and the controls."""
    data = pooling_sweep(run)
    scores = data[data["source"] == MODEL].set_index(["task", "pooling", "site"])["r2"]
    shown = [
        {"Parameters": count}
        | {
            f"{pooling.capitalize()}({site.upper()})": (
                f"{number(scores[task, pooling, site], '.3f')} ({paper:.3f})"
            )
            for (pooling, site), paper in zip(printed.TABLE_4_COLUMNS, theirs, strict=True)
        }
        for task, (count, theirs) in printed.TABLE_4.items()
    ]
    return Table(data.dropna(axis=1, how="all"), pd.DataFrame(shown))
