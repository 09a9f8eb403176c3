"""Decoders that give a weight for each bin of the bank: how they decode, and how they learn."""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from scipy.linalg import cho_solve

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.progress import Progress, silent
from workbench.core.statistics import NORMAL_95
from workbench.decoders.base import MAX_POINTS, Decoder, Loss, Stored, pick
from workbench.decoders.spectra import Estimate, Spectra, spectrum_error, uncertainty_loss
from workbench.decoders.windows import MAX_POINTS_TO_FACTOR, kept_points, onto_window, thin
from workbench.kernels import bank
from workbench.kernels.decoded import DecodedKernel, Uncertainty
from workbench.kernels.exact import cholesky
from workbench.kernels.families import ZERO, SpectralMixture
from workbench.tasks import Batch, TaskSet

_BACKFITTING_ROUNDS = 3
_ROWS_AT_ONCE = 96
_ROWS_PER_STEP = 96


class BankDecoder(Decoder):
    """Gives a whole spectrum, the noise level and its own likely error."""

    gives_kernel = True
    can_refine = True
    top_hz = float(bank.FREQUENCIES[-1])
    most_points: int | None = MAX_POINTS
    """It reads a random choice of this many, or every point."""
    refine_from: Callable[[Array, Array, Spectra], Spectra]
    """Given by `build_decoder`, since the refiner is itself a decoder, which loads on use."""

    def estimate(self, x: Array, y: Array) -> Estimate:
        """For windows x, [batch, points], and y, [batch, M, points]."""
        raise NotImplementedError

    def store(self, tasks: TaskSet, progress: Progress) -> Stored:
        """What it reads of each task, and the truth, from the activation store."""
        raise NotImplementedError

    def from_store(self, stored: Stored, index: Array) -> tuple[Estimate, Spectra]:
        """The estimate and the truth for stored rows, grouped [batch, M]."""
        raise NotImplementedError

    def fit_normalisation(self, stored: Stored) -> None:
        raise NotImplementedError

    def _decode(self, x: Array, y: Array, refine: bool) -> DecodedKernel:
        if x.shape[1] > 1:
            return _backfit(self, x, y, refine)
        return self._decode_input(x[:, 0], y, refine)

    def _decode_input(self, x: Array, y: Array, refine: bool) -> DecodedKernel:
        return self._decode_together(x[None], y[None], refine)[0]

    def _decode_each(
        self, x: Array, y: Array, refine: bool, progress: Progress
    ) -> list[DecodedKernel]:
        kernels: dict[int, DecodedKernel] = {}
        step = max(_ROWS_AT_ONCE // y.shape[1], 1)
        for group in _groups(x, must_share=refine):
            for start in range(0, len(group), step):
                tasks = group[start : start + step]
                found = self._decode_together(x[tasks], y[tasks], refine)
                kernels.update(zip(tasks, found, strict=True))
                progress("decoding", len(kernels), len(y))
        return [kernels[task] for task in range(len(y))]

    @torch.inference_mode()
    def _decode_together(self, x: Array, y: Array, refine: bool) -> list[DecodedKernel]:
        """x is [tasks, points], and y is [tasks, M, points]. Tasks to refine share their x."""
        x, y = _thinned(x, y, self.most_points)
        y = y - y[..., :1]
        spreads = np.sqrt(y.var(2).mean(1))
        kernels = [DecodedKernel((ZERO,), float(spread), self.name, refine) for spread in spreads]
        varied = np.flatnonzero((spreads > 0) & (np.ptp(x, axis=1) > 0))
        if not len(varied):
            return kernels
        y, spreads = y[varied], spreads[varied]
        windows, stretches = onto_window(x[varied])
        estimate = self.estimate(windows, y)
        spectra = self._refined(windows, y, estimate) if refine else estimate
        found = in_units(spectra, y, stretches)
        doubts = _uncertainties(estimate, spreads, stretches)
        for task, (mixture, noise_std), doubt in zip(varied, found, doubts, strict=True):
            kernels[task] = DecodedKernel((mixture,), noise_std, self.name, refine, None, doubt)
        return kernels

    def _refined(self, windows: Array, y: Array, start: Spectra) -> Spectra:
        windows, kept = _thinned(windows, y, MAX_POINTS)  # each step factors a Gram matrix
        refined = self.refine_from(windows[0], kept, start.in_band())
        return refined.scaled(kept.var(2).mean(1) / y.var(2).mean(1))

    def prepare(
        self, sets: list[TaskSet], steps: int, tune_share: float, progress: Progress
    ) -> Loss:
        stored = [self.store(tasks, progress) for tasks in sets]
        self.fit_normalisation(stored[0])
        # Each step through the GP factors a Gram matrix, so long contexts are left out of those.
        short = [one for one in stored if np.max(one.tasks.n_context) <= MAX_POINTS] or stored

        def loss_at(step: int) -> torch.Tensor:
            rng = np.random.default_rng([self.cfg.seed, step])
            chosen = pick(stored, rng)
            loss = self.supervised_loss(chosen, _random_rows(chosen.tasks, rng))
            if step >= (1 - tune_share) * steps:
                chosen = pick(short, rng)
                batch, index = stored_batch(chosen, rng)
                found, _ = self.from_store(chosen, index)
                loss = loss + found.forecast_loss(batch, index.shape[1])
            return loss

        return loss_at

    def supervised_loss(self, stored: Stored, index: Array) -> torch.Tensor:
        found, truth = self.from_store(stored, index)
        return found.supervised_loss(truth) + uncertainty_loss(found, truth)

    def validate(self, tasks: TaskSet) -> dict[str, float]:
        stored = self.store(tasks, silent)
        index = np.arange(len(stored.targets)).reshape(tasks.n_tasks, -1)
        found, truth = self.from_store(stored, index)
        error = spectrum_error(found, truth)
        miss = (found.log_noise_median - truth.log_noise_std).abs()
        covered = miss < NORMAL_95 * found.log_noise_spread.exp()
        logs = torch.stack([error.log(), found.log_spectrum_error])
        return {
            "median Wasserstein distance, Hz": error.median().item(),
            "correlation of its log with the decoder's own estimate": logs.corrcoef()[0, 1].item(),
            "median factor by which the noise level is off": miss.median().exp().item(),
            "coverage of the 95% noise interval": covered.float().mean().item(),
        }


def _groups(x: Array, must_share: bool) -> list[list[int]]:
    """The tasks on each grid. Unless a group must share its grid, the lone tasks form one."""
    by_grid = defaultdict(list)
    for task, grid in enumerate(x):
        by_grid[grid.tobytes()].append(task)
    groups = list(by_grid.values())
    if must_share:
        return groups
    lone = [group[0] for group in groups if len(group) == 1]
    return [lone, *(group for group in groups if len(group) > 1)]


def _thinned(x: Array, y: Array, most: int | None) -> tuple[Array, Array]:
    if most is None or x.shape[1] <= most:
        return x, y
    kept = kept_points(x, most)
    return np.take_along_axis(x, kept, 1), np.take_along_axis(y, kept[:, None], 2)


def in_units(spectra: Spectra, y: Array, stretches: Array) -> list[tuple[SpectralMixture, float]]:
    """Each task's bank kernel and noise level in the units of x and of y, [tasks, M, points]."""
    variances = y.var(2).mean(1)
    weights = spectra.weights.cpu().numpy() * variances[:, None]
    noises = np.sqrt(spectra.noise_var.cpu().numpy() * variances).tolist()
    return list(zip(map(bank.as_mixture, weights, stretches), noises, strict=True))


def _uncertainties(estimate: Estimate, spreads: Array, stretches: Array) -> list[Uncertainty]:
    logs = [estimate.log_noise_median, estimate.log_noise_spread, estimate.log_spectrum_error]
    doubts = []
    for task, (median, width, error) in enumerate(torch.stack(logs, dim=1).exp().tolist()):
        noise_std, margin = median * spreads[task], math.exp(NORMAL_95 * width)
        doubts.append(
            Uncertainty(
                spectrum_error=error * stretches[task],
                noise_std_low=noise_std / margin,
                noise_std_high=noise_std * margin,
            )
        )
    return doubts


def _random_rows(tasks: TaskSet, rng: np.random.Generator) -> Array:
    """Stored rows, [batch, M], for a random number M of each task's realisations."""
    most = tasks.realisations
    count = int(rng.integers(1, most + 1))
    first = most * rng.integers(tasks.n_tasks, size=(int(_ROWS_PER_STEP / count**0.5), 1))
    return first + rng.permutation(most)[:count]


def stored_batch(stored: Stored, rng: np.random.Generator) -> tuple[Batch, Array]:
    """A random whole batch, drawn again, and its rows in the store as [batch, M]."""
    tasks = stored.tasks
    has_full_batch = tasks.tasks_per_grid == tasks.batch_size <= tasks.n_tasks
    if not (has_full_batch and tasks.n_query):
        raise InputError("Training through the GP needs queries, and one grid for each full batch.")
    number = int(rng.integers(tasks.n_tasks // tasks.batch_size))
    rows = tasks.batch_size * tasks.realisations
    return tasks.batch(number), np.arange(number * rows, (number + 1) * rows).reshape(
        tasks.batch_size, -1
    )


def _backfit(decoder: BankDecoder, x: Array, y: Array, refine: bool) -> DecodedKernel:
    """Decode each input with the others as noise, subtract the others' fits, and decode again."""
    x, y = thin(x, y, MAX_POINTS_TO_FACTOR)
    y = y - y.mean(1, keepdims=True)
    residuals = [y] * x.shape[1]
    for round_ in range(_BACKFITTING_ROUNDS):
        is_last = round_ == _BACKFITTING_ROUNDS - 1
        each = [
            decoder._decode_input(column, residual, refine and is_last)
            for column, residual in zip(x.T, residuals, strict=True)
        ]
        noise_std = min(kernel.noise_std for kernel in each)
        # Correlated inputs each claim the same variance at first.
        claimed = sum(kernel.total_variance for kernel in each)
        shrink = min(1.0, 2 * y.var() / claimed) if claimed else 1.0
        parts = tuple(kernel.spectrum.scaled(shrink) for kernel in each)
        if is_last or not claimed:
            break
        grams = [part(column) for part, column in zip(parts, x.T, strict=True)]
        factor = cholesky(sum(grams) + y.var() + noise_std**2 * np.eye(len(x)))
        alpha = cho_solve((factor, True), y.T).T
        # Leave-one-out errors keep the noise from shrinking merely because it was fitted.
        precision = np.diag(cho_solve((factor, True), np.eye(len(x))))
        unexplained = alpha * noise_std / np.sqrt(precision)
        residuals = [alpha @ gram + unexplained for gram in grams]
    return DecodedKernel(parts, noise_std, each[0].source, refine)
