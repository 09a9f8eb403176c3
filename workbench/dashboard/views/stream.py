"""Views of one signal: a query's effective weights, and the equaliser on the frequency stream."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import torch

from workbench.core.arrays import Array
from workbench.core.memo import memoised
from workbench.core.plotting.data import stacked, with_note, with_table
from workbench.core.plotting.theme import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    Trace,
    axis,
    dots,
    figure,
    line,
    steady_range,
)
from workbench.dashboard.views import explore_plots as figures
from workbench.dashboard.views.explore import GRID, run
from workbench.dashboard.views.signals import SignalSpec
from workbench.interventions.bands import Stream, read_stream
from workbench.interventions.weights import TRUE, effective_weights
from workbench.models.pool import borrow

_X = np.linspace(-1, 1, 100)
_X_QUERY = np.linspace(-1, 2, 181)
_LAGS = np.linspace(0, 1.5, 151)
_NOISE_STD = 0.05
_TOP_HZ = 7.0
_GAIN_STEP = 0.1
_SHADE = "rgba(134, 142, 150, 0.15)"
_CLOSEST_TONES_HZ = 0.3
"""A forecast of one unit cannot tell the amplitudes of closer tones apart."""
_MIN_NOISE_STD = 0.01


def query_weights(model: str, spec: SignalSpec, query: float) -> go.Figure:
    seen = run(model, spec)
    sample = seen.sample
    if seen.grid is not GRID:  # a forecaster answers only at its steps
        query = float(seen.grid[np.abs(seen.grid - query).argmin()])
    truth = (sample.kernel, max(sample.noise_std, _MIN_NOISE_STD)) if sample.kernel else ()
    with borrow(model) as pfn:
        found = effective_weights(pfn, sample.x, sample.y, [query], *truth, controls=False)
    weights, note = (
        {"PFN": found.weights[0]},
        "No true kernel is known, so there is no GP to compare.",
    )
    if TRUE in found.references:
        weights["exact GP"] = found.references[TRUE][0]
        note = f"Their cosine is {found.agreement()['cosine'].item():.2f}; 1 is the same weights."
    drawn = figures.weights_figure(
        sample.x, weights, "weight, ∂mean/∂y", seen.grid, seen.fit.mean, query
    )
    return with_note(drawn, f"The query is at x = {query:.2f}. {note}")


@dataclass(frozen=True)
class EqualiserSpec:
    """Two tones of amplitude 1, and an edit to one band of the stream. All are in Hz."""

    tone1: float = 1.2
    tone2: float = 2.6
    centre: float = 2.6
    width: float = 1.0
    factor: float = 0.0
    """0 mutes the band, 1 leaves it, and more boosts it."""
    move: float = 0.0

    @property
    def band(self) -> tuple[float, float]:
        return self.centre - self.width / 2, self.centre + self.width / 2


@dataclass(frozen=True)
class _Run:
    mean: Array
    gains: Array
    """[n_frequencies], averaged over layers and heads."""


def _signal(tones: tuple[float, float]) -> Array:
    noise = np.random.default_rng(0).normal(0, _NOISE_STD, len(_X))
    return np.sin(2 * np.pi * tones[0] * _X) + np.cos(2 * np.pi * tones[1] * _X) + noise


@torch.no_grad()
def _run(model: str, y: Array, stream: Stream) -> _Run:
    with borrow(model) as pfn, pfn.hooks(list(stream.hooks())):
        names = pfn.layer_hooks("gain")
        out, cache = pfn.run_with_cache(_X, y, _X_QUERY, names_filter=names)
        mean = pfn.moments(out, y)[0][0]
    gains = torch.cat([cache[name] for name in names]).mean((0, 2))
    return _Run(mean.cpu().numpy(), gains.cpu().numpy())


@memoised(16)
def _unedited(model: str, tones: tuple[float, float]) -> tuple[Stream, _Run]:
    with borrow(model) as pfn:
        pfn.require_interpolation("the equaliser")
        stream = read_stream(pfn, _X, _signal(tones))
    return stream, _run(model, _signal(tones), stream)


@memoised(16)
def _equalised(model: str, spec: EqualiserSpec) -> tuple[Array, dict[str, _Run]]:
    """The stream's frequencies, and the run as it is and edited."""
    tones = spec.tone1, spec.tone2
    stream, before = _unedited(model, tones)
    edited = stream.boost(*spec.band, spec.factor)
    if spec.move and spec.factor:
        edited = edited.move(*spec.band, spec.move)
    return stream.frequencies, {"as it is": before, "edited": _run(model, _signal(tones), edited)}


