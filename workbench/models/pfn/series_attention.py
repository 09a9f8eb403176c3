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
from workbench.models.pfn.spectral import (
    NEIGHBOUR_REACHES,
    FrequencyStream,
    SpectralAttention,
    on_grids,
    with_neighbours,
)
from workbench.models.points import HookPoint, is_hooked

_RATIOS = (2, 3, 1 / 2, 1 / 3)
"""Of a row's frequency: the harmonics and subharmonics that it reads."""
_D_HARMONIC = 4
_MEMORIES = (1.5, 1000.0)
"""In steps: the heads' memories start evenly spread between these, in the logarithm."""


@dataclass
class SeriesStream(FrequencyStream):
    layout: SeriesRows
    ages: Tensor
    """[batch, n_context]: steps before the last point."""


class CompareSeriesRows(nn.Module):
    """A gated MLP of each row, two neighbours, the pooled rows and, if linked, its harmonics."""

    def __init__(self, cfg: ModelConfig, layer: int) -> None:
        super().__init__()
        width, hidden = cfg.d_spectrum, 2 * cfg.d_spectrum
        self.reach = NEIGHBOUR_REACHES[layer % len(NEIGHBOUR_REACHES)]
        self.to_harmonics = None
        d_seen = 3 * width
        if layer % 2:
            self.to_harmonics = nn.Linear(width, _D_HARMONIC)
            d_seen += _D_HARMONIC * len(_RATIOS)
        self.ln = nn.LayerNorm(width)
        self.local = nn.Linear(d_seen, 2 * hidden, bias=False)
        self.overall = nn.Linear(N_POOLS * width, 2 * hidden)
        self.down = nn.Linear(hidden, width)

    def _harmonics(self, sent: Tensor) -> Tensor:
        """What each row receives from its harmonics. One beyond the last row reads zero."""
        count = sent.shape[1]
        wanted = torch.arange(count, device=sent.device)[:, None] * sent.new_tensor(_RATIOS)
        index = wanted.round().long().clamp(max=count).flatten()
        received = nn.functional.pad(sent, (0, 0, 0, 1)).index_select(1, index)
        return received.view(len(sent), count, -1)

    def forward(self, rows: Tensor, layout: SeriesRows) -> Tensor:
        is_alive = layout.is_alive[..., None]
        rows = self.ln(rows) * is_alive
        seen = with_neighbours(rows, self.reach)
        if self.to_harmonics is not None:
            seen.append(self._harmonics(self.to_harmonics(rows) * is_alive))
        overall = self.overall((layout.pools @ rows).flatten(1))
        gate, up = (self.local(torch.cat(seen, dim=-1)) + overall[:, None]).chunk(2, dim=-1)
        return self.down(nn.functional.silu(gate) * up)


class SeriesAttention(SpectralAttention):
    def __init__(self, cfg: ModelConfig, layer: int) -> None:
        super().__init__(cfg, layer)
        self.n_frequencies = len(cfg.frequencies)
        self.summary = nn.Linear(N_POOLS * cfg.d_spectrum, cfg.d_model)
        # Named as a filter's width is, so that the optimiser lets it move faster.
        shortest, longest = map(math.log, _MEMORIES)
        self.memory_log_width = nn.Parameter(torch.linspace(shortest, longest, cfg.n_heads))

    def _make_comparison(self, cfg: ModelConfig, layer: int) -> nn.Module:
        return CompareSeriesRows(cfg, layer)

    def _through(self, hook: HookPoint, rows: Tensor, layout: SeriesRows) -> Tensor:
        """A hook sees every row of `model.frequencies`; the dead ones are zero."""
        if not is_hooked(hook):
            return rows
        count = rows.shape[1]
        alive = rows * layout.is_alive[..., None]
        return hook(nn.functional.pad(alive, (0, 0, 0, self.n_frequencies - count)))[:, :count]

    def _memory(self, ages: Tensor) -> Tensor:
        """w, [batch, n_context, head]."""
        return (-ages[:, None] / self.memory_log_width.exp()[:, None]).softmax(2).mT

    def _row_shares(self, memory: Tensor, stream: SeriesStream) -> Tensor:
        """[batch, row, head]: what each row counts for, so that gains of one copy the values.

        Many rows lie under one peak, and more for a short memory. A marked row, or the one at
        zero, can carry its peak alone.
        """
        layout = stream.layout
        n_effective_points = 1 / memory.square().sum(1, keepdim=True)
        share = 2 * layout.spacing * n_effective_points / stream.ages[:, :1, None]
        is_alone = (layout.is_marked | (layout.hertz == 0))[..., None]
        return layout.phase_share[..., None] * torch.where(is_alone, 1.0, share)

    def forward(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        stream: FrequencyStream,
        hook_spectrum: HookPoint,
    ) -> Tensor:
        """As for spectral attention. What depends on x alone may have one row for all tasks."""
        assert isinstance(stream, SeriesStream)
        layout = stream.layout
        v = self._head_values(values)
        memory = self._memory(stream.ages)
        if self._is_explicit:
            k = self.hook_k(2 * memory[..., None] * keys[:, :, None])
            coefficients = torch.einsum("bnhf,bnh->bfh", k, v)
        else:
            coefficients = on_grids(keys.mT, 2 * memory * v)

        mean_square = (memory * v.square()).sum(1, keepdim=True)
        rows = self._with_power(stream.rows, coefficients, mean_square)
        stream.rows = self._through(hook_spectrum, rows + self.compare(rows, layout), layout)
        rows = self.ln(stream.rows)
        gains = nn.functional.softplus(self.gain(rows)) * self._row_shares(memory, stream)
        gains = self._through(self.hook_gain, gains, layout).tile(2, 1)

        if self._is_explicit:
            q = self.hook_q(self._by_head(queries) * gains.mT[:, None])
            pattern = self.hook_pattern(torch.einsum("bphf,bnhf->bhpn", q, k))
            z = torch.einsum("bhpn,bnh->bph", pattern, v)
        else:
            z = on_grids(queries, gains * coefficients)
        summary = self.summary((layout.pools @ rows).flatten(1))
        return self._write(self.hook_z(z[..., None])) + summary[:, None]
