"""Activation patching, its gradient approximation, and head ablation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model
from workbench.models.sites import axis_of_heads
from workbench.priors import TaskSet
from workbench.support.arrays import Array, as_finite
from workbench.support.errors import InputError, MissingPart, unknown
from workbench.support.memory import require_memory
from workbench.support.progress import Progress, silent
from workbench.support.statistics import bootstrap, mean_interval

Edit = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Pairs:
    """Base and donor tasks on one grid, whose points are also the queries: [pairs, points]."""

    x: Array
    base: Array
    donor: Array
    donor_labels: dict[str, Array]

    def __post_init__(self) -> None:
        for name in ("x", "base", "donor"):
            object.__setattr__(self, name, as_finite(getattr(self, name), name))
        if self.base.shape != self.donor.shape:
            raise InputError(
                f"base is {list(self.base.shape)}, but donor is {list(self.donor.shape)}."
            )


@dataclass(frozen=True)
class Effect:
    """1 − MSE(patched, donor) / MSE(base, donor), with a 95% interval over the pairs."""

    value: float
    low: float
    high: float


def make_pairs(
    task: str = "frequency", n_pairs: int = 64, n_context: int = 100, seed: int = 0
) -> Pairs:
    tasks = TaskSet.parse({"prior": task, "n_context": n_context, "seed": seed})
    if n_pairs < 1:
        raise InputError(f"n_pairs must be 1 or more, not {n_pairs}.")
    require_memory(64 * n_pairs * n_context, f"{n_pairs:,} pairs", "Use fewer.")
    batch = tasks.batch(0, 2 * n_pairs)
    labels = {name: values[1::2] for name, values in batch.params.items()}
    return Pairs(batch.x[::2], batch.y[::2], batch.y[1::2], labels)


def run_edited(model: Hooked, x: Array, y: Array, edits: dict[str, Edit]) -> Any:
    """The output at the context's points, with the activation at each hook replaced."""

    def as_hook(edit: Edit) -> Any:
        return lambda activation, hook: edit(activation)

    with model.hooks([(name, as_hook(edit)) for name, edit in edits.items()]):
        return model(x, y, x)


def squared_gap(first: Tensor, second: Tensor) -> Tensor:
    """[pairs]: the mean squared difference."""
    return (first - second).square().reshape(len(first), -1).mean(1)


class PatchRun:
    """The two clean runs of a set of pairs, kept so that each patch costs one forward pass."""

    def __init__(self, model: Hooked, pairs: Pairs, hooks: Sequence[str]) -> None:
        if not isinstance(pairs, Pairs):
            raise InputError(f"pairs must come from make_pairs or Pairs, not be {pairs!r:.40}.")
        self.model, self.pairs = model, pairs
        self.donated: dict[str, Tensor] = {}
        keep = {name: lambda act, name=name: self.donated.setdefault(name, act) for name in hooks}
        with torch.no_grad():
            self.donor_out = self._readout(pairs.donor, keep)  # type: ignore[arg-type]
            self.gap = self.remaining_gap({})
        for hook in set(hooks) - set(self.donated):
            raise MissingPart(f"{hook} does not run in this model's pass.")
        if not self.gap.isfinite().all():
            raise InputError("The model's output contains NaN or infinity.")
        if not self.gap.any():
            raise InputError("Base and donor give the same output, so there is no effect to find.")

    def _readout(self, y: Array, edits: dict[str, Edit]) -> Tensor:
        return self.model.output_readout(run_edited(self.model, self.pairs.x, y, edits))

    def remaining_gap(self, edits: dict[str, Edit]) -> Tensor:
        return squared_gap(self._readout(self.pairs.base, edits), self.donor_out)

    @torch.no_grad()
    def effect(self, edits: dict[str, Edit]) -> Effect:
        gaps = (gap.cpu().numpy() for gap in (self.remaining_gap(edits), self.gap))
        return Effect(*bootstrap(lambda after, before: 1 - after / before, *gaps))


def _setter(model: Hooked, hook: str, head: int | None, source: Edit) -> Edit:
    """Overwrite an activation, or one head of it, with `source(activation)`."""
    if head is None:
        return source
    axis = model.head_axis(hook, head)
    return lambda act: act.select_scatter(source(act).select(axis, head), axis, head)


