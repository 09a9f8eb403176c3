"""Hook points for a PyTorch model that has none."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from workbench.core.arrays import as_finite
from workbench.core.errors import InputError, MissingPart
from workbench.models.attention_taps import AttentionTap
from workbench.models.foreign import Foreign
from workbench.models.hooked import Step
from workbench.models.inputs import as_tensor, widened
from workbench.models.paths import CALL_MARK, Spot, find_layers, layer_spots, spot_at
from workbench.models.sites import PATTERNS, axis_of_heads, layer_hook
from workbench.models.taps import AS_IT_IS, Call, Layout
from workbench.models.tracing import Task, Trace, usual_example
from workbench.models.twins import untrained_copy

Function = Callable[..., Any]


@dataclass(frozen=True)
class _UserFunctions:
    """Held apart, so that a head that is a submodule does not become the model's child too."""

    call: Function | None
    head: Function | None


class Attached(Foreign):
    """A user's module; see `attach`."""

    def __init__(
        self, module: nn.Module, call: Function | None, head: Function | None, n_inputs: int | None
    ) -> None:
        super().__init__(module)
        self.n_inputs = n_inputs
        self._functions = _UserFunctions(call, head)
        self._calls_at: dict[str, list[str]] = {}
        """The hooks of each submodule that runs more than once."""
        self._needs_batch = False

    def _as_argument(self, value: Any) -> Any:
        if isinstance(value, np.ma.MaskedArray):
            value = as_finite(value, "A masked input")
        if not isinstance(value, np.ndarray):
            return value
        return self._a_weight().new_tensor(value)

    def _call(self, *inputs: Any) -> Any:
        call = self._functions.call
        return call(self.module, *inputs) if call else self.module(*inputs)

    def _as_task(self, x: Any, y: Any, x_query: Any) -> list[Tensor]:
        """As analyses give them: batches, with no last axis for a single input."""
        x, y, x_query = self.task_tensors(x, y, x_query)
        return [part.to(self._a_weight()) for part in (x.squeeze(2), y, x_query.squeeze(2))]

    def forward(self, *inputs: Any) -> Any:
        """Call the module in evaluation mode; NumPy inputs become tensors of its type."""
        if not self._needs_batch:
            with self._tapped({}):
                return self._call(*map(self._as_argument, inputs))
        if len(inputs) != 3:
            raise InputError("Call this model as model(x, y, x_query).")
        x, y, x_query = self._as_task(*inputs)
        with self._tapped({"batch": len(y), "n_query": x_query.shape[1], "head": self.n_heads}):
            return self._call(x, y, x_query)

    def _named(self, name: str) -> list[str]:
        """A hook on a submodule that runs several times goes on every call."""
        return self._calls_at.get(name) or super()._named(name)

    def probed_rows(self, name: str, activation: Tensor, n_query: int) -> Tensor:
        """A site outside the layers is read whole."""
        is_of_a_layer = name.startswith("blocks.") and "hook_" in name
        return super().probed_rows(name, activation, n_query) if is_of_a_layer else activation

    def output_readout(self, out: Any) -> Tensor:
        if isinstance(out, Distribution):
            return out.mean
        if not isinstance(out, Tensor):
            raise MissingPart(
                f"This model has no single output: it returns {type(out).__name__}. Give attach a "
                "call= that returns a tensor or a torch distribution."
            )
        return out

    def _by_query(self, values: Tensor) -> Tensor:
        if values.ndim < 2 or values.shape[2:] not in ((), (1,)):
            raise MissingPart(
                f"This model has no predictive mean: it returns {list(values.shape)}. Give attach "
                "a call= that returns [batch, n_query] means, or a torch distribution."
            )
        return widened(values.flatten(1))

    def moments(self, out: Any, y: Any) -> tuple[Tensor, Tensor]:
        """A module that returns only a mean has a standard deviation of NaN."""
        mean = self._by_query(self.output_readout(out))
        if isinstance(out, Distribution):
            return mean, self._by_query(out.stddev)
        return mean, torch.full_like(mean, torch.nan)

    def nll(self, out: Any, y: Any, y_query: Any) -> Tensor:
        if not isinstance(out, Distribution):
            return super().nll(out, y, y_query)
        targets = as_tensor(y_query, "y_query", self.device).to(out.mean)
        return -self._by_query(out.log_prob(targets[..., None] if out.mean.ndim == 3 else targets))

    def run_task(self, x: Tensor, y: Tensor, x_query: Tensor) -> Any:
        return self(*self._as_task(x, y, x_query))

    def _predicted(self, x: Tensor, y: Tensor, x_query: Tensor) -> tuple[Tensor, Tensor]:
        mean, std = super()._predicted(x, y, x_query)
        if mean.shape != x_query.shape[:2]:
            raise MissingPart(
                f"This model has no prediction for each query: for {list(x_query.shape[:2])} "
                f"queries it returns {list(mean.shape)}."
            )
        return mean, std

    def unembed(self, h: Tensor) -> Any:
        head = self._functions.head
        if head is None:
            raise MissingPart("This model has no output head; name it with attach(..., head=).")
        with self._tapped({}):
            return head(self.module, h)

    def steps(self, layer: int) -> Sequence[Step]:
        raise MissingPart(
            "This model has no known parts of its stream, since an attached layer may do anything "
            "to it. Use accumulated_resid: its differences are what each layer changed."
        )

    def untrained_twin(self) -> "Attached":
        """A copy with new weights."""
        module, kept = untrained_copy(self.module)
        if kept:
            raise MissingPart(
                f"This model has no untrained twin: no reset_parameters reaches {kept[0]}, which "
                "may have been trained."
            )
        return self._around(module)

    def _add(self, name: str, spot: Spot, trace: Trace | None) -> None:
        n_calls = trace.n_calls(spot.place) if trace else 0
        if not trace or not n_calls:
            self._tap(name, spot.path, "other", side=spot.side)
            return
        index = spot.call_among(n_calls)
        layout, rows = trace.layout(spot.place, index, is_pattern=name.endswith(PATTERNS))
        if axis_of_heads(name) == 2 and trace.ndim(spot.place, index) == 3:
            layout = self._split_into_heads(layout, name)
        self._needs_batch |= layout != AS_IT_IS
        self._tap(name, spot.path, rows, layout, spot.side, Call(index, n_calls))

    def _split_into_heads(self, layout: Layout, name: str) -> Layout:
        if not self.n_heads:
            raise InputError(f"To split {name} into heads, give attach their number as n_heads.")
        if layout == AS_IT_IS:
            return Layout("batch pos (head d)", "batch pos head d")
        last = layout.ours.split()[-1]
        return Layout(layout.theirs.replace(last, "(head d)"), layout.ours.replace(last, "head d"))

    def add_site(self, name: str, spot: Spot, trace: Trace | None) -> None:
        """If the submodule runs several times, each call is a site, and `name` reads the last."""
        n_calls = trace.n_calls(spot.place) if trace else 1
        calls = [spot] if n_calls < 2 or spot.call is not None else spot.each_call(n_calls)
        for one in calls:
            if str(one) not in self.hook_dict:
                self._add(str(one), one, trace)
        self.aliases[name] = str(calls[-1])
        if len(calls) > 1:
            self.aliases[str(spot)] = str(calls[-1])
            self.aliases |= {f"{name}{CALL_MARK}{one.call}": str(one) for one in calls}
            self._calls_at[name] = self._calls_at[str(spot)] = [str(one) for one in calls]

    def add_layers(self, blocks: list[Spot], trace: Trace) -> None:
        self.n_layers = len(blocks)
        self._needs_batch = True
        for layer, block in enumerate(blocks):
            self._add(layer_hook("resid_pre", layer), block.entering(), trace)
            self._add(layer_hook("resid_post", layer), block, trace)
            n_calls = trace.n_calls(block.place)
            call = Call(block.call_among(n_calls), n_calls)
            layout, rows = trace.layout(block.place, call.index)
            self._tap_h(layer, block.path, rows, layout, call)

    def add_attention(self, blocks: list[Spot], trace: Trace) -> None:
        """A layer's first fused attention is its `attn`, the next `attn2`, and so on."""
        for path in dict.fromkeys(block.path for block in blocks):
            layers = [layer for layer, block in enumerate(blocks) if block.path == path]
            calls = trace.attentions(path)
            heads = []
            for index in range(len(calls)):
                turn, number = divmod(index, len(calls) // len(layers))
                suffix = str(number + 1) if number else ""
                name = f"blocks.{layers[turn]}.attn{suffix}"
                heads.append(self._heads(name, *trace.attention_layout(path, index)))
            if calls:
                self.n_heads = calls[0].q.shape[1]
                self.taps.append(AttentionTap(path, heads))

    def add_layer_site(self, site: str, spots: list[Spot], trace: Trace) -> None:
        if len(spots) != self.n_layers:
            raise InputError(f"Site {site!r} matches {len(spots)} of the {self.n_layers} layers.")
        if layer_hook(site, 0) in self.hook_dict:
            raise InputError(f"The layers already have a site {site!r}; choose another name.")
        for layer, spot in enumerate(spots):
            self._add(layer_hook(site, layer), spot, trace)

    def traced(self, example: Task, spots: list[Spot], blocks: list[Spot]) -> Trace:
        x, y, x_query = (part.to(self._a_weight()) for part in example)
        places = [spot.place for spot in (*spots, *blocks, *(b.entering() for b in blocks))]
        return Trace(self.module, self._call, (x, y, x_query), places, [b.path for b in blocks])


def _example(model: Attached, given: Sequence[Any] | None) -> Task:
    if given is None:
        return usual_example(model.n_inputs or 1)
    if len(given) != 3:
        raise InputError("example must be (x, y, x_query).")
    x, y, x_query = (part[0] for part in model.task_tensors(*given))
    return x.squeeze(1), y, x_query.squeeze(1)


def attach(
    module: nn.Module,
    sites: Iterable[str] | Mapping[str, str] = (),
    call: Function | None = None,
    *,
    layers: str | None = None,
    head: Function | None = None,
    n_heads: int | None = None,
    n_inputs: int | None = None,
    example: Sequence[Any] | None = None,
) -> Attached:
    """Give `module` caches, probes and interventions, without changing it.

    Analyses call `module(x, y, x_query)` on [batch, points] tensors; for another signature, pass
    `call(module, x, y, x_query)`. It returns the mean at each query, or a torch distribution.

    `layers` is the path of the list of blocks, or of one block that runs in a loop; with neither
    it nor `sites`, the largest such list is taken. Each layer gets its stream, and its heads if it
    uses torch's attention. `head(module, h)` turns the last block's output at the queries into
    the model's.

    `sites` are more submodules, by path or by {name: path}. In a path, `*` is a layer's number,
    `#0` the first of several calls, and `:input` what enters the submodule. `n_heads` splits a
    layer's "z" that is named this way.

    Layouts are learnt from a trial run, on `example` if the module needs special sizes.
    """
    if not isinstance(module, nn.Module):
        raise InputError(f"attach takes a torch module, not {type(module).__name__}.")
    listed = [sites] if isinstance(sites, str) else sites
    named = dict(listed) if isinstance(listed, Mapping) else {path: path for path in listed}
    by_layer = {name: layer_spots(module, path) for name, path in named.items() if "*" in path}
    single = {name: spot_at(module, path) for name, path in named.items() if name not in by_layer}
    blocks = find_layers(module, layers) if layers is not None or by_layer or not named else []

    model = Attached(module, call, head, n_inputs)
    model.n_heads = n_heads or 0
    task = _example(model, example)
    spots = [*single.values(), *(spot for group in by_layer.values() for spot in group)]
    try:
        trace = model.traced(task, spots, blocks)
    except Exception as error:  # the user's code may fail in any way
        if blocks or example is not None or any(spot.call is not None for spot in spots):
            raise InputError(
                f"attach could not run the module on a batch of {len(task[1])} context points: "
                f"{type(error).__name__}: {error}. Give it a call= or an example=(x, y, x_query)."
            ) from error
        trace = None  # each site is then taken to run once, batch first, and passes check that

    if trace and blocks:
        blocks = _as_they_ran(blocks, trace)
        model.add_layers(blocks, trace)
        model.add_attention(blocks, trace)
        for site, group in by_layer.items():
            model.add_layer_site(site, _as_they_ran(group, trace), trace)
    for name, spot in single.items():
        model.add_site(name, spot, trace)
    return model


def _as_they_ran(spots: list[Spot], trace: Trace) -> list[Spot]:
    """One for each layer. A block that runs several times is as many layers."""
    for spot in spots:
        if not trace.n_calls(spot.place):
            raise InputError(f"{spot.path} never runs, so it cannot be part of a layer.")
    if any(spot.call is not None for spot in spots):
        return spots
    calls = [call for spot in spots for call in spot.each_call(trace.n_calls(spot.place))]
    return sorted(calls, key=lambda spot: trace.order.index((spot.place, spot.call)))
