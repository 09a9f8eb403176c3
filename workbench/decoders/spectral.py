"""The spectral decoders: read-outs of a spectral PFN's frequency stream."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from workbench.core.arrays import Array
from workbench.core.progress import Progress
from workbench.decoders.bank_decoder import BankDecoder
from workbench.decoders.base import DecoderConfig, Stored
from workbench.decoders.harmonics import HarmonicComb, fundamentals
from workbench.decoders.layers import BinMixing, Residual
from workbench.decoders.spectra import Estimate, Spectra, targets, true_spectra, uncertainty_loss
from workbench.decoders.streams import PeriodogramReader, StreamReader
from workbench.kernels import bank
from workbench.kernels.spectra import interpolation
from workbench.models.activations.collection import collect_columns
from workbench.models.pfn.model import HookedPFN
from workbench.tasks import Batch, TaskSet

_MIXING_REACHES = (1, 3)
_N_VOTES = 4
"""Rough spectra that each realisation gives, to be averaged as powers."""
_COMB_LOSS_WEIGHT = 0.3
_LARGEST_LOG, _LARGEST_LOG_SPREAD = 20, 2
"""These keep the outputs finite, whatever the stream holds."""
_ROWS_TO_NORMALISE_BY = 4000


def _targets(batch: Batch, n_bins: int) -> Array:
    return np.column_stack([fundamentals(batch), targets(batch, n_bins)]).astype(np.float32)


def _estimate(logits: Tensor, overall: Tensor) -> Estimate:
    found = Estimate.from_outputs(logits, overall.clamp(-_LARGEST_LOG, _LARGEST_LOG))
    return replace(found, log_noise_spread=found.log_noise_spread.clamp(max=_LARGEST_LOG_SPREAD))


class StreamDecoder(BankDecoder):
    """Reads the frequency stream, whose size does not depend on the number of points."""

    most_points = None
    n_bins = bank.N_BINS
    feature_mean: Tensor
    feature_std: Tensor
    rows_to_bins: Tensor

    def __init__(self, cfg: DecoderConfig, model: HookedPFN, name: str) -> None:
        super().__init__(cfg, model, name)
        is_control = cfg.features == "periodogram"
        self.reader = PeriodogramReader(self.model) if is_control else StreamReader(self.model)
        self.register_buffer("feature_mean", torch.zeros(self.reader.width))
        self.register_buffer("feature_std", torch.ones(self.reader.width))
        rows_to_bins = torch.tensor(interpolation(bank.FREQUENCIES, self.model.frequencies))
        self.register_buffer("rows_to_bins", rows_to_bins.float(), persistent=False)

    def normalise(self, streams: Tensor) -> Tensor:
        return (streams - self.feature_mean) / self.feature_std

    def estimate(self, x: Array, y: Array) -> Estimate:
        streams = self.reader(np.repeat(x, y.shape[1], axis=0), y.reshape(-1, y.shape[2]))
        variances = y.var(2)
        relative = streams.new_tensor(variances / variances.max(1, keepdims=True))
        return self(streams.unflatten(0, y.shape[:2]), relative)

    def store(self, tasks: TaskSet, progress: Progress) -> Stored:
        read, truth = self.reader.column, f"spectral-targets-{self.n_bins}"
        derived = {
            read: lambda batch: self.reader(batch.x, batch.y).half().cpu().numpy(),
            truth: lambda batch: _targets(batch, self.n_bins),
        }
        found, _ = collect_columns(self.model, tasks, [], derived, progress=progress)
        return Stored(tasks, [found[read]], found[truth])

    def from_store(self, stored: Stored, index: Array) -> tuple[Estimate, Spectra]:
        streams, rows = stored.rows(index, self.device)
        return self(streams.float(), rows[..., -1]), true_spectra(rows[..., 1:])

    def fit_normalisation(self, stored: Stored) -> None:
        every = np.arange(0, len(stored.targets), len(stored.targets) // _ROWS_TO_NORMALISE_BY + 1)
        streams = stored.rows(every, self.device)[0].float().flatten(0, 1)
        self.feature_mean.copy_(streams.mean(0))
        self.feature_std.copy_(streams.std(0).clamp(min=1e-4))


class LinearSpectralDecoder(StreamDecoder):
    """A bin's log weight is linear in the stream at its frequency; the rest, in the mean row."""

    def __init__(self, cfg: DecoderConfig, model: HookedPFN, name: str) -> None:
        super().__init__(cfg, model, name)
        self.bin_head = nn.Linear(self.reader.width, 1)
        self.bin_bias = nn.Parameter(torch.zeros(self.n_bins))
        self.head = nn.Linear(self.reader.width, 5)

    def forward(self, streams: Tensor, variances: Tensor) -> Estimate:
        """[batch, M, n_frequencies, width], and each realisation's variance, [batch, M]."""
        streams = self.normalise(streams)
        shares = (variances / variances.sum(1, keepdim=True))[..., None]
        logits = self.bin_head(streams)[..., 0] @ self.rows_to_bins.T + self.bin_bias
        mean_spectrum = (logits.log_softmax(2) + shares.log()).logsumexp(1)
        return _estimate(mean_spectrum, (self.head(streams.mean(2)) * shares).sum(1))


