"""A sweep's results with every setting as text, ready to be filtered and averaged."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from workbench.core.memo import memoised
from workbench.models.names import short_names
from workbench.sweeps.analysis import Row
from workbench.sweeps.folder import PROBE, R2_COLUMNS, read_record, read_sweep

FINAL = "final"
"""The step of a model that is no snapshot."""
DEFAULT = "default"
"""A setting that was not given, or does not apply."""
FIGURES = ["value", "low", "high"]
INTERVALS = (
    "Intervals are 95%: over the seeds if there are several (Student's t), and otherwise from "
    "resampling the tasks."
)
_MAX_FAILURES = 3
_TITLES = {"r2": "test R²", "auc": "test AUC", "accuracy": "balanced accuracy"}


@dataclass(frozen=True)
class Scores:
    table: pd.DataFrame
    """The rows that have a value."""
    axes: list[str]
    """Its columns of settings. "run" and "step" are the two halves of a snapshot's name."""
    names: dict[str, str]
    """What `table` calls each model, by the name or path that the sweep was given."""
    n_finished: int
    n_cells: int
    failures: list[str]
    notes: list[str]

    @property
    def is_unfinished(self) -> bool:
        return self.n_finished < self.n_cells

    @property
    def title(self) -> str:
        return title_of(self.table)

    @property
    def warnings(self) -> list[str]:
        """What is missing from the table, and why."""
        share = f"{self.n_finished} of its {self.n_cells} cells"
        unfinished = [f"This sweep is unfinished: only {share} are in these means."]
        failures = [f"A cell failed: {error}" for error in self.failures[:_MAX_FAILURES]]
        return (unfinished if self.is_unfinished else []) + failures + self.notes

    @property
    def over_all_targets(self) -> pd.DataFrame:
        """Without a probe's rows for single targets, unless it has no others."""
        if "target" not in self.table:
            return self.table
        is_summed_up = self.table["target"].isin(["all", DEFAULT])
        by_task = is_summed_up.groupby([self.table["analysis"], self.table["task"]])
        has_sum = by_task.transform("any")
        return self.table[is_summed_up | ~has_sum]

    def varying(self, table: pd.DataFrame, without: Sequence[str]) -> list[str]:
        """The settings that tell its rows apart."""
        axes = [name for name in self.axes if name not in without]
        return [name for name in axes if table[name].nunique() > 1]


def title_of(table: pd.DataFrame) -> str:
    quantities = table["quantity"].unique()
    if len(quantities) != 1:
        return "value"
    return _TITLES.get(quantities[0], quantities[0])


def are_probes_of_numbers(table: pd.DataFrame) -> bool:
    return bool(((table["analysis"] == PROBE) & (table["quantity"] == "r2")).all())


def means(table: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """The mean value of each combination of `by`, with the interval that `INTERVALS` describes.

    One seed's mean over other settings has no interval, since those runs share their tasks.
    """
    by = list(dict.fromkeys(by))
    of_each_seed = table.groupby(list(dict.fromkeys([*by, "seed"])), sort=False)["value"].mean()
    seeds = of_each_seed.groupby(by, sort=False).agg(["mean", "sem", "size"])
    margin = seeds["sem"] * stdtrit(np.maximum(seeds["size"] - 1, 1), 0.975)
    rows = table.groupby(by, sort=False)
    own = rows[["low", "high"]].first().where(rows.size() == 1, axis=0)
    found = pd.DataFrame({"value": seeds["mean"]})
    found["low"] = (seeds["mean"] - margin).fillna(own["low"])
    found["high"] = (seeds["mean"] + margin).fillna(own["high"])
    if are_probes_of_numbers(table):
        found = found.assign(**{name: found[usual] for name, usual in R2_COLUMNS.items()})
    return found.reset_index()


def by_source(scores: Scores) -> tuple[pd.DataFrame, list[str]]:
    """The means over seeds for the model and each control, and the settings that vary."""
    table = scores.over_all_targets
    rows = scores.varying(table, without=("run", "step", "seed", "source")) or ["model"]
    return means(table, [*rows, "source"]), rows


def _run_and_step(name: str) -> tuple[str, str]:
    run, at, step = name.rpartition("@")
    return (run, step) if at and step.isdecimal() else (name, FINAL)


def _count_finished(results: pd.DataFrame, cells: Sequence[Row]) -> int:
    keys = {cell.get("analysis", PROBE): list(cell) for cell in cells}
    finished = results[results["error"].isna()]
    return sum(len(finished[finished["analysis"] == k].drop_duplicates(keys[k])) for k in keys)


def scores_of(results: pd.DataFrame, cells: Sequence[Row] = ()) -> Scores:
    """Of a sweep's table. `cells`, from its record, tell how much is unfinished."""
    axes = [n for n in results if n not in (*FIGURES, *R2_COLUMNS, "error", "note", "step")]
    names = short_names([cell["model"] for cell in cells] or results["model"])
    table = results.dropna(subset="value")
    table = table.astype(dict.fromkeys(axes, "string")).fillna(dict.fromkeys(axes, DEFAULT))
    models = [names.get(model, model) for model in table["model"]]
    halves = pd.DataFrame(map(_run_and_step, models), table.index, ["run", "step"], dtype="string")
    table = table.assign(model=pd.array(models, "string"), run=halves["run"], step=halves["step"])
    return Scores(
        table=table,
        axes=[*axes, "run", "step"],
        names=names,
        n_finished=_count_finished(results, cells),
        n_cells=len(cells),
        failures=list(results["error"].dropna().unique()),
        notes=list(results["note"].dropna().unique()),
    )


@memoised(16)
def _read(folder: str, changed: object) -> Scores:
    return scores_of(read_sweep(folder), read_record(Path(folder)).cells)


def read_scores(folder: str) -> Scores:
    """Read again only when a file in the folder has changed. Do not edit its table."""
    changed = []
    for path in sorted([*Path(folder).glob("*.*"), *Path(folder).glob("*/*.json")]):
        with suppress(FileNotFoundError):  # a running sweep writes through scratch files
            changed.append((path.name, path.stat().st_mtime_ns))
    return _read(folder, tuple(changed))
