"""Hook points for a PyTorch model that has none."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Distribution

from probes.seeding import seeded
from workbench.core.arrays import as_finite
from workbench.core.errors import InputError, MissingPart, Setting
from workbench.models.adapters.members import Member
from workbench.models.assumptions import (
    ClassDistribution,
    buffers_unchanged,
    check_streams,
    count_of_blind_means,
    head_fault,
    require_independent_tasks,
    require_repeatable,
)
from workbench.models.attention_taps import AttentionTap
from workbench.models.foreign import Foreign, even_step, steps_ahead
from workbench.models.gradients import KeepGraph, NoteObstacles, frozen, gradient_faults
from workbench.models.hooked import Step
from workbench.models.inputs import as_labels, as_tensor, widened
from workbench.models.paths import CALL_MARK, Spot, find_layers, layer_spots, spot_at
from workbench.models.points import has_backward_hooks, is_hooked
from workbench.models.sites import PATTERNS, axis_of_heads, layer_hook
from workbench.models.taps import AS_IT_IS, Call, Layout, Sizes, reroute_direct_calls, tensors_in
from workbench.models.tracing import (
    Task,
    Trace,
    default_example,
    recorded_run,
    trial_labels,
    trial_tasks,
)
from workbench.models.twins import built_anew, require_fair, untrained_copy

Function = Callable[..., Any]


@dataclass(frozen=True)
class _UserFunctions:
    """Held apart, so that a head that is a submodule does not become the model's child too."""

    call: Function | None
    head: Function | None
    untrained: Callable[[], nn.Module] | None


def _logits_in(out: Any) -> Tensor:
    """[batch, n_query, class]. A single logit is that of class 1 against class 0."""
    logits = out.logits if isinstance(out, ClassDistribution) else out
    if not isinstance(logits, Tensor) or not logits.is_floating_point():
        raise MissingPart(
            "This model has no logits. Return them, or a Categorical, by ", Setting("call")
        )
    logits = torch.atleast_3d(logits)
    if logits.shape[-1] == 1:
        return torch.cat([torch.zeros_like(logits), logits], dim=-1)
    if isinstance(out, Bernoulli):
        raise MissingPart(
            "This model has no one class for each query: it gives several Bernoullis."
        )
    return logits


def _first_classes(out: Any, n_classes: int) -> Any:
    """A classifier's output, without the classes that the task does not have."""
    logits = _logits_in(out)
    if logits.shape[-1] <= n_classes:
        return out
    kept = logits[..., :n_classes]
    return kept if isinstance(out, Tensor) else type(out)(logits=kept)


