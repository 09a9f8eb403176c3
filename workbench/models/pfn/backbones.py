"""What follows attention in a layer. Each is hooked as `mlp`, with `d_mlp` hidden units."""

import torch
from torch import Tensor, nn

from workbench.models.pfn.config import ModelConfig
from workbench.models.points import HookPoint


class MLP(nn.Module):
    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__()
        self.up = nn.Linear(cfg.d_model, cfg.d_mlp)
        self.gate = nn.Linear(cfg.d_model, cfg.d_mlp) if cfg.mlp == "gated" else None
        self.down = nn.Linear(cfg.d_mlp, cfg.d_model)
        self.hook_post = HookPoint()  # [batch, pos, d_mlp]

    def forward(self, resid: Tensor, n_query: int) -> Tensor:
        if self.gate is None:
            post = nn.functional.gelu(self.up(resid))
        else:
            post = nn.functional.silu(self.gate(resid)) * self.up(resid)
        return self.down(self.hook_post(post))


class Convolution(nn.Module):
    """A window of three rows; [batch, pos, channels] in and out."""

    def __init__(self, d_in: int, d_out: int) -> None:
        super().__init__()
        self.taps = nn.Linear(3 * d_in, d_out)

    def forward(self, rows: Tensor) -> Tensor:
        padded = nn.functional.pad(rows, (0, 0, 1, 1))
        return nn.functional.gelu(self.taps(torch.cat([padded[:, :-2], rows, padded[:, 2:]], -1)))


class AlongRows(nn.Module):
    """A CNN, RNN or LSTM along the context, in the order given.

    Each query is a sequence of its own, so that queries cannot see each other.
    """

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__()
        self.mixer: nn.Module
        if cfg.backbone == "cnn":
            self.mixer = Convolution(cfg.d_model, cfg.d_mlp)
        else:
            recurrent = nn.RNN if cfg.backbone == "rnn" else nn.LSTM
            self.mixer = recurrent(cfg.d_model, cfg.d_mlp, batch_first=True)
        self.down = nn.Linear(cfg.d_mlp, cfg.d_model)
        self.hook_post = HookPoint()  # [batch, pos, d_mlp]

    def _mix(self, rows: Tensor) -> Tensor:
        mixed = self.mixer(rows)
        return mixed[0] if isinstance(mixed, tuple) else mixed

    def forward(self, resid: Tensor, n_query: int) -> Tensor:
        context, queries = resid.split([resid.shape[1] - n_query, n_query], dim=1)
        post = self._mix(queries.flatten(0, 1)[:, None]).view(len(resid), n_query, -1)
        if context.shape[1]:
            post = torch.cat([self._mix(context), post], dim=1)
        return self.down(self.hook_post(post))
