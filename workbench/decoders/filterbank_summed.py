"""Filter banks that sum their losses, as the paper's equation 4 does, and calibrate a threshold."""

from typing import Literal

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from probes.learned_pooling import MultiQueryPooling
from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.memory import POINTS_IN_CACHE
from workbench.core.progress import Progress, silent
from workbench.decoders.base import DecoderConfig, Loss, Stored
from workbench.decoders.filterbank import (
    N_BINS,
    PAPER_THRESHOLD,
    FilterBank,
    active_bins,
    bin_targets,
    combining_mlp,
    peak_counts,
    peak_parameters,
    peak_scores,
)
from workbench.decoders.streams import StreamReader
from workbench.kernels.spectra import interpolation, standardise
from workbench.models.activations.collection import collect_columns
from workbench.models.pfn.model import HookedPFN
from workbench.tasks import TaskSet
from workbench.tasks.priors.gaussian import PAPER_BAND

N_ROWS = 48
"""Eight for each cycle at the top of the paper's band, and a quarter of the cost of all 200."""
_PLACES = (np.arange(N_ROWS) + 0.5) / N_ROWS
ACTIVE_PER_PEAK = 1.5
"""What the threshold is calibrated to. A peak near the edge of its bin should light two."""
POSITIVE_WEIGHT, _REGRESSION_WEIGHT, _BANDWIDTH_WEIGHT = 30.0, 5.0, 10.0
"""Those of the paper's Appendix C.5."""
_HELD_OUT_EVERY = 10
_TASKS_PER_STEP = 32
_CURRICULUM = (1, 2, None, None)
"""The number of peaks in each quarter of the steps, as in the paper's Table 5; None is any."""
_TASKS_TO_NORMALISE_BY = 2000
_QUERY_START = 0.2
"""Small queries make attention pooling start near the mean, in which phases cancel."""
_VARIANCE_FLOOR = 1e-4
"""Of the mean variance. Whitening would otherwise blow up the rounding of stored activations."""


