"""TabICL's regressor. Its layers are those of the last stage, where rows attend to the context.

The two stages before, which embed each column and then each row, make the first `hook_resid_pre`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from workbench.core.errors import InputError
from workbench.models.adapters.base import Adapter, Build, importing, reading, with_weights
from workbench.models.adapters.files import checkpoint_file, read_pickled
from workbench.models.attention_taps import AttentionTap
from workbench.models.hooked import Step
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
        return stage.decoder(stage.ln(h) if self.module.norm_first else h)

    def _run(self, x: Tensor, y: Tensor, x_query: Tensor) -> Tensor:
        spread, centre = torch.std_mean(x, dim=1, correction=0, keepdim=True)
        table = (torch.cat([x, x_query], dim=1) - centre) / (spread + _MIN_SPREAD)
        table = table.clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        with _differentiable(self.module):
            return self.module(self._typed(table), self._typed(y))

    def _standard_moments(self, out: Tensor) -> tuple[Tensor, Tensor]:
        quantiles = self.module.quantile_dist(out).quantiles
        return quantiles.mean(-1), quantiles.std(-1)


def load(location: str) -> TabICL:
    """From a checkpoint file, OWNER/MODEL/FILE, or "jingang/TabICL" for the package's default."""
    path = checkpoint_file(location, {"jingang/TabICL": TabICLRegressor().checkpoint_version})
    with reading(location, "TabICL"):
        checkpoint = read_pickled(path)
        build = partial(Network, **checkpoint["config"] | {"recompute": False})
        module = with_weights(build, checkpoint["state_dict"])
        if module.max_classes:
            raise InputError(f"{location} is a classifier, and the workbench studies regression.")
        return TabICL(module, build)
