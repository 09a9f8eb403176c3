import io
import json
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

import workbench
from workbench.benchmarks.discovery import null_series
from workbench.kernels.exact import posterior
from workbench.series import search_state
from workbench.series.periods import _is_sure
from workbench.series.sampling import Sampling
from workbench.series.structure import Line

X = np.arange(400.0)
NOISE = np.random.default_rng(0).normal(size=400)
Y = np.sin(2 * np.pi * X / 17) + 0.3 * NOISE


def periods(*data, **options):
    return [peak.period for peak in workbench.discover(*data, **options).periods]


@pytest.mark.parametrize(
    ("name", "period", "tolerance"),
    [("co2", 365.25, 0.01), ("sunspots", 11, 0.05), ("elnino", 365.25, 0.01)],
)
def test_the_examples_known_periods(cli, name, period, tolerance):
    status, out, _ = cli("discover", name, "--json")
    found = json.loads(out)
    assert status == 0
    assert set(found) == {"x_unit", "rows_used", "noise_std", "periods", "warnings"}
    assert found["periods"][0]["period"] == pytest.approx(period, rel=tolerance)
    assert found["periods"][0]["source"] == "decoder"


def test_the_nile_has_no_period(cli):
    assert "No period" in cli("discover", "nile")[1]


def test_a_sinusoid_gets_its_period_error_weight_and_noise():
    found = workbench.discover(X, Y)
    (peak,) = found.periods
    cramer_rao = 17**2 * np.sqrt(24 / 400**3) * 0.3 / (2 * np.pi)
    assert peak.period_std == pytest.approx(cramer_rao, rel=0.3)
    assert abs(peak.period - 17) < 3 * peak.period_std
    assert peak.weight == pytest.approx(0.5 / 0.59, abs=0.03)
    assert found.noise_std == pytest.approx(0.3, rel=0.1)
    ahead = found.predict(X + 400)
    assert np.abs(ahead.mean - np.sin(2 * np.pi * (X + 400) / 17)).max() < 0.2
    dense = posterior(found.kernel, X, Y - Y.mean(), X + 400, found.noise_std)
    np.testing.assert_allclose(
        [ahead.mean - Y.mean(), ahead.std], [dense.mean, dense.std], atol=1e-6
    )


@pytest.mark.parametrize(
    ("shift", "stretch", "scale"), [(2450000.5, 1, 1e-12), (1.7e18, 1e9, 1e12), (0, 1e-12, -1)]
)
def test_shifting_and_scaling_change_only_the_units(shift, stretch, scale):
    plain, moved = (
        workbench.discover(X, Y),
        workbench.discover(shift + stretch * X[::-1], scale * (Y[::-1] + 100)),
    )
    assert [p.period / stretch for p in moved.periods] == pytest.approx(
        [plain.periods[0].period], rel=1e-5
    )
    assert moved.noise_std / abs(scale) == pytest.approx(plain.noise_std, rel=1e-3)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X, np.where(np.isin(X, [0, 100, 101, 300]), -1e6, Y)),
        (np.where(X > 200, X + 17 * 300, X), Y),
        (X, Y + 5 * X),
        (X, Y + 40 * (X > 150)),
        (X, np.where(X % 7 == 0, np.nan, Y)),
        (np.repeat(X, 2), np.repeat(Y, 2)),
        (X, np.sin(2 * np.pi * X / 17)),
    ],
    ids=["outliers", "gap", "trend", "level shift", "missing", "copies", "no noise"],
)
def test_hard_input_keeps_the_period(x, y):
    assert periods(x, y) == pytest.approx([17], rel=2e-3)


def test_a_level_shift_stays_in_the_predictions():
    found = workbench.discover(X, Y + 40 * (X > 150))
    assert found.predict([17 * 3, 17 * 30]).mean == pytest.approx([0, 40], abs=0.7)


@pytest.mark.parametrize(
    "y",
    [
        X**2,
        np.exp(X / 60),
        X > 150,
        X == 77,
        gaussian_filter1d(NOISE, 6),
        np.diff(NOISE, prepend=0),
    ],
)
def test_no_period_is_invented(y):
    assert periods(X, y) == []


@pytest.mark.parametrize("count", [31, 400])
def test_a_cycle_of_two_rows_is_found_and_forecast(count):
    found = workbench.discover(X[:count], 10 + (-1) ** X[:count] + NOISE[:count] / 3)
    assert [peak.period for peak in found.periods] == pytest.approx([2])
    expected = 10 + (-1) ** np.arange(count, count + 4)
    assert found.forecast(4).forecast.to_numpy() == pytest.approx(expected, abs=0.4)


