"""Every way of getting a kernel, scored on the same tasks."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch

from workbench.core.arrays import Array
from workbench.core.progress import Progress, in_notebook
from workbench.core.statistics import NORMAL_95, bootstrap
from workbench.core.threads import one_thread
from workbench.decoders.bank_decoder import in_units
from workbench.decoders.base import Decoder
from workbench.decoders.filterbank import PAPER_THRESHOLD, FilterBank
from workbench.decoders.loading import as_decoder, refine_from
from workbench.decoders.refiner import STEPS, in_band, start_from_power
from workbench.kernels import bank
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.exact import Prediction, draw_exact
from workbench.kernels.families import Additive, Kernel, Stationary
from workbench.kernels.spectra import alignment, wasserstein
from workbench.models.checkpoints import resolve_device
from workbench.models.hooked import Hooked
from workbench.paper.evaluation import baselines
from workbench.paper.evaluation.baselines import FittedKernel, Predictor
from workbench.paper.evaluation.suites import Row
from workbench.tasks import Batch
from workbench.tasks.priors.gaussian import PAPER_BAND, blind_kernel

TRUE, BLIND, FILTERBANK = "true kernel", "blind", "filterbank"
DENSITY, DENSITY_REFINED = "density", "density, refined"
SPECTRAL, SPECTRAL_REFINED = "spectral", "spectral, refined"
STREAM_FILTERBANK = "filterbank-spectral"
FROM_BLIND, FROM_PERIODOGRAM, GPYTORCH = "blind, refined", "Lomb-Scargle, refined", "GPyTorch"
PFN, DEEP_KERNEL, RANDOM_FEATURES = "PFN", "deep kernel", "random features"


@dataclass(frozen=True)
class Problem:
    """What a method may look at. Only those marked `told_noise` read the last two."""

    x: Array
    y: Array
    """[M, points]"""
    noise_std: float
    truth: Kernel | None


@dataclass(frozen=True)
class Method:
    fit: Callable[[Problem], Predictor | None]
    """None where the method does not apply."""
    told_noise: bool = False
    is_slow: bool = False
    takes_several_inputs: bool = False


def decoded(problem: Problem, decoder: Decoder | str, refine: bool = False) -> FittedKernel:
    kernel = as_decoder(decoder).ignoring_fast_cycles().decode(problem.x, problem.y, refine)
    return FittedKernel(kernel, kernel.noise_std)


def filterbank_name(family: str, n_realisations: int) -> str:
    """Of a shipped decoder of one input; `family` is "paper" or "spectral"."""
    return f"filterbank-{family}-{'multi' if n_realisations > 1 else 'single'}"


def additive_filterbank_name(n_inputs: int) -> str:
    return f"filterbank-paper-{n_inputs}d"


def _filterbank(problem: Problem, family: str) -> FittedKernel:
    """At the paper's threshold."""
    if problem.x.ndim > 1:
        decoder = as_decoder(additive_filterbank_name(problem.x.shape[1]))
    else:
        decoder = as_decoder(filterbank_name(family, len(problem.y)))
    assert isinstance(decoder, FilterBank)
    found = decoded(problem, decoder.at_threshold(PAPER_THRESHOLD))
    return FittedKernel(found.kernel, problem.noise_std)


@one_thread()
@torch.no_grad()
def refined_from(problem: Problem, start: str, steps: int = STEPS) -> FittedKernel:
    """Our refinement, started from the blind kernel or from a Lomb-Scargle periodogram."""
    power = np.ones(bank.N_BINS)
    if start != BLIND:
        used = in_band(power) > 0
        power[used] = baselines.lomb_scargle(problem.x, problem.y, bank.FREQUENCIES[used])
    first = start_from_power(in_band(power)[None], resolve_device(None))
    y = problem.y[None]
    return FittedKernel(*in_units(refine_from(problem.x, y, first, steps), y, np.ones(1))[0])


def _gpytorch(problem: Problem) -> FittedKernel:
    start = baselines.periodogram_start(
        problem.x, problem.y, np.linspace(*PAPER_BAND, 101), 4, 0.05
    )
    return baselines.gpytorch_mixture(problem.x, problem.y, start)


def own_prediction(model: Hooked) -> Method:
    """A PFN's prediction, with no explicit kernel."""
    return Method(lambda _: model.predict)


def _true_family(problem: Problem) -> FittedKernel | None:
    if not problem.truth:
        return None
    evaluations = 200 if problem.x.ndim == 1 else 60
    return baselines.true_family(
        problem.x, problem.y, problem.truth, problem.noise_std, evaluations
    )


def _true_kernel(problem: Problem) -> FittedKernel | None:
    return FittedKernel(problem.truth, problem.noise_std) if problem.truth else None


def _blind_kernel(problem: Problem) -> FittedKernel:
    """With several inputs, each gets an equal share of the variance."""
    blind = blind_kernel()
    if problem.x.ndim == 1:
        return FittedKernel(blind, problem.noise_std)
    n_inputs = problem.x.shape[1]
    return FittedKernel(Additive((blind.scaled(1 / n_inputs),) * n_inputs), problem.noise_std)


