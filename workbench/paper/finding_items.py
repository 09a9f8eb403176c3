"""The figures of docs/findings.md: what each model computes."""

from typing import Any

import pandas as pd
import plotly.graph_objects as go

from workbench import interventions
from workbench.core.plotting.data import with_table
from workbench.core.plotting.theme import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PINK,
    Trace,
    axis,
    bars,
    error_bars,
    figure,
    line,
    log_axis,
    text,
)
from workbench.interventions.erasing import NOTHING
from workbench.interventions.plots import effect_axis, head_map_figure
from workbench.models.hooked import Hooked
from workbench.paper import finding_results as results
from workbench.paper.finding_results import SPECTRAL
from workbench.paper.items import item
from workbench.paper.run import Run
from workbench.probing.features.autoencoder import load_autoencoder

_BAR_COLOURS = (BLUE, ORANGE, GREY)
_LINE_COLOURS = (GREEN, PINK)
_FIRST_STEP = 3
"""Where step 0 is drawn on a logarithmic axis."""


def _models(run: Run, *usual: str) -> dict[str, Hooked]:
    """By their titles: these shipped models, or the user's alone."""
    return {text(run.model_name(name)): run.model(name) for name in usual}


def _spread(rows: pd.DataFrame) -> Trace:
    return {"error_y": error_bars(rows["effect"], rows["low"], rows["high"])}


def _bars(table: pd.DataFrame, x: str, by: str, x_axis: Any, y_axis: Any) -> go.Figure:
    groups = zip(table.groupby(by, sort=False), _BAR_COLOURS, strict=False)
    traces = [bars(own[x], own["effect"], name, hue, **_spread(own)) for (name, own), hue in groups]
    return with_table(figure(traces, x_axis, y_axis), table)


def _lines(table: pd.DataFrame, x: pd.Series, x_axis: Any, y_axis: Any) -> go.Figure:
    colours = dict(zip(sorted(set(table["source"]))[::-1], _LINE_COLOURS, strict=False))
    traces = [
        line(x[own.index], own["effect"], name, colours[name], mode="lines+markers", **_spread(own))
        for name, own in table.groupby("source", sort=False)
    ]
    return with_table(figure(traces, x_axis, y_axis), table)


@item("kernel-inference", "Which kernel does a model act on?")
def kernel_inference(run: Run) -> go.Figure:
    """The cosine between each layer's weights on y and those of a GP: with the task's own kernel,
    and with one that is blind to the data. Tasks of one peak, with 95% intervals."""
    panels = {}
    for title, model in _models(run, SPECTRAL, "dva-spectral-fixed", "dva").items():
        found = interventions.weight_lens(
            model, *results.kernel_tasks(run), run.seed(0), progress=run.progress
        )
        panels[title] = found.plot().update_yaxes(range=[0, 1], title_text="cosine")
    return run.panels(panels, across=3)


@item("solver-steps", "Layers beside the steps of a solver")
def solver_steps(run: Run) -> go.Figure:
    """The error of the output head on each layer, beside each step of two iterative solvers of the
    GP's equations, with the true kernel and a blind one."""
    sizes = {"n_tasks": run.size(64, 8, 1), "seed": run.seed(0), "n_steps": run.size(32, 32, 2)}
    models = _models(run, SPECTRAL, "dva").items()
    return run.panels({title: interventions.solver_lens(m, **sizes).plot() for title, m in models})


@item("stream-edits", "What the frequency stream carries")
def stream_edits(run: Run) -> go.Figure:
    """dva-spectral keeps its data, and gets rows of the frequency stream from a donor that differs
    in one thing. For frequency and noise, 1 is the change that the exact GP makes under the donor's
    kernel; for phase, which changes no kernel, it is the donor's own forecast. "Tones" are the
    rows within 0.5 Hz of the base's or the donor's frequency; numbers are bands, in Hz."""
    table, panels = results.stream_edits(run), {}
    x = axis("rows patched", type="category")
    y = effect_axis(table[["low", "high"]])
    for vary, own in table.groupby("vary", sort=False):
        panels[f"Another {vary}"] = _bars(own, "rows", "source", x, y)
    return run.panels(panels, across=3)


