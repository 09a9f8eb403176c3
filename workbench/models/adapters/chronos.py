"""Chronos-Bolt: a T5 that reads a series in patches, and forecasts quantiles.

Its encoder's layers come first, then its decoder's, whose `attn` is the attention to the encoder.
"""

import json
from collections.abc import Sequence
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from workbench.core.arrays import Array, as_finite, as_floats
from workbench.core.errors import InputError
from workbench.models.adapters.base import Adapter, Build, importing, reading, with_weights
from workbench.models.adapters.files import file_in_folder
from workbench.models.attention_taps import AttentionTap
from workbench.models.foreign import steps_ahead, with_gaps_as_nan
from workbench.models.hooked import Step
from workbench.models.points import is_hooked
from workbench.models.sites import RowKind, layer_hook

with importing("Chronos", "chronos"):
    from chronos.chronos_bolt import ChronosBoltModelForForecasting, ChronosBoltPipeline
    from transformers import T5Config

_TIED_TO_SHARED = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight")


def _filled(y: Any) -> tuple[Tensor, Tensor]:
    """With each series' mean for its missing values, and where those are."""
    values = y if isinstance(y, Tensor) else torch.from_numpy(as_floats(y, "y").copy())
    is_missing = values.isnan()
    if not is_missing.any():
        return values, is_missing
    if ((~is_missing).sum(-1) < 2).any():
        raise InputError("y needs 2 or more values that are not missing.")
    return values.where(~is_missing, values.detach().nanmean(-1, keepdim=True)), is_missing


