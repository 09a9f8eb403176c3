"""x in other units, queries far from the context, and tables whose columns have moved."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import stirred, tiny_model

import workbench
from workbench import InputError

X, QUERIES = np.linspace(-1, 1, 60), np.array([0.33, 1.05, 1.9])
Y = np.sin(2 * np.pi * X)
DAY = pd.Timedelta(days=1)
UNITS = {
    "Unix seconds": lambda x: 1.7e9 + 1.5e7 * x,
    "years": lambda x: 2010 + 10 * x,
    "a tiny span": lambda x: 5e-4 * (x + 1),
    "a wide span": lambda x: 30 * x,
}
DATES = {
    "pandas dates": lambda x: pd.Series(pd.Timestamp("2020-01-01") + 300 * DAY * x),
    "a list of dates": lambda x: list(pd.Timestamp("2020-01-01", tz="UTC") + 300 * DAY * x),
    "durations": lambda x: pd.to_timedelta(300 * x, "D"),
}


def own_moments(model, x, y, x_query):
    return np.squeeze(torch.stack(model.moments(model(x, y, x_query), y)).numpy())


@pytest.mark.parametrize("units", UNITS | DATES)
def test_predict_is_right_in_any_units_and_a_raw_pass_refuses(dva, units):
    x, queries = map((UNITS | DATES)[units], (X, QUERIES))
    found = dva.predict(x, Y, queries)
    np.testing.assert_allclose([found.mean, found.std], own_moments(dva, X, Y, QUERIES), atol=1e-4)
    for raw in (dva, dva.run_with_cache):
        with pytest.raises(InputError, match=r"trained on x in \[-1, 1\]|dates|real numbers"):
            raw(x, Y, queries)
    with pytest.raises(InputError, match="rescale=False"):
        dva.predict(x, Y, queries, rescale=False)


def test_x_in_the_domain_is_left_alone_even_beside_x_that_is_not(dva):
    x = X / 2 + 0.25
    found = dva.predict(x, Y, QUERIES)
    np.testing.assert_array_equal([found.mean, found.std], own_moments(dva, x, Y, QUERIES))
    both = dva.predict([x, 2000 + X], [Y, Y], [QUERIES, 2000 + QUERIES]).mean
    np.testing.assert_allclose(both, [found.mean, dva.predict(X, Y, QUERIES).mean], atol=1e-4)
    assert not np.allclose(dva.predict(x, Y, QUERIES, rescale=True).std, found.std, atol=1e-2)


def test_a_model_that_encodes_where_x_lies_is_rescaled_sooner():
    found = workbench.load("vanilla").predict(X + 1, Y, X[5::10] + 1.01)
    np.testing.assert_allclose(found.mean, np.sin(2 * np.pi * (X[5::10] + 0.01)), atol=0.05)


def test_dates_and_numbers_do_not_mix(dva):
    with pytest.raises(InputError, match="both be dates"):
        dva.predict(DATES["pandas dates"](X), Y, QUERIES)


def test_a_models_domain_is_that_of_its_run():
    additive = workbench.load("dva-additive-5d")
    assert additive.domain == additive.untrained_twin().domain == (0, 1)


@pytest.mark.parametrize("name", ["dva-spectral", "dva", "vanilla", "dva-paper", "dva-nd"])
def test_bands_far_from_the_context_cover(name):
    model = workbench.load(name)
    tasks = workbench.TaskSet(
        prior="spectral-mixture", n_context=40, n_query=30, spacing="random", batch_size=12
    )
    batch = tasks.batch()
    for shift in (-10, -4, 8, 10, 1e9):
        # So far away, a stationary process is a fresh draw, as y_query is in another task.
        found = model.predict(batch.x, batch.y, batch.x_query + shift)
        misses = (np.roll(batch.y_query, 1, 0) - found.mean) / found.std
        assert np.mean(np.abs(misses) < 1.96) > 0.8


def test_the_prior_takes_over_smoothly_and_only_beyond_the_half_windows():
    model, queries = workbench.load("dva-spectral"), np.linspace(-3, 3, 1201)
    found, is_near = model.predict(X, Y, queries), np.abs(queries) <= 2
    near = np.array([found.mean, found.std])[:, is_near]
    np.testing.assert_allclose(near, own_moments(model, X, Y, queries[is_near]), atol=1e-5)
    assert np.abs(np.diff([found.mean, found.std])).max() < 0.2
    np.testing.assert_allclose(found.mean[np.abs(queries) > 2.21], Y.mean(), atol=1e-12)
    with pytest.raises(InputError, match="too far"):
        model(X, Y, [10.0])


@pytest.mark.parametrize("rule", ["strict", "relevance"])
def test_columns_are_matched_by_name(rule, rng):
    model = stirred(tiny_model(rule, n_inputs=3))
    x, queries = (pd.DataFrame(rng.uniform(-1, 1, (n, 3)), columns=[*"abc"]) for n in (30, 5))
    y, moved = x["a"] - x["b"] ** 2, queries[[*"cab"]]
    expected = model.predict(x.to_numpy(), y, queries.to_numpy()).mean
    np.testing.assert_allclose(model.predict(x, y, moved).mean, expected, atol=1e-6)
    torch.testing.assert_close(model(x, y, moved), model(x, y, queries))
    for other in (queries.rename(columns={"c": "d"}), queries[[*"ab"]], queries.assign(d=0)):
        with pytest.raises(InputError, match="columns must be"):
            model.predict(x, y, other)
