from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import tiny_model
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.utils.estimator_checks import check_estimator

import workbench
from workbench.decoders.band import line_beyond, share_beyond
from workbench.decoders.streams import StreamReader
from workbench.decoders.training import DecoderRecipe, train_decoder
from workbench.decoders.windows import onto_window
from workbench.kernels.exact import draw_exact, log_marginal_likelihood
from workbench.kernels.families import SpectralMixture
from workbench.kernels.spectra import wasserstein
from workbench.models.checkpoints import save_model
from workbench.paper.evaluation import suites as decoder_suites
from workbench.paper.evaluation import theory
from workbench.paper.evaluation.comparison import (
    BLIND,
    DENSITY,
    DENSITY_REFINED,
    METHODS,
    SPECTRAL,
    SPECTRAL_REFINED,
    TRUE,
    Problem,
    compare,
    only,
)

TRUTH = SpectralMixture([0.6, 0.4], [1.1, 2.4], [0.03, 0.03])


@pytest.fixture
def data(rng):
    x = rng.uniform(-1, 1, 100)
    return x, draw_exact(TRUTH, x, rng, 32) + rng.normal(0, 0.1, (32, 100))


@pytest.fixture(scope="module", params=["spectral", "density"])
def decode(request):
    return workbench.load_decoder(request.param).decode


def test_the_decoder_finds_the_spectrum_and_the_noise(data, decode):
    x, y = data
    one, many = decode(x, y[0]), decode(x, y)
    assert wasserstein(many.spectrum, TRUTH) < min(0.15, wasserstein(one.spectrum, TRUTH))
    assert many.noise_std == pytest.approx(0.1, rel=0.2)
    assert many.total_variance == pytest.approx(1, rel=0.4)
    assert one.uncertainty.noise_std_low < 0.1 < one.uncertainty.noise_std_high
    assert decode(x[:12], y[0, :12]).uncertainty.spectrum_error > one.uncertainty.spectrum_error


@pytest.mark.parametrize("refine", [False, True])
def test_the_kernel_is_in_the_units_of_the_data_in_any_order(data, refine, decode):
    x, y = np.linspace(-1, 1, 100), data[1][0][np.argsort(data[0])]
    plain = decode(x, y, refine)
    moved = decode(2000 + 50 * x[::-1], 1e6 + 1e3 * y[::-1], refine)
    np.testing.assert_allclose(moved(2000 + 50 * x) / 1e6, plain(x), atol=5e-3)
    assert moved.noise_std / 1e3 == pytest.approx(plain.noise_std, rel=5e-3)
    assert plain.refined is refine


def test_refinement_raises_the_likelihood(data, decode):
    x, y = data
    gains = []
    for row in y[:8]:
        kernels = [decode(x, row, refine) for refine in (True, False)]
        gains.append(
            np.subtract(*(log_marginal_likelihood(k, x, row, k.noise_std) for k in kernels))
        )
    assert np.median(gains) > 0


def test_decoded_kernels_forecast_better_than_a_blind_one():
    ours = [DENSITY, DENSITY_REFINED, SPECTRAL, SPECTRAL_REFINED, "spectral-linear"]
    lines = compare(decoder_suites.forecast_test(seed=1)[0], 12, 0, only([TRUE, BLIND, *ours]))
    nll = lines.groupby("method")["nll"].mean()
    assert nll[ours].max() < (nll[TRUE] + nll[BLIND]) / 2


def test_the_filter_bank_finds_a_peak_and_scales_analytically():
    x = np.linspace(-1, 1, 200)
    y = np.stack([3 * np.sin(2 * np.pi * 1.8 * x + phase) for phase in range(16)])
    kernel = workbench.decode(x, y[0], decoder="filterbank-paper-single")
    assert np.median(kernel.spectrum.frequencies) == pytest.approx(1.8, abs=0.15)
    assert np.ptp(kernel.spectrum.weights) == 0
    assert kernel.total_variance == pytest.approx(np.mean(y[0] ** 2))
    assert theory.rescaling_change("filterbank-paper-multi", 1) < 1e-4
    assert theory.scale_estimates(2000).mean() == pytest.approx(1, abs=0.06)


def test_several_inputs_get_a_spectrum_each(rng, decode):
    x = rng.uniform(-1, 1, (200, 3))
    y = np.sin(2 * np.pi * 2 * x[:, 0]) + np.sin(2 * np.pi * x[:, 2]) + rng.normal(0, 0.05, 200)
    kernel = decode(x, y)
    assert kernel.relevance[1] < 0.03
    peaks = [part.frequencies[part.weights.argmax()] for part in kernel.parts[::2]]
    assert peaks == pytest.approx([2, 1], abs=0.11)


