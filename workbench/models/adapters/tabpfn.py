"""TabPFN's regressors, as one pass of the network: without the estimator's ensemble of transforms.

In versions 2 to 2.6 the stream is a table, [batch, pos, cell, d_model], whose last cell is y's and
whose first rows may be learned "thinking" rows. `attn` is the attention between rows, and
`feature_attn` that between a row's cells. From version 3, each row is one vector.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from workbench.core.errors import InputError, MissingPart, unknown
from workbench.models.adapters.base import BarAdapter, Build, importing, reading, with_weights
from workbench.models.adapters.files import DownloadFailed, checkpoint_file, download, read_pickled
from workbench.models.attention_taps import AttentionCall, CatchAttention, Heads
from workbench.models.hooked import Step
from workbench.models.points import HookPoint
from workbench.models.sites import RowKind, layer_hook
from workbench.models.taps import Layout, Sizes, Tap, TensorTap, watch, with_edit

with importing("TabPFN", "tabpfn"):
    from tabpfn.architectures import ARCHITECTURES
    from tabpfn.architectures.interface import PerformanceOptions
    from tabpfn.architectures.shared.bar_distribution import FullSupportBarDistribution
    from tabpfn.checkpoint import Checkpoint
    from tabpfn.constants import ModelVersion
    from tabpfn.model_loading import (
        ModelSource,
        download_model,
        get_cache_dir,
        resolve_model_version,
    )

_TABLE = "batch pos cell d"


@dataclass
class _PatternTap(Tap):
    """The package attends in pieces: the context's rows, then the queries', which share one head's
    keys and values. The pieces are joined into one pattern before the output projection.
    """

    path: str
    heads: Heads

    @property
    def points(self) -> list[HookPoint]:
        return [self.heads.attn_scores, self.heads.pattern]

    def install(self, module: nn.Module, sizes: Sizes, undo: ExitStack) -> Callable[[], None]:
        attention: Any = module.get_submodule(self.path)
        calls: list[AttentionCall] = []
        axis = 2 if self.heads.along == "pos" else 0  # a row's cells come in chunks of rows

        def joined(theirs: Tensor) -> Tensor:
            if not calls or sum(call.q.numel() for call in calls) != theirs.numel():
                raise MissingPart("This device's attention has no pattern to hook; use the CPU.")
            scores = torch.cat([call.scores(call.q, call.k) for call in calls], axis)
            lengths = [call.q.shape[axis] for call in calls]
            pieces = self.heads.weights(scores, sizes).split(lengths, axis)
            z = torch.cat([piece @ call.v for piece, call in zip(pieces, calls, strict=True)], axis)
            return rearrange(z, "fold head n d -> fold n (head d)")

        CatchAttention(calls.append).during(attention, undo)
        watch(attention.out_projection, "input", partial(with_edit, edit=joined), undo)
        return lambda: None


class TabPFN(BarAdapter):
    module: Any

    def __init__(self, module: Any, build: Build, bars: nn.Module) -> None:
        super().__init__(module, build, bars)
        self._is_table = hasattr(module, "blocks")
        if hasattr(module, "add_thinking_rows"):
            self.n_own_rows = module.add_thinking_rows.num_thinking_rows
        self.n_layers = len(module.blocks if self._is_table else module.icl_blocks)
        for layer in self.layers:
            if self._is_table:
                self._tap_table(layer)
            else:
                self._tap_rows(layer)

    def _tap_attention(self, layer: int, name: str, path: str, fold: str, along: str) -> None:
        attention = self.module.get_submodule(path)
        self.n_heads = attention.num_heads
        key_rows: RowKind = "context" if along == "pos" else "points"
        heads = self._heads(f"blocks.{layer}.{name}", "points", key_rows, fold, along)
        cell = "cell" if self._is_table else ""
        by_head = Layout(f"{fold} {along} (head d)", f"batch pos head {cell} d")
        for site in "qkv":
            point, projection = getattr(heads, site), f"{path}.{site}_projection"
            if site == "q" or getattr(attention, "num_kv_heads", self.n_heads) == self.n_heads:
                self.taps.append(TensorTap(projection, point, by_head))
            else:  # several heads share each key and value
                del self.hook_dict[point.name]
        self.taps.append(_PatternTap(path, heads))
        self.taps.append(TensorTap(f"{path}.out_projection", heads.z, by_head, "input"))
        added = Layout(f"{fold} {along} d", f"batch pos {cell} d")
        self._tap(layer_hook(f"{name}_out", layer), path, "points", added)

    def _tap_table(self, layer: int) -> None:
        block = f"blocks.{layer}"
        self._tap_stream(layer, block, "points")
        along_row = f"{block}.per_sample_attention_between_features"
        self._tap_attention(layer, "feature_attn", along_row, "(batch pos)", "cell")
        along_column = f"{block}.per_column_attention_between_cells"
        self._tap_attention(layer, "attn", along_column, "(batch cell)", "pos")
        by_column = Layout("(batch cell pos) d", _TABLE)
        self._tap(layer_hook("resid_mid", layer), f"{block}.layernorm_mha2", "points", by_column)
        by_row = Layout("(batch pos cell) d", _TABLE)
        self._tap(layer_hook("mlp_out", layer), f"{block}.mlp", "points", by_row)

    def _tap_rows(self, layer: int) -> None:
        block = f"icl_blocks.{layer}"
        self._tap_stream(layer, block, "points")
        self._tap_attention(layer, "attn", f"{block}.icl_attention", "batch", "pos")
        by_row = Layout("(batch pos) d", "batch pos d")
        self._tap(layer_hook("mlp_out", layer), f"{block}.mlp", "points", by_row)

    def steps(self, layer: int) -> Sequence[Step]:
        if not self._is_table:
            return "attn_out", "mlp_out"
        block = self.module.blocks[layer]
        return (
            *("feature_attn_out", block.layernorm_mha1),
            *("attn_out", block.layernorm_mha2),
            *("mlp_out", block.layernorm_mlp),
        )

    def unembed(self, h: Tensor) -> Tensor:
        if self._is_table:
            return self.module.output_projection(h)
        h = self.module.output_norm(h)
        if hasattr(self.module, "heads"):
            return self.module.heads.output_projection(self.module.heads.mlp_regression(h))
        return self.module.output_projection(h)

    def _sizes(self, x: Tensor, y: Tensor, x_query: Tensor) -> Sizes:
        n_rows = self.n_own_rows + y.shape[1] + x_query.shape[1]
        return {**super()._sizes(x, y, x_query), "pos": n_rows}

    def _run(self, x: Tensor, y: Tensor, x_query: Tensor) -> Tensor:
        # The network centres x too, but in float32, which cannot hold a Unix time.
        table = torch.cat([x, x_query], dim=1) - x.mean(1, keepdim=True)
        rows_first = self._typed(table.transpose(0, 1).contiguous())
        whole = PerformanceOptions(save_peak_memory_factor=None, use_chunkwise_inference=False)
        targets = self._typed(y.T.contiguous())
        logits = self.module(rows_first, targets, task_type="regression", performance_options=whole)
        return logits.transpose(0, 1)


def _sources() -> list[Any]:
    """The package's lists of regressors, each with its repository and its default file."""
    getters = [name for name in dir(ModelSource) if name.startswith("get_")]
    return [getattr(ModelSource, name)() for name in getters if "classifier" not in name]


