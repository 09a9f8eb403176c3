"""The density decoder: a whole spectrum, the noise level, and its own likely error."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from workbench.activations.power import N_TAPERS
from workbench.decoders.base import DecoderConfig, Loss, PooledDecoder, Stored, pick
from workbench.decoders.layers import BinMixing, Residual
from workbench.gp import bank
from workbench.gp.kernels import Stationary
from workbench.models.pfn.model import HookedPFN
from workbench.priors import Batch, TaskSet
from workbench.support.arrays import Array
from workbench.support.errors import InputError
from workbench.support.progress import Progress, silent

_LEVEL_VARIANCE = 0.003
"""Power added at 0 Hz, so that the kernel still fits after a user subtracts y's sample mean."""
_ROWS_PER_STEP = 96
_BIN_WIDTH = 32
_NLL_WEIGHT = 1.0


def _variance_loss(log_ratio: Tensor) -> Tensor:
    """Least at the mean of the true variance, not its median, which would give narrow intervals.

    It turns linear at a ratio of 20, so that one task cannot swamp a step.
    """
    capped = log_ratio.clamp(max=3)
    return capped.exp() * (1 + log_ratio - capped) - log_ratio - 1


@dataclass(frozen=True)
class Spectra:
    """A batch of bank kernels, in units of each task's sample variance."""

    log_weights: Tensor
    """[batch, n_bins]"""
    log_noise_std: Tensor

    @property
    def weights(self) -> Tensor:
        weights = self.log_weights.double().exp()
        level = _LEVEL_VARIANCE * weights.sum(1, keepdim=True)
        return weights + nn.functional.pad(level, (0, bank.N_BINS - 1))

    @property
    def noise_var(self) -> Tensor:
        return (2 * self.log_noise_std.double()).exp()

    def supervised_loss(self, truth: "Spectra") -> Tensor:
        """Cross-entropy on the spectrum's shape, plus errors in its scale and in the noise."""
        shape = -(truth.log_weights.softmax(1) * self.log_weights.log_softmax(1)).sum(1)
        # Variance beyond the sample's own cannot be known (Theorem 4.1), so none is asked for.
        scale = truth.log_weights.logsumexp(1).clamp(max=0) - self.log_weights.logsumexp(1)
        noise = 2 * (truth.log_noise_std - self.log_noise_std)
        return (
            shape + 0.5 * scale.square().clamp(max=scale.abs()) + 0.5 * _variance_loss(noise)
        ).mean()

    def forecast_loss(self, batch: Batch, realisations: int) -> Tensor:
        """Held-out NLL through the exact GP, for a batch on one grid."""

        def tensor(values: Array) -> Tensor:
            return torch.as_tensor(values, device=self.log_weights.device)

        y, y_query = (v.reshape(-1, realisations, v.shape[1]) for v in (batch.y, batch.y_query))
        scale = np.sqrt(y.var(2).mean(1))[:, None, None]
        points = map(tensor, (batch.x[0], y / scale, batch.x_query[0], y_query / scale))
        nll = bank.held_out_nll(*points, self.weights, self.noise_var)  # type: ignore[call-arg]
        # A rare huge miss would swamp the step, so the loss grows only slowly beyond 20 nats.
        return torch.where(nll < 20, nll, 20 + 20 * (nll.clamp(min=20) / 20).log()).mean().float()


@dataclass(frozen=True)
class Estimate(Spectra):
    log_noise_median: Tensor
    log_noise_spread: Tensor
    """The true log noise level is taken as normal, with this median and log standard deviation."""
    log_spectrum_error: Tensor


def targets(batch: Batch) -> Array:
    """[rows, n_bins + 2]: true power by bin, true noise variance and y's sample variance.

    Power above the last bin counts as noise.
    """
    rows = []
    for kernel, noise_std, y in zip(batch.kernels, batch.noise_std, batch.y, strict=True):
        if not isinstance(kernel, Stationary):
            raise InputError("A decoder trains on a prior that gives kernels of one input.")
        power = bank.bin_power(kernel)
        beyond = max(kernel.total_variance - power.sum(), 0)
        rows.append(np.append(power, [noise_std**2 + beyond, y.var()]))
    return np.stack(rows).astype(np.float32)


def true_spectra(rows: Tensor) -> Spectra:
    """From `targets` grouped as [batch, M, n_bins + 2]."""
    relative = (rows[:, 0, :-1] / rows[..., -1].mean(1, keepdim=True)).clamp(min=1e-12).log()
    return Spectra(relative[:, :-1], relative[:, -1] / 2)


def spectrum_error(found: Spectra, truth: Spectra) -> Tensor:
    """The Wasserstein distance in Hz."""
    gap = (found.log_weights.softmax(1) - truth.log_weights.softmax(1)).cumsum(1)[:, :-1]
    return gap.abs() @ gap.new_tensor(np.diff(bank.FREQUENCIES))


