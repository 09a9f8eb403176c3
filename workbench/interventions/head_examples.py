"""Heads at work on single tasks: where one looks, and what is predicted without some."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from probes.arrays import plain_array
from probes.results import Finding
from workbench.core.arrays import Array
from workbench.core.errors import InputError, Setting
from workbench.core.statistics import SMALLEST_SCALE
from workbench.core.threads import one_thread
from workbench.interventions.ablation import check_kind, without_heads
from workbench.interventions.circuits.names import head_name
from workbench.interventions.heads import attention_on_points
from workbench.interventions.held_out import DEFAULT_TASKS, Tasks, held_out, loss_name, losses
from workbench.interventions.pairs import Pairs
from workbench.interventions.places import checked_heads, named_heads
from workbench.interventions.runs import Edits, run_edited
from workbench.models.registry import Model, as_model

_TOP_SHARE = 0.1
_MAX_NAMED = 3


def _require_index(name: str, index: int, count: int) -> None:
    if index not in range(count):
        raise InputError(Setting(name, index), f" must be from 0 to {count - 1}.")


def _has_one_input(pairs: Pairs) -> bool:
    return pairs.x[0, 0].size == 1


def _drawn_along_x(pairs: Pairs, *predictions: Array) -> dict[str, Array]:
    """Every task's x and y, as [task, value]; none if the tasks have several inputs."""
    if not _has_one_input(pairs):
        return {}
    x = np.concatenate([pairs.x, pairs.queries], axis=1)
    return {"x": x, "y": np.hstack([pairs.base, np.asarray(pairs.base_query), *predictions])}


def _series(name: str, position: Array, y: Array, **more: Any) -> pd.DataFrame:
    rows = pd.DataFrame({"series": name, "position": position.ravel(), "y": y, **more})
    return rows.sort_values("position", kind="stable")


@dataclass(frozen=True, eq=False, repr=False)
class HeadAttention(Finding):
    """One head's attention from each held-out point to each point of its task's context."""

    head: str
    pairs: Pairs
    """Their bases are the tasks."""
    weights: Array
    """[task, n_query, n_context]. Points that share a patch share its weight."""

    def table(self, task: int = 0, query: int = 0) -> pd.DataFrame:
        """Columns series, position, y, weight and query, of one task.

        The position is x; with several inputs, it is the distance from the chosen query.
        """
        pairs, (n_tasks, n_query, _) = self.pairs, self.weights.shape
        _require_index("task", task, n_tasks)
        _require_index("query", query, n_query)
        x, x_query = pairs.x[task], pairs.queries[task]
        if not _has_one_input(pairs):
            centre, spread = x_query[query], x.std(0).clip(min=SMALLEST_SCALE)
            x, x_query = (np.linalg.norm((own - centre) / spread, axis=1) for own in (x, x_query))
        y_query, numbers = np.asarray(pairs.base_query)[task], np.arange(n_query)
        parts = [
            _series("context", x, pairs.base[task], weight=self.weights[task, query]),
            _series("held out", x_query, y_query, query=numbers),
        ]
        table = pd.concat(parts, ignore_index=True).astype({"query": "Int64"})
        table.loc[table["query"] == query, "series"] = "query"
        return table

    def describe(self, task: int = 0, query: int = 0) -> str:
        """In words, where one query's attention goes."""
        context = self.table(task, query).query("series == 'context'")
        sizes = context["weight"].abs()
        if np.allclose(sizes, sizes.max(), rtol=1e-3, atol=0):
            return f"{self.head} gives every point of the context a weight of {sizes.max():.2g}."
        top = context[sizes == sizes.max()]
        first, last = top["position"].min(), top["position"].max()
        place = f"{first:z.2f}" if first == last else f"{first:z.2f} to {last:z.2f}"
        count = max(round(_TOP_SHARE * len(context)), 1)
        return (
            f"{self.head} gives its largest weight, {top['weight'].iloc[0]:.2g}, at "
            f"{'x =' if _has_one_input(self.pairs) else 'a distance of'} {place}. The {count} "
            f"largest of the {len(context)} weights make up "
            f"{sizes.nlargest(count).sum() / sizes.sum():.0%} of their total size."
        )

    def plot(self, task: int = 0, query: int = 0) -> Any:
        """One task's points, above the weights that one of its queries gives them."""
        from workbench.interventions import head_plots

        x_title = "x" if _has_one_input(self.pairs) else "distance from the query"
        table, note = self.table(task, query), self.describe(task, query)
        weights = np.pad(self.weights[:, query], ((0, 0), (1, 0)))  # the fill starts at zero
        ranges = head_plots.shared_ranges(task, weight=weights, **_drawn_along_x(self.pairs))
        return head_plots.attention_figure(table, x_title, ranges, note)

    @property
    def sentence(self) -> str:
        """`describe`, of the first task."""
        return self.describe()


