"""A file's bytes to a table. Its content tells the format, whatever its name."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

from workbench.core.errors import InputError
from workbench.series.reading.cells import read_cells
from workbench.series.reading.frames import read_parquet
from workbench.series.reading.layout import find_table
from workbench.series.reading.limits import MAX_BYTES, check_size
from workbench.series.reading.table import Table

_ZIP = b"PK\x03\x04"
_PARQUET = b"PAR1"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def _out_of_zip(content: bytes) -> bytes:
    """An archive's one file. A workbook is an archive too, and stays whole."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_size(sum(member.file_size for member in archive.infolist()))
        if "[Content_Types].xml" in archive.namelist():
            return content
        files = [n for n in archive.namelist() if not (n.endswith("/") or "__MACOSX" in n)]
        if len(files) != 1:
            raise InputError(f"The archive holds {', '.join(files[:12])}; unpack it and give one.")
        return archive.read(files[0])


def _unpacked(content: bytes) -> bytes:
    try:
        for start, opener in _COMPRESSIONS.items():
            if re.match(start, content):
                with opener(io.BytesIO(content)) as stream:
                    return stream.read(MAX_BYTES + 1)
        return _out_of_zip(content) if content.startswith(_ZIP) else content
    except _DAMAGE as error:
        raise InputError(f"The file is a damaged archive or xlsx workbook: {error}.") from None


def read_table(content: bytes, sheet: str | None = None, decimal: str | None = None) -> Table:
    content = _unpacked(content)
    check_size(len(content))
    if content.startswith(_ZIP):
        from workbench.series.reading.workbooks import read_workbook  # openpyxl is slow to import

        return read_workbook(content, sheet, decimal)
    if content.startswith(_PARQUET) and b"\x00" in content[:1000]:  # and not a heading "PAR1"
        return read_parquet(content, decimal)
    if content.startswith(_OLD_EXCEL):
        raise InputError("This is an old or encrypted Excel file; save it as xlsx or CSV.")
    return find_table(*read_cells(content, decimal))
