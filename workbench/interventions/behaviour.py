"""Which simple rule a model follows, layer by layer, and whether it responds as that rule does."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from probes.results import Finding
from workbench.core.arrays import Array
from workbench.core.errors import MissingPart, unknown
from workbench.core.progress import Progress, in_notebook
from workbench.core.statistics import SMALLEST_DIVISOR, bootstrap, mean_interval
from workbench.core.threads import one_thread
from workbench.interventions.heads import periods_of
from workbench.interventions.held_out import (
    DEFAULT_TASKS,
    Tasks,
    as_channels,
    held_out,
    loss_name,
    predictions,
)
from workbench.interventions.losses import MODEL
from workbench.interventions.pairs import Pairs
from workbench.interventions.runs import lens_hooks, on_twin, recorded
from workbench.interventions.simple_rules import MEAN, Task, as_probabilities, rules_for
from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model
from workbench.models.twins import TWIN

VOTE = "a vote by attention"
_NUDGE_STD = 0.3
"""In deviations of y."""
_RELABELLED_SHARE = 0.1
_MIN_PROBABILITY = 1e-6
_MIN_AGREEMENT = 0.5
_N_GROUPS = 3


def _squares(values: Array) -> Array:
    return np.square(values).mean((1, 2))


def _explained(missed: Array, total: Array) -> Array:
    return 1 - missed / (total + SMALLEST_DIVISOR)


def _correlation(both: Array, first: Array, second: Array) -> Array:
    return both / np.sqrt(first * second + SMALLEST_DIVISOR)


@dataclass(frozen=True, eq=False, repr=False)
class RuleComparison(Finding):
    """A model's predictions beside those of simple rules. Each array is [task, query, channel]."""

    measure: str
    truth: Array
    predicted: dict[str, Array]
    """By the model, by each rule and by the twin."""
    moved: dict[str, Array]
    """How each of those changes when the context's y is nudged."""
    by_layer: dict[int, Array]
    """The output head's reading of each layer."""
    votes: dict[int, Array]
    """The context's y, weighed by each layer's attention."""
    labels: dict[str, Array]
    notes: tuple[str, ...] = ()

    @property
    def rules(self) -> list[str]:
        """Their names."""
        return [name for name in self.predicted if name not in (MODEL, TWIN)]

    def _losses(self, source: str) -> Array:
        if self.truth.shape[2] == 1:
            return _squares(self.predicted[source] - self.truth)
        return -np.log((self.predicted[source] * self.truth).sum(2).clip(_MIN_PROBABILITY)).mean(1)

    def _misses(self, own: Array, other: Array) -> tuple[Array, Array]:
        return _squares(own - other), _squares(own - self.predicted[MEAN])

    def _response(self, source: str) -> tuple[float, float, float]:
        own, other = self.moved[MODEL], self.moved[source]
        return bootstrap(_correlation, (own * other).mean((1, 2)), _squares(own), _squares(other))

    def table(self) -> pd.DataFrame:
        """A row for the model, each rule and the twin, with three measures and their intervals.

        `agreement` is the R² of a source for the model's prediction. Two good predictors agree
        whatever their method, so `response` correlates their changes when y is nudged.
        """
        rows = []
        for source, own in self.predicted.items():
            agreement = bootstrap(_explained, *self._misses(self.predicted[MODEL], own))
            loss = mean_interval(self._losses(source))
            rows.append((source, *loss, *agreement, *self._response(source)))
        measures = ("loss", "agreement", "response")
        columns = [name + end for name in measures for end in ("", "_low", "_high")]
        return pd.DataFrame(rows, columns=["source", *columns])

    def layers(self) -> pd.DataFrame:
        """Each layer's agreement with each rule, and with a vote by that layer's own attention."""
        rows = []
        for layer, own in self.by_layer.items():
            others = {name: self.predicted[name] for name in self.rules if name not in (MEAN, VOTE)}
            others |= {VOTE: self.votes[layer]} if self.votes else {}
            for name, other in others.items():
                rows.append((layer, name, *bootstrap(_explained, *self._misses(own, other))))
        return pd.DataFrame(rows, columns=["layer", "rule", "agreement", "low", "high"])

    def where(self, label: str = "query") -> pd.DataFrame:
        """Each rule's agreement among the first, middle and last queries, or by a task's label."""
        if label != "query" and label not in self.labels:
            raise unknown("label", label, ["query", *self.labels])
        values = pd.Series(self.labels.get(label, np.arange(1, self.truth.shape[1] + 1)))
        is_few = values.dtype.kind not in "fiu" or values.nunique() <= _N_GROUPS
        groups = values if is_few else pd.qcut(values, _N_GROUPS, duplicates="drop")
        rows = []
        for group, members in values.groupby(groups, observed=True).indices.items():
            chosen = (members,) if label in self.labels else (slice(None), members)
            own, level = self.predicted[MODEL][chosen], self.predicted[MEAN][chosen]
            for name in self.rules[1:]:
                misses = _squares(own - self.predicted[name][chosen]), _squares(own - level)
                rows.append((str(group), name, *bootstrap(_explained, *misses)))
        return pd.DataFrame(rows, columns=[label, "rule", "agreement", "low", "high"])

    @property
    def beats_the_mean(self) -> bool:
        """Whether its loss is clearly under that of the context's mean."""
        return mean_interval(self._losses(MEAN) - self._losses(MODEL))[1] > 0

    @property
    def is_better_than_its_controls(self) -> bool:
        """Whether it clearly beats the twin too."""
        twin = self._losses(TWIN if TWIN in self.predicted else MEAN)
        return self.beats_the_mean and mean_interval(twin - self._losses(MODEL))[1] > 0

    @property
    def sentence(self) -> str:
        """The finding in words."""
        table = self.table().set_index("source")
        own, rules = f"Its {self.measure} is {table.loss[MODEL]:.3g}", table.loc[self.rules]
        if not self.beats_the_mean:
            return f"{own}, which is no clear gain on the {table.loss[MEAN]:.3g} of {MEAN}."
        if not self.is_better_than_its_controls:
            return f"{own}, which is no clear gain on the untrained twin's {table.loss[TWIN]:.3g}."
        best = rules["loss"].idxmin()
        _, low, high = mean_interval(self._losses(MODEL) - self._losses(best))
        how = "clearly under" if high < 0 else "clearly over" if low > 0 else "not clearly unlike"
        words = f"{own}, {how} the {table.loss[best]:.3g} of the best simple rule, {best}."
        alike = rules[rules["agreement_low"] > _MIN_AGREEMENT]
        if alike.empty:
            return f"{words} No rule clearly gives half of its predictions' variance."
        name = alike["response"].idxmax()
        return (
            f"{words} It is most like {name}, which gives {alike.agreement[name]:.0%} of its "
            f"predictions' variance, and whose response to nudged labels correlates at "
            f"{alike.response[name]:.2f} with its own."
        )

    def plot(self) -> Any:
        """Each source's loss, and how closely the model follows it."""
        from workbench.interventions import plots

        return plots.rules_figure(self.table(), self.measure, self.sentence)

    def plot_layers(self) -> Any:
        """Each layer's agreement with each rule."""
        from workbench.interventions import plots

        if not self.by_layer:
            raise MissingPart("This model has no output head to apply to an earlier layer.")
        return plots.rules_by_layer_figure(self.layers())


