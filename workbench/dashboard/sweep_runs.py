"""Sweeps started from a browser. All that is needed to resume one is in its folder."""

import secrets
import threading
from functools import partial
from pathlib import Path

from workbench.core.errors import InputError
from workbench.core.progress import Progress
from workbench.dashboard.catalogue import OWN_SWEEP, Catalogue
from workbench.dashboard.jobs import Job
from workbench.sweeps.folder import read_record
from workbench.sweeps.grid import sweep
from workbench.sweeps.spec import SweepSpec

_MAX_RUNNING = 8


def _work(spec: SweepSpec, folder: str, progress: Progress) -> None:
    sweep(spec, folder, progress=progress)


class SweepRuns:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._jobs: dict[str, Job] = {}
        self._lock = threading.Lock()

    def job(self, key: str) -> Job | None:
        """None unless it was started or resumed since the server was."""
        return self._jobs.get(key)

    def is_running(self, key: str) -> bool:
        return key in self._jobs and not self._jobs[key].finished.is_set()

    def _run(self, key: str, spec: SweepSpec) -> None:
        with self._lock:
            if self.is_running(key):
                return
            if sum(map(self.is_running, self._jobs)) >= _MAX_RUNNING:
                raise InputError("The server is busy with other sweeps; try again later.")
            self._jobs[key] = Job(partial(_work, spec, self._catalogue.sweep_folder(key)))

    def start(self, spec: SweepSpec) -> str:
        key = OWN_SWEEP + secrets.token_hex(16)
        self._run(key, spec)
        return key

    def resume(self, key: str) -> None:
        folder = Path(self._catalogue.sweep_folder(key))
        self._run(key, SweepSpec.parse(read_record(folder).spec, folder))

    def cancel(self, key: str) -> None:
        if self.is_running(key):
            self._jobs[key].is_cancelled = True
