"""Report: what `workbench.inspect` finds, with a card for each of its sections."""

from dataclasses import dataclass, replace

from workbench.core.calls import Call
from workbench.core.errors import MissingPart
from workbench.core.progress import Progress, silent
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.page import Download, Group, Page, Shown, View
from workbench.dashboard.pages import own_tasks, shared
from workbench.dashboard.pages.own_tasks import File, Reading
from workbench.dashboard.python import lines, result_of, showing
from workbench.sweeps.analysis import given
from workbench.sweeps.inspection import in_order, inspect

_WIDE = ("rules", "head-scores", "circuit")
"""The sections whose figures have several panels, or many layers side by side."""


@dataclass(frozen=True)
class _Tasks(Reading):
    source: str | File | None
    """None for tasks that suit the models."""

    @property
    def call(self) -> Call | None:
        return None if self.source is None else self.tasks(self.source, None)

    @property
    def reading(self) -> str | None:
        """The Python that gives a section the `tasks` of a file. It draws any others itself."""
        is_file = isinstance(self.source, File)
        return self.call.assigned("tasks") if self.call and is_file else None


def _inspection(model: str, compare: str | None, tasks: _Tasks) -> Call:
    return Call(inspect, model, **given(tasks=tasks.call, other=compare))


def _findings(model: str, compare: str | None, tasks: _Tasks, progress: Progress) -> Shown:
    call = _inspection(model, compare, tasks)
    report = result_of(call, progress)
    table = report.table()[["title", "model", "sentence"] if compare else ["title", "sentence"]]
    python = lines(call.assigned("report"), "print(report.table())", "# report.save('report.html')")
    left_out = [f"Left out: {title}. {why}" for title, why in report.skipped.items()]
    table = table.rename(columns={"title": "analysis", "sentence": "finding"})
    return Shown(table, python, [f"On {report.tasks}.", *left_out])


def _html(model: str, compare: str | None, tasks: _Tasks) -> str:
    return result_of(_inspection(model, compare, tasks), silent).to_html()


def _section(
    title: str, model: str, first: str, compare: str | None, tasks: _Tasks, progress: Progress
) -> Shown:
    """`model` is `first`, and then `compare`. One report holds both, on the same tasks."""
    report = result_of(_inspection(first, compare, tasks), progress)
    name = report.models[0 if model == first else 1]
    for section in report.sections:
        if (section.title, section.model) == (title, name):
            python = lines(tasks.reading, showing(section.python))
            return Shown(section.plot(), python, [section.sentence, *section.notes])
    raise MissingPart(report.skipped[f"{title}, of {name}" if compare else title])


def page(catalogue: Catalogue) -> Page:
    model, compare = shared.model_choices(catalogue)
    sidebar = [
        model,
        replace(compare, lacking=lambda settings: [settings.value("model")]),
        *own_tasks.controls(catalogue, "source", "Tasks (some that suit it, if none)", None),
    ]
    findings = View(
        "findings",
        "Findings",
        "Each claims only what its interval supports. HTML saves the whole report as one page.",
        _findings,
        is_wide=True,
        is_table=True,
        is_compared=False,
        downloads=(Download("HTML", "report.html", _html),),
    )
    sections = [
        View(
            name,
            analysis.title,
            f"{analysis.question} Control: {analysis.control}",
            _section,
            is_wide=name in _WIDE,
            fixed={"title": analysis.title},
            renamed={"first": "model"},
        )
        for name, analysis in in_order()
    ]
    intro = (
        "How well a model predicts, what its layers hold, which layers and heads it needs, and its "
        "smallest circuit. A large model takes minutes, and a stopped run goes on where it was."
    )
    return Page("Report", "/report", Group.START, intro, sidebar, [findings, *sections], "model")