def test_a_day_that_is_seen_three_times_is_found_with_the_calendars_help():
    times = pd.date_range("2022-08-04 09:00", periods=900, freq="5min")
    days = np.arange(900) / 288
    weather = lfilter([0.3], [1, -0.7], np.random.default_rng(3).normal(0, 0.25, 900).cumsum())
    (peak,) = workbench.discover(times, 3.5 * np.sin(2 * np.pi * days) + weather).periods
    assert (peak.period, peak.source) == (pytest.approx(1), "calendar")
    assert periods(times, weather) == []


def test_a_faint_harmonic_under_two_steps_is_not_reported():
    monthly = Sampling.of(np.sort(np.arange(200) + NOISE[:200] / 8) / 200 - 0.5)
    faint, plain = (Line(20, 1.0, "periodogram", evidence) for evidence in (6.0, 15.0))
    assert not monthly.on_grid
    assert [_is_sure(faint, f, monthly) for f in (80, 330)] == [True, False]
    assert _is_sure(plain, 330, monthly)


def test_a_periodogram_of_very_many_frequencies_takes_one_fft(rng, monkeypatch):
    monkeypatch.setitem(sys.modules, "astropy.timeseries", None)
    t = np.sort(np.append(rng.uniform(-0.5, 0.49, 300), rng.uniform(0.49, 0.5, 3000)))
    frequencies, power = Sampling.of(t).power(np.sin(2 * np.pi * 30_000 * t)[:, None])
    assert frequencies[power.argmax()] == pytest.approx(30_000, abs=0.25)


def test_noise_rarely_has_a_period():
    draws = [null_series(index, seed=1) for index in range(21)]
    assert sum(bool(periods(np.arange(len(y)), y)) for y in draws) <= 1


def test_harmonics_are_marked_and_close_pairs_split():
    sawtooth = workbench.discover(X, X % 30 + NOISE).periods
    assert [peak.period for peak in sawtooth[:3]] == pytest.approx([30, 15, 10], rel=1e-3)
    assert [peak.harmonic_of for peak in sawtooth[:3]] == [None, *[sawtooth[0].period] * 2]
    assert sorted(periods(X, Y + np.sin(2 * np.pi * X / 18.5))) == pytest.approx(
        [17, 18.5], rel=3e-3
    )
    assert max(periods(X, 5.0 * (X % 50 == 3) + NOISE / 10)) == pytest.approx(50, rel=1e-2)


def test_sparse_times_resolve_short_periods_and_flag_aliases(rng):
    x = np.sort(rng.uniform(0, 400, 120))
    (peak,) = workbench.discover(x, np.sin(2 * np.pi * x / 1.3) + NOISE[:120] / 3).periods
    assert (peak.period, peak.source, peak.aliases) == (
        pytest.approx(1.3, rel=1e-3),
        "periodogram",
        (),
    )
    nights = np.sort(rng.choice(400, 60, replace=False)) + rng.normal(0, 0.02, 60)
    found = workbench.discover(nights, np.sin(2 * np.pi * nights / 4.2) + NOISE[:60] / 2)
    assert found.periods[0].aliases
    assert any("alias" in warning for warning in found.warnings)


def test_errors_bounds_logs_realisations_and_inputs(rng):
    error = np.where(X % 3 == 0, 0.1, 30)
    noisy = np.sin(2 * np.pi * X / 17) + error * NOISE
    assert periods(X, noisy, error=error)[:1] == pytest.approx([17], rel=1e-2)
    both = Y + np.sin(2 * np.pi * X / 60)
    assert periods(X, both, min_period=30) == pytest.approx([60], rel=1e-2)
    assert periods(X, both, max_period=30) == pytest.approx([17], rel=1e-2)
    growing = workbench.discover(X, np.exp(Y / 3 + X / 100), log=True)
    assert growing.forecast(8)["forecast"].iloc[-1] == pytest.approx(
        np.exp(4.07 + np.sin(-0.37) / 3), rel=0.1
    )
    faint = np.stack(
        [0.3 * np.sin(2 * np.pi * X / 17 + k) + rng.normal(size=400) for k in range(5)]
    )
    assert periods(X, faint) == pytest.approx([17], rel=1e-2)
    x = rng.uniform(0, 10, (150, 2))
    found = workbench.discover(x, np.sin(np.pi * x[:, 1]) + x[:, 0] / 5 + NOISE[:150] / 10)
    assert (found.periods[0].period, found.periods[0].input) == (pytest.approx(2, rel=1e-2), 1)
    assert found.predict([[5, 2.5]]).mean == pytest.approx([2], abs=0.15)