def _amplitudes(mean: Array, tones: Array) -> Array:
    """Of each tone in the forecast, by least squares."""
    ahead = _X[-1] < _X_QUERY
    angles = 2 * np.pi * np.outer(_X_QUERY[ahead], tones)
    waves = np.column_stack([np.cos(angles), np.sin(angles), np.ones(ahead.sum())])
    return np.hypot(*np.linalg.lstsq(waves, mean[ahead])[0][:-1].reshape(2, -1))


def _shaded(start: float, end: float, heights: list[float], name: str) -> Trace:
    corners = [start, end, end, start], np.repeat(heights, 2)
    fill: Trace = {"fill": "toself", "fillcolor": _SHADE, "hoverinfo": "skip", "showlegend": False}
    return line(*corners, name, GREY, width=0, **fill)


def _lines(x: Array, curves: dict[str, Array], **options: object) -> list[Trace]:
    return [
        line(x, y, name, colour, **options)  # type: ignore[arg-type]
        for (name, y), colour in zip(curves.items(), (BLUE, ORANGE), strict=True)
    ]


def equalised_forecast(model: str, spec: EqualiserSpec) -> go.Figure:
    means = {name: seen.mean for name, seen in _equalised(model, spec)[1].items()}
    tones = np.array([spec.tone1, spec.tone2])
    y = _signal((spec.tone1, spec.tone2))
    traces = [dots(_X, y, "context", INK, 4), *_lines(_X_QUERY, means)]
    heights = steady_range(1, y, *means.values())
    traces.insert(0, _shaded(_X[-1], _X_QUERY[-1], heights, "forecast"))
    across = axis("x", range=[_X_QUERY[0], _X_QUERY[-1]])
    drawn = figure(traces, across, axis("y", range=heights), 280)

    def table() -> pd.DataFrame:
        parts = {name: pd.DataFrame({"x": _X_QUERY, "y": mean}) for name, mean in means.items()}
        return stacked({"context": pd.DataFrame({"x": _X, "y": y}), **parts}, "series")

    note = "The tones are too close to measure apart."
    if np.ptp(tones) >= _CLOSEST_TONES_HZ:
        before, after = (_amplitudes(mean, tones) for mean in means.values())
        each = zip(tones, before, after, strict=True)
        listed = "; ".join(f"{tone:g} Hz, {old:.2f} → {new:.2f}" for tone, old, new in each)
        note = f"Amplitude in the forecast: {listed}."
    return with_note(with_table(drawn, table), note)


def equalised_kernel(model: str, spec: EqualiserSpec) -> go.Figure:
    """The heads' mean gains, and the kernel Σ g cos 2πf(x − x′) that they make."""
    frequencies, runs = _equalised(model, spec)
    gains = {name: seen.gains for name, seen in runs.items()}
    waves = np.cos(2 * np.pi * np.outer(_LAGS, frequencies))
    kernels = {name: waves @ own for name, own in gains.items()}
    heights = steady_range(_GAIN_STEP, *gains.values())
    traces = [_shaded(*spec.band, heights, "band"), *_lines(frequencies, gains)]
    traces += _lines(_LAGS, kernels, xaxis="x2", yaxis="y2", showlegend=False)
    drawn = figure(
        traces,
        axis("frequency (Hz)", domain=[0, 0.44], range=[0, _TOP_HZ]),
        axis("gain", range=heights),
        280,
        xaxis2=axis("x − x′", domain=[0.6, 1], anchor="y2", range=[0, _LAGS[-1]]),
        yaxis2=axis("kernel", anchor="x2", range=steady_range(1, *kernels.values())),
    )

    def table() -> pd.DataFrame:
        parts = {
            name: pd.concat(
                [
                    pd.DataFrame({"frequency": frequencies, "gain": gains[name]}),
                    pd.DataFrame({"lag": _LAGS, "kernel": kernels[name]}),
                ]
            )
            for name in runs
        }
        return stacked(parts, "series")

    return with_table(drawn, table)
