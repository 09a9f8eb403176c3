import io
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench import InputError
from workbench.reading.columns import Selection, select
from workbench.reading.reading import read_table
from workbench.reading.regression import read_numbers

DATES = pd.date_range("1998-01-05", periods=120, freq="7D")
VALUES = np.random.default_rng(0).normal(0, 900, 120).round(2)
FRAME = pd.DataFrame({"date": DATES, "température": VALUES})
CLEAN = FRAME.to_csv(index=False)
BODY = CLEAN.partition("\n")[2]


def read(content, **options):
    selection = Selection(**options)
    table = read_table(
        content.encode() if isinstance(content, str) else content, decimal=selection.decimal
    )
    return select(table, selection)[0]


def days(dates):
    return ((dates - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()


def rows(form, dates=DATES):
    return "\n".join(
        form.format(d=date, v=value) for date, value in zip(dates, VALUES, strict=True)
    )


def workbook():
    buffer = io.BytesIO()
    FRAME.to_excel(buffer, index=False, startrow=2, startcol=1)
    return buffer.getvalue()


FORMS = {
    **{code: CLEAN.encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
    **{repr(end): CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",\n")},
    **{repr(mark): CLEAN.replace(",", mark) for mark in (";", "\t", "   ", " | ", ", ")},
    **{
        f"decimal comma {mark!r}": FRAME.to_csv(index=False, sep=mark, decimal=",")
        for mark in ";\t ,"
    },
    "title": "My data, 2024\nExported,2024-01-05\nStation,12\n\n" + CLEAN + "Total,5\n",
    "comments": "# made by, a tool\n# date y\n" + BODY.replace(",", " ") + "# end",
    "units": "date,y\n(day),(°C)\n" + BODY,
    "no header": BODY,
    "index": FRAME.to_csv(),
    "reversed": FRAME.iloc[:, ::-1].to_csv(index=False),
    "thousands": rows('{d:%Y-%m-%d},"{v:,.2f}"'),
    "currency": rows("{d:%Y-%m-%d};{v:_.2f} €").replace(".", ",").replace("_", "."),
    "minus sign": rows("{d:%Y/%m/%d},{v}").replace("-", "−"),
    "parts": "year,month,day,v\n" + rows("{d.year},{d.month},{d.day},{v}"),
    "date and time": rows("{d:%d.%m.%Y} 00:00 {v}"),
    "zone": rows("{d:%Y-%m-%d}T00:00:00+02:00,{v}"),
    "twelve-hour": rows("{d:%m/%d/%Y} 12:00 AM,{v}"),
    **{
        f: rows(f'"{{d:{f}}}",{{v}}')
        for f in ("%d/%m/%Y", "%m/%d/%y", "%d-%b-%y", "%B %d, %Y", "%Y%m%d", "%y%m%d", "%G-W%V")
    },
    "xlsx": workbook(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_reads_the_same_however_it_was_saved(form):
    data = read(FORMS[form])
    assert data.axis.is_dates
    np.testing.assert_array_equal(data.x, days(DATES))
    np.testing.assert_array_equal(data.y, VALUES)


@pytest.mark.parametrize(
    "form",
    [
        "{d:%Y-%m},{v}",
        "{d:%Y %b},{v}",
        "{d:%Y %b} {v}",
        "{d:%b-%y},{v}",
        "{d:%Y%m},{v}",
        "{d:%YM%m},{v}",
        "{d:%d/%m/%Y},{v}",
        "{d:%m/%d/%Y},{v}",
    ],
)
def test_months(form):
    months = pd.date_range("1995-01-01", periods=120, freq="MS")
    data = read(rows(form, months))
    np.testing.assert_array_equal([data.x, data.y], [days(months), VALUES])


@pytest.mark.parametrize(
    "form", ["{d.year}-Q{d.quarter},{v}", "Q{d.quarter} {d.year},{v}", "{d.year} Q{d.quarter};{v}"]
)
def test_quarters(form):
    quarters = pd.date_range("1982-01-01", periods=120, freq="QS")
    np.testing.assert_array_equal(read(rows(form, quarters)).x, days(quarters))


@pytest.mark.parametrize("text", [rows("{v}"), "level\n" + rows("{v}").replace(".", ",")])
def test_a_single_column_counts_rows(text):
    np.testing.assert_array_equal([read(text).x, read(text).y], [np.arange(120), VALUES])


@pytest.mark.parametrize(
    ("text", "flag", "settled", "first"),
    [
        (
            "".join(f"0{d}/04/2020,{d}\n" for d in range(1, 10)),
            "date_order=",
            {"date_order": "dmy"},
            (18353, 1),
        ),
        ("".join(f"{i}\t1,23{i}\n" for i in range(9)), "decimal=", {"decimal": "."}, (0, 1230)),
        (
            "".join(f"{year}" + ",1.5" * 12 + "\n" for year in range(1970, 1975)),
            "grid=True",
            {"grid": True},
            (0, 1.5),
        ),
        ("3,5\n4,25\n3,1\n" * 9, "decimal=", {"decimal": ","}, (0, 3.5)),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(text, flag, settled, first):
    with pytest.raises(InputError, match=flag):
        read(text)
    data = read(text, **settled)
    assert (data.x[0], data.y[0]) == first


@pytest.mark.parametrize("lost", [5, 6, 7])
def test_times_of_day_run_on_past_midnight_when_one_is_missing(lost):
    hours = np.arange(18, 38)
    clocks = ["" if row == lost else f"{hour % 24}:00" for row, hour in enumerate(hours)]
    data = read("time,y\n" + "".join(f"{t},{v}\n" for t, v in zip(clocks, VALUES, strict=False)))
    np.testing.assert_allclose(24 * data.x, np.delete(hours, lost))


def test_every_column_gets_a_name_of_its_own():
    table = read_table(("a,a (3),a\n" + "1,2,3\n" * 5).encode())
    assert table.names == ["a", "a (3)", "a (3) (3)"]


def test_dropped_rows_are_reported():
    cells = ["NA", "", "#N/A", "about 3", *map(str, range(300, 320))]
    (dropped,) = read("x,y\n" + "\n".join(f"{i},{cell}" for i, cell in enumerate(cells))).notes
    assert "Dropped 4 row(s)" in dropped
    assert "line 5" in dropped


def test_columns_are_chosen_and_rows_filtered():
    text = "T,mag,err,band\n" + "".join(f"{i},{i * i},0.5,{'gr'[i % 2]}\n" for i in range(30))
    data = read(text, where=("band=r",), error="3", x=("t",))
    assert (data.x[1], data.y[1], data.error[1]) == (3, 9, 0.5)
    for options, message in (
        ({}, "where="),
        ({"y": ("flux",)}, "T, mag"),
        ({"where": ("band=z",)}, "g, r"),
        ({"y": ("band",)}, "no numbers"),
    ):
        with pytest.raises(InputError, match=message):
            read(text, **options)


CELLS = st.sampled_from(
    [
        "1",
        "2.5",
        "1,234",
        "2020-01-02",
        "03/04/20",
        "1950",
        "Jan",
        "year",
        "month",
        "",
        '"',
        "#",
        "NA",
        "12:30",
        "1e999",
        "9" * 30,
        "99/99/9999",
        "²",
    ]
)
TABLES = st.builds(
    lambda separator, body, copies: "\n".join(
        separator.join(row) for row in body * copies
    ).encode(),
    st.sampled_from(",;\t "),
    st.lists(st.lists(CELLS, min_size=1, max_size=4), max_size=4),
    st.integers(1, 6),
)


@given(TABLES | st.binary(max_size=200))
def test_any_file_gives_finite_numbers_or_a_clear_error(content):
    with suppress(InputError):
        data = read(content)
        assert np.isfinite([data.x, data.y]).all()


@pytest.mark.parametrize(
    "text",
    ['a,y,note,\n"1,040",1,x,\n"1,055",2,,\n978.4,3,z,\n', "a;y\n1.040;1\n1.055;2\n978,4;3\n;4\n"],
)
def test_grouped_thousands_beside_decimals_in_one_column(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    x, y = read_numbers(tmp_path / "t.csv", "y")
    assert (x.tolist(), y.tolist()) == ([[1040], [1055], [978.4]], [1, 2, 3])
