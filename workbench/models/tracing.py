"""Learning a module's layouts and streams by running it on a few tasks."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from workbench.core.errors import InputError
from workbench.models.attention_taps import AttentionCall, CatchAttention
from workbench.models.foreign import evaluating
from workbench.models.paths import Spot
from workbench.models.points import lock_of
from workbench.models.sites import RowKind
from workbench.models.taps import (
    AS_IT_IS,
    Address,
    Layout,
    Side,
    reroute_direct_calls,
    tensors_in,
    watch,
)

Place = tuple[str, Side]
Task = tuple[Tensor, Tensor, Tensor]
"""x, y and x_query."""
Tensors = dict[Address, Tensor]
_FEW, _MORE = 2, 3
"""The tasks in the two trial runs."""
_N_CONTEXT, _N_QUERY = 29, 17  # neither these nor their sum is a likely width or horizon
_SHRINKAGES = (1.0, 0.6, 0.3)
"""Of each trial task's y, towards its largest value."""


def default_example(n_inputs: int, horizon: int | None) -> Task:
    """One task that most models take: y is positive, and a single input goes on in even steps."""
    # With fewer queries than the horizon, rows that follow their number are told from fixed ones.
    n_query = min(_N_QUERY, max(horizon - 1, 1)) if horizon else _N_QUERY
    generator = torch.Generator().manual_seed(0)
    y = 0.1 + 3 * torch.rand(_N_CONTEXT, generator=generator)
    if n_inputs == 1:
        x = torch.linspace(-1, 1, _N_CONTEXT + n_query)
    else:
        x = 2 * torch.rand(_N_CONTEXT + n_query, n_inputs, generator=generator) - 1
    return x[:_N_CONTEXT], y, x[_N_CONTEXT:]


def trial_tasks(x: Tensor, y: Tensor, x_query: Tensor) -> Task:
    """A batch from one task. Its y differ in order, level and scale, and stay within its range."""
    values = [y.roll(task).lerp(y.max(), 1 - kept) for task, kept in enumerate(_SHRINKAGES)]
    return torch.stack([x] * _MORE), torch.stack(values), torch.stack([x_query] * _MORE)


def trial_labels(labels: Tensor, n_classes: int) -> Tensor:
    """In place of `trial_tasks`' y, for a classifier. Every row's class differs between two."""
    return torch.stack([labels, (labels + 1) % n_classes, labels.roll(1)])


@dataclass
class Run:
    """What one pass returned, and what it held at each place, call by call."""

    tensors: dict[Place, list[Tensors]]
    attentions: dict[str, list[AttentionCall]]
    order: list[tuple[Place, int]] = field(default_factory=list)
    out: Any = None

    def record(self, place: Place, value: Any) -> None:
        self.order.append((place, len(self.tensors[place])))
        self.tensors[place].append({at: part.clone() for at, part in tensors_in(value).items()})


@torch.no_grad()
def recorded_run(
    module: nn.Module,
    call: Callable[..., Any],
    tasks: Sequence[Tensor],
    places: Sequence[Place] = (),
    scopes: Sequence[str] = (),
) -> Run:
    """With the tensors at `places`, and the fused attentions inside `scopes`."""
    run = Run({place: [] for place in places}, {path: [] for path in scopes})
    with lock_of(module), ExitStack() as undo, evaluating(module):
        for path in {path for path, _ in places}:
            reroute_direct_calls(module.get_submodule(path), undo)
        for path, side in run.tensors:
            watch(module.get_submodule(path), side, partial(run.record, (path, side)), undo)
        for path, calls in run.attentions.items():
            CatchAttention(calls.append).during(module.get_submodule(path), undo)
        run.out = call(*(part.clone() for part in tasks))  # it may change its inputs in place
    return run


def _is_among(tensor: Tensor, others: Tensors) -> bool:
    return any(other.dtype == tensor.dtype and other.equal(tensor) for other in others.values())


