"""Skipping, repeating and swapping layers (Lad et al. 2024), by hooks on the stream alone."""

from dataclasses import dataclass

import torch
from torch import Tensor

from workbench.core.errors import MissingPart, unknown
from workbench.core.progress import Progress, in_notebook
from workbench.core.statistics import mean_interval
from workbench.core.threads import one_thread
from workbench.core.words import numbered
from workbench.interventions.held_out import DEFAULT_TASKS, Tasks, held_out, losses_with
from workbench.interventions.losses import MODEL, Edited, LossRises
from workbench.interventions.pairs import Inputs
from workbench.interventions.runs import Edit, Edits, recorded, run_edited
from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model

SURGERIES = {"skip": "Skipping", "repeat": "Repeating", "swap": "Swapping"}
_NOTABLE_RISE = 0.1
"""As a share of the loss."""


def _setting(stream: Tensor) -> Edit:
    """A layer may drop the context's rows. Those that `stream` lacks stay as they are."""

    def edit(old: Tensor) -> Tensor:
        if (old.shape[0], old.shape[2:]) != (stream.shape[0], stream.shape[2:]):
            raise MissingPart("This model has no residual stream: its layers differ in width.")
        n_kept = max(old.shape[1] - stream.shape[1], 0)
        return torch.cat([old[:, :n_kept], stream[:, -old.shape[1] :]], dim=1)

    return edit


class Surgeon:
    """The edits under which a model runs its layers in another order."""

    def __init__(self, model: Hooked, inputs: Inputs) -> None:
        self.model, self.inputs = model, inputs
        self.entering, self.leaving = map(model.layer_hooks, ("resid_pre", "resid_post"))
        self.clean = recorded(model, inputs, [*self.entering, *self.leaving])[1]

    def layers_for(self, surgery: str) -> list[int]:
        """A layer is swapped with the next, if both are of one stream."""
        layers, stream = self.model.layers, self.model.first_layer_of_stream
        if surgery != "swap":
            return list(layers)
        return [layer for layer in layers[:-1] if stream(layer) == stream(layer + 1)]

    @torch.no_grad()
    def _through(self, layer: int, stream: Tensor) -> Tensor:
        """What one layer makes of a stream."""
        left: list[Tensor] = []

        def keep(activation: Tensor) -> Tensor:
            left.append(activation.clone())
            return activation

        edits = {self.entering[layer]: _setting(stream), self.leaving[layer]: keep}
        run_edited(self.model, self.inputs, edits)
        return left[0]

    def edits(self, surgery: str, layer: int) -> Edits:
        before = self.clean[self.entering[layer]]
        if surgery == "skip":
            return {self.leaving[layer]: _setting(before)}
        if surgery == "repeat":
            return {self.entering[layer]: _setting(self.clean[self.leaving[layer]])}
        swapped = self._through(layer, self._through(layer + 1, before))
        return {self.leaving[layer + 1]: _setting(swapped)}


@dataclass(frozen=True, eq=False, repr=False)
class LayerSurgery(LossRises):
    """The loss when each layer in turn is skipped, repeated or swapped with the next."""

    edit = "layer"
    surgery: str = "skip"

    @property
    def sentence(self) -> str:
        before, verb = self.intact[MODEL], SURGERIES[self.surgery]
        own = {layer: after for (source, layer), after in self.edited.items() if source == MODEL}
        lows = {layer: mean_interval(after - before)[1] for layer, after in own.items()}
        costly = [layer for layer, low in lows.items() if low > _NOTABLE_RISE * before.mean()]
        if not costly:
            return f"{verb} any one layer adds no clear tenth to the {self.measure}."
        worst = max(costly, key=lows.__getitem__)
        return (
            f"{verb} a layer adds over a tenth to the {self.measure} at "
            f"{numbered('layer', costly)}; at layer {worst} it {self._beside(worst, '')}."
        )


@one_thread()
def layer_surgery(
    model: Model,
    tasks: Tasks = None,
    surgery: str = "skip",
    *,
    n_tasks: int = DEFAULT_TASKS,
    seed: int = 0,
    controls: bool = True,
    progress: Progress = in_notebook,
) -> LayerSurgery:
    """The rise in loss when one layer is skipped, run twice, or swapped with the next.

    `surgery` is "skip", "repeat" or "swap". The control is the twin.
    """
    if surgery not in SURGERIES:
        raise unknown("surgery", surgery, SURGERIES)
    model = as_model(model)
    model.layer_hooks("resid_post")
    pairs = held_out(model, tasks, n_tasks, seed)

    def run(network: Hooked, with_controls: bool) -> Edited:
        surgeon, found = Surgeon(network, pairs.base_inputs), {}
        if not (layers := surgeon.layers_for(surgery)):
            raise MissingPart("This model has no two layers in a row to swap.")
        for layer in layers:
            found[MODEL, layer] = losses_with(network, pairs, surgeon.edits(surgery, layer))
            progress(f"{SURGERIES[surgery].lower()} layers", len(found), len(layers))
        return found

    has_side_stream = bool({"spectrum", "inputs"} & set(model.sites))
    note = "Only the residual stream is rerouted. Each layer still updates the side stream once."
    notes = (note,) * has_side_stream
    return LayerSurgery.measured(model, pairs, run, controls, surgery=surgery, notes=notes)
