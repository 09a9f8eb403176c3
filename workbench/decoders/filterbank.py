"""The paper's Filter Bank Decoder (its Section 5 and Appendix C)."""

import numpy as np
import torch
from torch import Tensor, nn

from probes.learned_pooling import MultiQueryPooling
from workbench.activations.collection import UNPOOLED, collect_columns, read_columns
from workbench.decoders.base import MOST_POINTS, PFN_LOCK, Decoder, DecoderConfig, Loss, Stored
from workbench.decoders.windows import onto_window, thin
from workbench.gp.decoded import DecodedKernel
from workbench.gp.kernels import Additive, SpectralMixture
from workbench.models.pfn.model import HookedPFN
from workbench.priors import Batch, TaskSet
from workbench.priors.gaussian import PAPER_BAND, PAPER_BANDWIDTHS
from workbench.support.arrays import Array
from workbench.support.errors import InputError
from workbench.support.progress import Progress, silent

FILTERBANK_NOISE = 0.01
"""The paper's decoder estimates no noise; it is given this share of y's root mean square."""
N_BINS = 50
_BIN_WIDTH = (PAPER_BAND[1] - PAPER_BAND[0]) / N_BINS
_THRESHOLD = 0.5
_POSITIVE_WEIGHT, _REGRESSION_WEIGHT, _BANDWIDTH_WEIGHT = 30.0, 5.0, 10.0
_TASKS_PER_STEP = 32


def analytic_scale(y: Array, shape_variance: float) -> float:
    """Proposition 4.2: ‖y‖² / tr K, unbiased for the scale of a zero-mean GP of shape K."""
    return float(np.mean(y**2) / shape_variance)


def _targets(batch: Batch) -> Array:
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


class FilterBankDecoder(Decoder):
    gives_kernel = True

    def __init__(self, cfg: DecoderConfig, model: HookedPFN, name: str) -> None:
        super().__init__(cfg, model, name)
        self.top_hz = PAPER_BAND[1] if model.cfg.n_inputs == 1 else None
        d_model, width = model.cfg.d_model, cfg.width
        self.columns = [(self.model.hook_name(site), UNPOOLED) for site in ("h", "v")]
        # The paper's H leaves its transformer through a LayerNorm; ours is taken before it.
        self.norm_h = nn.LayerNorm(d_model)
        self.pool_h, self.pool_v = (MultiQueryPooling(d_model, width) for _ in range(2))
        self.combine = nn.Sequential(
            *(nn.Linear(2 * width, 2 * width), nn.LayerNorm(2 * width), nn.GELU(), nn.Dropout(0.1)),
            *(nn.Linear(2 * width, width), nn.GELU()),
        )
        self.bin_head = nn.Linear(width, N_BINS)
        self.parameter_head = nn.Linear(width, (2 + cfg.weight_head) * N_BINS)

    def forward(self, h_and_v: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, points, 2·d_model] to bin logits, and [batch, (δ, σ, w), n_bins]."""
        h, v = h_and_v.float().chunk(2, dim=-1)
        z = self.combine(torch.cat([self.pool_h(self.norm_h(h)), self.pool_v(v)], dim=1))
        raw = self.parameter_head(z).unflatten(1, (-1, N_BINS))
        low, high = PAPER_BANDWIDTHS
        offset, bandwidth = raw[:, 0].sigmoid(), low + (high - low) * raw[:, 1].sigmoid()
        weight = nn.functional.softplus(raw[:, 2]) if self.cfg.weight_head else offset * 0 + 1
        return self.bin_head(z), torch.stack([offset, bandwidth, weight], dim=1)

    @torch.inference_mode()
    def _decode(self, x: Array, y: Array, refine: bool) -> DecodedKernel:
        """With several inputs it finds one spectrum for all, as in the paper."""
        n_inputs = self.model.cfg.n_inputs
        if x.shape[1] != n_inputs:
            raise InputError(f"Decoder {self.name!r} takes {n_inputs} input(s), not {x.shape[1]}.")
        points, values = thin(x, y, MOST_POINTS)
        stretch = np.ones(())
        if n_inputs == 1:
            points, stretch = onto_window(points[:, 0])
        shape = self.mixture(points, values)
        part = shape.scaled(analytic_scale(y, shape.weights.sum()) / n_inputs, float(stretch))
        noise_std = FILTERBANK_NOISE * float(np.sqrt(np.mean(y**2)))
        return DecodedKernel((part,) * n_inputs, noise_std, self.name)

    def mixture(self, x: Array, y: Array) -> SpectralMixture:
        """The unscaled kernel for y, [M, points]; H and V are averaged over the realisations."""
        with PFN_LOCK:
            found = read_columns(self.model, np.stack([x] * len(y)), y, self.columns)
        mean = np.concatenate([found[column].mean(0) for column in self.columns], axis=-1)
        logits, parameters = self(torch.tensor(mean[None], device=self.device))
        # With no bin over the threshold there would be no kernel, so the likeliest is kept.
        active = ((logits.sigmoid() > _THRESHOLD) | (logits == logits.max()))[0].cpu().numpy()
        offset, bandwidth, weight = parameters[0].cpu().numpy()[:, active]
        frequency = PAPER_BAND[0] + (np.flatnonzero(active) + offset) * _BIN_WIDTH
        return SpectralMixture(weight, frequency, bandwidth)

    def _collect(self, tasks: TaskSet, progress: Progress) -> Stored:
        derived = {"filterbank-targets": _targets}
        found, _ = collect_columns(
            self.model, tasks, self.columns, derived, progress=progress, average=True
        )
        return Stored(tasks, [found[c] for c in self.columns], found["filterbank-targets"])

    def prepare(
        self, sets: list[TaskSet], steps: int, tune_share: float, progress: Progress
    ) -> Loss:
        """The sets are the curriculum; the last, the full mixture, gets a double share."""
        stored = [self._collect(tasks, progress) for tasks in sets]

        def loss_at(step: int) -> Tensor:
            phase = stored[min(step * (len(sets) + 1) // steps, len(sets) - 1)]
            rng = np.random.default_rng([self.cfg.seed, step])
            index = rng.integers(len(phase.targets), size=_TASKS_PER_STEP)
            features, truth = phase.rows(index, self.device)
            logits, parameters = self(features)
            active = truth[:, 0]
            detection = nn.functional.binary_cross_entropy_with_logits(
                logits, active, pos_weight=logits.new_tensor(_POSITIVE_WEIGHT)
            )
            emphasis = logits.new_tensor([1, _BANDWIDTH_WEIGHT, self.cfg.weight_head])[:, None]
            errors = (emphasis * (parameters - truth[:, 1:]) ** 2).sum(1)
            return detection + _REGRESSION_WEIGHT * (errors * active).sum() / active.sum()

        return loss_at

    def validate(self, tasks: TaskSet) -> dict[str, float]:
        stored = self._collect(tasks, silent)
        features, truth = stored.rows(np.arange(tasks.n_tasks), self.device)
        called, active = self(features)[0].sigmoid() > _THRESHOLD, truth[:, 0] > 0
        return {
            "share of true peaks whose bin is active": called[active].float().mean().item(),
            "active bins per task": called.sum(1).float().mean().item(),
            "true peaks per task": active.sum(1).float().mean().item(),
        }