@item("noise-route", "Where noise is estimated")
def noise_route(run: Run) -> go.Figure:
    """The share of the change in log deviation that one place carries from a noisier donor: each
    layer's attention output beside its controls, and the stream at the context or the queries."""
    outputs, streams, pairs = {}, {}, results.pairs(run, "noise")
    for title, model in _models(run, "dva", SPECTRAL).items():
        table = interventions.patching_map(model, pairs, "attn_out", run.progress, metric="log_std")
        outputs[f"{title}: attention output"] = head_map_figure(
            table, "effect", "normalised effect"
        )
        table = results.noise_by_position(run, model)
        axes = axis("layer", dtick=1), effect_axis(table["effect"])
        streams[f"{title}: stream after the layer"] = _lines(table, table["layer"], *axes)
    return run.panels(outputs | streams)


@item("noise-circuit", "The circuit for noise")
def noise_circuit(run: Run) -> go.Figure:
    """The edges that carry a change of noise to the log deviation. A line's width is its effect."""
    return results.circuit(run, "dva", "noise").plot()


@item("frequency-circuit", "The circuit for frequency")
def frequency_circuit(run: Run) -> go.Figure:
    """The edges that carry a change of frequency to the mean. A line's width is its effect."""
    return results.circuit(run, SPECTRAL, "frequency").plot()


@item("faithfulness", "Circuits against their size")
def faithfulness(run: Run) -> go.Figure:
    """The share of the effect that a set of edges carries on fresh pairs, with 95% intervals,
    beside as many random edges and the same edges in the untrained twin."""
    panels = {
        f"{vary.capitalize()} in {text(run.model_name(usual))}": results.circuit(run, usual, vary)
        for usual, vary in (("dva", "noise"), (SPECTRAL, "frequency"))
    }
    return run.panels({title: circuit.plot_curve() for title, circuit in panels.items()})


@item("erasure", "Erasing frequency, and erasing nonsense")
def erasure(run: Run) -> go.Figure:
    """How much the mean changes when frequency is erased from H, with layers still to come that
    could use it, beside the erasure of shuffled labels. The CSV has what a probe then reads."""
    panels = {}
    for title, model in _models(run, "dva", "dva-paper").items():
        table = results.erasures(run, model)
        axes = axis("erased after layer", type="category"), "relative change of the mean"
        drawn = _bars(table[table["erased"] != NOTHING], "layer", "erased", *axes)
        panels[title] = with_table(drawn, table)
    return run.panels(panels)


@item("stream-features", "Features of the frequency stream")
def stream_features(run: Run) -> go.Figure:
    """How well the best single unit follows each true quantity, in the shipped autoencoder of
    dva-spectral's last frequency stream, beside PCA, neurons and the untrained twin's."""
    run.note_shipped(f"the autoencoder of {SPECTRAL}", f"workbench features {SPECTRAL}", {})
    return load_autoencoder(SPECTRAL, run.shipped_model(SPECTRAL)).report().plot()


@item("emergence", "When each ability appears in training")
def emergence(run: Run) -> go.Figure:
    """Along the training runs: how far the deviation follows the exact GP's when noise changes;
    how far the tones' rows of the stream move the forecast as the GP's kernel would; and how near
    the weights on y are to the true kernel's. Step 0 is the untrained twin."""
    table = results.emergence(run)
    ticks = {"tickvals": [_FIRST_STEP, 30, 300, 3000], "ticktext": ["0", "30", "300", "3000"]}
    titles = {
        "noise": ("Follows the noise", "share of the GP's change"),
        "frequency": ("Uses the tones' rows", "share of the GP's change"),
        "kernel": ("Infers the kernel", "cosine with the true GP"),
    }
    panels = {}
    for ability, (title, y) in titles.items():
        own = table[table["ability"] == ability]
        panels[title] = _lines(own, own["step"].clip(_FIRST_STEP), log_axis("step", **ticks), y)
    return run.panels(panels, across=3)
