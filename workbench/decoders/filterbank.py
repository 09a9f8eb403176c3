"""The paper's Filter Bank Decoder (its Section 5 and Appendix C): its bins and its kernel."""

import copy
from typing import Self

import numpy as np
import pandas as pd
import torch
from scipy.ndimage import maximum_filter1d
from torch import Tensor, nn

from probes.learned_pooling import MultiQueryPooling
from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.progress import Progress
from workbench.core.statistics import bootstrap
from workbench.decoders.base import MAX_POINTS, Decoder, DecoderConfig, Loss
from workbench.decoders.windows import onto_window, thin
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.families import Additive, SpectralMixture
from workbench.models.activations.collection import UNPOOLED, read_columns
from workbench.models.pfn.model import HookedPFN
from workbench.tasks import Batch, TaskSet
from workbench.tasks.priors.gaussian import PAPER_BAND, PAPER_BANDWIDTHS

FILTERBANK_NOISE = 0.01
"""The paper's decoder estimates no noise; it is given this share of y's root mean square."""
N_BINS = 50
_BIN_WIDTH = (PAPER_BAND[1] - PAPER_BAND[0]) / N_BINS
BIN_CENTRES = PAPER_BAND[0] + (np.arange(N_BINS) + 0.5) * _BIN_WIDTH
PAPER_THRESHOLD = 0.5
RECALL, PRECISION, ACTIVE = "recall", "precision", "active bins per true peak"


def analytic_scale(y: Array, shape_variance: float) -> float:
    """Proposition 4.2: ‖y‖² / tr K, unbiased for the scale of a zero-mean GP of shape K."""
    return float(np.mean(y**2) / shape_variance)


def bin_targets(batch: Batch) -> Array:
    """[rows, 4, n_bins]: active, offset, bandwidth and weight. Inputs' peaks are merged."""
    table = np.zeros((len(batch.y), 4, N_BINS), np.float32)
    for row, kernel in zip(table, batch.kernels, strict=True):
        for part in kernel.parts if isinstance(kernel, Additive) else [kernel]:
            if not isinstance(part, SpectralMixture):
                raise InputError("The filter bank trains on spectral mixtures only.")
            position = ((part.frequencies - PAPER_BAND[0]) / _BIN_WIDTH).clip(0, N_BINS - 1e-6)
            bins = position.astype(int)
            row[:3, bins] = np.stack([np.ones(len(bins)), position - bins, part.bandwidths])
            np.add.at(row[3], bins, part.weights)
    return table


def peak_parameters(raw: Tensor) -> Tensor:
    """A head's [batch, 2 or 3, n_bins] to offset, bandwidth and weight; with 2, weights are one."""
    low, high = PAPER_BANDWIDTHS
    offset, bandwidth = raw[:, 0].sigmoid(), low + (high - low) * raw[:, 1].sigmoid()
    weight = nn.functional.softplus(raw[:, 2]) if raw.shape[1] > 2 else torch.ones_like(offset)
    return torch.stack([offset, bandwidth, weight], dim=1)


def active_bins(logits: Tensor, threshold: float) -> Tensor:
    """With no bin over the threshold there would be no kernel, so the likeliest is kept."""
    return (logits.sigmoid() > threshold) | (logits == logits.amax(1, keepdim=True))


def _or_beside(marked: Array) -> Array:
    return maximum_filter1d(marked, size=3, axis=1, mode="constant")


def peak_counts(is_active: Array, is_peak: Array) -> pd.DataFrame:
    """A row for each task, from two boolean arrays of [tasks, n_bins].

    An active bin and a true peak match if they are at most one bin apart.
    """
    return pd.DataFrame(
        {
            "peaks": is_peak.sum(1),
            "peaks_found": (is_peak & _or_beside(is_active)).sum(1),
            "active": is_active.sum(1),
            "active_rightly": (is_active & _or_beside(is_peak)).sum(1),
        }
    )


def peak_scores(counts: pd.DataFrame) -> dict[str, tuple[float, float, float]]:
    """Each with its 95% interval over tasks."""
    ratios = {
        RECALL: ("peaks_found", "peaks"),
        PRECISION: ("active_rightly", "active"),
        ACTIVE: ("active", "peaks"),
    }
    return {
        name: bootstrap(np.divide, counts[above].to_numpy(), counts[below].to_numpy())
        for name, (above, below) in ratios.items()
    }


def combining_mlp(width: int) -> nn.Module:
    """Φ, which fuses pooled H and V."""
    return nn.Sequential(
        *(nn.Linear(2 * width, 2 * width), nn.LayerNorm(2 * width), nn.GELU(), nn.Dropout(0.1)),
        *(nn.Linear(2 * width, width), nn.GELU()),
    )