class DensityDecoder(PooledDecoder):
    """Encodes each realisation, averages, and decodes. Averaging H first would cancel phases."""

    reads_power = True

    def __init__(self, cfg: DecoderConfig, model: HookedPFN, name: str) -> None:
        super().__init__(cfg, model, name)
        width, n_spectra = cfg.width, N_TAPERS * max(len(self.power_columns), 1)
        self.embed = nn.Sequential(nn.Dropout(0.1), nn.Linear(self.n_features, width))
        self.condition = nn.Linear(2, width)
        self.each = Residual(width)
        self.together = nn.Sequential(Residual(width), nn.LayerNorm(width))
        self.hint, self.context = nn.Linear(width, bank.N_BINS), nn.Linear(width, _BIN_WIDTH)
        self.embed_bins = nn.Linear(2 * n_spectra + 1, _BIN_WIDTH)
        self.place = nn.Parameter(torch.zeros(1, bank.N_BINS, _BIN_WIDTH))
        self.layers = nn.ModuleList(BinMixing(_BIN_WIDTH, reach) for reach in (3, 1, 9, 5, 2, 1))
        self.bin_head, self.head = nn.Linear(_BIN_WIDTH, 1), nn.Linear(width + _BIN_WIDTH, 5)

    def forward(self, features: Tensor, variances: Tensor) -> Estimate:
        """[batch, M, features], and each realisation's sample variance, [batch, M]."""
        relative = (variances / variances.mean(1, keepdim=True))[..., None]
        count = torch.full_like(relative, 1 - variances.shape[1] ** -0.5)
        conditions = self.condition(torch.cat([relative.sqrt() - 1, count], dim=-1))
        each = self.each(self.embed(self.normalise(features)) + conditions)
        summary = self.together((each * relative).mean(1))
        power = (features[..., self.n_features :] * relative).mean(1)
        power = power.unflatten(1, (-1, bank.N_BINS)).mT + 1e-6  # [batch, n_bins, n_spectra]
        inputs = [power.sqrt() - 0.7, power.log() / 3 + 0.5, self.hint(summary)[..., None]]
        stream = self.embed_bins(torch.cat(inputs, 2)) + self.place + self.context(summary)[:, None]
        shares = nn.functional.normalize(power.mean(2), p=1)[:, None]
        for layer in self.layers:
            stream = layer(stream, shares)
        whole = torch.cat([summary, (shares @ stream)[:, 0] / 4], dim=1)
        log_variance, log_noise, median, spread, error = self.head(whole).T
        log_weights = self.bin_head(stream)[..., 0].log_softmax(1) + log_variance[:, None]
        noise = (log_noise - 1.5).clamp(-8, 1)
        return Estimate(log_weights, noise, median - 2, spread, error - 1)

    def estimate(self, x: Array, y: Array) -> Estimate:
        """For windows x, [batch, points], and y, [batch, M, points]."""
        features = self.read(np.repeat(x, y.shape[1], axis=0), y.reshape(-1, y.shape[2]))
        variances = y.var(2) / y.var(2).max(1, keepdims=True)
        return self(features.unflatten(0, y.shape[:2]), features.new_tensor(variances))

    def from_store(self, stored: Stored, index: Array) -> tuple[Estimate, Spectra]:
        """The estimate and the truth for stored rows, grouped [batch, M]."""
        features, rows = stored.rows(index, self.device)
        return self(features, rows[..., -1]), true_spectra(rows)

    def prepare(
        self, sets: list[TaskSet], steps: int, tune_share: float, progress: Progress
    ) -> Loss:
        stored = [self.collect(tasks, targets, progress) for tasks in sets]
        self.fit_normalisation(stored[0])

        def loss_at(step: int) -> Tensor:
            rng = np.random.default_rng([self.cfg.seed, step])
            chosen = pick(stored, rng)
            most = chosen.tasks.realisations
            count = int(rng.integers(1, most + 1))
            first = most * rng.integers(
                chosen.tasks.n_tasks, size=(int(_ROWS_PER_STEP / count**0.5), 1)
            )
            found, truth = self.from_store(chosen, first + rng.permutation(most)[:count])
            loss = found.supervised_loss(truth) + _uncertainty_loss(found, truth)
            if step >= (1 - tune_share) * steps:
                batch, index = stored_batch(chosen := pick(stored, rng), rng)
                found, _ = self.from_store(chosen, index)
                loss = loss + _NLL_WEIGHT * found.forecast_loss(batch, index.shape[1])
            return loss

        return loss_at

    def validate(self, tasks: TaskSet) -> dict[str, float]:
        stored = self.collect(tasks, targets, silent)
        index = np.arange(len(stored.targets)).reshape(tasks.n_tasks, -1)
        found, truth = self.from_store(stored, index)
        error = spectrum_error(found, truth)
        miss = (found.log_noise_median - truth.log_noise_std).abs()
        covered = miss < 1.96 * found.log_noise_spread.exp()
        logs = torch.stack([error.log(), found.log_spectrum_error])
        return {
            "median Wasserstein distance, Hz": error.median().item(),
            "correlation of its log with the decoder's own estimate": logs.corrcoef()[0, 1].item(),
            "median factor by which the noise level is off": miss.median().exp().item(),
            "coverage of the 95% noise interval": covered.float().mean().item(),
        }


def stored_batch(stored: Stored, rng: np.random.Generator) -> tuple[Batch, Array]:
    """A random whole batch, drawn again, and its rows in the store as [batch, M]."""
    tasks = stored.tasks
    if (
        tasks.tasks_per_grid != tasks.batch_size
        or tasks.n_tasks < tasks.batch_size
        or not tasks.n_query
    ):
        raise InputError("Training through the GP needs queries, and one grid for each full batch.")
    number = int(rng.integers(tasks.n_tasks // tasks.batch_size))
    rows = tasks.batch_size * tasks.realisations
    return tasks.batch(number), np.arange(number * rows, (number + 1) * rows).reshape(
        tasks.batch_size, -1
    )


def _uncertainty_loss(found: Estimate, truth: Spectra) -> Tensor:
    miss = found.log_noise_median - truth.log_noise_std
    noise = 0.5 * (miss / found.log_noise_spread.exp()) ** 2 + found.log_noise_spread
    error = found.log_spectrum_error - spectrum_error(found, truth).detach().log()
    return 0.1 * (noise + error**2).mean()
