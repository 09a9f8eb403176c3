import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import tiny_model
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import probes
import workbench
from probes.ridge import ALPHAS
from probes.seeding import seeded
from workbench.probing.study import ProbeStudy, Reading


@pytest.fixture
def planted(rng):
    X = rng.normal(size=(400, 12)) * rng.uniform(0.01, 100, 12)
    return X, X[:, :2] / X[:, :2].std(0) + 0.1 * rng.normal(size=(400, 2))


def test_the_ridge_path_equals_scikit_learns(planted):
    X, y = planted
    fits = [make_pipeline(StandardScaler(), Ridge(a)).fit(X[:20], y[:20]) for a in ALPHAS]
    best = max(fits, key=lambda fit: fit.score(X[20:], y[20:]))
    ours = probes.RidgeProbe().fit(X[:20], y[:20], X[20:], y[20:])
    assert ours.alpha_ == best[1].alpha
    np.testing.assert_allclose(ours.predict(X), best.predict(X), atol=1e-8)


@pytest.mark.parametrize("alpha", [1e-3, 1.0])
def test_ridge_with_more_features_than_rows_equals_scikit_learns(alpha, rng):
    X, y = rng.normal(size=(30, 50)), rng.normal(size=(30, 2))
    X[:, 0] = 0.1
    theirs = make_pipeline(StandardScaler(), Ridge(alpha)).fit(X[:20], y[:20])
    ours = probes.RidgeProbe(alpha).fit(X[:20], y[:20])
    np.testing.assert_allclose(ours.predict(X[20:]), theirs.predict(X[20:]), atol=1e-8)


def test_without_standardising_the_mlp_misses_a_faint_feature(rng):
    y = rng.normal(size=200)
    X = 1 + 1e-4 * y[:, None]
    mlps = (probes.MLPProbe((16,), 0, 1e-2, 20, standardise=flag) for flag in (True, False))
    standardised, raw = (probes.evaluate(X, y, mlp).r2 for mlp in mlps)
    assert standardised > 0.8 > 0.1 > raw


@pytest.mark.parametrize("setting", [{"max_epochs": 0}, {"batch_size": 0}, {"dropout": 1}])
def test_an_mlp_that_could_not_train_is_refused(setting, planted):
    with pytest.raises(ValueError, match=next(iter(setting))):
        probes.MLPProbe(**setting).fit(*planted)


def test_a_fixed_mixing_weight_is_the_amplitude_at_1_hz():
    batch = workbench.TaskSet(prior="mixing-weight-fixed", n_context=41).batch(0, 5)
    amplitudes = np.abs(np.fft.rfft(batch.y[:, :-1])) / 20  # 0.5 Hz apart
    np.testing.assert_allclose(amplitudes[:, 2], batch.params["weight"])
    np.testing.assert_allclose(amplitudes[:, 6], 1 - batch.params["weight"])


def test_the_ridge_probe_keeps_scikit_learns_contract():
    check_estimator(probes.RidgeProbe(), on_skip=None)


@pytest.mark.parametrize("probe", [probes.RidgeProbe(), probes.MLPProbe(max_epochs=30)])
def test_a_probe_finds_a_planted_signal_and_misses_shuffled_labels(probe, planted):
    scores = probes.evaluate_with_controls(*planted, probe=probe)
    found = scores["features"]
    assert found.r2 == pytest.approx(r2_score(found.truth, found.predicted))
    assert 0.85 < found.low < found.r2 < found.high
    assert scores["shuffled labels"].r2 < 0.05


def test_attention_pooling_finds_what_the_mean_hides(rng):
    X, y = rng.normal(size=(400, 20, 4)), rng.normal(size=400)
    X[:, 0, 0], X[:, 0, 1] = 6, y  # one marked point holds the label
    probe = probes.AttentionProbe(hidden=(), learning_rate=1e-2, max_epochs=40)
    assert probes.evaluate(X, y, probe).r2 > 0.8 > 0.3 > probes.evaluate(probes.pool(X), y).r2


def test_the_split_is_by_task_and_test_rows_do_not_touch_the_fit(planted):
    groups = np.arange(400) // 4
    split = probes.split_tasks(400, groups=groups)
    tasks = [set(groups[rows]) for rows in (split.train, split.validation, split.test)]
    assert [len(part) for part in tasks] == [65, 15, 20]
    assert len(set.union(*tasks)) == 100
    X, y = planted
    before = probes.evaluate(X, y, split=split).probe.coef_
    X[split.test] *= 1000
    np.testing.assert_array_equal(probes.evaluate(X, y, split=split).probe.coef_, before)


def test_more_data_scores_higher(planted):
    curve = probes.data_efficiency(*planted, sizes=[8, 200])
    assert curve[8].high < curve[200].low


def test_geometry(rng):
    X = rng.normal(size=(60, 5))
    rotated = 3 * X @ np.linalg.qr(rng.normal(size=(5, 5))).Q
    assert probes.cka(X, rotated) == pytest.approx(1)
    assert probes.distance_correlation(X, rotated) == pytest.approx(1)
    assert probes.cka(X, rng.normal(size=(60, 5))) < 0.3
    X[:30] += 30
    for method in ("pca", "tsne"):
        assert probes.distance_correlation(probes.embed(X, method), np.arange(60) < 30) > 0.9
    assert not probes.embed(np.ones((20, 3)), "umap").any()
    with pytest.raises(ValueError, match="at least 10 samples"):
        probes.embed(X[:4], "umap")


