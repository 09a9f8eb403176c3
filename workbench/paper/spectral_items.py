"""Spectral attention: the kernel that it infers, when it learns to, and a real forecast."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import torch

from workbench.core.arrays import Array
from workbench.core.plotting.data import grid_table, with_table
from workbench.core.plotting.theme import RED, axis, dots, figure, heatmap
from workbench.decoders.plots import errors_figure
from workbench.models.hooked import Hooked
from workbench.paper import decoder_results as results
from workbench.paper.decoder_results import STREAM_MODEL
from workbench.paper.evaluation import suites
from workbench.paper.evaluation.comparison import BLIND, TRUE, gap_closed, only, own_prediction
from workbench.paper.items import item
from workbench.paper.run import Run
from workbench.reading.examples import example_path
from workbench.series import plots
from workbench.series.pipeline import discover

_TONES_HZ = np.array([1.2, 2.6])
_NOISE = 0.1
_TOP_HZ = 5.0
_SNAPSHOT_STEPS = (30, 300, 3000, 10000)
_EXAMPLE = "elnino"
_STEPS = 12
_LEVEL = 0.95
_Y_NAME = "temperature (°C)"


@torch.no_grad()
def _gains(model: Hooked, x: Array, y: Array) -> Array:
    """[layer, n_frequencies]: the mean over heads, as a multiple of that layer's median."""
    hooks = [model.hook_at("gain", layer) for layer in model.layers]
    _, cache = model.run_with_cache(x, y, x[:1], names_filter=hooks)
    gains = np.stack([cache[hook][0].mean(1).cpu().numpy() for hook in hooks])
    return gains / np.median(gains, axis=1, keepdims=True)


def _gains_figure(model: Hooked, x: Array, y: Array) -> go.Figure:
    is_shown = model.frequencies <= _TOP_HZ
    frequencies, logs = model.frequencies[is_shown], np.log10(_gains(model, x, y)[:, is_shown])
    scale = {"zmin": -1.5, "zmax": 1.5, "showlegend": False}
    cells = heatmap(logs, "log₁₀ relative gain", True, x=frequencies, **scale)
    tones = dots(_TONES_HZ, [-1, -1], "true tones", RED, 8, marker={"symbol": "triangle-up"})
    drawn = figure([cells, tones], "frequency (Hz)", axis("layer", tickvals=list(model.layers)))
    table = grid_table(logs, "log10_gain", layer=model.layers, frequency=frequencies)
    return with_table(drawn, table)


@item("spectral-gains", "The kernel that spectral attention infers")
def spectral_gains(run: Run) -> go.Figure:
    """Each layer's gain at each frequency, averaged over heads and relative to that layer's median,
    for 100 noisy points of two tones, which triangles mark. The untrained twin is a control."""
    rng = np.random.default_rng(run.seed(8700))
    x = rng.uniform(-1, 1, run.size(100, 100, 24))
    waves = np.sin(2 * np.pi * (_TONES_HZ[:, None] * x + rng.uniform(size=(2, 1))))
    y = rng.normal(waves.sum(0), _NOISE)
    model = run.shipped_model(STREAM_MODEL)
    both = {STREAM_MODEL: model, "Untrained twin": model.untrained_twin()}
    return run.panels({title: _gains_figure(network, x, y) for title, network in both.items()})


@item("spectral-training", "When spectral attention learns to forecast")
def spectral_training(run: Run) -> go.Figure:
    """The model's own forecasts at snapshots of its training, with 95% intervals. The score is the
    share of the NLL gap between a blind kernel (0%) and the true one (100%) that it closes."""
    names = {f"{STREAM_MODEL}@{step}": step for step in _SNAPSHOT_STEPS}
    methods = only([TRUE, BLIND]) | {n: own_prediction(run.shipped_model(n)) for n in names}
    rows = []
    for row in suites.forecast_test():
        lines = results.scored(run, row, run.size(50, 10, 2), 0, methods)
        nll = lines.pivot(index="task", columns="method", values="nll")
        rows += [(suites.describe(row.name), s, *gap_closed(nll, n)) for n, s in names.items()]
    table = pd.DataFrame(rows, columns=["kernel", "step", "value", "low", "high"])
    drawn = errors_figure(table, "step", "kernel", "training step", "NLL gap closed (%)")
    return drawn.update_xaxes(tickformat=",d")


@item("series-forecast", "A forecast by dva-series, and what it leans on")
def series_forecast(run: Run) -> go.Figure:
    """NOAA's monthly sea temperature off Peru. (a) Each of the last five years, forecast from the
    years before it, with its 95% band, beside seasonal naive. (b) How much muting one frequency
    changes the next year's forecast."""
    run.shipped_model("dva-series")
    found = discover(pd.read_csv(example_path(_EXAMPLE)), progress=run.progress)
    test = found.back_test(_STEPS, "pfn", _LEVEL)
    why = found.explain(_STEPS, method="pfn")
    frequencies = plots.frequencies_figure(why.frequencies, why.x_unit, _Y_NAME, joined=True)
    drawn_rows = why.frequencies[np.isfinite(why.frequencies["period"])]  # not the level's
    panels = {
        "(a) Back-test": plots.back_test_figure(test.table, "year", _Y_NAME),
        "(b) Frequencies": with_table(frequencies, drawn_rows),
    }
    return run.panels(panels)