def test_the_approximation_for_long_series_agrees_with_the_exact_fit(rng, monkeypatch):
    x = np.arange(12000.0)
    y = (
        np.sin(2 * np.pi * x / 24)
        + 0.06 * np.sin(x)
        + rng.normal(0, 0.5, len(x))
        + rng.normal(0, 0.01, len(x)).cumsum()
    )
    approximate = workbench.discover(x, y)
    monkeypatch.setattr(search_state, "MAX_POINTS_TO_FIT", len(x))
    exact = workbench.discover(x, y)
    assert ("approximate" in approximate.warnings[0], exact.warnings) == (True, [])
    for found in (approximate, exact):
        assert [peak.period for peak in found.periods] == pytest.approx([24, 2 * np.pi], rel=2e-4)
    ours, theirs = (found.predict(x[-50:] + 50) for found in (approximate, exact))
    np.testing.assert_allclose(ours.mean, theirs.mean, atol=0.06)
    np.testing.assert_allclose(ours.std, theirs.std, rtol=0.05)


def test_constant_y_gives_the_constant():
    found = workbench.discover(X, np.full(400, 1e15 + 0.125))
    assert (found.periods, found.noise_std) == ([], 0)
    assert found.predict([1e3]).mean == 1e15 + 0.125


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.ones(50), NOISE[:50], "constant"),
        (X[:5], Y[:5], "At least 12"),
        (X, Y[:-1], "must be"),
        (X, ["a"] * 400, "numbers"),
        (X, np.full(400, np.nan), "there are 0"),
        (np.broadcast_to(1.0, 6_000_000), np.broadcast_to(1.0, 6_000_000), "limit"),
    ],
)
def test_bad_input_is_named(x, y, message):
    with pytest.raises(ValueError, match=message):
        workbench.discover(x, y)


def test_forecasts_and_gaps_follow_the_calendar(tmp_path, cli):
    months = pd.date_range("2000-01-31", periods=96, freq="ME")
    table = pd.DataFrame({"date": months, "y": np.sin(np.pi * X[:96] / 6) + NOISE[:96] / 20})
    table.drop([13, 14]).to_csv(tmp_path / "a.csv", index=False)
    status, out, _ = cli("discover", tmp_path / "a.csv", "--forecast", 2, "--fill-gaps")
    rows = pd.read_csv(io.StringIO(out))
    assert (status, list(rows["x"])) == (
        0,
        ["2001-02-28", "2001-03-31", "2008-01-31", "2008-02-29"],
    )
    assert (
        pd.Series(np.sin(np.pi * np.array([13, 14, 96, 97]) / 6))
        .between(rows["low"], rows["high"])
        .all()
    )
    assert workbench.discover(months, table["y"]).predict(months[3:4]).mean == pytest.approx(
        [1], abs=0.1
    )


def test_groups_reports_and_kernels_keep_text_as_text(tmp_path, cli):
    name = "<img src=x onerror=alert(1)>"
    parts = [
        pd.DataFrame({"t": X, name: np.sin(2 * np.pi * X / p) + NOISE / 5, "g": g})
        for g, p in (("=a", 9), ("../b", 21))
    ]
    pd.concat([*parts, parts[0][:3].assign(g="short")]).to_csv(tmp_path / "a.csv", index=False)
    outputs = [
        "--save",
        tmp_path / "k.json",
        "--plot",
        tmp_path / "r.html",
        "--out",
        tmp_path / "f.csv",
    ]
    status, out, error = cli(
        "discover", tmp_path / "a.csv", "--group", "g", "--json", "--forecast", 1, *outputs
    )
    assert (status, "Skipped group 'short'" in error) == (2, True)
    assert [(e["group"], round(e["periods"][0]["period"])) for e in json.loads(out)] == [
        ("=a", 9),
        ("../b", 21),
    ]
    assert list(pd.read_csv(tmp_path / "f.csv")["group"]) == ["'=a", "../b"]
    assert [workbench.load_kernel(path).source for path in tmp_path.glob("k-*.json")] == [
        "discover"
    ] * 2
    report = (tmp_path / "r.html").read_text("utf-8")
    assert (name in report, "<script src" in report, report.count("<h2>Back-test")) == (
        False,
        False,
        2,
    )
    assert cli("discover", tmp_path / "a.csv", "--save", tmp_path / "a.csv")[0] == 2


@pytest.mark.parametrize(
    "content",
    [
        None,
        b"",
        b"a,b\n",
        b"a,b\nx,y\nz,w\n",
        b"\x00\x01\x02" * 50,
        b"PK\x03\x04junk",
        b"x,y\n1,2\n",
    ],
)
def test_an_unusable_file_gets_one_line_and_status_2(content, tmp_path, cli):
    if content is not None:
        (tmp_path / "a.csv").write_bytes(content)
    status, out, error = cli("discover", tmp_path / "a.csv")
    assert (status, out, error.count("\n")) == (2, "", 1)
