"""Running a model over a task set and storing what it holds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probes.pooling import POOLINGS, pool
from probes.results import Result
from workbench.core.arrays import Array
from workbench.core.errors import InputError, MissingPart, Setting, unknown
from workbench.core.files import replacing
from workbench.core.memory import POINTS_IN_CACHE
from workbench.core.progress import Progress, in_notebook
from workbench.core.threads import n_threads, one_thread, side_by_side
from workbench.models.activations.identity import store_key
from workbench.models.activations.power import POWER, PowerPooling
from workbench.models.activations.store import ColumnBatches, Store
from workbench.models.hooked import Hooked
from workbench.models.registry import as_model
from workbench.models.sites import PATTERNS
from workbench.tasks import Batch, TaskSet, as_tasks
from workbench.tasks.questions import by_query, query_labels

UNPOOLED = "none"
QUERIES = "queries"
"""In place of a pooling: the row of each held-out query."""
_MIN_BATCHES_FOR_A_THREAD = 4
"""Fewer would not repay copying the model."""
_POOLINGS = (*POOLINGS, POWER, UNPOOLED, QUERIES)
Column = tuple[str, str]
"""A hook name and a pooling."""
Derived = Mapping[str, Callable[[Batch], Array]]


@dataclass(frozen=True)
class Activations(Result):
    """Arrays by the site names that were asked for, and the tasks' labels."""

    arrays: dict[str, Array]
    labels: dict[str, Array]

    def __getitem__(self, site: str) -> Array:
        if site not in self.arrays:
            raise unknown("collected site", site, self.arrays)
        return self.arrays[site]

    def table(self) -> pd.DataFrame:
        """A row for each task: its labels, then the sites as SITE[0], SITE[1] and so on."""
        parts = [pd.DataFrame(self.labels)]
        for site, array in self.arrays.items():
            flat = array.reshape(len(array), -1)
            parts.append(pd.DataFrame(flat, columns=[f"{site}[{i}]" for i in range(flat.shape[1])]))
        return pd.concat(parts, axis=1)

    def plot(self, label: str | None = None) -> Any:
        """Each site's principal plane, coloured by a label: by default the first."""
        from workbench.models.activations import plots

        if label is not None and label not in self.labels:
            raise unknown("label", label, self.labels)
        label = label or next(iter(self.labels), "")
        return plots.principal_planes(self.arrays, label, self.labels.get(label))

    def save(self, path: str | Path) -> None:
        """Write a NumPy `.npz` with the keys `activations/SITE` and `labels/NAME`."""
        groups = {"activations": self.arrays, "labels": self.labels}
        named: Any = {f"{group}/{k}": v for group, part in groups.items() for k, v in part.items()}
        with replacing(Path(path)) as scratch, scratch.open("wb") as file:
            np.savez(file, **named)


def require_batch_first(hook: str, activation: Any, n_tasks: int) -> None:
    if activation.shape[:1] != (n_tasks,):
        raise InputError(
            f"Site {hook!r} is not batch first: {list(activation.shape)} for {n_tasks} tasks. "
            "If it has a batch axis, attach finds it when given an example=(x, y, x_query)."
        )


def _require_finite(hook: str, values: Array) -> None:
    if not np.isfinite(values).all():
        raise InputError(f"The activations at {hook} hold NaN or infinity.")


@torch.no_grad()
def read_columns(
    model: Hooked,
    x: Array,
    y: Array,
    columns: list[Column],
    periods: Sequence[float] = (),
    n_classes: int = 0,
) -> dict[Column, Array]:
    """Activations of [batch, points] tasks, with the context's own points as the queries."""
    found: dict[Column, Array] = {}
    told = model.told(periods, n_classes)
    of_x = [column for column in columns if model.ignores_y(column[0])]
    if of_x:
        _, first, grid = np.unique(x, axis=0, return_index=True, return_inverse=True)
        found = _run(model, x[first], y[first], of_x, told)
        found = {column: values[grid.ravel()] for column, values in found.items()}
    rest = [column for column in columns if column not in found]
    return found | (_run(model, x, y, rest, told) if rest else {})


