"""What was measured of an autoencoder and of each of its features, and that record's file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probes.results import Result
from workbench.core.errors import InputError, unknown
from workbench.core.files import read_versioned, write_versioned
from workbench.core.specs import Spec
from workbench.probing.features.effects import EDITS, LOG_LOSS, MEASURES
from workbench.probing.features.quantities import MEANINGS
from workbench.tasks import TaskSet

AUTOENCODER, TWINS_AUTOENCODER, NO_MATCH = "autoencoder", "twin's autoencoder", "none"
KIND = "feature-report"
_EFFECTS = [f"{edit}_{measure}" for edit in EDITS for measure in MEASURES]
_TABLES = {
    "comparison": ("dictionary", "units", "dead", "variance_explained", "loss_rise", "low", "high"),
    "matches": ("dictionary", "quantity", "unit", "match"),
    "features": ("feature", "quantity", "match", "firing", *_EFFECTS),
    "examples": ("feature", "rank", "task", "row", "activity"),
    "tuning": ("feature", "quantity", "match", "at", "activity"),
}
"""Each table, with the columns that its readers rely on."""
_WHOLE_NUMBERS = ("units", "dead", "unit", "feature", "rank", "task", "row")
_SAMPLE_SIZE = 8


def task_sample(tasks: TaskSet) -> list[float]:
    """A few values that would change if the prior were edited."""
    return tasks.batch(0, min(tasks.batch_size, _SAMPLE_SIZE)).y[:, 0].tolist()


@dataclass(frozen=True, eq=False, repr=False)
class Feature(Result):
    """One feature: what it stands for, and what the model does with it."""

    index: int
    facts: dict[str, Any]
    """Its row of `FeatureReport.features`."""
    examples: pd.DataFrame
    """Its top tasks, each with its most active row and what is true there."""
    tuning: pd.DataFrame
    """Columns quantity, match, at and activity; the best-matching quantity comes first."""
    labels: dict[str, list[str]]
    """As in its report."""
    is_of_classifier: bool = False

    @property
    def meaning(self) -> str:
        """A sentence on what it stands for."""
        quantity, match = self.facts["quantity"], self.facts["match"]
        active = f"Feature {self.index} is active in {100 * self.facts['firing']:.2g}% of rows."
        if quantity == NO_MATCH:
            return f"{active} No single true quantity explains it."
        named = MEANINGS.get(quantity, f"prior's {quantity}")
        if quantity in self.labels:
            named = f"label {quantity}"
        if classes := self.labels.get(quantity):
            curve = self.table(quantity)
            named += f", most of all {classes[int(curve['at'][curve['activity'].idxmax()])]!r}"
        return f"{active} Its best match, at R² = {match:.2f}, is the {named}."

    @property
    def use(self) -> str:
        """A sentence on what the model does with it."""
        return (
            f"In its top tasks, ablating it {self._effect('ablated')}. An equal step in a random "
            f"direction {self._effect('random')}."
        )

    def _effect(self, edit: str) -> str:
        if self.is_of_classifier:
            return f"moves the true class's probability by {self.facts[f'{edit}_mean']:.2g}"
        widening = np.exp(self.facts[f"{edit}_log_std"])
        band = f" and multiplies the band by {widening:.2f}" if np.isfinite(widening) else ""
        return f"moves the mean by {self.facts[f'{edit}_mean']:.2g} of y's deviation{band}"

    def effects(self) -> pd.DataFrame:
        """How far each edit moves the prediction in its top tasks, over their queries.

        `mean` is a root mean square, in deviations of y; `log_std` and `loss` are mean changes.
        """
        rows = [
            {"edit": edit, **{measure: self.facts[f"{edit}_{measure}"] for measure in MEASURES}}
            for edit in EDITS
        ]
        return pd.DataFrame(rows)

    def table(self, quantity: str | None = None) -> pd.DataFrame:
        """Its mean activity in bins of every true quantity, or of one."""
        if quantity is None:
            return self.tuning
        if quantity not in set(self.tuning["quantity"]):
            raise unknown("quantity", quantity, self.tuning["quantity"].unique())
        return self.tuning[self.tuning["quantity"] == quantity]

    def plot(self, quantity: str | None = None) -> Any:
        """Its tuning curves: by default, for the quantities that match best."""
        from workbench.probing.features import plots

        if self.tuning.empty:
            raise InputError("These tasks have no true quantity that varies.")
        return plots.tuning_figure(self.table(quantity), self.labels)

    def __repr__(self) -> str:
        return f"{self.meaning} {self.use}"


@dataclass(frozen=True, eq=False, repr=False)
class FeatureReport(Result):
    """An autoencoder measured on fresh tasks, beside other dictionaries."""

    tasks: TaskSet
    sample: list[float]
    k: int
    loss_name: str
    loss: float
    """Of the unedited model at held-out queries."""
    loss_rise_without: float
    """When the site is replaced by its mean: what a useless dictionary would cost."""
    comparison: pd.DataFrame
    """Each dictionary's units, dead units, variance explained, and rise of loss when spliced in."""
    matches: pd.DataFrame
    """Each dictionary's best unit for each true quantity, with its R² on other tasks."""
    features: pd.DataFrame
    """A row for each live feature: its best quantity, share of rows, and effects."""
    examples: pd.DataFrame
    tuning: pd.DataFrame
    """A row for each live feature and quantity; `at` and `activity` hold a curve each."""
    labels: dict[str, list[str]]
    """The quantities that are labels of your data, each with the classes that its `at` counts."""
    notes: tuple[str, ...] = ()

    def table(self) -> pd.DataFrame:
        """`comparison`, with the R² of each dictionary's best unit as "match_QUANTITY" columns."""
        wide = self.matches.pivot(index="dictionary", columns="quantity", values="match")
        in_order = wide[self.matches["quantity"].unique()].add_prefix("match_")
        return self.comparison.join(in_order, on="dictionary")

    def plot(self) -> Any:
        from workbench.probing.features import plots

        return plots.comparison_figure(self.table())

    def plot_features(self, marked: int | None = None) -> Any:
        """A dot for each live feature, by how often it fires and how well it matches."""
        from workbench.probing.features import plots

        return plots.map_figure(self.features, self.matches["quantity"].unique(), marked)

    def feature(self, index: int) -> Feature:
        """One live feature, by its number."""
        count = int(self.comparison["units"].iloc[0])
        if index not in range(count):
            raise InputError(f"There is no feature {index}: they run from 0 to {count - 1}.")
        facts = self.features[self.features["feature"] == index]
        if facts.empty:
            raise InputError(f"Feature {index} is dead: no row of the report's tasks uses it.")
        own = self.tuning[self.tuning["feature"] == index].drop(columns="feature")
        curves = own.sort_values("match", ascending=False).explode(["at", "activity"])
        return Feature(
            int(index),
            facts.iloc[0].to_dict(),
            self.examples[self.examples["feature"] == index].reset_index(drop=True),
            curves.astype({"at": float, "activity": float}).reset_index(drop=True),
            self.labels,
            self.loss_name == LOG_LOSS,
        )

    def best_feature(self, quantity: str) -> int:
        """The feature that follows this true quantity most closely."""
        own = self.matches[self.matches["dictionary"] == AUTOENCODER].set_index("quantity")
        if quantity not in own.index:
            raise unknown("quantity", quantity, own.index)
        return int(own["unit"][quantity])

    @property
    def sentence(self) -> str:
        """The main figures in words."""
        own = self.comparison.iloc[0]
        return (
            f"Using {self.k} of its {own['units']} features a row, the autoencoder explains "
            f"{own['variance_explained']:.1%} of the variance, with {own['dead']} dead. "
            f"Spliced in, it changes the {self.loss_name} of {self.loss:.2f} by "
            f"{own['loss_rise']:+.2g}; the site's mean changes it by {self.loss_rise_without:+.3g}."
        )

    def __repr__(self) -> str:
        by_dictionary = self.table().set_index("dictionary").T.rename_axis(columns=None)
        table = by_dictionary.to_string(float_format="{:.3g}".format)
        return "\n".join([self.sentence, "", table, *self.notes])


