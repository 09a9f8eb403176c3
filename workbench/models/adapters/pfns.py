"""The `pfns` package's TableTransformer, from a checkpoint that its trainer wrote.

Its stream is a table, [batch, pos, cell, d_model], whose last cell is y's. `attn` is the attention
between rows and `feature_attn` that between a row's cells. As in the package, x and y go in as
they are, and a y beyond its bars is refused.
"""

import copy
import io
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from einops import einsum
from torch import Tensor, nn

from workbench.core.errors import InputError
from workbench.models.adapters.base import BarAdapter, Build, importing, reading, with_weights
from workbench.models.adapters.files import checkpoint_file, read_pickled
from workbench.models.attention_taps import Heads, as_call
from workbench.models.hooked import Step
from workbench.models.points import HookPoint, is_hooked
from workbench.models.sites import layer_hook
from workbench.models.taps import AS_IT_IS, Layout, Sizes, Tap, through

with importing("pfns", "pfns"):
    from pfns.model.bar_distribution import BarDistributionConfig
    from pfns.model.criterions import CrossEntropyConfig
    from pfns.model.encoders import EncoderConfig, StyleEncoderConfig
    from pfns.model.transformer_config import TransformerConfig

_CONFIGS = {
    f"{kind.__module__}:{kind.__name__}": kind
    for kind in (
        TransformerConfig,
        BarDistributionConfig,
        CrossEntropyConfig,
        EncoderConfig,
        StyleEncoderConfig,
    )
}
_WHOLE_AND_REPEATABLE = {
    "recompute_layer": False,
    "recompute_sublayers": False,
    "save_peak_mem_factor": None,
    "min_num_layers_layer_dropout": None,
    "cache_trainset_representation": False,
}
_BY_COLUMN = Layout("batch cell pos d", "batch pos cell d")


@dataclass
class _SublayerTap(Tap):
    """A sublayer returns its input plus what it adds, so what it adds is computed again."""

    path: str
    added: HookPoint
    layout: Layout = AS_IT_IS
    heads: Heads | None = None

    @property
    def points(self) -> list[HookPoint]:
        return [self.added, *(self.heads.points if self.heads else [])]

    @staticmethod
    def _attend(
        heads: Heads, sizes: Sizes, attention: Any, rows: Tensor, sources: Tensor | None = None
    ) -> Tensor:
        pair = rows.flatten(0, 1), (rows if sources is None else sources).flatten(0, 1)
        uncached = {"cache_kv": False, "use_cached_kv": False, "reuse_first_head_kv": False}
        q, k, v, packed, _ = attention.compute_qkv(*pair, None, None, None, **uncached)
        if packed is not None:
            k, v = packed.unbind(-3)
        q, k, v = (part.transpose(1, 2) for part in (q, k, v))
        z = heads.attend(as_call(q, k, v, scale=attention.softmax_scale), sizes)
        return einsum(z, attention.w_out, "b head n d, head d m -> b n m").reshape(rows.shape)

    def install(self, module: nn.Module, sizes: Sizes, undo: ExitStack) -> Callable[[], None]:
        def again(sublayer: nn.Module, inputs: tuple[Any, ...], output: Tensor) -> Tensor:
            if self.heads and is_hooked(*self.heads.points):
                added = self._attend(self.heads, sizes, sublayer, *inputs)
            else:
                added = sublayer.forward(*inputs)
            return inputs[0] + through(self.added, self.layout, added, sizes)

        undo.callback(module.get_submodule(self.path).register_forward_hook(again).remove)
        return lambda: None