def _patch(run: PatchRun, hook: str, head: int | None) -> Effect:
    return run.effect({hook: _setter(run.model, hook, head, lambda _: run.donated[hook])})


def patch(
    model: Model, pairs: Pairs, site: str = "h", layer: int | None = None, head: int | None = None
) -> Effect:
    """How far the donor's activation at one place moves the base's output to the donor's."""
    model = as_model(model)
    hook = model.hook_at(site, layer)
    return _patch(PatchRun(model, pairs, [hook]), hook, head)


def _over_places(
    model: Hooked,
    site: str,
    measure: Callable[[str, int | None], dict[str, float]],
    progress: Progress = silent,
) -> pd.DataFrame:
    """A row for each layer and, where the site has them, each head."""
    hooks = model.layer_hooks(site)
    heads = model.heads if axis_of_heads(hooks[0]) else [None]
    places = list(product(enumerate(hooks), heads))
    rows = []
    for (layer, hook), head in places:
        rows.append({"layer": layer, "head": head, **measure(hook, head)})
        progress(f"intervening on {site}", len(rows), len(places))
    return pd.DataFrame(rows)


def patching_map(
    model: Model, pairs: Pairs, site: str = "z", progress: Progress = silent
) -> pd.DataFrame:
    """Columns layer, head, effect, low and high."""
    model = as_model(model)
    run = PatchRun(model, pairs, model.layer_hooks(site))

    def measure(hook: str, head: int | None) -> dict[str, float]:
        effect = _patch(run, hook, head)
        return {"effect": effect.value, "low": effect.low, "high": effect.high}

    return _over_places(model, site, measure, progress)


def attribution_map(model: Model, pairs: Pairs, site: str = "z") -> pd.DataFrame:
    """`patching_map` to first order, from one backward pass: gradient · (donor − base)."""
    model = as_model(model)
    hooks = model.layer_hooks(site)
    run = PatchRun(model, pairs, hooks)
    seen: dict[str, Tensor] = {}
    nudges = {hook: torch.zeros_like(run.donated[hook], requires_grad=True) for hook in hooks}
    edits = {h: lambda act, h=h: seen.setdefault(h, act) + nudges[h] for h in hooks}
    with torch.enable_grad():
        effect = 1 - run.remaining_gap(edits).mean() / run.gap.mean()  # type: ignore[arg-type]
        gradients = torch.autograd.grad(effect, [*nudges.values()], materialize_grads=True)
    gradient_at = dict(zip(hooks, gradients, strict=True))

    def measure(hook: str, head: int | None) -> dict[str, float]:
        # A masked score is −∞ in both runs, which is no change.
        change = gradient_at[hook] * (run.donated[hook] - seen[hook].detach()).nan_to_num(0)
        part = change if head is None else change.select(model.head_axis(hook, head), head)
        return {"effect": part.sum().item()}

    return _over_places(model, site, measure)


@torch.no_grad()
def ablation_map(
    model: Model, pairs: Pairs, kind: str = "mean", progress: Progress = silent
) -> pd.DataFrame:
    """The rise in MSE on the (standardised) base tasks when a head's output is replaced.

    `kind` is "zero", or "mean" for its mean over tasks at each position.
    """
    sources: dict[str, Edit] = {"mean": lambda z: z.mean(0).expand_as(z), "zero": torch.zeros_like}
    if kind not in sources:
        raise unknown("ablation", kind, sources)
    model = as_model(model)
    model.layer_hooks("z")
    model.require_interpolation("ablation_map")

    def error(edits: dict[str, Edit]) -> Array:
        out = run_edited(model, pairs.x, pairs.base, edits)
        mean = model.moments(out, pairs.base)[0].cpu().numpy()
        if mean.shape != pairs.base.shape:
            raise MissingPart("This model has no prediction for each query.")
        return ((mean - pairs.base) ** 2).mean(1) / pairs.base.var(1).clip(min=1e-300)

    clean = error({})

    def measure(hook: str, head: int | None) -> dict[str, float]:
        rise = np.subtract(error({hook: _setter(model, hook, head, sources[kind])}), clean)
        return dict(zip(("mse_rise", "low", "high"), mean_interval(rise), strict=True))

    return _over_places(model, "z", measure, progress)
