"""A sweep on disk: its record, a file for each cell, and the table of results."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ConfigDict

from workbench.core.errors import InputError, Setting
from workbench.core.files import (
    check_writable,
    is_ours,
    package_versions,
    read_versioned,
    refuse_foreign,
    replacing,
    write_versioned,
)
from workbench.core.specs import Spec, digest
from workbench.core.tables import of_kind, write_csv
from workbench.models.checkpoints import PRETRAINED
from workbench.sweeps.analysis import Row
from workbench.sweeps.spec import SweepSpec
from workbench.tasks.signatures import Signatures, agree, check_unchanged

RECORD_FILE = "sweep.json"
_CSV = "results.csv"
_PARQUET = "results.parquet"
_CELLS = "cells"
PROBE = "probe"
"""The analysis of a cell that names none."""
R2_COLUMNS = {"r2": "value", "r2_low": "low", "r2_high": "high"}
"""A probe's score and its interval, under both of their names."""
_PROBE_COLUMNS = [
    *("model", "task", "site", "layer", "head", "pooling", "probe", "seed"),
    *("source", "target", *R2_COLUMNS, "error"),
]
_COLUMNS = [
    *("model", "step", "analysis", "task", "vary", "metric", "site", "seed"),
    *("source", "quantity", "layer", "head", "item", "value", "low", "high", "error"),
]
_TYPES = dict.fromkeys([*_PROBE_COLUMNS, *_COLUMNS, "note"], "string")
_TYPES |= dict.fromkeys(("layer", "head", "seed", "step"), "Int64")
_TYPES |= dict.fromkeys([*R2_COLUMNS, *R2_COLUMNS.values()], "float64")
BEHAVIOUR_TOLERANCE = 1e-3
"""Single-precision networks differ by nearly this much between devices."""


@dataclass(frozen=True)
class Origin:
    """What a sweep's results depend on, beside its spec."""

    models: dict[str, str]
    """The hash of each one's weights."""
    behaviours: Signatures
    """Of each model whose code is not ours: its activations on a few tasks."""
    twins: dict[str, str]
    """Of the same models: the hash of the untrained twin, which their weights do not tell."""
    priors: Signatures


class _CellSettings(Spec):
    model_config = ConfigDict(extra="allow")
    model: str


class Record(Spec):
    """The contents of `sweep.json`."""

    spec: dict[str, Any]
    models: dict[str, str]
    behaviours: Signatures = {}
    twins: dict[str, str] = {}
    priors: Signatures | None = None
    cells: list[Row]
    versions: dict[str, str] = {}


class _StoredCell(Spec):
    rows: list[Row]


def read_record(folder: Path) -> Record:
    path = folder / RECORD_FILE
    record = Record.parse(read_versioned(path, "sweep"), f"{path} is damaged")
    for cell in record.cells:
        _CellSettings.parse(cell, f"A cell of {path} is damaged")
    return record


def _cell_path(folder: Path, cell: Row) -> Path:
    return folder / _CELLS / f"{digest(cell)}.json"


def _read_cell(folder: Path, cell: Row) -> list[Row]:
    if not (path := _cell_path(folder, cell)).exists():
        return []
    return _StoredCell.parse(read_versioned(path, "sweep-cell"), f"{path} is damaged").rows


def write_cell(folder: Path, cell: Row, rows: list[Row]) -> None:
    write_versioned(_cell_path(folder, cell), "sweep-cell", {"rows": rows})


def is_finished(folder: Path, cell: Row) -> bool:
    return any("error" not in row for row in _read_cell(folder, cell))


def _columns(cells: list[Row], has_snapshots: bool) -> list[str]:
    """A sweep of probes alone starts with a probe's own columns, and any other with the rest."""
    kinds = {cell.get("analysis", PROBE) for cell in cells}
    columns = _COLUMNS + _PROBE_COLUMNS if PROBE in kinds else _COLUMNS
    if kinds == {PROBE}:
        columns = _PROBE_COLUMNS + (["step"] if has_snapshots else [])
        columns += ["analysis", "quantity", *R2_COLUMNS.values()]
    return list(dict.fromkeys([*columns, "note", *(key for cell in cells for key in cell)]))


