"""Each adapter beside its own package. Only Chronos has real weights here, and only in one test."""

import copy
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import peers
import pytest
import torch
from conftest import skipped_without_the_hub

import workbench
from workbench.models.adapters import files
from workbench.models.twins import stream_change

pytestmark = pytest.mark.slow

VARIANTS = {
    "chronos": ("chronos", {}),
    "pfns": ("pfns", {}),
    "pfns in one column": ("pfns", {"attention_between_features": False, "steps": 3}),
    "pfns with extras": (
        "pfns",
        {
            "steps": 3,
            "model_extra_args": {
                "second_mlp": True,
                "multiquery_item_attention": True,
                "layer_norm_with_elementwise_affine": True,
            },
        },
    ),
    "tabicl": ("tabicl", {}),
    "tabicl, norms last": ("tabicl", {"norm_first": False}),
} | {f"tabpfn {version}": ("tabpfn", {"version": version}) for version in peers.TABPFN}
X = np.linspace(-1, 1, 21)
Y = np.stack([np.sin(5 * X) + 0.3, 0.5 * np.cos(9 * X), X**3])
AHEAD = 1 + 0.1 * np.arange(1, 6)
CLOSE = {"atol": 1e-5, "rtol": 0}


@pytest.fixture(scope="module", params=VARIANTS)
def name(request, tmp_path_factory):
    family, settings = VARIANTS[request.param]
    return peers.write(family, tmp_path_factory.mktemp(family), **settings)


@pytest.fixture(scope="module")
def model(name):
    return workbench.load(name)


def by_chronos(path, y, n_steps=5):
    from chronos import ChronosBoltPipeline

    pipeline = ChronosBoltPipeline.from_pretrained(path)
    quantiles, mean = pipeline.predict_quantiles(
        torch.tensor(y).float()[None], n_steps, quantile_levels=[0.1, 0.9]
    )
    return mean[0], (quantiles[0, :, 1] - quantiles[0, :, 0]).abs() / (2 * 1.2815515655)


def by_pfns(path, y):
    from pfns.train import MainConfig

    checkpoint = torch.load(path, weights_only=False)
    network = MainConfig.from_dict(checkpoint["config"]).model.create_model().eval()
    network.load_state_dict(checkpoint["model_state_dict"])
    with torch.no_grad():
        logits = network(*(torch.tensor(v).float()[None, :, None] for v in (X, y, AHEAD)))[0]
    return network.criterion.mean(logits), network.criterion.variance(logits).sqrt()


def by_tabicl(path, y):
    from tabicl import TabICLRegressor

    plain = {"n_estimators": 1, "norm_methods": "none", "allow_auto_download": False}
    fitted = TabICLRegressor(model_path=path, device="cpu", **plain).fit(X[:, None], y)
    found = fitted.predict(AHEAD[:, None], output_type=["mean", "raw_quantiles"])
    return found["mean"], found["raw_quantiles"].std(-1, ddof=1)


def by_tabpfn(path, y):
    from tabpfn import TabPFNRegressor
    from tabpfn.preprocessing import PreprocessorConfig

    no_transforms = {
        "PREPROCESS_TRANSFORMS": [PreprocessorConfig("none")],
        "REGRESSION_Y_PREPROCESS_TRANSFORMS": (None,),
        "FINGERPRINT_FEATURE": False,
    }
    plain = {
        "n_estimators": 1,
        "softmax_temperature": 1,
        "inference_config": no_transforms,
        "inference_precision": torch.float32,  # else bfloat16, on a CPU that has it
    }
    fitted = TabPFNRegressor(model_path=path, device="cpu", **plain).fit(X[:, None], y)
    found = fitted.predict(AHEAD[:, None], output_type="full")
    return found["mean"], found["criterion"].variance(found["logits"]).sqrt()


def test_it_predicts_as_its_package_does(name, model):
    family, _, path = name.partition(":")
    ours = model.predict(X, Y, AHEAD)
    for task, y in enumerate(Y[:2]):
        mean, std = globals()[f"by_{family}"](path, y)
        np.testing.assert_allclose(ours.mean[task], mean, **CLOSE)
        np.testing.assert_allclose(ours.std[task], std, **CLOSE)
    assert np.ptp(ours.mean, axis=0).min() > 1e-3


def test_the_units_of_x_and_y_do_not_matter_where_the_package_standardises(name, model):
    clean = model.predict(X, Y, AHEAD).mean
    task = 1.7e9 + 60 * X, 1e9 + 3 * Y, 1.7e9 + 60 * AHEAD
    if name.startswith("pfns"):
        with pytest.raises(workbench.InputError, match="Standardise y"):
            model.predict(*task)
    else:
        np.testing.assert_allclose((model.predict(*task).mean - 1e9) / 3, clean, atol=1e-3)


