"""Activation patching, and its gradient approximation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.progress import Progress, in_notebook
from workbench.core.tables import of_kind
from workbench.interventions.metrics import Effect, Metric
from workbench.interventions.pairs import Pairs
from workbench.interventions.places import Heads, Positions, Rows, head_mask
from workbench.interventions.runs import TWIN, BaseRuns, Edit, PatchRun, on_twin, pairs_for
from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model
from workbench.models.sites import axis_of_heads, row_axis

RANDOM = "random direction"
Source = Callable[[str, Tensor], Tensor]
"""From a hook and its activation in the base's run, what to put in its place."""


def _donor(run: PatchRun) -> Source:
    return lambda hook, activation: run.donated[hook]


def _scrambled(run: PatchRun) -> Source:
    """The donor's change with a random sign for each pair and channel: as large, and as smooth
    along the rows, but in another direction.
    """

    def source(hook: str, activation: Tensor) -> Tensor:
        shape = list(activation.shape)
        if activation.ndim > 2:
            shape[row_axis(hook)] = 1
        signs = activation.new_tensor(np.random.default_rng(0).choice([-1, 1], shape))
        return run.clean[hook] + signs * run.change(hook)

    return source


def _setter(model: Hooked, hook: str, heads: Heads, rows: Tensor, source: Source) -> Edit:
    def edit(activation: Tensor) -> Tensor:
        chosen = rows & head_mask(model, hook, heads, activation)
        return torch.where(chosen, source(hook, activation), activation)

    return edit


def _row_masks(run: PatchRun, positions: Positions, band: Any) -> dict[str, Tensor]:
    rows = Rows(run.model, run.pairs, positions, band)
    masks = {hook: rows.mask(hook, activation) for hook, activation in run.donated.items()}
    if not any(mask.any() for mask in masks.values()):
        hook = next(iter(masks))
        raise InputError(
            f"No row of {hook} is among those chosen. Its rows are: {run.model.rows(hook)}."
        )
    return masks


def patch(
    model: Model,
    pairs: Pairs,
    site: str = "h",
    layer: int | Sequence[int] | None = None,
    head: Heads = None,
    *,
    metric: Metric = None,
    reverse: bool = False,
    positions: Positions = None,
    band: tuple[Any, Any] | None = None,
    against: str = "donor",
    controls: bool = True,
) -> Effect:
    """How far the donor's activation at one place moves the base's output to the donor's.

    With a `metric` ("mean", "log_std", "nll", or a function of the raw output) the effect is the
    share of the way; without, it is 1 − MSE(patched, donor) / MSE(base, donor) of the mean.
    `reverse` puts the base's activation into the donor's run. `positions` and `band` (in Hz)
    choose rows. With `against="gp"`, the way is that of the exact GP when it is given the donor's
    kernel and noise but keeps the base's data. Several layers or heads are patched together.
    """
    model = as_model(model)
    layers = [layer] if layer is None else np.ravel(layer).tolist()
    hooks = [model.hook_at(site, one) for one in layers]
    if not hooks:
        raise InputError("The list of layers is empty.")
    pairs = pairs_for(model, pairs, reverse)

    def effects(network: Hooked, *sources: Callable[[PatchRun], Source]) -> list[Effect]:
        run = PatchRun(network, pairs, hooks, metric, against)
        masks = _row_masks(run, positions, band)
        return [
            run.effect({h: _setter(network, h, head, masks[h], source(run)) for h in hooks})
            for source in sources
        ]

    if not controls:
        return effects(model, _donor)[0]
    own, scrambled = effects(model, _donor, _scrambled)
    found = {TWIN: on_twin(model, lambda twin: effects(twin, _donor)[0]), RANDOM: scrambled}
    valid = {name: one for name, one in found.items() if one and np.isfinite(one.value)}
    return Effect(own.value, own.low, own.high, valid)


def places_of(model: Hooked, site: str) -> tuple[list[str], Sequence[int | None]]:
    """Each layer's hook, and the heads if the site has them."""
    hooks = model.layer_hooks(site)
    return hooks, model.heads if axis_of_heads(hooks[0]) else [None]


def place_table(kind: str, model: Hooked, site: str, **columns: Any) -> pd.DataFrame:
    """A row for each layer and, where the site has them, each head."""
    hooks, heads = places_of(model, site)
    places = [(layer, head) for layer in range(len(hooks)) for head in heads]
    given = {name: values for name, values in columns.items() if values is not None}
    return of_kind(pd.DataFrame(places, columns=["layer", "head"]).assign(**given), kind)


def patching_map(
    model: Model,
    pairs: Pairs,
    site: str = "z",
    progress: Progress = in_notebook,
    *,
    metric: Metric = None,
    reverse: bool = False,
    positions: Positions = None,
    band: tuple[Any, Any] | None = None,
    against: str = "donor",
    controls: bool = True,
) -> pd.DataFrame:
    """`patch` at each layer and head: columns layer, head, effect, low and high.

    The controls are the columns twin and random.
    """
    model = as_model(model)
    hooks, heads = places_of(model, site)
    pairs = pairs_for(model, pairs, reverse)

    def effects(network: Hooked, make: Callable[[PatchRun], Source], label: str) -> Array:
        """[place, (effect, low, high)]"""
        run = PatchRun(network, pairs, hooks, metric, against)
        masks, source = _row_masks(run, positions, band), make(run)
        runs, found = BaseRuns(network, pairs), []
        for layer, hook in enumerate(hooks):
            edits = [_setter(network, hook, head, masks[hook], source) for head in heads]
            for out in runs.each(hook, layer, edits):
                found.append(run.ruler.gained(out))
                progress(f"patching {site}{label}", len(found), len(hooks) * len(heads))
        return run.ruler.shares(torch.stack(found))

    effect, low, high = effects(model, _donor, "").T
    twin = random = None
    if controls:
        twin = on_twin(model, lambda twin: effects(twin, _donor, " in the twin")[:, 0])
        random = effects(model, _scrambled, " in random directions")[:, 0]
    columns = {"effect": effect, "low": low, "high": high, "twin": twin, "random": random}
    return place_table("patching", model, site, **columns)


def attribution_map(
    model: Model,
    pairs: Pairs,
    site: str = "z",
    *,
    metric: Metric = None,
    reverse: bool = False,
    controls: bool = True,
) -> pd.DataFrame:
    """`patching_map` to first order, from one backward pass: gradient · (donor − base)."""
    model = as_model(model)
    hooks, heads = places_of(model, site)
    pairs = pairs_for(model, pairs, reverse)

    def effects(network: Hooked) -> list[float]:
        run = PatchRun(network, pairs, hooks, metric)
        nudges = {hook: torch.zeros_like(run.donated[hook], requires_grad=True) for hook in hooks}
        edits: Any = {h: lambda act, h=h: act + nudges[h] for h in hooks}
        with torch.enable_grad():
            score = run.ruler.score(run.output(edits))
            gradients = torch.autograd.grad(score, [*nudges.values()], materialize_grads=True)
        found = []
        for hook, gradient in zip(hooks, gradients, strict=True):
            change = gradient * run.change(hook)
            found += [(change * head_mask(network, hook, h, change)).sum().item() for h in heads]
        return found

    effect = effects(model)
    twin = on_twin(model, effects) if controls else None
    return place_table("attribution", model, site, effect=effect, twin=twin)
