"""One pre-norm layer: attention, then the backbone."""

import torch
from torch import Tensor, nn

from workbench.models.pfn.attention import Attention, StationaryAttention
from workbench.models.pfn.backbones import MLP, AlongRows
from workbench.models.pfn.config import ModelConfig
from workbench.models.pfn.relevance import InputStream, RelevanceAttention
from workbench.models.points import HookPoint, is_hooked


def _make_attention(cfg: ModelConfig, is_last: bool) -> Attention:
    if cfg.attention == "relevance":
        return RelevanceAttention(cfg, is_last)
    return StationaryAttention(cfg) if cfg.attention == "stationary" else Attention(cfg)


class Block(nn.Module):
    """`pos` is the context's rows, where this layer updates them, followed by the queries'."""

    def __init__(self, cfg: ModelConfig, is_last: bool) -> None:
        super().__init__()
        self.rule, self.is_last = cfg.attention, is_last
        self.ln1 = nn.LayerNorm(cfg.d_model)
        self.attn = _make_attention(cfg, is_last)
        self.ln2 = nn.LayerNorm(cfg.d_model)
        self.mlp = MLP(cfg) if cfg.backbone == "transformer" else AlongRows(cfg)
        self.hook_resid_pre = HookPoint()  # [batch, pos, d_model], before any row is dropped
        self.hook_attn_out = HookPoint()  # [batch, pos, d_model]
        self.hook_resid_mid = HookPoint()  # [batch, pos, d_model]
        self.hook_mlp_out = HookPoint()  # [batch, pos, d_model]
        self.hook_resid_post = HookPoint()  # [batch, pos, d_model]
        self.hook_h = HookPoint()  # [batch, n_query, d_model]: the queries' rows of resid_post

    def _attend(
        self, resid: Tensor, q: Tensor, k: Tensor, v: Tensor, inputs: InputStream | None
    ) -> Tensor:
        if self.rule == "cross":
            return self.attn(self.ln1(resid), k, v)
        n_context = k.shape[1]
        if self.rule == "vanilla":
            joint = self.ln1(resid)
            context = joint[:, :n_context]
            return self.attn(joint[:, n_context:] if self.is_last else joint, context, context)
        values = self.ln1(resid[:, :n_context])
        if inputs is not None:
            return self.attn(q if self.is_last else torch.cat([k, q], dim=1), k, values, inputs)
        if self.is_last:
            return self.attn(q, k, values)
        if q is k and not is_hooked(self.attn.hook_z):  # a query reads what its own point does
            return self.attn(k, k, values).repeat(1, 2, 1)
        return self.attn(torch.cat([k, q], dim=1), k, values)

    def forward(
        self, resid: Tensor, q: Tensor, k: Tensor, v: Tensor, inputs: InputStream | None = None
    ) -> Tensor:
        resid_pre, n_query = self.hook_resid_pre(resid), q.shape[1]
        attn_out = self._attend(resid_pre, q, k, v, inputs)
        if self.is_last:  # no later layer would read the context's rows
            resid_pre = resid_pre[:, -n_query:]
        resid_mid = self.hook_resid_mid(resid_pre + self.hook_attn_out(attn_out))
        mlp_out = self.hook_mlp_out(self.mlp(self.ln2(resid_mid), n_query))
        resid_post = self.hook_resid_post(resid_mid + mlp_out)
        if not is_hooked(self.hook_h):
            return resid_post
        context, h = resid_post.split([resid_post.shape[1] - n_query, n_query], dim=1)
        edited = self.hook_h(h)
        if edited is h and not h.requires_grad:  # only read, or edited in place
            return resid_post
        return torch.cat([context, edited], dim=1)