@pytest.mark.parametrize("source", ["one input", "two inputs", "discover"])
def test_a_kernel_saves_and_converts_with_the_same_gram_matrix(source, data, tmp_path, rng):
    x, y = data[0][:40, None], data[1][0, :40]
    x = np.hstack([x, rng.uniform(size=(40, 1))]) if source == "two inputs" else x
    kernel = workbench.discover(x, y).kernel if source == "discover" else workbench.decode(x, y)
    kernel.save(tmp_path / "kernel.json")
    again = workbench.load_kernel(tmp_path / "kernel.json")
    assert (again.noise_std, again.uncertainty) == (kernel.noise_std, kernel.uncertainty)
    np.testing.assert_array_equal(again(x), kernel(x))
    np.testing.assert_allclose(
        kernel.to_gpytorch(level=False)(torch.tensor(x)).to_dense().detach(), kernel(x), atol=1e-6
    )
    bare = kernel.to_sklearn(level=False)
    regressor = GaussianProcessRegressor(bare, alpha=kernel.noise_std**2).fit(x, y)
    expected = log_marginal_likelihood(kernel, x, y, kernel.noise_std)
    assert regressor.log_marginal_likelihood_value_ == pytest.approx(expected)


def test_dates_are_decoded_in_days():
    days, dates = np.arange(70.0), np.arange("2020-01-01", "2020-03-11", dtype="datetime64[D]")
    y = np.sin(2 * np.pi * days / 14)
    expected = workbench.decode(days[:60], y[:60], decoder="density")
    for kernel in (
        workbench.decode(dates[:60], y[:60], decoder="density"),
        *workbench.decode_many(dates[:60], y[None, :60], decoder="density"),
    ):
        assert kernel.x_unit == "days"
        np.testing.assert_allclose(kernel(dates), expected(days), atol=1e-5)


def test_the_regressor_predicts(data):
    x, y = data[0][:, None], data[1][0] + 40
    assert workbench.SpectralRegressor().fit(x[:70], y[:70]).score(x[70:], y[70:]) > 0.9


@pytest.mark.slow
def test_the_regressor_keeps_scikit_learns_contract():
    check_estimator(workbench.SpectralRegressor(), on_skip=None)


def weekly_sales(rng, size, trend, noise):
    days = np.arange(730.0)
    slow = trend * (days / 730 + 0.2 * np.sin(2 * np.pi * days / 365))
    truth = 100 + slow + size * np.sin(2 * np.pi * days / 7)
    return days, truth, rng.normal(truth, noise)


@pytest.mark.parametrize(("size", "trend", "noise"), [(1, 0, 0.1), (1, 30, 0.1), (0.3, 5, 0.4)])
def test_the_regressor_follows_a_cycle_beyond_the_decoders_band(size, trend, noise, rng):
    days, truth, y = weekly_sales(rng, size, trend, noise)
    regressor = workbench.SpectralRegressor().fit(days[:716, None], y[:716])
    error = regressor.predict(days[716:, None]) - truth[716:]
    assert error.std() < 0.25 * size  # without the cycle it is 0.71
    assert regressor.kernel_.noise_std == pytest.approx(noise, rel=0.2)


def test_a_fast_cycle_is_refused_beside_a_trend_that_dwarfs_it(rng):
    days, _, y = weekly_sales(rng, 1, 30, 0.1)
    with pytest.raises(workbench.InputError, match="discover"):
        workbench.decode(days, y)
    days, _, y = weekly_sales(rng, 0, 30, 0.1)
    assert workbench.decode(days, y).noise_std == pytest.approx(0.1, rel=0.5)


def test_slow_series_on_skewed_or_gapped_x_are_never_taken_for_fast_ones(rng):
    seasons = np.flatnonzero(np.arange(2000) % 365 < 150)
    grids = [rng.lognormal(size=(100, 500)), rng.choice(seasons, (100, 500)) * 1.0]
    windows = onto_window(np.concatenate(grids))[0]
    hertz, phases = rng.uniform(0.1, 15, (200, 1)), rng.uniform(0, 7, (200, 1))
    y = np.sin(2 * np.pi * hertz * windows + phases) + rng.normal(0, 0.01, windows.shape)
    assert not share_beyond(windows, y[:, None], 18).any()
    assert not line_beyond(windows, y[:, None], 18).any()


