"""An experiment's results on disk: a few small tables, and a record of what made them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from probes.results import Result
from workbench.core.errors import InputError, unknown
from workbench.core.files import (
    is_ours,
    package_versions,
    read_versioned,
    refuse_foreign,
    write_versioned,
)
from workbench.core.tables import write_csv
from workbench.models.checkpoints import PRETRAINED

RECORD_FILE = "experiment.json"
Tables = dict[str, pd.DataFrame]
SHIPPED_RESULTS = PRETRAINED / "results"


@dataclass(frozen=True)
class Results(Result):
    """An experiment's tables by name, and the record of what made them."""

    tables: Tables
    record: dict[str, Any]

    def table(self) -> pd.DataFrame:
        """The first of `tables`, which has the scores."""
        return next(iter(self.tables.values())).copy()

    def plot(self, figure: str | None = None, **settings: Any) -> Any:
        """One of the experiment's figures, as in `plot("scaling", metric="nll")`.

        The manual's page on attention rules lists them, with their settings.
        """
        from workbench.paper.attention.figures import FIGURES

        figures = FIGURES[self.record["spec"]["kind"]]
        name = figure or next(iter(figures))
        if name not in figures:
            raise unknown("figure", name, figures)
        try:
            return figures[name](self.tables, **settings)
        except KeyError as absent:
            raise InputError(f"These results lack {absent}, which {name!r} draws.") from None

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


def load_results(name: str | Path) -> Results:
    """The results of a shipped experiment, or those in a folder that `run_experiment` wrote."""
    shipped = [record.parent.name for record in SHIPPED_RESULTS.glob(f"*/{RECORD_FILE}")]
    if name in shipped:
        return read_results(SHIPPED_RESULTS / name)
    if not Path(name).is_dir():
        raise unknown("experiment or folder", str(name), sorted(shipped))
    return read_results(Path(name))
