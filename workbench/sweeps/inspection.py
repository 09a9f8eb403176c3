"""`workbench.inspect`: every analysis of the table that a model can take, as one report."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from inspect import signature
from io import StringIO
from pathlib import Path
from typing import Any

import pandas as pd

from probes.results import Result
from workbench.core.calls import Call, Variable
from workbench.core.errors import InputError
from workbench.core.files import check_writable, package_versions, read_text, write_text
from workbench.core.paths import cache_root
from workbench.core.progress import Progress, in_notebook
from workbench.core.specs import digest
from workbench.core.threads import one_thread
from workbench.interventions.held_out import held_out, tasks_for, usual_tasks
from workbench.models.activations.identity import store_key
from workbench.models.hooked import Hooked
from workbench.models.names import short_names
from workbench.models.registry import Device, Model, as_model, load
from workbench.sweeps.analyses import ANALYSES
from workbench.sweeps.analysis import QUESTIONS, Analysis
from workbench.tasks import TaskSet, as_tasks

NO_CLAIM = (
    "Nothing beyond the untrained twin: the model does not clearly predict these tasks better than "
    "that or than the context's mean, so nothing is claimed of how it works."
)
_OF_ANY_MODEL = "rules"
"""The analysis that says whether there is anything to explain. It runs first."""


@dataclass(frozen=True)
class Section(Result):
    """One analysis of one model."""

    analysis: str
    model: str
    question: str
    title: str
    sentence: str
    control: str
    python: str
    """The call that made it."""
    is_explicable: bool
    """Whether the model predicts well enough for a claim about how it does."""
    figure_json: str
    table_json: str
    notes: tuple[str, ...] = ()

    def table(self) -> pd.DataFrame:
        """The numbers in the figure."""
        return pd.read_json(StringIO(self.table_json), orient="split", convert_dates=False)

    def plot(self) -> Any:
        from workbench.sweeps import report_page

        return report_page.stored_figure(self.figure_json, self.table())


@dataclass(frozen=True, eq=False, repr=False)
class Report(Result):
    """What `inspect` found: a section for each analysis and model."""

    models: tuple[str, ...]
    tasks: str
    """In words."""
    sections: tuple[Section, ...]
    skipped: dict[str, str]
    """Why a model could not take an analysis, by its title."""

    def table(self) -> pd.DataFrame:
        """Columns question, title, model, sentence, control and python."""
        columns = ["question", "title", "model", "sentence", "control", "python"]
        return pd.DataFrame(map(asdict, self.sections), columns=columns)

    def plot(self) -> Any:
        """The first section's figure: the model beside simple rules."""
        return self.sections[0].plot()

    def to_html(self) -> str:
        """One page that needs no network."""
        from workbench.sweeps import report_page

        return report_page.page(self.models, self.tasks, self.sections, self.skipped)

    def save(self, path: str | Path) -> None:
        """Write `to_html`."""
        write_text(Path(path), self.to_html())

    def __repr__(self) -> str:
        lines = []
        for question, own in self.table().groupby("question", sort=False):
            names = own["model"] + ": " if len(self.models) > 1 else ""
            lines += [str(question), *("  " + names + own["sentence"])]
        return "\n".join([*lines, *(f"Left out: {t}. {why}" for t, why in self.skipped.items())])


def in_order() -> list[tuple[str, type[Analysis]]]:
    def place(entry: tuple[str, type[Analysis]]) -> tuple[bool, int]:
        name, kind = entry
        known = [*QUESTIONS, kind.question]
        return name != _OF_ANY_MODEL, known.index(kind.question)

    return sorted(((name, kind) for name, kind in ANALYSES.items() if kind.question), key=place)


def _in_words(tasks: TaskSet) -> str:
    sizes = tasks.n_context if isinstance(tasks.n_context, tuple) else (tasks.n_context,)
    points = " to ".join(dict.fromkeys(f"{size:,}" for size in (sizes[0], sizes[-1])))
    if tasks.data:
        return f"{tasks.n_tasks:,} tasks from {tasks.prior}, with {points} points in the context"
    return f"synthetic tasks of the prior {tasks.prior}, with {points} points in the context"


