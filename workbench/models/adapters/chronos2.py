"""Chronos-2: an encoder whose rows are the context's patches, a register, and the forecast's.

In each layer, `attn` runs along time, and `group_attn` across a task's series: its covariates,
which are x's inputs after the first, and then y. With covariates a stream is [batch, pos, cell,
d_model], and y's cell is the last. H is the forecast's rows, since the output head reads no other.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from workbench.models.adapters.base import Build, importing, with_weights
from workbench.models.adapters.patches import (
    EvenSeries,
    PatchForecaster,
    plain_settings,
    with_plain_embeddings,
)
from workbench.models.attention_taps import AttentionTap, Heads
from workbench.models.hooked import Step
from workbench.models.points import has_edited_part, is_hooked
from workbench.models.sites import Resumed, layer_hook
from workbench.models.taps import Layout, QueryTap, Sizes, Tap, TensorTap

with importing("Chronos", "chronos"):
    from chronos.chronos2.config import Chronos2CoreConfig
    from chronos.chronos2.layers import AttentionOutput
    from chronos.chronos2.model import Chronos2Model

_TIME_FIRST = Layout("pos batch d", "batch pos d")
_ROWS_AT_ONCE = 512
"""Of the stream, over the edits that run as one batch. Fewer would wait for the weights."""


def _with_cells(tap: Tap) -> Tap:
    """The same tap, for a batch in which each task is several series in a row."""
    if isinstance(tap, TensorTap):
        theirs = "pos (batch cell) d" if tap.layout == _TIME_FIRST else "(batch cell) pos d"
        return replace(tap, layout=Layout(theirs, "batch pos cell d"))
    assert isinstance(tap, AttentionTap)
    (heads,) = tap.attentions
    if heads.along == "cell":
        return tap
    return replace(tap, attentions=[replace(heads, fold="(batch cell)")])


def _within_tasks(
    attention: Any, heads: Heads, n_cells: int, rows: Tensor, mask: Tensor, **options: Any
) -> Any:
    """Group attention on [pos, (batch cell), d]. The package attends across the batch, masked."""
    is_watched = is_hooked(*heads.points) or any(map(has_edited_part, attention.children()))
    if n_cells == 1 and not is_watched:  # a series that is alone can only read itself
        return AttentionOutput(hidden_states=attention.o(attention.v(rows)))
    grouped = rearrange(rows, "pos (b cell) d -> (b pos) cell d", cell=n_cells)
    of_keys = rearrange(mask.diagonal(0, 2, 3), "pos 1 (b key) -> (b pos) 1 1 key", key=n_cells)
    read = type(attention).forward(attention, grouped, mask=of_keys, **options).hidden_states
    read = rearrange(read, "(b pos) cell d -> pos (b cell) d", pos=len(rows))
    return AttentionOutput(hidden_states=read)


class Chronos2(PatchForecaster):
    def __init__(self, module: Any, build: Build) -> None:
        super().__init__(module, build)
        self.n_layers = len(module.encoder.block)
        self.horizon = self._max_steps = module.chronos_config.max_output_patches * self.patch_size
        self._group_heads: list[Heads] = []
        for layer in self.layers:
            self._tap_layer(layer)

    def _tap_layer(self, layer: int) -> None:
        block = f"encoder.block.{layer}"
        along_time, across = (f"{block}.layer.{index}.self_attention" for index in (0, 1))
        mlp = f"{block}.layer.2"
        self._tap(layer_hook("resid_pre", layer), block, "patches", side="input")
        heads = self._heads(f"blocks.{layer}.attn", "patches", "patches")
        self.taps.append(AttentionTap(along_time, [heads]))
        self._tap(layer_hook("attn_out", layer), along_time, "patches")
        heads = self._heads(
            f"blocks.{layer}.group_attn", "patches", "patches", "(batch pos)", "cell"
        )
        self._group_heads.append(heads)
        self.taps.append(AttentionTap(across, [heads]))
        self._tap(layer_hook("group_attn_out", layer), across, "patches", _TIME_FIRST)
        self._tap(layer_hook("resid_mid", layer), mlp, "patches", side="input")
        self._tap(layer_hook("post", layer), f"{mlp}.mlp.wo", "patches", side="input")
        self._tap(layer_hook("mlp_out", layer), f"{mlp}.mlp", "patches")
        self._tap(layer_hook("resid_post", layer), block, "patches")
        self.aliases["h"] = layer_hook("h", layer)
        self.taps.append(QueryTap(block, self._point(self.aliases["h"], "other")))

    def _taps_for(self, sizes: Sizes) -> Sequence[Tap]:
        return self.taps if sizes["cell"] == 1 else [_with_cells(tap) for tap in self.taps]

    def steps(self, layer: int) -> Sequence[Step]:
        return "attn_out", "group_attn_out", "mlp_out"

    def probed_rows(self, name: str, activation: Tensor, n_query: int) -> Tensor:
        """The context's patches alone. The register's row would swamp a mean."""
        if self.rows(name) != "patches" or name.endswith(("hook_pattern", "hook_attn_scores")):
            return activation
        return activation[:, : -1 - self.module.chronos_config.use_reg_token]

    def unembed(self, h: Tensor) -> Tensor:
        """Quantiles at each step of these rows, before the network's own scaling is undone."""
        quantiles = self.module.output_patch_embedding(self.module.encoder.final_layer_norm(h))
        return rearrange(quantiles, "b n (q step) -> b (n step) q", step=self.patch_size)

    def _n_patches(self, series: EvenSeries) -> int:
        return -(-series.n_steps // self.patch_size)

    def _forecast_rows(self, series: EvenSeries) -> Tensor:
        return series.ahead // self.patch_size - self._n_patches(series)

    def _sizes(self, x: Tensor, y: Tensor, x_query: Tensor) -> Sizes:
        n_patches = self._n_patches(self._even(x, y, x_query))
        return {"batch": len(y), "cell": x.shape[2], "n_query": n_patches, "head": self.n_heads}

    def _future(self, series: EvenSeries, x_query: Tensor) -> Tensor:
        """[batch, series, step]: the covariates, where the queries give them."""
        future = series.values.new_full((*series.values.shape[:2], series.n_steps), torch.nan)
        if series.ahead.shape == x_query.shape[:2]:
            known = self._typed(x_query[..., 1:].mT)
            future[:, :-1] = future[:, :-1].scatter(
                2, series.ahead[:, None].expand_as(known), known
            )
        return future

    def _run(self, x: Tensor, y: Tensor, x_query: Tensor) -> Tensor:
        series = self._even(x, y, x_query)
        n_tasks, n_cells, _ = series.values.shape
        if x[..., 0].equal(x_query[..., 0]):  # these queries say nothing about the future
            x_query = x_query[:, :0]
        future = self._future(series, x_query).flatten(0, 1)
        with ExitStack() as undo:
            for block, heads in zip(self.module.encoder.block, self._group_heads, strict=True):
                attention = block.layer[1].self_attention
                vars(attention)["forward"] = partial(_within_tasks, attention, heads, n_cells)
                undo.callback(vars(attention).pop, "forward")
            quantiles = self.module(
                context=series.values.flatten(0, 1),
                group_ids=torch.arange(n_tasks, device=self.device).repeat_interleave(n_cells),
                future_covariates=future.nan_to_num(0),  # NaN would reach the gradient of y
                future_covariates_mask=(~future.isnan()).to(future),
                num_output_patches=self._n_patches(series),
            ).quantile_preds
        return self._at_queries(quantiles[n_cells - 1 :: n_cells].mT, series)

    def resumable(
        self, x: Any, y: Any, x_query: Any, clean: Mapping[str, Tensor] | None = None
    ) -> Resumed | None:
        task = self.task_tensors(x, y, x_query)
        series = self._even(*task)
        if self.is_edited or series.values.shape[1] > 1 or series.values.isnan().any():
            return None
        names = [*self.layer_hooks("resid_pre"), *self.layer_hooks("z")]
        if clean is None or not set(names) <= clean.keys():
            clean = self.run_with_cache(*task, names_filter=names)[1].cache_dict
        return partial(self._resume, task, self._n_patches(series), clean)

    def _resume(
        self,
        task: tuple[Tensor, Tensor, Tensor],
        n_patches: int,
        clean: Mapping[str, Tensor],
        layer: int,
        edits: Sequence[Callable[[Tensor], Tensor]],
    ) -> Iterator[Tensor]:
        stream, z = (clean[layer_hook(site, layer)] for site in ("resid_pre", "z"))
        write = self.module.encoder.block[layer].layer[0].self_attention.o
        at_once = max(_ROWS_AT_ONCE // stream.shape[:2].numel(), 1)
        for first in range(0, len(edits), at_once):
            edited = torch.stack([edit(z) for edit in edits[first : first + at_once]])
            with self.lock:
                h = self._finish(
                    layer, (stream + write(edited.flatten(-2))).flatten(0, 1), n_patches
                )
            for own in h.split(len(stream)):
                yield self.output_from(own, *task)

    def _finish(self, first: int, stream: Tensor, n_patches: int) -> Tensor:
        """From the stream after the time attention of layer `first`, to the last H."""
        positions = torch.arange(stream.shape[1], device=stream.device)[None]
        for layer in range(first, self.n_layers):
            along_time, across, mlp = self.module.encoder.block[layer].layer
            if layer > first:
                stream = along_time(stream, None, positions).hidden_states
            if layer == self.n_layers - 1:  # nothing reads the other rows any more
                stream = stream[:, -n_patches:]
            attention = across.self_attention
            stream = mlp(stream + attention.o(attention.v(across.layer_norm(stream))))
        return stream


def _network(settings: dict[str, Any]) -> nn.Module:
    return with_plain_embeddings(Chronos2Model(Chronos2CoreConfig(**plain_settings(settings))))


def from_weights(settings: dict[str, Any], weights: dict[str, Tensor]) -> Chronos2:
    build = partial(_network, settings)
    return Chronos2(with_weights(build, weights), build)