class RowReader:
    """H at evenly spaced queries, and V at context points spread evenly through their order.

    With the site `spectrum`, the frequency stream's first rows stand in for H. With several
    inputs, the order is the first one's, and the queries are those same context points.
    """

    def __init__(self, model: HookedPFN, site: Literal["h", "spectrum"]) -> None:
        self.model = model
        self.stream = StreamReader(model) if site == "spectrum" else None
        if self.stream and len(model.frequencies) < N_ROWS:
            raise InputError(f"A filter bank needs a frequency stream of at least {N_ROWS} rows.")
        self.d_h = self.stream.width if self.stream else model.cfg.d_model
        self.d_v = model.cfg.d_model
        self.column = f"filterbank-{site}-{N_ROWS}"

    def __call__(self, x: Array, y: Array) -> Array:
        """Tasks of y, [batch, points], to [batch, N_ROWS, d_h + d_v]."""
        step = max(POINTS_IN_CACHE // y.shape[1], 1)
        chunks = [slice(start, start + step) for start in range(0, len(y), step)]
        with self.model.lock:
            return np.concatenate([self._read(x[rows], y[rows]) for rows in chunks])

    @torch.no_grad()
    def _read(self, x: Array, y: Array) -> Array:
        spread = _spread_points(x)
        if self.stream:
            h = self.stream(x, y)[:, :N_ROWS]
            encoded = self.model.head.encode(h.new_tensor(standardise(y)))
            v = self.model.y_encoder(encoded[..., None])
        else:
            hooks = [self.model.hook_name(site) for site in ("h", "v")]
            _, cache = self.model.run_with_cache(x, y, _queries(x, spread), names_filter=hooks)
            h, v = (cache[hook] for hook in hooks)
        v_rows = np.take_along_axis(v.cpu().numpy(), spread[..., None], 1)
        return np.concatenate([h.cpu().numpy(), v_rows], axis=2)


def _spread_points(x: Array) -> Array:
    """[batch, N_ROWS] of indices into each task's points."""
    first_input = x if x.ndim == 2 else x[..., 0]
    return first_input.argsort(1, kind="stable")[:, (_PLACES * x.shape[1]).astype(int)]


def _queries(x: Array, spread: Array) -> Array:
    if x.ndim > 2:
        return np.take_along_axis(x, spread[..., None], 1)
    return x.min(1, keepdims=True) + np.ptp(x, axis=1, keepdims=True) * _PLACES


def _phases_by_peaks(tasks: Array, targets: Array) -> list[Array]:
    n_peaks = targets[tasks, 0].sum(1)
    return [tasks[n_peaks == n] if n in n_peaks else tasks for n in _CURRICULUM]


def _phases_by_set(tasks: Array, sets: list[TaskSet]) -> list[Array]:
    """Each set joins those before it, so a config can raise the number of active inputs."""
    ends = np.cumsum([one.n_tasks for one in sets])
    return [tasks[tasks < end] for end in ends if end > tasks[0]]


class SummedFilterBank(FilterBank):
    calibrated_logit: Tensor
    feature_mean: Tensor
    feature_std: Tensor

    def __init__(self, cfg: DecoderConfig, model: HookedPFN, name: str) -> None:
        super().__init__(cfg, model, name)
        if cfg.site == "spectrum" and model.cfg.n_inputs != 1:
            raise InputError("Only a model of one input has a frequency stream.")
        self.reader = RowReader(self.model, cfg.site)
        self.register_buffer("calibrated_logit", torch.zeros(()))
        self.register_buffer("feature_mean", torch.zeros(self.reader.d_h + self.reader.d_v))
        self.register_buffer("feature_std", torch.ones(self.reader.d_h + self.reader.d_v))

    @property
    def calibrated_threshold(self) -> float:
        return self.calibrated_logit.cpu().double().sigmoid().item()

    def _own_threshold(self) -> float:
        """One realisation leaves the peaks in doubt, and a kernel that lacks one predicts badly."""
        return self.calibrated_threshold if self.cfg.weight_head else PAPER_THRESHOLD

    def _h_and_v(self, rows: Tensor) -> tuple[Tensor, ...]:
        standard = (rows.float() - self.feature_mean) / self.feature_std
        return standard.split([self.reader.d_h, self.reader.d_v], dim=2)

    def mean_rows(self, x: Array, y: Array) -> Array:
        return self.reader(np.stack([x] * len(y)), y).mean(0)

    def losses(self, rows: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        """Appendix C.5's cross-entropy and masked squared error, each [batch, n_bins]."""
        logits, parameters = self(rows)
        is_peak = truth[:, 0]
        detection = nn.functional.binary_cross_entropy_with_logits(
            logits, is_peak, pos_weight=logits.new_tensor(POSITIVE_WEIGHT), reduction="none"
        )
        emphasis = logits.new_tensor([1, _BANDWIDTH_WEIGHT, self.cfg.weight_head])[:, None]
        return detection, is_peak * (emphasis * (parameters - truth[:, 1:]) ** 2).sum(1)

    def _store(self, sets: list[TaskSet], progress: Progress) -> Stored:
        read, truth = self.reader.column, "filterbank-targets"
        derived = {read: lambda b: self.reader(b.x, b.y).astype(np.float16), truth: bin_targets}
        found = [
            collect_columns(self.model, tasks, [], derived, progress=progress, average=True)[0]
            for tasks in sets
        ]
        rows, targets = (np.concatenate([one[name] for one in found]) for name in (read, truth))
        return Stored(sets[-1], [rows], targets)

    def fit_normalisation(self, rows: Tensor) -> None:
        self.feature_mean.copy_(rows.mean((0, 1)))
        self.feature_std.copy_(rows.std((0, 1)).clamp(min=1e-4))

    def prepare(
        self, sets: list[TaskSet], steps: int, tune_share: float, progress: Progress
    ) -> Loss:
        """The sets are pooled. A tenth of the tasks is held out, to calibrate the threshold."""
        stored = self._store(sets, progress)
        every = np.arange(len(stored.targets))
        is_held_out = every % _HELD_OUT_EVERY == 0
        training = every[~is_held_out]
        if not len(training):
            raise InputError("A filter bank needs at least two tasks to train on.")
        self._held_out = stored.rows(every[is_held_out], self.device)
        sample = training[:: len(training) // _TASKS_TO_NORMALISE_BY + 1]
        self.fit_normalisation(stored.rows(sample, self.device)[0].float())
        if self.model.cfg.n_inputs == 1:
            phases = _phases_by_peaks(training, stored.targets)
        else:
            phases = _phases_by_set(training, sets)

        def loss_at(step: int) -> Tensor:
            rng = np.random.default_rng([self.cfg.seed, step])
            index = rng.choice(phases[step * len(phases) // steps], _TASKS_PER_STEP)
            detection, errors = self.losses(*stored.rows(index, self.device))
            return (detection + _REGRESSION_WEIGHT * errors).sum(1).mean()

        return loss_at

    @torch.no_grad()
    def calibrate(self) -> None:
        rows, truth = self._held_out
        logits = self(rows)[0].flatten()
        n_active = min(round(ACTIVE_PER_PEAK * truth[:, 0].sum().item()), len(logits) - 1)
        last_in_and_first_out = logits.topk(n_active + 1).values[-2:]
        self.calibrated_logit.copy_(last_in_and_first_out.mean())

    def validate(self, tasks: TaskSet) -> dict[str, float]:
        stored = self._store([tasks], silent)
        rows, truth = stored.rows(np.arange(tasks.n_tasks), self.device)
        logits, is_peak = self(rows)[0], truth[:, 0].cpu().numpy() > 0
        found = {"calibrated threshold": self.calibrated_threshold}
        for threshold in (PAPER_THRESHOLD, self.calibrated_threshold):
            is_active = active_bins(logits, threshold).cpu().numpy()
            for name, (value, _, _) in peak_scores(peak_counts(is_active, is_peak)).items():
                found[f"{name} at {threshold:.2f}"] = value
        return found


class PooledFilterBank(SummedFilterBank):
    """The paper's network: attention pooling of H and of V, an MLP, and linear heads."""

    whitening: Tensor

    def __init__(self, cfg: DecoderConfig, model: HookedPFN, name: str) -> None:
        super().__init__(cfg, model, name)
        self.register_buffer("whitening", torch.eye(self.reader.d_h))
        self.pool_h = MultiQueryPooling(self.reader.d_h, cfg.width)
        self.pool_v = MultiQueryPooling(self.reader.d_v, cfg.width)
        with torch.no_grad():
            for pooling in (self.pool_h, self.pool_v):
                pooling.queries.mul_(_QUERY_START)
        self.combine = combining_mlp(cfg.width)
        self.bin_head = nn.Linear(cfg.width, N_BINS)
        self.parameter_head = nn.Linear(cfg.width, (2 + cfg.weight_head) * N_BINS)

    def fit_normalisation(self, rows: Tensor) -> None:
        """The spectrum lies in faint directions of H. Pooling is linear, so it could learn this."""
        super().fit_normalisation(rows)
        h = self._h_and_v(rows)[0].flatten(0, 1)
        variances, directions = torch.linalg.eigh(h.T.cov().cpu().double())
        floor = _VARIANCE_FLOOR * variances.mean().clamp(min=1)
        whitening = directions / (variances + floor).sqrt() @ directions.T
        self.whitening.copy_(whitening.half())  # as it will be stored

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        h, v = self._h_and_v(rows)
        z = self.combine(torch.cat([self.pool_h(h @ self.whitening), self.pool_v(v)], dim=1))
        return self.bin_head(z), peak_parameters(self.parameter_head(z).unflatten(1, (-1, N_BINS)))


class LocalFilterBank(SummedFilterBank):
    """The paper's bins, heads and loss, but each bin reads the frequency stream near it.

    Nothing is pooled and all bins share their weights, so far fewer tasks suffice. V is not read.
    """

    _BINS_PER_ROW = 2
    _REACH = 2
    """Rows on each side, in each of the two convolutions."""
    to_rows: Tensor

    def __init__(self, cfg: DecoderConfig, model: HookedPFN, name: str) -> None:
        super().__init__(cfg, model, name)
        if cfg.site != "spectrum":
            raise InputError('filterbank-local reads the frequency stream: set site = "spectrum".')
        n_rows, margin = N_BINS // self._BINS_PER_ROW, 2 * self._REACH
        steps = np.arange(-margin, n_rows + margin)
        wanted = PAPER_BAND[0] + steps * np.ptp(PAPER_BAND) / n_rows
        to_rows = torch.tensor(interpolation(wanted, self.model.frequencies[:N_ROWS]))
        self.register_buffer("to_rows", to_rows.float(), persistent=False)
        self.embed = nn.Linear(self.reader.d_h, cfg.width // 2)
        self.compare = nn.Sequential(
            nn.Conv1d(cfg.width // 2, cfg.width, 2 * self._REACH + 1),
            nn.GELU(),
            nn.Dropout(0.1),
            nn.Conv1d(cfg.width, cfg.width, 2 * self._REACH + 1),
            nn.GELU(),
        )
        self.head = nn.Linear(cfg.width, (3 + cfg.weight_head) * self._BINS_PER_ROW)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        stream = self.embed(self.to_rows @ self._h_and_v(rows)[0])
        by_row = self.head(self.compare(stream.mT).mT)
        out = rearrange(by_row, "b row (part bin) -> b part (row bin)", bin=self._BINS_PER_ROW)
        return out[:, 0], peak_parameters(out[:, 1:])
