"""Pairs from a task set: two that differ in a label, or one beside a spoilt copy of it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from workbench.core.arrays import Array, as_finite
from workbench.core.errors import InputError, Setting, unknown
from workbench.kernels.families import Rng
from workbench.kernels.spectra import standardise
from workbench.tasks import Batch, TaskSet
from workbench.tasks.data import SeriesData, is_class, is_known

SHUFFLED_Y, WINDOW = "labels", "window"
_DEFAULT_WINDOW = (0.75, 1.0)
Sides = tuple[tuple[Batch, Array], tuple[Batch, Array]]
"""The bases and the donors, each with the periods of their calendars."""


def variations(tasks: TaskSet) -> list[str]:
    """What `vary` may be."""
    return list(
        dict.fromkeys(
            [*(tasks.labels if tasks.data else ()), *tasks.input_names, SHUFFLED_Y, WINDOW]
        )
    )


def _of_one_length(tasks: TaskSet, n_context: int | None, vary: str | None) -> TaskSet:
    """One pass takes all the pairs. By default, half of each class's series are long enough."""
    if not isinstance(data := tasks.held, SeriesData):
        if n_context not in (None, tasks.n_context):
            raise InputError("A table's ", Setting("n_context"), " is set by from_table.")
        return tasks
    label = data.labels.get(vary or "")
    classes = label if label is not None and is_class(label) else np.zeros(len(data))
    n_context = n_context or int(pd.Series(data.lengths).groupby(classes).median().min())
    if not 2 <= n_context <= data.lengths.max():
        longest = f" must be from 2 to {data.lengths.max():,}, the longest context."
        raise InputError(Setting("n_context", n_context), longest)
    return TaskSet.of_data(data.with_context(n_context), tasks.seed)


def _varied_first(tasks: TaskSet, rng: Rng) -> Array:
    """A random order in which no cluster comes twice before every other has come once."""
    order = rng.permutation(tasks.n_tasks)
    turn = pd.Series(order).groupby(tasks.clusters()[order]).cumcount()
    return order[np.argsort(turn.to_numpy(), kind="stable")]


def _unlike(label: Array, order: Array, name: str, values: Any) -> tuple[Array, Array]:
    """The bases and the donors: of any two classes, or from the low and the high half."""
    order = order[is_known(label[order])]
    own = label[order]
    if values is not None:
        wanted = np.array(values, str) if is_class(label) else as_finite(values, "values")
        if wanted.shape != (2,) or wanted[0] == wanted[1]:
            raise InputError(f"values must be two different ones, (base, donor), not {values}.")
        for value in wanted[~np.isin(wanted, own)]:
            raise unknown(f"value of {name}", value.item(), map(str, np.unique(own)[:20]))
        return order[own == wanted[0]], order[own == wanted[1]]
    if not is_class(label):
        is_low = own <= np.median(own) if np.median(own) < own.max() else own < own.max()
        return order[is_low], order[~is_low]
    waiting: list[int] = []  # all of one class
    pairs = []
    for task in order:
        if waiting and label[waiting[-1]] != label[task]:
            pairs.append(sorted([waiting.pop(), task], key=label.__getitem__))
        else:
            waiting.append(task)
    bases, donors = np.array(pairs, int).reshape(-1, 2).T
    return bases, donors


def _stacked(tasks: TaskSet, chosen: Array) -> tuple[Batch, Array]:
    """One realisation of each, and the periods of their calendars."""
    data = tasks.held
    assert data
    ones = [data.batch(np.array([task])) for task in chosen]
    ones = [one.take(np.array([task % len(one.y)])) for task, one in zip(chosen, ones, strict=True)]
    periods = np.zeros((len(ones), max(len(one.periods) for one in ones)))
    for row, one in zip(periods, ones, strict=True):
        row[: len(one.periods)] = one.periods
    return Batch.joined(ones), periods


def _with_window(intact: Batch, others: Batch, values: Any) -> Batch:
    """The other task's stretch is brought to this one's level and scale."""
    ends = as_finite(_DEFAULT_WINDOW if values is None else values, "values")
    n_points = intact.y.shape[1]
    places = (ends * n_points).round().astype(int)
    if ends.shape != (2,) or not 0 <= places[0] < places[1] <= n_points:
        raise InputError(f"values must be a window's start and end, from 0 to 1, not {values}.")
    window, y = slice(*places), intact.y.copy()
    theirs = y.mean(1, keepdims=True) + y.std(1, keepdims=True) * standardise(others.y)
    y[:, window] = theirs[:, window]
    return replace(intact, y=y)


