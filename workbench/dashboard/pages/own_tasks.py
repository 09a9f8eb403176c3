"""A page's tasks: drawn from a prior, or read from an upload or a served file."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

from workbench.core.calls import Call
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import (
    Choice,
    Choices,
    Count,
    Options,
    Settings,
    Toggle,
    UploadButton,
    plain,
)
from workbench.dashboard.pages import shared
from workbench.dashboard.python import result_of
from workbench.reading.files import Upload, table_of
from workbench.sweeps.analyses import Probe
from workbench.sweeps.analysis import OF_SERIES, given
from workbench.tasks import TaskSet

N_CONTEXT = 100
"""Of a prior's tasks."""
_MAX_WINDOW = 10_000


@dataclass(frozen=True)
class File:
    """What a remembered result keeps of an upload, so that it does not keep it in memory."""

    digest: str
    opened: Callable[[], Upload] = field(compare=False)


@dataclass(frozen=True)
class Reading:
    """How a file is read. Each field is a control, and the setting of an analysis."""

    as_table: bool
    y: str | None
    time: str | None
    series: str | None
    labels: tuple[str, ...]
    group: str | None
    window: int | None

    def probing(self, task: str | File, n_tasks: int | None, **settings: Any) -> Probe:
        if not isinstance(task, File):
            return Probe.parse(
                {"task": task, "n_tasks": n_tasks, "n_context": N_CONTEXT, **settings}
            )
        unused = OF_SERIES if self.as_table else ()
        names = [own.name for own in fields(Reading) if own.name not in unused]
        used = {name: value for name in names if (value := getattr(self, name))}
        used |= {name: [used[name]] for name in ("time", "series") if name in used}
        size = given(n_tasks=None if self.as_table else n_tasks)
        run = Probe.parse({"data": "upload", **used, **size, **settings})
        return run.model_copy(update={"data": task.opened()})

    def tasks(self, task: str | File, n_tasks: int | None) -> Call:
        call = self.probing(task, n_tasks).tasks()
        assert isinstance(call, Call)
        return call


def tasks_of(settings: Settings) -> TaskSet:
    """Those of a page whose controls are `task` and `n_tasks`."""
    return result_of(settings.as_a(Reading).tasks(settings["task"], settings["n_tasks"]))


def _source(catalogue: Catalogue, key: str | None) -> str | File | None:
    if key is None or key in shared.priors():
        return key
    return File(catalogue.tasks_file(key).digest, partial(catalogue.tasks_file, key))


def controls(
    catalogue: Catalogue, key: str, label: str, default: str | None, *resets: str
) -> list[Any]:
    """The control `key`, which chooses the tasks, and those of `Reading`."""

    def sources(settings: Settings) -> Options:
        uploads = catalogue.upload_names(settings, key)
        return {**shared.priors(), **catalogue.served_names(), **uploads}

    def columns(settings: Settings) -> Options:
        source = settings[key]
        names = table_of(source.opened()).names if isinstance(source, File) else []
        return plain(*names)

    def of_files(settings: Settings) -> str | None:
        return None if isinstance(settings[key], File) else "These are for a file."

    def of_series(settings: Settings) -> str | None:
        return of_files(settings) or ("These are for series." if settings["as_table"] else None)

    options: dict[str, Any] = {"is_open": True, "convert": partial(_source, catalogue)}
    reading = tuple(own.name for own in fields(Reading))
    return [
        Choice(key, label, default, sources, **options, resets=(*reading, *resets)),
        UploadButton(key, "Upload your series or table"),
        "Your file (guessed if none)",
        Toggle("as_table", "Rows are cases, not series", False, unused=of_files, resets=resets),
        Choice("y", "Values, or the target", None, columns, unused=of_files, resets=resets),
        Choice("group", "Groups to keep together", None, columns, unused=of_files),
        Choice("time", "Time", None, columns, unused=of_series),
        Choice("series", "Tells the series apart", None, columns, unused=of_series),
        Choices("labels", "Labels", (), columns, unused=of_series, resets=resets),
        Count("window", "Cut into windows of", None, "points", _MAX_WINDOW, unused=of_series),
    ]
