"""Dates, times of day and durations as people write them, in days."""

import re
import sys
import unicodedata
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow

from workbench.core.arrays import Array
from workbench.core.dates import dates_to_days
from workbench.core.errors import InputError, Message, Setting
from workbench.reading.calendars.civil import SECONDS_A_DAY, from_parts, from_week, full_years
from workbench.reading.numbers import to_ascii

_MONTH_NAMES = (
    "january januari janner janvier enero gennaio janeiro",
    "february februari fevrier febrero febbraio fevereiro",
    "march marz mrz maerz mars marzo marco maart mrt marts",
    "april avril abril aprile",
    "may mai mayo maggio maio mei maj",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "augustus augusti aout agosto",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro desember",
)
"""In English, German, French, Spanish, Italian, Portuguese, Dutch and the Scandinavian tongues."""
_MONTHS = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"  # juin or juillet
}
YEAR = re.compile(r"[12]\d{3}")
_NAME = r"(?P<name>[^\W\d_]{3,10})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?"
_FULL_YEAR, _ANY_YEAR = r"(?P<year>\d{4})", r"(?P<year>\d{4}|\d\d)"
_GAP = r"(?: del? |[-/.,' ]*)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? |[^\W\d]+, )?"
_FORMS = [
    re.compile(_WEEKDAY + form)
    for form in (
        rf"{_FULL_YEAR}[-/.年년] ?(?P<month>\d\d?)[-/.月월] ?{_DAY}[.日일]?",
        rf"{_FULL_YEAR}(?:[-/年]|[-: ]?m)(?P<month>\d\d?|(?:19|20)\d\d)月?",
        rf"(?P<month>\d\d?)[-/]{_FULL_YEAR}",
        r"(?P<first>\d\d?)[-/.] ?(?P<second>\d\d?)[-/.] ?(?P<third>\d{4}|\d\d)\.?",
        rf"{_FULL_YEAR}[-/ :]?[qtk](?P<quarter>[1-4])",
        rf"[qt](?P<quarter>[1-4])[-/ ]?{_ANY_YEAR}",
        rf"{_FULL_YEAR}[- ]?[hs](?P<half>[12])",
        rf"{_FULL_YEAR}[- ]?w(?P<week>\d\d?)",
        rf"{_FULL_YEAR}[-/ ]?{_NAME}(?:[-/ ]{_DAY})?",
        rf"{_DAY}{_GAP}{_NAME}{_GAP}{_ANY_YEAR}",
        rf"{_NAME}[-/ ]{_DAY}[-/, ]+{_ANY_YEAR}",
        rf"{_NAME}{_GAP}{_ANY_YEAR}",
    )
]
_FREQUENCIES = {"day": "day", "first": "day"} | {
    field: field for field in ("week", "month", "quarter", "half", "year")
}
"""By the finest field that a date has."""
_CLOCK = re.compile(
    r"(?:(?P<days>-?\d+) days?,? \+?)?"
    r"(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>\d\d(?:[.,]\d+)?))?"
    r"(?: ?(?P<half>[ap])\.?m\.?| ?z| utc| uhr)?",
    re.IGNORECASE,
)
_ZONE = r"((?: ?(?:z|utc|gmt))?(?: ?[-+]\d\d?(?::?\d\d)?)?(?: ?[a-z]{3,4})?)"
_STAMP = re.compile(rf"(.+?)[ t,_:]+(\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]\.?m\.?)?){_ZONE}")
_PACKED_STAMP = re.compile(rf"(\d{{4}})-?(\d\d)-?(\d\d)[t :](\d\d):?(\d\d)?:?(\d\d)?{_ZONE}")
_PLAIN_ISO = r"\d{4}-\d\d-\d\d(?:[ T](?:[01]\d|2[0-3]):\d\d(?::\d\d(?:\.\d{1,6})?)?)?"
_ZONE_HOURS = {
    **{"z": 0, "utc": 0, "gmt": 0, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3},
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
    **{"aest": 10, "aedt": 11},
}

_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_CLEARLY_SPARSER = 2.5
_CLEARLY_MORE_REVERSALS = 1.5
"""An order is ruled out by so many times the best order's sparseness, or its reversals."""
_NEARLY_FULL = 1.6
"""The sparseness of weekdays with their holidays."""
_MIN_DATES = 13
"""Up to twelve days pass for months, and twelve months for days."""
_NEARLY_ALL = 0.98
_CLEARLY_FEWER = 0.9


