"""Forecasts by the PFN in `discover`: the choice of method, groups, explanations and back-tests."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import workbench
from workbench.benchmarks.forecasts import scores
from workbench.core.errors import InputError
from workbench.series import groups, methods
from workbench.series.inputs import as_dataset
from workbench.series.methods import choose
from workbench.series.pipeline import prepare
from workbench.series.report import TITLES, sections

MONTHS = pd.date_range("2010-01-01", periods=108, freq="MS")
SEEN = 96
SEASON = 12 * np.sin(2 * np.pi * np.arange(108) / 12)
TREND = 100 + 0.4 * np.arange(108)


def sales(seed=0):
    return TREND + SEASON + np.random.default_rng(seed).normal(0, 1.5, len(MONTHS))


def history_of(x, y, error=None):
    return prepare(as_dataset(x, y, error, None, {}), log=False)[1]


@pytest.fixture(scope="module")
def found():
    return workbench.discover(MONTHS[:SEEN], sales()[:SEEN])


def test_the_pfn_forecasts_a_monthly_series_and_says_so(found):
    table = found.forecast(12)
    assert table.attrs["method"] == "pfn"
    assert list(table) == ["x", "forecast", "low", "high"]
    assert (table.x == MONTHS[SEEN:]).all()
    assert np.abs(table.forecast - (TREND + SEASON)[SEEN:]).mean() < 1.5
    told = workbench.load("dva-series").with_periods(12)
    direct = told.predict(np.arange(SEEN), sales()[:SEEN], np.arange(SEEN, 108))
    assert table.forecast.to_numpy() == pytest.approx(direct.mean, rel=1e-5)


def test_the_level_sets_the_interval(found):
    wide, narrow = found.forecast(6), found.forecast(6, level=0.5)
    assert (wide.low < narrow.low).all() and (narrow.high < wide.high).all()
    by_gp, gaussian = found.forecast(6, "gp", 0.8), found.predict(MONTHS[SEEN : SEEN + 6])
    assert by_gp.attrs["method"] == "gp"
    assert by_gp.high.to_numpy() == pytest.approx(norm.ppf(0.9, gaussian.mean, gaussian.std), 1e-5)
    for options, named in (({"level": 95}, "between 0 and 1"), ({"method": "ets"}, "auto")):
        with pytest.raises(InputError, match=named):
            found.forecast(6, **options)


def test_gaps_blank_rows_and_realisations_keep_their_places():
    y = np.stack([sales(1), 2 * sales(2)])[:, :SEEN]
    y[:, [30, 31, 32, 70, SEEN - 2, SEEN - 1]] = np.nan
    table = workbench.discover(MONTHS[:SEEN], y).forecast(12, "pfn")
    for number, own in table.groupby("realisation"):
        assert (own.x == MONTHS[SEEN:]).all()
        assert np.abs(own.forecast / (number + 1) - (TREND + SEASON)[SEEN:]).mean() < 2


@pytest.mark.parametrize(
    ("dates", "period"),
    [
        (pd.bdate_range("2021-01-04", periods=120), 5),
        (pd.date_range("2021-03-22", periods=240, freq="h", tz="Europe/Paris"), 24),
        (pd.date_range("2001-03-31", periods=60, freq="QE"), 4),
    ],
)
def test_a_calendars_rows_are_consecutive_steps(dates, period, rng):
    kept = np.delete(np.arange(len(dates)), [7, 8, 21])
    history = history_of(dates[kept], rng.normal(size=len(kept)))
    assert history.calendar.periods[0] == period
    assert history.recent.steps.tolist() == kept.tolist()


def test_a_never_negative_series_has_no_negative_bound(rng):
    days = pd.date_range("2021-01-04", periods=84)
    table = workbench.discover(days, rng.poisson(0.4, 84)).forecast(14, "pfn", level=0.99)
    assert table.low.min() == 0
    assert (table.high > 1).all()


NOISE = np.random.default_rng(0).normal(size=700)
DAYS = pd.date_range("2020-01-01", periods=400)


@pytest.mark.parametrize(
    ("arguments", "steps", "reason", "is_possible"),
    [
        ((np.abs(NOISE[:80]).cumsum(), NOISE[:80]), 5, "irregular", False),
        ((np.arange(40), NOISE[:40]), 21, "at most 20 steps", False),
        ((np.r_[:20, 200:220], NOISE[:40]), 5, "missing", False),
        ((np.arange(700), NOISE), 5, "only the last 601", True),
        ((np.arange(80), NOISE[:80], np.ones(80)), 5, "measurement errors", True),
        ((np.arange(80), np.sin(np.arange(80)) + np.arange(80)), 5, "almost no noise", True),
        ((np.arange(80), np.ones(80)), 5, "almost no noise", True),
        ((DAYS, NOISE[:400] + 12 * (DAYS.day == 1)), 5, "days that stand out", True),
    ],
)
def test_the_gp_serves_where_the_pfn_does_not(arguments, steps, reason, is_possible):
    history = history_of(*arguments)
    choice = choose(history, steps)
    assert choice.method == "gp" and reason in choice.reason
    if is_possible:
        assert reason in choose(history, steps, "pfn").reason
    else:
        with pytest.raises(InputError, match=reason):
            choose(history, steps, "pfn")


def test_an_explanation_is_of_the_forecast_that_was_given(found):
    why, forecast = found.explain(12), found.forecast(12).forecast.to_numpy()
    assert why.muted.forecast.to_numpy() == pytest.approx(forecast, rel=1e-4)
    # The model scales with y, so by Euler's theorem the weighted values sum to the forecast.
    assert why.points.next @ why.points.y == pytest.approx(forecast[0], rel=1e-3)
    assert why.points.average @ why.points.y == pytest.approx(forecast.mean(), rel=1e-3)
    cycles = why.frequencies[np.isfinite(why.frequencies.period)]
    strongest = cycles.loc[cycles.effect.idxmax()]
    assert strongest.period == pytest.approx(365.25, rel=1e-3) and strongest.is_marked


def test_with_log_the_forecast_and_its_weights_are_in_units_of_y():
    logged = workbench.discover(MONTHS[:SEEN], sales()[:SEEN], log=True)
    why, forecast = logged.explain(3), logged.forecast(3).forecast.to_numpy()
    assert forecast == pytest.approx((TREND + SEASON)[SEEN : SEEN + 3], rel=0.03)
    assert why.points.next @ why.points.y == pytest.approx(forecast[0], rel=1e-3)


def test_muting_removes_that_season_and_no_other(found):
    def season_left(period):
        muted = found.explain(12, mute=[period]).muted.iloc[:, -1]
        return (muted - TREND[SEEN:]) @ SEASON[SEEN:] / (SEASON[SEEN:] @ SEASON[SEEN:])

    assert abs(season_left(365.25)) < 0.15
    assert season_left(215) == pytest.approx(1, abs=0.15)


def test_the_back_test_sees_nothing_after_each_origin(found):
    test = found.back_test(12)
    assert test.n_origins == 4
    last = test.table[test.table.origin == 3]
    earlier = workbench.discover(MONTHS[: SEEN - 12], sales()[: SEEN - 12])
    assert last.forecast.to_numpy() == pytest.approx(earlier.forecast(12).forecast, rel=1e-5)
    assert last.naive.to_numpy() == pytest.approx(sales()[SEEN - 24 : SEEN - 12], abs=0.3)
    assert test.error < test.naive_error


@pytest.mark.parametrize("log", [False, True])
def test_the_gps_back_test_keeps_the_errors_and_the_bounds(log):
    x, y = np.arange(48.0), sales()[:48]
    options = {"log": log, "max_period": 8}
    error = np.where(x % 5 == 0, 6.0, 0.5)
    test = workbench.discover(x, y, error=error, **options).back_test(12, "gp")
    earlier = workbench.discover(x[:36], y[:36], error=error[:36], **options)
    expected = earlier.forecast(12, "gp")
    np.testing.assert_allclose(test.table.high.tail(12), expected.high, rtol=1e-3)


@pytest.mark.parametrize(("method", "name"), [("auto", "The PFN"), ("gp", "The GP")])
def test_the_report_has_every_part_for_either_forecaster(found, method, name):
    parts = {section.part: section for section in sections(found, 12, method)}
    assert list(parts) == list(TITLES)
    assert parts["forecast"].caption.startswith(name)
    assert "seasonal naive" in parts["back-test"].caption


def test_a_forecasts_table_draws_itself(found):
    table = found.forecast(12)
    np.testing.assert_allclose(workbench.plot(table).data[-1].y, table.forecast, rtol=1e-6)


def test_the_pfn_forecasts_a_long_series_of_which_it_sees_many_years():
    weeks = pd.date_range("2000-01-03", periods=700, freq="7D")
    assert choose(history_of(weeks, NOISE), 13).method == "pfn"


def test_a_report_weighs_the_two_methods_once(found, monkeypatch):
    weighed = []
    monkeypatch.setattr(methods, "_weakness", weighed.append)
    sections(found, 12)
    assert len(weighed) == 1


def test_the_pfn_neither_forecasts_nor_explains_beyond_its_reach(found):
    with pytest.raises(InputError, match="at most 48 steps"):
        found.forecast(49, "pfn")
    with pytest.raises(InputError, match="at most 48 steps"):
        found.explain(49, method="pfn")


@pytest.fixture
def shops(tmp_path):
    lengths = [SEEN - shop % 3 for shop in range(102)]
    frames = [
        pd.DataFrame({"shop": f"s{shop}", "month": MONTHS[:n], "sales": sales(shop)[:n]})
        for shop, n in enumerate(lengths)
    ]
    frames[5] = frames[5].assign(sales=3.0)
    frames[6] = frames[6][:4]
    pd.concat(frames).to_csv(tmp_path / "shops.csv", index=False)
    return tmp_path / "shops.csv"


def test_many_groups_are_forecast_in_batches_without_a_search(cli, shops, monkeypatch):
    searched, search = [], groups.discover_dataset

    def noting(data, **options):
        searched.append(data.group)
        return search(data, **options)

    monkeypatch.setattr(groups, "discover_dataset", noting)
    status, out, err = cli("discover", shops, "--group", "shop", "--forecast", 6, "--level", 80)
    table = pd.read_csv(io.StringIO(out))
    assert (status, searched, table.group.nunique()) == (2, ["s5"], 101)  # one is skipped
    assert "100 group(s)" in err and "1 group(s) ('s5'): The GP" in err and "'s6'" in err
    alone = workbench.discover(MONTHS[: SEEN - 1], sales(7)[: SEEN - 1]).forecast(6, level=0.8)
    assert table[table.group == "s7"].high.to_numpy() == pytest.approx(alone.high, rel=1e-4)


def test_a_dask_cluster_gives_the_same_forecasts(cli, shops):
    from distributed import LocalCluster

    command = ("discover", shops, "--group", "shop", "--forecast", 3)
    with LocalCluster(n_workers=1, processes=False, protocol="tcp", dashboard_address=None) as dask:
        shared = cli(*command, "--jobs", 3, "--scheduler", dask.scheduler_address)[1]
    tables = (pd.read_csv(io.StringIO(text)) for text in (shared, cli(*command)[1]))
    pd.testing.assert_frame_equal(*tables, rtol=1e-4)


def test_the_command_says_which_method_it_used(cli, shops):
    one = ("discover", shops, "--where", "shop=s1", "--forecast")
    assert "The PFN made the forecast." in cli(*one, 6)[2]
    assert json.loads(cli(*one, 6, "--json", "--method", "gp")[1])["forecast_method"] == "gp"
    status, _, err = cli(*one, 60, "--method", "pfn")
    assert status == 2 and "at most 47 steps" in err


def test_the_scores_are_those_of_the_m4_competition():
    past, future = np.array([1.0, 2, 3, 6]), np.array([7.0, 12])
    bounds = np.array([[6.0, 9], [5, 8], [8, 11]])
    assert scores(past, future, bounds, 2) == pytest.approx((2 / 3, (3 + 43) / 2 / 3, 0.5))
