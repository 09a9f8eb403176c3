"""Erase frequency or steer along it, and see what the prediction and the decoded kernel do."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import probes
from probes.pooling import pool
from probes.results import Result
from workbench.core.arrays import Array
from workbench.core.errors import MissingPart
from workbench.decoders.base import PFN_LOCK
from workbench.decoders.decoding import decode
from workbench.decoders.loading import as_decoder
from workbench.interventions.directions import Hook, erasure, steering
from workbench.kernels import bank
from workbench.kernels.spectra import density, periodogram
from workbench.models.activations.collection import collect, read_columns
from workbench.models.activations.identity import is_edited
from workbench.models.checkpoints import fingerprint
from workbench.models.hooked import Hooked
from workbench.models.named_hooks import run_until
from workbench.tasks import TaskSet

_FREQUENCY_TASKS = TaskSet(prior="frequency", n_tasks=600, n_context=100, seed=11)
_X = np.linspace(-1, 1, 100)
_N_AHEAD = 15
_X_QUERY = np.append(_X, _X[-1] + (_X[1] - _X[0]) * np.arange(1, _N_AHEAD + 1))
"""The context's own points, which the probe reads, and then some beyond them."""
_INSIDE = slice(len(_X))
_SEARCH_HZ = np.arange(0.2, 7, 0.01)


@dataclass(frozen=True)
class Outcome:
    """One signal through the model, edited or not."""

    x: Array
    y: Array
    x_query: Array
    mean: Array
    probe_hz: float
    """What a ridge probe on the last layer's H reads."""
    prediction_hz: float
    """The strongest frequency in the prediction over the context's range."""
    spectrum: pd.DataFrame | None
    """Columns frequency and density; None if no density decoder reads this model."""

    @property
    def decoded_hz(self) -> float:
        if self.spectrum is None:
            return np.nan
        return float(self.spectrum["frequency"][self.spectrum["density"].idxmax()])


@dataclass(frozen=True, eq=False)
class Steered(Result):
    """One signal through the model, as it is and edited."""

    before: Outcome
    after: Outcome

    def table(self) -> pd.DataFrame:
        """Columns series, x and y: the context, and the predicted mean of each run."""
        series = {
            "context": (self.before.x, self.before.y),
            "as it is": (self.before.x_query, self.before.mean),
            "edited": (self.after.x_query, self.after.mean),
        }
        parts = [pd.DataFrame({"series": name, "x": x, "y": y}) for name, (x, y) in series.items()]
        return pd.concat(parts, ignore_index=True)

    def plot(self) -> Any:
        from workbench.interventions import plots

        return plots.steered_prediction_figure(self.table())

    def plot_spectrum(self) -> Any:
        """The spectrum that the density decoder reads from each run."""
        from workbench.interventions import plots

        if self.before.spectrum is None or self.after.spectrum is None:
            raise MissingPart("The density decoder reads dva alone; choose that model to see this.")
        return plots.steered_spectrum_figure(self.before.spectrum, self.after.spectrum)


class FrequencyEditor:
    """Holds the frequency direction and probe for one layer's H."""

    def __init__(self, model: Hooked, layer: int = -1) -> None:
        model.require_interpolation("steering")
        shipped = as_decoder("density", str(model.device))
        is_its_model = shipped.cfg.model_hash == fingerprint(model) and not is_edited(model)
        self.decoder = shipped if is_its_model else None
        # The decoder must read the very module that carries the hook.
        self.model: Hooked = shipped.model if self.decoder else model
        self.hook_name = model.hook_at("h", layer)
        with PFN_LOCK:
            layers = model.layer_hooks("h")
            found = collect(self.model, _FREQUENCY_TASKS, layers)
        self.pooled, self.frequency = np.array(found[self.hook_name]), found.labels["frequency"]
        self.probe = probes.RidgeProbe(1.0).fit(found[layers[-1]], self.frequency)

    @cached_property
    def _erasure(self) -> Hook:
        return erasure(self.hook_name, self.pooled, self.frequency)

    def steering(self, hertz: float) -> Hook:
        return steering(self.hook_name, self.pooled, self.frequency, hertz)

    def own_steering(self, target_hz: float) -> Hook:
        """Move the whole stream, point by point, to where a sinusoid at `target_hz` takes it."""
        y = np.sin(2 * np.pi * target_hz * _X)
        name = self.hook_name.replace("hook_h", "hook_resid_post")
        with PFN_LOCK:
            whole = run_until(self.model, name, _X, y, _X_QUERY)
        # The decoder's pass has no queries beyond the context.
        streams = {stream.shape: stream for stream in (whole, whole[:, :-_N_AHEAD])}
        return name, lambda activation, hook: streams[activation.shape]

    def erasure(self) -> Hook:
        return self._erasure

    def _pooled(self, name: str, h: Tensor) -> Array:
        """As the probe was trained: over the context's own points, not those beyond."""
        rows = self.model.probed_rows(name, h, len(_X_QUERY))
        if rows.shape[1] == len(_X_QUERY):
            rows = rows[:, _INSIDE]
        values = rows.float().cpu().numpy()
        return pool(values, "mean") if values.ndim > 2 else values

    @torch.no_grad()
    def run(self, frequency: float, hooks: list[Hook], phase: float = 0.0) -> Outcome:
        y = np.sin(2 * np.pi * frequency * _X + phase)
        last_h = self.model.hook_name("h")
        with PFN_LOCK, self.model.hooks(list(hooks)):
            out, cache = self.model.run_with_cache(_X, y, _X_QUERY, names_filter=last_h)
            mean = self.model.moments(out, y)[0][0].double().cpu().numpy()
            kernel = decode(_X, y, decoder=self.decoder) if self.decoder else None
        spectrum = None
        if kernel:
            levels = density(kernel.spectrum, bank.EDGES)
            spectrum = pd.DataFrame({"frequency": bank.FREQUENCIES, "density": levels})
        probe_hz = self.probe.predict(self._pooled(last_h, cache[last_h]))[0]
        power = periodogram(_X[None], mean[None, _INSIDE], _SEARCH_HZ)
        prediction_hz = _SEARCH_HZ[power.argmax()]
        return Outcome(_X, y, _X_QUERY, mean, float(probe_hz), float(prediction_hz), spectrum)

    def effects(self, hook: Hook, n_tasks: int = 30, seed: int = 0) -> pd.DataFrame:
        """A line for each random sinusoid: how far the edit moved each reading and the mean."""
        rng, lines = np.random.default_rng(seed), []
        for frequency, phase in rng.uniform([1.0, 0], [4.0, 2 * np.pi], (n_tasks, 2)):
            before, after = (self.run(frequency, hooks, phase) for hooks in ([], [hook]))
            names = ("probe_hz", "prediction_hz", "decoded_hz")
            moved = {name: getattr(after, name) - getattr(before, name) for name in names}
            change = (after.mean - before.mean)[_INSIDE]
            lines.append({**moved, "prediction_rms": np.sqrt(np.mean(change**2))})
        return pd.DataFrame(lines)

    def probe_after(self, hooks: list[Hook], n_tasks: int = 600) -> probes.Score:
        """A new ridge probe for frequency at this layer, on fresh tasks."""
        batch = _FREQUENCY_TASKS.replace(seed=12).batch(0, n_tasks)
        column = (self.hook_name, "mean")
        with PFN_LOCK, self.model.hooks(list(hooks)):
            pooled = read_columns(self.model, batch.x, batch.y, [column])[column]
        return probes.evaluate(pooled, batch.params["frequency"])