def sweep_table(rows: pd.DataFrame, cells: list[Row]) -> pd.DataFrame:
    """Every column in its place and of its type. `cells` are the settings of all the cells."""
    table = rows.reindex(columns=list(dict.fromkeys([*_TYPES, *_columns(cells, True)])))
    table = table.convert_dtypes(convert_integer=False).astype(_TYPES)
    table["analysis"] = table["analysis"].fillna(PROBE)
    table["step"] = table["model"].str.extract(r"@(\d+)$")[0].astype("Int64")
    is_r2 = (table["analysis"] == PROBE) & (table["quantity"].fillna("r2") == "r2")
    for own, usual in R2_COLUMNS.items():
        table[usual] = table[usual].fillna(table[own])
        table[own] = table[usual].where(is_r2)
    table.loc[table["r2"].notna(), "quantity"] = "r2"
    table = table[_columns(cells, table["step"].notna().any())]
    return of_kind(table, "sweep", table["note"].dropna().unique())


def read_sweep(out: str | Path) -> pd.DataFrame:
    """The table of the sweep in the folder `out`, finished or not, or of a shipped one by name."""
    folder = Path(out)
    if not folder.exists() and (PRETRAINED / "results" / folder / RECORD_FILE).exists():
        folder = PRETRAINED / "results" / folder
    cells = read_record(folder).cells
    try:
        if (folder / _CSV).exists() and not (folder / _CELLS).exists():  # shared without its cells
            return sweep_table(pd.read_csv(folder / _CSV, dtype={"item": "string"}), cells)
        rows = [cell | row for cell in cells for row in _read_cell(folder, cell)]
        return sweep_table(pd.DataFrame(rows, dtype=object), cells)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot read the results in {folder}: {error}") from None


def write_results(folder: Path) -> pd.DataFrame:
    table = read_sweep(folder)
    write_csv(table, folder / _CSV)
    with replacing(folder / _PARQUET) as scratch:
        table.to_parquet(scratch, index=False)
    return table


def _is_our_table(path: Path) -> bool:
    with suppress(OSError, ValueError):
        if path.is_file():
            table = pd.read_csv(path, nrows=0) if path.name == _CSV else pd.read_parquet(path)
            headings = list(table.columns)
            return any(headings[: len(own)] == own for own in (_PROBE_COLUMNS, _COLUMNS))
    return False


def _check_same_sweep(folder: Path, spec: SweepSpec, origin: Origin) -> None:
    held = read_record(folder)
    theirs = SweepSpec.parse(held.spec, folder / RECORD_FILE)
    if not spec.has_the_runs_of(theirs) or held.models != origin.models:
        raise InputError(f"{folder} holds a sweep of another spec or model. Choose a new folder.")
    # A record without twins was made with those of today, but for Chronos's, which did not compute.
    unchanged = {name: own for name, own in origin.twins.items() if not name.startswith("chronos:")}
    if (held.twins or unchanged) != origin.twins:
        raise InputError(f"{folder} was made with another untrained twin. Choose a new folder.")
    check_unchanged(folder, held.priors, origin.priors)
    for name, now in origin.behaviours.items():
        if not agree(held.behaviours.get(name, {}), now, BEHAVIOUR_TOLERANCE):
            raise InputError(
                f"Model {name!r} has changed: it no longer gives the activations that {folder} "
                "was made from. Choose a new folder."
            )


def _can_resume(folder: Path, spec: SweepSpec, origin: Origin, force: bool) -> bool:
    if not is_ours(folder / RECORD_FILE, "sweep"):
        return False
    try:
        _check_same_sweep(folder, spec, origin)
    except InputError as error:
        if force:
            return False
        afresh = (" Or start this one afresh with ", Setting("force", True))
        raise InputError(error, *afresh) from None
    return True


def _refile(folder: Path, cells: list[Row]) -> None:
    """One stored cell may hold several layers or paths. Each gets a file of its own."""
    record = read_record(folder)
    if record.cells == cells:
        return
    stored = [own | row for own in record.cells for row in _read_cell(folder, own)]
    for cell in cells:
        rows = [row for row in stored if all(row.get(key) == cell[key] for key in cell)]
        if rows and not is_finished(folder, cell):
            write_cell(folder, cell, rows)
    write_versioned(folder / RECORD_FILE, "sweep", record.plain() | {"cells": cells})


def claim(folder: Path, spec: SweepSpec, cells: list[Row], origin: Origin, force: bool) -> None:
    """Make `folder` this sweep's, so that every cell in it is one that this sweep would compute."""
    record, tables = folder / RECORD_FILE, [folder / _CSV, folder / _PARQUET]
    for table in tables:
        check_writable(table)
    if not force:
        foreign = [table for table in tables if not _is_our_table(table)]
        refuse_foreign(foreign if is_ours(record, "sweep") else [*foreign, record])
    if _can_resume(folder, spec, origin, force):
        _refile(folder, cells)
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
