"""The hooked Prior-data Fitted Network."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint

from probes.seeding import seeded
from workbench.gp.exact import Prediction
from workbench.models.attention import is_hooked
from workbench.models.block import Block
from workbench.models.config import ModelConfig
from workbench.models.encoders import make_x_encoder, make_y_encoder
from workbench.models.heads import BarHead, GaussianHead
from workbench.models.hooked import Hooked
from workbench.models.inputs import as_task_tensors, as_tensor, distinct_grids, location_and_scale


class HookedPFN(Hooked):
    """Gaussian-process regression in one forward pass, with every activation named."""

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__()
        self.cfg = cfg
        with seeded(cfg.seed):
            self.x_encoder = make_x_encoder(cfg)
            self.y_encoder = make_y_encoder(cfg)
            layers = [Block(cfg, index == cfg.n_layers - 1) for index in range(cfg.n_layers)]
            self.head = BarHead(cfg) if cfg.output == "bars" else GaussianHead(cfg)
        self.hook_q = HookPoint()  # [batch, n_query, d_model]: φx(x_query)
        self.hook_k = HookPoint()  # [batch, n_context, d_model]: φx(x)
        self.hook_v = HookPoint()  # [batch, n_context, d_model]: φy(y)
        self.blocks = nn.ModuleList(layers)
        last = f"blocks.{cfg.n_layers - 1}.hook_h"
        self.aliases = {"q": "hook_q", "k": "hook_k", "v": "hook_v", "h": last}
        self._affinity_hooks = [self.hook_q, self.hook_k] + [
            point
            for layer in layers
            for point in (layer.attn.hook_q, layer.attn.hook_k, layer.attn.hook_pattern)
        ]
        self.setup()

    @property
    def device(self) -> torch.device:
        return self.head.linear.weight.device

    def untrained_twin(self) -> "HookedPFN":
        """This network as it was before its first training step."""
        return HookedPFN(self.cfg).to(self.device).eval().requires_grad_(False)

    def forward(self, x: Any, y: Any, x_query: Any) -> Tensor:
        """The head's raw output, [batch, n_query, n_outputs]; y is standardised inside."""
        x, y, x_query = as_task_tensors(x, y, x_query, self.cfg.n_inputs, self.device)
        may_share = not is_hooked(*self._affinity_hooks)
        if may_share:
            x, x_query = distinct_grids(x, x_query)
        dtype = self.head.linear.weight.dtype
        location, scale = location_and_scale(y)
        z = ((y - location) / scale).to(dtype)
        k = self.hook_k(self.x_encoder(x.to(dtype)))
        is_own = may_share and not (x.requires_grad or x_query.requires_grad) and x.equal(x_query)
        q = k if is_own else self.hook_q(self.x_encoder(x_query.to(dtype)))
        v = self.hook_v(self.y_encoder(self.head.encode(z)[..., None]))
        if self.cfg.attention == "cross":
            resid, k = (rows.repeat_interleave(len(v) // len(q), dim=0) for rows in (q, k))
        else:
            resid = nn.functional.pad(v, (0, 0, 0, q.shape[1]))
        for block in self.blocks:
            resid = block(resid, q, k, v)
        return self.head(resid)

    def readout(self, x: Any, y: Any, x_query: Any) -> Tensor:
        """The predictive mean of standardised y: the scale is not the network's doing."""
        return self.head.moments(self(x, y, x_query))[0]

    def ignores_y(self, name: str) -> bool:
        strict = self.cfg.attention != "cross" or name.startswith(("hook_", "blocks.0."))
        return name.endswith("hook_k") or (strict and name.endswith(("hook_q", "hook_pattern")))

    def query_rows(self, activation: Tensor, n_query: int) -> Tensor:
        return activation[:, -n_query:]

    def _units(self, y: Any) -> tuple[Tensor, Tensor]:
        return location_and_scale(torch.atleast_2d(as_tensor(y, "y", self.device)))

    def moments(self, out: Tensor, y: Any) -> tuple[Tensor, Tensor]:
        """Predictive mean and standard deviation in the units of the context `y`."""
        location, scale = self._units(y)
        mean, std = self.head.moments(out)
        return location + scale * mean, scale * std

    def nll(self, out: Tensor, y: Any, y_query: Any) -> Tensor:
        """−log p(y_query), [batch, n_query], in the units of the context `y`."""
        location, scale = self._units(y)
        z = (as_tensor(y_query, "y_query", self.device) - location) / scale
        return self.head.nll(out, z.to(out.dtype)) + scale.log().to(out.dtype)

    @torch.no_grad()
    def predict(self, x: Any, y: Any, x_query: Any) -> Prediction:
        """Predict one task (y is [points]) or a batch; tensors in give tensors out."""
        x, values, x_query = as_task_tensors(x, y, x_query, self.cfg.n_inputs, self.device)
        mean, std = self.moments(self(x, values, x_query), values)
        if np.ndim(y) == 1:
            mean, std = mean[0], std[0]
        if isinstance(y, Tensor):
            dtype = y.dtype if y.is_floating_point() else torch.float32
            return Prediction(mean.to(y.device, dtype), std.to(y.device, dtype))
        return Prediction(mean.cpu().numpy(), std.cpu().numpy())
