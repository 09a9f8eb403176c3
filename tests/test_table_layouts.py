"""Tables as their publishers lay them out."""

import bz2
import gzip
import io
import lzma
import re
import shlex
import tracemalloc
import zipfile
from datetime import timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.styles import Font
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from workbench import InputError
from workbench.cli.console import as_flag
from workbench.core.errors import worded
from workbench.reading.columns import Selection, select
from workbench.reading.reading import read_table

N = 96
VALUES = np.random.default_rng(0).normal(50, 9, N).round(1)
MONTHS = pd.date_range("1997-01-01", periods=N, freq="MS")
DAYS = pd.date_range("2023-12-01", periods=N)
HOURS = pd.date_range("2023-05-13", periods=N, freq="h")
MINUTES = pd.date_range("2023-05-13 20:00", periods=N, freq="10min")
QUARTERS = pd.date_range("1980-01-01", periods=N, freq="QS")
MONDAYS = pd.date_range("2019-06-03", periods=N, freq="7D")
CLEAN = pd.DataFrame({"date": DAYS, "level": VALUES})


def read_all(content, **options):
    selection = Selection(**options)
    content = content.encode() if isinstance(content, str) else content
    return select(read_table(content, selection.sheet, selection.decimal), selection)


def read(content, **options):
    return read_all(content, **options)[0]


def table(header, line, times):
    """`line` is a format, or a function, of the time t, the value v and the row's number i."""
    write = line if callable(line) else lambda t, v, i: line.format(t=t, v=v, i=i)
    body = [write(t, v, i) for i, (t, v) in enumerate(zip(times, VALUES, strict=True), 1)]
    return "\n".join([header, *body])


def assert_series(data, times, values=VALUES):
    assert list(data.axis.shown(data.x)) == list(times)
    np.testing.assert_array_equal(data.y, values)


def refusal(content, **options):
    with pytest.raises(InputError) as caught:
        read(content, **options)
    return caught.value


def pasted(message, flag):
    """The values that a message's hints give `flag`, as a shell would read them."""
    word = r"""(?:'[^']*'|"[^"]*"|[^\s'"])+"""
    return [
        shlex.split(value)[0]
        for value in re.findall(f"--{flag} ({word})", worded(message, as_flag))
    ]


def decimal_year(t):
    return f"{t.year + (t.day_of_year - 0.5) / 365.25:.4f}"


