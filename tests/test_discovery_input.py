"""`discover` on calendars, on pandas objects, and with the command's files and streams."""

import gzip
import io
import json
import os
import sys
import threading

import numpy as np
import pandas as pd
import pytest

import workbench
from workbench.cli import main
from workbench.series.events import find_events
from workbench.series.inputs import as_dataset
from workbench.series.polishing import sharpen
from workbench.series.series import standardise
from workbench.series.structure import Family, Line, Structure
from workbench.series.wording import every

T = np.arange(140.0)
NOISE = np.random.default_rng(1).normal(size=2000)
DAYS = pd.date_range("2023-01-01", periods=140)
WEEKLY = 20 + 5 * np.sin(2 * np.pi * T / 7) + NOISE[:140] / 2
FRAME = pd.DataFrame({"id": T + 1, "date": DAYS, "sales": WEEKLY})


def discover(*data, **options):
    return workbench.discover(*data, sources=["periodogram"], **options)


def fundamentals(found):
    return [peak.period for peak in found.periods if peak.harmonic_of is None]


@pytest.mark.parametrize(
    ("given", "options"),
    [
        (FRAME, {}),
        (FRAME.assign(rain=NOISE[:140]).iloc[:, ::-1], {"y": "sales"}),
        (FRAME.set_index("date"), {}),
        (FRAME.set_index("date")["sales"], {}),
        (pd.Series(WEEKLY, DAYS.to_period("D")), {}),
        (FRAME.assign(date=DAYS.strftime("%d/%m/%Y")).convert_dtypes(), {}),
        (pd.DataFrame({"j": 2023, "n": T + 1, "y": WEEKLY}), {"time": ["j", "n"]}),
        (pd.concat([FRAME.assign(shop=1), FRAME.assign(shop=2, sales=0)]), {"where": {"shop": 1}}),
        (pd.concat([FRAME.assign(sales=WEEKLY / 2)] * 2), {"aggregate": "sum"}),
    ],
)
def test_pandas_objects_give_what_the_arrays_give(given, options):
    pd.testing.assert_frame_equal(
        discover(given, **options).forecast(2), discover(DAYS, WEEKLY).forecast(2)
    )


def test_hints_in_python_are_keyword_arguments():
    shops = pd.concat([FRAME.assign(shop="a"), FRAME.assign(shop="b")])
    with pytest.raises(workbench.InputError, match=r"'b'\): where=\['shop=a'\] keeps one"):
        discover(shops)
    assert discover(shops, aggregate="mean").rows_used == 280  # two shops' equal rows are no copies
    for arguments, options in [((T,), {}), ((T, WEEKLY), {"where": "a=1"}), ((FRAME,), {"ys": 1})]:
        with pytest.raises(workbench.InputError):
            discover(*arguments, **options)


def test_a_path_is_read_as_the_command_reads_it(tmp_path):
    path = tmp_path / "sales.xlsx"
    FRAME.assign(rain=NOISE[:140]).to_excel(path, sheet_name="By day", index=False)
    for given in (path, str(path)):
        data = as_dataset(given, "sales", None, None, {"sheet": "By day"})
        np.testing.assert_allclose(data.y, WEEKLY)
    assert as_dataset(path, None, None, None, {"inputs": ["id", "rain"]}).x.shape == (140, 2)
    assert list(discover("nile").forecast(1)["x"].astype(str)) == ["1971"]


def test_marks_for_missing_values_do_not_reach_the_forecast():
    found = discover(DAYS, np.append(WEEKLY[:-2], [-99.99, -99.99]))
    assert found.forecast(1)["forecast"][0] == pytest.approx(20, abs=1.5)


def test_masked_values_are_missing():
    gone = NOISE[:140] > 0.8
    expected = discover(DAYS[~gone], WEEKLY[~gone])
    masked_y = np.ma.masked_equal(np.where(gone, -999, WEEKLY), -999)
    masked_x = np.ma.array(DAYS.to_numpy(), mask=gone)
    masked_error = np.ma.array(np.zeros(140), mask=gone)
    for x, y, error in [
        (DAYS, masked_y, None),
        (masked_x, WEEKLY, None),
        (DAYS, WEEKLY, masked_error),
    ]:
        found = discover(x, y, error=error)
        assert (found.rows_used, found.periods) == (expected.rows_used, expected.periods)


@pytest.mark.parametrize("last", [900, np.nan])
def test_a_forecast_starts_after_a_last_row_that_was_left_out(last):
    y = np.append(WEEKLY[:-1], last)
    for found in (discover(DAYS, y), discover(FRAME.assign(sales=y))):
        assert found.forecast(1)["x"][0] == DAYS[-1] + pd.Timedelta(days=1)
        assert list(found.fill_gaps()["x"]) == [DAYS[-1]]


