"""How the forecasting PFN's two streams start.

A query starts from its distance ahead and the series' overall sizes. Whatever it learns of the
trend or a season, it learns through attention. The numbers in each list of features only bring
them to a size of about one; trained weights depend on them.
"""

import torch
from torch import Tensor, nn

from workbench.models.pfn.config import ModelConfig
from workbench.models.pfn.series_attention import N_ROW_FEATURES
from workbench.models.pfn.steps import SeriesUnits

_DECAYS = (1.0, 4.0, 16.0)
"""In steps."""
_N_VALUE_FEATURES = 11
_N_TIME_FEATURES = 6 + len(_DECAYS)
_N_OVERALL_FEATURES = 8
_SMALLEST_SQUARE = 0.02
_SMALLEST_CHANGE = 1e-4


def _differences(values: Tensor, steps: Tensor, lag: Tensor) -> tuple[Tensor, Tensor]:
    """The change over `lag` steps, and whether there is a point that far back."""
    wanted = steps - lag
    earlier = torch.searchsorted(steps, wanted)
    is_known = (steps.gather(1, earlier) == wanted) & (lag > 0)
    return (values - values.gather(1, earlier)) * is_known, is_known


def _with_size(change: Tensor, is_known: Tensor) -> list[Tensor]:
    log_size = 0.4 * (change.square() + _SMALLEST_SQUARE).log() * is_known
    return [2 * (change / 2).asinh(), log_size]


class ValueEncoder(nn.Module):
    """φy: the value, and its changes over one step and over the shortest season."""

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__()
        self.embedding = nn.Parameter(0.3 * torch.randn(_N_VALUE_FEATURES, cfg.d_model))

    def forward(self, y: Tensor, steps: Tensor, season: Tensor, units: SeriesUnits) -> Tensor:
        z = units.to_z(y)
        shifted = y - y[:, -1:]
        size = shifted.abs().mean(1, keepdim=True)
        in_changes = z * (units.scale / units.change)
        change, has_last = _differences(in_changes, steps, torch.ones_like(season))
        seasonal, has_season = _differences(z, steps, season)
        surprise, _ = _differences(change, steps, season)
        features = [
            z * (units.scale / units.spread) / 1.5,
            z.asinh() / 1.5,
            shifted / torch.where(size > 0, size, 1.0) / 1.5,
            *_with_size(change, has_last),
            *_with_size(2 * seasonal, has_season),
            *_with_size(surprise, has_season),
            ~has_last,
            has_season,
        ]
        return torch.stack(features, dim=2).to(self.embedding) @ self.embedding


class TimeEncoder(nn.Module):
    """φx: when each point is, and what holds for the whole series. It also starts the rows."""

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__()
        self.embedding = nn.Parameter(0.3 * torch.randn(_N_TIME_FEATURES, cfg.d_model))
        self.overall = nn.Sequential(
            nn.Linear(_N_OVERALL_FEATURES, cfg.d_model),
            nn.SiLU(),
            nn.Linear(cfg.d_model, cfg.d_model),
        )
        self.rows = nn.Sequential(
            nn.Linear(N_ROW_FEATURES, 2 * cfg.d_spectrum),
            nn.SiLU(),
            nn.Linear(2 * cfg.d_spectrum, cfg.d_spectrum),
        )

    def forward(
        self, ahead: Tensor, last_step: Tensor, periods: Tensor, units: SeriesUnits
    ) -> Tensor:
        """`ahead` is [batch, pos]: steps after the last point, so negative in the context."""
        overall = torch.cat(
            [
                (units.change / units.spread).log() + 1,
                units.is_warped,
                units.is_warped * (units.change.clamp(min=_SMALLEST_CHANGE).log() / 2 + 1.5),
                (last_step / 64).log(),
                periods[:, :1] > 0,
                periods.log1p() / 2,
                4 / periods[:, :1].clamp(min=4),
            ],
            dim=1,
        ).to(self.embedding)
        ahead, last_step, periods = (v.to(self.embedding) for v in (ahead, last_step, periods))
        future = ahead.clamp(min=0)
        features = [
            2 * ahead / last_step,
            ahead > 0,
            2 * (future / 24).asinh(),
            ahead.abs().log1p() / 2 - 1,
            future.sqrt() / 4,
            (-ahead.abs() / periods[:, :1].clamp(min=2)).exp(),
            *((-ahead.abs() / decay).exp() for decay in _DECAYS),
        ]
        return torch.stack(features, dim=2) @ self.embedding + self.overall(overall)[:, None]