@one_thread()
def head_attention(
    model: Model, tasks: Tasks = None, *, head: str, n_tasks: int = DEFAULT_TASKS, seed: int = 0
) -> HeadAttention:
    """Where a head, such as "L3H2", looks in the tasks that `head_scores` scores it on."""
    model = as_model(model)
    model.layer_hooks("pattern")
    ((layer, (index,)),) = named_heads(model, [head]).items()
    pairs = held_out(model, tasks, n_tasks, seed)
    weights = attention_on_points(model, pairs, layer, index)
    return HeadAttention(head_name(layer, index), pairs, weights)


@dataclass(frozen=True, eq=False, repr=False)
class AblatedPrediction(Finding):
    """Each task's prediction as it is, and without some heads."""

    heads: tuple[str, ...]
    pairs: Pairs
    """Their bases are the tasks."""
    predicted: Array
    """[(intact, ablated), task, n_query]: the mean, or the probability of the query's class."""
    losses: Array
    """[(intact, ablated), task]"""

    def table(self, task: int = 0) -> pd.DataFrame:
        """Columns series, position and y, of one task.

        The position is x. With several inputs or with classes it is the rank of a held-out row, by
        its y or by the probability of its class, and the context is left out.
        """
        pairs = self.pairs
        _require_index("task", task, pairs.n_pairs)
        (intact, ablated), truth = self.predicted[:, task], np.asarray(pairs.base_query)[task]
        curves = {"intact": intact, "ablated": ablated}
        if not pairs.n_classes:
            curves["held out"] = truth
        if self._is_along_x:
            parts = [_series("context", pairs.x[task], pairs.base[task])]
            position = pairs.queries[task]
        else:
            parts, position = [], (intact if pairs.n_classes else truth).argsort().argsort()
        parts += [_series(name, position, y) for name, y in curves.items()]
        return pd.concat(parts, ignore_index=True)

    @property
    def _is_along_x(self) -> bool:
        return _has_one_input(self.pairs) and not self.pairs.n_classes

    def describe(self, task: int = 0) -> str:
        """In words, what one task's prediction loses."""
        _require_index("task", task, self.pairs.n_pairs)
        (before, after), count = self.losses[:, task], len(self.heads)
        which = ", ".join(self.heads) if count <= _MAX_NAMED else f"these {count} heads"
        moved = np.abs(self.predicted[1, task] - self.predicted[0, task]).max()
        return (
            f"Without {which}, the prediction moves by up to {moved:.2g}, and this task's "
            f"{loss_name(self.pairs.n_classes)} goes from {before:.3g} to {after:.3g}."
        )

    def plot(self, task: int = 0) -> Any:
        """One task's two predictions, beside its held-out values."""
        from workbench.interventions import head_plots

        x_title = "x" if self._is_along_x else "held-out rows, in order"
        y_title = "probability of the true class" if self.pairs.n_classes else "y"
        drawn = _drawn_along_x(self.pairs, *self.predicted) if self._is_along_x else {}
        table, ranges = self.table(task), head_plots.shared_ranges(task, **drawn)
        return head_plots.prediction_figure(table, x_title, y_title, ranges, self.describe(task))

    @property
    def sentence(self) -> str:
        """`describe`, of the first task."""
        return self.describe()


@one_thread()
@torch.no_grad()
def ablated_prediction(
    model: Model,
    tasks: Tasks = None,
    *,
    heads: Sequence[str],
    kind: str = "mean",
    n_tasks: int = DEFAULT_TASKS,
    seed: int = 0,
) -> AblatedPrediction:
    """The predictions that `ablate` scores with the same arguments, to look at one by one."""
    model = as_model(model)
    names = checked_heads(model, heads)
    pairs = held_out(model, tasks, n_tasks, seed)
    check_kind(kind, pairs)

    def run(edits: Edits) -> tuple[Array, Array]:
        out = run_edited(model, pairs.base_inputs, edits)
        if pairs.n_classes:
            predicted = (-model.log_loss(out, pairs.base_query)).exp()
        else:
            predicted = model.moments(out, pairs.base)[0]
        return plain_array(predicted), losses(model, pairs, out)

    predicted, by_task = zip(run({}), run(without_heads(model, names, kind)), strict=True)
    return AblatedPrediction(tuple(names), pairs, np.stack(predicted), np.stack(by_task))
