"""From a spec to its cells. Misspelt names and sizes that cannot fit fail here, before any work."""

import uuid
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

from workbench.core.errors import InputError, InputWarning
from workbench.models.checkpoints import fingerprint
from workbench.models.hooked import Hooked
from workbench.models.pfn.model import HookedPFN
from workbench.models.registry import loader
from workbench.probing.study import ProbeStudy, Reading
from workbench.sweeps.cells import Cell, Group, behaviour
from workbench.sweeps.folder import SETTINGS, Origin
from workbench.sweeps.spec import SweepSpec
from workbench.tasks import TaskSet
from workbench.tasks.registry import get_prior
from workbench.tasks.signatures import is_repeatable, is_shipped, signature_key, signatures

Readings = tuple[Reading, ...]


def require_repeatable(tasks: TaskSet) -> None:
    if not (is_shipped(tasks.prior) or is_repeatable(tasks)):
        raise InputError(
            f"Prior {tasks.prior!r} draws other tasks each time, so labels would not match "
            "activations. It must draw from its `rng` argument alone."
        )


def _task_sets(spec: SweepSpec, model: Hooked) -> list[TaskSet]:
    sizes = {"n_tasks": spec.n_tasks, "n_context": spec.n_context}
    task_sets = [
        TaskSet.parse({"prior": task, "seed": seed, **sizes}, "sweep spec")
        for task, seed in dict.fromkeys(product(spec.tasks, spec.seeds))
    ]
    for tasks in task_sets:
        ProbeStudy(model, tasks)  # refuses what it could not hold, and computes nothing yet
        require_repeatable(tasks)
    return task_sets


def _why_absent(model: Hooked, joined: str) -> InputError | None:
    try:
        for site in joined.split("+"):
            model.hook_at(site)
    except InputError as error:
        return error
    return None


def sites_by_model(wanted: Sequence[str], models: dict[str, Hooked]) -> dict[str, list[str]]:
    """A site that only some of the models have is read in those."""
    sites: dict[str, list[str]] = {name: [] for name in models}
    for site in dict.fromkeys(wanted):
        faults = {name: _why_absent(model, site) for name, model in models.items()}
        if all(faults.values()):
            raise next(filter(None, faults.values()))
        for name, fault in faults.items():
            if fault:
                message = f"{name} has no site {site!r}, so the sweep leaves those cells out."
                warnings.warn(message, InputWarning, stacklevel=4)
            else:
                sites[name].append(site)
    return sites


def _readings(spec: SweepSpec, model: Hooked, sites: Sequence[str]) -> Readings:
    layers = model.layers if spec.layers == "all" else spec.layers or [None]
    heads = model.heads if spec.heads == "all" else spec.heads or [None]
    grid = dict.fromkeys(product(sites, layers, heads, spec.poolings, spec.probes))
    fitting: dict[str, Any] = {"alpha": spec.alpha, "max_epochs": spec.max_epochs}
    return tuple(
        Reading(site=site, layer=layer, head=head, pooling=pooling, probe=probe, **fitting)
        for site, layer, head, pooling, probe in grid
    )


class Subjects:
    """A sweep's models, and what a worker needs to load and check each."""

    def __init__(self, names: Sequence[str], device: str | None) -> None:
        self.device = device
        self.loaders = {name: loader(name) for name in names}
        self.models = {name: load(device) for name, load in self.loaders.items()}

    def origin(
        self, readings: Mapping[str, Readings], task_sets: Iterable[TaskSet], n_context: int
    ) -> Origin:
        origin = Origin({}, {}, signatures(task_sets))
        for name, model in self.models.items():
            origin.models[name] = fingerprint(model)
            # Only a checkpoint of our own network is wholly given by its weights and config.
            if self.loaders[name].factory or not isinstance(model, HookedPFN):
                origin.behaviours[name] = behaviour(model, readings[name], n_context)
        return origin

    def group(
        self,
        name: str,
        tasks: TaskSet,
        readings: Readings,
        controls: tuple[str, ...],
        origin: Origin,
    ) -> Group:
        return Group(
            key=uuid.uuid4().hex,
            loader=self.loaders[name],
            prior=get_prior(tasks.prior),
            tasks_json=tasks.model_dump_json(),
            readings=readings,
            controls=controls,
            device=self.device,
            model_hash=origin.models[name],
            behaviour=origin.behaviours.get(name),
            drawn=origin.priors.get(signature_key(tasks)),
        )


def plan(spec: SweepSpec, device: str | None) -> tuple[list[Cell], Origin]:
    subjects = Subjects(spec.models, device)
    models = subjects.models
    sites = sites_by_model(spec.sites, models)
    task_sets = _task_sets(spec, models[spec.models[0]])
    readings = {name: _readings(spec, model, sites[name]) for name, model in models.items()}
    cells, origin = [], subjects.origin(readings, task_sets, spec.n_context)
    for name, tasks in product(models, task_sets):
        group = subjects.group(name, tasks, readings[name], spec.controls, origin)
        for reading in readings[name]:
            values = {"model": name, "task": tasks.prior, "seed": tasks.seed, **reading.plain()}
            cells.append(Cell(group, reading, {key: values[key] for key in SETTINGS}))
    return cells, origin
