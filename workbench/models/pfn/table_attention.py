"""The table model's two kinds of attention. In both, Q and K come from x, and V from y.

A voting layer is relevance attention. A solved layer divides its affinities by the context's own,

    pattern = A(queries, context) [A(context, context) + noise]⁻¹,

so that rows which say the same thing share one vote. That is ridge regression, which stays right
however many rows there are. For classes, V has a channel for each, and all share the pattern.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import torch
from einops import einsum, rearrange
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from workbench.core.errors import InputError
from workbench.models.pfn.backbones import MLP
from workbench.models.pfn.config import ModelConfig
from workbench.models.pfn.relevance import RelevanceAttention
from workbench.models.pfn.table_encoders import N_FEATURES, N_RISING, TableStream, relative_log
from workbench.models.points import HookPoint, is_hooked

_N_SOURCES = 2
"""Channels that a solved layer fits beside V, for the input stream and for the guess."""
_FIRST_WEIGHTS = (
    (0.15, 0.15, 0.02, 0.01, 0.005, 0.003, 0.05),  # of each feature in the distance
    (0.2, 0.1, 0.05, 0.03, 0.02, 0.01, 0.05),  # and in the dot product
)
_FIRST_SETTINGS = (-2.0, -1.0, -3.0)
"""The logits of the noise, the smoothness and the guess's weight."""
_MIN_SMOOTHNESS, _MAX_SMOOTHNESS = 0.2, 6.0
_MAX_TOTAL_WEIGHT = 300
"""Beyond it, float32 loses the distance between near rows."""
_MIN_NOISE = 2e-4
_JITTERS = (1e-3, 1e-2, 1e-1, 1.0)
_OFFSET = 0.3
"""The affinity that all rows have in common, through which they read the mean."""
_N_FIT_FACTS = 4
_N_COLUMN_POWERS = N_FEATURES + 2
_FLOOR = 1e-4


def _over_classes(rows: Tensor) -> Tensor:
    return rows.mean(2) if rows.ndim == 4 else rows


class _TableAttention(RelevanceAttention):
    """The stream is [batch, pos, d_model], or [batch, pos, class, d_model]."""

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__(cfg, is_last=True)  # the input stream learns from solved layers alone
        self.evidence_gain = nn.Parameter(torch.tensor(0.4))
        with torch.no_grad():  # at first, the stream's first channel stays z
            for linear in (self.out, self.summary):
                linear.weight.mul_(0.3)[0] = 0
                linear.bias.zero_()

    def _v(self, values: Tensor) -> Tensor:
        """[batch, head, n_context, class·d_head]"""
        v = self._heads(self.value(values)).movedim(-2, 2).flatten(3)
        return self.hook_v(v).transpose(1, 2)

    def _output(self, z: Tensor, extra: Tensor, has_classes: bool) -> Tensor:
        """What the heads write, and `extra`, which is the same for every class."""
        z = self.hook_z(z.transpose(1, 2))
        if not has_classes:
            return self._write(z) + extra
        z = z.unflatten(-1, (-1, self.W_O.shape[1]))
        written = self.out(rearrange(z, "b pos head c d -> b pos c (head d)"))
        if is_hooked(self.hook_result):
            result = einsum(z, self.W_O, "b pos head c d_head, head d_head d -> b pos head c d")
            written = written + (self.hook_result(result.clone()) - result).sum(2)
        return written + extra[:, :, None]


class VotingAttention(_TableAttention):
    """Relevance attention over the inputs and the guess: near rows are also predicted alike."""

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__(cfg)
        self.tune_guess = nn.Linear(cfg.d_model, cfg.n_heads)
        nn.init.zeros_(self.tune_guess.weight)
        self.tune_guess.bias.data = torch.linspace(3, -1, cfg.n_heads)

    def forward(  # type: ignore[override]
        self, places: Tensor, n_readers: int, values: Tensor, stream: TableStream
    ) -> Tensor:
        n_context, n_guesses = values.shape[1], stream.guess.shape[-1]
        known, overall = self._known(stream)
        w, bias = self._tuned(known, self.evidence_gain * stream.evidence)
        w_guess = self.tune_guess(overall).clamp(-10, 6).exp() / n_guesses
        w = torch.cat([w, w_guess.expand(-1, n_guesses, -1)], dim=1)
        features = places.unflatten(-1, (-1, N_FEATURES))
        points = torch.cat([features[..., :N_RISING].mean(-1), stream.guess], dim=-1)
        bias = bias - math.log(n_context / 100)  # the empty slot measures a density, not a count
        z = self._weigh(points[:, -n_readers:], points[:, :n_context], w, bias, self._v(values))
        return self._output(z, self.summary(overall), values.ndim == 4)


