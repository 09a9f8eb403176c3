"""One task through the model, with one feature's activity and what steering it does."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probes.results import Finding, Result
from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.kernels.exact import Prediction
from workbench.models.hooked import Hooked
from workbench.probing.features.recipe import tasks_for
from workbench.probing.features.report import FeatureReport, task_sample

_N_DENSE = 160
_SAME_DRAW = 1e-4
"""Tasks are drawn in single precision, which another machine may round differently."""


@dataclass(frozen=True)
class Task:
    x: Array
    y: Array
    x_query: Array
    periods: tuple[float, ...] = ()
    n_classes: int = 0
    """If not zero, the model classifies."""


def report_task(report: FeatureReport, index: int, model: Hooked) -> Task:
    """One of the report's tasks, drawn again. Where the model allows, with many more queries."""
    tasks = tasks_for(model, report.tasks)
    if not np.allclose(task_sample(tasks), report.sample, atol=_SAME_DRAW):
        raise InputError(f"Prior {tasks.prior!r} has changed since this report; measure it again.")
    if tasks.data:
        number, row = divmod(index, tasks.realisations)
        batch = tasks.take(number).batch()
    else:
        number, row = divmod(index, tasks.batch_size * tasks.realisations)
        batch = tasks.batch(number, row // tasks.realisations + 1)
    x, x_query = batch.x[row], batch.x_query[row]
    if x.ndim == 1 and model.is_forecaster:
        x_query = np.unique(x_query)
    elif x.ndim == 1:
        low, high = min(x.min(), x_query.min()), max(x.max(), x_query.max())
        x_query = np.union1d(x_query, np.linspace(low, high, _N_DENSE))
    return Task(x, batch.y[row], x_query, batch.periods, batch.n_classes * model.classifies)


@dataclass(frozen=True, eq=False, repr=False)
class Example(Finding):
    """One task, predicted as it is and with a feature steered.

    Of a classifier, a "mean" is the probability of the class that it predicts when unsteered.
    """

    feature: int
    factor: float
    task: Task
    before: Prediction
    after: Prediction
    """With the feature multiplied by `factor`."""
    along: str
    """What `places` are: "x", "frequency" or "row"."""
    places: Array
    backdrop: Array
    """What the task looks like at each of `places`: y, the mean or the periodogram."""
    activity: Array
    """The feature's, before steering, at each of `places`."""

    def table(self) -> pd.DataFrame:
        """Columns series, at, value and std. With several inputs, `at` is a point's number."""
        x, x_query = (
            points if points.ndim == 1 else np.arange(len(points))
            for points in (self.task.x, self.task.x_query)
        )
        parts = {
            "context": (x, self.task.y, 0.0),
            "as it is": (x_query, self.before.mean, self.before.std),
            "steered": (x_query, self.after.mean, self.after.std),
            "activity": (self.places, self.activity, 0.0),
        }
        tables = [
            pd.DataFrame({"series": name, "at": at, "value": value, "std": std}).sort_values("at")
            for name, (at, value, std) in parts.items()
        ]
        return pd.concat(tables, ignore_index=True)

    @property
    def sentence(self) -> str:
        """The change in words."""
        if self.factor == 1:
            return f"At a factor of 1, feature {self.feature} is left as it is."
        shift = np.sqrt(np.mean((self.after.mean - self.before.mean) ** 2))
        opening = f"With feature {self.feature} times {self.factor:g}"
        if self.task.n_classes:
            return f"{opening}, the probability of the predicted class moves by {shift:.2g}."
        widening = np.exp(np.log(self.after.std / self.before.std).mean())
        band = f", and the band is {widening:.2f} times as wide" if np.isfinite(widening) else ""
        return (
            f"{opening}, the mean moves by {shift / self.task.y.std():.2g} of y's deviation{band}."
        )

    def plot(self) -> Any:
        from workbench.probing.features import plots

        x_title = "x" if self.task.x.ndim == 1 else "point"
        return plots.example_figure(self.table(), self.factor, x_title, self.along, self.sentence)


@dataclass(frozen=True, eq=False)
class TopExamples(Result):
    """The tasks in which a feature is most active."""

    examples: list[Example]
    """The task in which the feature is most active comes first."""

    def table(self) -> pd.DataFrame:
        """Columns rank, at, value and activity: a line for each row of each task."""
        tables = [
            pd.DataFrame(
                {"rank": rank, "at": e.places, "value": e.backdrop, "activity": e.activity}
            )
            for rank, e in enumerate(self.examples)
        ]
        return pd.concat(tables).sort_values(["rank", "at"], ignore_index=True)

    def plot(self) -> Any:
        from workbench.probing.features import plots

        return plots.top_examples_figure(self.table(), self.examples[0].along)
