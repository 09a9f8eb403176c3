"""Spectral attention on crowded x: ties, clumps, clusters and heavy skews.

Its pattern is an unnormalised sum over the context, so where points pile up each layer would
overshoot. Each key is therefore weighed down by the density d about it, relative to uniform x:

    w = min(1, 2/d)

That needs no training. A checkpoint may also hold small corrections that were trained on crowded
x, while the other weights stayed frozen. A gate scales all of it, and is exactly zero unless x is
more crowded than uniform random x would be by chance.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from workbench.core.arrays import Array
from workbench.models.domain import DEFAULT_DOMAIN, Domain

_WIDTHS = (0.01, 0.03, 0.12, 0.4)
"""Of the Gaussian windows that count a point's neighbours, with the domain as [-1, 1]."""
_WEIGHING_WIDTHS = slice(1, 3)
_MAX_DENSITY = 2.0
_MAX_SHARE = 0.25
"""Of the context's weight, in one place. It binds only below about ten points."""
_CIRCLE, _N_BINS = 4.0, 1024
"""Points are binned round a circle twice as long as the domain, so the cost is linear in them."""
_MIN_SPAN = 1.1
"""x that is spread evenly over a little less than this, such as [0, 1], is still ordinary."""
_USUAL_MEAN, _USUAL_PEAK = 1.35, 2.0
"""The mean and the largest count of neighbours in ordinary x, as multiples of the expected one."""
_USUAL_PILE = 0.6
"""The share of the other points that may lie in one place, however few they are."""
_OPENING = 0.2
"""The gate is fully open at this much more than the most that is ordinary."""
_EMPTY = 0.02
"""Added under the logarithm of a density."""
_LARGEST_LOG_FACTOR = 1.5
_D_HIDDEN = 32
LONGEST_CONTEXT = 1024
"""A longer context is reported to the network as this long, so that no weight extrapolates."""
_N_FEATURES = 2 * len(_WIDTHS) + 4


