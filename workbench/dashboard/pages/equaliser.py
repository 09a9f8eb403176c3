"""Intervene's equaliser: mute, boost or move a band of the frequency stream."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from workbench.core.arrays import Array
from workbench.core.memo import memoised
from workbench.core.plotting.data import stacked
from workbench.core.plotting.theme import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    Trace,
    axis,
    dots,
    line,
    sketch,
    steady_range,
)
from workbench.dashboard.catalogue import loaded
from workbench.dashboard.controls import Settings, Slider
from workbench.dashboard.page import Drawing, Shown
from workbench.dashboard.pages import shared
from workbench.dashboard.python import lines, model_line, pandas_plot
from workbench.interventions.bands import Stream, read_stream

_X = np.linspace(-1, 1, 100)
_X_QUERY = np.linspace(-1, 2, 181)
_AHEAD = _X[-1] < _X_QUERY
_LAGS = np.linspace(0, 1.5, 151)
_NOISE_STD = 0.05
_TOP_HZ = 7.0
_GAIN_STEP = 0.1
_SHADE = "rgba(134, 142, 150, 0.15)"
_CLOSEST_TONES_HZ = 0.3
"""A forecast of one unit cannot tell the amplitudes of closer tones apart."""
_MAX_UNEXPLAINED = 0.15
"""The RMS that fitted tones may miss a forecast by, as a share of its own or of one tone's."""
_STEP_HZ = 0.05
_MAX_WIDTH_HZ, _MAX_MOVE_HZ = 3.0, 2.0


@dataclass(frozen=True)
class _Edit:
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
        return round(self.centre - self.width / 2, 5), round(self.centre + self.width / 2, 5)

    @property
    def shift(self) -> float:
        """A muted band has nothing to move."""
        return self.move if self.factor else 0.0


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
    pfn = loaded(model)
    names = pfn.layer_hooks("gain")
    with pfn.hooks(list(stream.hooks())):
        out, cache = pfn.run_with_cache(_X, y, _X_QUERY, names_filter=names)
        mean = pfn.moments(out, y)[0][0]
    gains = torch.cat([cache[name] for name in names]).mean((0, 2))
    return _Run(mean.cpu().numpy(), gains.cpu().numpy())


@memoised(16)
def _unedited(model: str, tones: tuple[float, float]) -> tuple[Stream, _Run]:
    loaded(model).require_interpolation("the equaliser")
    stream = read_stream(loaded(model), _X, _signal(tones))
    return stream, _run(model, _signal(tones), stream)


@memoised(16)
def _equalised(model: str, spec: _Edit) -> tuple[Array, dict[str, _Run]]:
    """The stream's frequencies, and the run as it is and edited."""
    tones = spec.tone1, spec.tone2
    stream, before = _unedited(model, tones)
    edited = stream.boost(*spec.band, spec.factor)
    if spec.shift:
        edited = edited.move(*spec.band, spec.shift)
    return stream.frequencies, {"as it is": before, "edited": _run(model, _signal(tones), edited)}


def _python(model: str, spec: _Edit) -> str:
    """The lines that give `x`, `y` and the `edited` stream."""
    band = "{}, {}".format(*spec.band)
    return lines(
        model_line(model),
        f"x = np.linspace(-1, 1, {len(_X)})",
        f"y = np.sin(2 * np.pi * {spec.tone1} * x) + np.cos(2 * np.pi * {spec.tone2} * x)",
        f"y += np.random.default_rng(0).normal(0, {_NOISE_STD}, len(x))",
        f"x_query = np.linspace(-1, 2, {len(_X_QUERY)})",
        "stream = interventions.read_stream(model, x, y)",
        f"edited = stream.boost({band}, factor={spec.factor})",
        f"edited = edited.move({band}, by={spec.shift})" if spec.shift else None,
    )


def _amplitudes(forecast: Array, tones: Array) -> Array | None:
    """Of each tone, by least squares. None if the forecast is not a sum of those tones."""
    angles = 2 * np.pi * np.outer(_X_QUERY[_AHEAD], tones)
    waves = np.column_stack([np.cos(angles), np.sin(angles)])
    weights = np.linalg.lstsq(waves, forecast)[0]
    amplitudes = np.hypot(*weights.reshape(2, -1))
    missed, size = (np.sqrt(np.mean(own**2)) for own in (forecast - waves @ weights, forecast))
    # Close tones can be large and cancel, so that no such height is drawn.
    is_seen = amplitudes.max() <= np.abs(forecast).max() + _NOISE_STD
    return amplitudes if is_seen and missed <= _MAX_UNEXPLAINED * max(size, np.sqrt(0.5)) else None


def _forecast_notes(spec: _Edit, means: dict[str, Array]) -> list[str]:
    before, after = (mean[_AHEAD] for mean in means.values())
    notes = [f"The forecast reaches ±{np.abs(before).max():.2f} → ±{np.abs(after).max():.2f}."]
    names = {tone: f"{tone:g} Hz" for tone in (spec.tone1, spec.tone2)}
    for tone in [tone for tone in names if spec.shift and spec.band[0] <= tone <= spec.band[1]]:
        landing = round(tone + spec.shift, 5)
        names.setdefault(landing, f"{landing:g} Hz (where {tone:g} Hz went)")
    tones = np.array(list(names))
    if np.diff(np.sort([0, *tones])).round(5).min() >= _CLOSEST_TONES_HZ:
        old, new = _amplitudes(before, tones), _amplitudes(after, tones)
        if old is not None and new is not None:
            each = zip(names.values(), old, new, strict=True)
            listed = "; ".join(f"{name}, {was:.2f} → {now:.2f}" for name, was, now in each)
            notes.append(f"Its amplitudes: {listed}.")
    if spec.shift:
        notes.append("A moved band shifts no tone: it passes what the signal has where it lands.")
    return notes


