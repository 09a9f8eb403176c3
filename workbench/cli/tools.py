"""`workbench serve`, `bench` and `cache`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from workbench.benchmarks import BENCHMARKS
from workbench.cli.console import (
    AsJson,
    Device,
    Plugins,
    print_json,
    progress_bar,
    run_plugins,
    use_device,
    warn,
)
from workbench.core.files import check_writable


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8050,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Do not open a browser.")
    ] = False,
    models: Annotated[
        Path | None,
        typer.Option(help="A folder of your own checkpoints, or FAMILY:NAME as in chronos:…"),
    ] = None,
    sweeps: Annotated[
        Path | None, typer.Option(help="Where sweep folders are found; by default, here.")
    ] = None,
    data: Annotated[
        list[Path] | None, typer.Option(help="A file of series or rows, to offer as tasks.")
    ] = None,
    device: Device = None,
    plugin: Plugins = None,
) -> None:
    """Open the dashboard."""
    from workbench.dashboard import server

    use_device(device)
    run_plugins(plugin)
    if not server.is_loopback(host):
        warn(
            f"There is no login: anyone who can reach {host} can use this machine's CPU and models."
        )
    server.serve(host, port, not no_browser, models, sweeps, data or [])


def bench(
    name: Annotated[str, typer.Argument(help=f"One of: {', '.join(BENCHMARKS)}.")],
    data: Annotated[Path | None, typer.Option(help="A folder of real series or tables.")] = None,
    part: Annotated[list[str] | None, typer.Option(help="Run only this part.")] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Few samples: a check, not a result.")
    ] = False,
    as_json: AsJson = False,
    device: Device = None,
    out: Annotated[Path | None, typer.Option(help="Also write the figures to this CSV.")] = None,
) -> None:
    """Measure figures of merit, each beside its baseline."""
    from workbench.benchmarks import Settings
    from workbench.benchmarks.running import run_benchmark, write_table

    use_device(device)
    if out:
        check_writable(out)
    with progress_bar() as progress:
        figures = run_benchmark(name, Settings(quick, data, progress), part)
    if out:
        write_table(figures, out)
    if as_json:
        print_json([asdict(figure) for figure in figures])
    else:
        width = max(len(figure.name) for figure in figures)
        print("\n".join(f"{figure.name:{width}}  {figure.describe()}" for figure in figures))


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete the stored activations.")] = False,
) -> None:
    """Show or clear the activation store."""
    from workbench.models.activations.store import Store

    store = Store()
    if clear:
        print(f"Freed {store.clear() / 1e6:,.1f} MB.")
    entries = store.entries()
    size = sum(entry.size_bytes for entry in entries)
    print(
        f"{store.root}: {len(entries)} entries, "
        f"{size / 1e6:,.1f} MB of {store.cap_bytes / 1e9:g} GB."
    )
