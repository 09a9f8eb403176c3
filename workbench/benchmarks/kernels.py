"""The decoded kernel with a lengthscale for each input, beside scikit-learn's fitted one."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from workbench.benchmarks import Measurement, Settings, measured
from workbench.benchmarks.resources import cpu_timed
from workbench.core.arrays import Array
from workbench.core.statistics import bootstrap, mean_interval
from workbench.core.threads import one_thread
from workbench.decoders.decoding import decode
from workbench.kernels.exact import Prediction, posterior
from workbench.tasks import TaskSet

_TRUE, _FITTED = "true kernel", "fitted ARD GP"
_MAX_EXCESS_NLL = {30: 0.0, 100: 0.1}
"""By the number of points."""
_TASKS = TaskSet(
    prior="relevance",
    n_inputs=(2, 4, 10),
    n_query=100,
    spacing="tabular",
    draw="exact",
    batch_size=1,
    seed=31_000,
)


def _fitted(x: Array, y: Array, x_query: Array) -> Prediction:
    kernel = ConstantKernel() * RBF(np.full(x.shape[1], x.shape[1] ** 0.5)) + WhiteKernel(0.1)
    gp = make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, normalize_y=True))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # an idle lengthscale has no end
        return Prediction(*gp.fit(x, y).predict(x_query, return_std=True))


def _decoded(x: Array, y: Array, x_query: Array, decoder: str | None = None) -> Prediction:
    return decode(x, y, decoder=decoder).predict(x, y, x_query)


_DECODED: dict[str, Callable[..., Prediction]] = {
    "lengthscales": partial(_decoded, decoder="lengthscales"),
    "decode": _decoded,
}
_METHODS: dict[str, Callable[[Array, Array, Array], Prediction]] = {_FITTED: _fitted, **_DECODED}


@one_thread()
def _scores(tasks: TaskSet, settings: Settings) -> pd.DataFrame:
    """A row for each method and task."""
    rows = []
    for index, batch in enumerate(tasks.batches()):
        settings.progress(f"{tasks.n_context} points", index, tasks.n_tasks)
        task, y_query, truth = (
            (batch.x[0], batch.y[0], batch.x_query[0]),
            batch.y_query[0],
            batch.kernels[0],
        )
        assert truth is not None
        best = posterior(truth, *task, batch.noise_std[0])
        rows.append({"method": _TRUE, "nll": best.nll(y_query).mean()})
        for name, method in _METHODS.items():
            if not index:
                method(*task)  # loads the decoders
            found, seconds = cpu_timed(method, *task)
            rows.append({"method": name, "nll": found.nll(y_query).mean(), "seconds": seconds})
    return pd.DataFrame(rows)


def kernels(settings: Settings) -> Iterator[Measurement]:
    """Held-out NLL, and the CPU time to fit and predict, on fresh GP draws of 2 to 10 inputs."""
    for n_points, most in _MAX_EXCESS_NLL.items():
        tasks = _TASKS.replace(n_context=n_points, n_tasks=settings.size(60, 2))
        scores = dict(list(_scores(tasks, settings).groupby("method", sort=False)))
        fitted = scores[_FITTED]
        for method, own in scores.items():
            name, nll = f"{n_points} points, {method}", own["nll"].to_numpy()
            yield measured(f"{name}: median NLL", float(np.median(nll)))
            yield measured(f"{name}: mean NLL", nll.mean())
            if method != _TRUE:
                yield measured(f"{name}: mean CPU time", 1000 * own["seconds"].mean(), "ms")
            if method in _DECODED:
                excess = mean_interval(nll - fitted["nll"].to_numpy())
                yield measured(f"{name}: NLL less the fit's", excess, at_most=most)
                times = own["seconds"].to_numpy(), fitted["seconds"].to_numpy()
                ratio = bootstrap(np.divide, *times)
                yield measured(f"{name}: time over the fit's", ratio, at_most=1 / 3)
