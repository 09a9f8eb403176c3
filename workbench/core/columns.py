"""Matching the columns of one DataFrame of inputs to another's, by name."""

from typing import Any

import pandas as pd

from workbench.core.errors import InputError

ColumnNames = tuple[str, ...]


def column_names(x: Any) -> ColumnNames | None:
    """None unless x is a DataFrame of several columns that someone has named."""
    if not isinstance(x, pd.DataFrame) or x.shape[1] < 2:
        return None
    is_numbered = list(x.columns) == list(range(x.shape[1]))
    return None if is_numbered else tuple(map(str, x.columns))


def in_order(x: Any, names: ColumnNames | None) -> Any:
    """x with its columns in the order of `names`. Without names on both sides, x as it is."""
    own = column_names(x)
    if names is None or own is None or own == names:
        return x
    if sorted(own) != sorted(names) or len(set(names)) < len(names):
        raise InputError(f"The columns must be {list(names)}, in any order, not {list(own)}.")
    return x.iloc[:, [own.index(name) for name in names]]
