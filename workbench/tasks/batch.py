"""Tasks of one size, side by side."""

from dataclasses import dataclass, field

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
