"""The wide decoder: for each of 64 log-spaced bins, the probability that it holds a peak."""

import numpy as np
import torch
from torch import Tensor, nn

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.progress import Progress, silent
from workbench.decoders.base import DecoderConfig, Loss, PooledDecoder, pick
from workbench.decoders.layers import Residual
from workbench.models.pfn.model import HookedPFN
from workbench.tasks import Batch, TaskSet
from workbench.tasks.priors.wide import WIDE_BAND

PEAK_EDGES = np.geomspace(*WIDE_BAND, 65)
PEAK_FREQUENCIES = np.sqrt(PEAK_EDGES[:-1] * PEAK_EDGES[1:])
_ROWS_PER_STEP = 256
_PRIOR_LOGIT = -4
"""Peaks are rare, so an untrained decoder starts at 2% for each bin."""


def _targets(batch: Batch) -> Array:
    try:
        peaks = [kernel.left.frequencies for kernel in batch.kernels]  # type: ignore[union-attr]
    except AttributeError:
        raise InputError(
            "The peaks decoder needs kernels of the form peaks + background."
        ) from None
    return np.stack([np.histogram(f, PEAK_EDGES)[0] > 0 for f in peaks]).astype(np.float32)


class PeakDecoder(PooledDecoder):
    def __init__(self, cfg: DecoderConfig, model: HookedPFN, name: str) -> None:
        super().__init__(cfg, model, name)
        width = cfg.width
        self.body = nn.Sequential(
            nn.Linear(self.n_features, width), Residual(width), Residual(width), nn.LayerNorm(width)
        )
        self.head = nn.Linear(width, len(PEAK_FREQUENCIES))

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self.body(self.normalise(features))) + _PRIOR_LOGIT

    @torch.no_grad()
    def probabilities(self, x: Array, y: Array) -> Array:
        """[windows, points] on [-1, 1] to [windows, 64], at `PEAK_FREQUENCIES`."""
        return self(self.read(x, y)).sigmoid().cpu().numpy()

    def prepare(
        self, sets: list[TaskSet], steps: int, tune_share: float, progress: Progress
    ) -> Loss:
        stored = [self.collect(tasks, _targets, progress) for tasks in sets]
        self.fit_normalisation(stored[0])

        def loss_at(step: int) -> Tensor:
            rng = np.random.default_rng([self.cfg.seed, step])
            chosen = pick(stored, rng)
            index = rng.integers(len(chosen.targets), size=_ROWS_PER_STEP)
            features, truth = chosen.rows(index, self.device)
            loss_per_bin = nn.functional.binary_cross_entropy_with_logits(self(features), truth)
            return loss_per_bin * len(PEAK_FREQUENCIES)

        return loss_at

    def validate(self, tasks: TaskSet) -> dict[str, float]:
        from sklearn.metrics import average_precision_score  # too slow to import for `discover`

        stored = self.collect(tasks, _targets, silent)
        features, truth = stored.rows(np.arange(len(stored.targets)), self.device)
        is_peak, logits = truth.cpu().numpy().ravel(), self(features).cpu().numpy().ravel()
        return {
            "average precision for a peak's exact bin": average_precision_score(is_peak, logits),
            "the same by chance": float(is_peak.mean()),
        }
