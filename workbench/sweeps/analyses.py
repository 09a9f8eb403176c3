"""The analyses that a sweep can run, each as rows of one long table.

A row has a `source` (the model, or a control), a `quantity` and its `value`. Where they apply, it
has a layer, a head, an `item` such as an edge or a size, and the interval from `low` to `high`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from workbench import interventions
from workbench.core.arrays import Array
from workbench.core.statistics import mean_interval
from workbench.interventions.circuits.circuit import CIRCUIT
from workbench.interventions.circuits.names import Edge
from workbench.interventions.patching import RANDOM
from workbench.interventions.weights import NOISY_TASKS, tasks_with_kernels
from workbench.kernels.families import Kernel
from workbench.models.hooked import Hooked
from workbench.models.twins import TWIN
from workbench.probing.features.recipe import DEFAULT_TASKS
from workbench.probing.features.training import train_autoencoder
from workbench.sweeps.analysis import AnalysisSpec
from workbench.tasks import TaskSet

Tables = Iterator[pd.DataFrame]
_CONTROL_COLUMNS = {"twin": TWIN, "random": RANDOM}
_KEPT_COLUMNS = ("source", "layer", "head", "item")
_N_STRONGEST_EDGES = 100
_N_QUERY = 16
_N_KERNEL_TASKS = 8
_INFINITE = (-np.inf, np.inf)


@dataclass(frozen=True)
class Question:
    """One cell's settings. Those that its analysis does not use are None."""

    spec: AnalysisSpec
    task: str | None
    vary: str | None
    metric: str | None
    site: Any
    seed: int

    def pairs(self, n_pairs: int | None = None) -> interventions.Pairs:
        pairs = interventions.make_pairs(
            self.task, n_pairs or self.spec.n_pairs, self.spec.n_context, self.seed, vary=self.vary
        )
        return pairs.swapped() if self.spec.reverse else pairs

    def tasks(self) -> TaskSet | None:
        """For an analysis that has tasks of its own unless a prior is named."""
        if self.task is None:
            return None
        sizes = {"n_context": self.spec.n_context, "n_query": _N_QUERY}
        return TaskSet.parse({"prior": self.task, "spacing": "random", **sizes})

    def layers(self, model: Hooked) -> Sequence[int | None]:
        if self.spec.layers == "all":
            return model.layers
        return self.spec.layers or [None]

    @property
    def options(self) -> dict[str, Any]:
        return {"controls": self.spec.controls}

    @property
    def sampling(self) -> dict[str, Any]:
        count = {} if self.spec.n_tasks is None else {"n_tasks": self.spec.n_tasks}
        return {"seed": self.seed, **count, **self.options}


def _long(table: pd.DataFrame, column: str, *, has_interval: bool = True, **fixed: Any) -> Tables:
    """One column of a result's table, and the columns that hold its controls."""
    table = table.assign(**fixed)
    kept = table[[name for name in _KEPT_COLUMNS if name in table]]
    kept = kept.assign(source=table.get("source", "model"), quantity=table.get("quantity", column))
    kept["source"] = kept["source"].replace({"twin": TWIN, CIRCUIT: "model"})
    ends = {end: table[end] for end in ("low", "high") if has_interval and end in table}
    yield kept.assign(value=table[column], **ends)
    for control, source in _CONTROL_COLUMNS.items():
        if control in table:
            yield kept.assign(source=source, value=table[control])


def _edge_names(table: pd.DataFrame) -> list[str]:
    return [Edge(*row).name for row in table[list(Edge._fields)].to_numpy()]


def _patching(model: Hooked, asked: Question) -> Tables:
    options = {"metric": asked.metric, "against": asked.spec.against, **asked.options}
    table = interventions.patching_map(model, asked.pairs(), asked.site, **options)
    yield from _long(table, "effect")


def _attribution(model: Hooked, asked: Question) -> Tables:
    options = {"metric": asked.metric, **asked.options}
    table = interventions.attribution_map(model, asked.pairs(), asked.site, **options)
    yield from _long(table, "effect")


def _ablation(model: Hooked, asked: Question) -> Tables:
    yield from _long(interventions.ablation_map(model, asked.pairs(), **asked.options), "mse_rise")


def _direct(model: Hooked, asked: Question) -> Tables:
    found = interventions.direct_attribution(model, asked.pairs(), asked.metric, **asked.options)
    yield from _long(found.table().rename(columns={"node": "item"}), "effect")


def _edges(model: Hooked, asked: Question) -> Tables:
    found = interventions.edge_attribution(model, asked.pairs(), asked.metric, **asked.options)
    table = found.strongest(_N_STRONGEST_EDGES)
    yield from _long(table.drop(columns="source"), "effect", item=_edge_names(table))


def _paths(model: Hooked, asked: Question) -> Tables:
    pairs = asked.pairs()
    for path in asked.spec.paths:
        found = interventions.patch_path(model, pairs, path, asked.metric, **asked.options)
        yield from _long(found.table(), "effect", item=">".join(path))


