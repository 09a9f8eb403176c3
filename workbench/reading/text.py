"""Splitting a text file into rows of cells, however it was saved."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import islice
from statistics import mode

import numpy as np

from workbench.core.errors import InputError
from workbench.core.files import decode_text
from workbench.reading.layout import LINES_TO_JUDGE, Row, has_values, without_comments
from workbench.reading.limits import check_shape
from workbench.reading.numbers import is_number

_SEPARATORS = "\t;|, "
"""Where several fit, the earlier is likelier."""
_LINES_TO_CUT, _LONGEST_JUDGED = 200, 200_000
_NEARLY_AS_GOOD, _FEW_LINES = 0.7, 0.3
_MIN_ALIGNED = 3
_OTHER_FORMATS = {
    r"<(!doctype|html|\?xml)": "a web page or XML",
    r'\{\s*"|\[\s*[\[{]': "JSON",
    r"%PDF": "a PDF",
    r"(?s)(.*?[\x01-\x08]){5}": "not text",
}
_QUOTED = re.compile(r'''(?<![^\s,;|])"([^"]|""){0,300}"''')


def _plain_text(content: bytes) -> str:
    check_shape(n_rows=max(content.count(b"\n"), content.count(b"\r")))
    # Loggers pad their files with NULs, and so does UTF-16 that lacks its mark.
    text = decode_text(content).replace("\x00", "").rstrip("\x1a")
    for start, name in _OTHER_FORMATS.items():
        if re.match(start, text[:200].lstrip(), re.IGNORECASE):
            raise InputError(f"The file is {name}; give a CSV, a text table, xlsx or Parquet.")
    if not text or text.isspace():
        raise InputError("The file is empty.")
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))


def _find_separator(head: list[str], sample: list[str], decimal: str | None) -> str:
    """The one that cuts values out of the most lines. `sample` has no comments or quoted text.

    `csv.Sniffer` gives up on rows of unequal length, and CleverCSV cuts at the space in a date.
    """
    sample = sample[:: len(sample) // _LINES_TO_CUT + 1]
    hits = {s: sum(s in line and has_values(line.split(s)) for line in sample) for s in _SEPARATORS}
    enough = max(_NEARLY_AS_GOOD * max(hits.values()), _FEW_LINES * len(sample))
    separator = next((own for own in _SEPARATORS if hits[own] >= enough), "\t")
    if separator != ",":
        return separator
    # A comma also cuts "1700 5,3", and a lone column of decimal commas.
    if sum(bool(re.match(r"\s*[-+\d.:/]+ +[-+]?\d+,", line)) for line in sample) > len(sample) / 2:
        return " "
    could_be_one = all(re.fullmatch(r"[-+]?\d+(,\d+)?|", line) for line in head[1:])
    has_one_heading = re.fullmatch(r"[^\d,][^,]*", head[0])
    return "\t" if could_be_one and (decimal == "," or has_one_heading) else ","


def _separated(lines: Iterable[str], separator: str, width: int) -> Iterator[Row]:
    """A quoted cell may hold line breaks, but not the rows that a stray quote would take in."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            yield row
            if reader.line_num > line:
                taken_in = (own.split(separator) for cell in row for own in cell.split("\n")[1:])
                if any(len(cells) >= width and has_values(cells) for cells in taken_in):
                    raise csv.Error
                yield from [[]] * (reader.line_num - line)  # so that rows count lines
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"Line {line} has a quote that is not closed, or a cell that is too long for a table."
        ) from None


def _column_ends(sample: list[str]) -> list[int]:
    """Where each column ends, if the full lines of numbers leave the same places blank."""
    words = {line: line.split() for line in sample}
    numeric = [line for line, own in words.items() if 2 * sum(map(is_number, own)) >= len(own)]
    width = mode([len(words[line]) for line in numeric] or [0])
    full = [line for line in numeric if len(words[line]) == width and "***" not in line]
    if len(full) < _MIN_ALIGNED:
        return []
    length = max(map(len, full)) + 1
    is_used = np.any([np.array(list(line.ljust(length))) != " " for line in full], axis=0)
    ends = np.flatnonzero(is_used[:-1] & ~is_used[1:]) + 1
    return ends.tolist() if len(ends) == width else []


def _split_aligned(line: str, ends: list[int]) -> list[str]:
    """A line's words; where those do not fill the columns, the cells by their places."""
    if '"' in line:
        return next(csv.reader([" ".join(line.split())], delimiter=" "))
    words = line.split()
    if len(words) == len(ends) and "***" not in line:
        return words
    cells = [line[start:end].strip() for start, end in zip([0, *ends], ends, strict=False)]
    parts_a_word = any(re.fullmatch(r"[-+\w.][\w.]", line[end - 1 : end + 1]) for end in ends)
    joins_values = any(" " in cell and re.search(r"\d", cell) for cell in cells)
    if any(map(is_number, cells)) and not (parts_a_word or joins_values):
        return cells + line[ends[-1] :].split()
    if stars := re.search(r"\*{3}[-\d]|\d\*{3}", line):
        # They stand for an unknown number of cells, so that nothing after them has a known place.
        return line[: stars.end()].partition("***")[0].split()
    return words


def _lines(text: str) -> Iterator[str]:
    """A StringIO would take four times the room."""
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")


def read_rows(content: bytes, decimal: str | None) -> tuple[Iterator[Row], str]:
    """A row for each line, and the separator."""
    text = _plain_text(content)
    if stated := re.match(r'"?sep=([^"\n])"?[^\w\n]*$', text, re.MULTILINE):
        text = text[stated.end() :]
    # A comment's prose may open a quotation that ends on a later line, or never.
    if comments := re.match(r"([#%] .*\n|[#%]?\n)+", text):
        lines = comments[0].splitlines(keepends=True)
        closed = [line.replace('"', "") if line.count('"') % 2 else line for line in lines]
        text = "".join(closed) + text[comments.end() :]
    head = [line[:_LONGEST_JUDGED].rstrip("\n") for line in islice(_lines(text), LINES_TO_JUDGE)]
    unquoted = _QUOTED.sub("0", "\n".join(head)).split("\n")
    with_digits = [[line] for line in unquoted if re.search(r"\d", line)]
    sample = [line for (line,) in without_comments(with_digits)]
    separator = stated[1] if stated else _find_separator(head, sample, decimal)
    if separator != " ":
        width = 1 + mode([line.count(separator) for line in sample] or [0])
        return _separated(_lines(text), separator, width), separator
    ends = _column_ends(sample)
    if not text.isascii():
        text = re.sub(r"(?<=\d)[\u00a0\u202f\u2009](?=\d{3})", "'", text)  # a thousands mark
    return (_split_aligned(line, ends) for line in _lines(text)), separator
