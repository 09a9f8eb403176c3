"""The unedited runs of a set of pairs, and edited runs beside them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from workbench.core.errors import InputError, MissingPart, Setting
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


def _in_its_form(model: Hooked, pairs: Pairs) -> Pairs:
    """Classes go to a classifier as their numbers, and to a regressor as an indicator."""
    if model.classifies and pairs.for_classifier:
        return pairs.for_classifier
    if pairs.n_classes and not model.classifies:
        if pairs.n_classes > 2:
            raise MissingPart("This model has no classes: it predicts a number.")
        return replace(pairs, n_classes=0)
    if not (pairs.n_classes or model.regresses):
        raise MissingPart(
            "This model has no prediction of a number. Give it tasks whose y is a class, as from "
            "TaskSet.from_table, or Pairs with ",
            Setting("n_classes"),
            ".",
        )
    return pairs


def pairs_for(model: Hooked, pairs: Pairs, reverse: bool = False) -> Pairs:
    """With only the queries that the model can answer, and swapped if `reverse`."""
    if not isinstance(pairs, Pairs):
        raise InputError(f"pairs must come from make_pairs or Pairs, not be {pairs!r:.40}.")
    pairs = _in_its_form(model, pairs)
    usable = ahead_only(pairs, model.forecast_points) if model.is_forecaster else pairs
    return usable.swapped() if reverse else usable


def run_edited(model: Hooked, inputs: Inputs, edits: Edits) -> Any:
    def as_hook(edit: Edit) -> Any:
        return lambda activation, hook: edit(activation)

    with model.hooks([(name, as_hook(edit)) for name, edit in edits.items()]):
        return model(*inputs[:3], **model.told(*inputs[3:]))


@torch.no_grad()
def recorded(model: Hooked, inputs: Inputs, hooks: Iterable[str]) -> tuple[Any, dict[str, Tensor]]:
    """An unedited run's output, and its activations at `hooks`."""
    kept: dict[str, Tensor] = {}
    keep: Any = {name: lambda act, name=name: kept.setdefault(name, act) for name in hooks}
    out = run_edited(model, inputs, keep)
    if absent := [hook for hook in keep if hook not in kept]:
        raise MissingPart(f"{absent[0]} does not run in this model's pass.")
    return out, kept


@torch.enable_grad()
def recorded_with_graph(
    model: Hooked, inputs: Inputs, hooks: Iterable[str]
) -> tuple[Any, dict[str, Tensor]]:
    """`recorded`, with an output that can be differentiated by each activation."""
    kept: dict[str, Tensor] = {}

    def keep(name: str, activation: Tensor) -> Tensor:
        kept[name] = activation + torch.zeros_like(activation, requires_grad=True)
        return kept[name].clone()

    out = run_edited(model, inputs, {name: partial(keep, name) for name in hooks})
    return out, kept


def lens_hooks(model: Hooked) -> dict[int, str]:
    """H, in each layer of the stream that the output head reads."""
    hooks = model.layer_hooks("h")
    first = model.first_layer_of_stream(model.layers[-1])
    return {layer: hooks[layer] for layer in model.layers[first:]}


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

    def __init__(self, model: Hooked, pairs: Pairs, clean: dict[str, Tensor] | None = None) -> None:
        """`clean` has activations of the unedited run, if there has been one."""
        self.model, self.pairs, self.clean = model, pairs, clean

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
        inputs = self.pairs.base_inputs
        return (
            None if self.model.told(*inputs[3:]) else self.model.resumable(*inputs[:3], self.clean)
        )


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
        with_graph: bool = False,
    ) -> None:
        self.model, self.pairs = model, pairs_for(model, pairs)
        donor_out, self.donated = recorded(model, self.pairs.donor_inputs, hooks)
        record = recorded_with_graph if with_graph else recorded
        # Edited runs resume from the stream before each layer.
        streams = [hook.replace("attn.hook_z", "hook_resid_pre") for hook in hooks]
        wanted = dict.fromkeys([*hooks, *filter(model.has_hook, streams)])
        self.base_out, self._traced = record(model, self.pairs.base_inputs, wanted)
        self.original = {hook: value.detach() for hook, value in self._traced.items()}
        require_same_rows(self.original, self.donated)
        with torch.no_grad():
            outputs = self.base_out, donor_out
            self.metric = NormalisedMetric(model, self.pairs, metric, *outputs, against, score)

    def change(self, hook: str) -> Tensor:
        """Donor − base. A masked score is −∞ in both runs, which is no change."""
        return (self.donated[hook] - self.original[hook]).nan_to_num(0)

    @torch.enable_grad()
    def slopes(self, hooks: Sequence[str]) -> Sequence[Tensor]:
        """The gradient of the normalised effect at each hook. It needs `with_graph`."""
        effect = self.metric.normalised_effect(self.base_out)
        return torch.autograd.grad(effect, [self._traced[h] for h in hooks], materialize_grads=True)

    def output(self, edits: Edits) -> Any:
        return run_edited(self.model, self.pairs.base_inputs, edits)

    @torch.no_grad()
    def effect(self, edits: Edits) -> Effect:
        return self.metric.effect(self.output(edits))