def _circuit(model: Hooked, asked: Question) -> Tables:
    options = {"faithfulness": asked.spec.faithfulness, "seed": asked.seed, **asked.options}
    found = interventions.find_circuit(model, asked.pairs(), asked.metric, **options)
    curve, edges = found.curve().rename(columns={"size": "item"}), found.table()
    own = curve[curve["item"] == found.size].drop(columns="item")
    yield from _long(own, "faithfulness")
    yield from _long(own, "gap_closed", has_interval=False)
    yield from _long(own[own["source"] == CIRCUIT], "share_of_edges", has_interval=False)
    yield from _long(curve, "faithfulness", quantity="faithfulness by size")
    named = edges.drop(columns="source").assign(item=_edge_names(edges))
    yield from _long(named, "effect", quantity="effect of an edge")


def _erasure(model: Hooked, asked: Question) -> Tables:
    options = {"n_context": asked.spec.n_context, **asked.sampling}
    for layer in asked.layers(model):
        found = interventions.erasure_effect(model, str(asked.task), asked.site, layer, **options)
        table = found.table().assign(layer=layer)
        for column in ("moved", "probe_r2"):
            names = f"{column}, erasing " + table["erased"]
            yield from _long(table, column, has_interval=column == "moved", quantity=names)


def _weights(model: Hooked, asked: Question) -> Tables:
    table = interventions.weight_lens(model, asked.tasks(), **asked.sampling).table()
    yield from _long(table, "cosine", quantity="cosine with the " + table["kernel"] + " kernel")


def _implied_scores(
    model: Hooked, x: Array, y: Array, x_query: Array, kernel: Kernel
) -> dict[str, float]:
    """The alignment of two kernels is the cosine between their Gram matrices."""
    weights = interventions.effective_weights(model, x, y, x_query, controls=False)
    implied = weights.implied_kernel()
    own, true = implied.kernel(x).ravel(), kernel(x).ravel()
    alignment = own @ true / np.sqrt((own @ own) * (true @ true))
    return {"weights explained": implied.explained, "alignment with the true kernel": alignment}


def _implied_kernel(model: Hooked, asked: Question) -> Tables:
    tasks = asked.tasks() or NOISY_TASKS.replace(n_context=asked.spec.n_context, n_query=_N_QUERY)
    batch, kernels = tasks_with_kernels(tasks, asked.spec.n_tasks or _N_KERNEL_TASKS, asked.seed)
    sources = {"model": model} | ({TWIN: model.untrained_twin()} if asked.spec.controls else {})
    for source, network in sources.items():
        each_task = zip(batch.x, batch.y, batch.x_query, kernels, strict=True)
        scores = pd.DataFrame([_implied_scores(network, *task) for task in each_task])
        rows = [(name, *mean_interval(values.to_numpy())) for name, values in scores.items()]
        table = pd.DataFrame(rows, columns=["quantity", "value", "low", "high"])
        yield from _long(table, "value", source=source)


def _solver(model: Hooked, asked: Question) -> Tables:
    table = interventions.solver_lens(model, asked.tasks(), **asked.sampling).table()
    is_network = table["method"].isin(["model", "twin"])
    networks, solvers = table[is_network], table[~is_network]
    yield from _long(networks, "mse", source=networks["method"], layer=networks["step"] - 1)
    source = solvers["method"] + ", " + solvers["kernel"] + " kernel"
    yield from _long(solvers, "mse", source=source, layer=solvers["step"] - 1)


def _autoencoder(model: Hooked, asked: Question) -> Tables:
    count = asked.spec.n_tasks or DEFAULT_TASKS.n_tasks
    tasks = (asked.tasks() or DEFAULT_TASKS).replace(n_tasks=count, seed=asked.seed)
    settings = {**asked.spec.autoencoder, "seed": asked.seed, **asked.options}
    for layer in asked.layers(model):
        table = train_autoencoder(model, asked.site, layer, tasks, **settings).report().table()
        table["source"] = table["dictionary"].replace({"autoencoder": "model"})
        for column in table.select_dtypes("number").columns.drop(["low", "high"]):
            yield from _long(table, column, has_interval=column == "loss_rise", layer=layer)


RUNS: dict[str, Callable[[Hooked, Question], Tables]] = {
    "patching": _patching,
    "attribution": _attribution,
    "ablation": _ablation,
    "direct": _direct,
    "edges": _edges,
    "paths": _paths,
    "circuit": _circuit,
    "erasure": _erasure,
    "weights": _weights,
    "implied-kernel": _implied_kernel,
    "solver": _solver,
    "autoencoder": _autoencoder,
}


def rows_of(analysis: str, model: Hooked, asked: Question) -> list[dict[str, Any]]:
    """Plain values, for JSON. What is missing or not finite is left out of its row."""
    rows = [row for table in RUNS[analysis](model, asked) for row in table.to_dict("records")]
    return [
        {key: value for key, value in row.items() if pd.notna(value) and value not in _INFINITE}
        for row in rows
    ]
