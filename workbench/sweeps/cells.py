"""From a spec to its cells, each with all that another process needs to compute it.

Misspelt names and sizes that cannot fit fail here, before any work.
"""

import copy
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from workbench.core.errors import InputError
from workbench.core.specs import digest
from workbench.models.activations.identity import behaviour
from workbench.models.checkpoints import fingerprint
from workbench.models.hooked import Hooked
from workbench.models.pfn.model import HookedPFN
from workbench.models.registry import Loader, loader
from workbench.models.twins import twin_or_reason
from workbench.sweeps.analysis import Analysis, Row
from workbench.sweeps.folder import BEHAVIOUR_TOLERANCE, PROBE, Origin
from workbench.sweeps.spec import SweepSpec
from workbench.tasks import TaskSet
from workbench.tasks.registry import Prior, get_prior, register_prior
from workbench.tasks.signatures import (
    Signature,
    agree,
    signature,
    signature_key,
    signatures,
)

_N_TRIAL_TASKS = 4
_held = threading.local()  # each of a worker's threads is at work on a group of its own


@dataclass(frozen=True)
class Subject:
    """A model as it was when the sweep began. A worker may see other files, or edited ones."""

    loader: Loader
    device: str | None
    weights: str
    """Their hash."""
    watched: tuple[str, ...]
    n_context: int
    behaviour: Signature | None = field(repr=False)

    def opened(self) -> Hooked:
        model, name = self.loader(self.device), str(self.loader.name)
        if self.loader.factory:  # it may hand out one module every time
            model = copy.deepcopy(model)
        if fingerprint(model) != self.weights:
            raise InputError(f"Model {name!r} has other weights than when the sweep began.")
        if self.behaviour:
            now = _behaviour(model, self.watched, self.n_context)
            if not agree(self.behaviour, now, BEHAVIOUR_TOLERANCE):
                raise InputError(
                    f"Model {name!r} gives other activations than when the sweep began."
                )
        return model


def _behaviour(model: Hooked, watched: Sequence[str], n_context: int) -> Signature:
    trial = TaskSet(prior="frequency", n_context=n_context).batch(0, _N_TRIAL_TASKS)
    return behaviour(model, watched, trial.x, trial.y)


def _subject(load: Loader, device: str | None, model: Hooked, runs: list[Analysis]) -> Subject:
    hooks: list[str] = []
    for run in runs:
        with suppress(InputError):  # its cell will say why
            hooks += run.watched(model)
    watched, n_context = tuple(dict.fromkeys(hooks)), runs[0].n_context
    # Only a checkpoint of our own network is wholly given by its weights and config.
    is_checkpoint = isinstance(model, HookedPFN) and not load.factory
    signed = None if is_checkpoint else _behaviour(model, watched, n_context)
    return Subject(load, device, fingerprint(model), watched, n_context, signed)


@dataclass(frozen=True)
class Group:
    """The runs that may share their work: one model, one analysis and one task set."""

    subject: Subject
    runs: tuple[Analysis, ...]
    tasks: TaskSet
    prior: Prior | None
    """It travels with the job, since a worker has not run the user's registrations."""
    drawn: Signature | None = field(repr=False)
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Unique to this group and sweep, so that a long-lived worker reuses no earlier work."""

    def _new_runner(self) -> Callable[[Analysis], Any]:
        if self.prior:
            register_prior(self.tasks.prior)(self.prior)
        model = self.subject.opened()
        if self.drawn and not agree(self.drawn, signature(self.tasks)):
            raise InputError(
                f"Prior {self.tasks.prior!r} draws other tasks than when the sweep began."
            )
        run = self.runs[0].runner(model, [own.reading(self.tasks) for own in self.runs])
        return lambda own: run(own.reading(self.tasks))

    def runner(self) -> Callable[[Analysis], Any]:
        if getattr(_held, "key", None) != self.key:
            forget_group()
            _held.runner = self._new_runner()
            _held.key = self.key
        return _held.runner


def forget_group() -> None:
    _held.key = _held.runner = None


@dataclass(frozen=True)
class Cell:
    settings: Row
    analysis: Analysis
    group: Group
    why_left_out: str | None

    def run(self) -> list[Row]:
        if self.why_left_out:
            return [{"note": self.why_left_out}]
        return self.analysis.rows(self.group.runner()(self.analysis))


def _site_fault(model: Hooked, run: Analysis) -> InputError | None:
    try:
        for site in filter(None, getattr(run, "site", "").split("+")):
            model.hook_at(site)
    except InputError as error:
        return error
    return None


def _why_left_out(name: str, models: dict[str, Hooked], run: Analysis) -> str | None:
    """A site that only some of the models have is read in those. One that none has is a mistake."""
    if not (fault := _site_fault(models[name], run)):
        return None
    if all(_site_fault(model, run) for model in models.values()):
        raise fault
    return f"{name} has no site {run.settings()['site']!r}, so those cells are left out."


def _runs_of(spec: SweepSpec, name: str, model: Hooked) -> list[tuple[Analysis, Row]]:
    found = {}  # by their settings, since a spec may name a thing twice
    for analysis in spec.analyses:
        named = {"model": name} if analysis == PROBE else {"model": name, "analysis": analysis}
        for run, settings in spec.runs(analysis, model):
            found[digest(named | settings)] = run, named | settings
    return list(found.values())


def _tasks_of(run: Analysis, read: dict[str, TaskSet]) -> TaskSet:
    """`read` keeps each file's tasks, so that all runs see it as it was at one moment."""
    if not run.data:
        return run.task_set()
    if (call := repr(run.own_tasks())) not in read:
        read[call] = run.task_set()
    return read[call]


def _groups(
    subject: Subject, model: Hooked, runs: list[Analysis], read: dict[str, TaskSet]
) -> dict[Analysis, Group]:
    sharing = defaultdict(list)
    for run in runs:
        question = getattr(run, "vary", None), getattr(run, "targets", None)
        sharing[type(run), question, signature_key(_tasks_of(run, read))].append(run)
    groups: dict[Analysis, Group] = {}
    for (_, _, key), together in sharing.items():
        tasks = _tasks_of(together[0], read)
        readable = tuple(run for run in together if not _site_fault(model, run))
        drawn = signatures([tasks]).get(key)
        together[0].reading(tasks).check(model)
        prior = None if tasks.data else get_prior(tasks.prior)
        group = Group(subject, readable, tasks, prior, drawn)
        groups |= dict.fromkeys(together, group)
    return groups


def plan(spec: SweepSpec, device: str | None) -> tuple[list[Cell], Origin]:
    loaders = {name: loader(name) for name in spec.model_names}
    models = {name: load(device) for name, load in loaders.items()}
    cells, origin = [], Origin({}, {}, {}, {})
    read: dict[str, TaskSet] = {}
    for name, model in models.items():
        runs = _runs_of(spec, name, model)
        analyses = [run for run, _ in runs]
        subject = _subject(loaders[name], device, model, analyses)
        groups = _groups(subject, model, analyses, read)
        cells += [
            Cell(own, run, groups[run], _why_left_out(name, models, run)) for run, own in runs
        ]
        origin.models[name] = subject.weights
        if subject.behaviour:
            origin.behaviours[name] = subject.behaviour
            if any(run.controls for run in analyses) and (twin := twin_or_reason(model)[0]):
                origin.twins[name] = fingerprint(twin)
        origin.priors.update({signature_key(g.tasks): g.drawn for g in groups.values() if g.drawn})
    return cells, origin
