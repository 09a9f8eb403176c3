"""Attention rules, backbones, the PFN for any dimension, and their experiments."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import stirred, tiny_model
from sklearn.gaussian_process.kernels import RBF

import workbench
from workbench import InputError, TaskSet
from workbench.benchmarks.plain import PlainTwin
from workbench.kernels.exact import draw_features
from workbench.kernels.families import ARD
from workbench.models.checkpoints import fingerprint
from workbench.models.pfn.config import ModelConfig
from workbench.paper.attention import any_dimension, localisation, plots, power_flow
from workbench.paper.attention.experiments import read_experiment
from workbench.paper.attention.scoring import order_dependence

COMPARISON = """
kind = "comparison"
contexts = [12]
n_test_tasks = 4
model = { d_model = 8, n_layers = 2, n_heads = 2, d_mlp = 8, x_encoder = "linear" }
tasks = { prior = "rbf", n_context = 12, n_query = 4, spacing = "random", batch_size = 2 }
schedule = { steps = 3 }
grids = [{ study = "a", n_inputs = [2] }, { study = "b", n_inputs = [2], rules = ["strict"] }]
"""


def batch_of(n_inputs, size=3):
    tasks = TaskSet(prior="rbf", n_inputs=n_inputs, n_context=20, n_query=5, spacing="random")
    return tasks.batch(0, size)


@pytest.mark.parametrize("rule", ["strict", "vanilla"])
@pytest.mark.parametrize("weighting", ["softmax", "linear"])
@pytest.mark.parametrize("backbone", ["transformer", "cnn", "rnn", "lstm"])
def test_every_variant_is_hookable_and_keeps_queries_apart(rule, weighting, backbone):
    model, b = tiny_model(rule, weighting=weighting, backbone=backbone, n_inputs=3), batch_of(3)
    plain, (hooked, cache) = model(b.x, b.y, b.x_query), model.run_with_cache(b.x, b.y, b.x_query)
    torch.testing.assert_close(hooked, plain, atol=1e-5, rtol=0)
    torch.testing.assert_close(model(b.x, b.y, b.x_query[:, 2:3]), plain[:, 2:3], atol=1e-5, rtol=0)
    assert set(cache) == set(model.hook_dict)
    pattern = cache["blocks.1.attn.hook_pattern"]
    torch.testing.assert_close(pattern.sum(-1), torch.ones(3, 2, 5))
    other = model.run_with_cache(b.x, b.y**2, b.x_query)[1]["blocks.1.attn.hook_pattern"]
    assert torch.equal(pattern, other) == (rule == "strict")
    assert (order_dependence(model, b) < 1e-5) == (backbone == "transformer")


def test_linear_attention_is_its_formula():
    model, b = tiny_model("strict", weighting="linear"), batch_of(1)
    cache = model.run_with_cache(b.x, b.y, b.x_query)[1]
    q, k, v, z = (cache[f"blocks.1.attn.hook_{site}"].numpy() for site in "qkvz")
    q, k = (np.where(rows > 0, rows + 1, np.exp(rows)) for rows in (q, k))
    weights = np.einsum("bqhd,bkhd->bqhk", q, k)
    expected = np.einsum("bqhk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v)
    np.testing.assert_allclose(z, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["dva", "vanilla"])
def test_the_fused_path_equals_a_plain_implementation(name):
    model, b = workbench.load(name), batch_of(1)
    inputs = [torch.tensor(values).float() for values in (b.x, b.y, b.x_query)]
    torch.testing.assert_close(model(*inputs), PlainTwin(model)(*inputs), atol=2e-3, rtol=0)


@pytest.mark.parametrize("n_inputs", [1, 2, 20, 64])
def test_one_pfn_ignores_the_order_and_units_of_columns(n_inputs, rng):
    model, b = workbench.load("dva-nd"), batch_of(n_inputs)
    x, queries = (values.reshape(3, -1, n_inputs) for values in (b.x, b.x_query))
    order, unit = rng.permutation(n_inputs), 10.0 ** rng.integers(-4, 5, n_inputs)
    plain = model.predict(b.x, b.y, b.x_query)
    moved = model.predict(x[..., order] * unit + 7, b.y, queries[..., order] * unit + 7)
    np.testing.assert_allclose(moved.mean, plain.mean, atol=1e-3)
    single = model.predict(b.x[1], b.y[1], b.x_query[1])
    np.testing.assert_allclose(single.mean, plain.mean[1], atol=1e-3)


def test_one_pfn_finds_the_input_that_matters_and_names_a_wrong_shape(rng):
    model, x = workbench.load("dva-nd"), rng.uniform(-1, 1, (250, 6))
    x[:, 4] = 3
    y = np.sin(3 * x[:, 2])
    assert np.abs(model.predict(x[:200], y[:200], x[200:]).mean - y[200:]).mean() < 0.06
    w = model.run_with_cache(x, y, x)[1]["blocks.5.attn.hook_relevance"]
    assert w[0].sum(1).argmax() == 2
    for context, queries, message in ((np.ones((250, 65)), x, "1 to 64"), (x, x[:, :5], "x_query")):
        with pytest.raises(InputError, match=message):
            model.predict(context, y, queries)


def test_relevance_attention_is_a_gaussian_of_the_scaled_distance():
    model, b = stirred(tiny_model("relevance", n_inputs=4)), batch_of(3, 1)
    cache = model.run_with_cache(b.x, b.y, b.x_query)[1]
    w, pattern = (cache[f"blocks.1.attn.hook_{s}"][0].numpy() for s in ("relevance", "pattern"))
    gram = RBF(w[:, 1] ** -0.5)(cache["q"][0].numpy(), cache["k"][0].numpy())
    np.testing.assert_allclose(
        pattern[1] / pattern[1].sum(1)[:, None], gram / gram.sum(1)[:, None], atol=1e-4
    )


def test_the_ard_kernel_is_scikit_learns_and_its_features_agree(rng):
    kernel, x = ARD(np.array([0.5, 2.0, np.inf])), rng.uniform(-1, 1, (6, 3))
    np.testing.assert_allclose(kernel(x), RBF([0.5, 2.0])(x[:, :2]))
    draws = draw_features(kernel, x, rng, 4000, n_features=200)
    np.testing.assert_allclose(draws.T @ draws / 4000, kernel(x), atol=0.1)


def test_the_theorem_needs_the_keys_norm_and_tied_weights():
    model, b = tiny_model("strict", x_encoder="linear", n_inputs=3), batch_of(3)
    _, bare, normed, whole = localisation.theorem_errors(model, b)["error"]
    assert bare > 0.05 > 1e-5 > max(normed, whole)
    _, _, normed, whole = localisation.theorem_errors(stirred(model), b)["error"]
    assert normed > 0.01 > 1e-5 > whole


def test_localisation_tells_a_local_pattern_from_a_flat_one():
    model, b = tiny_model("relevance", n_inputs=2), batch_of(2)
    assert (localisation.attention_by_distance(model, b)["correlation"] < -0.9).all()
    with model.hooks([(lambda name: name.endswith("attn.hook_k"), lambda k, hook: 0 * k)]):
        flat = localisation._patterns(model, b, 1)
    np.testing.assert_allclose(flat, 1 / 20, rtol=1e-5)


def test_a_model_of_several_inputs_is_probed_beside_the_controls_that_apply(cli):
    sizes = ("--n-inputs", 3, "--n-tasks", 20, "--n-context", 12)
    status, out, _ = cli("probe", "--model", "dva-nd", "--task", "relevance", *sizes)
    assert (status, "untrained twin" in out, "periodogram" in out) == (0, True, False)


def test_a_comparison_shares_runs_and_resumes(cli, tmp_path):
    (tmp_path / "mine.toml").write_text(COMPARISON)
    command = ("experiment", tmp_path / "mine.toml", "--out", tmp_path / "out")
    assert cli(*command)[0] == 0
    first = (tmp_path / "out/scores.csv").read_text()
    scores = pd.read_csv(tmp_path / "out/scores.csv")
    assert scores["rule"].tolist() == ["strict", "vanilla", "strict"]
    assert scores["model"].nunique() == len(list((tmp_path / "out/runs").iterdir())) == 2
    np.testing.assert_allclose(scores["excess_mse"], scores["mse"] - scores["gp_mse"], rtol=1e-4)
    assert (cli(*command)[0], (tmp_path / "out/scores.csv").read_text()) == (0, first)
    assert "another kind" in cli("experiment", "power-flow", "--out", tmp_path / "out")[2]


def test_a_comparison_of_a_rule_that_the_slides_lack_is_drawn_under_its_own_name():
    shipped = workbench.load_results("attention")
    tables = {
        name: table.replace({"rule": {"vanilla": "relevance"}}).query("study == 'scaling'")
        for name, table in shipped.tables.items()
    }
    figures = [
        replace(shipped, tables=tables).plot(),
        plots.curves_figure(tables["curves"]),
        plots.backbones_figure(tables["scores"], "nll", "NLL"),
    ]
    for figure in figures:
        assert [trace.name for trace in figure.data][:2] == ["DVA", "relevance"]


@pytest.mark.slow
def test_the_feeder_has_its_published_lowest_voltage_and_is_learned():
    pytest.importorskip("pandapower")
    nominal = power_flow.solve_feeder(np.zeros((1, 64)), 0.5).voltages[:, 0]
    assert (nominal.argmin() + 2, round(nominal.min(), 4)) == (18, 0.9131)  # Baran and Wu, 1989
    flows = power_flow.solve_feeder(np.random.default_rng(5).uniform(-1, 1, (210, 64)), 0.5)
    found = workbench.load("dva-64d").predict(
        flows.loads[:200], flows.voltages[:, :200], flows.loads[200:]
    )
    assert np.abs(found.mean - flows.voltages[:, 200:]).mean() < 1e-3


@pytest.mark.slow
def test_the_power_flow_experiment_scores_every_method(tmp_path):
    pytest.importorskip("pandapower")
    spec = power_flow.PowerFlow(n_context=12, n_query=3, models=["dva-64d-cnn"])
    tables = workbench.run_experiment(spec, tmp_path).tables
    assert tables["scores"]["method"].tolist() == ["mean", "ridge", power_flow.GPS, "dva-64d-cnn"]
    assert tables["scores"]["mae"].between(1e-4, 2e-2).all()
    assert tables["densities"]["truth"].between(0.88, 0.95).all()


def test_one_pfn_beats_ridge_on_a_curved_table(tmp_path, rng):
    table = pd.DataFrame(rng.uniform(0, 100, (130, 3)), columns=list("abc"))
    table.assign(y=np.sin(table.a / 20) + table.b / 100).to_csv(
        tmp_path / "t.csv", sep=";", decimal=",", index=False
    )
    spec = any_dimension.AnyDimension(
        n_inputs=[2], n_tasks=20, n_context=100, tables=["t.csv"], n_splits=1
    )
    tables = workbench.run_experiment(spec, tmp_path / "out", data=tmp_path).tables
    rmse = tables["tables"].set_index("method")["rmse"]
    assert rmse["dva-nd"] < rmse["ridge"] / 2
    assert 0.95 < tables["reference"]["ratio"].item() < 1.5
    r2 = tables["relevance"].query("layer == 9").set_index("source")["r2"]
    assert r2["model"] > 0.4 > r2["shuffled labels"]


@pytest.mark.parametrize(
    "name", ["attention", "attention-start", "power-flow", "any-dimension", "cookbook-time"]
)
def test_shipped_results_come_from_the_shipped_configs_and_weights(name):
    record, spec = workbench.load_results(name).record, read_experiment(name)
    assert type(spec).parse(record["spec"]) == spec
    load = workbench.load_decoder if name == "cookbook-time" else workbench.load
    assert {model: fingerprint(load(model)) for model in record["models"]} == record["models"]


@pytest.mark.parametrize(
    "settings",
    [{"weighting": "linear"}, {"attention": "cross", "backbone": "cnn"}, {"d_affinity": 32}],
)
def test_settings_that_conflict_are_refused(settings):
    with pytest.raises(InputError, match="attention"):
        ModelConfig.parse(settings)


@pytest.mark.parametrize("rule", ["strict", "vanilla", "cross"])
def test_q_and_k_start_equal_unless_told_otherwise(rule):
    usual, default = tiny_model(rule), tiny_model(rule, qk_start="independent")
    assert usual.W_Q.equal(usual.W_K)
    assert not default.W_Q.equal(default.W_K)
    assert default.untrained_twin().W_K.equal(default.W_K)
    with pytest.raises(ValueError, match="qk_start"):
        tiny_model("stationary", qk_start="independent")