def month_number(name: str) -> int | None:
    letters = unicodedata.normalize("NFKD", name.lower()).encode("ascii", "ignore").decode()
    return _MONTHS.get(letters.rstrip("."))


def is_clock(cell: str) -> bool:
    """Such as 9:30, 9:30 pm, 36:00:00 or "2 days 04:00:00"."""
    return bool(_CLOCK.fullmatch(cell))


def _clock_seconds(cell: str) -> float:
    if not (found := _CLOCK.fullmatch(cell)):
        return np.nan
    hours = float(found["hours"])
    if found["half"]:
        hours = hours % 12 + (12 if found["half"].lower() == "p" else 0)
    hours += 24 * float(found["days"] or 0)
    seconds = float((found["seconds"] or "0").replace(",", "."))
    return 3600 * hours + 60 * int(found["minutes"]) + seconds


def clock_days(cells: pd.Series) -> Array:
    """NaN where a cell is neither a time of day nor a duration."""
    codes, distinct = pd.factorize(cells)
    return np.array([_clock_seconds(cell) for cell in distinct])[codes] / SECONDS_A_DAY


def _offset_seconds(zone: str) -> float:
    if found := re.search(r"([-+])(\d\d?):?(\d\d)?(?!\d)", zone):
        sign, hours, minutes = found.groups("0")
        seconds = float(f"{sign}1") * (3600 * int(hours) + 60 * int(minutes))
        return seconds if abs(seconds) < SECONDS_A_DAY else np.nan
    return 3600 * _ZONE_HOURS.get(zone.lstrip(" 0123456789:.").lower(), np.nan)


def _offsets(zones: pd.Series) -> Array:
    codes, distinct = pd.factorize(zones)
    return np.array([_offset_seconds(zone) for zone in distinct])[codes]


def _split_stamp(cell: str) -> tuple[str, ...]:
    """The date, the time of day and the zone."""
    cell = to_ascii(cell).lower()
    if found := _PACKED_STAMP.fullmatch(cell):
        fields = found.groups("00")
        return "-".join(fields[:3]), ":".join(fields[3:6]), fields[6]
    found = _STAMP.fullmatch(cell)
    return found.groups() if found else (cell, "0:00", "")


def _fields(date: str) -> dict[str, int]:
    """Such as its year and its quarter; none if it is no date. A bare year is one."""
    if YEAR.fullmatch(date):
        return {"year": int(date)}
    for form in _FORMS:
        if found := form.fullmatch(date):
            texts = {field: text for field, text in found.groupdict().items() if text}
            if "name" not in texts:
                return {field: int(text) for field, text in texts.items()}
            if month := month_number(texts.pop("name")):
                return {field: int(text) for field, text in texts.items()} | {"month": month}
    return {}


def frequency(cell: str) -> str | None:
    """The stretch of time that a date names, such as "quarter"; None if it is no date."""
    fields = _fields(_split_stamp(cell)[0])
    return next((name for field, name in _FREQUENCIES.items() if field in fields), None)


def is_date(cell: str) -> bool:
    return frequency(cell) not in (None, "year")


def _days(fields: pd.DataFrame) -> Array:
    """Of dates whose fields are in no doubt."""
    year, week = full_years(fields["year"].to_numpy()), fields["week"].to_numpy()
    month = fields["month"].fillna(3 * fields["quarter"] - 2).fillna(6 * fields["half"] - 5)
    lone = (fields["month"].notna() & fields["day"].isna()).to_numpy()
    if lone.sum() > 1 and (month[lone] % 100 == (year[lone] + 1) % 100).all():  # as in 2009/10
        month = month.mask(lone, 1)
    elif month[lone].between(14, 53).sum() >= _MIN_DATES:  # as in 2020-37
        week = np.where(lone, month, week)
    elif (fields["year"][lone] <= 31).all() and 0 < month[lone].diff().abs().mean() < 0.5:
        month = month.mask(lone, 0)  # "Jan 30", "Jan 31" and "Feb 01" are days with no year
    days = from_parts(year, month.fillna(1).to_numpy(), fields["day"].fillna(1).to_numpy())
    return np.where(np.isnan(week), days, from_week(year, week))


def _sparseness(times: Array) -> float:
    """The span over what the rows would fill at their usual step: 1 for even steps.

    Read in the wrong order, a year of months becomes twelve days of January and a long gap.
    """
    steps = np.diff(np.unique(times))
    return float(steps.mean() / np.median(steps)) if len(steps) else np.inf