def test_a_whole_stream_gives_the_donors_output_whatever_its_level_and_scale(name, model):
    x = np.linspace(-1, 1, 300 if name.startswith("chronos") else 21)  # more than Chronos reads
    base, donor = np.sin(5 * x)[None], (1 + 2 * x + 0.3 * np.cos(40 * x))[None]
    out, cache = model.run_with_cache(x, donor, x, names_filter=model.hook_at("resid_post", 1))
    hook = model.hook_at("resid_post", 1), lambda stream, hook: cache[hook.name]
    patched = model.run_with_hooks(x, base, x, fwd_hooks=[hook])
    torch.testing.assert_close(
        patched, model.in_units_of(base, out, x, donor, x), atol=1e-4, rtol=0
    )


def test_reading_every_hook_and_patching_a_run_with_itself_change_nothing(model):
    out, cache = model.run_with_cache(X, Y, AHEAD)
    assert set(cache) == set(model.hook_dict)
    assert {len(activation) for activation in cache.values()} == {len(Y)}
    torch.testing.assert_close(out, model(X, Y, AHEAD), **CLOSE)
    same = [(lambda name: True, lambda activation, hook: cache[hook.name].clone())]
    assert torch.equal(model.run_with_hooks(X, Y, AHEAD, fwd_hooks=same), out)
    assert not model.is_edited


def test_each_task_has_its_own_rows_at_every_hook(model):
    together, alone = (model.run_with_cache(X, y, AHEAD)[1] for y in (Y, Y[1]))
    for hook in model.hook_dict:
        torch.testing.assert_close(together[hook][1:2], alone[hook], atol=1e-4, rtol=1e-4)


def test_a_heads_pattern_and_output_are_the_same_head(model):
    def silenced(site, axis):
        hook = model.hook_at(site, 0), lambda a, hook: a.index_fill(axis, torch.tensor(1), 0)
        return model.run_with_hooks(X, Y, AHEAD, fwd_hooks=[hook])

    torch.testing.assert_close(silenced("pattern", 1), silenced("z", 2), **CLOSE)
    assert (silenced("z", 2) - model(X, Y, AHEAD)).abs().max() > 1e-4
    cache = model.run_with_cache(X, Y, AHEAD)[1]
    torch.testing.assert_close(cache["attn_scores", 1].softmax(-1), cache["pattern", 1])


def test_the_parts_of_the_stream_sum_to_it(model):
    cache = model.run_with_cache(X, Y, AHEAD)[1]
    for layer, stream in ((None, ("resid_post", -1)), (1, ("resid_pre", 1))):
        torch.testing.assert_close(cache.decompose_resid(layer).sum(0), cache[stream], **CLOSE)
    if "resid_mid" in model.sites:
        parts = cache.decompose_resid(1, mlp_input=True)
        torch.testing.assert_close(parts.sum(0), cache["resid_mid", 1], **CLOSE)


def test_h_is_what_the_output_is_read_from(model):
    out, cache = model.run_with_cache(X, Y, AHEAD)
    donated = [("h", lambda h, hook: cache["h"].roll(1, 0))]
    patched = model.run_with_hooks(X, Y, AHEAD, fwd_hooks=donated)
    torch.testing.assert_close(patched, out.roll(1, 0), **CLOSE)
    if not model.is_forecaster:
        torch.testing.assert_close(model.unembed(cache["h"]), out, **CLOSE)
        weights = model.query_attention(model.hook_at("pattern"), cache["pattern", -1], 21, 5)
        assert weights.shape == (3, 2, 5, 21)


def test_a_gradient_matches_a_small_nudge(model):
    hook = model.hook_at("z", 0)
    gradient = model.run_with_cache(X, Y, AHEAD, names_filter=hook, incl_bwd=True)[1][
        f"{hook}_grad"
    ]
    nudge = 0.01 * gradient / gradient.norm()

    def total(sign):
        with model.hooks([(hook, lambda z, hook: z + sign * nudge)]):
            return model.readout(X, Y, AHEAD).sum().item()

    assert (total(1) - total(-1)) / 0.02 == pytest.approx(gradient.norm().item(), rel=0.05)


def test_a_twin_computes_and_shares_no_trained_tensor(name):
    model = workbench.load(name)
    for weight in model.parameters():
        weight += 0.01
    trained, twin = dict(model.named_parameters()), model.untrained_twin()
    assert not [name for name, new in twin.named_parameters() if torch.equal(new, trained[name])]
    assert np.ptp(twin.predict(X, Y, AHEAD).mean, axis=0).all()
    assert stream_change(twin, X, Y, AHEAD) > 0.1


