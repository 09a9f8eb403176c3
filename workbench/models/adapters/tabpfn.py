"""TabPFN as one pass of the network: from a checkpoint, or as one member of a fitted estimator.

In versions 2 to 2.6 the stream is a table, [batch, pos, cell, d_model], whose last cell is y's and
whose first rows may be learned "thinking" rows. `attn` is the attention between rows, and
`feature_attn` that between a row's cells. From version 3, each row is one vector.
"""

import copy
import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from workbench.core.arrays import Array
from workbench.core.errors import InputError, MissingPart, unknown
from workbench.models.adapters.base import BarAdapter, Build, importing, reading, with_weights
from workbench.models.adapters.files import DownloadFailed, checkpoint_file, download, read_pickled
from workbench.models.adapters.members import Member, MemberTask, Preprocessing
from workbench.models.attention_taps import AttentionCall, CatchAttention, Heads
from workbench.models.hooked import Step
from workbench.models.inputs import as_tensor, keeping_gaps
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
_NO_HEAD = (
    "This model has no output head for the queries' rows alone: from version 3, TabPFN classifies "
    "by attending to the context's last stream."
)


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

    def __init__(self, module: Any, build: Build, bars: nn.Module | None, max_classes: int) -> None:
        super().__init__(module, build, bars)
        self.max_classes = max_classes
        self._ranks_labels = getattr(module, "use_multiclass_target_encoding", False)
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
            return self._as_output(self.module.output_projection(h))
        if not self.regresses:
            raise MissingPart(_NO_HEAD)
        h = self.module.output_norm(h)
        if hasattr(self.module, "heads"):
            return self.module.heads.output_projection(self.module.heads.mlp_regression(h))
        return self.module.output_projection(h)

    def output_from(self, h: Tensor, x: Any, y: Any, x_query: Any, n_classes: int = 0) -> Tensor:
        if not (n_classes := self._n_classes(y, n_classes)):
            return self.unembed(h)
        if not self._is_table:
            raise MissingPart(_NO_HEAD)
        return self._by_class(self.unembed(h)[..., 0], y)[..., :n_classes, None]

    def _slots(self, labels: Any, n_classes: int) -> Tensor:
        """[batch, 1, class]: which of the network's outputs stands for each class.

        Version 2 numbers the classes that its context has from 0, so the others come after them.
        """
        labels = torch.atleast_2d(as_tensor(labels, "y", self.device))
        is_absent = (labels[..., None] != torch.arange(n_classes).to(labels)).all(1, keepdim=True)
        return is_absent.int().argsort(stable=True).argsort().to(self.device)

    def _by_class(self, outputs: Tensor, labels: Any) -> Tensor:
        if not self._ranks_labels:
            return outputs
        return outputs.take_along_dim(self._slots(labels, outputs.shape[-1]), -1)

    def in_units_of(self, base: Any, out: Any, x: Any, y: Any, x_query: Any) -> Any:
        """A patch moves the network's outputs, and the base's labels say whose each one is."""
        if not self._ranks_labels:
            return out
        outputs = out[..., 0].take_along_dim(self._slots(y, out.shape[2]).argsort(), -1)
        return self._by_class(outputs, base)[..., None]

    def task_tensors(self, x: Any, y: Any, x_query: Any) -> tuple[Tensor, Tensor, Tensor]:
        return keeping_gaps(super().task_tensors, x, y, x_query)

    def _sizes(self, x: Tensor, y: Tensor, x_query: Tensor) -> Sizes:
        n_rows = self.n_own_rows + y.shape[1] + x_query.shape[1]
        return {**super()._sizes(x, y, x_query), "pos": n_rows}

    def _classify(self, x: Tensor, labels: Tensor, x_query: Tensor) -> Tensor:
        return self._by_class(self._run(x, labels, x_query, "multiclass"), labels)

    def _run(self, x: Tensor, y: Tensor, x_query: Tensor, task: str = "regression") -> Tensor:
        # The network centres x too, but in float32, which cannot hold a Unix time.
        table = torch.cat([x, x_query], dim=1) - x.nanmean(1, keepdim=True).nan_to_num(0)
        rows_first = self._typed(table.transpose(0, 1).contiguous())
        whole = PerformanceOptions(save_peak_memory_factor=None, use_chunkwise_inference=False)
        targets = self._typed(y.T.contiguous())
        logits = self.module(rows_first, targets, task_type=task, performance_options=whole)
        return logits.transpose(0, 1)


def _sources() -> list[Any]:
    """The package's lists of files, each with its repository and its default."""
    getters = [name for name in dir(ModelSource) if name.startswith("get_")]
    return [
        getattr(ModelSource, name)()
        for name in sorted(getters, key=lambda name: "classifier" in name)
    ]


