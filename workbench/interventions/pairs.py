"""Pairs of tasks. An intervention carries part of the donor's run into the base's.

In the words of activation patching, the donor's is the clean run and the base's the corrupted one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from workbench.core.arrays import Array, as_finite
from workbench.core.errors import InputError, Setting, unknown
from workbench.core.memory import require_memory
from workbench.core.threads import one_thread
from workbench.interventions.own_pairs import own_pairs
from workbench.interventions.variations import VARIATIONS, Truth, draw_matched
from workbench.kernels.exact import Prediction, posterior
from workbench.kernels.families import Kernel
from workbench.tasks import TaskSet

QUERIES = ("inside", "beyond", "both", "context")
_HELD_OUT = ("x_query", "donor_x_query", "base_query", "donor_query")
_ARRAYS = ("x", "donor_x", "base", "donor", *_HELD_OUT, "base_periods", "donor_periods")
_DEFAULT_CONTEXT = 100
_DEFAULT_INPUTS = 4
"""Of pairs that differ in an input's relevance."""
_FARTHEST_QUERY = 1.5
"""With several inputs: the half-width of the cube that holds the queries beyond the context."""
_FARTHEST_AHEAD = 1.1
"""With one input: about half the context's range, which is as far as a model's output holds."""
_BYTES_PER_VALUE = 64
MAX_TASKS, MAX_POINTS, MAX_POINTS_IN_ALL = 5_000, 10_000, 500_000
"""An intervention runs all its tasks in one batch, and keeps their activations."""


def require_within_limits(n_tasks: int, n_points: int, noun: str = "pairs") -> None:
    """Call it before any task is drawn. `n_points` are those of one task's context, or queries."""
    if n_tasks > MAX_TASKS:
        raise InputError(f"The limit is {MAX_TASKS:,} {noun}, and these are {n_tasks:,}.")
    if n_points > MAX_POINTS:
        raise InputError(f"The limit is {MAX_POINTS:,} points a task, and these have {n_points:,}.")
    if n_tasks * n_points > MAX_POINTS_IN_ALL:
        raise InputError(
            f"The limit is {MAX_POINTS_IN_ALL:,} points in all, and {n_tasks:,} {noun} of "
            f"{n_points:,} points have {n_tasks * n_points:,}."
        )


class Inputs(NamedTuple):
    """What a model is given in the bases' run, or in the donors'."""

    x: Array
    y: Array
    x_query: Array
    periods: Any = ()
    n_classes: int = 0


