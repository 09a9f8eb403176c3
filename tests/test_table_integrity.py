"""Reading never merges, drops or renames what the user has, and it keeps to its limits."""

import gzip
import io

import numpy as np
import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet
from test_table_layouts import (
    CLEAN,
    DAYS,
    MONTHS,
    VALUES,
    N,
    assert_series,
    pasted,
    read,
    read_all,
    refusal,
    table,
    workbook,
)

from workbench import InputError
from workbench.reading import limits
from workbench.reading.files import Upload, sheets_of, table_of
from workbench.series.inputs import as_dataset

RNG = np.random.default_rng(0)
NIGHTS = np.sort(RNG.uniform(0, 300, N))
BANDS = RNG.choice(["g", "r"], N)


def from_arrays(x, y, **choices):
    return as_dataset(x, y, None, None, choices)


def shops(names, column="shop"):
    parts = [CLEAN.assign(level=VALUES + 900 * k, **{column: name}) for k, name in enumerate(names)]
    return pd.concat(parts)[[column, "date", "level"]]


@pytest.mark.parametrize(
    "names",
    [
        ["#2 High St", "Rye"],
        ["Rye", "% margin", "!new", "// x"],
        ["#1", "#2"],
        ["10²", "102"],
        ["HQ", "1", "#2", "3", "4"],
        ["007", "7", "7.0"],
        ["NA", "None", "-", "Total"],
        ["North\nWing", "South, the\nold one"],
        ["東京", "ＡＢ", "AB", "ab"],
    ],
)
@pytest.mark.parametrize("quoting", [0, 1])
def test_every_group_keeps_its_name_and_its_rows(names, quoting):
    text = shops(names).to_csv(index=False, quoting=quoting)
    groups = read_all(text, group=pasted(refusal(text), "group"))
    assert [data.group for data in groups] == names
    for k, data in enumerate(groups):
        np.testing.assert_allclose(data.y, VALUES + 900 * k)
    np.testing.assert_array_equal(read(text, where=groups[1].where).y, groups[1].y)


def test_groups_whose_joined_names_are_alike_stay_apart():
    frame = pd.concat([CLEAN.assign(a="x, y", b="z"), CLEAN.assign(a="x", b="y, z")])
    assert len(read_all(frame.to_csv(index=False), group=["a", "b"])) == 2


def test_a_comment_among_the_rows_is_no_group():
    text = shops("AB").to_csv(index=False).replace("\nB,", "\n# shop B, from 2023\nB,", 1)
    assert [data.group for data in read_all(text + "Source: a test\n", group="shop")] == ["A", "B"]


def test_a_short_series_beside_a_long_one_is_noticed():
    days = pd.date_range("2020", periods=900)
    long = pd.DataFrame({"date": days, "level": np.resize(VALUES, 900), "who": "A"})
    text = pd.concat([long, long[-14:].assign(who="B", level=900)]).to_csv(index=False)
    assert pasted(refusal(text), "where") == ["who=A"]


@pytest.mark.parametrize(
    ("heading", "labels", "offset"),
    [
        ("band", BANDS, 0),
        ("c", BANDS, 15),
        ("fid", 1 + (BANDS == "r"), 0),
        ("shop", np.sort(BANDS), 90),
    ],
)
def test_series_that_never_share_an_x_are_not_joined(heading, labels, offset):
    frame = pd.DataFrame(
        {"mjd": NIGHTS, "mag": VALUES + offset * (labels == labels[0]), heading: labels}
    )
    text = frame.to_csv(index=False)
    assert len(read_all(text, group=pasted(refusal(text), "group"))) == 2
    assert len(read(text, aggregate="mean").x) == N


@pytest.mark.parametrize("order", [slice(None), np.arange(2 * N).reshape(2, N).T.ravel()])
def test_series_that_no_column_tells_apart_are_not_averaged(order):
    frame = shops("AB").iloc[order]
    assert "several series" in str(refusal(frame[["date", "level"]].to_csv(index=False)))
    with pytest.raises(InputError, match="several series"):
        from_arrays(frame["date"], frame["level"])


def stacked(*headings):
    parts = [
        CLEAN.assign(level=VALUES + k).to_csv(index=False, header=["day", own])
        for k, own in enumerate(headings)
    ]
    return "\n# a report\n".join(parts)


@pytest.mark.parametrize("headings", [("Visitors", "Seconds", "Views"), ("Sales", "Sales")])
def test_stacked_tables_are_named_and_can_be_chosen(headings):
    text = stacked(*headings)
    assert_series(read(text, where=pasted(refusal(text), "where")), DAYS)
    groups = read_all(text, group=pasted(refusal(text), "group"))
    assert [round(data.y[0] - VALUES[0]) for data in groups] == list(range(len(headings)))


