"""The density decoder for a forecaster that reads a series in patches, as Chronos does.

A few rows say little about frequency when they are pooled. So each row is also read back into its
own points by a linear map, whose power spectrum takes the place of that of H.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.core.arrays import Array
from workbench.core.errors import InputError, MissingPart
from workbench.core.progress import Progress
from workbench.decoders.base import DecoderConfig, Loss, Stored
from workbench.decoders.density import DensityDecoder
from workbench.decoders.spectra import targets
from workbench.kernels.spectra import standardise
from workbench.models.activations.collection import collect_columns
from workbench.models.activations.power import PowerPooling
from workbench.models.hooked import Hooked
from workbench.tasks import TaskSet

_DEPTHS = (0.3, 0.8)
"""Of the layers that it reads, as shares of those that have a row for each patch."""
_TASKS_AT_ONCE = 48
_READ_BACK_PENALTY = 1.0


class PatchDecoder(DensityDecoder):
    """A row of features is, for each layer, the mean of the context's rows, and the last row."""

    input_dropout = 0.5
    most_points = None
    read_back: Tensor
    """[layer, d_model, patch_size]"""
    lengths: Tensor
    """The fewest and the most points that it was trained on."""

    def __init__(self, cfg: DecoderConfig, model: Hooked, name: str) -> None:
        if model.patch_size == 1:
            raise MissingPart("This model has no patches; use the architecture 'density'.")
        super().__init__(cfg, model, name)
        shape = len(self.columns), self.d_model, model.patch_size
        self.register_buffer("read_back", torch.zeros(shape))
        self.register_buffer("lengths", torch.zeros(2))

    def _hooks(self) -> list[str]:
        streams = [
            h for h in self.model.layer_hooks("resid_post") if self.model.rows(h) == "patches"
        ]
        return list(dict.fromkeys(streams[int(depth * len(streams))] for depth in _DEPTHS))

    @torch.no_grad()
    def _rows(self, x: Array, y: Array) -> Array:
        """[task, layer, row, d_model], each of length one: the context's patches, and the last."""
        hooks, parts = [hook for hook, _ in self.columns], []
        n_patches = -(-y.shape[1] // self.model.patch_size)
        for start in range(0, len(y), _TASKS_AT_ONCE):
            own = slice(start, start + _TASKS_AT_ONCE)
            cache = self.model.run_with_cache(x[own], y[own], x[own], names_filter=hooks)[1]
            parts.append(
                torch.stack([cache[hook][:, [*range(n_patches), -1]] for hook in hooks], 1)
            )
        return torch.nn.functional.normalize(torch.cat(parts), dim=-1).half().cpu().numpy()

    def _features(self, x: Array, y: Array, rows: Array) -> Array:
        rows, pooling = rows.astype(np.float32), PowerPooling(x)
        points = (rows[:, :, :-1] @ self.read_back.cpu().numpy()).reshape(*rows.shape[:2], -1)
        pooled = np.concatenate([rows[:, :, :-1].mean(2), rows[:, :, -1]], axis=2)
        powers = [
            pooling(np.ascontiguousarray(own[:, -y.shape[1] :])) for own in points.swapaxes(0, 1)
        ]
        return np.hstack([pooled.reshape(len(y), -1), self._plain_features(x, y), *powers])

    def read(self, x: Array, y: Array) -> Tensor:
        fewest, most = self.lengths.int().tolist()
        steps = np.diff(np.sort(x))
        if not fewest <= y.shape[1] <= most or np.ptp(steps) > 0.2 * steps.mean():
            raise InputError(
                f"Decoder {self.name!r} reads {fewest} to {most} evenly spaced points. "
                "The default decoder reads any."
            )
        if not self.columns:
            return super().read(x, y)
        x, y = np.sort(x), np.take_along_axis(y, x.argsort(), 1)
        return torch.from_numpy(self._features(x, y, self._rows(x, y))).to(self.device)

    def _stored_rows(self, tasks: TaskSet, progress: Progress) -> dict[Any, Array]:
        derived = {
            "patch-rows": lambda batch: self._rows(batch.x, batch.y),
            "patches-targets": targets,
            "window-x": lambda batch: batch.x,
            "window-y": lambda batch: batch.y,
        }
        return collect_columns(self.model, tasks, [], derived, progress=progress)[0]

    def store(self, tasks: TaskSet, progress: Progress) -> Stored:
        if not self.columns:
            return super().store(tasks, progress)
        found = self._stored_rows(tasks, progress)
        x, y = np.array(found["window-x"]), np.array(found["window-y"])
        return Stored(tasks, [self._features(x, y, found["patch-rows"])], found["patches-targets"])

    def _fit_read_back(self, tasks: TaskSet, progress: Progress) -> None:
        from sklearn.linear_model import Ridge  # too slow to import for `discover`

        found, size = self._stored_rows(tasks, progress), self.model.patch_size
        n_whole = found["window-y"].shape[1] // size  # the first patch may be short
        points = standardise(found["window-y"])[:, -n_whole * size :].reshape(-1, size)
        for layer, rows in enumerate(found["patch-rows"].swapaxes(0, 1)):
            whole = rows[:, -n_whole - 1 : -1].reshape(len(points), -1).astype(float)
            ridge = Ridge(_READ_BACK_PENALTY, fit_intercept=False).fit(whole, points)
            self.read_back[layer] = torch.from_numpy(ridge.coef_.T)

    def prepare(
        self, sets: list[TaskSet], steps: int, tune_share: float, progress: Progress
    ) -> Loss:
        if any(tasks.is_ragged or tasks.spacing != "even" for tasks in sets):
            raise InputError("Each set of tasks for this decoder must be even, and of one length.")
        lengths = [tasks.n_context for tasks in sets]
        self.lengths.copy_(torch.tensor([min(lengths), max(lengths)]))
        if self.columns:
            self._fit_read_back(sets[0], progress)
        return super().prepare(sets, steps, tune_share, progress)