def test_phase_invariance_splits_the_variance():
    phases = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    grid = np.array([[[f, 0.1 * np.cos(p), 0.1 * np.sin(p)] for p in phases] for f in (-1, 1)])
    found = probes.phase_invariance(grid)
    assert found.ratio == pytest.approx(0.01)
    np.testing.assert_allclose(np.linalg.norm(found.loops, axis=2), 0.1)


def test_probes_and_help_load_nothing_heavy():
    code = (
        "import sys, probes; assert 'workbench' not in sys.modules; import workbench.cli;"
        "print(sorted({'torch', 'umap', 'dash'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_the_command_reads_frequency_from_h_and_not_from_v(cli):
    status, out, _ = cli("probe", "--n-tasks", 200, "--json")
    r2 = {(row["site"], row["source"]): row["r2"] for row in json.loads(out)}
    assert status == 0
    assert min(r2["h", "model"], r2["h", "periodogram"]) > 0.99
    assert max(r2["v", "model"], r2["h", "shuffled labels"], r2["h", "raw y"]) < 0.3
    assert "untrained twin" in cli("probe", "--n-tasks", 200)[1]
    assert "n_train" in cli("probe", "--n-tasks", 200, "--curve")[1]


@pytest.mark.parametrize(
    "flag",
    [
        ("--site", "hh"),
        ("--layer", 9),
        ("--head", 0),
        ("--task", "x"),
        ("--n-tasks", 5),
        ("--device", "gpu"),
    ],
)
def test_a_wrong_probe_flag_is_one_line(cli, flag):
    status, out, error = cli("probe", *flag)
    assert (status, out, error.count("\n")) == (2, "", 1)


def test_a_heads_features_are_its_slice_of_the_layer():
    study = ProbeStudy(tiny_model(), workbench.TaskSet(prior="frequency", n_tasks=20, n_context=16))
    layer, head = (study.features(Reading(site="z", layer=0, head=h)) for h in (None, 1))
    np.testing.assert_array_equal(head, layer[:, 8:])


def test_geometry_is_blind_to_offsets_units_and_constant_columns(rng):
    h = rng.normal(size=(40, 6))
    for dtype in ("f4", "f8"):
        padded = np.hstack([h, np.full((40, 9), 1.7e9)]).astype(dtype)
        for other in (100 * h + 1.7e9, padded, 1e-200 * h, 1e200 * h):
            assert probes.distance_correlation(h, other) == pytest.approx(1)
            assert probes.cka(h, other) == pytest.approx(1)
    wide = rng.normal(size=(40, 300))
    a, b = ((v - v.mean(0)) @ (v - v.mean(0)).T for v in (h, wide))
    expected = (a * b).sum() / (np.linalg.norm(a) * np.linalg.norm(b))
    assert probes.cka(h, wide) == pytest.approx(expected)
    assert probes.distance_correlation(np.eye(40), h) == 0


def test_rows_that_differ_by_rounding_have_no_geometry(rng):
    noise = rng.normal(size=(40, 5))
    rounded = (np.array([1, -2, 3, 0.5, 1e-4]) + 1e-7 * noise).astype("f4")
    assert probes.cka(rounded, noise) == 0
    assert not probes.embed(rounded).any()


def test_an_accelerator_in_use_is_seeded_and_restored(monkeypatch):
    generator = torch.Generator().manual_seed(5)
    backend = SimpleNamespace(
        is_available=lambda: True,
        device_count=lambda: 1,
        manual_seed=generator.manual_seed,
        get_rng_state=lambda index: generator.get_state(),
        set_rng_state=lambda state, index: generator.set_state(state),
    )
    device = torch.device("mps")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: device)
    monkeypatch.setattr(torch, "get_device_module", lambda _: backend)
    with seeded(7):
        assert generator.initial_seed() == torch.initial_seed() == 7
    assert generator.initial_seed() == 5
    backend.is_initialized = lambda: False
    with seeded(7):
        assert generator.initial_seed() == 5


def test_one_name_stands_for_a_list_of_one():
    tasks = workbench.TaskSet(prior="two-frequencies", n_tasks=30, n_context=12)
    found = workbench.probe(tiny_model(), tasks, targets="f2", controls="periodogram")
    assert (found.targets, list(found.controls)) == (("f2",), ["periodogram"])


def test_a_sweep_sets_how_long_its_networks_train(tmp_path):
    tasks = workbench.TaskSet(prior="frequency", n_tasks=30, n_context=12)
    expected = workbench.probe("dva", tasks, probe=probes.MLPProbe(max_epochs=2), controls=())
    spec = {"probes": ["mlp"], "max_epochs": 2, "n_tasks": 30, "n_context": 12, "controls": []}
    assert workbench.sweep(spec, tmp_path)["r2"].item() == pytest.approx(expected.score.r2)
