"""From a spec of analyses to its cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from workbench.interventions.variations import VARIATIONS
from workbench.probing.study import Reading
from workbench.sweeps.analyses import Question, rows_of
from workbench.sweeps.analysis import ANALYSES, AnalysisSpec
from workbench.sweeps.cells import Group, failure
from workbench.sweeps.folder import Origin, Rows, Settings
from workbench.sweeps.planning import Subjects, require_repeatable, sites_by_model
from workbench.tasks import TaskSet

_WATCHED = (Reading(site="h"),)
"""What shows whether the code of a model that is not ours has changed."""
_N_SIGNED_TASKS = 200


@dataclass(frozen=True)
class AnalysisCell:
    group: Group
    question: Question
    settings: Settings

    def run(self) -> tuple[Settings, Rows]:
        try:
            model, _ = self.group.opened()
            return self.settings, rows_of(self.settings["analysis"], model, self.question)
        except Exception as error:
            return self.settings, failure(error)


def _questions(spec: AnalysisSpec, analysis: str, sites: list[str]) -> Iterator[Question]:
    takes = ANALYSES[analysis]
    varied = spec.vary if "vary" in takes.keys else [None]
    own_sites = sites if spec.sites and "sites" in takes.keys else [takes.site]
    for vary in varied:
        usual = VARIATIONS[vary] if vary else None
        tasks = spec.tasks or [usual.task if usual else takes.task]
        metrics: Sequence[str | None] = [None]
        if usual and "metrics" in takes.keys:
            metrics = spec.metrics or [usual.metric]
        for task, metric, site, seed in product(tasks, metrics, own_sites, spec.seeds):
            yield Question(spec, task, vary, metric, site, seed)


def _task_set(asked: Question) -> TaskSet:
    """What shows whether a user's prior has changed."""
    sizes = {"n_tasks": _N_SIGNED_TASKS, "n_context": asked.spec.n_context}
    return TaskSet.parse({"prior": asked.task or "frequency", **sizes}, "sweep spec")


def plan_analyses(spec: AnalysisSpec, device: str | None) -> tuple[list[AnalysisCell], Origin]:
    subjects = Subjects(spec.models, device)
    sites = sites_by_model(spec.sites or (), subjects.models)
    asked = [
        (name, analysis, question)
        for name, analysis in product(subjects.models, spec.analyses)
        for question in _questions(spec, analysis, sites[name])
    ]
    one_of_each_kind = {(question.task, question.vary): question for _, _, question in asked}
    for question in one_of_each_kind.values():
        require_repeatable(_task_set(question))
        if question.vary:
            question.pairs(n_pairs=1)  # refuses a prior in which that cannot vary
    watched = dict.fromkeys(subjects.models, _WATCHED)
    task_sets = {question.task: _task_set(question) for _, _, question in asked}
    origin = subjects.origin(watched, task_sets.values(), spec.n_context)
    cells = {}  # by their settings, since a spec may name a thing twice
    for name, analysis, question in asked:
        settings = {"model": name, "analysis": analysis, "task": question.task}
        settings |= {key: getattr(question, key) for key in ("vary", "metric", "site", "seed")}
        group = subjects.group(name, task_sets[question.task], _WATCHED, (), origin)
        cells[tuple(settings.values())] = AnalysisCell(group, question, settings)
    return list(cells.values()), origin
