"""Views of one signal inside a model. `model` is any name that `load` takes."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import plotly.graph_objects as go
import torch
from torch import Tensor

import probes
from workbench.core.arrays import Array
from workbench.core.errors import MissingPart
from workbench.core.memo import memoised
from workbench.core.plotting.data import with_note
from workbench.core.progress import Progress, silent
from workbench.dashboard.views import explore_plots as figures
from workbench.dashboard.views.signals import SINUSOIDS, Sample, SignalSpec, build
from workbench.decoders.decoding import decode
from workbench.kernels.exact import Prediction, posterior
from workbench.kernels.families import Stationary
from workbench.kernels.spectra import density as spectral_density
from workbench.kernels.spectra import periodogram
from workbench.models.activations.collection import collect, read_columns
from workbench.models.hooked import Hooked
from workbench.models.pool import borrow
from workbench.models.sites import PATTERNS, axis_of_heads
from workbench.tasks import TaskSet

GRID = np.linspace(-1.1, 1.5, 105)
_N_LEVELS = 90
_NOISE_REACH = 4
"""Standard deviations."""
_DEFAULT_TOP_HZ = 6.0
_SHOWN_POWER = 0.9
"""The frequency axis reaches a little beyond this share of the signal's power."""
_ENCODER_HOOKS = ("hook_q", "hook_k", "hook_v")
_BY_POINT = ("points", "context", "queries")
_READING_TASKS = TaskSet(
    prior="mean-frequency",
    n_tasks=1200,
    n_context=(24, 50, 200),
    spacing="mixed",
    batch_size=10,
    tasks_per_grid=10,
)


def clamp_layer(model: Hooked, layer: int | None) -> int | None:
    """A layer beyond the model's last means its last."""
    return None if layer is None or not model.n_layers else min(layer, model.n_layers - 1)


def _clamp_head(model: Hooked, head: int) -> int:
    return min(head, model.heads[-1])


def main_sites(model: Hooked, wanted: str = "qkvh") -> list[str]:
    """Those of the paper's sites that a model has, or else its first few."""
    return [site for site in wanted if site in model.sites] or list(model.sites[: len(wanted)])


def place_name(hook: str) -> str:
    """Where a hook is, since a model has a V in its encoder and another in each layer."""
    layer = re.match(r"blocks\.(\d+)\.", hook)
    return f"layer {layer[1]}" if layer else "encoder" if hook in _ENCODER_HOOKS else hook


def site_name(model: Hooked, site: str, layer: int | None = None) -> str:
    """Such as "V (encoder)" or "H (layer 5) + V (layer 5)"."""
    return " + ".join(
        f"{own.upper() if len(own) == 1 else own} ({place_name(model.hook_at(own, layer))})"
        for own in site.split("+")
    )


def _activation(model: Hooked, sample: Sample, hook: str) -> Tensor:
    inputs = sample.x[None], sample.y[None], sample.x[None]
    with torch.no_grad():
        return model.run_with_cache(*inputs, names_filter=hook)[1][hook]


def _by_row(model: Hooked, hook: str, values: Tensor, x: Array) -> tuple[Array, Array, str]:
    """[rows, channels] of one task, where each row lies, and the title of that axis."""
    kind = model.rows(hook)
    rows = values[0, -len(x) :] if kind in _BY_POINT else values[0]
    table = (rows.flatten(1) if rows.ndim > 1 else rows[None]).float().cpu().numpy()
    if kind == "frequencies":
        return table, model.frequencies, "frequency (Hz)"
    if kind in _BY_POINT and len(table) == len(x):
        return table, x, "x"
    return table, np.arange(len(table)), {"patches": "patch", "inputs": "input"}.get(kind, "row")


def _levels(spec: SignalSpec, sample: Sample) -> Array:
    """For sinusoids they span all that the amplitudes allow, and so stay put as a tone moves."""
    y = sample.y
    if spec.signal == SINUSOIDS:
        reach = 1 + abs(spec.a2) + abs(spec.a3) + _NOISE_REACH * spec.noise
        y = np.append(y, [-reach, reach])
        margin = 0.15 * np.ptp(y)
    else:
        margin = 0.35 * np.ptp(y) + 1e-3
    return np.linspace(y.min() - margin, y.max() + margin, _N_LEVELS)


@dataclass(frozen=True)
class Run:
    """One forward pass, which the views of a signal share."""

    sample: Sample
    grid: Array
    fit: Prediction
    out: Any
    streams: dict[str, Array]
    """"spectrum" and "gain" as [layer, frequency, channel], if the model has them."""


