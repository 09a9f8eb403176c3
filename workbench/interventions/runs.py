"""The unedited runs of a set of pairs, and edited runs beside them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from workbench.core.arrays import Array
from workbench.core.errors import InputError, MissingPart
from workbench.interventions.metrics import Effect, Metric, NormalisedMetric, Unscorable
from workbench.interventions.pairs import Pairs, ahead_only
from workbench.models.hooked import Hooked
from workbench.models.sites import Resumed, layer_hook
from workbench.models.twins import twin_or_reason

Hook = tuple[str, Callable[..., Tensor]]
"""A hook's name and its function, for `model.hooks`."""
Edit = Callable[[Tensor], Tensor]
Edits = dict[str, Edit]
"""What replaces the activation at each hook."""
Notes = tuple[str, ...]
_Result = TypeVar("_Result")


def pairs_for(model: Hooked, pairs: Pairs, reverse: bool = False) -> Pairs:
    """With only the queries that the model can answer, and swapped if `reverse`."""
    if not isinstance(pairs, Pairs):
        raise InputError(f"pairs must come from make_pairs or Pairs, not be {pairs!r:.40}.")
    usable = ahead_only(pairs, model.forecast_points) if model.is_forecaster else pairs
    return usable.swapped() if reverse else usable


def run_edited(model: Hooked, pairs: Pairs, y: Array | Tensor, edits: Edits) -> Any:
    def as_hook(edit: Edit) -> Any:
        return lambda activation, hook: edit(activation)

    with model.hooks([(name, as_hook(edit)) for name, edit in edits.items()]):
        return model(pairs.x, y, pairs.queries)


@torch.no_grad()
def recorded(
    model: Hooked, pairs: Pairs, y: Array, hooks: Iterable[str]
) -> tuple[Any, dict[str, Tensor]]:
    """An unedited run's output, and its activations at `hooks`."""
    kept: dict[str, Tensor] = {}
    keep: Any = {name: lambda act, name=name: kept.setdefault(name, act) for name in hooks}
    out = run_edited(model, pairs, y, keep)
    if absent := [hook for hook in keep if hook not in kept]:
        raise MissingPart(f"{absent[0]} does not run in this model's pass.")
    return out, kept


def on_twin(
    model: Hooked, analysis: Callable[[Hooked], _Result], is_wanted: bool = True
) -> tuple[_Result | None, Notes]:
    """The analysis of the untrained twin; or None, and a note on why the twin is no control."""
    if not is_wanted:
        return None, ()
    twin, reason = twin_or_reason(model)
    if twin is None:
        return None, (reason,)
    try:
        return analysis(twin), ()
    except Unscorable as error:
        return None, (f"The untrained twin is left out. {error}",)


class BaseRuns:
    """Runs of the base tasks with one hook edited. The model may skip the layers before it."""

    def __init__(self, model: Hooked, pairs: Pairs) -> None:
        self.model, self.pairs = model, pairs

    @torch.no_grad()
    def each(self, hook: str, layer: int, edits: Sequence[Edit]) -> Iterator[Any]:
        """The output under each of `edits`, alone."""
        if hook == layer_hook("z", layer) and self._resumed:
            yield from self._resumed(layer, edits)
            return
        for edit in edits:
            yield run_edited(self.model, self.pairs, self.pairs.base, {hook: edit})

    @cached_property
    def _resumed(self) -> Resumed | None:
        return self.model.resumable(self.pairs.x, self.pairs.base, self.pairs.queries)


class PatchRun:
    """The base's and the donor's run, kept so that each patch costs one forward pass."""

    def __init__(
        self,
        model: Hooked,
        pairs: Pairs,
        hooks: Sequence[str],
        metric: Metric = None,
        against: str = "donor",
        score: str = "effect",
    ) -> None:
        self.model, self.pairs = model, pairs_for(model, pairs)
        donor_out, self.donated = recorded(model, self.pairs, self.pairs.donor, hooks)
        base_out, self.original = recorded(model, self.pairs, self.pairs.base, hooks)
        with torch.no_grad():
            outputs = base_out, donor_out
            self.metric = NormalisedMetric(model, self.pairs, metric, *outputs, against, score)

    def change(self, hook: str) -> Tensor:
        """Donor − base. A masked score is −∞ in both runs, which is no change."""
        return (self.donated[hook] - self.original[hook]).nan_to_num(0)

    def output(self, edits: Edits) -> Any:
        return run_edited(self.model, self.pairs, self.pairs.base, edits)

    @torch.no_grad()
    def effect(self, edits: Edits) -> Effect:
        return self.metric.effect(self.output(edits))