def _download(repository: str, file: str) -> Path:
    """From version 2.5, the package asks for a licence first, and has a cache of its own."""
    sources = [source for source in _sources() if source.repo_id.lower() == repository.lower()]
    if not sources or resolve_model_version(sources[0].default_filename) == ModelVersion.V2:
        return download(repository, file)
    known = [name for source in sources for name in source.filenames]
    if file not in known:
        raise unknown(f"model in {repository}", file, known)
    path, version = get_cache_dir() / file, resolve_model_version(file)
    which: Any = "classifier" if "classifier" in file else "regressor"
    outcome = download_model(path, version=version, which=which, model_name=file)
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
        config = architecture.parse_config(checkpoint["config"])[0]
        build = partial(architecture.get_architecture, config)
        saved = checkpoint["state_dict"]
        weights = {name: value for name, value in saved.items() if "criterion." not in name}
        module = with_weights(build, weights)
        max_classes = config.max_num_classes if config.max_num_classes > 1 else 0
        if max_classes and not hasattr(module, "heads"):  # version 3.5 has one for each task
            return TabPFN(module, build, None, max_classes)
        borders: Any = saved.get("criterion.borders", getattr(module, "regression_borders", None))
        return TabPFN(module, build, FullSupportBarDistribution(borders.clone()), max_classes)


class _TabPFNPreprocessing(Preprocessing):
    trial_values = (np.nan, *range(1, 100))  # a category's code may have an input of its own

    def __init__(self, estimator: Any, member: int) -> None:
        if getattr(estimator, "is_constant_target_", False):
            raise InputError("This estimator's y is constant, so it never runs its network.")
        if estimator.fit_mode not in ("fit_preprocessors", "low_memory"):
            raise InputError(
                f"With fit_mode={estimator.fit_mode!r}, the estimator does not keep its table. "
                "Fit it with the default, 'fit_preprocessors'."
            )
        super().__init__(estimator, member)
        ensemble = self.copy.executor_.ensemble_preprocessor
        if ensemble.subsample_row_indices is not None:
            raise InputError(
                "Each member of this estimator gets a subsample of the rows, so its context is not "
                "your table. Fit it without SUBSAMPLE_SAMPLES, on fewer rows if need be."
            )
        self.config = ensemble.configs[member]
        self.copy.to(self.copy.devices_[0])

    @property
    def n_members(self) -> int:
        return len(self.copy.executor_.ensemble_preprocessor.configs)

    def class_numbers(self) -> Array:
        numbers = self.config.class_permutation
        return np.arange(self.copy.n_classes_) if numbers is None else numbers

    def sources(self) -> list[int]:
        """A date, and then a text, gives way to several columns at the end."""
        sources = list(range(self.copy.n_features_in_))
        for step in (self.copy.date_transformer_, self.copy.text_transformer_):
            expanded = sorted(step.fitted_columns_.items())
            added = [sources[at] for at, column in expanded for _ in column.output_names]
            sources = [s for at, s in enumerate(sources) if at not in step.fitted_columns_] + added
        return sources

    def numbers(self, table: Any) -> Array:
        return self._given_to(self.copy.executor_, "iter_outputs", table)

    def untransformed(self, y: Array) -> Array:
        transform = self.config.target_transform
        standardised = y if transform is None else transform.inverse_transform(y)
        return self.copy.y_train_mean_ + self.copy.y_train_std_ * standardised

    def transformed(self, numbers: Array) -> MemberTask:
        """Members run in batches, in any order. So a stand-in for the network keeps what it is
        given, and answers with the place where it kept it.
        """
        given: list[tuple[Tensor, Tensor]] = []

        def keep(x: Tensor, y: Tensor, **options: Any) -> Tensor:
            places = len(given) + torch.arange(x.shape[1])
            given.extend(zip(x.unbind(1), y.reshape(len(y), -1).unbind(1), strict=True))
            return places[None, :, None]

        for network in self.copy.models_:
            network.forward = keep
        task = "multiclass" if hasattr(self.copy, "classes_") else "regression"
        answers = list(self.copy.executor_.iter_outputs(numbers, autocast=False, task_type=task))
        table, y = (part.cpu().double().numpy() for part in given[int(answers[self.member][0])])
        return table[: len(y)], y, table[len(y) :]


class TabPFNMember(Member, TabPFN):
    def __init__(self, estimator: Any, member: int) -> None:
        preprocessing = _TabPFNPreprocessing(estimator, member)
        index = preprocessing.config._model_index
        module, config = copy.deepcopy(estimator.models_[index]), estimator.configs_[index]
        architecture: Any = inspect.getmodule(type(module))
        bars = copy.deepcopy(getattr(estimator, "znorm_space_bardist_", None))
        build = partial(architecture.get_architecture, config)
        super().__init__(module, build, bars, config.max_num_classes)
        self._adopt(preprocessing)

    def _cells(self, x: Array) -> Array | None:
        if not self._is_table:
            return None
        # Version 2 groups the inputs as they come; later ones first drop any that is constant.
        is_kept = (x != x[0]).any(0) | (not hasattr(self.module, "add_thinking_rows"))
        return np.where(is_kept, (is_kept.cumsum() - 1) // self.module.features_per_group, -1)
