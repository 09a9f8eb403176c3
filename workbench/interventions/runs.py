"""The unedited runs of a set of pairs, and edited runs beside them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from workbench.core.errors import InputError, MissingPart
from workbench.interventions.metrics import Effect, Metric, NormalisedMetric, Unscorable
from workbench.interventions.pairs import Inputs, Pairs, ahead_only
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


def run_edited(model: Hooked, inputs: Inputs, edits: Edits) -> Any:
    def as_hook(edit: Edit) -> Any:
        return lambda activation, hook: edit(activation)

    with model.hooks([(name, as_hook(edit)) for name, edit in edits.items()]):
        return model(*inputs[:3], **model.told(inputs.periods))


@torch.no_grad()
def recorded(model: Hooked, inputs: Inputs, hooks: Iterable[str]) -> tuple[Any, dict[str, Tensor]]:
    """An unedited run's output, and its activations at `hooks`."""
    kept: dict[str, Tensor] = {}
    keep: Any = {name: lambda act, name=name: kept.setdefault(name, act) for name in hooks}
    out = run_edited(model, inputs, keep)
    if absent := [hook for hook in keep if hook not in kept]:
        raise MissingPart(f"{absent[0]} does not run in this model's pass.")
    return out, kept


def require_same_rows(base: dict[str, Tensor], donor: dict[str, Tensor]) -> None:
    for hook in base.keys() & donor.keys():
        if base[hook].shape != donor[hook].shape:
            raise InputError(
                f"Base and donor have other rows at {hook}, since their gaps make them span "
                "different times. Pair each series with a spoilt copy of itself instead."
            )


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
            yield run_edited(self.model, self.pairs.base_inputs, {hook: edit})

    @cached_property
    def _resumed(self) -> Resumed | None:
        x, y, x_query, periods = self.pairs.base_inputs
        return None if self.model.told(periods) else self.model.resumable(x, y, x_query)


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
        donor_out, self.donated = recorded(model, self.pairs.donor_inputs, hooks)
        base_out, self.original = recorded(model, self.pairs.base_inputs, hooks)
        require_same_rows(self.original, self.donated)
        with torch.no_grad():
            outputs = base_out, donor_out
            self.metric = NormalisedMetric(model, self.pairs, metric, *outputs, against, score)

    def change(self, hook: str) -> Tensor:
        """Donor − base. A masked score is −∞ in both runs, which is no change."""
        return (self.donated[hook] - self.original[hook]).nan_to_num(0)

    def output(self, edits: Edits) -> Any:
        return run_edited(self.model, self.pairs.base_inputs, edits)

    @torch.no_grad()
    def effect(self, edits: Edits) -> Effect:
        return self.metric.effect(self.output(edits))
