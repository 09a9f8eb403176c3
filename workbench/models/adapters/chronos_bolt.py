"""Chronos-Bolt: a T5 that reads a series in patches, and forecasts quantiles.

Its encoder's layers come first, then its decoder's, whose `attn` is the attention to the encoder.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from workbench.core.errors import InputError
from workbench.models.adapters.base import Build, importing, with_weights
from workbench.models.adapters.patches import (
    EvenSeries,
    PatchForecaster,
    plain_settings,
    with_plain_embeddings,
)
from workbench.models.attention_taps import AttentionTap
from workbench.models.hooked import Step
from workbench.models.points import is_hooked
from workbench.models.sites import RowKind, layer_hook

with importing("Chronos", "chronos"):
    from chronos.chronos_bolt import ChronosBoltModelForForecasting, ChronosBoltPipeline
    from transformers import T5Config

_TIED_TO_SHARED = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight")


class ChronosBolt(PatchForecaster):
    n_inputs = 1

    def __init__(self, module: Any, build: Build) -> None:
        super().__init__(module, build)
        self._n_encoder_layers = len(module.encoder.block)
        self.n_layers = self._n_encoder_layers + len(module.decoder.block)
        self.horizon = self._analysed_steps = module.chronos_config.prediction_length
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

    def _forecast_rows(self, series: EvenSeries) -> Tensor:
        """The decoder has one row. In the encoder, the register follows the last patch."""
        return torch.full_like(series.ahead, -1)

    def unembed(self, h: Tensor) -> Tensor:
        """Quantiles over the horizon, before the network's own scaling is undone."""
        quantiles = self.module.output_patch_embedding(self.module.decoder.final_layer_norm(h))
        return rearrange(quantiles, "b 1 (q step) -> b step q", step=self.horizon)

    def _quantiles(self, series: Tensor, n_steps: int) -> Tensor:
        """[batch, step, quantile]. Beyond its horizon, the package feeds its forecast back in."""
        if n_steps <= self.horizon:
            return self.module(context=series).quantile_preds.mT
        if is_hooked(*self.points):
            raise InputError(f"With hooks, this model forecasts at most {self.horizon} steps.")
        return ChronosBoltPipeline(self.module).predict(series, n_steps).mT.to(series)

    def _run(self, x: Tensor, y: Tensor, x_query: Tensor) -> Tensor:
        series = self._even(x, y, x_query)
        return self._at_queries(self._quantiles(series.values[:, 0], series.n_steps), series)


def _network(settings: dict[str, Any]) -> nn.Module:
    config = T5Config(**plain_settings(settings))
    return with_plain_embeddings(ChronosBoltModelForForecasting(config))


def from_weights(settings: dict[str, Any], weights: dict[str, Tensor]) -> ChronosBolt:
    weights.pop("lm_head.weight", None)
    for name in _TIED_TO_SHARED:
        weights.setdefault(name, weights["shared.weight"])
    build = partial(_network, settings)
    return ChronosBolt(with_weights(build, weights), build)
