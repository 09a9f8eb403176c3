"""A time, from one column or from several that hold its parts, such as a date and an hour."""

import re
from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.core.dates import DAYS, dates_to_days
from workbench.core.errors import InputError
from workbench.reading.calendars.axis import DATES, PLAIN, YEARS, Axis
from workbench.reading.calendars.civil import (
    MINUTES_A_DAY,
    SECONDS_A_DAY,
    from_parts,
    from_week,
    full_years,
    to_index,
)
from workbench.reading.calendars.zones import offsets_in
from workbench.reading.dates import month_number, read_dates
from workbench.reading.roles import are_whole, is_headed, is_time_heading, rises, words
from workbench.reading.selection import Selection
from workbench.reading.table import CLOCK, DATE, NUMBER, TEXT, Column, Table, of_kind

YEAR_HEADING = r"(\w+ )?(year|yr)|yy(yy)?|jahr|ann[ée]e|a[ñn]o|anno"
_NEARLY_ALL = 0.9
_SERIAL_1900 = -25_569.0
"""A spreadsheet's day zero, in days since 1970."""
_PLAUSIBLE_YEARS = (1500, 2200)
_PLAUSIBLE_SERIALS = (3000, 73_000)
_RECENT_SERIALS = (25_000, 50_000)
_PLAUSIBLE_UNIX_SECONDS = np.array([1e8, 4.2e9])
_UNIX_UNITS = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_PACKINGS = ("YYYYQ", "YYYYMM", "YYMMDD", "YYYYWW", "YYYYJJJ", "YYYYMMDD")
_TIMED_PACKINGS = ("YYYYMMDDhh", "YYYYMMDDhhmm", "YYYYMMDDhhmmss")
_MOSTLY_VALID = 0.75
"""A table of months or quarters may also have a row for each whole year."""
_OFTEN_BLANK = 0.4
_MAX_LABELS = 40
_MONTH_OF_LABEL = {
    **{("jfmamjjasond" * 2)[first : first + 3]: (first + 1) % 12 + 1 for first in range(12)},  # DJF
    **{"winter": 1, "spring": 4, "summer": 7, "autumn": 10, "fall": 10},
    **{f"{q}{n}": 3 * n - 2 for n in range(1, 5) for q in ("q", "q0", "qtr", "quarter")},
    **{f"m{month:02}": month for month in range(1, 13)},
}
"""A season counts as its middle month, and a quarter as its first."""


class _Field(NamedTuple):
    follows: str
    """The fields that it can refine."""
    low: float
    high: float
    reaches: float
    """With no heading to say so, the values must reach this, or they could be another field's."""
    heading: str


_HOUR = r"(\w+ )?hour( \w+)*|hr( \w+)?|hh|he|stunde|heure|hora|ora|uur"
_TIME = rf"(\w+ )*(time|zeit|uhrzeit)( \w+)*|hhmm|hrmn|{_HOUR}"
_FIELDS = {
    "M": _Field("Y", 1, 12, 5, r"mo|mon|mn|mm|mth|month|monat|mois|mes|month (of year|number|no)"),
    "D": _Field("M", 1, 31, 13, r"day|dd|dy|da|tag|jour|d[ií]a|day of month"),
    "J": _Field("YM", 0, 367, 54, r"doy|ddd|[yj]?day|julian( day)?|day.*year|day (number|no)"),
    "W": _Field("YM", 0, 53, 13, r"(\w+ )?week( \w+)?|wk|woche|kw"),
    "Q": _Field("Y", 1, 4, 4, r"quarter|qtr|q|quartal|trimestre"),
    "c": _Field("DJ", 0, 1, 0, _TIME),
    "h": _Field("DJ", 0, 24, 12, _TIME),
    "k": _Field("DJ", 0, 2400, 100, _TIME),
    "p": _Field("DJ", 1, 50, 46, r"(settlement|trading) period"),
    "m": _Field("h", 0, 59, 30, r"minute|min|mn|mi|mm"),
    "s": _Field("m", 0, 60, 30, r"second|sec|ss"),
}
"""By their letters in a date's format, coarsest first. J is the day of the year, c a time of day,
k one that is written as 930, and p the half hour."""
_FRACTIONAL = "Jchs"
_Fields = dict[str, Array]


