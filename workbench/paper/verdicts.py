"""A claim of the paper or the slides, the rules for its verdict, and why one may have failed."""

import re
from dataclasses import dataclass

_R2_CLOSE, _R2_NEAR = 0.05, 0.15
_ERROR_CLOSE, _ERROR_NEAR = 3, 10


@dataclass(frozen=True)
class Claim:
    claim: str
    theirs: str
    ours: str
    """Under the reading most favourable to the source, which the verdict follows."""
    control: str
    verdict: str
    n_tasks: int
    """How many tasks the verdict rests on."""
    harder: str = ""
    """Our figure under a reading that is less favourable to the source."""


def verdict(holds: bool, nearly: bool = False) -> str:
    return "reproduced" if holds else "partly" if nearly else "not reproduced"


def of_parts(*parts: bool) -> str:
    return verdict(all(parts), any(parts))


def at_least(ours: float, theirs: float) -> str:
    """For an R² or a correlation that is claimed to be high."""
    return verdict(ours >= theirs - _R2_CLOSE, ours >= theirs - _R2_NEAR)


def at_most(ours: float, theirs: float) -> str:
    """For one that is claimed to be low."""
    return at_least(-ours, -theirs)


def error_within(ours: float, theirs: float) -> str:
    return verdict(ours <= _ERROR_CLOSE * theirs, ours <= _ERROR_NEAR * theirs)


@dataclass(frozen=True)
class Cause:
    claims: str
    """A regular expression for the claims that it explains."""
    likeliest: str
    tried: str


_CAUSES = (
    Cause(
        "Figure 10",
        "the paper compares raw variances, and pooled V is on a far smaller scale than H",
        "raw variances, which agree with the paper, and the noise-free even grid that favours V",
    ),
    Cause(
        "Table 4: .* from V",
        "the paper's probe on V may not have trained: all its V cells are 0.000, although its own "
        "Table 3 and Figure 8 read frequency from V",
        "attention pooling, V without standardising, and 500 epochs on twice the signals",
    ),
    Cause(
        "Table 1: PFN",
        "our hour of training for dva-paper, which is too little for its size",
        "the same tasks with dva-spectral, a decoupled PFN that learns faster, shown beside it",
    ),
    Cause(
        "Table 6: decoder",
        "our short training of dva-paper and of the decoder, which misses some peaks",
        "the paper's summed losses, fixed grid, threshold and noisy targets, and a filter bank on "
        "dva-spectral, shown beside it",
    ),
    Cause(
        "Figure 5: decoding is faster",
        "our CPU, on which the PFN's pass takes several times the paper's 4 to 6 ms",
        "reading H at 48 queries only. In batches, our own decoder is over 1,000× faster than a "
        "GPyTorch fit",
    ),
    Cause(
        "vanilla's are flat",
        "the slides may show a vanilla model that had not yet learned, or a single flat layer",
        "both starts of Q and K, with three seeds of each. From torch's, vanilla is "
        "less local than DVA",
    ),
    Cause(
        "DVA more than halves",
        "the slides may compare the rules before vanilla, which starts more slowly, catches up",
        "both starts of Q and K, three seeds of each, three context sizes, and at 5-D three "
        "lengthscales",
    ),
    Cause(
        "standard PFNs do not scale",
        "our prior, whose lengthscale grows as the root of the dimension and keeps the task smooth",
        "both starts of Q and K, and three context sizes",
    ),
)


def explain(claim: Claim) -> str:
    """Empty unless the claim was not reproduced."""
    if claim.verdict != verdict(holds=False):
        return ""
    for cause in _CAUSES:
        if re.search(cause.claims, claim.claim):
            return f"Likeliest cause: {cause.likeliest}. Tried: {cause.tried}."
    return "The cause has not been looked into."
