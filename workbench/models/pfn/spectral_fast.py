"""The frequency stream of a spectral model, computed quickly on a CPU when nothing is hooked.

The arithmetic and the weights are those of `spectral.py`, but there are no queries and no hook
points, and x must not be crowded. It is in NumPy, whose calls cost a fraction of torch's on arrays
this small: for one series, the model's own pass takes twice as long. Channels come first, as in
[channel, batch, row], so that every elementwise step runs over long stretches of memory, and one
matrix product serves all the tasks on a grid.
"""

from functools import cache, reduce
from typing import Any

import numpy as np
import torch
from torch import nn

from workbench.core.arrays import Array
from workbench.models.pfn.backbones import MLP
from workbench.models.pfn.model import HookedPFN
from workbench.models.pfn.spectral import (
    LOG_POWER_SCALE,
    POWER_FLOOR,
    CompareRows,
    SpectralAttention,
    harmonic_links,
)

_POINTS_IN_A_PIECE = 2048
_LARGEST_EXPONENT = 80
"""exp of this is still finite in single precision."""


def has_fast_path(model: HookedPFN) -> bool:
    cfg, weight = model.cfg, model.head.linear.weight
    parts = (cfg.attention, cfg.gains, cfg.backbone, cfg.mlp)
    is_usual = parts == ("spectral", "inferred", "transformer", "gated")
    return is_usual and weight.is_cpu and weight.dtype == torch.float32


def _held(layer: nn.Module, name: str) -> Any:
    """A view of a parameter, read afresh so that it follows any change to the weights."""
    parameter = layer._parameters[name]
    return None if parameter is None else parameter.numpy()


def _linear(layer: nn.Module, rows: Array) -> Array:
    product = np.dot(_held(layer, "weight"), rows.reshape(len(rows), -1))
    if (bias := _held(layer, "bias")) is not None:
        product += bias[:, None]
    return product.reshape(-1, *rows.shape[1:])


@cache
def _averaging(count: int) -> Array:
    """A product with this is a mean, and is quicker than `mean`."""
    return np.full(count, 1 / count, np.float32)


def _mean_row(rows: Array) -> Array:
    return (rows @ _averaging(rows.shape[2]))[..., None]


def _norm(layer: nn.LayerNorm, rows: Array) -> Array:
    averaging, flat = _averaging(len(rows)), rows.reshape(len(rows), -1)
    centred = flat - np.dot(averaging, flat)
    centred /= np.sqrt(np.dot(averaging, centred * centred) + layer.eps)
    centred *= _held(layer, "weight")[:, None]
    centred += _held(layer, "bias")[:, None]
    return centred.reshape(rows.shape)


def _gated(gate: Array, up: Array) -> Array:
    """silu(gate)·up. It overwrites both."""
    up *= gate
    np.negative(gate, out=gate)
    with np.errstate(over="ignore"):  # an infinite divisor rightly gives zero
        np.exp(gate, out=gate)
    gate += 1
    up /= gate
    return up


def _softplus(logits: Array) -> Array:
    return np.maximum(np.log(np.exp(np.minimum(logits, _LARGEST_EXPONENT)) + 1), logits)


def _through(signals: Array, matrices: Array) -> Array:
    """[head, batch, a] times [grid, a, b], where there is one grid or one for each task."""
    if len(matrices) == 1:
        product = signals.reshape(-1, signals.shape[2]) @ matrices[0]
        return product.reshape(*signals.shape[:2], -1)
    return np.ascontiguousarray((signals.swapaxes(0, 1) @ matrices).swapaxes(0, 1))


def _read(attn: SpectralAttention, cos: Array, sin: Array, total_power: Array) -> Array:
    power = cos * cos + sin * sin + POWER_FLOOR
    size = np.sqrt(power)
    cos, sin = cos / size, sin / size
    previous_head = np.arange(len(cos)) - 1
    agreement = cos * cos[previous_head] + sin * sin[previous_head]
    log_power = LOG_POWER_SCALE * np.log(power) + 1
    read = _linear(attn.read, np.concatenate([size, log_power, agreement]))
    read += _linear(attn.read_total, LOG_POWER_SCALE * np.log(total_power + POWER_FLOOR))
    return read


