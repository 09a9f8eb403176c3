"""Tasks in batches: a seeded, endless supply from a prior, or a user's own series or table."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from workbench.core.arrays import Array, as_finite
from workbench.core.errors import InputError, Message
from workbench.core.memory import require_memory
from workbench.core.specs import Spec
from workbench.core.threads import one_thread
from workbench.kernels.exact import draw_exact, draw_features
from workbench.kernels.families import Rng
from workbench.tasks import leaks
from workbench.tasks.batch import Batch, Labels
from workbench.tasks.data import Data, HeldData, TableData, require_held
from workbench.tasks.priors.crowded import crowded_grid
from workbench.tasks.priors.mixed_tables import table_inputs
from workbench.tasks.priors.series_grid import stepped_grid
from workbench.tasks.priors.tabular import table_like
from workbench.tasks.registry import Signal, check_options, get_prior, is_shipped

_DEFAULT_QUERIES = 16
_OTHER_SEED = 7_000_003
_ARRAYS_LIKE_Y = 4
"""The functions and their noisy values, each as rows and then stacked."""
Spacing = Literal[
    "even", "ahead", "random", "mixed", "sorted", "tabular", "table", "crowded", "steps"
]
Size = PositiveInt | tuple[PositiveInt, PositiveInt, PositiveInt]
"""A number, or (least, most likely, most) of a triangular law on its logarithm, drawn by batch."""


def _draw_size(size: Size, rng: Rng) -> int:
    return size if isinstance(size, int) else round(np.exp(rng.triangular(*np.log(size))))


def _is_valid_size(size: Size) -> bool:
    if isinstance(size, int):
        return True
    least, likeliest, most = size
    return least <= likeliest <= most and least < most


def _fixed_by(data: HeldData) -> dict[str, Any]:
    counts = {"n_tasks": len(data), "n_query": data.n_query, "realisations": data.realisations}
    return {"prior": data.name, "data": data, **counts, **data.sizes()}


class TaskSet(Spec):
    """Which tasks to draw. Batch `i` depends on these settings and on `i` alone."""

    prior: str
    """The name of a shipped prior, or of one from `register_prior`; or that of the `data`."""
    options: dict[str, Any] = {}
    """Keyword arguments for the prior's function."""
    n_tasks: PositiveInt = 2000
    n_context: Size = 200
    """Points in a task: one number, or (least, most likely, most) to draw one for each batch."""
    n_query: NonNegativeInt = 0
    spacing: Spacing = "even"
    """`ahead` is even, and its queries are the next steps, as a forecaster needs.

    `sorted` sorts each input on its own, as the paper does in 5 and 10 dimensions.
    `tabular` is random, but a third of its grids have correlated, skewed and discrete inputs.
    `table` always has such inputs, and clustered and repeated ones.
    `crowded` is skewed, tied, clumped, clustered or narrow, with half the queries near the data.
    `steps` is even, at times with gaps, and its queries are steps after the context.
    """
    n_inputs: Size = 1
    n_classes: tuple[NonNegativeInt, ...] = Field(default=(0,), min_length=1)
    """The batches take these in turn, where 0 is regression. It needs a prior that has classes."""
    domain: tuple[float, float] = (-1.0, 1.0)
    """The range of x in the context."""
    beyond: float = Field(default=0.0, ge=0, le=1)
    """The share of queries in the half-window after the domain: [1, 2] by default."""
    realisations: PositiveInt = 1
    """How many times each task is drawn, with the same x and the same true parameters."""
    draw: Literal["features", "exact"] = "features"
    """How a kernel's functions are drawn: by random Fourier features (faster), or exactly."""
    batch_size: PositiveInt = 50
    tasks_per_grid: PositiveInt = 1
    """Consecutive tasks that share their x, so that a model can share their attention."""
    seed: NonNegativeInt = 0
    data: Data | None = Field(default=None, exclude_if=lambda data: data is None)
    """In place of a prior: what `from_series` or `from_table` made. It fixes the sizes above."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.data is not None:
            return self._check_data()
        check_options(self.prior, self._options(max(self.n_classes)))
        if 1 in self.n_classes or "n_classes" in self.options:
            raise ValueError("n_classes is a setting of the task set, and is 0, or 2 or more")
        for name, size in (("n_context", self.n_context), ("n_inputs", self.n_inputs)):
            if not _is_valid_size(size):
                raise ValueError(f"{name} must be one size or (least, most likely, most)")
        if self.spacing in ("ahead", "crowded", "steps") and self.n_inputs != 1:
            raise ValueError(f"spacing {self.spacing!r} has one input")
        if self.domain[0] >= self.domain[1]:
            raise ValueError("domain must be (low, high)")
        return self

    def _options(self, n_classes: int) -> dict[str, Any]:
        return self.options | {"n_classes": n_classes} if n_classes else self.options

    def _check_data(self) -> Self:
        if isinstance(self.data, HeldData):
            fixed = {name: field.default for name, field in type(self).model_fields.items()}
            for name, value in (fixed | _fixed_by(self.data)).items():
                if name not in ("batch_size", "seed") and getattr(self, name) != value:
                    raise ValueError(f"{name} is fixed by the data; make the tasks again")
        return self

    @classmethod
    def from_series(
        cls,
        data: Any,
        labels: Any = None,
        groups: Any = None,
        *,
        series: str | Sequence[str] | None = None,
        time: str | Sequence[str] | None = None,
        y: str | None = None,
        periods: Any = None,
        window: int | None = None,
        stride: int | None = None,
        n_context: int | None = None,
        n_query: int | None = None,
        seed: int = 0,
        **reading: Any,
    ) -> "TaskSet":
        """A task for each of your series, whose last `n_query` points are held out.

        `data` is a list of arrays of any lengths, a long DataFrame or a file. `labels` maps names
        to a value for each series, point or window. Series of one of the `groups` are never split
        between training and test. In a table, both may name columns, as do `series` (which tells
        the series apart), `time` and `y`; `reading` takes `discover`'s other keywords for files.

        `window` cuts each series into tasks of so many points, `stride` apart. `n_context` keeps
        only the last so many before the queries. `periods` stand in for a calendar's, in steps.
        """
        from workbench.tasks import own_series

        columns = {"group": series, "time": time, "y": y, **reading}
        found = own_series.read(data, labels, groups, periods, columns)
        return cls.of_data(own_series.cut(found, window, stride, n_context, n_query), seed)

    @classmethod
    def from_table(
        cls,
        X: Any,
        y: Any = None,
        n_context: int | None = None,
        *,
        n_query: int = 16,
        n_tasks: int | None = None,
        groups: Any = None,
        seed: int = 0,
    ) -> "TaskSet":
        """Tasks of `n_context` rows and `n_query` held-out ones, which no context ever holds.

        `X` is an array, a DataFrame or a file. `y` holds numbers or classes, or names a column;
        by default it is the last. Equal rows, and rows of one of the `groups`, stay together.
        """
        from workbench.tasks import own_table

        table = own_table.read(X, y, groups)
        return cls.of_data(own_table.draw(table, n_context, n_query, n_tasks, seed), seed)

    @classmethod
    def of_data(cls, data: HeldData, seed: int) -> "TaskSet":
        """The set that holds `data`."""
        return cls.parse({**_fixed_by(data), "seed": seed})

    @property
    def held(self) -> HeldData | None:
        """`data`, unless only its name and hash were stored."""
        return None if self.data is None else require_held(self.data)

    @property
    def input_names(self) -> list[str]:
        """Of a table's columns, in the order of x's last axis."""
        return list(self.data.source.shown)[:-1] if isinstance(self.data, TableData) else []

    @property
    def usual_pooling(self) -> str:
        """A table's tasks are all alike, so it is their held-out rows that are compared."""
        return "queries" if isinstance(self.data, TableData) else "mean"

    @property
    def is_ragged(self) -> bool:
        """Whether the contexts differ in length."""
        return isinstance(self.n_context, tuple)

    @property
    def is_own_prior(self) -> bool:
        """Whether the tasks come from a prior that its user may edit."""
        return self.data is None and not is_shipped(self.prior)

    @property
    def labels(self) -> Labels:
        """What probes may read, with a value for each realisation of each task."""
        if data := self.held:
            return {name: own.repeat(self.realisations) for name, own in data.labels.items()}
        params = [batch.params for batch in self.batches()]
        return {name: np.concatenate([own[name] for own in params]) for name in params[0]}

    def _own_data(self) -> HeldData:
        if self.data is None:
            raise InputError(f"This is for tasks from data, and those of {self.prior!r} are drawn.")
        return require_held(self.data)

    def take(self, indices: Any) -> "TaskSet":
        """Of your own data: these tasks alone, by their numbers or a mask."""
        data = self._own_data()
        try:
            chosen = np.arange(len(data))[indices].reshape(-1)
        except IndexError as error:
            raise InputError(f"Those are not among the {len(data):,} tasks: {error}") from None
        if not len(chosen):
            raise InputError("No task is chosen.")
        return self.replace(**_fixed_by(data.take(chosen)))

    def sample(self, n_tasks: int, seed: int = 0) -> "TaskSet":
        """At most so many tasks. A prior draws others for each `seed`; data has only its own."""
        if self.data is None:
            return self.replace(n_tasks=n_tasks, seed=self.seed + seed)
        order = np.random.default_rng([self.seed, seed]).permutation(self.n_tasks)
        return self.take(np.sort(order[:n_tasks]))

    def with_queries(self, are_ahead: bool = False) -> "TaskSet":
        """A prior's tasks get queries if they have none: on even x, the next steps.

        With `are_ahead`, those take the place of any other queries on even x.
        """
        if self.data is not None:
            return self
        is_series = self.spacing == "even" and self.n_inputs == 1
        spacing = "ahead" if is_series and (are_ahead or not self.n_query) else self.spacing
        # Half a context ahead is as far as a network's own output holds.
        usual = int(np.clip(np.min(self.n_context) // 2, 1, _DEFAULT_QUERIES))
        return self.replace(spacing=spacing, n_query=self.n_query or usual)

    @property
    def has_classes(self) -> bool:
        """Whether y is a class."""
        return self.data.has_classes if isinstance(self.data, TableData) else all(self.n_classes)

    def for_classifier(self) -> "TaskSet":
        """With a table's classes as their numbers, where a regressor gets each one's indicator."""
        if not (isinstance(self.data, TableData) and self.has_classes):
            return self
        return self.replace(**_fixed_by(self.data.with_class_numbers()))

    def apart(self, share: float) -> tuple["TaskSet", "TaskSet"]:
        """About this share of the tasks, and the rest, with no leak between."""
        if self.data is None:
            count = max(round(share * self.n_tasks), 1)
            return self.sample(count, _OTHER_SEED), self.sample(max(self.n_tasks - count, 1))
        first, second = self._own_data().apart(share, self.seed)
        return self.take(first), self.take(second)

    def task(self, index: int) -> pd.DataFrame:
        """Of your own data: one task in your units and names, with the column is_query."""
        return self.take(index)._own_data().task(0)

    def clusters(self, targets: Sequence[str] = ()) -> Array:
        """A number for each task. Tasks of one cluster could give each other's `targets` away.

        A task of -1 overlaps two clusters, and must be left out of any split.
        """
        if data := self.held:
            return data.clusters(targets)
        return self._repeats(targets) if self.is_own_prior else np.arange(self.n_tasks)

    @property
    def why_alike(self) -> Message:
        """What joins tasks into few clusters."""
        data = self.held
        return data.why_alike if data else Message("A prior's repeats of one task count once.")

    def _repeats(self, targets: Sequence[str]) -> Array:
        """Tasks of a prior that share a stretch of their function, and the value of a target."""
        signals, functions, grid = [], [], None
        for batch in self.batches():
            # On one grid and without noise, a function that comes again has the same values.
            grid = np.concatenate([batch.x[0], batch.x_query[0]]) if grid is None else grid
            for signal, y in list(zip(batch.signals, batch.y, strict=True))[:: self.realisations]:
                signals.append(signal)
                functions.append(np.ravel(signal.function(grid)) if signal.function else y)
        tasks, keys = leaks.by_content(np.asarray(f, float) for f in functions)
        values = (np.array([own.params[name] for own in signals], float) for name in targets)
        links = [(tasks, keys + pd.util.hash_array(own)[tasks]) for own in values]
        return leaks.clusters(self.n_tasks, links or [(tasks, keys)])

    def _members(self, data: HeldData) -> list[Array]:
        """The tasks of each batch."""
        order = np.argsort(data.kinds, kind="stable")
        alike = np.split(order, np.flatnonzero(np.diff(data.kinds[order])) + 1)
        size = self.batch_size
        return [own[start : start + size] for own in alike for start in range(0, len(own), size)]

    @property
    def n_batches(self) -> int:
        """How many batches `n_tasks` fill; some may be short."""
        if data := self.held:
            return len(self._members(data))
        return -(-self.n_tasks // self.batch_size)

    def batches(self) -> Iterator[Batch]:
        """All `n_tasks`, a batch at a time. Your own series come by length; see `indices`."""
        if data := self.held:
            yield from map(data.batch, self._members(data))
            return
        for index in range(self.n_batches):
            yield self.batch(index, min(self.batch_size, self.n_tasks - index * self.batch_size))

    def gathered(self, read: Callable[[Batch], Array]) -> Array:
        """What `read` gives for each batch's rows, stacked in the set's order."""
        parts = [(read(batch), batch.indices) for batch in self.batches()]
        rows = np.concatenate([own for own, _ in parts])
        places = [own for _, own in parts if own is not None]
        return rows[np.concatenate(places).argsort()] if places else rows

    @one_thread()
    def batch(self, index: int = 0, size: int | None = None) -> Batch:
        """The first `size` tasks of batch `index`."""
        if data := self.held:
            members = self._members(data)
            if index not in range(len(members)):
                raise InputError(f"These tasks fill batches 0 to {len(members) - 1}, not {index}.")
            return data.batch(members[index][:size])
        rng = np.random.default_rng([self.seed, index])
        n = _draw_size(self.n_context, rng)
        n_inputs = _draw_size(self.n_inputs, rng)
        n_classes = self.n_classes[index % len(self.n_classes)]
        count = self.batch_size if size is None else size
        self._require_room(count, n + self.n_query, n_inputs)
        signals, grids, functions, observed = [], [], [], []
        for task in range(count):
            if task % self.tasks_per_grid == 0:
                grid = self._grid(rng, n, n_inputs)
            signal, recorded, f, y = self._task(rng, grid, n, n_classes)
            functions.append(f)
            observed.append(y)
            signals += [signal] * self.realisations
            grids += [recorded] * self.realisations
        if any(signal.params.keys() != signals[0].params.keys() for signal in signals):
            raise InputError(f"Prior {self.prior!r} must give every task the same params.")
        x, y = np.stack(grids), np.concatenate(observed)
        return Batch(
            x=x[:, :n],
            y=y[:, :n],
            x_query=x[:, n:],
            y_query=y[:, n:],
            f_query=np.concatenate(functions)[:, n:],
            noise_std=np.array([signal.noise_std for signal in signals]),
            params={k: np.array([s.params[k] for s in signals], float) for k in signals[0].params},
            kernels=[signal.kernel for signal in signals],
            signals=signals,
            n_classes=n_classes,
        )

    def _require_room(self, count: int, n_points: int, n_inputs: int) -> None:
        numbers = count * self.realisations * n_points * (n_inputs + _ARRAYS_LIKE_Y)
        what = f"A batch of {count * self.realisations:,} task(s) of {n_points:,} points"
        require_memory(8 * numbers, what, "Use fewer points or a smaller batch.")

    def _task(
        self, rng: Rng, grid: Array, n: int, n_classes: int
    ) -> tuple[Signal, Array, Array, Array]:
        """A prior that fails with its own defaults has a bug, whose traceback its author needs."""
        is_varied = bool(self.options) or grid.ndim > 1
        try:
            with np.errstate(invalid="raise", divide="raise") if self.options else nullcontext():
                signal = get_prior(self.prior)(rng, grid[:n], **self._options(n_classes))
                return signal, *self._observe(signal, grid, rng)
        except (TypeError, ValueError, LookupError, ArithmeticError) as error:
            if not is_varied or isinstance(error, InputError):
                raise
            given = f"{grid[0].size} input(s) and the options {self.options}"
            raise InputError(f"Prior {self.prior!r} cannot use {given}: {error}") from error

    def _grid(self, rng: Rng, n: int, n_inputs: int) -> Array:
        """The context's points, then the queries'."""
        low, high = self.domain
        if self.spacing == "steps":
            return low + (high - low) * stepped_grid(rng, n, self.n_query)
        if self.spacing == "ahead":
            return low + (high - low) * np.arange(n + self.n_query) / max(n - 1, 1)
        points = rng.uniform(low, high, (n + self.n_query, n_inputs))
        if self.spacing == "tabular" and rng.random() < 1 / 3:
            points = (high + low + (high - low) * table_like(rng, *points.shape)) / 2
        elif self.spacing == "crowded":
            points = low + (high - low) * crowded_grid(rng, n, self.n_query)[:, None]
        elif self.spacing == "table":
            points = (high + low + (high - low) * table_inputs(rng, *points.shape) / 3**0.5) / 2
        elif self.spacing == "sorted":
            points = rng.permutation(np.sort(points, axis=0))
        elif self.spacing == "even" or (self.spacing == "mixed" and rng.random() < 1 / 3):
            points[:n] = np.linspace(low, high, n)[:, None]
        if outside := round(self.beyond * self.n_query):
            points[-outside:] = high + (points[-outside:] - low) / 2
        return points[:, 0] if n_inputs == 1 else points

    def _observe(self, signal: Signal, x: Array, rng: Rng) -> tuple[Array, Array, Array]:
        """x as it is recorded, and f and y as [realisation, points]."""
        if isinstance(signal, Signal) and signal.sample is not None:
            if self.realisations > 1:
                raise InputError(f"Prior {self.prior!r} gives one realisation of each task.")
            recorded, f, y = signal.sample(x)
            return recorded, f[None], y[None]
        f = self._functions(signal, x, rng)
        return x, f, f + signal.noise_std * rng.standard_normal(f.shape)

    def _functions(self, signal: Signal, x: Array, rng: Rng) -> Array:
        if isinstance(signal, Signal) and signal.function is not None:
            f = as_finite(signal.function(x), f"The function of prior {self.prior!r}")
            if f.shape == (len(x),):
                return np.tile(f, (self.realisations, 1))
        elif isinstance(signal, Signal) and signal.kernel is not None:
            draw = draw_exact if self.draw == "exact" else draw_features
            return draw(signal.kernel, x, rng, self.realisations)
        raise InputError(
            f"Prior {self.prior!r} must return a Signal with a kernel, or with a function that "
            "gives one value for each x."
        )


def as_tasks(tasks: TaskSet | str) -> TaskSet:
    """From a task set, or the name of a prior."""
    if not isinstance(tasks, TaskSet | str):
        raise InputError(
            f"The tasks must be a prior's name or a TaskSet, not a {type(tasks).__name__}. "
            "TaskSet.from_series and TaskSet.from_table make one of your own data."
        )
    return TaskSet.parse({"prior": tasks}) if isinstance(tasks, str) else tasks
