"""One PFN at many dimensions: against the exact GP, on real tables, and under a probe."""

from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt, PositiveInt

import probes
from probes.scoring import SHUFFLED, shuffled
from probes.splits import MIN_TASKS
from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.progress import Progress, in_notebook
from workbench.core.specs import Spec
from workbench.core.statistics import bootstrap, mean_interval
from workbench.models.activations.collection import UNPOOLED, collect
from workbench.models.checkpoints import load
from workbench.models.pfn.model import HookedPFN
from workbench.models.twins import TWIN
from workbench.paper.attention.results import Tables
from workbench.paper.attention.scoring import TABLE_BASELINES, paired_scores, with_interval
from workbench.probing.controls import MODEL
from workbench.reading.regression import read_numbers
from workbench.tasks import TaskSet

_PROBED_INPUTS = 8
_MIN_RELEVANCE = 1e-3
_MIN_SHARE = 1e-6
"""Both are added before a logarithm, since an input may not matter at all."""


class AnyDimension(Spec):
    kind: Literal["any-dimension"] = "any-dimension"
    description: str = ""
    model: str = "dva-nd"
    n_inputs: tuple[PositiveInt, ...] = Field((2, 5, 10), min_length=1)
    n_tasks: int = Field(400, ge=MIN_TASKS)
    n_context: int = Field(200, ge=12)
    tables: tuple[str, ...] = ()
    """Files of numbers, whose `target` column is predicted from the others."""
    target: str = "y"
    n_splits: PositiveInt = 10
    seed: NonNegativeInt = 6200


def _tasks(spec: AnyDimension, prior: str, n_inputs: int) -> TaskSet:
    sizes = {"n_inputs": n_inputs, "n_context": spec.n_context, "n_tasks": spec.n_tasks}
    usual = {"n_query": 100, "spacing": "random", "draw": "exact", "batch_size": 20}
    return TaskSet.parse({"prior": prior, "seed": spec.seed, **sizes, **usual})


def reference_family(
    model: HookedPFN, spec: AnyDimension, progress: Progress = in_notebook
) -> pd.DataFrame:
    """MSE against noisy targets: the noise-free MSE plus the noise's variance."""
    lines = []
    for done, n_inputs in enumerate(spec.n_inputs):
        progress("the reference family", done, len(spec.n_inputs))
        scores = paired_scores(model, _tasks(spec, "rbf", n_inputs))
        ours, exact = (
            (scores[name] + scores["noise_var"]).to_numpy() for name in ("mse", "gp_mse")
        )
        ratio = with_interval("ratio", bootstrap(np.divide, ours, exact))
        lines.append({"n_inputs": n_inputs, "mse": ours.mean(), "gp_mse": exact.mean(), **ratio})
    return pd.DataFrame(lines)


def _marginal_fits(x: Array, y: Array) -> Array:
    """A control with no network: the share of y that a cubic in each input alone explains.

    x is [task, n_context, n_inputs], and the result [task, n_inputs, feature].
    """
    powers = x.mT[..., None] ** np.arange(4)
    basis = np.linalg.qr(powers).Q[..., 1:]  # orthonormal, and without the constant
    coefficients = (y[:, None, None] @ basis)[:, :, 0]
    sum_of_squares = y.var(1) * y.shape[1]
    shares = coefficients**2 / sum_of_squares[:, None, None]
    total = shares.sum(-1, keepdims=True)
    features = np.concatenate([shares, total, total / total.sum(1, keepdims=True)], axis=-1)
    return np.concatenate([np.sqrt(features), np.log(features + _MIN_SHARE)], axis=-1)


def relevance_probe(
    model: HookedPFN, spec: AnyDimension, progress: Progress = in_notebook
) -> pd.DataFrame:
    """Ridge R² for the log of each input's relevance, from its row of the input stream."""
    if model.cfg.attention != "relevance":
        raise InputError("Only a model with relevance attention has a row for each input.")
    tasks = _tasks(spec, "relevance", _PROBED_INPUTS).replace(n_query=0)
    hooks = [f"blocks.{layer}.attn.hook_inputs" for layer in range(model.cfg.n_layers)]
    found, twin = (
        collect(network, tasks, hooks, UNPOOLED, progress=progress)
        for network in (model, model.untrained_twin())
    )
    labels = np.log10(np.column_stack([*found.labels.values()]).ravel() + _MIN_RELEVANCE)
    task_of_row = np.arange(len(labels)) // _PROBED_INPUTS
    split = probes.split_tasks(len(labels), spec.seed, task_of_row)
    marginal = np.concatenate([_marginal_fits(batch.x, batch.y) for batch in tasks.batches()])
    lines = []
    for layer, hook in enumerate(hooks):
        sources = {
            MODEL: (found[hook], labels),
            TWIN: (twin[hook], labels),
            SHUFFLED: (found[hook], shuffled(labels)),
            "marginal fits": (marginal, labels),
        }
        for source, (features, targets) in sources.items():
            rows = features.reshape(len(targets), -1).astype(np.float32)
            score = probes.evaluate(rows, targets, split=split)
            lines.append((layer, source, score.r2, score.low, score.high))
    return pd.DataFrame(lines, columns=["layer", "source", "r2", "r2_low", "r2_high"])


def real_table(
    model: HookedPFN, path: Path, spec: AnyDimension, progress: Progress = in_notebook
) -> pd.DataFrame:
    """RMSE on all other rows, given `n_context` at random; the interval is over the splits."""
    x, y = read_numbers(path, spec.target)
    if len(y) <= spec.n_context or not x.size:
        raise InputError(f"{path} needs an input column, and over {spec.n_context} complete rows.")
    rng, errors = np.random.default_rng(spec.seed), []
    for done in range(spec.n_splits):
        progress(path.name, done, spec.n_splits)
        known, rest = np.split(rng.permutation(len(y)), [spec.n_context])
        varies = np.ptp(x[known], axis=0) > 0
        scaled = (x - x[known].mean(0)) / np.where(varies, x[known].std(0), 1)
        means = {spec.model: model.predict(x[known], y[known], x[rest]).mean}
        for name, fit in TABLE_BASELINES.items():
            means[name] = fit(scaled[known], y[known]).predict(scaled[rest])
        errors.append({name: np.sqrt(np.mean((m - y[rest]) ** 2)) for name, m in means.items()})
    return pd.DataFrame(
        {"table": path.stem, "method": name, **with_interval("rmse", mean_interval(np.array(rmse)))}
        for name, rmse in pd.DataFrame(errors).items()
    )


def any_dimension(
    spec: AnyDimension,
    data: Path | None,
    device: str | None = None,
    progress: Progress = in_notebook,
) -> Tables:
    """`data` is the folder of the spec's tables; without it they are left out."""
    model = load(spec.model, device)
    real = [real_table(model, data / name, spec, progress) for name in spec.tables] if data else []
    tables = {
        "reference": reference_family(model, spec, progress),
        "relevance": relevance_probe(model, spec, progress),
    }
    if real:
        tables["tables"] = pd.concat(real, ignore_index=True)
    return tables
