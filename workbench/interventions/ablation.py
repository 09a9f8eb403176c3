"""What the prediction of held-out points loses without one head, some heads, or more and more."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probes.arrays import plain_array
from workbench.core.arrays import Array
from workbench.core.errors import InputError, Setting, unknown
from workbench.core.progress import Progress, in_notebook
from workbench.core.statistics import mean_interval
from workbench.core.threads import one_thread
from workbench.core.words import counted
from workbench.interventions.circuits.names import head_name
from workbench.interventions.heads import TARGETS, head_scores
from workbench.interventions.held_out import (
    DEFAULT_TASKS,
    Tasks,
    held_out,
    in_two_parts,
    loss_name,
    losses,
    losses_with,
    task_losses,
)
from workbench.interventions.losses import MODEL, Edited, LossRises
from workbench.interventions.pairs import Pairs
from workbench.interventions.patching import place_table
from workbench.interventions.places import Heads, checked_heads, head_mask, named_heads
from workbench.interventions.runs import BaseRuns, Edit, Edits, on_twin, recorded_with_graph
from workbench.kernels.spectra import standardise
from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model

ABLATIONS: dict[str, Edit] = {"mean": lambda z: z.mean(0).expand_as(z), "zero": torch.zeros_like}
RANDOM_HEADS = "random heads"
ORDERS = ("needed", "idle", *TARGETS)
_N_RANDOM = 3
_MAPPED_TASKS = 64
_PRUNED_SHARES = (0.03, 0.06, 0.1, 0.15, 0.25, 0.5)


def check_kind(kind: str, pairs: Pairs) -> None:
    """A model sees y without its level and scale, so bases that differ in those are one task."""
    if kind not in ABLATIONS:
        raise unknown("ablation", kind, ABLATIONS)
    shapes = standardise(pairs.base)
    if kind == "mean" and np.allclose(shapes, shapes[0]) and (pairs.x == pairs.x[0]).all():
        raise InputError(
            "A head's mean over one task is its own output, so it would ablate nothing. "
            "Give pairs with several different bases, or use ",
            Setting("kind", "zero"),
            ".",
        )


def _replacing(model: Hooked, hook: str, heads: Heads, kind: str) -> Edit:
    def edit(z: Tensor) -> Tensor:
        return torch.where(head_mask(model, hook, heads, z), ABLATIONS[kind](z), z)

    return edit


def without_heads(model: Hooked, names: Sequence[str], kind: str = "mean") -> Edits:
    by_hook = {model.hook_at("z", at): own for at, own in named_heads(model, names).items()}
    return {hook: _replacing(model, hook, own, kind) for hook, own in by_hook.items()}


def every_head(model: Hooked) -> list[str]:
    model.layer_hooks("z")
    return [head_name(layer, head) for layer in model.layers for head in model.heads]


@one_thread()
@torch.no_grad()
def ablation_map(
    model: Model,
    pairs: Tasks,
    kind: str = "mean",
    progress: Progress = in_notebook,
    *,
    controls: bool = True,
) -> pd.DataFrame:
    """The rise in MSE at held-out points of the base tasks when a head's output is replaced.

    It is in units of each task's variance; for classes, the column is log_loss_rise. `kind` is
    "zero", or "mean" for the head's mean over tasks at each position. Pairs without held-out values
    lose a quarter of their context to them. The control is the column twin. Of a `TaskSet`, 64
    tasks of one length are the bases.
    """
    model = as_model(model)
    hooks = model.layer_hooks("z")
    tasks = held_out(model, pairs, _MAPPED_TASKS)
    check_kind(kind, tasks)

    def rises(network: Hooked, label: str) -> Array:
        """[place, (rise, low, high)]"""
        runs, found = BaseRuns(network, tasks), []
        for layer, hook in enumerate(hooks):
            # The intact run goes the same way as the others, so a silent head costs nothing.
            edits = [torch.clone, *(_replacing(model, hook, head, kind) for head in model.heads)]
            outputs = runs.each(hook, layer, edits)
            intact, *ablated = (losses(network, tasks, out) for out in outputs)
            found += [mean_interval(errors - intact) for errors in ablated]
            progress(f"ablating heads{label}", layer + 1, len(hooks))
        return np.array(found)

    rise, low, high = rises(model, "").T
    twin, notes = on_twin(model, lambda twin: rises(twin, " in the twin")[:, 0], controls)
    column = "log_loss_rise" if tasks.n_classes else "mse_rise"
    columns = {column: rise, "low": low, "high": high, "twin": twin}
    measure = f"rise in {loss_name(tasks.n_classes)}"
    return place_table(model, "z", "ablation", measure, notes, **columns)


def _mean_losses(model: Hooked, pairs: Pairs, sets: Sequence[Sequence[str]], kind: str) -> Array:
    return np.mean([losses_with(model, pairs, without_heads(model, own, kind)) for own in sets], 0)


@dataclass(frozen=True, eq=False, repr=False)
class Ablation(LossRises):
    """The loss without a set of heads, beside random sets of as many."""

    edit = "n_heads"
    heads: tuple[str, ...] = ()

    @property
    def sentence(self) -> str:
        count = len(self.heads)
        which = ", ".join(self.heads) if count <= 3 else f"these {count} heads"
        return f"Removing {which} {self._beside(count, RANDOM_HEADS)}."


@one_thread()
def ablate(
    model: Model,
    tasks: Tasks = None,
    *,
    heads: Sequence[str],
    kind: str = "mean",
    n_tasks: int = DEFAULT_TASKS,
    seed: int = 0,
    controls: bool = True,
) -> Ablation:
    """The rise in loss when these heads, such as ["L6H6", "L8H2"], are ablated together.

    The controls are the mean of three random sets of as many other heads, and the twin.
    """
    model = as_model(model)
    every = every_head(model)
    names = checked_heads(model, heads)
    pairs = held_out(model, tasks, n_tasks, seed)
    check_kind(kind, pairs)
    others, rng = [name for name in every if name not in names], np.random.default_rng(seed)
    pool = others if len(others) >= len(names) else every
    drawn = [rng.choice(pool, len(names), replace=False).tolist() for _ in range(_N_RANDOM)]

    def run(network: Hooked, with_controls: bool) -> Edited:
        sets = {MODEL: [names]} | ({RANDOM_HEADS: drawn} if with_controls else {})
        return {(s, len(names)): _mean_losses(network, pairs, own, kind) for s, own in sets.items()}

    return Ablation.measured(model, pairs, run, controls, heads=tuple(names))


def _importance(model: Hooked, pairs: Pairs, kind: str) -> Array:
    """[head]: how far each task's loss moves without it, to first order (Michel et al. 2019)."""
    with torch.enable_grad():
        out, zs = recorded_with_graph(model, pairs.base_inputs, model.layer_hooks("z"))
        loss = task_losses(model, out, pairs.base, pairs.base_query, pairs.n_classes).sum()
        slopes = torch.autograd.grad(loss, [*zs.values()], materialize_grads=True)
    changes = [
        slope * (ABLATIONS[kind](z) - z) for slope, z in zip(slopes, zs.values(), strict=True)
    ]
    by_task = torch.cat([change.detach().movedim(2, 1).flatten(2).sum(2) for change in changes], 1)
    return plain_array(by_task.abs().mean(0))


