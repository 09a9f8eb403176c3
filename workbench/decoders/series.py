"""The series decoder: a spectrum and likely periods, from the frequency stream of `dva-series`."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from probes.results import Result
from workbench.core.arrays import Array, as_finite
from workbench.core.dates import as_numbers
from workbench.core.errors import InputError
from workbench.core.progress import Progress, silent
from workbench.core.threads import one_thread
from workbench.decoders.base import Decoder, DecoderConfig, Loss, Stored, pick
from workbench.decoders.streams import StreamReader
from workbench.kernels.spectra import peaks_of, standardise
from workbench.models.activations.collection import collect_columns
from workbench.models.pfn.model import HookedPFN
from workbench.models.pfn.series import SeriesPFN
from workbench.models.pfn.steps import whole_steps
from workbench.tasks import Batch, TaskSet
from workbench.tasks.priors.series import harmonic_sizes
from workbench.tasks.priors.series_laws import SeriesLaw

_STRONG_HARMONIC = 0.25
"""Of the season's standard deviation."""
_MIN_CYCLES_REMEMBERED = 1.0
_REACHES = (1, 2, 4)
_ROWS_PER_STEP = 4000
_PEAK_WEIGHT = 30.0
"""Against the spectrum's loss. Few rows hold a peak."""
_MIN_PROBABILITY = 0.15
_STORED_STRETCH = 1.25
"""Gaps give a task more rows than its points would. The store keeps this many times as many."""


def _remembering(cycles: Array, memory: complex) -> Array:
    """The two-sided density of an AR(1) process of unit variance."""
    return (1 - abs(memory) ** 2) / np.abs(1 - memory * np.exp(-2j * np.pi * cycles)) ** 2


def _lines(law: SeriesLaw) -> list[tuple[float, float, float]]:
    """Each harmonic's cycles a step, its season's deviation, and its own share of that."""
    return [
        (number / period, size, share)
        for period, size in ((law.period, law.season_std), (law.long_period, law.long_season_std))
        if size
        for number, share in enumerate(harmonic_sizes(period, law.harmonic_decay), 1)
    ]


def true_density(law: SeriesLaw, cycles: Array, n_steps: int) -> Array:
    """Two-sided, at positive `cycles` a step. A line is as wide as the context resolves."""
    changes = law.slope_std**2 * _remembering(cycles, law.slope_memory)
    changes += law.level_std**2 * _remembering(cycles, law.level_memory)
    density = changes / (2 * np.sin(np.pi * cycles)) ** 2
    density += law.noise_std**2 * _remembering(cycles, law.noise_memory)
    if law.cycle_std:
        turn = law.cycle_memory * np.exp(2j * np.pi / law.cycle_period)
        density += law.cycle_std**2 * (_remembering(cycles, turn) + _remembering(-cycles, turn)) / 2
    width = 0.5 / n_steps
    for centre, size, share in _lines(law):
        line = np.exp(-0.5 * ((cycles - centre) / width) ** 2) / (width * np.sqrt(2 * np.pi))
        density += (size * share) ** 2 * line / 2
    return density


def true_peaks(law: SeriesLaw) -> list[float]:
    """In cycles a step."""
    peaks = [centre for centre, _, share in _lines(law) if share >= _STRONG_HARMONIC]
    if law.cycle_std:
        decay_a_cycle = -np.log(law.cycle_memory) * law.cycle_period
        if decay_a_cycle < 1 / _MIN_CYCLES_REMEMBERED:
            peaks.append(1 / law.cycle_period)
    return peaks


def row_targets(batch: Batch, hertz: Array) -> Array:
    """[task, row, 2]: each peak, shared between its two nearest rows, and the log density."""
    names = [field.name for field in fields(SeriesLaw)]
    if not set(names) <= batch.params.keys():
        raise InputError("The series decoder learns from the series prior.")
    targets = np.zeros((len(batch.y), len(hertz), 2), np.float32)
    for task, x in enumerate(batch.x):
        law = SeriesLaw(**{name: batch.params[name][task] for name in names})
        last_step = round(np.ptp(x) / np.diff(x).min())
        cycles = 2 * hertz / last_step
        distances = np.abs(cycles[:, None] - true_peaks(law)) / cycles[1]
        targets[task, :, 0] = (1 - distances).clip(0).sum(1).clip(max=1)
        resolved = cycles.clip(cycles[1], 0.5)
        targets[task, :, 1] = np.log(true_density(law, resolved, last_step + 1))
    return targets