class Attached(Foreign):
    """A user's module; see `attach`."""

    def __init__(self, module: nn.Module, functions: _UserFunctions, n_inputs: int | None) -> None:
        super().__init__(module)
        self.n_inputs = n_inputs
        self._functions = functions
        self._trial: Task | None = None
        """The tasks that it was checked on."""
        self._ignores_queries = False
        self._obstructs_gradients = False
        self._faults: dict[str, str] = {}
        """Why it has no right "gradients", "gradients of y" or "head", if it has none."""
        self._calls_at: dict[str, list[str]] = {}
        """The hooks of each submodule that runs more than once."""
        self._needs_batch = False
        self._label_type: torch.dtype | None = None
        """That of a classifier's y, if it is not the weights'."""

    def _as_argument(self, value: Any) -> Any:
        if isinstance(value, np.ma.MaskedArray):
            value = as_finite(value, "A masked input")
        if not isinstance(value, np.ndarray):
            return value
        return self._a_weight().new_tensor(value)

    def _call(self, *inputs: Any) -> Any:
        if self._label_type:
            inputs = inputs[0], inputs[1].to(self._label_type), inputs[2]
        call = self._functions.call
        return call(self.module, *inputs) if call else self.module(*inputs)

    def forward(self, *inputs: Any, n_classes: int = 0) -> Any:
        """Call the module in evaluation mode; NumPy inputs become tensors of its type."""
        self._require_room_for(n_classes)
        n_classes = n_classes or self.max_classes
        if not self._needs_batch:
            return self._run([self._as_argument(value) for value in inputs], {})
        if len(inputs) != 3:
            raise InputError("Call this model as model(x, y, x_query).")
        x, y, x_query = self.task_tensors(*inputs)
        if self.is_forecaster:
            x_query = self._next_steps(x, x_query)
        if n_classes:
            y = as_labels(y, n_classes)
        # As analyses give them: batches, with no last axis for a single input.
        task = [part.to(self._a_weight()) for part in (x.squeeze(2), y, x_query.squeeze(2))]
        n_query = x_query.shape[1]
        out = self._run(task, {"batch": len(y), "n_query": n_query, "head": self.n_heads})
        if n_classes:
            return _first_classes(out, n_classes)
        is_whole_horizon = isinstance(out, Tensor) and out.shape[1:2] == (self.horizon,)
        return out[:, :n_query] if self.is_forecaster and is_whole_horizon else out

    def _run(self, inputs: Sequence[Any], sizes: Sizes) -> Any:
        with self._tapped(sizes), ExitStack() as undo:
            for path in {tap.path for tap in self.taps if is_hooked(*tap.points)}:
                reroute_direct_calls(self.module.get_submodule(path), undo)
            if torch.is_grad_enabled():
                self._prepare_for_gradients(inputs, undo)
            return self._call(*inputs)

    def _prepare_for_gradients(self, inputs: Sequence[Any], undo: ExitStack) -> None:
        has_backward = any(map(has_backward_hooks, self.points))
        is_of_inputs = any(part.requires_grad for part in tensors_in(inputs).values())
        if has_backward:
            self._require("gradients")
        if is_of_inputs:
            self._require("gradients of y")
        must_keep_graph = self._obstructs_gradients and (is_of_inputs or is_hooked(*self.points))
        if has_backward or must_keep_graph:
            undo.enter_context(frozen(self.module))
        if must_keep_graph:
            undo.enter_context(KeepGraph(self._faults.get("gradients", "")))

    def _require(self, part: str) -> None:
        if fault := self._faults.get(part):
            raise MissingPart(fault)

    def _next_steps(self, x: Tensor, x_query: Tensor) -> Tensor:
        """A forecaster's queries. Analyses give the context itself, and get the next steps."""
        if x.equal(x_query):
            return self._first_steps(x, min(x.shape[1], self.horizon))
        steps = steps_ahead(x[..., 0], x_query[..., 0], self.horizon)
        if (steps != torch.arange(steps.shape[1]).to(steps)).any():
            raise MissingPart(
                "This model has no pass for those x alone. Give it the first of "
                "model.forecast_points(x), in order, or use predict."
            )
        return x_query

    def _first_steps(self, x: Tensor, count: int) -> Tensor:
        ahead = even_step(x[..., 0]) * torch.arange(1, count + 1).to(x)
        return x[:, -1:] + ahead[..., None]

    def in_units_of(self, base: Any, out: Any, x: Any, y: Any, x_query: Any) -> Any:
        if not self.scales_y:
            return out
        reached = self._with_last_stream_of(y, base, x, x_query)
        return reached if self.regresses else _first_classes(reached, self.logits(out).shape[-1])

    def _named(self, name: str) -> list[str]:
        """A hook on a submodule that runs several times goes on every call."""
        return self._calls_at.get(name) or super()._named(name)

    def _n_rows(self, n_query: int) -> int:
        """Given its context as the queries, a forecaster still stops at its horizon."""
        return min(n_query, self.horizon) if self.is_forecaster else n_query

    def query_rows(self, name: str, activation: Tensor, n_query: int) -> Tensor:
        return super().query_rows(name, activation, self._n_rows(n_query))

    def context_rows(self, name: str, activation: Tensor, n_context: int, n_query: int) -> Tensor:
        return super().context_rows(name, activation, n_context, self._n_rows(n_query))

    def probed_rows(self, name: str, activation: Tensor, n_query: int) -> Tensor:
        """A site outside the layers is read whole."""
        is_of_a_layer = name.startswith("blocks.") and "hook_" in name
        if not is_of_a_layer or self.rows(name) == "context":
            return activation
        return super().probed_rows(name, activation, self._n_rows(n_query))

    def class_logits(self, out: Any) -> Tensor | None:
        return _logits_in(out) if self.classifies or isinstance(out, ClassDistribution) else None

    def output_readout(self, out: Any) -> Tensor:
        if (logits := self.class_logits(out)) is not None:
            return logits.softmax(-1)
        if isinstance(out, Distribution):
            if out.mean.isnan().any():
                raise MissingPart(f"This model has no mean: its {type(out).__name__}'s is NaN.")
            return out.mean
        if not isinstance(out, Tensor):
            raise MissingPart(
                f"This model has no single output: it returns {type(out).__name__}. Give attach a "
                "function that returns a tensor or a torch distribution, as ",
                Setting("call"),
            )
        return out

    def _by_query(self, values: Tensor) -> Tensor:
        if values.ndim < 2 or values.shape[2:] not in ((), (1,)):
            raise MissingPart(
                f"This model has no predictive mean: it returns {list(values.shape)}. Give attach "
                "a function that returns [batch, n_query] means or a torch distribution, as ",
                Setting("call"),
                ". If those are the logits of classes, give it ",
                Setting("n_classes"),
            )
        return widened(values.flatten(1))

    def moments(self, out: Any, y: Any) -> tuple[Tensor, Tensor]:
        """A module that returns only a mean has a standard deviation of NaN."""
        if self.class_logits(out) is not None:
            raise MissingPart("A prediction of classes has no mean.")
        mean = self._by_query(self.output_readout(out))
        if isinstance(out, Distribution):
            return mean, self._by_query(out.stddev)
        return mean, torch.full_like(mean, torch.nan)

    def nll(self, out: Any, y: Any, y_query: Any) -> Tensor:
        if self.class_logits(out) is not None:
            return self.log_loss(out, y_query)
        if not isinstance(out, Distribution):
            return super().nll(out, y, y_query)
        targets = as_tensor(y_query, "y_query", self.device).to(out.mean)
        if targets.shape[-1] != self._by_query(out.mean).shape[1]:
            raise MissingPart(
                f"This model has no density at each query: for {targets.shape[-1]} queries it "
                f"returns {list(out.mean.shape)}."
            )
        return -self._by_query(out.log_prob(targets[..., None] if out.mean.ndim == 3 else targets))

    def run_task(self, x: Tensor, y: Tensor, x_query: Tensor) -> Any:
        task = x.squeeze(2), y, x_query.squeeze(2)
        inputs = task if self._needs_batch else [part.to(self._a_weight()) for part in task]
        return self(*inputs, **self.told(()))

    def _predicted(self, x: Tensor, y: Tensor, x_query: Tensor) -> tuple[Tensor, Tensor]:
        if self.is_forecaster:
            return self._forecast(x, y, x_query)
        mean, std = super()._predicted(x, y, x_query)
        if self._ignores_queries and not x.equal(x_query):
            raise MissingPart(
                "This model has no prediction for each query: it never reads their x."
            )
        if mean.shape != x_query.shape[:2]:
            raise MissingPart(
                f"This model has no prediction for each query: for {list(x_query.shape[:2])} "
                f"queries it returns {list(mean.shape)}."
            )
        return mean, std

    def _forecast(self, x: Tensor, y: Tensor, x_query: Tensor) -> tuple[Tensor, Tensor]:
        if x.equal(x_query):
            self.require_interpolation("predict at the context's own x")
        x, order = x.sort(dim=1)
        steps = steps_ahead(x[..., 0], x_query[..., 0], self.horizon)
        count = int(steps.max()) + 1
        mean, std = super()._predicted(x, y.gather(1, order[..., 0]), self._first_steps(x, count))
        if mean.shape[1] < count:
            raise MissingPart(f"This model has no forecast beyond {mean.shape[1]} steps.")
        return mean.gather(1, steps), std.gather(1, steps)

    def unembed(self, h: Tensor) -> Any:
        head = self._functions.head
        if head is None:
            raise MissingPart("This model has no output head; give attach one as ", Setting("head"))
        self._require("head")
        with self._tapped({}):
            return head(self.module, h)

    def output_from(self, h: Tensor, x: Any, y: Any, x_query: Any, n_classes: int = 0) -> Any:
        out = self.unembed(h)
        return out if self.regresses else _first_classes(out, n_classes or self.max_classes)

    def steps(self, layer: int) -> Sequence[Step]:
        raise MissingPart(
            "This model has no known parts of its stream, since an attached layer may do anything "
            "to it. Use accumulated_resid: its differences are what each layer changed."
        )

    def untrained_twin(self) -> "Attached":
        """A copy with new weights."""
        build = self._functions.untrained
        module = built_anew(build, self.module) if build else untrained_copy(self.module)
        twin = self._around(module.to(self._a_weight()) if build else module)
        if self._trial:
            require_fair(twin, self, *self._trial)
        return twin

    def _add(self, name: str, spot: Spot, trace: Trace | None) -> None:
        n_calls = trace.n_calls(spot.place) if trace else 0
        if not trace or not n_calls:
            self._tap(name, spot.path, "other", side=spot.side)
            return
        index = spot.call_among(n_calls)
        call = Call(index, n_calls, trace.address(spot.place, index))
        layout, rows = trace.layout(spot.place, index, is_pattern=name.endswith(PATTERNS))
        if axis_of_heads(name) == 2 and trace.ndim(spot.place, index) == 3:
            layout = self._split_into_heads(layout, name)
        self._needs_batch |= layout != AS_IT_IS
        self._tap(name, spot.path, rows, layout, spot.side, call)

    def _split_into_heads(self, layout: Layout, name: str) -> Layout:
        if not self.n_heads:
            raise InputError(f"To split {name} into heads, give attach ", Setting("n_heads"))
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
        trace.find_streams(blocks)
        for layer, block in enumerate(blocks):
            self._add(layer_hook("resid_pre", layer), block.entering(), trace)
            self._add(layer_hook("resid_post", layer), block, trace)
            n_calls = trace.n_calls(block.place)
            index = block.call_among(n_calls)
            call = Call(index, n_calls, trace.address(block.place, index))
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

    def set_horizon(self, horizon: int) -> None:
        self.horizon, self.n_inputs = horizon, 1
        self.is_forecaster = self._needs_batch = True

    def find_classes(self, x: Tensor, x_query: Tensor, labels: Tensor, n_classes: int) -> None:
        """A classifier is known by its distribution, or is said to be one by `n_classes`."""
        out = None
        for kind in (torch.long, labels.dtype):  # the last that works is kept
            with suppress(Exception):  # the user's code may fail in any way
                out = recorded_run(self.module, self._call, (x, labels.to(kind), x_query)).out
                label_type = kind
        if not (n_classes or isinstance(out, ClassDistribution)):
            return
        if self.is_forecaster:
            raise InputError("A classifier has no ", Setting("horizon"), ".")
        self.regresses, self._needs_batch, self.max_classes = False, True, n_classes
        if out is None:
            return  # the trace says why it does not run
        logits, n_query = _logits_in(out), x_query.shape[1]
        self.max_classes = n_classes or logits.shape[-1]
        self._label_type = torch.long if label_type == torch.long else None
        if logits.shape[:-1] != (len(x), n_query) or logits.shape[-1] < self.max_classes:
            raise InputError(
                f"For {len(x)} tasks of {n_query} queries, this module's logits are "
                f"{list(logits.shape)}. Return [batch, n_query, {self.max_classes}] by ",
                Setting("call"),
            )
        if isinstance(out, Tensor) and out.ndim == 3 and _are_probabilities(out):
            raise InputError(
                "This module returns probabilities, not logits. Return Categorical(probs=...) by ",
                Setting("call"),
            )

    def check_passes(self, tasks: Task) -> None:
        require_repeatable(self.module, self._call, tasks)
        require_independent_tasks(self.module, self._call, tasks)

    def find_horizon(self, tasks: Task) -> None:
        """Means that vary, but not with the queries' x, can only be those of the next steps."""
        x, y, _ = tasks

        def means(x_query: Tensor) -> Tensor:
            return self.moments(recorded_run(self.module, self._call, (x, y, x_query)).out, y)[0]

        count = count_of_blind_means(means, tasks)
        self._ignores_queries = count > 0
        if self._ignores_queries and x.ndim == 2 and count != y.shape[1]:  # else, the context's
            self.set_horizon(count)

    def check_hooks(self, tasks: Task, blocks: list[Spot], trace: Trace, bypass: bool) -> None:
        x, y, x_query = tasks
        if self.is_forecaster:  # the trial's own x may be uneven, or rounded to half precision
            counts = [y.shape[1], self._n_rows(x_query.shape[1])]
            x, x_query = torch.linspace(-1, 1, sum(counts)).expand(len(y), -1).split(counts, 1)
        self._trial = x, y, x_query
        if blocks:
            self.scales_y = check_streams(self, self._trial, blocks, trace, bypass)
        if blocks and self._functions.head:
            self._faults["head"] = head_fault(self, self._trial)
        if any(weight.is_inference() for weight in self.parameters()):
            fault = "This model has no gradients: it was built inside torch.inference_mode()."
            self._faults |= {"gradients": fault, "gradients of y": fault}
            self._obstructs_gradients = True
            return
        with self._tapped({}), frozen(self.module), NoteObstacles() as obstacles:
            self._call(*(part.clone() for part in tasks))
        if obstacles.found:  # otherwise, autograd is trusted
            self._obstructs_gradients = True
            self._faults |= gradient_faults(self, self._trial, obstacles.found)


