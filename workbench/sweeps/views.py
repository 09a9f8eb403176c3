"""Views of a sweep's folder."""

from dataclasses import dataclass

import pandas as pd
import plotly.graph_objects as go

from workbench.plotting.data import with_note
from workbench.plotting.summary import Summary
from workbench.probing.plots import score_bars_figure
from workbench.support.errors import InputError
from workbench.sweeps.grid import SETTINGS, read_results

AXES = (*SETTINGS, "source", "target")


@dataclass(frozen=True)
class PivotSpec:
    folder: str
    rows: str = "task"
    columns: str = "site"
    only: tuple[str, ...] = ()
    """Filters such as "model=dva"; several on one column mean any of them."""


def _labelled(folder: str) -> pd.DataFrame:
    table = read_results(folder)
    return table.astype(dict.fromkeys(AXES, "string")).fillna(dict.fromkeys(AXES, "default"))


def filters_of(folder: str) -> list[str]:
    table = _labelled(folder).dropna(subset="r2")
    return [
        f"{axis}={v}" for axis in AXES if table[axis].nunique() > 1 for v in table[axis].unique()
    ]


def _pivoted(spec: PivotSpec) -> tuple[pd.DataFrame, Summary]:
    if spec.rows == spec.columns:
        raise InputError("Choose different settings for the rows and the columns.")
    table, axes = _labelled(spec.folder), [spec.rows, spec.columns]
    failures = [f"A cell failed: {error}" for error in table["error"].dropna().unique()[:3]]
    table = table.dropna(subset="r2")
    wanted: dict[str, list[str]] = {}
    for condition in spec.only:
        axis, _, value = condition.partition("=")
        if axis in AXES and (table[axis] == value).any():
            wanted.setdefault(axis, []).append(value)
    # Averaging a model with its controls, or a mean with its parts, would mean nothing.
    usual = {
        axis: [value]
        for axis, value in (("source", "model"), ("target", "all"))
        if axis not in axes
    }
    for axis, values in (usual | wanted).items():
        table = table[table[axis].isin(values)]
    if table.empty:
        raise InputError(" ".join(["No finished cell matches.", *failures]))
    grouped = table.groupby(axes, sort=False)
    averaged = [axis for axis in AXES if axis not in axes and grouped[axis].nunique().max() > 1]
    means = grouped[["r2", "r2_low", "r2_high"]].mean().reset_index()
    wide = means.pivot_table("r2", *axes, sort=False).round(3).reset_index()
    sentence = f"Test R², averaged over {', '.join(averaged)}." if averaged else "Test R²."
    return means, Summary([sentence], wide, failures)


def pivot(spec: PivotSpec) -> Summary:
    return _pivoted(spec)[1]


def bars(spec: PivotSpec) -> go.Figure:
    means, summary = _pivoted(spec)
    return with_note(score_bars_figure(means, spec.rows, spec.columns), summary.sentences[0])
