"""What `attach` assumes of a module, tried on a few tasks. Each failure names its cause."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from itertools import pairwise
from typing import Any, get_args

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Categorical, Distribution, OneHotCategorical

from workbench.core.errors import InputError, Setting
from workbench.models.foreign import Foreign
from workbench.models.paths import Spot
from workbench.models.taps import Side, tensors_in
from workbench.models.tracing import Place, Task, Trace, recorded_run

_MIN_ROUNDING = 1e-5
"""Relative to an output's size: what another order of summation may change."""
_PATCH_TOLERANCE = 0.01
_DEFAULT_HORIZON = 64
"""Of a forecaster that was not told its own, and returns as many steps as it is asked for."""


ClassDistribution = Bernoulli | Categorical | OneHotCategorical


def _leaves(out: Any) -> list[Tensor]:
    if isinstance(out, ClassDistribution):  # its other attributes appear as they are read
        return [out.logits]
    if isinstance(out, Distribution) or is_dataclass(out):
        return [leaf for part in vars(out).values() for leaf in _leaves(part)]
    return list(tensors_in(out).values())


def numbers(out: Any) -> Tensor:
    """Any kind of output as one vector. A masked logit is −∞ in every run, and counts as 0."""
    parts = [leaf.flatten().float().cpu() for leaf in _leaves(out) if leaf.is_floating_point()]
    return torch.cat([torch.empty(0), *parts]).nan_to_num(torch.nan, 0, 0)


def rounding_of(module: nn.Module, out: Any) -> float:
    tensors = [*module.parameters(), *_leaves(out)]
    steps = [torch.finfo(part.dtype).eps for part in tensors if part.is_floating_point()]
    return max([_MIN_ROUNDING, *steps])


def differ(first: Any, second: Any, tolerance: float) -> bool:
    """By more than `tolerance` times the first's size."""
    first, second = numbers(first), numbers(second)
    return first.shape != second.shape or bool((first - second).norm() > tolerance * first.norm())


@contextmanager
def buffers_unchanged(module: nn.Module) -> Iterator[None]:
    """Refuses a module that learns as it runs, and puts back what it changed."""
    saved = module.state_dict().keys()
    before = {name: value.clone() for name, value in module.named_buffers() if name in saved}
    try:
        yield
    finally:
        now = dict(module.named_buffers())
        alike = [name for name, old in before.items() if now[name].shape == old.shape]
        changed = [name for name in alike if differ(now[name].float(), before[name].float(), 0)]
        for name in changed:
            now[name].data.copy_(before[name])
        if changed:
            raise InputError(
                f"Each pass changes this module's buffer {changed[0]}, even in evaluation mode, so "
                "an analysis would change the module. Update it only `if self.training`."
            )


def _first_difference(
    module: nn.Module, call: Callable[..., Any], tasks: Task, rounding: float
) -> str:
    paths = [path for path, _ in module.named_modules() if path]
    places: list[Place] = [(path, side) for path in paths for side in get_args(Side)]
    one, other = (recorded_run(module, call, tasks, places) for _ in range(2))
    for (path, side), index in one.order:
        this_call = slice(index, index + 1)
        if differ(
            one.tensors[path, side][this_call], other.tensors[path, side][this_call], rounding
        ):
            return f"the {side} of {path}"
    return "the output"


def require_repeatable(module: nn.Module, call: Callable[..., Any], tasks: Task) -> None:
    first, second = (recorded_run(module, call, tasks).out for _ in range(2))
    rounding = rounding_of(module, first)
    if not differ(first, second, rounding):
        return
    raise InputError(
        f"Two equal passes differ, first at {_first_difference(module, call, tasks, rounding)}, "
        "so every effect would be noise. "
        "Is dropout left on in evaluation mode? Use it, and any other random draw, only "
        "`if self.training`."
    )


def _is_batch_first(leaf: Tensor, n_tasks: int) -> bool:
    return leaf.shape[:1] == (n_tasks,) and leaf.shape[1:2] != (n_tasks,)


def require_independent_tasks(module: nn.Module, call: Callable[..., Any], tasks: Task) -> None:
    x, y, x_query = tasks
    first = recorded_run(module, call, tasks).out
    second = recorded_run(module, call, (x, torch.cat([y[:1], y[2:], y[2:].flip(1)]), x_query)).out
    own = [
        [leaf[0] for leaf in _leaves(out) if _is_batch_first(leaf, len(y))]
        for out in (first, second)
    ]
    if differ(own[0], own[1], rounding_of(module, first)):
        raise InputError(
            "This module's output for a task depends on the other tasks in its batch. Does it take "
            "a statistic over the whole batch, or attend along the batch's axis (batch_first)?"
        )


def count_of_blind_means(means: Callable[[Tensor], Tensor], tasks: Task) -> int:
    """How many means a module gives at most, if they are the same wherever the queries lie.

    It is 0 for one that reads the queries' x, and for one that predicts a single level.
    """
    x, _, x_query = tasks
    shifts = torch.linspace(0.4, 1, x_query.numel()).view(x_query.shape).to(x_query)
    count = 0
    with suppress(Exception):  # a module that fails on other queries does read them
        own = means(x_query)
        varies = differ(own, own[:, :1].expand_as(own), _MIN_ROUNDING)
        if varies and own.equal(means(x_query + shifts * (x.max() - x.min()))):
            count = own.shape[1]
            count = means(x_query[:, :1].repeat_interleave(_DEFAULT_HORIZON, dim=1)).shape[1]
    return count


