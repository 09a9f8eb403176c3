"""What the papers lack: controls, interventions and a test that can rank kernels."""

from functools import partial

import pandas as pd
import plotly.graph_objects as go

from workbench import interventions
from workbench.decoders.plots import gap_figure
from workbench.interventions import plots as intervention_figures
from workbench.interventions.subspaces import subspace_study
from workbench.paper import decoder_results as results
from workbench.paper.evaluation import suites
from workbench.paper.evaluation.comparison import (
    BLIND,
    FILTERBANK,
    FROM_PERIODOGRAM,
    STREAM_FILTERBANK,
    TRUE,
    Method,
    decoded,
    gap_closed,
)
from workbench.paper.items import item
from workbench.paper.probe_items import probe_tasks
from workbench.paper.run import Run
from workbench.probing.plots import efficiency_figure, layers_figure
from workbench.probing.study import ProbeStudy, Reading

_OUR_MODEL = "dva"


@item("controls", "A probe beside its controls")
def controls(run: Run) -> go.Figure:
    """Ridge on mean-pooled H for two frequencies, by layer and by the number of training tasks,
    with 95% intervals. Scores below the frame are in the CSV."""
    model = run.model(_OUR_MODEL)
    study = ProbeStudy(model, probe_tasks(run, "two-frequencies"), progress=run.progress)
    table = study.compare([Reading(layer=layer) for layer in model.layers])
    panels = {
        "By layer": layers_figure(table[table["target"] == "all"]),
        "By training size": efficiency_figure(study.data_efficiency(Reading())),
    }
    return run.panels(panels)


def _pairs(run: Run, n_pairs: int, seed: int) -> interventions.Pairs:
    return interventions.make_pairs("frequency", n_pairs, run.size(100, 64, 16), run.seed(seed))


@item("patching", "Patching each head")
def patching(run: Run) -> go.Figure:
    """How far one head's output, taken from a sinusoid of another frequency, moves the prediction
    towards that sinusoid's: 1 is all the way, and the scale is fixed so that 0 is white."""
    pairs = _pairs(run, run.size(64, 8, 4), 1)
    table = interventions.patching_map(run.model(_OUR_MODEL), pairs, "z", run.progress)
    drawn = intervention_figures.head_map_figure(table, "effect", "normalised effect")
    return drawn.update_traces(zmin=-1, zmax=1, texttemplate="%{z:.2f}", selector="heatmap")


@item("subspaces", "Patching directions of H")
def subspaces(run: Run) -> go.Figure:
    """The effect of patching a few directions of the last H, with 95% intervals: those a probe
    reads, frequency-ranked principal ones, learned ones, and as many at random."""
    table = subspace_study(
        run.model(_OUR_MODEL),
        n_fit=run.size(300, 64, 32),
        n_test=run.size(64, 16, 4),
        n_context=run.size(100, 64, 16),
        counts=run.size((1, 2, 4, 8, 32), (2, 32), (2,)),
        learned=run.size(True, False, False),
        seed=run.seed(1),
        progress=run.progress,
    )
    return intervention_figures.subspace_figure(table)


@item("forecast", "The forecast test")
def forecast(run: Run) -> go.Figure:
    """From 100 noisy points on [-1, 1], predict [1, 2]. The score is the share of the NLL gap
    between a blind kernel (0%) and the true one (100%) that a method closes."""
    chosen, tables = results.methods(run, 1, FROM_PERIODOGRAM), []
    decoder = run.decoder(results.own_decoder(run))
    if decoder.can_refine:
        run.decoder("refiner")
        fit = partial(decoded, decoder=decoder, refine=True)
        chosen[f"{results.own_label(run)}, refined"] = Method(fit)
    for row in suites.forecast_test():
        lines = results.scored(run, row, run.size(100, 15, 2), 0, chosen)
        nll = lines.pivot(index="task", columns="method", values="nll")
        scored = [name for name in chosen if name not in (TRUE, BLIND)]
        tables += [(row.name.removeprefix("sm"), m, *gap_closed(nll, m)) for m in scored]
    table = pd.DataFrame(tables, columns=["peaks", "method", "value", "low", "high"])
    is_filter_bank = table["method"].isin([FILTERBANK, STREAM_FILTERBANK])
    is_baseline = table["method"] == FROM_PERIODOGRAM
    panels = {
        "Ours": gap_figure(table[~is_filter_bank & ~is_baseline]),
        "A baseline": gap_figure(table[is_baseline]),
        "Filter banks": gap_figure(table[is_filter_bank]),
    }
    return run.panels(panels, 3).update_layout(yaxis2_matches="y")