class SpectralDecoder(StreamDecoder):
    """The linear read-out, plus what it cannot do.

    Two small layers sharpen peaks between the rows and across realisations, and a comb finds a
    fundamental, whose harmonics it continues above the PFN's band.
    """

    n_bins = bank.N_WIDE_BINS

    def __init__(self, cfg: DecoderConfig, model: HookedPFN, name: str) -> None:
        super().__init__(cfg, model, name)
        width = cfg.width
        self.embed = nn.Linear(self.reader.width, width)
        self.vote = nn.Linear(width, _N_VOTES)
        self.embed_votes = nn.Linear(2 * _N_VOTES, width)
        self.count = nn.Linear(1, width, bias=False)
        self.place = nn.Parameter(torch.zeros(1, bank.N_BINS, width))
        self.layers = nn.ModuleList(BinMixing(width, reach) for reach in _MIXING_REACHES)
        self.bin_head = nn.Linear(width, 3)
        self.summary = nn.Sequential(nn.Linear(3 * width, 2 * width), Residual(2 * width))
        self.head = nn.Linear(2 * width, 5)
        self.comb = HarmonicComb(2 * width)

    def _read(self, streams: Tensor, variances: Tensor) -> tuple[Estimate, Tensor]:
        """The estimate, and the comb's logits."""
        shares = (variances / variances.sum(1, keepdim=True))[..., None, None]
        each = self.rows_to_bins @ self.embed(self.normalise(streams))  # [batch, M, bin, width]
        votes = (self.vote(each).mT.softmax(3) * shares).sum(1)  # [batch, vote, bin]
        relative = votes.mT * bank.N_BINS + 1e-5
        count = variances.new_tensor([1 - variances.shape[1] ** -0.5])
        bins = (each * shares).sum(1) + (self.place + self.count(count))
        bins = bins + self.embed_votes(torch.cat([relative.sqrt() / 2, relative.log() / 4], dim=2))
        emphasis = votes[:, :1]
        for layer in self.layers:
            bins = layer(bins, emphasis)
        fine, coarse = bins.tensor_split([bank.N_FINE_BINS], dim=1)
        pooled = torch.cat([(emphasis @ bins)[:, 0], fine.mean(1), coarse.mean(1)], dim=1)
        summary = self.summary(pooled / 2)
        logits, comb_logits = self.comb(*self.bin_head(bins).unbind(2), summary)
        return _estimate(logits, self.head(summary)), comb_logits

    def forward(self, streams: Tensor, variances: Tensor) -> Estimate:
        """[batch, M, n_frequencies, width], and each realisation's variance, [batch, M]."""
        return self._read(streams, variances)[0]

    def supervised_loss(self, stored: Stored, index: Array) -> Tensor:
        streams, rows = stored.rows(index, self.device)
        found, comb_logits = self._read(streams.float(), rows[..., -1])
        truth = true_spectra(rows[..., 1:])
        comb_loss = _COMB_LOSS_WEIGHT * self.comb.loss(comb_logits, rows[:, 0, 0])
        return found.supervised_loss(truth) + uncertainty_loss(found, truth) + comb_loss