def _nudged(pairs: Pairs, seed: int) -> Array:
    """The context's y with some noise added, or with a tenth of its labels drawn again."""
    rng, y = np.random.default_rng(seed), pairs.base
    if pairs.n_classes:
        return np.where(rng.random(y.shape) < _RELABELLED_SHARE, rng.permuted(y, axis=1), y)
    return y + _NUDGE_STD * y.std(1, keepdims=True) * rng.standard_normal(y.shape)


def _is_forecast(model: Hooked, pairs: Pairs) -> bool:
    if pairs.x[0, 0].size > 1 or pairs.n_classes:
        return model.is_forecaster
    return bool((pairs.queries.min(1) > pairs.x.max(1)).all())


def _by_rules(model: Hooked, pairs: Pairs, y: Array, progress: Progress) -> dict[str, Array]:
    """In the units of the bases' own y."""
    x, x_query = (own.reshape(*own.shape[:2], -1) for own in (pairs.x, pairs.queries))
    z, periods = as_channels(y, pairs.base, pairs.n_classes), periods_of(pairs)
    found: dict[str, list[Array]] = {}
    for index in range(len(y)):
        period = None if periods is None else periods[index]
        truth = pairs.base_truth[index] if pairs.base_truth else None
        level = pairs.base[index].mean() / pairs.base[index].std() if truth else 0.0
        task = Task(x[index], z[index], x_query[index], period, truth, level)
        for name, rule in rules_for(task, _is_forecast(model, pairs)).items():
            found.setdefault(name, []).append(as_probabilities(rule(task)))
        progress("fitting simple rules", index + 1, len(y))
    return {name: np.stack(own) for name, own in found.items()}


