from dataclasses import replace

import gpytorch
import numba
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import find_peaks
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

from workbench import InputError
from workbench.kernels import bank, kalman
from workbench.kernels.damped import DampedMixture
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.exact import draw_exact, draw_features, log_marginal_likelihood, posterior
from workbench.kernels.families import ARD, RBF, ZERO, Matern, Periodic, SpectralMixture
from workbench.kernels.gpytorch_export import mixture_kernel
from workbench.kernels.linear_time import Covariance, posterior_mean
from workbench.kernels.spectra import peaks_of, wasserstein
from workbench.tasks import TaskSet, prior_names

PAIRS = [
    (RBF(0.3, 2.0), 2.0 * sk.RBF(0.3)),
    *((Matern(0.4, nu), sk.Matern(0.4, nu=nu)) for nu in (0.5, 1.5, 2.5)),
    (Periodic(0.7, 0.8), sk.ExpSineSquared(0.8, 0.7)),
    (RBF(0.3) + Periodic(0.7), sk.RBF(0.3) + sk.ExpSineSquared(1.0, 0.7)),
    (RBF(0.3) * Periodic(0.7), sk.RBF(0.3) * sk.ExpSineSquared(1.0, 0.7)),
]
MIXTURE = SpectralMixture([0.7, 0.3], [1.0, 2.5], [0.05, 0.2])
DAMPED = np.array([[1.0, 0.5, 0.7], [0, 0, 9.0], [0.4, 30, 0.3]])
KERNELS = [
    *(ours for ours, _ in PAIRS),
    MIXTURE,
    DampedMixture([1, 0.5], [0, 2], [0.4, 0.1], [1, 0]),
]


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_posterior_and_likelihood_match_scikit_learn(ours, theirs, rng):
    x, y, queries = rng.uniform(-1, 1, (30, 1)), rng.normal(size=30), rng.uniform(-1, 2, (9, 1))
    reference = GaussianProcessRegressor(theirs, alpha=0.04, optimizer=None).fit(x, y)
    mean, std = reference.predict(queries, return_std=True)
    found = posterior(ours, x, y, queries, 0.2)
    np.testing.assert_allclose(found.mean, mean, atol=1e-9)
    np.testing.assert_allclose(found.std**2, std**2 + 0.04, atol=1e-9)
    likelihood = log_marginal_likelihood(ours, x, y, 0.2)
    assert likelihood == pytest.approx(reference.log_marginal_likelihood_value_)


def test_spectral_mixture_matches_gpytorch_far_from_the_origin(rng):
    x = rng.uniform(-1, 1, 20)
    theirs = mixture_kernel([MIXTURE])(torch.tensor(x)).to_dense().detach().numpy()
    np.testing.assert_allclose(MIXTURE(x + 2450000), theirs, atol=1e-7)


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_spectrum_is_the_kernels_fourier_transform(kernel):
    edges, lags = np.linspace(0, 60, 12001), np.array([0.1, 0.35])
    waves = np.cos(2 * np.pi * lags[:, None] * (edges[1:] + edges[:-1]) / 2)
    np.testing.assert_allclose(
        waves @ np.diff(kernel.power_below(edges)), kernel.at(lags), atol=5e-3
    )


@pytest.mark.parametrize("draw", [draw_exact, draw_features])
@pytest.mark.parametrize("kernel", KERNELS)
def test_draws_have_the_kernels_covariance(kernel, draw, rng):
    x = np.array([0, 0.1, 0.5])
    draws = np.concatenate([draw(kernel, x, rng, 200) for _ in range(50)])
    np.testing.assert_allclose(np.cov(draws.T), kernel(x), atol=0.06 * kernel.total_variance)


@pytest.mark.parametrize("lengthscale", [1.0, 0.07, 0.02, 1e-3])
def test_a_sharp_periodic_kernels_lines_hold_all_its_variance(lengthscale, rng):
    kernel = Periodic(0.7, lengthscale, variance=2.0)
    assert kernel.power_below(np.array(1e9)) == pytest.approx(2, abs=1e-4)
    frequencies, variances = kernel.features(rng, 1)
    lags = 0.7 * lengthscale * np.array([0, 0.1, 0.3])
    waves = np.cos(2 * np.pi * lags[:, None] * frequencies[:, 0])
    np.testing.assert_allclose(waves @ variances, kernel.at(lags), atol=1e-4)


def test_ard_takes_a_list_and_matches_scikit_learn(rng):
    kernel, x = ARD([0.5, 2.0]), rng.uniform(-1, 1, (3, 2))
    np.testing.assert_allclose(kernel(x), sk.RBF([0.5, 2.0])(x))
    draws = np.concatenate([draw_features(kernel, x, rng, 200) for _ in range(50)])
    np.testing.assert_allclose(np.cov(draws.T), kernel(x), atol=0.06)


