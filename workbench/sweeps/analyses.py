"""The table of analyses. An entry here is a sweep, a command, a card and a contract test."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

import pandas as pd
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from probes.splits import MIN_TASKS
from workbench import interventions
from workbench.core.calls import Call
from workbench.core.errors import InputError
from workbench.core.words import counted, numbered
from workbench.interventions.circuits.circuit import CIRCUIT
from workbench.interventions.circuits.circuit import RANDOM as RANDOM_EDGES
from workbench.interventions.circuits.names import Edge
from workbench.interventions.own_pairs import SHUFFLED_Y
from workbench.interventions.pairs import usual_metric
from workbench.interventions.variations import VARIATIONS
from workbench.models.hooked import Hooked
from workbench.models.twins import TWIN
from workbench.probing.comparing import layer_similarity, probe_transfer
from workbench.probing.controls import CONTROLS, CONTROLS_OF_SIGNALS, MODEL, check_controls
from workbench.probing.features.autoencoder import Autoencoder
from workbench.probing.features.recipe import DEFAULT_TASKS, AutoencoderRecipe
from workbench.probing.features.training import train_autoencoder
from workbench.probing.study import ProbeStudy, Reading, probe
from workbench.sweeps import held_out_analyses as held
from workbench.sweeps.analysis import (
    CIRCUIT_IS,
    DATA_FIELDS,
    HOLDS,
    Analysis,
    Names,
    Row,
    Tables,
    given,
    in_long_form,
)
from workbench.tasks import TaskSet

_N_STRONGEST_EDGES = 100
_N_QUERY = 16
_N_PROBED, _N_INSPECTED_PAIRS = 200, 8
_MAX_HEADS_NAMED = 8
_RECIPE = AutoencoderRecipe()


class _OfLabels(Analysis):
    default_model = "dva"
    task: str = "frequency"
    """The prior whose parameters to read."""
    n_tasks: int = Field(default=2000, ge=MIN_TASKS)
    n_context: int = Field(default=200, ge=2)
    """Points in a task."""
    n_inputs: PositiveInt = 1
    """With several, x is drawn at random."""

    def tasks(self) -> Call | TaskSet:
        if self.data:
            return self.own_tasks()
        sizes = {"n_tasks": self.n_tasks, "n_context": self.n_context, "seed": self.seed}
        inputs = {"n_inputs": self.n_inputs, "spacing": "random"} if self.n_inputs > 1 else {}
        return Call(TaskSet, prior=self.task, **sizes, **inputs)

    def task_set(self) -> TaskSet:
        tasks = self.tasks()
        return tasks.run() if isinstance(tasks, Call) else tasks


def _scores(table: pd.DataFrame, **fixed: Any) -> Tables:
    """Each of R², AUC and balanced accuracy that a table of probes has."""
    for name in table.columns.intersection(["r2", "auc"]):
        yield from in_long_form(table.assign(**fixed).dropna(subset=name), name)
    if "accuracy" in table:
        ends = {"low": table["accuracy_low"], "high": table["accuracy_high"]}
        yield from in_long_form(table.assign(**ends, **fixed).dropna(subset="accuracy"), "accuracy")


class Probe(Reading, _OfLabels):
    """How well a probe reads the tasks' labels from a site, on held-out tasks."""

    title = "Probe"
    cell_keys = ("task", "seed", "site", "layer", "head", "pooling", "probe")

    targets: Names | None = None
    """The labels to read; by default, all."""
    controls: bool | tuple[str, ...] = True  # type: ignore[assignment]
    """Whether the controls are run too. A sweep may list them."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_controls(self._controls)
        return self

    @model_validator(mode="before")
    @classmethod
    def _usual_controls_as_default(cls, values: Any) -> Any:
        """So that a spec which lists them is the same sweep as one that leaves them out."""
        is_plain = isinstance(values, dict) and not {"data", "n_inputs"} & values.keys()
        listed = values.get("controls") if is_plain else None
        is_usual = isinstance(listed, list | tuple) and tuple(listed) == CONTROLS_OF_SIGNALS
        return values | {"controls": True} if is_usual else values

    @property
    def _controls(self) -> tuple[str, ...]:
        return CONTROLS if self.controls is True else self.controls or ()

    def call(self, model: Hooked | Call) -> Call:
        reading = self.model_dump(include={*Reading.model_fields}, exclude_defaults=True)
        controls = {} if self.controls is True else {"controls": list(self._controls)}
        return Call(
            probe, model, self.tasks(), **reading, **given(targets=self.targets), **controls
        )

    def tables(self, result: Any) -> Tables:
        return _scores(result.table())

    def watched(self, model: Hooked) -> list[str]:
        return [hook for hook, _ in self.columns(model)]

    def check(self, model: Hooked) -> None:
        ProbeStudy(model, self.task_set(), self.targets)

    @classmethod
    def runner(cls, model: Hooked, together: Sequence[Self]) -> Callable[[Self], Any]:
        """One forward pass collects the activations of them all."""
        study = ProbeStudy(model, together[0].task_set(), together[0].targets)
        with suppress(InputError):  # each run then collects its own, and only those at fault fail
            study.prefetch(together, together[0]._controls)
        return lambda run: study.run(run, run._controls)


class Transfer(_OfLabels):
    """How well a probe that was trained on one layer reads each of the others."""

    title = "Probes across layers"
    site: str = "h"
    targets: Names | None = None
    """One label of classes, or numbers; by default, all."""

    question = HOLDS
    control = "the same probes on the untrained twin."

    @classmethod
    def inspected(cls, model: Any, tasks: Any) -> Call:
        return Call(probe_transfer, model, Call(TaskSet.sample, tasks, _N_PROBED))

    @classmethod
    def sentence(cls, result: Any) -> str:
        table = result.table().query("layer == other_layer")
        score = "auc" if "auc" in table else "r2"
        own, twin = (table[table["source"] == source] for source in (MODEL, TWIN))
        chance = max([0.5 if score == "auc" else 0, *twin[f"{score}_high"]])
        if (clear := own[own[f"{score}_low"] > chance]).empty:
            return "No layer holds the tasks' labels clearly beyond the untrained twin."
        best, name = clear.loc[clear[score].idxmax()], score.upper().replace("2", "²")
        return (
            "A linear probe reads the tasks' labels clearly beyond the twin at "
            f"{numbered('layer', clear['layer'])}; best at layer {best['layer']}, "
            f"with an {name} of {best[score]:.2f}."
        )

    def call(self, model: Hooked | Call) -> Call:
        options = given(targets=self.targets, controls=self.controls)
        return Call(probe_transfer, model, self.tasks(), self.site, **options)

    def tables(self, result: Any) -> Tables:
        return _scores(result.table(), item=_other_layer)


def _other_layer(table: pd.DataFrame) -> pd.Series:
    return "layer " + table["other_layer"].astype(str)


class Similarity(_OfLabels):
    """Linear CKA between each layer and each layer of the same model, or of another."""

    title = "Similarity of layers"
    site: str = "h"
    other: str | None = None
    """The model to compare with; by default, the same one."""

    def call(self, model: Hooked | Call) -> Call:
        options = given(other=self.other, site=self.site, controls=self.controls)
        return Call(layer_similarity, model, self.tasks(), **options)

    def tables(self, result: Any) -> Tables:
        return in_long_form(result.table().assign(item=_other_layer), "cka")


class _OnPairs(Analysis):
    vary: str | None = "frequency"
    """The one thing in which the two tasks of a pair differ. With None they are unrelated.

    With data: a label, a table's column, "labels" (y is shuffled; the default) or "window".
    """
    n_pairs: int = Field(default=32, ge=2)
    reverse: bool = False
    """Exchange base and donor."""

    @property
    def varied(self) -> str | None:
        """Data has no one thing that suits, so its y is shuffled unless another is chosen."""
        return SHUFFLED_Y if self.data and "vary" not in self.model_fields_set else self.vary

    def pairs(self) -> Call:
        sizes = {"n_pairs": self.n_pairs, "seed": self.seed}
        if self.data:
            sizes |= given(task=self.own_tasks(), n_context=self.chosen("n_context"))
        else:
            sizes |= given(task=self.task, n_context=self.n_context)
        pairs = Call(interventions.make_pairs, **sizes, vary=self.varied)
        return Call(interventions.Pairs.swapped, pairs) if self.reverse else pairs

    def settings(self, varied: Iterable[str] = ()) -> Row:
        if self.data:
            return super().settings(varied) | {"vary": self.varied}
        usual = VARIATIONS[self.vary or "frequency"].task
        return super().settings(varied) | {"task": self.task or usual}

    def check(self, model: Hooked) -> None:
        self.pairs().run()


class Ablation(_OnPairs):
    """The rise in error at held-out points when a head's output is taken away."""

    title = "Ablation of each head"
    kind: Literal["mean", "zero"] = "mean"
    """What replaces the head's output."""

    def tables(self, result: Any) -> Tables:
        return in_long_form(result, result.filter(like="_rise").columns[0])

    def call(self, model: Hooked | Call) -> Call:
        options = {"kind": self.kind, "controls": self.controls}
        return Call(interventions.ablation_map, model, self.pairs(), **options)


