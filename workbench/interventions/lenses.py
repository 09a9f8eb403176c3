"""What each layer would predict, and what each head lets through."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from probes.results import Result
from workbench.core.arrays import Array
from workbench.core.statistics import SMALLEST_DIVISOR, mean_interval
from workbench.core.tables import of_kind
from workbench.interventions.weights import tasks_with_kernels
from workbench.kernels.exact import posterior
from workbench.kernels.families import Kernel
from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model
from workbench.tasks import Batch, TaskSet

LENS_TASKS = TaskSet(prior="spectral-mixture", n_context=100, n_query=50, spacing="random")
_CUTOFF_GAIN = 0.5
_BAND_PASS_RISE = 0.2
_N_SIGNALS = 8


@torch.no_grad()
def layer_means(model: Hooked, batch: Batch) -> Array:
    """[task, layer, n_query]: the output head applied to each layer's H."""
    hooks = model.layer_hooks("h")
    _, cache = model.run_with_cache(batch.x, batch.y, batch.x_query, names_filter=hooks)
    means = [model.moments(model.unembed(cache[hook]), batch.y)[0] for hook in hooks]
    return torch.stack(means, dim=1).cpu().numpy()


def exact_means(batch: Batch, kernels: list[Kernel]) -> Array:
    """[task, n_query]: the mean of the GP with each task's own kernel and noise."""
    tasks = zip(kernels, batch.x, batch.y, batch.x_query, batch.noise_std, strict=True)
    return np.stack([posterior(*task).mean for task in tasks])


def layer_lens(
    model: Model, n_tasks: int = 64, seed: int = 0, tasks: TaskSet = LENS_TASKS
) -> pd.DataFrame:
    """The output head applied to each layer's H: MSE of its mean against the exact GP's.

    `tasks` must have queries, and a prior that gives kernels.
    """
    model = as_model(model)
    model.layer_hooks("h")  # refuses a model that has no H
    model.require_interpolation("the layer lens")
    batch, kernels = tasks_with_kernels(tasks, n_tasks, seed)
    errors = ((layer_means(model, batch) - exact_means(batch, kernels)[:, None]) ** 2).mean(2)
    rows = [(layer, *mean_interval(by_task)) for layer, by_task in enumerate(errors.T)]
    return of_kind(pd.DataFrame(rows, columns=["layer", "mse", "low", "high"]), "lens")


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


@torch.no_grad()
def frequency_responses(model: Model, n_context: int = 200) -> FrequencyResponses:
    """The Fourier transform of each head's attention from the centre of an even grid.

    It is averaged over signals, since cross attention depends on y.
    """
    batch = TaskSet(prior="spectral-mixture", n_context=n_context).batch(0, _N_SIGNALS)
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
