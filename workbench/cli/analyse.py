"""`workbench analyse`: any entry of the table of analyses, with a flag for each of its settings."""

from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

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
    warn,
)

if TYPE_CHECKING:
    import pandas as pd

    from workbench.sweeps.analysis import Analysis

MAX_ROWS_SHOWN = 60
PASSES_ITS_WORDS_ON = {"allow_extra_args": True, "ignore_unknown_options": True}


def _print_means(table: "pd.DataFrame") -> None:
    """A row for each setting that varies, and a column for the model and each control."""
    from workbench.sweeps.scores import DEFAULT, by_source, scores_of

    scores = scores_of(table)
    if len(scores.table):
        means, rows = by_source(scores)
        wide = means.replace(DEFAULT, "").pivot_table("value", rows, "source", sort=False)
        digits = "{:.3f}" if "r2" in means else "{:.3g}"
        print(wide.to_string(float_format=digits.format, na_rep="", max_rows=MAX_ROWS_SHOWN))


def report_sweep(table: "pd.DataFrame", out: Path | None, as_json: bool) -> None:
    """Exits with 1 if a cell failed."""
    if as_json:
        print_json(records(table))
    else:
        _print_means(table)
        if out:
            print(f"Results: {out / 'results.csv'} and results.parquet")
    for note in table.attrs["notes"]:
        warn(note, "Note")
    if len(errors := table["error"].dropna()):
        warn(f"{len(errors)} cell(s) failed, and a rerun tries them again. First: {errors.iloc[0]}")
        raise typer.Exit(1)


def run_analysis(
    name: str,
    settings: dict[str, Any],
    model: Annotated[str | None, typer.Option(help=MODEL_NAMES)] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the results, as a sweep.")] = None,
    as_json: AsJson = False,
    plugin: Plugins = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """One run, as a sweep of one cell. A setting that is None keeps its default."""
    from workbench.sweeps.grid import sweep, sweep_in_memory
    from workbench.sweeps.spec import SweepSpec

    run_plugins(plugin)
    spec = SweepSpec.parse({"analyses": [name], "models": model and [model], **settings}, "options")
    with progress_bar() as progress:
        if out:
            table = sweep(spec, out, device=device, progress=progress, force=force)
        else:
            table = sweep_in_memory(spec, device, progress)
    report_sweep(table, out, as_json)


def _flag(kind: "type[Analysis]", name: str) -> Parameter:
    """Any value is passed on as text, for the spec to check."""
    field, choices = kind.model_fields[name], kind.choices(name)
    words = [(field.description or "").partition("\n")[0]]
    if choices:
        words.append(f"One of: {', '.join(choices)}.")
    if field.default is not None:
        words.append(f"[default: {field.default}]")
    option = typer.Option(help=" ".join(words), metavar="VALUE")
    value = bool if isinstance(field.default, bool) else str
    annotation = Annotated[value | None, option]  # type: ignore[valid-type]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _command(name: str, kind: "type[Analysis]") -> Any:
    shared = list(signature(run_analysis).parameters.values())[2:]

    def command(**given: Any) -> None:
        options = {parameter.name: given.pop(parameter.name) for parameter in shared}
        run_analysis(name, given, **options)

    flags = [_flag(kind, field) for field in kind.model_fields]
    command.__signature__ = Signature([*shared, *flags])  # type: ignore[attr-defined]
    command.__annotations__ = {flag.name: flag.annotation for flag in [*shared, *flags]}
    command.__doc__ = kind.__doc__
    return command


def analyse(context: typer.Context) -> None:
    """Run one analysis, such as patching or ablation. Its own --help lists them."""
    from workbench.sweeps.analyses import ANALYSES

    commands = typer.Typer(
        help="Run one analysis beside its controls.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name, kind in ANALYSES.items():
        commands.command(name)(_command(name, kind))
    commands(context.args, prog_name="workbench analyse")
