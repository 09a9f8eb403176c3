"""One cell of a sweep, with all that another process needs to compute it."""

import copy
import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field

from workbench.core.errors import InputError
from workbench.models.activations.collection import Column, read_columns
from workbench.models.checkpoints import fingerprint
from workbench.models.hooked import Hooked
from workbench.models.registry import Loader
from workbench.probing.study import TWIN, ProbeStudy, Reading
from workbench.sweeps.folder import BEHAVIOUR_TOLERANCE, Rows, Settings
from workbench.tasks import TaskSet
from workbench.tasks.registry import Prior, register_prior
from workbench.tasks.signatures import Signature, agree, signature, signature_of

_N_TRIAL_TASKS = 4
_held = threading.local()  # hooks are shared state, so each of a worker's threads has its own model


def behaviour(model: Hooked, readings: tuple[Reading, ...], n_context: int) -> Signature:
    """The sites that are read, on a few sinusoids. Weights cannot show an edit of the code."""
    columns: list[Column] = []
    for reading in readings:
        with suppress(InputError):  # its cell will say why
            columns += [(hook, "mean") for hook, _ in reading.columns(model)]
    trial = TaskSet(prior="frequency", n_context=n_context).batch(0, _N_TRIAL_TASKS)
    found = read_columns(model, trial.x, trial.y, sorted(set(columns)))
    return signature_of([{hook: found[hook, pooling] for hook, pooling in columns}])


@dataclass(frozen=True)
class Group:
    """The cells that share forward passes: one model, task and seed."""

    key: str
    """Unique to this group and run, so that a long-lived worker reuses no earlier study."""
    # The loader and the prior travel with the job: a worker has not run the user's registrations.
    loader: Loader
    prior: Prior
    tasks_json: str
    readings: tuple[Reading, ...]
    controls: tuple[str, ...]
    device: str | None
    model_hash: str
    behaviour: Signature | None = field(repr=False)
    drawn: Signature | None = field(repr=False)

    def _check_unchanged(self, model: Hooked, tasks: TaskSet) -> None:
        """A worker may see other files than the sweep did, or the same ones after an edit."""
        name, since = str(self.loader.name), "than when the sweep began."
        if fingerprint(model) != self.model_hash:
            raise InputError(f"Model {name!r} has other weights {since}")
        if self.drawn and not agree(self.drawn, signature(tasks)):
            raise InputError(f"Prior {tasks.prior!r} draws other tasks {since}")
        if self.behaviour:
            assert isinstance(tasks.n_context, int)
            now = behaviour(model, self.readings, tasks.n_context)
            if not agree(self.behaviour, now, BEHAVIOUR_TOLERANCE):
                raise InputError(f"Model {name!r} gives other activations {since}")

    def opened(self) -> tuple[Hooked, TaskSet]:
        """The model and the tasks, in whichever process this is."""
        values = json.loads(self.tasks_json)
        register_prior(values["prior"])(self.prior)
        model, tasks = self.loader(self.device), TaskSet.parse(values)
        if self.loader.factory:  # it may hand out one module every time
            model = copy.deepcopy(model)
        self._check_unchanged(model, tasks)
        return model, tasks

    def _new_study(self) -> ProbeStudy:
        study = ProbeStudy(*self.opened())
        with suppress(InputError):  # each cell then collects its own, and only those at fault fail
            study.prefetch(self.readings)
            if TWIN in self.controls:
                study.prefetch(self.readings, TWIN)
        return study

    def study(self) -> ProbeStudy:
        if getattr(_held, "key", None) != self.key:
            forget_study()
            _held.study = self._new_study()
            _held.key = self.key
        return _held.study


def failure(error: Exception) -> Rows:
    return [{"error": f"{type(error).__name__}: {error}"}]


def forget_study() -> None:
    _held.key = _held.study = None


@dataclass(frozen=True)
class Cell:
    group: Group
    reading: Reading
    settings: Settings

    def run(self) -> tuple[Settings, Rows]:
        try:
            table = self.group.study().run(self.reading, self.group.controls).table()
        except Exception as error:
            return self.settings, failure(error)
        return self.settings, table.to_dict("records")
