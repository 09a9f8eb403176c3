"""Output heads: a predictive distribution over standardised y, called z."""

import math

import torch
from torch import Tensor, nn

from workbench.models.pfn.config import ModelConfig

_SQUASH = 0.75
"""The paper's slope of the sigmoid that takes z to the unit interval."""
_LIGHTEST_TAILS = 0.05
"""The least τ, which `SkewedHead` divides by."""
_LOG_STD_RANGE = (-9, 6)
_LOG_WIDTH_RANGE = (-5, 6)
_POINTS_PER_BAR = 1000
"""For the mean and the variance of z within each bar."""
_LOG_ROOT_2_PI = 0.5 * math.log(2 * math.pi)


class _LinearHead(nn.Module):
    """A distribution's parameters, read linearly from H. y enters the model as z itself."""

    n_parameters: int

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__()
        self.linear = nn.Linear(cfg.d_model, self.n_parameters)
        nn.init.normal_(self.linear.weight, std=0.02)

    def forward(self, h: Tensor) -> Tensor:
        return self.linear(h)

    def encode(self, z: Tensor) -> Tensor:
        return z


class GaussianHead(_LinearHead):
    """Outputs (mean, log std)."""

    n_parameters = 2

    def moments(self, out: Tensor) -> tuple[Tensor, Tensor]:
        return out[..., 0], out[..., 1].clamp(*_LOG_STD_RANGE).exp()

    def nll(self, out: Tensor, z: Tensor) -> Tensor:
        mean, std = self.moments(out)
        return 0.5 * ((z - mean) / std) ** 2 + std.log() + _LOG_ROOT_2_PI


class SkewedHead(_LinearHead):
    """Johnson's SU: z = m + s·(sinh(τu + ε) − sinh ε) / (τ cosh ε), for a standard normal u.

    m is the median and s the width there. τ fattens the tails, and ε leans them to one side.
    """

    n_parameters = 4

    def _parameters_of(self, out: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        median, log_width, tails, lean = out.unbind(-1)
        tails = _LIGHTEST_TAILS + torch.sigmoid(tails - 1)
        width = log_width.clamp(*_LOG_WIDTH_RANGE).exp()
        return median, width, tails, 2 * torch.tanh(lean / 2)

    def quantile(self, out: Tensor, u: float) -> Tensor:
        """The z that is as likely to be exceeded as a standard normal is to exceed u."""
        median, width, tails, lean = self._parameters_of(out)
        return median + width * ((tails * u + lean).sinh() - lean.sinh()) / (tails * lean.cosh())

    def moments(self, out: Tensor) -> tuple[Tensor, Tensor]:
        """The median, and half the width of the central 68%, which heavy tails cannot swamp."""
        return out[..., 0], (self.quantile(out, 1) - self.quantile(out, -1)) / 2

    def nll(self, out: Tensor, z: Tensor) -> Tensor:
        median, width, tails, lean = self._parameters_of(out)
        stretched = (z - median) / width * tails * lean.cosh() + lean.sinh()
        u = (stretched.asinh() - lean) / tails
        log_slope = (width / lean.cosh()).log() + 0.5 * stretched.square().log1p()
        return 0.5 * u**2 + log_slope + _LOG_ROOT_2_PI


class BarHead(nn.Module):
    """Logits of equal bars on u = sigmoid(0.75·z); in z, the outer bars have logistic tails."""

    bar_mean: Tensor
    bar_variance: Tensor

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__()
        self.ln = nn.LayerNorm(cfg.d_model)
        self.linear = nn.Linear(cfg.d_model, cfg.n_bars)
        steps = _POINTS_PER_BAR * cfg.n_bars
        z = torch.logit((torch.arange(steps, dtype=torch.float64) + 0.5) / steps) / _SQUASH
        self.register_buffer("bar_mean", z.view(cfg.n_bars, -1).mean(1).float())
        self.register_buffer("bar_variance", z.view(cfg.n_bars, -1).var(1).float())

    def forward(self, h: Tensor) -> Tensor:
        return self.linear(self.ln(h))

    def encode(self, z: Tensor) -> Tensor:
        return torch.sigmoid(_SQUASH * z)

    def moments(self, out: Tensor) -> tuple[Tensor, Tensor]:
        mass = out.softmax(-1)
        mean = mass @ self.bar_mean
        spread = (self.bar_mean - mean[..., None]) ** 2 + self.bar_variance
        return mean, (mass * spread).sum(-1).sqrt()

    def nll(self, out: Tensor, z: Tensor) -> Tensor:
        n_bars = out.shape[-1]
        bar = (self.encode(z) * n_bars).long().clamp(0, n_bars - 1)
        log_mass = out.log_softmax(-1).gather(-1, bar[..., None])[..., 0]
        log_slope = nn.functional.logsigmoid(_SQUASH * z) + nn.functional.logsigmoid(-_SQUASH * z)
        return -(log_mass + log_slope + math.log(_SQUASH * n_bars))


Head = GaussianHead | BarHead | SkewedHead
HEADS: dict[str, type[Head]] = {"gaussian": GaussianHead, "bars": BarHead, "skewed": SkewedHead}
