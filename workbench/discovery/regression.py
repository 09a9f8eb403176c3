"""Reading a table of numbers as inputs and a target."""

from pathlib import Path

import numpy as np

from workbench.discovery.table import read_table
from workbench.discovery.values import to_numbers
from workbench.support.arrays import Array
from workbench.support.errors import InputError
from workbench.support.files import read_bytes


def read_numbers(path: Path, target: str) -> tuple[Array, Array]:
    """The other columns and the target, without the rows that lack a number."""
    table = read_table(read_bytes(path))
    columns = zip(table.columns, table.names, strict=True)
    values = np.column_stack([to_numbers(cells, table.separator, name) for cells, name in columns])
    for name, column in zip(table.names, values.T, strict=True):
        if not np.isfinite(column).any():
            raise InputError(f"Column {name!r} of {path} holds no numbers.")
    values = values[np.isfinite(values).all(1)]
    return np.delete(values, table.index(target), axis=1), values[:, table.index(target)]
