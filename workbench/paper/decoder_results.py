"""What the decoders' figures, tables and claims are computed from."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from workbench.core.statistics import mean_interval
from workbench.paper.evaluation import suites, theory
from workbench.paper.evaluation.comparison import (
    BLIND,
    DEEP_KERNEL,
    FILTERBANK,
    METHODS,
    PFN,
    RANDOM_FEATURES,
    SPECTRAL,
    STREAM_FILTERBANK,
    TRUE,
    Method,
    additive_filterbank_name,
    compare,
    decoded,
    filterbank_name,
    only,
    own_prediction,
)
from workbench.paper.probe_items import PAPER_MODEL
from workbench.paper.run import Run, shared
from workbench.tasks import TaskSet

ITERATIVE = (DEEP_KERNEL, RANDOM_FEATURES)
_BANDWIDTHS = (0.01, 0.03, 0.05)
STREAM_MODEL = "dva-spectral"
MORE_NOISE = 0.1
_MAX_POINTS_TO_FIT = 100
"""Beyond this, the iterative methods would take longer than on all smaller contexts together."""


@dataclass(frozen=True)
class PaperTable:
    rows: list[suites.Row]
    """Under the reading most favourable to the paper."""
    harder: list[suites.Row]
    n_tasks: tuple[int, int, int]
    """In a full, a quick and a tiny run."""
    metric: str
    """The oracles of Tables 2 and 6 never fall below our noise variance, as if scored with it."""


def _table(rows: list[suites.Row], n_tasks: tuple[int, int, int], metric: str) -> PaperTable:
    sharp = [row for row in rows if suites.smooth_variants([row])]
    return PaperTable(suites.favourable(rows), sharp, n_tasks, metric)


_ON_THE_FIXED_GRID = [replace(row, support_points=suites.PAPER_POINTS) for row in suites.table_6()]
TABLES = {
    "table-1": _table(suites.table_1(), (40, 4, 1), "mse"),
    "table-2": PaperTable(suites.table_2("sorted"), [], (30, 1, 1), "noisy_mse"),
    "table-6": _table(_ON_THE_FIXED_GRID, (30, 1, 1), "noisy_mse"),
}


def own_decoder(run: Run) -> str:
    """The decoder that is shown beside the paper's."""
    return run.options.decoder or SPECTRAL


def own_label(run: Run) -> str:
    name = Path(own_decoder(run)).name
    return name if name == own_decoder(run) else f"{name} (yours)"


def methods(run: Run, n_realisations: int, *others: str) -> dict[str, Method]:
    """For tasks of one input."""
    for family in ("paper", "spectral"):
        run.decoder(filterbank_name(family, n_realisations))
    fit = partial(decoded, decoder=run.decoder(own_decoder(run)))
    chosen = only([TRUE, BLIND, FILTERBANK, STREAM_FILTERBANK]) | {own_label(run): Method(fit)}
    for name in others:
        if name == PFN:
            chosen[name] = own_prediction(run.model(PAPER_MODEL))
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
    grid = row.support_points and run.size(row.support_points, row.support_points, points)
    seeded = suites.Row(row.name, tasks, n_support=support, support_points=grid)
    return compare(seeded, n_tasks, n_slow, chosen, run.progress).drop(columns="seconds")


def mean_errors(lines: pd.DataFrame, column: str, *keys: str) -> pd.DataFrame:
    groups = lines.groupby(list(keys), sort=False)[column]
    rows = [(*key, *mean_interval(values.to_numpy()), len(values)) for key, values in groups]
    return pd.DataFrame(rows, columns=[*keys, "value", "low", "high", "n_tasks"])


def _additive_methods(run: Run) -> dict[str, Method]:
    """Our decoder fits one input after another, which is slow."""
    for n_inputs in (5, 10):
        run.decoder(additive_filterbank_name(n_inputs))
    fit = partial(decoded, decoder=run.decoder(SPECTRAL))
    ours = Method(fit, is_slow=True, takes_several_inputs=True)
    return only([TRUE, BLIND, FILTERBANK]) | {SPECTRAL: ours}


@shared
def table_lines(run: Run, name: str) -> pd.DataFrame:
    table = TABLES[name]
    if name == "table-1":
        chosen, n_slow = methods(run, 1, PFN, *ITERATIVE), run.size(5, 1, 0)
        chosen[STREAM_MODEL] = own_prediction(run.shipped_model(STREAM_MODEL))
    elif name == "table-2":
        chosen, n_slow = _additive_methods(run), run.size(3, 0, 0)
    else:
        chosen, n_slow = methods(run, table.rows[0].n_support), 0
    n_tasks = run.size(*table.n_tasks)
    return pd.concat(
        scored(run, row, n_tasks, slow, chosen).assign(row=row.name)
        for rows, slow in ((table.rows, n_slow), (table.harder, 0))
        for row in rows
    )


def _growing_context(run: Run, n_slow: int, chosen: dict[str, Method], **task: Any) -> pd.DataFrame:
    tables = []
    for size in run.size((20, 50, 100, 200), (20, 100), (12, 20)):
        settings = {"n_context": size, "n_query": 50, "spacing": "random", "draw": "exact"}
        tasks = TaskSet.parse({"batch_size": 1, "seed": 7500, **settings, **task})
        slow = n_slow if size <= _MAX_POINTS_TO_FIT else 0
        lines = scored(run, suites.Row(tasks.prior, tasks), run.size(30, 6, 2), slow, chosen)
        tables.append(lines.assign(n_context=size))
    return pd.concat(tables)


@shared
def by_context(run: Run, prior: str) -> pd.DataFrame:
    """The paper's prior, or its out-of-distribution triangle waves, as the context grows."""
    return _growing_context(run, run.size(5, 1, 0), methods(run, 1, *ITERATIVE), prior=prior)


@shared
def by_context_in_noise(run: Run) -> pd.DataFrame:
    """The paper's prior with more noise. It gives no noise level for its Figure 14."""
    options = {"noise": (MORE_NOISE, MORE_NOISE)}
    return _growing_context(run, 0, methods(run, 1), prior="spectral-mixture", options=options)


@shared
def by_realisations(run: Run, decoder: str) -> pd.DataFrame:
    counts = run.size((1, 2, 4, 8, 16, 32), (1, 4, 16), (1, 2))
    measure = partial(
        theory.errors_by_realisations,
        run.decoder(decoder),
        counts,
        n_tasks=run.size(15, 4, 1),
        progress=run.progress,
        n_points=run.size(suites.PAPER_POINTS, suites.PAPER_POINTS, 24),
    )
    return pd.concat(
        measure(seed=run.seed(8300 + index), bandwidth=width).assign(bandwidth=f"σ = {width:g} Hz")
        for index, width in enumerate(_BANDWIDTHS)
    )


def paired_ratio(lines: pd.DataFrame, method: str, other: str, *keys: str) -> pd.Series:
    """log(MSE of `method` / MSE of `other`) on the tasks that both ran."""
    mse = lines.pivot_table("mse", ["task", *keys], "method").reindex(columns=[method, other])
    return np.log(mse[method] / mse[other]).dropna()
