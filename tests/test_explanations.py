"""Explanations of predictions from a table, beside closed forms and leaving rows out."""

import itertools
import json
import math

import numpy as np
import pandas as pd
import peers
import pytest
import torch
from conftest import stirred, tiny_model
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import Ridge
from torch import nn

import workbench
from workbench import InputError, TableClassifier, TableRegressor
from workbench.benchmarks import Settings
from workbench.benchmarks.running import run_benchmark
from workbench.core.plotting.data import figure_data
from workbench.interventions import explain
from workbench.interventions.explaining.explanation import TABLES
from workbench.models import table_estimators
from workbench.models.hooked import Hooked
from workbench.models.points import HookPoint

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "area": RNG.lognormal(4, 0.4, 64),
        "<town>": RNG.choice(["Ayr", "Bath", None], 64),
        "built": pd.Timestamp("2000") + pd.to_timedelta(RNG.integers(0, 9000, 64), "D"),
    },
    index=[f"house {number}" for number in range(64)],
)
X, NEW = TABLE[:60], TABLE[60:]
PRICE = X["area"] * np.where(X["<town>"] == "Bath", 5, 3) + RNG.normal(0, 10, 60)
BAND = pd.qcut(PRICE, 3, ["low", "middle", "high"])
POINTS = RNG.normal(size=(84, 4))
TARGET = POINTS[:80] @ [3, -1, 0.5, 0] + RNG.normal(size=80)


class Formula(Hooked):
    """Its mean is a function of the task, and it has nothing else."""

    def __init__(self, mean):
        super().__init__()
        self.mean, self.hook_out = mean, HookPoint()
        self.aliases = {}
        self.setup()

    def forward(self, x, y, x_query):
        return self.hook_out(self.mean(x[0], y[0], x_query[0])[None])

    def moments(self, out, y):
        return out, torch.ones_like(out)


class Vote(Hooked):
    """A classifier whose probabilities are one attention pattern's votes."""

    regresses, classifies, n_layers = False, True, 1

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([nn.ModuleDict({"attn": nn.Module()})])
        self.blocks[0].attn.hook_pattern = HookPoint()
        self.aliases = {}
        self.setup()

    def forward(self, x, y, x_query, n_classes):
        pattern = self.blocks[0].attn.hook_pattern((-torch.cdist(x_query, x)).softmax(-1))
        return (pattern @ nn.functional.one_hot(y.long(), n_classes).to(x)).log()

    def class_logits(self, out):
        return out


def ridge(x, y, x_query):
    return x_query @ torch.linalg.solve(x.T @ x + torch.eye(4), x.T @ y)


def grid(why, kind):
    table = why.table(kind)
    return table["contribution"].to_numpy().reshape(table["query"].nunique(), -1)


@pytest.fixture(scope="module")
def tiny():
    return stirred(tiny_model("table", n_inputs=8))


def test_columns_get_the_shapley_values_of_a_function_with_pairwise_interactions():
    def formula(q):
        return q[:, 0] * q[:, 1] + q[:, 2] ** 2 - 2 * q[:, 1] * q[:, 2]

    x, query = POINTS[:8], POINTS[80]  # so few rows are their own background
    why = explain(Formula(lambda x, y, q: formula(q)), x, TARGET[:8], query[None])
    exact = np.zeros(4)
    for order in itertools.permutations(range(4)):
        mixed = x.copy()
        for column in order:
            before = formula(mixed).mean()
            mixed[:, column] = query[column]
            exact[column] += (formula(mixed).mean() - before) / math.factorial(4)
    assert_allclose(grid(why, "columns")[0], exact, atol=1e-12)
    assert why.table("predictions")["baseline"][0] == pytest.approx(formula(x).mean())


def test_a_linear_models_explanations_are_its_terms_and_its_refits_and_pass_their_tests():
    x, new = POINTS[:80], POINTS[80:82]
    why = explain(Formula(ridge), x, TARGET, new)
    fitted = Ridge(fit_intercept=False).fit(x, TARGET)
    assert_allclose(grid(why, "columns"), fitted.coef_ * (new - x.mean(0)), atol=0.2)
    refits = [clone(fitted).fit(np.delete(x, i, 0), np.delete(TARGET, i)) for i in range(80)]
    effects = np.column_stack([fitted.predict(new) - own.predict(new) for own in refits])
    found, is_exact = grid(why, "rows"), why.table("rows")["exact"].to_numpy().reshape(2, -1)
    assert is_exact.sum(1).tolist() == [16, 16]
    assert_allclose(found[is_exact], effects[is_exact], atol=1e-9)
    assert np.corrcoef(found[~is_exact], effects[~is_exact])[0, 1] > 0.97
    assert np.abs(found - effects).max() < 0.1 * np.abs(effects).max()
    assert why.sentence.count("beats 6 of 6") == 2
    many = explain(Formula(ridge), x, TARGET, POINTS[80:])
    assert_allclose(grid(many, "rows")[:2], effects, atol=1e-9)