def _download(repository: str, file: str) -> Path:
    """From version 2.5, the package asks for a licence first, and has a cache of its own."""
    sources = [source for source in _sources() if source.repo_id.lower() == repository.lower()]
    if not sources or resolve_model_version(sources[0].default_filename) == ModelVersion.V2:
        return download(repository, file)
    known = [name for source in sources for name in source.filenames]
    if file not in known:
        raise unknown(f"regressor in {repository}", file, known)
    path, version = get_cache_dir() / file, resolve_model_version(file)
    outcome = download_model(path, version=version, which="regressor", model_name=file)
    if outcome != "ok":
        reason = " ".join(str(outcome[0]).split())
        raise DownloadFailed(f"TabPFN could not download {file}: {reason}")
    return path


def _read(path: Path) -> dict[str, Any]:
    return Checkpoint(path).load() if path.suffix == ".safetensors" else read_pickled(path)


def load(location: str) -> TabPFN:
    """From a checkpoint file, OWNER/MODEL/FILE, or one of Prior Labs' repositories."""
    default_files = {source.repo_id: source.default_filename for source in reversed(_sources())}
    path = checkpoint_file(location, default_files, _download)
    with reading(location, "TabPFN"):
        checkpoint = _read(path)
        version = checkpoint.get("architecture_name", "tabpfn_v2")
        architecture = ARCHITECTURES["tabpfn_v2_5" if version == "base" else version]
        build = partial(
            architecture.get_architecture, architecture.parse_config(checkpoint["config"])[0]
        )
        saved = checkpoint["state_dict"]
        weights = {name: value for name, value in saved.items() if "criterion." not in name}
        module = with_weights(build, weights)
        borders = saved.get("criterion.borders", getattr(module, "regression_borders", None))
        if borders is None or getattr(module, "task_type", None) == "multiclass":
            raise InputError(f"{location} is a classifier, and the workbench studies regression.")
        return TabPFN(module, build, FullSupportBarDistribution(borders.clone()))
