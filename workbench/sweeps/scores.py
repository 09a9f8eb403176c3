"""A sweep's results with every setting as text, ready to be filtered and grouped."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.core.files import read_versioned
from workbench.core.memo import memoised
from workbench.models.names import short_names
from workbench.sweeps.grid import RECORD_FILE, SETTINGS, read_results

AXES = (*SETTINGS, "source", "target")
FINAL = "final"
"""The step of a model that is no snapshot."""
_MAX_FAILURES = 3


@dataclass(frozen=True)
class Scores:
    table: pd.DataFrame
    """The rows that have a score."""
    axes: list[str]
    """Its columns of settings. "run" and "step" are the two halves of a snapshot's name."""
    columns: tuple[str, str, str]
    """Those of the score, and of the two ends of its interval."""
    title: str
    names: dict[str, str]
    """What `table` calls each model, by the name or path that the sweep was given."""
    n_finished: int
    n_cells: int
    failures: list[str]

    @property
    def is_unfinished(self) -> bool:
        return self.n_finished < self.n_cells

    @property
    def warnings(self) -> list[str]:
        share = f"{self.n_finished} of its {self.n_cells} cells"
        unfinished = f"This sweep is unfinished: only {share} are in these means."
        failures = [f"A cell failed: {error}" for error in self.failures[:_MAX_FAILURES]]
        return [unfinished, *failures] if self.is_unfinished else failures


def _run_and_step(name: str) -> tuple[str, str]:
    run, at, step = name.rpartition("@")
    return (run, step) if at and step.isdecimal() else (name, FINAL)


def scores_of(results: pd.DataFrame, cells: Sequence[dict[str, Any]] = ()) -> Scores:
    """Of a sweep's table. `cells`, from its record, tell how much is unfinished."""
    is_of_probes = "r2" in results
    columns = ("r2", "r2_low", "r2_high") if is_of_probes else ("value", "low", "high")
    axes = [name for name in results if name not in (*columns, "error", "step")]
    names = short_names([cell["model"] for cell in cells] or results["model"])
    table = results.dropna(subset=columns[0])
    settings = [name for name in cells[0] if name in table] if cells else axes
    n_finished = len(table.drop_duplicates(settings))
    table = table.astype(dict.fromkeys(axes, "string")).fillna(dict.fromkeys(axes, "default"))
    models = [names.get(model, model) for model in table["model"]]
    halves = pd.DataFrame(map(_run_and_step, models), table.index, ["run", "step"], dtype="string")
    table = table.assign(model=pd.array(models, "string"), run=halves["run"], step=halves["step"])
    return Scores(
        table=table,
        axes=[*axes, "run", "step"],
        columns=columns,
        title="test R²" if is_of_probes else "value",
        names=names,
        n_finished=n_finished,
        n_cells=len(cells),
        failures=list(results["error"].dropna().unique()) if "error" in results else [],
    )


@memoised(16)
def _read(folder: str, changed: object) -> Scores:
    cells = read_versioned(Path(folder) / RECORD_FILE, "sweep", "cells")["cells"]
    return scores_of(read_results(folder), cells)


def read_scores(folder: str) -> Scores:
    """Read again only when a file in the folder has changed. Do not edit its table."""
    changed = []
    for path in sorted([*Path(folder).glob("*.*"), *Path(folder).glob("*/*.json")]):
        with suppress(FileNotFoundError):  # a running sweep writes through scratch files
            changed.append((path.name, path.stat().st_mtime_ns))
    return _read(folder, tuple(changed))