def test_the_deletion_test_fails_where_no_column_or_row_matters():
    why = explain(
        Formula(lambda x, y, q: 0 * q[:, 0] + 0 * y.sum()), POINTS[:80], TARGET, POINTS[:1]
    )
    assert why.sentence.count("beats 0 of 6") == 2
    assert not grid(why, "rows").any()


def test_gates_on_a_classifiers_attention_estimate_what_each_row_adds():
    x, labels = POINTS[:80], np.where(TARGET > 0, "up", "down")
    why = explain(Vote(), x, labels, POINTS[80:81], label="up")
    weights, is_up = np.exp(-np.linalg.norm(x - POINTS[80], axis=1)), labels == "up"
    total, votes = weights.sum(), weights @ is_up
    effects = votes / total - (votes - weights * is_up) / (total - weights)
    assert not why.table("rows")["exact"].all()
    assert_allclose(grid(why, "rows")[0], effects, rtol=0.15)


@pytest.mark.parametrize(("kind", "y"), [(TableRegressor, PRICE), (TableClassifier, BAND)])
def test_a_dataframe_is_explained_under_its_own_names_as_its_estimator_predicts(tiny, kind, y):
    fitted = kind(tiny).fit(X, y)
    why = explain(tiny, X, y, NEW[NEW.columns[::-1]][:2])
    own = fitted.predict(NEW[:2]) if y is PRICE else fitted.predict_proba(NEW[:2]).max(1)
    totals, columns, rows = (why.table(name) for name in ("predictions", "columns", "rows"))
    assert_allclose(totals["baseline"] + grid(why, "columns").sum(1), own)
    assert_allclose(why.table("layers").groupby("query")["prediction"].last(), own)
    assert columns["column"].tolist() == [*X.columns] * 2
    assert columns["value"][:3].tolist() == NEW.iloc[0].tolist()
    assert rows["query"].unique().tolist() == [*NEW.index[:2]]
    assert rows[["row", "y"]][:60].to_numpy().tolist() == [[*pair] for pair in y.items()]
    if y is BAND:
        assert totals["class"].tolist() == fitted.predict(NEW[:2]).tolist()
    assert_allclose(grid(explain(fitted, X, y, NEW.iloc[1]), "columns"), grid(why, "columns")[1:])


def test_every_table_has_a_figure_in_which_a_users_text_stays_text():
    table = pd.DataFrame(POINTS, columns=["<b>$a$", "b", "c", "d"]).rename(lambda row: row + 100)
    why = explain(Formula(ridge), table[:20], TARGET[:20], table[80:82])
    for kind in set(TABLES) - {"layers"}:
        assert len(figure_data(why.plot(kind)))
    figure = why.plot(query=181)
    assert figure_data(figure)["query"].dropna().unique().tolist() == [181]
    assert figure.layout.yaxis.ticktext[0].startswith("&lt;b&gt;&#36;a")
    assert "&lt;b&gt;" in why._repr_html_()


@pytest.mark.slow
def test_a_row_reaches_a_prediction_through_the_mean_target_of_its_category():
    rng = np.random.default_rng(1)
    shop = rng.integers(0, 14, 61)
    table = pd.DataFrame({"shop": [f"s{own}" for own in shop], "size": rng.normal(size=61)})
    y = (3 * rng.normal(size=14)[shop] + table["size"] + rng.normal(size=61))[:60]
    fitted = TableRegressor().fit(table[:60], y)
    rows = explain(fitted, table[:60], y, table[60:]).table("rows")
    # A row of the same shop pulls the prediction towards its own y.
    alike = rows[shop[:60] == shop[60]]
    assert len(alike) > 2 and np.corrcoef(alike["y"], alike["contribution"])[0, 1] > 0.8
    assert alike["contribution"].abs().mean() > 3 * rows["contribution"].abs().median()


def test_another_of_our_models_is_explained_in_the_tables_own_units():
    model, x = stirred(tiny_model("relevance", n_inputs=4)), 1000 + 50 * POINTS
    why = explain(model, x[:40], TARGET[:40], x[80:81])
    own = model.predict(x[:40], TARGET[:40], x[80:81]).mean
    assert_allclose(why.table("predictions")["prediction"], own, atol=1e-4)
    assert_allclose(why.table("layers")["prediction"].iloc[-1], own, atol=1e-4)
    assert why.table("rows")["exact"].sum() == 16


def test_nothing_contributes_to_a_constant(tiny):
    why = explain(tiny, POINTS[:36], np.full(36, 2.5), POINTS[80:81])
    assert_allclose([*grid(why, "columns")[0], *grid(why, "rows")[0]], 0, atol=1e-12)


def test_a_long_table_is_explained_by_the_part_that_predicts_each_row(tiny, monkeypatch):
    monkeypatch.setattr(table_estimators, "MAX_CONTEXT", 50)
    why = explain(tiny, POINTS[:80], TARGET, POINTS[80:81])
    own = TableRegressor(tiny).fit(POINTS[:80], TARGET).predict(POINTS[80:81])
    assert_allclose(why.table("predictions")["prediction"], own)
    assert np.count_nonzero(grid(why, "rows")) == 48


