"""A time, from one column or from several that hold its parts, such as a date and an hour."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.core.dates import DAYS, dates_to_days
from workbench.core.errors import InputError
from workbench.series.calendars.axis import DATES, PLAIN, YEARS, Axis
from workbench.series.calendars.civil import (
    MINUTES_A_DAY,
    SECONDS_A_DAY,
    from_parts,
    from_week,
    full_years,
    to_index,
)
from workbench.series.calendars.zones import offsets_in
from workbench.series.reading.dates import month_number, read_dates
from workbench.series.reading.roles import are_whole, is_headed, is_time_heading, rises, words
from workbench.series.reading.selection import Selection
from workbench.series.reading.table import CLOCK, DATE, NUMBER, TEXT, Column, Table, of_kind

YEAR_HEADING = r"(\w+ )?(year|yr)|yy(yy)?|jahr|ann[ée]e|a[ñn]o|anno"
_NEARLY_ALL = 0.9
_SERIAL_1900 = -25_569.0
"""A spreadsheet's day zero, in days since 1970."""
_PLAUSIBLE_YEARS = (1500, 2200)
_PLAUSIBLE_SERIALS = (3000, 73_000)
_RECENT_SERIALS = (25_000, 50_000)
_PLAUSIBLE_UNIX_SECONDS = (1e8, 4.2e9)
_UNIX_UNITS = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_PACKINGS = ("YYYYQ", "YYYYMM", "YYMMDD", "YYYYWW", "YYYYJJJ", "YYYYMMDD")
_PACKINGS += ("YYYYMMDDhh", "YYYYMMDDhhmm", "YYYYMMDDhhmmss")
"""JJJ is the day of the year."""
_MOSTLY_VALID = 0.75
"""A table of months or quarters may also have a row for each whole year."""
_OFTEN_BLANK = 0.4
_MONTH_OF_LABEL = {
    **{("jfmamjjasond" * 2)[first : first + 3]: (first + 1) % 12 + 1 for first in range(12)},  # DJF
    **{"winter": 1, "spring": 4, "summer": 7, "autumn": 10, "fall": 10},
    **{f"{q}{n}": 3 * n - 2 for n in range(1, 5) for q in ("q", "q0", "qtr", "quarter")},
    **{f"m{month:02}": month for month in range(1, 13)},
}
"""A season counts as its middle month, and a quarter as its first."""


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


def _within(numbers: Array, bounds: tuple[float, float]) -> bool:
    return bool(bounds[0] < np.nanmin(numbers) and np.nanmax(numbers) < bounds[1])


def _unpack(numbers: Array, packing: str) -> Array:
    def field(letter: str, default: int) -> Array:
        if letter not in packing:
            return np.full(len(numbers), default)
        digits_after = len(packing) - 1 - packing.rindex(letter)
        return numbers // 10**digits_after % 10 ** packing.count(letter)

    year = field("Y", 0) if "YYYY" in packing else full_years(field("Y", 0))
    year = _between(year, *_PLAUSIBLE_YEARS)
    if "W" in packing:
        return from_week(year, field("W", 1))
    days = from_parts(year, field("M", 1) + 3 * (field("Q", 1) - 1), field("D", 1))
    minutes = 60 * _between(field("h", 0), 0, 24) + _between(field("m", 0), 0, 59)
    seconds = 60 * minutes + _between(field("s", 0), 0, 59)
    return days + _between(field("J", 1), 1, 366) - 1 + seconds / SECONDS_A_DAY


def packed_dates(column: Column, numbers: Array, is_time: bool) -> Array | None:
    """Days, if the numbers are dates such as 19580329. A few may mark totals, as 197313 does."""
    known = np.isfinite(numbers)
    if known.mean() < _NEARLY_ALL or not are_whole(numbers):
        return None
    width = len(column.cell(int(known.argmax())).removesuffix(".0"))  # leading zeros count
    packings = [packing for packing in _PACKINGS if len(packing) == width]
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
    else:
        months, years = np.divmod(np.round(numbers * 10_000, 6), 10_000)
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
        is_date = re.search("date|datum|fecha", name.lower()) and _within(
            numbers, _PLAUSIBLE_SERIALS
        )
        if is_date or (table.day_zero and _within(numbers, _RECENT_SERIALS)):
            return Time([column], numbers + (table.day_zero or _SERIAL_1900), DATES)
    for unit, per_second in _UNIX_UNITS.items():
        if is_time and _within(numbers / per_second, _PLAUSIBLE_UNIX_SECONDS):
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


def _between(values: Array, low: float, high: float, *, whole: bool = True) -> Array:
    valid = (values >= low) & (values <= high)
    return np.where(valid & (values % 1 == 0) if whole else valid, values, np.nan)


