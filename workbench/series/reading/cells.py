"""Splitting a text file into rows of cells, however it was saved."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator

from workbench.core.errors import InputError
from workbench.core.files import decode_text
from workbench.series.reading.fixed_width import right_edges, split_aligned
from workbench.series.reading.limits import check_lines

Row = list[str]
_SEPARATORS = ("\t", ";", "|", ",", " ")
"""Where several fit, the earlier is likelier."""
_NEARLY_AS_GOOD = 0.7
_MIN_MERIT = 0.3
_FIRST_LINES, _LAST_LINES = 400, 200
"""How many are judged."""
_COMMENT = ("#", "%", "//", "```", "*", "!")
_VALUE = re.compile(
    r"[-+($€£]?\s?\.?\d[-+\d.,:/eETZ]*[%)kKMB]?|\d[-\d/.]+[ T]\d[-+\d:. Z]+|\d+ days? [\d:.]+"
)
_OTHER_FORMATS = {
    r"<(!doctype|html|\?xml)": "a web page or XML",
    r'\{\s*"|\[\s*[\[{]': "JSON",
    r"%PDF": "a PDF",
}


def _split(lines: Iterable[str], separator: str, edges: tuple[int, ...] = ()) -> Iterator[Row]:
    for line in lines:
        if '"' in line:  # a line at a time, so that a stray quote cannot swallow the rest
            line = line.replace("\t", " ").strip() if separator == " " else line
            yield next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        elif separator == " ":
            yield split_aligned(line, edges)
        else:
            yield line.split(separator)


def _sample(lines: list[str]) -> list[str]:
    """Lines from both ends that are neither blank nor comments."""
    ends = lines[:_FIRST_LINES] + lines[_FIRST_LINES:][-_LAST_LINES:]
    return [s for s in ends if re.search(r"\w", s) and not s.lstrip().startswith(_COMMENT)]


def _merit(sample: list[str], separator: str) -> float:
    """The share of lines that `separator` cuts into the same number of values."""
    rows = [[cell.strip() for cell in row] for row in _split(sample, separator)]
    # "1700 5,3" is cut by both a space and a comma, but only one leaves clean values.
    joined = sum(bool(re.fullmatch(r"[-+\d.:/]+\s+[-+]?\d+", row[0])) for row in rows if row)
    if separator == "," and joined > len(rows) / 2:
        return 0.0
    widths = Counter(len(row) for row in rows if len(row) > 1 and any(map(_VALUE.fullmatch, row)))
    return sum(count for _, count in widths.most_common(2)) / max(len(rows), 1)


def _find_separator(lines: list[str]) -> str:
    sample = _sample(lines)
    merits = {separator: _merit(sample, separator) for separator in _SEPARATORS}
    enough = max(_NEARLY_AS_GOOD * max(merits.values()), _MIN_MERIT)
    good = [separator for separator in _SEPARATORS if merits[separator] >= enough]
    if good:
        return good[0]
    return "," if merits[","] else "\t"


def _is_one_column_of_decimal_commas(lines: list[str], decimal: str | None) -> bool:
    has_one_heading = re.fullmatch(r"[^\d,][^,]*", lines[0])
    could_be = all(re.fullmatch(r"[-+]?\d+(,\d+)?|", line) for line in lines[1:200])
    return could_be and bool(decimal == "," or has_one_heading)


def plain_characters(text: str) -> str:
    """With ordinary digits, minus signs and thousands marks, and nothing invisible."""
    if text.isascii():
        return text
    text = re.sub(r"(?<=\d)[\u00a0\u202f\u2009](?=\d{3})", "'", text)
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    return re.sub("[\ufeff\u200b-\u200f]", "", text)


def _plain_text(content: bytes) -> str:
    check_lines(max(content.count(b"\n"), content.count(b"\r")))
    text = decode_text(content).rstrip("\x00\x1a")
    for start, name in _OTHER_FORMATS.items():
        if re.match(start, text[:200].lstrip(), re.IGNORECASE):
            raise InputError(f"The file is {name}; give a CSV, a text table, xlsx or Parquet.")
    if re.search(r"[\x00-\x08]", text[:4000]):
        raise InputError("The file is not text; give a CSV, a text table, xlsx or Parquet.")
    text = plain_characters(text)
    if not text.strip():
        raise InputError("The file is empty.")
    return text


def read_cells(content: bytes, decimal: str | None = None) -> tuple[Iterator[Row], str]:
    """A row for each line, and the separator."""
    lines = _plain_text(content).split("\n")
    if max(map(len, lines)) > csv.field_size_limit():
        raise InputError("A line is too long for a table; put each observation on its own line.")
    if stated := re.fullmatch(r'"?sep=(.)"?\W*', lines[0]):
        separator = stated[1]
        lines[0] = ""
    else:
        separator = _find_separator(lines)
    if separator == "," and _is_one_column_of_decimal_commas(lines, decimal):
        separator = "\t"
    edges = right_edges(_sample(lines)) if separator == " " else ()
    return _split(lines, separator, edges), separator