class WholePatches:
    """Each trial task as a base, with the next one as its donor."""

    def __init__(self, model: Foreign, tasks: Task, donor_y: Tensor) -> None:
        self.model, self.tasks = model, tasks
        self.entering, self.leaving = map(model.layer_hooks, ("resid_pre", "resid_post"))
        self.base, self.own = self._run(tasks[1], {})
        self.donor, self.donated = self._run(donor_y, {})
        self.reached = self.patched(self.leaving[-1])
        """The most that a patch can do: the output with the donor's last stream."""
        self.rounding = rounding_of(model.module, self.base)
        self.tolerance = max(_PATCH_TOLERANCE, 8 * self.rounding)

    def _run(self, y: Tensor, patches: dict[str, Tensor]) -> tuple[Any, dict[str, Tensor]]:
        """Every stream is hooked in every run, so that torch takes the same kernels in all."""
        streams = {}

        def visit(activation: Tensor, hook: Any) -> Tensor:
            streams[hook.name] = activation.clone()
            return patches.get(hook.name, activation)

        with self.model.hooks([(name, visit) for name in self.entering + self.leaving]):
            return self.model(self.tasks[0], y, self.tasks[2]), streams

    def patched(self, hook: str) -> Any:
        return self._run(self.tasks[1], {hook: self.donated[hook]})[0]

    def reaches(self, out: Any) -> bool:
        reached = numbers(self.reached)
        way = (reached - numbers(self.base)).norm()
        return bool((numbers(out) - reached).norm() <= self.tolerance * way)

    def is_rescaled_donor(self) -> bool:
        """Whether the last stream gives the donor's output, up to each task's level and scale."""
        if not isinstance(self.donor, Tensor | Distribution):
            return False
        reached, donor = map(self.model.output_readout, (self.reached, self.donor))
        is_curve = reached.ndim > 1 and reached[0].numel() > 2  # two points always fit
        if not (is_curve and differ(self.base, self.reached, 0)):
            return False
        curves = torch.stack([reached, donor]).flatten(2).float()
        first, second = nn.functional.normalize(curves - curves.mean(2, keepdim=True), dim=2)
        return not differ(first, second, 10 * self.rounding)

    def returns_only_a_branch(self) -> bool:
        for (pre, post), (following, _) in pairwise(zip(self.entering, self.leaving, strict=True)):
            given, returned = self.own[pre], self.own[post]
            if given.shape == returned.shape:
                return not differ(self.own[following], given + returned, self.tolerance)
        return False

    def require_context_first(self) -> None:
        """Before the first layer, y reaches the context's rows only."""
        first, n_query = self.entering[0], self.tasks[2].shape[1]
        if self.model.rows(first) != "points":
            return
        is_moved = (self.donated[first] != self.own[first]).transpose(0, 1).flatten(1).any(1)
        if is_moved[n_query:].all() and not is_moved[:n_query].any():
            raise InputError(
                "This module's stream holds the queries before the context, and the workbench "
                "reads them last. Put the context first, or name sites instead of layers."
            )


def _not_whole(hook: str, patches: WholePatches, passes_several: bool) -> InputError:
    if passes_several:
        cause = "more than one tensor passes between the blocks, as in (branch, stream)"
    elif patches.returns_only_a_branch():
        cause = "each block returns only what it adds to the stream, as in h = h + block(h)"
    else:
        cause = "y also reaches the output another way, as by a skip connection or a second input"
    return InputError(
        f"Patching the whole of {hook} does not give the donor's output: {cause}. Let each block "
        "take and return the whole stream, or name sites instead of layers. If part of y is meant "
        "to bypass the stream, say so with ",
        Setting("bypass", True),
    )


@torch.no_grad()
def check_streams(
    model: Foreign, tasks: Task, blocks: Sequence[Spot], trace: Trace, bypass: bool
) -> bool:
    """Patching a whole stream must give the donor's output, or that in the base's units.

    Returns whether it is the latter: whether the module scales y outside its layers.
    """
    y = tasks[1]
    patches = WholePatches(model, tasks, y.roll(1, 0))
    if numbers(patches.base).isnan().any():
        raise InputError(
            "This module returns NaN on random tasks. Give attach one of its own as ",
            Setting("example"),
        )
    patches.require_context_first()
    passes_several = trace.passes_several(blocks)
    scales_y = False
    if not patches.reaches(patches.donor):
        # With its inner values in another order, y keeps its level and scale, however defined.
        reordered = WholePatches(
            model, tasks, torch.cat([y[:, :1], y[:, 1:-1].flip(1), y[:, -1:]], 1)
        )
        scales_y = patches.is_rescaled_donor() or reordered.reaches(reordered.donor)
        if not (scales_y or bypass):
            raise _not_whole(patches.leaving[-1], patches, passes_several)
    for hook in [] if bypass else patches.entering + patches.leaving[:-1]:
        # A stream without the context's rows has to read y from elsewhere, by cross attention.
        rows = model.rows(hook)
        reads_context = rows == "queries" or (rows == "other" and trace.takes_y_twice(blocks[-1]))
        if (passes_several or not reads_context) and not patches.reaches(patches.patched(hook)):
            raise _not_whole(hook, patches, passes_several)
    return scales_y


@torch.no_grad()
def head_fault(model: Foreign, tasks: Task) -> str:
    """The lenses read each layer through the head, so on the last it must give the output."""
    out, cache = model.run_with_cache(*tasks, names_filter="h")
    try:
        theirs, ours = map(model.output_readout, (out, model.unembed(cache["h"])))
    except Exception:  # a lens will meet the same error, and show it
        return ""
    tolerance = _PATCH_TOLERANCE + rounding_of(model, out)
    if theirs.numel() != ours.numel() or not differ(theirs, ours, tolerance):
        return ""
    cause = "y is scaled outside it" if model.scales_y else "it may lack a final norm"
    return (
        "This model has no output head for an earlier layer. On the last, the one that attach was "
        f"given does not return the model's output: {cause}."
    )
