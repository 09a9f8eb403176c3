"""The density decoder: a whole spectrum, the noise level, and its own likely error."""

import numpy as np
import torch
from torch import Tensor, nn

from workbench.core.arrays import Array
from workbench.core.progress import Progress
from workbench.decoders.bank_decoder import BankDecoder
from workbench.decoders.base import DecoderConfig, PooledDecoder, Stored
from workbench.decoders.layers import BinMixing, Residual
from workbench.decoders.spectra import Estimate, Spectra, targets, true_spectra
from workbench.kernels import bank
from workbench.models.activations.power import N_TAPERS
from workbench.models.hooked import Hooked
from workbench.tasks import TaskSet

_BIN_WIDTH = 32
_MIXING_REACHES = (3, 1, 9, 5, 2, 1)


class DensityDecoder(PooledDecoder, BankDecoder):
    """Encodes each realisation, averages, and decodes. Averaging H first would cancel phases."""

    reads_power = reads_any_model = True
    input_dropout = 0.1

    def __init__(self, cfg: DecoderConfig, model: Hooked, name: str) -> None:
        super().__init__(cfg, model, name)
        width, n_spectra = cfg.width, N_TAPERS * max(len(self.power_columns), 1)
        self.embed = nn.Sequential(
            nn.Dropout(self.input_dropout), nn.Linear(self.n_features, width)
        )
        self.condition = nn.Linear(2, width)
        self.each = Residual(width)
        self.together = nn.Sequential(Residual(width), nn.LayerNorm(width))
        self.hint = nn.Linear(width, bank.N_BINS)
        self.context = nn.Linear(width, _BIN_WIDTH)
        self.embed_bins = nn.Linear(2 * n_spectra + 1, _BIN_WIDTH)
        self.place = nn.Parameter(torch.zeros(1, bank.N_BINS, _BIN_WIDTH))
        self.layers = nn.ModuleList(BinMixing(_BIN_WIDTH, reach) for reach in _MIXING_REACHES)
        self.bin_head = nn.Linear(_BIN_WIDTH, 1)
        self.head = nn.Linear(width + _BIN_WIDTH, 5)

    def forward(self, features: Tensor, variances: Tensor) -> Estimate:
        """[batch, M, features], and each realisation's sample variance, [batch, M]."""
        relative = (variances / variances.mean(1, keepdim=True))[..., None]
        count = torch.full_like(relative, 1 - variances.shape[1] ** -0.5)
        conditions = self.condition(torch.cat([relative.sqrt() - 1, count], dim=-1))
        each = self.each(self.embed(self.normalise(features)) + conditions)
        summary = self.together((each * relative).mean(1))
        power = (features[..., self.n_features :] * relative).mean(1)
        power = power.unflatten(1, (-1, bank.N_BINS)).mT + 1e-6  # [batch, n_bins, n_spectra]
        inputs = [power.sqrt() - 0.7, power.log() / 3 + 0.5, self.hint(summary)[..., None]]
        stream = self.embed_bins(torch.cat(inputs, 2)) + self.place + self.context(summary)[:, None]
        shares = nn.functional.normalize(power.mean(2), p=1)[:, None]
        for layer in self.layers:
            stream = layer(stream, shares)
        whole = torch.cat([summary, (shares @ stream)[:, 0] / 4], dim=1)
        return Estimate.from_outputs(self.bin_head(stream)[..., 0], self.head(whole))

    def estimate(self, x: Array, y: Array) -> Estimate:
        features = self.read(np.repeat(x, y.shape[1], axis=0), y.reshape(-1, y.shape[2]))
        variances = y.var(2) / y.var(2).max(1, keepdims=True)
        return self(features.unflatten(0, y.shape[:2]), features.new_tensor(variances))

    def from_store(self, stored: Stored, index: Array) -> tuple[Estimate, Spectra]:
        features, rows = stored.rows(index, self.device)
        return self(features, rows[..., -1]), true_spectra(rows)

    def store(self, tasks: TaskSet, progress: Progress) -> Stored:
        return self.collect(tasks, targets, progress)