def _vote_hooks(model: Hooked) -> dict[int, str]:
    with suppress(MissingPart):
        hooks = dict(enumerate(model.layer_hooks("pattern")))
        if all(model.rows(hook) in ("points", "queries") for hook in hooks.values()):
            return hooks
    return {}


def _vote(model: Hooked, hook: str, pattern: torch.Tensor, z: Array, n_query: int) -> Array:
    """The mean over the heads. Weights may be negative, so it is departures that are weighed."""
    weights = model.query_attention(hook, pattern, z.shape[1], n_query).mean(1)
    level = z.mean(1, keepdims=True)
    return as_probabilities(level + weights.cpu().double().numpy() @ (z - level))


@torch.no_grad()
def _read(
    model: Hooked, pairs: Pairs, y: Array
) -> tuple[Array, dict[int, Array], dict[int, Array]]:
    """The prediction from this y, that of each layer, and each layer's vote."""
    layers: dict[int, str] = {}
    with suppress(MissingPart):
        layers = lens_hooks(model)
    inputs, patterns = pairs.base_inputs._replace(y=y), _vote_hooks(model)
    out, seen = recorded(model, inputs, [*layers.values(), *patterns.values()])

    def predicted(output: Any) -> Array:
        own = predictions(model, output, y, pairs.n_classes)
        if own.shape[:2] != pairs.queries.shape[:2]:
            raise MissingPart("This model has no prediction for each query.")
        if pairs.n_classes:
            return own
        return as_channels(y.mean(1)[:, None] + y.std(1)[:, None] * own[..., 0], pairs.base, 0)

    by_layer = {}
    with suppress(MissingPart):
        by_layer = {
            at: predicted(model.output_from(seen[h], *inputs[:3], pairs.n_classes))
            for at, h in layers.items()
        }
    z, n_query = as_channels(y, pairs.base, pairs.n_classes), pairs.queries.shape[1]
    votes = {at: _vote(model, hook, seen[hook], z, n_query) for at, hook in patterns.items()}
    return predicted(out), by_layer, votes


@one_thread()
def compare_rules(
    model: Model,
    tasks: Tasks = None,
    n_tasks: int = DEFAULT_TASKS,
    seed: int = 0,
    *,
    controls: bool = True,
    progress: Progress = in_notebook,
) -> RuleComparison:
    """The model beside simple rules: how well each predicts, and which one the model follows.

    A forecast stands beside the last value, copying the best motif, and the seasonal naive and
    mean. Other tasks have nearest neighbours, a linear fit, a fitted GP and the nearest class mean.
    The exact GP joins where the kernel is known, and the vote by the attention of the layer that
    agrees best. The control is the twin.
    """
    model = as_model(model)
    pairs = held_out(model, tasks, n_tasks, seed)
    nudged = _nudged(pairs, seed)
    (own, by_layer, votes), (other, _, other_votes) = (
        _read(model, pairs, y) for y in (pairs.base, nudged)
    )
    before = {MODEL: own, **_by_rules(model, pairs, pairs.base, progress)}
    after = {MODEL: other, **_by_rules(model, pairs, nudged, progress)}
    if votes:
        layer = min(votes, key=lambda layer: _squares(votes[layer] - own).mean())
        before[VOTE], after[VOTE] = votes[layer], other_votes[layer]
    twin, notes = on_twin(
        model, lambda twin: [_read(twin, pairs, y)[0] for y in (pairs.base, nudged)], controls
    )
    if twin:
        before[TWIN], after[TWIN] = twin
    truth = as_channels(np.asarray(pairs.base_query), pairs.base, pairs.n_classes)
    moved = {source: after[source] - before[source] for source in before}
    measure, labels = loss_name(pairs.n_classes), pairs.base_labels
    found = RuleComparison(measure, truth, before, moved, by_layer, votes, labels, notes)
    return replace(found, notes=(*notes, f"The vote is that of layer {layer}.")) if votes else found
