"""A seeded, endless supply of tasks from a prior, in batches."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from workbench.core.arrays import Array, as_finite
from workbench.core.errors import InputError
from workbench.core.memory import require_memory
from workbench.core.specs import Spec
from workbench.core.threads import one_thread
from workbench.kernels.exact import draw_exact, draw_features
from workbench.kernels.families import Kernel, Rng
from workbench.tasks.priors.crowded import crowded_grid
from workbench.tasks.priors.mixed_tables import table_inputs
from workbench.tasks.priors.series_grid import stepped_grid
from workbench.tasks.priors.tabular import table_like
from workbench.tasks.registry import Signal, check_options, get_prior

_ARRAYS_LIKE_Y = 4
"""The functions and their noisy values, each as rows and then stacked."""
Spacing = Literal["even", "random", "mixed", "sorted", "tabular", "table", "crowded", "steps"]
Size = PositiveInt | tuple[PositiveInt, PositiveInt, PositiveInt]
"""A number, or (least, most likely, most) of a triangular law on its logarithm, drawn by batch."""


def _draw_size(size: Size, rng: Rng) -> int:
    return size if isinstance(size, int) else round(np.exp(rng.triangular(*np.log(size))))


def _is_valid_size(size: Size) -> bool:
    if isinstance(size, int):
        return True
    least, likeliest, most = size
    return least <= likeliest <= most and least < most


@dataclass(frozen=True)
class Batch:
    """Rows of [batch, points]; x has a last axis when there are several inputs.

    The M realisations of a task are consecutive rows, and its truth is repeated for each.
    """

    x: Array
    y: Array
    x_query: Array
    y_query: Array
    f_query: Array
    """The noise-free function at the queries."""
    noise_std: Array
    params: dict[str, Array]
    kernels: list[Kernel | None]
    n_classes: int = 0
    """If not zero, y holds the numbers of classes, from 0."""


class TaskSet(Spec):
    """Which tasks to draw. Batch `i` depends on these settings and on `i` alone."""

    prior: str
    """The name of a shipped prior, or of one from `register_prior`."""
    options: dict[str, Any] = {}
    """Keyword arguments for the prior's function."""
    n_tasks: PositiveInt = 2000
    n_context: Size = 200
    """Points in a task: one number, or (least, most likely, most) to draw one for each batch."""
    n_query: NonNegativeInt = 0
    spacing: Spacing = "even"
    """`sorted` sorts each input on its own, as the paper does in 5 and 10 dimensions.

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

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_options(self.prior, self._options(max(self.n_classes)))
        if 1 in self.n_classes or "n_classes" in self.options:
            raise ValueError("n_classes is a setting of the task set, and is 0, or 2 or more")
        for name, size in (("n_context", self.n_context), ("n_inputs", self.n_inputs)):
            if not _is_valid_size(size):
                raise ValueError(f"{name} must be one size or (least, most likely, most)")
        if self.spacing in ("crowded", "steps") and self.n_inputs != 1:
            raise ValueError(f"spacing {self.spacing!r} has one input")
        if self.domain[0] >= self.domain[1]:
            raise ValueError("domain must be (low, high)")
        return self

    def _options(self, n_classes: int) -> dict[str, Any]:
        return self.options | {"n_classes": n_classes} if n_classes else self.options

    @property
    def n_batches(self) -> int:
        """How many batches `n_tasks` fill; the last may be short."""
        return -(-self.n_tasks // self.batch_size)

    def batches(self) -> Iterator[Batch]:
        """All `n_tasks`, a batch at a time."""
        for index in range(self.n_batches):
            yield self.batch(index, min(self.batch_size, self.n_tasks - index * self.batch_size))

    @one_thread()
    def batch(self, index: int = 0, size: int | None = None) -> Batch:
        """The first `size` tasks of batch `index`."""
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
