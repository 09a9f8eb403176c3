"""Refinement: steps along the marginal likelihood's gradient, with learned step sizes.

The plain step multiplies each bin by √(found / expected), the fixed point of the likelihood. Run
to its end it overfits, so a small convolutional network over the bins decides how much of it to
take, and keeps weight where the data cannot rule it out.
"""

import numpy as np
import torch
from torch import Tensor, nn

from workbench.core.arrays import Array
from workbench.core.progress import Progress, silent
from workbench.decoders.bank_decoder import BankDecoder, stored_batch
from workbench.decoders.base import Decoder, DecoderConfig, Loss, Stored, pick
from workbench.decoders.layers import BinMixing
from workbench.decoders.spectra import LOG_NOISE_RANGE, Spectra
from workbench.kernels import bank
from workbench.kernels.spectra import periodogram
from workbench.models.pfn.model import HookedPFN
from workbench.tasks import Batch, TaskSet
from workbench.tasks.priors.gaussian import PAPER_BAND

STEPS = 8
_N_INPUTS = 12
_DEFAULT_RATE = 0.3
"""The share of the log ratio that a step takes before training."""
_LOG_WEIGHT_RANGE = (-25, 5)
_DEFAULT_LOG_NOISE = np.log(0.1)


def start_from_power(power: Array, device: torch.device) -> Spectra:
    """A start for refinement from any [batch, n_bins] power, with a faint floor."""
    shares = torch.tensor(power / power.sum(1, keepdims=True) + 1e-5).float().to(device)
    return Spectra(shares.log(), shares.new_full((len(shares),), _DEFAULT_LOG_NOISE))


def in_band(power: Array | float) -> Array:
    return power * ((PAPER_BAND[0] <= bank.FREQUENCIES) & (PAPER_BAND[1] >= bank.FREQUENCIES))


def centred(y: Array) -> Array:
    """[batch, M, points], each row about its mean and each task at unit variance."""
    about_mean = y - y.mean(2, keepdims=True)
    return about_mean / np.sqrt((about_mean**2).mean((1, 2), keepdims=True))


class Refiner(Decoder):
    start: BankDecoder
    """Set for training only."""

    def __init__(self, cfg: DecoderConfig, model: HookedPFN, name: str) -> None:
        super().__init__(cfg, model, name)
        self.embed = nn.Linear(_N_INPUTS, cfg.width)
        self.place = nn.Parameter(torch.zeros(1, bank.N_BINS, cfg.width))
        self.memory = nn.Sequential(nn.LayerNorm(cfg.width), nn.Linear(cfg.width, cfg.width))
        self.layers = nn.ModuleList(BinMixing(cfg.width, reach) for reach in (1, 2, 4, 8))
        self.head = nn.Linear(cfg.width, 4)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, x: Array, y: Array, start: Spectra, steps: int = STEPS) -> list[Spectra]:
        """The kernels after each step, for one grid x and y of [batch, M, points]."""
        points, z = map(start.weights.new_tensor, (x, centred(y)))
        grid = bank.BankGram(points, points)
        now, path = start, []
        stream = self.place
        for step in range(steps):
            with torch.no_grad():
                seen = bank.evidence(grid, z, now.weights, now.noise_var)
            ratio = (seen.found / seen.expected).log().float().to(self.device).clamp(-6, 6)
            inputs = self._inputs(now, seen, ratio, min(step / STEPS, 1), z.shape)
            stream = self.embed(inputs) + self.place + self.memory(stream)
            shares = (now.log_weights / 2).softmax(1)[:, None].detach()
            for layer in self.layers:
                stream = layer(stream, shares)
            out = self.head(stream)
            shift, rate = out[..., 0], _DEFAULT_RATE + out[..., 1]
            noise_shift, noise_rate = (shares @ out[..., 2:])[:, 0].T
            log_weights = now.log_weights + shift + rate * ratio[:, :-1]
            log_noise = (
                now.log_noise_std + noise_shift + (_DEFAULT_RATE + noise_rate) * ratio[:, -1]
            )
            now = Spectra(log_weights.clamp(*_LOG_WEIGHT_RANGE), log_noise.clamp(*LOG_NOISE_RANGE))
            path.append(now)
        return path

    def _inputs(
        self, now: Spectra, seen: bank.Evidence, ratio: Tensor, time: float, shape: torch.Size
    ) -> Tensor:
        """[batch, n_bins, _N_INPUTS], each scaled to about ±1. The last ratio is the noise's."""
        log_weights, log_noise = now.log_weights.detach(), now.log_noise_std.detach()
        sharpness = seen.expected[:, :-1].log().float().to(self.device)
        freedom = (log_weights + sharpness).exp()  # the degrees of freedom that a bin takes up
        by_bin = [log_weights / 5 + 1, log_weights.softmax(1).sqrt() * 3, ratio[:, :-1]]
        by_bin += [sharpness / 4 - 1, freedom.sqrt(), (freedom * ratio[:, :-1].exp()).log1p()]
        by_task = [log_noise / 2 + 1, ratio[:, -1], log_weights.logsumexp(1)]
        fixed = [time, np.log(shape[2] / 64), 1 - shape[1] ** -0.5]
        columns = by_bin + [value[:, None].expand_as(log_weights) for value in by_task]
        return torch.stack(columns + [torch.full_like(log_weights, value) for value in fixed], 2)

    def _attempt(
        self, stored: Stored, rng: np.random.Generator, start_kind: str
    ) -> tuple[Batch, Spectra, list[Spectra], Spectra]:
        batch, index = stored_batch(stored, rng)
        with torch.no_grad():
            start, truth = (spectra.in_band() for spectra in self.start.from_store(stored, index))
        if start_kind != "decoder":
            power = (
                periodogram(batch.x, batch.y, bank.FREQUENCIES).reshape(*index.shape, -1).mean(1)
            )
            power = np.ones_like(power) if start_kind == "blind" else power
            start = start_from_power(in_band(power), self.device)
        return batch, start, self(batch.x[0], batch.y.reshape(*index.shape, -1), start), truth

    def prepare(
        self, sets: list[TaskSet], steps: int, tune_share: float, progress: Progress
    ) -> Loss:
        stored = [self.start.store(tasks, progress) for tasks in sets]

        def loss_at(step: int) -> Tensor:
            rng = np.random.default_rng([self.cfg.seed, step])
            chosen = pick(stored, rng)
            # It also trains on the baselines' starts, so that comparing the starts is fair.
            start_kind = rng.choice(["decoder", "blind", "periodogram"], p=[0.7, 0.15, 0.15])
            batch, _, path, truth = self._attempt(chosen, rng, start_kind)
            losses = torch.stack([spectra.supervised_loss(truth) for spectra in path])
            loss = (losses.mean() + losses[-1]) / 2
            if step >= (1 - tune_share) * steps:
                loss = loss + path[-1].forecast_loss(batch, chosen.tasks.realisations)
            return loss

        return loss_at

    def validate(self, tasks: TaskSet) -> dict[str, float]:
        stored, rng = self.start.store(tasks, silent), np.random.default_rng(0)
        scores = []
        for _ in range(min(tasks.n_batches, 40)):
            batch, start, path, _ = self._attempt(stored, rng, "decoder")
            scores.append(
                [s.forecast_loss(batch, tasks.realisations).item() for s in (start, path[-1])]
            )
        before, after = np.mean(scores, axis=0)
        return {"held-out NLL before": before, "held-out NLL after": after}
