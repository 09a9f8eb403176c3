"""Effective weights and the solver lens, against closed forms, scikit-learn and SciPy."""

from itertools import islice

import numpy as np
import pytest
import torch
from conftest import stirred, tiny_model
from scipy.sparse.linalg import cg
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from torch import nn

import workbench
from workbench import InputError, interventions
from workbench.core.errors import MissingPart
from workbench.core.plotting.data import figure_data
from workbench.interventions import lenses
from workbench.interventions.implied import fit_implied_kernel
from workbench.kernels.families import RBF, SpectralMixture

rng = np.random.default_rng(0)
X, X_QUERY = rng.uniform(-1, 1, 30), np.linspace(-1, 1.5, 12)
Y = 5 + 3 * np.sin(9 * X) + rng.normal(0, 0.3, 30)


@pytest.fixture(scope="module")
def model():
    return stirred(tiny_model("spectral")).double()


def test_the_weights_are_the_slopes_of_the_mean_in_any_chunks(model, monkeypatch):
    nudges = 1e-5 * np.eye(len(X))
    up, down = (model.predict(X, Y + sign * nudges, X_QUERY).mean for sign in (1, -1))
    monkeypatch.setattr(interventions.weights, "POINTS_IN_CACHE", 5 * 42)
    with torch.no_grad():
        found = interventions.effective_weights(model, X, Y, X_QUERY, by_layer=True)
    np.testing.assert_allclose(found.weights, (up - down).T / 2e-5, atol=1e-6)
    # A PFN follows a shift and a scaling of y, so its weights rebuild its mean exactly.
    np.testing.assert_allclose(found.weights @ Y, found.mean)
    np.testing.assert_allclose(found.by_layer[-1], found.weights)
    assert not np.allclose(found.by_layer[0], found.weights)
    assert list(found.references) == ["blind kernel", "twin"]


def test_the_true_weights_are_scikit_learns_with_an_unknown_level(model):
    found = interventions.effective_weights(model, X, Y, X_QUERY, RBF(0.2, 4.0), 0.3)
    theirs = GaussianProcessRegressor(4.0 * kernels.RBF(0.2) + 1e7, alpha=0.09, optimizer=None)
    expected = theirs.fit(X[:, None], np.eye(len(X))).predict(X_QUERY[:, None])
    np.testing.assert_allclose(found.references["true kernel"], expected, atol=1e-5)
    drawn = figure_data(found.plot(query=3))
    np.testing.assert_allclose(drawn[drawn.source == "model"].weight, found.weights[3])
    assert list(found.agreement().reference) == list(found.references)


@pytest.mark.parametrize("unit", [1, 50])
def test_a_gps_own_weights_give_back_its_kernel_and_noise_gives_none(model, unit):
    kernel = SpectralMixture([1.0], [2.2], [0.05])
    found = interventions.effective_weights(model, X, Y, X_QUERY, kernel, 0.2, controls=False)
    weights = found.references["true kernel"]
    implied = fit_implied_kernel(unit * X, Y, unit * X_QUERY, weights)
    table = figure_data(implied.plot())
    assert implied.explained > 0.99
    assert unit * table.frequency[table.implied.idxmax()] == pytest.approx(2.2, abs=0.1)
    relative_noise = implied.kernel.noise_std / implied.kernel.total_variance**0.5
    assert relative_noise == pytest.approx(0.2, rel=0.2)
    if unit == 1:
        assert fit_implied_kernel(X, Y, X_QUERY, rng.permuted(weights, axis=1)).explained < 0.3


def test_the_spectral_model_follows_the_true_kernel_and_dva_a_blind_one(dva):
    def last(model):
        lens = interventions.weight_lens(model, n_tasks=4)
        return figure_data(lens.plot()).groupby(["source", "kernel"]).cosine.last()

    spectral, fixed = last("dva-spectral"), last(dva)
    assert spectral["model", "true"] > max(spectral["model", "blind"], spectral["twin", "true"])
    assert fixed["model", "blind"] > fixed["model", "true"]


def test_the_spectral_models_implied_kernel_aligns_with_the_truth_and_its_twins_does_not():
    found = interventions.kernel_alignment("dva-spectral", n_tasks=1)
    table = figure_data(found.plot()).query("quantity == 'alignment with the true kernel'")
    model, twin = table["value"]
    assert model > 0.8 > twin


def test_the_solvers_steps_are_scipys_and_the_closed_form():
    matrix = RBF(0.2)(X) + 0.1 * np.eye(len(X))
    steps = list(islice(lenses.conjugate_gradients(matrix, Y), 200))
    np.testing.assert_allclose(steps[3], cg(matrix, Y, maxiter=4, rtol=0)[0])
    np.testing.assert_allclose(steps[-1], np.linalg.solve(matrix, Y))
    values, vectors = np.linalg.eigh(matrix)
    filtered = (1 - (1 - values / values[-1]) ** 5) / values
    fifth = list(islice(lenses.richardson(matrix, Y), 5))[-1]
    np.testing.assert_allclose(fifth, vectors @ (filtered * (vectors.T @ Y)))


def test_the_solver_lens_has_the_layer_lens_and_solvers_that_converge(dva):
    lens = interventions.solver_lens(dva, n_tasks=4, n_steps=40)
    table = figure_data(lens.plot()).set_index(["method", "kernel"]).sort_index()
    np.testing.assert_allclose(table.mse["model"], interventions.layer_lens(dva, 4).mse, rtol=1e-4)
    last = table.groupby(["method", "kernel"]).mse.last()
    assert last["conjugate gradients", "true"] < 1e-9 < last["conjugate gradients", "blind"]
    steps = lens.equivalent_steps().set_index(["layer", "method", "kernel"]).steps
    assert 1 < steps[5, "conjugate gradients", "true"] < steps[5, "Richardson", "true"]


def test_bad_input_is_named(model):
    weights = interventions.effective_weights
    for call, cause in [
        (lambda: weights(model, X, np.stack([Y, Y]), X_QUERY), "one task"),
        (lambda: weights(model, X, 0 * Y, X_QUERY), "constant"),
        (lambda: weights(model, X, Y, X_QUERY, RBF(0.2)), "noise_std"),
        (lambda: weights(model, X, Y, X_QUERY, "rbf", 0.1), "kernel must be"),
        (lambda: weights(model, X, Y, X_QUERY, controls=False).plot(12), "out of range"),
        (lambda: interventions.weight_lens(model, n_tasks=0), "greater than 0"),
        (
            lambda: interventions.solver_lens(
                model, workbench.TaskSet(prior="frequency", n_query=3)
            ),
            "no kernels",
        ),
    ]:
        with pytest.raises(InputError, match=cause):
            call()
    blind_to_y = nn.Sequential(nn.Identity())
    detached = workbench.attach(blind_to_y, "0", lambda net, x, y, x_query: net(x_query))
    with pytest.raises(MissingPart, match="no gradient"):
        weights(detached, X, Y, X_QUERY)
