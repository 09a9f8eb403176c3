"""Reading shipped results, and laying their cells out in rows and columns."""

import pandas as pd

from workbench.models.checkpoints import PRETRAINED
from workbench.paper.tables import interval, number

RESULTS = PRETRAINED / "results"


def shipped(name: str) -> pd.DataFrame:
    return pd.read_csv(RESULTS / f"{name}.csv")


def written(values: pd.Series, style: str = ".2g") -> pd.Series:
    return values.map(lambda value: number(value, style))


def with_intervals(data: pd.DataFrame, value: str, low: str, high: str) -> list[str]:
    bounds = data[[value, low, high]].itertuples(index=False, name=None)
    return [interval(figures, ".2f") for figures in bounds]


def grid(cells: pd.DataFrame, corner: str) -> pd.DataFrame:
    """From the columns `row`, `column` and `cell`. Cells that share a place stand side by side."""
    joined = cells.groupby(["row", "column"], sort=False)["cell"].agg(" / ".join)
    wide = joined.unstack().reindex(index=cells["row"].unique(), columns=cells["column"].unique())
    return wide.rename_axis(index=corner, columns=None).reset_index()
