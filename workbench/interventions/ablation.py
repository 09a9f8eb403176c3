"""What the prediction of held-out points loses without a head."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probes.arrays import plain_array
from workbench.core.arrays import Array
from workbench.core.errors import InputError, MissingPart, Setting, unknown
from workbench.core.progress import Progress, in_notebook
from workbench.core.statistics import SMALLEST_DIVISOR, mean_interval
from workbench.core.threads import one_thread
from workbench.interventions.own_pairs import SHUFFLED_Y
from workbench.interventions.pairs import Pairs, make_pairs
from workbench.interventions.patching import place_table
from workbench.interventions.places import head_mask
from workbench.interventions.runs import BaseRuns, Edit, on_twin, pairs_for
from workbench.kernels.spectra import standardise
from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model
from workbench.tasks import TaskSet

ABLATIONS: dict[str, Edit] = {"mean": lambda z: z.mean(0).expand_as(z), "zero": torch.zeros_like}
_HELD_OUT_SHARE = 0.25


def _with_held_out(model: Hooked, pairs: Pairs) -> Pairs:
    """Pairs that bring no held-out values give up some of their context."""
    if pairs.base_query is not None:
        return pairs
    model.require_interpolation("ablation_map on pairs without held-out values")
    n_points = pairs.base.shape[1]
    if n_points < 3:
        raise InputError("To hold a point out, the tasks need 3 or more.")
    order = np.random.default_rng(0).permutation(n_points)
    n_held = max(round(_HELD_OUT_SHARE * n_points), 1)
    held, kept = np.sort(order[:n_held]), np.sort(order[n_held:])
    y = pairs.base[:, kept]
    return Pairs(pairs.x[:, kept], y, y, x_query=pairs.x[:, held], base_query=pairs.base[:, held])


def _require_several_tasks(pairs: Pairs) -> None:
    """A model sees y without its level and scale, so bases that differ in those are one task."""
    shapes = standardise(pairs.base)
    if np.allclose(shapes, shapes[0]) and (pairs.x == pairs.x[0]).all():
        raise InputError(
            "A head's mean over one task is its own output, so it would ablate nothing. "
            "Give pairs with several different bases, or use ",
            Setting("kind", "zero"),
            ".",
        )


@one_thread()
@torch.no_grad()
def ablation_map(
    model: Model,
    pairs: Pairs | TaskSet,
    kind: str = "mean",
    progress: Progress = in_notebook,
    *,
    controls: bool = True,
) -> pd.DataFrame:
    """The rise in MSE at held-out points of the base tasks when a head's output is replaced.

    It is in units of each task's variance. `kind` is "zero", or "mean" for the head's mean over
    tasks at each position. Pairs without held-out values lose a quarter of their context to them.
    The control is the column twin. Of a `TaskSet` of data, 64 tasks of one length are the bases.
    """
    if kind not in ABLATIONS:
        raise unknown("ablation", kind, ABLATIONS)
    model = as_model(model)
    hooks = model.layer_hooks("z")
    pairs = make_pairs(pairs, vary=SHUFFLED_Y).swapped() if isinstance(pairs, TaskSet) else pairs
    pairs = _with_held_out(model, pairs_for(model, pairs))
    if kind == "mean":
        _require_several_tasks(pairs)
    truth: Any = pairs.base_query

    def error(network: Hooked, out: Any) -> Array:
        mean = plain_array(network.moments(out, pairs.base)[0])
        if mean.shape != truth.shape:
            raise MissingPart("This model has no prediction for each query.")
        return ((mean - truth) ** 2).mean(1) / pairs.base.var(1).clip(min=SMALLEST_DIVISOR)

    def without(hook: str, head: int) -> Edit:
        def edit(z: Tensor) -> Tensor:
            return torch.where(head_mask(model, hook, head, z), ABLATIONS[kind](z), z)

        return edit

    def rises(network: Hooked, label: str) -> Array:
        """[place, (rise, low, high)]"""
        runs, found = BaseRuns(network, pairs), []
        for layer, hook in enumerate(hooks):
            # The intact run goes the same way as the others, so a silent head costs nothing.
            edits = [torch.clone, *(without(hook, head) for head in model.heads)]
            intact, *ablated = (error(network, out) for out in runs.each(hook, layer, edits))
            found += [mean_interval(errors - intact) for errors in ablated]
            progress(f"ablating heads{label}", layer + 1, len(hooks))
        return np.array(found)

    rise, low, high = rises(model, "").T
    twin, notes = on_twin(model, lambda twin: rises(twin, " in the twin")[:, 0], controls)
    columns = {"mse_rise": rise, "low": low, "high": high, "twin": twin}
    return place_table(model, "z", "ablation", "rise in MSE", notes, **columns)
