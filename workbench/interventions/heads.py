"""What each head attends to, and attention knockout (Geva et al. 2023)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probes.arrays import plain_array
from probes.results import Finding
from workbench.core.arrays import Array
from workbench.core.errors import MissingPart, unknown
from workbench.core.statistics import SMALLEST_SCALE, mean_interval
from workbench.core.threads import one_thread
from workbench.interventions.circuits.names import head_name
from workbench.interventions.held_out import DEFAULT_TASKS, Tasks, held_out, losses_with
from workbench.interventions.losses import MODEL, Edited, LossRises
from workbench.interventions.pairs import Pairs
from workbench.interventions.places import head_mask, named_heads
from workbench.interventions.runs import Edits, on_twin, recorded
from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model
from workbench.models.sites import layer_hook
from workbench.models.twins import TWIN

TARGETS = {
    "copying": "whole periods back",
    "recent": "to the latest points",
    "near": "to points near the query",
    "like_labels": "to points with a like label",
}
"""What a head may attend to, with its words."""
NO_ROLE, NULL = "nothing in particular", "its null"
MIN_EXCESS = 0.03
"""Of attention, over the null. Among a hundred heads, some pass zero by chance."""
_TARGET_SHARE = 0.1
_PHASE_TOLERANCE = 0.05
"""Of a period."""


@dataclass(frozen=True)
class _Target:
    """Some context points of each query, [task, n_query, n_context], and as many wrong ones."""

    points: Array
    null: Array


def _as_inputs(x: Array) -> Array:
    return x.reshape(*x.shape[:2], -1)


def _least(distances: Array) -> Array:
    """The tenth of the context with the smallest distances."""
    count = max(round(_TARGET_SHARE * distances.shape[-1]), 1)
    return distances <= np.partition(distances, count - 1)[..., count - 1, None]


def periods_of(pairs: Pairs) -> Array | None:
    """Each base's period in x's units: from a label, `period` or `frequency`, or its calendar."""
    time = np.sort(_as_inputs(pairs.x)[..., 0])
    step, labels = np.median(np.diff(time), axis=1), pairs.base_labels
    numbers = {name: own for name, own in labels.items() if own.dtype.kind in "fiu"}
    if "period" in numbers:
        periods = numbers["period"] * step
    elif "frequency" in numbers:
        periods = 1 / numbers["frequency"].clip(min=SMALLEST_SCALE)
    elif pairs.base_periods is not None:
        periods = pairs.base_periods[:, 0] * step
    else:
        return None
    return periods if (periods > 0).all() else None


def _whole_periods_back(time: Array, query_time: Array, periods: Array) -> Array:
    step = np.median(np.diff(np.sort(time)), axis=1)
    cycles = np.abs(query_time[:, :, None] - time[:, None]) / periods[:, None, None]
    tolerance = np.maximum(step / periods / 2, _PHASE_TOLERANCE)[:, None, None]
    return (np.abs(cycles - cycles.round()) < tolerance) & (cycles > 0.5)


def _targets(model: Hooked, pairs: Pairs) -> dict[str, _Target]:
    """Those that these tasks have."""
    x, x_query, rng = _as_inputs(pairs.x), _as_inputs(pairs.queries), np.random.default_rng(0)
    time, found = x[..., 0], {}

    def elsewhere(points: Array) -> _Target:
        """The same points, moved by a quarter to three quarters of the context."""
        shifts = rng.integers(x.shape[1] // 4, 3 * x.shape[1] // 4 + 1, len(x))
        moved = [np.roll(own, shift, axis=1) for own, shift in zip(points, shifts, strict=True)]
        return _Target(points, np.stack(moved))

    if x.shape[2] == 1 or model.is_forecaster:
        if (periods := periods_of(pairs)) is not None:
            back = partial(_whole_periods_back, time, x_query[..., 0])
            found["copying"] = _Target(back(periods), back(np.roll(periods, 1)))
        if (x_query[..., 0].min(1) > time.max(1)).all():
            found["recent"] = elsewhere(_least(-time)[:, None].repeat(x_query.shape[1], axis=1))
    if "recent" not in found:  # in a forecast, the nearest points are the latest
        spread = x.std(1, keepdims=True).clip(min=SMALLEST_SCALE)
        distances = torch.cdist(torch.tensor(x_query / spread), torch.tensor(x / spread))
        found["near"] = elsewhere(_least(distances.numpy()))
    gaps = np.abs(np.asarray(pairs.base_query)[:, :, None] - pairs.base[:, None])
    found["like_labels"] = elsewhere(gaps == 0 if pairs.n_classes else _least(gaps))
    return found


class _Rows:
    """From the points of some tasks to the rows and keys of a model's patterns."""

    def __init__(self, model: Hooked, pairs: Pairs) -> None:
        self.keys, self.queries = model.rows_of_points(*pairs.base_inputs[:3])
        self.hooks = model.layer_hooks("pattern")
        for hook in self.hooks:
            if model.patch_size == 1 and model.rows(hook) not in ("points", "queries"):
                raise MissingPart("This model has no attention from a query to each context point.")

    def by_key(self, points: Array, n_keys: int) -> Tensor:
        """[task, n_query, key]: 1 for the key that holds the most of these points, and so down."""
        held = torch.tensor(points, device=self.keys.device) * (self.keys >= 0)[:, None].float()
        keys = self.keys.clamp(min=0)[:, None].expand_as(held)
        counts = held.new_zeros(*held.shape[:2], n_keys).scatter_add(2, keys, held)
        return counts / counts.amax(2, keepdim=True).clamp(min=1)

    def from_queries(self, pattern: Tensor) -> Tensor:
        """[task, head, n_query, key]; in a table, of the column of y."""
        pattern = pattern[:, :, -1] if pattern.ndim == 5 else pattern
        rows = self.queries % pattern.shape[2]
        return pattern.float().take_along_dim(rows[:, None, :, None], dim=2)

    def excess(self, pattern: Tensor, points: Array) -> Array:
        """[task, head]: the share of attention on these points, less what even attention gives."""
        shares = torch.nn.functional.normalize(self.from_queries(pattern), p=1, dim=-1)
        wanted = self.by_key(points, shares.shape[-1])
        context = self.by_key(np.ones_like(points), shares.shape[-1]) > 0
        even = wanted.sum(2, keepdim=True) / context.sum(2, keepdim=True)
        return plain_array((shares * (wanted - even * context)[:, None]).sum(3).mean(2))

    def blocked(self, points: Array, pattern: Tensor) -> Tensor:
        """Booleans that broadcast against the pattern."""
        n_rows, n_keys = pattern.shape[-2:]
        by_query = self.by_key(points, n_keys)
        rows = (self.queries % n_rows)[..., None].expand_as(by_query)
        mask = by_query.new_zeros(len(rows), n_rows, n_keys).scatter_add(1, rows, by_query) > 0
        return mask.view(len(mask), *[1] * (pattern.ndim - 3), n_rows, n_keys)