@dataclass(frozen=True)
class Crowding:
    """What x alone says of how crowded each task is."""

    gate: Tensor
    """[batch, 1, 1]: from 0 for ordinary x to 1."""
    weights: Tensor
    """[batch, n_context, 1]: w."""
    features: Tensor
    """[batch, pos, _N_FEATURES]: the log densities at each point, and facts about its task."""

    @classmethod
    def of(cls, x: Tensor, x_query: Tensor, domain: Domain, like: Tensor) -> "Crowding | None":
        """None if every task is ordinary. x is [grid, points]; `like` has a row for each task."""
        n_context = x.shape[1]
        stretch = 2 / (domain[1] - domain[0])
        low, high = x.amin(1, keepdim=True), x.amax(1, keepdim=True)
        context, queries = (stretch * (points - (low + high) / 2) for points in (x, x_query))
        bins = _Bins.of(context)
        smoothed = bins.smoothed()
        counts = bins.read(smoothed)
        gate = _gate(counts, stretch * (high - low))
        if not gate.any():
            return None
        counts = torch.cat([counts, _Bins.of(queries).read(smoothed)], dim=2)
        density = counts / (1 + _expected(n_context, x.new_tensor([[2.0]]))[..., None])
        weights = _MAX_DENSITY / density[:, _WEIGHING_WIDTHS, :n_context].amax(1)
        weights = weights.minimum(_MAX_SHARE * n_context / counts[:, 1, :n_context]).clamp(max=1)
        parts = gate[..., None], weights[..., None], _features(density, weights, gate)
        return cls(*(part.to(like).repeat_interleave(len(like) // len(x), 0) for part in parts))


class _Bins(NamedTuple):
    """Each point's two nearest bins and its share in each, as [grid, 2 · points]."""

    index: Tensor
    shares: Tensor

    @classmethod
    def of(cls, places: Tensor) -> "_Bins":
        positions = places.clamp(-_CIRCLE / 2, _CIRCLE / 2) * (_N_BINS / _CIRCLE)
        below = positions.floor()
        index = torch.cat([below, below + 1], dim=1).long() % _N_BINS
        above = positions - below
        return cls(index, torch.cat([1 - above, above], dim=1))

    def smoothed(self) -> Tensor:
        """[grid, width, bin]: Σ exp(−τ²/2σ²) over the points."""
        empty = self.shares.new_zeros(len(self.index), _N_BINS)
        histogram = empty.scatter_add(1, self.index, self.shares)
        return torch.fft.irfft(torch.fft.rfft(histogram)[:, None] * _WINDOWS.to(empty.device))

    def read(self, smoothed: Tensor) -> Tensor:
        """[grid, width, points]"""
        at_bins = smoothed.gather(2, self.index[:, None].expand(-1, len(_WIDTHS), -1))
        return (at_bins * self.shares[:, None]).unflatten(2, (2, -1)).sum(2)


def _window_spectra() -> Tensor:
    """[width, _N_BINS / 2 + 1]"""
    lags = _CIRCLE * torch.fft.fftfreq(_N_BINS, dtype=torch.float64)
    windows = torch.exp(-0.5 * (lags / lags.new_tensor(_WIDTHS)[:, None]) ** 2)
    return torch.fft.rfft(windows)


_WINDOWS = _window_spectra()


def is_crowded(x: Array, domain: Domain = DEFAULT_DOMAIN) -> bool:
    """Whether the gate is open for any of the grids x, [grid, points]."""
    grids = torch.tensor(x, dtype=torch.float64)
    return Crowding.of(grids, grids[:, :1], domain, like=grids) is not None


def _expected(n_context: int, span: Tensor) -> Tensor:
    """[grid, width]: a point's neighbours, itself apart, if x is uniform over `span`."""
    return (n_context - 1) * math.sqrt(2 * math.pi) * span.new_tensor(_WIDTHS) / span


def _gate(counts: Tensor, span: Tensor) -> Tensor:
    """[grid, 1]. The mean count shows ties and clusters, and the largest shows one clump.

    Each limit allows for chance, so that under one in 10,000 draws of uniform x passes it.
    Below about eight points, a pile that chance can give is enough to diverge, so that counts too.
    """
    n_context = counts.shape[2]
    if n_context == 2:  # either point alone is half the context, wherever it lies
        return torch.ones_like(span)
    expected = _expected(n_context, span.clamp(_MIN_SPAN, 2))
    mean_by_chance = expected + 5.5 * (expected / n_context).sqrt() + 12 / n_context
    peak_by_chance = expected + 5.5 * expected.sqrt() + 4
    mean = (counts.mean(2) - 1) / torch.maximum(_USUAL_MEAN * expected, mean_by_chance)
    peak = (counts.amax(2) - 1) / torch.maximum(_USUAL_PEAK * expected, peak_by_chance)
    pile = (counts[:, 1].amax(1, keepdim=True) - 1) / (_USUAL_PILE * (n_context - 1))
    excess = torch.cat([mean, peak, pile], dim=1).amax(1, keepdim=True) - 1
    ramp = (excess / _OPENING).clamp(0, 1)
    return ramp * ramp * (3 - 2 * ramp)


def _features(density: Tensor, weights: Tensor, gate: Tensor) -> Tensor:
    """The numbers only bring each feature to a size of about one; trained weights rely on them."""
    n_context = weights.shape[1]
    logs = 0.5 * (density + _EMPTY).log()
    n = min(n_context, LONGEST_CONTEXT)
    mean_weight = weights.mean(1, keepdim=True)
    overall = [
        logs[:, :, :n_context].mean(2),
        2 * mean_weight - 1,
        0.5 * mean_weight.log(),
        torch.full_like(gate, 0.5 * math.log(n / 64)),
        gate - 1,
    ]
    of_task = torch.cat(overall, dim=1)[..., None].expand(-1, -1, logs.shape[2])
    return torch.cat([logs, of_task], dim=1).mT


class Correction(nn.Module):
    """A small MLP of a point's crowding and `d_seen` other numbers. It starts at zero."""

    def __init__(self, d_seen: int, d_out: int) -> None:
        super().__init__()
        self.up = nn.Linear(_N_FEATURES + d_seen, _D_HIDDEN)
        self.down = nn.Linear(_D_HIDDEN, d_out)
        nn.init.zeros_(self.down.weight)
        nn.init.zeros_(self.down.bias)

    def forward(self, seen: Tensor) -> Tensor:
        return self.down(nn.functional.silu(self.up(seen)))


def key_weights(crowding: Crowding, correction: Correction | None) -> Tensor:
    """[batch, n_context, head or 1]; exactly one where the gate is shut."""
    log_weights = crowding.weights.log()
    if correction is not None:
        log_factors = correction(crowding.features[:, : log_weights.shape[1]])
        log_weights = log_weights + log_factors.clamp(max=_LARGEST_LOG_FACTOR)
    return (crowding.gate * log_weights).exp()


def stream_correction(crowding: Crowding, correction: Correction, normed: Tensor) -> Tensor:
    """What is added to an MLP's output. `normed` is its input: the last rows of `pos`."""
    features = crowding.features[:, -normed.shape[1] :]
    return crowding.gate * correction(torch.cat([features, normed], dim=-1))


def is_correction(name: str) -> bool:
    """Whether the weight of this name belongs to the corrections."""
    return ".crowding." in name
