"""What the decoders' figures, tables and claims are computed from."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from workbench.decoders.evaluation import suites, theory
from workbench.decoders.evaluation.comparison import (
    BLIND,
    DEEP_KERNEL,
    FILTERBANK,
    METHODS,
    OURS,
    PFN,
    RANDOM_FEATURES,
    TRUE,
    Method,
    compare,
    decoded,
    only,
)
from workbench.paper.probe_items import PAPER_MODEL
from workbench.paper.run import Run, shared
from workbench.priors import TaskSet
from workbench.support.statistics import mean_interval

ITERATIVE = (DEEP_KERNEL, RANDOM_FEATURES)
_BANDWIDTHS = (0.01, 0.03, 0.05)
TABLES = {
    "table-1": (suites.table_1()[:-1], (40, 4, 1), ["single"]),
    "table-2": (suites.table_2("sorted"), (4, 1, 1), ["5d", "10d"]),
    "table-6": (suites.table_6(), (10, 1, 1), ["multi"]),
}
"""Each table's rows, its numbers of tasks, and its filter-bank decoders."""


def own_decoder(run: Run) -> str:
    """The decoder that is shown beside the paper's."""
    return run.options.decoder or OURS


def own_label(run: Run) -> str:
    name = Path(own_decoder(run)).name
    return name if name == own_decoder(run) else f"{name} (yours)"


def methods(run: Run, filterbanks: list[str], *others: str) -> dict[str, Method]:
    for kind in filterbanks:
        run.decoder(f"filterbank-{kind}")
    fit = partial(decoded, decoder=run.decoder(own_decoder(run)))
    chosen = only([TRUE, BLIND, FILTERBANK]) | {own_label(run): Method(fit, False, False, True)}
    for name in others:
        if name == PFN:
            predict = run.model(PAPER_MODEL).predict
            chosen[name] = Method(lambda _, predict=predict: predict)  # type: ignore[misc]
        else:
            chosen[name] = METHODS[name]
    return chosen


def scored(
    run: Run, row: suites.Row, n_tasks: int, n_slow: int, chosen: dict[str, Method]
) -> pd.DataFrame:
    """A line for each task and method, on this run's seed."""
    points = row.tasks.n_context
    assert isinstance(points, int)
    points = run.size(points, min(points, 200), min(points, 24))
    tasks = row.tasks.replace(seed=run.seed(row.tasks.seed), n_context=points)
    support = run.size(row.n_support, row.n_support, min(row.n_support, 2))
    seeded = suites.Row(row.name, tasks, n_support=support)
    return compare(seeded, n_tasks, n_slow, chosen, run.progress).drop(columns="seconds")


def mean_errors(lines: pd.DataFrame, column: str, *keys: str) -> pd.DataFrame:
    groups = lines.groupby(list(keys), sort=False)[column]
    rows = [(*key, *mean_interval(values.to_numpy()), len(values)) for key, values in groups]
    return pd.DataFrame(rows, columns=[*keys, "value", "low", "high", "n_tasks"])


@shared
def table_lines(run: Run, name: str) -> pd.DataFrame:
    rows, sizes, filterbanks = TABLES[name]
    chosen = methods(run, filterbanks, *((PFN, *ITERATIVE) if name == "table-1" else ()))
    n_tasks, n_slow = run.size(*sizes), run.size(6, 1, 0)
    return pd.concat(scored(run, r, n_tasks, n_slow, chosen).assign(row=r.name) for r in rows)


@shared
def by_context(run: Run, prior: str) -> pd.DataFrame:
    """The paper's prior, or its out-of-distribution triangle waves, as the context grows."""
    chosen, tables = methods(run, ["single"], *ITERATIVE), []
    for size in run.size((20, 50, 100, 200), (20, 100), (12, 20)):
        settings = {"n_context": size, "n_query": 50, "spacing": "random", "draw": "exact"}
        tasks = TaskSet.parse({"prior": prior, "batch_size": 1, "seed": 7500, **settings})
        lines = scored(run, suites.Row(prior, tasks), run.size(40, 6, 2), run.size(6, 1, 0), chosen)
        tables.append(lines.assign(n_context=size))
    return pd.concat(tables)


@shared
def by_realisations(run: Run, decoder: str) -> pd.DataFrame:
    counts = run.size((1, 2, 4, 8, 16, 32), (1, 4, 16), (1, 2))
    return pd.concat(
        theory.errors_by_realisations(
            run.decoder(decoder), counts, run.size(25, 4, 1), run.seed(8300), run.progress, width
        ).assign(bandwidth=f"σ = {width:g} Hz")
        for width in _BANDWIDTHS
    )


def paired_ratio(lines: pd.DataFrame, method: str, other: str, *keys: str) -> pd.Series:
    """log(MSE of `method` / MSE of `other`) on the tasks that both ran."""
    mse = lines.pivot_table("mse", ["task", *keys], "method").reindex(columns=[method, other])
    return np.log(mse[method] / mse[other]).dropna()
