"""A DataFrame or a Parquet file as a table, whose kinds are the columns' own types."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
from pandas.api import types

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.series.reading.limits import check_lines, check_size
from workbench.series.reading.table import (
    CLOCK,
    DATE,
    NUMBER,
    TEXT,
    Table,
    column_kind,
    unique_names,
)
from workbench.series.reading.values import number_text, spread_sample


def _with_index(frame: pd.DataFrame) -> list[tuple[object, pd.Series]]:
    """The columns, after the levels of the index; mere row numbers are left out."""
    index = frame.index
    is_bare = index.names == [None] and types.is_integer_dtype(index)
    is_row_number = is_bare and (index[0] == 0 or not index.is_monotonic_increasing)
    levels = [] if is_row_number else [index.get_level_values(n) for n in range(index.nlevels)]
    return [(level.name or "index", pd.Series(level)) for level in levels] + list(frame.items())


def _texts(column: pd.Series, decimal: str | None) -> tuple[Array | list[str], str | None]:
    """The cells of a column with no missing value, and their kind if the type tells it."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if types.is_datetime64_any_dtype(column) and column.dtype.kind == "M":
        in_utc = column.dt.tz_convert(None) if getattr(column.dtype, "tz", None) else column
        return np.datetime_as_string(in_utc.to_numpy("datetime64[us]")).tolist(), DATE
    if types.is_timedelta64_dtype(column):
        return [str(duration) for duration in column], CLOCK
    if types.is_bool_dtype(column):
        return column.astype(str).to_numpy(), TEXT
    if types.is_numeric_dtype(column):
        return [number_text(value, decimal) for value in column.to_numpy()], NUMBER
    cells = [
        number_text(value, decimal) if isinstance(value, float | Decimal) else str(value).strip()
        for value in column
    ]
    return cells, None


def _read_column(column: pd.Series, decimal: str | None) -> tuple[Array, str]:
    known = column.notna().to_numpy()
    cells = np.full(len(column), "", dtype=object)
    cells[known], kind = _texts(column[known], decimal)
    kind = kind or column_kind(spread_sample(cells[known]))
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    return cells, TEXT if is_category and kind == NUMBER else kind


def frame_table(frame: pd.DataFrame, decimal: str | None = None) -> Table:
    check_lines(len(frame))
    if frame.empty:
        raise InputError("There are no rows.")
    headings, typed = zip(*_with_index(frame), strict=True)
    words = [heading if isinstance(heading, tuple) else (heading,) for heading in headings]
    names = unique_names([" ".join(map(str, parts)) for parts in words])
    columns, kinds = zip(*(_read_column(column, decimal) for column in typed), strict=True)
    zones = {
        name: column.dtype.tz
        for name, column in zip(names, typed, strict=True)
        if isinstance(column.dtype, pd.DatetimeTZDtype)
    }
    return Table(names, list(kinds), list(columns), np.arange(1, len(frame) + 1), zones=zones)


def read_parquet(content: bytes, decimal: str | None) -> Table:
    import pyarrow
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(io.BytesIO(content))
        check_lines(file.metadata.num_rows)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_size(sum(group.total_byte_size for group in groups))
        frame = file.read(use_pandas_metadata=True).to_pandas(integer_object_nulls=True)
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"The file is not a readable Parquet file: {error}") from None
    return frame_table(frame, decimal)
