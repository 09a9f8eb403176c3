"""Reading a column of text as numbers."""

import re

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.core.errors import InputError, Setting

_CELLS_TO_JUDGE = 2000
_MISSING = re.compile(
    r"|[-–—.?*:]+|n\.?/?a\.?|nan|nat|null|none|nil|missing|n\.?d\.?|#[\w/]+[!?]?|[-+]?inf(inity)?",
    re.IGNORECASE,
)
_DECORATION = "|".join(
    [
        r"^[$€£¥]\s?|(?<=^-)[$€£¥]|\s?[$€£¥%]$",  # a currency, or per cent
        r"(?<=\d)['’ ](?=\d{3})",  # a thousands mark
        r"^'",  # a spreadsheet's mark for text
        r"(?<=\d)(?:[*#†]| [pebr])$",  # a footnote, such as "provisional" or "estimated"
    ]
)
_EXPONENTS = {"k": "e3", "K": "e3", "M": "e6", "B": "e9", "bn": "e9", "T": "e12"}
_SUFFIX = re.compile(rf"(?<=\d) ?({'|'.join(_EXPONENTS)})(?=\)?$)")
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eEdD][-+]?\d+)?-?|\([\d.,]+\)")
_DOTTED_DATE = re.compile(r"\d+\.\d\d?\.\d+\.?")


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def _bare(cell: str) -> str:
    return _SUFFIX.sub("", re.sub(_DECORATION, "", cell))


def is_number(cell: str) -> bool:
    cell = _bare(cell)
    return bool(_NUMBER.fullmatch(cell)) and not _DOTTED_DATE.fullmatch(cell)


def spread_sample(cells: Array) -> Array:
    """Enough cells to judge a column by, from all along it."""
    return cells[:: len(cells) // _CELLS_TO_JUDGE + 1]


def first_with_suffix(cells: Array) -> str | None:
    """A cell such as 1.23K, if the column has them."""
    return next((c for c in spread_sample(cells) if _SUFFIX.search(c) and is_number(c)), None)


def _groups_thousands(cells: list[str], mark: str) -> bool:
    """Whether every cell could be an integer whose thousands are set off by `mark`."""
    grouped = re.compile(rf"[-+(]?(0|[1-9]\d{{0,2}}(\{mark}\d{{3}})*)\)?")
    return all(map(grouped.fullmatch, cells))


def _evident_mark(cells: list[str], separator: str) -> str | None:
    """The decimal mark, where the column also holds the other mark as a thousands mark."""
    for cell in cells:
        if "," in cell and "." in cell:
            return max(",.", key=cell.rfind)
        if cell.count(",") > 1:
            return "."
        if cell.count(".") > 1:
            return ","
    by_mark = {mark: [cell for cell in cells if mark in cell] for mark in ".,"}
    if all(by_mark.values()):  # such as 978.4 beside 1,040: the one that can group thousands does
        likeliest_first = ",." if separator == ";" else ".,"
        for decimal in likeliest_first:
            thousands = "." if decimal == "," else ","
            if _groups_thousands(by_mark[thousands], thousands):
                return decimal
    return None


def _decimal_mark(cells: list[str], separator: str, name: str) -> str:
    if evident := _evident_mark(cells, separator):
        return evident
    mark = max(".,", key=lambda mark: sum(mark in cell for cell in cells))
    marked = [cell for cell in cells if mark in cell]
    if not marked or not _groups_thousands(cells, mark):
        return mark
    # Every mark is followed by three digits: 1,234 is either a thousand and more, or about one.
    if mark == "," and separator == ",":
        return "."
    is_usual_decimal = mark == "." or separator == ";"
    has_hundreds = any(mark not in cell and len(cell.strip("-+")) == 3 for cell in cells)
    follows_hundreds = has_hundreds and separator in (";", "\t") and len(marked[0]) < len("100,000")
    if is_usual_decimal and not follows_hundreds:
        return mark
    raise InputError(
        f"In column {name!r}, the {mark!r} of {marked[0]} could mark decimals or thousands. "
        "Say which mark is the decimal one with ",
        Setting("decimal", "."),
        " or ",
        Setting("decimal", ","),
    )


def may_be_thousands(cells: Array, separator: str) -> bool:
    """Whether points that were read as decimal marks could, in such a file, group thousands."""
    if separator != ";":
        return False
    sample = [cell for cell in cells[:_CELLS_TO_JUDGE] if is_number(cell)]
    return all("." in cell for cell in sample) and _groups_thousands(sample, ".")


def _undecorated(cells: pd.Series) -> pd.Series:
    """Spelt as Python's `float` reads them."""
    cells = cells.str.replace(_DECORATION, "", regex=True)
    cells = cells.str.replace(_SUFFIX, lambda suffix: _EXPONENTS[suffix[1]], regex=True)
    cells = cells.str.replace(r",(?=\d{3}(\D|$)|\d\d,)", "", regex=True)  # thousands, and lakhs
    cells = cells.str.replace(",", ".")
    cells = cells.str.replace(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", regex=True)  # accountants' minus
    return cells.str.replace(r"(?<=\d)[dD](?=[-+]?\d)", "e", regex=True)  # Fortran's exponent


def to_numbers(cells: Array, separator: str, name: str, decimal: str | None = None) -> Array:
    """Floats, with NaN where a cell is not a number."""
    column = pd.Series(cells, dtype=object)
    sample = [_bare(cell) for cell in spread_sample(cells) if is_number(cell)]
    if (decimal or _decimal_mark(sample, separator, name)) == ",":
        wholes = [cell.split(",")[0] for cell in sample if "." in cell]
        if decimal or any(_groups_thousands([whole], ".") for whole in wholes):
            column = column.str.replace(r"\.(?=\d{3}(\D|$))", "", regex=True)
        column = column.str.replace(",", ".", regex=False)
    # pandas' own parser is off in the last digit, so that 1.5e2 and 150 could differ.
    numbers = np.fromiter(map(_to_float, column.to_numpy()), float, len(column))
    if (odd := np.isnan(numbers)).any():
        numbers[odd] = [_to_float(cell) for cell in _undecorated(column[odd])]
    return numbers


def _to_float(cell: str) -> float:
    try:
        return np.nan if "_" in cell else float(cell)
    except ValueError:
        return np.nan


def number_text(value: object, decimal: str | None) -> str:
    """A number that came with a type, spelt so that `to_numbers` gives it back."""
    return str(value).replace(".", decimal or ".")
