"""Task generators that carry their true parameters."""

# Importing a prior registers it.
from workbench.tasks.priors import broad, gaussian, mixed_tables, series, sinusoids, tabular, wide  # noqa: F401
from workbench.tasks.registry import Signal, prior_names, register_prior
from workbench.tasks.task_set import Batch, TaskSet

__all__ = ["Batch", "Signal", "TaskSet", "prior_names", "register_prior"]
