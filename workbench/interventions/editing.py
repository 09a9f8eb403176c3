"""Erase frequency or steer along it, and see what the prediction and the decoded kernel do."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import probes
from probes.results import Finding
from workbench.core.arrays import Array, as_finite
from workbench.core.errors import InputError, MissingPart, unknown
from workbench.core.memo import memoised
from workbench.core.threads import one_thread
from workbench.decoders.loading import as_decoder
from workbench.interventions.erasing import erasure, steering
from workbench.interventions.runs import Hook
from workbench.kernels import bank
from workbench.kernels.spectra import density, periodogram
from workbench.models.activations.collection import collect, read_columns
from workbench.models.checkpoints import fingerprint
from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model, loaded
from workbench.tasks import TaskSet
from workbench.tasks.priors.sinusoids import PROBE_BAND

ROUTES = ("probe", "own")
_FREQUENCY_TASKS = TaskSet(prior="frequency", n_tasks=600, n_context=100, seed=11)
_X = np.linspace(-1, 1, 100)
_N_AHEAD = 15
_X_QUERY = np.append(_X, _X[-1] + (_X[1] - _X[0]) * np.arange(1, _N_AHEAD + 1))
"""The context's own points, and then some beyond them."""
_INSIDE = slice(len(_X))
_SEARCH_HZ = np.arange(0.05, 12, 0.05)
_FIT_OFFSETS_HZ = np.arange(-0.3, 0.3, 0.01)
_FLAT = 0.1
"""The amplitude, where the signal's is 1, below which a prediction is called flat."""
_ONE_FREQUENCY = 0.6
"""The share of the variance that one sinusoid must explain for a prediction to be called one."""
_MIN_CYCLES = 0.9
_MIN_PROBE_R2 = 0.98
"""Below this, a probe is off by more than the smaller steps that are steered."""


def _best_sinusoid(y: Array) -> tuple[float, float]:
    """Its frequency, and the share of the variance that it and a constant explain."""
    # With few cycles the periodogram's peak is biased, so sinusoids are fitted around it.
    near = _SEARCH_HZ[periodogram(_X[None], y[None], _SEARCH_HZ).argmax()]
    candidates = (near + _FIT_OFFSETS_HZ).clip(_SEARCH_HZ[0])
    angles = 2 * np.pi * np.outer(candidates, _X)
    waves = np.stack([np.cos(angles), np.sin(angles), np.ones_like(angles)], axis=2)
    amplitudes = np.linalg.solve(waves.mT @ waves, waves.mT @ y[:, None])
    missed = (y - (waves @ amplitudes)[..., 0]).var(1)
    return float(candidates[missed.argmin()]), float(1 - missed.min() / (y.var() or 1))


@dataclass(frozen=True)
class Outcome:
    """One signal through the model, edited or not."""

    x: Array
    y: Array
    x_query: Array
    mean: Array
    probe_hz: float
    """What a ridge probe on the last layer's H reads."""
    spectrum: pd.DataFrame | None
    """Columns frequency and density; None if no density decoder reads this model."""

    @property
    def prediction_hz(self) -> float:
        """The strongest frequency in the prediction over the context's range."""
        return _best_sinusoid(self.mean[_INSIDE])[0]

    @property
    def shape(self) -> str:
        """What the prediction does there, in words."""
        amplitude = np.sqrt(2) * self.mean[_INSIDE].std()
        if amplitude < _FLAT:
            return f"is flat (amplitude {amplitude:.2f})"
        frequency, explained = _best_sinusoid(self.mean[_INSIDE])
        if explained < _ONE_FREQUENCY:
            return f"has no one frequency (amplitude {amplitude:.2f})"
        if frequency * np.ptp(self.x) < _MIN_CYCLES:
            return "makes less than a cycle"
        return f"oscillates at {frequency:.2f} Hz (amplitude {amplitude:.2f})"

    @property
    def decoded_hz(self) -> float:
        if self.spectrum is None:
            return np.nan
        return float(self.spectrum["frequency"][self.spectrum["density"].idxmax()])