class _Solve(torch.autograd.Function):
    """A⁻¹B and the diagonal of A⁻¹, with a backward pass that reuses the inverse."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        factor = _cholesky(a)
        inverse, solved = torch.cholesky_inverse(factor), torch.cholesky_solve(b, factor)
        ctx.save_for_backward(inverse, solved)
        return solved, inverse.diagonal(dim1=1, dim2=2).clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, solved_grad: Tensor, diagonal_grad: Tensor) -> tuple[Tensor, Tensor]:
        inverse, solved = ctx.saved_tensors
        b_grad = inverse @ solved_grad
        through_diagonal = (inverse * diagonal_grad[:, None]) @ inverse
        return torch.baddbmm(through_diagonal, b_grad, solved.mT, beta=-1, alpha=-1), b_grad


def _cholesky(a: Tensor) -> Tensor:
    """With jitter for those tasks alone whose matrix rounding has spoilt."""
    for jitter in _JITTERS:
        factor, failed = torch.linalg.cholesky_ex(a)
        if not failed.any():
            return factor
        a = a + jitter * failed.bool()[:, None, None] * torch.eye(a.shape[-1]).to(a)
    raise InputError("A layer's affinities cannot be solved: an activation is too large, or NaN.")


@dataclass(frozen=True)
class _Ridge:
    """Ridge regression of the context's values, in which no row reads itself."""

    read: Tensor
    """[batch, pos, channel]"""
    explained: Tensor
    """[batch, pos]: how much of its affinity with itself the other rows account for."""
    solved: Tensor
    """[batch, n_context, channel]: (A + noise)⁻¹ values."""
    precision: Tensor
    """[batch, n_context]: the diagonal of (A + noise)⁻¹."""

    @classmethod
    def of(cls, affinity: Tensor, noise: Tensor, values: Tensor) -> Self:
        n_context, n_channels = values.shape[1:]
        within, across = affinity.tensor_split([n_context], dim=1)
        within = within + noise.diag_embed()
        both, precision = _Solve.apply(within, torch.cat([values, across.mT], dim=-1))
        solved, pattern = both.tensor_split([n_channels], dim=-1)
        # Leaving a row out needs no second solve: its miss is solved / precision.
        read = [values - solved / precision[..., None], across @ solved]
        explained = [within.diagonal(dim1=1, dim2=2) - 1 / precision, (across * pattern.mT).sum(-1)]
        return cls(torch.cat(read, dim=1), torch.cat(explained, dim=1), solved, precision)

    def facts(self, target: Tensor) -> Tensor:
        """[batch, 1, 4]: how far `target`, the first channels, is missed, and how far it should."""
        solved, precision = self.solved[..., : target.shape[-1]], self.precision[..., None]
        misses = solved / precision
        sizes = [misses.square(), misses * solved, target * solved, 1 / precision]
        means = torch.stack([size.mean((1, 2)) for size in sizes], dim=-1)
        return 0.5 * (means.abs() + _FLOOR).log()[:, None]


