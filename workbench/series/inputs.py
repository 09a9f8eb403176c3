"""What `discover` is given, as one dataset: arrays, a pandas object or a file."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from workbench.core.arrays import as_floats
from workbench.core.errors import InputError, Setting
from workbench.reading.calendars.axis import Axis, axis_of
from workbench.reading.columns import Dataset, read_file, select
from workbench.reading.examples import file_or_example
from workbench.reading.limits import check_shape
from workbench.reading.marks import without_marks
from workbench.reading.mixtures import judge_repeats
from workbench.reading.reshaping import with_frequencies
from workbench.reading.selection import Selection
from workbench.reading.table import frame_table

_FOR_ARRAYS = {"aggregate", "missing"}


def _selection(choices: dict[str, Any]) -> Selection:
    """In Python, x is the table itself, and the columns of an additive kernel are its `inputs`."""
    if "group" in choices:
        raise InputError("In Python, take one series at a time with ", Setting("where"))
    return Selection.parse({"x" if k == "inputs" else k: v for k, v in choices.items()}, "discover")


def _are_names(y: Any, frame: pd.DataFrame) -> bool:
    names = y if isinstance(y, list | tuple) else [y]
    return all(isinstance(name, str) for name in names) or (np.isscalar(y) and y in frame)


def _from_table(source: str | os.PathLike[str] | pd.DataFrame, selection: Selection) -> Dataset:
    if not isinstance(source, pd.DataFrame):
        return read_file(file_or_example(Path(source)), selection, can_group=False)[0]
    if selection.sheet:
        raise InputError(Setting("sheet"), " is for the path of a workbook.")
    table = with_frequencies(frame_table(source, selection.decimal))
    return select(table, selection, can_group=False)[0]


def _from_series(series: pd.Series, choices: dict[str, Any]) -> Dataset:
    """Its index is x, even if that merely counts."""
    name = "y" if series.name is None or series.name in series.index.names else str(series.name)
    frame = series.to_frame(name)
    if frame.index.nlevels == 1 and frame.index.name is None:
        frame = frame.rename_axis("index")
    return _from_table(frame, _selection({**choices, "y": name}))


def _from_arrays(x: Any, y: Any, error: Any, axis: Axis | None, selection: Selection) -> Dataset:
    points, own_axis = axis_of(x)
    values = as_floats(y, "y")
    data = Dataset(
        points, values, error, axis or own_axis, ["x"], ["y"], [], aggregate=selection.aggregate
    )
    if values.ndim not in (1, 2) or points.shape[:1] != values.shape[-1:]:
        return data  # `prepare_rows` names the fault
    check_shape(n_rows=len(points))
    values, notes = without_marks(values, "y", selection.missing)
    aggregate = selection.aggregate
    if points.ndim == 1 and values.size and not aggregate:
        first = np.atleast_2d(values)[0]
        known = np.isfinite(points) & np.isfinite(first)
        aggregate, remarks = judge_repeats(points[known], first[known])
        notes += remarks
    return replace(data, y=values, notes=notes, aggregate=aggregate)


def as_dataset(x: Any, y: Any, error: Any, axis: Axis | None, choices: dict[str, Any]) -> Dataset:
    is_frame = isinstance(x, pd.DataFrame) and (y is None or _are_names(y, x))
    is_table = is_frame or isinstance(x, str | os.PathLike)
    if is_table or (isinstance(x, pd.Series) and y is None):
        if not (error is None or (is_table and isinstance(error, str))):
            raise InputError(
                "With a table, ", Setting("error"), " is a column's name. Or pass x, y and error."
            )
        if is_table:
            return _from_table(x, _selection({**choices, "y": y, "error": error}))
        return _from_series(x, choices)
    if y is None:
        raise InputError("Pass x and y, a pandas DataFrame or Series, or a file's path.")
    selection = _selection(choices)
    if unused := sorted(choices.keys() - _FOR_ARRAYS):
        raise InputError(Setting(unused[0]), " is for a table, not for x and y.")
    return _from_arrays(x, y, error, axis, selection)
