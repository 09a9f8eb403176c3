"""Editing the kernel that a spectral PFN inferred: mute, boost or move a band of its stream.

An edit holds the rest of the stream, and every layer's values V, as they were. Left free, later
layers would take a muted tone for something still to be explained, and bend the others to fit it.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probes.arrays import plain_array
from probes.results import Result
from workbench.core.arrays import Array, as_finite
from workbench.core.errors import InputError
from workbench.core.threads import one_thread
from workbench.core.words import counted
from workbench.interventions.places import rows_in_band
from workbench.interventions.runs import Hook
from workbench.kernels.spectra import interpolation
from workbench.models.registry import Model, as_model

_VALUE_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class Stream(Result):
    """The frequency stream of a run, at every layer. An edit returns a changed copy."""

    frequencies: Array
    """In Hz, [n_frequencies]."""
    rows: Tensor
    """[layer, batch, n_frequencies, d_spectrum]"""
    quiet: Tensor
    """[layer, batch, 1, d_spectrum]: the row that had the least gain, which means "no signal"."""
    values: Tensor
    """[layer, batch, n_context, head, 1]"""
    spectrum_hooks: list[str]
    value_hooks: list[str]

    def mute(self, low: float, high: float) -> "Stream":
        """No signal between these frequencies, in Hz. On [-1, 1], a tone is about 1 Hz wide."""
        return self.boost(low, high, 0.0)

    def boost(self, low: float, high: float, factor: float = 2.0) -> "Stream":
        """The band's rows, `factor` times as far from the quiet row."""
        if not 0 <= factor < np.inf:
            raise InputError(f"factor must be zero or more, not {factor}.")
        boosted = self.quiet + factor * (self.rows - self.quiet)
        return replace(self, rows=torch.where(self._band(low, high), boosted, self.rows))

    def move(self, low: float, high: float, by: float) -> "Stream":
        """The band's rows, `by` Hz higher; where they were is muted."""
        muted = self.mute(low, high)
        sources = self.frequencies - as_finite(by, "by")
        if round(max(low, 0) + by, 6) < 0:
            raise InputError(
                f"A band from {low:g} Hz cannot move by {by:g} Hz: no frequency lies below 0 Hz."
            )
        shifted = self.rows.new_tensor(interpolation(sources, self.frequencies)) @ self.rows
        return replace(self, rows=torch.where(self._band(low + by, high + by), shifted, muted.rows))

    def hooks(self) -> list[Hook]:
        """For `with model.hooks(...)`, on the task that this stream was read from."""
        held = [partial(_impose, values) for values in self.values]
        held[0] = partial(_require_same_task, self.values[0])  # the first layer's V is y itself
        return [*zip(self.value_hooks, held, strict=True), *self.donor_hooks()]

    def donor_hooks(self) -> list[Hook]:
        """Give another task this stream. Its values stay its own, and so do its phases."""
        layers = zip(self.spectrum_hooks, self.rows, strict=True)
        return [(name, partial(_impose, rows)) for name, rows in layers]

    def table(self) -> pd.DataFrame:
        """Each row's `strength`: its distance from the quiet row, averaged over tasks."""
        strength = plain_array((self.rows - self.quiet).norm(dim=3).mean(1))
        layer, row = np.indices(strength.shape).reshape(2, -1)
        columns = {"frequency": self.frequencies[row], "strength": strength.ravel()}
        return pd.DataFrame({"layer": layer, **columns})

    def plot(self) -> Any:
        from workbench.interventions import plots

        return plots.stream_figure(self.table())

    def _band(self, low: float, high: float) -> Tensor:
        inside = rows_in_band(self.frequencies, low, high)
        if not inside.any():
            raise InputError(
                f"No row of the stream lies from {low:g} to {high:g} Hz. "
                f"Its rows run from 0 to {self.frequencies[-1]:g} Hz, "
                f"up to {np.diff(self.frequencies).max():.2g} Hz apart."
            )
        return torch.as_tensor(inside, device=self.rows.device)[:, None]

    def __repr__(self) -> str:
        layers, tasks, rows, _ = self.rows.shape
        return f"Stream({layers} layers, {counted(tasks, 'task')}, {rows} frequencies)"


def _require_same_task(values: Tensor, activation: Tensor, hook: Any) -> Tensor:
    is_same = values.shape == activation.shape and torch.allclose(
        values.to(activation), activation, atol=_VALUE_TOLERANCE
    )
    if not is_same:
        raise InputError("This stream was read from another y or model; use its donor_hooks().")
    return activation


def _impose(rows: Tensor, activation: Tensor, hook: Any) -> Tensor:
    if len(rows) not in (1, len(activation)) or rows.shape[1:] != activation.shape[1:]:
        raise InputError(
            f"This stream is {list(rows.shape)}, and the run's is {list(activation.shape)}. "
            "Read it from the same model, for one task or for as many as the run has."
        )
    return rows.to(activation).expand_as(activation).clone()


@one_thread()
@torch.no_grad()
def read_stream(model: Model, x: Any, y: Any) -> Stream:
    """The frequency stream that `model` infers from one task, or from a batch."""
    pfn = as_model(model)
    frequencies = pfn.frequencies
    spectra, gains, values = (pfn.layer_hooks(site) for site in ("spectrum", "gain", "v"))
    x_query = x if pfn.is_forecaster else [0.0]
    _, cache = pfn.run_with_cache(x, y, x_query, names_filter=spectra + gains + values)

    def by_layer(names: list[str]) -> Tensor:
        return torch.stack([cache[name] for name in names])

    rows = by_layer(spectra)
    total_gain = by_layer(gains).sum((0, 3))
    total_gain[total_gain == 0] = torch.inf  # a row above the Nyquist frequency says nothing
    quiet = rows.take_along_dim(total_gain.argmin(1)[None, :, None, None], dim=2)
    return Stream(frequencies, rows, quiet, by_layer(values), spectra, values)
