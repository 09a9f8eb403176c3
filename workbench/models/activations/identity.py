"""What makes two runs the same, so that one may read the other's stored activations."""

import hashlib
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from workbench.core.arrays import Array
from workbench.core.specs import digest
from workbench.models.checkpoints import corrections_fingerprint, fingerprint
from workbench.models.hooked import Hooked
from workbench.models.sites import PATTERNS
from workbench.tasks import TaskSet
from workbench.tasks.signatures import Signature, signature, signature_of

_N_TRIAL_TASKS = 2
_N_SAMPLED_ROWS = 16
"""About this many are hashed, to tell one prior's draws from another's."""


def _content_hash(arrays: Iterable[Array]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:20]


@torch.no_grad()
def trial_run(
    model: Hooked, hooks: Iterable[str], x: Array, y: Array, n_classes: int = 0
) -> dict[str, Array]:
    """Each hook's mean over the rows, on a few tasks."""
    names, found = list(dict.fromkeys(hooks)), {}

    def note(activation: Tensor, hook: Any) -> None:
        values = model.probed_rows(hook.name, activation, y.shape[1]).float()
        found[hook.name] = (values.mean(1) if values.ndim > 2 else values).cpu().numpy().copy()

    with model.hooks([(name, note) for name in names]):
        model(x, y, x, **model.told((), n_classes))
    return {name: found[name] for name in names if name in found}


def behaviour(
    model: Hooked, hooks: Iterable[str], x: Array, y: Array, n_classes: int = 0
) -> Signature:
    """It shows what weights cannot: a changed setting, class or function."""
    if not (n_classes or model.regresses):  # any labels will do for that
        y, n_classes = 1.0 * (y > y.mean(1, keepdims=True)), 2
    return signature_of([trial_run(model, hooks, x, y, n_classes)])


def store_key(model: Hooked, tasks: TaskSet) -> dict[str, Any]:
    """Names and weights cannot show an edit of a prior's or a model's code, so both are tried."""
    trial = tasks.batch(0, min(tasks.batch_size, _N_TRIAL_TASKS))
    x, y = trial.x[:_N_TRIAL_TASKS], trial.y[:_N_TRIAL_TASKS]
    small = [name for name in model.hook_dict if not name.endswith((*PATTERNS, "hook_result"))]
    sample = tasks.batch(0, min(tasks.batch_size, _N_SAMPLED_ROWS // tasks.realisations + 1))
    # A user's edit may show in few tasks, so many more of theirs are tried.
    drawn = {"drawn": digest(signature(tasks))} if tasks.is_own_prior else {}
    corrections = corrections_fingerprint(model)  # the trial's x need not be crowded
    return {
        **drawn,
        **({"crowding": corrections} if corrections else {}),
        "model": fingerprint(model),
        "behaviour": digest(behaviour(model, small, x, y, trial.n_classes)),
        "tasks": tasks.identity(),
        "labels": list(sample.params),
        "sample": _content_hash([sample.x, sample.y, *sample.params.values()]),
    }
