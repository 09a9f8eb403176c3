"""What `workbench discover` prints and writes."""

import glob
import hashlib
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.cli.console import as_flag, printable, warn
from workbench.core.errors import InputError, Message, worded
from workbench.core.files import check_writable, is_ours, read_versioned, write_versioned
from workbench.reading.columns import Dataset
from workbench.series.findings import (
    describe_columns,
    describe_rows,
    named_realisations,
    periods_table,
    table_legend,
)
from workbench.series.groups import Outcome

_LONGEST_LABEL = 40
_MAX_GROUPS_NAMED = 5


def prediction_table(outcome: Outcome, fill_gaps: bool, level: float) -> pd.DataFrame:
    """One series' gaps, then its forecast."""
    data = outcome.data
    parts = [outcome.found.fill_gaps(level)] if fill_gaps and outcome.found else []
    if outcome.forecast is not None:
        parts.append(outcome.forecast)
    table = named_realisations(joined(parts), data)
    return table if data.group is None else table.assign(group=data.group)


def joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)


def as_json(outcome: Outcome, table: pd.DataFrame | None) -> dict[str, Any]:
    found, group = outcome.found, outcome.data.group
    assert found
    entry = found.to_dict() if group is None else {"group": group, **found.to_dict()}
    entry["warnings"] = [worded(warning, as_flag) for warning in found.warnings]
    if outcome.choice:
        entry["forecast_method"] = outcome.choice.method
    if table is not None:
        shown = table.astype({"x": str}) if found.axis.is_dates else table
        entry["forecast"] = shown.to_dict("records")
    return entry


def kernel_paths(datasets: list[Dataset], path: Path) -> list[Path]:
    """Groups get names that the user did not choose, so no file but a kernel is replaced."""
    if datasets[0].group is None:
        return [path]
    labels = [re.sub(r"[^\w-]+", "_", data.group or "")[:_LONGEST_LABEL] for data in datasets]
    paths = [path.with_stem(f"{path.stem}-{n}-{label}") for n, label in enumerate(labels, 1)]
    for own in filter(Path.exists, paths):
        check_writable(own)
        if not is_ours(own, "kernel"):
            raise InputError(f"{own} would be replaced, and is no kernel. Choose another name.")
    return paths


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def save_kernels(outcomes: list[Outcome], paths: list[Path], name: Path) -> None:
    """For groups, a hidden record says which files the next run under this name may remove."""
    written = {
        path: outcome.found for path, outcome in zip(paths, outcomes, strict=True) if outcome.found
    }
    for path, found in written.items():
        found.kernel.save(path)
    if outcomes[0].data.group is None:
        return
    record, earlier = name.with_name(f".{name.name}.groups"), {}
    with suppress(InputError):
        earlier = read_versioned(record, "groups", "files")["files"]
    for path in name.parent.glob(f"{glob.escape(name.stem)}-[0-9]*-*{glob.escape(name.suffix)}"):
        if path in written or not is_ours(path, "kernel"):
            continue
        if earlier.get(path.name) == _digest(path):
            path.unlink()
        else:
            warn(f"{path} is not from this run. It was kept, since it may be your own copy.")
    write_versioned(record, "groups", {"files": {path.name: _digest(path) for path in written}})


def print_warnings(outcome: Outcome) -> None:
    group = outcome.data.group
    for warning in outcome.warnings:
        warn(warning if group is None else Message(f"Group {group!r}: ", warning))


def print_findings(outcome: Outcome, aside: bool) -> None:
    """With `aside`, stdout holds data, so only what was used is said, on stderr."""
    found, data = outcome.found, outcome.data
    used = describe_rows(data, outcome.rows_used)
    method = [outcome.choice.reason] if outcome.choice else []
    if aside or not found:
        warn(" ".join([used, *method]), "Note")
    else:
        lines = [used, *found.summary(data.x_names), *method]
        if found.periods:
            lines += ["", *periods_table(found, data).to_string(index=False).split("\n")]
            lines += ["", table_legend(found)]
        end = "\n" if data.group is None else "\n\n"
        print("\n".join(map(printable, lines)), end=end, flush=True)
    print_warnings(outcome)


def print_totals(outcomes: list[Outcome]) -> None:
    """For more groups than anyone would read about one by one."""
    warn(
        f"Forecast {len(outcomes):,} groups, with {describe_columns(outcomes[0].data)}. "
        "--json gives each one's periods and method too, more slowly.",
        "Note",
    )
    reasons = [outcome.choice.reason if outcome.choice else "" for outcome in outcomes]
    for reason, count in Counter(reasons).most_common():
        groups = [o.data.group for o, own in zip(outcomes, reasons, strict=True) if own == reason]
        named = ", ".join(map(repr, groups[:_MAX_GROUPS_NAMED]))
        more = ", …" if count > _MAX_GROUPS_NAMED else ""
        warn(f"{count:,} group(s) ({named}{more}): {reason}", "Note")
    for outcome in outcomes:
        print_warnings(outcome)
