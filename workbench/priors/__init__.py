"""Task generators that carry their true parameters."""

from workbench.priors import broad, gaussian, sinusoids, tabular, wide  # noqa: F401  (they register)
from workbench.priors.registry import Signal, prior_names, register_prior
from workbench.priors.tasks import Batch, TaskSet

__all__ = ["Batch", "Signal", "TaskSet", "prior_names", "register_prior"]
