"""A tone sweep: how much of a sinusoid a model carries into its forecast, at each frequency."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from probes.arrays import plain_array
from probes.results import Finding
from workbench.core.arrays import Array, as_finite
from workbench.core.errors import InputError, MissingPart, Setting
from workbench.core.statistics import mean_interval
from workbench.core.threads import one_thread
from workbench.interventions.losses import MODEL
from workbench.interventions.pairs import require_within_limits
from workbench.interventions.runs import on_twin
from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model
from workbench.models.twins import TWIN

_FREQUENCIES = np.arange(1, 32) / 64
"""In cycles a step. Every fourth repeats with each patch of 16 points."""
_NOISE_STD = 0.05
_KEPT = 0.5
_MAX_LISTED = 6


@dataclass(frozen=True, eq=False, repr=False)
class ToneSweep(Finding):
    """The amplitude that a forecast keeps of each tone: 1 if all, and 0 if none."""

    frequencies: Array
    """In cycles a step."""
    kept: dict[str, Array]
    """[frequency, phase], by source: the forecast's slope on the tone's own continuation."""
    strongest: Array
    """[frequency]: the frequency that the model's forecast has most of, which may be an alias."""
    patch_size: int = 1
    notes: tuple[str, ...] = ()

    def table(self) -> pd.DataFrame:
        """Columns source, frequency, period, amplitude, low, high and forecast_frequency."""
        rows = [
            (source, tone, 1 / tone, *mean_interval(own), found if source == MODEL else np.nan)
            for source, kept in self.kept.items()
            for tone, own, found in zip(self.frequencies, kept, self.strongest, strict=True)
        ]
        columns = ["source", "frequency", "period", "amplitude", "low", "high"]
        return pd.DataFrame(rows, columns=[*columns, "forecast_frequency"])

    @property
    def sentence(self) -> str:
        """The finding in words."""
        own = self.table().query("source == @MODEL")
        kept, lost = own[own["low"] > _KEPT], own[own["high"] < _KEPT]
        if kept.empty:
            return "The forecast clearly keeps half the amplitude of no tone."
        words = f"The forecast keeps over half the amplitude of {len(kept)} of {len(own)} tones"
        if lost.empty:
            return f"{words}."
        periods = ", ".join(f"{period:.3g}" for period in lost["period"][:_MAX_LISTED])
        more = f" and {len(lost) - _MAX_LISTED} more" if len(lost) > _MAX_LISTED else ""
        return f"{words}, and under half at periods of {periods}{more} steps."

    def plot(self) -> Any:
        from workbench.interventions import plots

        return plots.tones_figure(self.table(), self.patch_size, self.sentence)


def _strongest(forecasts: Array) -> Array:
    """From [frequency, phase, step]."""
    n_fft = 16 * forecasts.shape[-1]
    centred = forecasts - forecasts.mean(-1, keepdims=True)
    return (np.abs(np.fft.rfft(centred, n_fft)) ** 2).mean(1).argmax(1) / n_fft


@one_thread()
@torch.no_grad()
def tone_sweep(
    model: Model,
    frequencies: Any = None,
    *,
    n_context: int = 256,
    n_query: int = 32,
    n_phases: int = 4,
    seed: int = 0,
    controls: bool = True,
) -> ToneSweep:
    """Forecast `n_query` steps of a slightly noisy sinusoid at each frequency, in cycles a step.

    By default they are 1/64, 2/64 and so on below one half. The control is the twin.
    """
    model = as_model(model)
    tones = as_finite(_FREQUENCIES if frequencies is None else frequencies, "frequencies").ravel()
    if not len(tones) or tones.min() <= 0 or tones.max() >= 0.5:
        raise InputError(Setting("frequencies"), " must lie between 0 and 0.5 cycles a step.")
    if min(n_context, n_query, n_phases) < 2:
        raise InputError("n_context, n_query and n_phases must each be 2 or more.")
    require_within_limits(len(tones) * n_phases, max(n_context, n_query), "tones")
    if not (model.takes(1) and model.regresses):
        raise MissingPart("This model has no forecast of a series with one input.")
    if model.is_forecaster:
        n_query = min(n_query, len(model.forecast_points(np.arange(n_context))))
    rng, steps = np.random.default_rng(seed), np.arange(n_context + n_query)
    phases = (np.arange(n_phases) + rng.random((len(tones), 1))) / n_phases
    waves = np.sin(2 * np.pi * (tones[:, None, None] * steps + phases[..., None]))
    past, future = np.split(waves, [n_context], axis=2)
    y = (past + _NOISE_STD * rng.standard_normal(past.shape)).reshape(-1, n_context)
    low, high = model.domain or (-1, 1)
    x, x_query = np.split(low + (high - low) * steps / (n_context - 1), [n_context])

    def forecasts(network: Hooked) -> Array:
        return plain_array(network.predict(x, y, x_query).mean).reshape(future.shape)

    own = forecasts(model)
    twin, notes = on_twin(model, forecasts, controls)
    found = {MODEL: own} | ({} if twin is None else {TWIN: twin})
    kept = {name: (mean * future).sum(2) / (future**2).sum(2) for name, mean in found.items()}
    return ToneSweep(tones, kept, _strongest(own), model.patch_size, notes)