def _likeliest(times: dict[str, Array]) -> list[str]:
    """The orders that give the evenest steps and keep the rows in sequence."""
    if len(np.unique(next(iter(times.values())))) < _MIN_DATES:
        return list(times)
    sparseness = {order: _sparseness(days) for order, days in times.items()}
    steps = {order: np.diff(days) for order, days in times.items()}
    reversals = {order: min((own < 0).sum(), (own > 0).sum()) for order, own in steps.items()}
    even = [o for o in times if sparseness[o] <= _CLEARLY_SPARSER * min(sparseness.values())]
    most_reversals = _CLEARLY_MORE_REVERSALS * min(reversals.values())
    in_sequence = [o for o in even if reversals[o] <= most_reversals]
    # Rows that were sorted as text are in sequence only when misread.
    return in_sequence or [o for o in even if sparseness[o] < _NEARLY_FULL] or list(times)


def _possible_orders(readings: dict[str, Array], example: str) -> list[str]:
    """Those in which every date exists; failing that, one with a typo or two."""
    shares = {order: np.isfinite(times).mean() for order, times in readings.items()}
    best = max(shares.values())
    orders = [order for order in shares if shares[order] >= (1 if best == 1 else _CLEARLY_FEWER)]
    if best <= _NEARLY_ALL:
        return list(readings)
    if "dmy" in orders and "mdy" in orders:
        is_moot = np.array_equal(readings["dmy"], readings["mdy"], equal_nan=True)
        if is_moot or "." in example:  # nobody puts the month first with dots
            orders.remove("mdy")
    known = np.all([np.isfinite(readings[order]) for order in orders], axis=0)
    return _likeliest({o: readings[o][known] for o in orders}) if len(orders) > 1 else orders


def _readings(fields: pd.DataFrame, dates: pd.Index) -> dict[str, Array]:
    """Of dates such as 03/04/05, in each order that their spelling allows."""
    first, second, third = (fields[key].to_numpy() for key in ("first", "second", "third"))
    readings = {
        "dmy": from_parts(full_years(third), second, first),
        "mdy": from_parts(full_years(third), first, second),
    }
    if np.nanmax(third) < 100 and dates[np.isfinite(first)].str.match(r"\D*\d\d").all():
        readings["ymd"] = from_parts(full_years(first), second, third)
    return readings


def _choose_order(readings: dict[str, Array], example: str, name: str) -> str:
    first, *others = _possible_orders(readings, example)
    if not others:
        return first
    raise InputError(
        f"Dates in column {name!r}, such as {example}, could be "
        f"{' or '.join(_ORDERS[order] for order in [first, *others])}. Say which with ",
        Setting("date_order", first),
        *(Message(" or ", Setting("date_order", order)) for order in others),
    )


def _read_spelt(cells: pd.Series, name: str, order: str | None) -> tuple[Array, Array]:
    """`read_dates` in any form. Each distinct date, time of day and zone is read once."""
    parts = pd.DataFrame([tuple(map(sys.intern, _split_stamp(cell))) for cell in cells.to_numpy()])
    codes, dates = pd.factorize(parts[0])
    keys = [*_FREQUENCIES, "second", "third"]
    fields = pd.DataFrame(map(_fields, dates), range(len(dates)), keys, dtype=float)
    time_of_day = clock_days(parts[1])
    times = _days(fields)[codes] + time_of_day
    if (rows := fields["first"].notna().to_numpy()[codes]).any():
        days = _readings(fields, dates)
        readings = {key: own[codes[rows]] + time_of_day[rows] for key, own in days.items()}
        order = order or _choose_order(readings, dates[codes[rows.argmax()]], name)
        times[rows] = readings.get(order, np.nan)
    return times, _offsets(parts[2])


def read_dates(cells: pd.Series, name: str, order: str | None) -> tuple[Array, Array]:
    """Days since 1970 on the file's own clock, and seconds east of UTC; NaN where unknown."""
    days, offsets = np.full((2, len(cells)), np.nan)
    iso = cells.str.replace(r"(Z|[-+]\d\d:\d\d)$", "", regex=True)
    if (has_offset := iso != cells).any():
        offsets = _offsets(cells.str[-6:].where(has_offset, ""))
    with suppress(pyarrow.ArrowInvalid):  # the quick way stops at a date that does not exist
        iso = iso.where(iso.str.fullmatch(_PLAIN_ISO))
        days = dates_to_days(pyarrow.array(iso).cast("timestamp[us]"))
    if (rest := np.isnan(days)).any():
        days[rest], offsets[rest] = _read_spelt(cells[rest], name, order)
    return days, offsets
