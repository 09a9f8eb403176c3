"""The untrained twin: the same network without its training, and the control for every analysis."""

import copy
import statistics
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from probes.seeding import seeded
from workbench.core.errors import MissingPart, Setting
from workbench.models.hooked import Hooked
from workbench.models.points import lock_of
from workbench.models.taps import tensors_in

TWIN = "untrained twin"
_MIN_CHANGE = 0.01
"""What a twin's layers must do to the stream, as a share of what its model's do."""


def twin_or_reason(model: Hooked) -> tuple[Hooked | None, str]:
    """The twin and "", or None and a sentence for the result that says why there is none."""
    try:
        return model.untrained_twin(), ""
    except MissingPart as reason:
        return None, str(reason)


def fill_zero_matrices(module: nn.Module) -> None:
    """A layer that starts by writing nothing would make the twin too easy to beat."""
    for weight in module.parameters():
        if weight.ndim > 1 and not weight.any():
            nn.init.xavier_uniform_(weight)


def no_twin(reason: str) -> MissingPart:
    return MissingPart(
        f"This model has no untrained twin: {reason}. Give attach a function that builds the "
        "network with new weights, as ",
        Setting("untrained"),
    )


def _saved_tensors(module: nn.Module) -> dict[str, Tensor]:
    """A buffer that is not saved is derived, not learnt."""
    saved = module.state_dict().keys()
    named = chain(module.named_parameters(), module.named_buffers())
    return {name: value for name, value in named if name in saved}


def _is_continuous(value: Tensor) -> bool:
    return value.is_floating_point() or value.is_complex()


def _shows_no_training(value: Tensor) -> bool:
    """Counts and indices, masks, and several numbers that are all alike."""
    if not isinstance(value, nn.Parameter) and not _is_continuous(value):
        return True
    values = value.flatten()
    is_mask = ((values == 0) | (values == 1) | values.isinf()).all()
    return len(values) != 1 and bool(is_mask or (values == values[:1]).all())


def _reset(module: nn.Module) -> None:
    for part in module.modules():
        for method in ("reset_parameters", "_reset_parameters"):
            if callable(reset := getattr(part, method, None)):
                reset()


@torch.no_grad()
def untrained_copy(module: nn.Module) -> nn.Module:
    """For a module whose constructor is not at hand.

    What no `reset_parameters` reaches is drawn from a normal with the trained tensor's mean and
    spread. That cannot hide a single number, and would break a buffer such as a bin's borders.
    """
    trained = _saved_tensors(module)
    with seeded(0):
        try:
            with lock_of(module):
                twin = copy.deepcopy(module)
            for value in filter(_is_continuous, _saved_tensors(twin).values()):
                value.fill_(torch.nan)  # whatever is still NaN afterwards was not reset
            _reset(twin)
        except Exception as error:  # the user's code may fail in any way
            raise no_twin(f"it cannot be copied and reset ({error})") from error
        for name, value in _saved_tensors(twin).items():
            original = trained[name]
            if _is_continuous(value) and not value.isnan().any():
                continue
            if _shows_no_training(original):
                value.copy_(original)
            elif isinstance(value, nn.Parameter) and _is_continuous(value) and value.numel() > 1:
                noise = torch.randn(value.shape, dtype=value.dtype).to(value.device)
                value.copy_(original.mean() + original.std() * noise)
            else:
                raise no_twin(f"no reset_parameters reaches {name}, which may have been trained")
        fill_zero_matrices(twin)
    return twin


@torch.no_grad()
def built_anew(build: Callable[[], nn.Module], module: nn.Module) -> nn.Module:
    """What `build` returns, unless it has one of `module`'s weights."""
    with seeded(1):  # a registered factory has seed 0, and may itself leave weights untrained
        twin, trained = build(), dict(module.named_parameters())
        for name, value in twin.named_parameters():
            original = trained.get(name)
            if original is None:
                raise no_twin(f"the new network has a weight {name}, and the model has none")
            is_random = value.numel() > 1 and not _shows_no_training(value)
            if value is original or (is_random and value.to(original).equal(original)):
                raise no_twin(f"the new network has the model's own {name}")
        fill_zero_matrices(twin)
    return twin


class _NoteWeights(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.used: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = tensors_in((args, kwargs)).values()
        self.used |= {id(part) for part in given if isinstance(part, nn.Parameter)}
        return func(*args, **(kwargs or {}))


@torch.no_grad()
def stream_change(model: Hooked, *task: Any) -> float:
    """What the median layer changes, as a share of its stream."""
    names = [*model.layer_hooks("resid_pre"), *model.layer_hooks("resid_post")]
    cache, shares = model.run_with_cache(*task, names_filter=names)[1], []
    for layer in model.layers:
        before, after = cache["resid_pre", layer].float(), cache["resid_post", layer].float()
        is_alike = before.shape == after.shape
        shares.append(((after - before).norm() / after.norm()).nan_to_num() if is_alike else 1.0)
    return statistics.median(map(float, shares))


@torch.no_grad()
def require_fair(twin: Hooked, model: Hooked, *task: Any) -> None:
    """A twin runs on its own weights alone, and its layers compute."""
    with _NoteWeights() as weights:
        twin(*task)
    if weights.used - {id(weight) for weight in twin.parameters()}:
        raise MissingPart(
            "This model has no untrained twin: its pass uses weights from outside the module that "
            "it is given. Attach a module that holds them all."
        )
    if model.n_layers and stream_change(twin, *task) < _MIN_CHANGE * stream_change(model, *task):
        raise no_twin("with new weights, its layers write next to nothing")
