"""Sparse autoencoders: planted directions, a report on a network wired by hand, resuming, files."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import Transformer, stirred, tiny_model
from sklearn.decomposition import PCA
from sklearn.metrics import r2_score
from torch import nn

import probes
import workbench
from workbench import InputError
from workbench.benchmarks.features import planted_rows, share_recovered
from workbench.core.plotting.data import figure_data
from workbench.core.specs import read_toml
from workbench.models.checkpoints import PRETRAINED, fingerprint, save_model
from workbench.probing.features import training
from workbench.probing.features.chunks import Chunks
from workbench.probing.features.quantities import true_quantities, tune
from workbench.probing.features.recipe import DEFAULT_TASKS, AutoencoderRecipe

FIXTURE = Path(__file__).parent / "fixtures/autoencoder-v1"
TASKS = DEFAULT_TASKS.replace(n_tasks=16, n_context=12, n_query=6)
SMALL = {"tasks": TASKS, "n_features": 6, "k": 2, "steps": 30, "batch_size": 32}
X = np.linspace(-1, 1, 16)
Y = np.sin(5 * X)


@pytest.fixture(scope="module")
def model():
    return stirred(tiny_model())


def test_planted_directions_are_recovered_where_pca_finds_none():
    rows, directions = planted_rows(4000, 24, 16, 2)
    fitted = probes.SparseAutoencoder(40, 2, 600, learning_rate=1e-2).fit(50 + 7 * rows)
    assert share_recovered(directions, fitted.directions_) >= 0.95
    assert share_recovered(directions, PCA().fit(rows).components_) < 0.1
    codes = fitted.transform(50 + 7 * rows)
    assert (codes > 0).sum(1).max() == 2
    theirs = r2_score(
        50 + 7 * rows, fitted.inverse_transform(codes), multioutput="variance_weighted"
    )
    assert fitted.score(50 + 7 * rows) == pytest.approx(theirs)
    assert theirs > 0.9


def test_a_match_is_scored_on_other_tasks(rng):
    """Rows of one task share its label, so a curve could memorise tasks."""
    label = np.repeat(rng.uniform(size=(60, 1)), 20, axis=1)
    of_task = np.repeat(rng.normal(size=(60, 1)), 20, axis=1)
    tuning = tune(np.stack([np.sin(6 * label), of_task], axis=2), label)
    assert tuning.match[0] > 0.5
    assert tuning.fitted[1] > 0.3 > 0.05 > tuning.match[1]


def test_the_phase_and_distance_at_a_query_are_the_true_ones(model):
    chunks = Chunks(TASKS.replace(prior="frequency", options={}, batch_size=5))
    (batch,) = chunks.batches
    truth = true_quantities(model, model.hook_at("h"), chunks, np.full(chunks.n_rows, 6))
    np.testing.assert_allclose(np.cos(truth["phase"]), batch.f_query, atol=1e-9)
    gaps = np.abs(batch.x_query[:, :, None] - batch.x[:, None])
    np.testing.assert_allclose(truth["distance"], gaps.min(2))
    assert "noise" not in truth


class Wired(nn.Module):
    """Its site holds two things: how far a query is beyond the data, which sets the mean; and a
    ripple, which nothing reads."""

    def __init__(self):
        super().__init__()
        self.site = nn.Linear(2, 4, bias=False)
        self.site.weight.data = torch.eye(4, 2)

    def forward(self, x, y, x_query):
        gaps = (x_query[:, :, None] - x[:, None]).abs().amin(2)
        held = torch.stack([(gaps - 0.2).relu(), 0.1 * torch.sin(1000 * x_query)], dim=2)
        return self.site(held)[..., 0]


def test_the_report_finds_what_was_wired_in_and_what_it_does():
    wired = workbench.attach(Wired(), {"h": "site"})
    tasks = TASKS.replace(n_tasks=96, n_context=30, n_query=12)
    found = workbench.train_autoencoder(
        wired, tasks=tasks, n_features=4, k=2, steps=300, learning_rate=2e-2, controls=False
    )
    report = found.report()
    feature = report.feature(report.best_feature("distance"))
    assert feature.facts["quantity"] in ("distance", "x")
    assert feature.facts["match"] > 0.9
    assert feature.facts["ablated_mean"] == pytest.approx(feature.facts["boosted_mean"], rel=1e-3)
    assert feature.facts["ablated_mean"] > 1.3 * feature.facts["random_mean"] > 0
    table = report.table().set_index("dictionary")
    assert report.loss_name == "MSE"
    assert table.variance_explained["PCA"] == pytest.approx(1)
    assert table.loss_rise["PCA"] == pytest.approx(0, abs=1e-6)
    assert table.match_frequency.max() < 0.05
    example = found.example(feature.index, factor=3)
    assert example.activity.max() >= feature.examples.activity[0] - 1e-5
    along = 2 * found.sparse.scale * found.directions[feature.index, 0]
    moved = example.after.mean - example.before.mean
    np.testing.assert_allclose(moved, along * example.activity, atol=1e-5)


@pytest.mark.parametrize(
    ("make", "site"),
    [
        (lambda: stirred(tiny_model("spectral")), "spectrum"),
        (lambda: stirred(tiny_model("vanilla")), "z"),
        (lambda: stirred(tiny_model()), "v"),
        (lambda: workbench.attach(Transformer(batch_first=False)), "h"),
    ],
)
def test_the_reports_loss_is_that_of_the_splice_hook_and_every_result_draws(make, site):
    model = make()
    found = workbench.train_autoencoder(model, site, 0, **SMALL)
    report = found.report()
    (batch,) = Chunks(report.tasks).batches
    y, y_query = batch.y[8:], batch.y_query[8:]
    with torch.no_grad(), model.hooks([found.splice()]):
        loss = model.nll(model(batch.x[8:], y, batch.x_query[8:]), y, y_query).mean().item()
    assert report.loss + report.comparison.loss_rise[0] == pytest.approx(loss, rel=1e-5)
    assert list(report.table().dictionary)[1:] == ["PCA", "neurons", "twin's autoencoder"]

    index = report.features.feature[0]
    top = report.feature(index).examples.iloc[0]
    task = int(top.task)
    activity = found.encode(batch.x[task], batch.y[task], batch.x_query[task])[:, index]
    assert (activity.argmax(), activity.max()) == (top.row, pytest.approx(top.activity, rel=1e-4))
    results = (found, report.feature(index), found.example(index, 0, 0), found.top_examples(index))
    assert all(len(figure_data(result.plot())) for result in results)
    assert not any(part._forward_hooks for part in model.modules())


def test_a_stopped_run_resumes_to_the_same_weights(model, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_STEPS_BETWEEN_SAVES", 7)
    monkeypatch.setattr(training, "_STEPS_BETWEEN_REPORTS", 1)
    whole = workbench.train_autoencoder(model, **SMALL)

    def stop(what, done, total):
        if (what, done) == ("training on the twin", 17):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workbench.train_autoencoder(model, out=tmp_path, progress=stop, **SMALL)
    with pytest.raises(InputError, match="no finished"):
        workbench.load_autoencoder(tmp_path, model)
    with pytest.raises(InputError, match="another recipe"):
        workbench.train_autoencoder(model, out=tmp_path, **SMALL | {"k": 3})
    said = []
    workbench.train_autoencoder(model, out=tmp_path, progress=lambda *p: said.append(p), **SMALL)
    assert said[0] == ("training on the twin", 15, 30)
    resumed = workbench.load_autoencoder(tmp_path, model)
    assert fingerprint(resumed.sparse.network) == fingerprint(whole.sparse.network)
    assert fingerprint(resumed.of_twin.network) == fingerprint(whole.of_twin.network)
    pd.testing.assert_frame_equal(resumed.table(), whole.table(), rtol=1e-3)


def test_the_commands_train_describe_and_keep_what_is_there(cli, model, tmp_path):
    save_model(model, tmp_path / "model")
    options = ["--model", tmp_path / "model", "--n-features", 4, "--k", 2, "--n-tasks", 8]
    train = ["autoencoder", *options, "--steps", 5, "--out"]
    status, out, _ = cli(*train, tmp_path / "run")
    assert (status, "twin's autoencoder" in out) == (0, True)
    index = json.loads(cli("features", tmp_path / "run", "--json")[1])["features"][0]["feature"]
    assert f"Feature {index} is active" in cli("features", tmp_path / "run", "--feature", index)[1]
    assert json.loads(cli("features", tmp_path / "run", "--feature", index, "--json")[1])["tuning"]
    assert "--force" in cli(*train, tmp_path / "run", "--seed", 1)[2]
    assert cli(*train, tmp_path / "run", "--seed", 1, "--force")[0] == 0
    assert "patterns" in cli(*train, tmp_path / "run", "--site", "pattern", "--force")[2]
    assert "limit is 32,768" in cli(*train, tmp_path / "run", "--n-features", 200_000, "--force")[2]
    other = workbench.load_autoencoder(tmp_path / "run")
    assert other.recipe.seed == 1
    replace(other, recipe=other.recipe.replace(seed=2)).save(tmp_path / "run")
    assert "--force" in cli(*train, tmp_path / "run", "--seed", 1)[2]
    assert "would be lost" in cli(*train, tmp_path / "model", "--force")[2]
    assert fingerprint(workbench.load(tmp_path / "model")) == fingerprint(model)


def test_bad_input_is_named(model):
    found = workbench.train_autoencoder(model, **SMALL)
    for call, cause in [
        (lambda: workbench.train_autoencoder(model, **SMALL | {"k": 7}), "cannot exceed"),
        (lambda: workbench.train_autoencoder(model, features=3), "unknown key"),
        (lambda: workbench.train_autoencoder(model, "pattern", **SMALL), "patterns"),
        (lambda: workbench.train_autoencoder(model, "resid_pre", 9, **SMALL), "out of range"),
        (lambda: found.report(TASKS.replace(n_query=0)), "no queries"),
        (lambda: found.steering(6, 2), "no feature 6"),
        (lambda: found.steering(0, np.nan), "NaN"),
        (lambda: found.example(found.report().features.feature[0], 9), "rank"),
        (lambda: workbench.load_autoencoder("dva", model), "other weights"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()


def test_a_folder_of_version_1_opens_whole_and_an_edited_one_is_refused(tmp_path):
    folder = Path(shutil.copytree(FIXTURE / "autoencoder", tmp_path / "autoencoder"))
    model = FIXTURE.parent / "v1/model"
    expected = json.loads((FIXTURE / "expected.json").read_text())
    found = workbench.load_autoencoder(folder, model)
    np.testing.assert_allclose(found.encode(X, Y, [0.1, 1.5]), expected["codes"], atol=1e-4)
    assert found.table().variance_explained.tolist() == expected["variance_explained"]
    assert found.top_examples(found.report().features.feature[0]).table().activity.any()
    report = folder / "report.json"
    values = json.loads(report.read_text(), parse_int=float)
    report.write_text(json.dumps(values, sort_keys=True))
    pd.testing.assert_frame_equal(workbench.load_autoencoder(folder, model).table(), found.table())
    report.write_text(report.read_text().replace('"k": 2', '"k": 3'))
    with pytest.raises(InputError, match="edited or damaged"):
        workbench.load_autoencoder(folder, model)


def test_a_run_stopped_under_version_1_resumes(tmp_path):
    folder = Path(shutil.copytree(FIXTURE / "stopped", tmp_path / "stopped"))
    model = workbench.load(FIXTURE.parent / "v1/model")
    recipe = AutoencoderRecipe.parse(json.loads((folder / "run.json").read_text())["recipe"])
    finished = workbench.load_autoencoder(FIXTURE / "autoencoder", model)
    resumed = training.run_recipe(recipe, model, folder)
    np.testing.assert_allclose(resumed.directions, finished.directions, atol=1e-3)


@pytest.mark.parametrize("name", ["dva", "dva-spectral"])
def test_a_shipped_autoencoder_is_of_its_recipe_and_as_good_as_its_report(name):
    found = workbench.load_autoencoder(name)
    recipe = read_toml(PRETRAINED / f"autoencoders/{name}.toml")
    assert found.recipe == AutoencoderRecipe.parse(recipe)
    batch = found.recipe.tasks.replace(seed=5).batch()
    rows = found.model.run_with_cache(batch.x, batch.y, batch.x_query, names_filter=found.hook)[1]
    rows = rows[found.hook]
    missed = (rows - found.sparse.reconstruct(rows)).square().sum()
    explained = 1 - missed / found.sparse.centred(rows).square().sum()
    assert explained == pytest.approx(found.table().variance_explained[0], abs=0.03)