def _is_shaped_like(tensor: Tensor, others: Tensors) -> bool:
    return any(other.shape == tensor.shape for other in others.values())


def _batch_axis(few: Tensor, more: Tensor) -> tuple[int, str] | None:
    """The axis that grows with the batch, and its einops pattern."""
    grown = [axis for axis in range(few.ndim) if few.shape[axis] != more.shape[axis]]
    if len(grown) != 1 or few.shape[grown[0]] * _MORE != more.shape[grown[0]] * _FEW:
        return None
    (axis,) = grown
    length = few.shape[axis]
    if length == _FEW:
        return axis, "batch"
    # With the batch outermost, the first two tasks come first whether or not a third follows.
    head = more.narrow(axis, 0, length)
    interleaved = more.unflatten(axis, (-1, _MORE)).narrow(axis + 1, 0, _FEW).reshape(few.shape)
    gaps = [
        (few.cpu().double() - other.cpu().double()).abs().nansum() for other in (head, interleaved)
    ]
    return axis, "(batch fold)" if gaps[0] <= gaps[1] else "(fold batch)"


class Trace:
    """Runs on two of the trial tasks, on all three, and on the two with their y exchanged."""

    def __init__(
        self,
        module: nn.Module,
        call: Callable[..., Any],
        tasks: Task,
        places: Sequence[Place],
        scopes: Sequence[str],
    ) -> None:
        x, y, x_query = (part[:_FEW] for part in tasks)
        self._n_context, self._n_query = y.shape[1], x_query.shape[1]
        self._few = recorded_run(module, call, (x, y, x_query), places, scopes)
        self._more = recorded_run(module, call, tasks, places, scopes)
        self._exchanged = recorded_run(module, call, (x, y.flip(0), x_query), places)
        self._streams: dict[tuple[Place, int], Address] = {}

    def _at(self, spot: Spot) -> Tensors:
        calls = self._few.tensors[spot.place]
        return calls[spot.call_among(len(calls))]

    def _carriers(self, spot: Spot) -> Tensors:
        """The tensors there that depend on y."""
        other = self._exchanged.tensors[spot.place][spot.call or 0]
        return {
            address: tensor
            for address, tensor in self._at(spot).items()
            if tensor.is_floating_point() and not _is_among(tensor, {(): other[address]})
        }

    def _computed_by(self, block: Spot) -> Tensors:
        """Its outputs, without those that it only hands on."""
        given = self._at(block.entering())
        return {at: part for at, part in self._at(block).items() if not _is_among(part, given)}

    def find_streams(self, blocks: Sequence[Spot]) -> None:
        """Choose each block's stream among what it takes and returns. A tie goes to the first."""
        taken = [self._at(block.entering()) for block in blocks]
        for layer, block in enumerate(blocks):
            if not (taken[layer] and self._at(block)):
                raise InputError(f"{block.path} takes or returns no tensor, so it has no stream.")
            leaving = self._stream_leaving(blocks, layer)
            self._streams[block.place, block.call or 0] = leaving
            entering = self._stream_entering(blocks, layer, self._at(block)[leaving])
            self._streams[block.entering().place, block.call or 0] = entering

    def _stream_leaving(self, blocks: Sequence[Spot], layer: int) -> Address:
        block, before = blocks[layer], blocks[layer - 1]
        returned, computed = self._at(block), self._computed_by(block)
        taken_next = self._at(blocks[layer + 1].entering()) if block != blocks[-1] else {}

        def likelihood(address: Address) -> tuple[bool, ...]:
            return (
                address in computed,
                _is_among(returned[address], taken_next),
                address == self._streams.get((before.place, before.call or 0)),
                _is_shaped_like(returned[address], self._at(block.entering())),
            )

        return max(returned, key=likelihood)

    def _stream_entering(self, blocks: Sequence[Spot], layer: int, leaving: Tensor) -> Address:
        spot = blocks[layer].entering()
        taken, carriers = self._at(spot), self._carriers(spot)
        computed_before = self._computed_by(blocks[layer - 1]) if layer else {}
        taken_elsewhere = self._at(blocks[layer - 1].entering()) if len(blocks) > 1 else {}

        def likelihood(address: Address) -> tuple[bool, ...]:
            tensor = taken[address]
            return (
                _is_among(tensor, computed_before),
                tensor.shape == leaving.shape,
                not _is_among(tensor, taken_elsewhere),
                address in carriers,
            )

        return max(taken, key=likelihood)

    def passes_several(self, blocks: Sequence[Spot]) -> bool:
        """Whether a block computes more than one tensor that carries y into the next."""
        for block, following in pairwise(blocks):
            computed, taken = self._computed_by(block), self._carriers(following.entering())
            if sum(_is_among(tensor, computed) for tensor in taken.values()) > 1:
                return True
        return False

    def takes_y_twice(self, block: Spot) -> bool:
        return len(self._carriers(block.entering())) > 1

    def address(self, place: Place, call: int) -> Address:
        """Of the tensor that a site there shows: a block's stream, or else the first."""
        tensors = self._few.tensors[place][call]
        if not tensors:
            raise InputError(f"The {place[1]} of site {place[0]!r} holds no tensor.")
        return self._streams.get((place, call), next(iter(tensors)))

    @property
    def order(self) -> list[tuple[Place, int]]:
        """Each place and the number of its call, as they ran."""
        return self._few.order

    def ndim(self, place: Place, call: int) -> int:
        return self._few.tensors[place][call][self.address(place, call)].ndim

    def n_calls(self, place: Place) -> int:
        return len(self._few.tensors[place])

    def attentions(self, path: str) -> list[AttentionCall]:
        return self._few.attentions[path]

    def rows_of(self, length: int) -> RowKind:
        known: dict[int, RowKind] = {
            self._n_context: "context",
            self._n_query: "queries",
            self._n_context + self._n_query: "points",
        }
        return known.get(length, "other")

    def _rows_among(self, lengths: Sequence[int], is_pattern: bool) -> RowKind:
        """From the lengths of the axes after the batch's. One axis alone is a width."""
        if len(lengths) < 2:
            return "other"
        return self.rows_of(lengths[-2] if is_pattern else lengths[0])

    def layout(self, place: Place, call: int, is_pattern: bool = False) -> tuple[Layout, RowKind]:
        """Batch first. Where that moves an axis, the one that has the points comes second."""
        address = self.address(place, call)
        few, more = (run.tensors[place][call][address] for run in (self._few, self._more))
        axis, pattern = _batch_axis(few, more) or (0, "batch")
        if (axis, pattern) == (0, "batch"):
            return AS_IT_IS, self._rows_among(few.shape[1:], is_pattern)
        lengths = {f"axis{index}": length for index, length in enumerate(few.shape)}
        theirs = list(lengths)
        folded = lengths.pop(theirs[axis])
        theirs[axis] = pattern
        if pattern != "batch":
            lengths = {"fold": folded // _FEW} | lengths
        ours = list(lengths)
        if not is_pattern:
            ours[:-1] = sorted(ours[:-1], key=lambda name: self.rows_of(lengths[name]) == "other")
        rows = self._rows_among([lengths[name] for name in ours], is_pattern)
        return Layout(" ".join(theirs), " ".join(["batch", *ours])), rows

    def attention_layout(self, path: str, call: int) -> tuple[RowKind, RowKind, str, str]:
        """The rows of its queries and of its keys, and `fold` and `along` as `Heads` has them."""
        few, more = (run.attentions[path][call] for run in (self._few, self._more))
        _, fold = _batch_axis(few.v, more.v) or (0, "batch")
        rows, folded_rows = self.rows_of(few.q.shape[2]), self.rows_of(len(few.q) // _FEW)
        if fold != "batch" and rows == "other" and folded_rows != "other":
            return folded_rows, folded_rows, fold.replace("fold", "pos"), "cell"
        return rows, self.rows_of(few.k.shape[2]), fold.replace("fold", "cell"), "pos"
