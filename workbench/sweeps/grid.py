"""A grid of probes from one spec: parallel, resumable, and tolerant of failed cells."""

import json
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed

from workbench.activations.sites import LAYER_SITES
from workbench.models.checkpoints import fingerprint, load
from workbench.priors import TaskSet
from workbench.priors.registry import Prior, get_prior, register_prior
from workbench.priors.signatures import (
    Signature,
    Signatures,
    agree,
    is_repeatable,
    is_shipped,
    signature,
    signature_key,
    signatures,
)
from workbench.probing.study import TWIN, ProbeStudy, Reading
from workbench.support.errors import InputError, missing_extra
from workbench.support.files import sole_use
from workbench.support.progress import Progress, silent
from workbench.sweeps import folder as stored
from workbench.sweeps.folder import RECORD_FILE, SETTINGS, Rows, Settings, read_results
from workbench.sweeps.spec import SweepSpec, parse_spec, read_spec

__all__ = ["RECORD_FILE", "SETTINGS", "SweepSpec", "read_results", "read_spec", "sweep"]


@dataclass(frozen=True)
class _Group:
    """The cells that share forward passes: one model, task and seed."""

    model: str
    model_hash: str
    run_id: str  # keeps a long-lived worker from reusing an earlier sweep's study
    tasks_json: str
    # It travels with the job, since a worker has not run the user's registration.
    prior: Prior = field(compare=False)
    drawn: Signature | None = field(compare=False)
    readings: tuple[Reading, ...]
    controls: tuple[str, ...]
    device: str | None


@lru_cache(maxsize=1)
def _study(group: _Group) -> ProbeStudy:
    """A worker may see other files than the sweep did, or the same ones after an edit."""
    values = json.loads(group.tasks_json)
    register_prior(values["prior"])(group.prior)
    model, tasks = load(group.model, group.device), TaskSet.parse(values)
    if fingerprint(model) != group.model_hash:
        raise InputError(f"Model {group.model!r} has other weights than when the sweep began.")
    if group.drawn and not agree(group.drawn, signature(tasks)):
        raise InputError(f"Prior {tasks.prior!r} draws other tasks than when the sweep began.")
    study = ProbeStudy(model, tasks)
    with suppress(InputError):  # each cell then collects its own, and only those at fault fail
        study.prefetch(group.readings)
        if TWIN in group.controls:
            study.prefetch(group.readings, TWIN)
    return study


@dataclass(frozen=True)
class _Cell:
    group: _Group
    reading: Reading
    settings: Settings

    def run(self) -> tuple[Settings, Rows]:
        try:
            table = _study(self.group).run(self.reading, self.group.controls).table()
        except Exception as error:
            return self.settings, [{"error": f"{type(error).__name__}: {error}"}]
        return self.settings, table.to_dict("records")


def _readings(spec: SweepSpec, n_layers: int, n_heads: int) -> tuple[Reading, ...]:
    layers = range(n_layers) if spec.layers == "all" else spec.layers or [None]
    heads = range(n_heads) if spec.heads == "all" else spec.heads or [None]
    grid = dict.fromkeys(product(spec.sites, layers, heads, spec.poolings, spec.probes))
    return tuple(
        Reading(site=site, layer=layer, head=head, pooling=pooling, probe=probe, alpha=spec.alpha)
        for site, layer, head, pooling, probe in grid
    )


@dataclass(frozen=True)
class _Plan:
    cells: list[_Cell]
    model_hashes: dict[str, str]
    priors: Signatures


def _task_sets(spec: SweepSpec) -> list[TaskSet]:
    sizes = {"n_tasks": spec.n_tasks, "n_context": spec.n_context}
    task_sets = [
        TaskSet.parse({"prior": task, "seed": seed, **sizes}, "sweep spec")
        for task, seed in dict.fromkeys(product(spec.tasks, spec.seeds))
    ]
    for tasks in task_sets:
        if not (is_shipped(tasks.prior) or is_repeatable(tasks)):
            raise InputError(
                f"Prior {tasks.prior!r} draws other tasks each time, so labels would not match "
                "activations. It must draw from its `rng` argument alone."
            )
    return task_sets


def _plan(spec: SweepSpec, device: str | None) -> _Plan:
    """Misspelt models and sites fail here, before any work."""
    cells, hashes, run_id = [], {}, uuid.uuid4().hex
    task_sets = _task_sets(spec)
    priors = signatures(task_sets)
    for name in dict.fromkeys(spec.models):
        model = load(name, device)
        hashes[name] = fingerprint(model)
        for site in {part for joined in spec.sites for part in joined.split("+")}:
            if site not in LAYER_SITES:
                model.hook_name(site)
        readings = _readings(spec, model.cfg.n_layers, model.cfg.n_heads)
        for tasks in task_sets:
            group = _Group(
                model=name,
                model_hash=hashes[name],
                run_id=run_id,
                tasks_json=tasks.model_dump_json(),
                prior=get_prior(tasks.prior),
                drawn=priors.get(signature_key(tasks)),
                readings=readings,
                controls=spec.controls,
                device=device,
            )
            for reading in readings:
                values = {"model": name, "task": tasks.prior, "seed": tasks.seed, **reading.plain()}
                cells.append(_Cell(group, reading, {key: values[key] for key in SETTINGS}))
    return _Plan(cells, hashes, priors)


def _execute(cells: list[_Cell], jobs: int, scheduler: str | None) -> Iterator[Any]:
    if scheduler is None:
        parallel = Parallel(jobs, return_as="generator_unordered", batch_size=1)
        yield from parallel(delayed(_Cell.run)(cell) for cell in cells)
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
        for future in as_completed(client.map(_Cell.run, cells, pure=False), loop=client.loop):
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
    plan, folder = _plan(spec, device), Path(out)
    with sole_use(folder, "sweep"):
        every = [cell.settings for cell in plan.cells]
        stored.claim(folder, spec, every, plan.model_hashes, plan.priors, force)
        todo = [cell for cell in plan.cells if not stored.is_finished(folder, cell.settings)]
        done = len(every) - len(todo)
        progress("sweeping", done, len(every))
        try:
            for settings, rows in _execute(todo, jobs, scheduler):
                stored.write_cell(folder, settings, rows)
                done += 1
                progress("sweeping", done, len(every))
        finally:
            _study.cache_clear()
        return stored.write_results(folder)