def test_a_daily_pattern_across_a_clock_change_has_a_period_of_one_day():
    times = pd.date_range("2024-10-17", periods=500, freq="h", tz="Europe/Paris")
    pattern = np.sin(2 * np.pi * times.hour.to_numpy() / 24)
    found = discover(times[:-1], (pattern + NOISE[:500] / 20)[:-1])
    assert (fundamentals(found), found.warnings) == (pytest.approx([1], abs=2e-4), [])
    assert str(found.forecast(1)["x"][0]) == str(times[-1])
    assert found.predict(times[:9].tz_convert("UTC")).mean == pytest.approx(pattern[:9], abs=0.05)


@pytest.mark.parametrize("cycles_a_day", [2, 3])
def test_opening_hours_mimic_no_period(cycles_a_day):
    hours = pd.date_range("2024-03-01", periods=24 * 30, freq="h")
    times = hours[(hours.hour >= 9) & (hours.hour <= 17)]
    y = np.sin(2 * np.pi * cycles_a_day * times.hour / 24) + NOISE[: len(times)] / 9
    assert fundamentals(discover(times, y)) == pytest.approx([1], rel=1e-3)


def test_a_cycle_seen_often_within_opening_hours_is_real(rng):
    steps = pd.date_range("2024-03-01", periods=96 * 12, freq="15min")
    times = steps[(steps.hour >= 9) & (steps.hour <= 17)]
    y = np.sin(np.pi * (times.hour + times.minute / 60)) + rng.normal(0, 0.1, len(times))
    assert fundamentals(discover(times, y)) == pytest.approx([1 / 12], rel=1e-3)


def test_weekdays_mimic_no_period(rng):
    days = pd.bdate_range("2022-01-03", periods=300)
    zigzag = 3 * (days.day_of_week % 2) + rng.normal(size=300)
    assert fundamentals(discover(days, zigzag)) == pytest.approx([7], rel=2e-3)
    pauses_at_weekends = 4 * np.sin(2 * np.pi * np.arange(300) / 20.3) + rng.normal(size=300)
    assert fundamentals(discover(days, pauses_at_weekends)) == pytest.approx([28.42], rel=1e-2)


@pytest.mark.parametrize(
    ("is_peak", "period"),
    [
        (lambda days: days.day == 1, 365.25 / 12),
        (lambda days: days.is_month_end, 365.25 / 12),
        (lambda days: (days.month == 12) & (days.day == 24), 365.25),
    ],
)
def test_a_peak_on_a_day_of_the_calendar_is_one_period_and_is_forecast(is_peak, period):
    days = pd.date_range("2021-01-01", "2024-01-09")
    clean = 100 + 80 * is_peak(days) + 6 * (days.day_of_week > 4)
    found = discover(days[:-20], (clean + 2 * NOISE[: len(days)])[:-20])
    assert sorted(fundamentals(found)) == pytest.approx([7, period], rel=1e-3)
    assert list(found.forecast(20)["forecast"]) == pytest.approx(list(clean[-20:]), rel=0.03)


def test_a_noise_free_peak_on_the_first_is_one_period():
    days = pd.date_range("2021-01-01", "2021-12-30")
    found = discover(days, 100.1 + 80.3 * (days.day == 1))
    assert ("every month" in found.summary()[0], len(found.periods)) == (True, 1)
    assert list(found.forecast(3)["forecast"]) == pytest.approx([100.1, 180.4, 100.1])


def test_heavy_tails_and_smooth_cycles_have_no_special_days(rng):
    days = np.arange(18_000.0, 19_100)
    draws = [rng.standard_t(1.5, len(days)) for _ in range(10)]
    draws += [rng.exponential(size=len(days)) * (rng.random(len(days)) < 0.2) for _ in range(10)]
    draws += [np.sin(2 * np.pi * days / period) for period in (7, 365.25 / 12, 365.25)]
    assert [event for y in draws for event in find_events(days, y[:, None])] == []


def test_three_evenly_spaced_spikes_are_no_outliers():
    found = discover(T, WEEKLY + 90 * (T % 52 == 9))
    assert found.rows_used == len(T)


def test_a_series_that_is_never_negative_gets_no_negative_forecast(rng):
    counts = rng.poisson(np.where(DAYS.day_of_week < 5, 40, 0))
    found = discover(DAYS, counts)
    assert found.forecast(14)["low"].min() == 0
    assert found.predict(DAYS).mean.min() >= 0
    assert discover(DAYS, counts - 1).forecast(14)["low"].min() < -1


