"""`TableRegressor` and `TableClassifier` on real tables, beside what a user would fit instead.

Of each kind of task, the second, fourth and so on in the index are scored. The others were looked
at while the model and its prior were designed.
"""

import json
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from workbench.benchmarks import Measurement, Settings, decisions, explanations, measured
from workbench.benchmarks.explanations import Tables
from workbench.benchmarks.kernels import kernels
from workbench.core.errors import InputError, Setting
from workbench.core.files import read_text
from workbench.core.statistics import bootstrap, mean_interval
from workbench.models.table_baselines import (
    BASELINES,
    FOREST,
    MAX_SCORED,
    OURS,
    HeldOutSplit,
    held_out_scores,
    split_table,
)
from workbench.tasks import TaskSet

_TASKS = ("regression", "classification")


def _tables(settings: Settings) -> Tables:
    if settings.data is None:
        raise InputError("Name a folder of tables, with an index.json, in ", Setting("data"))
    folder = settings.data / "tables" if (settings.data / "tables").is_dir() else settings.data
    index = read_text(folder / "index.json")
    found = []
    try:
        for task in _TASKS:
            entries = [entry for entry in json.loads(index) if entry["task"] == task][1::2]
            for entry in entries[: settings.size(len(entries), 1)]:
                table = pd.read_csv(folder / entry["file"]).dropna(subset="y")
                found.append((entry["name"], table, task == "classification"))
    except (ValueError, KeyError, TypeError, OSError) as error:
        raise InputError(
            f"{folder / 'index.json'} must list the name, task and file of CSV tables whose "
            f"target is y: {error!r}."
        ) from None
    if not found:
        raise InputError(f"{folder / 'index.json'} must list two or more tables of one task.")
    return found


def _figures(scores: pd.DataFrame, label: str) -> Iterator[Measurement]:
    """`scores` has a row for each method and table. The intervals resample the tables."""
    forest = scores.loc[FOREST]
    for method in (OURS, *BASELINES):
        own, name = scores.loc[method].dropna(axis=1, how="all"), f"{label}, {method}"
        gain = own - forest
        if "log_rmse" in own:
            ratio = bootstrap(np.exp, gain["log_rmse"].dropna().to_numpy())
            yield measured(f"{name}: RMSE over the forest's, geometric mean", ratio)
        if "coverage" in own:
            covered = mean_interval(100 * own["coverage"].dropna().to_numpy())
            yield measured(f"{name}: inside the 95% interval", covered, "%")
        if "auc" in own:
            yield measured(f"{name}: mean AUC", own["auc"].mean())
            yield measured(
                f"{name}: AUC less the forest's", mean_interval(gain["auc"].dropna().to_numpy())
            )
            yield measured(f"{name}: mean log loss", own["log_loss"].mean())
        yield measured(f"{name}: fit and predict, median", own["seconds"].median(), "s")
    for table, gain in (scores.loc[OURS] - forest).iterrows():
        name = f"{label}, {OURS} on {table}"
        if pd.notna(gain.get("auc")):
            yield measured(f"{name}: AUC less the forest's", gain["auc"])
        else:
            yield measured(f"{name}: RMSE over the forest's", np.exp(gain["log_rmse"]))


def _compare(settings: Settings, n_context: int, n_splits: int) -> Iterator[Measurement]:
    tables, rows = _tables(settings), []
    n_context = settings.size(n_context, 32)
    for index, (name, table, has_classes) in enumerate(tables):
        settings.progress(name, index, len(tables))
        for seed in range(settings.size(n_splits, 1)):
            split = split_table(table, has_classes, n_context, seed)
            for method in (OURS, *BASELINES):
                rows.append({"method": method, "table": name} | held_out_scores(method, split))
    scores = pd.DataFrame(rows).groupby(["method", "table"]).mean()
    yield from _figures(scores, f"up to {n_context:,} rows")


def large(settings: Settings) -> Iterator[Measurement]:
    """One table of the model's own prior, with far more rows than any in its training."""
    n_rows, n_inputs = settings.size(10_000, 100), settings.size(100, 5)
    tasks = TaskSet(
        prior="table", spacing="table", n_context=n_rows, n_inputs=n_inputs, n_query=MAX_SCORED
    )
    task = tasks.replace(options={"noise": (0.3, 0.3)}).batch(0, 1)
    frames = pd.DataFrame(task.x[0]), pd.DataFrame(task.x_query[0])
    split = HeldOutSplit(*frames, task.y[0], task.y_query[0], has_classes=False)
    for method in (OURS, FOREST, "gradient boosting"):
        scores, name = (
            held_out_scores(method, split),
            f"{n_rows:,} rows of {n_inputs} columns, {method}",
        )
        yield measured(f"{name}: RMSE", np.exp(scores["log_rmse"]))
        yield measured(f"{name}: fit and predict", scores["seconds"], "s")


PARTS = {
    "short": partial(_compare, n_context=256, n_splits=3),
    "long": partial(_compare, n_context=2000, n_splits=2),
    "large": large,
    "decisions": lambda settings: decisions.decisions(settings, _tables(settings)),
    "kernels": kernels,
    "explanations": lambda settings: explanations.columns(settings, _tables(settings)),
    "row-explanations": lambda settings: explanations.rows(settings, _tables(settings)),
}