def test_tables_that_continue_each_other_are_one_series_only_under_one_header():
    halves = [CLEAN[:40].to_csv(index=False), CLEAN[40:].to_csv(index=False)]
    assert_series(read("".join(halves)), DAYS)
    assert "'rain'" in str(refusal(halves[0] + halves[1].replace("level", "rain")))
    wider = CLEAN[40:].assign(rain=1.5).to_csv(index=False)
    assert "starts at line 44" in str(refusal(f"{halves[0]}\n{wider}"))


@pytest.mark.parametrize("is_sideways", [False, True])
@pytest.mark.parametrize("spelling", ["{t:%Y %b}", "{t:%Y-%m}", "{t:%YM%m}"])
def test_years_quarters_and_months_in_one_column(spelling, is_sideways):
    periods = [*map(str, range(1997, 2005)), *(f"{t.year} Q{t.quarter}" for t in MONTHS[::3])]
    values = [600.5] * 8 + [150.5] * 32 + list(VALUES)
    frame = pd.DataFrame({"sold": values}, periods + [spelling.format(t=t) for t in MONTHS])
    text = (frame.T if is_sideways else frame).to_csv()
    assert_series(read(text, where=pasted(refusal(text), "where")), MONTHS)
    assert [len(data.x) for data in read_all(text, group="frequency")] == [8, 32, N]


def test_quarters_and_months_beside_a_year():
    quarters = "".join(f"\n{t.year},Q{t.quarter},150.5" for t in MONTHS[::3])
    text = table("year,period,sold", "{t.year},{t:%b},{v}", MONTHS) + quarters
    assert_series(read(text, where=pasted(refusal(text), "where")), MONTHS)


@pytest.mark.parametrize("prices", [[9.99], [4.5, 12], np.arange(1, 300) / 4])
def test_a_log_of_sales_is_neither_thinned_nor_averaged(prices):
    days = DAYS.repeat(RNG.poisson(5, N) + 1)
    frame = pd.DataFrame({"date": days, "amount": RNG.choice(prices, len(days))})
    text = frame.to_csv(index=False)
    data = read(text, aggregate=pasted(refusal(text), "aggregate")[0])
    assert (data.aggregate, data.y.sum()) == ("sum", pytest.approx(frame["amount"].sum()))


def test_overlapping_downloads_are_copies_and_replicates_are_not():
    assert read(pd.concat([CLEAN[:70], CLEAN[30:]]).to_csv(index=False)).aggregate is None
    assert from_arrays(np.arange(N).repeat(3), RNG.poisson(30, 3 * N)).aggregate == "mean"


@pytest.mark.parametrize(
    "is_large", [lambda t: t.month == 12, lambda t: t.month > 4, lambda t: True]
)
@pytest.mark.parametrize(
    ("header", "end"),
    [("month,sales", ""), ("month,sales,region", ",North"), ("month,sales,note", ",")],
)
def test_an_unquoted_thousands_comma_is_refused(header, end, is_large):
    line = lambda t, v, i: f"{t:%Y-%m},{'1,' * is_large(t)}{10 * v:.0f}{end}"  # noqa: E731
    assert "more fields" in str(refusal(table(header, line, MONTHS)))


def test_a_stray_quote_does_not_swallow_rows():
    line = lambda t, v, i: f"{t:%Y-%m-%d},{v}," + '"' * (i in (20, 60))  # noqa: E731
    assert "Line 21 has a quote" in str(refusal(table("date,level,note", line, DAYS)))


@pytest.mark.parametrize(
    "cell", [lambda i: f"5.{100 + i}", lambda i: "1.200" if i == 50 else 900 + i]
)
def test_a_point_in_a_semicolon_file_is_asked_about_unless_another_column_tells(cell):
    text = table("date;sales;rate", lambda t, v, i: f"{t:%Y-%m-%d};{cell(i)};7", DAYS)
    assert pasted(refusal(text, y="sales"), "decimal") == [".", ","]
    assert read(text.replace(";7", ";7,5"), y="sales").y.min() > 900
    assert read(text.replace(";7", ";7.5"), y="sales").y.min() < 6


@pytest.mark.parametrize("odd", ["<0.5", "3 kg", "10²"])
def test_many_cells_that_cannot_be_read_are_not_dropped_unasked(odd):
    text = table("date,level", lambda t, v, i: f"{t:%Y-%m-%d},{odd if i % 8 == 0 else v}", DAYS)
    assert len(read(text, missing=pasted(refusal(text), "missing")).y) == N - 12


