"""Running an experiment from its config."""

import shlex
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import PositiveInt

from workbench.core.errors import InputError, unknown
from workbench.core.files import sole_use
from workbench.core.progress import Progress, in_notebook
from workbench.core.specs import Spec, read_toml
from workbench.decoders.loading import as_decoder
from workbench.models.checkpoints import config_path, fingerprint, load
from workbench.paper.attention.any_dimension import AnyDimension, any_dimension
from workbench.paper.attention.comparison import Comparison, compare
from workbench.paper.attention.power_flow import PowerFlow, power_flow
from workbench.paper.attention.results import (
    RECORD_FILE,
    Results,
    Tables,
    read_results,
    write_results,
)
from workbench.paper.evaluation import comparison as methods
from workbench.paper.evaluation.suites import favourable, table_1

_TIMED_DECODERS = ("filterbank-paper-single", "spectral")
_TIMED = (
    methods.FILTERBANK,
    methods.SPECTRAL,
    methods.PFN,
    methods.DEEP_KERNEL,
    methods.RANDOM_FEATURES,
)


class CookbookTime(Spec):
    """How long each method of the paper's Table 1 takes."""

    kind: Literal["cookbook-time"] = "cookbook-time"
    description: str = ""
    n_tasks: PositiveInt = 9
    n_slow_tasks: PositiveInt = 5


def cookbook_time(spec: CookbookTime, progress: Progress = in_notebook) -> Tables:
    chosen = methods.only(_TIMED)
    lines = pd.concat(
        methods.compare(row, spec.n_tasks, spec.n_slow_tasks, chosen, progress).assign(row=row.name)
        for row in favourable(table_1())
    )
    return {"times": lines.groupby(["row", "method"], sort=False)["seconds"].median().reset_index()}


Experiment = Comparison | PowerFlow | AnyDimension | CookbookTime
_KINDS: dict[str, type[Experiment]] = {
    "comparison": Comparison,
    "power-flow": PowerFlow,
    "any-dimension": AnyDimension,
    "cookbook-time": CookbookTime,
}


def read_experiment(name: str | Path) -> Experiment:
    """From a TOML file or the name of a shipped config."""
    path = config_path(name, "experiments", "experiment")
    values = read_toml(path)
    if (kind := str(values.get("kind"))) not in _KINDS:
        raise unknown("kind of experiment", kind, _KINDS)
    return _KINDS[kind].parse(values, path)


def shortened(spec: Experiment) -> Experiment:
    """The same experiment at a size that only shows that it runs."""
    if isinstance(spec, Comparison):
        return spec.replace(schedule=spec.schedule | {"steps": 15}, n_test_tasks=4)
    if isinstance(spec, PowerFlow):
        return spec.replace(n_context=30, n_query=5)
    if isinstance(spec, AnyDimension):
        return spec.replace(n_tasks=20, n_splits=1)
    return spec.replace(n_tasks=1, n_slow_tasks=1)


def _refuse_another_kind(folder: Path, spec: Experiment) -> None:
    is_used = (folder / RECORD_FILE).exists()
    if is_used and read_results(folder).record["spec"].get("kind") != spec.kind:
        raise InputError(f"{folder} holds another kind of experiment. Choose a new folder.")


def run_experiment(
    config: Experiment | str | Path,
    out: str | Path,
    jobs: int = 1,
    data: str | Path | None = None,
    device: str | None = None,
    progress: Progress = in_notebook,
    force: bool = False,
) -> Results:
    """Run the experiment in a TOML file, or a shipped one, and write its tables to `out`.

    `force` replaces files of the tables' names that no experiment wrote.
    """
    spec = read_experiment(config) if isinstance(config, str | Path) else config
    folder = Path(out)
    _refuse_another_kind(folder, spec)
    folder.mkdir(parents=True, exist_ok=True)
    named = shlex.quote(str(config)) if isinstance(config, str | Path) else "CONFIG"
    command = f"workbench experiment {named} --out DIR"
    if isinstance(spec, Comparison):
        hashes: dict[str, str] = {}  # its scores name each run's model
        with sole_use(folder, "experiment"):
            tables = compare(spec, folder, jobs, device, progress)
    elif isinstance(spec, PowerFlow):
        hashes = {name: fingerprint(load(name)) for name in spec.models}
        tables = power_flow(spec, device, progress)
    elif isinstance(spec, AnyDimension):
        hashes = {spec.model: fingerprint(load(spec.model))}
        tables = any_dimension(spec, Path(data) if data else None, device, progress)
        if data:
            command += " --data TABLES"
    else:
        hashes = {name: fingerprint(as_decoder(name)) for name in _TIMED_DECODERS}
        tables = cookbook_time(spec, progress)
    origin = {"spec": spec.plain(), "command": command, "models": hashes}
    return write_results(folder, tables, origin, force)
