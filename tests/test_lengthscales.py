import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import workbench
from probes.seeding import seeded
from workbench.core.plotting.data import figure_data
from workbench.decoders.training import DecoderRecipe, train_decoder
from workbench.kernels.exact import log_marginal_likelihood
from workbench.kernels.families import WithLevel
from workbench.kernels.lengthscales import _cost, improved

FIXTURES = ROOT / "tests/fixtures"


def product(x):
    return np.sin(2 * x[:, 0]) * np.sin(2 * x[:, 1])


def sample(function, n_inputs=3, n_points=100, noise=0.05):
    rng = np.random.default_rng(0)
    x, x_query = rng.uniform(-2, 2, (2, n_points, n_inputs))
    return x, rng.normal(function(x), noise), x_query


def rmse(kernel, function, x, y, x_query):
    return np.sqrt(np.mean((kernel.predict(x, y, x_query).mean - function(x_query)) ** 2))


X, Y, X_QUERY = sample(product)


@pytest.fixture(scope="module")
def kernel():
    return workbench.decode(X, Y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_likelihood_its_gradient_and_its_maximum_are_scikit_learns():
    x, z, logs = X[:50, :2], Y[:50] / Y.std(), np.log([0.8, 1.1, 1.3, 0.2])
    theirs = RBF([0.8, 1.1]) * ConstantKernel(1.3**2) + WhiteKernel(0.2**2)
    fitted = GaussianProcessRegressor(theirs + ConstantKernel(1, "fixed")).fit(x, z)
    likelihood, slope = fitted.log_marginal_likelihood(theirs.theta, eval_gradient=True)
    cost, gradient = _cost(logs, x, z[None])
    powers = np.array([1, 1, 2, 2])  # it holds variances, and we deviations
    assert cost + 25 * np.log(2 * np.pi) == pytest.approx(-likelihood)
    np.testing.assert_allclose(gradient, -powers * slope, rtol=1e-6)
    np.testing.assert_allclose(powers * improved(x, z[None], logs), fitted.kernel_.theta, atol=0.01)
    held = improved(x, z[None], logs, doubt=np.array([1e-3, 1, 1, 1]))
    assert abs(held[0] - logs[0]) < 1e-3 < abs(held[3] - logs[3])


def test_a_product_of_sines_is_decoded_with_its_interaction(kernel):
    assert (kernel.form, kernel.source) == ("ard", "lengthscales")
    assert rmse(kernel, product, X, Y, X_QUERY) < 0.06  # the mean's is 0.45
    assert kernel.noise_std == pytest.approx(0.05, rel=0.3)
    assert kernel.relevance[2] < 0.01
    assert kernel.lengthscales[2] > 10 * kernel.lengthscales[:2].max()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sin(2 * x[:, 0]) + np.sin(2 * x[:, 1]),
        lambda x: x[:, 0] + x[:, 1] ** 2 - x[:, 2] / 2,
        lambda x: x[:, 0] - 2 * x[:, 1],
        lambda x: np.tanh(x[:, 1]),
    ],
)
def test_additive_data_stays_additive(function):
    x, y, x_query = sample(function)
    kernel = workbench.decode(x, y)
    assert kernel.form == "additive"
    assert rmse(kernel, function, x, y, x_query) < 0.05
    with pytest.raises(workbench.InputError, match="additive"):
        _ = kernel.lengthscales


def test_units_the_order_of_columns_and_a_constant_one_change_nothing(kernel):
    scales = np.array([1e-6, 1, 1e5])
    x = np.column_stack([((X + 100) * scales)[:, ::-1], np.full(len(X), 0.1)])
    moved = workbench.decode(x, 1e6 + 1e3 * Y, decoder="lengthscales")
    np.testing.assert_allclose(moved.lengthscales[2::-1] / scales, kernel.lengthscales, rtol=0.01)
    assert moved.noise_std == pytest.approx(1e3 * kernel.noise_std, rel=0.01)
    assert (moved.lengthscales[3], moved.relevance[3]) == (np.inf, 0)
    exported = moved.to_gpytorch(level=False)(torch.tensor(x)).to_dense().detach()
    np.testing.assert_allclose(exported, moved(x), atol=1e-6 * moved.total_variance)


def test_realisations_are_pooled_and_a_constant_y_has_no_variance(kernel):
    both = workbench.decode(X, [Y, 5 - Y, np.zeros(len(Y))], decoder="lengthscales")
    np.testing.assert_allclose(both.lengthscales[:2], kernel.lengthscales[:2], rtol=0.3)
    flat = workbench.decode(X[:20], np.full(20, 0.1))
    assert (flat.total_variance, flat.noise_std) == (0, 0)


def test_more_inputs_than_the_pfn_takes_are_read():
    def function(x):
        return np.sin(x[:, 3]) + x[:, 68]

    x, y, x_query = sample(function, n_inputs=70)
    kernel = workbench.decode(x, y, decoder="lengthscales")
    assert set(kernel.relevance.argsort()[-2:]) == {3, 68}
    assert rmse(kernel, function, x, y, x_query) < 0.15


