"""Measuring an autoencoder on fresh tasks, beside PCA, raw neurons and the twin's autoencoder."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probes.sparse import variance_explained
from workbench.core.arrays import Array
from workbench.core.errors import as_input_errors
from workbench.core.memory import POINTS_IN_CACHE, require_memory
from workbench.core.progress import Progress
from workbench.core.statistics import mean_interval
from workbench.models.activations.collection import read_rows
from workbench.models.hooked import Hooked
from workbench.models.twins import twin_or_reason
from workbench.probing.features import effects
from workbench.probing.features.chunks import Chunks
from workbench.probing.features.dictionaries import Dictionary, Neurons, Principal, Sparse
from workbench.probing.features.quantities import (
    Tuning,
    class_names,
    own_labels,
    true_quantities,
    tune,
)
from workbench.probing.features.recipe import tasks_for
from workbench.probing.features.report import (
    AUTOENCODER,
    NO_MATCH,
    TWINS_AUTOENCODER,
    FeatureReport,
    task_sample,
)
from workbench.tasks import TaskSet

N_TOP_TASKS = 6
_MIN_MATCH = 0.05
"""An R² below this names no quantity."""
_WORKING_COPIES = 3


@dataclass(frozen=True, eq=False)
class _Run:
    """A model on the report's tasks."""

    model: Hooked
    hook: str
    chunks: Chunks
    rows: Tensor
    """[task, row, width]: the last rows that all the tasks have."""
    row_counts: Array
    unedited: effects.Predicted

    @classmethod
    def of(cls, model: Hooked, hook: str, chunks: Chunks) -> "_Run":
        tasks = np.arange(chunks.n_rows)
        unedited = effects.predict(model, hook, chunks, tasks)
        found: dict[int, Tensor] = {}
        for positions, batch in chunks.of(tasks):
            task = batch.x, batch.y, batch.x_query
            rows = read_rows(model, hook, *task, batch.periods, batch.n_classes)
            found.update(zip(positions, rows, strict=True))
        each = [found[task] for task in range(chunks.n_rows)]
        counts = np.array(list(map(len, each)))
        rows = torch.stack([own[-counts.min() :] for own in each])
        return cls(model, hook, chunks, rows, counts, unedited)

    @property
    def scored(self) -> Array:
        """The second half of the tasks. PCA and the tuning curves are fitted on the first."""
        return np.arange(len(self.rows) // 2, len(self.rows))

    def activity(self, dictionary: Dictionary) -> Array:
        """[task, row, unit]"""
        parts = self.rows.split(max(POINTS_IN_CACHE // self.rows.shape[1], 1))
        return np.concatenate([dictionary.encode(rows).cpu().numpy() for rows in parts])

    def loss_rise(self, dictionary: Dictionary) -> tuple[float, float, float]:
        edit = dictionary.reconstruct
        spliced = effects.predict(self.model, self.hook, self.chunks, self.scored, edit)
        return mean_interval((spliced.loss - self.unedited.loss[self.scored]).mean(1))

    def fidelity(self, dictionary: Dictionary) -> dict[str, float]:
        rows = self.rows[self.scored]
        errors = (rows - dictionary.reconstruct(rows)).cpu().numpy()
        with as_input_errors():
            explained = variance_explained(dictionary.centred(rows).cpu().numpy(), errors)
        rise, low, high = self.loss_rise(dictionary)
        return {"variance_explained": explained, "loss_rise": rise, "low": low, "high": high}


def _best_units(name: str, tunings: dict[str, Tuning]) -> list[tuple[str, str, int, float]]:
    """Rows of the report's `matches`."""
    best = {quantity: int(tuning.fitted.argmax()) for quantity, tuning in tunings.items()}
    return [(name, q, unit, tunings[q].match[unit]) for q, unit in best.items()]


def _top_examples(activity: Array) -> pd.DataFrame:
    """For each feature, the tasks where it is most active, each with its most active row."""
    peaks, rows = activity.max(1), activity.argmax(1)
    order = np.argsort(-peaks, axis=0, kind="stable")[:N_TOP_TASKS]
    feature, rank = np.indices(order.T.shape).reshape(2, -1)
    task = order[rank, feature]
    table = pd.DataFrame({"feature": feature, "rank": rank, "task": task})
    table = table.assign(row=rows[task, feature], activity=peaks[task, feature])
    return table[table["activity"] > 0].reset_index(drop=True)


def _best_quantity(tunings: dict[str, Tuning], feature: int) -> tuple[str, float]:
    if not tunings:
        return NO_MATCH, 0.0
    name = max(tunings, key=lambda quantity: tunings[quantity].fitted[feature])
    match = float(tunings[name].match[feature])
    return (name if match >= _MIN_MATCH else NO_MATCH), match


def _feature_tables(
    run: _Run,
    sparse: Sparse,
    activity: Array,
    quantities: dict[str, Array],
    tunings: dict[str, Tuning],
    progress: Progress,
) -> dict[str, pd.DataFrame]:
    """The report's `features`, `examples` and `tuning`, for the features that are ever active."""
    examples = _top_examples(activity)
    feature, task, row = (np.array(examples[name]) for name in ("feature", "task", "row"))
    changes = effects.feature_effects(
        run.model, run.hook, sparse, run.chunks, run.unedited, feature, task, progress
    )
    live = np.unique(feature)
    best = pd.DataFrame([_best_quantity(tunings, f) for f in live], live, ["quantity", "match"])
    best["firing"] = (activity > 0).mean((0, 1))[live]
    features = best.join(pd.DataFrame(changes).groupby(feature).mean())

    truths = {f"true_{name}": values[task, row] for name, values in quantities.items()}
    curves = [
        (f, name, float(tuning.match[f]), tuning.centres, tuning.curves[:, f])
        for f in live
        for name, tuning in tunings.items()
    ]
    return {
        "features": features.rename_axis("feature").reset_index(),
        "examples": examples.assign(**truths),
        "tuning": pd.DataFrame(curves, columns=["feature", "quantity", "match", "at", "activity"]),
    }


def measure(
    model: Hooked,
    hook: str,
    sparse: Sparse,
    of_twin: Sparse | None,
    tasks: TaskSet,
    progress: Progress,
) -> FeatureReport:
    drawn = tasks_for(model, tasks)
    chunks = Chunks(drawn)
    run = _Run.of(model, hook, chunks)
    n_tasks, n_rows, _ = run.rows.shape
    n_activities = n_tasks * n_rows * len(sparse.network.bias)
    n_bytes = _WORKING_COPIES * n_activities * torch.float32.itemsize
    require_memory(n_bytes, f"A report on {n_tasks:,} tasks", "Use fewer tasks or features.")
    quantities = true_quantities(model, hook, chunks, run.row_counts)
    k = sparse.network.k
    compared: dict[str, tuple[_Run, Dictionary]] = {
        AUTOENCODER: (run, sparse),
        "PCA": (run, Principal.fit(sparse.baseline, run.rows[: n_tasks // 2], k)),
        "neurons": (run, Neurons(sparse.baseline, k)),
    }
    twin = twin_or_reason(model)[0] if of_twin else None
    if twin and of_twin:
        compared[TWINS_AUTOENCODER] = (_Run.of(twin, hook, chunks), of_twin)

    comparison, matches, tables = [], [], {}
    for done, (name, (own_run, dictionary)) in enumerate(compared.items(), 1):
        activity = own_run.activity(dictionary)
        tunings = {quantity: tune(activity, values) for quantity, values in quantities.items()}
        counts = {"units": activity.shape[2], "dead": int((~activity.any((0, 1))).sum())}
        comparison.append({"dictionary": name, **counts, **own_run.fidelity(dictionary)})
        matches += _best_units(name, tunings)
        if name == AUTOENCODER:
            tables = _feature_tables(run, sparse, activity, quantities, tunings, progress)
        progress("comparing dictionaries", done, len(compared))
    return FeatureReport(
        tasks=tasks,
        sample=task_sample(drawn),
        k=k,
        loss_name=run.unedited.loss_name,
        loss=float(run.unedited.loss[run.scored].mean()),
        loss_rise_without=run.loss_rise(Neurons(sparse.baseline, k=0))[0],
        comparison=pd.DataFrame(comparison),
        matches=pd.DataFrame(matches, columns=["dictionary", "quantity", "unit", "match"]),
        labels={name: class_names(own) for name, own in own_labels(model, hook, drawn).items()},
        **tables,
    )
