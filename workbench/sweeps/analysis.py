"""What sweeps, the command and the dashboard know of an analysis. `analyses.py` lists them.

A run's result becomes rows of one long table. A row has a `source` (the model, or a control), a
`quantity` and its `value`. Where they apply, it has a layer, a head, an `item` such as an edge or
a size, and the interval from `low` to `high`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Literal, Self, get_args, get_origin

import numpy as np
import pandas as pd
from pydantic import ConfigDict, Field, NonNegativeInt, model_validator

from workbench.core.calls import Call
from workbench.core.errors import unknown
from workbench.core.specs import Spec
from workbench.interventions.metrics import METRICS
from workbench.interventions.patching import RANDOM
from workbench.interventions.variations import VARIATIONS
from workbench.models.hooked import Hooked
from workbench.models.twins import TWIN
from workbench.probing.controls import MODEL
from workbench.tasks import TaskSet, prior_names

Row = dict[str, Any]
Tables = Iterator[pd.DataFrame]
_CONTROL_COLUMNS = {"twin": TWIN, "random": RANDOM}
_PLACE_COLUMNS = ("target", "layer", "head", "item")
_N_SIGNED_TASKS = 200


class Analysis(Spec):
    """The settings of one run. A subclass adds its own, and says which `call` they make.

    Its docstring is its caption, and its fields' docstrings are the help of its flags.
    """

    model_config = ConfigDict(use_attribute_docstrings=True)
    title: ClassVar[str]
    quantity: ClassVar[str] = "effect"
    """The column of the result's table that is its `value`."""
    default_model: ClassVar[str] = "dva-spectral"
    cell_keys: ClassVar[tuple[str, ...]] = ("vary", "task", "metric", "site", "seed")
    """The settings that every cell of a sweep records, from the slowest to vary to the fastest."""

    task: str | None = None
    """The prior that the tasks are drawn from; by default one that suits."""
    n_context: int = Field(64, ge=2)
    """Points in a task."""
    seed: NonNegativeInt = 0
    controls: bool = True
    """Whether the controls are run too."""

    def call(self, model: Hooked | Call) -> Call:
        """The public call that a user would write."""
        raise NotImplementedError

    def tables(self, result: Any) -> Tables:
        """The result in the long form of `in_long_form`."""
        table = result if isinstance(result, pd.DataFrame) else result.table()
        return in_long_form(table, self.quantity)

    @classmethod
    def choices(cls, field: str) -> list[str] | None:
        """The names that a setting may have, if it is one of a few."""
        kind = cls.model_fields[field].annotation
        if get_origin(kind) is Literal:
            return list(get_args(kind))
        return {"task": prior_names(), "vary": [*VARIATIONS], "metric": [*METRICS]}.get(field)

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        for field, value in self:
            if value is not None and (valid := self.choices(field)) and value not in valid:
                raise unknown(field, value, valid)
        return self

    def settings(self, varied: Iterable[str] = ()) -> Row:
        """What tells this run apart in a sweep whose axes are `varied`."""
        return {key: getattr(self, key, None) for key in (*self.cell_keys, *varied)}

    def rows(self, result: Any) -> list[Row]:
        """Plain values, for JSON. What is missing or not finite is left out of its row."""
        notes = result.attrs.get("notes", ()) if isinstance(result, pd.DataFrame) else result.notes
        note = " ".join(map(str, notes)) or None
        rows = (row for table in self.tables(result) for row in table.to_dict("records"))
        return [
            {key: value for key, value in (row | {"note": note}).items() if _is_known(value)}
            for row in rows
        ]

    # What a sweep asks before it starts

    def task_set(self) -> TaskSet:
        """Tasks of this run's prior, which show whether a user has edited that prior."""
        prior = self.settings()["task"] or "frequency"
        return TaskSet(prior=prior, n_tasks=_N_SIGNED_TASKS, n_context=self.n_context)

    def watched(self, model: Hooked) -> list[str]:
        """The hooks whose activations show whether a user has edited the model's code."""
        return [model.hook_at("h")]

    def check(self, model: Hooked) -> None:
        """Refuse, at little cost, tasks that could not be drawn or held."""

    @classmethod
    def runner(cls, model: Hooked, together: Sequence[Self]) -> Callable[[Self], Any]:
        """A function that gives each run's result. Runs on one task set may share their work."""
        return lambda run: run.call(model).run()


def _is_known(value: Any) -> bool:
    return bool(pd.notna(value)) and value not in (-np.inf, np.inf)


def in_long_form(
    table: pd.DataFrame, column: str, *, has_interval: bool = True, **fixed: Any
) -> Tables:
    """One column of a result's table as `value`, and then the columns that hold its controls."""
    table = table.assign(**fixed)
    kept = table.filter(_PLACE_COLUMNS)
    kept = kept.assign(source=table.get("source", MODEL), quantity=table.get("quantity", column))
    kept["source"] = kept["source"].replace(_CONTROL_COLUMNS)
    if "is_exact" in table:
        kept["quantity"] = kept["quantity"].where(
            table["is_exact"], "estimated " + kept["quantity"]
        )
    ends = table.filter(["low", "high"] if has_interval else [])
    yield kept.assign(value=table[column], **ends)
    for control, source in _CONTROL_COLUMNS.items():
        if control in table:
            yield kept.assign(source=source, value=table[control])
