"""TabICL's networks. The layers are those of the last stage, where rows attend to the context.

The two stages before, which embed each column and then each row, make the first `hook_resid_pre`.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.models.adapters.base import Adapter, Build, importing, reading, with_weights
from workbench.models.adapters.files import checkpoint_file, read_pickled
from workbench.models.adapters.members import Member, MemberTask, Preprocessing
from workbench.models.attention_taps import AttentionTap
from workbench.models.hooked import Step
from workbench.models.inputs import keeping_gaps
from workbench.models.sites import layer_hook

with importing("TabICL", "tabicl"):
    from tabicl import TabICLRegressor
    from tabicl._model import TabICL as Network

_BLOCKS = "icl_predictor.tf_icl.blocks"
_MIN_SPREAD, _MAX_DEVIATIONS = 1e-6, 100  # as the package scales x


@contextmanager
def _differentiable(network: Any) -> Iterator[None]:
    """Each stage picks its path by its own flag; the other path runs in chunks, without gradients.

    Their parts stay in evaluation mode, so there is no dropout.
    """
    stages = [network, network.col_embedder, network.row_interactor, network.icl_predictor]
    try:
        for stage in stages:
            stage.training = True
        yield
    finally:
        for stage in stages:
            stage.training = False


class TabICL(Adapter):
    module: Any

    def __init__(self, module: Any, build: Build) -> None:
        super().__init__(module, build)
        self.n_layers, self.n_heads = module.icl_num_blocks, module.icl_nhead
        self.max_classes, self.regresses = module.max_classes, not module.max_classes
        for layer in self.layers:
            block = f"{_BLOCKS}.{layer}"
            self._tap_stream(layer, block, "points")
            heads = self._heads(f"blocks.{layer}.attn", "points", key_rows="context")
            self.taps.append(AttentionTap(f"{block}.attn", [heads]))
            self._tap(layer_hook("attn_out", layer), f"{block}.attn", "points")
            self._tap(layer_hook("mlp_out", layer), f"{block}.linear2", "points")

    def steps(self, layer: int) -> Sequence[Step]:
        block = self.module.get_submodule(f"{_BLOCKS}.{layer}")
        if self.module.norm_first:
            return "attn_out", "mlp_out"
        return "attn_out", block.norm1, "mlp_out", block.norm2

    def unembed(self, h: Tensor) -> Tensor:
        stage = self.module.icl_predictor
        return self._as_output(stage.decoder(stage.ln(h) if self.module.norm_first else h))

    def task_tensors(self, x: Any, y: Any, x_query: Any) -> tuple[Tensor, Tensor, Tensor]:
        return keeping_gaps(super().task_tensors, x, y, x_query)

    def _scaled(self, x: Tensor, x_query: Tensor) -> Tensor:
        """All the rows. As in the package, a missing value is its column's mean."""
        centre = x.nanmean(1, keepdim=True)
        table = (torch.cat([x, x_query], dim=1) - centre).nan_to_num(0)
        spread = table[:, : x.shape[1]].std(1, correction=0, keepdim=True)
        return table / (spread + _MIN_SPREAD)

    def _run(self, x: Tensor, y: Tensor, x_query: Tensor) -> Tensor:
        table = self._scaled(x, x_query).clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        with _differentiable(self.module):
            return self.module(self._typed(table), self._typed(y))

    def _standard_moments(self, out: Tensor) -> tuple[Tensor, Tensor]:
        quantiles = self.module.quantile_dist(out).quantiles
        return quantiles.mean(-1), quantiles.std(-1)


def _builder(config: dict[str, Any]) -> Build:
    return partial(Network, **config | {"recompute": False})


def load(location: str) -> TabICL:
    """From a checkpoint file, OWNER/MODEL/FILE, or "jingang/TabICL" for the default regressor."""
    path = checkpoint_file(location, {"jingang/TabICL": TabICLRegressor().checkpoint_version})
    with reading(location, "TabICL"):
        checkpoint = read_pickled(path)
        build = _builder(checkpoint["config"])
        return TabICL(with_weights(build, checkpoint["state_dict"]), build)


class _TabICLPreprocessing(Preprocessing):
    trial_values = (-1e18, 1e18)  # each is clipped, to opposite ends

    def __init__(self, estimator: Any, member: int) -> None:
        super().__init__(estimator, member)
        self.copy.n_jobs = None  # or a stopped prediction would leave torch with that many threads
        if getattr(self.copy.ensemble_generator_, "X_", None) is None:
            raise InputError("This estimator was saved without its table. Fit it again.")

    @property
    def n_members(self) -> int:
        return sum(map(len, self.copy.ensemble_generator_.ensemble_configs_.values()))

    def class_numbers(self) -> Array:
        shuffles = self.copy.ensemble_generator_.class_shuffles_.values()
        return np.concatenate([*shuffles])[self.member]

    def sources(self) -> list[int]:
        """A DataFrame's categories come first, and its dates are dropped."""
        encoder = self.copy.X_encoder_.tfm_
        if not hasattr(encoder, "transformers"):
            return list(range(encoder.n_features_in_))
        return [position for *_, positions in encoder.transformers for position in positions]

    def numbers(self, table: Any) -> Array:
        return self._given_to(self.copy.ensemble_generator_, "transform", table)

    def untransformed(self, y: Array) -> Array:
        return self.copy.y_scaler_.inverse_transform(y)

    def transformed(self, numbers: Array) -> MemberTask:
        by_norm = self.copy.ensemble_generator_.transform(numbers, mode="both").values()
        table, y = [task for tasks in by_norm for task in zip(*tasks, strict=True)][self.member]
        return table[: len(y)].astype(float), y.astype(float), table[len(y) :].astype(float)


class TabICLMember(Member, TabICL):
    def __init__(self, estimator: Any, member: int) -> None:
        preprocessing = _TabICLPreprocessing(estimator, member)
        build = _builder(estimator.model_config_)
        super().__init__(copy.deepcopy(estimator.model_), build)
        self._adopt(preprocessing)

    def _scaled(self, x: Tensor, x_query: Tensor) -> Tensor:
        """To the means and deviations of the member's own x, which thus goes in as it is."""
        table, fitted = super()._scaled(x, x_query), x.new_tensor(self._preprocessing.context[0])
        if fitted.shape[1] != x.shape[2]:
            return table
        return fitted.mean(0) + table * (fitted.std(0, correction=0) + _MIN_SPREAD)
