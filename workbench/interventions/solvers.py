"""The solver lens: is each layer a step of an iterative solver?

A GP's mean is k(x_query, x) α, where (K + σ²I) α = y. Richardson iteration and conjugate
gradients approach α by one product with K a step, which is what one attention layer can do.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from probes.results import Result
from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.statistics import mean_interval
from workbench.interventions.lenses import LENS_TASKS, exact_means, layer_means
from workbench.interventions.weights import TWIN, tasks_with_kernels
from workbench.kernels.families import Kernel
from workbench.models.registry import Model, as_model
from workbench.tasks import Batch, TaskSet
from workbench.tasks.priors.gaussian import blind_kernel

Solver = Callable[[Array, Array], Iterator[Array]]
NO_KERNEL = "none"
"""In the `kernel` column: a network is told none."""
_CONVERGED = 1e-28
"""The squared residual, as a share of y's, below which a step would only divide rounding error."""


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
        return wide.to_string(float_format="{:.2g}".format, na_rep="")


def _solver_means(solver: Solver, kernels: list[Kernel], batch: Batch, n_steps: int) -> Array:
    """[task, step, n_query]"""
    means = []
    tasks = zip(kernels, batch.x, batch.y, batch.x_query, batch.noise_std, strict=True)
    for kernel, x, y, x_query, noise_std in tasks:
        matrix = kernel(x) + noise_std**2 * np.eye(len(x))
        alphas = np.stack(list(islice(solver(matrix, y), n_steps)))
        means.append(alphas @ kernel(x, x_query))
    return np.stack(means)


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
        raise InputError(f"n_steps must be 1 or more, not {n_steps}.")
    model = as_model(model)
    model.layer_hooks("h")  # refuses a model that has no H
    model.require_interpolation("the solver lens")
    batch, true = tasks_with_kernels(tasks or LENS_TASKS, n_tasks, seed)
    means = {("model", NO_KERNEL): layer_means(model, batch)}
    kernels = {"true": true}
    if controls:
        means[TWIN, NO_KERNEL] = layer_means(model.untrained_twin(), batch)
    if controls and batch.x.ndim == 2:
        kernels["blind"] = [blind_kernel().scaled(kernel.total_variance) for kernel in true]
    for name, told in kernels.items():
        for method, solver in SOLVERS.items():
            means[method, name] = _solver_means(solver, told, batch, n_steps)

    exact = exact_means(batch, true)[:, None]
    return SolverLens({key: ((mean - exact) ** 2).mean(2) for key, mean in means.items()})
