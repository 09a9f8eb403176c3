"""What every decoder shares: its settings, its frozen PFN and how it reads a window."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from workbench.core.arrays import Array
from workbench.core.columns import column_names
from workbench.core.dates import DAYS, as_numbers
from workbench.core.errors import InputError
from workbench.core.progress import Progress, in_notebook
from workbench.core.specs import Spec
from workbench.core.threads import one_thread
from workbench.decoders.band import refuse_beyond_band
from workbench.decoders.windows import MIN_POINTS, as_many_tasks, as_one_task
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.spectra import periodogram, standardise
from workbench.models.activations.collection import Column, collect_columns, read_columns
from workbench.models.activations.power import POWER, PowerPooling
from workbench.models.hooked import Hooked
from workbench.models.pfn.model import HookedPFN
from workbench.tasks import Batch, TaskSet

MAX_POINTS = 256
_PERIODOGRAM_HZ = np.concatenate([np.arange(0.05, 6, 0.05), np.arange(6, 48, 0.5)])
_N_WINDOW_FACTS = 2
Loss = Callable[[int], Tensor]


class DecoderConfig(Spec):
    """A decoder's network, and the PFN that it reads."""

    architecture: Literal[
        "spectral",
        "spectral-linear",
        "series",
        "density",
        "patches",
        "lengthscales",
        "peaks",
        "filterbank",
        "filterbank-pooled",
        "filterbank-local",
        "refiner",
    ]
    model: str = "dva"
    """The frozen model. `density` and `patches` take any name that `load` does."""
    model_hash: str = ""
    """Filled in by training, so that a decoder never reads another network's activations."""
    model_folder: str = ""
    """Filled in by training, if `model` is a folder: where it was, as an absolute path."""
    features: Literal["h", "untrained twin", "periodogram"] = "h"
    """The last two are controls: does the PFN's training add anything?"""
    n_layers: PositiveInt | None = None
    """Run only the PFN's first layers, which is faster."""
    width: PositiveInt = 512
    weight_head: bool = False
    """Filter bank only: the multi-realisation decoder has one."""
    site: Literal["h", "spectrum"] = "h"
    """Pooled and local filter banks only: `spectrum` reads the frequency stream in place of H."""
    starts_from: str = "density"
    """Refiner only: the decoder whose kernels it learns to improve."""
    seed: NonNegativeInt = 0


@dataclass(frozen=True)
class Stored:
    """A task set's features and targets, a row for each realisation."""

    tasks: TaskSet
    columns: list[Array]
    targets: Array

    def rows(self, index: Array, device: torch.device) -> tuple[Tensor, Tensor]:
        features = np.concatenate([column[index] for column in self.columns], axis=-1)
        targets = self.targets[index]
        return torch.tensor(features, device=device), torch.tensor(targets, device=device)


def pick(sets: list[Stored], rng: np.random.Generator) -> Stored:
    """One of `sets`, in proportion to its tasks, which count for more with many realisations."""
    sizes = np.array([stored.tasks.n_tasks * stored.tasks.realisations**0.6 for stored in sets])
    return sets[rng.choice(len(sets), p=sizes / sizes.sum())]


class Decoder(nn.Module):
    """A small network on a frozen PFN, whose weights are not part of the decoder's own."""

    model: Any
    """One of our own PFNs, unless it `reads_any_model`."""
    reads_any_model = False
    gives_kernel = False
    can_refine = False
    top_hz: float | None = None
    """The fastest cycle that it resolves on the window [-1, 1]."""

    def __init__(self, cfg: DecoderConfig, model: Hooked, name: str) -> None:
        super().__init__()
        self.cfg, self.name = cfg, name
        if not (isinstance(model, HookedPFN) or (self.reads_any_model and not cfg.n_layers)):
            raise InputError(
                f"{cfg.model} is not one of our own networks. Its decoder must have the "
                "architecture 'density', or 'patches' for a Chronos, and no n_layers."
            )
        frozen: Any = model.untrained_twin() if cfg.features == "untrained twin" else model
        frozen = frozen.first_layers(cfg.n_layers) if cfg.n_layers else frozen
        object.__setattr__(self, "model", frozen)  # not a submodule

    @property
    def device(self) -> torch.device:
        """Where it and its PFN run."""
        return self.model.device

    @one_thread()
    def decode(self, x: Any, y: Any, refine: bool = False) -> DecodedKernel:
        """The kernel behind one window, as `workbench.decode` describes."""
        numbers, is_dates = as_numbers(x)
        points, values = as_one_task(numbers, y)
        self._check_refinement(refine)
        kernel = self._decode(points, values, refine)
        for column, part in zip(points.T, kernel.parts, strict=True):
            if self.top_hz and np.ptp(column):
                refuse_beyond_band(column[None], values[None], [part], self.top_hz, self.name)
        input_names = column_names(x) if kernel.n_inputs > 1 else None
        return replace(kernel, x_unit=DAYS if is_dates else None, input_names=input_names)

    @one_thread()
    def decode_many(
        self, x: Any, y: Any, refine: bool = False, *, progress: Progress = in_notebook
    ) -> list[DecodedKernel]:
        """A kernel for each series, as `workbench.decode_many` describes."""
        x, is_dates = as_numbers(x)
        grids, values = as_many_tasks(x, y)
        self._check_refinement(refine)
        kernels = self._decode_each(grids, values, refine, progress)
        if self.top_hz:
            spectra = [kernel.spectrum for kernel in kernels]
            refuse_beyond_band(grids, values, spectra, self.top_hz, self.name)
        return [replace(kernel, x_unit=DAYS) for kernel in kernels] if is_dates else kernels

    def ignoring_fast_cycles(self) -> Self:
        """The same decoder, which takes cycles above its band for noise, and does not refuse.

        It is for judging a decoder on known kernels, some of which it must get wrong.
        """
        other = copy.copy(self)
        other.top_hz = None
        return other

    def _check_refinement(self, refine: bool) -> None:
        if refine and not self.can_refine:
            raise InputError(
                f"Refining needs a spectral, density or lengthscales decoder, not {self.name!r}."
            )

    def _decode(self, x: Array, y: Array, refine: bool) -> DecodedKernel:
        """For checked x, [points, n_inputs], and y, [M, points]."""
        raise InputError(
            f"Decoder {self.name!r} gives no kernel of its own. "
            "Choose a spectral, density or filter-bank decoder."
        )

    def _decode_each(
        self, x: Array, y: Array, refine: bool, progress: Progress
    ) -> list[DecodedKernel]:
        """For checked x, [tasks, points], and y, [tasks, M, points]."""
        kernels = []
        for grid, rows in zip(x, y, strict=True):
            kernels.append(self._decode(grid[:, None], rows, refine))
            progress("decoding", len(kernels), len(y))
        return kernels

    def prepare(
        self, sets: list[TaskSet], steps: int, tune_share: float, progress: Progress
    ) -> Loss:
        """Fill the store for `sets`, and return the loss at each training step."""
        raise NotImplementedError

    def calibrate(self) -> None:
        """Called once after training, for what is set on held-out tasks."""

    def validate(self, tasks: TaskSet) -> dict[str, float]:
        raise NotImplementedError


