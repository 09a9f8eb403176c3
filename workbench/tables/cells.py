"""Splitting a file's bytes into rows of text cells, however it was saved."""

import csv
import io
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date, time

from workbench.support.errors import InputError
from workbench.support.files import decode_text

MOST_BYTES = 500_000_000
MOST_LINES = 5_001_000
_SEPARATORS = ("\t", ";", "|", ",", " ")
_COMMENT = ("#", "%", "//", "```", "*", "!")
_VALUE = re.compile(r"[-+($€£]?\s?\.?\d[-+\d.,:/eETZ]*[%)]?|\d[-\d/.]+[ T]\d[-+\d:. Z]+")
Row = list[str]


def check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"The file holds {size / 1e6:,.0f} MB; the limit is {MOST_BYTES // 10**6} MB."
        )


def _check_lines(count: int) -> None:
    if count > MOST_LINES:
        raise InputError(f"The file has {count:,} lines; the limit is 5,000,000 rows.")


def _cell_text(value: object) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    return "" if value is None else str(value).strip()


def _sheet_rows(content: bytes, sheet: str | None) -> tuple[list[Row], list[str]]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_size(sum(member.file_size for member in archive.infolist()))
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        if sheet is not None and sheet not in book.sheetnames:
            raise InputError(f"No sheet {sheet!r}. Sheets: {', '.join(book.sheetnames)}.")
        best: tuple[str, list[Row]] = ("", [])
        for page in book.worksheets if sheet is None else [book[sheet]]:
            page.reset_dimensions()
            rows = [[_cell_text(v) for v in row] for row in page.iter_rows(values_only=True)]
            best = max(best, (page.title, rows), key=lambda pair: sum(map(any, pair[1])))
    except InputError:
        raise
    except Exception as error:  # a damaged workbook can raise almost anything
        raise InputError(f"The file is not a readable xlsx workbook: {error}.") from None
    chosen = len(book.sheetnames) > 1 and sheet is None
    return best[1], [f"Read the longest sheet, {best[0]!r}; --sheet picks another."] * chosen


def _split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    for line in lines:
        if separator == " ":
            line = line.replace("\t", " ").strip()
        if '"' in line:  # a line at a time, so that a stray quote cannot swallow the rest
            yield next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        else:
            yield line.split(None if separator == " " else separator)


def _find_separator(lines: list[str]) -> str:
    """The one that cuts the most lines into the same number of values."""
    filled = [line for line in lines[:400] + lines[-200:] if re.search(r"\w", line)]
    sample = [line for line in filled if not line.lstrip().startswith(_COMMENT)]

    def merit(separator: str) -> float:
        rows = [[c.strip() for c in row] for row in _split(sample, separator)]
        widths = Counter(
            len(row) for row in rows if len(row) > 1 and any(map(_VALUE.fullmatch, row))
        )
        share = sum(count for _, count in widths.most_common(2)) / max(len(rows), 1)
        # "1700 5,3" is cut by both a space and a comma, but only one leaves clean values.
        joined = sum(bool(re.fullmatch(r"[-+\d.:/]+\s+[-+]?\d+", row[0])) for row in rows if row)
        return 0.0 if separator == "," and joined > len(rows) / 2 else share

    merits = {separator: merit(separator) for separator in _SEPARATORS}
    enough = max(0.7 * max(merits.values()), 0.3)
    return next((s for s in _SEPARATORS if merits[s] >= enough), "," if merits[","] else "\t")


def read_cells(
    content: bytes, sheet: str | None = None, decimal: str | None = None
) -> tuple[Iterator[Row], str, list[str]]:
    """A row for each line, the separator (empty for a workbook), and notes for the user."""
    check_size(len(content))
    if content.startswith(b"PK\x03\x04"):
        rows, notes = _sheet_rows(content, sheet)
        return iter(rows), "", notes
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("This is an old or encrypted Excel file; save it as xlsx or CSV.")
    _check_lines(max(content.count(b"\n"), content.count(b"\r")))
    text = decode_text(content).rstrip("\x00\x1a")
    if re.search(r"[\x00-\x08]", text[:4000]):
        raise InputError("The file is not text; give a CSV, a text table or an xlsx workbook.")
    if not text.isascii():
        text = re.sub(r"(?<=\d)[\u00a0\u202f\u2009](?=\d{3})", "'", text)  # thousands marks
        text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
        text = re.sub("[\ufeff\u200b-\u200f]", "", text)
    if not text.strip():
        raise InputError("The file is empty.")
    lines = text.split("\n")
    if max(map(len, lines)) > csv.field_size_limit():
        raise InputError("A line is too long for a table; put each observation on its own line.")
    if stated := re.fullmatch(r'"?sep=(.)"?\W*', lines[0]):
        separator, lines[0] = stated[1], ""
    else:
        separator = _find_separator(lines)
    # Prose above a single column of decimal commas: the commas separate nothing.
    if separator == "," and all(re.fullmatch(r"[-+]?\d+(,\d+)?|", s) for s in lines[1:200]):
        separator = "\t" if decimal == "," or re.fullmatch(r"[^\d,][^,]*", lines[0]) else separator
    return _split(lines, separator), separator, []
