"""Spectral attention for forecasts: a head's kernel is stationary, but its memory may be short.

    pattern(x, x′) = 2 w(x′) Σ_f g_f cos 2πf(x − x′)

w sums to one over the context, and decays into the past at a rate that each head learns, as in
exponential smoothing. It depends on x alone, so the attention stays decoupled.

The context spans [-1, 1], so a period of p steps lies at (n_steps − 1) / 2p Hz. Rows above the
Nyquist frequency are dead: nothing is computed for them, and hooks see zeros.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from workbench.models.pfn.config import ModelConfig
from workbench.models.pfn.spectral import CompareRows, FrequencyStream, SpectralAttention
from workbench.models.points import HookPoint, is_hooked

MAX_PERIODS = 2
MAX_HARMONICS = 26
N_ROW_FEATURES = 10
N_POOLS = 3
_LONGEST_PERIOD = 1.25
"""In lengths of the context. A longer period is a trend to the model, and marks no row."""
_MEMORIES = (1.5, 1000.0)
"""In steps: the heads' memories start evenly spread between these, in the logarithm."""


@dataclass(frozen=True)
class SeriesRows:
    """Of a batch, up to the highest row that is alive in any task. Each is [batch, row, …]."""

    hertz: Tensor
    """A marked row has moved onto its harmonic, by at most half the rows' spacing."""
    is_alive: Tensor
    is_marked: Tensor
    phase_share: Tensor
    """A half at zero and at the Nyquist frequency, where a wave has one phase; zero if dead."""
    features: Tensor
    """[batch, row, N_ROW_FEATURES]: what is known of a row before y."""
    pools: Tensor
    """[batch, N_POOLS, row]: means over all rows, over the marked ones, and over the slow ones."""
    spacing: float

    @classmethod
    def of(cls, last_step: Tensor, periods: Tensor, spacing: float) -> "SeriesRows":
        """`last_step` is [batch, 1], and `periods` [batch, MAX_PERIODS] as `usable` gives."""
        nyquist = last_step / 4
        top = (nyquist / spacing).round()
        index = torch.arange(int(top.max()) + 1).to(last_step)
        hertz = torch.minimum(index * spacing, nyquist)
        is_alive = index <= top
        is_marked = torch.zeros_like(is_alive)
        calendar_features = []
        for period in periods.T.flip(0)[..., None]:  # the shortest last, so that it keeps its rows
            fundamental = last_step / (2 * period.clamp(min=1))
            number = (index * spacing / fundamental).round()
            is_nearest = (number * fundamental / spacing).round() == index
            is_harmonic = (number >= 1) & (number <= (period / 2).clamp(max=MAX_HARMONICS))
            is_of_period = is_nearest & is_harmonic & is_alive
            hertz = torch.where(is_of_period, number * fundamental, hertz)
            is_marked = is_marked | is_of_period
            calendar_features += [is_of_period.to(hertz), is_of_period / number.clamp(min=1)]
        has_one_phase = (index == 0) | (hertz > nyquist - spacing / 4)
        phase_share = is_alive * torch.where(has_one_phase, 0.5, 1.0)
        features = [
            *calendar_features,
            (index == 0).expand_as(hertz),
            1 / (1 + hertz),
            hertz.log1p() / 2 - 1,
            2 * hertz / nyquist - 1,
            ((hertz + spacing) / nyquist).log() / 2 + 1,
            (last_step / 64).log().expand_as(hertz) / 2,
        ]
        pools = torch.stack([is_alive, is_marked, is_alive / (1 + hertz) ** 2], dim=1)
        pools = pools / pools.sum(2, keepdim=True).clamp(min=1)
        return cls(
            hertz, is_alive, is_marked, phase_share, torch.stack(features, dim=2), pools, spacing
        )


def usable(periods: Tensor, last_step: Tensor) -> Tensor:
    """[batch, MAX_PERIODS]: the shortest periods that the context can show; zero for none."""
    is_usable = (periods >= 2) & (periods <= _LONGEST_PERIOD * last_step)
    kept = torch.where(is_usable, periods, torch.inf)
    padded = torch.nn.functional.pad(kept, (0, MAX_PERIODS), value=torch.inf)
    return padded.sort(dim=1).values[:, :MAX_PERIODS].nan_to_num(posinf=0)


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