def test_the_columns_of_a_data_frame_are_matched_by_name(rng, tmp_path):
    x = pd.DataFrame(rng.uniform(-1, 1, (60, 2)), columns=["fast", "slow"])
    y, swapped = np.sin(9 * x.fast) + 3 * x.slow, x[["slow", "fast"]]
    workbench.decode(x, y).save(tmp_path / "kernel.json")
    kernel = workbench.load_kernel(tmp_path / "kernel.json")
    expected = kernel.predict(x.to_numpy(), y, x.to_numpy()).mean
    np.testing.assert_allclose(kernel.predict(swapped, y, swapped).mean, expected)
    unnamed = replace(kernel, input_names=None)
    np.testing.assert_allclose(unnamed.predict(x, y, swapped).mean, expected)
    np.testing.assert_allclose(unnamed(x, swapped), kernel(x))
    np.testing.assert_allclose(workbench.SpectralRegressor().fit(x, y).predict(swapped), expected)
    with pytest.raises(workbench.InputError, match="'fast', 'slow'"):
        kernel(x.rename(columns={"slow": "other"}))


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.arange(5), np.arange(5), "at least 12"),
        (np.ones(20), np.arange(20), "constant"),
        (np.arange(20), np.full(20, np.nan), "NaN"),
        (np.arange(20), np.arange(19), "20 points"),
    ],
)
def test_bad_input_is_named(x, y, message):
    with pytest.raises(ValueError, match=message):
        workbench.decode(x, y)


def test_the_default_decoder_is_the_one_that_decode_uses(data):
    assert workbench.load_decoder().name == workbench.decode(*data).source == "spectral"


def test_constant_y_has_no_variance():
    kernel = workbench.decode(np.arange(20), np.full(20, 1e15))
    assert kernel.total_variance == kernel.noise_std == 0


@pytest.mark.parametrize("name", [name for name, method in METHODS.items() if method.is_slow])
def test_fitted_baselines_interpolate(name, rng):
    x, truth = np.linspace(-1, 1, 20), SpectralMixture([1], [0.6], [0.05])
    f = np.sin(3.5 * x + 1)[None]
    fitted = METHODS[name].fit(Problem(x[::2], f[:, ::2] + rng.normal(0, 0.01, 10), 0.01, truth))
    assert np.mean((fitted(x[::2], f[:, ::2], x[1:-1:2]).mean - f[:, 1:-1:2]) ** 2) < 0.1 * f.var()


@pytest.mark.parametrize(
    "architecture", ["spectral", "spectral-linear", "density", "peaks", "refiner"]
)
def test_a_decoder_trains_from_the_store_and_knows_its_model(
    architecture, tmp_path, forward_passes, monkeypatch
):
    attention = "spectral" if "spectral" in architecture else "stationary"
    save_model(tiny_model(attention), tmp_path / "model")
    prior = "wide" if architecture == "peaks" else "spectral-mixture"
    tasks = {
        "prior": prior,
        "n_tasks": 8,
        "n_context": 24,
        "n_query": 4,
        "batch_size": 4,
        "tasks_per_grid": 4,
    }
    decoder = {"architecture": architecture, "model": str(tmp_path / "model"), "width": 16}
    values = {
        "kind": "decoder",
        "name": "tiny",
        "decoder": decoder,
        "tasks": [tasks],
        "tune_share": 0.5,
    }
    recipe = DecoderRecipe.parse(values | {"schedule": {"steps": 2}})
    first = train_decoder(recipe, tmp_path / "first")
    forward_passes.clear()
    monkeypatch.delattr(StreamReader, "__call__")  # its fast path is no forward pass
    train_decoder(recipe, tmp_path / "second")
    assert not forward_passes
    torch.testing.assert_close(
        workbench.load_decoder(tmp_path / "second").state_dict(), first.state_dict()
    )
    save_model(tiny_model(attention, seed=1), tmp_path / "model")
    with pytest.raises(ValueError, match="other weights"):
        workbench.load_decoder(tmp_path / "first")


@pytest.mark.parametrize(
    ("decoder", "refine"),
    [
        ("spectral", False),
        ("spectral", True),
        ("density-fast", False),
        ("density", True),
        ("filterbank-paper-single", False),
    ],
)
def test_many_series_decode_as_each_does_alone(decoder, refine, rng):
    x = np.sort(rng.uniform(0, 50, (3, 30)))[[0, 1, 0, 0, 2]]
    y = 9 * np.sin(x * rng.uniform(0.2, 0.5, (5, 1))) + rng.normal(0, 1, x.shape)
    y[2] = 5
    for kernel, *series in zip(
        workbench.decode_many(x, y, refine, decoder=decoder), x, y, strict=True
    ):
        alone = workbench.decode(*series, refine, decoder=decoder)
        np.testing.assert_allclose(kernel(x[0]), alone(x[0]), atol=1e-3 * alone.total_variance)
        assert kernel.noise_std == pytest.approx(alone.noise_std, rel=1e-2)
    with pytest.raises(ValueError, match="does not fit"):
        workbench.decode_many(x[:2], y)