class ChronosBolt(Adapter):
    n_inputs = 1
    is_forecaster = True

    def __init__(self, module: Any, build: Build) -> None:
        super().__init__(module, build)
        self._n_encoder_layers = len(module.encoder.block)
        self.n_layers = self._n_encoder_layers + len(module.decoder.block)
        self.n_heads = module.config.num_heads
        self.quantiles: list[float] = list(module.chronos_config.quantiles)
        self.horizon = module.chronos_config.prediction_length
        self._context_length: int = module.chronos_config.context_length
        for layer in self.layers:
            self._tap_layer(layer)

    def _tap_layer(self, layer: int) -> None:
        rows: RowKind
        if layer < self._n_encoder_layers:
            block, rows = f"encoder.block.{layer}", "patches"
            attention, mlp = f"{block}.layer.0.SelfAttention", f"{block}.layer.1"
        else:
            block, rows = f"decoder.block.{layer - self._n_encoder_layers}", "other"
            attention, mlp = f"{block}.layer.1.EncDecAttention", f"{block}.layer.2"
            self._tap(layer_hook("self_attn_out", layer), f"{block}.layer.0.SelfAttention", rows)
        self._tap_stream(layer, block, rows)
        heads = self._heads(f"blocks.{layer}.attn", rows, key_rows="patches")
        self.taps.append(AttentionTap(attention, [heads]))
        self._tap(layer_hook("attn_out", layer), attention, rows)
        self._tap(layer_hook("resid_mid", layer), mlp, rows, side="input")
        self._tap(layer_hook("mlp_out", layer), f"{mlp}.DenseReluDense", rows)

    def steps(self, layer: int) -> Sequence[Step]:
        if layer < self._n_encoder_layers:
            return "attn_out", "mlp_out"
        return "self_attn_out", "attn_out", "mlp_out"

    def first_layer_of_stream(self, layer: int) -> int:
        return 0 if layer < self._n_encoder_layers else self._n_encoder_layers

    def in_units_of(self, base: Any, out: Any, x: Any, y: Any, x_query: Any) -> Any:
        """The package scales a long series again, by the part of it that it reads."""
        if np.shape(y)[-1] <= self._context_length:
            return out
        return self._with_last_stream_of(y, base, x, x_query)

    def task_tensors(self, x: Any, y: Any, x_query: Any) -> tuple[Tensor, Tensor, Tensor]:
        """NaN in y is a missing value, which the package masks."""
        filled, is_missing = _filled(y)
        x, y, x_query = super().task_tensors(x, filled, x_query)
        return x, y.masked_fill(is_missing.to(y.device), torch.nan), x_query

    def _units(self, y: Any) -> tuple[Tensor, Tensor]:
        return super()._units(_filled(y)[0])

    def forecast_points(self, x: Any) -> Array:
        ordered = torch.from_numpy(np.sort(as_finite(x, "x").ravel()))[None]
        return super().forecast_points(with_gaps_as_nan(ordered, ordered)[0])

    def _quantiles(self, series: Tensor, n_steps: int) -> Tensor:
        """[batch, step, quantile]. Beyond its horizon, the package feeds its forecast back in."""
        if n_steps <= self.horizon:
            return self.module(context=series).quantile_preds.mT
        if is_hooked(*self.points):
            raise InputError(f"With hooks, this model forecasts at most {self.horizon} steps.")
        return ChronosBoltPipeline(self.module).predict(series, n_steps).mT.to(series)

    def _run(self, x: Tensor, y: Tensor, x_query: Tensor) -> Tensor:
        """Quantiles at the queries. Analyses give the context itself, and get the whole horizon."""
        is_analysis = x.equal(x_query)
        x, order = x[..., 0].sort(dim=1)
        x, y = with_gaps_as_nan(x, y.gather(1, order))
        series = self._typed(y)
        if is_analysis:
            return self._quantiles(series, self.horizon)
        steps = steps_ahead(x, x_query[..., 0], self._context_length).to(self.device)
        return self._quantiles(series, int(steps.max()) + 1).take_along_dim(steps[..., None], 1)

    def _predicted(self, x: Tensor, y: Tensor, x_query: Tensor) -> tuple[Tensor, Tensor]:
        if x.equal(x_query):
            self.require_interpolation("predict at the context's own x")
        return super()._predicted(x, y, x_query)

    def _standard_moments(self, out: Tensor) -> tuple[Tensor, Tensor]:
        """The median (the package's "mean"), and a normal's fit to the outer quantiles."""
        low, high = (NormalDist().inv_cdf(self.quantiles[end]) for end in (0, -1))
        median = out[..., self.quantiles.index(0.5)]
        return median, (out[..., -1] - out[..., 0]).abs() / (high - low)


def _network(settings: dict[str, Any]) -> nn.Module:
    # A config may name an attention kernel to download, which would be code.
    plain = {key: value for key, value in settings.items() if "implementation" not in key}
    plain["attn_implementation"] = "sdpa"
    # The published 0.05 shrinks every norm and matrix, and new layers then write next to nothing.
    plain["initializer_factor"] = 1.0
    network = ChronosBoltModelForForecasting(T5Config(**plain))
    # That factor is also the deviation of the patch embeddings, which would then drown the layers.
    for embedding in (network.input_patch_embedding, network.output_patch_embedding):
        for part in embedding.modules():
            if isinstance(part, nn.Linear):
                part.reset_parameters()
    return network


def load(location: str) -> ChronosBolt:
    """From a folder with config.json and model.safetensors, or a hub name."""
    with reading(location, "Chronos-Bolt"):
        settings = json.loads(file_in_folder(location, "config.json").read_bytes())
        if "input_patch_size" not in settings.get("chronos_config", {}):
            raise InputError(f"{location} is no Chronos-Bolt model, the only Chronos known here.")
        weights = load_file(file_in_folder(location, "model.safetensors"))
        weights.pop("lm_head.weight", None)
        for name in _TIED_TO_SHARED:
            weights.setdefault(name, weights["shared.weight"])
        build = partial(_network, settings)
        model = ChronosBolt(with_weights(build, weights), build)
        model.predict([0, 1], [0, 1], [2])  # some settings fail only in a pass
        return model