@torch.no_grad()
def attention_on_points(model: Hooked, pairs: Pairs, layer: int, head: int) -> Array:
    """[task, n_query, n_context]. Points that share a row share its weight."""
    rows, hook = _Rows(model, pairs), model.hook_at("pattern", layer)
    model.head_axis(hook, head)
    weights = rows.from_queries(recorded(model, pairs.base_inputs, [hook])[1][hook])[:, head]
    keys = rows.keys[:, None].expand(-1, weights.shape[1], -1)
    return plain_array(weights.gather(2, keys.clamp(min=0)) * (keys >= 0)) / model.patch_size


@dataclass(frozen=True, eq=False, repr=False)
class HeadScores(Finding):
    """How much of each head's attention goes to each target, beyond what even attention gives."""

    scores: dict[tuple[str, str], Array]
    """[task, layer, head], by source (the model, its null or the twin) and target."""
    notes: tuple[str, ...] = ()

    @property
    def targets(self) -> list[str]:
        """Those that the tasks have."""
        return [target for source, target in self.scores if source == MODEL]

    def _excess(self, target: str) -> Array:
        """[head, (value, low, high)] of the score less its null."""
        over = self.scores[MODEL, target] - self.scores[NULL, target]
        return np.array([mean_interval(own) for own in over.reshape(len(over), -1).T])

    def _places(self) -> pd.DataFrame:
        shape = next(iter(self.scores.values())).shape[1:]
        return pd.DataFrame(np.ndindex(shape), columns=["layer", "head"])

    def table(self) -> pd.DataFrame:
        """A row for each head: its role, and for each target TARGET, TARGET_null and TARGET_twin.

        TARGET_low and TARGET_high bound the score less its null. A head has the role whose lower
        bound is the highest, if that is over 0.03.
        """
        table = self._places()
        for target in self.targets:
            for source, suffix in ((MODEL, ""), (NULL, "_null"), (TWIN, "_twin")):
                if (source, target) in self.scores:
                    table[target + suffix] = self.scores[source, target].mean(0).ravel()
            table[[f"{target}_low", f"{target}_high"]] = self._excess(target)[:, 1:]
        lows = table[[f"{target}_low" for target in self.targets]].to_numpy()
        lows = np.minimum(lows, table[self.targets].to_numpy())  # a negative null is no merit
        best = np.array(self.targets)[lows.argmax(1)]
        table.insert(2, "role", np.where(lows.max(1) > MIN_EXCESS, best, NO_ROLE))
        return table

    def ranked(self, target: str = "copying") -> list[str]:
        """Every head's name, from the one whose score lies farthest above its null."""
        if target not in self.targets:
            raise unknown("target of these tasks", target, self.targets)
        order = np.argsort(-self._excess(target)[:, 0], kind="stable")
        return [head_name(*place) for place in self._places().to_numpy()[order]]

    @property
    def sentence(self) -> str:
        """The finding in words."""
        table, parts = self.table(), []
        for target in self.targets:
            if len(own := table[table["role"] == target]):
                top = own.loc[own[f"{target}_low"].idxmax()]
                name = head_name(top["layer"], top["head"])
                figures = f"{top[target]:.2f}, against a null of {top[f'{target}_null']:z.2f}"
                parts.append(f"{len(own)} attend {TARGETS[target]}, {name} most ({figures})")
        if not parts:
            return f"None of the {len(table)} heads attends to any target more than its null."
        return f"Of {len(table)} heads, {'; '.join(parts)}."

    def plot(self) -> Any:
        """A map for each target, of each head's score less its null."""
        from workbench.interventions import plots

        return plots.head_scores_figure(self.table(), self.targets, self.sentence)


