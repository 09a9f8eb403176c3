"""Reading a column of text as dates, in days since 1970."""

import re
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from workbench.core.arrays import Array
from workbench.core.dates import dates_to_days
from workbench.series.calendars.civil import (
    MONTHS,
    SECONDS_A_DAY,
    from_parts,
    from_week,
    full_years,
    month_numbers,
)
from workbench.series.reading.clocks import clock_days
from workbench.series.reading.date_order import read_ambiguous

_MONTH = rf"(?P<m>{'|'.join(MONTHS)})[a-z]*\.?"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?"
_ZONE = r"(?P<zone>(?: ?(?:z|utc|gmt))?(?: ?[-+]\d\d?(?::?\d\d)?)?(?: ?[a-z]{3,4})?)"
_TIME = rf"(?:[ t,_:]+(?P<clock>{_CLOCK}){_ZONE})?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_AMBIGUOUS = r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)[-/.](?P<third>\d{4}|\d\d)"
_FORMS = [
    re.compile(_WEEKDAY + form, re.IGNORECASE)
    for form in (
        rf"(?P<y>\d{{4}})[-/.年](?P<m>\d\d?)[-/.月](?P<d>\d\d?)日?{_TIME}",
        r"(?P<y>\d{4})-(?P<m>\d\d)-(?P<d>\d\d)[t ](?P<hour>\d\d)" + _ZONE,
        r"(?P<y>\d{4})(?:[-/]|[- ]?m)(?P<month_or_year>\d\d?|(?:19|20)\d\d)",
        r"(?P<m>\d\d?)[-/](?P<y>\d{4})",
        _AMBIGUOUS + _TIME,
        r"(?P<y>\d{4})[-/ :]?q(?P<q>[1-4])",
        r"q(?P<q>[1-4])[-/ ]?(?P<y>\d{4}|\d\d)",
        r"(?P<y>\d{4})[- ]?w(?P<week>\d\d?)",
        rf"(?P<y>\d{{4}})[-/ ]?{_MONTH}(?:[-/ ](?P<d>\d\d?){_TIME})?",
        rf"(?P<d>\d\d?)(?:st|nd|rd|th)?[-/. ]*{_MONTH}[-/, ]*(?P<y>\d{{4}}|\d\d){_TIME}",
        rf"{_MONTH}[-/ ](?P<d>\d\d?)(?:st|nd|rd|th)?[-/, ]+(?P<y>\d{{4}}|\d\d){_TIME}",
        rf"{_MONTH}[-/, ]*(?P<y>\d{{4}}|\d\d)",
        rf"(?P<y>\d{{4}})(?P<m>\d\d)(?P<d>\d\d)[t :](?P<compact>\d\d:?\d\d(?::?\d\d)?){_ZONE}",
    )
]
_ZONE_HOURS = {
    **{"z": 0, "utc": 0, "gmt": 0, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3},
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
    **{"aest": 10, "aedt": 11},
}
_OFFSET = re.compile(r"([-+])(\d\d?):?(\d\d)?(?!\d)")
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(Z|[-+]\d\d:\d\d)?)?")


@dataclass(frozen=True)
class Stamps:
    days: Array
    """As the file's own clock showed them; NaN where a cell is not a date."""
    offsets: Array
    """Seconds east of UTC; NaN where the file does not say."""

    def put(self, rows: Array, found: "Stamps") -> None:
        self.days[rows] = found.days
        self.offsets[rows] = found.offsets


def is_date(cell: str) -> bool:
    return any(form.fullmatch(cell) for form in _FORMS)


def _offset_seconds(zone: str) -> float:
    if found := _OFFSET.search(zone):
        sign, hours, minutes = found.groups("0")
        seconds = float(f"{sign}1") * (3600 * int(hours) + 60 * int(minutes))
        return seconds if abs(seconds) < SECONDS_A_DAY else np.nan
    return 3600 * _ZONE_HOURS.get(zone.strip().lower(), np.nan)


