"""A grid of probes or analyses from one spec: parallel, resumable, and tolerant of failed cells."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.core.files import sole_use
from workbench.core.parallel import run_each
from workbench.core.progress import Progress, in_notebook
from workbench.sweeps import folder as stored
from workbench.sweeps.analysis_cells import AnalysisCell, plan_analyses
from workbench.sweeps.cells import Cell, forget_study
from workbench.sweeps.folder import RECORD_FILE, SETTINGS, read_results
from workbench.sweeps.planning import plan
from workbench.sweeps.spec import AnySpec, SweepSpec, parse_spec, read_spec

__all__ = ["RECORD_FILE", "SETTINGS", "SweepSpec", "read_results", "read_spec", "sweep"]


def _run(cell: Cell | AnalysisCell) -> Any:
    return cell.run()


def sweep(
    spec: AnySpec | dict[str, Any] | str | Path,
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
    cells: Sequence[Cell | AnalysisCell]
    cells, origin = (
        plan(spec, device) if isinstance(spec, SweepSpec) else plan_analyses(spec, device)
    )
    folder = Path(out)
    with sole_use(folder, "sweep"):
        stored.claim(folder, spec, [cell.settings for cell in cells], origin, force)
        todo = [cell for cell in cells if not stored.is_finished(folder, cell.settings)]
        done = len(cells) - len(todo)
        progress("sweeping", done, len(cells))
        try:
            for settings, rows in run_each(_run, todo, jobs, scheduler):
                stored.write_cell(folder, settings, rows)
                done += 1
                progress("sweeping", done, len(cells))
        finally:
            forget_study()
        return stored.write_results(folder)
