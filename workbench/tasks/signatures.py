"""Telling whether a user's prior still draws the tasks that a stored result came from.

A prior's name says nothing of an edit, and its source changes with every comment. So its tasks
are reduced to a few numbers, which are compared loosely enough for another machine's rounding.
"""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.specs import digest
from workbench.tasks.task_set import TaskSet

Signature = dict[str, list[float]]
"""For each named array: its length as a vector, and its part along a fixed random one."""
Signatures = dict[str, Signature]
"""By `signature_key`. Shipped priors never change, and have no entry."""
_MAX_TASKS = 2000
_TOLERANCE = 1e-5
"""As a share of an array's length."""


def is_repeatable(tasks: TaskSet) -> bool:
    """False for a prior that draws from another generator than the one it is given."""
    first, again = (tasks.batch(0, min(tasks.batch_size, 4)) for _ in range(2))
    return np.allclose(first.y, again.y, rtol=_TOLERANCE, atol=0)


def signature_of(batches: Iterable[Mapping[str, Array]]) -> Signature:
    rng = np.random.default_rng(0)
    sums: dict[str, Array] = {}
    for batch in batches:
        for name, values in batch.items():
            flat = np.nan_to_num(values.ravel().astype(np.float64), posinf=0, neginf=0)
            terms = np.array([flat @ flat, flat @ rng.standard_normal(len(flat))])
            sums[name] = sums.get(name, 0) + terms
    return {name: [math.sqrt(square), float(part)] for name, (square, part) in sums.items()}


def signature(tasks: TaskSet) -> Signature:
    """Of the values and the parameters of the first 2,000 tasks. Data is known by its hash."""
    if tasks.data is not None:
        return {tasks.data.digest: [1.0, 0.0]}
    batches = tasks.replace(n_tasks=min(tasks.n_tasks, _MAX_TASKS)).batches()
    return signature_of(
        {"y": batch.y, "y_query": batch.y_query}
        | {f"params.{name}": values for name, values in batch.params.items()}
        for batch in batches
    )


def signature_key(tasks: TaskSet) -> str:
    return f"{tasks.prior}/{digest(tasks.identity())}"


def _prior_of(key: str) -> str:
    return key.rpartition("/")[0]


def signatures(task_sets: Iterable[TaskSet]) -> Signatures:
    own = [tasks for tasks in task_sets if tasks.is_own_prior or tasks.data is not None]
    for tasks in own:
        if not is_repeatable(tasks):
            raise InputError(
                f"Prior {tasks.prior!r} draws other tasks each time, so its results could be "
                "neither repeated nor resumed. It must draw from its `rng` argument alone."
            )
    return {signature_key(tasks): signature(tasks) for tasks in own}


def agree(first: Signature, second: Signature, tolerance: float = _TOLERANCE) -> bool:
    return first.keys() == second.keys() and all(
        math.dist(first[name], second[name]) <= tolerance * first[name][0] for name in first
    )


def check_unchanged(folder: Path, held: Signatures | None, now: Signatures) -> None:
    """Refuse to add to `folder` if a prior has changed. `held` is None if it kept no record."""
    if held is None and now:
        raise InputError(
            f"{folder} has no record of what prior {_prior_of(next(iter(now)))!r} drew, so an edit "
            "cannot be ruled out. What it holds still opens; to run again, choose a new folder."
        )
    held = held or {}
    for key in held | now:
        if not agree(held.get(key, {}), now.get(key, {})):
            raise InputError(
                f"{_prior_of(key)!r} has changed: it no longer gives the tasks that "
                f"{folder} was made from. Choose a new folder."
            )
