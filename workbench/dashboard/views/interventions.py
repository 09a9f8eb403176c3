"""Views of interventions. `model` is any name that `load` takes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench import interventions
from workbench.core.arrays import Array
from workbench.core.memo import memoised
from workbench.core.plotting.data import with_note, with_table
from workbench.core.plotting.theme import axis, figure, heatmap
from workbench.core.progress import Progress, silent
from workbench.dashboard.views.explore import clamp_layer
from workbench.interventions import plots as figures
from workbench.interventions.editing import FrequencyEditor, Outcome, Steered
from workbench.interventions.pairs import Pairs, usual_metric
from workbench.interventions.subspaces import subspace_study
from workbench.kernels.spectra import periodogram
from workbench.models.hooked import Hooked
from workbench.models.pool import borrow, own_copy

_N_PAIRS, _N_CONTEXT, _N_QUERY = 16, 64, 24
_N_LENS_TASKS = 32
_SEARCH_HZ = np.arange(0.05, 12, 0.05)
_FIT_OFFSETS_HZ = np.arange(-0.3, 0.3, 0.01)
_FLAT = 0.1
"""The amplitude, where the signal's is 1, below which a prediction is called flat."""
_ONE_FREQUENCY = 0.6
"""The share of the variance that one sinusoid must explain for a prediction to be called one."""
_MIN_CYCLES = 0.9
_PROBED_HZ = (0.5, 5.0)
_ROUNDING = 1e-4


@memoised(16)
def _editor(model: str, layer: int) -> FrequencyEditor:
    pfn = own_copy(model)
    return FrequencyEditor(pfn, min(layer, pfn.layers[-1]))


@memoised(8)
def _outcome(
    model: str, layer: int, frequency: float, steer: float, along: str, erase: bool
) -> Outcome:
    editor = _editor(model, layer)
    hooks = [editor.erasure()] if erase else []
    if steer:
        hooks.append(
            editor.own_steering(frequency + steer) if along == "own" else editor.steering(steer)
        )
    return editor.run(frequency, hooks)


def _before_and_after(
    model: str, layer: int, frequency: float, steer: float, along: str, erase: bool
) -> tuple[Outcome, Outcome]:
    before = _outcome(model, layer, frequency, 0, along, False)
    return before, _outcome(model, layer, frequency, steer, along, erase)


def _shape(outcome: Outcome) -> str:
    """What the prediction does over the context's range."""
    inside = outcome.x_query <= outcome.x[-1]
    x, mean = outcome.x_query[inside], outcome.mean[inside]
    amplitude = np.sqrt(2) * mean.std()
    if amplitude < _FLAT:
        return f"is flat (amplitude {amplitude:.2f})"
    near = _SEARCH_HZ[periodogram(x[None], mean[None], _SEARCH_HZ).argmax()]
    # With few cycles the periodogram's peak is biased, so a sinusoid is fitted around it.
    candidates = (near + _FIT_OFFSETS_HZ).clip(_SEARCH_HZ[0])
    shares = _explained(x, mean, candidates)
    if shares.max() < _ONE_FREQUENCY:
        return f"has no one frequency (amplitude {amplitude:.2f})"
    frequency = candidates[np.argmax(shares)]
    if frequency * np.ptp(x) < _MIN_CYCLES:
        return "makes less than a cycle"
    return f"oscillates at {frequency:.2f} Hz (amplitude {amplitude:.2f})"


def _explained(x: Array, y: Array, frequencies: Array) -> Array:
    """The share of y's variance that a sinusoid of each frequency, and a constant, explain."""
    angles = 2 * np.pi * np.outer(frequencies, x)
    waves = np.stack([np.cos(angles), np.sin(angles), np.ones_like(angles)], axis=2)
    amplitudes = np.linalg.solve(waves.mT @ waves, waves.mT @ y[:, None])
    return 1 - (y - (waves @ amplitudes)[..., 0]).var(1) / y.var()


def _caveat(target: float, along: str) -> str:
    if target < -_ROUNDING and along == "own":
        return f" A sinusoid at {target:.2f} Hz is one at {-target:.2f} Hz, upside down."
    if not _PROBED_HZ[0] - _ROUNDING <= target <= _PROBED_HZ[1] + _ROUNDING:
        return " The probe has seen only {:g} to {:g} Hz.".format(*_PROBED_HZ)
    return ""


def steered_prediction(
    model: str,
    layer: int,
    frequency: float,
    steer: float,
    along: str,
    erase: bool,
    progress: Progress = silent,
) -> go.Figure:
    before, after = _before_and_after(model, layer, frequency, steer, along, erase)
    note = (
        f"As it is, the prediction {_shape(before)}; edited, it {_shape(after)}. "
        f"The probe reads {before.probe_hz:.2f} → {after.probe_hz:.2f} Hz."
        f"{_caveat(frequency + steer, along)}"
    )
    return with_note(Steered(before, after).plot(), note)


def steered_spectrum(
    model: str,
    layer: int,
    frequency: float,
    steer: float,
    along: str,
    erase: bool,
    progress: Progress = silent,
) -> go.Figure:
    before, after = _before_and_after(model, layer, frequency, steer, along, erase)
    drawn = Steered(before, after).plot_spectrum()
    note = f"The decoded peak is at {before.decoded_hz:.2f} → {after.decoded_hz:.2f} Hz."
    return with_note(drawn, note)


