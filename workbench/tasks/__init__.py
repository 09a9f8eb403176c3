"""Tasks with their labels: drawn from a prior, or cut from a user's series or table."""

from workbench.tasks.batch import Batch

# Importing a prior registers it.
from workbench.tasks.priors import (  # noqa: F401
    broad,
    gaussian,
    mixed_tables,
    repeating,
    series,
    sinusoids,
    tabular,
    wide,
)
from workbench.tasks.registry import Signal, prior_names, register_prior
from workbench.tasks.task_set import TaskSet, as_tasks

__all__ = ["Batch", "Signal", "TaskSet", "as_tasks", "prior_names", "register_prior"]
