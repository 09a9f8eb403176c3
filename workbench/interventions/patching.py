"""Activation patching (Meng et al. 2022), and its estimate, attribution patching (Nanda 2023)."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from workbench.core.arrays import Array
from workbench.core.errors import InputError, Setting
from workbench.core.progress import Progress, in_notebook
from workbench.core.tables import of_kind
from workbench.core.threads import one_thread
from workbench.interventions.metrics import Effect, Metric, measuring
from workbench.interventions.pairs import Pairs
from workbench.interventions.places import Heads, Positions, RowChoice, head_mask, named_heads
from workbench.interventions.runs import BaseRuns, Edit, Notes, PatchRun, on_twin, pairs_for
from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model
from workbench.models.sites import axis_of_heads, row_axis
from workbench.models.twins import TWIN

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
        return run.original[hook] + signs * run.change(hook)

    return source


def _setter(model: Hooked, hook: str, heads: Heads, rows: Tensor, source: Source) -> Edit:
    def edit(activation: Tensor) -> Tensor:
        chosen = rows & head_mask(model, hook, heads, activation)
        return torch.where(chosen, source(hook, activation), activation)

    return edit


def _row_masks(run: PatchRun, positions: Positions, band: Any) -> dict[str, Tensor]:
    rows = RowChoice(run.model, run.pairs, positions, band)
    masks = {hook: rows.mask(hook, activation) for hook, activation in run.donated.items()}
    if not any(mask.any() for mask in masks.values()):
        hook = next(iter(masks))
        raise InputError(
            f"No row of {hook} is among those chosen. Its rows are: {run.model.rows(hook)}."
        )
    return masks


def _chosen_heads(
    model: Hooked, site: str, layer: Any, head: Heads, names: Sequence[str] | None
) -> dict[str, Heads]:
    """By hook."""
    if names is not None:
        if layer is not None or head is not None:
            raise InputError("Give ", Setting("heads"), ", or a layer and a head, but not both.")
        site = "z" if site == "h" else site  # H has no heads, and is the default
        return {model.hook_at(site, at): own for at, own in named_heads(model, names).items()}
    if not (layers := [layer] if layer is None else np.ravel(layer).tolist()):
        raise InputError("The list of layers is empty.")
    return {model.hook_at(site, one): head for one in layers}


@one_thread()
def patch(
    model: Model,
    pairs: Pairs,
    site: str = "h",
    layer: int | Sequence[int] | None = None,
    head: Heads = None,
    *,
    heads: Sequence[str] | None = None,
    metric: Metric = None,
    reverse: bool = False,
    positions: Positions = None,
    band: tuple[Any, Any] | None = None,
    against: str = "donor",
    score: str = "effect",
    controls: bool = True,
) -> Effect:
    """How far the donor's activation at one place moves the base's output to the donor's.

    It is the normalised effect on `metric`: "mean", "log_std", "nll" or a function of the raw
    output, and by default the pairs' usual one. `score="gap_closed"` gives
    1 − MSE(patched, donor) / MSE(base, donor) instead. `reverse` puts the base's activation into
    the donor's run. `positions` and `band` (in Hz) choose rows. With `against="gp"`, 1 is the
    change of the exact GP when it is given the donor's kernel and noise but keeps the base's data.
    `heads` names any set, such as ["L2H2", "L6H1"]. Lists in `layer` and `head` take each of those
    heads in each of those layers.
    """
    model = as_model(model)
    hooks = _chosen_heads(model, site, layer, head, heads)
    pairs = pairs_for(model, pairs, reverse)

    def effects(network: Hooked, *sources: Callable[[PatchRun], Source]) -> list[Effect]:
        run = PatchRun(network, pairs, [*hooks], metric, against, score)
        masks = _row_masks(run, positions, band)
        return [
            run.effect({h: _setter(network, h, hooks[h], masks[h], source(run)) for h in hooks})
            for source in sources
        ]

    if not controls:
        return effects(model, _donor)[0]
    own, scrambled = effects(model, _donor, _scrambled)
    twin, notes = on_twin(model, lambda twin: effects(twin, _donor)[0])
    found = {TWIN: twin, RANDOM: scrambled}
    valid = {name: one for name, one in found.items() if one and np.isfinite(one.value)}
    return replace(own, controls=valid, notes=notes)


def places_of(model: Hooked, site: str) -> tuple[list[str], Sequence[int | None]]:
    """Each layer's hook, and the heads if the site has them."""
    hooks = model.layer_hooks(site)
    return hooks, model.heads if axis_of_heads(hooks[0]) else [None]


