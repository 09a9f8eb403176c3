"""What makes two runs the same, so that one may read the other's stored activations."""

import hashlib
import uuid
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.specs import digest
from workbench.models.checkpoints import fingerprint
from workbench.models.hooked import Hooked
from workbench.models.pfn.model import OWN_FORWARD, HookedPFN
from workbench.models.points import has_forward_hooks
from workbench.models.sites import PATTERNS
from workbench.tasks import TaskSet
from workbench.tasks.signatures import is_shipped, signature

_N_TRIAL_TASKS = 2
_N_SAMPLED_ROWS = 16
"""About this many are hashed, to tell one prior's draws from another's."""


@cache
def _method_names(kind: type) -> frozenset[str]:
    return frozenset(name for name in dir(kind) if callable(getattr(kind, name, None)))


def _overrides_a_method(part: nn.Module) -> bool:
    own = vars(part)
    if own.get("_compiled_call_impl"):  # set by `Module.compile`
        return True
    kind: type = type(part)
    return not _method_names(kind).isdisjoint(own)


def is_edited(model: Hooked) -> bool:
    """Whether a hook or a replaced method may do anything at all, on any task."""
    parts: list[nn.Module] = [model]
    with model.lock:  # another thread's hooks are no edit
        while parts:  # much quicker than `modules()`, and every decoding asks
            part = parts.pop()
            if has_forward_hooks(part) or _overrides_a_method(part):
                return True
            if part._modules:
                parts += [child for child in part._modules.values() if child is not None]
    return False


def require_batch_first(hook: str, activation: Any, n_tasks: int) -> None:
    if activation.shape[:1] != (n_tasks,):
        raise InputError(
            f"Site {hook!r} is not batch first: {list(activation.shape)} for {n_tasks} tasks. "
            "If it has a batch axis, attach finds it when given an example=(x, y, x_query)."
        )


def _content_hash(arrays: Iterable[Array]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:20]


@cache
def _token(function: Callable[..., Any]) -> str:
    return uuid.uuid4().hex


@torch.no_grad()
def _behaviour(model: Hooked, x: Array, y: Array, read: Iterable[str]) -> str:
    """A hash of every site on a few tasks, which shows a changed setting, class or function."""
    seen: list[Array] = []

    def note(activation: Tensor, hook: Any) -> None:
        if hook.name in read:
            require_batch_first(hook.name, activation, len(y))
        values = activation.float()
        seen.append((values.sum(1) if values.ndim > 2 else values).cpu().numpy().copy())

    run: Callable[..., Any] = model
    wrapper = ""
    if type(model) is HookedPFN and HookedPFN.forward is not OWN_FORWARD:
        # What wraps every model's pass, as a profiler does, is known by its identity instead.
        run = partial(OWN_FORWARD, model)
        wrapper = _token(HookedPFN.forward)
    small = [name for name in model.hook_dict if not name.endswith((*PATTERNS, "hook_result"))]
    with model.hooks([(name, note) for name in small]):
        run(x, y, x)
    return _content_hash(seen) + wrapper


def store_key(model: Hooked, tasks: TaskSet, read: Iterable[str]) -> dict[str, Any]:
    """Names and weights cannot show that a prior or a model's code was edited, so both are tried.

    `read` are the hooks that will be stored.
    """
    trial = tasks.batch(0, min(tasks.batch_size, _N_TRIAL_TASKS))
    behaviour = _behaviour(model, trial.x[:_N_TRIAL_TASKS], trial.y[:_N_TRIAL_TASKS], set(read))
    sample = tasks.batch(0, min(tasks.batch_size, _N_SAMPLED_ROWS // tasks.realisations + 1))
    # A user's edit may show in few tasks, so many more of theirs are tried.
    drawn = {} if is_shipped(tasks.prior) else {"drawn": digest(signature(tasks))}
    return {
        **drawn,
        "model": fingerprint(model),
        "behaviour": behaviour,
        "tasks": tasks.identity(),
        "labels": list(sample.params),
        "sample": _content_hash([sample.x, sample.y, *sample.params.values()]),
    }