def _shaded(start: float, end: float, heights: list[float], name: str) -> Trace:
    corners = [start, end, end, start], np.repeat(heights, 2)
    fill: Trace = {"fill": "toself", "fillcolor": _SHADE, "hoverinfo": "skip", "showlegend": False}
    return line(*corners, name, GREY, width=0, **fill)


def _lines(x: Array, curves: dict[str, Array], **options: object) -> list[Trace]:
    return [
        line(x, y, name, colour, **options)  # type: ignore[arg-type]
        for (name, y), colour in zip(curves.items(), (BLUE, ORANGE), strict=True)
    ]


def forecast(model: str, spec: _Edit) -> Shown:
    means = {name: seen.mean for name, seen in _equalised(model, spec)[1].items()}
    y = _signal((spec.tone1, spec.tone2))
    traces = [dots(_X, y, "context", INK, 4), *_lines(_X_QUERY, means)]
    heights = steady_range(1, y, *means.values())
    traces.insert(0, _shaded(_X[-1], _X_QUERY[-1], heights, "forecast"))
    across = axis("x", range=[_X_QUERY[0], _X_QUERY[-1]])
    drawn = sketch(traces, across, axis("y", range=heights), 280)

    def table() -> pd.DataFrame:
        parts = {name: pd.DataFrame({"x": _X_QUERY, "y": mean}) for name, mean in means.items()}
        return stacked({"context": pd.DataFrame({"x": _X, "y": y}), **parts}, "series")

    python = lines(
        _python(model, spec),
        "means = pd.DataFrame({'as it is': model.predict(x, y, x_query).mean}, index=x_query)",
        "with model.hooks(edited.hooks()):",
        "    means['edited'] = model.predict(x, y, x_query).mean",
        pandas_plot("means"),
    )
    return Shown(Drawing(drawn, table), python, _forecast_notes(spec, means))


def kernel(model: str, spec: _Edit) -> Shown:
    """The heads' mean gains, and the kernel Σ g cos 2πf(x − x′) that they make."""
    frequencies, runs = _equalised(model, spec)
    gains = {name: seen.gains for name, seen in runs.items()}
    waves = np.cos(2 * np.pi * np.outer(_LAGS, frequencies))
    kernels = {name: waves @ own for name, own in gains.items()}
    heights = steady_range(_GAIN_STEP, *gains.values())
    traces = [_shaded(*spec.band, heights, "band"), *_lines(frequencies, gains)]
    if spec.shift:
        low, high = np.add(spec.band, spec.shift)
        traces.append(_shaded(low, high, heights, "moved band"))
    traces += _lines(_LAGS, kernels, xaxis="x2", yaxis="y2", showlegend=False)
    drawn = sketch(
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

    python = lines(
        _python(model, spec),
        "names = model.layer_hooks('gain')",
        "with model.hooks(edited.hooks()):",
        "    _, cache = model.run_with_cache(x, y, x_query, names_filter=names)",
        "gains = np.mean([cache[name][0].mean(1).tolist() for name in names], axis=0)",
        pandas_plot("pd.Series(gains, index=model.frequencies, name='gain')"),
        f"lags = np.linspace(0, {_LAGS[-1]}, {len(_LAGS)})",
        "kernel = np.cos(2 * np.pi * np.outer(lags, model.frequencies)) @ gains",
        pandas_plot("pd.Series(kernel, index=lags, name='kernel')"),
    )
    return Shown(Drawing(drawn, table), python)


def _unused(settings: Settings) -> str | None:
    models = [model for model in shared.chosen_models(settings) if "spectrum" in model.sites]
    if not models:
        return "This model has no frequency stream."
    return "This model only forecasts." if all(own.is_forecaster for own in models) else None


def _move_unused(settings: Settings) -> str | None:
    muted = None if settings["factor"] else "A muted band has nothing to move."
    return _unused(settings) or muted


def _whole_steps(hertz: float) -> float:
    return round(math.floor(round(hertz / _STEP_HZ, 6)) * _STEP_HZ, 2)


def _width_limits(settings: Settings) -> tuple[float, float]:
    """The band starts at 0 Hz or above."""
    return _CLOSEST_TONES_HZ, min(_MAX_WIDTH_HZ, 2 * settings["centre"])


def _move_limits(settings: Settings) -> tuple[float, float]:
    """The band lands on the figure's axis, which starts at 0 Hz."""
    low, high = _Edit(centre=settings["centre"], width=settings["width"]).band
    down, up = (_whole_steps(min(room, _MAX_MOVE_HZ)) for room in (low, _TOP_HZ - high))
    return 0.0 - down, up


def controls() -> list[object]:
    default = _Edit()

    def in_hertz(key: str, label: str) -> Slider:
        return Slider(key, label, getattr(default, key), 0.5, 5, _STEP_HZ, unused=_unused)

    return [
        "Equaliser",
        Slider("factor", "Level (0 mutes, 2 boosts)", default.factor, 0, 3, 0.05, unused=_unused),
        in_hertz("centre", "Band's centre (Hz)"),
        Slider(
            "width",
            "Band's width (Hz)",
            default.width,
            _CLOSEST_TONES_HZ,
            _MAX_WIDTH_HZ,
            0.1,
            limits=_width_limits,
            unused=_unused,
        ),
        Slider(
            "move",
            "Move the band by (Hz)",
            default.move,
            -_MAX_MOVE_HZ,
            _MAX_MOVE_HZ,
            _STEP_HZ,
            limits=_move_limits,
            unused=_move_unused,
        ),
        in_hertz("tone1", "Signal's first tone (Hz)"),
        in_hertz("tone2", "Signal's second tone (Hz)"),
    ]
