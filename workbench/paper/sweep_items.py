"""The figures and the table of a user's own sweep, as items."""

import re
from functools import partial
from pathlib import Path

import plotly.graph_objects as go

from workbench.paper.items import Item
from workbench.paper.run import Run
from workbench.paper.tables import Table, interval, number
from workbench.sweeps.folder import read_record
from workbench.sweeps.plots import sweep_panels
from workbench.sweeps.scores import DEFAULT, FIGURES, INTERVALS, Scores, by_source, read_scores

_MAX_NAME_LETTERS = 60


def _made(made: go.Figure | Table, models: dict[str, str], run: Run) -> go.Figure | Table:
    run.sources |= {("models", name): own for name, own in models.items()}
    return made


def _table(scores: Scores) -> Table:
    """A row for each setting that varies, and a column for the model and each control."""
    found, rows = by_source(scores)
    style = ".3f" if "r2" in found else ".3g"
    cells = [
        interval(tuple(figures), style) if figures.notna().all() else number(figures.value, style)
        for _, figures in found[FIGURES].iterrows()
    ]
    shown = found.assign(cell=cells).pivot_table("cell", rows, "source", "first", sort=False)
    shown = shown.rename(columns={"model": "trained model"}).reset_index()
    return Table(found, shown.replace(DEFAULT, ""))


def sweep_items(folder: Path) -> tuple[list[Item], list[str]]:
    """An item for each of its panels and for its table, and what is missing from them."""
    models, scores = read_record(folder).models, read_scores(str(folder))
    caption = " ".join(["Means over the sweep's seeds.", INTERVALS, *scores.warnings])
    items = []
    for place, (title, figure) in enumerate(sweep_panels(scores).items(), 1):
        words = re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:_MAX_NAME_LETTERS]
        items.append(Item(f"sweep-{place}-{words}", title, caption, partial(_made, figure, models)))
    table = partial(_made, _table(scores), models)
    return [*items, Item("table", f"The sweep's {scores.title}", caption, table)], scores.warnings
