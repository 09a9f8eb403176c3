"""A sweep on disk: its record, a file for each cell, and the tables of results."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.core.errors import InputError
from workbench.core.files import (
    check_writable,
    is_ours,
    read_versioned,
    refuse_foreign,
    replacing,
    write_versioned,
)
from workbench.core.records import package_versions
from workbench.core.specs import digest
from workbench.core.tables import write_csv
from workbench.sweeps.spec import AnySpec, kind_of_spec
from workbench.tasks.signatures import Signatures, agree, check_unchanged

RECORD_FILE = "sweep.json"
_CSV = "results.csv"
_PARQUET = "results.parquet"
_CELLS = "cells"
SETTINGS = ["model", "task", "site", "layer", "head", "pooling", "probe", "seed"]
COLUMNS = [*SETTINGS, "source", "target", "r2", "r2_low", "r2_high", "error"]
ANALYSIS_SETTINGS = ["model", "step", "analysis", "task", "vary", "metric", "site", "seed"]
_ANALYSIS_ROW = ["source", "quantity", "layer", "head", "item", "value", "low", "high", "error"]
ANALYSIS_COLUMNS = [*ANALYSIS_SETTINGS, *_ANALYSIS_ROW]
_TYPES = dict.fromkeys(("layer", "head", "seed", "step"), "Int64")
_TYPES |= dict.fromkeys(("r2", "r2_low", "r2_high", "value", "low", "high"), "float64")
Settings = dict[str, Any]
Rows = list[dict[str, Any]]
BEHAVIOUR_TOLERANCE = 1e-3
"""Single-precision networks differ by nearly this much between devices."""


@dataclass(frozen=True)
class Origin:
    """What a sweep's results depend on, beside its spec."""

    models: dict[str, str]
    """The hash of each one's weights."""
    behaviours: Signatures
    """Of each model whose code is not ours: its activations on a few tasks."""
    priors: Signatures


def _cell_path(folder: Path, cell: Settings) -> Path:
    return folder / _CELLS / f"{digest(cell)}.json"


def _read_cell(folder: Path, cell: Settings) -> Rows:
    path = _cell_path(folder, cell)
    return read_versioned(path, "sweep-cell", "rows")["rows"] if path.exists() else []


def write_cell(folder: Path, cell: Settings, rows: Rows) -> None:
    write_versioned(_cell_path(folder, cell), "sweep-cell", {"rows": rows})


def is_finished(folder: Path, cell: Settings) -> bool:
    return any("r2" in row or "value" in row for row in _read_cell(folder, cell))


def read_results(out: str | Path) -> pd.DataFrame:
    """The tidy table of a sweep's folder, finished or not."""
    folder = Path(out)
    cells = read_versioned(folder / RECORD_FILE, "sweep", "cells")["cells"]
    columns = ANALYSIS_COLUMNS if any("analysis" in cell for cell in cells) else COLUMNS
    if (folder / _CSV).exists() and not (folder / _CELLS).exists():  # shared without its cells
        table = pd.read_csv(folder / _CSV, dtype={"item": "string"})
    else:
        rows = [cell | row for cell in cells for row in _read_cell(folder, cell)]
        table = pd.DataFrame(rows, dtype=object if "item" in columns else None)
    table = table.reindex(columns=columns)
    steps = pd.to_numeric(table["model"].astype("string").str.extract(r"@(\d+)$")[0])
    if "step" in columns or steps.notna().any():
        table["step"] = steps  # last in a probe sweep, whose other columns keep their places
    return table.astype({column: _TYPES.get(column, "string") for column in table})


def write_results(folder: Path) -> pd.DataFrame:
    table = read_results(folder)
    write_csv(table, folder / _CSV)
    with replacing(folder / _PARQUET) as scratch:
        table.to_parquet(scratch, index=False)
    return table


def _is_our_table(path: Path) -> bool:
    with suppress(OSError, ValueError):
        if path.is_file():
            table = pd.read_csv(path, nrows=0) if path.name == _CSV else pd.read_parquet(path)
            return list(table.columns) in (COLUMNS, [*COLUMNS, "step"], ANALYSIS_COLUMNS)
    return False


def _check_same_sweep(folder: Path, spec: AnySpec, origin: Origin) -> None:
    held = read_versioned(folder / RECORD_FILE, "sweep", "spec", "models")
    theirs = kind_of_spec(held["spec"]).parse(held["spec"], folder / RECORD_FILE)
    is_same_spec = theirs.replace(description=spec.description) == spec
    if not is_same_spec or held["models"] != origin.models:
        raise InputError(f"{folder} holds a sweep of another spec or model. Choose a new folder.")
    check_unchanged(folder, held.get("priors"), origin.priors)
    for name, now in origin.behaviours.items():
        if not agree(held.get("behaviours", {}).get(name, {}), now, BEHAVIOUR_TOLERANCE):
            raise InputError(
                f"Model {name!r} has changed: it no longer gives the activations that {folder} "
                "was made from. Choose a new folder."
            )


def _can_resume(folder: Path, spec: AnySpec, origin: Origin, force: bool) -> bool:
    if not is_ours(folder / RECORD_FILE, "sweep"):
        return False
    try:
        _check_same_sweep(folder, spec, origin)
    except InputError as error:
        if force:
            return False
        raise InputError(f"{error} Or give --force to start this one afresh.") from None
    return True


def claim(folder: Path, spec: AnySpec, cells: list[Settings], origin: Origin, force: bool) -> None:
    """Make `folder` this sweep's, so that every cell in it is one that this sweep would compute."""
    record, tables = folder / RECORD_FILE, [folder / _CSV, folder / _PARQUET]
    for table in tables:
        check_writable(table)
    if not force:
        foreign = [table for table in tables if not _is_our_table(table)]
        refuse_foreign(foreign if is_ours(record, "sweep") else [*foreign, record])
    if _can_resume(folder, spec, origin, force):
        return
    # Without a record that matches, nothing says how these cells were made.
    check_writable(record)
    (folder / _CELLS).mkdir(exist_ok=True)
    for path in (folder / _CELLS).glob("*.json"):
        if is_ours(path, "sweep-cell"):
            path.unlink()
    body = {"spec": spec.plain(), **asdict(origin), "cells": cells}
    write_versioned(record, "sweep", body | {"versions": package_versions()})
    if any(table.is_file() for table in tables):
        write_results(folder)
