"""Direct attribution: what each head and MLP writes straight into the prediction."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from scipy.special import roots_sh_legendre
from torch import Tensor

from probes.results import Result
from workbench.core.errors import MissingPart
from workbench.core.threads import one_thread
from workbench.interventions.circuits.names import INPUT, head_name, node_of, part_name
from workbench.interventions.circuits.passes import last_rows
from workbench.interventions.metrics import Metric, NormalisedMetric
from workbench.interventions.pairs import Inputs, Pairs
from workbench.interventions.runs import (
    Edit,
    Edits,
    on_twin,
    pairs_for,
    recorded,
    require_same_rows,
    run_edited,
)
from workbench.models.cache import Parts, through_norm
from workbench.models.hooked import Hooked, Step
from workbench.models.registry import Model, as_model

_STEPS = 12
"""Of the integral through the output head, which may be far from linear."""
_SUMS_TO_H = 1e-3
"""How far the parts' sum may miss H in single precision, as a share of H's largest entry."""
_N_SHOWN = 10
_WHOLE_LAYER = "layer"


@dataclass(frozen=True, eq=False, repr=False)
class DirectEffects(Result):
    """Each node's share of the change, written straight into H."""

    _rows: pd.DataFrame
    notes: tuple[str, ...] = ()

    def table(self) -> pd.DataFrame:
        """Columns node, kind, layer, head, effect, low, high and twin. The effects sum to one."""
        return self._rows.copy()

    def plot(self) -> Any:
        from workbench.interventions.circuits import plots

        return plots.direct_figure(self.table())

    def __repr__(self) -> str:
        strongest = self._rows.loc[self._rows["effect"].abs().nlargest(_N_SHOWN).index]
        return "\n".join([strongest.round(3).to_string(index=False), *self.notes])


def _steps(model: Hooked, layer: int) -> list[Step]:
    try:
        return list(model.steps(layer))
    except MissingPart:
        return [_WHOLE_LAYER]


class _Written:
    """One unedited run, with H as a sum of what each node wrote."""

    def __init__(self, model: Hooked, inputs: Inputs) -> None:
        self.model, self.inputs = model, inputs
        self.layers = range(model.first_layer_of_stream(model.layers[-1]), model.n_layers)
        self.has_heads = "z" in model.sites and "attn_out" in model.sites
        hooks = [model.hook_at("h", -1)]
        for layer in self.layers:
            sites = [step for step in _steps(model, layer) if isinstance(step, str)]
            sites = ["resid_post"] if sites == [_WHOLE_LAYER] else sites
            hooks += [model.hook_at(site, layer) for site in ("resid_pre", *sites)]
        self.out, self.seen = recorded(model, inputs, hooks)
        self.h = self.seen[hooks[0]]

    def _like_h(self, stream: Tensor) -> Tensor:
        """The queries' rows and, if a row is a table's, its last cell."""
        rows = last_rows(stream, self.h.shape[1])
        return rows[:, :, -1] if rows.ndim > self.h.ndim else rows

    def _at(self, site: str, layer: int) -> Tensor:
        return self._like_h(self.seen[self.model.hook_at(site, layer)])

    def _head_parts(self, head: int) -> dict[int, Tensor]:
        """By layer: what attn_out loses without this head, while the stream is kept as it was."""
        lost: dict[int, Tensor] = {}

        def silence(z: Tensor) -> Tensor:
            return z.index_fill(2, torch.tensor(head, device=z.device), 0)

        edits: Edits = {}
        for layer in self.layers:
            hook = self.model.hook_at("attn_out", layer)

            def restore(rest: Tensor, hook: str = hook, layer: int = layer) -> Tensor:
                lost[layer] = self._like_h(self.seen[hook] - rest)
                return self.seen[hook]

            edits |= {self.model.hook_at("z", layer): silence, hook: restore}
        run_edited(self.model, self.inputs, edits)
        return lost

    def _attention(self, layer: int, by_head: list[dict[int, Tensor]]) -> Parts:
        parts = {head_name(layer, head): lost[layer] for head, lost in enumerate(by_head)}
        # What no head wrote is the frequency stream's, or else the attention's own.
        rest = "spectrum" if "spectrum" in self.model.sites else "attn_out"
        return parts | {part_name(rest, layer): self._at("attn_out", layer) - sum(parts.values())}

    def parts(self) -> Parts:
        is_split = self.has_heads and _steps(self.model, self.layers[0]) != [_WHOLE_LAYER]
        by_head = [self._head_parts(head) for head in self.model.heads] if is_split else []
        parts = {INPUT: self._at("resid_pre", self.layers[0])}
        for layer in self.layers:
            for step in _steps(self.model, layer):
                if not isinstance(step, str):
                    parts = through_norm(parts, step, part_name("norm", layer))
                elif step == _WHOLE_LAYER:
                    change = self._at("resid_post", layer) - self._at("resid_pre", layer)
                    parts[part_name(step, layer)] = change
                elif step == "attn_out":
                    parts |= self._attention(layer, by_head)
                else:
                    parts[part_name(step, layer)] = self._at(step, layer)
        tolerance = max(_SUMS_TO_H, len(self.layers) * 2 * torch.finfo(self.h.dtype).eps)
        if (sum(parts.values()) - self.h).abs().max() > tolerance * self.h.abs().max():
            raise MissingPart("This model has no residual stream: its layers do not sum to H.")
        return parts


def _replaced_by(value: Tensor) -> Edit:
    return lambda activation: value


@torch.enable_grad()
def _mean_slope(metric: NormalisedMetric, base: _Written, donor: _Written) -> Tensor:
    """The gradient of each pair's effect by H, averaged from the base's H to the donor's."""
    hook = base.model.hook_at("h", -1)
    total = torch.zeros_like(base.h)
    for share, weight in zip(*roots_sh_legendre(_STEPS), strict=True):
        h = torch.lerp(base.h, donor.h, float(share)).requires_grad_()
        out = run_edited(base.model, base.inputs, {hook: _replaced_by(h)})
        total += weight * torch.autograd.grad(metric.along_gap(metric.read(out)).sum(), h)[0]
    return total


@one_thread()
@torch.no_grad()
def direct_attribution(
    model: Model, pairs: Pairs, metric: Metric = None, *, controls: bool = True
) -> DirectEffects:
    """The share of the change from base to donor that each node writes straight into H.

    H is the sum of what the nodes wrote, so the shares sum to one; a head that is not linear is
    integrated through. What a node does by way of later nodes is credited to those.
    """
    model = as_model(model)
    pairs = pairs_for(model, pairs)

    def shares(network: Hooked) -> pd.DataFrame:
        base, donor = _Written(network, pairs.base_inputs), _Written(network, pairs.donor_inputs)
        require_same_rows(base.seen, donor.seen)
        normalised = NormalisedMetric(network, pairs, metric, base.out, donor.out)
        slope = _mean_slope(normalised, base, donor)
        before, rows = base.parts(), []
        for name, after in donor.parts().items():
            by_pair = (slope * (after - before[name])).flatten(1).sum(1)
            rows.append((*node_of(name), *normalised.effect_from(by_pair).with_interval))
        columns = ["node", "kind", "layer", "head", "effect", "low", "high"]
        return pd.DataFrame(rows, columns=columns).astype({"layer": "Int64", "head": "Int64"})

    table = shares(model)
    twin, notes = on_twin(model, shares, controls)
    return DirectEffects(table if twin is None else table.assign(twin=twin["effect"]), notes)