def test_a_senseless_kernel_is_refused(rng):
    for lengthscales in ([], [1, 0], [1, -1], [1, np.nan], [[1, 2]]):
        with pytest.raises(InputError, match="one positive number"):
            ARD(lengthscales)
    with pytest.raises(InputError, match="too many harmonics"):
        Periodic(1, 1e-9).features(rng, 1)
    with pytest.raises(TypeError, match="unsupported operand"):
        RBF(1) * 2
    with pytest.raises(TypeError, match="unsupported operand"):
        RBF(1) + ARD([1, 1])


def test_wasserstein_distance_is_the_shift_of_a_peak():
    first, second = (SpectralMixture([w], [f], [0.03]) for w, f in ((1, 1.0), (5, 1.7)))
    assert wasserstein(first, second) == pytest.approx(0.7, abs=0.01)


def test_linear_time_algebra_equals_dense_algebra(rng):
    kernel, x, y = (
        DampedMixture(*DAMPED, [1, 0, 0]),
        np.sort(rng.uniform(-0.5, 0.5, 90)),
        rng.normal(size=(90, 2)),
    )
    fast, queries = Covariance(kernel, x, np.full(90, 0.09)), np.array([0.7, x[3], 0.1, -0.6])
    dense = posterior(kernel, x, y.T, queries, 0.3)
    assert fast.log_likelihood(y) == pytest.approx(log_marginal_likelihood(kernel, x, y.T, 0.3))
    np.testing.assert_allclose(
        posterior_mean(kernel, x, fast.solve(y), queries).T, dense.mean, atol=1e-9
    )
    np.testing.assert_allclose(fast.posterior_variance(queries) + 0.09, dense.std[0] ** 2)


def test_linear_time_gradient_equals_finite_differences(rng):
    x, y = np.sort(rng.uniform(-0.5, 0.5, 60)), rng.normal(size=(60, 2))
    found = Covariance(DampedMixture(*DAMPED, [1, 0, 0]), x, np.full(60, 0.09)).gradient(y)
    slopes = np.array(
        [found.log_weights / DAMPED[0], found.frequencies, found.log_bandwidths / DAMPED[2]]
    )
    for place in zip(*np.nonzero(DAMPED), strict=True):
        moved = DAMPED.copy()
        moved[place] += 1e-6
        rise = log_marginal_likelihood(DampedMixture(*moved, [1, 0, 0]), x, y.T, 0.3) - found.value
        assert rise / 1e-6 == pytest.approx(slopes[place], rel=1e-3, abs=1e-4)


def test_bank_evidence_is_the_gradient_of_the_likelihood(rng):
    x, z = torch.tensor(rng.uniform(-1, 1, 20)), torch.tensor(rng.normal(size=(1, 1, 20)))
    weights = torch.tensor(rng.random((1, bank.N_BINS)) / 100, requires_grad=True)
    seen = bank.evidence(bank.BankGram(x, x), z, weights, torch.tensor([0.1]).double())
    (slope,) = torch.autograd.grad(seen.log_likelihood.sum(), weights)
    torch.testing.assert_close(slope, (seen.found - seen.expected)[:, :-1] / 2)
    dense = bank.as_mixture(weights[0].detach().numpy())(x.numpy())
    np.testing.assert_allclose(bank.BankGram(x, x)(weights)[0].detach(), dense, atol=1e-12)


@pytest.mark.parametrize("prior", prior_names())
def test_every_prior_is_seeded(prior):
    n_inputs = 3 if prior == "additive" else 1
    tasks = TaskSet(
        prior=prior, n_context=20, n_query=5, batch_size=4, spacing="random", n_inputs=n_inputs
    )
    assert np.array_equal(tasks.batch(1).y, tasks.batch(1).y)
    assert not np.array_equal(tasks.batch(1).y, tasks.replace(seed=1).batch(1).y)


def test_a_batch_carries_its_true_parameters():
    batch = TaskSet(prior="two-with-amplitudes").batch(0, 5)
    assert (batch.params["f1"] < batch.params["f2"]).all()
    for row, (x, y) in enumerate(zip(batch.x, batch.y, strict=True)):
        waves = np.exp(2j * np.pi * np.outer(x, [batch.params[f][row] for f in ("f1", "f2")]))
        amplitudes = np.abs(np.linalg.lstsq(waves.view(float), y)[0].view(complex))
        np.testing.assert_allclose(amplitudes, [batch.params[a][row] for a in ("a1", "a2")])