class _Stored(Spec):
    autoencoder: str
    tasks: TaskSet
    sample: list[float]
    k: int
    loss_name: str
    loss: float
    loss_rise_without: float
    tables: dict[str, dict[str, list[Any]]]
    labels: dict[str, list[str]] = {}


def _cell(value: Any) -> Any:
    """For JSON, to four digits. A curve is one line of text, which keeps the file small."""
    if isinstance(value, np.ndarray):
        return " ".join(f"{number:.4g}" for number in value)
    if isinstance(value, float):
        return float(f"{value:.4g}") if np.isfinite(value) else None
    return value


def write_report(report: FeatureReport, autoencoder_hash: str, path: Path) -> None:
    tables = {}
    for name in _TABLES:
        columns = getattr(report, name).to_dict("list")
        tables[name] = {column: list(map(_cell, cells)) for column, cells in columns.items()}
    others = {key: value for key, value in vars(report).items() if key in _Stored.model_fields}
    stored = _Stored.parse({"autoencoder": autoencoder_hash, **others, "tables": tables})
    write_versioned(path, KIND, stored.plain())


def _frame(name: str, columns: dict[str, list[Any]]) -> pd.DataFrame:
    with_nan = {k: [np.nan if v is None else v for v in cells] for k, cells in columns.items()}
    table = pd.DataFrame(with_nan)
    if absent := set(_TABLES[name]) - set(table):
        raise ValueError(f"{name} lacks {', '.join(sorted(absent))}")
    # A tool that rewrites JSON may reorder its keys, and write 1 as 1.0.
    table = table[list(dict.fromkeys([*_TABLES[name], *table]))]
    table = table.astype({column: int for column in _WHOLE_NUMBERS if column in table})
    if name == "tuning":
        for column in ("at", "activity"):
            table[column] = [np.array(curve.split(), float) for curve in table[column]]
    return table


def read_report(path: Path, autoencoder_hash: str) -> FeatureReport:
    stored = dict(_Stored.parse(read_versioned(path, KIND), path))
    if stored.pop("autoencoder") != autoencoder_hash:
        raise InputError(f"{path} describes another autoencoder. Delete it, and it is made anew.")
    columns = stored.pop("tables")
    try:
        tables = {name: _frame(name, columns[name]) for name in _TABLES}
    except (KeyError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    return FeatureReport(**stored, **tables)
