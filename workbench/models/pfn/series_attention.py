"""Spectral attention for forecasts: a head's kernel is stationary, but its memory may be short.

    pattern(x, x′) = 2 w(x′) Σ_f g_f cos 2πf(x − x′)

w sums to one over the context, and decays into the past at a rate that each head learns, as in
exponential smoothing. It depends on x alone, so the attention stays decoupled.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from workbench.models.pfn.config import ModelConfig
from workbench.models.pfn.series_rows import N_POOLS, SeriesRows
from workbench.models.pfn.spectral import CompareRows, FrequencyStream, SpectralAttention
from workbench.models.points import HookPoint, is_hooked

_MEMORIES = (1.5, 1000.0)
"""In steps: the heads' memories start evenly spread between these, in the logarithm."""


@dataclass
class SeriesStream(FrequencyStream):
    layout: SeriesRows
    ages: Tensor
    """[batch, n_context]: steps before the last point."""
    n_frequencies: int

    def alive(self, rows: Tensor) -> Tensor:
        return rows * self.layout.is_alive[..., None]

    def pooled(self, rows: Tensor) -> Tensor:
        return (self.layout.pools @ rows).flatten(1)[:, None]

    def through(self, hook: HookPoint, rows: Tensor) -> Tensor:
        """A hook sees every row of `model.frequencies`; the dead ones are zero."""
        if not is_hooked(hook):
            return rows
        count = rows.shape[1]
        padded = nn.functional.pad(self.alive(rows), (0, 0, 0, self.n_frequencies - count))
        return hook(padded)[:, :count]


class CompareSeriesRows(CompareRows):
    ratios = (2, 3, 1 / 2, 1 / 3)
    d_harmonic = 4
    n_pools = N_POOLS

    def _link(self, cfg: ModelConfig) -> None:
        """The rows are evenly spaced, so a harmonic is found by its number."""

    def _harmonics(self, sent: Tensor) -> Tensor:
        count = sent.shape[1]
        wanted = torch.arange(count, device=sent.device)[:, None] * sent.new_tensor(self.ratios)
        index = wanted.round().long().clamp(max=count).flatten()
        beyond_is_zero = nn.functional.pad(sent, (0, 0, 0, 1))
        return beyond_is_zero.index_select(1, index).view(len(sent), count, -1)


class SeriesAttention(SpectralAttention):
    comparison = CompareSeriesRows

    def __init__(self, cfg: ModelConfig, layer: int) -> None:
        super().__init__(cfg, layer)
        self.summary = nn.Linear(N_POOLS * cfg.d_spectrum, cfg.d_model)
        # Named as a filter's width is, so that the optimiser lets it move faster.
        shortest, longest = map(math.log, _MEMORIES)
        self.memory_log_width = nn.Parameter(torch.linspace(shortest, longest, cfg.n_heads))

    def _key_weights(self, stream: SeriesStream, n_context: int) -> tuple[Tensor, int]:
        """The keys carry the pattern's factor of two."""
        memory = (-stream.ages[:, None] / self.memory_log_width.exp()[:, None]).softmax(2).mT
        return 2 * memory, 2

    def _gains(self, rows: Tensor, stream: SeriesStream, weights: Tensor) -> Tensor:
        """Times what each row counts for, so that gains of one copy the values.

        Many rows lie under one peak, and more for a short memory. A marked row, or the one at
        zero, can carry its peak alone.
        """
        layout = stream.layout
        n_effective_points = 1 / (weights / 2).square().sum(1, keepdim=True)
        share = 2 * layout.spacing * n_effective_points / stream.ages[:, :1, None]
        is_alone = (layout.is_marked | (layout.hertz == 0))[..., None]
        shares = layout.phase_share[..., None] * torch.where(is_alone, 1.0, share)
        return super()._gains(rows, stream, weights) * shares