@cache
def _links_by_ratio(frequencies: tuple[float, ...]) -> Array:
    """[ratio, from row, to row]. One copy serves every layer, and so stays in the CPU's cache."""
    links = harmonic_links(frequencies).numpy().reshape(len(frequencies), -1, len(frequencies))
    return links.transpose(1, 2, 0).copy()


def _compare(compare: CompareRows, rows: Array) -> Array:
    normed = _norm(compare.ln, rows)
    width, reach = len(rows), compare.reach
    local = compare.local
    seen = np.zeros((local.in_features, *rows.shape[1:]), np.float32)
    seen[:width, :, reach:] = normed[..., :-reach]
    seen[width : 2 * width] = normed
    seen[2 * width : 3 * width, :, :-reach] = normed[..., reach:]
    if compare.to_harmonics is not None:
        n_rows = rows.shape[2]
        sent = _linear(compare.to_harmonics, normed).reshape(-1, n_rows)
        links = _links_by_ratio(compare.frequencies)
        np.matmul(sent, links, out=seen[3 * width :].reshape(len(links), -1, n_rows))
    hidden = _linear(local, seen)
    hidden += _linear(compare.overall, _mean_row(normed))
    half = len(hidden) // 2
    return _linear(compare.down, _gated(hidden[:half], hidden[half:]))


def _mlp(mlp: MLP, normed: Array) -> Array:
    assert mlp.gate is not None
    return _linear(mlp.down, _gated(_linear(mlp.gate, normed), _linear(mlp.up, normed)))


class _Piece:
    """Some of the points: few enough that their stream stays in the CPU's cache."""

    def __init__(self, model: HookedPFN, x: Array, z: Array) -> None:
        places, values = (torch.from_numpy(given[..., None].astype("f4")) for given in (x, z))
        self.waves = model.x_encoder(places).numpy()
        self.resid = model.y_encoder(model.head.encode(values)).numpy().transpose(2, 0, 1).copy()

    def analyse(self, attn: SpectralAttention) -> Array:
        """Sums over its points, for each head: of v·cos, of v·sin, and last of v²."""
        v = _linear(attn.value, self.resid)
        return np.concatenate([_through(v, self.waves), np.vecdot(v, v)[..., None]], axis=2)

    def update(self, block: Any, filtered: Array, summary: Array) -> None:
        self.resid += _linear(block.attn.out, _through(filtered, self.waves.swapaxes(1, 2)))
        self.resid += summary
        self.resid += _mlp(block.mlp, _norm(block.ln2, self.resid))


@torch.no_grad()
def frequency_streams(model: HookedPFN, x: Array, z: Array) -> list[Array]:
    """Each layer's `hook_spectrum`, as [d_spectrum, batch, n_frequencies].

    z is standardised y, [batch, points]; x is [1, points] or [batch, points].
    """
    assert model.spectrum_encoder is not None
    n_points = z.shape[1]
    cuts = [slice(at, at + _POINTS_IN_A_PIECE) for at in range(0, n_points, _POINTS_IN_A_PIECE)]
    pieces = [_Piece(model, x[:, cut], z[:, cut]) for cut in cuts]
    rows = model.spectrum_encoder(*z.shape, None).rows.numpy().transpose(2, 0, 1).copy()
    n_rows = rows.shape[2]
    streams = []
    block: Any
    for block in model.blocks:
        attn = block.attn
        sums = reduce(np.add, (piece.analyse(attn) for piece in pieces))
        cos, sin = sums[..., :n_rows] * (2 / n_points), sums[..., n_rows:-1] * (2 / n_points)
        rows = rows + _read(attn, cos, sin, sums[..., -1:] / n_points)
        rows += _compare(attn.compare, rows)
        streams.append(rows)
        if block.is_last:
            break
        normed = _norm(attn.ln, rows)
        gains = _softplus(_linear(attn.gain, normed))
        filtered = np.concatenate([cos * gains, sin * gains], axis=2)
        summary = _linear(attn.summary, _mean_row(normed))
        for piece in pieces:
            piece.update(block, filtered, summary)
    return streams
