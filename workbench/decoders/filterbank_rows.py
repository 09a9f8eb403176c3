"""What a filter bank reads of each realisation: some rows of H, beside as many rows of V."""

from typing import Literal

import numpy as np
import torch

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.memory import POINTS_IN_CACHE
from workbench.decoders.streams import StreamReader
from workbench.kernels.spectra import standardise
from workbench.models.pfn.model import HookedPFN

N_ROWS = 48
"""Eight for each cycle at the top of the paper's band, and a quarter of the cost of all 200."""
_PLACES = (np.arange(N_ROWS) + 0.5) / N_ROWS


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
