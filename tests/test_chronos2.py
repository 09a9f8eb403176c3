"""Chronos-2 beside its own package: a small random one, and once the published weights."""

from pathlib import Path

import numpy as np
import pandas as pd
import peers
import pytest
import torch
from conftest import skipped_without_the_hub
from numpy.testing import assert_allclose

import workbench
from workbench import interventions
from workbench.benchmarks.plain_chronos import plain_map

pytestmark = pytest.mark.slow
rng = np.random.default_rng(0)
X, AHEAD = np.arange(30.0), np.arange(30.0, 37)
Y = 50 + 10 * np.sin(X / [[1.0], [2], [3]]) + rng.normal(size=(3, 30))
M4 = Path(__file__).parents[2] / "shared/data/m4/hourly-train.csv.gz"


@pytest.fixture(scope="module")
def name(tmp_path_factory):
    return peers.write("chronos", tmp_path_factory.mktemp("chronos2"), version=2)


@pytest.fixture(scope="module")
def model(name):
    return workbench.load(name)


@pytest.fixture(scope="module")
def published():
    pytest.importorskip("chronos")
    with skipped_without_the_hub():
        return workbench.load("chronos:amazon/chronos-2")


def by_the_package(location, inputs, n_steps):
    from chronos import Chronos2Pipeline

    pipeline = Chronos2Pipeline.from_pretrained(location.removeprefix("chronos:"))
    quantiles, _ = pipeline.predict_quantiles(inputs, n_steps, quantile_levels=[0.1, 0.5, 0.9])
    low, median, high = torch.cat(quantiles).numpy().transpose(2, 0, 1)
    return median, abs(high - low) / (2 * 1.2815515655)


def test_it_agrees_with_its_package_where_values_and_whole_patches_are_missing(name, model):
    y = Y.copy()
    y[0, 3], y[1, 10:19] = np.nan, np.nan
    ours = model.predict(X, y, AHEAD)
    assert_allclose([ours.mean, ours.std], by_the_package(name, list(y), 7), atol=2e-3)
    kept = ~np.isnan(y[1])
    assert_allclose(model.predict(X[kept], y[1, kept], AHEAD).mean, ours.mean[1], atol=2e-3)


def with_covariates():
    known, past = rng.normal(size=(2, 3, 37))
    past[:, 30:], past[0, 4] = np.nan, np.nan
    x = np.stack([np.tile(np.arange(37.0), (3, 1)), past, known], axis=2)
    return x[:, :30], x[:, 30:]


def test_covariates_are_further_inputs_and_agree_with_its_package(name, model):
    x, x_query = with_covariates()
    inputs = [
        {
            "target": y,
            "past_covariates": {"a": own[:, 1], "b": own[:, 2]},
            "future_covariates": {"b": ahead[:, 2]},
        }
        for y, own, ahead in zip(Y, x, x_query, strict=True)
    ]
    ours = model.predict(x, Y, x_query)
    assert_allclose([ours.mean, ours.std], by_the_package(name, inputs, 7), atol=2e-3)
    assert abs(ours.mean - model.predict(X, Y, AHEAD).mean).max() > 0.05


def test_group_attention_is_hooked_within_each_task(model):
    x, x_query = with_covariates()
    out, cache = model.run_with_cache(x, Y, x_query)
    torch.testing.assert_close(out, model(x, Y, x_query), atol=1e-4, rtol=0)
    assert cache["blocks.0.group_attn.hook_pattern"].shape == (3, 2, 3, 11, 3)
    assert (cache["resid_post", 0].shape, cache["h"].shape) == ((3, 11, 3, 16), (3, 2, 16))
    alone = torch.eye(3)[:, None].log()
    hooks = [(lambda n: n.endswith("group_attn.hook_attn_scores"), lambda s, hook: s + alone)]
    cut_off = model.run_with_hooks(x, Y, x_query, fwd_hooks=hooks)
    torch.testing.assert_close(cut_off, model(X, Y, AHEAD), atol=1e-4, rtol=0)


def test_h_is_the_forecasts_rows_and_probes_read_the_contexts(model):
    out, cache = model.run_with_cache(X, Y, AHEAD[::2])
    torch.testing.assert_close(model.output_from(cache["h"], X, Y, AHEAD[::2]), out)
    context, queries = model.rows_of_points(X, Y, AHEAD)
    assert context[0].tolist() == [0, 0, *np.repeat(range(1, 8), 4)]
    assert queries[0].tolist() == [-2] * 4 + [-1] * 3
    stream = model.run_with_cache(X, Y, X)[1]["resid_post", 0]
    assert model.probed_rows(model.hook_at("resid_post", 0), stream, 30).equal(stream[:, :8])


