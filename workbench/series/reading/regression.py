"""Reading a table of numbers as inputs and a target."""

from pathlib import Path

import numpy as np

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.files import read_bytes
from workbench.series.reading.reading import read_table
from workbench.series.reading.values import to_numbers


def read_numbers(path: Path, target: str) -> tuple[Array, Array]:
    """The other columns of numbers and the target, without the rows that lack a number."""
    table = read_table(read_bytes(path))
    columns = zip(table.columns, table.names, strict=True)
    values = np.column_stack([to_numbers(cells, table.separator, name) for cells, name in columns])
    at = table.index(target)
    is_input = np.isfinite(values).any(0)
    if not is_input[at]:
        raise InputError(f"Column {target!r} of {path} holds no numbers.")
    values = values[np.isfinite(values[:, is_input]).all(1)]
    is_input[at] = False
    return values[:, is_input], values[:, at]
