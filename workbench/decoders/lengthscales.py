"""The decoder that reads the input stream, and gives an RBF lengthscale for each input."""

import math

import numpy as np
import torch
from scipy import special
from torch import Tensor, nn

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.progress import Progress, silent
from workbench.decoders.base import MAX_POINTS, Decoder, DecoderConfig, Loss, Stored, pick
from workbench.decoders.streams import layers_read
from workbench.decoders.windows import MAX_POINTS_TO_FACTOR, thin
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.families import ARD, ZERO, SpectralMixture
from workbench.kernels.lengthscales import DOUBT_DEGREES, as_kernel, improved
from workbench.models.activations.collection import collect_columns
from workbench.models.hooked import Hooked
from workbench.tasks import Batch, TaskSet

_TASKS_PER_STEP = 96
_IDLE_OVER_NOISE = 5.0
"""An idle input's lengthscale is learned as one whose effect is this far below the noise."""
_MIN_DOUBT = 0.05
_MAX_REALISATIONS_READ = 8
_STEPS, _STEPS_TO_REFINE = 8, 100


def _mlp(*widths: int) -> nn.Sequential:
    first, hidden, last = widths
    return nn.Sequential(nn.Linear(first, hidden), nn.GELU(), nn.Linear(hidden, last))


class LengthscaleDecoder(Decoder):
    """Gives the logs of each lengthscale, the deviation and the noise, and its doubt of each.

    All are for standardised inputs and y. No weight belongs to a particular input.
    """

    gives_kernel = True
    can_refine = True
    top_hz = 3.0
    feature_mean: Tensor
    feature_std: Tensor

    def __init__(self, cfg: DecoderConfig, model: Hooked, name: str) -> None:
        super().__init__(cfg, model, name)
        if cfg.features == "periodogram":
            raise InputError("The architecture 'lengthscales' has no periodogram control.")
        hooks = self.model.layer_hooks("inputs")
        self.hooks = [hooks[layer] for layer in layers_read(len(hooks))]
        n_features, width = len(self.hooks) * self.model.cfg.d_model + 2, cfg.width
        self.register_buffer("feature_mean", torch.zeros(n_features))
        self.register_buffer("feature_std", torch.ones(n_features))
        self.encode = _mlp(n_features, width, width)
        self.summarise = _mlp(2 * width, width, width)
        self.of_input = _mlp(width, width, 2)
        self.of_task = _mlp(width, width, 4)

    @torch.no_grad()
    def read(self, x: Array, y: Array) -> Tensor:
        """[batch, n_inputs, n_features]: each input's rows of the stream, and the task's size."""
        _, cache = self.model.run_with_cache(x, y, x[:, :1], names_filter=self.hooks)
        rows = torch.cat([cache[hook] for hook in self.hooks], dim=-1)
        size = rows.new_tensor([y.shape[1], rows.shape[1]]).log()
        return torch.cat([rows, size.expand(*rows.shape[:2], -1)], dim=-1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The logs and their doubts, each [batch, n_inputs + 2]."""
        rows = self.encode(((features - self.feature_mean) / self.feature_std).clamp(-8, 8))
        task = self.summarise(torch.cat([rows.mean(1), rows.amax(1)], dim=-1))
        of_task = self.of_task(task).unflatten(-1, (2, 2))
        logs, doubts = torch.cat([self.of_input(rows + task[:, None]), of_task], dim=1).unbind(-1)
        return logs, _MIN_DOUBT + nn.functional.softplus(doubts)

    def _decode(self, x: Array, y: Array, refine: bool) -> DecodedKernel:
        x, y = thin(x - x[0], y - y[:, :1], MAX_POINTS_TO_FACTOR)
        spreads, y_std = x.std(0), float(np.sqrt(y.var(1).mean()))
        is_varied = spreads > 0
        if not (y_std and is_varied.any()):
            return DecodedKernel((ZERO,) * len(spreads), y_std, self.name, refine)
        points = (x - x.mean(0))[:, is_varied] / spreads[is_varied]
        z = (y - y.mean(1, keepdims=True)) / y_std
        start, doubt = self.estimate(points, z)
        logs = improved(points, z, start, _STEPS_TO_REFINE if refine else _STEPS, doubt)
        kernel, noise_std = as_kernel(logs)
        # The share of the variance that goes when a normal input is averaged out.
        effects = 1 - (1 + 2 / kernel.lengthscales**2) ** -0.5
        peaks = np.zeros((len(spreads), 3))  # weight, frequency and bandwidth
        peaks[is_varied, 0] = kernel.variance * y_std**2 * effects / effects.sum()
        peaks[is_varied, 2] = 1 / (2 * np.pi * kernel.lengthscales * spreads[is_varied])
        parts = tuple(SpectralMixture(*peak) for peak in peaks)
        return DecodedKernel(parts, noise_std * y_std, self.name, refine, form="ard")

    @torch.inference_mode()
    def estimate(self, x: Array, z: Array) -> tuple[Array, Array]:
        """The logs and their doubts for one task: x is [points, n_inputs] and z is [M, points]."""
        most = self.model.cfg.n_inputs
        if x.shape[1] <= most:
            x, z = thin(x, z[z.any(1)][:_MAX_REALISATIONS_READ], MAX_POINTS)
            found = self(self.read(np.repeat(x[None], len(z), axis=0), z))
            logs, doubts = (own.mean(0).double().cpu().numpy() for own in found)
            return logs, doubts
        # More inputs than the PFN takes: a first reading, in groups, finds those to read together.
        groups = np.array_split(x, math.ceil(x.shape[1] / most), axis=1)
        first = np.concatenate([self.estimate(group, z)[0][:-2] for group in groups])
        kept = first.argsort()[:most]
        found_logs, found_doubts = self.estimate(x[:, kept], z)
        idlest = found_logs[:-2].argmax()
        source = np.full(x.shape[1] + 2, idlest)
        source[[*kept, -2, -1]] = np.arange(most + 2)
        return found_logs[source], found_doubts[source]

    def _store(self, tasks: TaskSet, progress: Progress) -> Stored:
        if not isinstance(tasks.n_inputs, int):
            raise InputError("Give each of this decoder's task sets one fixed n_inputs.")
        column = "+".join(hook.split(".")[1] for hook in self.hooks) + "-input-stream"
        derived = {
            column: lambda batch: self.read(batch.x, batch.y).half().cpu().numpy(),
            "lengthscales-targets": _true_logs,
        }
        found, _ = collect_columns(self.model, tasks, [], derived, progress=progress)
        return Stored(tasks, [found[column]], found["lengthscales-targets"])

    def _from_store(self, stored: Stored, index: Array) -> tuple[Tensor, Tensor]:
        """How far each log is from the truth, and its doubt."""
        features, truth = stored.rows(index, self.device)
        logs, doubts = self(features.float())
        return logs - truth, doubts

    def prepare(
        self, sets: list[TaskSet], steps: int, tune_share: float, progress: Progress
    ) -> Loss:
        stored = [self._store(tasks, progress) for tasks in sets]
        sample = np.concatenate([np.concatenate(own.columns[0][:500]) for own in stored])
        self.feature_mean.copy_(torch.tensor(sample).float().mean(0))
        self.feature_std.copy_(torch.tensor(sample).float().std(0).clamp(min=1e-2))

        def loss_at(step: int) -> Tensor:
            rng = np.random.default_rng([self.cfg.seed, step])
            chosen = [pick(stored, rng) for _ in range(2)]
            return torch.stack([self._loss(own, rng) for own in chosen]).mean()

        return loss_at

    def _loss(self, stored: Stored, rng: np.random.Generator) -> Tensor:
        """Student's NLL of the true logs; the lengthscales together count as two."""
        n_inputs = stored.targets.shape[1] - 2
        index = rng.integers(len(stored.targets), size=round(_TASKS_PER_STEP / n_inputs**0.5))
        miss, doubts = self._from_store(stored, index)
        nll = (
            doubts.log() + (DOUBT_DEGREES + 1) / 2 * ((miss / doubts) ** 2 / DOUBT_DEGREES).log1p()
        )
        return nll[:, :-2].mean() + nll[:, -2:].mean()

    def validate(self, tasks: TaskSet) -> dict[str, float]:
        stored = self._store(tasks, silent)
        miss, doubts = self._from_store(stored, np.arange(len(stored.targets)))
        factors = miss.abs().exp()
        covered = miss.abs() < special.stdtrit(DOUBT_DEGREES, 0.975) * doubts
        return {
            "median factor by which a lengthscale is off": factors[:, :-2].median().item(),
            "median factor by which the noise level is off": factors[:, -1].median().item(),
            "coverage of the 95% intervals": covered.float().mean().item(),
        }


def _true_logs(batch: Batch) -> Array:
    """[batch, n_inputs + 2], for standardised inputs and y."""
    logs = []
    for x, y, kernel, noise_std in zip(
        batch.x, batch.y, batch.kernels, batch.noise_std, strict=True
    ):
        if not (isinstance(kernel, ARD) and noise_std):
            raise InputError("This decoder learns from noisy ARD kernels, as 'relevance' draws.")
        std = kernel.variance**0.5
        inverses = np.hypot(x.std(0) / kernel.lengthscales, noise_std / std / _IDLE_OVER_NOISE)
        logs.append(np.log([*1 / inverses, std / y.std(), noise_std / y.std()]))
    return np.array(logs, np.float32)