def _run(
    model: Hooked, x: Array, y: Array, columns: list[Column], told: dict[str, Any]
) -> dict[Column, Array]:
    parts: dict[Column, list[Array]] = {column: [] for column in columns}
    hooks = list(dict.fromkeys(hook for hook, _ in columns))
    step = max(POINTS_IN_CACHE // y.shape[1], 1)
    has_one_grid = (x == x[0]).all()
    if min(step, len(y)) == y.shape[1]:
        step = y.shape[1] - 1  # as many tasks as points would hide a site that is not batch first
    power = None
    for start in range(0, len(y), step):
        rows = slice(start, start + step)
        _, cache = model.run_with_cache(x[rows], y[rows], x[rows], names_filter=hooks, **told)
        if any(pooling == POWER for _, pooling in columns) and not (power and has_one_grid):
            power = PowerPooling(x[rows])
        for hook, pooling in parts:
            values = model.probed_rows(hook, cache[hook], y.shape[1]).float().cpu().numpy()
            require_batch_first(hook, values, len(y[rows]))
            _require_finite(hook, values)
            if pooling == POWER and values.shape[1:2] != y.shape[1:]:
                raise MissingPart(f"{hook} has no row for each point, which power pooling needs.")
            if pooling != UNPOOLED and values.ndim > 2:
                values = power(values) if power and pooling == POWER else pool(values, pooling)
            parts[hook, pooling].append(values)
    return {column: np.concatenate(values) for column, values in parts.items()}


def _read_batch(
    model: Hooked, columns: list[Column], batch: Batch
) -> tuple[Batch, dict[Column, Array]]:
    pooled = [column for column in columns if column[1] != QUERIES]
    found = read_columns(model, batch.x, batch.y, pooled, batch.periods, batch.n_classes)
    if hooks := [hook for hook, pooling in columns if pooling == QUERIES]:
        found |= {(h, QUERIES): rows for h, rows in _read_queries(model, hooks, batch).items()}
    return batch, found


def _unshared(store: Store, *request: Any) -> dict[str, Array]:
    """`store.columns`, computed afresh and kept from every other model."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        columns = replace(store, root=Path(folder)).columns(*request)
        return {name: np.array(column) for name, column in columns.items()}


@one_thread()
def collect_columns(
    model: Hooked,
    tasks: TaskSet,
    columns: Iterable[Column],
    derived: Derived | None = None,
    store: Store | None = None,
    progress: Progress = in_notebook,
    average: bool = False,
) -> tuple[dict[Any, Array], dict[str, Array]]:
    """Stored columns (by `Column`, or by name for `derived` ones) and labels.

    One pass computes whatever the store lacks; if it lacks nothing, the model only runs on two
    tasks, to see that it is unchanged. With `average`, a task's realisations become one row.
    """
    wanted = {f"{hook}.{pooling}": (hook, pooling) for hook, pooling in columns}
    for hook, pooling in wanted.values():
        if pooling not in _POOLINGS:
            raise unknown("pooling", pooling, _POOLINGS)
        if pooling == QUERIES and not tasks.n_query:
            raise InputError("These tasks have no queries; give them an ", Setting("n_query"), ".")
        if hook.endswith(PATTERNS):
            raise InputError("Attention patterns are not stored; read them with run_with_cache.")
        if pooling == UNPOOLED and tasks.is_ragged:
            raise InputError("Unpooled activations need one fixed ", Setting("n_context"), ".")
    if tasks.data and not model.takes(count := int(np.max(tasks.n_inputs))):
        raise MissingPart(f"This model does not take {count} input(s); dva-nd takes 1 to 64.")
    with model.lock:
        if any(point.has_hooks() for point in model.hook_points()):
            raise InputError("The model has hooks attached, and the store keeps only plain runs.")
    key = store_key(model, tasks)
    key["average"] = average
    group = tasks.realisations if average else 1
    extras = {**(derived or {}), "labels": _label_table}

    def compute(missing: list[str]) -> ColumnBatches:
        needed = {name: wanted[name] for name in missing if name in wanted}
        n_batches = tasks.n_batches
        n_passes = n_batches if needed else 0  # derived columns run on the model itself
        replicas = model.replicas(min(n_threads(), n_passes // _MIN_BATCHES_FOR_A_THREAD))
        readers = [partial(_read_batch, one, list(needed.values())) for one in replicas]
        for index, (batch, found) in enumerate(side_by_side(readers, tasks.batches())):
            rows = {name: extras[name](batch) for name in missing if name not in wanted}
            rows |= {name: found[column] for name, column in needed.items()}
            if group > 1:
                rows = {k: v.reshape(-1, group, *v.shape[1:]).mean(1) for k, v in rows.items()}
            for name, (_, pooling) in needed.items():
                rows[name] = _halved(rows[name]) if pooling == UNPOOLED else rows[name].astype("f4")
            yield rows, None if batch.indices is None else batch.indices[::group] // group
            progress("collecting activations", index + 1, n_batches)

    n_rows = tasks.n_tasks * tasks.realisations // group
    store, request = store or Store(), (key, [*wanted, *extras], n_rows, compute)
    stored = _unshared(store, *request) if model.is_edited else store.columns(*request)
    params = np.array(stored.pop("labels")).T[1:]
    labels = tasks.labels if tasks.data else dict(zip(key["labels"], params, strict=True))
    return {wanted.get(name, name): values for name, values in stored.items()}, labels


def _halved(values: Array) -> Array:
    largest, limit = np.abs(values).max(initial=0), np.finfo("f2").max
    if largest > limit:
        raise InputError(
            f"Unpooled activations are stored in half precision, which ends at {limit:,.0f}, and "
            f"these reach {largest:.3g}. Pool them, or read them with run_with_cache."
        )
    return values.astype("f2")


def _label_table(batch: Batch) -> Array:
    """The noise comes first, so that a prior without params still has a column to store."""
    return np.column_stack([batch.noise_std, *(batch.params.values() if batch.signals else ())])


def in_its_form(model: Hooked, tasks: TaskSet | str) -> TaskSet:
    """A table's classes go to a classifier as their numbers, and to a regressor as indicators."""
    return as_tasks(tasks).for_classifier() if model.classifies else as_tasks(tasks)


def collect(
    model: Hooked | str | Path,
    tasks: TaskSet | str,
    sites: Iterable[str] | str = ("h", "v"),
    pooling: str = "mean",
    store: Store | None = None,
    progress: Progress = in_notebook,
) -> Activations:
    """Activations at `sites` for every task: [tasks, width], or [tasks, points, width] in half
    precision with `pooling="none"`. "queries" gives a row, and labels, for each held-out point.

    A second call reads them from the store.
    """
    hooked = as_model(model)
    task_set = in_its_form(hooked, tasks)
    names = [sites] if isinstance(sites, str) else sites
    columns = {site: (hooked.hook_at(site), pooling) for site in names}
    found, labels = collect_columns(hooked, task_set, columns.values(), None, store, progress)
    arrays = {site: found[column] for site, column in columns.items()}
    if pooling == QUERIES:
        arrays = {site: by_query(task_set, values) for site, values in arrays.items()}
        labels = query_labels(task_set)
    return Activations(arrays, labels)


def as_rows(activation: Tensor) -> Tensor:
    """[batch, row, width]. Heads, or a table's cells, lie side by side in a row."""
    if activation.ndim < 3:
        return activation.reshape(len(activation), 1, -1)
    return activation.flatten(2)


@torch.no_grad()
def read_rows(
    model: Hooked,
    hook: str,
    x: Array,
    y: Array,
    x_query: Array,
    periods: Sequence[float] = (),
    n_classes: int = 0,
) -> Tensor:
    """[batch, row, width] for a batch of tasks."""
    told = model.told(periods, n_classes)
    activation = model.run_with_cache(x, y, x_query, names_filter=hook, **told)[1][hook]
    require_batch_first(hook, activation, len(y))
    return as_rows(activation).float()


@torch.no_grad()
def _read_queries(model: Hooked, hooks: Sequence[str], batch: Batch) -> dict[str, Array]:
    parts: dict[str, list[Array]] = {hook: [] for hook in hooks}
    n_query, told = batch.y_query.shape[1], model.told(batch.periods, batch.n_classes)
    step = max(POINTS_IN_CACHE // (batch.y.shape[1] + n_query), 1)
    for start in range(0, len(batch.y), step):
        task = [part[start : start + step] for part in (batch.x, batch.y, batch.x_query)]
        _, cache = model.run_with_cache(*task, names_filter=list(hooks), **told)
        for hook in hooks:
            require_batch_first(hook, cache[hook], len(task[1]))
            parts[hook].append(model.query_rows(hook, cache[hook], n_query).float().cpu().numpy())
            _require_finite(hook, parts[hook][-1])
    return {hook: np.concatenate(values) for hook, values in parts.items()}


def _held_out_rows(model: Hooked, hook: str, batch: Batch) -> Array:
    if hook.endswith(PATTERNS):
        raise InputError("Attention patterns are not stored; choose another site.")
    task = batch.x, batch.y, batch.x_query
    rows = read_rows(model, hook, *task, batch.periods, batch.n_classes).cpu().numpy()
    _require_finite(hook, rows)
    return rows


def collect_rows(
    model: Hooked,
    tasks: TaskSet,
    hook: str,
    store: Store | None = None,
    progress: Progress = in_notebook,
) -> Array:
    """[task, row, width], memory-mapped. A second call reads them from the store."""
    name = f"{hook}.held-out"
    derived = {name: partial(_held_out_rows, model, hook)}
    found, _ = collect_columns(model, tasks, [], derived, store, progress)
    return found[name]


def all_rows(model: Hooked, tasks: TaskSet, hook: str, progress: Progress = in_notebook) -> Array:
    """[row, width], of tasks that may differ in their number of rows, which no store holds."""
    parts, n_batches = [], tasks.n_batches
    for done, batch in enumerate(tasks.batches(), 1):
        parts.append(np.concatenate(_held_out_rows(model, hook, batch)))
        progress("collecting activations", done, n_batches)
    return np.concatenate(parts)
