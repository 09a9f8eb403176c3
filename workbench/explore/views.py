"""Views of one signal inside a model. `model` is a shipped name or a folder."""

import numpy as np
import plotly.graph_objects as go
import torch

import probes
from workbench.activations.collection import collect, read_columns
from workbench.activations.sites import HEAD_AXIS, hook_at
from workbench.decoders.decoding import decode
from workbench.explore import plots as figures
from workbench.explore.signals import Sample, SignalSpec, build
from workbench.gp.exact import Prediction, posterior
from workbench.gp.spectra import periodogram
from workbench.models.pfn.model import HookedPFN
from workbench.models.pool import borrow
from workbench.plotting.data import with_note
from workbench.priors import TaskSet
from workbench.support.arrays import Array
from workbench.support.memo import memoised
from workbench.support.progress import Progress, silent

_GRID = np.linspace(-1.1, 1.5, 105)
_READING_TASKS = TaskSet(
    prior="mean-frequency",
    n_tasks=1200,
    n_context=(24, 50, 200),
    spacing="mixed",
    batch_size=10,
    tasks_per_grid=10,
)


def clamp_layer(model: HookedPFN, layer: int | None) -> int | None:
    """Two models of different depths share one layer control."""
    return None if layer is None else min(layer, model.cfg.n_layers - 1)


def _levels(sample: Sample) -> Array:
    margin = 0.35 * np.ptp(sample.y) + 1e-3
    return np.linspace(sample.y.min() - margin, sample.y.max() + margin, 90)


def pfn_density(model: str, spec: SignalSpec) -> go.Figure:
    sample = build(spec)
    levels = _levels(sample)
    with borrow(model) as pfn, torch.no_grad():
        out = pfn(sample.x, sample.y, _GRID)
        mean = pfn.moments(out, sample.y)[0][0].cpu().numpy()
        targets = np.tile(levels[:, None], len(_GRID))
        nll = pfn.nll(out.expand(len(levels), -1, -1), sample.y, targets).cpu().numpy()
    return figures.density_figure(sample.x, sample.y, _GRID, levels, np.exp(nll.min(0) - nll), mean)


def gp_density(spec: SignalSpec) -> go.Figure:
    sample = build(spec)
    fit: Prediction
    if sample.kernel:
        fit = posterior(sample.kernel, sample.x, sample.y, _GRID, max(sample.noise_std, 0.01))
    else:
        fit = decode(sample.x, sample.y).predict(sample.x, sample.y, _GRID)
    levels = _levels(sample)
    nll = fit.nll(levels[:, None])
    drawn = figures.density_figure(
        sample.x, sample.y, _GRID, levels, np.exp(nll.min(0) - nll), fit.mean
    )
    return with_note(
        drawn, "" if sample.kernel else "No true kernel is known, so this is the decoded one."
    )


def four_sites(model: str, spec: SignalSpec) -> go.Figure:
    sample = build(spec)
    with borrow(model) as pfn:
        _, cache = pfn.run_with_cache(sample.x, sample.y, sample.x, names_filter=list("qkvh"))
    return figures.four_sites_figure(
        sample.x, {site.upper(): cache[site][0].cpu().numpy() for site in "qkvh"}
    )


def architecture(model: str, site: str, layer: int | None, head: int) -> go.Figure:
    with borrow(model) as pfn:
        n_heads, place = pfn.cfg.n_heads, clamp_layer(pfn, layer)
        return figures.architecture_figure(
            pfn.cfg.n_layers, n_heads, site, place, min(head, n_heads - 1)
        )


def activation(model: str, spec: SignalSpec, site: str, layer: int | None, head: int) -> go.Figure:
    sample = build(spec)
    with borrow(model) as pfn:
        hook, head = hook_at(pfn, site, clamp_layer(pfn, layer)), min(head, pfn.cfg.n_heads - 1)
        values = pfn.run_with_cache(sample.x, sample.y, sample.x, names_filter=hook)[1][hook]
        note = hook + ", which depends on x alone" * pfn.ignores_y(hook)
    if values.ndim == 4:
        values, note = values.select(HEAD_AXIS[site], head), f"Head {head} of {note}"
    drawn = figures.activation_figure(
        sample.x, values[0, -len(sample.x) :].cpu().numpy(), site == "pattern"
    )
    return with_note(drawn, note + ".")


def attention(
    model: str, spec: SignalSpec, layer: int | None, head: int, query: float
) -> go.Figure:
    sample = build(spec)
    with borrow(model) as pfn:
        hook, head = (
            hook_at(pfn, "pattern", clamp_layer(pfn, layer)),
            min(head, pfn.cfg.n_heads - 1),
        )
        out, cache = pfn.run_with_cache(
            sample.x, sample.y, np.append(_GRID, query), names_filter=hook
        )
        mean = pfn.moments(out, sample.y)[0][0, :-1].cpu().numpy()
    weights = cache[hook][0, head, -1].cpu().numpy()
    drawn = figures.attention_figure(sample.x, weights, _GRID, mean, query)
    return with_note(drawn, f"Head {head} of {hook}; its weights sum to {weights.sum():.2f}.")


@memoised(16)
def _frequency_probe(model: str, progress: Progress) -> probes.Score:
    with borrow(model) as pfn:
        found = collect(pfn, _READING_TASKS, "h", progress=progress)
    return probes.evaluate(found["h"], found.labels["frequency"])


def probe_reading(model: str, spec: SignalSpec, progress: Progress = silent) -> go.Figure:
    sample, score = build(spec), _frequency_probe(model, progress=progress)
    x, y, frequencies = sample.x[None], sample.y[None], np.linspace(0, 6, 121)
    with borrow(model) as pfn:
        (pooled,) = read_columns(pfn, x, y, [(pfn.hook_name("h"), "mean")]).values()
    drawn = figures.reading_figure(
        frequencies, periodogram(x, y, frequencies)[0], score.probe.predict(pooled)[0]
    )
    return with_note(drawn, f"On held-out sums of sinusoids, its R² is {score}.")
