"""Reading a column of text as dates, in days since 1970."""

import re
import warnings

import numpy as np
import pandas as pd

from workbench.support.arrays import Array
from workbench.support.errors import InputError
from workbench.tables.axis import dates_to_days

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<m>{'|'.join(MONTHS)})[a-z]*\.?"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?"
_ZONE = r"(?: ?(?:z|utc|gmt)?(?P<zone>[-+]\d\d(?::?\d\d)?)?)(?: ?(?P<named>[a-z]{3,4}))?"
_TIME = rf"(?:[ t,_]+(?P<clock>{_CLOCK}){_ZONE})?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_FORMS = [
    re.compile(_WEEKDAY + form, re.IGNORECASE)
    for form in (
        rf"(?P<y>\d{{4}})[-/.年](?P<m>\d\d?)[-/.月](?P<d>\d\d?)日?{_TIME}",
        r"(?P<y>\d{4})(?:[-/]|[- ]?m)(?P<m>\d\d?)",
        r"(?P<m>\d\d?)[-/](?P<y>\d{4})",
        rf"(?P<a>\d\d?)(?P<mark>[-/.])(?P<b>\d\d?)[-/.](?P<y>\d{{4}}|\d\d){_TIME}",
        r"(?P<y>\d{4})[-/ :]?q(?P<q>[1-4])",
        r"q(?P<q>[1-4])[-/ ]?(?P<y>\d{4}|\d\d)",
        r"(?P<y>\d{4})[- ]?w(?P<week>\d\d?)",
        rf"(?P<y>\d{{4}})[-/ ]?{_MONTH}(?:[-/ ](?P<d>\d\d?){_TIME})?",
        rf"(?P<d>\d\d?)(?:st|nd|rd|th)?[-/. ]*{_MONTH}[-/, ]*(?P<y>\d{{4}}|\d\d){_TIME}",
        rf"{_MONTH}[-/ ](?P<d>\d\d?)(?:st|nd|rd|th)?[-/, ]+(?P<y>\d{{4}}|\d\d){_TIME}",
        rf"{_MONTH}[-/, ]*(?P<y>\d{{4}}|\d\d)",
        rf"(?P<y>\d{{4}})(?P<m>\d\d)(?P<d>\d\d)[t ](?P<clock>\d\d:?\d\d(?::?\d\d)?){_ZONE}",
        rf"(?P<clock>{_CLOCK})",
    )
]
_ZONE_HOURS = {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8}
_ZONE_HOURS |= {
    "pdt": -7,
    "bst": 1,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "eest": 3,
    "aest": 10,
    "aedt": 11,
}
_ISO = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?)?")


def is_date(cell: str) -> bool:
    return any(form.fullmatch(cell) for form in _FORMS)


def from_parts(year: Array, month: Array, day: Array) -> Array:
    """NaN where the parts name no date."""
    valid = (np.abs(year) < 1e4) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(int).astype("datetime64[M]")
    days = dates_to_days(months) + day - 1
    return np.where(valid & (days < dates_to_days(months + 1)), days, np.nan)


def month_numbers(cells: pd.Series) -> Array:
    names = cells.str.lower().str[:3].map({name: i + 1 for i, name in enumerate(MONTHS)})
    return names.astype(float).fillna(pd.to_numeric(cells, errors="coerce")).to_numpy(float)


def _full_years(year: Array) -> Array:
    """Two-digit years, placed so that the widest unused stretch of a century is left out."""
    short = year < 100
    if not short.any():
        return year
    used = np.unique(year[short])
    last = used[np.argmax(np.diff(used, append=used[0] + 100))]
    latest = last + (2000 if last < 50 else 1900)
    return np.where(short, latest - (last - year) % 100, year)


def _clock_days(parts: pd.DataFrame) -> Array:
    """The time of day in UTC, where a zone is given."""
    clock = r"(\d\d?):?(\d\d):?(\d\d(?:\.\d+)?)? ?([ap]m)?"
    fields = parts["clock"].fillna("00:00").str.lower().str.replace(",", ".").str.extract(clock)
    hours, minutes, seconds = fields[[0, 1, 2]].astype(float).fillna(0).to_numpy().T
    hours = np.where(fields[3].isna(), hours, hours % 12 + 12 * (fields[3] == "pm"))
    zone = parts["zone"].fillna("+00").str.extract(r"([-+])(\d\d):?(\d\d)?")
    offset = np.where(zone[0] == "-", -1, 1) * (zone[[1, 2]].astype(float).fillna(0) @ [1, 1 / 60])
    named = parts["named"].fillna("").str.lower().map(_ZONE_HOURS).fillna(0)
    return ((hours - offset - named) * 3600 + minutes * 60 + seconds).to_numpy(float) / 86400