def place_table(
    model: Hooked, site: str, kind: str, measure: str, notes: Notes, **columns: Any
) -> pd.DataFrame:
    """A row for each layer and, where the site has them, each head."""
    hooks, heads = places_of(model, site)
    places = [(layer, head) for layer in range(len(hooks)) for head in heads]
    given = {name: values for name, values in columns.items() if values is not None}
    table = pd.DataFrame(places, columns=["layer", "head"]).assign(**given)
    return measuring(of_kind(table, kind, notes), measure)


@one_thread()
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
    score: str = "effect",
    controls: bool = True,
) -> pd.DataFrame:
    """`patch` at each layer and head: columns layer, head, effect, low and high.

    The controls are the columns twin and random.
    """
    model = as_model(model)
    hooks, heads = places_of(model, site)
    pairs = pairs_for(model, pairs, reverse)

    def run_of(network: Hooked) -> PatchRun:
        return PatchRun(network, pairs, hooks, metric, against, score)

    def effects(run: PatchRun, make: Callable[[PatchRun], Source], label: str) -> Array:
        """[(effect, low, high), place]"""
        masks, source = _row_masks(run, positions, band), make(run)
        runs, found = BaseRuns(run.model, pairs, run.original), []
        for layer, hook in enumerate(hooks):
            edits = [_setter(run.model, hook, head, masks[hook], source) for head in heads]
            for out in runs.each(hook, layer, edits):
                found.append(run.metric.by_pair(out))
                progress(f"patching {site}{label}", len(found), len(hooks) * len(heads))
        return run.metric.intervals(torch.stack(found)).T

    def in_twin(twin: Hooked) -> Array:
        return effects(run_of(twin), _donor, " in the twin")[0]

    run = run_of(model)
    effect, low, high = effects(run, _donor, "")
    twin, notes = on_twin(model, in_twin, controls)
    random = effects(run, _scrambled, " in random directions")[0] if controls else None
    columns = {"effect": effect, "low": low, "high": high, "twin": twin, "random": random}
    return place_table(model, site, "patching", run.metric.measure, notes, **columns)


@one_thread()
def attribution_map(
    model: Model,
    pairs: Pairs,
    site: str = "z",
    *,
    metric: Metric = None,
    reverse: bool = False,
    n_checked: int = 0,
    controls: bool = True,
) -> pd.DataFrame:
    """`patching_map` to first order, from one backward pass: gradient · (donor − base).

    The `n_checked` largest estimates are then patched exactly, as the column is_exact says. That
    screens a large model in a fraction of the time. The twin's effects are always estimates.
    """
    if n_checked < 0:
        raise InputError(Setting("n_checked", n_checked), " must be zero or more.")
    model = as_model(model)
    hooks, heads = places_of(model, site)
    pairs = pairs_for(model, pairs, reverse)

    def estimates(run: PatchRun) -> Array:
        """[layer, head]"""
        changes = [s * run.change(h) for h, s in zip(hooks, run.slopes(hooks), strict=True)]
        sums = [
            [(change * head_mask(model, hook, head, change)).sum().item() for head in heads]
            for hook, change in zip(hooks, changes, strict=True)
        ]
        return np.array(sums)

    def in_twin(twin: Hooked) -> Array:
        return estimates(PatchRun(twin, pairs, hooks, metric, with_graph=True)).ravel()

    run = PatchRun(model, pairs, hooks, metric, with_graph=True)
    effects = estimates(run)
    is_exact = np.zeros(effects.shape, bool)
    is_exact.flat[np.argsort(-np.abs(effects), axis=None)[:n_checked]] = True
    runs, masks = BaseRuns(model, pairs, run.original), _row_masks(run, None, None)
    for layer in np.flatnonzero(is_exact.any(1)).tolist():
        hook, own = hooks[layer], np.flatnonzero(is_exact[layer]).tolist()
        edits = [_setter(model, hook, heads[at], masks[hook], _donor(run)) for at in own]
        outputs = runs.each(hook, layer, edits)
        effects[layer, own] = [run.metric.normalised_effect(out).item() for out in outputs]
    twin, notes = on_twin(model, in_twin, controls)
    columns = {"effect": effects.ravel(), "twin": twin, "is_exact": is_exact.ravel()}
    measure = f"estimated {run.metric.measure}"
    return place_table(model, site, "attribution", measure, notes, **columns)
