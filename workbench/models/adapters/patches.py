"""What the Chronos models share: they read an even series in patches, and forecast quantiles."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from workbench.core.arrays import Array, as_finite
from workbench.core.errors import InputError, MissingPart
from workbench.models.adapters.base import Adapter, Build
from workbench.models.foreign import steps_ahead, with_gaps_as_nan
from workbench.models.inputs import keeping_gaps, with_gaps


def _filled(y: Any) -> tuple[Tensor, Tensor]:
    """With each series' mean for its missing values, and where those are."""
    values = with_gaps(y, "y")
    is_missing = values.isnan()
    if not is_missing.any():
        return values, is_missing
    if ((~is_missing).sum(-1) < 2).any():
        raise InputError("y needs 2 or more values that are not missing.")
    return values.where(~is_missing, values.detach().nanmean(-1, keepdim=True)), is_missing


@dataclass(frozen=True)
class EvenSeries:
    """A batch of tasks, with a place for every step."""

    values: Tensor
    """[batch, series, step]: any covariates, and then y. A missing value is NaN."""
    ages: Tensor
    """[batch, n_context]: how many steps each point lies before the last."""
    ahead: Tensor
    """[batch, n_query]: each query's step of the forecast, from 0."""

    @property
    def n_steps(self) -> int:
        return int(self.ahead.max()) + 1


class PatchForecaster(Adapter):
    is_forecaster = True
    module: Any

    def __init__(self, module: Any, build: Build) -> None:
        super().__init__(module, build)
        settings = module.chronos_config
        self.n_heads = module.config.num_heads
        self.quantiles: list[float] = list(settings.quantiles)
        if not all(0 < level < 1 for level in self.quantiles):
            raise ValueError("its quantiles must lie between 0 and 1.")
        self.patch_size = settings.input_patch_size
        self._context_length: int = settings.context_length
        self._max_steps = self._context_length
        self._analysed_steps = self.patch_size
        """What it forecasts when an analysis gives it the context itself as the queries."""

    def _even(self, x: Tensor, y: Tensor, x_query: Tensor) -> EvenSeries:
        time, order = x[..., 0].sort(dim=1)
        columns = [*x[..., 1:].unbind(2), y]
        spread = [with_gaps_as_nan(time, column.gather(1, order)) for column in columns]
        even = spread[-1][0]
        ages = ((even[:, -1:] - x[..., 0]) / (even[:, -1:] - even[:, -2:-1])).round().long()
        if x[..., 0].equal(x_query[..., 0]):
            ahead = torch.arange(self._analysed_steps).expand(len(y), -1)
        else:
            ahead = steps_ahead(even, x_query[..., 0], self._max_steps)
        if even.shape[1] == y.shape[1]:  # months are even too, though they differ in length
            ages = y.shape[1] - 1 - order.argsort(1)
        values = self._typed(torch.stack([own for _, own in spread], dim=1))
        return EvenSeries(values, ages.to(self.device), ahead.to(self.device))

    def _forecast_rows(self, series: EvenSeries) -> Tensor:
        """[batch, n_query]: the row of a stream, from its end, that forecasts each query."""
        raise NotImplementedError

    def rows_of_points(self, x: Any, y: Any, x_query: Any) -> tuple[Tensor, Tensor]:
        if self.module.chronos_config.input_patch_stride != self.patch_size:
            raise MissingPart("This model's patches overlap, so no one row holds a point.")
        series = self._even(*self.task_tensors(x, y, x_query))
        n_read = min(series.values.shape[2], self._context_length)
        patches = (n_read - 1) // self.patch_size - series.ages // self.patch_size
        return patches.masked_fill(series.ages >= n_read, -1), self._forecast_rows(series)

    def _at_queries(self, quantiles: Tensor, series: EvenSeries) -> Tensor:
        """From [batch, step, quantile]."""
        return quantiles.take_along_dim(series.ahead[..., None], 1)

    def _in_own_units(self, quantiles: Tensor, series: EvenSeries) -> Tensor:
        """Undoes the network's own scaling, which is by the part of y that it reads."""
        norm = self.module.instance_norm
        _, units = norm(series.values[:, -1, -self._context_length :])
        return norm.inverse(quantiles.flatten(1), units).view_as(quantiles).to(quantiles)

    def output_from(self, h: Tensor, x: Any, y: Any, x_query: Any, n_classes: int = 0) -> Tensor:
        x, y, x_query = self.task_tensors(x, y, x_query)
        location, scale = self._units(y)
        series = self._even(x, (y - location) / scale, x_query)
        quantiles = self.unembed(h)
        if series.n_steps > quantiles.shape[1]:
            raise MissingPart(f"One H gives this model's next {quantiles.shape[1]} steps alone.")
        return self._at_queries(self._in_own_units(quantiles, series), series)

    def in_units_of(self, base: Any, out: Any, x: Any, y: Any, x_query: Any) -> Any:
        """The package scales a long series again, by the part of it that it reads."""
        if np.shape(y)[-1] <= self._context_length:
            return out
        return self._with_last_stream_of(y, base, x, x_query)

    def task_tensors(self, x: Any, y: Any, x_query: Any) -> tuple[Tensor, Tensor, Tensor]:
        """NaN in y or in a covariate is a missing value, which the package masks."""
        filled, is_missing = _filled(y)
        x, y, x_query = keeping_gaps(super().task_tensors, x, filled, x_query)
        for name, points in (("x", x), ("x_query", x_query)):
            if points[..., 0].isnan().any():
                raise InputError(f"{name} contains NaN or a masked value where a time must be.")
        return x, y.masked_fill(is_missing.to(y.device), torch.nan), x_query

    def _units(self, y: Any) -> tuple[Tensor, Tensor]:
        return super()._units(_filled(y)[0])

    def forecast_points(self, x: Any) -> Array:
        ordered = torch.from_numpy(np.sort(as_finite(x, "x").ravel()))[None]
        return super().forecast_points(with_gaps_as_nan(ordered, ordered)[0])

    def _predicted(self, x: Tensor, y: Tensor, x_query: Tensor) -> tuple[Tensor, Tensor]:
        if x[..., 0].equal(x_query[..., 0]):
            self.require_interpolation("predict at the context's own x")
        return super()._predicted(x, y, x_query)

    def _standard_moments(self, out: Tensor) -> tuple[Tensor, Tensor]:
        """The median (the package's "mean"), and a normal's fit to the 10% and 90% quantiles."""
        low, middle, high = (
            np.abs(np.subtract(self.quantiles, p)).argmin() for p in (0.1, 0.5, 0.9)
        )
        width = NormalDist().inv_cdf(self.quantiles[high]) - NormalDist().inv_cdf(
            self.quantiles[low]
        )
        return out[..., middle], (out[..., high] - out[..., low]).abs() / width


def plain_settings(settings: dict[str, Any]) -> dict[str, Any]:
    # A config may name an attention kernel to download, which would be code.
    plain = {key: value for key, value in settings.items() if "implementation" not in key}
    plain["attn_implementation"] = "sdpa"
    # The published 0.05 shrinks every norm and matrix, and new layers then write next to nothing.
    plain["initializer_factor"] = 1.0
    return plain


def with_plain_embeddings(network: Any) -> nn.Module:
    """The package's own start for the patch embeddings would drown the layers."""
    for embedding in (network.input_patch_embedding, network.output_patch_embedding):
        for part in embedding.modules():
            if isinstance(part, nn.Linear):
                part.reset_parameters()
    return network
