"""Metrics, and the normalised effect: how far an edit moves one from the base's to the target's."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probes.arrays import plain_array
from probes.results import Result
from workbench.core.arrays import Array
from workbench.core.errors import InputError, MissingPart, Setting, unknown
from workbench.core.statistics import ratio_intervals
from workbench.interventions.pairs import Pairs, exact_predictions, usual_metric
from workbench.kernels.exact import Prediction
from workbench.models.hooked import Hooked
from workbench.models.inputs import location_and_scale, widened

NUMBER_METRICS, CLASS_METRICS = ("mean", "log_std", "nll"), ("logit_diff", "log_loss")
METRICS = (*NUMBER_METRICS, *CLASS_METRICS)
TARGETS = ("donor", "gp")
SCORES = {"effect": "normalised effect", "gap_closed": "gap closed"}
"""Each with its name in words."""
Metric = str | Callable[[Any], Tensor] | None
"""One of METRICS, or a function from the model's raw output to a tensor with a row for each pair.

None is the pairs' usual metric.
"""
_ROUNDING = 1e-6
"""Of a named metric, which is in deviations of y or in nats. A smaller difference is none."""


class Unscorable(InputError):
    """The outputs for base and donor are alike or not finite, so no effect can be normalised."""


@dataclass(frozen=True)
class Effect(Result):
    """0 where an edit changes nothing and 1 where it does all, with a 95% interval over pairs."""

    value: float
    low: float
    high: float
    controls: dict[str, "Effect"] = field(default_factory=dict, hash=False)
    """The same measure where it should find nothing, by each control's name."""
    measure: str = SCORES["effect"]
    """What `value` is, such as "normalised effect on log_std"."""
    notes: tuple[str, ...] = ()

    @property
    def with_interval(self) -> tuple[float, float, float]:
        """(value, low, high)"""
        return self.value, self.low, self.high

    def table(self) -> pd.DataFrame:
        """Columns source, effect, low and high."""
        sources = {"model": self, **self.controls}
        rows = [(name, *one.with_interval) for name, one in sources.items()]
        return pd.DataFrame(rows, columns=["source", "effect", "low", "high"])

    def plot(self) -> Any:
        from workbench.interventions import plots

        return plots.effect_figure(self.table(), self.measure)

    def __str__(self) -> str:
        own = f"{self.measure}: {self.value:.3f} [{self.low:.3f}, {self.high:.3f}]"
        controls = "".join(f"; {name} {one.value:.2f}" for name, one in self.controls.items())
        return "\n".join([own + controls, *self.notes])


