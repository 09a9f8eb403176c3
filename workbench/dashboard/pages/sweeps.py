"""Sweeps: run a grid of probes, and read the results of any sweep."""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from textwrap import shorten

from workbench.core.errors import InputError, MissingPart, Setting
from workbench.core.progress import Progress
from workbench.dashboard.catalogue import OWN_SWEEP, Catalogue
from workbench.dashboard.controls import (
    Button,
    Changes,
    Choice,
    Choices,
    Options,
    Remembered,
    Settings,
    Toggle,
    plain,
)
from workbench.dashboard.jobs import Job
from workbench.dashboard.page import Download, Group, Page, Status, View
from workbench.dashboard.pages import shared
from workbench.dashboard.pages import sweep_views as sweeps
from workbench.sweeps.folder import RECORD_FILE, read_record
from workbench.sweeps.grid import sweep
from workbench.sweeps.scores import read_scores
from workbench.sweeps.spec import SweepSpec

_SPEC_KEYS = ("tasks", "sites", "poolings", "probes", "layers", "n_tasks")
_LISTS = ("models", "tasks", "sites", "poolings", "probes")
_N_CONTEXT = 100
_MAX_DESCRIPTION = 150
_MAX_RUNNING = 8


def _work(spec: SweepSpec, folder: str, progress: Progress) -> None:
    sweep(spec, folder, progress=progress)


class _SweepRuns:
    """Sweeps started from a browser. All that is needed to resume one is in its folder."""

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


def _folder(catalogue: Catalogue, runs: _SweepRuns, key: str) -> str:
    folder = catalogue.sweep_folder(key)
    if not (Path(folder) / RECORD_FILE).exists():
        if runs.job(key):
            raise MissingPart("This sweep has no results yet.")
        raise InputError("There is no such sweep on this server.")
    return folder


def _folders(catalogue: Catalogue, settings: Settings) -> Options:
    opened = settings.value("folder")
    linked = {opened: "from the link"} if opened.startswith(OWN_SWEEP) else {}
    return {**linked, **dict(settings["mine"]), **catalogue.sweep_options()}


def _axes(settings: Settings) -> Options:
    with suppress(InputError):
        return plain(*(axis for axis in read_scores(settings["folder"]).axes if axis != "run"))
    return plain(*sweeps.AXES, "step")


def _filters(settings: Settings) -> Options:
    return plain(
        *(own for own in sweeps.filters_of(settings["folder"]) if not own.startswith("run="))
    )


def _models(catalogue: Catalogue, settings: Settings) -> list[str]:
    names = []
    for name in settings["models"]:
        if settings["snapshots"]:
            names += [own for own in catalogue.models if own.startswith(f"{name}@")]
        names.append(name)
    return [catalogue.models[name] for name in dict.fromkeys(names)]


def _snapshots_unused(catalogue: Catalogue, settings: Settings) -> str | None:
    runs = {name.rpartition("@")[0] for name in catalogue.models}
    return None if runs & set(settings["models"]) else "These models have none."


def _description(settings: Settings) -> str:
    """What tells a sweep of one's own from the others in the list."""
    models, tasks, sites, poolings, probes = (", ".join(settings[key]) for key in _LISTS)
    layers = ", every layer" if settings["layers"] else ""
    what = f"{models}: {tasks} from {sites}{layers}; {poolings}; {probes}"
    return f"{shorten(what, _MAX_DESCRIPTION, placeholder='…')} ({time.strftime('%d %b %H:%M:%S')})"


def _start(catalogue: Catalogue, runs: _SweepRuns, settings: Settings) -> Changes:
    for key, label in settings["mine"]:
        if runs.is_running(key):
            raise InputError(f"A sweep is still running ({label}); wait for it or cancel it.")
    for key in _LISTS:
        if not settings[key]:
            raise InputError("Choose at least one of the ", Setting(key), ".")
    values = {key: settings[key] for key in _SPEC_KEYS}
    values |= {"models": _models(catalogue, settings), "n_context": _N_CONTEXT}
    key = runs.start(SweepSpec.parse(values, "The sweep"))
    return {"folder": key, "mine": [[key, _description(settings)], *settings["mine"]]}


