"""The frequency rows of a series: which its steps resolve, and which the calendar marks.

The context spans [-1, 1], so a period of p steps lies at (n_steps − 1) / 2p Hz. Rows above the
Nyquist frequency are dead: nothing is computed for them, and hooks see zeros.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

MAX_PERIODS = 2
MAX_HARMONICS = 26
N_ROW_FEATURES = 10
N_POOLS = 3
_LONGEST_PERIOD = 1.25
"""In lengths of the context. A longer period is a trend to the model, and marks no row."""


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
