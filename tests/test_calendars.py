import numpy as np
import pandas as pd
import pytest
from pandas import offsets
from pandas.tseries.holiday import USFederalHolidayCalendar

from workbench import InputError
from workbench.reading.calendars.axis import Axis, axis_of
from workbench.reading.calendars.calendar import Calendar
from workbench.reading.columns import Selection, select
from workbench.reading.reading import read_table


def calendar_of(times):
    x, axis = axis_of(times)
    return Calendar.of(x, axis), np.unique(x)


def following(times, count):
    calendar, _ = calendar_of(times)
    return list(calendar.axis.labels(calendar.following(count)))


def gaps(times):
    calendar, x = calendar_of(times)
    return list(calendar.axis.labels(calendar.gaps(x)))


def every(frequency, count, start="2021-01-04"):
    return pd.date_range(start, periods=count, freq=frequency)


HOURS, DAYS = every("h", 2000), every("D", 1600)
SHORT_SATURDAYS = HOURS[
    (HOURS.day_of_week < 6)
    & (HOURS.hour >= 9)
    & (HOURS.hour < np.where(HOURS.day_of_week < 5, 18, 13))
]
MONTHS = every("MS", 150)
CALENDARS = {
    "weekdays": every("B", 200),
    "last business day": every("BME", 60),
    "first business day of a quarter": every("BQS", 60),
    "the 30th": pd.DatetimeIndex([m + pd.DateOffset(day=30) for m in MONTHS]),
    "market hours": every("30min", 3000)[
        every("30min", 3000).indexer_between_time("09:30", "15:30")
    ],
    "short Saturdays": SHORT_SATURDAYS,
    "three readings a day": HOURS[HOURS.hour.isin([7, 14, 21])],
    "nights": HOURS[(HOURS.hour >= 22) | (HOURS.hour < 5)],
    "closed at Christmas": DAYS[(DAYS.month != 12) | (DAYS.day != 25)][:1460],
    "summers, daily": DAYS[DAYS.month.isin([6, 7, 8])][:290],
    "summers, monthly": MONTHS[MONTHS.month.isin([5, 6, 7, 8, 9])],
    "ten-day periods": DAYS[DAYS.day.isin([1, 11, 21])],
    "16 days, from each new year": DAYS[DAYS.day_of_year % 16 == 1],
    "30 days": every("30D", 60),
    "7 minutes": every("7min", 900),
    "tenths of a second": every("100ms", 100),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_a_calendar_continues_as_it_is_and_knows_its_gaps(name):
    past, future = CALENDARS[name][:-20], CALENDARS[name][-20:]
    assert following(past, 20) == list(future)
    assert gaps(past) == []
    assert gaps(past.delete([17, 30])) == list(past[[17, 30]])


def test_holidays_and_strays_do_not_change_the_calendar():
    holidays = USFederalHolidayCalendar()
    trading = every(offsets.CustomBusinessDay(calendar=holidays), 400)
    with_saturday = trading.union(pd.DatetimeIndex(["2022-07-09"]))
    assert following(with_saturday, 6) == list(pd.bdate_range(trading[-1], periods=7)[1:])
    firsts = every(offsets.CustomBusinessMonthBegin(calendar=holidays), 36)
    assert (gaps(firsts), following(firsts, 2)) == ([], list(every("BMS", 2, "2024-01-01")))


@pytest.mark.parametrize("frequency", ["D", "h", "MS"])
def test_rows_missing_at_random_close_nothing(frequency):
    rng, closed = np.random.default_rng(0), 0
    for _ in range(40):
        times = every(frequency, int(rng.integers(40, 900)))
        kept = rng.random(len(times)) < rng.uniform(0.5, 0.95)
        kept[[0, -1]] = True
        closed += gaps(times[kept]) != list(times[~kept])
    assert closed <= 1


@pytest.mark.parametrize(
    ("times", "periods"),
    [
        (HOURS, (24, 168, 8766)),
        (DAYS, (7, 365.25)),
        (every("W", 99), (52.18,)),
        (every("BME", 99), (12,)),
        (every("QS", 99), (4,)),
        (every("YS", 99), ()),
        (every("B", 99), (5, 260.89)),
        (every("15min", 999), (4, 96, 672, 35064)),
        (SHORT_SATURDAYS, (9, 49, 2556.75)),
        (CALENDARS["summers, monthly"], (5,)),
        (np.arange(99), ()),
    ],
)
def test_likely_periods_in_samples(times, periods):
    assert calendar_of(times)[0].periods == periods


@pytest.mark.parametrize(("per_year", "decimals"), [(12, 2), (12, 3), (4, 1), (24, 3)])
def test_rounded_decimal_years_step_by_a_whole_fraction(per_year, decimals):
    exact = 2005 + (np.arange(204) + 0.5) / per_year
    calendar = Calendar.of(exact[:180].round(decimals), Axis(unit="years"))
    np.testing.assert_allclose(calendar.following(24), exact[180:], atol=0.1 * 10.0**-decimals)
    assert calendar.periods == (per_year,)


def test_plain_numbers_stay_tidy():
    calendar = Calendar.of((np.arange(50) * 0.1).round(1), Axis())
    assert calendar.following(3).tolist() == [5.0, 5.1, 5.2]


def test_dates_at_uneven_distances_stay_whole_days():
    times = DAYS[np.sort(np.random.default_rng(0).choice(1600, 40, replace=False))]
    assert all(pd.Timestamp(t) == pd.Timestamp(t).normalize() for t in following(times, 5))


def from_text(times):
    text = "time,y\n" + "".join(f"{t.isoformat()},{i % 5}\n" for i, t in enumerate(times))
    (data,) = select(read_table(text.encode()), Selection())
    return data, Calendar.of(data.x, data.axis)


@pytest.mark.parametrize("start", ["2024-03-25", "2024-10-21"])
def test_local_time_stays_local_across_a_clock_change(start):
    times = pd.date_range(start, periods=300, freq="h", tz="Europe/Berlin")
    data, calendar = from_text(times[:-3].delete(5))
    np.testing.assert_allclose(data.x * 24 % 24, times[:-3].delete(5).hour, atol=1e-6)
    missing = np.append(calendar.gaps(np.unique(data.x)), calendar.following(3))
    assert list(map(str, data.axis.labels(missing))) == list(map(str, times[[5, -3, -2, -1]]))
    np.testing.assert_allclose(data.axis.numbers(times[:-3].delete(5).tz_convert("UTC")), data.x)


def test_a_named_zone_knows_its_next_change():
    times = pd.date_range("2024-03-05", periods=150, freq="h", tz="America/New_York")
    assert list(map(str, following(times[:100], 50))) == list(map(str, times[100:]))


def test_rows_that_keep_to_utc_or_mix_zones_stay_evenly_spaced():
    times = pd.date_range("2024-03-01", periods=200, freq="6h", tz="UTC")
    mixed = [t.tz_convert("Asia/Tokyo" if t.day % 2 else "America/Lima") for t in times]
    for written in (times.tz_convert("Europe/Berlin"), mixed):
        data, calendar = from_text(written[:-1])
        np.testing.assert_allclose(np.diff(data.x), 0.25)
        assert data.axis.labels(calendar.following(1))[0] == times[-1]


def test_blank_last_rows_count_unless_far_beyond():
    calendar = Calendar.of(np.arange(20.0), Axis(), np.array([20, 21, 9999, np.nan]))
    assert (calendar.following(1), calendar.gaps(np.arange(20.0)).tolist()) == ([22], [20, 21])


@pytest.mark.parametrize("minute", [0, 10, 50])
def test_blank_rows_between_the_points_do_not_move_the_next_one(minute):
    times = every("10min", 720)
    x, axis = axis_of(times)
    calendar = Calendar.of(x[times.minute == minute], axis, x[times.minute != minute])
    expected = times[-1].ceil("h") + pd.Timedelta(minutes=minute)
    assert axis.shown(calendar.following(1))[0] == expected


def test_monthly_decimal_years_with_rows_out_of_step_go_on_by_twelfths():
    years = 2005 + (np.arange(180) + 0.5) / 12
    years[10::11] += 0.03
    assert Calendar.of(years.round(2), Axis()).step == 1 / 12


def test_too_many_steps_are_refused():
    for times, count in ((HOURS, 10**7), (MONTHS, 10**6)):
        with pytest.raises(InputError, match=r"limit|9999"):
            following(times, count)