@memoised(16)
@torch.no_grad()
def run(model: str, spec: SignalSpec) -> Run:
    sample = build(spec)
    x, y = sample.x[None], sample.y[None]
    with borrow(model) as pfn:
        grid = pfn.forecast_points(sample.x)[: len(sample.x) // 2] if pfn.is_forecaster else GRID
        hooks = {site: pfn.layer_hooks(site) for site in ("spectrum", "gain") if site in pfn.sites}
        names = [name for listed in hooks.values() for name in listed]
        if names:
            out, cache = pfn.run_with_cache(x, y, grid[None], names_filter=names)
        else:
            out = pfn(x, y, grid[None])
        mean, std = (moment[0].cpu().numpy() for moment in pfn.moments(out, y))
    streams: dict[str, Array] = {
        site: torch.cat([cache[name] for name in listed]).cpu().numpy()
        for site, listed in hooks.items()
    }
    return Run(sample, grid, Prediction(mean, std), out, streams)


@torch.no_grad()
def _relative_density(model: Hooked, seen: Run, levels: Array) -> Array:
    """[levels, grid], by the model's own density."""
    out = seen.out
    if isinstance(out, Tensor):
        out = out.expand(len(levels), *out.shape[1:])
    nll = model.nll(out, seen.sample.y, np.tile(levels[:, None], len(seen.grid))).cpu().numpy()
    return np.exp(nll.min(0) - nll)


def pfn_density(model: str, spec: SignalSpec) -> go.Figure:
    seen, note = run(model, spec), ""
    sample, fit, levels = seen.sample, seen.fit, _levels(spec, seen.sample)
    with borrow(model) as pfn:
        try:
            density = _relative_density(pfn, seen, levels)
        except MissingPart:
            density = np.nan_to_num(np.exp(-0.5 * ((levels[:, None] - fit.mean) / fit.std) ** 2))
            if density.any():
                note = "The shading is a normal with the model's mean and deviation."
    drawn = figures.density_figure(sample.x, sample.y, seen.grid, levels, density, fit.mean)
    if seen.grid is not GRID:
        drawn.update_xaxes(range=[GRID[0], seen.grid[-1]])
    return with_note(drawn, note)


def _reference_spectrum(sample: Sample, frequencies: Array) -> tuple[Array, str]:
    if not isinstance(sample.kernel, Stationary):
        return periodogram(sample.x[None], sample.y[None], frequencies)[0], "periodogram of y"
    middles = (frequencies[1:] + frequencies[:-1]) / 2
    edges = np.concatenate([[0], middles, [2 * frequencies[-1] - middles[-1]]])
    return spectral_density(sample.kernel, edges) * np.diff(edges), "true spectrum"


def frequency_stream(model: str, spec: SignalSpec) -> go.Figure:
    """A row is drawn as its distance from the row with the least gain; 1 is its layer's most."""
    with borrow(model) as pfn:
        frequencies = pfn.frequencies
    seen = run(model, spec)
    rows, gains = seen.streams["spectrum"], seen.streams["gain"].mean(2)
    distance = np.linalg.norm(rows - rows[:, [gains.sum(0).argmin()]], axis=2)
    spectrum, name = _reference_spectrum(seen.sample, frequencies)
    strong = frequencies[np.searchsorted(spectrum.cumsum(), _SHOWN_POWER * spectrum.sum())]
    # The row at 0 Hz carries the mean, which is no cycle, and would outshine the rest.
    shown = (frequencies > 0) & (frequencies <= max(_DEFAULT_TOP_HZ, 1.2 * strong))
    activity = distance[:, shown] / distance[:, shown].max(1, keepdims=True).clip(1e-9)
    maps = {"stream": activity, "gain": gains[:, shown]}
    drawn = figures.stream_figure(frequencies[shown], maps, spectrum[shown], name)
    peak = frequencies[shown][activity[-1].argmax()]
    return with_note(drawn, f"In the last layer, the row at {peak:.2f} Hz stands out most.")


def gp_density(spec: SignalSpec) -> go.Figure:
    sample = build(spec)
    fit: Prediction
    if sample.kernel:
        fit = posterior(sample.kernel, sample.x, sample.y, GRID, max(sample.noise_std, 0.01))
    else:
        fit = decode(sample.x, sample.y).predict(sample.x, sample.y, GRID)
    levels = _levels(spec, sample)
    nll = fit.nll(levels[:, None])
    drawn = figures.density_figure(
        sample.x, sample.y, GRID, levels, np.exp(nll.min(0) - nll), fit.mean
    )
    return with_note(
        drawn, "" if sample.kernel else "No true kernel is known, so this is the decoded one."
    )


def four_sites(model: str, spec: SignalSpec) -> go.Figure:
    sample = build(spec)
    with borrow(model) as pfn, torch.no_grad():
        hooks = {site_name(pfn, site): pfn.hook_at(site) for site in main_sites(pfn)}
        if any(pfn.rows(hook) not in _BY_POINT for hook in hooks.values()):
            raise MissingPart("This model has no Q, K, V and H with a row for each point.")
        inputs = sample.x[None], sample.y[None], sample.x[None]
        _, cache = pfn.run_with_cache(*inputs, names_filter=hooks.values())
        sites = {name: _by_row(pfn, hook, cache[hook], sample.x)[0] for name, hook in hooks.items()}
    return figures.four_sites_figure(sample.x, sites)


def architecture(model: str, site: str, layer: int | None, head: int) -> go.Figure:
    with borrow(model) as pfn:
        sizes = len(pfn.layers), len(pfn.heads)
        place = clamp_layer(pfn, layer), _clamp_head(pfn, head)
        encoded = [own for own in "qkv" if own in pfn.sites and pfn.hook_at(own) in _ENCODER_HOOKS]
        return figures.architecture_figure(*sizes, site, *place, pfn.sites, encoded)


def _pattern_figure(model: Hooked, hook: str, pattern: Tensor, x: Array, head: int) -> go.Figure:
    if model.rows(hook) in ("points", "queries"):
        weights = model.query_attention(hook, pattern, len(x), len(x))
        return figures.activation_figure(x, weights[0, head].cpu().numpy(), True)
    weights = pattern[0, head].reshape(-1, *pattern.shape[-2:])[-1]
    drawn = figures.activation_figure(np.arange(weights.shape[1]), weights.cpu().numpy(), True)
    drawn.update_traces(y=np.arange(len(weights)))
    return drawn.update_layout(xaxis_title_text="row attended to", yaxis_title_text="row")


def activation(model: str, spec: SignalSpec, site: str, layer: int | None, head: int) -> go.Figure:
    sample = build(spec)
    with borrow(model) as pfn:
        hook = pfn.hook_at(site, clamp_layer(pfn, layer))
        values, note = _activation(pfn, sample, hook), hook
        if pfn.ignores_y(hook):
            note += ", which depends on x alone"
        is_by_head = axis_of_heads(hook) is not None and values.ndim > 3
        if is_by_head:
            head = _clamp_head(pfn, head)
            note = f"Head {head} of {note}"
        if hook.endswith(PATTERNS):
            return with_note(_pattern_figure(pfn, hook, values, sample.x, head), note + ".")
        if is_by_head:
            values = values.select(pfn.head_axis(hook, head), head)
        table, places, title = _by_row(pfn, hook, values, sample.x)
    drawn = figures.activation_figure(places, table, False).update_layout(xaxis_title_text=title)
    if axis_of_heads(hook) and not is_by_head:
        drawn.update_layout(yaxis_title_text="head")
    return with_note(drawn, note + ".")


def attention(
    model: str, spec: SignalSpec, layer: int | None, head: int, query: float
) -> go.Figure:
    sample, queries = build(spec), np.append(GRID, query)
    with borrow(model) as pfn, torch.no_grad():
        pfn.require_interpolation("a query's attention")
        hook, head = pfn.hook_at("pattern", clamp_layer(pfn, layer)), _clamp_head(pfn, head)
        inputs = sample.x[None], sample.y[None], queries[None]
        out, cache = pfn.run_with_cache(*inputs, names_filter=hook)
        mean = pfn.moments(out, sample.y)[0][0, :-1].cpu().numpy()
        pattern = pfn.query_attention(hook, cache[hook], len(sample.x), len(queries))
    weights = pattern[0, head, -1].cpu().numpy()
    drawn = figures.weights_figure(
        sample.x, {"attention": weights}, "attention weight", GRID, mean, query
    )
    return with_note(drawn, f"Head {head} of {hook}; its weights sum to {weights.sum():.2f}.")


@memoised(16)
def _frequency_probe(model: str, progress: Progress) -> probes.Score:
    with borrow(model) as pfn:
        tasks = _READING_TASKS.replace(spacing="even") if pfn.is_forecaster else _READING_TASKS
        found = collect(pfn, tasks, "h", progress=progress)
    return probes.evaluate(found["h"], found.labels["frequency"])


def probe_reading(model: str, spec: SignalSpec, progress: Progress = silent) -> go.Figure:
    sample, score = build(spec), _frequency_probe(model, progress=progress)
    x, y, frequencies = sample.x[None], sample.y[None], np.linspace(0, 6, 121)
    with borrow(model) as pfn:
        (pooled,) = read_columns(pfn, x, y, [(pfn.hook_at("h"), "mean")]).values()
    drawn = figures.reading_figure(
        frequencies, periodogram(x, y, frequencies)[0], score.probe.predict(pooled)[0]
    )
    return with_note(drawn, f"On held-out sums of sinusoids, its R² is {score}.")
