"""Numbers as people write them, such as 1.234,5 or $2.5M."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow

from workbench.core.arrays import Array
from workbench.core.errors import InputError, Setting

STRING = pd.StringDtype("pyarrow")
_CELLS_TO_JUDGE = 300
_MISSING = re.compile(
    r"[-–—.…?*:]*|n\.?/?[ad]\.?|nan|nat|null|none|nil|missing|[-+]?inf(inity)?|"
    r"#(n/a|nv|\w+[!?]|div/0!)",
    re.IGNORECASE,
)
_TO_ASCII = str.maketrans(
    {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)}  # full-width forms
    | dict.fromkeys("\u00a0\u202f\u2009\u3000", " ")
    | dict.fromkeys("\u200b\u200e\u200f", "")
    | {"\u2212": "-", "’": "'"}
)
_EXPONENTS = {"k": "e3", "K": "e3", "M": "e6", "B": "e9", "bn": "e9", "T": "e12"}
_NUMBER = re.compile(
    r"""'?(?P<before>[-–+(]?(?:[A-Z]{0,2}[$€£¥₹]\ ?[-(]?)?)
    (?P<digits>[.,]?\d(?:[\d.,]|['\ ]\d{3})*(?:[eEdD][-+]?\d+)?)
    (?:\ ?[$€£¥%]
      |[*\#†]+|\ ?\[\w+\]|\ [bdepru]{1,3}  # a footnote, such as "provisional" or "estimated"
      |(?P<unit>[kKMBT]|bn|\ ?°\w?|\ [^\W\d][^\s\d)]{0,7})
    )?(?P<after>[-)]?)""",
    re.VERBOSE,
)
_DOTTED_DATE = re.compile(r"\d+\.\d\d?\.\d+\.?")
_UNDECORATED = r"-?[\d.,]*(?:[eE][-+]?\d+)?"
PLAIN_NUMBER = re.compile(r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_EITHER_WAY = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_OTHER_MARK = {".": ",", ",": "."}
_NEARLY_ALL = 0.95


@dataclass(frozen=True)
class Notation:
    """What settles the decimal mark where a column's own cells do not."""

    decimal: str | None = None
    """As the user stated it."""
    separator: str = ""
    """Empty unless the file is text."""
    usual_decimal: str | None = None
    """As the table's other columns show it."""


def to_ascii(cell: str) -> str:
    return cell if cell.isascii() else cell.translate(_TO_ASCII).strip()


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def _digits_and_unit(cell: str) -> tuple[str, str]:
    """Both are empty if the cell is no number."""
    if PLAIN_NUMBER.fullmatch(cell):
        return cell, ""
    found = _NUMBER.fullmatch(to_ascii(cell))
    if not found or _DOTTED_DATE.fullmatch(cell):
        return "", ""
    is_negative = re.search("[-–(]", found["before"]) or found["after"] == "-"  # as accountants do
    digits = re.sub("[' ]", "", found["digits"]).lower().replace("d", "e")  # Fortran's exponent
    return f"-{digits}" if is_negative else digits, found["unit"] or ""


def is_number(cell: str) -> bool:
    return bool(_digits_and_unit(cell)[0])


def spread(cells: pd.Series) -> pd.Series:
    """Enough cells to judge a column by, from all along it."""
    return cells[:: len(cells) // _CELLS_TO_JUDGE + 1]


def evident_decimal(cells: Iterable[str]) -> str | None:
    """The decimal mark, if some cell can be read in only one way, unlike 1,234."""
    votes: Counter[str] = Counter()
    for digits, _ in map(_digits_and_unit, cells):
        last = max(".,", key=digits.rfind)
        if last in digits and not _EITHER_WAY.fullmatch(digits):
            votes[_OTHER_MARK[last] if digits.count(last) > 1 else last] += 1
    return max(votes, key=votes.__getitem__, default=None)


def _decimal_mark(sample: list[str], name: str, notation: Notation) -> str:
    if settled := notation.decimal or evident_decimal(sample) or notation.usual_decimal:
        return settled
    digits = [_digits_and_unit(cell)[0] for cell in sample]
    example = next(filter(_EITHER_WAY.fullmatch, digits), None)
    if example is None or ("," in example and notation.separator == ","):
        return "."
    mark = example[-4]
    likeliest = "," if notation.separator == ";" else "."
    has_hundreds = any(re.fullmatch(r"-?\d{3}", cell) for cell in digits)
    if mark == likeliest and not (has_hundreds and len(example) < len("100,000")):
        return mark
    raise InputError(
        f"In column {name!r}, the {mark!r} of {example} could mark decimals or thousands. "
        "Say which mark is the decimal one with ",
        Setting("decimal", "."),
        " or ",
        Setting("decimal", ","),
    )


def _exponents(sample: list[str], name: str) -> dict[str, str]:
    """What each unit that a column may have adds to a number: 1.2K is 1.2e3, and 288 K is 288."""
    units = Counter(unit for digits, unit in map(_digits_and_unit, sample) if digits)
    usual = max(units, key=units.__getitem__, default="")
    letters = [unit for unit in units if unit.strip() in _EXPONENTS]
    is_throughout = letters == [usual] and units[usual] >= _NEARLY_ALL * units.total()
    is_unit = is_throughout and (usual.startswith(" ") or re.search("(?i)temp|kelvin", name))
    if is_unit or (usual and usual not in letters):
        return {usual: ""}
    return {"": ""} | {gap + letter: e for letter, e in _EXPONENTS.items() for gap in ("", " ")}


def scaled_example(sample: list[str], name: str) -> str | None:
    """A cell such as 1.23K, if the column has them."""
    by_unit = _exponents(sample, name)
    return next((cell for cell in sample if by_unit.get(_digits_and_unit(cell)[1])), None)


def to_numbers(cells: pd.Series, name: str, notation: Notation) -> Array:
    """Text as floats, with NaN where a cell is no number, or is in another unit than the rest."""
    sample = spread(cells[cells != ""]).tolist()
    if not evident_decimal(sample):  # only a few cells may have a mark
        sample += spread(cells[cells.str.contains("[.,]")]).tolist()
    decimal, by_unit = _decimal_mark(sample, name, notation), _exponents(sample, name)

    def undecorated(cell: str) -> str:
        digits, unit = _digits_and_unit(cell)
        return digits + by_unit[unit] if unit in by_unit else ""

    is_decorated = ~cells.str.fullmatch(_UNDECORATED) if "" in by_unit else cells != ""
    if is_decorated.any():
        codes, distinct = pd.factorize(cells[is_decorated])
        cells = cells.copy()
        cells[is_decorated] = pd.array(list(map(undecorated, distinct)), STRING).take(codes)
    thousands = _OTHER_MARK[decimal]
    grouped = rf"-?[1-9]\d{{0,2}}([{thousands}]\d\d\d?)*[{thousands}]\d{{3}}([{decimal}e].*)?"
    if decimal == "," or cells.str.contains(",", regex=False).any():
        ungrouped = cells.str.replace(thousands, "", regex=False)
        cells = cells.mask(cells.str.fullmatch(grouped), ungrouped).str.replace(
            ",", ".", regex=False
        )
    # pandas' own parser is off in the last digit, so that 1.5e2 and 150 could differ.
    floats = pyarrow.array(cells.where(cells.str.fullmatch(PLAIN_NUMBER.pattern))).cast("float64")
    return np.array(floats)
