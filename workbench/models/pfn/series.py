"""The PFN that forecasts evenly spaced series."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from workbench.core.arrays import Array, as_finite
from workbench.core.errors import InputError, MissingPart
from workbench.models.inputs import as_tensor, widened
from workbench.models.pfn.block import Block, Sources
from workbench.models.pfn.config import ModelConfig
from workbench.models.pfn.heads import SkewedHead
from workbench.models.pfn.model import HookedPFN
from workbench.models.pfn.series_attention import SeriesRows, SeriesStream, usable
from workbench.models.pfn.series_encoders import TimeEncoder, ValueEncoder
from workbench.models.pfn.steps import SeriesUnits, whole_steps
from workbench.models.points import is_hooked
from workbench.tasks import Batch
from workbench.tasks.priors.series import TOLD
from workbench.tasks.priors.series_grid import horizon

_OFF_STEP = 0.3
"""How far a query may lie from a whole step."""


class SeriesPFN(HookedPFN):
    """x may be in any units, and may have gaps. Its `mean` is the median of a skewed forecast."""

    is_forecaster = True
    head: SkewedHead
    x_encoder: TimeEncoder

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__(cfg)
        self.domain = None
        top_hertz, self._row_spacing = cfg.frequency_grid[0]
        self._n_frequencies = len(cfg.frequencies)
        self.most_steps = int(4 * top_hertz) + 1
        """The longest context, gaps included, whose Nyquist frequency has a row."""

    def _make_encoders(self) -> tuple[nn.Module, nn.Module]:
        return TimeEncoder(self.cfg), ValueEncoder(self.cfg)

    def with_periods(self, *periods: float) -> "SeriesPFN":
        """A copy that is told these likely periods, in steps: 12 for months, 24 and 168 for hours.

        A told period is a hint. The model still decides from y whether it is there.
        """
        told = SeriesPFN(self.cfg.replace(periods=periods))
        told.load_state_dict(self.state_dict())
        self._alike(told)
        return told

    def told(self, periods: Sequence[float], n_classes: int = 0) -> dict[str, Any]:
        return {"periods": periods} if len(periods) else {}

    def forecast_points(self, x: Any) -> Array:
        ordered = np.sort(as_finite(x, "x").ravel())
        steps, size = whole_steps(torch.from_numpy(ordered)[None])
        return ordered[-1] + size.item() * np.arange(1, horizon(int(steps[0, -1]) + 1) + 1)

    def rows_in_steps(self, n_steps: int) -> tuple[Array, Array]:
        """For a context this long, each living row's cycles a step, and whether it is marked."""
        last_step = torch.tensor([[n_steps - 1]], dtype=torch.float64)
        told = usable(last_step.new_tensor([self.cfg.periods]), last_step)
        rows = SeriesRows.of(last_step, told, self._row_spacing)
        return (2 * rows.hertz / last_step)[0].numpy(), rows.is_marked[0].numpy()

    def _steps_ahead(self, x: Tensor, x_query: Tensor, last_step: Tensor, size: Tensor) -> Tensor:
        reach = last_step.new_tensor([[horizon(int(last) + 1)] for last in last_step])
        if x.equal(x_query):  # analyses give the context itself, and get queries over the horizon
            return (reach * torch.arange(1, x.shape[1] + 1).to(x) / x.shape[1]).ceil()
        ahead = (x_query - x[:, -1:]) / size
        whole = ahead.round()
        if ((ahead - whole).abs() > _OFF_STEP).any() or (whole < 1).any() or (whole > reach).any():
            raise MissingPart(
                f"This model has no prediction at those x. It forecasts 1 to {int(reach.min())} "
                "whole steps after this context: model.forecast_points(x)."
            )
        return whole

    def forward(self, x: Any, y: Any, x_query: Any, periods: Any = None) -> Tensor:
        """The head's raw output. `periods` may give each task its own: [batch, any], 0 for none."""
        x, y, x_query = self.task_tensors(x, y, x_query)
        self._require_room(x, x_query)
        x, x_query = x[..., 0].detach(), x_query[..., 0].detach()
        steps, size = whole_steps(x)
        last_step = steps[:, -1:].to(x)
        if last_step.max() >= self.most_steps:
            raise InputError(
                f"This model reads at most {self.most_steps} steps, gaps included, "
                f"not {int(last_step.max()) + 1}. Give it the last ones."
            )
        told = as_tensor(self.cfg.periods if periods is None else periods, "periods", self.device)
        told = usable(told.expand(len(y), -1), last_step)
        ahead = torch.cat([steps - last_step, self._steps_ahead(x, x_query, last_step, size)], 1)
        units = SeriesUnits.of(y)

        v = self.hook_v(self.y_encoder(y, steps, told[:, :1].round().long(), units))
        sources = self._sources(v, ahead.to(v), last_step.to(v), told.to(v))
        resid = Block.first_stream(sources) + self.x_encoder(ahead, last_step, told, units)
        for block in self.blocks:
            resid = block(resid, sources)
        return self.head(resid)

    def _sources(self, v: Tensor, ahead: Tensor, last_step: Tensor, periods: Tensor) -> Sources:
        n_context = v.shape[1]
        is_one_grid = bool((ahead == ahead[:1]).all() and (periods == periods[:1]).all())
        if is_one_grid and not is_hooked(*self._affinity_hooks):
            ahead, last_step, periods = ahead[:1], last_step[:1], periods[:1]
        layout = SeriesRows.of(last_step, periods, self._row_spacing)
        angles = (4 * math.pi * ahead / last_step)[..., None] * layout.hertz[:, None]
        waves = torch.cat([angles.cos(), angles.sin()], dim=2)
        k, q = self.hook_k(waves[:, :n_context]), self.hook_q(waves[:, n_context:])
        rows, ages = self.x_encoder.rows(layout.features), -ahead[:, :n_context]
        stream = SeriesStream(rows, layout, ages, self._n_frequencies)
        return Sources(q, k, torch.cat([k, q], dim=1), v, stream)

    def run_batch(self, batch: Batch) -> Tensor:
        if not set(TOLD) <= batch.params.keys():
            return super().run_batch(batch)
        periods = np.column_stack([batch.params[name] for name in TOLD])
        return self(batch.x, batch.y, batch.x_query, periods)

    def _predicted(self, x: Tensor, y: Tensor, x_query: Tensor) -> tuple[Tensor, Tensor]:
        if x.equal(x_query):
            self.require_interpolation("predict at the context's own x")
        x, order = x.sort(dim=1)
        return super()._predicted(x, y.gather(1, order[..., 0]), x_query)

    def _series_units(self, y: Any) -> SeriesUnits:
        return SeriesUnits.of(torch.atleast_2d(as_tensor(y, "y", self.device)))

    def quantiles(self, out: Tensor, y: Any, levels: Sequence[float]) -> Tensor:
        """[level, batch, n_query], in the units of the context `y`."""
        if not all(0 < level < 1 for level in levels):
            raise InputError(f"Each level must lie between 0 and 1, not {list(levels)}.")
        units, normal = self._series_units(y), NormalDist()
        z = torch.stack([self.head.quantile(out, normal.inv_cdf(level)) for level in levels])
        return units.to_y(widened(z))

    def moments(self, out: Tensor, y: Any) -> tuple[Tensor, Tensor]:
        """The median, and half the width of the central 68%."""
        low, median, high = self.quantiles(out, y, [NormalDist().cdf(u) for u in (-1, 0, 1)])
        return median, (high - low) / 2

    def nll(self, out: Tensor, y: Any, y_query: Any) -> Tensor:
        units = self._series_units(y)
        y_query = as_tensor(y_query, "y_query", self.device)
        return self.head.nll(out, units.to_z(y_query).to(out)) + units.log_slope(y_query).to(out)
