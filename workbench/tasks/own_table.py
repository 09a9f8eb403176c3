"""Reading a user's table with its target, and drawing tasks from its rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.core.errors import InputError, Setting
from workbench.core.memory import require_memory
from workbench.reading.selection import Selection
from workbench.reading.table import DATE, NUMBER, Column, Table
from workbench.reading.times import read_time
from workbench.tasks import leaks
from workbench.tasks.batch import Labels
from workbench.tasks.data import Rows, TableData, is_class, is_known
from workbench.tasks.own_labels import (
    as_label,
    column_label,
    group_numbers,
    is_table,
    named_table,
    require_count,
)

MAX_CLASSES = 20
_DEFAULT_CONTEXT = 256
_DEFAULT_TASKS = (64, 2000)
"""Between these, as many as hold each held-out row once."""


@dataclass(frozen=True)
class Labelled:
    name: str
    shown: Labels
    """The inputs, and last the target."""
    index: Array
    x: Array
    groups: Array | None


def _as_input(column: Column, table: Table) -> Array:
    """Within [-1, 1], by the inputs alone. A missing value is the column's median."""
    if column.kind == DATE:
        values = read_time(table, column, Selection()).values
    elif column.kind == NUMBER:
        values = column.numbers
    else:  # by rarity, which gives the codes an order that does not depend on their spelling
        counts = np.bincount(column.codes)
        values = np.argsort(np.argsort(counts, kind="stable"))[column.codes].astype(float)
    known = values[~np.isnan(values)]
    if not len(known) or not np.ptp(known):
        return np.zeros(len(values))
    filled = np.where(np.isnan(values), np.median(known), values)
    return 2 * (filled - known.min()) / np.ptp(known) - 1


def _frame(X: Any) -> pd.DataFrame:
    values = np.asarray(X.detach().cpu() if hasattr(X, "detach") else X)
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(f"X must be [rows, inputs], not {list(values.shape)}.")
    values = values.reshape(len(values), -1)
    return pd.DataFrame(values, columns=[f"x{number}" for number in range(values.shape[1])])


def _one_for_each_row(values: Any, name: str, n_rows: int) -> Array:
    label = as_label(values, name)
    if len(label) != n_rows:
        raise InputError(f"X has {n_rows:,} rows, but {name} has {len(label):,}.")
    return label


def _is_reordered(index: pd.Index, other: pd.Index) -> bool:
    return index.is_unique and len(index) == len(other) and bool(index.isin(other).all())


def read(X: Any, y: Any, groups: Any) -> Labelled:
    if y is None and not is_table(X):
        raise InputError("An array needs its target, ", Setting("y"), ".")
    X = X if is_table(X) else _frame(X)
    is_frame = isinstance(X, pd.DataFrame)
    name, table = named_table(X.reset_index(drop=True) if is_frame else X, None, None)
    index, inputs = np.asarray(X.index) if is_frame else table.lines, list(table.columns)
    if isinstance(groups, str):
        inputs.remove(table[groups])
        groups = table[groups].text
    if y is None or isinstance(y, str):
        column = table[y] if y else inputs[-1]
        inputs = [own for own in inputs if own is not column]
        target, values = column.name, column_label(column)
    else:
        target = str(getattr(y, "name", None) or "y")
        if is_frame and isinstance(y, pd.Series) and _is_reordered(y.index, X.index):
            y = y.loc[X.index]
        values = _one_for_each_row(y, "y", len(index))
        if target in table.names:
            raise InputError(f"X has a column {target!r}, as y is called. Drop it, or rename y.")
    if not inputs:
        raise InputError("The table has no column beside its target.")
    rows = is_known(values)
    if len(np.unique(values[rows])) < 2:
        raise InputError(f"The target, {target!r}, has fewer than two different values.")
    shown = {own.name: column_label(own)[rows] for own in inputs} | {target: values[rows]}
    x = np.column_stack([_as_input(own, table) for own in inputs])[rows]
    if groups is not None:
        groups = group_numbers(_one_for_each_row(groups, "groups", len(index))[rows])
    index = index.astype(str) if index.dtype == object else index
    return Labelled(name or "table", shown, index[rows], x, groups)


def _realisations(name: str, target: Array) -> Array:
    """A regressor gets classes as indicators: one for two classes, and otherwise one for each."""
    if not is_class(target):
        return target[None]
    classes = np.unique(target)
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{name!r} has {len(classes):,} classes; the limit is {MAX_CLASSES}.")
    indicators = (classes[:, None] == target).astype(float)
    return indicators[1:] if len(classes) == 2 else indicators


def _dealt(rows: Array, n_tasks: int, size: int, rng: np.random.Generator) -> Array:
    """[task, size]. No row comes again before the pack runs out, nor twice in one task."""
    per_pack = len(rows) // size
    packs = [rng.permutation(rows)[: per_pack * size] for _ in range(-(-n_tasks // per_pack))]
    return np.concatenate(packs).reshape(-1, size)[:n_tasks]


def draw(
    table: Labelled, n_context: int | None, n_query: int, n_tasks: int | None, seed: int
) -> TableData:
    require_count("n_context", n_context, 2)
    require_count("n_query", n_query or 0, 1)
    require_count("n_tasks", n_tasks, 1)
    require_count("seed", seed, 0)
    n_rows = len(table.x)
    n_context = n_context or min(_DEFAULT_CONTEXT, n_rows // 2)
    links = [leaks.by_value(np.unique(table.x, axis=0, return_inverse=True)[1].ravel())]
    if table.groups is not None:
        links.append(leaks.by_value(table.groups))
    clusters = leaks.clusters(n_rows, links)

    # Half of the rows serve as context, and the rest are held out. No cluster is on both sides.
    rng = np.random.default_rng(seed)
    rank = rng.permutation(clusters.max() + 1)[clusters]
    last = np.sort(rank)[min(max(n_context, n_rows // 2), n_rows) - 1]
    context, held_out = np.flatnonzero(rank <= last), np.flatnonzero(rank > last)
    if len(held_out) < n_query:
        raise InputError(
            f"A context of {n_context:,} of the table's {n_rows:,} rows leaves {len(held_out)} "
            f"that are no copy of them, and in no group with them, for {n_query} queries. Lower ",
            Setting("n_context"),
            " or ",
            Setting("n_query"),
            ".",
        )
    n_tasks = n_tasks or int(np.clip(-(-len(held_out) // n_query), *_DEFAULT_TASKS))
    require_memory(8 * n_tasks * (n_context + n_query), f"{n_tasks:,} tasks", "Use fewer.")
    # In the order of their clusters, so that a cut between tasks parts hardly any cluster.
    queries = np.resize(held_out[np.argsort(rank[held_out], kind="stable")], (n_tasks, n_query))
    y = _realisations(*list(table.shown.items())[-1])
    rows = Rows(table.shown, table.index, table.x, y, rank, n_query)
    return TableData(
        table.name, rows, np.hstack([_dealt(context, n_tasks, n_context, rng), queries]), {}
    )
