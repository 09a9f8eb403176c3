"""Views of interventions. `model` is any name that `load` takes."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from workbench import interventions
from workbench.explore.views import clamp_layer
from workbench.interventions import plots as figures
from workbench.interventions.editing import FrequencyEditor, Outcome
from workbench.interventions.subspaces import subspace_study
from workbench.models.pool import borrow, own_copy
from workbench.plotting.data import with_note
from workbench.support.errors import MissingPart
from workbench.support.memo import memoised
from workbench.support.progress import Progress, silent

_N_PAIRS, _N_CONTEXT = 16, 64
_N_LENS_TASKS = 32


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
        f"The probe reads {before.probe_hz:.2f} → {after.probe_hz:.2f} Hz; the prediction "
        f"oscillates at {before.prediction_hz:.2f} → {after.prediction_hz:.2f} Hz."
    )
    return with_note(figures.steered_prediction_figure(before, after), note)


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
    if before.spectrum is None or after.spectrum is None:
        raise MissingPart("The density decoder reads dva alone; choose that model to see this.")
    note = f"The decoded peak is at {before.decoded_hz:.2f} → {after.decoded_hz:.2f} Hz."
    return with_note(figures.steered_spectrum_figure(before.spectrum, after.spectrum), note)


@memoised(128)
def _map(
    analysis: Callable[..., pd.DataFrame], model: str, task: str, setting: str, progress: Progress
) -> pd.DataFrame:
    with borrow(model) as pfn:
        pairs = interventions.make_pairs(task, _N_PAIRS, _N_CONTEXT)
        return analysis(pfn, pairs, setting, progress)


def patching(model: str, task: str, site: str, progress: Progress = silent) -> go.Figure:
    table = _map(interventions.patching_map, model, task, site, progress=progress)
    return figures.head_map_figure(table, "effect", "effect")


def ablation(model: str, task: str, kind: str, progress: Progress = silent) -> go.Figure:
    table = _map(interventions.ablation_map, model, task, kind, progress=progress)
    return figures.head_map_figure(table, "mse_rise", "rise in MSE")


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
    return with_note(figures.responses_figure(found), note)


def lens(model: str, progress: Progress = silent) -> go.Figure:
    return figures.lens_figure(_of_model(interventions.layer_lens, model, _N_LENS_TASKS))