def test_resumed_and_screened_maps_equal_plain_hooks_on_the_package(model):
    pairs = interventions.make_pairs(n_pairs=3, n_context=30, vary="period", n_query=6)
    expected = plain_map(model.module, pairs.base, pairs.donor, 6)
    assert model.resumable(pairs.x, pairs.base, pairs.x_query) and abs(expected).max() > 0.01
    exact = interventions.patching_map(model, pairs, controls=False)
    assert_allclose(exact["effect"], expected, atol=1e-4)
    screened = interventions.attribution_map(model, pairs, n_checked=2, controls=False)
    assert_allclose(
        screened["effect"][screened["is_exact"]], expected[screened["is_exact"]], atol=1e-4
    )
    assert screened["is_exact"].sum() == 2


def test_skipping_repeating_and_swapping_equal_a_rearranged_network(name, model):
    tasks = workbench.TaskSet(prior="seasons", n_context=32)
    blocks = model.module.encoder.block
    for surgery, order in (("skip", [1]), ("repeat", [0, 0, 1]), ("swap", [1, 0])):
        found = interventions.layer_surgery(model, tasks, surgery, n_tasks=3, controls=False)
        batch = tasks.with_queries().batch(0, 3)
        network = workbench.load(name).module
        network.encoder.block = torch.nn.ModuleList([blocks[index] for index in order])
        out = network(torch.tensor(batch.y).float(), num_output_patches=4).quantile_preds[:, 4]
        expected = ((out.numpy() - batch.y_query) ** 2).mean(1) / batch.y.var(1)
        assert_allclose(found.edited["model", 0], expected, rtol=1e-3)


@pytest.mark.parametrize("architecture", ["patches", "density"])
def test_a_decoder_trains_on_a_foreign_model(architecture, name, tmp_path):
    source = name if architecture == "patches" else peers.write("tabicl", tmp_path)
    tasks = {"prior": "spectral-mixture", "n_tasks": 16, "n_context": 24, "batch_size": 8}
    config = {"kind": "decoder", "name": "own", "tasks": [tasks], "schedule": {"steps": 3}}
    config["decoder"] = {"architecture": architecture, "model": source, "width": 8}
    decoder = workbench.load_decoder(workbench.train(config, tmp_path / "own"))
    slow, fast = (decoder.ignoring_fast_cycles().decode(X[:24], y[:24]) for y in Y[1:])
    assert abs(slow.spectrum.weights - fast.spectrum.weights).max() > 0
    config["decoder"]["architecture"] = "peaks"
    with pytest.raises(workbench.InputError, match="not one of our own"):
        workbench.train(config, tmp_path / "refused")


def test_the_published_model_agrees_with_its_package_and_copies_motifs(published):
    batch = workbench.TaskSet(prior="motifs", n_context=256).with_queries().batch(0, 2)
    ours = published.predict(batch.x, batch.y, batch.x_query)
    expected = by_the_package("amazon/chronos-2", list(batch.y), 16)
    assert_allclose([ours.mean, ours.std], expected, atol=1e-3)
    assert np.mean((ours.mean - batch.y_query) ** 2) < 0.3


@pytest.mark.skipif(not M4.exists(), reason="M4's series are not beside the project")
def test_a_whole_stream_gives_one_on_raw_real_series(published):
    rows = pd.read_csv(M4, index_col=0).to_numpy()[::50, :112]
    pairs = interventions.make_pairs(workbench.TaskSet.from_series(list(rows), n_query=16), 2)
    for layer in (0, 6):
        found = interventions.patch(published, pairs, "resid_post", layer, controls=False)
        assert found.value == pytest.approx(1, abs=1e-4)


def test_the_shipped_decoder_finds_a_tone(published):
    x = np.linspace(0, 10, 96)
    y = np.sin(2 * np.pi * 0.4 * x) + 0.1 * rng.normal(size=96)
    decoder = workbench.load_decoder("chronos-2")
    spectrum = decoder.decode(x, y).spectrum
    assert spectrum.frequencies[spectrum.weights.argmax()] == pytest.approx(0.4, abs=0.03)
    with pytest.raises(workbench.InputError, match="evenly spaced"):
        decoder.decode(x**2, y)