@pytest.fixture
def weekly():
    days = np.arange(60.0)
    parts = (DampedMixture([0.5, 0.1], [1 / 7, 0], [1e-3, 0.02], [0, 1]),)
    return DecodedKernel(parts, 0.05, "discover", x_unit="days"), days, np.sin(2 * np.pi * days / 7)


@pytest.mark.parametrize(
    "form",
    [
        lambda dates: dates,
        lambda dates: dates.to_numpy("datetime64[D]")[:, None],
        lambda dates: list(dates.date),
        lambda dates: pd.Series(dates.tz_localize("UTC").tz_convert("Asia/Tokyo")),
        lambda dates: dates.to_frame(),
        lambda dates: dates.to_period("D"),
        lambda dates: dates - pd.Timestamp("2020"),
    ],
)
def test_a_kernel_that_counts_days_takes_dates(weekly, form):
    kernel, days, y = weekly
    dates, ahead = pd.date_range("2020-03-01", periods=67), np.arange(60, 67)
    found = kernel.predict(form(dates[:60]), y, form(dates[60:]))
    np.testing.assert_allclose(found.mean, np.sin(2 * np.pi * ahead / 7), atol=0.1)
    np.testing.assert_allclose(found.mean, kernel.predict(days, y, ahead).mean, atol=1e-9)
    np.testing.assert_allclose(kernel(form(dates[:60])), kernel(days), atol=1e-9)


def test_a_kernel_of_another_unit_refuses_dates(weekly):
    dates = pd.date_range("2020", periods=60)
    with pytest.raises(InputError, match="dates"):
        replace(weekly[0], x_unit=None).predict(dates, weekly[2], dates)


class PlainGP(gpytorch.models.ExactGP):
    """As in GPyTorch's first tutorial."""

    def __init__(self, x, y, kernel):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.mean, self.covariance = gpytorch.means.ConstantMean(), kernel

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.covariance(x))


def by_sklearn(kernel, x, y, ahead):
    regressor = GaussianProcessRegressor(kernel.to_sklearn()).fit(x[:, None], y)
    return regressor.predict(ahead[:, None], return_std=True)


@torch.no_grad()
def by_gpytorch(kernel, x, y, ahead):
    model = PlainGP(torch.tensor(x), torch.tensor(y), kernel.to_gpytorch()).double().eval()
    model.likelihood.noise = kernel.noise_std**2
    # Long series cross this limit, beyond which GPyTorch would solve only roughly.
    with gpytorch.settings.max_cholesky_size(10):
        found = model.likelihood(model(torch.tensor(ahead)))
    return found.mean, found.stddev


@pytest.mark.parametrize("level", [0, 400, -1e5])
@pytest.mark.parametrize("forecast", [by_sklearn, by_gpytorch])
def test_converted_kernels_forecast_as_predict_does_at_any_level(weekly, level, forecast):
    (kernel, days, y), ahead = weekly, np.array([61.0, 75, 400])
    expected = kernel.predict(days, y + level, ahead)
    mean, std = forecast(kernel, days, y + level, ahead)
    np.testing.assert_allclose(mean, expected.mean, atol=0.01)
    np.testing.assert_allclose(std, expected.std, rtol=0.01)


def test_a_constant_keeps_its_level_in_scikit_learn():
    x, flat = np.arange(20.0), DecodedKernel((ZERO,), 0.0, "spectral")
    assert by_sklearn(flat, x, np.full(20, 400.0), x[:1] + 50)[0] == pytest.approx(400)


def test_the_gpytorch_kernel_refuses_single_precision(weekly):
    with pytest.raises(InputError, match="float64"):
        weekly[0].to_gpytorch().float()(torch.arange(5.0)).to_dense()


def test_a_prediction_refuses_to_score_a_missing_value(weekly):
    kernel, days, y = weekly
    with pytest.raises(InputError, match="NaN"):
        kernel.predict(days, y, [1, 2]).nll([0.0, np.nan])


def test_the_filter_runs_where_nothing_can_be_cached(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])

    def double(value):
        return 2 * value

    with pytest.raises(RuntimeError, match="no locator"):
        numba.njit(cache=True)(double)
    assert kalman._compiled(double)(21) == 42


@pytest.mark.parametrize("distance", [1, 2, 4])
def test_peaks_are_scipys(distance, rng):
    for length in [*range(6), *rng.integers(6, 60, 200)]:
        values = rng.normal(size=length).repeat(rng.integers(1, 4, length))  # with flat tops
        expected = find_peaks(values, height=-0.3, distance=distance)[0]
        assert peaks_of(values, -0.3, distance).tolist() == expected.tolist()