SEASON_NAMES = {1: "Winter", 4: "Spring", 7: "Summer", 10: "Fall"}
LAYOUTS = {
    "decimal date": (
        "# notes\nyear,month,decimal date,average,ndays,unc",
        lambda t, v, i: f"{t.year},{t.month},{decimal_year(t)},{v},{i % 29},-0.99",
        MONTHS,
    ),
    "bare decimal date": (
        "# one line of prose",
        lambda t, v, i: f"{t.year};{t:%m};{t:%d};{decimal_year(t)}; {v}; -1.0;   -1;1",
        DAYS,
    ),
    "bare hours": ("", "{t.year} {t.month} {t.day} {t.hour} {v}", HOURS),
    "bare day of year": ("", "{t.year} {t.day_of_year} {v}", DAYS),
    "commented names and units": (
        "#YY  MM DD hh mm WSPD\n#yr  mo dy hr mn m/s",
        "{t:%Y %m %d %H %M} {v}",
        MINUTES,
    ),
    "station, packed date, hour": (
        "# HH : hour\n#\n# STN,YYYYMMDD,   HH,    T\n#",
        "  260,{t:%Y%m%d},{t.hour:5},{v:5}",
        HOURS,
    ),
    "hour ending": (
        "Date,Hour Ending,Load",
        lambda t, v, i: f"{t - pd.Timedelta('1h'):%m/%d/%Y},{t.hour or 24}:00,{v}",
        HOURS,
    ),
    "packed clock": ("date,time,v", "{t:%Y-%m-%d},{t:%H%M},{v}", MINUTES),
    "one heading over date and time": ("time level", "{t:%Y-%m-%d %H:%M} {v}", HOURS),
    "logger": (
        '"TOA5","site","CR1000","1"\n"TIMESTAMP","RECORD","AirT"\n"TS","RN","Deg C"\n"","","Avg"',
        '"{t}",{i},{v}',
        MINUTES,
    ),
    "counter headed #": ("#,Time,Ch: 1 Temperature", "{i},{t},{v}", HOURS),
    "counter headed # in spaces": ("# date level", "{i} {t:%Y-%m-%d} {v}", DAYS),
    "row names": ('"date","level"', '"{i}","{t:%Y-%m-%d}",{v}', DAYS),
    "month codes": ("Series ID,Year,Period,Value", "CU0,{t.year},M{t:%m},{v}", MONTHS),
    "year written once": (
        "Year,Month,Sales",
        lambda t, v, i: f"{t.year if t.month == 1 else ''},{t:%b},{v}",
        MONTHS,
    ),
    "quarter numbers": ("year,quarter,gdp", "{t.year},{t.quarter},{v}", QUARTERS),
    "quarter names": ("Year,When,gdp", "{t.year},Q{t.quarter},{v}", QUARTERS),
    "seasons from spring": (
        "Year,Season,rain",
        lambda t, v, i: f"{t.year - (t.month == 1)},{SEASON_NAMES[t.month]},{v}",
        QUARTERS,
    ),
    "weeks": ("REGION,YEAR,WEEK,% ILI", "X,{t:%G},{t:%V},{v}", MONDAYS),
    "constant dates first": ("realtime_start,date,value", "2024-06-01,{t:%Y-%m-%d},{v}", DAYS),
    "dates twice": ("start,end,kwh", lambda t, v, i: f"{t},{t + pd.Timedelta('1h')},{v}", HOURS),
    "station details": (
        "STATION,LATITUDE,LONGITUDE,ELEVATION,DATE,TMAX",
        "72503014732,40.78,-73.88,3.4,{t:%Y-%m-%d},{v}",
        DAYS,
    ),
    "calendar fields": (
        "instant,dteday,yr,mnth,weekday,cnt",
        "{i},{t:%Y-%m-%d},{t.year},{t.month},{t.day_of_week},{v}",
        DAYS,
    ),
    "a duration as y": ("date,response time", "{t:%Y-%m-%d},{v}", DAYS),
    "unix milliseconds": ("ts,open", lambda t, v, i: f"{t.value // 10**6},{v}", HOURS),
    "hours without minutes": ("period,value", "{t:%Y-%m-%dT%H},{v}", HOURS),
    "dotted months": ("Date,P", lambda t, v, i: f"{t.year + t.month / 100:.6g},{v}", MONTHS),
    "year ranges": (
        "Season,goals",
        lambda t, v, i: f"{t.year}-{(t.year + 1) % 100:02},{v}",
        pd.date_range("1920", periods=N, freq="YS"),
    ),
    "year first": ("Time,v", "{t:%y-%m-%d %H:%M},{v}", HOURS),
    "footnote marks": (
        "   yyyy  mm   tmax    sun\n              degC  hours",
        lambda t, v, i: f"   {t.year} {t.month:3} {v:6}{'*' * (i % 9 == 0):1}    ---",
        MONTHS,
    ),
    "long remarks": (
        "yyyy mm tmax",
        lambda t, v, i: f"{t.year} {t.month} {v}" + " new site from here on" * (i > 60),
        MONTHS,
    ),
    "remarks after commas": (
        "date,level",
        lambda t, v, i: f"{t:%Y-%m-%d},{v}" + ",estimated" * (i % 2),
        DAYS,
    ),
    "blank fixed-width cells": (
        "year  mm   flag   level",
        lambda t, v, i: f"{t.year} {t.month:3} {'' if i % 7 == 0 else 1:>6} {v:7}",
        MONTHS,
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_time_and_y_are_found_as_a_person_would(name):
    assert_series(read(table(*LAYOUTS[name])), LAYOUTS[name][2])


@pytest.mark.parametrize(
    ("layout", "y"),
    [("logger", "AirT"), ("counter headed #", "Ch: 1 Temperature"), ("long remarks", "tmax")],
)
def test_the_header_is_kept(layout, y):
    assert read(table(*LAYOUTS[layout])).y_names == [y]


def test_identifiers_and_other_spellings_of_time_are_never_y():
    line = lambda t, v, i: f"77,{900 + i * i},{2458300.7 + i**1.1},{58300.2 + i**1.1}"  # noqa: E731
    with_mag = lambda t, v, i: f"{line(t, v, i)},{v},0.{i}"  # noqa: E731
    data = read(table("oid,expid,hjd,mjd,mag,magerr", with_mag, DAYS))
    assert (data.x_names, data.y_names, data.notes) == (["hjd"], ["mag"], [])
    with pytest.raises(InputError, match="y is missing"):
        read(table("oid,expid,hjd,mjd", line, DAYS))


def test_other_candidates_for_y_are_named():
    text = table("date,rain,it's warm,flag", "{t:%Y-%m-%d},{v}7,{v},0", DAYS)
    (note,) = read(text).notes
    assert_series(read(text, y=pasted(note, "y")), DAYS)


def test_time_is_joined_by_hand_where_the_headings_say_nothing():
    text = table("Maand,Jaar,Waarde", "{t.month},{t.year},{v}", MONTHS)
    assert_series(read(text, time=("Maand", "Jaar")), MONTHS)
    text = table("date,slot,load", "{t:%Y-%m-%d},{t.hour},{v}", HOURS)
    assert_series(read(text, time=pasted(refusal(text), "time")), HOURS)
    with pytest.raises(InputError, match="do not make a time"):
        read(text, time=("slot", "load"))


@pytest.mark.parametrize(
    ("heading", "labels"),
    [("Entity", [f"Côte d'Or {k}" for k in range(40)]), ("store", [3, 17]), ("a=b", ["-x", "y=1"])],
)
def test_a_column_that_tells_rows_apart_is_named_with_hints_that_work(heading, labels):
    parts = [CLEAN.assign(level=VALUES + k, **{heading: name}) for k, name in enumerate(labels)]
    text = pd.concat(parts).sort_values("date", kind="stable").to_csv(index=False)
    note = refusal(text)
    assert_series(read(text, where=pasted(note, "where")), DAYS)
    assert [d.group for d in read_all(text, group=pasted(note, "group"))] == list(map(str, labels))
    assert not any("share" in note for note in read(text, aggregate="sum").notes)


@pytest.mark.parametrize("order", [["Year", "store"], ["store", "Year"]])
def test_in_a_table_of_several_series_neither_their_number_nor_a_rising_value_is_misused(order):
    grid = pd.MultiIndex.from_product([range(1990, 2020), range(3, 90, 3)], names=["Year", "store"])
    frame = grid.to_frame(index=False).sort_values(order)
    frame["years at school"] = frame["store"] / 7 + np.sqrt(frame["Year"] - 1989).round(3)
    text = frame.to_csv(index=False) + "Total,,99\n"
    assert pasted(refusal(text), "group") == ["store"]
    data = read(text, where="store=3")
    assert (data.x_names, data.y_names) == (["Year"], ["years at school"])


def test_series_told_apart_by_two_columns():
    text = pd.concat([CLEAN.assign(land=a, sex=b) for a in "ABC" for b in "fm"]).to_csv(index=False)
    note = refusal(text)
    assert len(read_all(text, group=pasted(note, "group"))) == 6
    assert "'sex'" in str(refusal(text, where="land=A"))


@pytest.mark.parametrize("heading", ["{}", "{0} [YR{0}]", "X{}", "1/1/{}"])
def test_years_along_the_header(heading):
    years = np.arange(1960, 1960 + N)
    header = ",".join(["Country,Code", *(heading.format(year) for year in years), ""])
    lines = [f"Land {k},{k}," + ",".join(map(str, VALUES + k)) + "," for k in range(3)]
    text = "\n".join(['"Source","Indicators"', "", header, *lines])
    assert "sideways" in str(refusal(text))
    alone = read(f"{header}\n{lines[0]}")
    for data in (read(text, where=pasted(refusal(text), "where")), alone):
        np.testing.assert_array_equal(data.y, VALUES)
        assert str(data.axis.shown(data.x)[-1]).startswith("2055")


def test_months_down_and_years_across():
    grid = pd.DataFrame(VALUES.reshape(-1, 12).T, MONTHS[:12].strftime("%b"), range(1997, 2005))
    data = read(grid.rename_axis("Month").to_csv())
    np.testing.assert_array_equal(data.y[np.argsort(data.x)], VALUES)


@pytest.mark.parametrize("is_aligned", [True, False])
def test_a_grid_whose_last_months_are_asterisks(is_aligned):
    header = "Year" + "".join(f"{t:  %b}" for t in MONTHS[:12]) + "   J-D  DJF  Year"
    cell = "{:5.0f}" if is_aligned else " {:.0f}"
    whole = (VALUES * VALUES / 30).round()
    lines = []
    for year, months in enumerate(whole.reshape(-1, 12), 1997):
        body = "".join(map(cell.format, months[: 7 if year == 2004 else 12]))
        lines.append(
            f"{year}{body}{'*' * 25 + '  ****' if year == 2004 else '    40'}   57  {year}"
        )
    text = "\n".join([header, *lines[:4], "", header, *lines[4:], "", "Divide by 100"])
    assert_series(read(text, grid=True), MONTHS[:-5], whole[:-5])


def test_two_digit_years_that_step_evenly_either_way_are_asked_about():
    text = "".join(f"23/05/{day},{day**2 % 7}.5\n" for day in range(10, 29))
    with pytest.raises(InputError, match="day first or year first"):
        read(text)
    assert str(read(text, date_order="ymd").axis.shown(read(text, date_order="ymd").x)[0]) < "2024"


def test_letters_for_thousands_and_millions():
    cells = ["950", "1.23K", "$2.5M", "-1.1B", "12k", "(3.2K)"]
    data = read("t,volume\n" + "\n".join(f"{t},{cell}" for t, cell in enumerate(cells)))
    assert data.y.tolist() == [950, 1230, 2.5e6, -1.1e9, 12e3, -3200]


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("data/a.csv", content)
    return buffer.getvalue()


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, zipped])
def test_compressed_files(pack, monkeypatch):
    content = pack(CLEAN.to_csv(index=False).encode())
    assert_series(read(content), DAYS)
    with pytest.raises(InputError, match="damaged"):
        read(content[:-40])
    monkeypatch.setattr("workbench.reading.limits.MAX_BYTES", 1000)
    with pytest.raises(InputError, match="limit"):
        read(content)


