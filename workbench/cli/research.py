"""`workbench probe`, `sweep`, `experiment` and `train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.cli.analyse import MAX_ROWS_SHOWN, report_sweep
from workbench.cli.console import (
    MODEL_NAMES,
    AsJson,
    Device,
    Force,
    Plugins,
    print_json,
    progress_bar,
    records,
    run_plugins,
    use_device,
    warn,
)
from workbench.cli.data_flags import with_data_flags

if TYPE_CHECKING:
    import pandas as pd

_DEFAULT_SITES = ["h", "v"]
_SCORES = {
    "R²": ["r2", "low", "high"],
    "AUC": ["auc", "low", "high"],
    "balanced accuracy": ["accuracy", "accuracy_low", "accuracy_high"],
}


def _print_scores(table: "pd.DataFrame", rows: list[str]) -> None:
    """The table's first three columns are a score and its interval."""
    figures = table.iloc[:, :3].to_numpy()
    texts = table.assign(score=[f"{v:6.3f} [{low:6.3f}, {high:6.3f}]" for v, low, high in figures])
    print(texts.pivot_table("score", rows, "site", aggfunc="first", sort=False).to_string())


@with_data_flags
def probe(
    own_data: dict[str, Any],
    model: Annotated[str, typer.Option(help=MODEL_NAMES)] = "dva",
    task: Annotated[str, typer.Option(help="A prior whose parameters to read.")] = "frequency",
    site: Annotated[
        list[str] | None,
        typer.Option(help="h, v, q, k, z, h+v or a hook name; by default h and v."),
    ] = None,
    layer: int | None = None,
    head: int | None = None,
    pooling: Annotated[str, typer.Option(help="mean, max, mean+std, attention or none.")] = "mean",
    kind: Annotated[str, typer.Option("--probe", help="ridge or mlp.")] = "ridge",
    alpha: Annotated[
        float | None, typer.Option(help="By default, chosen on validation tasks.")
    ] = None,
    targets: Annotated[
        str | None, typer.Option(help="Labels, with commas; by default all.")
    ] = None,
    n_tasks: Annotated[int | None, typer.Option(help="Of a prior, 2,000 by default.")] = None,
    n_context: Annotated[int | None, typer.Option(help="Of a prior, 200 by default.")] = None,
    n_inputs: Annotated[int, typer.Option(help="With several, x is drawn at random.")] = 1,
    seed: int = 0,
    curve: Annotated[bool, typer.Option("--curve", help="Score against training size.")] = False,
    as_json: AsJson = False,
    plugin: Plugins = None,
    device: Device = None,
) -> None:
    """Probe a model for its tasks' labels, beside the controls."""
    import pandas as pd

    from workbench.models.registry import load
    from workbench.probing.study import ProbeStudy
    from workbench.sweeps.analyses import Probe
    from workbench.sweeps.analysis import given

    run_plugins(plugin)
    tasks = given(task=task, n_tasks=n_tasks, n_context=n_context, n_inputs=n_inputs, **own_data)
    place = {"layer": layer, "head": head, "pooling": pooling}
    fitting = {"probe": kind, "alpha": alpha, "targets": targets, "seed": seed}
    run = Probe.parse(tasks | place | fitting, "options")
    hooked = load(model, device)
    sites = site or [name for name in _DEFAULT_SITES if name in hooked.sites] or _DEFAULT_SITES
    readings = [run.model_copy(update={"site": name}) for name in sites]
    with progress_bar() as progress:
        study = ProbeStudy(hooked, run.task_set(), run.targets, progress=progress)
        if curve:
            table = pd.concat([study.data_efficiency(r).assign(site=r.site) for r in readings])
        else:
            table = study.compare(readings)
            table = table[["site", *(name for name in table if name not in run.place())]]
    for note in table.attrs["notes"]:
        warn(note, "Note")
    if as_json:
        print_json(records(table))
        return
    rows = ["source", "n_train"] if curve else ["target"] * (len(study.targets) > 1) + ["source"]
    for name, columns in _SCORES.items():
        if columns[0] in table:
            own = table.dropna(subset=columns[0])
            named = own.get("target", pd.Series()).drop_duplicates().tolist()
            read = ", ".join(study.targets if curve or "all" in named else named)
            print(f"Test {name} of {kind} for {read}: {model}, {pooling} pooling, 95% intervals\n")
            _print_scores(own[[*columns, *rows, "site"]], rows)


def sweep(
    spec: Annotated[str, typer.Argument(help="A TOML file, or a shipped spec such as table3.")],
    out: Annotated[Path, typer.Option(help="The folder for results; a rerun resumes there.")],
    jobs: Annotated[int, typer.Option(min=1, help="Local processes.")] = 1,
    scheduler: Annotated[str | None, typer.Option(help="The address of a Dask scheduler.")] = None,
    plugin: Plugins = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Run a grid of probes or other analyses. Exits with 1 if a cell failed."""
    from workbench.sweeps import grid as sweeps

    run_plugins(plugin)
    with progress_bar() as progress:
        table = sweeps.sweep(spec, out, jobs, scheduler, device, progress, force)
    report_sweep(table, out, as_json=False)


def experiment(
    config: Annotated[
        str, typer.Argument(help="A TOML file, or a shipped name such as power-flow.")
    ],
    out: Annotated[Path, typer.Option(help="The folder for results; a rerun resumes there.")],
    jobs: Annotated[int, typer.Option(min=1, help="Models to train at once.")] = 1,
    data: Annotated[Path | None, typer.Option(help="The folder of the config's tables.")] = None,
    plugin: Plugins = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Compare attention rules and backbones, learn a power flow, or test one PFN at any size."""
    from workbench.paper.attention.experiments import run_experiment

    use_device(device)
    run_plugins(plugin)
    with progress_bar() as progress:
        results = run_experiment(config, out, jobs, data, device, progress, force)
    if results.record["spec"].get("tables") and not data:
        warn("The real tables were left out; give their folder with --data.")
    first = next(iter(results.tables.values()))
    print(first.to_string(index=False, float_format="{:.3g}".format, max_rows=MAX_ROWS_SHOWN))
    print(f"Results in {out}: {', '.join(f'{name}.csv' for name in results.tables)}")


def train(
    config: Annotated[str, typer.Argument(help="A TOML file, or a shipped name such as dva.")],
    out: Annotated[
        Path | None, typer.Option(help="By default runs/NAME; a rerun resumes there.")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Instead of the config's.")] = None,
    plugin: Plugins = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Train a PFN or a decoder, and write its checkpoint and model card."""
    from workbench.decoders import recipes

    run_plugins(plugin)
    with progress_bar() as progress:
        folder = recipes.train(
            config, out, steps=steps, device=device, progress=progress, force=force
        )
    card = (folder / "MODEL_CARD.md").read_text("utf-8")
    before_config = card.partition("## Config")[0]
    print(f"{before_config}Saved in {folder}")
