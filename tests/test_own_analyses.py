"""A user's own tasks work wherever a prior does."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import pytest
from conftest import long_table, planted_series, stirred, tiny_model
from numpy.testing import assert_allclose

import probes
import workbench
from workbench import InputError, TaskSet, interventions
from workbench.cli.data_flags import _flags
from workbench.models.checkpoints import save_model
from workbench.sweeps.analysis import DATA_FIELDS

TINY_AUTOENCODER = {"n_features": 8, "k": 2, "steps": 20, "batch_size": 64}


SERIES = TaskSet.from_series(*planted_series(), n_query=4)
GAPPY = TaskSet.from_series(
    *planted_series(has_gaps=True), periods=[4, 12, None, 4] * 20, n_query=4
)


def table(n_rows=240):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(size=(n_rows, 3)), columns=["used", "idle", "spare"])
    return frame.assign(price=np.sin(5 * frame["used"]) + 0.05 * rng.normal(size=n_rows))


@pytest.fixture(scope="module", params=peers.slow_if_adapted(["spectral", "series", "chronos"]))
def model(request, tmp_path_factory):
    if request.param == "chronos":
        return workbench.load(peers.write("chronos", tmp_path_factory.mktemp("chronos")))
    return stirred(tiny_model(request.param))


def test_a_tasks_activations_do_not_depend_on_its_batch(model):
    together = workbench.collect(model, GAPPY, "h")
    for index in (0, 1, 2, 41, 79):
        alone = workbench.collect(model, GAPPY.take(index), "h")
        assert_allclose(alone["h"][0], together["h"][index], atol=2e-4)
    assert together.labels["kind"][:2].tolist() == ["slow", "fast"]
    assert [trace.name for trace in together.plot().data] == ["fast", "slow"]


def test_a_calendar_reaches_the_forecaster():
    model, batch = stirred(tiny_model("series")), GAPPY.take(1).batch()
    cache = model.with_periods(12).run_with_cache(batch.x, batch.y, batch.x)[1]
    assert_allclose(workbench.collect(model, GAPPY, "h")["h"][1], cache["h"][0].mean(0), atol=1e-4)


@pytest.mark.slow
def test_chronos_masks_missing_values_as_its_package_does(tmp_path):
    import torch

    model, x = workbench.load(peers.write("chronos", tmp_path)), np.arange(40.0)
    y = np.where(np.isin(x, [3, 17, 18]), np.nan, 50 + np.sin(x))
    theirs = model.module(context=torch.tensor(y[None]).float()).quantile_preds[0]
    median = theirs[model.quantiles.index(0.5), :2]
    known = ~np.isnan(y)
    assert_allclose(model.predict(x, y, [40, 41]).mean, median, rtol=1e-4)
    assert_allclose(model.predict(x[known], y[known], [40, 41]).mean, median, rtol=1e-4)


def test_a_planted_label_is_found_beside_its_controls(dva):
    found = workbench.probe(dva, GAPPY)
    rows = found.table().set_index(["target", "source"])
    assert rows.loc[("kind", "model"), "auc"] > 0.95
    assert rows.loc[("kind", "shuffled labels"), "low"] < 0.5
    assert rows.loc[("length", "summary statistics"), "r2"] > 0.95
    assert {"untrained twin", "periodogram"} < set(rows.loc["kind"].index)
    assert "AUC" in str(found) and len(found.plot().data) == 2


def test_the_store_is_keyed_by_content(forward_passes):
    model, (series, labels) = tiny_model(), planted_series(4)
    for _ in range(2):
        workbench.collect(model, TaskSet.from_series(series, labels))
    assert sum(forward_passes) == 4
    series[3][-9] += 1
    workbench.collect(model, TaskSet.from_series(series, labels))
    assert sum(forward_passes) == 8


@pytest.mark.parametrize("n_classes", [0, 3])
def test_each_held_out_row_is_probed_for_its_own_target(n_classes):
    frame = table()
    y = pd.qcut(frame["price"], n_classes, labels=list("abc")) if n_classes else frame["price"]
    tasks = TaskSet.from_table(frame.drop(columns="price"), y, 60, n_tasks=8)
    scores = workbench.probe("dva-nd", tasks).table().set_index("source")
    own = scores["auc" if n_classes else "r2"]
    assert own["model"] > 0.85 > own["raw x"] and own["shuffled labels"] < 0.7


@pytest.mark.parametrize("vary", ["kind", "window", "labels", None])
def test_a_whole_stream_carries_all_of_a_pairs_difference(model, vary):
    tasks = SERIES if vary in ("kind", None) and model.is_forecaster else GAPPY
    pairs = interventions.make_pairs(tasks, 6, vary=vary)
    for reverse in (False, True):
        effect = interventions.patch(
            model, pairs, "resid_post", -1, reverse=reverse, controls=False
        )
        assert effect.value == pytest.approx(1, abs=1e-3)


def test_pairs_differ_in_what_was_asked():
    pairs = interventions.make_pairs(GAPPY, 8, vary="kind", values=("slow", "fast"))
    assert (set(pairs.base_labels["kind"]), set(pairs.donor_labels["kind"])) == ({"slow"}, {"fast"})
    assert (pairs.swapped().x == pairs.donor_x).all() and (pairs.x != pairs.donor_x).any()
    pairs = interventions.make_pairs(SERIES, 8, 20, vary="window", values=(0.5, 0.75))
    assert np.flatnonzero((pairs.base != pairs.donor).all(0)).tolist() == [10, 11, 12, 13, 14]
    pairs = interventions.make_pairs(SERIES, 8, vary="labels")
    assert (np.sort(pairs.base) == np.sort(pairs.donor)).all() and (pairs.base != pairs.donor).any()
    with pytest.raises(InputError, match="Valid: kind, length, labels, window"):
        interventions.make_pairs(SERIES, vary="noise")


def test_permuting_the_used_column_moves_the_prediction_and_an_idle_one_hardly():
    model, tasks, moved = workbench.load("dva-nd"), TaskSet.from_table(table(), n_context=60), {}
    for column in ("used", "idle"):
        pairs = interventions.make_pairs(tasks, 4, vary=column)
        base, donor = (
            model.predict(*own[:3]).mean for own in (pairs.base_inputs, pairs.donor_inputs)
        )
        moved[column] = np.abs(base - donor).mean()
    assert moved["used"] > 5 * moved["idle"]
    assert interventions.patch(model, pairs, "h").value == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("attention", ["spectral", "series"])
def test_the_last_layers_lens_is_the_models_own_error(attention):
    model = stirred(tiny_model(attention))
    lens = interventions.layer_lens(model, tasks=SERIES.take(range(5)))
    errors = []
    for index in range(5):
        task = SERIES.take(index).batch()
        mean = model.predict(task.x, task.y, task.x_query).mean
        errors.append(np.mean((mean - task.y_query) ** 2) / task.y.var())
    assert lens["mse"].iloc[-1] == pytest.approx(np.mean(errors), rel=1e-3)


def test_ablation_takes_a_task_set_as_its_bases(model):
    intact = interventions.make_pairs(GAPPY, vary="window").swapped()
    table = interventions.ablation_map(model, GAPPY, controls=False)
    assert table["mse_rise"].abs().max() > 0
    assert table.equals(interventions.ablation_map(model, intact, controls=False))


def test_erasing_a_class_hides_it_from_a_probe_on_other_series(dva):
    tasks = TaskSet.from_series(*planted_series(400))
    table = interventions.erasure_effect(dva, tasks, targets=["kind"], controls=False).table()
    before, after = table["probe_auc"]
    assert before > 0.99 and after < before - 0.1


def test_an_autoencoder_is_measured_on_series_that_it_never_saw(model, tmp_path):
    found = workbench.train_autoencoder(
        model, "resid_pre", 1, GAPPY, controls=False, out=tmp_path, **TINY_AUTOENCODER
    )
    report = found.report()
    trained = GAPPY.apart(0.7)[0]
    assert not set(report.tasks.data.places[:, 0]) & set(trained.data.places[:, 0])
    assert {"kind", "length"} <= set(report.matches["quantity"])
    feature = int(report.features["feature"][0])
    assert report.feature(feature).plot("kind").layout.xaxis.ticktext == ("fast", "slow")
    with pytest.raises(InputError, match="not stored with a result"):
        workbench.load_autoencoder(tmp_path, model).example(feature)
    again = workbench.load_autoencoder(tmp_path, model, GAPPY)
    assert_allclose(again.example(feature).activity, found.example(feature).activity)


def test_a_shipped_autoencoders_feature_names_the_class_that_it_follows():
    report = workbench.load_autoencoder("dva").report(SERIES)
    feature = report.feature(report.best_feature("kind"))
    assert feature.facts["match"] > 0.2 and "label kind, most of all" in feature.meaning


def test_layers_are_compared_within_a_model_and_across_two(dva):
    other = tiny_model()
    found = workbench.layer_similarity(dva, SERIES, other)
    table = found.table().set_index(["source", "layer", "other_layer"])
    a, b = (
        workbench.collect(m, SERIES, "blocks.1.hook_h").arrays.popitem()[1] for m in (dva, other)
    )
    assert table.loc[("model", 1, 1), "cka"] == pytest.approx(probes.cka(a, b))
    assert len(table) == 2 * dva.n_layers * 2 and len(found.plot().data) == 2
    moved = workbench.probe_transfer(dva, SERIES, targets=["kind"])
    own = workbench.probe(dva, SERIES, layer=2, targets=["kind"], controls=[]).score
    assert (
        moved.table().query("source == 'model' and layer == other_layer == 2")["auc"].item()
        == own.auc
    )
    assert moved.plot().data[0].z.shape == (dva.n_layers, dva.n_layers)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    long_table(48).to_csv("long.csv", index=False)
    table().to_csv("table.csv", index=False)
    save_model(stirred(tiny_model("relevance", n_inputs=3)), Path("tiny"))


def test_a_sweep_names_a_file_and_notices_when_it_changes(files, cli):
    spec = {"models": ["tiny"], "data": "long.csv", "layers": "all", "analyses": ["probe", "lens"]}
    table = workbench.sweep(spec, "out")
    assert table["error"].isna().all() and table["r2"].isna().all()
    own = workbench.probe("tiny", TaskSet.from_series("long.csv"), layer=1, targets=["kind"]).score
    row = table.query("source == 'model' and target == 'kind' and layer == 1")
    assert row.set_index("quantity")["value"].to_dict() == {
        "auc": own.auc,
        "accuracy": own.accuracy,
    }
    assert set(table["task"]) == {"long.csv"} and len(workbench.plot(table).layout.annotations) == 5
    Path("long.csv").write_text(Path("long.csv").read_text().replace("slow", "calm"))
    with pytest.raises(InputError, match="csv' has changed"):
        workbench.sweep(spec, "out")


def test_a_worker_needs_no_access_to_the_file(files):
    from workbench.sweeps.cells import plan
    from workbench.sweeps.spec import parse_spec

    spec = {"models": ["tiny"], "data": "long.csv", "analyses": ["probe", "patching"], "n_pairs": 2}
    cells, _ = plan(parse_spec(spec), None)
    Path("long.csv").unlink()
    assert [cell.run()[0]["quantity"] for cell in cells] == ["auc", "effect"]


def test_the_commands_take_data(files, cli):
    assert {*_flags.__annotations__} == {*DATA_FIELDS, "return"}
    status, out, _ = cli("probe", "--model", "tiny", "--data", "long.csv", "--labels", "kind")
    assert status == 0 and "Test AUC" in out and "summary statistics" in out
    rows = ["--model", "tiny", "--data", "table.csv", "--as-table", "--n-context", 20]
    status, out, _ = cli("probe", *rows, "--site", "h", "--json")
    tasks = TaskSet.from_table("table.csv", n_context=20)
    assert json.loads(out)[0]["r2"] == pytest.approx(workbench.probe("tiny", tasks).score.r2)
    assert cli("analyse", "patching", *rows, "--vary", "used", "--n-pairs", 4)[0] == 0
    assert cli("circuit", *rows, "--n-pairs", 4, "--no-controls")[0] == 0
    status, out, _ = cli("autoencoder", *rows[:-2], "--steps", 5, "--n-features", 8, "--out", "sae")
    assert status == 0 and "match_price" in out
    status, _, error = cli("probe", "--window", 20)
    assert (status, "window applies only with data" in error) == (2, True)
