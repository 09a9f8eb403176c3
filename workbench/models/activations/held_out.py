"""Stored activations of runs on each task's own queries, which lie away from the context."""

import numpy as np
import torch
from torch import Tensor

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.progress import Progress, in_notebook
from workbench.models.activations.collection import collect_columns
from workbench.models.activations.identity import require_batch_first
from workbench.models.activations.store import Store
from workbench.models.hooked import Hooked
from workbench.models.sites import PATTERNS
from workbench.tasks import Batch, TaskSet


def as_rows(activation: Tensor) -> Tensor:
    """[batch, row, width]. Heads, or a table's cells, lie side by side in a row."""
    if activation.ndim < 3:
        return activation.reshape(len(activation), 1, -1)
    return activation.flatten(2)


@torch.no_grad()
def read_rows(model: Hooked, hook: str, x: Array, y: Array, x_query: Array) -> Tensor:
    """[batch, row, width] for a batch of tasks."""
    activation = model.run_with_cache(x, y, x_query, names_filter=hook)[1][hook]
    require_batch_first(hook, activation, len(y))
    return as_rows(activation).float()


def collect_rows(
    model: Hooked,
    tasks: TaskSet,
    hook: str,
    store: Store | None = None,
    progress: Progress = in_notebook,
) -> Array:
    """[task, row, width], memory-mapped. A second call reads them from the store."""
    if hook.endswith(PATTERNS):
        raise InputError("Attention patterns are not stored; choose another site.")

    def read(batch: Batch) -> Array:
        rows = read_rows(model, hook, batch.x, batch.y, batch.x_query).cpu().numpy()
        if not np.isfinite(rows).all():
            raise InputError(f"The activations at {hook} hold NaN or infinity.")
        return rows

    name = f"{hook}.held-out"
    return collect_columns(model, tasks, [], {name: read}, store, progress)[0][name]
