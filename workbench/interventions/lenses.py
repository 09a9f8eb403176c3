"""Lenses: what each layer would predict, whether it is a solver's step, what each head passes.

A GP's mean is k(x_query, x) α, where (K + σ²I) α = y. Richardson iteration and conjugate
gradients approach α by one product with K a step, which is what one attention layer can do.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch

from probes.arrays import plain_array
from probes.results import Result
from workbench.core.arrays import Array
from workbench.core.errors import InputError, Setting
from workbench.core.statistics import SMALLEST_DIVISOR, mean_interval
from workbench.core.tables import of_kind
from workbench.core.threads import one_thread
from workbench.interventions.held_out import task_losses, tasks_for
from workbench.interventions.metrics import measuring
from workbench.interventions.pairs import Inputs, require_within_limits
from workbench.interventions.runs import lens_hooks, on_twin, recorded
from workbench.interventions.weights import tasks_with_kernels
from workbench.kernels.exact import posterior
from workbench.kernels.families import Kernel
from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model
from workbench.tasks import Batch, TaskSet
from workbench.tasks.priors.gaussian import blind_kernel

LENS_TASKS = TaskSet(prior="spectral-mixture", n_context=100, n_query=50, spacing="random")
_CUTOFF_GAIN = 0.5
_BAND_PASS_RISE = 0.2
_N_SIGNALS = 8
Solver = Callable[[Array, Array], Iterator[Array]]
NO_KERNEL = "none"
"""In the `kernel` column: a network is told none."""
_CONVERGED = 1e-28
"""The squared residual, as a share of y's, below which a step would only divide rounding error."""


@torch.no_grad()
def _layer_outputs(model: Hooked, batch: Batch) -> list[Any]:
    """The output head applied to each layer's H."""
    task, hooks = (batch.x, batch.y, batch.x_query), lens_hooks(model).values()
    streams = recorded(model, Inputs(*task, batch.periods, batch.n_classes), hooks)[1]
    return [model.output_from(streams[hook], *task, batch.n_classes) for hook in hooks]


def _layer_means(model: Hooked, batch: Batch) -> Array:
    """[task, layer, n_query]"""
    means = [model.moments(out, batch.y)[0] for out in _layer_outputs(model, batch)]
    return plain_array(torch.stack(means, dim=1))


def _exact_means(batch: Batch, kernels: list[Kernel]) -> Array:
    """[task, n_query]: the mean of the GP with each task's own kernel and noise."""
    tasks = zip(kernels, batch.x, batch.y, batch.x_query, batch.noise_std, strict=True)
    return np.stack([posterior(*task).mean for task in tasks])


def _held_out_losses(model: Hooked, batch: Batch) -> Array:
    """[task, layer]"""
    outputs, scored = _layer_outputs(model, batch), (batch.y, batch.y_query, batch.n_classes)
    return plain_array(torch.stack([task_losses(model, out, *scored) for out in outputs], dim=1))


@one_thread()
def layer_lens(
    model: Model,
    n_tasks: int = 64,
    seed: int = 0,
    tasks: TaskSet | None = None,
    *,
    controls: bool = True,
) -> pd.DataFrame:
    """The output head applied to each layer's H: MSE of its mean against the exact GP's.

    Where no kernel is known, and for a forecaster, it is the MSE at the held-out points, in units
    of each context's variance. For classes, the column is log_loss. The control is the column twin.
    """
    model = as_model(model)
    layers = lens_hooks(model)
    is_like_a_gp = model.regresses and not model.is_forecaster
    tasks = LENS_TASKS if tasks is None and is_like_a_gp else tasks
    column, measure = "mse", "MSE to the exact GP's mean"
    if is_like_a_gp and (not isinstance(tasks, TaskSet) or tasks.batch(0, 1).kernels[0]):
        batch, kernels = tasks_with_kernels(tasks or LENS_TASKS, n_tasks, seed)
        exact = _exact_means(batch, kernels)[:, None]

        def errors(network: Hooked) -> Array:
            return ((_layer_means(network, batch) - exact) ** 2).mean(2)
    else:
        require_within_limits(n_tasks, 1, "tasks")
        sample, measure = tasks_for(model, tasks).sample(n_tasks, seed), "MSE to held-out y"
        if sample.has_classes and model.classifies:
            column, measure = "log_loss", "log loss"

        def errors(network: Hooked) -> Array:
            return sample.gathered(lambda batch: _held_out_losses(network, batch))

    rows = [
        (layer, *mean_interval(own)) for layer, own in zip(layers, errors(model).T, strict=True)
    ]
    table = pd.DataFrame(rows, columns=["layer", column, "low", "high"])
    twin, notes = on_twin(model, errors, controls)
    table = table if twin is None else table.assign(twin=twin.mean(0))
    return measuring(of_kind(table, "lens", notes), measure)