@dataclass(frozen=True, eq=False, repr=False)
class SeriesSpectrum(Result):
    """A series' spectrum, and how likely a peak is at each frequency."""

    frequencies: Array
    """In cycles for each unit of x, up to the Nyquist frequency."""
    density: Array
    """One-sided, in y² for each unit of frequency."""
    peak_probability: Array
    """That a season, one of its strong harmonics or a lasting cycle lies at each frequency."""

    def peaks(self) -> pd.DataFrame:
        """Columns frequency, period and probability; the likeliest first."""
        mass = np.convolve(self.peak_probability, np.ones(3), "same")
        moment = np.convolve(self.peak_probability * self.frequencies, np.ones(3), "same")
        rows = peaks_of(np.append(mass, 0), _MIN_PROBABILITY)
        rows = rows[np.argsort(-mass[rows], kind="stable")]
        frequency = moment[rows] / mass[rows]
        columns = {"period": 1 / frequency, "probability": mass[rows].clip(max=1)}
        return pd.DataFrame({"frequency": frequency, **columns})

    def table(self) -> pd.DataFrame:
        columns = {"density": self.density, "peak_probability": self.peak_probability}
        return pd.DataFrame({"frequency": self.frequencies, **columns})

    def plot(self) -> Any:
        from workbench.decoders import plots

        return plots.series_spectrum_figure(self.table(), self.peaks())

    def __repr__(self) -> str:
        return f"SeriesSpectrum({len(self.frequencies)} frequencies, {len(self.peaks())} peaks)"


def _level(shape: Array, cycles: Array, steps: Array, y: Array) -> float:
    """What `shape` must be multiplied by to run through the periodogram of y.

    That is taken of y's changes, so that a trend does not leak into every frequency.
    """
    is_one_step = np.diff(steps) == 1
    changes = np.diff(y)[is_one_step]
    waves = np.exp(-2j * np.pi * np.outer(cycles, steps[1:][is_one_step]))
    periodogram = 2 * np.abs(waves @ (changes - changes.mean())) ** 2 / len(changes)
    ratios = periodogram / (shape * 4 * np.sin(np.pi * cycles) ** 2)
    return float(np.median(ratios) / np.log(2))  # the median of an exponential variable


