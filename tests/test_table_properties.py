"""One series, on a random calendar and in a random layout, reads as the clean one."""

import gzip
import io
import random
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from pandas import offsets

from workbench import InputError
from workbench.reading.calendars.calendar import Calendar
from workbench.reading.columns import Selection, select
from workbench.reading.reading import read_table

AHEAD = 12
MONTHLY = ["MS", "ME", "BMS", "BME", "QS", "QE", "WOM-3FRI", "SMS", "YS"]
DAILY = ["D", "B", "W-WED", "2D", "14D"]
DAILY += [offsets.CustomBusinessDay(weekmask=days) for days in ("1111110", "0111111", "1001000")]
HOURLY = ["h", "15min", "6h", offsets.BusinessHour(start="09:00", end="17:00")]
HOURLY += [offsets.CustomBusinessHour(weekmask="1111111", start="08:00", end="19:00")]
SEASONS = "DJF JFM FMA MAM AMJ MJJ JJA JAS ASO SON OND NDJ".split()  # noqa: SIM905


@dataclass
class Case:
    content: bytes
    times: pd.DatetimeIndex
    values: np.ndarray
    following: pd.DatetimeIndex
    answers: dict
    """What the user would reply if asked."""
    story: str


def spellings(times, frequency):
    """Ways to write the time: its columns by heading, and the order of its dates."""
    clock = " %H:%M" if frequency in HOURLY else ""
    found = [
        ({"date": times.strftime(form + clock)}, order)
        for form, order in [
            ("%Y-%m-%d", None),
            ("%d/%m/%Y", "dmy"),
            ("%m/%d/%Y", "mdy"),
            ("%d %b %Y", None),
        ]
    ]
    if times[-1].year - times[0].year < 25:
        found += [({"Day": times.strftime(f"%y-%m-%d{clock}")}, "ymd")]
        found += [({"Day": times.strftime(f"%d/%m/%y{clock}")}, "dmy")]
    seconds = times.as_unit("s").asi8
    hour = {"Hour": times.hour, "Minute": times.minute} if clock else {}
    plain = [
        {"timestamp": seconds},
        {"time_ms": seconds * 1000},
        {"Date": times.strftime("%Y%m%d%H%M" if clock else "%Y%m%d")},
        {"Year": times.year, "Month": times.month, "Day": times.day, **hour},
        {"YEAR": times.year, "DOY": times.day_of_year, **hour},
        {"Date": times.strftime("%Y-%m-%d"), **hour},
    ]
    if clock:
        plain += [{"Date": times.strftime("%Y-%m-%d"), "Time": times.strftime("%H:%M:%S")}]
    if frequency in ("MS", "QS"):
        plain += [
            {"Year": times.year, "Period": times.strftime("%B")},
            {"SEAS": [SEASONS[month - 1] for month in times.month], "YR": times.year},
            {"year": times.year, "month": times.month, "decimal": times.year + times.month / 12},
        ]
    return found + [(columns, None) for columns in plain]


def as_text(frame, choose):
    separator, decimal = choose([(",", "."), (";", ","), ("\t", "."), ("|", "."), (" ", ".")])
    lines = frame.to_csv(index=False, sep=separator, decimal=decimal).splitlines()
    if choose([False, False, True]) and not lines[0].startswith("#"):
        lines[0] = "# " + lines[0].replace('"', "")
    for row in range(1, 1 + choose([0, 0, 4, len(frame) // 3])):
        lines[-row] += separator + "Provisional"
    preamble = choose([[], ["Monthly report", ""], ["# Source: a test", "# Licence: none", "#"]])
    return choose(["\n", "\r\n"]).join(preamble + lines).encode(choose(["utf-8", "utf-16"]))


def saved(frame, choose):
    container = choose(["text"] * 5 + ["gzip", "parquet", "xlsx"])
    if container in ("text", "gzip"):
        content = as_text(frame, choose)
        return gzip.compress(content) if container == "gzip" else content
    buffer = io.BytesIO()
    (frame.to_parquet if container == "parquet" else frame.to_excel)(buffer, index=False)
    return buffer.getvalue()


def random_case(seed):
    choose, rng = random.Random(seed).choice, np.random.default_rng(seed)
    frequency = choose(MONTHLY + DAILY + HOURLY)
    count = 30 if frequency == "YS" else int(rng.integers(60, 100))
    count *= 3 if frequency in HOURLY else 1
    start = pd.Timestamp("1985-01-01") + pd.Timedelta(days=rng.integers(9000))
    every = pd.date_range(start, periods=count + AHEAD, freq=frequency)
    times = every[:count].delete(rng.choice(count - 1, choose([0, 0, 2]), replace=False))
    values = (50 + 10 * np.sin(np.arange(len(times))) + rng.normal(size=len(times))).round(2)
    columns, order = choose(spellings(times, frequency))
    rising = 5_000_000 + rng.integers(1, 900, len(times)).cumsum()
    before = choose([{}, {"#": np.arange(len(times)) + 1}, {"station": 72503}, {"obsid": rising}])
    between = choose([{}, {"record_id": rising}, {"weekday": times.day_of_week}, {"site": "Oslo"}])
    after = choose([{}, {"level_err": rng.random(len(times)).round(2)}, {"other": values[::-1]}])
    frame = pd.DataFrame({**before, **columns, **between, "level": values, **after})
    frame = frame[::-1] if choose([False, False, True]) else frame
    story = f"{frequency}\n{frame.head(3)}"
    return Case(saved(frame, choose), times, values, every[count:], {"date_order": order}, story)


def check(case):
    """Returns whether the reader had to ask."""
    table, asked = read_table(case.content), False
    try:
        (data,) = select(table, Selection())
    except InputError as error:
        assert f"date_order={case.answers['date_order']!r}" in str(error), case.story
        (data,), asked = select(table, Selection(**case.answers)), True
    order = np.argsort(data.x)
    assert list(data.axis.shown(data.x[order])) == list(case.times), case.story
    assert list(data.y[order]) == list(case.values), case.story
    following = data.axis.shown(Calendar.of(data.x, data.axis).following(AHEAD))
    assert list(following) == list(case.following), case.story
    return asked


@pytest.mark.parametrize("first", range(0, 90, 30))
def test_any_layout_and_calendar_gives_the_clean_series_and_its_next_dates(first):
    asked = [check(random_case(seed)) for seed in range(first, first + 30)]
    assert sum(asked) <= 2