@pytest.mark.parametrize(
    ("y", "has_classes"),
    [([0, 1, 2], True), ([0, 1.0, 2], False), ([True, False, True], True), ([3, 9, 40], False)],
)
def test_y_says_whether_it_holds_classes(tiny, y, has_classes):
    assert ("class" in explain(tiny, X[:3], y, NEW).table()) == has_classes


def test_what_cannot_be_explained_rightly_is_refused(tiny):
    fitted = TableRegressor(tiny).fit(X, PRICE)
    faults = {
        "another table": lambda: explain(fitted, X, PRICE[::-1], NEW),
        "columns must be": lambda: explain(tiny, X, PRICE, NEW.rename(columns={"area": "a"})),
        "X_new is empty": lambda: explain(tiny, X, PRICE, NEW[:0]),
        "X_new has 2": lambda: explain(tiny, POINTS[:80], TARGET, POINTS[:, :2]),
        "Unknown class": lambda: explain(tiny, X, BAND, NEW, label="huge"),
        "names a class": lambda: explain(tiny, X, PRICE, NEW, label="low"),
        "no classes": lambda: explain(Formula(ridge), X, BAND, NEW),
        "n_background": lambda: explain(tiny, X, PRICE, NEW, n_background=0),
        "Unknown table": lambda: explain(tiny, X, PRICE, NEW).table("row"),
        "not the index": lambda: explain(tiny, X, PRICE, NEW).plot(query=0),
    }
    for message, call in faults.items():
        with pytest.raises(InputError, match=message):
            call()
    model = Formula(ridge)
    with model.hooks([("hook_out", lambda out, hook: 2 * out)]):
        why = explain(model, POINTS[:80], TARGET, POINTS[80:])
    with pytest.raises(InputError, match="have changed"):
        why.table("rows")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
@pytest.mark.parametrize("family", ["tabpfn", "tabicl"])
def test_another_packages_estimator_is_explained_whole(family, kind, tmp_path):
    package, has_classes = pytest.importorskip(family), kind == "Classifier"
    path = peers.write(family, tmp_path, n_classes=4 * has_classes).partition(":")[2]
    make = getattr(package, {"tabpfn": "TabPFN", "tabicl": "TabICL"}[family] + kind)
    x, new = X.drop(columns="built")[:36], NEW.drop(columns="built")[:1]
    y = (BAND.astype(str) if has_classes else PRICE)[:36]
    fitted = make(model_path=path, device="cpu", n_estimators=2).fit(x, y)

    def outputs(estimator):
        return estimator.predict_proba(new)[0] if has_classes else estimator.predict(new)

    why, whole = explain(fitted, x, y, new), outputs(fitted)
    total = why.table("predictions")["baseline"][0] + why.table()["contribution"].sum()
    assert total == pytest.approx(whole.max(), rel=1e-4)
    rows = why.table("rows").set_index("row")
    row = rows["contribution"].abs().idxmax()
    effect = (whole - outputs(clone(fitted).fit(x.drop(row), y.drop(row))))[whole.argmax()]
    assert rows["exact"].sum() == 16
    assert rows["contribution"][row] == pytest.approx(effect, rel=1e-2)
    assert why.table("layers")["prediction"].iloc[-1] == pytest.approx(total, rel=0.2)
    with pytest.raises(InputError, match="another table"):
        explain(fitted, x[:20], y[:20], new)
    with pytest.raises(InputError, match="one member"):
        explain(workbench.attach(fitted), x, y, new)


def test_a_file_is_scored_on_rows_that_no_method_saw_even_as_copies(tmp_path):
    twice = pd.concat([X.assign(price=PRICE, empty=np.nan)[:24]] * 2)
    twice.to_csv(tmp_path / "own.csv", sep=";", decimal=",", date_format="%d/%m/%Y", index=False)
    found = workbench.evaluate_table(tmp_path / "own.csv", "price")
    assert len(found.X) + len(found.X_held_out) == 48
    assert not set(found.X["area"]) & set(found.X_held_out["area"])
    assert found.X["built"].tolist() == twice["built"].iloc[found.X.index - 2].tolist()
    errors = found.predictions().eval("prediction - y")
    assert found.table()["rmse"][0] == pytest.approx(np.sqrt(np.mean(errors**2)))
    for y, message in {"built": "no numbers", "empty": "needs 20 rows", "prize": "prize"}.items():
        with pytest.raises(InputError, match=message):
            workbench.evaluate_table(tmp_path / "own.csv", y)


@pytest.mark.slow
def test_the_benchmark_finds_kernel_shap_and_explain_better_than_chance(tmp_path):
    pytest.importorskip("shap")
    pd.DataFrame(POINTS[:80]).assign(y=TARGET).to_csv(tmp_path / "a.csv", index=False)
    entry = {"name": "a", "file": "a.csv", "task": "regression"}
    (tmp_path / "index.json").write_text(json.dumps([entry, entry]))
    found = run_benchmark("tables", Settings(True, tmp_path), ["explanations", "row-explanations"])
    figures = {figure.name: figure.value for figure in found}
    for method in ("explain", "KernelSHAP with 10 background rows"):
        assert figures[f"{method}: deletion area"] > figures["random order: deletion area"]
    assert figures["a: correlation with leaving each row out"] > 0.8
