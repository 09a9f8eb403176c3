import json

import numpy as np
import pandas as pd
import peers
import pytest
from conftest import tiny_model
from distributed import LocalCluster
from scipy import stats

import workbench
from workbench.models.checkpoints import PRETRAINED, save_model
from workbench.models.registry import family_of
from workbench.probing.study import ProbeStudy
from workbench.sweeps.scores import by_source, read_scores
from workbench.sweeps.spec import read_spec


@pytest.fixture
def spec(tmp_path):
    save_model(tiny_model(), tmp_path / "model")
    grid = {"tasks": ["frequency", "two-frequencies"], "sites": ["h", "v"], "layers": "all"}
    return {"models": [str(tmp_path / "model")], "n_tasks": 40, "n_context": 16, **grid}


def test_a_stopped_sweep_resumes_without_repeating_a_cell(spec, tmp_path, monkeypatch):
    whole, runs, run = workbench.sweep(spec, tmp_path / "whole"), [], ProbeStudy.run
    monkeypatch.setattr(ProbeStudy, "run", lambda *arguments: runs.append(1) or run(*arguments))

    def stop(what, done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workbench.sweep(spec, tmp_path / "broken", progress=stop)
    pd.testing.assert_frame_equal(workbench.sweep(spec, tmp_path / "broken"), whole)
    assert len(runs) == 8
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "whole/results.parquet"), whole)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "whole/results.csv")["r2"], whole["r2"])
    assert "torch" in json.loads((tmp_path / "whole/sweep.json").read_text())["versions"]
    with pytest.raises(ValueError, match="another spec"):
        workbench.sweep(spec | {"n_tasks": 50}, tmp_path / "whole")


def test_a_failed_cell_is_recorded_beside_the_rest(spec, tmp_path, cli):
    path = tmp_path / "spec.toml"
    path.write_text(f"models = {spec['models']}\nlayers = [0, 7]\nn_tasks = 30\nn_context = 16")
    status, _, error = cli("sweep", path, "--out", tmp_path / "out")
    table = workbench.read_sweep(tmp_path / "out")
    assert (status, "1 cell(s) failed" in error) == (1, True)
    assert table.query("layer == 0")["r2"].notna().sum() == 5
    assert "out of range" in table.query("layer == 7")["error"].item()


@pytest.mark.parametrize(
    "line",
    [
        "layer = [1]",
        "sites = ['hh']",
        "tasks = ['freq']",
        "models = ['dvb']",
        "probes = ['lasso']",
        "controls = ['twin']",
        "seeds = []",
        "= 3",
    ],
)
def test_a_misspelt_spec_fails_before_any_work(line, tmp_path, cli):
    (tmp_path / "spec.toml").write_text(line)
    status, _, error = cli("sweep", tmp_path / "spec.toml", "--out", tmp_path / "out")
    assert (status, error.count("\n"), (tmp_path / "out").exists()) == (2, 1, False)


@pytest.mark.slow
def test_processes_and_a_dask_cluster_give_equal_results_for_a_users_task(
    spec, tmp_path, monkeypatch
):
    @workbench.register_prior("slope")
    def slope(rng, x):
        bend = rng.uniform(1, 4)
        return workbench.Signal({"bend": bend}, lambda t: np.tanh(bend * t), noise_std=0.01)

    def run(name, **options):
        monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / f"cache-{name}"))
        return workbench.sweep(spec | {"tasks": ["slope", "frequency"]}, tmp_path / name, **options)

    serial = run("serial")
    assert serial["error"].isna().all()
    pd.testing.assert_frame_equal(run("jobs", jobs=2), serial)
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        pd.testing.assert_frame_equal(run("dask", scheduler=cluster.scheduler_address), serial)


SHIPPED = sorted(path.stem for path in PRETRAINED.glob("sweeps/*.toml"))


@pytest.mark.parametrize("name", [n for n in SHIPPED if read_spec(n).analyses == ("probe",)])
def test_shipped_specs_run(name, tmp_path):
    spec = read_spec(name)
    # Another package's model is stood in for by a small one, so that nothing is downloaded.
    models = [peers.write(family_of(m), tmp_path) if family_of(m) else m for m in spec.model_names]
    small = spec.replace(
        models=models,
        n_tasks=20,
        n_context=12,
        tasks=spec.tasks[-1:],
        sites=spec.plain().get("sites", ["h"])[-1:],
        controls=(),
    )
    table = workbench.sweep(small, tmp_path / "out")
    assert set(table.dropna(subset="r2")["model"]) == set(models)
    assert table["error"].isna().all()


def test_an_interval_over_seeds_is_computed_over_the_seeds(spec, tmp_path, cli, monkeypatch):
    spec |= {"tasks": ["frequency"], "layers": [1], "controls": ["raw y"]}
    table = workbench.sweep(spec | {"seeds": [0, 1, 2]}, tmp_path / "three")
    values = table.query("site == 'h' and source == 'model'")["r2"]
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    means, _ = by_source(read_scores(str(tmp_path / "three")))
    np.testing.assert_allclose(means.loc[0, ["low", "high"]].astype(float), expected)

    alone = workbench.sweep(spec, tmp_path / "one")
    means, _ = by_source(read_scores(str(tmp_path / "one")))
    np.testing.assert_array_equal(means[["low", "high"]], alone[["r2_low", "r2_high"]])

    monkeypatch.setenv("WORKBENCH_CHROMIUM", "none")
    assert cli("figures", "--sweep", tmp_path / "three", "--out", tmp_path / "drawn")[0] == 0
    latex = (tmp_path / "drawn/table.tex").read_text().replace("$-$", "-")
    assert f"h & {values.mean():.3f} {{[}}{expected.low:.3f}, {expected.high:.3f}{{]}}" in latex


def test_a_model_that_lacks_a_site_is_named_in_the_result(spec, tmp_path):
    save_model(tiny_model("spectral"), tmp_path / "spectral")
    models = [*spec["models"], str(tmp_path / "spectral")]
    spec |= {"models": models, "sites": ["spectrum"], "layers": [0], "controls": []}
    table = workbench.sweep(spec, tmp_path / "out")
    assert set(table.dropna(subset="r2")["model"]) == {models[1]}
    (note,) = table["note"].dropna().unique()
    assert note.startswith(f"{models[0]} has no site 'spectrum'")
    assert workbench.plot(table).layout.meta == note
    assert read_scores(str(tmp_path / "out")).warnings == [note]


def test_a_null_anywhere_in_a_sweeps_files_is_named_or_harmless(spec, tmp_path):
    spec |= {"tasks": ["frequency"], "sites": ["h"], "layers": [0], "controls": []}
    workbench.sweep(spec, tmp_path / "out")
    refused = set()
    for path in (tmp_path / "out/sweep.json", *(tmp_path / "out/cells").iterdir()):
        whole = path.read_text()
        body = {key: value for key, value in json.loads(whole).items() if key != "checksum"}
        for key in body:
            for null in (None, [None], [{"model": None}]):
                path.write_text(json.dumps(body | {key: null}))
                try:
                    read_scores(str(tmp_path / "out"))
                except workbench.InputError as error:
                    refused.add(key if str(tmp_path) in str(error) else None)
        path.write_text(whole)
    assert {"spec", "models", "cells", "rows"} <= refused and None not in refused
