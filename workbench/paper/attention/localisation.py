"""Does attention fall with distance, and does it follow the slides' theorem?"""

import numpy as np
import pandas as pd
import torch
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import spearmanr

from workbench.core.arrays import Array, as_points
from workbench.core.errors import InputError
from workbench.core.statistics import SMALLEST_DIVISOR
from workbench.models.hooked import Hooked
from workbench.models.pfn.model import HookedPFN
from workbench.tasks import Batch

_QUANTILES = (0, 0.01, 0.03, 0.06, 0.1, 0.2, 0.3, 0.45, 0.6, 0.75, 0.9, 1)
"""The edges of the bands of distance: narrow near the query, where the weight changes fastest."""


@torch.no_grad()
def _patterns(model: Hooked, batch: Batch, layer: int) -> Array:
    """[batch, head, n_query, n_context]: the weights' sizes, in rows that sum to one."""
    model.require_interpolation("attention by distance")
    hook = model.hook_at("pattern", layer)
    cache = model.run_with_cache(batch.x, batch.y, batch.x_query, names_filter=hook)[1]
    pattern = model.query_attention(hook, cache[hook], batch.y.shape[1], batch.y_query.shape[1])
    weights = pattern.abs().cpu().double().numpy()  # spectral attention's have a sign
    return weights / weights.sum(-1, keepdims=True).clip(SMALLEST_DIVISOR)


def attention_by_distance(model: Hooked, batch: Batch) -> pd.DataFrame:
    """For each layer and band of distance, the mean weight over heads; uniform attention is 1.

    `correlation` is the layer's: Spearman's, of that weight with distance over all pairs.
    """
    pairs = zip(batch.x_query, batch.x, strict=True)
    distance = np.stack([cdist(as_points(a), as_points(b)) for a, b in pairs]).ravel()
    band = pd.qcut(distance, _QUANTILES, labels=False, duplicates="drop")
    tables = []
    for layer in model.layers:
        weight = batch.y.shape[1] * _patterns(model, batch, layer).mean(1).ravel()
        means = pd.DataFrame({"distance": distance, "weight": weight}).groupby(band).mean()
        tables.append(means.assign(layer=layer, correlation=spearmanr(distance, weight)[0]))
    return pd.concat(tables, ignore_index=True)


def theorem_applies(model: HookedPFN) -> bool:
    cfg = model.cfg
    return (cfg.attention, cfg.x_encoder, cfg.weighting) == ("strict", "linear", "softmax")


def theorem_errors(model: HookedPFN, batch: Batch, layer: int = 0) -> pd.DataFrame:
    """The total variation between each head's attention and three formulas for it.

    With a linear φx, q = Ax + a and k = Bx + b. The slides' formula is exp(−‖x* − xᵢ‖²_M / 2) for
    M = sym(AᵀB)/√d. If A = B and a = b, it is exact but for the factor exp(‖kᵢ‖² / 2√d), since
    q·k = (‖q‖² + ‖k‖² − ‖q − k‖²) / 2. Training unties A from B, which adds x*ᵀ skew(AᵀB) xᵢ.
    """
    cfg = model.cfg
    if not theorem_applies(model):
        raise InputError("The theorem is about strict softmax attention with a linear x_encoder.")
    weights = {name: value.cpu().double().numpy() for name, value in model.state_dict().items()}
    projection = f"blocks.{layer}.attn"
    embed = weights["x_encoder.linear.weight"]
    to_q, to_k = (
        (weights[f"{projection}.{name}.weight"] @ embed).reshape(cfg.n_heads, -1, cfg.n_inputs)
        for name in ("query", "key")
    )
    root = np.sqrt(to_q.shape[1])
    product = to_q.mT @ to_k / root  # [head, n_inputs, n_inputs]
    metric = (product + product.mT) / 2
    offset = weights[f"{projection}.query.bias"].reshape(cfg.n_heads, 1, -1) @ to_k / root
    x, x_query = (v.reshape(len(v), 1, -1, cfg.n_inputs) for v in (batch.x, batch.x_query))
    lag = x_query[..., None, :] - x[:, :, None]  # [task, 1, n_query, n_context, n_inputs]
    mahalanobis = -0.5 * ((lag @ metric[:, None]) * lag).sum(-1)
    key_norm = (0.5 * ((x @ metric) * x).sum(-1) + (offset * x).sum(-1))[:, :, None]
    untied = x_query @ (product - metric) @ x.mT
    formulas = {
        "uniform attention": np.zeros_like(mahalanobis),
        "the slides' formula": mahalanobis,
        "with the key's norm": mahalanobis + key_norm,
        "with the untied part too": mahalanobis + key_norm + untied,
    }
    actual = _patterns(model, batch, layer)
    errors = [np.abs(softmax(v, axis=-1) - actual).sum(-1).mean() / 2 for v in formulas.values()]
    return pd.DataFrame({"formula": list(formulas), "error": errors})
