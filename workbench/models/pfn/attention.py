"""Attention. The block decides what Q, K and V are made of, and so whether it is decoupled.

Q and K may have fewer rows than V. Each of their rows then serves a run of consecutive tasks
on one grid, whose attention pattern is computed once.
"""

import math

import torch
from einops import rearrange
from torch import Tensor, nn

from workbench.models.pfn.config import ModelConfig
from workbench.models.pfn.encoders import LOCALITY_FREQUENCY
from workbench.models.pfn.weights import LayerWeights
from workbench.models.points import HookPoint, is_hooked

_LOG10_WIDEST_WINDOW = 0.2
"""Stationary heads start with windows from a quarter of the fastest period up to this."""
_WIDE_WINDOW = 0.2
"""A head with a wider window starts as a band-pass filter, at a random frequency."""
_BAND_PASS_GAIN = 1.5
_FIRST_SHIFT = 0.7
"""In widths. Heads start by looking this far to the left and to the right in turn."""
_LOGIT_RANGE = (-30, 50)
"""Their exponentials are finite, and clear of slow denormal numbers."""


class Attention(LayerWeights):
    """Softmax or linear attention, with linear projections of Q and K."""

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__()
        self.n_heads = cfg.n_heads
        self.is_linear = cfg.weighting == "linear"
        self._build_affinity(cfg)
        self.value = nn.Linear(cfg.d_model, cfg.d_model)
        self.out = nn.Linear(cfg.d_model, cfg.d_model)
        self.hook_q = HookPoint()  # [batch, pos, head, d_key]
        self.hook_k = HookPoint()  # [batch, n_context, head, d_key]
        self.hook_v = HookPoint()  # [batch, n_context, head, d_head]
        if not self.is_linear:
            self.hook_attn_scores = HookPoint()  # [batch, head, pos, n_context]: the logits
        self.hook_pattern = HookPoint()  # [batch, head, pos, n_context]
        self.hook_z = HookPoint()  # [batch, pos, head, d_head]
        self.hook_result = HookPoint()  # [batch, pos, head, d_model]

    def _build_affinity(self, cfg: ModelConfig) -> None:
        self.query = nn.Linear(cfg.d_x, cfg.d_x)
        self.key = nn.Linear(cfg.d_x, cfg.d_x)
        if cfg.qk_start == "equal":  # local from the start, which skips a long plateau
            nn.init.orthogonal_(self.query.weight)
            self.key.load_state_dict(self.query.state_dict())

    def _heads(self, rows: Tensor) -> Tensor:
        return rows.view(*rows.shape[:-1], self.n_heads, -1)

    def _project(self, queries: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        q = self.hook_q(self._heads(self.query(queries)))
        k = self.hook_k(self._heads(self.key(keys)))
        return q.transpose(1, 2), k.transpose(1, 2)

    def _read(self, queries: Tensor, keys: Tensor, v: Tensor) -> Tensor:
        q, k = self._project(queries, keys)
        if self.is_linear:
            q, k = nn.functional.elu(q) + 1, nn.functional.elu(k) + 1
            q = q / (q @ k.sum(-2)[..., None]).clamp(min=1e-12)
            if is_hooked(self.hook_pattern):
                return self.hook_pattern(q @ k.mT) @ v
            return q @ (k.mT @ v)
        if not is_hooked(self.hook_attn_scores, self.hook_pattern) and v.shape[-1] == q.shape[-1]:
            return nn.functional.scaled_dot_product_attention(q, k, v)
        scores = self.hook_attn_scores(q @ k.mT / math.sqrt(q.shape[-1]))
        return self.hook_pattern(scores.softmax(-1)) @ v

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """[grid, pos, d], [grid, n_context, d] and [batch, n_context, d] to [batch, pos, d]."""
        v = self.hook_v(self._heads(self.value(values)))
        grids, d_head = queries.shape[0], v.shape[-1]
        if grids == v.shape[0]:
            z = self._read(queries, keys, v.transpose(1, 2)).transpose(1, 2)
        else:
            side_by_side = rearrange(v, "(grid task) n head d -> grid head n (task d)", grid=grids)
            z = self._read(queries, keys[:: len(keys) // grids], side_by_side)
            z = rearrange(z, "grid head pos (task d) -> (grid task) pos head d", d=d_head)
        return self._write(self.hook_z(z))


class StationaryAttention(Attention):
    """Logits that depend on τ = x − x′ alone: a window about a shift, plus a Fourier series.

        logit(τ) = A (cos 2πf₀(τ − s) − 1) + Σ_f a_f cos 2πfτ + b_f sin 2πfτ

    The softmax includes an empty slot with a learned logit, so a row of the pattern sums to
    less than one. The shortfall tells a head how few points are near, which y alone cannot.
    """

    def _build_affinity(self, cfg: ModelConfig) -> None:
        heads, n_waves = cfg.n_heads, cfg.d_model // 2 - 1
        narrowest = 0.25 / cfg.frequency_scale
        widths = torch.logspace(math.log10(narrowest), _LOG10_WIDEST_WINDOW, heads)
        tuned = nn.functional.one_hot(torch.randint(n_waves, (heads,)), n_waves)
        gain = torch.where(widths[:, None] > _WIDE_WINDOW, tuned, 0)
        phase = 2 * math.pi * torch.rand(heads, 1)
        series = _BAND_PASS_GAIN * torch.stack([gain * phase.cos(), gain * phase.sin()])
        self.log_width = nn.Parameter(widths.log())
        self.shift = nn.Parameter(_FIRST_SHIFT * (-1.0) ** torch.arange(heads))  # in widths
        self.series = nn.Parameter(series)  # [2, head, n_waves]: a and b
        self.empty_logit = nn.Parameter(torch.zeros(heads))

    def _read(self, queries: Tensor, keys: Tensor, v: Tensor) -> Tensor:
        arc = 2 * math.pi * LOCALITY_FREQUENCY * self.log_width.exp()
        height, turn = arc**-2, arc * self.shift
        window = height * torch.stack([turn.cos(), turn.sin()])
        a, b = torch.cat([window[..., None], self.series], dim=-1)  # each [head, d_model / 2]
        cos, sin = queries.chunk(2, dim=-1)
        quarter_turn = torch.cat([sin, -cos], dim=-1)
        q = torch.addcmul(
            queries[:, None] * a.tile(2)[:, None], quarter_turn[:, None], b.tile(2)[:, None]
        )
        if is_hooked(self.hook_q, self.hook_k):
            k = self.hook_k(keys[:, :, None].repeat(1, 1, self.n_heads, 1))
            logits = self.hook_q(q.transpose(1, 2)).transpose(1, 2) @ k.permute(0, 2, 3, 1)
        else:
            logits = (q.flatten(1, 2) @ keys.mT).unflatten(1, (self.n_heads, -1))
        scores = logits.sub_((height + self.empty_logit)[:, None, None])  # the empty slot's is 0
        if is_hooked(self.hook_attn_scores):
            scores = self.hook_attn_scores(scores).clone()
        weights = scores.clamp_(*_LOGIT_RANGE).exp_()
        total = weights.sum(-1, keepdim=True) + 1
        if is_hooked(self.hook_pattern):
            return self.hook_pattern(weights / total) @ v
        return weights @ v / total