@pytest.mark.parametrize("period", [28, 30, 32, 33])
def test_a_clean_sinusoid_of_few_cycles_is_found(period):
    found = discover(T[:100], np.sin(2 * np.pi * T[:100] / period))
    assert fundamentals(found) == pytest.approx([period], rel=1e-3)


def test_white_noise_is_not_taken_for_a_rough_background(rng):
    for _ in range(8):
        noise = rng.normal(0, 20, len(T))
        found = discover(T, 200 * np.sin(2 * np.pi * T / 7) + noise)
        assert found.noise_std == pytest.approx(noise.std(), rel=0.1)


def test_where_the_noise_is_not_white_the_summary_gives_the_next_step_s_error(rng):
    walk = discover(np.arange(400), rng.normal(size=400).cumsum())
    assert float(walk.summary()[-1].split()[-1].rstrip(".")) == pytest.approx(1, rel=0.2)


def test_sharpening_keeps_a_slow_broad_peak_above_zero_frequency():
    series, _ = standardise(T, NOISE[:140, None].cumsum(0), np.zeros(140))
    broad = Family(1.0, 30.0, (Line(1, 0.5, "periodogram", evidence=9.0),))
    structure = Structure(np.full(3, 0.01), np.ones(3), 0.01, (broad,))
    assert sharpen(structure, series).families[0].frequency > 0


@pytest.mark.parametrize(
    ("period", "unit", "words"),
    [
        (365.13, "days", "every year (365.1 days)"),
        (0.517525, "days", "every 12.4 hours"),
        (1.0, "days", "every day (24 hours)"),
        (29.53, "days", "every 29.53 days"),
        (10.63, "years", "every 10.6 years"),
        (7.0, "rows", "every 7 rows"),
    ],
)
def test_periods_are_said_as_people_say_them(period, unit, words):
    assert every(period, unit) == words


def test_a_second_run_leaves_no_stale_kernel_and_spares_the_user_s_files(tmp_path, cli):
    def run(*shops):
        pd.concat([FRAME[:n].assign(shop=name) for name, n in shops]).to_csv(tmp_path / "a.csv")
        status, _, said = cli(
            "discover", tmp_path / "a.csv", "--group", "shop", "--save", tmp_path / "k.json"
        )
        return status, said, sorted(path.name for path in tmp_path.glob("k*"))

    assert run(("a", 20), ("b", 20))[0] == 0
    (tmp_path / "k-1-a-copy.json").write_bytes((tmp_path / "k-1-a.json").read_bytes())
    (tmp_path / "k-3-notes.json").write_text("mine")
    status, said, left = run(("a", 3), ("c", 20))
    assert (status, "Skipped group 'a'" in said) == (2, True)
    assert left == ["k-1-a-copy.json", "k-2-c.json", "k-3-notes.json"]
    assert "no kernel" in run(("a", 20), ("b", 20), ("notes", 20))[1]
    assert (tmp_path / "k-3-notes.json").read_text() == "mine"


def test_redirected_output_keeps_any_name_and_years_are_whole(tmp_path, monkeypatch):
    table = pd.DataFrame({"city": "東京", "year": range(1995, 2015), "sold": WEEKLY[:20]})
    table.to_csv(tmp_path / "a.csv", index=False)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))  # as on Windows
    with pytest.raises(SystemExit):
        main(["discover", str(tmp_path / "a.csv"), "--group", "city", "--forecast", "1"])
    sys.stdout.flush()
    cells = sys.stdout.buffer.getvalue().decode().splitlines()[1].split(",")
    assert (cells[0], cells[-1]) == ("2015", "東京")


def test_standard_input(cli, monkeypatch):
    content = gzip.compress(FRAME.to_csv(index=False).encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    status, out, _ = cli("discover", "-", "--json")
    assert (status, round(json.loads(out)["periods"][0]["period"], 1)) == (0, 7)


@pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")
@pytest.mark.parametrize("flag", ["--out", "--save", "--plot"])
def test_outputs_go_through_links_and_pipes_and_spare_read_only_files(flag, tmp_path, cli):
    source, target, link, pipe = (tmp_path / name for name in ("a.csv", "target", "link", "pipe"))
    FRAME[:40].to_csv(source, index=False)
    command = ("discover", source, "--forecast", 1, flag)
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    assert cli(*command, link)[0] == 0
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o640)
    written = target.read_bytes()

    os.mkfifo(pipe)
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    assert cli(*command, pipe)[0] == 0
    reader.join(10)
    assert (pipe.is_fifo(), received[0][:200]) == (True, written[:200])

    target.chmod(0o444)
    status, _, error = cli(*command, target)
    assert (status, "read-only" in error, target.read_bytes()) == (2, True, written)