@dataclass(frozen=True, repr=False)
class Pairs:
    """Base and donor tasks of one size, as rows of [pairs, points].

    x and x_query may be one row for all pairs, and have a last axis if there are several inputs.
    """

    x: Array
    base: Array
    donor: Array
    donor_labels: dict[str, Array] = field(default_factory=dict)
    x_query: Array | None = None
    """Where the outputs are compared; by default, at the context's own points."""
    base_query: Array | None = None
    """Held-out values of y at `x_query`, which an NLL and an ablation are scored on."""
    donor_query: Array | None = None
    base_labels: dict[str, Array] = field(default_factory=dict)
    base_truth: tuple[Truth, ...] = ()
    """Each task's (kernel, noise_std), for scoring against the exact GP."""
    donor_truth: tuple[Truth, ...] = ()
    vary: str | None = None
    """The one thing in which base and donor differ, if `make_pairs` matched them."""
    donor_x: Array | None = None
    """The donors' own x, if it is not the bases'; `donor_x_query` likewise."""
    donor_x_query: Array | None = None
    base_periods: Array | None = None
    """[pairs, any]: those of each series' calendar, in steps, and 0 for none."""
    donor_periods: Array | None = None
    n_classes: int = 0
    """If not zero, y holds the numbers of classes, from 0."""
    for_classifier: "Pairs | None" = None
    """The same pairs with those numbers, if these hold one class's indicator for a regressor."""

    def __post_init__(self) -> None:
        for name in _ARRAYS:
            if getattr(self, name) is not None:
                object.__setattr__(self, name, as_finite(getattr(self, name), name))
        if self.base.shape != self.donor.shape:
            raise InputError(
                f"base is {list(self.base.shape)}, but donor is {list(self.donor.shape)}."
            )
        if self.base.ndim == 1:
            self._make_a_batch_of_one()
        if self.base.ndim != 2 or not self.base.size:
            raise InputError(f"base must be [pairs, points], not {list(self.base.shape)}.")
        require_within_limits(*self.base.shape)
        self._give_each_pair_its_grid()
        self._check_held_out()
        require_within_limits(*self.queries.shape[:2])

    def _make_a_batch_of_one(self) -> None:
        for name in _ARRAYS:
            if getattr(self, name) is not None:
                object.__setattr__(self, name, getattr(self, name)[None])

    def _give_each_pair_its_grid(self) -> None:
        n_pairs, n_context = self.base.shape
        has_rows = self.x.shape[:2] == self.base.shape
        if not has_rows and (self.x.ndim not in (1, 2) or len(self.x) != n_context):
            raise InputError(f"x is {list(self.x.shape)}, but base is {list(self.base.shape)}.")
        ndim_of_one = self.x.ndim - 1 if has_rows else self.x.ndim
        for name in ("x", "x_query", "donor_x", "donor_x_query"):
            grid = getattr(self, name)
            if grid is not None and grid.ndim == ndim_of_one:
                object.__setattr__(self, name, np.repeat(grid[None], n_pairs, axis=0))

    def _check_held_out(self) -> None:
        queries = self.queries
        fits = queries.ndim == self.x.ndim and queries.shape[2:] == self.x.shape[2:]
        if not fits or len(queries) != self.n_pairs or not queries.size:
            raise InputError(f"x_query is {list(queries.shape)}, but x is {list(self.x.shape)}.")
        donors = self.donor_inputs
        if (donors.x.shape, donors.x_query.shape) != (self.x.shape, queries.shape):
            raise InputError("donor_x and donor_x_query must have the shapes of x and x_query.")
        for name in ("base_query", "donor_query"):
            values = getattr(self, name)
            if values is not None and (self.x_query is None or values.shape != queries.shape[:2]):
                raise InputError(f"{name} must have a value for each point of x_query.")
        for name in ("base_truth", "donor_truth"):
            truths = getattr(self, name)
            is_paired = all(len(one) == 2 and isinstance(one[0], Kernel) for one in truths)
            if len(truths) not in (0, self.n_pairs) or not is_paired:
                raise InputError(f"{name} must have a (kernel, noise_std) for each pair.")

    @property
    def n_pairs(self) -> int:
        """How many bases there are, each with its donor."""
        return len(self.base)

    @property
    def queries(self) -> Array:
        """`x_query`, or else x."""
        return self.x if self.x_query is None else self.x_query

    @property
    def base_inputs(self) -> Inputs:
        """x, y and the queries of the bases' run."""
        periods = () if self.base_periods is None else self.base_periods
        return Inputs(self.x, self.base, self.queries, periods, self.n_classes)

    @property
    def donor_inputs(self) -> Inputs:
        """x, y and the queries of the donors' run."""
        x = self.x if self.donor_x is None else self.donor_x
        queries = self.x_query if self.donor_x_query is None else self.donor_x_query
        periods = () if self.donor_periods is None else self.donor_periods
        return Inputs(x, self.donor, x if queries is None else queries, periods, self.n_classes)

    def swapped(self) -> "Pairs":
        """With base and donor exchanged."""
        changes: dict[str, Any] = {}
        for name in ("x", "x_query"):
            if (theirs := getattr(self, f"donor_{name}")) is not None:
                changes |= {name: theirs, f"donor_{name}": getattr(self, name)}
        for suffix in ("", "_query", "_labels", "_truth", "_periods"):
            changes[f"base{suffix}"] = getattr(self, f"donor{suffix}")
            changes[f"donor{suffix}"] = getattr(self, f"base{suffix}")
        changes["for_classifier"] = self.for_classifier and self.for_classifier.swapped()
        return replace(self, **changes)

    def __getitem__(self, chosen: slice) -> "Pairs":
        if not isinstance(chosen, slice):
            raise InputError("Take pairs by a slice, such as pairs[:8].")

        def taken(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: labels[chosen] for name, labels in value.items()}
            return value if value is None or isinstance(value, str | int) else value[chosen]

        return Pairs(**{part.name: taken(getattr(self, part.name)) for part in fields(self)})

    def __repr__(self) -> str:
        matched = f", differing in {self.vary}" if self.vary else ""
        return f"Pairs({self.n_pairs} pairs of {self.base.shape[1]} points{matched})"