class _OfAMetric(_OnPairs):
    metric: str | None = None
    """What is read from the output. By default the deviation for noise, bandwidth and outliers,
    and otherwise the mean, or for classes the logit difference.
    """

    def on_pairs(self, function: Callable[..., Any], model: Hooked | Call, **more: Any) -> Call:
        options = given(**more, metric=self.metric, controls=self.controls)
        return Call(function, model, self.pairs(), **options)

    def settings(self, varied: Iterable[str] = ()) -> Row:
        return super().settings(varied) | {"metric": self.metric or usual_metric(self.varied)}


class Attribution(_OfAMetric):
    """Activation patching estimated from one backward pass, for every layer and head."""

    title = "Attribution patching"
    site: str = "z"
    n_checked: PositiveInt | None = None
    """How many of the largest estimates are then patched exactly."""

    def call(self, model: Hooked | Call) -> Call:
        options = {"site": self.site, "n_checked": self.n_checked}
        return self.on_pairs(interventions.attribution_map, model, **options)


class Patching(_OfAMetric):
    """How far the output moves when one layer or head gets the donor's activation."""

    title = "Activation patching"
    site: str = "z"
    against: Literal["donor", "gp"] = "donor"
    """Whose output counts as the whole effect: the donor's, or the exact GP's."""
    score: Literal["effect", "gap_closed"] = "effect"
    """The normalised effect, or the share of the squared gap that is closed."""

    def call(self, model: Hooked | Call) -> Call:
        scoring = {"against": self.against, "score": self.score}
        return self.on_pairs(interventions.patching_map, model, site=self.site, **scoring)

    def tables(self, result: Any) -> Tables:
        return in_long_form(result, "effect", quantity=self.score)