def _are_probabilities(out: Tensor) -> bool:
    return bool((out >= 0).all() and ((out.sum(-1) - 1).abs() < 0.01).all())


def _trial_tasks(model: Attached, example: Sequence[Any] | None, n_classes: int) -> Task:
    """With labels in place of y, if the module turns out to be a classifier."""
    if example is None:
        x, y, x_query = default_example(model.n_inputs or 1, model.horizon)
    elif len(example) != 3:
        raise InputError(Setting("example"), " must be (x, y, x_query).")
    else:
        x, y, x_query = (part[0] for part in model.task_tensors(*example))
        x, x_query = x.squeeze(1), x_query.squeeze(1)
    is_labelled = example is not None and bool(((y == y.round()) & (y >= 0)).all() and y.any())
    labels = y if is_labelled else y > y.median()
    labels = trial_labels(labels.long(), int(labels.max()) + 1).to(model._a_weight())
    x, y, x_query = (part.to(model._a_weight()) for part in trial_tasks(x, y, x_query))
    model.find_classes(x, x_query, labels, n_classes)
    return x, (y if model.regresses else labels), x_query


def _member_of(estimator: Any, member: int) -> Member:
    packages = {kind.__module__.partition(".")[0] for kind in type(estimator).__mro__}
    if not packages & {"tabicl", "tabpfn"} or not hasattr(estimator, "predict"):
        raise InputError(
            "attach takes a torch module, or a fitted estimator of TabPFN or TabICL, not "
            f"{type(estimator).__name__}."
        )
    if not (hasattr(estimator, "models_") or hasattr(estimator, "ensemble_generator_")):
        raise InputError(f"Fit this {type(estimator).__name__} before you attach it.")
    if "tabpfn" in packages:
        from workbench.models.adapters.tabpfn import TabPFNMember

        return TabPFNMember(estimator, member)
    from workbench.models.adapters.tabicl import TabICLMember

    return TabICLMember(estimator, member)