METHODS = {
    TRUE: Method(_true_kernel, told_noise=True, takes_several_inputs=True),
    BLIND: Method(_blind_kernel, told_noise=True, takes_several_inputs=True),
    PFN: Method(lambda _: as_decoder("density").model.predict),  # loaded on use
    FILTERBANK: Method(
        partial(_filterbank, family="paper"), told_noise=True, takes_several_inputs=True
    ),
    STREAM_FILTERBANK: Method(partial(_filterbank, family="spectral"), told_noise=True),
    SPECTRAL: Method(partial(decoded, decoder="spectral"), takes_several_inputs=True),
    SPECTRAL_REFINED: Method(partial(decoded, decoder="spectral", refine=True)),
    "spectral-linear": Method(partial(decoded, decoder="spectral-linear")),
    "spectral on the untrained twin": Method(partial(decoded, decoder="spectral-twin")),
    "spectral on a periodogram": Method(partial(decoded, decoder="spectral-periodogram")),
    DENSITY: Method(partial(decoded, decoder="density"), takes_several_inputs=True),
    DENSITY_REFINED: Method(partial(decoded, decoder="density", refine=True)),
    "density-fast": Method(partial(decoded, decoder="density-fast")),
    "density on the untrained twin": Method(partial(decoded, decoder="density-twin")),
    "density on a periodogram": Method(partial(decoded, decoder="density-periodogram")),
    FROM_BLIND: Method(partial(refined_from, start=BLIND)),
    FROM_PERIODOGRAM: Method(partial(refined_from, start=FROM_PERIODOGRAM)),
    GPYTORCH: Method(_gpytorch, is_slow=True),
    "true family, fitted": Method(
        _true_family, told_noise=True, is_slow=True, takes_several_inputs=True
    ),
    DEEP_KERNEL: Method(lambda p: baselines.deep_kernel(p.x, p.y), is_slow=True),
    RANDOM_FEATURES: Method(lambda p: baselines.random_features(p.x, p.y), is_slow=True),
}


def _spectra(kernel: Kernel | None) -> tuple[Stationary, ...]:
    if isinstance(kernel, Additive | DecodedKernel):
        return kernel.parts
    return (kernel,) if isinstance(kernel, Stationary) else ()


def _kernel_scores(predictor: Predictor, problem: Problem) -> dict[str, float]:
    if not isinstance(predictor, FittedKernel) or problem.truth is None:
        return {}
    scores = {"alignment": alignment(predictor.kernel, problem.truth, problem.x[:100])}
    if found := _spectra(predictor.kernel):
        pairs = list(zip(found, _spectra(problem.truth), strict=True))
        active = [(a, b) for a, b in pairs if a.total_variance and b.total_variance]
        scores["wasserstein"] = float(np.mean([wasserstein(a, b) for a, b in active]))
    return scores


def _prediction_scores(found: Prediction, f: Array, y: Array) -> dict[str, float]:
    return {
        "mse": float(np.mean((found.mean - f) ** 2)),
        "noisy_mse": float(np.mean((found.mean - y) ** 2)),
        "nll": float(found.nll(y).mean()),
        "coverage": float(np.mean(np.abs(found.mean - y) < NORMAL_95 * found.std)),
    }


def _problem(row: Row, batch: Batch, task: int) -> Problem:
    x, y = batch.x[0], batch.y[: row.n_support]
    noise_std, truth = batch.noise_std[0], batch.kernels[0]
    if row.support_points and truth:
        rng = np.random.default_rng([row.tasks.seed, task, row.support_points])
        x = np.linspace(*row.tasks.domain, row.support_points)
        y = rng.normal(draw_exact(truth, x, rng, row.n_support), noise_std)
    return Problem(x, y, noise_std, truth)


@one_thread()
def compare(
    row: Row,
    n_tasks: int,
    n_slow: int = 0,
    methods: dict[str, Method] = METHODS,
    progress: Progress = in_notebook,
) -> pd.DataFrame:
    """A line for each task and method; slow methods get the first `n_slow` tasks only.

    `seconds` is CPU time, which a busy machine distorts far less than the clock's.
    """
    lines = []
    tested = slice(row.n_support if row.tasks.realisations > row.n_support else 0, None)
    for task in range(n_tasks):
        progress(row.name, task, n_tasks)
        batch = row.tasks.batch(task)
        problem = _problem(row, batch, task)
        for name, method in methods.items():
            if method.is_slow and task >= n_slow:
                continue
            if problem.x.ndim > 1 and not method.takes_several_inputs:
                continue
            start = time.process_time()
            if (predictor := method.fit(problem)) is None:
                continue
            found = predictor(batch.x[0], batch.y[tested], batch.x_query[0])
            scores = {"seconds": time.process_time() - start, **_kernel_scores(predictor, problem)}
            scores |= _prediction_scores(found, batch.f_query[tested], batch.y_query[tested])
            lines.append({"task": task, "method": name, **scores})
    return pd.DataFrame(lines)


def gap_closed(nll: pd.DataFrame, method: str) -> tuple[float, float, float]:
    """The percentage of the way from the blind kernel's mean NLL to the true kernel's."""
    paired = nll.dropna(subset=method)
    columns = (paired[name].to_numpy() for name in (method, BLIND, TRUE))
    return bootstrap(lambda own, blind, true: 100 * (blind - own) / (blind - true), *columns)


def only(names: Iterable[str]) -> dict[str, Method]:
    return {name: METHODS[name] for name in names}