def test_a_cycle_too_fast_for_lengthscales_is_refused():
    x = np.linspace(-1, 1, 100)
    with pytest.raises(workbench.InputError, match="too short"):
        workbench.decode(x, np.sin(2 * np.pi * 20 * x), decoder="lengthscales")


def test_refining_raises_the_likelihood_of_a_noiseless_function():
    y = product(X) - product(X).mean()
    plain, refined = (workbench.decode(X, y, own, decoder="lengthscales") for own in (False, True))
    before, after = (
        log_marginal_likelihood(WithLevel(own, y.var()), X, y, own.noise_std)
        for own in (plain, refined)
    )
    assert (plain.refined, refined.refined) == (False, True)
    assert after > before
    assert refined.noise_std < 0.002


def test_both_exports_predict_as_the_kernel_does(kernel):
    y = Y + 40
    ours = kernel.predict(X, y, X_QUERY)
    mean, std = GaussianProcessRegressor(kernel.to_sklearn()).fit(X, y).predict(X_QUERY, True)
    np.testing.assert_allclose(mean, ours.mean, atol=0.02)
    np.testing.assert_allclose(std, ours.std, rtol=0.05)
    gram = kernel.to_gpytorch()(torch.tensor(np.vstack([X, X_QUERY]))).to_dense().detach().numpy()
    weights = np.linalg.solve(gram[:100, :100] + kernel.noise_std**2 * np.eye(100), y)
    np.testing.assert_allclose(gram[100:, :100] @ weights, ours.mean, atol=0.02)
    np.testing.assert_allclose(kernel(X), kernel.total_variance * RBF(kernel.lengthscales)(X))


def test_it_saves_plots_and_tabulates_under_its_columns_names(tmp_path):
    x = pd.DataFrame(X, columns=["a", "<b>", "idle"])
    kernel = workbench.decode(x, Y, decoder="lengthscales")
    kernel.save(tmp_path / "kernel.json")
    again = workbench.load_kernel(tmp_path / "kernel.json")
    np.testing.assert_array_equal(again(x.iloc[:, ::-1]), kernel(X))
    np.testing.assert_array_equal(again.table()["lengthscale"], kernel.lengthscales)
    figure = again.plot()
    assert figure.layout.xaxis.ticktext == ("a", "&lt;b&gt;", "idle")
    np.testing.assert_array_equal(figure_data(figure)["relevance"], kernel.relevance)


def test_a_stored_kernel_of_version_3_opens_and_older_ones_are_additive():
    kernel = workbench.load_kernel(FIXTURES / "kernel-v3.json")
    assert kernel.lengthscales == pytest.approx([0.5, 2, np.inf])
    assert kernel([[0, 0, 0]], [[0.5, 4, 9]])[0, 0] == pytest.approx(3 * np.exp(-2.5))
    assert kernel.to_json() == (FIXTURES / "kernel-v3.json").read_text("utf-8")
    for older in ("v1/decoded.json", "kernel-v2.json"):
        assert workbench.load_kernel(FIXTURES / older).form == "additive"


def test_a_file_whose_parts_do_not_fit_its_form_is_refused(tmp_path):
    body = json.loads(workbench.load_kernel(FIXTURES / "v1/decoded.json").to_json())
    del body["checksum"]
    (tmp_path / "kernel.json").write_text(json.dumps(body | {"form": "ard"}))
    with pytest.raises(workbench.InputError, match="frequency 0"):
        workbench.load_kernel(tmp_path / "kernel.json")


@pytest.mark.slow
def test_the_decoder_trains_from_the_store(tmp_path):
    tasks = {"prior": "relevance", "n_tasks": 8, "batch_size": 8, "n_context": 16, "n_inputs": 2}
    recipe = {
        "kind": "decoder",
        "name": "tiny",
        "decoder": {"architecture": "lengthscales", "model": "dva-nd", "width": 8},
        "tasks": [tasks | {"spacing": "random"}],
        "schedule": {"steps": 3},
    }
    trained = train_decoder(DecoderRecipe.parse(recipe), tmp_path / "tiny")
    loaded = workbench.decode(X[:30], Y[:30], decoder=tmp_path / "tiny")
    np.testing.assert_array_equal(loaded(X), trained.decode(X[:30], Y[:30])(X))
    with pytest.raises(workbench.InputError, match="ARD"):
        other = {"tasks": [tasks | {"prior": "cookbook", "n_inputs": 1}]}
        train_decoder(DecoderRecipe.parse(recipe | other), tmp_path / "other")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::botorch.exceptions.InputDataWarning")
def test_the_docs_botorch_model_is_the_kernels_gp_and_proposes_a_peak(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/how-to/kernels.md").read_text("utf-8")
    names = {}
    with seeded(0):
        exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", page)), names)
    ours = names["joint"].predict(names["inputs"], names["output"], X_QUERY).mean
    theirs = names["surrogate"].posterior(torch.tensor(X_QUERY)).mean.detach().numpy()[:, 0]
    np.testing.assert_allclose(theirs + names["output"].mean(), ours, atol=0.02)
    assert product(names["candidate"].numpy())[0] > 0.9