def ahead_only(pairs: Pairs, forecast_points: Callable[[Array], Array]) -> Pairs:
    """With only the queries that a forecaster answers: after the context, within its horizon."""
    if pairs.x_query is None:
        return pairs
    is_ahead = np.ones(pairs.x_query.shape[1], bool)
    has_one_grid = pairs.donor_x is None and pairs.donor_x_query is None
    for side in (pairs.base_inputs, pairs.donor_inputs)[: 1 if has_one_grid else 2]:
        for x, queries in zip(side.x, side.x_query, strict=True):
            time, query_time = (own.reshape(len(own), -1)[:, 0] for own in (x, queries))
            ahead, last = forecast_points(time), time.max()
            half_a_step = (ahead[0] - last) / 2
            is_ahead &= (last < query_time) & (query_time < ahead[-1] + half_a_step)
    if not is_ahead.any():
        raise InputError(
            f"This model only forecasts, up to {len(ahead)} steps, so it needs pairs with ",
            Setting("queries", "beyond"),
            ".",
        )
    held_out = {name: getattr(pairs, name) for name in _HELD_OUT}
    kept: Any = {name: rows[:, is_ahead] for name, rows in held_out.items() if rows is not None}
    return replace(pairs, **kept)


def exact_predictions(pairs: Pairs) -> tuple[Prediction, Prediction]:
    """The GP on the base's data: with the base's kernel and noise, and with the donor's."""
    if not (pairs.base_truth and pairs.donor_truth):
        raise InputError(
            "The exact GP needs each task's kernel. Use make_pairs(..., vary=) on a prior of "
            "kernels or sinusoids, or give Pairs a base_truth and a donor_truth."
        )

    def under(truths: tuple[Truth, ...]) -> Prediction:
        tasks = zip(truths, pairs.x, pairs.base, pairs.queries, strict=True)
        found = [posterior(kernel, x, y, at, noise) for (kernel, noise), x, y, at in tasks]
        return Prediction(np.stack([p.mean for p in found]), np.stack([p.std for p in found]))

    return under(pairs.base_truth), under(pairs.donor_truth)


def usual_metric(vary: str | None) -> str:
    """The metric that a change of this kind moves most."""
    return VARIATIONS[vary].metric if vary in VARIATIONS else "mean"


