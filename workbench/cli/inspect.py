"""`workbench inspect`: one page that explains a model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.cli.console import (
    MODEL_NAMES,
    Device,
    Force,
    Plugins,
    printable,
    progress_bar,
    run_plugins,
)
from workbench.cli.data_flags import with_data_flags
from workbench.core.errors import InputError

if TYPE_CHECKING:
    from workbench.core.calls import Call
    from workbench.models.hooked import Hooked

_MIN_SERIES = 8
"""With fewer, each series is cut into windows."""
_MAX_WINDOW, _N_WINDOWS = 272, 256


def _own_tasks(model: "Hooked", flags: dict[str, Any]) -> "Call":
    """A file is a table for a model of several inputs, unless a flag says that it holds series."""
    from workbench.sweeps.analysis import OF_SERIES, Analysis

    takes_tables = not model.is_forecaster and model.n_inputs != 1
    flags = {"as_table": takes_tables and not flags.keys() & set(OF_SERIES)} | flags
    call: Any = Analysis.parse(flags, "options").own_tasks()
    tasks = call.run()
    if flags["as_table"] or "window" in flags or tasks.n_tasks >= _MIN_SERIES:
        return call
    lengths = tasks.held.lengths
    window = int(min(_MAX_WINDOW, lengths.max() // _MIN_SERIES))
    windows = {"window": window, "stride": max(int(lengths.sum() // _N_WINDOWS), 1)}
    return Analysis.parse(windows | flags, "options").own_tasks()  # type: ignore[return-value]


@with_data_flags
def inspect(
    model: Annotated[str, typer.Argument(help=MODEL_NAMES)],
    other: Annotated[str | None, typer.Argument(help="A second model to compare it with.")] = None,
    out: Annotated[Path, typer.Option(help="The page to write.")] = Path("report.html"),
    task: Annotated[str | None, typer.Option(help="A prior; by default, one that suits.")] = None,
    plugin: Plugins = None,
    device: Device = None,
    force: Force = False,
    *,
    own_data: dict[str, Any],
) -> None:
    """Explain a model in one page: how well it predicts, and which layers and heads do it."""
    from workbench.core.files import check_writable, refuse_foreign
    from workbench.models.registry import load
    from workbench.sweeps import inspection, report_page

    run_plugins(plugin)
    if own_data and task:
        raise InputError("Give --task or --data, not both.")
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page, so --out must end in .html, unlike {out}.")
    check_writable(out)
    if not (force or report_page.is_report(out)):
        refuse_foreign([out])
    tasks = _own_tasks(load(model, device), own_data) if own_data else task
    with progress_bar() as progress:
        options: Any = {"other": other, "out": out, "device": device, "progress": progress}
        report = inspection.inspect(model, tasks, **options)
    print(*map(printable, repr(report).splitlines()), f"\nThe report: {out}", sep="\n")
