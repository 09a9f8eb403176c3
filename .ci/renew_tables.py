"""The generated tables of the manual and the model cards: `python .ci/renew_tables.py [FIGURES]`.

A page marks each with `<!-- Generated: NAME -->` and `<!-- End -->`. Those of results are made from
the CSV files under `pretrained/results`. With a folder that `workbench figures` wrote, the files of
the paper and the findings are first renewed from it.
"""

import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import api_tables
import benchmark_tables
import experiment_tables
import finding_tables
import pandas as pd
from table_cells import RESULTS, shipped

from workbench.core.files import read_text, write_text
from workbench.paper import claims, decoder_items, slide_items
from workbench.paper.tables import Table

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CARDS = sorted(RESULTS.parent.glob("*/*/MODEL_CARD.md"))
_BLOCK = re.compile(r"(<!-- Generated: (\S+) -->\n).*?(<!-- End -->)", re.DOTALL)
_PAPER_TABLES: dict[str, Callable[[pd.DataFrame], Table]] = {
    "reproduction": claims.claims_table,
    "filter-bank-peaks": decoder_items.peaks_table,
    "attention-start": slide_items.starts_table,
    "table-1": decoder_items.sharp_kernels_table,
}


def _paper_table(name: str) -> pd.DataFrame:
    return _PAPER_TABLES[name](shipped(f"paper/{name}")).shown


_RESULTS: dict[str, Callable[[], pd.DataFrame]] = {
    **{f"paper/{name}": partial(_paper_table, name) for name in _PAPER_TABLES},
    **{f"benchmarks/{name}": layout for name, layout in benchmark_tables.TABLES.items()},
    **{f"experiments/{name}": layout for name, layout in experiment_tables.TABLES.items()},
    **{f"findings/{name}": layout for name, layout in finding_tables.TABLES.items()},
}


def _markdown(name: str) -> str:
    if name.startswith("api/"):
        return api_tables.TABLES[name.removeprefix("api/")]()
    cells = _RESULTS[name]()
    return Table(cells, cells).markdown()


def rendered(page: str) -> str:
    """The page with each marked table as the shipped results give it."""
    return _BLOCK.sub(lambda found: found[1] + _markdown(found[2]) + found[3], page)


def renew(figures: Path | None = None) -> None:
    if figures:
        for folder, names in (("paper", _PAPER_TABLES), ("findings", finding_tables.FILES)):
            for name in names:
                write_text(RESULTS / folder / f"{name}.csv", read_text(figures / f"{name}.csv"))
    for page in PAGES + CARDS:
        write_text(page, rendered(read_text(page)))


if __name__ == "__main__":
    renew(*map(Path, sys.argv[1:]))
