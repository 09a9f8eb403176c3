"""Tasks of one size, side by side."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.core.arrays import Array
from workbench.kernels.families import Kernel
from workbench.tasks.registry import Signal

Labels = dict[str, Array]
"""By name, a value for each task: numbers (NaN if missing), or the text of classes ("" if so)."""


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
    """The noise-free function at the queries. Of real data, it is `y_query`."""
    noise_std: Array
    params: Labels
    kernels: list[Kernel | None]
    indices: Array | None = None
    """Each row's place in its set, where batches do not simply follow one another."""
    periods: tuple[float, ...] = ()
    """Of the calendar that these series share, in steps."""
    signals: list[Signal] = field(default_factory=list)
    """What a prior gave for each row."""
    n_classes: int = 0
    """If not zero, y holds the numbers of classes, from 0."""

    @classmethod
    def joined(cls, batches: list["Batch"]) -> "Batch":
        """Batches of one size, one after another."""
        arrays = ("x", "y", "x_query", "y_query", "f_query", "noise_std")
        names = batches[0].params
        joined: Any = {name: np.concatenate([vars(b)[name] for b in batches]) for name in arrays}
        return cls(
            **joined,
            params={name: np.concatenate([own.params[name] for own in batches]) for name in names},
            kernels=[kernel for own in batches for kernel in own.kernels],
            signals=[signal for own in batches for signal in own.signals],
            n_classes=batches[0].n_classes,
        )

    def take(self, rows: Array) -> "Batch":
        """These rows alone, by their numbers."""

        def taken(part: Any) -> Any:
            if isinstance(part, dict):
                return {name: values[rows] for name, values in part.items()}
            if isinstance(part, list):
                return [part[row] for row in rows] if part else []
            return part[rows] if isinstance(part, np.ndarray) else part

        return Batch(**{name: taken(part) for name, part in vars(self).items()})
