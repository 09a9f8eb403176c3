"""Decoders against blind, fitted and true kernels."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from workbench.benchmarks import Measurement, Settings, measured
from workbench.benchmarks.resources import timed
from workbench.benchmarks.threads import worker
from workbench.core.statistics import bootstrap, mean_interval
from workbench.decoders.decoding import decode
from workbench.decoders.refiner import STEPS
from workbench.paper.evaluation import suites, theory
from workbench.paper.evaluation.comparison import (
    BLIND,
    DENSITY,
    DENSITY_REFINED,
    FILTERBANK,
    FROM_PERIODOGRAM,
    GPYTORCH,
    METHODS,
    SPECTRAL,
    SPECTRAL_REFINED,
    TRUE,
    Method,
    Problem,
    compare,
    gap_closed,
    only,
    refined_from,
)

_METRICS = {
    "mse": ("MSE", 1, ""),
    "noisy_mse": ("MSE against noisy targets", 1, ""),
    "nll": ("NLL", 1, "nats"),
    "coverage": ("95% coverage", 100, "%"),
    "wasserstein": ("Wasserstein distance", 1, "Hz"),
    "alignment": ("kernel alignment", 1, ""),
    "seconds": ("CPU time to fit and predict", 1000, "ms"),
}
_GAP_TARGETS = {
    SPECTRAL: {"sm1": 88, "sm2": 78, "sm4": 45},
    DENSITY: {"sm1": 75, "sm2": 45, "sm4": 30},
    DENSITY_REFINED: {"sm1": 90, "sm2": 70, "sm4": 45},
}
_CALIBRATED = (SPECTRAL, SPECTRAL_REFINED, DENSITY, DENSITY_REFINED)
_COVERAGE_BOUNDS = (92, 98)
_WORST_SHARE = 0.01


def _metrics(
    title: str, lines: pd.DataFrame, check_coverage: bool = False
) -> Iterator[Measurement]:
    for method, own in lines.groupby("method", sort=False):
        label = f"{title}: {method}"
        if METHODS[method].told_noise:
            label += " (told the noise)"
        for column, (name, factor, unit) in _METRICS.items():
            if column in own and own[column].notna().any():
                is_checked = check_coverage and column == "coverage" and method in _CALIBRATED
                values = factor * own[column].dropna().to_numpy()
                bounds = _COVERAGE_BOUNDS if is_checked else ()
                yield measured(f"{label}, {name}", mean_interval(values), unit, *bounds)


def _paper_table(
    title: str, rows: list[suites.Row], n_tasks: int, n_slow: int, settings: Settings
) -> Iterator[Measurement]:
    for row in rows[: settings.size(len(rows), 1)]:
        lines = compare(
            row, settings.size(n_tasks, 1), settings.size(n_slow, 0), progress=settings.progress
        )
        name = f"{title}, {row.name}"
        mse = lines.pivot(index="task", columns="method", values="mse")
        yield from _metrics(name, lines)
        ratio = bootstrap(np.divide, mse[SPECTRAL].to_numpy(), mse[DENSITY].to_numpy())
        most = 0.5 if title == "Table 1" and "periodic" in row.name else 1
        yield measured(f"{name}: spectral's MSE over density's", ratio, "×", at_most=most)
        ratio = bootstrap(np.divide, mse[DENSITY].to_numpy(), mse[FILTERBANK].to_numpy())
        yield measured(f"{name}: density's MSE over filterbank's", ratio, "×", at_most=1)
        if row.paper_oracle and row.paper_decoder:
            yield measured(f"{name}: the paper's printed oracle MSE", row.paper_oracle)
            target = 1 if title == "Table 1" else None
            over_paper = mean_interval(mse[DENSITY].to_numpy() / row.paper_decoder)
            yield measured(
                f"{name}: density's MSE over the paper's {row.paper_decoder:.3g}",
                over_paper,
                "×",
                at_most=target,
            )


def _hard_test(
    title: str, rows: list[suites.Row], n_tasks: int, n_slow: int, settings: Settings
) -> Iterator[Measurement]:
    for row in rows:
        lines = compare(
            row, settings.size(n_tasks, 2), settings.size(n_slow, 0), progress=settings.progress
        )
        name = f"{title}, {row.name}"
        nll = lines.pivot(index="task", columns="method", values="nll")
        yield from _metrics(name, lines, check_coverage=True)
        for method in (m for m in METHODS if m in nll and m not in (TRUE, BLIND)):
            target = _GAP_TARGETS.get(method, {}).get(row.name) if title == "forecast" else None
            yield measured(
                f"{name}: {method}, NLL gap closed", gap_closed(nll, method), "%", target
            )
            excess = (nll[method] - nll[TRUE]).dropna()
            worst = excess.nlargest(math.ceil(_WORST_SHARE * len(excess))).mean()
            yield measured(f"{name}: {method}, NLL over the true kernel's, worst 1%", worst, "nats")


def _seconds_of(fit: Callable[[Problem], object], repeats: int) -> float:
    """The median, for one series of 100 points."""
    batch = suites.forecast_test()[2].tasks.batch(0)
    problem = Problem(batch.x[0], batch.y, batch.noise_std[0], None)
    fit(problem)  # loads the networks
    return float(np.median([timed(fit, problem)[1] for _ in range(repeats)]))


def _decode(problem: Problem, decoder: str, refine: bool) -> None:
    decode(problem.x, problem.y, refine, decoder=decoder)


def gpytorch_seconds(settings: Settings) -> dict[str, float]:
    """Of its fit to one series of 100 points, in a fresh process for each setting of threads."""
    fit = partial(_seconds_of, METHODS[GPYTORCH].fit, settings.size(5, 1))
    if settings.quick:
        return {"this process's threads": fit()}
    seconds = {}
    for label, n_threads in (("one thread", 1), ("default threads", None)):
        with worker(n_threads) as pool:
            seconds[label] = pool.submit(fit).result()
    return seconds


def speed(settings: Settings) -> Iterator[Measurement]:
    """The kernel alone, from one series of 100 points, against GPyTorch at its faster setting."""
    by_threads = gpytorch_seconds(settings)
    for label, seconds in by_threads.items():
        yield measured(f"GPyTorch fit, {label}", 1000 * seconds, "ms")
    slow = min(by_threads.values())
    yield measured("GPyTorch fit", 1000 * slow, "ms")
    for name, decoder, refine in (
        (SPECTRAL, SPECTRAL, False),
        (SPECTRAL_REFINED, SPECTRAL, True),
        (DENSITY, DENSITY, False),
        (DENSITY_REFINED, DENSITY, True),
    ):
        # The user's own call, with its checks.
        seconds = _seconds_of(
            partial(_decode, decoder=decoder, refine=refine), settings.size(200, 3)
        )
        least = 250 if name == SPECTRAL else None
        yield measured(name, 1000 * seconds, "ms")
        yield measured(f"{name}: speed-up over GPyTorch", slow / seconds, "×", at_least=least)


def _steps_in(seconds: float, start: str, repeats: int) -> int:
    """The fewest steps of refinement from `start` that take at least this long."""
    for steps in range(1, 4 * STEPS):
        if _seconds_of(partial(refined_from, start=start, steps=steps), repeats) >= seconds:
            break
    return steps


def _lead(nll: pd.DataFrame, ours: str, other: str) -> tuple[float, float, float]:
    """In points of the gap between the blind kernel and the true one."""
    columns = (nll[method].to_numpy() for method in (ours, other, BLIND, TRUE))
    return bootstrap(lambda own, rival, blind, true: 100 * (rival - own) / (blind - true), *columns)


def equal_time(settings: Settings) -> Iterator[Measurement]:
    """One pass of the decoder, against as many steps from a Lomb-Scargle start as take its time."""
    repeats = settings.size(50, 1)
    steps = _steps_in(_seconds_of(METHODS[SPECTRAL].fit, repeats), FROM_PERIODOGRAM, repeats)
    yield measured("equal time: steps from the Lomb-Scargle start", steps)
    rival = "Lomb-Scargle, refined for the same time"
    methods = only([TRUE, BLIND, SPECTRAL, FROM_PERIODOGRAM])
    methods[rival] = Method(partial(refined_from, start=FROM_PERIODOGRAM, steps=steps))
    for row in suites.forecast_test():
        lines = compare(row, settings.size(300, 2), 0, methods, settings.progress)
        nll = lines.pivot(index="task", columns="method", values="nll")
        label, unit = f"{row.name}: spectral's lead over", "points of the gap"
        lead = _lead(nll, SPECTRAL, rival)
        yield measured(f"{label} {rival}", lead, unit)
        yield measured(f"{label} {rival}, low end of the interval", lead[1], unit, at_least=0)
        yield measured(f"{label} all {STEPS} steps", _lead(nll, SPECTRAL, FROM_PERIODOGRAM), unit)


def identifiability(settings: Settings) -> Iterator[Measurement]:
    for decoder in ("filterbank-paper-single", "filterbank-paper-multi", DENSITY, SPECTRAL):
        change = theory.rescaling_change(decoder, settings.size(10, 1))
        yield measured(f"{decoder}: change of shape when y is rescaled", change, at_most=1e-4)
    ratio = mean_interval(theory.scale_estimates(settings.size(4000, 100)))
    yield measured("analytic scale over the true scale", ratio, "×", 0.95, 1.05)
    counts = (1, 4) if settings.quick else (1, 2, 4, 8, 16, 32, 64)
    for decoder in ("filterbank-paper-multi", DENSITY, SPECTRAL):
        lines = theory.errors_by_realisations(
            decoder, counts, settings.size(30, 2), progress=settings.progress
        )
        for count, own in lines.groupby("realisations"):
            for column in lines.columns[1:]:
                yield measured(
                    f"{decoder}, M = {count}: error in {column}",
                    mean_interval(own[column].to_numpy()),
                )
        rises = int((lines.groupby("realisations")["wasserstein"].mean().diff() > 0).sum())
        yield measured(
            f"{decoder}: rises of Wasserstein distance as M doubles",
            rises,
            at_most=0 if decoder in (DENSITY, SPECTRAL) else None,
        )


def relevance(settings: Settings) -> Iterator[Measurement]:
    """Does the additive decoder tell which inputs matter, from unsorted points?"""
    for row in suites.table_2("random")[1 : settings.size(10, 2) : 5]:
        idle = []
        for task in range(settings.size(3, 1)):
            batch = row.tasks.batch(task)
            is_active = np.array([values[0] for values in batch.params.values()]) > 0
            idle.append(
                100 * decode(batch.x[0], batch.y[: row.n_support]).relevance[~is_active].sum()
            )
        yield measured(
            f"{row.name}: variance given to inputs that do not matter",
            mean_interval(np.array(idle)),
            "%",
        )


PARTS = {
    "forecast": partial(_hard_test, "forecast", suites.forecast_test(), 300, 10),
    "sparse": partial(_hard_test, "sparse", suites.sparse_test(), 300, 3),
    "table1": partial(_paper_table, "Table 1", suites.table_1(), 300, 2),
    "table6": partial(_paper_table, "Table 6", suites.table_6(), 10, 1),
    "table2": partial(_paper_table, "Table 2", suites.table_2("sorted"), 3, 1),
    "table2-unsorted": partial(_paper_table, "Table 2 unsorted", suites.table_2("random"), 2, 0),
    "relevance": relevance,
    "identifiability": identifiability,
    "equal-time": equal_time,
    "speed": speed,
}
