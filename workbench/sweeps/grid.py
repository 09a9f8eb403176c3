"""A grid of analyses from one spec: parallel, resumable, and tolerant of failed cells."""

from pathlib import Path
from typing import Any

import pandas as pd

from workbench.core.files import sole_use
from workbench.core.parallel import run_each
from workbench.core.progress import Progress, in_notebook
from workbench.sweeps import folder as stored
from workbench.sweeps.analysis import Row
from workbench.sweeps.cells import Cell, forget_group, plan
from workbench.sweeps.spec import SweepSpec, parse_spec, read_spec


def _attempt(cell: Cell) -> tuple[Row, list[Row]]:
    try:
        return cell.settings, cell.run()
    except Exception as error:
        return cell.settings, [{"error": f"{type(error).__name__}: {error}"}]


def sweep(
    spec: SweepSpec | dict[str, Any] | str | Path,
    out: str | Path,
    jobs: int = 1,
    scheduler: str | None = None,
    device: str | None = None,
    progress: Progress = in_notebook,
    force: bool = False,
) -> pd.DataFrame:
    """Run or resume a sweep in `out`; finished cells are kept and failed ones are tried again.

    `force` replaces another sweep in `out`, and files of the same names that no sweep wrote.
    """
    spec = read_spec(spec) if isinstance(spec, str | Path) else parse_spec(spec)
    cells, origin = plan(spec, device)
    folder = Path(out)
    with sole_use(folder, "sweep"):
        stored.claim(folder, spec, [cell.settings for cell in cells], origin, force)
        todo = [cell for cell in cells if not stored.is_finished(folder, cell.settings)]
        done = len(cells) - len(todo)
        progress("sweeping", done, len(cells))
        try:
            for settings, rows in run_each(_attempt, todo, jobs, scheduler):
                stored.write_cell(folder, settings, rows)
                done += 1
                progress("sweeping", done, len(cells))
        finally:
            forget_group()
        return stored.write_results(folder)


def sweep_in_memory(spec: SweepSpec, device: str | None, progress: Progress) -> pd.DataFrame:
    """The same table, with nothing stored. A cell's error is raised, and stops the rest."""
    cells, _ = plan(spec, device)
    rows = []
    try:
        for done, cell in enumerate(cells):
            progress("analysing", done, len(cells))
            rows += [cell.settings | row for row in cell.run()]
    finally:
        forget_group()
    return stored.sweep_table(pd.DataFrame(rows, dtype=object), [cell.settings for cell in cells])
