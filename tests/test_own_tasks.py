"""Task sets from a user's series and tables: what they hold, and that their splits leak nothing."""

import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import stirred, tiny_model
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import workbench
from workbench import InputError, TaskSet
from workbench.probing.study import ProbeStudy
from workbench.tasks import registry


@pytest.fixture(scope="module")
def model():
    return stirred(tiny_model())


def walks(rng, count, length=30):
    return list(rng.normal(size=(count, length)).cumsum(1))


def shops(rng, count=24):
    """A long table of months and of quarters, in no order."""
    parts = []
    for number in range(count):
        kind, frequency = [("monthly", "MS"), ("quarterly", "QS")][number % 2]
        dates = pd.date_range("2001-01-01", periods=20 + number, freq=frequency)
        sales = (100 + rng.normal(size=len(dates)).cumsum()).round(3)
        own = {"date": dates, "sales": sales, "kind": kind, "chain": f"c{number // 2}"}
        parts.append(pd.DataFrame({"shop": f"#{number}", **own}))
    return pd.concat(parts, ignore_index=True).sort_values("date", kind="stable")


def test_a_task_is_its_series_with_the_last_points_held_out():
    series = [np.arange(20.0) ** 2, [*range(9), np.nan, *range(10, 14), -9999, 15]]
    tasks = TaskSet.from_series(series, {"kind": ["a", None], "size": [1, 2]}, n_query=2)
    short, long = tasks.batches()
    np.testing.assert_array_equal(np.append(long.y, long.y_query), series[0])
    np.testing.assert_allclose(long.x[0], np.linspace(-1, 1, 18))
    np.testing.assert_allclose(short.x[0], np.delete(np.linspace(-1, 1, 13), 9))
    np.testing.assert_allclose(short.x_query, [[1 + 1 / 6, 1.5]])
    assert (short.indices, tasks.labels["kind"].tolist(), tasks.is_ragged) == ([1], ["a", ""], True)
    assert tasks.task(1).query("is_query")["y"].tolist() == [13, 15]


@pytest.mark.parametrize("form", ["frame", "shops.csv", "shops.parquet"])
def test_a_long_table_brings_its_labels_and_calendars(rng, tmp_path, form):
    frame = shops(rng)
    if form != "frame":
        (frame.to_csv if "csv" in form else frame.to_parquet)(tmp_path / form, index=False)
    tasks = TaskSet.from_series(frame if form == "frame" else tmp_path / form, groups="chain")
    assert (tasks.n_tasks, list(tasks.labels)) == (24, ["kind", "chain"])
    for batch in tasks.batches():
        assert batch.periods == {"monthly": (12,), "quarterly": (4,)}[batch.params["kind"][0]]
    own = frame[frame["shop"] == "#5"]
    assert tasks.task(5)["sales"].tolist() == own["sales"].tolist()
    assert tasks.task(5)["date"].tolist() == own["date"].tolist()
    assert tasks.clusters().tolist() == np.arange(12).repeat(2).tolist()


def test_series_that_follow_one_another_are_not_joined(rng):
    frame = pd.DataFrame({"unique_id": np.arange(3).repeat(20), "y": rng.normal(size=60)})
    assert TaskSet.from_series(frame).n_tasks == 3


def test_windows_end_with_their_series_and_take_a_changing_label_where_their_context_ends():
    y = np.arange(53.0)
    tasks = TaskSet.from_series(y, {"at": y}, window=20, stride=10, n_query=4)
    assert tasks.batch().y[:, 0].tolist() == [3, 13, 23, 33]
    assert tasks.labels["at"].tolist() == [18, 28, 38, 48]


def test_a_table_keeps_its_names_and_never_shows_a_held_out_row(rng):
    X = pd.DataFrame({"size": rng.normal(size=90), "town": rng.choice(["u", "v"], 90)})
    X.index, X.loc[3, "size"] = X.index[::-1], np.nan
    X = pd.concat([X, X.rename(lambda row: row + 100)])  # every row twice
    tasks = TaskSet.from_table(X, X["size"].fillna(0).rename("price"), 30, n_query=5)
    rows = pd.concat(tasks.task(index) for index in range(tasks.n_tasks))
    assert (tasks.input_names, list(rows)[2:]) == (["size", "town"], ["price", "is_query"])
    pd.testing.assert_frame_equal(rows[["size", "town"]], X.loc[rows.index], check_dtype=False)
    assert rows.groupby(rows.index % 100)["is_query"].nunique().max() == 1
    np.testing.assert_array_equal(tasks.batch().y[0], tasks.task(0)["price"][:30])