class Direct(_OfAMetric):
    """The share of the effect that each head and MLP writes straight into the output."""

    title = "Direct attribution"

    def call(self, model: Hooked | Call) -> Call:
        return self.on_pairs(interventions.direct_attribution, model)

    def tables(self, result: Any) -> Tables:
        return in_long_form(result.table().rename(columns={"node": "item"}), "effect")


def _by_edge(table: pd.DataFrame) -> pd.DataFrame:
    names = [Edge(*row).name for row in table[list(Edge._fields)].to_numpy()]
    return table.drop(columns=list(Edge._fields)).assign(item=names)


class Edges(_OfAMetric):
    """The share of the effect that is lost when one edge between two parts is cut."""

    title = "Edge attribution"

    def call(self, model: Hooked | Call) -> Call:
        return self.on_pairs(interventions.edge_attribution, model)

    def tables(self, result: Any) -> Tables:
        edges = _by_edge(result.strongest(_N_STRONGEST_EDGES))
        yield from in_long_form(edges.drop(columns="twin", errors="ignore"), "effect")
        if "twin" in edges:
            estimates = edges.filter(["item"]).assign(effect=edges["twin"], is_exact=False)
            yield from in_long_form(estimates, "effect", source=TWIN)


class Paths(_OfAMetric):
    """The effect of the donor's value at one node, when it may travel along one path alone."""

    title = "Path patching"
    path: Annotated[Names, Field(min_length=2)] = ("M0", "output")
    """Nodes with commas between them, as in L0H1,M2,output."""

    def call(self, model: Hooked | Call) -> Call:
        return self.on_pairs(interventions.patch_path, model, path=list(self.path))

    def settings(self, varied: Iterable[str] = ()) -> Row:
        others = (key for key in varied if key != "path")
        return super().settings(others) | {"item": ">".join(self.path)}


