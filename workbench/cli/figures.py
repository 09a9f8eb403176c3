"""`workbench figures`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.console import (
    MODEL_NAMES,
    Device,
    Force,
    Plugins,
    progress_bar,
    run_plugins,
    use_device,
    warn,
)
from workbench.core.errors import InputError


def _flags(options: dict[str, object]) -> list[str]:
    """As they would be typed. True is a bare flag, and None and False are left out."""
    words = []
    for name, value in options.items():
        if value is True:
            words.append(f"--{name}")
        elif value is not None and value is not False:
            words += [f"--{name}", str(value)]
    return words


def figures(
    names: Annotated[list[str] | None, typer.Argument(help="By default, all of them.")] = None,
    out: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("figures"),
    list_only: Annotated[bool, typer.Option("--list", help="Name the figures, and stop.")] = False,
    sweep: Annotated[
        Path | None, typer.Option(help="Draw the sweep in this folder, instead of the papers.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help=f"The model to probe and patch. {MODEL_NAMES}")
    ] = None,
    decoder: Annotated[
        str | None, typer.Option(help="A decoder to show beside the paper's, instead of ours.")
    ] = None,
    width: Annotated[str, typer.Option(help="single or double, in a paper's columns.")] = "double",
    seed: int = 0,
    quick: Annotated[
        bool, typer.Option("--quick", help="Fewer samples, marked on each figure.")
    ] = False,
    recompute: Annotated[
        bool, typer.Option("--recompute", help="Redo the shipped results too; this takes hours.")
    ] = False,
    data: Annotated[
        Path | None, typer.Option(help="With --recompute: the folder of the real tables.")
    ] = None,
    device: Device = None,
    plugin: Plugins = None,
    force: Force = False,
) -> None:
    """Make the papers' figures and tables, with their data. Exits with 1 if one failed."""
    from workbench.paper.catalogue import catalogue
    from workbench.paper.run import Options
    from workbench.paper.sweep_items import sweep_items
    from workbench.paper.writing import make_figures

    if list_only:
        print("\n".join(f"{entry.name:22}{entry.title}" for entry in catalogue(names)))
        return
    if sweep and (names or model or decoder or quick or recompute):
        raise InputError("--sweep draws what is in its folder, so it takes only --out and --width.")
    own, unfinished = sweep_items(sweep) if sweep else ([], [])
    use_device(device)
    run_plugins(plugin)
    chosen = {"model": model, "decoder": decoder, "width": width, "seed": seed, "data": data}
    size = "quick" if quick else "full"
    options = Options.parse({**chosen, "size": size, "recompute": recompute}, "options")
    words = ["workbench", "figures", *(names or []), "--out", str(out)]
    words += _flags({**chosen, "device": device, "sweep": sweep})
    for path in plugin or []:
        words += ["--plugin", str(path)]
    words += _flags({"quick": quick, "recompute": recompute})
    command = shlex.join(words)
    with progress_bar() as progress:
        written = make_figures(
            names, out, options, command, progress=progress, force=force, own=own
        )
    for message in [*unfinished, *written.warnings]:
        warn(message)
    for name, reason in written.failures.items():
        warn(f"{name}: {reason}", "Failed")
    print(f"Wrote {len(written.names)} figure(s) and table(s). Open {out / 'index.html'}")
    if written.failures:
        raise typer.Exit(1)