@pytest.mark.parametrize(
    "mark", [-99.99, -999, -9999, -9.99, -99, 999.9, 9999, -32768, 1e20, 9.96921e36]
)
@pytest.mark.parametrize("n_marks", [2, 80])
def test_marks_for_missing_values_are_missing(mark, n_marks):
    y = np.append(VALUES[:-n_marks], [mark] * n_marks)
    data = read(CLEAN.assign(level=y).to_csv(index=False))
    assert_series(data, DAYS[:-n_marks], VALUES[:-n_marks])
    for dtype in ("f8", "f4"):
        assert np.isnan(from_arrays(DAYS, y.astype(dtype)).y).sum() == n_marks
    assert from_arrays(DAYS, y, missing="none").y[-1] == mark


def test_several_marks_and_each_group_by_its_own_values():
    waves = np.append(VALUES[:-4] / 30, [99, 99, -999, 9999])
    damp = np.append(VALUES[:-2] + 25, [99, 99])
    frame = pd.concat(
        [CLEAN.assign(level=waves, what="waves"), CLEAN.assign(level=damp, what="damp")]
    )
    assert [len(data.y) for data in read_all(frame.to_csv(), group="what")] == [N - 4, N]


@pytest.mark.parametrize(
    "y",
    [
        np.arange(4.0, 100),
        np.minimum(VALUES + 35, 99),
        np.minimum(VALUES / 3 + 978, 999.9),
        np.maximum(np.round(4 * (VALUES - 50)), -99),
        np.resize([0, 9.99, 19.98, 0, 29.97], N),
    ],
)
def test_nines_among_their_like_are_real(y):
    np.testing.assert_array_equal(from_arrays(DAYS, y).y, y)


def test_one_wild_value_does_not_make_many_nines_real():
    y = np.concatenate([VALUES / 30, [80], np.full(400, 99.0)])
    assert np.nanmax(from_arrays(np.arange(len(y)), y).y) == 80


def test_nines_that_may_be_a_price_are_asked_about():
    with pytest.raises(InputError, match=r"missing='99\.99'.*missing='none'"):
        from_arrays(DAYS, np.resize([0, 99.99, 0, 0], N))


def as_parquet(columns, **options):
    buffer = io.BytesIO()
    parquet.write_table(pyarrow.table(columns), buffer, **options)
    return buffer.getvalue()


def many_cells():
    return as_parquet(dict.fromkeys(map(str, range(200)), pyarrow.nulls(400_000, "float64")))


def one_long_text():
    labels = pyarrow.DictionaryArray.from_arrays(np.zeros(10_000, "i1"), ["x" * 100_000])
    return as_parquet({"label": labels}, store_schema=False)


@pytest.mark.parametrize("bomb", [many_cells, one_long_text])
def test_a_small_parquet_file_of_a_vast_table_is_refused_before_it_is_unpacked(bomb):
    content, pool = bomb(), pyarrow.default_memory_pool()
    before = pool.total_bytes_allocated()
    with pytest.raises(InputError, match="limit"):
        table_of(Upload("bomb.parquet", content))
    assert pool.total_bytes_allocated() - before < 20_000_000


def test_lists_in_a_parquet_file_are_never_unpacked():
    texts = pyarrow.DictionaryArray.from_arrays(np.zeros(N, "i1"), ["x" * 1000])
    lists = pyarrow.ListArray.from_arrays(np.arange(N + 1, dtype="i4"), texts)
    content = as_parquet({"lists": lists, "date": DAYS, "level": VALUES})
    assert table_of(Upload("a.parquet", content)).names == ["date", "level"]


def test_a_workbook_is_bounded_by_what_it_unpacks_to(monkeypatch):
    plain = workbook(("Data", [(day, 1.5) for day in DAYS] * 9))
    shared = workbook(("Data", [(day, 1.5, "x" * 900) for day in DAYS]))
    monkeypatch.setattr(limits, "MAX_BYTES", 50_000)
    for content in (plain, gzip.compress(plain), shared):
        assert len(content) < 50_000
        assert "limit" in str(refusal(content))
    assert sheets_of(Upload("a.xlsx", plain)) == []


def test_too_many_columns_or_groups_are_refused_at_once():
    wide = ",".join(["1"] * 10_001) + "\n"
    assert "the limit is 10,000" in str(refusal(wide * 20))
    many = pd.DataFrame({"id": np.arange(100_001), "t": 0.5, "y": 1.5})
    assert "the limit is 100,000" in str(refusal(many.to_parquet(), group="id", x="t"))
