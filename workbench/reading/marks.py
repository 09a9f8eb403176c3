"""Numbers that stand for a missing value, such as -99.99."""

import re
from collections.abc import Sequence

import numpy as np

from workbench.core.arrays import Array
from workbench.core.errors import InputError, Note, Setting
from workbench.reading.numbers import PLAIN_NUMBER

NO_MARK = "none"
"""As a value of `missing`: take every number as it stands, but for those that are listed."""
_EVIDENT = re.compile(
    r"-9{2,}\.9+|-9{3,}(\.\d)?|9{4,}(\.9+)?|999\.9|-(6666|7777|8888)|-3276[78]|"
    r"-?(1e\+(20|3\d|99)|9\.9+e\+\d\d|9\.96921e\+36|3\.40282e\+38)"
)
"""Values that a measurement hardly ever takes exactly."""
_POSSIBLE = re.compile(r"-?9{2,3}(\.9+)?|-9(\.9+)?|9\.99+|-888|32767|65535")
"""These may be real, as a price or a percentage."""
_SOME_GAP, _CLEAR_GAP, _WIDE_GAP = 0.25, 0.5, 1.0
"""Between a mark and the other values, as a share of their range."""
_LEAST_GAP = 0.05
"""Of the mark: a pressure of 999.9 hPa beside 998 is real."""
_FEW_VALUES = 5
_OFTEN = 0.05


def _spelt(value: float) -> str:
    """Single precision holds -99.99 only to seven digits."""
    return f"{value:.0f}" if 1e6 < abs(value) < 1e15 else f"{value:.6g}"


def _is_mark(value: float, y: Array, name: str) -> bool:
    """Whether the least or the greatest of finite `y` lies so far out that it can be no value."""
    is_evident = bool(_EVIDENT.fullmatch(_spelt(value)))
    if not (is_evident or _POSSIBLE.fullmatch(_spelt(value))):
        return False
    if not len(rest := y[y != value]):
        return is_evident
    if len(rest) < (1 - _OFTEN) * len(y):  # a few wild values must not vouch for so many
        rest = np.clip(rest, *np.quantile(rest, [0.01, 0.99], method="nearest"))
    gap, width = np.abs(rest - value).min(), np.ptp(rest)
    is_only_negative = value < 0 <= rest.min()
    if is_evident:
        return bool(is_only_negative or gap > max(_SOME_GAP * width, _LEAST_GAP * abs(value)))
    is_varied, is_repeated = len(np.unique(rest)) > _FEW_VALUES, len(y) - len(rest) > 1
    if is_varied and (gap > _WIDE_GAP * width or (is_only_negative and is_repeated)):
        return True
    if is_repeated and gap > _CLEAR_GAP * width:
        raise InputError(
            f"{_spelt(value)} occurs {len(y) - len(rest):,} times in {name!r}, far from the other "
            "values. If it marks a missing value, pass ",
            Setting("missing", _spelt(value)),
            " and if it is real, ",
            Setting("missing", NO_MARK),
        )
    return False


def without_marks(values: Array, name: str, missing: Sequence[str]) -> tuple[Array, list[str]]:
    """With NaN for the marks that the user listed, and for those that are plain to see."""
    texts = [mark.replace(",", ".") for mark in missing]
    listed = np.array([float(text) for text in texts if PLAIN_NUMBER.fullmatch(text)])
    with np.errstate(over="ignore"):
        values = np.where(np.isin(values, [listed, listed.astype(np.float32)]), np.nan, values)
    notes: list[str] = []
    while NO_MARK not in missing and len(known := values[np.isfinite(values)]):
        extremes = sorted([min(known.min(), 0), max(known.max(), 0)], key=abs, reverse=True)
        if not (mark := next((value for value in extremes if _is_mark(value, known, name)), 0)):
            break
        said = f"{_spelt(mark)} in {name!r} was taken for a missing value; "
        notes.append(Note(said, Setting("missing", NO_MARK), " keeps it."))
        values[values == mark] = np.nan
    return values, notes
