"""The figures of a user's own sweep, as items."""

import re
from functools import partial
from pathlib import Path

import plotly.graph_objects as go

from workbench.core.files import read_versioned
from workbench.notebook.sweeps import sweep_panels
from workbench.paper.items import Item
from workbench.paper.run import Run
from workbench.sweeps.folder import RECORD_FILE, read_results
from workbench.sweeps.scores import read_scores

_CAPTION = "Means over the sweep's seeds. Error bars are 95% intervals, averaged likewise."


def _drawn(figure: go.Figure, models: dict[str, str], run: Run) -> go.Figure:
    run.sources |= {("models", name): own for name, own in models.items()}
    return figure


def sweep_items(folder: Path) -> tuple[list[Item], list[str]]:
    """An item for each of its panels, and what is unfinished or failed."""
    models = read_versioned(folder / RECORD_FILE, "sweep", "models")["models"]
    warnings = read_scores(str(folder)).warnings
    caption = " ".join([_CAPTION, *warnings])
    items = []
    for number, (title, figure) in enumerate(sweep_panels(read_results(folder)).items(), 1):
        name = f"sweep-{number}-{re.sub(r'[^a-z0-9]+', '-', title.lower()).strip('-')[:60]}"
        items.append(Item(name, title, caption, partial(_drawn, figure, models)))
    return items, warnings