@dataclass(frozen=True, eq=False, repr=False)
class Steered(Finding):
    """One signal through the model, as it is and edited."""

    before: Outcome
    after: Outcome
    notes: tuple[str, ...] = ()
    is_probe_reliable: bool = True
    """Whether the probe reads held-out sinusoids well enough for `sentence` to quote it."""

    @property
    def sentence(self) -> str:
        """The change in words."""
        before, after = self.before, self.after
        shapes = f"As it is, the prediction {before.shape}; edited, it {after.shape}."
        if not self.is_probe_reliable:
            return shapes
        return f"{shapes} The probe reads {before.probe_hz:z.2f} → {after.probe_hz:z.2f} Hz."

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

        return plots.steered_prediction_figure(self.table(), self.sentence)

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
        self.model, self.hook_name = model, model.hook_at("h", layer)
        shipped = as_decoder("density", str(model.device))
        is_its_model = shipped.cfg.model_hash == fingerprint(model) and not model.is_edited
        self.decoder = shipped if is_its_model else None
        layers = model.layer_hooks("h")
        found = collect(model, _FREQUENCY_TASKS, layers)
        self.pooled, self.frequency = np.array(found[self.hook_name]), found.labels["frequency"]
        self.probe = probes.RidgeProbe(1.0).fit(found[layers[-1]], self.frequency)
        held_out = probes.evaluate(found[layers[-1]], self.frequency)
        self.is_probe_reliable = bool(held_out.low >= _MIN_PROBE_R2)

    @cached_property
    def _erasure(self) -> Hook:
        return erasure(self.hook_name, self.pooled, self.frequency)

    def steering(self, hertz: float) -> Hook:
        return steering(self.hook_name, self.pooled, self.frequency, hertz)

    def own_steering(self, target_hz: float) -> Hook:
        """Move the whole stream, point by point, to where a sinusoid at `target_hz` takes it."""
        y = np.sin(2 * np.pi * target_hz * _X)
        name = self.hook_name.replace("hook_h", "hook_resid_post")
        whole = self.model.run_with_cache(_X, y, _X_QUERY, names_filter=name)[1][name]
        # The probe's and the decoder's passes have no queries beyond the context.
        streams = {stream.shape: stream for stream in (whole, whole[:, :-_N_AHEAD])}
        return name, lambda activation, hook: streams[activation.shape]

    def erasure(self) -> Hook:
        return self._erasure

    def _pooled(self, name: str, x: Array, y: Array, hooks: list[Hook]) -> Array:
        with self.model.hooks(list(hooks)):
            return read_columns(self.model, x, y, [(name, "mean")])[name, "mean"]

    def _reading(self, name: str, h: torch.Tensor) -> float:
        """The probe was trained on the context's own points, so those beyond are left out."""
        rows = self.model.probed_rows(name, h, len(_X_QUERY))
        if rows.shape[1] == len(_X_QUERY):
            rows = rows[:, _INSIDE]
        values = rows.float().cpu().numpy()
        return float(self.probe.predict(probes.pool(values) if values.ndim > 2 else values)[0])

    def _spectrum(self, y: Array, hooks: list[Hook]) -> pd.DataFrame | None:
        if self.decoder is None:
            return None
        with self.decoder.model.hooks(list(hooks)):
            levels = density(self.decoder.decode(_X, y).spectrum, bank.EDGES)
        return pd.DataFrame({"frequency": bank.FREQUENCIES, "density": levels})

    def run(self, frequency: float, hooks: list[Hook], phase: float = 0.0) -> Outcome:
        y = np.sin(2 * np.pi * frequency * _X + phase)
        last_h = self.model.hook_at("h", -1)
        with torch.no_grad(), self.model.hooks(list(hooks)):
            out, cache = self.model.run_with_cache(_X, y, _X_QUERY, names_filter=last_h)
            mean = self.model.moments(out, y)[0][0].double().cpu().numpy()
        probe_hz = self._reading(last_h, cache[last_h])
        return Outcome(_X, y, _X_QUERY, mean, probe_hz, self._spectrum(y, hooks))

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
        pooled = self._pooled(self.hook_name, batch.x, batch.y, hooks)
        return probes.evaluate(pooled, batch.params["frequency"])


@memoised(16)
def _editor(model: Hooked, layer: int, model_hash: str) -> FrequencyEditor:
    """The hash is part of the key, so that a model whose weights change is fitted again."""
    return FrequencyEditor(model, layer)


@memoised(16)
def _unedited(editor: FrequencyEditor, frequency: float) -> Outcome:
    return editor.run(frequency, [])


def _notes_on(target_hz: float, along: str, is_probe_quoted: bool) -> tuple[str, ...]:
    if target_hz < 0 and along == "own":
        return (f"A sinusoid at {target_hz:.2f} Hz is one at {-target_hz:.2f} Hz, upside down.",)
    if is_probe_quoted and not PROBE_BAND[0] <= target_hz <= PROBE_BAND[1]:
        return ("The probe has seen only {:g} to {:g} Hz.".format(*PROBE_BAND),)
    return ()


@one_thread()
def steer_frequency(
    model: Model,
    frequency: float = 2.0,
    by: float = 1.0,
    layer: int = -1,
    along: str = "probe",
    erase: bool = False,
) -> Steered:
    """A sinusoid of `frequency` Hz through the model, with one layer's H moved `by` Hz.

    Along "probe", H gets its average change for that rise. Along "own", the whole stream becomes
    that of a sinusoid at the new frequency. `erase` first removes what a linear probe can read.
    """
    if along not in ROUTES:
        raise unknown("route", along, ROUTES)
    if as_finite([frequency, by], "frequency or by").ndim > 1 or frequency <= 0:
        raise InputError("frequency must be one number above zero, and by one number.")
    model = loaded(model) if isinstance(model, str | Path) else as_model(model)
    editor = _editor(model, layer, fingerprint(model))
    hooks = [editor.erasure()] if erase else []
    if by:
        hooks.append(editor.own_steering(frequency + by) if along == "own" else editor.steering(by))
    notes = _notes_on(round(frequency + by, 4), along, editor.is_probe_reliable)
    before, after = _unedited(editor, frequency), editor.run(frequency, hooks)
    return Steered(before, after, notes, editor.is_probe_reliable)