@one_thread()
def head_scores(
    model: Model,
    tasks: Tasks = None,
    n_tasks: int = DEFAULT_TASKS,
    seed: int = 0,
    *,
    controls: bool = True,
) -> HeadScores:
    """Whether the queries' attention goes whole periods back ("copying"), to the latest tenth of
    the context ("recent"), to the nearest tenth ("near"), or to the tenth with "like_labels".

    Each score has a null: another task's period, or as many points elsewhere. Copying needs tasks
    with a calendar, or a label `period` (in steps) or `frequency`. The control is the twin.
    """
    model = as_model(model)
    model.layer_hooks("pattern")
    pairs = held_out(model, tasks, n_tasks, seed)
    rows, targets = _Rows(model, pairs), _targets(model, pairs)

    def scored(network: Hooked, source: str) -> dict[tuple[str, str], Array]:
        patterns = recorded(network, pairs.base_inputs, rows.hooks)[1].values()
        wanted = {(source, name): own.points for name, own in targets.items()}
        if source == MODEL:
            wanted |= {(NULL, name): own.null for name, own in targets.items()}
        return {
            key: np.stack([rows.excess(pattern, points) for pattern in patterns], axis=1)
            for key, points in wanted.items()
        }

    scores = scored(model, MODEL)
    twin, notes = on_twin(model, lambda twin: scored(twin, TWIN), controls)
    if "copying" in targets and (targets["copying"].points == targets["copying"].null).all():
        notes += ("These tasks share one period, so copying cannot be told from a fixed lag.",)
    return HeadScores(scores | (twin or {}), notes)


class Knockout(LossRises):
    """The loss when the queries may not attend to some points, beside as many other points."""

    edit = "target"

    @property
    def sentence(self) -> str:
        own = self.table().query("source == @MODEL")
        target = own.loc[own["low"].idxmax(), "target"]
        return f"Blocking attention {TARGETS[target]} {self._beside(target, _OTHER_POINTS)}."


_OTHER_POINTS = "blocking other points"


def _blocking(
    model: Hooked, rows: _Rows, points: Array, heads: dict[int, list[int] | None]
) -> Edits:
    """A softmax shares the blocked attention among the other keys. Any other pattern loses it."""

    def edit(hook: str, own: list[int] | None, value: float) -> Callable[[Tensor], Tensor]:
        return lambda scores: scores.masked_fill(
            rows.blocked(points, scores) & head_mask(model, hook, own, scores), value
        )

    edits = {}
    for layer, own in heads.items():
        has_softmax = model.has_hook(layer_hook("attn_scores", layer))
        hook = model.hook_at("attn_scores" if has_softmax else "pattern", layer)
        edits[hook] = edit(hook, own, -torch.inf if has_softmax else 0)
    return edits


@one_thread()
def knockout(
    model: Model,
    tasks: Tasks = None,
    target: str | None = None,
    *,
    heads: Sequence[str] | None = None,
    n_tasks: int = DEFAULT_TASKS,
    seed: int = 0,
    controls: bool = True,
) -> Knockout:
    """The rise in loss when the queries may not attend to one of `head_scores`'s targets.

    By default each target is blocked in turn, in every head. The controls are the target's null and
    the twin. The context's own rows still attend freely, and may pass on what they read.
    """
    model = as_model(model)
    model.layer_hooks("pattern")
    pairs = held_out(model, tasks, n_tasks, seed)
    rows, targets = _Rows(model, pairs), _targets(model, pairs)
    if target is not None and target not in targets:
        raise unknown("target of these tasks", target, targets)
    chosen: Any = dict.fromkeys(model.layers) if heads is None else named_heads(model, heads)

    def run(network: Hooked, with_controls: bool) -> Edited:
        blocked = {
            (MODEL, name): targets[name].points for name in ([target] if target else targets)
        }
        if with_controls:
            blocked |= {(_OTHER_POINTS, name): targets[name].null for _, name in list(blocked)}
        return {
            key: losses_with(network, pairs, _blocking(network, rows, points, chosen))
            for key, points in blocked.items()
        }

    return Knockout.measured(model, pairs, run, controls)