class TableTransformer(BarAdapter):
    module: Any
    standardises_y = False

    def __init__(self, module: Any, build: Build) -> None:
        is_classifier = isinstance(module.criterion, nn.CrossEntropyLoss)
        super().__init__(module, build, None if is_classifier else module.criterion)
        self.max_classes = len(module.criterion.weight) if is_classifier else 0
        self.n_layers, self.n_heads = len(module.transformer_layers.layers), module.nhead
        for layer in self.layers:
            self._tap_layer(layer, module.transformer_layers.layers[layer])

    def _tap_layer(self, layer: int, block: Any) -> None:
        path = f"transformer_layers.layers.{layer}"

        def sublayer(site: str, name: str, **how: Any) -> None:
            added = self._point(layer_hook(site, layer), "points")
            self.taps.append(_SublayerTap(f"{path}.{name}", added, **how))

        self._tap_stream(layer, path, "points")
        if block.self_attn_between_features is not None:
            name = f"blocks.{layer}.feature_attn"
            heads = self._heads(name, "points", "points", fold="(batch pos)", along="cell")
            sublayer("feature_attn_out", "self_attn_between_features", heads=heads)
        if block.second_mlp is not None:
            sublayer("second_mlp_out", "second_mlp")
        if not block.multiquery_item_attention_for_test_set:  # which runs it twice, in two ways
            heads = self._heads(f"blocks.{layer}.attn", "points", "context", fold="(batch cell)")
            sublayer("attn_out", "self_attn_between_items", layout=_BY_COLUMN, heads=heads)
        self._tap(layer_hook("resid_mid", layer), f"{path}.mlp", "points", side="input")
        sublayer("mlp_out", "mlp")

    def steps(self, layer: int) -> Sequence[Step]:
        first = [site for site in ("feature_attn_out", "second_mlp_out") if site in self.sites]
        norms = self.module.transformer_layers.layers[layer].layer_norms
        pairs = zip([*first, "attn_out", "mlp_out"], norms, strict=False)
        return [step for pair in pairs for step in pair]

    def takes(self, n_inputs: int) -> bool:
        return self.module.attention_between_features or n_inputs <= self.module.features_per_group

    def unembed(self, h: Tensor) -> Tensor:
        return self._as_output(self.module.decoder_dict["standard"](h))

    def _require_within_bars(self, y: Tensor) -> None:
        low, high = self.bars.borders[[0, -1]].tolist()
        medians = y.median(1).values
        if ((medians < low) | (medians > high)).any():
            raise InputError(
                f"This model takes y as it is, and predicts from {low:.3g} to {high:.3g}, but y "
                f"runs from {y.min():.3g} to {y.max():.3g}. Standardise y."
            )

    def _run(self, x: Tensor, y: Tensor, x_query: Tensor) -> Tensor:
        if not self.takes(x.shape[2]):
            most = self.module.features_per_group
            raise InputError(f"x has {x.shape[2]} inputs, and this model takes 1 to {most}.")
        if self.regresses:
            self._require_within_bars(y)
        with torch.random.fork_rng(devices=[]):  # it draws its depth, even where that is fixed
            return self.module(self._typed(x), self._typed(y), self._typed(x_query))


def _config(values: Any) -> Any:
    """As the package's `from_dict`, but that would import and call whatever the file names."""
    if not isinstance(values, dict):
        return values
    fields = {key: _config(value) for key, value in values.items()}
    kind = fields.pop("__config_type__", None)
    if kind is None:
        return fields
    if kind not in _CONFIGS:
        raise InputError(
            f"That checkpoint names the class {kind}, and a checkpoint's code is never run. "
            "Build the model yourself, and pass it to workbench.attach."
        )
    return _CONFIGS[kind](**fields)


def _network(settings: dict[str, Any]) -> nn.Module:
    settings = copy.deepcopy(settings)
    extras = settings.get("model_extra_args") or {}
    # Without a seed, the package would draw new embeddings for the features at every load.
    seed = {"seed": extras.get("seed") or 0}
    settings["model_extra_args"] = extras | seed | _WHOLE_AND_REPEATABLE
    with redirect_stdout(io.StringIO()):  # it announces its default encoders
        return _config(settings).create_model()


def load(location: str) -> TableTransformer:
    """From the file at a run's `train_state_dict_save_path`, or OWNER/MODEL/FILE."""
    path = checkpoint_file(location, {})
    with reading(location, "pfns"):
        checkpoint = read_pickled(path)
        build = partial(_network, checkpoint["config"]["model"])
        return TableTransformer(with_weights(build, checkpoint["model_state_dict"]), build)
