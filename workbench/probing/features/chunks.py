"""A report's tasks, in pieces that one pass can take."""

from collections.abc import Iterator

import numpy as np

from workbench.core.arrays import Array
from workbench.core.memory import POINTS_IN_CACHE
from workbench.tasks import Batch, TaskSet


class Chunks:
    def __init__(self, tasks: TaskSet) -> None:
        self.tasks = tasks
        self.n_rows = tasks.n_tasks * tasks.realisations
        if tasks.data:
            self.batches = list(tasks.replace(batch_size=tasks.n_tasks).batches())
        else:
            self.batches = [Batch.joined(list(tasks.batches()))]
        self.places = [
            np.arange(self.n_rows) if b.indices is None else b.indices for b in self.batches
        ]
        """Of each batch's rows, in the set; ascending."""

    def of(self, chosen: Array) -> Iterator[tuple[Array, Batch]]:
        """Some positions in `chosen`, which may repeat a task, and the tasks that stand there."""
        for batch, places in zip(self.batches, self.places, strict=True):
            here = np.flatnonzero(np.isin(chosen, places))
            size = max(POINTS_IN_CACHE // (batch.y.shape[1] + batch.y_query.shape[1]), 1)
            for positions in (here[start : start + size] for start in range(0, len(here), size)):
                yield positions, batch.take(np.searchsorted(places, chosen[positions]))
