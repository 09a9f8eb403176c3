"""The files that views read, and their parsed tables, kept within a fixed amount of memory."""

import hashlib
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

from workbench.core.calls import Content
from workbench.core.errors import InputError, Note
from workbench.core.files import read_bytes
from workbench.core.memo import Memo
from workbench.reading.examples import EXAMPLES, example_path
from workbench.reading.reading import open_zip, read_table
from workbench.reading.table import Table

_BYTES_READ = 16
"""For each cell: a column keeps its numbers and codes once they are asked for."""


@dataclass(frozen=True, repr=False)
class Upload(Content):
    """A file's contents. Its name is only ever shown, never opened."""

    name: str
    content: bytes = field(repr=False)

    @cached_property
    def digest(self) -> str:
        """What results are remembered by, so that none keeps the file itself alive."""
        return hashlib.sha256(self.content).hexdigest()

    def __repr__(self) -> str:
        return repr(self.name)  # so that a view's code reads the user's own copy


def opened(file: str | Upload) -> Upload:
    """From an example's name, a path or an upload."""
    if isinstance(file, Upload):
        return file
    path = example_path(file) if file in EXAMPLES else Path(file)
    return Upload(path.name, read_bytes(path))


def _weigh(table: Table | str) -> int:
    if isinstance(table, str):
        return len(table)
    cells = sum(column.cells.memory_usage(deep=True) for column in table.columns)
    return cells + _BYTES_READ * len(table.lines) * len(table.columns)


TABLES = Memo(8, max_bytes=200_000_000, weigh=_weigh)


def table_of(file: str | Upload, decimal: str | None = None, sheet: str | None = None) -> Table:
    upload = opened(file)

    def table_or_fault(_: object) -> Table | str:
        try:
            return read_table(upload.content, sheet, decimal)
        except InputError as error:  # remembered too, since every control and view asks
            return Note(error)

    found = TABLES.get((upload.digest, decimal, sheet), table_or_fault)
    if isinstance(found, str):
        raise InputError(found)
    return found


def sheets_of(file: str | Upload) -> list[str]:
    """Empty unless it is a workbook. Only its index is read, which is quick whatever its size."""
    content = opened(file).content
    with suppress(InputError, zipfile.BadZipFile, KeyError, ElementTree.ParseError):
        index = ElementTree.fromstring(open_zip(content).read("xl/workbook.xml"))
        return [sheet.get("name", "") for sheet in index.iterfind(".//{*}sheet")]
    return []
