"""Decoders against blind, fitted and true kernels."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from workbench.benchmarks import Measurement, Settings, measured
from workbench.benchmarks.resources import timed
from workbench.decoders.decoding import decode
from workbench.decoders.evaluation import suites, theory
from workbench.decoders.evaluation.comparison import (
    BLIND,
    FILTERBANK,
    FROM_BLIND,
    FROM_PERIODOGRAM,
    GPYTORCH,
    METHODS,
    OURS,
    REFINED,
    TRUE,
    Method,
    Problem,
    compare,
    gap_closed,
    only,
    refined_from,
)
from workbench.decoders.refiner import STEPS
from workbench.support.statistics import bootstrap, mean_interval

_METRICS = {
    "mse": ("MSE", 1, ""),
    "nll": ("NLL", 1, "nats"),
    "coverage": ("95% coverage", 100, "%"),
    "wasserstein": ("Wasserstein distance", 1, "Hz"),
    "alignment": ("kernel alignment", 1, ""),
    "seconds": ("time to fit and predict", 1000, "ms"),
}
_GAP_TARGETS = {OURS: {"sm1": 75, "sm2": 45, "sm4": 30}, REFINED: {"sm1": 90, "sm2": 70, "sm4": 45}}


def _metrics(
    title: str, lines: pd.DataFrame, check_coverage: bool = False
) -> Iterator[Measurement]:
    for method, own in lines.groupby("method", sort=False):
        label = f"{title}: {method}{' (told the noise)' * METHODS[method].told_noise}"
        for column, (name, factor, unit) in _METRICS.items():
            if column in own and own[column].notna().any():
                is_checked = check_coverage and column == "coverage" and method in (OURS, REFINED)
                values = factor * own[column].dropna().to_numpy()
                yield measured(
                    f"{label}, {name}", mean_interval(values), unit, *(92, 98) * is_checked
                )


def _paper_table(
    title: str, rows: list[suites.Row], n_tasks: int, n_slow: int, settings: Settings
) -> Iterator[Measurement]:
    for row in rows[: settings.size(len(rows), 1)]:
        lines = compare(
            row, settings.size(n_tasks, 1), settings.size(n_slow, 0), progress=settings.progress
        )
        name, mse = (
            f"{title}, {row.name}",
            lines.pivot(index="task", columns="method", values="mse"),
        )
        yield from _metrics(name, lines)
        ratio = bootstrap(np.divide, mse[OURS].to_numpy(), mse[FILTERBANK].to_numpy())
        yield measured(f"{name}: density's MSE over filterbank's", ratio, "×", at_most=1)
        if row.paper_oracle and row.paper_decoder:
            yield measured(f"{name}: the paper's printed oracle MSE", row.paper_oracle)
            target = 1 if title == "Table 1" else None
            over_paper = mean_interval(mse[OURS].to_numpy() / row.paper_decoder)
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
        name, nll = (
            f"{title}, {row.name}",
            lines.pivot(index="task", columns="method", values="nll"),
        )
        yield from _metrics(name, lines, check_coverage=True)
        for method in (m for m in METHODS if m in nll and m not in (TRUE, BLIND)):
            target = _GAP_TARGETS.get(method, {}).get(row.name) if title == "forecast" else None
            yield measured(
                f"{name}: {method}, NLL gap closed", gap_closed(nll, method), "%", target
            )


def _median_seconds(method: Method, repeats: int) -> float:
    batch = suites.forecast_test()[2].tasks.batch(0)
    problem = Problem(batch.x[0], batch.y, batch.noise_std[0], None)
    METHODS[REFINED].fit(problem)  # loads the networks
    return float(np.median([timed(method.fit, problem)[1] for _ in range(repeats)]))


def speed(settings: Settings) -> Iterator[Measurement]:
    """The kernel alone, from one series of 100 points."""
    slow = _median_seconds(METHODS[GPYTORCH], settings.size(5, 1))
    yield measured("GPyTorch fit", 1000 * slow, "ms")
    for name, least in ((OURS, 200), (REFINED, 50)):
        seconds = _median_seconds(METHODS[name], settings.size(200, 3))
        yield measured(name, 1000 * seconds, "ms")
        yield measured(f"{name}: speed-up over GPyTorch", slow / seconds, "×", at_least=least)


def equal_time(settings: Settings) -> Iterator[Measurement]:
    """The other starts skip the PFN, so they get the extra steps that fit in its time."""
    repeats, methods = settings.size(50, 2), only([TRUE, BLIND, REFINED])
    budget = _median_seconds(METHODS[REFINED], repeats)
    for name, start in ((FROM_BLIND, BLIND), (FROM_PERIODOGRAM, FROM_PERIODOGRAM)):
        steps = int(np.ceil(STEPS * budget / _median_seconds(METHODS[name], repeats)))
        methods[name] = Method(partial(refined_from, start=start, steps=steps))
        yield measured(f"equal time: steps of {name}, against our {STEPS}", steps)
    for row in suites.forecast_test():
        lines = compare(row, settings.size(150, 2), 0, methods, settings.progress)
        nll = lines.pivot(index="task", columns="method", values="nll")
        for name in (FROM_BLIND, FROM_PERIODOGRAM):
            columns = (nll[method].to_numpy() for method in (REFINED, name, BLIND, TRUE))
            lead = bootstrap(
                lambda ours, other, blind, true: 100 * (other - ours) / (blind - true), *columns
            )
            yield measured(
                f"equal time, {row.name}: our lead over {name}",
                lead,
                "points of the gap",
                at_least=0,
            )


def identifiability(settings: Settings) -> Iterator[Measurement]:
    for decoder in ("filterbank-single", "filterbank-multi", "density"):
        change = theory.rescaling_change(decoder, settings.size(10, 1))
        yield measured(f"{decoder}: change of shape when y is rescaled", change, at_most=1e-4)
    ratio = mean_interval(theory.scale_estimates(settings.size(4000, 100)))
    yield measured("analytic scale over the true scale", ratio, "×", 0.95, 1.05)
    counts = (1, 4) if settings.quick else (1, 2, 4, 8, 16, 32, 64)
    for decoder in ("filterbank-multi", "density"):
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
            at_most=0 if decoder == OURS else None,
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
    "table1": partial(_paper_table, "Table 1", suites.table_1(), 50, 2),
    "table6": partial(_paper_table, "Table 6", suites.table_6(), 10, 1),
    "table2": partial(_paper_table, "Table 2", suites.table_2("sorted"), 3, 1),
    "table2-unsorted": partial(_paper_table, "Table 2 unsorted", suites.table_2("random"), 2, 0),
    "relevance": relevance,
    "identifiability": identifiability,
    "equal-time": equal_time,
    "speed": speed,
}
