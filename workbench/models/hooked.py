"""The one interface that analyses ask of a model: ours, an attached module, or an adapter's.

An analysis never reads a config. It asks for layers, heads, hooks and rows here, and whatever the
model lacks raises `MissingPart`, which names it.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from workbench.core.arrays import Array
from workbench.core.errors import InputError, MissingPart, Setting, unknown
from workbench.core.threads import one_thread, threads_for
from workbench.kernels.exact import Prediction
from workbench.models.domain import Domain, in_domain_units, onto_domain
from workbench.models.inputs import (
    as_labels,
    as_task_tensors,
    as_tensor,
    count_inputs,
    dates_as_days,
)
from workbench.models.named_hooks import NamedHooks
from workbench.models.sites import (
    LAYER_SITES,
    HeadWiring,
    Resumed,
    RowKind,
    axis_of_heads,
    layer_hook,
    row_axis,
)

Step = str | nn.Module
"""What a layer does to the stream: it adds the output at this site, or applies this norm."""
_NOMINAL_HEAD_WIDTH = 32


class Hooked(NamedHooks):
    """A model called as `model(x, y, x_query)`, whose activations have names.

    Every activation is batch first. A subclass supplies `forward`, `moments`, `rows` and
    `untrained_twin`, and overrides whatever else it has.
    """

    n_layers: int = 0
    n_heads: int = 0
    """Zero, like `n_layers`, where a model shows none."""
    n_inputs: int | None = None
    """How many inputs x must have; None if that may vary."""
    domain: Domain | None = None
    """The range of x in training, if that is known and matters."""
    is_stationary: bool = False
    """Whether a shift of every x changes nothing."""
    is_forecaster: bool = False
    """Whether it needs evenly spaced x, and predicts only at `forecast_points`."""
    scales_y: bool = False
    """Whether its raw output has y's level and scale, which bypass its layers."""
    regresses: bool = True
    classifies: bool = False
    """Whether y may hold the numbers of classes, from 0. A model may do both."""
    patch_size: int = 1
    """How many points share a row."""
    n_own_rows: int = 0
    """Learned rows that stand before the context's."""

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters(), torch.empty(0)).device

    @cached_property
    def _n_parameters(self) -> int:
        return sum(weight.numel() for weight in self.parameters())

    def _operations(self, inputs: Sequence[Any]) -> float:
        """Roughly, the multiplications in a pass over these arrays."""
        shapes = [getattr(given, "shape", ())[:2] or (1,) for given in inputs]
        is_quadratic = not self.has_hook("spectrum")
        n_keys = max(map(max, shapes), default=0) * is_quadratic
        per_point = self._n_parameters + n_keys * self.n_layers * self.n_heads * _NOMINAL_HEAD_WIDTH
        return sum(map(math.prod, shapes)) * per_point

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        with threads_for(math.inf if self.training else self._operations(inputs)):
            return super().__call__(*inputs, **options)

    def takes(self, n_inputs: int) -> bool:
        """Whether x may have this many inputs."""
        return self.n_inputs in (None, n_inputs)

    def untrained_twin(self) -> "Hooked":
        """The same network without its training: the control for every analysis."""
        raise MissingPart("This model has no untrained twin.")

    def replicas(self, count: int) -> Sequence["Hooked"]:
        """Up to `count` equal models that threads may run at once. A foreign one is not copied."""
        return [self]

    # Places

    @property
    def layers(self) -> range:
        """The layers' numbers, from 0."""
        if not self.n_layers:
            raise MissingPart("This model has no layers; name them with attach(..., layers=).")
        return range(self.n_layers)

    @property
    def heads(self) -> range:
        """The numbers of each layer's heads, from 0."""
        if not self.n_heads:
            raise MissingPart("This model has no attention heads that the workbench can see.")
        return range(self.n_heads)

    @property
    def frequencies(self) -> Array:
        """In Hz, [n_frequencies]: what each row of the frequency stream stands for."""
        raise MissingPart("This model has no frequency stream; dva-spectral has one.")

    @property
    def sites(self) -> tuple[str, ...]:
        """The short names that `hook_at` takes."""
        last = f"blocks.{self.n_layers - 1}."
        hooks = {name.removeprefix(last) for name in self.hook_dict if name.startswith(last)}
        usual = [site for site, hook in LAYER_SITES.items() if hook in hooks]
        own = sorted(hook.removeprefix("hook_") for hook in hooks if hook.startswith("hook_"))
        return tuple(dict.fromkeys([*self.aliases, *usual, *own]))

    def hook_at(self, site: str, layer: int | None = None) -> str:
        """The hook of a site in a layer. Without a layer: the model's own site of that name if it
        has one, as our q, k and v are the encoders', or else the last layer's.
        """
        if layer is None and self.has_hook(site):
            return self.hook_name(site)
        if site not in LAYER_SITES and site not in self.sites and not self.has_hook(site):
            raise unknown("site or hook", site, dict.fromkeys([*self.sites, *self.hook_dict]))
        if layer is not None and not -len(self.layers) <= layer < self.n_layers:
            raise InputError(
                f"Layer {layer} is out of range: the model has 0 to {self.n_layers - 1}."
            )
        index = (-1 if layer is None else layer) % max(self.n_layers, 1)
        if layer_hook(site, index) not in self.hook_dict:
            where = "" if layer is None else f" in layer {index}"
            raise MissingPart(
                f"This model has no {site!r} site{where}. It has: {', '.join(self.sites)}."
            )
        return layer_hook(site, index)

    def layer_hooks(self, site: str) -> list[str]:
        """The hook of `site` in each layer."""
        return [self.hook_at(site, layer) for layer in self.layers]

    def head_axis(self, hook: str, head: int) -> int:
        """The axis of `hook`'s activation that `head` indexes."""
        axis = axis_of_heads(hook)
        if head not in self.heads:
            raise InputError(f"Head {head} is out of range: there are 0 to {self.n_heads - 1}.")
        if axis is None:
            headed = [site for site in self.sites if axis_of_heads(layer_hook(site, 0))]
            raise InputError(
                f"{hook} has no heads. Choose a layer and one of: {', '.join(headed)}."
            )
        return axis

    def ignores_y(self, name: str) -> bool:
        """Whether this hook is known to depend on x alone."""
        return False

    # Rows

    def rows(self, name: str) -> RowKind:
        """What the activation at this hook has a row for."""
        return "other"

    def query_rows(self, name: str, activation: Tensor, n_query: int) -> Tensor:
        """The queries' rows of the activation at the hook `name`."""
        if self.rows(name) not in ("points", "queries"):
            raise MissingPart(f"{name} has no row for each query.")
        return activation.narrow(row_axis(name), -n_query, n_query)

    def context_rows(self, name: str, activation: Tensor, n_context: int, n_query: int) -> Tensor:
        """The context's rows of the activation at the hook `name`."""
        if self.rows(name) not in ("points", "context"):
            raise MissingPart(f"{name} has no row for each context point.")
        after = n_query if self.rows(name) == "points" else 0
        return activation.narrow(row_axis(name), -n_context - after, n_context)

    def probed_rows(self, name: str, activation: Tensor, n_query: int) -> Tensor:
        """What probes read, when the context's own points are the queries."""
        if self.rows(name) in ("points", "context", "queries"):
            return activation[:, -n_query:]
        return activation

    def query_attention(self, name: str, pattern: Tensor, n_context: int, n_query: int) -> Tensor:
        """[batch, head, n_query, n_context] of a pattern; in a table, of the column of y."""
        if self.rows(name) not in ("points", "queries"):
            raise MissingPart("This model has no attention from a query to each context point.")
        weights = self.query_rows(name, pattern, n_query)
        weights = weights[:, :, -1] if weights.ndim == 5 else weights
        return weights.narrow(-1, self.n_own_rows, n_context)

    def rows_of_points(self, x: Any, y: Any, x_query: Any) -> tuple[Tensor, Tensor]:
        """The row that holds each context point, or -1; and each query's, counted from the end.

        They are [batch, n_context] and [batch, n_query], and number a pattern's keys and rows.
        """
        x, _, x_query = self.task_tensors(x, y, x_query)
        context = torch.arange(x.shape[1], device=self.device) + self.n_own_rows
        queries = torch.arange(-x_query.shape[1], 0, device=self.device)
        return context.expand(len(x), -1), queries.expand(len(x), -1)

    # The residual stream

    def steps(self, layer: int) -> Sequence[Step]:
        """What the layer does to the stream, in order."""
        raise MissingPart("It is not known what this model's layers add to its stream.")

    def first_layer_of_stream(self, layer: int) -> int:
        """Where the stream through `layer` starts: an encoder and a decoder have one each."""
        return 0

    def unembed(self, h: Tensor) -> Any:
        """The output that the model would give if its last layer's H were `h`."""
        raise MissingPart("This model has no output head to apply to an earlier layer.")

    def output_from(self, h: Tensor, x: Any, y: Any, x_query: Any, n_classes: int = 0) -> Any:
        """`unembed`, in the form of these tasks' own output."""
        return self.unembed(h)

    def head_wiring(self, layer: int) -> HeadWiring | None:
        """How the layer's heads read and write. Without it, a circuit takes them together."""
        return None

    def resumable(
        self, x: Any, y: Any, x_query: Any, clean: Mapping[str, Tensor] | None = None
    ) -> Resumed | None:
        """A way to rerun these tasks from a layer's z onwards, if the model has one.

        Activations of their `clean` run may spare it a pass.
        """
        return None

    # Predictions

    def readout(self, x: Any, y: Any, x_query: Any) -> Tensor:
        """The differentiable output that interventions compare."""
        return self.output_readout(self(x, y, x_query))

    def in_units_of(self, base: Any, out: Any, x: Any, y: Any, x_query: Any) -> Any:
        """`out`, the output for (x, y, x_query), as it would be at the level and scale of `base`.

        A patch moves a stream and no statistic of y, so this is what a whole patch can reach. Most
        models' outputs are those of standardised y, and stay as they are.
        """
        return out

    def moments(self, out: Any, y: Any) -> tuple[Tensor, Tensor]:
        """Predictive mean and standard deviation, [batch, n_query], in the units of `y`."""
        raise MissingPart("This model has no predictive mean.")

    def nll(self, out: Any, y: Any, y_query: Any) -> Tensor:
        """−log p(y_query), [batch, n_query], in the units of the context `y`."""
        raise MissingPart("This model has no predictive density.")

    def class_logits(self, out: Any) -> Tensor | None:
        """[batch, n_query, class], or None if `out` predicts a number."""
        return None

    def logits(self, out: Any) -> Tensor:
        """[batch, n_query, class]. Their softmax is the probabilities of the classes."""
        if (logits := self.class_logits(out)) is None:
            raise MissingPart("This model has no classes here: it predicts a number.")
        return logits

    def log_loss(self, out: Any, y_query: Any) -> Tensor:
        """[batch, n_query]: −log of the probability that each query's own class gets."""
        logits = self.logits(out)
        labels = torch.atleast_2d(as_tensor(y_query, "y_query", self.device))
        labels = as_labels(labels, logits.shape[-1]).to(logits.device)
        return nn.functional.cross_entropy(logits.mT, labels, reduction="none")

    def forecast_points(self, x: Any) -> Array:
        """Of a forecaster: the x of each step that it predicts after one task's `x`."""
        raise MissingPart("This model is no forecaster; it predicts at any x.")

    def require_interpolation(self, analysis: str) -> None:
        """Refuse a forecaster, in an error that names `analysis`."""
        if self.is_forecaster:
            raise MissingPart(
                f"This model has no prediction inside its context, which {analysis} needs: "
                "it only forecasts."
            )

    def task_tensors(self, x: Any, y: Any, x_query: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Checked, in float64: [batch, n_context, n_inputs], [batch, n_context] and the queries."""
        n_inputs = self.n_inputs or count_inputs(x, y)
        return as_task_tensors(x, y, x_query, n_inputs, self.device)

    def told(self, periods: Sequence[float], n_classes: int = 0) -> dict[str, Any]:
        """The keywords by which a pass learns its calendar or its classes, if it can use them.

        A regressor takes two classes as an indicator.
        """
        if n_classes > 2 and not self.classifies:
            raise MissingPart("This model has no classes: it predicts a number.")
        if not (n_classes or self.regresses):
            raise MissingPart(
                "This model has no prediction of a number. Give it tasks whose y is a class: from "
                "TaskSet.from_table, or of the prior 'table' with ",
                Setting("n_classes"),
                ".",
            )
        return {"n_classes": n_classes} if self.classifies and n_classes else {}

    def run_task(self, x: Tensor, y: Tensor, x_query: Tensor) -> Any:
        """The output for what `task_tensors` returns, in whichever form the module takes it."""
        return self(x, y, x_query, **self.told(()))

    def _predicted(self, x: Tensor, y: Tensor, x_query: Tensor) -> tuple[Tensor, Tensor]:
        return self.moments(self.run_task(x, y, x_query), y)

    @one_thread()
    @torch.no_grad()
    def predict(self, x: Any, y: Any, x_query: Any, *, rescale: bool | None = None) -> Prediction:
        """Predict one task (y is [points]) or a batch; tensors in give tensors out.

        x may be in any units, or dates: a context that lies far from the model's `domain` is
        mapped onto it. `rescale=True` maps every context, and `False` refuses such a one.
        """
        if not self.regresses:
            raise MissingPart("This model has no predictive mean: use predict_proba for classes.")
        x, x_query = dates_as_days(x, x_query)
        x, values, x_query = self.task_tensors(x, y, x_query)
        if rescale:
            x, x_query = onto_domain(x, x_query, self.domain)
        elif rescale is None and self.domain:
            x, x_query = in_domain_units(x, x_query, self.domain, self.is_stationary)
        mean, std = self._predicted(x, values, x_query)
        if np.ndim(y) == 1:
            mean, std = mean[0], std[0]
        if isinstance(y, Tensor):
            dtype = y.dtype if y.is_floating_point() else torch.float32
            return Prediction(mean.to(dtype).to(y.device), std.to(dtype).to(y.device))
        return Prediction(mean.cpu().numpy(), std.cpu().numpy())

    @one_thread()
    @torch.no_grad()
    def predict_proba(self, x: Any, y: Any, x_query: Any) -> Array:
        """[n_query, class] for one task, or a batch of those. y numbers the classes from 0."""
        if not self.classifies:
            raise MissingPart("This model has no classes: it predicts a number. Use predict.")
        x, labels, x_query = self.task_tensors(x, y, x_query)
        out = self(x, labels, x_query, **self.told((), max(int(labels.max()) + 1, 2)))
        probabilities = self.logits(out).cpu().double().softmax(-1).numpy()
        return probabilities[0] if np.ndim(y) == 1 else probabilities
