"""An experiment's results on disk: a few small tables, and a record of what made them."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from probes.results import Result
from workbench.core.errors import InputError
from workbench.core.files import is_ours, read_versioned, refuse_foreign, write_versioned
from workbench.core.tables import write_csv

RECORD_FILE = "experiment.json"
Tables = dict[str, pd.DataFrame]
_VERSIONED = ("pfn-workbench", "torch", "transformer-lens", "numpy", "scikit-learn")


def package_versions() -> dict[str, str]:
    return {package: version(package) for package in _VERSIONED}


@dataclass(frozen=True)
class Results(Result):
    """An experiment's tables by name, and the record of what made them."""

    tables: Tables
    record: dict[str, Any]

    def table(self) -> pd.DataFrame:
        """The first of `tables`, which has the scores."""
        return next(iter(self.tables.values())).copy()

    def _caption(self) -> str:
        return f"The first of the tables {', '.join(self.tables)}"


def _refuse_foreign_files(folder: Path, tables: Tables) -> None:
    record = folder / RECORD_FILE
    if is_ours(record, "experiment"):
        ours = read_versioned(record, "experiment", "tables")["tables"]
    else:
        refuse_foreign([record])
        ours = []
    refuse_foreign(folder / f"{name}.csv" for name in tables if name not in ours)


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    """To seven significant digits, which is all that single precision holds."""
    floats = table.select_dtypes("float")
    return table.assign(**floats.map(lambda value: float(f"{value:.7g}")))


def write_results(
    folder: Path, tables: Tables, origin: dict[str, Any], force: bool = False
) -> Results:
    """`origin` has the spec, the command, and the hash of each model that was read."""
    if not force:
        _refuse_foreign_files(folder, tables)
    for name, table in tables.items():
        write_csv(_rounded(table), folder / f"{name}.csv")
    record = {"tables": list(tables), **origin, "versions": package_versions()}
    write_versioned(folder / RECORD_FILE, "experiment", record)
    return read_results(folder)


def read_results(folder: Path) -> Results:
    record = read_versioned(folder / RECORD_FILE, "experiment", "tables", "spec", "models")
    try:
        return Results({n: pd.read_csv(folder / f"{n}.csv") for n in record["tables"]}, record)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"A table in {folder} is missing or damaged: {error}") from None