class SeriesDecoder(Decoder):
    """Three small convolutions along the stream's rows. It tells the PFN no calendar."""

    model: SeriesPFN

    def __init__(self, cfg: DecoderConfig, model: HookedPFN, name: str) -> None:
        if not isinstance(model, SeriesPFN):
            raise InputError("The series decoder reads a model with series attention.")
        super().__init__(cfg, model, name)
        self.reader, width = StreamReader(self.model), cfg.width
        self.ln = nn.LayerNorm(self.reader.width)
        self.embed = nn.Linear(self.reader.width, width)
        self.layers = nn.ModuleList(
            nn.Conv1d(width, 2 * width, 3, padding=reach, dilation=reach) for reach in _REACHES
        )
        self.head = nn.Linear(width, 2)

    def forward(self, streams: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, row, width] to each row's peak logit and log density, up to a constant."""
        is_alive = streams.ne(0).any(2, keepdim=True).mT
        rows = self.embed(self.ln(streams)).mT * is_alive
        for layer in self.layers:
            gate, up = layer(rows).chunk(2, dim=1)
            rows = rows + nn.functional.silu(gate) * up * is_alive
        logits, log_density = self.head(rows.mT).unbind(2)
        return logits - 4, 3 * log_density  # peaks are rare, and densities span many decades

    def _streams(self, x: Array, y: Array) -> Tensor:
        """Standardised, so that the spectrum is of y itself and never of its logarithm."""
        return self.reader(x, standardise(y))

    @one_thread()
    @torch.no_grad()
    def spectrum(self, x: Any, y: Any) -> SeriesSpectrum:
        """Of one evenly spaced series, which may have gaps. Dates count in days."""
        x, y = as_finite(as_numbers(x)[0], "x"), as_finite(y, "y")
        if x.ndim != 1 or x.shape != y.shape:
            raise InputError(f"x and y must be [points], not {list(x.shape)} and {list(y.shape)}.")
        order = x.argsort()
        x, y = x[order], y[order]
        steps, size = (part[0].numpy() for part in whole_steps(torch.from_numpy(x)[None]))
        cycles = self.model.rows_in_steps(int(steps[-1]) + 1)[0]
        streams = self._streams(x[None], y[None])[:, : len(cycles)]
        logits, log_shape = (part[0].cpu().double() for part in self(streams))
        shape = (log_shape - log_shape.max()).exp().numpy()[1:]
        density = shape * _level(shape, cycles[1:], steps, y)
        probability = logits.sigmoid().numpy()[1:] * (np.ptp(y) > 0)
        return SeriesSpectrum(cycles[1:] / size, density * size, probability)

    def _collect(self, tasks: TaskSet, progress: Progress) -> Stored:
        if not isinstance(tasks.n_context, int):
            raise InputError("The series decoder needs one n_context in each task set.")
        n_rows = len(self.model.rows_in_steps(int(_STORED_STRETCH * tasks.n_context))[0])
        n_rows = min(n_rows, len(self.model.frequencies))

        def streams(batch: Batch) -> Array:
            return self._streams(batch.x, batch.y)[:, :n_rows].half().cpu().numpy()

        def targets(batch: Batch) -> Array:
            return row_targets(batch, self.model.frequencies[:n_rows])

        derived = {f"series-{self.reader.column}": streams, "series-targets": targets}
        found, _ = collect_columns(self.model, tasks, [], derived, progress=progress)
        read, truth = (found[name] for name in derived)
        return Stored(tasks, [read], truth)

    def _errors(self, stored: Stored, index: Array) -> tuple[Tensor, Tensor, Tensor]:
        """At every living row but the level's: the peak logit and target, and the log error."""
        streams, targets = stored.rows(index, self.device)
        logits, log_density = self(streams.float())
        counts = streams.ne(0).any(2)
        counts[:, 0] = False
        error = (log_density - targets[..., 1]) * counts
        error = error - error.sum(1, keepdim=True) / counts.sum(1, keepdim=True)
        return logits[counts], targets[..., 0][counts], error[counts]

    def prepare(
        self, sets: list[TaskSet], steps: int, tune_share: float, progress: Progress
    ) -> Loss:
        stored = [self._collect(tasks, progress) for tasks in sets]

        def loss_at(step: int) -> Tensor:
            rng = np.random.default_rng([self.cfg.seed, step])
            chosen = pick(stored, rng)
            n_tasks, n_rows, _ = chosen.targets.shape
            index = rng.integers(n_tasks, size=max(_ROWS_PER_STEP // n_rows, 1))
            logits, is_peak, error = self._errors(chosen, index)
            peak_loss = nn.functional.binary_cross_entropy_with_logits(logits, is_peak)
            spectrum_loss = nn.functional.smooth_l1_loss(error, torch.zeros_like(error))
            return _PEAK_WEIGHT * peak_loss + spectrum_loss

        return loss_at

    def validate(self, tasks: TaskSet) -> dict[str, float]:
        from sklearn.metrics import average_precision_score  # too slow to import for `discover`

        stored = self._collect(tasks, silent)
        logits, targets, error = self._errors(stored, np.arange(len(stored.targets)))
        is_peak = targets.cpu().numpy() > 0.5
        return {
            "average precision for a peak's row": average_precision_score(is_peak, logits.cpu()),
            "the same by chance": float(is_peak.mean()),
            "mean absolute error of the log density": float(error.abs().mean()),
        }
