"""Made-up series in the layouts of publishers, loggers and spreadsheets in other locales."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_table_layouts import (
    CLEAN,
    DAYS,
    HOURS,
    MINUTES,
    MONDAYS,
    MONTHS,
    QUARTERS,
    VALUES,
    N,
    assert_series,
    pasted,
    read,
    refusal,
    table,
    workbook,
)

from workbench.core.files import decode_text
from workbench.reading.calendars.calendar import Calendar

PUBLISHED = Path(__file__).parents[2] / "shared" / "files"
NAMES = {
    "de": "Januar Februar März April Mai Juni Juli August September Oktober November Dezember",
    "fr": "janv. févr. mars avr. mai juin juil. août sept. oct. nov. déc.",
    "es": "ene feb mar abr may jun jul ago sept oct nov dic",
    "it": "gen feb mar apr mag giu lug ago set ott nov dic",
    "pl": "sty lut mar kwi maj cze lip sie wrz paź lis gru",
    "ru": "янв фев мар апр май июн июл авг сен окт ноя дек",
}


def month(language, t):
    return NAMES[language].split()[t.month - 1]


def comma(v):
    return str(v).replace(".", ",")


DOWNLOADS = {
    "FRED": ("observation_date,UNRATE", "{t:%Y-%m-%d},{v}", MONTHS, "UNRATE"),
    "yfinance": (
        "Price,Close,High,Volume\nTicker,AB,AB,AB\nDate,,,",
        "{t:%Y-%m-%d},{v},{v}9,{i}700",
        DAYS,
        "Close",
    ),
    "Nasdaq": ("Date,Close/Last,Volume", "{t:%m/%d/%Y},${v},{i}33", DAYS, "Close/Last"),
    "Google Trends": (
        "Category: All\n\nMonth,tea: (World)",
        "{t:%Y-%m},{v}",
        MONTHS,
        "tea: (World)",
    ),
    "Bundesbank": (
        '"";RATE.X;RATE.X_FLAGS\n"";A rate;\nDezimalstellen;2;\nEinheit;Prozent;\nQuelle;Bank;',
        lambda t, v, i: f"{t:%Y-%m};{comma(v)};" + "Vorläufiger Wert" * (i > 90),
        MONTHS,
        "RATE.X",
    ),
    "notes under two names": (
        "date,flow\nunit,cubic metres\nsource,the council\nchecked by,nobody",
        "{t:%Y-%m-%d},{v}",
        DAYS,
        "flow",
    ),
    "details over two names": (
        "Station,Oslo\nOwner,the council\nTag,Regen",
        "{t:%Y-%m-%d},{v}",
        DAYS,
        "Regen",
    ),
    "USGS": (
        "# gauge\nagency_cd\tsite_no\tdatetime\t149_00060\t149_00060_cd\n5s\t15s\t20d\t14n\t10s",
        lambda t, v, i: f"USGS\t01646500\t{t:%Y-%m-%d}\t{v}\t{'AP'[i > 70]}",
        DAYS,
        "149_00060",
    ),
    "Destatis": (
        "Tabelle: 61\nIndex: Land, Monate;;;\n;;Index;Veränderung\n;;2020=100;in (%)",
        lambda t, v, i: f"{t.year};{month('de', t)};{comma(v)};+0,{i % 7}",
        MONTHS,
        "Index",
    ),
    "INSEE": (
        '"Libellé";"Indice des prix";"Codes"\n"idBank";"001759970";""\n"Période";"";""',
        '"{t:%Y}-T{t.quarter}";"{v}";"A"',
        QUARTERS,
        "Indice des prix",
    ),
    "Eurostat": (
        "DATAFLOW,LAST UPDATE,freq,geo,TIME_PERIOD,OBS_VALUE,OBS_FLAG",
        lambda t, v, i: (
            f"ESTAT:X(1.0),20/03/24 23:00:00,Q,BE,{t.year}-Q{t.quarter},{v}," + "p" * (i > 80)
        ),
        QUARTERS,
        "OBS_VALUE",
    ),
    "Statistics Canada": (
        '"REF_DATE","GEO","UOM_ID","VECTOR","COORDINATE","VALUE","STATUS","DECIMALS"',
        '"{t:%Y-%m}","Canada","17","v41690973","2.2","{v}","","1"',
        MONTHS,
        "VALUE",
    ),
    "EIA, with a thirteenth month": (
        "MSN,YYYYMM,Value,Description",
        lambda t, v, i: (
            f'AB,{t:%Y%m},{v},"Coal, total"' + f"\nAB,{t.year}13,600.5,Coal" * (t.month == 12)
        ),
        MONTHS,
        "Value",
    ),
    "NASA POWER": (
        "-BEGIN HEADER-\nDates (month/day/year): 12/01/2023 through 03/05/2024\n"
        "Location: Latitude  52.1   Longitude 4.3\n-END HEADER-\nYEAR,MO,DY,T2M",
        "{t.year},{t.month},{t.day},{v}",
        DAYS,
        "T2M",
    ),
    "Open-Meteo": (
        "latitude,longitude,elevation,utc_offset_seconds,timezone\n52.52,13.41,38.0,0,GMT\n\n"
        "time,temperature_2m (°C)",
        "{t:%Y-%m-%dT%H:%M},{v}",
        HOURS,
        "temperature_2m (°C)",
    ),
    "DWD": (
        "STATIONS_ID;MESS_DATUM;QN_9;TT_TU;RF_TU;eor",
        "       1048;{t:%Y%m%d%H};    3;{v:6};  8{i}.0;eor",
        HOURS,
        "TT_TU",
    ),
    "PVGIS": (
        "Latitude (decimal degrees):\t45.000\nSlope: 0 deg.\n\ntime,P,Int",
        "{t:%Y%m%d:%H%M},{v},0.0",
        MINUTES,
        "P",
    ),
    "GHCN": (
        '"STATION","NAME","DATE","TMAX","TMAX_ATTRIBUTES"',
        '"USW00094728","NY CITY, NY US","{t:%Y-%m-%d}","{v}",",,W,2400"',
        DAYS,
        "TMAX",
    ),
    "a comment with an open quote": (
        '# Cite as: Lee, "Rain\n# and more\ndate,rain',
        "{t:%Y-%m-%d},{v}",
        DAYS,
        "rain",
    ),
    "names with spaces, aligned on the left": (
        "place      date        level",
        lambda t, v, i: f"{'Rye' if i < 0 else 'St Ives':11}{t:%Y-%m-%d}  {v}",
        DAYS,
        None,
    ),
    "Markdown": ("| date | level |\n|---|---|", "| {t:%Y-%m-%d} | {v} |", DAYS, "level"),
    "year and week": ("yearweek,units", "{t:%G%V},{v}", MONDAYS, "units"),
    "year and week, unheaded": ("period,units", "{t:%G%V},{v}", MONDAYS, "units"),
    "year-week": ("period,units", "{t:%G-%V},{v}", MONDAYS, "units"),
    "year and quarter": ("period,gdp", "{t.year}{t.quarter},{v}", QUARTERS, "gdp"),
    "month.year": ("Monat;Umsatz", lambda t, v, i: f"{t:%m.%Y};{comma(v)}", MONTHS, "Umsatz"),
    "day and hour": ("LogDay,LogHour,Steps", "{t:%m/%d/%Y},{t.hour},{v}", HOURS, "Steps"),
    "day and clock": ("Opened,At,Steps", "{t:%d/%m/%Y},{t:%I:%M %p},{v}", HOURS, "Steps"),
    "Japanese": ("年月日,気温", "{t.year}年{t.month}月{t.day}日,{v}", DAYS, "気温"),
    "Czech": (
        "Datum;Cena",
        lambda t, v, i: f"{t.day}. {t.month}. {t.year};{comma(v)}",
        DAYS,
        "Cena",
    ),
    "long Spanish dates": (
        "Fecha;Ventas",
        lambda t, v, i: f"lunes, {t.day} de {month('es', t)} de {t.year};{comma(v)} €",
        DAYS,
        "Ventas",
    ),
    "kelvin": ("date,reading", "{t:%Y-%m-%d},{v} K", DAYS, "reading"),
    "kelvin, by its heading": ("date,Temp", "{t:%Y-%m-%d},{v}K", DAYS, "Temp"),
    "degrees": ("date,reading", "{t:%Y-%m-%d},{v}°C", DAYS, "reading"),
    "flags after values": (
        "date,rate",
        lambda t, v, i: f"{t:%Y-%m},{v}" + " p" * (i > 50) + " [x]" * (i == 7),
        MONTHS,
        "rate",
    ),
    "weekdays in another language": (
        "Datum;Tag;Umsatz",
        lambda t, v, i: f"{t:%d.%m.%Y};{'MDEOFAS'[t.day_of_week]}x;{comma(v)}",
        DAYS,
        "Umsatz",
    ),
    "serial numbers": ("time,level", lambda t, v, i: f"{45059 + (i - 1) / 24},{v}", HOURS, "level"),
    "the day's weather": (
        "date,sky,sales",
        lambda t, v, i: f"{t:%Y-%m-%d},{'sun' if v > 50 else 'rain'},{v}",
        DAYS,
        "sales",
    ),
}


@pytest.mark.parametrize("name", DOWNLOADS)
def test_a_download_gives_its_series_under_its_own_name(name):
    *layout, y_name = DOWNLOADS[name]
    data = read(table(*layout))
    assert_series(data, layout[2])
    assert y_name in (None, *data.y_names)


@pytest.mark.slow
@pytest.mark.skipif(not PUBLISHED.is_dir(), reason="needs the publishers' files in ../shared/files")
def test_publishers_files_give_their_rows_and_their_next_x():
    for entry in json.loads((PUBLISHED / "index.json").read_text()):
        content = (PUBLISHED / entry["file"]).read_bytes()
        if "must_name" in entry:
            assert pasted(refusal(content), "group")[0] in entry["must_name"]
            continue
        flag, _, value = "=".join(entry["args"]).removeprefix("--").partition("=")
        data = read(content, **{flag: value or True} if flag else {})
        assert len(data.x) == entry["rows_used"], entry["file"]
        if "next_x" in entry:
            (x,) = data.axis.labels(Calendar.of(data.x, data.axis, data.blank_x).following(1))
            if data.axis.is_dates:
                assert pd.Timestamp(x) == pd.Timestamp(entry["next_x"]), entry["file"]
            else:
                assert x == pytest.approx(float(entry["next_x"]), abs=1e-3), entry["file"]


def newest_first(heading, language, year="{t.year}"):
    text = table(heading, lambda t, v, i: f"{month(language, t)} {year.format(t=t)};{v}", MONTHS)
    header, *rows = text.split("\n")
    return "\n".join([header, *rows[::-1]])


@pytest.mark.parametrize("language", ["de", "fr", "es", "it"])
def test_month_names_in_other_languages(language):
    assert_series(read(newest_first("a;b", language)), MONTHS[::-1], VALUES[::-1])


@pytest.mark.parametrize("language", ["pl", "ru"])
@pytest.mark.parametrize("year", ["{t.year}", "{t:%y}"])
def test_dates_that_cannot_be_read_are_not_taken_for_rows_in_order(language, year):
    text = newest_first("a;b", language, year)
    np.testing.assert_array_equal(read(text, time=pasted(refusal(text), "time")).y, VALUES[::-1])


def test_days_with_no_year_are_not_taken_for_years():
    assert "cannot be read" in str(refusal(table("date,y", "{t:%b %d},{v}", DAYS)))


def test_times_of_day_that_run_backwards_past_midnight():
    header, *rows = table("time,y", "{t:%H:%M},{v}", MINUTES).split("\n")
    np.testing.assert_allclose(np.diff(read("\n".join([header, *rows[::-1]])).x), -1 / 144)


def test_a_week_that_does_not_exist_is_dropped_and_named():
    data = read(table("week,deaths", "{t:%GW%V},{v}", MONDAYS) + "\n2021W99,7")
    assert_series(data, MONDAYS)
    assert "2021W99" in data.notes[0]


def test_a_total_under_rows_with_no_time_is_left_out():
    text = table("label,sales", "Week {i},{v}", DAYS) + "\nTotal,4800"
    np.testing.assert_array_equal(read(text).y, VALUES)


def test_a_noiseless_correction_is_not_y():
    line = lambda t, v, i: f"{400 + i / 49},{1e-3 + i**1.01 * 1e-6:.6E},{9000 + i},{v}"  # noqa: E731
    assert read(table("", line, DAYS)).y_names == ["column 4"]


def test_a_grid_with_months_in_another_language():
    grid = pd.DataFrame(VALUES.reshape(-1, 12), range(1997, 2005), NAMES["fr"].split())
    assert_series(read(grid.rename_axis("Année").to_csv(sep=";", decimal=","), grid=True), MONTHS)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        *[("cp1252", own) for own in ("Temp °C", "µg/m³", "£", "€", "Größe", "Météo", "Ann’s")],
        *[(code, own) for code in ("utf-8", "utf-16") for own in "é東€"],
        ("utf-8", "\x1b[31m埠蝴搏摧 👩‍🔧\x1b[0m"),
    ],
)
@pytest.mark.parametrize("n_rows", [1, 14, 3000])
def test_short_texts_in_each_encoding(encoding, words, n_rows):
    for text in (f"t,{words}\n" + "12,3.5\n" * n_rows, "t,a,y\n" + f"12,{words},3.5\n" * n_rows):
        assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["cp1251", "gb18030", "cp949", "cp932"])
def test_numbers_are_read_whatever_the_encoding_of_the_words(encoding):
    assert_series(
        read(table("Дата,Город,Цена", "{t:%Y-%m-%d},Москва,{v}", DAYS).encode(encoding)), DAYS
    )


def test_typed_numbers_are_never_in_doubt():
    values = 1 + np.arange(N) * 7 % 997 / 1000 + 0.001
    frame = CLEAN.assign(level=values)
    sheet = workbook(("Data", [list(frame), *frame.to_numpy(), (None, "n/a")]))
    for content in (frame.to_parquet(), sheet):
        np.testing.assert_allclose(read(content, decimal=",").y, values, rtol=1e-15)


def test_parquet_keeps_long_identifiers_beside_nulls_and_its_categories():
    ids = pd.array([2**60 + 1] * N + [2**60 + 2] * (N - 1) + [None], "Int64")
    frame = pd.concat([CLEAN, CLEAN]).assign(id=ids, kind=pd.Categorical(["a"] * 2 * N))
    buffer = io.BytesIO()
    frame.to_parquet(buffer, row_group_size=50)
    assert_series(read(buffer.getvalue(), where=[f"id={2**60 + 1}", "kind=a"]), DAYS)