class FilterBank(Decoder):
    """`forward` takes rows of H beside V, and gives bin logits and [batch, (δ, σ, w), n_bins]."""

    gives_kernel = True

    def __init__(self, cfg: DecoderConfig, model: HookedPFN, name: str) -> None:
        super().__init__(cfg, model, name)
        self.top_hz = PAPER_BAND[1] if model.cfg.n_inputs == 1 else None
        self._chosen_threshold: float | None = None

    def _own_threshold(self) -> float:
        return PAPER_THRESHOLD

    @property
    def threshold(self) -> float:
        """A bin is active where the classifier's output is above this."""
        return self._chosen_threshold or self._own_threshold()

    def at_threshold(self, threshold: float) -> Self:
        """The same decoder, sharing its weights, with another threshold."""
        if not 0 < threshold < 1:
            raise InputError(f"A threshold must lie between 0 and 1, not {threshold}.")
        other = copy.copy(self)
        other._chosen_threshold = threshold
        return other

    def mean_rows(self, x: Array, y: Array) -> Array:
        """H and V for y, [M, points], averaged over the realisations."""
        raise NotImplementedError

    def read(self, x: Array, y: Array) -> tuple[Tensor, Tensor]:
        """`forward` for one window."""
        return self(torch.tensor(self.mean_rows(x, y)[None], device=self.device))

    @torch.inference_mode()
    def _decode(self, x: Array, y: Array, refine: bool) -> DecodedKernel:
        """With several inputs it finds one spectrum for all, as in the paper."""
        n_inputs = self.model.cfg.n_inputs
        if x.shape[1] != n_inputs:
            raise InputError(f"Decoder {self.name!r} takes {n_inputs} input(s), not {x.shape[1]}.")
        points, values = thin(x, y, MAX_POINTS)
        stretch = np.ones(())
        if n_inputs == 1:
            points, stretch = onto_window(points[:, 0])
        shape = self.mixture(points, values)
        part = shape.scaled(analytic_scale(y, shape.weights.sum()) / n_inputs, float(stretch))
        noise_std = FILTERBANK_NOISE * float(np.sqrt(np.mean(y**2)))
        return DecodedKernel((part,) * n_inputs, noise_std, self.name)

    def mixture(self, x: Array, y: Array) -> SpectralMixture:
        """The unscaled kernel for y, [M, points]."""
        logits, parameters = self.read(x, y)
        active = active_bins(logits, self.threshold)[0].cpu().numpy()
        offset, bandwidth, weight = parameters[0].cpu().numpy()[:, active]
        frequency = PAPER_BAND[0] + (np.flatnonzero(active) + offset) * _BIN_WIDTH
        return SpectralMixture(weight, frequency, bandwidth)


class StoredFilterBank(FilterBank):
    """The architecture `filterbank`, which users' stored checkpoints may have."""

    def __init__(self, cfg: DecoderConfig, model: HookedPFN, name: str) -> None:
        super().__init__(cfg, model, name)
        d_model, width = model.cfg.d_model, cfg.width
        self.columns = [(self.model.hook_name(site), UNPOOLED) for site in ("h", "v")]
        # The paper's H leaves its transformer through a LayerNorm; ours is taken before it.
        self.norm_h = nn.LayerNorm(d_model)
        self.pool_h, self.pool_v = (MultiQueryPooling(d_model, width) for _ in range(2))
        self.combine = combining_mlp(width)
        self.bin_head = nn.Linear(width, N_BINS)
        self.parameter_head = nn.Linear(width, (2 + cfg.weight_head) * N_BINS)

    def forward(self, h_and_v: Tensor) -> tuple[Tensor, Tensor]:
        h, v = h_and_v.float().chunk(2, dim=-1)
        z = self.combine(torch.cat([self.pool_h(self.norm_h(h)), self.pool_v(v)], dim=1))
        return self.bin_head(z), peak_parameters(self.parameter_head(z).unflatten(1, (-1, N_BINS)))

    def mean_rows(self, x: Array, y: Array) -> Array:
        found = read_columns(self.model, np.stack([x] * len(y)), y, self.columns)
        return np.concatenate([found[column].mean(0) for column in self.columns], axis=-1)

    def prepare(
        self, sets: list[TaskSet], steps: int, tune_share: float, progress: Progress
    ) -> Loss:
        raise InputError('The architecture "filterbank" only opens; train "filterbank-pooled".')
