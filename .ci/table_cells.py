"""Reading shipped results, and laying their cells out in rows and columns."""

import pandas as pd

from workbench.models.checkpoints import PRETRAINED

RESULTS = PRETRAINED / "results"


def shipped(name: str) -> pd.DataFrame:
    return pd.read_csv(RESULTS / f"{name}.csv")


def grid(cells: pd.DataFrame, corner: str) -> pd.DataFrame:
    """From the columns `row`, `column` and `cell`. Cells that share a place stand side by side."""
    joined = cells.groupby(["row", "column"], sort=False)["cell"].agg(" / ".join)
    wide = joined.unstack().reindex(index=cells["row"].unique(), columns=cells["column"].unique())
    return wide.rename_axis(index=corner, columns=None).reset_index()
