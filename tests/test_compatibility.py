"""What a release promised. Never edit `fixtures/v1` to pass."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import workbench
from workbench.models.activations.store import Store
from workbench.models.checkpoints import fingerprint
from workbench.models.training import ModelRecipe, train_model

X = np.linspace(-1, 1, 16)
Y = np.sin(5 * X)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "fixtures/v1", tmp_path / "v1")
    monkeypatch.chdir(tmp_path / "v1")
    return json.loads(Path("expected.json").read_text())


def test_a_stored_model_predicts_and_hashes_as_it_did(stored):
    model = workbench.load("model")
    np.testing.assert_allclose(model.predict(X, Y, [0.1, 0.5]).mean, stored["mean"], atol=1e-4)
    assert fingerprint(model) == stored["hash"]


def test_a_stored_training_run_resumes(stored):
    recipe = ModelRecipe.parse(json.loads(Path("model/card.json").read_text())["recipe"])
    assert fingerprint(train_model(recipe, Path("model"))) == stored["hash"]


def test_a_stored_decoder_and_kernels_give_what_they_did(stored):
    kernels = [workbench.load_kernel(f"{name}.json") for name in ("decoded", "discovered")]
    kernels.append(workbench.decode(X, Y, decoder="decoder"))
    for kernel, expected in zip(kernels, stored["kernels"], strict=True):
        np.testing.assert_allclose(
            [*kernel(X[:1], X[:3])[0], kernel.noise_std], expected, rtol=1e-3
        )


def test_stored_activations_open_without_computing(stored):
    (entry,) = Store(Path("store")).entries()
    key = json.loads((entry.folder / "manifest.json").read_text())["key"]
    (found,) = Store(Path("store")).columns(key, ["blocks.0.hook_h.mean"], 3, pytest.fail).values()
    np.testing.assert_array_equal(found, np.float32(stored["activations"]))


def test_stored_sweeps_and_experiments_open_whole(stored, forward_passes):
    assert workbench.read_sweep("sweep")["r2"].tolist() == stored["r2"]
    spec = json.loads(Path("sweep/sweep.json").read_text())["spec"]
    assert workbench.sweep(spec, "sweep")["r2"].tolist() == stored["r2"]
    assert not forward_passes
    experiment = workbench.load_results("experiment")
    assert experiment.tables["scores"]["mse"].tolist() == stored["mse"]
