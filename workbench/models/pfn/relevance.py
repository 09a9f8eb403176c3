"""Attention for any number of inputs, in any order.

Beside the stream at the points runs a stream with one row for each input. It sets how much that
input counts in each head's distance, as a GP's lengthscales do, and it learns from how steeply
the heads' readings change along that input. No weight belongs to a particular input.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from workbench.models.pfn.attention import Attention
from workbench.models.pfn.config import ModelConfig
from workbench.models.points import HookPoint, is_hooked

_FLOOR = 1e-4
"""Keeps the logarithm of a slope's power finite."""
_FARTHEST_QUERY = 100
"""In standard deviations of the context's input."""
_LOG_RELEVANCE_RANGE = (-12, 7)


@dataclass
class InputRows:
    """What the layers so far know about each input; every layer updates it."""

    rows: Tensor
    """[batch, n_inputs, d_model]"""


@dataclass
class InputStream(InputRows):
    slopes: Tensor
    """[batch, n_context, n_inputs]: a running estimate of the function's gradient."""


def standardise_inputs(x: Tensor, x_query: Tensor) -> tuple[Tensor, Tensor]:
    """By the context's mean and spread, so that units do not matter; a constant input is zero."""
    x, x_query = x - x[:, :1], x_query - x[:, :1]
    centre, spread = x.mean(1, keepdim=True), x.std(1, correction=0, keepdim=True)
    spread = spread.masked_fill(spread == 0, math.inf)
    return (x - centre) / spread, ((x_query - centre) / spread).clamp(
        -_FARTHEST_QUERY, _FARTHEST_QUERY
    )


class InputEncoder(nn.Module):
    """Starts the input stream from the task's size, which is all that is known before y."""

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(3, 16), nn.GELU(), nn.Linear(16, cfg.d_model))

    def forward(self, k: Tensor) -> InputStream:
        batch, n_context, n_inputs = k.shape
        size = k.new_tensor([math.log(n_context / 100), math.log(n_inputs / 6), 2 / n_inputs])
        return InputStream(self.embed(size).expand(batch, n_inputs, -1), torch.zeros_like(k))


