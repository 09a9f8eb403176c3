"""Sweeps of interventions, circuits and autoencoders, and `workbench circuit`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import stirred, tiny_model
from distributed import LocalCluster

import workbench
from workbench import InputError, interventions
from workbench.benchmarks.planted import PLANTED, planted_model
from workbench.core.files import read_versioned, write_versioned
from workbench.models.checkpoints import save_model
from workbench.sweeps.analyses import ANALYSES
from workbench.sweeps.cells import Cell, plan
from workbench.sweeps.folder import read_sweep, write_cell
from workbench.sweeps.spec import read_spec

SMALL = {"n_pairs": 2, "n_context": 12}
SIZES = ["--n-pairs", 4, "--n-context", 20]
OWN_SETTINGS = {
    **{name: {"n_tasks": 24} for name in ("probe", "transfer", "similarity")},
    "lens": {"n_tasks": 2},
    "paths": {"paths": [["L0H1", "M1", "output"]]},
    "erasure": {"n_tasks": 24, "layers": "all"},
    "weights": {"n_tasks": 2, "tasks": ["noise"]},
    "implied-kernel": {"n_tasks": 1, "controls": False},
    "solver": {"n_tasks": 2},
    "autoencoder": {
        "n_tasks": 48,
        "tasks": ["noise"],
        "controls": False,
        "autoencoder": {"n_features": 4, "k": 2, "steps": 3},
    },
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_model(stirred(tiny_model()), folder)
    save_model(tiny_model(seed=1), folder / "steps" / "30")
    return str(folder)


@pytest.mark.parametrize("analysis", ANALYSES)
def test_every_analysis_fills_the_table_beside_its_control(analysis, folder, tmp_path):
    sizes = SMALL if "n_pairs" in ANALYSES[analysis].model_fields else {"n_context": 12}
    spec = {"analyses": [analysis], "models": [folder], **sizes, **OWN_SETTINGS.get(analysis, {})}
    table = workbench.sweep(spec, tmp_path)
    assert table["error"].dropna().tolist() == []
    assert table.query("source == 'model'")["value"].any()
    assert ("untrained twin" in set(table["source"])) == spec.get("controls", True)
    assert not table.filter(["source", "quantity", "layer", "head", "item"]).duplicated().any()
    shutil.rmtree(tmp_path / "cells")
    pd.testing.assert_frame_equal(read_sweep(tmp_path), table)


def test_cells_are_the_librarys_numbers_here_and_on_dask_and_are_not_repeated(
    folder, tmp_path, monkeypatch
):
    @workbench.register_prior("step")
    def step(rng, x):
        edge = rng.uniform(-0.5, 0.5)
        return workbench.Signal({"edge": edge}, lambda t: np.tanh(9 * (t - edge)))

    models = [f"{folder}@30", folder]
    spec = {"analyses": ["patching"], "models": models, "vary": ["noise"], "tasks": ["step"]}
    spec |= {"seeds": [0, 1], "sites": ["mlp_out"], "controls": False, **SMALL}
    table = workbench.sweep(spec, tmp_path / "here")
    assert table["step"].fillna(-1).unique().tolist() == [30, -1]
    pairs = interventions.make_pairs("step", 2, 12, 1, vary="noise")
    expected = interventions.patching_map(folder, pairs, "mlp_out", metric="log_std")["effect"]
    np.testing.assert_allclose(table["value"][-2:], expected)

    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        far = workbench.sweep(spec, tmp_path / "far", scheduler=cluster.scheduler_address)
    pd.testing.assert_frame_equal(far, table)
    monkeypatch.setattr(Cell, "run", None)
    pd.testing.assert_frame_equal(workbench.sweep(spec, tmp_path / "here"), table)
    with pytest.raises(InputError, match="another spec"):
        workbench.sweep({"models": models, "n_tasks": 30}, tmp_path / "here")


def test_a_stored_sweep_of_analyses_opens_and_the_shipped_spec_plans():
    table = read_sweep(Path(__file__).parent / "fixtures/analysis-sweep-v1")
    assert table.query("source == 'model'")["value"].sum() == pytest.approx(1, abs=1e-3)
    cells, _ = plan(read_spec("mechanisms"), None)
    assert len(cells) == 5 * (2 * 2 + 1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"analyses": ["circiut"]}, "Did you mean 'circuit'"),
        ({"vary": ["nose"]}, "Did you mean 'noise'"),
        ({"tasks": ["triangle"]}, "no peak"),
        ({"sites": ["z"]}, "sites applies only to"),
        ({"analyses": ["patching"], "sites": ["zz"]}, "Unknown site"),
        ({"analyses": ["paths"], "paths": [["M0"]]}, "at least 2"),
        ({"seed": 1, "seeds": [2]}, "cannot both"),
        ({"circuit": {"site": "z"}}, "Unknown setting of circuit"),
        ({"analyses": ["autoencoder"], "autoencoder": {"k": 0}}, "k: "),
        ({"poolings": ["max"]}, "applies only to: probe"),
        ({"n_pair": 3}, "Did you mean 'n_pairs'"),
    ],
)
def test_a_mistake_in_the_spec_stops_it_before_any_work(change, cause, folder, tmp_path):
    with pytest.raises(InputError, match=cause):
        workbench.sweep({"analyses": ["circuit"], "models": [folder]} | change, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_command_finds_the_planted_circuit_and_spares_a_users_file(cli, tmp_path):
    workbench.register_model("planted", planted_model)
    command = ["circuit", "--model", "planted", *SIZES, "--out", tmp_path]
    (tmp_path / "edges.csv").write_text("mine")
    assert cli(*command)[0] == 2
    assert (tmp_path / "edges.csv").read_text() == "mine"
    status, out, _ = cli(*command, "--force")
    assert (status, out.startswith("6 of 26 edges")) == (0, True)
    assert set(interventions.load_circuit(tmp_path / "circuit.json").edges) == PLANTED
    assert len(pd.read_csv(tmp_path / "edges.csv")) == 6
    assert json.loads(cli(*command[:-2], "--json", "--no-controls")[1])["size"] == 6


def test_the_command_runs_another_analysis_or_says_why_not(cli, folder):
    command = ["circuit", "--model", folder, *SIZES, "--analysis"]
    status, out, _ = cli(*command, "paths", "--path", "input, L0H1,output")
    assert (status, "untrained twin" in out) == (0, True)
    status, _, error = cli(*command, "paths", "--path", "L9H9,output")
    assert (status, error.count("\n"), "no node 'L9H9'" in error) == (2, 1, True)


def test_probes_and_other_analyses_share_one_sweep_and_any_setting_is_an_axis(folder, tmp_path):
    spec = {"analyses": ["probe", "direct"], "models": [folder], "controls": False}
    spec |= {"n_contexts": [12, 16], "probe": {"n_tasks": 24}, "n_pairs": 2}
    table = workbench.sweep(spec, tmp_path)
    probed = table.query("analysis == 'probe'")
    for row in probed.itertuples():
        tasks = workbench.TaskSet(prior="frequency", n_tasks=24, n_context=row.n_context)
        score = workbench.probe(folder, tasks, controls=()).score
        assert (row.value, row.r2, row.low, row.r2_low) == (
            score.r2,
            score.r2,
            score.low,
            score.low,
        )
    sums = table.query("analysis == 'direct'").groupby("n_context")["value"].sum()
    assert (probed["n_context"].tolist(), sums.round(2).tolist()) == ([12, 16], [1, 1])


def test_a_stored_cell_of_several_paths_resumes_without_computing(folder, tmp_path, monkeypatch):
    paths = [["M0", "output"], ["M1", "output"]]
    spec = {"analyses": ["paths"], "paths": paths, "models": [folder], **SMALL}
    table = workbench.sweep(spec, tmp_path)
    record = read_versioned(tmp_path / "sweep.json", "sweep")
    whole = {key: value for key, value in record["cells"][0].items() if key != "item"}
    rows = table[["source", "quantity", "item", "value", "low", "high"]].to_dict("records")
    shutil.rmtree(tmp_path / "cells")
    write_cell(tmp_path, whole, rows)
    write_versioned(tmp_path / "sweep.json", "sweep", record | {"cells": [whole]})
    monkeypatch.setattr(Cell, "run", None)
    pd.testing.assert_frame_equal(workbench.sweep(spec, tmp_path), table)


@pytest.mark.parametrize("analysis", ANALYSES)
def test_every_analysis_has_a_command_with_a_flag_for_each_setting(analysis, cli):
    status, out, _ = cli("analyse", analysis, "--help")
    flags = ["--" + field.replace("_", "-") for field in ANALYSES[analysis].model_fields]
    assert (status, [flag for flag in flags if flag not in out]) == (0, [])


def test_the_command_gives_the_librarys_numbers(cli, folder):
    flags = ["--model", folder, *SIZES, "--vary", "noise", "--site", "mlp_out", "--no-controls"]
    rows = json.loads(cli("analyse", "patching", *flags, "--json")[1])
    pairs = interventions.make_pairs(None, 4, 20, vary="noise")
    expected = interventions.patching_map(folder, pairs, "mlp_out", metric="log_std")["effect"]
    np.testing.assert_allclose([row["value"] for row in rows], expected, atol=1e-8)
    status, _, error = cli("analyse", "patching", "--n-pairs", "many")
    assert (status, error.count("\n"), "n_pairs" in error) == (2, 1, True)