def _with_column_permuted(intact: Batch, column: int, rng: Rng) -> Batch:
    """In the context, so that the column no longer tells anything about y."""
    x = intact.x.reshape(*intact.y.shape, -1).copy()
    x[..., column] = rng.permuted(x[..., column], axis=1)
    return replace(intact, x=x.reshape(intact.x.shape))


def _spoiler(tasks: TaskSet, vary: str, values: Any, rng: Rng) -> Callable[[Batch, Batch], Batch]:
    """From the donors, and as many other tasks, to the bases."""
    names = tasks.input_names
    if vary == WINDOW and vary not in names:
        if tasks.n_tasks < 2:
            raise InputError("A window is replaced by another task's, so it needs two or more.")
        return lambda intact, others: _with_window(intact, others, values)
    if values is not None:
        raise InputError(Setting("values"), f" is for a label or a window, not for {vary!r}.")
    if vary in names:
        return lambda intact, _: _with_column_permuted(intact, names.index(vary), rng)
    return lambda intact, _: replace(intact, y=rng.permuted(intact.y, axis=1))


def _drawn(tasks: TaskSet, n_pairs: int, seed: int, vary: str | None, values: Any) -> Sides:
    """From a prior."""
    tasks = tasks.with_queries().sample(2 * n_pairs, seed)
    if vary is None:
        both = tasks.batch(0, 2 * n_pairs)
        base, donor = (both.take(np.arange(first, len(both.y), 2)) for first in (0, 1))
    else:
        donor = tasks.batch(0, n_pairs)
        others = donor.take(np.roll(np.arange(len(donor.y)), -1))
        base = _spoiler(tasks, vary, values, np.random.default_rng(tasks.seed))(donor, others)
    return (base, np.empty(0)), (donor, np.empty(0))


def _chosen(
    tasks: TaskSet, n_pairs: int, n_context: int | None, seed: int, vary: str | None, values: Any
) -> Sides:
    """From data. No task serves in two pairs."""
    if not tasks.n_query:
        raise InputError("These tasks have no queries; give them an ", Setting("n_query"), ".")
    tasks, rng = _of_one_length(tasks, n_context, vary), np.random.default_rng([tasks.seed, seed])
    order, spoil = _varied_first(tasks, rng), None
    if vary is None:
        bases, donors = order[::2], order[1::2]
    elif vary in tasks.labels:
        bases, donors = _unlike(tasks.labels[vary], order, vary, values)
    else:
        bases, donors, spoil = np.roll(order, -1), order, _spoiler(tasks, vary, values, rng)
    if not (count := min(n_pairs, len(bases), len(donors))):
        unlike = f" that differ in {vary}" if vary else ""
        raise InputError(f"There are no two tasks of {tasks.n_context} points{unlike}.")
    base, (donor, periods) = _stacked(tasks, bases[:count]), _stacked(tasks, donors[:count])
    return (spoil(donor, base[0]), periods) if spoil else base, (donor, periods)


def _truths(batch: Batch) -> tuple[Any, ...]:
    truths = tuple(zip(batch.kernels, batch.noise_std.tolist(), strict=True))
    return truths if all(kernel and noise_std for kernel, noise_std in truths) else ()


def own_pairs(
    tasks: TaskSet, n_pairs: int, n_context: int | None, seed: int, vary: str | None, values: Any
) -> dict[str, Any]:
    """The fields of at most `n_pairs` `Pairs`."""
    if vary is not None and vary not in variations(tasks):
        raise unknown("thing to vary", vary, variations(tasks))
    (base, base_periods), (donor, donor_periods) = (
        _chosen(tasks, n_pairs, n_context, seed, vary, values)
        if tasks.data
        else _drawn(tasks, n_pairs, seed, vary, values)
    )
    first = [vary] if vary in base.params else []
    return {
        "x": base.x,
        "x_query": base.x_query,
        "base": base.y,
        "base_query": base.y_query,
        "base_labels": {name: base.params[name] for name in [*first, *base.params]},
        "base_periods": base_periods if base_periods.size else None,
        "donor_x": None if np.array_equal(donor.x, base.x) else donor.x,
        "donor_x_query": None if np.array_equal(donor.x_query, base.x_query) else donor.x_query,
        "donor": donor.y,
        "donor_query": donor.y_query,
        "donor_labels": {name: donor.params[name] for name in [*first, *donor.params]},
        "donor_periods": donor_periods if donor_periods.size else None,
        "donor_truth": _truths(donor),
        "base_truth": () if vary else _truths(base),
        "n_classes": donor.n_classes,
    }