@dataclass(frozen=True)
class _Kernel:
    """A = exp(s − r) / total + Σ u φ φ′ + offset, where r² = s² + Σ w (φ − φ′)².

    s takes the first term from a Laplace kernel to a Gaussian. The second fits a curve to each
    column, and `total` keeps their sum's diagonal near one.
    """

    w: Tensor
    """[batch, n_inputs, feature], as u is. The rest are [batch, 1, 1]."""
    u: Tensor
    guess_scale: Tensor
    s: Tensor
    total: Tensor
    noise_logit: Tensor

    def between(self, places: Tensor, guess: Tensor, n_context: int) -> tuple[Tensor, Tensor]:
        """A, [batch, pos, n_context], and how steeply it falls with r² within the context."""
        scaled = places * (self.w.flatten(1)[:, None] + 1e-20).sqrt()
        scaled = torch.cat([scaled, guess * self.guess_scale], dim=-1)
        norms = scaled.square().sum(-1, keepdim=True) + self.s**2 / 2
        r = torch.baddbmm(
            norms + norms[:, :n_context].mT, scaled, scaled[:, :n_context].mT, alpha=-2
        )
        r = r.clamp(min=_MIN_SMOOTHNESS**2 / 2).sqrt()
        near = (self.s - self.total.log() - r).exp()
        weighted = places * self.u.flatten(1)[:, None]
        affinity = torch.baddbmm(near + _OFFSET, weighted, places[:, :n_context].mT)
        return affinity, near[:, :n_context] / r[:, :n_context]

    def diagonal(self, places: Tensor) -> Tensor:
        curves = (places.square() * self.u.flatten(1)[:, None]).sum(-1)
        return 1 / self.total[..., 0] + curves + _OFFSET

    def least_noise(self, n_context: int) -> Tensor:
        """[batch, 1]: enough to cover float32's rounding, which grows with the rows and with w."""
        return _MIN_NOISE * (1 + n_context / 1000 + self.w.sum((1, 2))[:, None] / 50)

    def noise(self, distrust: Tensor | float = 0.0) -> Tensor:
        return (self.noise_logit + distrust).clamp(-12, 4).exp()[..., 0]

    def column_powers(self, k: Tensor, solved: Tensor, steepness: Tensor) -> Tensor:
        """[batch, n_inputs, 9]: a fit's squared coefficients, and its slope's mean and variance."""
        coefficients = (k.mT @ solved).unflatten(1, (-1, N_FEATURES)) * self.u[..., None]
        # The slope along input j is Σ_i steepness_i (x_ij − x_j) solved_i, in z-score and rank.
        rising = k.unflatten(-1, (-1, N_FEATURES))[..., :N_RISING]
        x = (rising * self.w[:, None, :, :N_RISING]).sum(-1, keepdim=True)
        moment = steepness @ (x * solved[:, :, None]).flatten(2)
        slopes = moment.unflatten(2, (x.shape[2], -1)) - x * (steepness @ solved)[:, :, None]
        variance, mean = torch.var_mean(slopes[:, :, :, None], dim=1, correction=0)
        mean = mean + coefficients[:, :, :N_RISING].sum(2, keepdim=True)
        return torch.cat([coefficients.square(), mean.square(), variance], dim=2).mean(-1)