def test_a_model_that_pfns_trained_has_learnt_its_prior(tmp_path):
    model = workbench.load(peers.write("pfns", tmp_path, steps=150))
    levels = np.array([[-1.0], [1.0]])
    errors = [
        m.predict(X[::2], levels + 0 * X[::2], [0.0]).mean - levels
        for m in (model, model.untrained_twin())
    ]
    assert np.abs(errors[0]).max() < 0.4 < np.abs(errors[1]).max()


def test_chronos_with_its_real_weights_continues_a_sine():
    pytest.importorskip("chronos")
    hub_name = "amazon/chronos-bolt-tiny"
    with skipped_without_the_hub():
        model = workbench.load(f"chronos:{hub_name}")
    x = np.arange(240.0)
    y, ahead = np.sin(2 * np.pi * x / 24), np.arange(240.0, 310)
    with pytest.warns(UserWarning, match="prediction length"):
        ours, (mean, std) = model.predict(x, y, ahead), by_chronos(hub_name, y, len(ahead))
    np.testing.assert_allclose(ours.mean, mean, **CLOSE)
    np.testing.assert_allclose(ours.std, std, **CLOSE)
    assert np.abs(ours.mean - np.sin(2 * np.pi * ahead / 24))[:24].max() < 0.3
    out, cache = model.run_with_cache(x, y, x)
    assert (model.n_layers, cache["pattern", 0].shape) == (8, (1, 4, 16, 16))
    torch.testing.assert_close(out, model(x, y, x), **CLOSE)
    new = model.untrained_twin().run_with_cache(x, y, x)[1]
    for layer in model.layers:
        assert (new["resid_post", layer] - new["resid_pre", layer]).norm() > 0.1 * new[
            "resid_post", layer
        ].norm()


def test_a_forecaster_refuses_what_it_cannot_predict(tmp_path):
    model = workbench.load(peers.write("chronos", tmp_path))
    order = np.random.default_rng(0).permutation(len(X))
    shuffled = model.predict(X[order], Y[0, order], AHEAD[::-1].copy()).mean
    np.testing.assert_allclose(shuffled[::-1], model.predict(X, Y[0], AHEAD).mean, atol=1e-6)
    for x, queries, complaint in ((X**3, AHEAD, "evenly"), (X, [1.05], "whole"), (X, X, "only")):
        with pytest.raises(workbench.InputError, match=complaint):
            model.predict(x, Y[0], queries)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("family", ["pfns", "tabicl", "tabpfn"])
def test_nothing_in_a_checkpoint_is_run(family, tmp_path, monkeypatch):
    name, mark = (
        peers.write(family, tmp_path, **{"steps": 1} if family == "pfns" else {}),
        tmp_path / "ran",
    )
    path = Path(name.partition(":")[2])
    checkpoint = torch.load(path, weights_only=False)
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    for content in (Touch(mark), checkpoint | {"config": Touch(mark)}, {"config": {}}):
        torch.save(content, path)
        with pytest.raises(workbench.InputError, match="checkpoint"):
            workbench.load(name)
    if family == "pfns":
        checkpoint["config"]["model"] = {
            "__config_type__": "logging:FileHandler",
            "filename": str(mark),
        }
        torch.save(checkpoint, path)
        with pytest.raises(workbench.InputError, match="never run"):
            workbench.load(name)
    assert not mark.exists()
    for damaged in (b"", path.read_bytes()[:200]):
        path.write_bytes(damaged)
        with pytest.raises(workbench.InputError, match="damaged"):
            workbench.load(name)


def test_a_chronos_config_cannot_name_code(tmp_path):
    name = peers.write("chronos", tmp_path)
    before, path = workbench.load(name).predict(X, Y, AHEAD).mean, tmp_path / "chronos/config.json"
    code = {
        "_attn_implementation_internal": "some/kernel",
        "auto_map": {"AutoConfig": "mine.Config"},
    }
    path.write_text(json.dumps(json.loads(path.read_text()) | code))
    np.testing.assert_array_equal(workbench.load(name).predict(X, Y, AHEAD).mean, before)


def test_a_chronos_config_that_cannot_run_is_refused_on_loading(tmp_path):
    name, path = peers.write("chronos", tmp_path), tmp_path / "chronos/config.json"
    path.write_text(path.read_text().replace("0.9", "9"))
    with pytest.raises(workbench.InputError, match=r"no Chronos checkpoint.*quantiles"):
        workbench.load(name)


def test_a_chronos_file_whose_second_half_is_zeros_is_refused(tmp_path):
    name, path = peers.write("chronos", tmp_path), tmp_path / "chronos/model.safetensors"
    whole = path.read_bytes()
    half = len(whole) // 2
    path.write_bytes(whole[:half] + bytes(len(whole) - half))
    with pytest.raises(workbench.InputError, match="damaged"):
        workbench.load(name)


