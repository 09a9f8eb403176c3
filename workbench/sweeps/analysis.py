"""What sweeps, the command and the dashboard know of an analysis. `analyses.py` lists them.

A run's result becomes rows of one long table. A row has a `source` (the model, or a control), a
`quantity` and its `value`. Where they apply, it has a layer, a head, an `item` such as an edge or
a size, and the interval from `low` to `high`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

import numpy as np
import pandas as pd
from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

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
QUESTIONS = PREDICTS, HOLDS, NEEDS, ATTENDS, CIRCUIT_IS = (
    "How well does it predict?",
    "What does each layer hold?",
    "Which layers and heads does it need?",
    "What do its heads attend to?",
    "What is its smallest circuit?",
)
OF_SERIES = ("time", "series", "labels", "window", "stride")
DATA_FIELDS = ("data", "y", *OF_SERIES, "group", "n_query", "as_table")


def _split_at_commas(names: Any) -> Any:
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else names


Names = Annotated[tuple[str, ...], BeforeValidator(_split_at_commas)]
"""A list, or a flag's text with commas between them."""


def given(**arguments: Any) -> dict[str, Any]:
    """Those that are None are left to the function's defaults."""
    return {name: value for name, value in arguments.items() if value is not None}


class Analysis(Spec):
    """The settings of one run. A subclass adds its own, and says which `call` they make.

    Its docstring is its caption, and its fields' docstrings are the help of its flags.
    """

    model_config = ConfigDict(use_attribute_docstrings=True)
    title: ClassVar[str]
    quantity: ClassVar[str] = "effect"
    """The column of the result's table that is its `value`."""
    question: ClassVar[str] = ""
    """What it answers in the report of `inspect`. Without one, it is no part of that."""
    control: ClassVar[str] = "the untrained twin."
    default_model: ClassVar[str] = "dva-spectral"
    cell_keys: ClassVar[tuple[str, ...]] = ("vary", "task", "metric", "site", "seed")
    """The settings that every cell of a sweep records, from the slowest to vary to the fastest."""

    task: str | None = None
    """The prior that the tasks are drawn from; by default one that suits."""
    n_context: int = Field(default=64, ge=2)
    """Points in a task."""
    seed: NonNegativeInt = 0
    controls: bool = True
    """Whether the controls are run too."""
    data: str | None = None
    """A file of your own, in place of a prior: series in a long table, or rows with a target."""
    y: str | None = None
    """With data: the column of the series' values, or of a table's target."""
    time: Names | None = None
    """With data: the column of time, or several that make it up."""
    series: Names | None = None
    """With data: the columns that tell the series apart."""
    labels: Names | None = None
    """With data: the columns of labels; by default, those that differ only between series."""
    group: str | None = None
    """With data: a column whose groups are never split between training and test."""
    window: PositiveInt | None = None
    """With data: cut each series into tasks of so many points."""
    stride: PositiveInt | None = None
    """With data: how far apart the windows start; by default they do not overlap."""
    n_query: PositiveInt | None = None
    """With data: how many points or rows of each task are held out."""
    as_table: bool = False
    """With data: its rows are cases with a target, and no series."""

    _tasks_read: TaskSet | None = None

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
            if self.data and field == "vary":  # the data's own labels and columns
                continue
            if value is not None and (valid := self.choices(field)) and value not in valid:
                raise unknown(field, value, valid)
        return self

    @model_validator(mode="after")
    def _check_data(self) -> Self:
        used = [name for name in DATA_FIELDS if getattr(self, name)]
        if used and not self.data:
            raise ValueError(f"{used[0]} applies only with data")
        if self.data and self.task != type(self).model_fields["task"].default:
            raise ValueError("give a task or data, not both")
        if self.as_table and (unused := [name for name in used if name in OF_SERIES]):
            raise ValueError(f"{unused[0]} is for series, and not for as_table")
        return self

    def settings(self, varied: Iterable[str] = ()) -> Row:
        """What tells this run apart in a sweep whose axes are `varied`."""
        own = {key: getattr(self, key, None) for key in (*self.cell_keys, *varied)}
        own = {key: ",".join(v) if isinstance(v, tuple) else v for key, v in own.items()}
        return own | ({"task": Path(self.data).name} if self.data else {})

    def chosen(self, name: str) -> Any:
        """A size that was asked for, or None. The defaults suit priors, and data has its own."""
        return getattr(self, name, None) if name in self.model_fields_set else None

    def own_tasks(self) -> Call | TaskSet:
        """The call that reads `data`, or what it gave."""
        if self._tasks_read is not None:
            return self._tasks_read
        options = given(y=self.y, groups=self.group, n_query=self.n_query, seed=self.seed or None)
        options |= given(n_context=self.chosen("n_context"))
        if self.as_table:
            n_tasks = given(n_tasks=self.chosen("n_tasks"))
            return Call(TaskSet.from_table, self.data, **options, **n_tasks)
        options |= self.model_dump(mode="json", include={*OF_SERIES}, exclude_none=True)
        tasks = Call(TaskSet.from_series, self.data, **options)
        return Call(TaskSet.sample, tasks, n) if (n := self.chosen("n_tasks")) else tasks

    def reading(self, tasks: TaskSet) -> Self:
        """This run on the tasks that `data` gave elsewhere: a worker may not see the file."""
        run = self.model_copy()
        run._tasks_read = tasks if self.data else None
        return run

    def rows(self, result: Any) -> list[Row]:
        """Plain values, for JSON. What is missing or not finite is left out of its row."""
        notes = result.attrs.get("notes", ()) if isinstance(result, pd.DataFrame) else result.notes
        note = " ".join(map(str, notes)) or None
        rows = (row for table in self.tables(result) for row in table.to_dict("records"))
        return [
            {key: value for key, value in (row | {"note": note}).items() if _is_known(value)}
            for row in rows
        ]

    # What `inspect` asks

    @classmethod
    def inspected(cls, model: Any, tasks: Any) -> Call:
        """The call for a report, at a size that takes seconds."""
        raise NotImplementedError

    @classmethod
    def check_inspected(cls, model: Hooked, tasks: TaskSet) -> None:
        """Refuse tasks on which that call would be beside the point."""

    @classmethod
    def sentence(cls, result: Any) -> str:
        """It claims only what the intervals support."""
        return result.sentence

    # What a sweep asks before it starts

    def task_set(self) -> TaskSet:
        """This run's data, or tasks of its prior, which show whether a user has edited it."""
        if self.data:
            tasks = self.own_tasks()
            return tasks.run() if isinstance(tasks, Call) else tasks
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
