"""Tables: held-out scores on a user's table, and the reasons for one row's prediction."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from workbench.core.calls import Call
from workbench.core.progress import Progress
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Changes, Choice, Options, Settings, UploadButton, plain
from workbench.dashboard.page import Click, Group, Page, Shown, View
from workbench.dashboard.pages.own_tasks import File
from workbench.dashboard.python import drawn, lines, result_of
from workbench.interventions.explaining.evaluation import (
    DEFAULT_CONTEXT,
    EXAMPLE,
    TableEvaluation,
    evaluate_table,
    read_cases,
)
from workbench.interventions.explaining.explanation import PredictionExplanation
from workbench.sweeps.analysis import given

_TARGETS = {"number": "A number", "class": "A class"}
_CONTEXTS = (64, 128, DEFAULT_CONTEXT, 512, 1024)
_REASONS = {
    "columns": (
        "What each column contributed",
        "Shapley values: with the baseline, those of all the columns add up to the prediction.",
    ),
    "rows": (
        "The rows that it leaned on",
        "How far each training row moves the prediction, against leaving that row out.",
    ),
    "column deletion": (
        "Test of the columns",
        "Columns get typical values, first those that carry the prediction away from the "
        "baseline. A good explanation lies above the random orders.",
    ),
    "row deletion": (
        "Test of the rows",
        "Training rows are left out, first those that carry the prediction away from the "
        "baseline. A good explanation lies above the random orders.",
    ),
    "layers": (
        "Layer by layer",
        "The output head, applied to what each layer has made of the row.",
    ),
}


@dataclass(frozen=True)
class TableSpec:
    """Each field is a control."""

    table: str | File
    y: str | None
    target: str | None
    n_context: int

    def evaluation(self) -> Call:
        chosen = given(y=self.y, target=self.target, n_context=self.n_context)
        return Call(evaluate_table, _data(self.table), **chosen)

    def held_out(self) -> list[int]:
        return result_of(self.evaluation()).X_held_out.index.tolist()

    def chosen(self, row: str | None) -> int:
        rows = self.held_out()
        return next((own for own in rows if str(own) == row), rows[0])


def _data(file: str | File) -> Any:
    return file.opened() if isinstance(file, File) else file


def scores(spec: TableSpec, progress: Progress) -> Shown:
    call = spec.evaluation()
    evaluation = result_of(call, progress)
    python = lines(call.assigned("evaluation"), "print(evaluation.table())")
    table = evaluation.table().set_index("method").map(lambda score: float(f"{score:.5g}"))
    return Shown(table.reset_index(), python, [evaluation.sentence])


def held_out(spec: TableSpec, row: str | None, progress: Progress) -> Shown:
    return drawn(Call(TableEvaluation.plot, spec.evaluation(), spec.chosen(row)), progress)


def reasons(spec: TableSpec, row: str | None, kind: str, progress: Progress) -> Shown:
    why = Call(TableEvaluation.explain, spec.evaluation(), spec.chosen(row))
    shown = drawn(Call(PredictionExplanation.plot, why, kind), progress)
    return replace(shown, subject=f"row {spec.chosen(row)}")


def _choose_row(click: Click, settings: Settings) -> Changes:
    return {} if click.customdata is None else {"row": str(click.customdata)}


def page(catalogue: Catalogue) -> Page:
    def files(settings: Settings) -> Options:
        uploads = catalogue.upload_names(settings, "table")
        return {EXAMPLE: "House prices (synthetic)", **catalogue.served_names(), **uploads}

    def file(key: str) -> str | File:
        opened = partial(catalogue.tasks_file, key)
        return key if key == EXAMPLE else File(opened().digest, opened)

    def columns(settings: Settings) -> Options:
        return plain(*read_cases(_data(settings["table"])).names)

    def rows(settings: Settings) -> Options:
        return plain(*settings.as_a(TableSpec).held_out())

    of_the_file = ("y", "target", "row")
    sidebar = [
        Choice("table", "Table", EXAMPLE, files, is_open=True, convert=file, resets=of_the_file),
        UploadButton("table", "Upload a CSV, xlsx or Parquet file"),
        Choice("y", "Target (the last column if none)", None, columns, resets=("target", "row")),
        Choice("target", "Predict it as (guessed if none)", None, _TARGETS),
        Choice(
            "n_context",
            "Training rows, at most",
            str(DEFAULT_CONTEXT),
            plain(*_CONTEXTS),
            convert=int,
        ),
        Choice("row", "Row to explain (the first if none)", None, rows),
    ]
    views = [
        View(
            "scores",
            "Held-out score",
            "Lower RMSE and log loss are better, and higher AUC. The baselines are scikit-learn's.",
            scores,
            is_table=True,
        ),
        View(
            "held-out",
            "Held-out rows",
            "Click a row to explain it. A row's number is its line in the file.",
            held_out,
            on_click=_choose_row,
        ),
        *(
            View(kind.replace(" ", "-"), *words, reasons, fixed={"kind": kind})
            for kind, words in _REASONS.items()
        ),
    ]
    intro = (
        "Bring a table, and see how well dva-table predicts one of its columns, and why. Rows are "
        "held out at random, so they must be independent cases: a series belongs in Discover."
    )
    return Page("Tables", "/tables", Group.START, intro, sidebar, views)
