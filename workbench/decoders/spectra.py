"""Kernels as weights on the bank of bins, and the losses that decoders learn them by."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.kernels import bank
from workbench.kernels.families import Stationary
from workbench.models.inputs import widened
from workbench.tasks import Batch

_LEVEL_VARIANCE = 0.003
"""Power added at 0 Hz, so that the kernel still fits after a user subtracts y's sample mean."""


LOG_NOISE_RANGE = (-8, 1)
_LARGEST_LOG_RATIO = 3
_LARGEST_NLL = 20
"""Nats. A rare huge miss would swamp a step, so the loss grows only slowly beyond this."""


def _variance_loss(log_ratio: Tensor) -> Tensor:
    """Least at the mean of the true variance, not its median, which would give narrow intervals.

    It turns linear at a ratio of 20, so that one task cannot swamp a step.
    """
    capped = log_ratio.clamp(max=_LARGEST_LOG_RATIO)
    return capped.exp() * (1 + log_ratio - capped) - log_ratio - 1


@dataclass(frozen=True)
class Spectra:
    """A batch of bank kernels, in units of each task's sample variance."""

    log_weights: Tensor
    """[batch, n_bins]"""
    log_noise_std: Tensor

    @property
    def weights(self) -> Tensor:
        weights = widened(self.log_weights).exp()
        level = _LEVEL_VARIANCE * weights.sum(1, keepdim=True)
        return weights + nn.functional.pad(level, (0, weights.shape[1] - 1))

    @property
    def noise_var(self) -> Tensor:
        return (2 * widened(self.log_noise_std)).exp()

    def scaled(self, factors: Array) -> "Spectra":
        """With each task's variances times its factor."""
        logs = self.log_noise_std.new_tensor(factors).log()
        return Spectra(self.log_weights + logs[:, None], self.log_noise_std + logs / 2)

    def in_band(self) -> "Spectra":
        """On the usual bank: power above it becomes noise."""
        kept, above = self.log_weights.tensor_split([bank.N_BINS], dim=1)
        variances = torch.cat([above, 2 * self.log_noise_std[:, None]], dim=1)
        return Spectra(kept, variances.logsumexp(1) / 2)

    def supervised_loss(self, truth: "Spectra") -> Tensor:
        """Cross-entropy on the spectrum's shape, plus errors in its scale and in the noise."""
        shape = -(truth.log_weights.softmax(1) * self.log_weights.log_softmax(1)).sum(1)
        # Variance beyond the sample's own cannot be known (Theorem 4.1), so none is asked for.
        scale = truth.log_weights.logsumexp(1).clamp(max=0) - self.log_weights.logsumexp(1)
        noise = 2 * (truth.log_noise_std - self.log_noise_std)
        scale_loss = scale.square().clamp(max=scale.abs())
        return (shape + 0.5 * scale_loss + 0.5 * _variance_loss(noise)).mean()

    def forecast_loss(self, batch: Batch, realisations: int) -> Tensor:
        """Held-out NLL through the exact GP, for a batch on one grid."""

        weights = self.weights
        y, y_query = (v.reshape(-1, realisations, v.shape[1]) for v in (batch.y, batch.y_query))
        scale = np.sqrt(y.var(2).mean(1))[:, None, None]
        points = map(weights.new_tensor, (batch.x[0], y / scale, batch.x_query[0], y_query / scale))
        nll = bank.held_out_nll(*points, weights, self.noise_var)  # type: ignore[call-arg]
        slowly = _LARGEST_NLL + _LARGEST_NLL * (nll.clamp(min=_LARGEST_NLL) / _LARGEST_NLL).log()
        capped = torch.where(nll < _LARGEST_NLL, nll, slowly)
        return capped.mean().float().to(self.log_weights.device)


@dataclass(frozen=True)
class Estimate(Spectra):
    log_noise_median: Tensor
    log_noise_spread: Tensor
    """The true log noise level is taken as normal, with this median and log standard deviation."""
    log_spectrum_error: Tensor

    @classmethod
    def from_outputs(cls, logits: Tensor, overall: Tensor) -> "Estimate":
        """From each bin's logit and five numbers a task, offset to start near typical values."""
        log_variance, log_noise, median, spread, error = overall.T
        return cls(
            log_weights=logits.log_softmax(1) + log_variance[:, None],
            log_noise_std=(log_noise - 1.5).clamp(*LOG_NOISE_RANGE),
            log_noise_median=median - 2,
            log_noise_spread=spread,
            log_spectrum_error=error - 1,
        )


def targets(batch: Batch, n_bins: int = bank.N_BINS) -> Array:
    """[rows, n_bins + 2]: true power by bin, true noise variance and y's sample variance.

    Power above the last bin counts as noise.
    """
    rows = []
    for kernel, noise_std, y in zip(batch.kernels, batch.noise_std, batch.y, strict=True):
        if not isinstance(kernel, Stationary):
            raise InputError("A decoder trains on a prior that gives kernels of one input.")
        power = bank.bin_power(kernel, n_bins)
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
    return gap.abs() @ gap.new_tensor(np.diff(bank.WIDE_FREQUENCIES)[: gap.shape[1]])


def uncertainty_loss(found: Estimate, truth: Spectra) -> Tensor:
    miss = found.log_noise_median - truth.log_noise_std
    noise = 0.5 * (miss / found.log_noise_spread.exp()) ** 2 + found.log_noise_spread
    error = found.log_spectrum_error - spectrum_error(found, truth).detach().log()
    return 0.1 * (noise + error**2).mean()
