"""Spectral attention: each head is an explicit stationary kernel, whose spectrum is inferred.

    pattern(x, x′) = (2/n) w(x′) Σ_f g_f cos 2πf(x − x′)

K is the Fourier features of x, Q is the same features times the gains g, and V comes from y.
Beside the stream at the points runs the frequency stream, with one row for each frequency. It
reads how much power the values have there, and sets the gains. Since KᵀV is taken first, the
cost is linear in the number of points, and the pattern is formed only for a hook. The keys'
weights w are one, unless x is crowded.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from workbench.kernels.spectra import interpolation
from workbench.models.pfn.config import ModelConfig
from workbench.models.pfn.crowding import LONGEST_CONTEXT, Correction, Crowding, key_weights
from workbench.models.pfn.weights import LayerWeights
from workbench.models.points import HookPoint, is_hooked

BY_FREQUENCY = ("hook_spectrum", "hook_gain")
"""The hooks whose rows are frequencies, not points."""
POWER_FLOOR = 1e-4
"""Added under roots and logarithms, whose slopes are infinite at zero."""
NEIGHBOUR_REACHES = (1, 3, 2, 4)
"""How many rows away a row looks on each side, in successive layers."""
HARMONIC_RATIOS = (2, 3, 3 / 2, 1 / 2, 1 / 3, 2 / 3)
GAIN_BIAS = -2.0
"""Gains start small, near softplus(−2) = 0.13."""
LOG_POWER_SCALE = 0.25
"""Brings a log power, which runs from about −9 to 0, to a range of order one."""


@dataclass
class FrequencyStream:
    """What the layers so far know about each frequency; every layer updates it."""

    rows: Tensor
    """[batch, n_frequencies, d_spectrum]"""
    crowding: Crowding | None = field(default=None, kw_only=True)

    def alive(self, rows: Tensor) -> Tensor:
        """`rows`, with zeros for the frequencies that this context cannot show."""
        return rows

    def pooled(self, rows: Tensor) -> Tensor:
        """[batch, 1, n_pools · width]"""
        return rows.mean(1, keepdim=True)

    def through(self, hook: HookPoint, rows: Tensor) -> Tensor:
        return hook(rows)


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

    def forward(self, batch: int, n_context: int, crowding: Crowding | None) -> FrequencyStream:
        n = min(n_context, LONGEST_CONTEXT)
        size = self.row_embedding.new_tensor([math.log(n / 64), 16 / max(n, 8)])
        rows = (self.row_embedding + self.size(size)).expand(batch, -1, -1)
        return FrequencyStream(rows, crowding=crowding)


def harmonic_links(frequencies: tuple[float, ...]) -> Tensor:
    """[n_frequencies · n_ratios, n_frequencies]: interpolates the rows at each ratio of each row.

    A harmonic beyond the last row reads zero.
    """
    wanted = np.outer(frequencies, HARMONIC_RATIOS).ravel()
    return torch.tensor(interpolation(wanted, np.array(frequencies), above=0), dtype=torch.float32)


class CompareRows(nn.Module):
    """A gated MLP of each row, two neighbours, the pooled rows and, if linked, its harmonics."""

    ratios: tuple[float, ...] = HARMONIC_RATIOS
    d_harmonic = 6
    """The width of what a row sends to its harmonics."""
    n_pools = 1
    links: Tensor

    def __init__(self, cfg: ModelConfig, layer: int) -> None:
        super().__init__()
        width, hidden = cfg.d_spectrum, 2 * cfg.d_spectrum
        self.reach = NEIGHBOUR_REACHES[layer % len(NEIGHBOUR_REACHES)]
        self.frequencies = cfg.frequencies
        self.to_harmonics = None
        d_seen = 3 * width
        if layer % 2:
            self.to_harmonics = nn.Linear(width, self.d_harmonic)
            self._link(cfg)
            d_seen += self.d_harmonic * len(self.ratios)
        self.ln = nn.LayerNorm(width)
        self.local = nn.Linear(d_seen, 2 * hidden, bias=False)
        self.overall = nn.Linear(self.n_pools * width, 2 * hidden)
        self.down = nn.Linear(hidden, width)

    def _link(self, cfg: ModelConfig) -> None:
        self.register_buffer("links", harmonic_links(cfg.frequencies), persistent=False)

    def _harmonics(self, sent: Tensor) -> Tensor:
        """[batch, row, ratio · d_harmonic]: what each row receives from its harmonics."""
        batch, n_rows, _ = sent.shape
        received = self.links @ rearrange(sent, "batch f d -> f (batch d)")
        return rearrange(received.view(n_rows, -1, batch, self.d_harmonic), "f r b d -> b f (r d)")

    def forward(self, rows: Tensor, stream: FrequencyStream) -> Tensor:
        rows = stream.alive(self.ln(rows))
        padded = nn.functional.pad(rows, (0, 0, self.reach, self.reach))
        seen = [padded[:, : -2 * self.reach], rows, padded[:, 2 * self.reach :]]
        if self.to_harmonics is not None:
            seen.append(self._harmonics(stream.alive(self.to_harmonics(rows))))
        hidden = self.local(torch.cat(seen, dim=-1)) + self.overall(stream.pooled(rows))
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

    comparison = CompareRows

    def __init__(self, cfg: ModelConfig, layer: int) -> None:
        super().__init__()
        self.n_heads = cfg.n_heads
        self.is_adaptive = cfg.gains == "inferred"
        self.value = nn.Linear(cfg.d_model, cfg.n_heads)
        if self.is_adaptive:
            self.read = nn.Linear(3 * cfg.n_heads, cfg.d_spectrum)
            self.read_total = nn.Linear(cfg.n_heads, cfg.d_spectrum, bias=False)
        self.compare = self.comparison(cfg, layer)
        self.ln = nn.LayerNorm(cfg.d_spectrum)
        self.gain = nn.Linear(cfg.d_spectrum, cfg.n_heads)
        nn.init.constant_(self.gain.bias, GAIN_BIAS)
        self.out = nn.Linear(cfg.n_heads, cfg.d_model, bias=False)
        self.summary = nn.Linear(cfg.d_spectrum, cfg.d_model)
        self.crowding: Correction | None = None
        self.hook_k = HookPoint()  # [batch, n_context, head, 2·n_frequencies]
        self.hook_v = HookPoint()  # [batch, n_context, head, 1]
        self.hook_gain = HookPoint()  # [batch, n_frequencies, head]
        self.hook_q = HookPoint()  # [batch, pos, head, 2·n_frequencies]
        self.hook_pattern = HookPoint()  # [batch, head, pos, n_context]
        self.hook_z = HookPoint()  # [batch, pos, head, 1]
        self.hook_result = HookPoint()  # [batch, pos, head, d_model]

    def _key_weights(self, stream: Any, n_context: int) -> tuple[Tensor | None, int]:
        """w, [batch, n_context, head or 1] or None for ones, and the n that divides their sum."""
        return stream.crowding and key_weights(stream.crowding, self.crowding), n_context

    def _gains(self, rows: Tensor, stream: Any, weights: Any) -> Tensor:
        return nn.functional.softplus(self.gain(rows))

    def _by_head(self, waves: Tensor) -> Tensor:
        return waves[:, :, None].repeat(1, 1, self.n_heads, 1)

    def _with_power(self, rows: Tensor, coefficients: Tensor, mean_square: Tensor) -> Tensor:
        """The rows, plus what they read of the values' power at their frequency and in total."""
        total_power = mean_square + POWER_FLOOR
        at_frequency = self.read(phase_free(coefficients.unflatten(1, (2, -1))))
        return rows + at_frequency + self.read_total(LOG_POWER_SCALE * total_power.log())

    def forward(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        stream: FrequencyStream,
        hook_spectrum: HookPoint,
    ) -> Tensor:
        """[grid, pos, 2F], [grid, n_context, 2F] and [batch, n_context, d] to [batch, pos, d]."""
        # Each head's own Q and K are formed only for a hook.
        is_explicit = is_hooked(self.hook_q, self.hook_k, self.hook_pattern)
        v = self.hook_v(self.value(values)[..., None])[..., 0]  # [batch, n_context, head]
        weights, n = self._key_weights(stream, v.shape[1])
        weighted, squares = (p if weights is None else weights * p for p in (v, v.square()))
        if is_explicit:
            k = self._by_head(keys)
            k = self.hook_k(k if weights is None else weights[..., None] * k)
            coefficients = 2 / n * torch.einsum("bnhf,bnh->bfh", k, v)
        else:
            coefficients = on_grids(keys.mT, 2 / n * weighted)

        rows = stream.rows
        if self.is_adaptive:
            rows = self._with_power(rows, coefficients, squares.sum(1, keepdim=True) / n)
        stream.rows = stream.through(hook_spectrum, rows + self.compare(rows, stream))
        rows = self.ln(stream.rows)
        gains = stream.through(self.hook_gain, self._gains(rows, stream, weights)).tile(2, 1)

        if is_explicit:
            q = self.hook_q(self._by_head(queries) * gains.mT[:, None])
            if is_hooked(self.hook_pattern):
                pattern = self.hook_pattern(2 / n * torch.einsum("bphf,bnhf->bhpn", q, k))
                z = torch.einsum("bhpn,bnh->bph", pattern, v)
            else:
                z = torch.einsum("bphf,bfh->bph", q, coefficients)
        else:
            z = on_grids(queries, gains * coefficients)
        return self._write(self.hook_z(z[..., None])) + self.summary(stream.pooled(rows))


def on_grids(waves: Tensor, signals: Tensor) -> Tensor:
    """`waves @ signals`, where each of the grids' matrices serves a run of consecutive tasks."""
    if len(waves) == len(signals):
        return waves @ signals
    side_by_side = rearrange(signals, "(grid task) n head -> grid n (task head)", grid=len(waves))
    product = waves @ side_by_side
    return rearrange(product, "grid m (task head) -> (grid task) m head", head=signals.shape[-1])