def _years(days: Array) -> Array:
    return to_index(days).year.to_numpy(float)


def _month(start: Array, months: Array) -> Array:
    """A year that starts late, with spring or October, runs on into the next."""
    year, month = _years(start), _between(months, 1, 12)
    rows = pd.DataFrame({"year": year, "month": month}).dropna().drop_duplicates()
    turns = (rows["month"].diff() < 0) & (rows["year"].diff() == 0)
    starts = rows["month"][rows["year"].diff() == 1]
    if 0 < turns.sum() <= rows["year"].nunique() and starts.nunique() == 1:
        year = np.where(month < starts.iloc[0], year + 1, year)
    return from_parts(year, month, 1)


def _quarter(start: Array, quarters: Array) -> Array:
    return _month(start, 3 * _between(quarters, 1, 4) - 2)


def _week(start: Array, weeks: Array) -> Array:
    return from_week(_years(start), _between(weeks, 0, 53))


def _day_of_year(start: Array, days: Array) -> Array:
    days = _between(days, 0, 367, whole=False)
    return start + days - (1 if np.nanmin(days, initial=1) >= 1 else 0)


def _day(start: Array, days: Array) -> Array:
    return from_parts(_years(start), to_index(start).month.to_numpy(float), _between(days, 1, 31))


def _packed_clock(start: Array, hhmm: Array) -> Array:
    if np.nanmax(hhmm, initial=0) < 100:  # bare hours would pass for minutes
        return np.full(len(start), np.nan)
    return start + (60 * _between(hhmm // 100, 0, 24) + _between(hhmm % 100, 0, 59)) / MINUTES_A_DAY


def _count(
    start: Array, values: Array, *, last: int, a_day: int, first: int = 0, whole: bool = True
) -> Array:
    """A part of even length, such as the hour."""
    return start + (_between(values, first, last, whole=whole) - first) / a_day


@dataclass(frozen=True)
class _Part:
    within: str
    """The unit that the time so far must count in."""
    unit: str
    """The unit that it counts in with this part."""
    heading: str
    """A pattern for its heading's words."""
    refine: Callable[[Array, Array], Array]
    """From the time so far and this column's values, to days. NaN where they name no time."""
    reaches: float = 0
    """With no such heading, the values must reach this; smaller ones could be another part's."""
    kind: str = NUMBER


_MONTH = r"mo|mon|mn|mm|mth|month|monat|mois|mes|month (of year|number|no)"
_DAY_OF_YEAR = r"doy|ddd|[yj]?day|julian( day)?|day ?(of )?(the )?year|day (number|no)"
_HOUR = r"(\w+ )?hour( \w+)*|hr( \w+)?|hh|he|stunde|heure|hora|ora|uur"
_ANY_TIME = rf"(\w+ )*(time|zeit|uhrzeit)( \w+)*|hhmm|hrmn|{_HOUR}"
_PLAIN_HEADINGS = "month|day|doy|hour|minute|second"
_PARTS = (
    _Part("year", "month", _MONTH, _month, 5),
    _Part("year", "month", _MONTH, _month, kind=TEXT),
    _Part("year", "day", _DAY_OF_YEAR, _day_of_year, 54),
    _Part("year", "week", r"(\w+ )?week( \w+)?|wk|woche|kw", _week, 13),
    _Part("year", "quarter", r"quarter|qtr|q|quartal|trimestre", _quarter, 4),
    _Part("month", "day", r"day|dd|dy|da|tag|jour|d[ií]a|day of month", _day, 13),
    _Part("day", "instant", _ANY_TIME, partial(_count, last=1, a_day=1, whole=False), kind=CLOCK),
    _Part("day", "hour", _HOUR, partial(_count, last=24, a_day=24, whole=False), 12),
    _Part("day", "hour", _ANY_TIME, partial(_count, last=24, a_day=24)),
    _Part("day", "instant", _ANY_TIME, _packed_clock, 100),
    _Part(
        "day",
        "instant",
        "(settlement|trading) period",
        partial(_count, first=1, last=50, a_day=48),
        46,
    ),
    _Part(
        "hour", "minute", "minute|min|mn|mi|mm", partial(_count, last=59, a_day=MINUTES_A_DAY), 30
    ),
    _Part(
        "minute",
        "instant",
        "second|sec|ss",
        partial(_count, last=60, a_day=SECONDS_A_DAY, whole=False),
        30,
    ),
)


def _labelled_months(column: Column) -> Array:
    codes, distinct = pd.factorize(column.text)
    labels = [re.sub(r"[ .]", "", label.lower()) for label in distinct]
    months = [_MONTH_OF_LABEL.get(label) or month_number(label) for label in labels]
    return np.array(months, float)[codes]


def holds_years(column: Column) -> bool:
    if column.kind != NUMBER or np.isnan(column.head).all() or not are_whole(column.head):
        return False
    is_short = is_headed(column.name, YEAR_HEADING) and np.nanmin(column.head) >= 0
    return is_short or _within(column.head, (999, _PLAUSIBLE_YEARS[1]))


@dataclass(frozen=True)
class Joiner:
    """Refines a time by those of the `free` columns that hold its finer parts."""

    table: Table
    selection: Selection
    free: list[Column]

    @property
    def by_hand(self) -> bool:
        return bool(self.selection.time)

    def joined(self, time: Time) -> Time:
        """`time`, of one column, with the parts that tell the most rows apart."""
        (column,) = time.columns
        start, is_blank = time, np.isnan(time.values)
        if is_blank.mean() >= _OFTEN_BLANK:  # it is written only on the first of its rows
            carried = pd.Series(time.values).ffill()
            start = replace(time, values=np.where(column.text == "", carried, time.values))
        if column.kind == CLOCK or is_blank.all() or not are_whole(time.values):
            return time
        if time.axis.is_dates:
            are_months = (to_index(time.values[~is_blank]).day == 1).all()
            found = self._finest(start, ["month", "day"] if are_months else ["day"])
        elif holds_years(column):
            new_years = from_parts(full_years(start.values), 1, 1)
            found = self._finest(replace(start, values=new_years, axis=DATES), ["year"])
        elif self.by_hand or {"day", "doy"} & set(words(column.name)):
            found = self._finest(replace(start, axis=Axis(unit=DAYS)), ["day"])
        else:
            return time
        return found if len(found.columns) > 1 else time

    def _finest(self, time: Time, units: list[str]) -> Time:
        """Of every chain of parts from `time` on, the best."""
        chains = []
        for part in (part for part in _PARTS if part.within in units):
            for column in of_kind(part.kind, self.free):
                if column in time.columns or not self._may_hold(column, part, time):
                    continue
                values = _labelled_months(column) if part.kind == TEXT else column.numbers
                days = part.refine(time.values, values)
                if np.isfinite(days).sum() >= _MOSTLY_VALID * np.isfinite(time.values).sum():
                    finer = replace(time, columns=[*time.columns, column], values=days)
                    chain = self._finest(finer, [part.unit])
                    chains += [chain] if self._is_believable(chain, time, part, column) else []
        if self.by_hand:
            return max(chains, key=lambda chain: len(chain.columns), default=time)
        return max(chains, key=lambda chain: chain.n_distinct, default=time)

    def _may_hold(self, column: Column, part: _Part, time: Time) -> bool:
        """Judged before the column is read."""
        if part.kind == NUMBER and not is_headed(column.name, part.heading):
            if self.by_hand:
                return not any(is_headed(column.name, other.heading) for other in _PARTS)
            is_next = (time.columns[-1], column) in pairwise(self.table.columns)
            return is_next and not (self.table.has_header or time.tells_rows_apart)
        # "min" may be a temperature, and "time" the time that something took.
        is_plain = part.kind == CLOCK or is_headed(column.name, _PLAIN_HEADINGS)
        return self.by_hand or is_plain or not time.tells_rows_apart

    def _is_believable(self, chain: Time, time: Time, part: _Part, column: Column) -> bool:
        """Whether `chain`, which starts by reading `column` as `part`, improves on `time`."""
        is_finer = self.by_hand or chain.n_distinct > time.n_distinct
        left = set(of_kind(NUMBER, self.free)) - set(chain.columns)
        leaves_y = bool(left or self.selection.y or self.by_hand)
        if is_headed(column.name, part.heading):
            return is_finer or leaves_y
        if part.kind != NUMBER:  # names and clocks speak for themselves
            return is_finer or (leaves_y and not column.is_named)
        reaches = np.nanmax(column.head, initial=0) >= part.reaches
        is_in_range = reaches or chain.columns[-1] is not column
        is_in_order = self.by_hand or rises(chain.values)
        return is_finer and leaves_y and is_in_range and is_in_order and are_whole(column.head)


def join_by_hand(table: Table, selection: Selection) -> Time:
    """The time that `selection.time` lists the columns of, in any order."""
    columns = [table[name] for name in selection.time]
    if len(columns) == 1:
        return read_time(table, columns[0], selection)
    for column in sorted(columns, key=lambda column: not holds_years(column)):
        if column.kind in (DATE, NUMBER):
            time = Joiner(table, selection, columns).joined(read_time(table, column, selection))
            if len(time.columns) == len(columns):
                return time
    raise InputError(
        f"Columns {', '.join(repr(column.name) for column in columns)} do not make a time. It "
        "needs a year or a date, and then finer parts of it: a quarter, season, month, week or "
        "day, and an hour, minute, second or time of day."
    )
