"""What a spectral decoder reads at each frequency: the PFN's stream, or a periodogram."""

import math

import numpy as np
import torch
from torch import Tensor

from workbench.core.arrays import Array
from workbench.kernels import bank
from workbench.kernels.spectra import periodogram, standardise
from workbench.models.activations.power import N_TAPERS, PowerPooling
from workbench.models.domain import DEFAULT_DOMAIN
from workbench.models.pfn.crowding import is_crowded
from workbench.models.pfn.model import HookedPFN
from workbench.models.pfn.spectral_fast import frequency_streams, has_fast_path

_POINTS_AT_ONCE = 4800  # more than other passes take, since this one has no queries
_LAYERS_READ = 3
_OFFSETS_HZ = (-0.05, 0.0, 0.05)
_ABOVE_BAND_HZ = np.arange(20, 48, 0.5)


def layers_read(n_layers: int) -> list[int]:
    """The last layer, and two others spread before it."""
    ends = range(1, _LAYERS_READ + 1)
    return sorted({math.ceil(n_layers * end / _LAYERS_READ) - 1 for end in ends})


class StreamReader:
    """The frequency stream after each of `layers_read`."""

    def __init__(self, model: HookedPFN) -> None:
        self.model = model
        self.layers = layers_read(model.n_layers)
        self.hooks = [model.hook_at("spectrum", layer) for layer in self.layers]
        self.width = len(self.layers) * model.cfg.d_spectrum
        self.column = "spectrum-" + "-".join(map(str, self.layers))

    @torch.no_grad()
    def __call__(self, x: Array, y: Array) -> Tensor:
        """Windows [rows, points] to [rows, n_frequencies, width]."""
        step = max(_POINTS_AT_ONCE // y.shape[1], 1)
        chunks = [slice(start, start + step) for start in range(0, len(y), step)]
        with self.model.lock:
            is_plain = has_fast_path(self.model) and not self.model.is_edited
            read = self._quickly if is_plain else self._through_hooks
            return torch.cat([read(x[rows], y[rows]) for rows in chunks])

    def _through_hooks(self, x: Array, y: Array) -> Tensor:
        x_query = x if self.model.is_forecaster else x[:, :1]
        _, cache = self.model.run_with_cache(x, y, x_query, names_filter=self.hooks)
        return torch.cat([cache[hook] for hook in self.hooks], dim=2)

    def _quickly(self, x: Array, y: Array) -> Tensor:
        grids = x[:1] if (x == x[0]).all() else x
        if is_crowded(grids, self.model.domain or DEFAULT_DOMAIN):
            return self._through_hooks(x, y)
        streams = frequency_streams(self.model, grids, standardise(y))
        read = np.concatenate([streams[layer] for layer in self.layers])
        return torch.from_numpy(read).permute(1, 2, 0)


class PeriodogramReader:
    """The control: plain and tapered periodograms about each row, and facts about the window."""

    column = "spectrum-periodogram"
    width = 2 * (1 + N_TAPERS) * len(_OFFSETS_HZ) + 4

    def __init__(self, model: HookedPFN) -> None:
        self.model = model
        self.frequencies = np.abs(model.frequencies[:, None] + _OFFSETS_HZ).ravel()
        self.nearest_bins = np.abs(self.frequencies[:, None] - bank.FREQUENCIES).argmin(1)

    def __call__(self, x: Array, y: Array) -> Tensor:
        """Windows [rows, points] to [rows, n_frequencies, width]."""
        z = standardise(y)
        plain = 50 * periodogram(x, y, self.frequencies)[:, None]
        tapered = PowerPooling(x)(z).reshape(len(y), N_TAPERS, -1)[..., self.nearest_bins]
        power = np.concatenate([plain, tapered], axis=1).transpose(0, 2, 1)
        power = power.reshape(len(y), len(self.model.frequencies), -1)
        facts = np.repeat(self._facts(x, z)[:, None], power.shape[1], axis=1)
        return _on(self.model, np.concatenate([np.sqrt(power), np.log(power + 1e-6), facts], 2))

    def _facts(self, x: Array, z: Array) -> Array:
        """The size, the unevenness, and two measures of the noise."""
        order = x.argsort(1)
        steps = np.diff(np.take_along_axis(x, order, 1))
        bends = np.diff(np.take_along_axis(z, order, 1), n=2)
        logged = [
            np.full(len(z), z.shape[1]),
            np.median(bends**2, axis=1),
            periodogram(x, z, _ABOVE_BAND_HZ).mean(1),
        ]
        unevenness = steps.std(1) / np.maximum(steps.mean(1), 1e-12)
        return np.column_stack([*np.log(np.add(logged, 1e-9)), unevenness.clip(0, 1.5)])


def _on(model: HookedPFN, values: Array) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device=model.device)