@dataclass(frozen=True)
class Time:
    columns: list[Column]
    values: Array
    """Dates are days since 1970, on the file's own clock."""
    axis: Axis
    offsets: Array | None = None
    """Seconds east of UTC."""
    zone: tzinfo | None = None
    notes: tuple[str, ...] = ()

    @cached_property
    def n_distinct(self) -> int:
        return len(pd.unique(self.values[np.isfinite(self.values)]))

    @property
    def tells_rows_apart(self) -> bool:
        return self.n_distinct >= _NEARLY_ALL * len(self.values)


def _within(numbers: Array, bounds: tuple[float, float] | Array) -> bool:
    return bool(bounds[0] < np.nanmin(numbers) and np.nanmax(numbers) < bounds[1])


def _valid(letter: str, values: Array) -> Array:
    is_valid = (values >= _FIELDS[letter].low) & (values <= _FIELDS[letter].high)
    return np.where(is_valid & (letter in _FRACTIONAL or values % 1 == 0), values, np.nan)


def _from_fields(given: _Fields) -> Array:
    """Days, from a year "Y" or a "date", and finer fields. NaN where they name no time."""
    own = {letter: _valid(letter, given[letter]) for letter in given.keys() & _FIELDS}
    if "date" in given:
        days = given["date"]
    elif "W" in own:
        days = from_week(given["Y"], own["W"])
    elif "J" in own:
        days = from_parts(given["Y"], 1, 1) + own["J"] - (np.nanmin(own["J"], initial=1) >= 1)
    else:
        days = from_parts(given["Y"], own.get("M", 3 * own.get("Q", 1) - 2), own.get("D", 1))
    if "k" in own:
        own |= {"h": own["k"] // 100, "m": _valid("m", own["k"] % 100)}
    seconds = (
        3600 * own.get("h", 0)
        + 60 * own.get("m", 0)
        + own.get("s", 0)
        + 1800 * (own.get("p", 1) - 1)
    )
    return days + own.get("c", 0) + seconds / SECONDS_A_DAY


def _unpack(numbers: Array, packing: str) -> Array:
    fields = {}
    for letter in dict.fromkeys(reversed(packing.lstrip("Y"))):
        numbers, fields[letter] = np.divmod(numbers, 10 ** packing.count(letter))
    year = numbers if "YYYY" in packing else full_years(numbers)
    low, high = _PLAUSIBLE_YEARS
    return _from_fields({"Y": np.where((low < year) & (year < high), year, np.nan), **fields})


def packed_dates(column: Column, numbers: Array, is_time: bool) -> Array | None:
    """Days, if the numbers are dates such as 19580329. A few may mark totals, as 197313 does."""
    known = np.isfinite(numbers)
    if known.mean() < _NEARLY_ALL or not are_whole(numbers):
        return None
    width = len(column.cell(int(known.argmax())).removesuffix(".0"))  # leading zeros count
    packings = [packing for packing in _PACKINGS + _TIMED_PACKINGS if len(packing) == width]
    if width == len("YYYYWW") and re.search("week|ww|woche|kw", column.name, re.IGNORECASE):
        packings.sort(key=lambda packing: "W" not in packing)
    for packing in packings:
        days = _unpack(numbers, packing)
        # Within one month or year, a date cannot be told from a counter but by its heading.
        is_evident = np.ptp(numbers[known] // 100) > 0 and "J" not in packing
        if packing in ("YYYYQ", "YYYYWW"):  # many numbers would pass for these
            is_evident = rises(numbers) and (is_evident or packing == "YYYYQ")
        is_vouched_for = is_time and (width > len("YYMMDD") or packing == packings[0] == "YYYYWW")
        if np.isfinite(days[known]).mean() > _NEARLY_ALL and (is_evident or is_vouched_for):
            return days
    return None


def _dotted_months(numbers: Array) -> Array | None:
    """Days, if the numbers are months such as 1871.01 or 01.1871, and so no decimal years."""
    if _within(numbers, _PLAUSIBLE_YEARS):
        years, months = np.divmod(np.round(numbers * 100, 6), 100)
    elif _within(numbers, (1, 13)):
        months, years = np.divmod(np.round(numbers * 10_000, 6), 10_000)
    else:
        return None
    has_every_month = set(pd.unique(months[np.isfinite(months)])) == set(range(1, 13))
    if has_every_month and are_whole(years) and _within(years, _PLAUSIBLE_YEARS):
        return from_parts(years, months, 1) if np.nanmin(years) < np.nanmax(years) else None
    return None


def _from_numbers(table: Table, column: Column, is_time: bool) -> Time:
    name, numbers = column.name, column.numbers
    if np.isnan(numbers).all():
        raise InputError(
            f"Column {name!r} holds no numbers or dates; it starts with {column.cell(0)!r}."
        )
    days = packed_dates(column, numbers, is_time)
    if days is not None or (days := _dotted_months(numbers)) is not None:
        return Time([column], days, DATES)
    # Astronomers' Modified Julian Dates are of the same size as a spreadsheet's serial numbers.
    if is_time and not re.search("jul|jd", name, re.IGNORECASE):
        is_date = re.search("(?i)dat[eu]|fecha|stamp", name) and _within(
            numbers, _PLAUSIBLE_SERIALS
        )
        minutes = np.round(np.abs(np.diff(column.head)) * MINUTES_A_DAY, 2)
        is_timed = are_whole(minutes) and 0 < np.nanmin(minutes, initial=np.inf) < MINUTES_A_DAY
        if is_date or ((table.day_zero or is_timed) and _within(numbers, _RECENT_SERIALS)):
            return Time([column], numbers + (table.day_zero or _SERIAL_1900), DATES)
    for unit, per_second in _UNIX_UNITS.items():
        if is_time and _within(numbers, per_second * _PLAUSIBLE_UNIX_SECONDS):
            note = f"Read {name!r} as Unix time in {unit}, so the dates are in UTC."
            return Time([column], numbers / per_second / SECONDS_A_DAY, DATES, notes=(note,))
    is_years = is_headed(name, r"(decimal |dec )?(years?|yr)|jahr|année|año|.*decimal date.*")
    return Time([column], numbers, Axis(unit=YEARS if is_years else PLAIN))


def _from_datetimes(column: Column) -> Time:
    dates = pd.DatetimeIndex(column.cells)
    days = dates_to_days(dates.tz_localize(None))
    if dates.tz is None:
        return Time([column], days, DATES)
    offsets = offsets_in(dates.tz, dates_to_days(dates.tz_convert(None)))
    return Time([column], days, DATES, offsets, dates.tz)


def _from_clocks(column: Column) -> Time:
    days = column.numbers
    if np.nanmax(days, initial=0) > 1 or "day" in column.cell(0):
        return Time([column], days, Axis(unit=DAYS))
    steps = pd.Series(days).ffill().diff().to_numpy()  # the row at midnight may have no time
    is_newest_first = (steps < 0).sum() > (steps > 0).sum()
    midnights = -np.cumsum(steps > 0.5) if is_newest_first else np.cumsum(steps < -0.5)
    return Time([column], days + midnights - midnights.min(), DATES)


def read_time(table: Table, column: Column, selection: Selection) -> Time:
    if column.cells.dtype.kind == "M":
        return _from_datetimes(column)
    if column.kind == DATE:
        days, offsets = read_dates(column.text, column.name, selection.date_order)
        return Time([column], days, DATES, offsets if np.isfinite(offsets).any() else None)
    if column.kind == CLOCK:
        return _from_clocks(column)
    is_time = is_time_heading(column.name) and words(column.name) != ["x"]
    return _from_numbers(table, column, is_time or column in map(table.find, selection.time))


def holds_years(column: Column) -> bool:
    if column.kind != NUMBER or np.isnan(column.head).all() or not are_whole(column.head):
        return False
    is_short = is_headed(column.name, YEAR_HEADING) and np.nanmin(column.head) >= 0
    return is_short or _within(column.head, (999, _PLAUSIBLE_YEARS[1]))


def _labelled_months(column: Column) -> Array:
    codes, distinct = pd.factorize(column.text)
    labels = [re.sub(r"[ .]", "", label.lower()) for label in distinct]
    return np.array([_MONTH_OF_LABEL.get(own) or month_number(own) for own in labels], float)[codes]


def _calendar_years(year: Array, month: Array) -> Array:
    """A year that starts late, with spring or October, runs on into the next."""
    rows = pd.DataFrame({"year": year, "month": _valid("M", month)}).dropna().drop_duplicates()
    turns = (rows["month"].diff() < 0) & (rows["year"].diff() == 0)
    starts = rows["month"][rows["year"].diff() == 1]
    is_late = 0 < turns.sum() <= rows["year"].nunique() and starts.nunique() == 1
    return np.where(month < starts.iloc[0], year + 1, year) if is_late else year


def _first_fields(time: Time, by_hand: bool) -> tuple[_Fields, str]:
    """What a lone column gives for others to refine, and the letters that they may follow."""
    (column,), values = time.columns, time.values
    if np.isnan(values).mean() >= _OFTEN_BLANK:  # it is written only on the first of its rows
        values = np.where(column.text == "", pd.Series(values).ffill(), values)
    if column.kind == CLOCK or not are_whole(values):
        return {}, ""
    if time.axis.is_dates and not ((dates := to_index(values)).day > 1).any():
        return {"Y": dates.year.to_numpy(float), "M": dates.month.to_numpy(float)}, "MD"
    if not time.axis.is_dates and holds_years(column):
        return {"Y": full_years(values)}, "Y"
    counts_days = time.axis.is_dates or by_hand or {"day", "doy"} & set(words(column.name))
    return {"date": values}, "D" if counts_days else ""


def _may_hold(column: Column, letter: str, time: Time, table: Table, by_hand: bool) -> bool:
    """Whether its heading or its place speaks for a column as the next field of `time`."""
    if column.kind == TEXT:  # names and clocks speak for themselves
        return letter == "M" and column.n_levels < _MAX_LABELS
    if column.kind != NUMBER or letter == "c":
        return column.kind == CLOCK and letter == "c"
    is_unheaded = not is_headed(column.name, _FIELDS[letter].heading)
    is_too_small = np.nanmax(column.head, initial=0) < _FIELDS[letter].reaches
    if is_too_small and (letter == "k" or (is_unheaded and time.n_distinct > 2)):
        return False
    if by_hand:
        return not (
            is_unheaded and any(is_headed(column.name, f.heading) for f in _FIELDS.values())
        )
    if is_unheaded:
        is_next = table.columns.index(column) == table.columns.index(time.columns[-1]) + 1
        return (
            is_next and are_whole(column.head) and not (table.has_header or time.tells_rows_apart)
        )
    # "min" may be a temperature, and "time" the time that something took.
    is_plain = is_headed(column.name, "month|day|doy|hour|minute|second")
    is_whole = are_whole(column.head) or letter != "h" or is_headed(column.name, _HOUR)
    return is_plain or (is_whole and not time.tells_rows_apart)


def joined(time: Time, table: Table, selection: Selection, free: list[Column]) -> Time:
    """The time of one column, refined by those of the `free` columns that hold its finer fields."""
    by_hand = bool(selection.time)
    fields, last = _first_fields(time, by_hand)
    axis = DATES if "Y" in fields or time.axis.is_dates else Axis(unit=DAYS)
    for letter, field in _FIELDS.items():
        for column in free if set(last) & set(field.follows) else []:
            if column in time.columns or not _may_hold(column, letter, time, table, by_hand):
                continue
            values = _labelled_months(column) if column.kind == TEXT else column.numbers
            more = fields | {letter: values}
            if letter == "M":
                more["Y"] = _calendar_years(fields["Y"], values)
            finer = Time([*time.columns, column], _from_fields(more), axis)
            is_valid = np.isfinite(finer.values).mean() >= _MOSTLY_VALID
            if is_valid and (by_hand or _improves(finer, time, letter, selection, free)):
                fields, last, time = more, letter, finer
                break
    return time


def _improves(
    finer: Time, time: Time, letter: str, selection: Selection, free: list[Column]
) -> bool:
    column, is_finer = finer.columns[-1], finer.n_distinct > time.n_distinct
    leaves_y = bool(selection.y or set(of_kind(NUMBER, free)) - set(finer.columns))
    if is_headed(column.name, _FIELDS[letter].heading):
        replaces_month = letter in "JW" and time.axis.is_dates
        return is_finer or (leaves_y and not replaces_month)
    if column.kind != NUMBER:
        return is_finer or (leaves_y and not column.is_named)
    return leaves_y and (rises(finer.values) or finer.n_distinct == 1)


def join_by_hand(table: Table, selection: Selection) -> Time:
    """The time that `selection.time` lists the columns of, in any order."""
    columns = [table[name] for name in selection.time]
    for column in sorted(columns, key=lambda column: not holds_years(column)):
        if column.kind in (DATE, NUMBER) or len(columns) == 1:
            time = joined(read_time(table, column, selection), table, selection, columns)
            if len(time.columns) == len(columns):
                return time
    raise InputError(
        f"Columns {', '.join(repr(column.name) for column in columns)} do not make a time. It "
        "needs a year or a date, and then finer parts of it: a quarter, season, month, week or "
        "day, and an hour, minute, second or time of day."
    )
