"""How dva-table decides on real tables: the simple rule that each layer follows, and two tests."""

from collections.abc import Iterator

import pandas as pd

from workbench import interventions
from workbench.benchmarks import Measurement, Settings, measured
from workbench.benchmarks.explanations import Tables
from workbench.core.statistics import mean_interval
from workbench.interventions.losses import MODEL
from workbench.interventions.simple_rules import MEAN
from workbench.models.registry import load
from workbench.tasks import TaskSet


def decisions(settings: Settings, tables: Tables) -> Iterator[Measurement]:
    """The intervals resample the tables."""
    model, n_tasks, rows = load("dva-table"), settings.size(6, 2), []
    for index, (name, table, has_classes) in enumerate(tables):
        settings.progress(name, index, len(tables))
        y = table["y"].astype(str).radd("class ") if has_classes else table["y"]
        n_context = min(settings.size(128, 24), len(table) // 2)
        tasks = TaskSet.from_table(table.drop(columns="y"), y, n_context, n_query=32)
        rules = interventions.compare_rules(model, tasks, n_tasks)
        for own in rules.table().set_index("source", drop=False).drop([MODEL, MEAN]).itertuples():
            rows.append((f"{own.source}: agreement", own.agreement))
            rows.append((f"{own.source}: response", own.response))
        for own in rules.layers().itertuples():
            rows.append((f"{own.rule}: layer {own.layer}", own.agreement))
        blocked = interventions.knockout(model, tasks, "near", n_tasks=n_tasks)
        for source, target in blocked.edited:
            what = "blocking the nearest tenth" if source == MODEL else source
            rows.append((f"{what}: loss over the intact", blocked.ratio(target, source)[0]))
    for name, values in pd.DataFrame(rows).groupby(0, sort=False)[1]:
        yield measured(str(name), mean_interval(values.to_numpy()))