def richardson(matrix: Array, y: Array) -> Iterator[Array]:
    """α ← α + (y − Aα) / λ_max, from zero: the longest step that overshoots in no direction."""
    rate = 1 / np.linalg.eigvalsh(matrix)[-1]
    alpha = np.zeros_like(y)
    while True:
        alpha = alpha + rate * (y - matrix @ alpha)
        yield alpha


def conjugate_gradients(matrix: Array, y: Array) -> Iterator[Array]:
    """From zero, without a preconditioner."""
    alpha, residual, direction = np.zeros_like(y), y, y
    while True:
        size = residual @ residual
        if size > _CONVERGED * (y @ y):
            image = matrix @ direction
            step = size / (direction @ image)
            alpha = alpha + step * direction
            residual = residual - step * image
            direction = residual + (residual @ residual) / size * direction
        yield alpha


SOLVERS: dict[str, Solver] = {"Richardson": richardson, "conjugate gradients": conjugate_gradients}


@dataclass(frozen=True, eq=False, repr=False)
class SolverLens(Result):
    """The layers beside the steps of iterative solvers, as each nears the exact GP."""

    errors: dict[tuple[str, str], Array]
    """[task, step], by method and kernel: the MSE to the exact GP's mean at held-out queries."""
    notes: tuple[str, ...] = ()

    def table(self) -> pd.DataFrame:
        """The mean over tasks, with its 95% interval. Layer L is step L + 1."""
        rows = [
            (method, kernel, step, *mean_interval(values))
            for (method, kernel), by_task in self.errors.items()
            for step, values in enumerate(by_task.T, 1)
        ]
        return pd.DataFrame(rows, columns=["method", "kernel", "step", "mse", "low", "high"])

    def equivalent_steps(self) -> pd.DataFrame:
        """The first step at which each solver is as close as each layer; infinite if none is."""
        rows = []
        for layer, error in enumerate(self.errors["model", NO_KERNEL].mean(0)):
            for (method, kernel), by_task in self.errors.items():
                if method in SOLVERS:
                    is_as_close = by_task.mean(0) <= error
                    steps = is_as_close.argmax() + 1 if is_as_close.any() else np.inf
                    rows.append((layer, method, kernel, float(steps)))
        return pd.DataFrame(rows, columns=["layer", "method", "kernel", "steps"])

    def plot(self) -> Any:
        from workbench.interventions import plots

        return plots.solver_figure(self.table())

    def __repr__(self) -> str:
        wide = self.table().pivot(index="step", columns=["method", "kernel"], values="mse")
        return "\n".join([wide.to_string(float_format="{:.2g}".format, na_rep=""), *self.notes])


def _solver_means(solver: Solver, kernels: list[Kernel], batch: Batch, n_steps: int) -> Array:
    """[task, step, n_query]"""
    means = []
    tasks = zip(kernels, batch.x, batch.y, batch.x_query, batch.noise_std, strict=True)
    for kernel, x, y, x_query, noise_std in tasks:
        matrix = kernel(x) + noise_std**2 * np.eye(len(x))
        alphas = np.stack(list(islice(solver(matrix, y), n_steps)))
        means.append(alphas @ kernel(x, x_query))
    return np.stack(means)