class SolvedAttention(_TableAttention):
    """The heads share one pattern, and each reads its own channels through it."""

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__(cfg)
        del self.hook_q, self.hook_k, self.hook_attn_scores  # the pattern is no softmax of q·k
        width = cfg.d_model
        self.source = nn.Linear(width, _N_SOURCES, bias=False)
        self.source.weight.data[0] = torch.eye(width)[0]
        self.distrust = nn.Linear(width, 1, bias=False)
        nn.init.zeros_(self.distrust.weight)
        self.doubt = nn.Linear(2 + _N_FIT_FACTS, width, bias=False)
        self.doubt.weight.data.mul_(0.3)[0] = 0
        n_facts = 3 * width + 2 * _N_COLUMN_POWERS + 2 + _N_FIT_FACTS
        self.update = nn.Sequential(
            nn.Linear(n_facts, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def _build_affinity(self, cfg: ModelConfig) -> None:
        width = cfg.d_model
        self.log_width = nn.Parameter(-0.5 * torch.tensor(_FIRST_WEIGHTS).log().flatten())
        self.ln = nn.LayerNorm(width)
        self.tune = nn.Linear(2 * width, 1 + 2 * N_FEATURES)
        self.settings = nn.Linear(width, len(_FIRST_SETTINGS))
        self.summary = nn.Linear(width, width)
        for weight in (self.tune.weight, self.tune.bias, self.settings.weight):
            nn.init.zeros_(weight)
        self.settings.bias.data = torch.tensor(_FIRST_SETTINGS)
        self.hook_inputs = HookPoint()  # [batch, n_inputs, d_model]: the input stream
        self.hook_relevance = HookPoint()  # [batch, n_inputs, head]: the heads share their mean

    def _kernel(
        self, known: Tensor, overall: Tensor, stream: TableStream
    ) -> tuple[_Kernel, Tensor]:
        """The affinity that the input stream asks for, and each input's relevance in it."""
        log_relevance, log_weights = (0.5 * self.tune(known)).tensor_split([1], dim=-1)
        log_relevance = (log_relevance + self.evidence_gain * stream.evidence).clamp(-12, 7)
        relevance = (log_relevance.exp() / known.shape[1]).repeat(1, 1, self.n_heads)
        relevance = self.hook_relevance(relevance).mean(-1, keepdim=True)
        w, u = (relevance * (log_weights - 2 * self.log_width).clamp(-14, 7).exp()).chunk(2, -1)
        w = w / (1 + w.sum((1, 2), keepdim=True) / _MAX_TOTAL_WEIGHT)
        total = 1 + u.sum((1, 2), keepdim=True)
        noise_logit, smoothness, guess_logit = self.settings(overall).chunk(3, dim=-1)
        s = _MIN_SMOOTHNESS + (_MAX_SMOOTHNESS - _MIN_SMOOTHNESS) * smoothness.sigmoid()
        guess_scale = (0.5 * guess_logit.clamp(-12, 3)).exp() / stream.guess.shape[-1] ** 0.5
        return _Kernel(w * (1 + s), u / total, guess_scale, s, total, noise_logit), relevance

    def _attend(
        self, affinity: Tensor, noise: Tensor, source: Tensor, v: Tensor, n_readers: int
    ) -> tuple[Tensor, _Ridge]:
        """z, [batch, head, n_readers, class·d_head], and the fit, with `source` as its start."""
        batch, _, n_context, _ = v.shape
        is_watched = is_hooked(self.hook_pattern)
        if is_watched:  # what is read of the identity is the pattern
            carried = torch.eye(n_context).to(v).expand(batch, -1, -1)
        else:
            carried = v.transpose(1, 2).flatten(2)
        ridge = _Ridge.of(affinity, noise, torch.cat([source, carried], dim=-1))
        read = ridge.read[:, -n_readers:, source.shape[-1] :]
        if is_watched:
            return self.hook_pattern(read[:, None].repeat(1, self.n_heads, 1, 1)) @ v, ridge
        return read.unflatten(-1, (self.n_heads, -1)).transpose(1, 2), ridge

    def _learn_columns(
        self, stream: TableStream, known: Tensor, relevance: Tensor, power: Tensor, shared: Tensor
    ) -> None:
        n_inputs = power.shape[1]
        stream.evidence = relative_log(power[..., N_RISING:].sum(-1, keepdim=True), floor=0.01)
        level = 0.3 * (power.sum(1, keepdim=True) + _FLOOR).log() + 1
        shared = torch.cat([level, shared], dim=-1).expand(-1, n_inputs, -1)
        used = 0.5 * (relevance * n_inputs + _FLOOR).log()
        facts = [known, 0.5 * relative_log(power, floor=0.01), stream.evidence, used, shared]
        stream.rows = stream.rows + self.update(torch.cat(facts, dim=-1))

    def forward(  # type: ignore[override]
        self, places: Tensor, n_readers: int, values: Tensor, stream: TableStream
    ) -> Tensor:
        n_context, rows = values.shape[1], _over_classes(values)
        known, overall = self._known(stream)
        kernel, relevance = self._kernel(known, overall, stream)
        affinity, steepness = kernel.between(places, stream.guess, n_context)
        least_noise = kernel.least_noise(n_context)
        noise = least_noise + kernel.noise(0.5 * self.distrust(rows))  # an outlier counts for less
        source = self.source(values).movedim(-1, 2).flatten(2)  # each source, for every class
        z, ridge = self._attend(affinity, noise, source, self._v(values), n_readers)

        n_targets = source.shape[-1] // _N_SOURCES
        fit = ridge.facts(source[..., :n_targets])
        solved = ridge.solved[..., :n_targets]
        power = kernel.column_powers(places[:, :n_context], solved, steepness)
        shared = torch.cat([fit, rows.mean(1, keepdim=True)], dim=-1)
        self._learn_columns(stream, known, relevance, power, shared)
        stream.guess = ridge.read[..., : source.shape[-1]]

        # Each row is told how much of it the others leave open, without the noise and with it.
        unexplained = (kernel.diagonal(places) - ridge.explained)[:, -n_readers:].clamp(min=0)
        doubt = (
            torch.stack([unexplained, unexplained + kernel.noise()], -1) + least_noise[..., None]
        )
        doubt = torch.cat([0.5 * doubt.log() + 1, fit.expand(-1, n_readers, -1)], dim=-1)
        return self._output(z, self.summary(overall) + self.doubt(doubt), values.ndim == 4)


class ClassMLP(MLP):
    """Each class also reads the mean over the classes, so that their order cannot matter."""

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__(cfg)
        self.rivals = nn.Linear(cfg.d_model, cfg.d_model, bias=False)
        with torch.no_grad():  # at first, the stream's first channel stays z
            self.down.weight[0], self.down.bias[0] = 0, 0
            self.rivals.weight.mul_(0.3)

    def forward(self, resid: Tensor, n_query: int) -> Tensor:
        if resid.ndim == 4:
            resid = resid + self.rivals(resid.mean(2, keepdim=True))
        return super().forward(resid, n_query)