class CircuitSearch(_OfAMetric):
    """A small set of edges that alone carries the pairs' difference to the output."""

    title = "Circuit"
    faithfulness: float = Field(default=0.9, gt=0, lt=1)
    """The share of the effect that the circuit must carry."""

    question = CIRCUIT_IS
    control = "as many random edges, and the same edges in the untrained twin."

    @classmethod
    def inspected(cls, model: Any, tasks: Any) -> Call:
        pairs = Call(interventions.make_pairs, tasks, _N_INSPECTED_PAIRS, vary=SHUFFLED_Y)
        return Call(interventions.find_circuit, model, pairs)

    @classmethod
    def sentence(cls, result: Any) -> str:
        found = result.faithfulness
        if found.low <= max(found.controls[RANDOM_EDGES].high, 0):
            return "No set of edges carries the labels' effect clearly better than a random one."
        heads = result.nodes().query("kind == 'head'")["node"].tolist()
        names = f": {', '.join(sorted(heads))}" if 0 < len(heads) <= _MAX_HEADS_NAMED else ""
        return (
            f"{result.size:,} of {result.n_edges:,} edges carry {found.value:.0%} "
            f"[{found.low:.0%}, {found.high:.0%}] of what shuffling the context's y changes, where "
            f"as many random ones carry {result.random:z.0%}. "
            f"They pass through {counted(len(heads), 'head')}{names}."
        )

    def call(self, model: Hooked | Call) -> Call:
        search = {"faithfulness": self.faithfulness, "seed": self.seed}
        return self.on_pairs(interventions.find_circuit, model, **search)

    def tables(self, result: Any) -> Tables:
        curve = result.curve().rename(columns={"size": "item"}).replace({CIRCUIT: MODEL})
        own = curve[curve["item"] == result.size].drop(columns="item")
        yield from in_long_form(own, "faithfulness")
        yield from in_long_form(own, "gap_closed", has_interval=False)
        yield from in_long_form(own[own["source"] == MODEL], "share_of_edges", has_interval=False)
        areas = result.areas().replace({CIRCUIT: MODEL})
        for area in ("cpr", "cmd"):
            yield from in_long_form(areas, area)
        yield from in_long_form(curve, "faithfulness", quantity="faithfulness by size")
        yield from in_long_form(_by_edge(result.table()), "effect", quantity="effect of an edge")


class _OnTasks(Analysis):
    n_tasks: PositiveInt | None = None
    """By default, the analysis's own number."""

    def _task_arguments(self) -> dict[str, Any]:
        sizes = {"n_context": self.n_context, "n_query": _N_QUERY, "spacing": "random"}
        return {"prior": self.task, **sizes} if self.task else {}

    def on_tasks(self, function: Callable[..., Any], model: Hooked | Call) -> Call:
        """The function has tasks of its own unless a prior or data is named."""
        drawn = Call(TaskSet, **self._task_arguments()) if self.task else None
        tasks = self.own_tasks() if self.data else drawn
        sampling = given(tasks=tasks, n_tasks=self.n_tasks, seed=self.seed)
        return Call(function, model, **sampling, controls=self.controls)


class Erasure(_OnTasks):
    """What a probe still reads, and how far the prediction moves, after a concept is erased."""

    title = "Concept erasure"
    task: str = "frequency"
    """The prior whose parameters to erase."""
    site: str = "h"
    layer: int | None = None
    targets: Names | None = None
    """One label of classes, or numbers; by default, all."""

    def call(self, model: Hooked | Call) -> Call:
        settings = given(**self.model_dump(exclude={*DATA_FIELDS}))
        own = {"task": self.own_tasks()} if self.data else {}
        return Call(interventions.erasure_effect, model, **settings | own)

    def tables(self, result: Any) -> Tables:
        table = result.table().assign(layer=self.layer)
        for column in ("moved", *table.filter(like="probe_")):
            names = f"{column}, erasing " + table["erased"]
            yield from in_long_form(table, column, has_interval=column == "moved", quantity=names)


