"""Finding a periodic signal's fundamental, and continuing its harmonics above the PFN's band."""

import numpy as np
import torch
from torch import Tensor, nn

from workbench.core.arrays import Array
from workbench.kernels import bank
from workbench.kernels.families import Kernel, Periodic, Product, Sum
from workbench.tasks import Batch

CANDIDATES_HZ = np.geomspace(0.45, 3.3, 400)
"""Half a percent apart, which places a harmonic at 40 Hz to within one bin."""
_TAIL_HZ = bank.WIDE_FREQUENCIES[bank.N_BINS :]
_LINE_FLOOR = 0.01
_TAIL_START = -7.0
"""The tail's first logit before training: most tasks have next to no power there."""


def _fundamental(kernel: Kernel | None) -> float:
    if isinstance(kernel, Periodic):
        return 1 / kernel.period
    if isinstance(kernel, Sum | Product):
        return max(_fundamental(kernel.left), _fundamental(kernel.right))
    return 0.0


def fundamentals(batch: Batch) -> Array:
    """In Hz, or zero for a kernel with no periodic part."""
    return np.array([_fundamental(kernel) for kernel in batch.kernels])


def _teeth(fundamental: float) -> Array:
    """[n_wide_bins]: each harmonic, shared between the two bins on either side of it."""
    harmonics = np.arange(fundamental, bank.WIDE_FREQUENCIES[-1], fundamental)
    position = np.interp(harmonics, bank.WIDE_FREQUENCIES, np.arange(bank.N_WIDE_BINS))
    return (1 - np.abs(position[:, None] - np.arange(bank.N_WIDE_BINS))).clip(0).sum(0)


class HarmonicComb(nn.Module):
    """Scores each candidate by the evidence at its harmonics; class 0 is "not periodic"."""

    teeth: Tensor
    lines: Tensor
    tail_shapes: Tensor

    def __init__(self, d_summary: int) -> None:
        super().__init__()
        teeth = np.stack([_teeth(fundamental) for fundamental in CANDIDATES_HZ])
        widths = np.gradient(bank.WIDE_FREQUENCIES)
        # Each row has a mean density of one, as does the flat row of "not periodic".
        lines = np.vstack([np.ones(bank.N_WIDE_BINS), teeth * CANDIDATES_HZ[:, None] / widths])
        height = _TAIL_HZ / _TAIL_HZ[0]
        shapes = np.stack([np.ones_like(height), np.log(height), (height**2 - 1) / 3])
        constants = {"teeth": teeth[:, : bank.N_BINS].T, "lines": lines, "tail_shapes": shapes}
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)
        self.candidate_bias = nn.Parameter(torch.full((len(CANDIDATES_HZ),), -6.0))
        self.head = nn.Linear(d_summary, 2 + len(shapes))

    def forward(
        self, logits: Tensor, evidence: Tensor, trust: Tensor, summary: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Logits for the wide bank, and for the comb's classes.

        The first three are [batch, n_bins]: the logits before the comb, the evidence for a line
        in each bin, and how far the comb should move each logit.
        """
        aperiodic, tail_trust, envelope = self.head(summary).tensor_split([1, 2], dim=1)
        comb_logits = torch.cat([aperiodic, evidence @ self.teeth + self.candidate_bias], dim=1)
        log_lines = (comb_logits.softmax(1) @ self.lines + _LINE_FLOOR).log()
        in_band, above = log_lines.tensor_split([bank.N_BINS], dim=1)
        shape = (logits + trust * in_band).log_softmax(1)
        tail = _TAIL_START + envelope @ self.tail_shapes + (1 + tail_trust) * above
        return torch.cat([shape, tail], dim=1), comb_logits

    def loss(self, comb_logits: Tensor, fundamental_hz: Tensor) -> Tensor:
        distances = (fundamental_hz[:, None] - fundamental_hz.new_tensor(CANDIDATES_HZ)).abs()
        classes = torch.where(fundamental_hz > 0, 1 + distances.argmin(1), 0)
        return nn.functional.cross_entropy(comb_logits, classes)