@pytest.mark.parametrize("family", ["pfns", "tabicl", "tabpfn"])
def test_damaged_weights_are_refused_and_a_pruned_row_is_not(family, tmp_path):
    name = peers.write(family, tmp_path, **{"steps": 2} if family == "pfns" else {})
    path = name.partition(":")[2]
    whole = torch.load(path, weights_only=False)

    def save_with(value, start, stop):
        checkpoint = copy.deepcopy(whole)
        weights = checkpoint.get("state_dict") or checkpoint["model_state_dict"]
        largest = max(weights.values(), key=torch.numel)
        largest.view(-1)[start : stop or largest.shape[-1]] = value
        torch.save(checkpoint, path)

    for damage in ((torch.nan, 0, 1), (3e30, 5, 6), (0, 3, 303), (0, 0, 10**9)):
        save_with(*damage)
        with pytest.raises(workbench.InputError, match="damaged"):
            workbench.load(name)
    save_with(0, 0, None)
    assert np.isfinite(workbench.load(name).predict(X, Y, AHEAD).mean).all()


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("GatedRepoError", "is gated. Accept its terms"),
        ("RepositoryNotFoundError", "Check its spelling"),
        ("RemoteEntryNotFoundError", "has no file config.json"),
    ],
)
def test_each_refusal_of_the_hub_has_its_own_advice(error, advice, monkeypatch):
    refusal = getattr(files.errors, error)("401 Client Error.", response=mock.MagicMock())
    monkeypatch.setattr(files.huggingface_hub, "hf_hub_download", mock.Mock(side_effect=refusal))
    with pytest.raises(files.DownloadFailed, match=advice):
        files.file_in_folder("someone/model", "config.json")


def test_a_later_tabpfn_asks_for_its_licence_and_fills_the_packages_cache(tmp_path, monkeypatch):
    from tabpfn import browser_auth
    from tabpfn.settings import settings

    held, cache = peers.write("tabpfn", tmp_path).partition(":")[2], tmp_path / "cache"
    download = mock.Mock(
        side_effect=lambda filename, local_dir, **_: shutil.copy(held, local_dir / filename)
    )
    licence = mock.Mock(side_effect=[RuntimeError("Accept the\nlicence first."), True])
    monkeypatch.setattr(settings.tabpfn, "model_cache_dir", cache)
    monkeypatch.setattr(files.huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(browser_auth, "ensure_license_accepted", licence)
    with pytest.raises(files.DownloadFailed, match="Accept the licence first"):
        workbench.load("tabpfn:Prior-Labs/tabpfn_2_5")
    assert not download.called
    for _ in range(2):
        assert workbench.load("tabpfn:Prior-Labs/tabpfn_2_5").n_layers == 2
    assert licence.call_count == 2
    assert [path.name for path in cache.glob("*.ckpt")] == [
        "tabpfn-v2.5-regressor-v2.5_default.ckpt"
    ]


def test_a_hub_name_is_downloaded_and_a_mistyped_path_is_not(tmp_path, monkeypatch):
    from tabpfn.checkpoint import save_as_safetensors

    pickled = peers.write("tabpfn", tmp_path).partition(":")[2]
    save_as_safetensors(torch.load(pickled), tmp_path / "held.safetensors")
    asked = []

    def download(repository, file):
        asked.append((repository, file))
        return tmp_path / "held.safetensors"

    monkeypatch.setattr(files.huggingface_hub, "hf_hub_download", download)
    for location in ("someone/model/best.ckpt", "Prior-Labs/TabPFN-v2-reg"):
        assert workbench.load(f"tabpfn:{location}").n_layers == 2
    for location in ("", "runs/best.ckpt", f"{tmp_path}/absent", "./a/b", "someone/model"):
        with pytest.raises(workbench.InputError, match=r"neither|name one"):
            workbench.load(f"tabpfn:{location}")
    assert asked == [
        ("someone/model", "best.ckpt"),
        ("Prior-Labs/TabPFN-v2-reg", "tabpfn-v2-regressor.ckpt"),
    ]


def test_a_plain_install_needs_no_extra_and_says_which_to_add():
    script = """
import sys
sys.modules.update(dict.fromkeys(["chronos", "pfns", "tabicl", "tabpfn"]))
import workbench
workbench.load("dva")
for family in ("chronos", "pfns", "tabicl", "tabpfn"):
    try:
        workbench.load(family + ":file")
    except workbench.InputError as error:
        print(error)
"""
    said = subprocess.check_output([sys.executable, "-c", script], text=True, env=os.environ)
    assert [line.rpartition("[")[2][:-2] for line in said.splitlines()] == [
        "chronos",
        "pfns",
        "tabicl",
        "tabpfn",
    ]