class Lens(_OnTasks):
    """The error of the prediction that each layer's H would give."""

    title = "Layer lens"

    def tables(self, result: Any) -> Tables:
        return in_long_form(result, "log_loss" if "log_loss" in result else "mse")

    def call(self, model: Hooked | Call) -> Call:
        return self.on_tasks(interventions.layer_lens, model)


class Weights(_OnTasks):
    """How closely each layer weighs the context as a GP with the true kernel would."""

    title = "Effective weights"

    def call(self, model: Hooked | Call) -> Call:
        return self.on_tasks(interventions.weight_lens, model)

    def tables(self, result: Any) -> Tables:
        table = result.table()
        names = "cosine with the " + table["kernel"] + " kernel"
        return in_long_form(table, "cosine", quantity=names)


class ImpliedKernel(_OnTasks):
    """How closely the kernel that the model's weights imply matches the true one."""

    title = "Implied kernel"
    quantity = "value"

    def call(self, model: Hooked | Call) -> Call:
        return self.on_tasks(interventions.kernel_alignment, model)


class Solver(_OnTasks):
    """Each layer's error, beside that of each step of two solvers that know the true kernel."""

    title = "Layers against solvers"

    def call(self, model: Hooked | Call) -> Call:
        return self.on_tasks(interventions.solver_lens, model)

    def tables(self, result: Any) -> Tables:
        table = result.table()
        solvers = table["method"] + ", " + table["kernel"] + " kernel"
        sources = table["method"].where(table["method"].isin([MODEL, "twin"]), solvers)
        return in_long_form(table, "mse", source=sources, layer=table["step"] - 1)


class Features(_OnTasks):
    """How well a sparse autoencoder, trained on the spot, rebuilds a site."""

    title = "Sparse autoencoder"
    site: str = "h"
    layer: int | None = None
    n_features: PositiveInt = _RECIPE.n_features
    k: PositiveInt = _RECIPE.k
    """How many features may be active in a row."""
    steps: PositiveInt = _RECIPE.steps
    batch_size: PositiveInt = _RECIPE.batch_size
    learning_rate: PositiveFloat = _RECIPE.learning_rate

    @model_validator(mode="after")
    def _check(self) -> Self:
        AutoencoderRecipe.parse(self._recipe(), "autoencoder")
        return self

    def _recipe(self) -> dict[str, Any]:
        return self.model_dump(include={*AutoencoderRecipe.model_fields})

    def call(self, model: Hooked | Call) -> Call:
        drawing = {"n_tasks": self.n_tasks or DEFAULT_TASKS.n_tasks, "seed": self.seed}
        drawn = Call(TaskSet, **(self._task_arguments() or DEFAULT_TASKS.identity()) | drawing)
        tasks = self.own_tasks() if self.data else drawn
        trained = Call(train_autoencoder, model, tasks=tasks, **given(**self._recipe()))
        return Call(Autoencoder.report, trained)

    def tables(self, result: Any) -> Tables:
        table = result.table()
        sources = table["dictionary"].replace({"autoencoder": MODEL})
        for column in table.select_dtypes("number").columns.drop(["low", "high"]):
            place = {"source": sources, "layer": self.layer}
            yield from in_long_form(table, column, has_interval=column == "loss_rise", **place)


ANALYSES: dict[str, type[Analysis]] = {
    "probe": Probe,
    "transfer": Transfer,
    "similarity": Similarity,
    "patching": Patching,
    "attribution": Attribution,
    "ablation": Ablation,
    "direct": Direct,
    "edges": Edges,
    "paths": Paths,
    "circuit": CircuitSearch,
    "erasure": Erasure,
    "lens": Lens,
    "weights": Weights,
    "implied-kernel": ImpliedKernel,
    "solver": Solver,
    "autoencoder": Features,
    "rules": held.Rules,
    "tones": held.Tones,
    "tuned-lens": held.TunedLens,
    "surgery": held.Surgery,
    "prune": held.Prune,
    "ablate": held.Ablate,
    "head-scores": held.HeadScores,
    "knockout": held.Knockout,
}
