"""Outliers, shifts, zeros and special days: the forecast heeds what the search found."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor

import workbench
from workbench.core.errors import InputError
from workbench.series.groups import Request, analyse_all
from workbench.series.inputs import as_dataset
from workbench.series.intermittent import Weighting
from workbench.series.pipeline import prepare

DAYS = pd.date_range("2022-01-03", periods=214)
SEEN = 200
WEEKLY = np.resize([-4.0, -2, 0, 1, 6, 3, -4], len(DAYS))
TRUTH = 50 + WEEKLY
NOISE = np.random.default_rng(0).normal(size=len(DAYS))
ROWS = np.arange(len(DAYS))


def without_search(y, steps=14):
    """As thousands of groups are forecast."""
    data = as_dataset(DAYS[: len(y)], y, None, None, {})
    (outcome,) = analyse_all([data], Request(steps, needs_periods=False))
    assert outcome.found is None
    return outcome


@pytest.mark.parametrize("row", [SEEN - 1, SEEN - 2, SEEN - 7])
@pytest.mark.parametrize("size", [-45, 15, 1e6])
def test_the_pfn_does_not_read_an_outlier(row, size):
    outcome = without_search((TRUTH + NOISE + size * (row == ROWS))[:SEEN])
    table = outcome.forecast
    assert (outcome.rows_used, table.x[0]) == (SEEN - 1, DAYS[SEEN])
    assert "1 outlier" in outcome.warnings[0]
    assert np.abs(table.forecast - TRUTH[SEEN:]).max() < 1.5
    assert (table.high - table.low).max() < 6


def test_a_surge_in_the_last_two_rows_is_no_outlier():
    y = (TRUTH + NOISE + 40 * (ROWS - SEEN + 3).clip(0))[:SEEN]
    assert without_search(y).rows_used == SEEN


def test_a_seasonal_peak_that_has_grown_is_no_outlier():
    months = pd.date_range("2015-01-01", periods=48, freq="MS")
    y = 100 + NOISE[:48] + (months.month == 12) * 6 * 1.8 ** (months.year - 2015)
    rows, _ = prepare(as_dataset(months, y.to_numpy(), None, None, {}), log=False)
    assert len(rows.x) == 48


@pytest.mark.parametrize("n_after", [2, 4, 10])
@pytest.mark.parametrize("size", [-30, 100])
def test_the_forecast_keeps_the_level_after_a_late_shift(n_after, size):
    table = without_search((TRUTH + NOISE + size * (SEEN - n_after <= ROWS))[:SEEN]).forecast
    assert np.abs(table.forecast - TRUTH[SEEN:] - size).max() < 2.5
    assert (table.high - table.low).max() < 7


def test_a_shift_that_multiplies_scales_the_season_too():
    table = without_search(((TRUTH + NOISE) * np.where(ROWS >= SEEN - 14, 3, 1))[:SEEN]).forecast
    assert np.abs(table.forecast / 3 - TRUTH[SEEN:]).max() < 1.5


def test_intermittent_demand_gets_the_quantiles_of_its_past(rng):
    orders = (rng.random(SEEN) < 0.3) * rng.integers(1, 12, SEEN)
    outcome = without_search(orders)
    expected = np.quantile(orders, [0.5, 0.025, 0.975], method="inverted_cdf")
    assert outcome.choice.method == "empirical"
    assert (outcome.forecast[["forecast", "low", "high"]] == expected).all(axis=None)


def test_intermittent_demand_follows_its_weekdays_and_stops(rng):
    chance = np.where(DAYS.dayofweek == 0, 0.95, 0.05)
    orders = (rng.random(len(DAYS)) < chance) * rng.integers(10, 20, len(DAYS))
    table = without_search(orders[:SEEN]).forecast
    assert ((table.forecast >= 10) == (table.x.dt.dayofweek == 0)).all()
    assert not without_search(np.append(rng.poisson(20, 150), [0] * 50)).forecast.high.any()


def test_the_weightings_running_sums_are_its_weights(rng):
    weighting, values = Weighting(10.0, 7, 0.1), rng.random(40)
    total, count = weighting.earlier_sums(np.stack([values, np.ones(40)]))[:, -1]
    (weights,) = weighting.weights(np.arange(39), np.array([39]))
    assert total / count == pytest.approx(weights @ values[:-1])


def test_a_shop_that_closes_at_weekends_is_not_intermittent(rng):
    assert without_search(rng.poisson(40, SEEN) * (ROWS[:SEEN] % 7 < 5)).choice.method == "pfn"


def test_demand_that_comes_in_bursts_gets_no_wild_bound(rng):
    y = np.repeat(rng.random(25) < 0.4, 8) * rng.integers(5, 12, SEEN)
    outcome = without_search(np.append(y[:-3], [9, 6, 11]))
    assert outcome.choice.method == "pfn"
    assert 11 <= outcome.forecast.high.max() <= 22


def test_zeros_before_a_launch_are_left_out(rng):
    y = rng.poisson(TRUTH[:SEEN]) * (ROWS[:SEEN] >= 150)
    found = workbench.discover(DAYS[:SEEN], y)
    table = found.forecast(7)
    assert (found.rows_used, found.predict(DAYS[:1]).mean) == (50, 0)
    assert found.kernel.predict(DAYS[:SEEN], y, DAYS[SEEN:]).mean.mean() == pytest.approx(50, 0.05)
    assert found.noise_std == pytest.approx(50**0.5, rel=0.25)
    assert ((table.high - table.low) / 2).mean() == pytest.approx(1.96 * 50**0.5, rel=0.3)
    with pytest.raises(InputError, match=r"zero until x = 2022-06-02.*there are 8"):
        workbench.discover(DAYS[:158], y[:158])


SPECIAL = TRUTH + 60 * (DAYS.day == 1) + 40 * (ROWS >= SEEN - 10)


@pytest.fixture(scope="module")
def found():
    return workbench.discover(DAYS[:SEEN], (SPECIAL + NOISE)[:SEEN])


def test_a_saved_kernel_keeps_special_days_and_shifts(found, tmp_path):
    found.kernel.save(tmp_path / "kernel.json")
    kernel, y = workbench.load_kernel(tmp_path / "kernel.json"), (SPECIAL + NOISE)[:SEEN]
    expected = found.predict(DAYS[SEEN:])
    assert np.abs(expected.mean - SPECIAL[SEEN:]).max() < 1.5
    for days in (DAYS, DAYS.tz_localize("Asia/Tokyo")):
        loaded = kernel.predict(days[:SEEN], y, days[SEEN:])
        np.testing.assert_allclose(loaded.mean, expected.mean, atol=0.05)
        np.testing.assert_allclose(loaded.std, expected.std, rtol=0.02)


def test_an_export_keeps_the_offsets_or_refuses(found):
    regressor = GaussianProcessRegressor(found.kernel.to_sklearn()).fit(found.x[:, None], found.y)
    ahead = found.x[-1] + np.arange(1, 15)
    mean, std = regressor.predict(ahead[:, None], return_std=True)
    np.testing.assert_allclose(mean, found.predict(ahead).mean, atol=0.1)
    np.testing.assert_allclose(std, found.predict(ahead).std, rtol=0.15)
    for export in (found.kernel.to_gpytorch, lambda: found.kernel.to_sklearn(level=False)):
        with pytest.raises(InputError, match="special days"):
            export()


def test_a_stored_kernel_of_version_2_predicts_as_it_did():
    kernel = workbench.load_kernel(Path(__file__).parent / "fixtures/kernel-v2.json")
    y = SPECIAL * (ROWS >= 20)
    predicted = kernel.predict(DAYS[:SEEN], y[:SEEN], DAYS[[0, SEEN, SEEN + 10]]).mean
    assert predicted == pytest.approx([0.0, 95.5796, 145.9176], abs=1e-3)


@pytest.mark.parametrize("log", [False, True])
def test_the_gps_explanation_adds_up_to_its_forecast(log):
    special = workbench.discover(DAYS[:SEEN], (SPECIAL + NOISE)[:SEEN], log=log)
    why, table = special.explain(14), special.forecast(14)
    forecast, points = table.forecast.to_numpy(), why.points
    assert why.method == table.attrs["method"] == "gp"
    np.testing.assert_allclose(why.muted.forecast, forecast)
    np.testing.assert_allclose(points.y, (SPECIAL + NOISE)[:SEEN])
    assert points.next @ points.y == pytest.approx(forecast[0])
    assert points.average @ points.y == pytest.approx(forecast.mean())
    for part in why.telling_parts:
        assert why.plot(part).data


def test_muting_the_gps_week_leaves_its_special_day(found):
    _, plain, no_week, no_month = found.explain(14, mute=[7, 30.44]).muted.to_numpy().T
    assert np.abs(plain - SPECIAL[SEEN:]).max() < 1.5
    assert np.abs(no_week - (SPECIAL - WEEKLY)[SEEN:]).max() < 1.5
    assert np.abs(no_month - (TRUTH + 40)[SEEN:]).max() < 1.5


def test_an_empirical_forecast_is_explained_and_back_tested(rng):
    found = workbench.discover(DAYS, (rng.random(len(DAYS)) < 0.3) * rng.integers(1, 12, len(DAYS)))
    why = found.explain(6)
    assert (why.method, why.telling_parts[0]) == ("empirical", "points")
    np.testing.assert_allclose(why.points.next, 1 / len(DAYS))
    assert found.back_test(14).coverage > 0.9


@pytest.mark.slow
def test_a_damaged_cache_of_the_compiled_filter_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    code = """
import numpy as np
from workbench.kernels.kalman import lower_product
model = np.ones(1), np.ones(1), np.zeros(1), np.zeros(1, bool)
print(lower_product(model, np.arange(2.0), np.ones((2, 1)))[1, 0])
"""
    for pattern, content in (("none", b""), ("*.nbc", b"junk"), ("*.nbi", b"")):
        damaged = [path.write_bytes(content) for path in tmp_path.rglob(pattern)]
        assert bool(damaged) == (pattern != "none")
        printed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
        assert float(printed.stdout) == pytest.approx(np.exp(-1))