def measuring(table: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Give a table of effects an `Effect`'s measure, for its figure's axis."""
    table.attrs["measure"] = measure
    return table


def _default_metric(model: Hooked, pairs: Pairs, out: Any) -> str | Callable[[Any], Tensor]:
    """The pairs' usual metric, or all that the model has: its mean, or else its raw output."""

    def output(out: Any) -> Tensor:
        return model.output_readout(out)

    if pairs.n_classes:
        return "logit_diff"
    try:
        _, std = model.moments(out, pairs.base)
    except MissingPart:
        return output
    return "mean" if std.isnan().all() else usual_metric(pairs.vary)


class NormalisedMetric:
    """A metric on the scale where the base's output is 0 and the target's is 1.

    The normalised effect is ⟨edited − base, target − base⟩ / |target − base|², which is additive
    over causes. The gap closed, 1 − |edited − target|² / |base − target|², also counts any move
    to the side or past the target.
    """

    def __init__(
        self,
        model: Hooked,
        pairs: Pairs,
        metric: Metric,
        base: Any,
        donor: Any,
        against: str = "donor",
        score: str = "effect",
    ) -> None:
        """`base` and `donor` are the two unedited outputs."""
        if not (metric is None or callable(metric) or metric in METRICS):
            raise unknown("metric", metric, METRICS)
        if against not in TARGETS:
            raise unknown("target", against, TARGETS)
        if score not in SCORES:
            raise unknown("score", score, SCORES)
        self.model, self.pairs, self.against, self.score = model, pairs, against, score
        self.metric = _default_metric(model, pairs, base) if metric is None else metric
        has_scale = np.ptp(pairs.base, axis=1, keepdims=True) > 0
        self._units = torch.tensor(np.where(has_scale, pairs.base, pairs.donor))
        self._scale = location_and_scale(self._units)[1]
        self.of_base = self.read(base)
        if against == "gp":
            self.gap = self._gap_of_the_gp()
        else:
            donor = model.in_units_of(pairs.base, donor, *pairs.donor_inputs[:3])
            self.gap = self.read(donor) - self.of_base
        self._squared_gap = self.gap.square().mean(1)
        self._require_gap()

    @property
    def name(self) -> str:
        metric = self.metric
        return metric if isinstance(metric, str) else getattr(metric, "__name__", "function")

    @property
    def measure(self) -> str:
        return f"{SCORES[self.score]} on {self.name}"

    def _require_gap(self) -> None:
        if not self._squared_gap.isfinite().all():
            raise Unscorable("The output contains NaN or infinity.")
        rounding = 0 if callable(self.metric) else _ROUNDING
        if self._squared_gap.max().sqrt() <= rounding:
            what = "have the same exact GP" if self.against == "gp" else "give the same output"
            raise Unscorable(f"Base and donor {what}, so there is no effect on {self.name}.")

    def read(self, out: Any) -> Tensor:
        """[pairs, readings]. Every output is read in the base's units, since a model's
        standardising of y is no part of its network.
        """
        values = self._read(out)
        if not isinstance(values, Tensor) or values.shape[:1] != (self.pairs.n_pairs,):
            raise InputError(
                f"A metric must return a tensor with a row for each of the {self.pairs.n_pairs} "
                "pairs, as in: lambda out: out[..., 0]."
            )
        return widened(values.reshape(len(values), -1))

    def _read(self, out: Any) -> Tensor:
        if callable(self.metric):
            return self.metric(out)
        if self.metric == "logit_diff":
            return self._logit_diff(self.model.logits(out))
        if self.metric == "log_loss" or (self.metric == "nll" and self.pairs.n_classes):
            self.model.logits(out)  # refuses a regressor, before held-out values are asked for
            return self.model.log_loss(out, self._held_out()[1]).mean(1)
        if self.metric == "nll":
            return self.model.nll(out, *self._held_out()).mean(1)
        mean, std = self.model.moments(out, self._units)
        if self.metric == "mean":
            return mean / self._scale.to(mean)
        if std.isnan().all() and not mean.isnan().any():
            mean_instead = Setting("metric", "mean")
            raise MissingPart("This model has no predictive deviation; use ", mean_instead, ".")
        return std.log()

    def _logit_diff(self, logits: Tensor) -> Tensor:
        """The logit of the donor's true class, less the mean of the others'.

        Without held-out labels, each class has its turn.
        """
        n_classes = logits.shape[-1]
        leads = (logits - logits.mean(-1, keepdim=True)) * n_classes / (n_classes - 1)
        if self.pairs.donor_query is None:
            return leads
        labels = torch.tensor(self.pairs.donor_query, device=leads.device).long()
        return leads.take_along_dim(labels[..., None], dim=-1)

    def _held_out(self) -> tuple[Array, Array]:
        """The context whose units an output is in, and the values that it is to predict."""
        # The exact GP keeps the base's data, so it is the base's values that are predicted.
        scored = self.pairs if self.against == "gp" else self.pairs.swapped()
        if scored.base_query is None:
            raise InputError(
                f"The metric {self.name!r} needs held-out values: use make_pairs(..., vary=) or "
                "queries=, or give Pairs an x_query, a base_query and a donor_query."
            )
        if not self.model.scales_y:
            return scored.base, scored.base_query
        level, scale = map(plain_array, location_and_scale(torch.tensor(scored.base)))
        new_level, new_scale = map(plain_array, location_and_scale(self._units))
        return self.pairs.base, new_level + new_scale * (scored.base_query - level) / scale

    def _gap_of_the_gp(self) -> Tensor:
        if self.metric not in NUMBER_METRICS:
            raise InputError(f"The exact GP needs a named metric: {', '.join(NUMBER_METRICS)}.")

        def read(exact: Prediction) -> Array:
            if self.metric == "nll":
                return exact.nll(self._held_out()[1]).mean(1, keepdims=True)
            if self.metric == "mean":
                return exact.mean / plain_array(self._scale)
            return np.log(exact.std)

        own, changed = map(read, exact_predictions(self.pairs))
        if own.shape != self.of_base.shape:
            raise MissingPart("This model has no prediction for each query.")
        return self.of_base.new_tensor(changed - own)

    def along_gap(self, change: Tensor) -> Tensor:
        """[pairs]: each pair's part in the effect of this change of the readings."""
        return (change * self.gap).mean(1)

    def _closed(self, change: Tensor) -> Tensor:
        return self._squared_gap - (change - self.gap).square().mean(1)

    def by_pair(self, out: Any) -> Tensor:
        """[pairs]: each pair's part in the score, before it is normalised."""
        change = self.read(out) - self.of_base
        return self._closed(change) if self.score == "gap_closed" else self.along_gap(change)

    def normalised_effect(self, out: Any) -> Tensor:
        """One number that can be differentiated; `gap_closed` likewise."""
        return self.along_gap(self.read(out) - self.of_base).sum() / self._squared_gap.sum()

    def gap_closed(self, out: Any) -> Tensor:
        return self._closed(self.read(out) - self.of_base).sum() / self._squared_gap.sum()

    def intervals(self, by_pair: Tensor) -> Array:
        """[edit, (value, low, high)], from [edit, pairs]."""
        return ratio_intervals(plain_array(by_pair), plain_array(self._squared_gap))

    def effect_from(self, by_pair: Tensor) -> Effect:
        value, low, high = self.intervals(by_pair[None])[0].tolist()
        return Effect(value, low, high, measure=self.measure)

    def effect(self, out: Any) -> Effect:
        return self.effect_from(self.by_pair(out))
