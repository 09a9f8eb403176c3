"""Guessing which columns are x and y."""

import re

import numpy as np

from workbench.support.errors import InputError
from workbench.tables.dates import packed_dates
from workbench.tables.table import DATE, NUMBER, Table
from workbench.tables.values import to_numbers

X_NAME = re.compile(r"(x|t|time\w*|date\w*|years?|yr|days?|[bhm]?jd|epoch|seconds?)(\W.*)?", re.I)
_Y_NAME = re.compile(r"y|values?|target", re.I)
_NOT_Y = re.compile(r"id|index|row|no\.?|#|flags?|.*err(or)?s?|sigma|std|.*_id|unnamed: \d+", re.I)


def rises(table: Table, index: int) -> bool:
    values = to_numbers(table.columns[index][:300], table.separator, "", ",")
    steps = np.diff(values[np.isfinite(values)])
    return bool(steps.any()) and max((steps >= 0).mean(), (steps <= 0).mean()) > 0.97


def _is_row_number(table: Table, index: int) -> bool:
    counts = list(table.columns[index][:5]) in (list("01234"), list("12345"))
    is_unnamed = table.has_header and table.names[index] == f"column {index + 1}"
    return counts and (is_unnamed or bool(_NOT_Y.fullmatch(table.names[index])))


def guess_x(table: Table, free: list[int], needs_y: bool) -> int | None:
    if dates := [i for i in free if table.kinds[i] == DATE]:
        return dates[0]
    numeric = [i for i in free if table.kinds[i] == NUMBER]
    if len(numeric) <= needs_y:
        return None
    real = [i for i in numeric if not _is_row_number(table, i)]
    numeric = real if len(real) > needs_y else numeric
    numeric = [i for i in numeric if not (needs_y and _Y_NAME.fullmatch(table.names[i]))] or numeric
    named = [i for i in numeric if X_NAME.fullmatch(table.names[i])]
    packed = [i for i in numeric if packed_dates(table.columns[i][:500]) is not None]
    return (named or packed or [i for i in numeric if rises(table, i)] or numeric)[0]


def guess_y(table: Table, free: list[int]) -> int:
    numeric = [i for i in free if table.kinds[i] == NUMBER]
    if not numeric:
        raise InputError(f"No column of numbers to use as y among: {', '.join(table.names)}.")

    def is_unlikely(index: int) -> tuple[bool, ...]:
        name, levels = table.names[index], len(set(table.columns[index][:2000]))
        aside = _NOT_Y.fullmatch(name) or X_NAME.fullmatch(name) or "date" in name.lower()
        return (
            not _Y_NAME.fullmatch(name),
            bool(aside) or _is_row_number(table, index),
            levels <= 10,
        )

    return min(numeric, key=is_unlikely)


def refuse_split_decimals(table: Table) -> None:
    if len(table.names) != 2:
        return
    whole, fraction = (column[:300] for column in table.columns)
    are_integers = all(re.fullmatch(r"-?\d+,\d*", cells) for cells in whole + "," + fraction)
    if are_integers and len(set(whole)) < 0.8 * len(whole) and not rises(table, 0):
        raise InputError(
            f"Line {table.lines[0]}, {whole[0]},{fraction[0]}, could be two columns or one number "
            "with a decimal comma. Pass --x 1 for two columns, or --decimal , for one."
        )
