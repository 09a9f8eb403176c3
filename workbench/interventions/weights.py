"""Effective weights: how much each context value moves the predicted mean.

A GP's mean is a weighted sum of y, and its kernel sets the weights. A model's weights, ∂mean/∂y,
show which kernel it acts on: the task's own, or one that is blind to the data.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probes.arrays import plain_array
from probes.results import Result
from workbench.core.arrays import Array, as_finite
from workbench.core.errors import InputError, MissingPart
from workbench.core.memory import POINTS_IN_CACHE
from workbench.core.progress import Progress, in_notebook
from workbench.core.statistics import SMALLEST_DIVISOR, mean_interval
from workbench.core.threads import one_thread
from workbench.interventions.implied import ImpliedKernel, fit_implied_kernel, kriging_weights
from workbench.interventions.pairs import require_within_limits
from workbench.interventions.runs import on_twin
from workbench.kernels.exact import log_marginal_likelihood
from workbench.kernels.families import Kernel
from workbench.kernels.spectra import standardise
from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model
from workbench.models.twins import TWIN
from workbench.tasks import Batch, TaskSet
from workbench.tasks.priors.gaussian import blind_kernel

TRUE, BLIND = "true kernel", "blind kernel"
_NOISE_CANDIDATES = np.geomspace(0.003, 10, 36)
"""As multiples of the signal's deviation."""
NOISY_TASKS = TaskSet(
    prior="spectral-mixture",
    options={"peaks": (1, 1), "noise": (0.1, 0.1)},
    n_context=40,
    n_query=16,
    spacing="random",
)
"""Few, noisy points: with many clean ones, every kernel interpolates alike."""


def _cosine(first: Array, second: Array) -> Array:
    """Between the weights of each query, averaged over queries."""
    lengths = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    return ((first * second).sum(-1) / lengths.clip(min=SMALLEST_DIVISOR)).mean(-1)


@dataclass(frozen=True, eq=False, repr=False)
class EffectiveWeights(Result):
    """How far each context value moves the prediction at each query."""

    x: Array
    """[n_context], or [n_context, n_inputs] for several inputs; `x_query` likewise."""
    y: Array
    x_query: Array
    mean: Array
    weights: Array
    """[n_query, n_context]: ∂mean/∂y."""
    references: dict[str, Array]
    """Weights to compare with: a GP's under the "true kernel" and a "blind kernel"; the "twin"."""
    by_layer: Array | None = None
    """[layer, n_query, n_context]: of the output head applied to each layer's H."""
    kernel: Kernel | None = None
    """The true kernel, if it was given."""
    notes: tuple[str, ...] = ()

    def _layers(self) -> list[Array]:
        return [] if self.by_layer is None else list(self.by_layer)

    def table(self) -> pd.DataFrame:
        """A row for each source, query and context point."""
        sources = {"model": self.weights, **self.references}
        sources |= {f"layer {layer}": weights for layer, weights in enumerate(self._layers())}
        query, point = np.indices(self.weights.shape).reshape(2, -1)
        places = {"query": query, "point": point}
        if self.x.ndim == 1:
            places |= {"x_query": self.x_query[query], "x": self.x[point]}
        parts = [
            pd.DataFrame({"source": source, **places, "weight": weights.ravel()})
            for source, weights in sources.items()
        ]
        return pd.concat(parts, ignore_index=True)

    def agreement(self) -> pd.DataFrame:
        """The cosine with each reference: of the model's output, and of each layer if read."""
        stages = [*enumerate(self._layers()), ("output", self.weights)]
        rows = [
            (name, str(layer), float(_cosine(weights, reference)))
            for name, reference in self.references.items()
            for layer, weights in stages
        ]
        return pd.DataFrame(rows, columns=["reference", "layer", "cosine"])

    def implied_kernel(self) -> ImpliedKernel:
        """The kernel that the model behaves as if it had: the GP with the nearest weights."""
        if self.x.ndim > 1:
            raise InputError("The implied kernel is a spectrum, so it needs a single input.")
        return fit_implied_kernel(self.x, self.y, self.x_query, self.weights, self.kernel)

    def plot(self, query: int = 0) -> Any:
        """The weights of one query, by its index, beside the references."""
        from workbench.interventions import plots

        if not -len(self.weights) <= query < len(self.weights):
            raise InputError(f"Query {query} is out of range: there are {len(self.weights)}.")
        table = self.table()
        return plots.weights_figure(table[table["query"] == query % len(self.weights)])

    def __repr__(self) -> str:
        n_query, n_context = self.weights.shape
        own = f"EffectiveWeights({n_query} queries, {n_context} context points)"
        return "\n".join([own, *self.notes])