def _offsets(zones: pd.Series) -> Array:
    codes, distinct = pd.factorize(zones.fillna(""))
    return np.array([_offset_seconds(zone) for zone in distinct])[codes]


def _time_of_day(parts: pd.DataFrame) -> Array:
    if "hour" in parts:
        return parts["hour"].to_numpy(float) / 24
    if "compact" in parts:
        clocks = parts["compact"].str.replace(r"(\d\d):?(?=\d)", r"\1:", regex=True)
    elif "clock" in parts:
        clocks = parts["clock"].fillna("0:00")
    else:
        return np.zeros(len(parts))
    return clock_days(clocks.to_numpy())


def _day(parts: pd.DataFrame) -> Array:
    year = full_years(parts["y"].to_numpy(float))
    if "month_or_year" in parts:
        after = parts["month_or_year"].to_numpy(float)
        are_year_ranges = len(year) > 1 and (after % 100 == (year + 1) % 100).all()  # as 2009/10
        return from_parts(year, 1 if are_year_ranges else after, 1)
    if "week" in parts:
        return from_week(year, parts["week"].to_numpy(float))
    if "q" in parts:
        return from_parts(year, 3 * parts["q"].to_numpy(float) - 2, 1)
    day = parts["d"].astype(float).fillna(1).to_numpy() if "d" in parts else 1
    return from_parts(year, month_numbers(parts["m"]), day)


def _read_form(cells: pd.Series, form: re.Pattern[str], order: str | None, name: str) -> Stamps:
    parts = cells.str.extract(f"^(?:{form.pattern})$", flags=re.IGNORECASE).astype(object)
    time_of_day = _time_of_day(parts)
    day = read_ambiguous(parts, time_of_day, order, name) if "first" in parts else _day(parts)
    offsets = _offsets(parts["zone"]) if "zone" in parts else np.full(len(cells), np.nan)
    return Stamps(day + time_of_day, offsets)


def _read_like_first(cells: Array) -> Stamps:
    """The quickest case: plain ISO dates, spelt as the first is. Others are left unread."""
    unknown = np.full(len(cells), np.nan)
    first = _ISO.fullmatch(cells[0])
    if not first or first[1] or not (spelling := guess_datetime_format(cells[0])):
        return Stamps(unknown.copy(), unknown)
    dates = pd.to_datetime(cells, format=spelling, errors="coerce")
    # pandas also takes "now" and "today" for dates.
    is_word = np.isin(cells, ["now", "today"])
    return Stamps(np.where(is_word, np.nan, dates_to_days(dates.to_numpy())), unknown)


def _iso_zone(cell: str) -> str | None:
    """Empty if the date states none, and None if the cell is no ISO date."""
    found = _ISO.fullmatch(cell)
    return found.groups("")[0] if found else None


def _read_iso(cells: Array) -> Stamps:
    """Cells in any other form are left unread."""
    zones = [_iso_zone(cell) for cell in cells]
    # pandas is far quicker without the zones.
    local = ["" if z is None else c.removesuffix(z) for c, z in zip(cells, zones, strict=True)]
    dates = pd.to_datetime(local, format="ISO8601", errors="coerce")
    return Stamps(dates_to_days(dates.to_numpy()), _offsets(pd.Series(zones, dtype=object)))


def read_dates(cells: Array, name: str, order: str | None = None) -> Stamps:
    """A column may mix forms; each is judged on all its cells."""
    with warnings.catch_warnings(action="ignore"):  # pandas' notices about future dtypes
        stamps = _read_like_first(cells)
        if len(unread := np.flatnonzero(np.isnan(stamps.days))):
            stamps.put(unread, _read_iso(cells[unread]))
        for form in _FORMS:
            unread = np.flatnonzero(np.isnan(stamps.days))
            if rows := [row for row in unread if form.fullmatch(cells[row])]:
                column = pd.Series(cells[rows], dtype=object)
                stamps.put(np.array(rows), _read_form(column, form, order, name))
    return stamps
