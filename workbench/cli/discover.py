"""`workbench discover`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.cli.console import AsJson, Device, print_json, printable, progress_bar, warn
from workbench.examples import EXAMPLES, example_path
from workbench.support.errors import InputError
from workbench.support.files import check_writable

if TYPE_CHECKING:
    from workbench.discovery.result import Discovery
    from workbench.tables.columns import Dataset

Results = list[tuple["Discovery", "Dataset"]]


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
    missing: Annotated[list[str] | None, _option("A number that marks a missing value.")] = None,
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
    fill_gaps: Annotated[
        bool, typer.Option("--fill-gaps", help="Write the missing points as CSV.")
    ] = False,
    out: Annotated[
        Path | None, _option("A file for that CSV, which otherwise goes to stdout.")
    ] = None,
    save: Annotated[Path | None, _option("Save the kernel as JSON.")] = None,
    plot: Annotated[Path | None, _option("Write a self-contained HTML report.")] = None,
    device: Device = None,
) -> None:
    """Find the periods, kernel and forecast of a series in a CSV, text, xlsx or Parquet file."""
    from workbench.tables.columns import Selection, read_file

    path = example_path(str(file)) if str(file) in EXAMPLES and not file.exists() else file
    wants_csv = bool(forecast or fill_gaps)
    if out and not wants_csv:
        raise InputError("--out needs --forecast or --fill-gaps.")
    _check_outputs(path, [target for target in (out, save, plot) if target])
    columns = {"x": x, "time": time, "y": y, "error": error, "where": where, "group": group}
    spelling = {"missing": missing, "date_order": date_order, "decimal": decimal}
    layout = {"aggregate": aggregate, "grid": grid, "sheet": sheet}
    datasets = read_file(path, Selection.parse(columns | spelling | layout, "options"))
    options = {"log": log, "min_period": min_period, "max_period": max_period, "device": device}
    results = _run(datasets, options)
    table = _predictions(results, forecast, fill_gaps) if wants_csv else None
    if as_json:
        entries = [_as_json(found, data, None if out else table) for found, data in results]
        print_json(entries if group else entries[0])
    _write(results, table, out, save, plot, "Standard input" if str(path) == "-" else path.name)
    for found, data in results:
        _print(found, data, aside=as_json or (wants_csv and not out))
    if table is not None and not out and not as_json:
        from workbench.support.tables import to_csv

        print(to_csv(table), end="")


def _check_outputs(source: Path, targets: list[Path]) -> None:
    resolved = [target.resolve() for target in targets]
    if source.resolve() in resolved or len(set(resolved)) < len(resolved):
        raise InputError("Each output needs a file of its own, other than the input.")
    for target in targets:
        check_writable(target)


def _run(datasets: list["Dataset"], options: dict[str, Any]) -> Results:
    from workbench.discovery.pipeline import discover_dataset

    results = []
    with progress_bar() as progress:
        for data in datasets:
            try:
                results.append((discover_dataset(data, progress=progress, **options), data))
            except InputError as fault:
                if data.group is None:
                    raise InputError(" ".join([str(fault), *data.notes])) from None
                warn(" ".join([f"Skipped group {data.group!r}: {fault}", *data.notes]))
    if not results:
        raise InputError("No group could be analysed.")
    return results


def _predictions(results: Results, steps: int | None, fill_gaps: bool) -> Any:
    import pandas as pd

    tables = []
    for found, data in results:
        parts = [found.fill_gaps()] if fill_gaps else []
        for part in parts + ([found.forecast(steps)] if steps else []):
            if "realisation" in part:
                part["realisation"] = [data.y_names[number] for number in part["realisation"]]
            tables.append(part if data.group is None else part.assign(group=data.group))
    return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)


def _as_json(found: "Discovery", data: "Dataset", table: Any) -> dict[str, Any]:
    entry = found.to_dict() if data.group is None else {"group": data.group, **found.to_dict()}
    if table is not None:
        own = table if data.group is None else table[table["group"] == data.group]
        entry["forecast"] = own.astype({"x": str if found.axis.is_dates else float}).to_dict(
            "records"
        )
    return entry


def _write(
    results: Results, table: Any, out: Path | None, save: Path | None, plot: Path | None, title: str
) -> None:
    from workbench.support.tables import write_csv

    if out:
        write_csv(table, out)
    for number, (found, data) in enumerate(results if save else [], 1):
        assert save
        label = re.sub(r"[^\w-]+", "_", data.group or "")[:40]
        found.kernel.save(
            save if data.group is None else save.with_stem(f"{save.stem}-{number}-{label}")
        )
    if plot:
        from workbench.discovery.report import write_report

        write_report(results, title, plot)


def _print(found: "Discovery", data: "Dataset", aside: bool) -> None:
    """With `aside`, stdout holds data, so only which columns were used is said, on stderr."""
    from workbench.discovery.findings import describe_input, periods_table, table_legend

    if aside:
        warn(describe_input(data, found), "Note")
    else:
        lines = [describe_input(data, found), *found.summary(data.x_names)]
        if found.periods:
            lines += ["", *periods_table(found, data).to_string(index=False).split("\n")]
            lines += ["", table_legend(found)]
        print(
            "\n".join(map(printable, lines)), end="\n" if data.group is None else "\n\n", flush=True
        )
    for warning in found.warnings:
        warn(warning if data.group is None else f"Group {data.group!r}: {warning}")
