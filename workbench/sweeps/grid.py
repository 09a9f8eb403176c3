"""A grid of probes from one spec: parallel, resumable, and tolerant of failed cells."""

import json
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pandas as pd
from joblib import Parallel, delayed
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from probes.splits import MIN_TASKS
from workbench.activations.sites import LAYER_SITES
from workbench.models.checkpoints import config_path, fingerprint, load
from workbench.priors import TaskSet
from workbench.priors.registry import Prior, get_prior, register_prior
from workbench.probing.study import (
    CONTROLS,
    TWIN,
    Pooling,
    ProbeKind,
    ProbeStudy,
    Reading,
    check_controls,
)
from workbench.support.errors import InputError, missing_extra
from workbench.support.files import read_versioned, replacing, sole_use, write_versioned
from workbench.support.progress import Progress, silent
from workbench.support.records import package_versions
from workbench.support.specs import Spec, digest, read_toml
from workbench.support.tables import write_csv

RECORD_FILE = "sweep.json"
SETTINGS = ["model", "task", "site", "layer", "head", "pooling", "probe", "seed"]
COLUMNS = [*SETTINGS, "source", "target", "r2", "r2_low", "r2_high", "error"]
_Filled = Field(min_length=1)


class SweepSpec(Spec):
    """The contents of a sweep's TOML file; every list is an axis of the grid."""

    description: str = ""
    models: Annotated[tuple[str, ...], _Filled] = ("dva",)
    tasks: Annotated[tuple[str, ...], _Filled] = ("frequency",)
    sites: Annotated[tuple[str, ...], _Filled] = ("h",)
    layers: Annotated[tuple[int, ...], _Filled] | Literal["all"] | None = None
    heads: Annotated[tuple[NonNegativeInt, ...], _Filled] | Literal["all"] | None = None
    poolings: Annotated[tuple[Pooling, ...], _Filled] = ("mean",)
    probes: Annotated[tuple[ProbeKind, ...], _Filled] = ("ridge",)
    seeds: Annotated[tuple[NonNegativeInt, ...], _Filled] = (0,)
    alpha: PositiveFloat | None = None
    controls: tuple[str, ...] = CONTROLS
    n_tasks: int = Field(2000, ge=MIN_TASKS)
    n_context: int = Field(200, ge=2)

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_controls(self.controls)
        for task in self.tasks:
            get_prior(task)
        return self


def read_spec(name: str | Path) -> SweepSpec:
    """From a TOML file or the name of a shipped spec."""
    path = config_path(name, "sweeps", "sweep spec")
    return SweepSpec.parse(read_toml(path), path)


@dataclass(frozen=True)
class _Group:
    """The cells that share forward passes: one model, task and seed."""

    model: str
    run_id: str  # keeps a long-lived worker from reusing an earlier sweep's study
    tasks_json: str
    # It travels with the job, since a worker has not run the user's registration.
    prior: Prior = field(compare=False)
    readings: tuple[Reading, ...]
    controls: tuple[str, ...]
    device: str | None


@lru_cache(maxsize=1)
def _study(group: _Group) -> ProbeStudy:
    values = json.loads(group.tasks_json)
    register_prior(values["prior"])(group.prior)
    study = ProbeStudy(load(group.model, group.device), TaskSet.parse(values))
    with suppress(InputError):  # each cell then collects its own, and only those at fault fail
        study.prefetch(group.readings)
        if TWIN in group.controls:
            study.prefetch(group.readings, TWIN)
    return study


