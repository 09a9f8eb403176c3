"""What `discover` is given, arrays or a pandas object, as one dataset."""

from typing import Any

import numpy as np
import pandas as pd

from workbench.core.arrays import as_floats
from workbench.core.errors import InputError
from workbench.series.calendars.axis import Axis, axis_of
from workbench.series.reading.columns import Dataset, select
from workbench.series.reading.frames import frame_table
from workbench.series.reading.selection import Selection

_FOR_FILES_ONLY = ("group", "sheet")


def _are_names(y: Any, frame: pd.DataFrame) -> bool:
    names = y if isinstance(y, list | tuple) else [y]
    return all(isinstance(name, str) for name in names) or (np.isscalar(y) and y in frame)


def _from_frame(frame: pd.DataFrame, choices: dict[str, Any]) -> Dataset:
    if given := [name for name in _FOR_FILES_ONLY if name in choices]:
        raise InputError(f"{given[0]} is for the command; in Python, pass one series at a time.")
    selection = Selection.parse(choices, "discover")
    return select(frame_table(frame, selection.decimal), selection)[0]


def _series_as_frame(series: pd.Series, choices: dict[str, Any]) -> Dataset:
    """Its index is x, even if that merely counts."""
    name = "y" if series.name is None or series.name in series.index.names else str(series.name)
    frame = series.to_frame(name)
    if frame.index.nlevels == 1 and frame.index.name is None:
        frame = frame.rename_axis("index")
    return _from_frame(frame, {**choices, "y": name})


def as_dataset(x: Any, y: Any, error: Any, axis: Axis | None, choices: dict[str, Any]) -> Dataset:
    is_table = isinstance(x, pd.DataFrame) and (y is None or _are_names(y, x))
    if is_table or (isinstance(x, pd.Series) and y is None):
        if not (error is None or (is_table and isinstance(error, str))):
            raise InputError("With a table, `error` is a column's name. Or pass x, y and error.")
        if is_table:
            return _from_frame(x, {**choices, "y": y, "error": error})
        return _series_as_frame(x, choices)
    if y is None:
        raise InputError("Pass x and y, or a pandas DataFrame or Series.")
    aggregate = Selection.parse(choices, "discover").aggregate
    if unused := sorted(choices.keys() - {"aggregate"}):
        raise InputError(f"`{unused[0]}` is for a DataFrame or a Series, not for x and y.")
    points, own_axis = axis_of(x)
    values = as_floats(y, "y")
    return Dataset(
        points,
        values,
        error,
        axis or own_axis,
        x_names=["x"],
        y_names=["y"],
        notes=[],
        aggregate=aggregate,
    )
