"""The entries of the table of analyses that judge a model at its tasks' held-out points."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

from pydantic import Field

from workbench import interventions
from workbench.core.calls import Call
from workbench.core.errors import MissingPart
from workbench.interventions.heads import NULL
from workbench.models.hooked import Hooked
from workbench.sweeps.analysis import (
    ATTENDS,
    HOLDS,
    NEEDS,
    PREDICTS,
    Analysis,
    Names,
    Tables,
    given,
    in_long_form,
)
from workbench.tasks import TaskSet

_Target = Literal["copying", "recent", "near", "like_labels"]


class OnHeldOut(Analysis):
    """A subclass names its `function`, whose keywords are its own fields. It joins `inspect`."""

    function: ClassVar[Callable[..., Any]]
    question = "What else does it show?"
    inspected_with: ClassVar[dict[str, Any]] = {"n_tasks": 24}
    n_tasks: int | None = Field(default=None, ge=2)
    """By default, the analysis's own number."""

    def call(self, model: Hooked | Call) -> Call:
        drawn = Call(TaskSet, prior=self.task, n_context=self.n_context) if self.task else None
        own = self.model_dump(mode="json", exclude={*Analysis.model_fields})
        options = given(tasks=self.own_tasks() if self.data else drawn, **own)
        return Call(type(self).function, model, **options, seed=self.seed, controls=self.controls)

    @classmethod
    def inspected(cls, model: Any, tasks: Any) -> Call:
        return Call(cls.function, model, tasks, **cls.inspected_with)


class _OfLosses(OnHeldOut):
    def tables(self, result: Any) -> Tables:
        table = result.table()
        place = {} if result.edit == "layer" else {"item": table[result.edit]}
        table = table.drop(columns="target", errors="ignore")
        return in_long_form(table, "rise", quantity=f"rise in {result.measure}", **place)


class Rules(OnHeldOut):
    """How well the model predicts beside simple rules, and which of them it follows."""

    title = "Beside simple rules"
    function = interventions.compare_rules
    question = PREDICTS
    control = "the context's mean, and the untrained twin."

    def tables(self, result: Any) -> Tables:
        table = result.table()
        rules = table[table["source"].isin(result.rules)]
        for name, rows, place in (
            ("loss", table, {}),
            ("agreement", rules, {"item": rules["source"], "source": "model"}),
            ("response", rules, {"item": rules["source"], "source": "model"}),
        ):
            ends = {"low": rows[f"{name}_low"], "high": rows[f"{name}_high"]}
            yield from in_long_form(rows, name, **ends, **place)


class Tones(Analysis):
    """The amplitude that a forecast keeps of a sinusoid, at each frequency."""

    title = "Tone sweep"
    question = PREDICTS
    default_model = "dva-series"
    n_context: int = Field(default=256, ge=2)
    """Points in a task."""

    def call(self, model: Hooked | Call) -> Call:
        if self.data or self.task:
            raise MissingPart("A tone sweep makes its own signals, so it takes no task or data.")
        options = {"n_context": self.n_context, "seed": self.seed, "controls": self.controls}
        return Call(interventions.tone_sweep, model, **options)

    def tables(self, result: Any) -> Tables:
        return in_long_form(result.table().rename(columns={"frequency": "item"}), "amplitude")

    @classmethod
    def inspected(cls, model: Any, tasks: Any) -> Call:
        return Call(interventions.tone_sweep, model, n_context=128, n_query=16)

    @classmethod
    def check_inspected(cls, model: Hooked, tasks: TaskSet) -> None:
        if not model.is_forecaster:
            raise MissingPart("It is for forecasters.")


class TunedLens(OnHeldOut):
    """The loss of each layer's prediction, through a lens that is fitted to that layer."""

    title = "Tuned lens"
    function = interventions.tuned_lens
    question = HOLDS
    control = "the same lens on the untrained twin."
    inspected_with = {"n_tasks": 160}
    quantity = "loss"


class Surgery(_OfLosses):
    """The rise in loss when a layer is skipped, run twice, or swapped with the next."""

    title = "Layer surgery"
    function = interventions.layer_surgery
    question = NEEDS
    surgery: Literal["skip", "repeat", "swap"] = "skip"
    """What is done to each layer in turn."""


class Prune(_OfLosses):
    """The rise in loss as more and more heads are removed."""

    title = "Pruning heads"
    function = interventions.prune_heads
    question = NEEDS
    control = "three random orders, and the same heads of the untrained twin."
    order: Literal["needed", "idle", "copying", "recent", "near", "like_labels"] = "needed"
    """Which heads go first. They are ranked on other tasks."""


class Ablate(_OfLosses):
    """The rise in loss without a set of heads, beside random sets."""

    title = "Ablation of a set of heads"
    function = interventions.ablate
    question = ""  # only a user can say which heads
    heads: Names = ("L0H0",)
    """With commas between them, as in L2H2,L6H1."""


class HeadScores(OnHeldOut):
    """How much of each head's attention goes whole periods back, nearby, or to like labels."""

    title = "Head scores"
    function = interventions.head_scores
    question = ATTENDS
    control = "each score's null, which is another task's period or as many other points."

    def tables(self, result: Any) -> Tables:
        table = result.table()
        for target in result.targets:
            own = table.filter(["layer", "head"]).assign(value=table[target], quantity=target)
            twin = {"twin": table[f"{target}_twin"]} if f"{target}_twin" in table else {}
            yield from in_long_form(own.assign(**twin), "value")
            yield from in_long_form(own.assign(value=table[f"{target}_null"]), "value", source=NULL)


class Knockout(_OfLosses):
    """The rise in loss when the queries may not attend to some of the context."""

    title = "Attention knockout"
    function = interventions.knockout
    question = ATTENDS
    control = "blocking as many other points, and the untrained twin."
    target: _Target | None = None
    """What they may not attend to; by default, each in turn."""
