"""Explore's views: one signal inside a model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

import probes
from workbench.core.arrays import Array
from workbench.core.calls import rebuilding
from workbench.core.errors import MissingPart
from workbench.core.memo import memoised
from workbench.core.progress import Progress
from workbench.dashboard.catalogue import loaded
from workbench.dashboard.page import Drawing, Shown
from workbench.dashboard.pages import explore_plots as plots
from workbench.dashboard.pages.shared import (
    ENCODER_HOOKS,
    clamp_layer,
    layers_with,
    main_sites,
    site_name,
)
from workbench.dashboard.pages.signals import SINUSOIDS, Sample, SignalSpec, build
from workbench.dashboard.python import (
    POOLED_LINE,
    lines,
    model_line,
    pandas_map,
    pandas_plot,
    showing,
)
from workbench.decoders.decoding import decode
from workbench.interventions.weights import TRUE, effective_weights
from workbench.kernels.exact import Prediction, posterior
from workbench.kernels.families import Stationary
from workbench.kernels.spectra import density as spectral_density
from workbench.kernels.spectra import periodogram
from workbench.models.activations.collection import collect, read_columns
from workbench.models.hooked import Hooked
from workbench.models.sites import PATTERNS, axis_of_heads
from workbench.tasks import TaskSet

_GRID = np.linspace(-1.1, 1.5, 105)
_GRID_LINE = f"grid = np.linspace({_GRID[0]}, {_GRID[-1]}, {len(_GRID)})"
_MIN_NOISE_STD = 0.01
_N_LEVELS = 90
_NOISE_REACH = 4
"""Standard deviations."""
_DEFAULT_TOP_HZ = 6.0
_SHOWN_POWER = 0.9
"""The frequency axis reaches a little beyond this share of the signal's power."""
_MIN_PEAK_RATIO = 3.0
"""A peak of the gain is named only if it is this many times the median."""
_MIN_PROBE_R2 = 0.7
"""A probe whose interval reaches below this gives much the same reading for every signal."""
_READING_HZ = np.linspace(0, 6, 121)
_MAX_TRUE_HZ = 20.0
"""A true spectrum's mean is taken up to here."""
_BY_POINT = ("points", "context", "queries")
_READING_TASKS = TaskSet(
    prior="mean-frequency",
    n_tasks=1200,
    n_context=(24, 50, 200),
    spacing="mixed",
    batch_size=10,
    tasks_per_grid=10,
)


def _clamp_head(model: Hooked, head: int) -> int:
    return min(head, model.heads[-1])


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
    return np.linspace(round(y.min() - margin, 4), round(y.max() + margin, 4), _N_LEVELS)


def _setting_up(model: str, sample: Sample) -> str:
    return lines(sample.python, model_line(model))


def _levels_line(levels: Array) -> str:
    return f"levels = np.linspace({levels[0]}, {levels[-1]}, {len(levels)})"


@dataclass(frozen=True)
class _Run:
    """One forward pass, which the views of a signal share."""

    sample: Sample
    grid: Array
    fit: Prediction
    out: Any
    streams: dict[str, Array]
    """"spectrum" and "gain" as [layer, frequency, channel], if the model has them."""