def _means(model: Hooked, task: list[Tensor], layer_hooks: list[str]) -> list[Tensor]:
    """The mean that each of these layers would predict, and last the model's, with their graph."""
    streams: dict[str, Tensor] = {}

    def keep(activation: Tensor, hook: Any) -> None:
        streams[hook.name] = activation

    with model.hooks([(name, keep) for name in layer_hooks]):
        out = model.run_task(*task)
    # Checked before y's own scale comes in, which would give any output some gradient.
    if not model.output_readout(out).requires_grad:
        raise MissingPart(
            "This model has no gradient with respect to y at these queries. A forecaster has one "
            "only within its horizon."
        )
    outputs = [*(model.unembed(streams[name]) for name in layer_hooks), out]
    return [model.moments(output, task[1])[0] for output in outputs]


@torch.enable_grad()
def _jacobians(model: Hooked, task: tuple[Tensor, ...], layer_hooks: list[str]) -> Array:
    """[stage, n_query, n_context]. Each query gets its own copy of the task, in one batch."""
    x, y, x_query = (part.detach() for part in task)
    n_context, n_query = y.shape[1], x_query.shape[1]
    chunks = []
    copies_at_once = max(POINTS_IN_CACHE // (n_context + n_query), 1)
    for queries in torch.arange(n_query).split(copies_at_once):
        count = len(queries)
        copies = y.repeat(count, 1).requires_grad_()
        batch = [x.expand(count, -1, -1), copies, x_query.expand(count, -1, -1)]
        own = [mean[range(count), queries].sum() for mean in _means(model, batch, layer_hooks)]
        slopes = [torch.autograd.grad(total, copies, retain_graph=True)[0] for total in own]
        chunks.append(plain_array(torch.stack(slopes)))
    return np.concatenate(chunks, axis=1)


def _gp_weights(kernel: Kernel, x: Array, x_query: Array, noise_std: float) -> Array:
    grams = torch.from_numpy(kernel(x)), torch.from_numpy(kernel(x_query, x))
    return kriging_weights(*grams, noise_std**2).numpy()


def _blind_weights(x: Array, y: Array, x_query: Array, relative_noise: float | None) -> Array:
    """Unless it is told the noise, the blind kernel takes the likeliest."""
    blind = blind_kernel()
    if relative_noise is None:
        z = standardise(y)
        fits = [log_marginal_likelihood(blind, x, z, noise) for noise in _NOISE_CANDIDATES]
        relative_noise = _NOISE_CANDIDATES[np.argmax(fits)]
    return _gp_weights(blind, x, x_query, relative_noise)


def _check_truth(kernel: Any, noise_std: Any) -> float | None:
    """The noise as a number. A decoded kernel brings its own."""
    if kernel is not None and not isinstance(kernel, Kernel):
        raise InputError(f"kernel must be one of the workbench's, not {type(kernel).__name__}.")
    if noise_std is None:
        noise_std = getattr(kernel, "noise_std", None)
    if noise_std is None:
        if kernel is not None:
            raise InputError("Give noise_std with the kernel: a GP's weights depend on both.")
        return None
    noise = as_finite(noise_std, "noise_std")
    if noise.ndim or noise < 0:
        raise InputError(f"noise_std must be one number, zero or more, not {noise_std}.")
    return float(noise)


@one_thread()
def effective_weights(
    model: Model,
    x: Any,
    y: Any,
    x_query: Any,
    kernel: Kernel | None = None,
    noise_std: float | None = None,
    *,
    by_layer: bool = False,
    controls: bool = True,
) -> EffectiveWeights:
    """∂mean/∂y for one task, beside a GP's weights if its `kernel` and `noise_std` are given.

    The controls are the untrained twin and, for one input, a GP with a blind kernel.
    `by_layer` adds the weights that the output head would give each layer's H.
    """
    model = as_model(model)
    noise_std = _check_truth(kernel, noise_std)
    layer_hooks = model.layer_hooks("h") if by_layer else []
    task = model.task_tensors(x, y, x_query)
    if len(task[1]) > 1:
        raise InputError(f"effective_weights takes one task, and y holds {len(task[1])}.")
    x, y, x_query = (plain_array(part[0]) for part in task)
    if not np.ptp(y):
        raise InputError("y is constant, and a model that standardises y has no slope there.")
    if x.shape[1] == 1:
        x, x_query = x[:, 0], x_query[:, 0]
    mean = model.predict(x, y, x_query).mean
    stages = _jacobians(model, task, layer_hooks)

    references = {}
    if kernel is not None and noise_std is not None:
        references[TRUE] = _gp_weights(kernel, x, x_query, noise_std)
    # The blind kernel's band is in Hz, and a forecaster's x has no set scale.
    if controls and x.ndim == 1 and not model.is_forecaster:
        signal_std = y.std() if kernel is None else kernel.total_variance**0.5
        relative_noise = None if noise_std is None else noise_std / (signal_std or y.std())
        references[BLIND] = _blind_weights(x, y, x_query, relative_noise)
    twin, notes = on_twin(model, lambda twin: _jacobians(twin, task, [])[-1], controls)
    if twin is not None:
        references["twin"] = twin
    layers = stages[:-1] if by_layer else None
    return EffectiveWeights(x, y, x_query, mean, stages[-1], references, layers, kernel, notes)


def tasks_with_kernels(tasks: TaskSet, n_tasks: int, seed: int) -> tuple[Batch, list[Kernel]]:
    """Tasks whose exact GP is known, and their kernels."""
    if not isinstance(tasks, TaskSet):
        raise InputError(f"tasks must be a TaskSet, not {type(tasks).__name__}.")
    if not tasks.n_query:
        raise InputError("These tasks have no queries; give the TaskSet an n_query.")
    if tasks.data:
        raise InputError("This compares with each task's true kernel, which only a prior knows.")
    require_within_limits(n_tasks, max(np.max(tasks.n_context), tasks.n_query), "tasks")
    batch = tasks.replace(seed=tasks.seed + seed, batch_size=n_tasks).batch()
    kernels = [kernel for kernel in batch.kernels if kernel is not None]
    if len(kernels) < len(batch.kernels):
        raise InputError(f"Prior {tasks.prior!r} gives no kernels, so its exact GP is not known.")
    return batch, kernels


@dataclass(frozen=True, eq=False, repr=False)
class WeightLens(Result):
    """How nearly each layer's effective weights match a GP's."""

    cosines: dict[tuple[str, str], Array]
    """[task, layer], by source ("model" or "twin") and kernel ("true" or "blind")."""
    notes: tuple[str, ...] = ()

    def table(self) -> pd.DataFrame:
        """The mean cosine over tasks, with its 95% interval."""
        rows = [
            (source, kernel, layer, *mean_interval(values))
            for (source, kernel), by_task in self.cosines.items()
            for layer, values in enumerate(by_task.T)
        ]
        return pd.DataFrame(rows, columns=["source", "kernel", "layer", "cosine", "low", "high"])

    def plot(self) -> Any:
        from workbench.interventions import plots

        return plots.weight_lens_figure(self.table())

    def __repr__(self) -> str:
        return "\n".join([self.table().round(3).to_string(index=False), *self.notes])


@one_thread()
def weight_lens(
    model: Model,
    tasks: TaskSet | None = None,
    n_tasks: int = 20,
    seed: int = 0,
    controls: bool = True,
    progress: Progress = in_notebook,
) -> WeightLens:
    """Does the model infer the kernel? The cosine between each layer's effective weights and a
    GP's, under each task's true kernel and, as controls, a blind one and for the twin.
    """
    model = as_model(model)
    hooks = model.layer_hooks("h")
    model.require_interpolation("the weight lens")
    batch, kernels = tasks_with_kernels(tasks or NOISY_TASKS, n_tasks, seed)
    twin, notes = on_twin(model, lambda twin: twin, controls)
    sources = {"model": model} | ({"twin": twin} if twin else {})
    cosines: dict[tuple[str, str], list[Array]] = {}
    for index, kernel in enumerate(kernels):
        x, y, x_query = batch.x[index], batch.y[index], batch.x_query[index]
        noise_std = batch.noise_std[index]
        references = {"true": _gp_weights(kernel, x, x_query, noise_std)}
        if controls and x.ndim == 1:
            relative_noise = noise_std / kernel.total_variance**0.5
            references["blind"] = _blind_weights(x, y, x_query, relative_noise)
        for source, network in sources.items():
            layers = _jacobians(network, network.task_tensors(x, y, x_query), hooks)[:-1]
            for name, reference in references.items():
                cosines.setdefault((source, name), []).append(_cosine(layers, reference))
        progress("taking effective weights", index + 1, len(kernels))
    return WeightLens({key: np.stack(values) for key, values in cosines.items()}, notes)


@dataclass(frozen=True, eq=False, repr=False)
class KernelAlignment(Result):
    """How near the kernel that a model behaves as if it had comes to each task's true one."""

    scores: dict[str, pd.DataFrame]
    """By source: a row for each task, and a column for each quantity."""
    notes: tuple[str, ...] = ()

    def table(self) -> pd.DataFrame:
        """Columns source, quantity, value, low and high: the mean over tasks, with its interval."""
        rows = [
            (source, quantity, *mean_interval(values.to_numpy()))
            for source, by_task in self.scores.items()
            for quantity, values in by_task.items()
        ]
        return pd.DataFrame(rows, columns=["source", "quantity", "value", "low", "high"])

    def plot(self) -> Any:
        from workbench.interventions import plots

        return plots.alignment_figure(self.table())

    def __repr__(self) -> str:
        return "\n".join([self.table().round(3).to_string(index=False), *self.notes])


def _alignment(model: Hooked, x: Array, y: Array, x_query: Array, true: Kernel) -> dict[str, float]:
    implied = effective_weights(model, x, y, x_query, controls=False).implied_kernel()
    cosine = _cosine(implied.kernel(x).reshape(1, -1), true(x).reshape(1, -1))
    return {"weights explained": implied.explained, "alignment with the true kernel": float(cosine)}


@one_thread()
def kernel_alignment(
    model: Model,
    tasks: TaskSet | None = None,
    n_tasks: int = 8,
    seed: int = 0,
    controls: bool = True,
) -> KernelAlignment:
    """The implied kernel of each task beside its true one, for the model and its twin.

    The alignment of two kernels is the cosine between their Gram matrices.
    """
    model = as_model(model)
    batch, kernels = tasks_with_kernels(tasks or NOISY_TASKS.replace(n_context=64), n_tasks, seed)

    def scores(network: Hooked) -> pd.DataFrame:
        each_task = zip(batch.x, batch.y, batch.x_query, kernels, strict=True)
        return pd.DataFrame([_alignment(network, *task) for task in each_task])

    found = {"model": scores(model)}
    twin, notes = on_twin(model, scores, controls)
    return KernelAlignment(found if twin is None else found | {TWIN: twin}, notes)