def _grid(queries: str, n_context: int, n_query: int, n_inputs: int, seed: int) -> Array:
    """The context's points, then the queries'. Those beyond go on in the context's own steps."""
    rng = np.random.default_rng([seed, n_inputs])
    n_beyond = {"beyond": n_query, "both": n_query - n_query // 2}.get(queries, 0)
    context, step = np.linspace(-1, 1, n_context, retstep=True)
    if n_inputs == 1 and n_context > 1:
        n_beyond = min(n_beyond, max(int(_FARTHEST_AHEAD / step), 1))
    n_inside = n_query - n_beyond if queries in ("inside", "both") else 0
    if n_inputs > 1:
        points = rng.uniform(-1, 1, (n_context + n_inside + n_beyond, n_inputs))
        beyond = points[n_context + n_inside :]
        beyond /= np.abs(beyond).max(1, keepdims=True)  # onto the surface of the context's cube
        beyond *= rng.uniform(1, _FARTHEST_QUERY, (n_beyond, 1))
        beyond[beyond < -1] *= -1  # models learn to predict after their range, not before it
        return points
    inside = -1 + 2 * (np.arange(n_inside) + rng.random(n_inside)) / max(n_inside, 1)
    return np.concatenate([context, inside, 1 + step * np.arange(1, n_beyond + 1)])


def _unrelated(tasks: TaskSet, n_pairs: int) -> Pairs:
    """The even tasks of a batch are the bases, and the odd ones the donors."""
    batch = tasks.batch(0, 2 * n_pairs)
    return Pairs(
        x=batch.x[::2],
        base=batch.y[::2],
        donor=batch.y[1::2],
        base_labels={name: values[::2] for name, values in batch.params.items()},
        donor_labels={name: values[1::2] for name, values in batch.params.items()},
    )


@one_thread()
def make_pairs(
    task: TaskSet | str | None = None,
    n_pairs: int = 64,
    n_context: int | None = None,
    seed: int = 0,
    *,
    vary: str | None = None,
    values: tuple[Any, Any] | None = None,
    queries: str | None = None,
    n_query: int = 24,
    n_inputs: int | None = None,
) -> Pairs:
    """Pairs from the prior `task`: unrelated, or one signal with only `vary` changed.

    `vary` is noise, frequency, bandwidth, phase, outlier, relevance, period or shape; `values` sets
    it in the base and in the donor. `queries` lie "inside" the context's range, "beyond" it, or
    "both", as they do by default with `vary`; without it, they are the "context" itself.
    `n_context` is 100 unless it is given.

    `task` may be a `TaskSet`, which brings its sizes and queries. `vary` is then a label,
    for two of your series that differ in it (`values` picks the classes), or else what is spoilt in
    a copy of the donor: a table's column is permuted, the "labels" y are shuffled, or a "window" is
    replaced by another task's (`values` are its ends, as shares of the context).
    """
    if n_pairs < 1:
        raise InputError(Setting("n_pairs", n_pairs), " must be 1 or more.")
    if isinstance(task, TaskSet):
        if queries or n_inputs or (n_context and task.data is None):
            raise InputError("Give a prior by its name, or a TaskSet and no sizes for it.")
        require_within_limits(n_pairs, 1 if task.data else int(np.max(task.n_context)))

        def made(tasks: TaskSet) -> Pairs:
            return Pairs(**own_pairs(tasks, n_pairs, n_context, seed, vary, values), vary=vary)

        with_numbers = task.for_classifier()
        return (
            made(task)
            if with_numbers == task
            else replace(made(task), for_classifier=made(with_numbers))
        )
    n_context = _DEFAULT_CONTEXT if n_context is None else n_context
    if vary is not None and vary not in VARIATIONS:
        raise unknown("thing to vary", vary, VARIATIONS)
    if vary is None and values is not None:
        raise InputError(
            Setting("values"), " needs ", Setting("vary"), ", to say what they are of."
        )
    queries = queries or (VARIATIONS[vary].queries if vary else "context")
    if queries not in QUERIES:
        raise unknown("place for the queries", queries, QUERIES)
    if n_query < 1:
        raise InputError(Setting("n_query", n_query), " must be 1 or more.")
    if n_inputs is None:
        n_inputs = _DEFAULT_INPUTS if vary == "relevance" else 1
    prior = task or (VARIATIONS[vary].task if vary else "frequency")
    settings = {"prior": prior, "n_context": n_context, "n_inputs": n_inputs, "seed": seed}
    tasks = TaskSet.parse(settings)
    require_within_limits(n_pairs, max(n_context, n_query))
    n_bytes = _BYTES_PER_VALUE * n_pairs * (n_context + n_query) * n_inputs
    require_memory(n_bytes, f"{n_pairs:,} pairs of {n_inputs:,} inputs", "Use fewer.")
    if vary is None and queries == "context" and n_inputs == 1:
        return _unrelated(tasks, n_pairs)

    grid = _grid(queries, n_context, n_query, n_inputs, seed)
    base, donor = draw_matched(tasks, n_pairs, grid, n_context, vary, values)
    held_out: dict[str, Any] = {}
    if queries != "context":
        held_out["x_query"] = np.repeat(grid[None, n_context:], n_pairs, axis=0)
        held_out["base_query"] = base.y[:, n_context:]
        held_out["donor_query"] = donor.y[:, n_context:]
    return Pairs(
        x=np.repeat(grid[None, :n_context], n_pairs, axis=0),
        base=base.y[:, :n_context],
        donor=donor.y[:, :n_context],
        donor_labels=donor.labels,
        base_labels=base.labels,
        base_truth=base.truths,
        donor_truth=donor.truths,
        vary=vary,
        **held_out,
    )