def test_parquet_keeps_its_types():
    local = HOURS.tz_localize("Asia/Tokyo")
    frame = pd.DataFrame({"ok": VALUES > 50, "level": (VALUES / 100).astype("float32")}, local)
    data = read(frame.to_parquet(), decimal=",")
    np.testing.assert_allclose(data.y, VALUES / 100, rtol=1e-6)
    assert list(data.axis.labels(data.x)) == list(local)
    with pytest.raises(InputError, match="Parquet"):
        read(frame.to_parquet()[:-9])


@pytest.mark.parametrize(
    ("text", "name"), [("<!DOCTYPE html>", "web page"), ('[{"t": 1}]', "JSON")]
)
def test_other_formats_are_named(text, name):
    with pytest.raises(InputError, match=name):
        read(text)


def workbook(*sheets, change=lambda book: None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets:
        page = book.create_sheet(title)
        for row in rows:
            page.append(list(row))
    change(book)
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


SERIES = [("date", "level"), *zip(DAYS, VALUES, strict=True)]


def test_the_first_visible_sheet_with_a_series_is_read():
    glossary = [("No", "Term", "Meaning"), *((n, f"term {n}", "a word") for n in range(300))]
    stations = [("Name", "Height"), *((f"s{n}", v) for n, v in enumerate(VALUES))]
    longer = [*SERIES[:1], *zip(pd.date_range("2000", periods=200), range(200), strict=True)]
    sheets = [("Old", longer), ("Cover", [["Report"]]), ("Terms", glossary), ("Sites", stations)]
    content = workbook(
        *sheets,
        ("Data", SERIES),
        ("More", longer),
        change=lambda book: setattr(book["Old"], "sheet_state", "hidden"),
    )
    assert_series(read(content), DAYS)
    assert len(read(content, sheet=pasted(read(content).notes[0], "sheet")[0], y="level").x) == 200


def test_numbers_typed_as_text_in_a_workbook():
    rows = [SERIES[0], *((day, f"1\u00a00{value}") for day, value in SERIES[1:])]
    np.testing.assert_allclose(read(workbook(("Data", rows))).y, 1000 + VALUES)


def test_durations_in_a_workbook():
    elapsed = [timedelta(minutes=45 * n) for n in range(N)]

    def as_clock(book):
        for (cell,) in book.active.iter_rows(min_row=2, max_col=1):
            cell.number_format = "h:mm:ss"

    sheet = ("Run", [("elapsed", "level"), *zip(elapsed, VALUES, strict=True)])
    for content in (workbook(sheet), workbook(sheet, change=as_clock)):
        data = read(content)
        np.testing.assert_allclose(data.x, np.arange(N) / 32, atol=1e-9)
        assert (data.axis.unit, data.axis.is_dates) == ("days", False)
    slept = [("date", "asleep"), *((d, timedelta(hours=v / 8)) for d, v in SERIES[1:])]
    np.testing.assert_allclose(read(workbook(("Sleep", slept))).y, VALUES / 8)


def test_merged_cells_label_each_of_their_rows():
    rows = [("Sales by shop",), ("shop", "year", "month", "sales")]
    rows += [("A", t.year, f"{t:%B}", v) for t, v in zip(MONTHS, VALUES, strict=True)]

    def merge(book):
        book.active.merge_cells("A1:D1")
        book.active.merge_cells(f"A3:A{N + 2}")
        for top in range(3, N + 3, 12):
            book.active.merge_cells(f"B{top}:B{top + 11}")

    assert_series(read(workbook(("Sales", rows), change=merge), where="shop=A"), MONTHS)


def test_serial_numbers_in_a_1904_workbook():
    rows = [("Day", "level"), *zip((DAYS - pd.Timestamp("1904-01-01")).days, VALUES, strict=True)]
    content = workbook(("Mac", rows), change=lambda book: setattr(book, "epoch", CALENDAR_MAC_1904))
    assert_series(read(content), DAYS)


def test_formulas_without_saved_values_are_reported():
    rows = [("date", "level"), *((day, "=1+RAND()") for day in DAYS)]
    with pytest.raises(InputError, match=r"96 formula.*B2.*no saved value"):
        read(workbook(("Data", rows)))
    partly = read(workbook(("Data", [*SERIES[:-1], (DAYS[-1], "=B2")])))
    assert "no saved value" in partly.notes[0]


def test_styled_empty_cells_far_to_the_right_cost_no_memory():
    def style(book):
        for row in range(1, N + 2):
            book.active.cell(row, 16_384).font = Font(bold=True)

    content = workbook(("Data", SERIES), change=style)
    read(content)
    tracemalloc.start()
    data = read(content)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_series(data, DAYS)
    assert peak < 16_384 * N  # an eighth of a pointer for each cell
