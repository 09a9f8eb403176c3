"""φx and φy of the table model, and the start of its input stream."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from workbench.models.pfn.config import ModelConfig
from workbench.models.pfn.relevance import InputRows, standardise_inputs

_RANK_WAVES = (2, 3, 4, 5)
"""Half-cycles of a cosine across a column's ranks."""
N_FEATURES = 3 + len(_RANK_WAVES)
"""Of each column: its z-score, its rank, the waves, and whether it is missing."""
N_RISING = 2
"""The first two features rise with the column."""
_LAST_LINEAR_Z = 3
_LOG_OFFSET = 0.1
_N_SIZES = 4
_N_TARGET_FACTS = 6


@dataclass
class TableStream(InputRows):
    """What the layers so far know about the table; every solved layer updates it."""

    evidence: Tensor
    """[batch, n_inputs, 1]: the log of how much the last fit varied along each input."""
    guess: Tensor
    """[batch, pos, any]: the last fit at each row, made without that row."""


def relative_log(power: Tensor, floor: float) -> Tensor:
    """Each input's power, [batch, n_inputs, any], beside that of the average input."""
    return (power / (power.mean(1, keepdim=True) + 1e-8) + floor).log()


def _ranks(x: Tensor, places: Tensor) -> Tensor:
    """Where `places` lie among each column of x, from 0 to 1, and linear between its values."""
    ordered, places = x.detach().mT.sort().values.contiguous(), places.mT.contiguous()
    n_context = ordered.shape[-1]
    below = torch.searchsorted(ordered, ordered)
    ranks = (below + torch.searchsorted(ordered, ordered, right=True)).to(x) / (2 * n_context)
    upper = torch.searchsorted(ordered, places.detach()).clamp(1, n_context - 1)
    low, high = ordered.gather(-1, upper - 1), ordered.gather(-1, upper)
    along = ((places - low) / (high - low).masked_fill(high == low, 1)).clamp(0, 1)
    return ranks.gather(-1, upper - 1).lerp(ranks.gather(-1, upper), along).mT


class ColumnFeatures(nn.Module):
    """φx: the same few functions of each column, centred on the context. It has no weights."""

    def forward(self, x: Tensor, x_query: Tensor, like: Tensor) -> Tensor:
        """[batch, pos, n_inputs·N_FEATURES]. A missing value is the median, with a flag."""
        n_context = x.shape[1]
        places = torch.cat([x, x_query], dim=1)
        is_missing = places.isnan()
        places = torch.where(is_missing, x.nanmedian(1, keepdim=True).values.nan_to_num(), places)
        x, x_query = places.tensor_split([n_context], dim=1)
        z = torch.cat(standardise_inputs(x, x_query), dim=1).to(like)
        linear = z.clamp(-_LAST_LINEAR_Z, _LAST_LINEAR_Z)
        rank = _ranks(x, torch.cat([x.detach(), x_query], dim=1)).to(like)
        waves = [2**0.5 * (math.pi * count * rank).cos() for count in _RANK_WAVES]
        parts = [linear + (z - linear).asinh(), 12**0.5 * rank, *waves, 2 * is_missing.to(like)]
        features = torch.stack(parts, dim=-1).flatten(-2)
        return features - features[:, :n_context].mean(1, keepdim=True)


def _standardised(values: Tensor) -> Tensor:
    variance, mean = torch.var_mean(values, dim=1, correction=0, keepdim=True)
    return (values - mean) / (variance + 1e-6).sqrt()


class TargetEncoder(nn.Module):
    """φy, for a standardised number or for one class's indicator. Its first channel is z itself."""

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__()
        self.embed = nn.Linear(3, cfg.d_model - 1, bias=False)
        self.describe = nn.Linear(_N_TARGET_FACTS, cfg.d_model - 1)

    def forward(self, z: Tensor, shares: Tensor | None) -> tuple[Tensor, Tensor]:
        """A row for each value of z, and one that tells every row what kind of target this is.

        z is [batch, n_context], or [batch, n_context, class] with the classes' `shares`.
        """
        least, most = z.amin(1, keepdim=True), z.amax(1, keepdim=True)
        facts = [least.asinh(), most.asinh(), z.pow(3).mean(1, keepdim=True).asinh()]
        if shares is None:  # logarithms from either end turn products into sums
            rising, falling = (z - least + _LOG_OFFSET).log(), (most - z + _LOG_OFFSET).log()
            views = [z, _standardised(rising), -_standardised(falling)]
            facts += [torch.zeros_like(least)] * 3
        else:
            views = [z, z, z]
            ones = torch.ones_like(shares)
            facts += [ones, 2 * ones / z.shape[-1], 0.5 * (shares * z.shape[-1]).log()]
        v = torch.cat([z[..., None], self.embed(torch.stack(views, dim=-1))], dim=-1)
        return v, nn.functional.pad(self.describe(torch.stack(facts, dim=-1)), (1, 0))


class ColumnEncoder(nn.Module):
    """Starts the input stream from each column's shape, and its correlations with y and the rest.

    Every statistic settles as the rows grow, so a table may be longer than any in training.
    """

    def __init__(self, cfg: ModelConfig) -> None:
        super().__init__()
        n_facts = 2 * N_FEATURES + 4 + _N_SIZES
        self.embed = nn.Sequential(
            nn.Linear(n_facts, 2 * cfg.d_model), nn.GELU(), nn.Linear(2 * cfg.d_model, cfg.d_model)
        )

    def forward(self, k: Tensor, v: Tensor, n_rows: int) -> TableStream:
        features = k.unflatten(-1, (-1, N_FEATURES))
        batch, n_context, n_inputs, _ = features.shape
        z, rank = features[..., 0], features[..., 1]
        targets = v[..., 0].reshape(batch, n_context, -1)
        with_y = (k.mT @ targets / n_context).square().mean(-1).view(batch, n_inputs, -1)
        with_others = (rank.mT @ rank / n_context).square() * (1 - torch.eye(n_inputs).to(k))
        evidence = relative_log(with_y.sum(-1, keepdim=True), floor=0.2)
        shape = [(z * rank).mean(1), with_others.amax(-1), with_others.sum(-1).log1p()]
        sizes = [(32 / n_context) ** 0.5, math.log(n_inputs / 8), 2 / n_inputs]
        sizes.append(math.log1p(4 * n_inputs / n_context))
        facts = [
            features.square().mean(1),
            0.5 * (with_y + 0.003).log() + 2,
            evidence,
            torch.stack(shape, dim=-1),
            k.new_tensor(sizes).expand(batch, n_inputs, -1),
        ]
        return TableStream(
            self.embed(torch.cat(facts, -1)), evidence, k.new_zeros(batch, n_rows, 1)
        )
