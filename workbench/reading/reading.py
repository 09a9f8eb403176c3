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

import pandas as pd
import pyarrow
from pyarrow import compute

from workbench.core.errors import InputError
from workbench.reading import limits
from workbench.reading.layout import find_table
from workbench.reading.limits import check_shape, check_size
from workbench.reading.numbers import Notation
from workbench.reading.reshaping import with_frequencies
from workbench.reading.table import Table, frame_table
from workbench.reading.text import read_rows

_ZIP = b"PK\x03\x04"
_PARQUET = b"PAR1"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_ROWS_AT_ONCE = 4096


def open_zip(content: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(content))
    check_size(sum(member.file_size for member in archive.infolist()))
    return archive


def _unpacked(content: bytes) -> bytes:
    """Out of a compressed file, or an archive of one. A workbook is an archive, and stays whole."""
    for start, opener in _COMPRESSIONS.items():
        if re.match(start, content):
            content = opener(io.BytesIO(content)).read(limits.MAX_BYTES + 1)
    check_size(len(content))
    if content.startswith(_ZIP):
        archive = open_zip(content)
        files = [n for n in archive.namelist() if not (n.endswith("/") or "__MACOSX" in n)]
        if "[Content_Types].xml" in files:
            return content
        if len(files) != 1:
            raise InputError(f"The archive holds {', '.join(files[:12])}; unpack it and give one.")
        content = archive.read(files[0])
    if content.startswith(_ZIP):
        open_zip(content)  # for its size
    return content


def _n_bytes(array: pyarrow.Array) -> int:
    """With each text in full, where the array only refers to it."""
    if pyarrow.types.is_dictionary(array.type) and "string" in str(array.type.value_type):
        return compute.sum(compute.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    return array.nbytes


def _parquet_frame(content: bytes) -> pd.DataFrame:
    """A small file can hold a vast table, so its size is checked before each step unpacks it."""
    from pyarrow import parquet

    meta = parquet.read_metadata(io.BytesIO(content))
    check_shape(meta.num_rows, meta.num_columns)
    groups = map(meta.row_group, range(meta.num_row_groups))
    chunks = [
        (own.column(i), meta.schema.column(i)) for own in groups for i in range(own.num_columns)
    ]
    sizes = (max(c.total_uncompressed_size, c.num_values * max(of.length, 8)) for c, of in chunks)
    check_size(sum(sizes))
    texts = {c.path_in_schema for c, _ in chunks if c.physical_type == "BYTE_ARRAY"}
    texts -= {c.path_in_schema for c, _ in chunks if "DELTA" in str(c.encodings)}  # unsupported
    file = parquet.ParquetFile(io.BytesIO(content), read_dictionary=list(texts))
    flat = [own.name for own in meta.schema if own.path == own.name]  # lists hold no series
    batches, n_bytes = [], 0
    for batch in file.iter_batches(_ROWS_AT_ONCE, columns=flat):
        n_bytes += sum(map(_n_bytes, batch.columns))
        check_size(n_bytes)
        batches.append(batch)
    if not (batches and flat):
        return pd.DataFrame()
    schema = parquet.read_schema(io.BytesIO(content))
    plain = pyarrow.schema([own for own in schema if own.name in flat], schema.metadata)
    table = pyarrow.Table.from_batches(batches).cast(plain)
    return table.to_pandas(types_mapper=_exact_type, split_blocks=True)


def _exact_type(own: pyarrow.DataType) -> pd.ArrowDtype | None:
    """Long identifiers keep their last digits beside a null, and text takes little room."""
    is_kept = pyarrow.types.is_integer(own) or pyarrow.types.is_string(own)
    return pd.ArrowDtype(own) if is_kept else None


def _read_parquet(content: bytes, decimal: str | None) -> Table:
    try:
        frame = _parquet_frame(content)
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"The file is not a readable Parquet file: {error}") from None
    return frame_table(frame, decimal)


def read_table(content: bytes, sheet: str | None = None, decimal: str | None = None) -> Table:
    try:
        content = _unpacked(content)
    except _DAMAGE as error:
        raise InputError(f"The file is a damaged archive or xlsx workbook: {error}.") from None
    if content.startswith(_ZIP):
        from workbench.reading.workbooks import read_workbook  # openpyxl is slow to import

        return with_frequencies(read_workbook(content, sheet, decimal))
    if content.startswith(_PARQUET) and b"\x00" in content[:1000]:  # and not a heading "PAR1"
        return with_frequencies(_read_parquet(content, decimal))
    if content.startswith(_OLD_EXCEL):
        raise InputError("This is an old or encrypted Excel file; save it as xlsx or CSV.")
    rows, separator = read_rows(content, decimal)
    return with_frequencies(find_table(rows, Notation(decimal, separator)))