def _in_order(model: Hooked, pairs: Pairs, order: str, kind: str) -> list[str]:
    if order in TARGETS:
        return head_scores(model, pairs, controls=False).ranked(order)
    ranks = np.argsort(_importance(model, pairs, kind) * (-1 if order == "needed" else 1))
    return np.array(every_head(model))[ranks].tolist()


@dataclass(frozen=True, eq=False, repr=False)
class Pruning(LossRises):
    """The loss as more and more heads are removed, beside random orders."""

    edit = "n_heads"
    order: tuple[str, ...] = ()
    """The heads, as they were removed."""

    @property
    def sentence(self) -> str:
        sizes = [size for source, size in self.edited if source == MODEL]

        def is_clear(size: int) -> bool:
            own = self.edited[MODEL, size]
            others = self.intact[MODEL], self.edited.get((RANDOM_HEADS, size), self.intact[MODEL])
            return all(mean_interval(own - other)[1] > 0 for other in others)

        doubling = [size for size in sizes if is_clear(size) and self.ratio(size)[0] >= 2]
        size = next(iter(doubling or filter(is_clear, sizes)), sizes[-1])
        first = ", ".join(self.order[: min(size, 3)]) + (" and others" if size > 3 else "")
        return f"Removing {counted(size, 'head')}, {first}, {self._beside(size, RANDOM_HEADS)}."

    def plot(self) -> Any:
        from workbench.interventions import plots

        return plots.pruning_figure(self.table(), self.measure, self.sentence)


@one_thread()
def prune_heads(
    model: Model,
    tasks: Tasks = None,
    order: str | Sequence[str] = "needed",
    *,
    sizes: Sequence[int] | None = None,
    kind: str = "mean",
    n_tasks: int = DEFAULT_TASKS,
    seed: int = 0,
    controls: bool = True,
    progress: Progress = in_notebook,
) -> Pruning:
    """The loss without the first 3%, 6% and so on up to half of the heads, or each of `sizes`.

    `order` lists heads, or says how to rank them on other tasks: the most "needed" first, the most
    "idle", or by a target of `head_scores`. The controls are three random orders, and the twin.
    """
    model = as_model(model)
    every = every_head(model)
    if isinstance(order, str):
        if order not in ORDERS:
            raise unknown("order", order, ORDERS)
        ranked_on, pairs = in_two_parts(model, tasks, n_tasks, seed)
    else:
        checked_heads(model, order)
        pairs = held_out(model, tasks, n_tasks, seed)
    check_kind(kind, pairs)
    names = _in_order(model, ranked_on, order, kind) if isinstance(order, str) else list(order)
    usual = {min(max(int(share * len(every)), 1), len(names)) for share in _PRUNED_SHARES}
    counts = sorted(usual if sizes is None else set(sizes))
    if not counts or not 1 <= counts[0] <= counts[-1] <= len(names):
        raise InputError(Setting("sizes"), f" must list numbers of heads from 1 to {len(names)}.")
    rng = np.random.default_rng(seed)
    shuffled = [rng.permutation(every).tolist() for _ in range(_N_RANDOM)]

    def run(network: Hooked, with_controls: bool) -> Edited:
        orders = {MODEL: [names]} | ({RANDOM_HEADS: shuffled} if with_controls else {})
        found: Edited = {}
        for source, own in orders.items():
            for size in counts:
                found[source, size] = _mean_losses(network, pairs, [o[:size] for o in own], kind)
                progress("pruning heads", len(found), len(orders) * len(counts))
        return found

    return Pruning.measured(model, pairs, run, controls, order=tuple(names))