@dataclass(frozen=True)
class _Cell:
    group: _Group
    reading: Reading
    settings: dict[str, Any]

    def run(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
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


def _plan(spec: SweepSpec, device: str | None) -> tuple[list[_Cell], dict[str, str]]:
    """Every cell, and each model's hash. Misspelt models and sites fail here, before any work."""
    cells, hashes, run_id = [], {}, uuid.uuid4().hex
    for name in dict.fromkeys(spec.models):
        model = load(name, device)
        hashes[name] = fingerprint(model)
        for site in {part for joined in spec.sites for part in joined.split("+")}:
            if site not in LAYER_SITES:
                model.hook_name(site)
        readings = _readings(spec, model.cfg.n_layers, model.cfg.n_heads)
        for task, seed in dict.fromkeys(product(spec.tasks, spec.seeds)):
            tasks = TaskSet(prior=task, n_tasks=spec.n_tasks, n_context=spec.n_context, seed=seed)
            described = (name, run_id, tasks.model_dump_json(), get_prior(task))
            group = _Group(*described, readings, spec.controls, device)
            for reading in readings:
                values = {"model": name, "task": task, "seed": seed, **reading.plain()}
                cells.append(_Cell(group, reading, {key: values[key] for key in SETTINGS}))
    return cells, hashes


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


def _cell_path(out: Path, settings: dict[str, Any]) -> Path:
    return out / "cells" / f"{digest(settings)}.json"


def _rows(out: Path, settings: dict[str, Any]) -> list[dict[str, Any]]:
    path = _cell_path(out, settings)
    return read_versioned(path, "sweep-cell", "rows")["rows"] if path.exists() else []


def read_results(out: str | Path) -> pd.DataFrame:
    """The tidy table of a sweep's folder, finished or not."""
    folder = Path(out)
    cells = read_versioned(folder / RECORD_FILE, "sweep", "cells")["cells"]
    if (folder / "results.csv").exists() and not (folder / "cells").exists():  # passed on bare
        table = pd.read_csv(folder / "results.csv")
    else:
        table = pd.DataFrame([{**cell, **row} for cell in cells for row in _rows(folder, cell)])
    numbers = {"layer": "Int64", "head": "Int64", "seed": "Int64"}
    numbers |= dict.fromkeys(("r2", "r2_low", "r2_high"), "float64")
    return table.reindex(columns=COLUMNS).astype(dict.fromkeys(COLUMNS, "string") | numbers)


def _claim(out: Path, spec: SweepSpec, cells: list[_Cell], hashes: dict[str, str]) -> None:
    """Record the sweep in `out`, unless that would mix it with another's results."""
    path = out / RECORD_FILE
    if path.exists():
        held = read_versioned(path, "sweep", "spec", "models")
        theirs = SweepSpec.parse(held["spec"], path).replace(description="")
        if (theirs, held["models"]) != (spec.replace(description=""), hashes):
            raise InputError(f"{out} holds a sweep of another spec or model. Choose a new folder.")
        return
    record = {"spec": spec.plain(), "models": hashes, "cells": [cell.settings for cell in cells]}
    write_versioned(path, "sweep", record | {"versions": package_versions()})


def sweep(
    spec: SweepSpec | dict[str, Any] | str | Path,
    out: str | Path,
    jobs: int = 1,
    scheduler: str | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> pd.DataFrame:
    """Run or resume a sweep in `out`; finished cells are kept and failed ones are tried again."""
    spec = read_spec(spec) if isinstance(spec, str | Path) else SweepSpec.parse(spec, "sweep spec")
    cells, hashes = _plan(spec, device)
    folder = Path(out)
    with sole_use(folder, "sweep"):
        _claim(folder, spec, cells, hashes)
        todo = [c for c in cells if "r2" not in (_rows(folder, c.settings) or [{}])[0]]
        done = len(cells) - len(todo)
        progress("sweeping", done, len(cells))
        try:
            for settings, rows in _execute(todo, jobs, scheduler):
                write_versioned(_cell_path(folder, settings), "sweep-cell", {"rows": rows})
                done += 1
                progress("sweeping", done, len(cells))
        finally:
            _study.cache_clear()
        table = read_results(folder)
        write_csv(table, folder / "results.csv")
        with replacing(folder / "results.parquet") as scratch:
            table.to_parquet(scratch, index=False)
    return table