def test_a_set_is_known_by_its_content(rng):
    series = walks(rng, 3)
    tasks = TaskSet.from_series(series)
    assert pickle.loads(pickle.dumps(tasks)).replace(seed=0) == TaskSet.from_series(series)
    series[2][-1] += 1e-9
    assert TaskSet.from_series(series).identity() != tasks.identity()
    with pytest.raises(InputError, match="n_context is fixed by the data"):
        tasks.replace(n_context=12)
    with pytest.raises(InputError, match="not stored with a result"):
        TaskSet.parse(tasks.plain()).batch()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda s: TaskSet.from_series([]), "no series"),
        (lambda s: TaskSet.from_series([*s, [1, 2]]), "Series 3 has 2 known points"),
        (lambda s: TaskSet.from_series([["a"] * 9]), "Series 0 must be"),
        (lambda s: TaskSet.from_series(s, {"kind": [1, 2]}), "2 values for 3 series"),
        (lambda s: TaskSet.from_series(s, [1, 2, 3]), "must map each name"),
        (lambda s: TaskSet.from_series(s, groups=[1, None, 2]), "group is missing"),
        (lambda s: TaskSet.from_series(s, stride=2), "needs a window="),
        (lambda s: TaskSet.from_series(s, window=7.5), "whole number"),
        (lambda s: TaskSet.from_series(s, y="sales"), "y= is for a table"),
        (lambda s: TaskSet.from_series("nowhere.csv"), "nowhere.csv"),
        (lambda s: TaskSet.from_table(np.transpose(s), s[0][:5]), "30 rows, but y has 5"),
        (lambda s: TaskSet.from_table(np.transpose(s), s[0], 30), "Lower n_context="),
        (lambda s: TaskSet.from_table(np.transpose(s), np.ones(30)), "two different values"),
        (lambda s: workbench.probe("dva", s), "from_series"),
        (lambda s: workbench.probe("dva", TaskSet.from_series(s)), "no label"),
    ],
)
def test_bad_input_is_named(rng, make, words):
    with pytest.raises(InputError, match=words):
        make(walks(rng, 3))


def copies(rng, sources):
    return [3 * own + 5 if copy else own for own in sources for copy in range(4)], None


def overlaps(rng, sources):
    return [own[start : start + 24] for own in sources for start in range(4)], None


def noisy_groups(rng, sources):
    series = [own + 0.01 * rng.normal(size=30) for own in sources for _ in range(4)]
    return series, np.arange(len(sources)).repeat(4)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("repeat", [copies, overlaps, noisy_groups])
def test_a_random_label_scores_at_chance_however_the_series_repeat(model, repeat, seed):
    rng = np.random.default_rng(seed)
    series, groups = repeat(rng, walks(rng, 150))
    coin, order = rng.choice(["heads", "tails"], 150).repeat(4), rng.permutation(600)
    groups = None if groups is None else groups[order]
    tasks = TaskSet.from_series([series[i] for i in order], {"coin": coin[order]}, groups)
    assert (
        len(set(zip(tasks.clusters(), order // 4, strict=True)))
        == len(set(tasks.clusters()))
        == 150
    )
    # The nearest neighbour remembers any task that leaks.
    found = workbench.probe(model, tasks, probe=KNeighborsClassifier(1), controls=["raw y"])
    assert max(found.score.auc, found.controls["raw y"].auc) < 0.72


def test_independent_series_of_few_values_are_not_taken_for_copies(rng):
    series = [*rng.poisson(3, (200, 150)), *(rng.random((200, 150)) < 0.1).astype(int)]
    tasks = TaskSet.from_series([*series, series[-1][10:], series[0][100:]])
    assert len(set(tasks.clusters())) == 400


def test_the_windows_of_one_series_are_split_in_blocks_that_never_overlap(model, rng):
    y = rng.normal(size=3000)
    tasks = TaskSet.from_series(y, {"at": np.arange(3000)}, window=24, stride=6)
    (question,) = ProbeStudy(model, tasks).questions
    used, split = np.arange(tasks.n_tasks)[question.rows], question.split
    train, test = (
        {x for task in used[part] for x in range(6 * task, 6 * task + 24)}
        for part in (split.train, split.test)
    )
    assert not train & test and len(used) > 0.7 * tasks.n_tasks


def test_windows_of_a_few_series_cannot_be_probed_for_a_label_of_the_series(model, rng):
    tasks = TaskSet.from_series(walks(rng, 4, 600), {"kind": list("abab")}, window=20)
    with pytest.raises(InputError, match=r"No split would be honest.* 120 make only 4"):
        workbench.probe(model, tasks)


@pytest.mark.parametrize("n_series", [8, 100])
def test_a_prior_that_repeats_its_series_leaks_nothing(model, rng, monkeypatch, n_series):
    series, coins = walks(rng, n_series), rng.integers(2, size=n_series)

    def prior(rng, x):
        chosen = rng.integers(n_series)
        curve = lambda at: np.interp(at, np.linspace(-1, 1, 30), series[chosen])  # noqa: E731
        return workbench.Signal({"coin": coins[chosen]}, curve, noise_std=0.01)

    monkeypatch.setitem(registry._PRIORS, "real", prior)
    tasks = TaskSet(prior="real", n_tasks=500, n_context=30, spacing="random")
    if n_series == 8:
        with pytest.raises(InputError, match="repeats of one task count once"):
            workbench.probe(model, tasks)
    else:
        found = workbench.probe(model, tasks, probe=KNeighborsRegressor(1), controls=["raw y"])
        assert max(found.score.r2, found.controls["raw y"].r2) < 0


def test_a_random_target_of_repeated_rows_scores_at_chance(rng):
    X, coin = rng.normal(size=(400, 3)).repeat(3, 0), rng.choice(["h", "t"], 400).repeat(3)
    model = stirred(tiny_model("relevance", n_inputs=3))
    tasks = TaskSet.from_table(X, coin, 20)
    found = workbench.probe(model, tasks, probe=KNeighborsClassifier(1), controls=["raw x"])
    assert max(found.score.auc, found.controls["raw x"].auc) < 0.7