def _width(model: Hooked) -> int:
    if isinstance(model, HookedPFN):
        return model.cfg.d_model
    x = np.linspace(-1, 1, MIN_POINTS)[None]
    return next(
        iter(read_columns(model, x, np.sin(x), [(model.hook_at("h"), "mean")]).values())
    ).size


class PooledDecoder(Decoder):
    """Reads every layer's H, pooled over the points.

    A row of features is each layer's mean and standard deviation, two facts about the window and,
    if the decoder `reads_power`, each layer's power spectra.
    """

    reads_power = False
    feature_mean: Tensor
    feature_std: Tensor

    def __init__(self, cfg: DecoderConfig, model: Hooked, name: str) -> None:
        super().__init__(cfg, model, name)
        hooks = [] if cfg.features == "periodogram" else self._hooks()
        self.columns: list[Column] = [(hook, "mean+std") for hook in hooks]
        self.d_model = _width(self.model)
        self.power_columns = [(hook, POWER) for hook, _ in self.columns if self.reads_power]
        n_pooled = self.d_model * len(hooks) if hooks else len(_PERIODOGRAM_HZ)
        self.n_features = 2 * n_pooled + _N_WINDOW_FACTS
        self.register_buffer("feature_mean", torch.zeros(self.n_features))
        self.register_buffer("feature_std", torch.ones(self.n_features))

    def _hooks(self) -> list[str]:
        return self.model.layer_hooks("h")

    def _plain_features(self, x: Array, y: Array) -> Array:
        """The context's size and whether it is evenly spaced; for that control, a periodogram."""
        steps = np.diff(np.sort(x, axis=1), axis=1)
        unevenness = steps.std(1) / np.maximum(steps.mean(1), 1e-12)
        parts = [np.full(len(y), np.log(y.shape[1])), unevenness.clip(0, 1.5)]
        if self.cfg.features == "periodogram":
            power = periodogram(x, y, _PERIODOGRAM_HZ)
            parts += [np.sqrt(power), np.log(power + 1e-9)]
            if self.reads_power:
                parts.append(PowerPooling(x)(standardise(y)))
        return np.column_stack(parts).astype(np.float32)

    def read(self, x: Array, y: Array) -> Tensor:
        """A row of features for each of the [rows, points] windows."""
        found = read_columns(self.model, x, y, self.columns + self.power_columns)
        parts = self._in_order(found, self._plain_features(x, y))
        return torch.from_numpy(np.concatenate(parts, axis=1)).to(self.device)

    def _in_order(self, found: dict[Column, Array], plain: Array) -> list[Array]:
        return [*(found[c] for c in self.columns), plain, *(found[c] for c in self.power_columns)]

    def normalise(self, features: Tensor) -> Tensor:
        """The features before the power spectra, standardised."""
        moments = features[..., : self.n_features]
        return ((moments - self.feature_mean) / self.feature_std).clamp(-8, 8)

    def collect(
        self, tasks: TaskSet, targets: Callable[[Batch], Array], progress: Progress
    ) -> Stored:
        plain = "window-periodogram" if self.cfg.features == "periodogram" else "window"
        target = f"{self.cfg.architecture}-targets"
        derived = {plain: lambda batch: self._plain_features(batch.x, batch.y), target: targets}
        columns = self.columns + self.power_columns
        found, _ = collect_columns(self.model, tasks, columns, derived, progress=progress)
        return Stored(tasks, self._in_order(found, found[plain]), found[target])

    def fit_normalisation(self, stored: Stored) -> None:
        every = np.arange(0, len(stored.targets), len(stored.targets) // 20_000 + 1)
        features = stored.rows(every, self.device)[0][:, : self.n_features]
        self.feature_mean.copy_(features.mean(0))
        self.feature_std.copy_(features.std(0).clamp(min=1e-4))
