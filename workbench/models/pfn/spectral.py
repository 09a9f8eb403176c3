"""Spectral attention: each head is an explicit stationary kernel, whose spectrum is inferred.

    pattern(x, x′) = (2/n) Σ_f g_f cos 2πf(x − x′)

K is the Fourier features of x, Q is the same features times the gains g, and V comes from y.
Beside the stream at the points runs the frequency stream, with one row for each frequency. It
reads how much power the values have there, and sets the gains. Since KᵀV is taken first, the
cost is linear in the number of points, and the pattern is formed only for a hook.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from workbench.kernels.spectra import interpolation
from workbench.models.pfn.config import ModelConfig
from workbench.models.pfn.weights import LayerWeights
from workbench.models.points import HookPoint, is_hooked

BY_FREQUENCY = ("hook_spectrum", "hook_gain")
"""The hooks whose rows are frequencies, not points."""
POWER_FLOOR = 1e-4
"""Added under roots and logarithms, whose slopes are infinite at zero."""
LONGEST_CONTEXT = 1024
"""A longer context is reported to the stream as this long, so that no weight extrapolates."""
NEIGHBOUR_REACHES = (1, 3, 2, 4)
"""How many rows away a row looks on each side, in successive layers."""
HARMONIC_RATIOS = (2, 3, 3 / 2, 1 / 2, 1 / 3, 2 / 3)
D_HARMONIC = 6
"""The width of what a row sends to its harmonics."""
GAIN_BIAS = -2.0
"""Gains start small, near softplus(−2) = 0.13."""
LOG_POWER_SCALE = 0.25
"""Brings a log power, which runs from about −9 to 0, to a range of order one."""


@dataclass
class FrequencyStream:
    """What the layers so far know about each frequency; every layer updates it."""

    rows: Tensor
    """[batch, n_frequencies, d_spectrum]"""


class FixedWaves(nn.Module):
    """φx(x) = [cos 2πfx ‖ sin 2πfx], at the frequencies of the stream's rows."""

    frequencies: Tensor

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__()
        frequencies = torch.tensor(cfg.frequencies, dtype=torch.float32)
        self.register_buffer("frequencies", frequencies, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        angles = x * (2 * math.pi * self.frequencies)
        return torch.cat([angles.cos(), angles.sin()], dim=-1)


class SpectrumEncoder(nn.Module):
    """Starts the frequency stream from what is known before y: each row's place, and n."""

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__()
        # Random slow waves along the rows, so that neighbouring rows start alike.
        position = torch.tensor(cfg.frequencies, dtype=torch.float32)[:, None].log1p()
        rates = 2 * torch.randn(cfg.d_spectrum)
        phases = 2 * math.pi * torch.rand(cfg.d_spectrum)
        self.row_embedding = nn.Parameter(0.5 * torch.cos(position * rates + phases))
        self.size = nn.Linear(2, cfg.d_spectrum)

    def forward(self, batch: int, n_context: int) -> FrequencyStream:
        n = min(n_context, LONGEST_CONTEXT)
        size = self.row_embedding.new_tensor([math.log(n / 64), 16 / max(n, 8)])
        return FrequencyStream((self.row_embedding + self.size(size)).expand(batch, -1, -1))


def harmonic_links(frequencies: tuple[float, ...]) -> Tensor:
    """[n_frequencies · n_ratios, n_frequencies]: interpolates the rows at each ratio of each row.

    A harmonic beyond the last row reads zero.
    """
    wanted = np.outer(frequencies, HARMONIC_RATIOS).ravel()
    return torch.tensor(interpolation(wanted, np.array(frequencies), above=0), dtype=torch.float32)


def with_neighbours(rows: Tensor, reach: int) -> list[Tensor]:
    """The rows `reach` below, the rows, and those `reach` above; zero beyond either end."""
    padded = nn.functional.pad(rows, (0, 0, reach, reach))
    return [padded[:, : -2 * reach], rows, padded[:, 2 * reach :]]


class CompareRows(nn.Module):
    """A gated MLP of each row, its two neighbours, the mean row and, if linked, its harmonics."""

    links: Tensor

    def __init__(self, cfg: ModelConfig, layer: int) -> None:
        super().__init__()
        width, hidden = cfg.d_spectrum, 2 * cfg.d_spectrum
        self.reach = NEIGHBOUR_REACHES[layer % len(NEIGHBOUR_REACHES)]
        self.frequencies = cfg.frequencies
        self.to_harmonics = None
        d_seen = 3 * width
        if layer % 2:
            self.to_harmonics = nn.Linear(width, D_HARMONIC)
            self.register_buffer("links", harmonic_links(cfg.frequencies), persistent=False)
            d_seen += D_HARMONIC * len(HARMONIC_RATIOS)
        self.ln = nn.LayerNorm(width)
        self.local = nn.Linear(d_seen, 2 * hidden, bias=False)
        self.overall = nn.Linear(width, 2 * hidden)
        self.down = nn.Linear(hidden, width)

    def forward(self, rows: Tensor) -> Tensor:
        rows = self.ln(rows)
        seen = with_neighbours(rows, self.reach)
        if self.to_harmonics is not None:
            sent = rearrange(self.to_harmonics(rows), "batch f d -> f (batch d)")
            received = (self.links @ sent).view(rows.shape[1], -1, len(rows), D_HARMONIC)
            seen.append(rearrange(received, "f ratio batch d -> batch f (ratio d)"))
        hidden = self.local(torch.cat(seen, dim=-1)) + self.overall(rows.mean(1, keepdim=True))
        gate, up = hidden.chunk(2, dim=-1)
        return self.down(nn.functional.silu(gate) * up)


def phase_free(coefficients: Tensor) -> Tensor:
    """What a shift of x leaves alone, from [batch, 2, n_frequencies, head].

    For each head: the size, the log power, and the cosine of the phase against the previous head's.
    """
    cos, sin = coefficients.unbind(1)
    power = cos * cos + sin * sin + POWER_FLOOR
    size = power.sqrt()
    agreement = (cos * cos.roll(1, -1) + sin * sin.roll(1, -1)) / (size * size.roll(1, -1))
    return torch.cat([size, LOG_POWER_SCALE * power.log() + 1, agreement], dim=-1)


class SpectralAttention(LayerWeights):
    """Heads of one channel each. Q and K may have one row for each run of tasks on one grid."""

    def __init__(self, cfg: ModelConfig, layer: int) -> None:
        super().__init__()
        self.n_heads = cfg.n_heads
        self.is_adaptive = cfg.gains == "inferred"
        self.value = nn.Linear(cfg.d_model, cfg.n_heads)
        if self.is_adaptive:
            self.read = nn.Linear(3 * cfg.n_heads, cfg.d_spectrum)
            self.read_total = nn.Linear(cfg.n_heads, cfg.d_spectrum, bias=False)
        self.compare = self._make_comparison(cfg, layer)
        self.ln = nn.LayerNorm(cfg.d_spectrum)
        self.gain = nn.Linear(cfg.d_spectrum, cfg.n_heads)
        nn.init.constant_(self.gain.bias, GAIN_BIAS)
        self.out = nn.Linear(cfg.n_heads, cfg.d_model, bias=False)
        self.summary = nn.Linear(cfg.d_spectrum, cfg.d_model)
        self.hook_k = HookPoint()  # [batch, n_context, head, 2·n_frequencies]
        self.hook_v = HookPoint()  # [batch, n_context, head, 1]
        self.hook_gain = HookPoint()  # [batch, n_frequencies, head]
        self.hook_q = HookPoint()  # [batch, pos, head, 2·n_frequencies]
        self.hook_pattern = HookPoint()  # [batch, head, pos, n_context]
        self.hook_z = HookPoint()  # [batch, pos, head, 1]
        self.hook_result = HookPoint()  # [batch, pos, head, d_model]

    def _make_comparison(self, cfg: ModelConfig, layer: int) -> nn.Module:
        return CompareRows(cfg, layer)

    @property
    def _is_explicit(self) -> bool:
        """Whether a hook needs each head's own Q and K, which are otherwise never formed."""
        return is_hooked(self.hook_q, self.hook_k, self.hook_pattern)

    def _head_values(self, values: Tensor) -> Tensor:
        """[batch, n_context, head]"""
        return self.hook_v(self.value(values)[..., None])[..., 0]

    def _by_head(self, waves: Tensor) -> Tensor:
        return waves[:, :, None].repeat(1, 1, self.n_heads, 1)

    def _with_power(self, rows: Tensor, coefficients: Tensor, mean_square: Tensor) -> Tensor:
        """The rows, plus what they read of the values' power at their frequency and in total."""
        total_power = mean_square + POWER_FLOOR
        at_frequency = self.read(phase_free(coefficients.unflatten(1, (2, -1))))
        return rows + at_frequency + self.read_total(LOG_POWER_SCALE * total_power.log())

    def _inferred(self, rows: Tensor, coefficients: Tensor, v: Tensor) -> Tensor:
        """The rows after this layer. With fixed gains, they never depend on y."""
        if self.is_adaptive:
            rows = self._with_power(rows, coefficients, v.square().mean(1, keepdim=True))
        return rows + self.compare(rows)

    def forward(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        stream: FrequencyStream,
        hook_spectrum: HookPoint,
    ) -> Tensor:
        """[grid, pos, 2F], [grid, n_context, 2F] and [batch, n_context, d] to [batch, pos, d]."""
        v = self._head_values(values)
        scale = 2 / v.shape[1]
        if self._is_explicit:
            k = self.hook_k(self._by_head(keys))
            coefficients = scale * torch.einsum("bnhf,bnh->bfh", k, v)
        else:
            coefficients = on_grids(keys.mT, scale * v)

        stream.rows = hook_spectrum(self._inferred(stream.rows, coefficients, v))
        rows = self.ln(stream.rows)
        gains = self.hook_gain(nn.functional.softplus(self.gain(rows))).tile(2, 1)

        if self._is_explicit:
            q = self.hook_q(self._by_head(queries) * gains.mT[:, None])
            if is_hooked(self.hook_pattern):
                pattern = self.hook_pattern(scale * torch.einsum("bphf,bnhf->bhpn", q, k))
                z = torch.einsum("bhpn,bnh->bph", pattern, v)
            else:
                z = torch.einsum("bphf,bfh->bph", q, coefficients)
        else:
            z = on_grids(queries, gains * coefficients)
        return self._write(self.hook_z(z[..., None])) + self.summary(rows.mean(1, keepdim=True))


def on_grids(waves: Tensor, signals: Tensor) -> Tensor:
    """`waves @ signals`, where each of the grids' matrices serves a run of consecutive tasks."""
    if len(waves) == len(signals):
        return waves @ signals
    side_by_side = rearrange(signals, "(grid task) n head -> grid n (task head)", grid=len(waves))
    product = waves @ side_by_side
    return rearrange(product, "grid m (task head) -> (grid task) m head", head=signals.shape[-1])
