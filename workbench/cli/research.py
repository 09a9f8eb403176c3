"""`workbench probe`, `sweep`, `experiment` and `train`."""

from pathlib import Path
from typing import Annotated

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
    run_plugins,
    use_device,
    warn,
)

_DEFAULT_SITES = ["h", "v"]
_PROBE_COLUMNS = ["site", "source", "target", "r2", "r2_low", "r2_high", "low", "high"]


def probe(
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
    n_tasks: int = 2000,
    n_context: int = 200,
    n_inputs: Annotated[int, typer.Option(help="With several, x is drawn at random.")] = 1,
    seed: int = 0,
    curve: Annotated[bool, typer.Option("--curve", help="Score against training size.")] = False,
    as_json: AsJson = False,
    plugin: Plugins = None,
    device: Device = None,
) -> None:
    """Probe a model for a task's true parameters, beside the controls."""
    import pandas as pd

    from workbench.models.registry import load
    from workbench.probing.study import ProbeStudy
    from workbench.sweeps.analyses import Probe

    run_plugins(plugin)
    tasks = {"task": task, "n_tasks": n_tasks, "n_context": n_context, "n_inputs": n_inputs}
    place = {"layer": layer, "head": head, "pooling": pooling}
    run = Probe.parse({**tasks, **place, "probe": kind, "alpha": alpha, "seed": seed}, "options")
    hooked = load(model, device)
    sites = site or [name for name in _DEFAULT_SITES if name in hooked.sites] or _DEFAULT_SITES
    readings = [run.replace(site=name) for name in sites]
    with progress_bar() as progress:
        study = ProbeStudy(hooked, run.task_set(), progress=progress)
        if curve:
            table = pd.concat([study.data_efficiency(r).assign(site=r.site) for r in readings])
        else:
            table = study.compare(readings)[_PROBE_COLUMNS]
    for note in table.attrs["notes"]:
        warn(note, "Note")
    if as_json:
        print_json(table.to_dict("records"))
        return
    print(
        f"Test R² of {kind} for {', '.join(study.targets)}: {model}, {pooling} pooling"
        ", 95% intervals\n"
    )
    table["score"] = [
        f"{r.r2:6.3f} [{r.r2_low:6.3f}, {r.r2_high:6.3f}]" for r in table.itertuples()
    ]
    rows = ["source", "n_train"] if curve else ["target", "source"]
    wide = table.pivot_table("score", rows, "site", aggfunc="first", sort=False)
    print((wide if curve or len(study.targets) > 1 else wide.loc["all"]).to_string())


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
