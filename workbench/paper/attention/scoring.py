"""A PFN's error beside that of the exact GP that knows the true kernel."""

import numpy as np
import pandas as pd

from workbench.core.errors import InputError
from workbench.core.statistics import mean_interval
from workbench.kernels.exact import posterior
from workbench.models.pfn.model import HookedPFN
from workbench.models.training import evaluate
from workbench.tasks import Batch, TaskSet


def exact_scores(tasks: TaskSet) -> pd.DataFrame:
    """A line for each task: MSE against the noise-free function, NLL against noisy targets.

    `mean_mse` is that of predicting the context's mean everywhere.
    """
    lines = []
    for batch in tasks.batches():
        for i, kernel in enumerate(batch.kernels):
            if kernel is None:
                raise InputError(f"Prior {tasks.prior!r} has no kernel, and so no exact GP.")
            fit = posterior(kernel, batch.x[i], batch.y[i], batch.x_query[i], batch.noise_std[i])
            line = {
                "gp_mse": np.mean((fit.mean - batch.f_query[i]) ** 2),
                "gp_nll": np.mean(fit.nll(batch.y_query[i])),
                "mean_mse": np.mean((batch.y[i].mean() - batch.f_query[i]) ** 2),
                "noise_var": batch.noise_std[i] ** 2,
            }
            lines.append(line)
    return pd.DataFrame(lines)


def paired_scores(model: HookedPFN, tasks: TaskSet) -> pd.DataFrame:
    mse, nll = evaluate(model, tasks)
    return exact_scores(tasks).assign(mse=mse, nll=nll)


def with_interval(name: str, figures: tuple[float, float, float]) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), figures, strict=True))


def summarise(scores: pd.DataFrame) -> dict[str, float]:
    excess = mean_interval((scores["mse"] - scores["gp_mse"]).to_numpy())
    return scores.drop(columns="noise_var").mean().to_dict() | with_interval("excess_mse", excess)


def order_dependence(model: HookedPFN, batch: Batch) -> float:
    """The RMS change of the predictive mean when the context is shuffled, in y's units."""
    order = np.random.default_rng(0).permutation(batch.y.shape[1])
    given, shuffled = (
        model.predict(batch.x[:, rows], batch.y[:, rows], batch.x_query).mean
        for rows in (slice(None), order)
    )
    return float(np.sqrt(np.mean((given - shuffled) ** 2)))