class RelevanceAttention(Attention):
    """logit = b − ½ Σ_j w_j (x_j − x′_j)², against an empty slot of logit zero."""

    def __init__(self, cfg: ModelConfig, is_last: bool) -> None:
        super().__init__(cfg)
        width, heads = cfg.d_model, cfg.n_heads
        self.is_last = is_last
        if not is_last:  # no later layer would read the input stream
            self.source = nn.Linear(width, heads)
            self.slope_gain = nn.Parameter(torch.ones(heads))
            self.update = nn.Sequential(
                nn.Linear(2 * width + 4 * (heads + 1), 2 * width),
                nn.GELU(),
                nn.Linear(2 * width, width),
            )

    def _build_affinity(self, cfg: ModelConfig) -> None:
        width, heads = cfg.d_model, cfg.n_heads
        self.log_width = nn.Parameter(torch.linspace(0.5, -1.1, heads))  # in √n_inputs
        self.empty_logit = nn.Parameter(torch.zeros(heads))
        self.ln = nn.LayerNorm(width)
        self.tune = nn.Linear(2 * width, 2 * heads)
        self.summary = nn.Linear(width, width)
        nn.init.zeros_(self.tune.weight)
        nn.init.zeros_(self.tune.bias)
        self.hook_inputs = HookPoint()  # [batch, n_inputs, d_model]: the input stream
        self.hook_relevance = HookPoint()  # [batch, n_inputs, head]: w

    def _weigh(self, queries: Tensor, keys: Tensor, w: Tensor, bias: Tensor, v: Tensor) -> Tensor:
        """q·k is the logit: the last two columns of each carry the squared norms."""
        root = w.sqrt().mT[:, :, None]
        a, b = queries[:, None] * root, keys[:, None] * root
        ends = bias[..., None, None] - 0.5 * a.square().sum(-1, keepdim=True)
        q = torch.cat([a, ends, torch.ones_like(ends)], dim=-1)
        ends = -0.5 * b.square().sum(-1, keepdim=True)
        k = torch.cat([b, torch.ones_like(ends), ends], dim=-1)
        q, k = self.hook_q(q.transpose(1, 2)), self.hook_k(k.transpose(1, 2))
        pad = nn.functional.pad
        width = max(q.shape[-1], v.shape[-1])  # the fused attention needs one width for all
        q = pad(q.transpose(1, 2), (0, width - q.shape[-1]))
        k = pad(k.transpose(1, 2), (0, width - k.shape[-1], 0, 1))  # the empty slot
        if is_hooked(self.hook_attn_scores, self.hook_pattern):
            scores = self.hook_attn_scores(q @ k[:, :, :-1].mT)
            return self.hook_pattern(pad(scores, (0, 1)).softmax(-1)[..., :-1]) @ v
        padded = pad(v, (0, width - v.shape[-1], 0, 1))
        return nn.functional.scaled_dot_product_attention(q, k, padded, scale=1)[..., : v.shape[-1]]

    def _learn(self, inputs: InputStream, known: Tensor, slopes: Tensor) -> None:
        """From each head's slopes, [batch, head, n_context, n_inputs], and from their total."""
        inputs.slopes = inputs.slopes + (slopes * self.slope_gain[:, None, None]).sum(1)
        slopes = torch.cat([slopes, inputs.slopes[:, None]], dim=1)
        mean = slopes.mean(2)
        power = torch.cat([mean.square(), (slopes - mean[:, :, None]).square().mean(2)], dim=1).mT
        typical = power.mean(1, keepdim=True) + _FLOOR**2
        relative = (power / typical + 0.01).log()
        level = 0.3 * (typical * power.shape[1] + _FLOOR).log().expand_as(power)
        inputs.rows = inputs.rows + self.update(torch.cat([known, relative, level], dim=-1))

    def _known(self, inputs: InputRows) -> tuple[Tensor, Tensor]:
        """Each input's row beside the mean row, and the mean row."""
        inputs.rows = self.hook_inputs(inputs.rows)
        rows = self.ln(inputs.rows)
        overall = rows.mean(1, keepdim=True)
        return torch.cat([rows, overall.expand_as(rows)], dim=-1), overall

    def _tuned(self, known: Tensor, log_offset: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
        """w, [batch, n_inputs, head], and b, [batch, head]."""
        log_w, bias = (0.3 * self.tune(known)).chunk(2, dim=-1)
        log_w = (log_w + log_offset - 2 * self.log_width).clamp(*_LOG_RELEVANCE_RANGE)
        return self.hook_relevance(log_w.exp() / known.shape[1]), bias.mean(1) - self.empty_logit

    def forward(  # type: ignore[override]
        self, queries: Tensor, keys: Tensor, values: Tensor, inputs: InputStream
    ) -> Tensor:
        n_context = keys.shape[1]
        known, overall = self._known(inputs)
        w, bias = self._tuned(known)
        v = self.hook_v(self._heads(self.value(values))).transpose(1, 2)
        d_head = v.shape[-1]
        if self.is_last:
            z = self._weigh(queries, keys, w, bias, v)
        else:
            # The slope along input j at a point is w_j Σ_i pattern_i (x_ij − x_j) source_i.
            source = self.source(values).mT[..., None]
            carried = torch.cat([v, source, source * keys[:, None]], dim=-1)
            z, read = self._weigh(queries, keys, w, bias, carried).tensor_split([d_head], dim=-1)
            level, moment = read[:, :, :n_context].tensor_split([1], dim=-1)
            self._learn(inputs, known, (moment - level * keys[:, None]) * w.mT[:, :, None])
        return self._write(self.hook_z(z.transpose(1, 2))) + self.summary(overall)