@one_thread()
def solver_lens(
    model: Model,
    tasks: TaskSet | None = None,
    n_tasks: int = 64,
    seed: int = 0,
    n_steps: int = 32,
    controls: bool = True,
) -> SolverLens:
    """Each layer's error beside that of each step of two solvers, which are told the true kernel.

    The controls are the untrained twin and, for one input, the solvers with a blind kernel.
    """
    if n_steps < 1:
        raise InputError(Setting("n_steps", n_steps), " must be 1 or more.")
    model = as_model(model)
    model.layer_hooks("h")  # refuses a model that has no H
    model.require_interpolation("the solver lens")
    batch, true = tasks_with_kernels(tasks or LENS_TASKS, n_tasks, seed)
    means = {("model", NO_KERNEL): _layer_means(model, batch)}
    kernels = {"true": true}
    twin, notes = on_twin(model, lambda twin: _layer_means(twin, batch), controls)
    if twin is not None:
        means["twin", NO_KERNEL] = twin
    if controls and batch.x.ndim == 2:
        kernels["blind"] = [blind_kernel().scaled(kernel.total_variance) for kernel in true]
    for name, told in kernels.items():
        for method, solver in SOLVERS.items():
            means[method, name] = _solver_means(solver, told, batch, n_steps)

    exact = _exact_means(batch, true)[:, None]
    errors = {key: ((mean - exact) ** 2).mean(2) for key, mean in means.items()}
    return SolverLens(errors, notes)


@dataclass(frozen=True)
class FrequencyResponses(Result):
    """How much of each frequency each head's attention lets through."""

    frequencies: Array
    gain: Array
    """[layer, head, frequency], relative to each head's largest, which for a softmax is at 0 Hz."""

    def table(self) -> pd.DataFrame:
        """Each head's half-gain cutoff and its strongest peak beyond the first trough.

        A head counts as band-pass if that peak rises 0.2 or more above the trough.
        """
        rows = []
        for layer, head in np.ndindex(self.gain.shape[:2]):
            gain = self.gain[layer, head]
            rise = gain - np.minimum.accumulate(gain)
            is_cut = gain < _CUTOFF_GAIN
            cutoff = self.frequencies[is_cut.argmax()] if is_cut.any() else np.inf
            is_band = rise.max() >= _BAND_PASS_RISE
            peak = self.frequencies[rise.argmax()] if is_band else np.nan
            rows.append((layer, head, "band-pass" if is_band else "low-pass", cutoff, peak))
        return pd.DataFrame(rows, columns=["layer", "head", "kind", "cutoff_hz", "peak_hz"])

    def plot(self) -> Any:
        from workbench.interventions import plots

        return plots.responses_figure(self.frequencies, self.gain)


@one_thread()
@torch.no_grad()
def frequency_responses(model: Model, n_context: int = 200) -> FrequencyResponses:
    """The Fourier transform of each head's attention from the centre of an even grid.

    It is averaged over signals, since cross attention depends on y.
    """
    require_within_limits(_N_SIGNALS, n_context, "tasks")
    batch = TaskSet.parse({"prior": "spectral-mixture", "n_context": n_context}).batch(
        0, _N_SIGNALS
    )
    model = as_model(model)
    hooks = model.layer_hooks("pattern")
    model.require_interpolation("a head's frequency response")
    centre = np.zeros((len(batch.y), 1))
    _, cache = model.run_with_cache(batch.x, batch.y, centre, names_filter=hooks)
    weights = [model.query_attention(hook, cache[hook], n_context, 1)[:, :, 0] for hook in hooks]
    rows = torch.stack(weights).cpu().double().numpy()
    frequencies = np.linspace(0, 8, 161)
    gain = np.abs(rows @ np.exp(-2j * np.pi * np.outer(batch.x[0], frequencies))).mean(1)
    peak = gain.max(-1, keepdims=True).clip(min=SMALLEST_DIVISOR)
    return FrequencyResponses(frequencies, gain / peak)