def attach(
    module: Any,
    sites: Iterable[str] | Mapping[str, str] = (),
    call: Function | None = None,
    *,
    layers: str | None = None,
    head: Function | None = None,
    n_heads: int | None = None,
    n_inputs: int | None = None,
    example: Sequence[Any] | None = None,
    horizon: int | None = None,
    untrained: Callable[[], nn.Module] | None = None,
    bypass: bool = False,
    n_classes: int | None = None,
    member: int = 0,
) -> Any:
    """Give `module` caches, probes and interventions, without changing it.

    Analyses call `module(x, y, x_query)` on [batch, points] tensors; for another signature, pass
    `call(module, x, y, x_query)`. It returns the mean at each query, or a torch distribution.
    A classifier returns a Categorical or a Bernoulli, or else logits, for up to `n_classes`.

    `layers` is the path of the list of blocks, or of one block that runs in a loop; with neither
    it nor `sites`, the largest such list is taken. Each layer gets its stream, and its heads if it
    uses torch's attention. `head(module, h)` turns the last block's output at the queries into
    the model's.

    `sites` are more submodules, by path or by {name: path}. In a path, `*` is a layer's number,
    `#0` the first of several calls, and `:input` what enters the submodule. `n_heads` splits a
    layer's "z" that is named this way.

    `horizon` says that the module only forecasts, up to that many steps after evenly spaced x; 0
    says that it is no forecaster. `untrained()` builds it with new weights, for the twin.

    Trial runs, on `example` if the module needs special sizes, find the layouts and check that two
    passes agree and that patching a whole stream gives 1. `bypass` waives the second, for a module
    in which y is meant to reach the output past the stream too.

    A fitted estimator of TabPFN or TabICL needs none of these. The result is one `member` of its
    ensemble, whose `task(X_new)` gives the network's inputs, after the estimator's preprocessing.
    """
    if not isinstance(module, nn.Module):
        options = call, layers, head, n_heads, n_inputs, example, horizon, untrained, n_classes
        fitted = _member_of(module, member)
        if sites or bypass or any(option is not None for option in options):
            raise InputError("With an estimator, attach takes only ", Setting("member"), ".")
        return fitted
    if member:
        raise InputError(Setting("member", member), " is for a fitted estimator, not a module.")
    if n_classes is not None and (not isinstance(n_classes, int | np.integer) or n_classes < 2):
        raise InputError(Setting("n_classes", n_classes), " must be a whole number, 2 or more.")
    if horizon is not None and (type(horizon) is not int or horizon < 0):
        raise InputError(Setting("horizon", horizon), " is no number of steps.")
    if isinstance(untrained, nn.Module) or not (untrained is None or callable(untrained)):
        raise InputError(Setting("untrained"), " takes a function that builds the network.")
    listed = [sites] if isinstance(sites, str) else sites
    named = dict(listed) if isinstance(listed, Mapping) else {path: path for path in listed}
    by_layer = {name: layer_spots(module, path) for name, path in named.items() if "*" in path}
    single = {name: spot_at(module, path) for name, path in named.items() if name not in by_layer}
    blocks = find_layers(module, layers) if layers is not None or by_layer or not named else []

    model = Attached(module, _UserFunctions(call, head, untrained), n_inputs)
    model.n_heads = n_heads or 0
    if horizon:
        model.set_horizon(horizon)
    spots = [*single.values(), *(spot for group in by_layer.values() for spot in group)]
    with _trying(module):
        tasks = _trial_tasks(model, example, int(n_classes or 0))
        must_run = bool(blocks) or example is not None or any(s.call is not None for s in spots)
        trace = _traced(model, tasks, spots, blocks, must_run or model.classifies)
        if trace:
            model.check_passes(tasks)
        if trace and horizon is None and model.regresses:
            model.find_horizon(tasks)
        if trace and blocks:
            blocks = _as_they_ran(blocks, trace)
            model.add_layers(blocks, trace)
            model.add_attention(blocks, trace)
            for site, group in by_layer.items():
                model.add_layer_site(site, _as_they_ran(group, trace), trace)
        for name, spot in single.items():
            model.add_site(name, spot, trace)
        if trace:
            model.check_hooks(tasks, blocks, trace, bypass)
    return model