@memoised(16)
@torch.no_grad()
def _run(model: str, spec: SignalSpec) -> _Run:
    pfn, sample = loaded(model), build(spec)
    x, y = sample.x[None], sample.y[None]
    grid = pfn.forecast_points(sample.x)[: len(sample.x) // 2] if pfn.is_forecaster else _GRID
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
    return _Run(sample, grid, Prediction(mean, std), out, streams)


def _relative(nll: Array) -> Array:
    """The density of [levels, grid], scaled so that each column's peak is 1."""
    return np.nan_to_num(np.exp(nll.min(0) - nll))


def _normal_density(fit: Prediction, levels: Array) -> Array:
    return _relative(fit.nll(levels[:, None]))


@torch.no_grad()
def _own_density(model: Hooked, seen: _Run, levels: Array) -> Array:
    """[levels, grid], by the model's own density."""
    out = seen.out
    if isinstance(out, Tensor):
        out = out.expand(len(levels), *out.shape[1:])
    nll = model.nll(out, seen.sample.y, np.tile(levels[:, None], len(seen.grid)))
    return _relative(nll.cpu().numpy())


_DENSITY_LINES = lines(
    "out = model(x, y, grid)",
    "nll = np.array([model.nll(out, y, np.full_like(grid, at))[0].tolist() for at in levels])",
)
_NORMAL_LINE = "nll = 0.5 * ((levels[:, None] - mean) / std) ** 2"
_DENSITY_PLOT = lines(
    "density = np.exp(nll.min(0) - nll)",
    pandas_map("pd.DataFrame(density, index=levels, columns=grid)"),
)


def _told_noise(sample: Sample) -> float:
    """The exact GP needs a little, or its equations have no stable solution."""
    return max(sample.noise_std, _MIN_NOISE_STD)


def pfn_density(model: str, spec: SignalSpec) -> Shown:
    pfn, seen, notes = loaded(model), _run(model, spec), []
    sample, fit, levels = seen.sample, seen.fit, _levels(spec, seen.sample)
    try:
        density, density_lines = _own_density(pfn, seen, levels), _DENSITY_LINES
    except MissingPart:
        density = _normal_density(fit, levels)
        density_lines = lines(
            "fit = model.predict(x, y, grid)", "mean, std = fit.mean, fit.std", _NORMAL_LINE
        )
        if density.any():
            notes = ["The shading is a normal with the model's mean and deviation."]
    python = lines(
        _setting_up(model, sample),
        "grid = model.forecast_points(x)[: len(x) // 2]" if pfn.is_forecaster else _GRID_LINE,
        _levels_line(levels),
        density_lines,
        _DENSITY_PLOT,
    )
    means = {"mean": fit.mean}
    if sample.kernel:
        exact = posterior(sample.kernel, sample.x, sample.y, seen.grid, _told_noise(sample))
        means["exact GP's mean"] = exact.mean
    drawn = plots.density_figure(sample.x, sample.y, seen.grid, levels, density, means, _GRID[0])
    return Shown(drawn, python, notes)


def gp_density(spec: SignalSpec) -> Shown:
    sample = build(spec)
    fit: Prediction
    if sample.kernel:
        noise_std = _told_noise(sample)
        fit = posterior(sample.kernel, sample.x, sample.y, _GRID, noise_std)
        fit_lines = lines(
            sample.kernel_python,
            f"noise_var = {noise_std}**2",
            "weights = np.linalg.solve(kernel(x) + noise_var * np.eye(len(x)), kernel(x, grid))",
            "explained = (weights * kernel(x, grid)).sum(0)",
            "mean, std = y @ weights, np.sqrt(kernel.total_variance - explained + noise_var)",
        )
        note = f"It is given the true kernel, and noise of sd {noise_std:.2g}."
    else:
        fit = decode(sample.x, sample.y).predict(sample.x, sample.y, _GRID)
        fit_lines = lines(
            "fit = workbench.decode(x, y).predict(x, y, grid)", "mean, std = fit.mean, fit.std"
        )
        note = "No true kernel is known, so it is given the decoded one."
    levels = _levels(spec, sample)
    density = _normal_density(fit, levels)
    python = lines(
        sample.python,
        _GRID_LINE,
        _levels_line(levels),
        fit_lines,
        _NORMAL_LINE,
        _DENSITY_PLOT,
    )
    means = {"mean": fit.mean}
    drawn = plots.density_figure(sample.x, sample.y, _GRID, levels, density, means, _GRID[0])
    return Shown(drawn, python, [note])


def _reference_spectrum(sample: Sample, frequencies: Array) -> tuple[Array, str]:
    if not isinstance(sample.kernel, Stationary):
        return periodogram(sample.x[None], sample.y[None], frequencies)[0], "periodogram of y"
    middles = (frequencies[1:] + frequencies[:-1]) / 2
    edges = np.concatenate([[0], middles, [2 * frequencies[-1] - middles[-1]]])
    return spectral_density(sample.kernel, edges) * np.diff(edges), "true spectrum"


def _peak_notes(frequencies: Array, gains: Array) -> list[str]:
    """The highest value is no peak if it lies at an end of the axis, or hardly above the rest."""
    total = gains.sum(0)
    top = total.argmax()
    if not (0 < top < len(total) - 1 and total[top] > _MIN_PEAK_RATIO * np.median(total)):
        return []
    return [f"Summed over the layers, the gain peaks at {frequencies[top]:.2f} Hz."]


@dataclass(frozen=True)
class _Axis:
    """The rows of the frequency stream that are drawn, and the spectrum above them."""

    shown: Array
    frequencies: Array
    spectrum: Array
    spectrum_name: str

    @classmethod
    def of(cls, model: Hooked, sample: Sample) -> "_Axis":
        frequencies = model.frequencies
        spectrum, name = _reference_spectrum(sample, frequencies)
        strong = frequencies[np.searchsorted(spectrum.cumsum(), _SHOWN_POWER * spectrum.sum())]
        # The row at 0 Hz carries the mean, which is no cycle, and would outshine the rest.
        shown = (frequencies > 0) & (frequencies <= max(_DEFAULT_TOP_HZ, 1.2 * strong))
        return cls(shown, frequencies[shown], spectrum[shown], name)

    @property
    def python(self) -> str:
        return f"table = table.iloc[:, {self.shown.argmax()}:{self.shown.nonzero()[0][-1] + 1}]"

    def figure(self, values: Array, title: str) -> Drawing:
        return plots.layers_figure(
            self.frequencies, values, title, self.spectrum, self.spectrum_name
        )


def gains(model: str, spec: SignalSpec) -> Shown:
    """The mean over each layer's heads; 1 is the largest in any layer."""
    seen = _run(model, spec)
    axis = _Axis.of(loaded(model), seen.sample)
    found = seen.streams["gain"].mean(2)[:, axis.shown]
    relative = found / found.max().clip(1e-9)
    python = lines(
        _setting_up(model, seen.sample),
        "hooks = model.layer_hooks('gain')",
        "_, cache = model.run_with_cache(x, y, x, names_filter=hooks)",
        "gains = [cache[hook][0].mean(1).tolist() for hook in hooks]",
        "table = pd.DataFrame(gains, columns=model.frequencies)",
        axis.python,
        pandas_map("(table / table.max(axis=None))"),
    )
    notes = _peak_notes(axis.frequencies, relative)
    return Shown(axis.figure(relative, "relative gain"), python, notes)


def frequency_stream(model: str, spec: SignalSpec) -> Shown:
    """A row is drawn as its distance from the row with the least gain; 1 is its layer's most."""
    seen = _run(model, spec)
    axis = _Axis.of(loaded(model), seen.sample)
    rows, total_gain = seen.streams["spectrum"], seen.streams["gain"].sum((0, 2))
    quiet = np.where(total_gain > 0, total_gain, np.inf).argmin()  # none is above the Nyquist rate
    distance = np.linalg.norm(rows - rows[:, [quiet]], axis=2)[:, axis.shown]
    python = lines(
        _setting_up(model, seen.sample),
        "table = interventions.read_stream(model, x, y).table()",
        "table = table.pivot(index='layer', columns='frequency', values='strength')",
        axis.python,
        pandas_map("table.div(table.max(axis=1), axis=0)"),
    )
    relative = distance / distance.max(1, keepdims=True).clip(1e-9)
    return Shown(axis.figure(relative, "relative strength"), python)


def query_weights(model: str, spec: SignalSpec, query: float) -> Shown:
    pfn, seen = loaded(model), _run(model, spec)
    sample = seen.sample
    if pfn.is_forecaster:  # it answers only at its steps
        query = float(seen.grid[np.abs(seen.grid - query).argmin()])
    truth = (sample.kernel, _told_noise(sample)) if sample.kernel else ()
    found = effective_weights(pfn, sample.x, sample.y, [query], *truth, controls=False)
    weights = {"PFN": found.weights[0]}
    notes = [f"The query is at x = {query:z.2f}."]
    if TRUE in found.references:
        weights["exact GP"] = found.references[TRUE][0]
        if all(own.any() for own in weights.values()):
            cosine = found.agreement()["cosine"].item()
            notes.append(f"Their cosine is {cosine:z.2f}; 1 is the same weights.")
    else:
        notes.append("No true kernel is known, so there is no GP to compare.")
    task = f"x, y, [{query}], kernel, noise_std={truth[1]}" if truth else f"x, y, [{query}]"
    python = lines(
        _setting_up(model, sample),
        sample.kernel_python if truth else None,
        f"weights = interventions.effective_weights(\n    model, {task}, controls=False\n)",
        showing("weights.plot()"),
    )
    title = "weight, ∂mean/∂y"
    drawn = plots.weights_figure(sample.x, weights, title, seen.grid, seen.fit.mean, query)
    return Shown(drawn, python, notes)


@torch.no_grad()
def attention(model: str, spec: SignalSpec, layer: int | None, head: int, query: float) -> Shown:
    pfn, sample, queries = loaded(model), build(spec), np.append(_GRID, query)
    pfn.require_interpolation("a query's attention")
    hook, head = pfn.hook_at("pattern", clamp_layer(pfn, layer)), _clamp_head(pfn, head)
    out, cache = pfn.run_with_cache(
        sample.x[None], sample.y[None], queries[None], names_filter=hook
    )
    mean = pfn.moments(out, sample.y)[0][0, :-1].cpu().numpy()
    pattern = pfn.query_attention(hook, cache[hook], len(sample.x), len(queries))
    weights = pattern[0, head, -1].cpu().numpy()
    python = lines(
        _setting_up(model, sample),
        f"hook = {hook!r}",
        f"_, cache = model.run_with_cache(x, y, [{query}], names_filter=hook)",
        f"weights = model.query_attention(hook, cache[hook], len(x), 1)[0, {head}, 0]",
        pandas_plot("pd.Series(weights.tolist(), index=x, name='weight')", kind="bar"),
    )
    title = "attention weight"
    drawn = plots.weights_figure(sample.x, {"attention": weights}, title, _GRID, mean, query)
    note = f"Head {head} of {hook}; its weights sum to {weights.sum():z.2f}."
    return Shown(drawn, python, [note], subject=f"{hook} head {head}")


def architecture(model: str, site: str, layer: int | None, head: int) -> Shown:
    pfn = loaded(model)
    sizes = len(pfn.layers), len(pfn.heads)
    place = clamp_layer(pfn, layer), _clamp_head(pfn, head)
    encoded = [own for own in "qkv" if own in pfn.sites and pfn.hook_at(own) in ENCODER_HOOKS]
    python = lines(model_line(model), "print(model.n_layers, model.n_heads, model.sites)")
    return Shown(plots.architecture_figure(*sizes, site, *place, pfn.sites, encoded), python)


def _pattern(model: Hooked, hook: str, pattern: Tensor, x: Array, head: int) -> tuple[Drawing, str]:
    """One head's figure, and the Python for its weights."""
    if model.rows(hook) in ("points", "queries"):
        weights = model.query_attention(hook, pattern, len(x), len(x))[0, head]
        drawn = plots.pattern_figure(x, x, weights.cpu().numpy(), ("context x", "query x"))
        return drawn, f"model.query_attention(hook, values, len(x), len(x))[0, {head}]"
    weights = pattern[0, head].reshape(-1, *pattern.shape[-2:])[-1]
    queries, keys = map(np.arange, weights.shape)
    drawn = plots.pattern_figure(keys, queries, weights.cpu().numpy(), ("row attended to", "row"))
    return drawn, f"values[0, {head}].reshape(-1, *values.shape[-2:])[-1]"


def _rows(
    model: Hooked, hook: str, values: Tensor, x: Array, head: int | None
) -> tuple[Drawing, str]:
    """The figure of an activation or of one head's share, and the Python for its values."""
    python = "values"
    if head is not None:
        axis = model.head_axis(hook, head)
        values, python = values.select(axis, head), f"values.select({axis}, {head})"
    table, places, title = _by_row(model, hook, values, x)
    channels = "head" if axis_of_heads(hook) and head is None else "channel"
    rows = "0, -len(x) :" if model.rows(hook) in _BY_POINT else "0"
    python += f"[{rows}].reshape({len(table)}, -1).T"
    return plots.activation_figure(places, table, title, channels), python


@torch.no_grad()
def activation(model: str, spec: SignalSpec, site: str, layer: int | None, head: int) -> Shown:
    pfn, sample = loaded(model), build(spec)
    hook = pfn.hook_at(site, clamp_layer(pfn, layer) if layers_with(pfn, site) else None)
    inputs = sample.x[None], sample.y[None], sample.x[None]
    values, note = pfn.run_with_cache(*inputs, names_filter=hook)[1][hook], hook
    if pfn.ignores_y(hook):
        note += ", which depends on x alone"
    is_by_head = axis_of_heads(hook) is not None and values.ndim > 3
    if is_by_head:
        head = _clamp_head(pfn, head)
        note = f"Head {head} of {note}"
    if hook.endswith(PATTERNS):
        drawn, matrix = _pattern(pfn, hook, values, sample.x, head)
    else:
        drawn, matrix = _rows(pfn, hook, values, sample.x, head if is_by_head else None)
    python = lines(
        _setting_up(model, sample),
        f"hook = {hook!r}",
        "_, cache = model.run_with_cache(x, y, x, names_filter=hook)",
        "values = cache[hook]",
        showing(f"workbench.plot({matrix})"),
    )
    return Shown(drawn, python, [f"{note}."], subject=hook)


@torch.no_grad()
def four_sites(model: str, spec: SignalSpec) -> Shown:
    pfn, sample = loaded(model), build(spec)
    hooks = {site_name(pfn, site): pfn.hook_at(site) for site in main_sites(pfn)}
    if any(pfn.rows(hook) not in _BY_POINT for hook in hooks.values()):
        raise MissingPart("This model has no Q, K, V and H with a row for each point.")
    inputs = sample.x[None], sample.y[None], sample.x[None]
    _, cache = pfn.run_with_cache(*inputs, names_filter=hooks.values())
    sites = {name: _by_row(pfn, hook, cache[hook], sample.x)[0] for name, hook in hooks.items()}
    python = lines(
        _setting_up(model, sample),
        f"hooks = {list(hooks.values())!r}",
        "_, cache = model.run_with_cache(x, y, x, names_filter=hooks)",
        "for hook in hooks:",
        "    rows = cache[hook][0, -len(x) :].flatten(1).cpu().numpy()",
        "    centred = rows - rows.mean(0)",
        "    " + showing("workbench.plot((centred / centred.std(0).clip(1e-9)).T)"),
    )
    return Shown(plots.four_sites_figure(sample.x, sites), python)


def _reading_tasks(model: Hooked) -> TaskSet:
    return _READING_TASKS.replace(spacing="even") if model.is_forecaster else _READING_TASKS


def _probed_hooks(model: Hooked) -> list[str]:
    """A model with a frequency stream keeps little of the frequency in H."""
    stream = model.layer_hooks("spectrum") if "spectrum" in model.sites else []
    return [model.hook_at("h"), *stream]


@memoised(16)
def _frequency_probe(model: str, progress: Progress) -> probes.Score:
    pfn = loaded(model)
    hooks = _probed_hooks(pfn)
    found = collect(pfn, _reading_tasks(pfn), hooks, progress=progress)
    return probes.evaluate(np.hstack([found[hook] for hook in hooks]), found.labels["frequency"])


def _mean_frequency(kernel: Stationary) -> float:
    edges = np.arange(0, _MAX_TRUE_HZ, 0.01)
    return float(np.average(edges[:-1] + 0.005, weights=spectral_density(kernel, edges)))


def probe_reading(model: str, spec: SignalSpec, progress: Progress) -> Shown:
    pfn, sample = loaded(model), build(spec)
    hooks, score = _probed_hooks(pfn), _frequency_probe(model, progress=progress)
    x, y, marks = sample.x[None], sample.y[None], {}
    python = lines(
        _setting_up(model, sample),
        rebuilding(_reading_tasks(pfn)).assigned("tasks"),
        f"hooks = {hooks!r}",
        "found = workbench.collect(model, tasks, hooks)",
        "features = np.hstack([found[hook] for hook in hooks])",
        "score = probes.evaluate(features, found.labels['frequency'])",
        "print(score)",
    )
    if score.low >= _MIN_PROBE_R2:
        pooled = read_columns(pfn, x, y, [(hook, "mean") for hook in hooks])
        features = np.hstack([pooled[hook, "mean"] for hook in hooks])
        marks["probe"] = float(score.probe.predict(features)[0])
        notes = [f"The probe reads {marks['probe']:z.2f} Hz."]
        python = lines(
            python,
            "_, cache = model.run_with_cache(x, y, x, names_filter=hooks)",
            "means = []",
            "for hook in hooks:",
            f"    {POOLED_LINE}",
            "    means.append(pooled)",
            "print(pd.DataFrame({'frequency': score.probe.predict(np.hstack(means))}))",
        )
    else:
        notes = ["The probe is too weak to give a reading."]
    if isinstance(sample.kernel, Stationary):
        marks["true mean"] = _mean_frequency(sample.kernel)
        notes.append(f"The true mean is {marks['true mean']:.2f} Hz.")
    notes.append(f"On held-out sums of sinusoids, the probe's R² is {score}.")
    power = periodogram(x, y, _READING_HZ)[0]
    drawn = plots.reading_figure(_READING_HZ, power, marks)
    python = lines(
        python,
        f"waves = np.exp(2j * np.pi * np.outer(np.linspace(0, 6, {len(_READING_HZ)}), x))",
        "power = np.abs(waves @ (y - y.mean()) / y.std() / len(y)) ** 2",
        pandas_plot(f"pd.Series(power, index=np.linspace(0, 6, {len(_READING_HZ)}), name='power')"),
    )
    return Shown(drawn, python, notes)
