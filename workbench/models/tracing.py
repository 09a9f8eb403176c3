"""Learning a module's layouts by running it on two tasks, and then on those and a third."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn

from probes.seeding import seeded
from workbench.models.attention_taps import AttentionCall, CatchAttention
from workbench.models.foreign import evaluating
from workbench.models.sites import RowKind
from workbench.models.taps import AS_IT_IS, Layout, Side, intercept

Place = tuple[str, Side]
Task = tuple[Tensor, Tensor, Tensor]
"""x, y and x_query of one task."""
_FEW, _MORE = 2, 3
"""The tasks in the two trial runs."""
_N_CONTEXT, _N_QUERY = 29, 14  # neither these nor their sum is a likely width


def usual_example(n_inputs: int) -> Task:
    generator = torch.Generator().manual_seed(0)
    x = 2 * torch.rand(_N_CONTEXT + _N_QUERY, n_inputs, generator=generator).squeeze(1) - 1
    return x[:_N_CONTEXT], torch.randn(_N_CONTEXT, generator=generator), x[_N_CONTEXT:]


@dataclass
class _Run:
    tensors: dict[Place, list[Tensor]] = field(default_factory=dict)
    attentions: dict[str, list[AttentionCall]] = field(default_factory=dict)
    order: list[tuple[Place, int | None]] = field(default_factory=list)

    def record(self, place: Place, tensor: Tensor) -> Tensor:
        self.order.append((place, len(self.tensors[place])))
        self.tensors[place].append(tensor.clone())
        return tensor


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
    gaps = [(few.double() - other.double()).abs().nansum() for other in (head, interleaved)]
    return axis, "(batch fold)" if gaps[0] <= gaps[1] else "(fold batch)"


class Trace:
    """The tensors at `places`, and the fused attentions inside `scopes`, call by call."""

    def __init__(
        self,
        module: nn.Module,
        call: Callable[..., object],
        example: Task,
        places: Sequence[Place],
        scopes: Sequence[str],
    ) -> None:
        x, y, x_query = example
        self._n_context, self._n_query = len(y), len(x_query)
        self._few, self._more = _Run(), _Run()
        for run, batch in ((self._few, _FEW), (self._more, _MORE)):
            run.tensors = {place: [] for place in places}
            run.attentions = {path: [] for path in scopes}
            values = torch.stack([y.roll(task) for task in range(batch)])
            with ExitStack() as undo, evaluating(module), torch.no_grad(), seeded(0):
                for path, side in run.tensors:
                    record = partial(run.record, (path, side))
                    intercept(module.get_submodule(path), side, record, path, undo)
                for path, calls in run.attentions.items():
                    CatchAttention(calls.append).during(module.get_submodule(path), undo)
                call(torch.stack([x] * batch), values, torch.stack([x_query] * batch))

    @property
    def order(self) -> list[tuple[Place, int | None]]:
        """Each place and the number of its call, as they ran."""
        return self._few.order

    def ndim(self, place: Place, call: int) -> int:
        return self._few.tensors[place][call].ndim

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
        few, more = (run.tensors[place][call] for run in (self._few, self._more))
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
