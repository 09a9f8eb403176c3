"""Reading a table of numbers as inputs and a target."""

from pathlib import Path

import numpy as np

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.files import read_bytes
from workbench.reading.reading import read_table
from workbench.reading.table import NUMBER, of_kind


def read_numbers(path: Path, target: str) -> tuple[Array, Array]:
    """The other columns of numbers and the target, without the rows that lack a number."""
    table = read_table(read_bytes(path))
    if table[target].kind != NUMBER:
        raise InputError(f"Column {target!r} of {path} holds no numbers.")
    inputs = [column for column in of_kind(NUMBER, table.columns) if column is not table[target]]
    values = np.column_stack([column.numbers for column in [*inputs, table[target]]])
    values = values[np.isfinite(values).all(1)]
    return values[:, :-1], values[:, -1]
