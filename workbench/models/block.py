"""One pre-norm layer: attention, then an MLP."""

import torch
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint

from workbench.models.attention import Attention, StationaryAttention, is_hooked
from workbench.models.config import ModelConfig


class MLP(nn.Module):
    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__()
        self.up = nn.Linear(cfg.d_model, cfg.d_mlp)
        self.gate = nn.Linear(cfg.d_model, cfg.d_mlp) if cfg.mlp == "gated" else None
        self.down = nn.Linear(cfg.d_mlp, cfg.d_model)
        self.hook_post = HookPoint()  # [batch, pos, d_mlp]

    def forward(self, resid: Tensor) -> Tensor:
        if self.gate is None:
            post = nn.functional.gelu(self.up(resid))
        else:
            post = nn.functional.silu(self.gate(resid)) * self.up(resid)
        return self.down(self.hook_post(post))


class Block(nn.Module):
    """`pos` is the context's rows, where this layer updates them, followed by the queries'."""

    def __init__(self, cfg: ModelConfig, is_last: bool) -> None:
        super().__init__()
        self.is_cross, self.is_last = cfg.attention == "cross", is_last
        self.ln1 = nn.LayerNorm(cfg.d_model)
        self.attn = StationaryAttention(cfg) if cfg.attention == "stationary" else Attention(cfg)
        self.ln2 = nn.LayerNorm(cfg.d_model)
        self.mlp = MLP(cfg)
        self.hook_resid_pre = HookPoint()  # [batch, pos, d_model], before any row is dropped
        self.hook_attn_out = HookPoint()  # [batch, pos, d_model]
        self.hook_resid_mid = HookPoint()  # [batch, pos, d_model]
        self.hook_mlp_out = HookPoint()  # [batch, pos, d_model]
        self.hook_resid_post = HookPoint()  # [batch, pos, d_model]
        self.hook_h = HookPoint()  # [batch, n_query, d_model]: the queries' rows of resid_post

    def forward(self, resid: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        resid_pre = self.hook_resid_pre(resid)
        n_query, n_context = q.shape[1], k.shape[1]
        if self.is_cross:
            attn_out = self.attn(self.ln1(resid_pre), k, v)
        elif self.is_last:  # no later layer would read the context's rows
            attn_out = self.attn(q, k, self.ln1(resid_pre[:, :n_context]))
            resid_pre = resid_pre[:, n_context:]
        elif q is k and not is_hooked(self.attn.hook_z):  # a query reads what its own point does
            attn_out = self.attn(k, k, self.ln1(resid_pre[:, :n_context])).repeat(1, 2, 1)
        else:
            attn_out = self.attn(torch.cat([k, q], dim=1), k, self.ln1(resid_pre[:, :n_context]))
        resid_mid = self.hook_resid_mid(resid_pre + self.hook_attn_out(attn_out))
        mlp_out = self.hook_mlp_out(self.mlp(self.ln2(resid_mid)))
        resid_post = self.hook_resid_post(resid_mid + mlp_out)
        if not is_hooked(self.hook_h):
            return resid_post
        context, h = resid_post.split([resid_post.shape[1] - n_query, n_query], dim=1)
        return torch.cat([context, self.hook_h(h)], dim=1)