@contextmanager
def _trying(module: nn.Module) -> Iterator[None]:
    """Trial runs leave the module and the user's random numbers alone, and have gradients on."""
    with (
        seeded(0),
        torch.inference_mode(False),
        torch.enable_grad(),
        buffers_unchanged(module),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")  # they would speak of tasks that the user never gave
        yield


def _traced(
    model: Attached, tasks: Task, spots: list[Spot], blocks: list[Spot], must_run: bool
) -> Trace | None:
    """Without a trace, each site is taken to run once, batch first, and passes check that."""
    places = [spot.place for spot in (*spots, *blocks, *(block.entering() for block in blocks))]
    try:
        return Trace(model.module, model._call, tasks, places, [block.path for block in blocks])
    except Exception as error:  # the user's code may fail in any way
        if not must_run:
            return None
        raise InputError(
            f"attach could not run the module on a batch of {tasks[1].shape[1]} context points: "
            f"{type(error).__name__}: {error}. Say how to run it with ",
            Setting("call"),
            ", or give an (x, y, x_query) that it takes as ",
            Setting("example"),
        ) from error


def _as_they_ran(spots: list[Spot], trace: Trace) -> list[Spot]:
    """One for each layer. A block that runs several times is as many layers."""
    for spot in spots:
        if not trace.n_calls(spot.place):
            raise InputError(
                f"{spot.path} is never called, as block(h) or as block.forward(h), so it cannot be "
                "part of a layer. A call of another of its methods cannot be hooked."
            )
    if any(spot.call is not None for spot in spots):
        return spots
    calls = [call for spot in spots for call in spot.each_call(trace.n_calls(spot.place))]
    return sorted(calls, key=lambda spot: trace.order.index((spot.place, spot.call or 0)))
