"""A registered model or a snapshot works in every command that names a model."""

import json
from pathlib import Path

import pandas as pd
import pytest
from conftest import tiny_model
from distributed import LocalCluster

import workbench
from workbench.dashboard import server
from workbench.models import registry
from workbench.models.checkpoints import save_model

PLUGIN = """
import torch, workbench
from torch import nn

class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Linear(2, 8), nn.Linear(8, 1)
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(2))

    def forward(self, x, y, x_query):
        points = torch.stack([torch.cat([x, x_query], 1), torch.cat([y, 0 * x_query], 1)], 2)
        stream = self.embed(points)
        for block in self.blocks:
            stream = block(stream + {mixing} * stream[:, : x.shape[1]].square().mean(1, True))
        return self.out(stream[:, x.shape[1] :]).squeeze(2)

workbench.register_model("mine", lambda: workbench.attach(Network(), layers="blocks"))
"""
SPEC = {"models": ["mine"], "layers": "all", "n_tasks": 30, "n_context": 12}


@pytest.fixture(autouse=True)
def plugin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_FACTORIES", {})
    Path("plugin.py").write_text(PLUGIN.format(mixing=1))


def register(mixing=1):
    exec(PLUGIN.format(mixing=mixing), {"__name__": "plugin"})


def test_a_registered_model_gives_one_result_here_and_on_workers(monkeypatch, tmp_path):
    def run(name, **options):
        monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / f"cache-{name}"))
        return workbench.sweep(SPEC, name, **options)

    register()
    serial = run("serial")
    tasks = workbench.TaskSet(prior="frequency", n_tasks=30, n_context=12)
    expected = workbench.probe("mine", tasks, layer=1).table()
    assert serial.query("layer == 1")["r2"].tolist() == pytest.approx(expected["r2"].tolist())
    pd.testing.assert_frame_equal(run("jobs", jobs=2), serial)
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with LocalCluster(n_workers=1, threads_per_worker=2, **local) as cluster:
        pd.testing.assert_frame_equal(run("dask", scheduler=cluster.scheduler_address), serial)


def test_a_sweep_does_not_resume_after_an_edit_that_left_the_weights_alone():
    register()
    first = workbench.sweep(SPEC, "out")
    register()
    pd.testing.assert_frame_equal(workbench.sweep(SPEC, "out"), first)
    register(mixing=2)
    with pytest.raises(ValueError, match="'mine' has changed"):
        workbench.sweep(SPEC, "out")


def test_a_site_is_read_in_the_models_that_have_it():
    register()
    save_model(tiny_model(), Path("runs/ours"))
    save_model(tiny_model(seed=1, n_layers=1), Path("runs/ours/steps/10"))
    spec = SPEC | {"models": ["mine", "runs/ours@10"], "sites": ["h", "mlp_out"], "controls": []}
    table = workbench.sweep(spec, "out").dropna(subset="r2")
    assert "mine has no site 'mlp_out'" in table.attrs["notes"][0]
    assert table[["model", "site", "layer"]].to_numpy().tolist() == [
        ["mine", "h", 0],
        ["mine", "h", 1],
        ["runs/ours@10", "h", 0],
        ["runs/ours@10", "mlp_out", 0],
    ]


def test_probe_reads_the_usual_sites_that_a_registered_model_has(cli):
    sizes = ["--n-tasks", 30, "--n-context", 12, "--json"]
    status, out, _ = cli("probe", "--model", "mine", "--plugin", "plugin.py", *sizes)
    tasks = workbench.TaskSet(prior="frequency", n_tasks=30, n_context=12)
    assert (status, {row["site"] for row in json.loads(out)}) == (0, {"h"})
    assert json.loads(out)[0]["r2"] == pytest.approx(workbench.probe("mine", tasks).score.r2)


def test_figures_draw_a_registered_model_and_name_what_it_lacks(cli, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CHROMIUM", "none")
    words = ["--model", "mine", "--plugin", "plugin.py", "--quick", "--out", "out"]
    status, _, error = cli("figures", "controls", "patching", *words)
    assert (status, "Failed: patching: This model has no" in error) == (1, True)
    assert set(pd.read_csv("out/controls.csv")["layer"].dropna()) == {0, 1}
    record = json.loads(Path("out/controls.json").read_text())
    assert ("--plugin plugin.py" in record["command"], [*record["model_hashes"]]) == (1, ["mine"])


def test_serve_runs_its_plugins_first(cli, monkeypatch):
    known = []
    monkeypatch.setattr(server, "serve", lambda *_: known.extend(registry.registered_models()))
    assert (cli("serve", "--plugin", "plugin.py")[0], known) == (0, ["mine"])


def test_a_folder_that_lists_the_usual_controls_and_records_no_twin_resumes(monkeypatch):
    register()
    spec = {"models": ["mine"], "n_tasks": 20, "n_context": 12}
    controls = ["untrained twin", "shuffled labels", "periodogram", "raw y"]
    first = workbench.sweep(spec | {"controls": controls}, "out")
    record = json.loads(Path("out/sweep.json").read_text())
    del record["twins"], record["checksum"]
    Path("out/sweep.json").write_text(json.dumps(record))
    monkeypatch.setattr("workbench.sweeps.cells.Cell.run", pytest.fail)
    assert workbench.sweep(spec, "out").equals(first)
