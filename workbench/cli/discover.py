"""`workbench discover`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.cli.console import AsJson, Device, as_flag, print_json, progress_bar, warn
from workbench.core.errors import InputError, Message
from workbench.core.files import check_writable
from workbench.reading.examples import EXAMPLES, file_or_example

if TYPE_CHECKING:
    from workbench.series.groups import Outcome

_MAX_GROUPS_DESCRIBED = 100


def _option(text: str, **options: Any) -> Any:
    return typer.Option(help=text, show_default=False, **options)


def discover(
    file: Annotated[
        Path,
        typer.Argument(
            help=f"A table, - for standard input, or an example: {', '.join(EXAMPLES)}."
        ),
    ],
    x: Annotated[
        list[str] | None, _option("x's column, by name or number; repeat for an additive kernel.")
    ] = None,
    time: Annotated[
        list[str] | None, _option("Repeat for each column that holds a part of the time.")
    ] = None,
    y: Annotated[list[str] | None, _option("y's column; repeat for several realisations.")] = None,
    error: Annotated[
        str | None, _option("A column of measurement errors (standard deviations).")
    ] = None,
    where: Annotated[list[str] | None, _option("Keep the rows with COLUMN=VALUE.")] = None,
    group: Annotated[
        list[str] | None, _option("Treat each value of this column as its own series; may repeat.")
    ] = None,
    aggregate: Annotated[str | None, _option("mean or sum, for rows that share an x.")] = None,
    log: Annotated[
        bool, typer.Option("--log", help="Model log y, for multiplicative series.")
    ] = False,
    min_period: Annotated[float | None, _option("In x's unit; dates count in days.")] = None,
    max_period: Annotated[float | None, _option("In x's unit.")] = None,
    missing: Annotated[
        list[str] | None,
        _option("A mark for a missing value; none takes -999 and the like as real."),
    ] = None,
    date_order: Annotated[
        str | None, _option("dmy, mdy or ymd, for dates like 03/04/2020.")
    ] = None,
    decimal: Annotated[str | None, _option("The decimal mark: . or ,")] = None,
    grid: Annotated[
        bool, typer.Option("--grid", help="The table is a year-by-month grid.")
    ] = False,
    sheet: Annotated[str | None, _option("The sheet of an xlsx workbook.")] = None,
    as_json: AsJson = False,
    forecast: Annotated[
        int | None, _option("Write the next N points as CSV.", min=1, metavar="N")
    ] = None,
    method: Annotated[
        str, typer.Option(help="Who forecasts: pfn, gp, empirical, or auto to choose among them.")
    ] = "auto",
    level: Annotated[
        float, typer.Option(help="What low and high should hold, as a share or in per cent.")
    ] = 0.95,
    fill_gaps: Annotated[
        bool, typer.Option("--fill-gaps", help="Write the missing points as CSV.")
    ] = False,
    out: Annotated[
        Path | None, _option("A file for that CSV, which otherwise goes to stdout.")
    ] = None,
    save: Annotated[Path | None, _option("Save the kernel as JSON.")] = None,
    plot: Annotated[Path | None, _option("Write a self-contained HTML report.")] = None,
    device: Device = None,
    jobs: Annotated[int, typer.Option(min=1, help="Local processes, for many groups.")] = 1,
    scheduler: Annotated[str | None, _option("The address of a Dask scheduler.")] = None,
) -> None:
    """Find the periods, kernel and forecast of a series in a CSV, text, xlsx or Parquet file."""
    from workbench.cli import discover_output as output
    from workbench.core.tables import to_csv, write_csv
    from workbench.reading.columns import Selection, read_file
    from workbench.series.groups import Request, analyse_all

    path = file_or_example(file)
    wants_csv = bool(forecast or fill_gaps)
    if out and not wants_csv:
        raise InputError("--out needs --forecast or --fill-gaps.")
    if method != "auto" and not (forecast or plot):
        raise InputError("--method needs --forecast or --plot.")
    _check_outputs(path, [target for target in (out, save, plot) if target])
    columns = {"x": x, "time": time, "y": y, "error": error, "where": where, "group": group}
    spelling = {"missing": missing, "date_order": date_order, "decimal": decimal}
    layout = {"aggregate": aggregate, "grid": grid, "sheet": sheet}
    datasets = read_file(path, Selection.parse(columns | spelling | layout, "options"))
    kernel_paths = output.kernel_paths(datasets, save) if save else []
    options = {"log": log, "min_period": min_period, "max_period": max_period, "device": device}
    level = level / 100 if 1 < level < 100 else level
    wants_only_forecasts = bool(forecast) and not (as_json or save or plot or fill_gaps)
    is_brief = wants_only_forecasts and len(datasets) > _MAX_GROUPS_DESCRIBED
    request = Request(forecast, method, level, needs_periods=not is_brief, options=options)
    with progress_bar() as progress:
        every = analyse_all(datasets, request, jobs, scheduler, progress)
    outcomes = _succeeded(every)

    tables = [output.prediction_table(o, fill_gaps, level) if wants_csv else None for o in outcomes]
    if as_json:
        pairs = zip(outcomes, tables, strict=True)
        entries = [output.as_json(outcome, None if out else table) for outcome, table in pairs]
        print_json(entries if group else entries[0])
    if out:
        write_csv(output.joined(tables), out)
    if save:
        output.save_kernels(every, kernel_paths, save)
    if plot:
        from workbench.series.report import write_report

        results = [(outcome.found, outcome.data) for outcome in outcomes if outcome.found]
        title = "Standard input" if str(path) == "-" else path.name
        write_report(results, title, plot, as_flag, steps=forecast, method=method, level=level)
    if is_brief:
        output.print_totals(outcomes)
    else:
        for outcome in outcomes:
            output.print_findings(outcome, aside=as_json or (wants_csv and not out))
    if wants_csv and not (out or as_json):
        print(to_csv(output.joined(tables)), end="")
    if n_skipped := len(every) - len(outcomes):
        raise InputError(f"Skipped {n_skipped:,} of {len(every):,} groups; the others are done.")


def _check_outputs(source: Path, targets: list[Path]) -> None:
    resolved = [target.resolve() for target in targets]
    if source.resolve() in resolved or len(set(resolved)) < len(resolved):
        raise InputError("Each output needs a file of its own, other than the input.")
    for target in targets:
        check_writable(target)


def _succeeded(outcomes: list["Outcome"]) -> list["Outcome"]:
    for outcome in outcomes:
        if outcome.fault and outcome.data.group is None:
            raise InputError(outcome.fault)
        if outcome.fault:
            warn(Message(f"Skipped group {outcome.data.group!r}: ", outcome.fault))
    if all(outcome.fault for outcome in outcomes):
        raise InputError("No group could be analysed.")
    return [outcome for outcome in outcomes if not outcome.fault]
