"""Reading a column of text as numbers."""

import re

import numpy as np
import pandas as pd

from workbench.support.arrays import Array
from workbench.support.errors import InputError

_MISSING = re.compile(
    r"|[-–—.?*]+|n\.?/?a\.?|nan|nat|null|none|nil|missing|n\.?d\.?|#[\w/]+[!?]?|[-+]?inf(inity)?",
    re.IGNORECASE,
)
_DECORATION = r"^[$€£¥]\s?|(?<=^-)[$€£¥]|\s?[$€£¥%]$|(?<=\d)['’ ](?=\d{3})|^'"
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eEdD][-+]?\d+)?-?|\([\d.,]+\)")


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def is_number(cell: str) -> bool:
    cell = re.sub(_DECORATION, "", cell)
    return bool(_NUMBER.fullmatch(cell)) and not re.fullmatch(r"\d+\.\d\d?\.\d+\.?", cell)


def _groups_thousands(cells: list[str], mark: str) -> bool:
    """Whether every cell could be an integer whose thousands are set off by `mark`."""
    grouped = re.compile(rf"[-+(]?(0|[1-9]\d{{0,2}}(\{mark}\d{{3}})*)\)?")
    return all(map(grouped.fullmatch, cells))


def _decimal_mark(cells: list[str], separator: str, name: str) -> str:
    for cell in cells:
        if "," in cell and "." in cell:
            return max(",.", key=cell.rfind)
        if cell.count(",") > 1 or cell.count(".") > 1:
            return "." if "," in cell else ","
    by_mark = {mark: [cell for cell in cells if mark in cell] for mark in ".,"}
    if all(by_mark.values()):  # such as 978.4 beside 1,040: the one that can group thousands does
        for mark, other in (",.", ".,") if separator == ";" else (".,", ",."):
            if _groups_thousands(by_mark[other], other):
                return mark
    mark = max(by_mark, key=lambda m: len(by_mark[m]))
    marked = by_mark[mark]
    if not marked or not _groups_thousands(cells, mark):
        return mark
    # Every mark is followed by three digits: 1,234 is either a thousand and more, or about one.
    if mark == "," and separator == ",":
        return "."
    has_hundreds = any(mark not in cell and len(cell.strip("-+")) == 3 for cell in cells)
    is_usual = mark == "." or separator == ";"
    if is_usual and not (has_hundreds and separator in (";", "\t") and len(marked[0]) < 7):
        return mark
    raise InputError(
        f"In column {name!r}, the {mark!r} of {marked[0]} could mark decimals or thousands. "
        "Say which mark is the decimal one with --decimal . or --decimal ,"
    )


def may_be_thousands(cells: Array, separator: str) -> bool:
    """Whether points that were read as decimal marks could, in such a file, group thousands."""
    sample = [cell for cell in cells[:2000] if is_number(cell)]
    return separator == ";" and all("." in c for c in sample) and _groups_thousands(sample, ".")


def to_numbers(cells: Array, separator: str, name: str, decimal: str | None = None) -> Array:
    """Floats, with NaN where a cell is not a number."""
    column = pd.Series(cells, dtype=object)
    sample = [re.sub(_DECORATION, "", c) for c in cells[:: len(cells) // 2000 + 1] if is_number(c)]
    mark = decimal or _decimal_mark(sample, separator, name)
    if mark == ",":
        if decimal or any(
            "." in cell and _groups_thousands([cell.split(",")[0]], ".") for cell in sample
        ):
            column = column.str.replace(r"\.(?=\d{3}(\D|$))", "", regex=True)
        column = column.str.replace(",", ".", regex=False)
    plain = pd.to_numeric(column, errors="coerce").notna()
    odd = column[~plain].str.replace(_DECORATION, "", regex=True)
    odd = odd.str.replace(r",(?=\d{3}(\D|$)|\d\d,)", "", regex=True).str.replace(",", ".")
    odd = odd.str.replace(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", regex=True)
    odd = odd.str.replace(r"(?<=\d)[dD](?=[-+]?\d)", "e", regex=True)
    numbers = np.full(len(cells), np.nan)
    # pandas' own parser is off in the last digit, so that 1.5e2 and 150 could differ.
    numbers[plain] = [_to_float(cell) for cell in column[plain]]
    numbers[~plain] = [_to_float(cell) for cell in odd]
    return numbers


def _to_float(cell: str) -> float:
    try:
        return np.nan if "_" in cell else float(cell)
    except ValueError:
        return np.nan
