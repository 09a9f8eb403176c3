"""The kernel that a model behaves as if it had, fitted to its effective weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probes.results import Result
from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.statistics import SMALLEST_DIVISOR
from workbench.kernels import bank
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.families import Kernel, Stationary
from workbench.kernels.spectra import density

_JITTER = 1e-10
"""As a share of the kernel's variance: it keeps a noise-free Gram matrix invertible."""
_STEPS, _LEARNING_RATE = 200, 0.15
_FIRST_LOG_NOISE = -2.0


def kriging_weights(gram: Tensor, cross: Tensor, noise_var: Tensor | float) -> Tensor:
    """[n_query, n_context]: a GP's weights on y when y's level is unknown, so they sum to one.

    A PFN subtracts y's mean, so it cannot know the level either.
    """
    nugget = noise_var + _JITTER * gram[0, 0] + torch.finfo(gram.dtype).tiny ** 0.5
    factor = torch.linalg.cholesky(gram + nugget * torch.eye(len(gram), dtype=gram.dtype))
    solved = torch.cholesky_solve(torch.cat([cross, torch.ones_like(gram[:1])]).T, factor).T
    about_zero, level = solved[:-1], solved[-1] / solved[-1].sum()
    return about_zero + (1 - about_zero.sum(1, keepdim=True)) * level


@dataclass(frozen=True, eq=False)
class ImpliedKernel(Result):
    kernel: DecodedKernel
    """Weights fix only the ratio of signal to noise; their sum is set to y's variance."""
    explained: float
    """R² of its GP's weights for the model's. If low, the model acts like no stationary GP."""
    truth: Kernel | None = None

    def table(self) -> pd.DataFrame:
        """The spectral density, in y² per Hz, with the true one if that is known."""
        spectrum = self.kernel.spectrum
        edges = bank.EDGES * spectrum.frequencies[-1] / bank.FREQUENCIES[-1]
        columns = {"frequency": spectrum.frequencies, "implied": density(spectrum, edges)}
        truth = self.truth.spectrum if isinstance(self.truth, DecodedKernel) else self.truth
        if isinstance(truth, Stationary):
            columns["true"] = density(truth, edges)
        return pd.DataFrame(columns)

    def plot(self) -> Any:
        from workbench.interventions import plots

        return plots.implied_figure(self.table(), self.explained)


@torch.enable_grad()
def fit_implied_kernel(
    x: Array, y: Array, x_query: Array, weights: Array, truth: Kernel | None = None
) -> ImpliedKernel:
    """Least squares over the bank's bins and the noise, from a flat spectrum."""
    half_span = np.ptp(x) / 2
    if not half_span:
        raise InputError("x is constant, so the weights say nothing about a kernel.")
    context, queries = (torch.from_numpy((p - x.min()) / half_span - 1) for p in (x, x_query))
    grams = bank.BankGram(torch.cat([context, queries]), context)
    target = torch.from_numpy(weights)
    spread = (target - target.mean()).square().sum().clamp(min=SMALLEST_DIVISOR)
    log_power = torch.from_numpy(np.log(np.diff(bank.EDGES))).requires_grad_()
    log_noise = torch.tensor(_FIRST_LOG_NOISE, dtype=torch.float64, requires_grad=True)

    def unexplained() -> Tensor:
        gram, cross = grams(log_power.softmax(0)[None])[0].split([len(x), len(x_query)])
        fitted = kriging_weights(gram, cross, (2 * log_noise).exp())
        return (fitted - target).square().sum() / spread

    optimiser = torch.optim.Adam([log_power, log_noise], _LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _STEPS)
    for _ in range(_STEPS):
        optimiser.zero_grad()
        unexplained().log().backward()
        optimiser.step()
        schedule.step()

    relative_noise = log_noise.exp().item()
    variance = y.var() / (1 + relative_noise**2)
    spectrum = bank.as_mixture(variance * log_power.detach().softmax(0).numpy(), 1 / half_span)
    kernel = DecodedKernel((spectrum,), relative_noise * variance**0.5, "effective weights")
    return ImpliedKernel(kernel, 1 - unexplained().item(), truth)