def _pairs(model: Hooked, task: str, vary: str | None) -> Pairs:
    if not vary:
        return interventions.make_pairs(task, _N_PAIRS, _N_CONTEXT)
    n_query = _N_QUERY
    if model.is_forecaster:  # half the queries lie ahead, and must be within its horizon
        n_query = min(n_query, 2 * len(model.forecast_points(np.linspace(-1, 1, _N_CONTEXT))))
    return interventions.make_pairs(None, _N_PAIRS, _N_CONTEXT, vary=vary, n_query=n_query)


@memoised(128)
def _map(
    analysis: Callable[..., pd.DataFrame],
    model: str,
    task: str,
    vary: str | None,
    setting: str,
    progress: Progress,
    **options: Any,
) -> pd.DataFrame:
    with borrow(model) as pfn:
        return analysis(pfn, _pairs(pfn, task, vary), setting, progress, **options)


def _controls_in(table: pd.DataFrame) -> dict[str, str]:
    return {key: name for key, name in figures.CONTROL_NAMES.items() if key in table}


def _beside_controls(table: pd.DataFrame, column: str, title: str) -> go.Figure:
    """A map of heads, and its controls' maps on the same scale."""
    alone = figures.head_map_figure(table, column, title)
    controls = _controls_in(table)
    if table["head"].isna().all() or not controls:
        return alone
    panels = {column: "model", **controls}
    reach = max(alone.data[0].zmax, table[list(panels)].abs().max().max())
    traces = []
    axes: dict[str, Any] = {}
    for index, (key, name) in enumerate(panels.items()):
        suffix = str(index + 1) if index else ""
        grid = table.pivot(index="layer", columns="head", values=key)
        scale = {"zmin": -reach, "zmax": reach, "showscale": not index}
        traces.append(heatmap(grid, title, True, xaxis=f"x{suffix}", **scale))
        domain = [index / len(panels), (index + 0.93) / len(panels)]
        axes[f"xaxis{suffix}"] = axis(f"head<br>{name}", domain=domain, tickangle=0)
    return with_table(figure(traces, axes.pop("xaxis"), axis("layer", dtick=1), **axes), table)


def _largest(table: pd.DataFrame, column: str) -> str:
    top = table.loc[table[column].abs().idxmax()]
    head = "" if pd.isna(top["head"]) else f", head {top['head']:.0f}"
    controls = [f"{name} {table[key].abs().max():.2g}" for key, name in _controls_in(table).items()]
    beside = f"; the largest in size of the controls: {', '.join(controls)}" if controls else ""
    return f"The largest is {top[column]:.2g}, in layer {top['layer']:.0f}{head}{beside}."


def patching(
    model: str,
    task: str,
    site: str,
    progress: Progress = silent,
    vary: str | None = None,
    metric: str | None = None,
    against: str = "donor",
    reverse: bool = False,
    controls: bool = False,
) -> go.Figure:
    """Pairs differ in `vary` alone, or are unrelated signals of `task`. Without a `metric`, it is
    the one that `vary` moves most.
    """
    if vary and not metric:
        metric = usual_metric(vary)
    options = {"metric": metric, "reverse": reverse, "controls": controls}
    options["against"] = against if vary else "donor"
    analysis, task = interventions.patching_map, "" if vary else task
    table = _map(analysis, model, task, vary, site, progress=progress, **options)
    with borrow(model) as pfn:
        is_blind = all(map(pfn.ignores_y, pfn.layer_hooks(site)))
    note = _largest(table, "effect")
    if table["effect"].abs().max() < _ROUNDING:
        why = ": this site depends on x alone, which the pairs share" if is_blind else ""
        note = f"No effect beyond rounding error{why}."
    title = f"effect on {metric or 'mean'}"
    return with_note(_beside_controls(table, "effect", title), f"Each layer's own {site}. {note}")


def ablation(
    model: str, task: str, kind: str, progress: Progress = silent, controls: bool = False
) -> go.Figure:
    analysis = interventions.ablation_map
    table = _map(analysis, model, task, None, kind, progress=progress, controls=controls)
    drawn = _beside_controls(table, "mse_rise", "rise in MSE")
    return with_note(drawn, _largest(table, "mse_rise"))


@memoised(64)
def _subspaces(
    model: str, task: str, layer: int, learned: bool, progress: Progress
) -> pd.DataFrame:
    sizes: Any = {"n_fit": 128, "n_test": _N_PAIRS, "n_context": _N_CONTEXT, "seed": 0}
    with borrow(model) as pfn:
        place = clamp_layer(pfn, layer)
        return subspace_study(pfn, task, place, learned=learned, progress=progress, **sizes)


def subspaces(
    model: str, task: str, layer: int, learned: bool, progress: Progress = silent
) -> go.Figure:
    return figures.subspace_figure(_subspaces(model, task, layer, learned, progress=progress))


@memoised(32)
def _of_model(analysis: Callable[..., Any], model: str, *settings: Any) -> Any:
    with borrow(model) as pfn:
        return analysis(pfn, *settings)


def head_responses(model: str, progress: Progress = silent) -> go.Figure:
    found = _of_model(interventions.frequency_responses, model)
    kinds = found.table()["kind"]
    note = f"{(kinds == 'band-pass').sum()} of {len(kinds)} heads have a pass band above 0 Hz."
    return with_note(found.plot(), note)


def lens(model: str, progress: Progress = silent) -> go.Figure:
    return figures.lens_figure(_of_model(interventions.layer_lens, model, _N_LENS_TASKS))