def _button(label: str, action: Callable[[str], None]) -> Button:
    def on_the_open_sweep(settings: Settings) -> Changes:
        action(settings.value("folder"))
        return {}

    return Button(label.lower(), label, on_the_open_sweep)


def _status(runs: _SweepRuns, settings: Settings) -> Status | None:
    key = settings.value("folder")
    job, is_running = runs.job(key), runs.is_running(key)
    try:
        scores = read_scores(settings["folder"])
    except InputError:
        if is_running:
            return Status("Starting…", 0, True, _button("Cancel", runs.cancel))
        return Status(job.error, 0) if job and job.error else None
    done = f"{scores.n_finished} of {scores.n_cells} cells are done."
    share = scores.n_finished / scores.n_cells
    if job and is_running:
        if job.is_cancelled:
            return Status(f"Stopping after this cell. {done}", share, True)
        return Status(f"Running. {done}", share, True, _button("Cancel", runs.cancel))
    if not scores.is_unfinished:
        return Status(" ".join(["The sweep has finished.", *scores.warnings]), 1) if job else None
    if not key.startswith(OWN_SWEEP):
        return Status(f"Unfinished: {done} Its `workbench sweep` command resumes it.", share)
    fault = f" {job.error}" if job and job.error else ""
    return Status(f"Unfinished: {done}{fault}", share, button=_button("Resume", runs.resume))


def page(catalogue: Catalogue) -> Page:
    runs = _SweepRuns(catalogue)
    sidebar = [
        Choice(
            "folder",
            "Results",
            "table3",
            partial(_folders, catalogue),
            is_open=True,
            convert=partial(_folder, catalogue, runs),
            resets=("only",),
        ),
        Choice("rows", "Rows", "task", _axes),
        Choice("columns", "Columns", "site", _axes),
        Choices("only", "Filters", (), _filters),
        "A new sweep",
        Choices("models", "Models", (shared.DEFAULT_MODEL,), plain(*catalogue.models)),
        Choices("tasks", "Tasks", ("frequency", "noise"), shared.TASKS),
        Choices("sites", "Sites", ("h", "v"), shared.site_options(catalogue, shared.SITES)),
        Choices("poolings", "Poolings", ("mean",), shared.POOLINGS),
        Choices("probes", "Probes", ("ridge",), shared.PROBES),
        Toggle("layers", "Every layer", False, convert=lambda every: "all" if every else None),
        Toggle(
            "snapshots",
            "Training snapshots too",
            False,
            unused=partial(_snapshots_unused, catalogue),
        ),
        shared.size_choice(),
        Button("start", "Start", partial(_start, catalogue, runs), is_main=True),
        Remembered("mine", "Your sweeps", ()),
    ]
    views = [
        View(
            "bars",
            "Scores",
            "With 95% intervals, over the seeds if there are several. "
            "Set the columns to source to see the controls.",
            sweeps.bars,
            is_wide=True,
            downloads=(Download("Paper (ZIP)", "sweep.zip", sweeps.for_a_paper),),
        ),
        View("layers", "Over layers", "A line for each row and column.", sweeps.by_layer),
        View("steps", "Over training", "From a model's snapshots to its end.", sweeps.by_step),
        View(
            "pivot", "Pivot table", "The same numbers.", sweeps.pivot, is_wide=True, is_table=True
        ),
    ]
    intro = (
        "A sweep runs a probe for every combination of settings. The first shown is the paper's "
        "Table 3 on our models. "
        "Folders made by the workbench sweep command appear under Results too."
    )
    status = partial(_status, runs)
    return Page("Sweeps", "/sweeps", Group.COMPARE, intro, sidebar, views, status=status)