def _is_regular(days: Array) -> bool:
    steps = np.diff(np.unique(days[np.isfinite(days)]))
    return len(steps) >= 12 and steps.max() < 3.5 * np.median(steps)


def _day_and_month(parts: pd.DataFrame, year: Array, order: str | None, name: str) -> Array:
    a, b = (parts[key].to_numpy(float) for key in "ab")
    readings = {"dmy": from_parts(year, b, a), "mdy": from_parts(year, a, b)}
    if order == "ymd":
        return from_parts(_full_years(a), b, parts["y"].to_numpy(float))
    if order:
        return readings[order]
    row = parts.dropna(subset="a").iloc[0]
    example = row["mark"].join(row[["a", "b", "y"]])
    possible = [
        days for days in readings.values() if np.isfinite(days).sum() == np.isfinite(a).sum()
    ]
    if (a > 31).any() and not (parts["y"].to_numpy(float) > 31).any():
        return _day_and_month(parts, year, "ymd", name)
    if len(possible) == 2 and row["mark"] == ".":  # nobody puts the month first with dots
        return readings["dmy"]
    if len(possible) == 2 and not np.array_equal(possible[0], possible[1], equal_nan=True):
        # Read the wrong way round, months become twelve days of each January, and days months.
        timed = [days + _clock_days(parts) for days in possible]
        possible = [days for days, times in zip(possible, timed, strict=True) if _is_regular(times)]
        possible = possible if len(possible) == 1 else []
    if not possible:
        counts = {
            key: np.isfinite(days).mean() / np.isfinite(a).mean() for key, days in readings.items()
        }
        if max(counts.values()) > 0.98 > 0.9 > min(counts.values()):  # a typo or two
            return readings[max(counts, key=lambda key: counts[key])]
        raise InputError(
            f"Dates in column {name!r}, such as {example}, could be day first or month first. "
            "Say which with --date-order dmy or --date-order mdy."
        )
    return possible[0]


def _read_form(cells: pd.Series, form: re.Pattern[str], order: str | None, name: str) -> Array:
    parts = cells.str.extract(f"^(?:{form.pattern})$", flags=re.IGNORECASE)
    has = set(form.groupindex)
    parts = parts.reindex(columns=sorted(has | {"clock", "zone", "named"})).astype(object)
    if "y" not in has:  # times alone: a large step back is the next day
        days = _clock_days(parts)
        return days + np.cumsum(np.diff(days, prepend=days[0]) < -0.5)
    year, one = _full_years(parts["y"].to_numpy(float)), np.ones(len(cells))
    if "a" in has:
        days = _day_and_month(parts, year, order, name)
    elif "week" in has:
        january_4 = from_parts(year, one, 4 * one)  # always in ISO week 1
        days = january_4 - (january_4 + 3) % 7 + 7 * (parts["week"].to_numpy(float) - 1)
    else:
        month = 3 * parts["q"].to_numpy(float) - 2 if "q" in has else month_numbers(parts["m"])
        days = from_parts(
            year, month, parts["d"].astype(float).fillna(1).to_numpy() if "d" in has else one
        )
    return days + _clock_days(parts) if parts["clock"].notna().any() else days


def to_days(cells: Array, name: str, order: str | None = None) -> Array:
    """NaN where a cell is not a date. A column may mix forms; each is judged on all its cells."""
    column, days = pd.Series(cells, dtype=object), np.full(len(cells), np.nan)
    with warnings.catch_warnings(action="ignore"):  # pandas' notices about future dtypes
        if all(_ISO.fullmatch(cell) for cell in cells[:20]):  # the usual case, and a quick one
            stamps = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
            days = dates_to_days(stamps.dt.tz_localize(None).to_numpy())
        for form in _FORMS:
            unread = np.flatnonzero(np.isnan(days))
            matching = [row for row in unread if form.fullmatch(cells[row])]
            if matching:
                days[matching] = _read_form(column[matching], form, order, name)
    return days


def packed_dates(cells: Array) -> Array | None:
    """Days, if the integers of a column are all YYYYMMDD, YYYYMM or YYMMDD dates."""
    widths = {len(cell) for cell in cells}
    if widths not in ({6}, {8}) or not all(cell.isascii() and cell.isdigit() for cell in cells):
        return None
    number = cells.astype(float)
    layouts = [(number // 10_000, number // 100 % 100, number % 100)]
    if widths == {6}:
        layouts = [(number // 100, number % 100, np.ones(len(cells)))]
        layouts += [(_full_years(number // 10_000), number // 100 % 100, number % 100)]
    for year, month, day in layouts:
        days = from_parts(year, month, day)
        plausible = year.min() >= 1500 and year.max() <= 2200 and np.ptp(month) > 0
        if plausible and np.isfinite(days).all():
            return days
    return None
