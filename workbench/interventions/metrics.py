"""How far an edit moves a model's output from the base's towards the donor's, or the exact GP's."""

from collections.abc import Callable, Mapping
from dataclasses import InitVar, dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probes.results import Result
from workbench.core.arrays import Array
from workbench.core.errors import InputError, MissingPart, unknown
from workbench.core.statistics import ratio_intervals
from workbench.interventions.pairs import Pairs, exact_predictions
from workbench.kernels.exact import Prediction
from workbench.models.hooked import Hooked
from workbench.models.inputs import location_and_scale

METRICS = ("mean", "log_std", "nll")
TARGETS = ("donor", "gp")
Metric = str | Callable[[Any], Tensor] | None
"""One of METRICS, or a function from the model's raw output to a tensor with a row for each pair.

None is the mean too, but scored by the gap that is closed rather than by the share of the way.
"""


class NoDifference(InputError):
    """Base and donor give one output, so an effect would be 0/0."""


@dataclass(frozen=True)
class Effect(Result):
    """0 where an edit changes nothing and 1 where it does all, with a 95% interval over pairs."""

    value: float
    low: float
    high: float
    # No field, so that `astuple(effect)` is the three numbers.
    beside: InitVar[Mapping[str, "Effect"] | None] = None

    def __post_init__(self, beside: Mapping[str, "Effect"] | None) -> None:
        self.__dict__["_controls"] = dict(beside or {})

    @property
    def controls(self) -> dict[str, "Effect"]:
        """The same measure where it should find nothing, by each control's name."""
        return dict(self.__dict__["_controls"])

    def table(self) -> pd.DataFrame:
        """Columns source, effect, low and high."""
        sources = {"model": self, **self.controls}
        rows = [(name, one.value, one.low, one.high) for name, one in sources.items()]
        return pd.DataFrame(rows, columns=["source", "effect", "low", "high"])

    def plot(self) -> Any:
        from workbench.interventions import plots

        return plots.effect_figure(self.table())

    def __str__(self) -> str:
        controls = "".join(f"; {name} {one.value:.2f}" for name, one in self.controls.items())
        return f"effect {self.value:.3f} [{self.low:.3f}, {self.high:.3f}]{controls}"


def metric_name(metric: Metric) -> str:
    if callable(metric):
        return getattr(metric, "__name__", "function")
    return metric or "mean"


def _numpy(values: Tensor) -> Array:
    return values.detach().cpu().numpy()


class Ruler:
    """Reads a metric from outputs, and measures it along the way from the base to a target.

    The share of the way is ⟨edited − base, target − base⟩ / |target − base|², which is additive
    over causes. The gap closed, 1 − |edited − target|² / |base − target|², also counts any move
    to the side or past the target.
    """

    def __init__(
        self, model: Hooked, pairs: Pairs, metric: Metric, against: str, base: Any, donor: Any
    ) -> None:
        """`base` and `donor` are the two clean outputs."""
        if not (metric is None or callable(metric) or metric in METRICS):
            raise unknown("metric", metric, METRICS)
        if against not in TARGETS:
            raise unknown("target", against, TARGETS)
        self.model, self.pairs = model, pairs
        self.metric = "mean" if against == "gp" and metric is None else metric
        self._y = torch.tensor(pairs.base)
        self._scale = location_and_scale(self._y)[1]
        # With the data held fixed, it is the base's held-out values that are to be predicted.
        self._scored = pairs if against == "gp" else pairs.swapped()
        self.start = self.read(base)
        self.way = self._way_of_the_gp() if against == "gp" else self.read(donor) - self.start
        self._total = self.way.square().mean(1)
        if not self._total.isfinite().all():
            raise InputError("The model's output contains NaN or infinity.")
        if not self._total.any():
            what = "have the same exact GP" if against == "gp" else "give the same output"
            raise NoDifference(f"Base and donor {what}, so there is no effect to find.")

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
        return values.reshape(len(values), -1)

    def _read(self, out: Any) -> Tensor:
        if self.metric is None:
            return self.model.output_readout(out)
        if callable(self.metric):
            return self.metric(out)
        if self.metric == "nll":
            return self.model.nll(out, self._scored.base, self._held_out()).mean(1)
        mean, std = self.model.moments(out, self._y)
        if self.metric == "mean":
            return mean / self._scale.to(mean)
        if std.isnan().all() and not mean.isnan().any():
            raise MissingPart("This model has no predictive deviation; use the metric 'mean'.")
        return std.log()

    def _held_out(self) -> Array:
        if self._scored.base_query is None:
            raise InputError(
                "The metric 'nll' needs held-out values: use make_pairs(..., vary=) or queries=, "
                "or give Pairs an x_query, a base_query and a donor_query."
            )
        return self._scored.base_query

    def _way_of_the_gp(self) -> Tensor:
        if callable(self.metric):
            raise InputError(f"The exact GP needs a named metric: {', '.join(METRICS)}.")

        def read(exact: Prediction) -> Array:
            if self.metric == "nll":
                return exact.nll(self._held_out()).mean(1, keepdims=True)
            if self.metric == "mean":
                return exact.mean / _numpy(self._scale)
            return np.log(exact.std)

        own, changed = map(read, exact_predictions(self.pairs))
        if own.shape != self.start.shape:
            raise MissingPart("This model has no prediction for each query.")
        return self.start.new_tensor(changed - own)

    def along(self, change: Tensor) -> Tensor:
        """[pairs]: how far a change of the readings goes along the way."""
        return (change * self.way).mean(1)

    def _closed(self, change: Tensor) -> Tensor:
        return self._total - (change - self.way).square().mean(1)

    def gained(self, out: Any) -> Tensor:
        """[pairs]: each pair's part of the effect, before it is divided by the whole way."""
        change = self.read(out) - self.start
        return self._closed(change) if self.metric is None else self.along(change)

    def score(self, out: Any) -> Tensor:
        """The effect, as a number that can be differentiated."""
        return self.gained(out).sum() / self._total.sum()

    def gap_closed(self, out: Any) -> Tensor:
        return self._closed(self.read(out) - self.start).sum() / self._total.sum()

    def shares(self, gained: Tensor) -> Array:
        """[edit, (effect, low, high)], from what each pair gained under each edit."""
        return ratio_intervals(_numpy(gained), _numpy(self._total))

    def share(self, gained: Tensor) -> Effect:
        return Effect(*self.shares(gained[None])[0].tolist())

    def effect(self, out: Any) -> Effect:
        return self.share(self.gained(out))
