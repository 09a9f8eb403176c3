"""The table prior, the table model, and its scikit-learn estimators."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import stirred, tiny_model
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import r2_score
from sklearn.utils.estimator_checks import check_estimator

import workbench
from workbench import InputError, TableClassifier, TableRegressor, TaskSet, interventions
from workbench.benchmarks import Settings
from workbench.benchmarks.running import run_benchmark
from workbench.models import table_estimators
from workbench.models.loop import Schedule
from workbench.models.pfn.table_attention import _Ridge, _Solve
from workbench.models.table_columns import TableColumns
from workbench.models.training import ModelRecipe, train_model

TASKS = TaskSet(
    prior="table",
    options={"incomplete_share": 1.0},
    spacing="table",
    n_inputs=4,
    n_context=30,
    n_query=6,
    batch_size=2,
)
EACH_KIND = pytest.mark.parametrize("n_classes", [0, 3])


@pytest.fixture(scope="module")
def tiny():
    return stirred(tiny_model("table", n_inputs=6, n_layers=3)).double()


@pytest.fixture(scope="module")
def shipped():
    return workbench.load("dva-table")


def task(n_classes):
    batch = TASKS.replace(n_classes=(n_classes,), seed=1).batch()
    assert np.isnan(batch.x).any()
    return batch.x, batch.y, batch.x_query


def shop(rng, n_rows=120):
    """A table with every kind of column, and a target that needs three of them."""
    table = pd.DataFrame(
        {
            "price": rng.lognormal(size=n_rows),
            "town": rng.choice(["Ayr", "Bath", "Cork", None], n_rows),
            "size": pd.Categorical(rng.choice(list("SML"), n_rows), list("SML"), ordered=True),
            "opened": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(900, size=n_rows), "D"),
            "staff": pd.array(rng.choice([1, 2, 3, None], n_rows), "Int64"),
            "is_new": rng.random(n_rows) < 0.5,
            "id": [f"shop {number}" for number in rng.permutation(n_rows)],
        }
    )
    y = np.log(table["price"]) + 2 * (table["town"] == "Bath") + table["size"].cat.codes
    return table, y + 0.1 * rng.standard_normal(n_rows)


# The prior


def test_the_prior_gives_every_class_count_in_turn_and_gaps_only_when_asked():
    tasks = TASKS.replace(n_classes=(0, 2, 5), n_context=100, batch_size=12)
    assert len(np.unique(tasks.batch(0).y)) == 1200
    assert set(tasks.batch(1).y.ravel()) == {0, 1}
    assert set(tasks.batch(2).y.ravel()) == {0, 1, 2, 3, 4}
    assert np.isnan(tasks.batch(0).x).any()
    assert np.isfinite(tasks.replace(options={}).batch(0).x).all()
    with pytest.raises(ValueError, match="n_classes"):
        TaskSet(prior="rbf", n_classes=(2,))


def test_the_priors_idle_inputs_are_idle(rng):
    x = rng.standard_normal((50, 8))
    prior, n_idle = workbench.tasks.registry.get_prior("table"), 0
    for seed in range(10):
        first, again = (prior(np.random.default_rng(seed), x, sparse_share=1) for _ in range(2))
        is_idle = np.array([first.params[f"relevance_{j}"] == 0 for j in range(8)])
        assert np.array_equal(first.sample(x)[1], again.sample(np.where(is_idle, x[::-1], x))[1])
        n_idle += is_idle.sum()
    assert n_idle > 20


# The network


@EACH_KIND
def test_the_order_of_rows_and_columns_and_the_units_do_not_matter(tiny, rng, n_classes):
    x, y, x_query = task(n_classes)
    rows, columns = rng.permutation(30), rng.permutation(4)
    scale, shift = 10.0 ** rng.integers(-6, 6, 4), rng.normal(0, 3, 4)
    moved, moved_query = (((part + shift) * scale)[..., columns] for part in (x, x_query))
    moved_y = y if n_classes else 1e4 * y - 7
    out = tiny(moved[:, rows], moved_y[:, rows], moved_query, n_classes)
    torch.testing.assert_close(out, tiny(x, y, x_query, n_classes))


def test_the_order_of_classes_does_not_matter(tiny):
    x, y, x_query = task(3)
    renamed = np.array([2, 0, 1])
    out = tiny(x, y, x_query, 3)
    torch.testing.assert_close(tiny(x, renamed[y.astype(int)], x_query, 3)[:, :, renamed], out)
    assert out.std(2).min() > 1e-3


@EACH_KIND
def test_queries_and_tasks_cannot_see_each_other(tiny, n_classes):
    x, y, x_query = task(n_classes)
    alone = tiny(x[1], y[1], x_query[1, 2:3], n_classes)
    torch.testing.assert_close(alone, tiny(x, y, x_query, n_classes)[1:, 2:3])


@EACH_KIND
def test_reading_every_hook_changes_nothing_and_z_is_the_pattern_times_v(tiny, n_classes):
    out, cache = tiny.run_with_cache(*task(n_classes), n_classes)
    torch.testing.assert_close(out, tiny(*task(n_classes), n_classes))
    for layer in tiny.layers:
        z = cache["pattern", layer] @ cache["v", layer].transpose(1, 2)
        torch.testing.assert_close(z.transpose(1, 2), cache["z", layer])
    assert cache["pattern", 0].diagonal(dim1=2, dim2=3).abs().max() < 1e-9


def test_a_solved_pattern_is_kernel_ridge_with_each_row_left_out(rng):
    points, y = rng.standard_normal((12, 2)), rng.standard_normal((9, 1))
    affinity = np.exp(-np.square(points[:, None] - points[:9]).sum(-1))
    ridge = _Ridge.of(*(torch.tensor(part)[None] for part in (affinity, np.full(9, 0.1), y)))
    for row in range(12):
        others = np.arange(9) != row
        peer = KernelRidge(alpha=0.1, kernel="rbf", gamma=1).fit(points[:9][others], y[others])
        assert ridge.read[0, row].item() == pytest.approx(peer.predict(points[[row]]).item())


def test_the_solve_has_the_true_gradient(rng):
    def solve(root, b):
        return _Solve.apply(root @ root.mT + torch.eye(4), b)

    parts = [torch.tensor(rng.standard_normal((2, 4, k)), requires_grad=True) for k in (4, 2)]
    assert torch.autograd.gradcheck(solve, parts)


def test_it_trains_on_numbers_and_classes(tiny, tmp_path):
    tasks = TASKS.replace(n_classes=(0, 3), n_context=12, batch_size=1)
    recipe = ModelRecipe(name="tiny", model=tiny.cfg, tasks=tasks, schedule=Schedule(steps=2))
    train_model(recipe, tmp_path)
    trained = workbench.load(tmp_path)
    twin = trained.untrained_twin()
    assert not trained.head.linear.weight.equal(twin.head.linear.weight)
    assert not trained.class_head.weight.equal(twin.class_head.weight)


def test_the_model_refuses_what_it_cannot_take(tiny):
    x, y, x_query = task(0)
    with pytest.raises(InputError, match="numbers of two or more classes"):
        tiny(x, y, x_query, 3)
    with pytest.raises(InputError, match="infinity"):
        tiny(x, y, np.full_like(x_query, np.inf))
    with pytest.raises(InputError, match="GB"):
        tiny(np.zeros(10**6), np.zeros(10**6), np.zeros(1))


def test_pairs_can_be_drawn_from_the_prior(tiny):
    pairs = interventions.make_pairs("table", n_pairs=2, n_context=16, vary="noise")
    assert interventions.patch(tiny, pairs, "h").value == pytest.approx(1, abs=1e-4)


def test_the_shipped_model_finds_the_inputs_that_matter(shipped, rng):
    x = rng.uniform(-2, 2, (300, 6))
    f = np.sin(2 * x[:, 0]) * x[:, 1]
    y = f[:200] + 0.1 * rng.standard_normal(200)
    out, cache = shipped.run_with_cache(x[:200], y, x[200:])
    relevance = cache["relevance", 6][0, :, 0]
    assert relevance[:2].min() > 5 * relevance[2:].max()
    assert r2_score(f[200:], shipped.moments(out, y)[0][0]) > 0.9


# The estimators


@pytest.mark.slow
@pytest.mark.parametrize("kind", [TableRegressor, TableClassifier])
def test_it_passes_scikit_learns_checks(kind):
    results = check_estimator(kind(), on_skip=None, on_fail=None)
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


def test_a_dataframe_is_taken_as_it_is_and_aligned_by_name(shipped, rng):
    table, y = shop(rng, 160)
    fitted = TableRegressor(shipped).fit(table[:120], y[:120])
    mean, std = fitted.predict(table[120:], return_std=True)
    assert r2_score(y[120:], mean) > 0.95
    assert 0.5 < np.std((mean - y[120:]) / std) < 1.5
    restored = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_allclose(restored.predict(table[120:].iloc[:, ::-1]), mean)
    np.testing.assert_allclose(fitted.predict(table[120:121]), mean[:1])


def test_classes_keep_their_labels_and_may_be_more_than_in_training(shipped, rng):
    centres = 4 * rng.standard_normal((15, 4))
    numbers = np.arange(150) % 15
    x = centres[numbers] + 0.3 * rng.standard_normal((150, 4))
    labels = np.array([f"kind {number}" for number in numbers])
    fitted = TableClassifier(shipped).fit(x[:105], labels[:105])
    assert fitted.score(x[105:], labels[105:]) > 0.95
    np.testing.assert_allclose(fitted.predict_proba(x[105:]).sum(1), 1)


@pytest.mark.parametrize(
    ("values", "numbers"),
    [
        (["1.5", "2", " 3", "4", "?", ""], [1.5, 2, 3, 4, np.nan, np.nan]),
        ([True, None, False], [1, np.nan, 0]),
        (["1970-01-02", None, "1970-01-01T12:00"], [1, np.nan, 0.5]),
        (pd.to_datetime(["1970-01-02", None]), [1, np.nan]),
        (pd.PeriodIndex(["1970Q2", None], freq="Q"), [90, np.nan]),
        (pd.to_timedelta([2, None], "D"), [2, np.nan]),
        (pd.Categorical(["low", "high", None], ["low", "high"], ordered=True), [0, 1, np.nan]),
        (pd.array(["b", "a", "b", None], "string"), [1, 0, 1, np.nan]),
        ([None, None], [np.nan, np.nan]),
    ],
)
def test_each_kind_of_column_is_read(values, numbers):
    table = pd.DataFrame({"column": values})
    columns, x = TableColumns.fit(table, np.zeros((len(table), 1)))
    np.testing.assert_array_equal(x[:, 0], numbers)
    np.testing.assert_array_equal(columns(table), x)


def test_masked_and_nullable_values_are_gaps(tiny):
    x, y, x_query = (part[0] for part in task(0))
    expected = tiny.predict(x, y, x_query).mean
    masked = np.ma.array(np.nan_to_num(x, nan=-999), mask=np.isnan(x))
    for form in (masked, pd.DataFrame(x, dtype="Float64"), torch.tensor(x), x.tolist()):
        np.testing.assert_allclose(TableRegressor(tiny).fit(form, y).predict(x_query), expected)
    named, named_query = (pd.DataFrame(part, columns=list("abcd")) for part in (x, x_query))
    np.testing.assert_allclose(tiny.predict(named, y, named_query[list("dcba")]).mean, expected)


def test_many_categories_carry_their_effect_but_never_a_rows_own_target(rng):
    effects, towns = rng.standard_normal(30), rng.integers(30, size=600)
    y = effects[towns] + 0.3 * rng.standard_normal(600)
    table = pd.DataFrame({"town": pd.Categorical(towns), "pair": np.arange(600) // 2})
    table["pair"] = "no. " + table["pair"].astype(str)
    x = pd.DataFrame(TableColumns.fit(table, y[:, None])[1])
    town, pair = x.corrwith(pd.Series(y)).abs()
    assert town > 0.9
    assert pair < 0.2


def test_a_long_table_is_split_into_regions(shipped, rng, monkeypatch):
    monkeypatch.setattr(table_estimators, "MAX_CONTEXT", 80)
    x = rng.uniform(-1, 1, (240, 3))
    y = np.sin(3 * x[:, 0]) + x[:, 1]
    x[::9, 2] = np.nan
    fitted = TableRegressor(shipped).fit(x[:200], y[:200])
    lengths = [len(context) for _, context, _ in fitted._passes(x[200:])]
    assert lengths == [72] * 4
    mean = fitted.predict(x[200:])
    assert r2_score(y[200:], mean) > 0.99
    np.testing.assert_allclose(fitted.predict(x[207:208]), mean[7:8])


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.zeros((3, 7)), np.arange(3), "7 columns"),
        (np.zeros((50_001, 1)), np.arange(50_001) % 2, "50,000"),
        (np.zeros((3, 2)), [0, None, 1], "missing"),
        (np.zeros((3, 2)), [0, 1], "inconsistent"),
        (pd.DataFrame({"a": [0, np.inf]}), [0, 1], "'a' contains infinity"),
    ],
)
@pytest.mark.parametrize("kind", [TableRegressor, TableClassifier])
def test_fit_refuses_bad_input_and_keeps_the_last_fit(tiny, kind, x, y, message):
    fitted = kind(tiny).fit(np.eye(4), [0, 1, 0, 1])
    with pytest.raises(InputError, match=message):
        fitted.fit(x, y)
    assert len(fitted.predict(np.eye(4))) == 4


def test_predict_refuses_other_columns_and_text_among_numbers(tiny):
    table = pd.DataFrame({"a": [1.0, 2, 3], "b": [3.0, 1, 2]})
    fitted = TableRegressor(tiny).fit(table, [1, 2, 3])
    with pytest.raises(InputError, match="columns must be"):
        fitted.predict(table.rename(columns={"a": "c"}))
    with pytest.raises(InputError, match="'b' held numbers"):
        fitted.predict(table.assign(b=["1", "2", "many"]))
    with pytest.raises(InputError, match="table attention"):
        TableRegressor(tiny_model()).fit(table, [1, 2, 3])


@pytest.mark.slow
def test_the_benchmark_scores_every_second_table(tmp_path, rng):
    table, y = shop(rng)
    index = []
    for kind, target in (("regression", y), ("classification", y > y.median())):
        table[["price", "town"]].assign(y=target).to_csv(tmp_path / f"{kind}.csv", index=False)
        index += [{"name": f"{kind} {n}", "task": kind, "file": f"{kind}.csv"} for n in (1, 2)]
    (tmp_path / "index.json").write_text(json.dumps(index))
    found = run_benchmark("tables", Settings(True, tmp_path), ["short", "long", "large"])
    figures = {f.name: f.value for f in found}
    assert None not in figures.values()
    assert figures["up to 32 rows, random forest: RMSE over the forest's, geometric mean"] == 1
    assert [name.split(":")[0][-1] for name in figures if " on " in name] == ["2", "2"]
