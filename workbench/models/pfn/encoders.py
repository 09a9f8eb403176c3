"""φx and φy."""

import math

import torch
from torch import Tensor, nn

from workbench.models.pfn.config import ModelConfig
from workbench.models.pfn.spectral import FixedWaves

LOCALITY_FREQUENCY = 0.125
"""cos(2π·0.125·τ) falls steadily out to τ = 4, so a head can build a local window from it."""


def _waves(cycles: Tensor) -> Tensor:
    angles = 2 * math.pi * cycles
    return torch.cat([angles.cos(), angles.sin()], dim=-1)


class FourierEncoder(nn.Module):
    """φx(x) = W [cos 2πbx ‖ sin 2πbx] with fixed Gaussian b: the paper's equation 7."""

    bank: Tensor

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__()
        spread = cfg.frequency_scale / math.sqrt(cfg.n_inputs)
        self.register_buffer("bank", spread * torch.randn(cfg.n_inputs, cfg.d_x // 2))
        self.mix = nn.Linear(cfg.d_x, cfg.d_x)
        nn.init.orthogonal_(self.mix.weight, gain=math.sqrt(2))  # unit variance

    def forward(self, x: Tensor) -> Tensor:
        return self.mix(_waves(x @ self.bank))


class WaveEncoder(nn.Module):
    """φx(x) = [cos 2πfx ‖ sin 2πfx], unmixed, so that a shift of x is a rotation of φx."""

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__()
        self.frequencies = nn.Parameter(
            torch.linspace(0.3, cfg.frequency_scale, cfg.d_model // 2 - 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return _waves(x * nn.functional.pad(self.frequencies, (1, 0), value=LOCALITY_FREQUENCY))


class AffineEncoder(nn.Module):
    """φx(x) = Wx, as the localisation theorem assumes; `mlp` adds a hidden layer beside it."""

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__()
        self.linear = nn.Linear(cfg.n_inputs, cfg.d_x, bias=False)
        # Unit variance for x uniform on [-1, 1], and no direction of x favoured.
        nn.init.orthogonal_(self.linear.weight, gain=math.sqrt(3 * max(cfg.d_x / cfg.n_inputs, 1)))
        self.bend = None
        if cfg.x_encoder == "mlp":
            self.bend = nn.Sequential(nn.GELU(), nn.Linear(cfg.d_x, cfg.d_x))

    def forward(self, x: Tensor) -> Tensor:
        straight = self.linear(x)
        return straight if self.bend is None else straight + self.bend(straight)


def make_x_encoder(cfg: ModelConfig) -> nn.Module:
    if cfg.attention == "relevance":
        return nn.Identity()  # any mixing of the inputs would depend on their order
    if cfg.attention == "spectral":
        return FixedWaves(cfg)
    if cfg.attention == "stationary":
        return WaveEncoder(cfg)
    return FourierEncoder(cfg) if cfg.x_encoder == "fourier" else AffineEncoder(cfg)


def make_y_encoder(cfg: ModelConfig) -> nn.Module:
    width = cfg.d_model
    if cfg.y_encoder == "linear":
        return nn.Linear(1, width)
    first, second, third = nn.Linear(1, width), nn.Linear(width, width), nn.Linear(width, width)
    with torch.no_grad():  # a squashed y spans only 0.5 ± 0.17: spread it to unit variance
        first.weight.normal_(std=6.0)
        first.bias.sub_(0.5 * first.weight[:, 0])
    for layer in (second, third):
        nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(first, nn.GELU(), second, nn.GELU(), third)
