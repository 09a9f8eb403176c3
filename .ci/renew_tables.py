"""The manual's generated tables: `python .ci/renew_tables.py DOCS [FIGURES]`.

A page marks each with `<!-- Generated: NAME -->` and `<!-- End -->`, and all are made from the CSV
files under `pretrained/results`. With a folder that `workbench figures` wrote, those of the paper
are first renewed from it.
"""

import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import benchmark_tables
import experiment_tables
import pandas as pd
from table_cells import RESULTS, shipped

from workbench.core.files import read_text, write_text
from workbench.paper import claims, decoder_items, slide_items
from workbench.paper.tables import Table

_BLOCK = re.compile(r"(<!-- Generated: (\S+) -->\n).*?(<!-- End -->)", re.DOTALL)
_PAPER_TABLES: dict[str, Callable[[pd.DataFrame], Table]] = {
    "reproduction": claims.claims_table,
    "filter-bank-peaks": decoder_items.peaks_table,
    "attention-start": slide_items.starts_table,
    "table-1": decoder_items.sharp_kernels_table,
}


def _paper_table(name: str) -> pd.DataFrame:
    return _PAPER_TABLES[name](shipped(f"paper/{name}")).shown


_TABLES: dict[str, Callable[[], pd.DataFrame]] = {
    **{f"paper/{name}": partial(_paper_table, name) for name in _PAPER_TABLES},
    **{f"benchmarks/{name}": layout for name, layout in benchmark_tables.TABLES.items()},
    **{f"experiments/{name}": layout for name, layout in experiment_tables.TABLES.items()},
}


def rendered(page: str) -> str:
    """The page with each marked table as the shipped results give it."""

    def block(found: re.Match[str]) -> str:
        start, name, end = found.groups()
        cells = _TABLES[name]()
        return f"{start}{Table(cells, cells).markdown()}{end}"

    return _BLOCK.sub(block, page)


def renew(docs: Path, figures: Path | None = None) -> None:
    if figures:
        for name in _PAPER_TABLES:
            write_text(RESULTS / "paper" / f"{name}.csv", read_text(figures / f"{name}.csv"))
    for page in docs.glob("*.md"):
        write_text(page, rendered(read_text(page)))


if __name__ == "__main__":
    renew(*map(Path, sys.argv[1:]))
