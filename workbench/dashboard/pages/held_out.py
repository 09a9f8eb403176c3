"""The tasks that Heads and Layers measure a model on, and their controls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from workbench.core.calls import Call, rebuilding
from workbench.dashboard.catalogue import loaded
from workbench.dashboard.controls import Choice, Options, Settings, plain
from workbench.dashboard.pages import shared
from workbench.dashboard.python import loading
from workbench.interventions.held_out import tasks_for, usual_tasks
from workbench.tasks import TaskSet

_USUAL = "usual"
_SERIES = {"seasons": "Seasons, to forecast", "motifs": "Repeated motifs, to forecast"}
_N_QUERIES = 48
"""Enough to draw a curve through."""
_LENGTHS = (64, 128, 256)
_MIN_ROWS, _MAX_ROWS = 8, 128
"""Of a context, in points or patches. Every head's pattern is kept, and grows as their square."""


@dataclass(frozen=True)
class Trial:
    """A model and its tasks. Each field is a control."""

    model: str
    prior: str
    n_context: int
    n_tasks: int

    @property
    def tasks(self) -> TaskSet:
        model = loaded(self.model)
        if self.prior == _USUAL:
            return usual_tasks(model).replace(n_context=self.n_context, n_query=_N_QUERIES)
        return tasks_for(model, TaskSet(prior=self.prior, n_context=self.n_context))

    def call(self, analysis: Callable[..., Any], **options: Any) -> Call:
        options = {"n_tasks": self.n_tasks, **options}
        return Call(analysis, loading(self.model), rebuilding(self.tasks), **options)


def _priors(settings: Settings) -> Options:
    is_table = usual_tasks(loaded(settings["model"])).prior == "table"
    return {_USUAL: "Tables" if is_table else "Noisy curves", **_SERIES}


def _unfit_priors(settings: Settings) -> list[str]:
    """Two models are compared on the same tasks."""
    models = shared.chosen_models(settings)
    first, *others = map(usual_tasks, models)
    unfit = [] if all(model.regresses for model in models) else list(_SERIES)
    if any(model.is_forecaster for model in models) or any(own != first for own in others):
        unfit.append(_USUAL)
    return unfit


def _unfit_lengths(settings: Settings) -> list[str]:
    patches = [model.patch_size for model in shared.chosen_models(settings)]
    longest = _MAX_ROWS * min(patches)
    shortest = min(_MIN_ROWS * max(patches), longest, _LENGTHS[-1])
    return [str(length) for length in _LENGTHS if not shortest <= length <= longest]


def controls() -> list[Choice]:
    lengths = plain(*_LENGTHS)
    return [
        Choice("prior", "Tasks", _USUAL, _priors, lacking=_unfit_priors),
        Choice("n_context", "Context points", "64", lengths, lacking=_unfit_lengths, convert=int),
        Choice("n_tasks", "Number of tasks", "16", plain(8, 16, 32), convert=int),
    ]
