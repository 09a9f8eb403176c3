"""A grid of probes from one spec: parallel, resumable, and tolerant of failed cells."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed

from workbench.support.errors import InputError, missing_extra
from workbench.support.files import sole_use
from workbench.support.progress import Progress, silent
from workbench.sweeps import folder as stored
from workbench.sweeps.cells import Cell, forget_study
from workbench.sweeps.folder import RECORD_FILE, SETTINGS, read_results
from workbench.sweeps.planning import plan
from workbench.sweeps.spec import SweepSpec, parse_spec, read_spec

__all__ = ["RECORD_FILE", "SETTINGS", "SweepSpec", "read_results", "read_spec", "sweep"]


def _execute(cells: list[Cell], jobs: int, scheduler: str | None) -> Iterator[Any]:
    if scheduler is None:
        parallel = Parallel(jobs, return_as="generator_unordered", batch_size=1)
        yield from parallel(delayed(Cell.run)(cell) for cell in cells)
        return
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise missing_extra("Dask", "dask") from None
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        for future in as_completed(client.map(Cell.run, cells, pure=False), loop=client.loop):
            yield future.result()


def sweep(
    spec: SweepSpec | dict[str, Any] | str | Path,
    out: str | Path,
    jobs: int = 1,
    scheduler: str | None = None,
    device: str | None = None,
    progress: Progress = silent,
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
            for settings, rows in _execute(todo, jobs, scheduler):
                stored.write_cell(folder, settings, rows)
                done += 1
                progress("sweeping", done, len(cells))
        finally:
            forget_study()
        return stored.write_results(folder)
