"""A user's labels and groups as arrays, and the tables that they may come from."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from workbench.core.arrays import Array
from workbench.core.errors import InputError, Setting
from workbench.reading.files import Upload, opened, table_of
from workbench.reading.table import NUMBER, Column, Table, frame_table
from workbench.tasks.data import is_known


def require_count(name: str, value: Any, least: int) -> None:
    """None leaves the default."""
    if value is not None and not (isinstance(value, int | np.integer) and value >= least):
        raise InputError(Setting(name, value), f" must be a whole number, {least} or more.")


def is_table(given: Any) -> bool:
    return isinstance(given, pd.DataFrame | str | os.PathLike | Upload)


def named_table(given: Any, decimal: str | None, sheet: str | None) -> tuple[str | None, Table]:
    """With the file's name, if it is one."""
    if isinstance(given, pd.DataFrame):
        return None, frame_table(given, decimal)
    upload = opened(given if isinstance(given, Upload) else str(Path(given)))
    return upload.name, table_of(upload, decimal, sheet)


def column_label(column: Column) -> Array:
    if column.kind == NUMBER:
        return column.numbers
    codes, texts = pd.factorize(column.text)
    # Of a file's texts only an empty one is missing: "None" and "NA" may be classes.
    return np.array(texts, str)[codes]


def as_label(values: Any, name: str) -> Array:
    """Numbers stay numbers. Text, categories and booleans are classes."""
    if np.ndim(values) != 1 or isinstance(values, str):
        raise InputError(f"{name} must be a list with one number or class in each entry.")
    column = pd.Series(values.tolist() if hasattr(values, "detach") else values).infer_objects()
    if types.is_numeric_dtype(column) and not types.is_bool_dtype(column):
        numbers = column.to_numpy(float, na_value=np.nan)
        if np.isinf(numbers).any():
            raise InputError(f"{name} contains infinity. Use NaN for a missing value.")
        return numbers
    return np.array(column.astype(object).map(str).where(column.notna(), ""), str)


def group_numbers(groups: Array) -> Array:
    if not is_known(groups).all():
        raise InputError("A group is missing. Give whatever belongs to none a group of its own.")
    return pd.factorize(groups)[0]
