"""A map of Chronos-2's heads as a user of its package would write it, beside ours."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench import interventions
from workbench.benchmarks import Measurement, Settings, measured
from workbench.benchmarks.resources import in_fresh_process
from workbench.core.arrays import Array
from workbench.interventions.pairs import Pairs

CHRONOS_2 = "chronos:amazon/chronos-2"
_N_TOP = 10
_RUN = """
import time
from workbench.benchmarks import plain_chronos
from workbench.models.registry import load
model, pairs = load({name!r}), plain_chronos.motif_pairs({n_pairs})
model.predict(pairs.x, pairs.base, pairs.x_query)
start = time.perf_counter()
effects = plain_chronos.MAPS[{method!r}](model, pairs)
result = {{"seconds": time.perf_counter() - start, "effects": effects.tolist()}}
"""


def motif_pairs(n_pairs: int) -> Pairs:
    return interventions.make_pairs(None, n_pairs, 256, seed=1, vary="period", n_query=16)


@torch.no_grad()
def plain_map(network: Any, base: Array, donor: Array, n_steps: int) -> Array:
    """[layer · head]: torch's hooks on the package's own network, and a pass for each head."""
    projections = [block.layer[0].self_attention.o for block in network.encoder.block]
    median, width = network.chronos_config.quantiles.index(0.5), network.config.d_kv
    n_patches = -(-n_steps // network.chronos_config.output_patch_size)

    def forecast(y: Array, hooks: dict[Any, Callable[..., Any]]) -> Tensor:
        z = torch.tensor((y - y.mean(1, keepdims=True)) / y.std(1, keepdims=True)).float()
        with ExitStack() as undo:
            for module, hook in hooks.items():
                undo.enter_context(module.register_forward_pre_hook(hook))
            out = network(context=z.to(network.device), num_output_patches=n_patches)
        return out.quantile_preds[:, median, :n_steps]

    def patched(head: int, module: Any, inputs: tuple[Tensor]) -> Tensor:
        z, own = inputs[0].clone(), slice(head * width, (head + 1) * width)
        z[..., own] = donated[module][..., own]
        return z

    donated: dict[Any, Tensor] = {}
    keep = dict.fromkeys(projections, lambda module, inputs: donated.update({module: inputs[0]}))
    start = forecast(base, {})
    gap = forecast(donor, keep) - start
    moves = [
        forecast(base, {projection: partial(patched, head)}) - start
        for projection in projections
        for head in range(network.config.num_heads)
    ]
    return np.array([((move * gap).sum() / gap.square().sum()).item() for move in moves])


def _effects(analysis: Callable[..., Any], model: Any, pairs: Pairs, **options: Any) -> Array:
    return analysis(model, pairs, controls=False, **options)["effect"].to_numpy()


MAPS: dict[str, Callable[[Any, Pairs], Array]] = {
    "plain hooks": lambda m, p: plain_map(m.module, p.base, p.donor, p.queries.shape[1]),
    "exact": partial(_effects, interventions.patching_map),
    "screened": partial(_effects, interventions.attribution_map, n_checked=12),
}


def _top(effects: Any) -> set[int]:
    return set(np.argsort(-np.abs(effects))[:_N_TOP].tolist())


def speed(settings: Settings) -> Iterator[Measurement]:
    """Each method has a process of its own, with the default threads."""
    sizes = {"name": CHRONOS_2, "n_pairs": settings.size(8, 1)}
    methods = list(MAPS)[-settings.size(3, 1) :]
    runs: Any = {name: in_fresh_process(_RUN.format(method=name, **sizes)) for name in methods}
    for name, run in runs.items():
        yield measured(f"{name}: time", run["seconds"], "s")
        yield measured(f"{name}: peak memory", run["peak_bytes"] / 1e9, "GB", at_most=4)
        if (plain := runs.get("plain hooks", run)) is not run:
            least = {"exact": 2, "screened": 20}[name]
            yield measured(f"{name}: speed-up", plain["seconds"] / run["seconds"], "×", least)
            found = len(_top(run["effects"]) & _top(plain["effects"]))
            yield measured(f"{name}: of the ten strongest heads", found, at_least=9)
            miss = np.abs(np.subtract(run["effects"], plain["effects"])).max()
            yield measured(f"{name}: largest difference of an effect", miss)