@dataclass(frozen=True)
class _Subject:
    model: Hooked
    name: str
    tasks: TaskSet
    shown: tuple[Any, Any]
    """What stands for the model and for the tasks in a section's Python."""

    def run(self, name: str, is_explicable: bool, progress: Progress) -> Section:
        kind = ANALYSES[name]
        kind.check_inspected(self.model, self.tasks)
        call = kind.inspected(self.model, self.tasks)
        reports = "progress" in signature(call.function).parameters
        result = call.run(**{"progress": progress} if reports else {})
        if name == _OF_ANY_MODEL:
            is_explicable = result.is_better_than_its_controls
        drawn = result.plot().update_layout(meta=None)
        return Section(
            analysis=name,
            model=self.name,
            question=kind.question,
            title=kind.title,
            sentence=kind.sentence(result) if is_explicable or name == _OF_ANY_MODEL else NO_CLAIM,
            control=kind.control,
            python=kind.inspected(*self.shown).assigned("result") + "\nresult.plot()",
            notes=tuple(map(str, result.notes)),
            is_explicable=is_explicable,
            figure_json=drawn.to_json(),
            table_json=result.table().to_json(orient="split", index=False),
        )

    def folder(self) -> Path:
        """For the sections of an unfinished run."""
        key = [store_key(self.model, self.tasks), self.name, repr(self.shown), package_versions()]
        return cache_root() / "unfinished-reports" / digest(key)


def _resumed(path: Path, run: Callable[[], Section]) -> Section:
    with suppress(InputError, ValueError, TypeError, KeyError):  # absent or damaged
        fields = json.loads(read_text(path))
        return Section(**fields | {"notes": tuple(fields["notes"])})
    section = run()
    with suppress(InputError, OSError):  # a cache that cannot be written only costs the resuming
        write_text(path, json.dumps(asdict(section)))
    return section


def _sections(
    subject: _Subject, folder: Path, progress: Progress
) -> Iterator[Section | tuple[str, str]]:
    """Each section, or its title and why there is none."""
    entries, is_explicable = in_order(), False
    for done, (name, kind) in enumerate(entries):

        def inner(*_: Any, done: int = done, title: str = kind.title) -> None:
            progress(f"{subject.name}: {title}", done, len(entries))

        inner()
        try:
            path = folder / f"{name}.json"
            section = _resumed(path, lambda: subject.run(name, is_explicable, inner))  # noqa: B023
        except InputError as reason:
            if name == _OF_ANY_MODEL:  # a model that cannot predict these tasks has no report
                raise
            yield kind.title, str(reason)
        else:
            is_explicable = section.is_explicable
            yield section


def _subjects(
    given: list[Model], tasks: TaskSet | Call | str | None, device: Device
) -> list[_Subject]:
    models = [as_model(one, device) for one in given]
    named = short_names(str(one) for one in given if not isinstance(one, Hooked))
    if tasks is None:  # a forecaster takes the fewest kinds of task, and then a model of one input
        tasks = usual_tasks(min(models, key=lambda own: (not own.is_forecaster, not own.n_inputs)))
    chosen = tasks.run() if isinstance(tasks, Call) else as_tasks(tasks)
    subjects = []
    for one, model, variable in zip(given, models, ("model", "other"), strict=False):
        own = tasks_for(model, chosen)
        held_out(model, own, 2)  # refuses at once what the model cannot take
        drawn = Variable("tasks") if own.data else Call(TaskSet, **own.identity())
        shown = Variable(variable) if isinstance(one, Hooked) else Call(load, str(one))
        name = variable if isinstance(one, Hooked) else named[str(one)]
        subjects.append(
            _Subject(model, name, own, (shown, tasks if isinstance(tasks, Call) else drawn))
        )
    if len(subjects) == 2 and subjects[0].name == subjects[1].name:
        raise InputError(f"Both models are {subjects[0].name}; a comparison needs two.")
    return subjects


@one_thread()
def inspect(
    model: Model,
    tasks: TaskSet | Call | str | None = None,
    *,
    other: Model | None = None,
    out: str | Path | None = None,
    device: Device = None,
    progress: Progress = in_notebook,
) -> Report:
    """How well a model predicts, what its layers hold, which layers and heads it needs, what those
    attend to, and its smallest circuit: each with a figure, a control and a sentence.

    Without `tasks` it draws some that suit the model. An `other` model gets the same tasks, and
    stands beside it. `out` is an HTML file to write. A run that was stopped goes on where it was.
    """
    if out is not None:
        check_writable(Path(out))
    subjects = _subjects([model] if other is None else [model, other], tasks, device)
    sections, skipped, folders = [], {}, [subject.folder() for subject in subjects]
    for subject, folder in zip(subjects, folders, strict=True):
        for found in _sections(subject, folder, progress):
            if isinstance(found, Section):
                sections.append(found)
            else:
                skipped[found[0] + (f", of {subject.name}" if other is not None else "")] = found[1]
    order = [name for name, _ in in_order()]
    sections.sort(key=lambda section: order.index(section.analysis))
    names = tuple(subject.name for subject in subjects)
    report = Report(names, _in_words(subjects[0].tasks), tuple(sections), skipped)
    if out is not None:
        report.save(out)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
    return report
