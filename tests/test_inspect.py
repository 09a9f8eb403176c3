"""The report: what it claims of a known network, of an untrained one, and of a user's file."""

import numpy as np
import pandas as pd
import pytest
from conftest import tiny_model

import workbench
from workbench.benchmarks.planted import planted_model
from workbench.sweeps import inspection
from workbench.sweeps.analyses import ANALYSES
from workbench.sweeps.held_out_analyses import Surgery

CURVES = workbench.TaskSet(
    prior="frequency", options={"band": (0.3, 1)}, n_context=32, n_query=8, spacing="random"
)


def only(monkeypatch, *names):
    monkeypatch.setattr(inspection, "ANALYSES", {name: ANALYSES[name] for name in names})


def test_it_reports_the_planted_heads_and_nothing_of_an_untrained_model(tmp_path):
    workbench.register_model("<b>planted", planted_model)
    report = workbench.inspect("<b>planted", CURVES, other=tiny_model(), out=tmp_path / "r.html")
    said = report.table().set_index(["model", "title"])["sentence"]
    assert said["<b>planted", "Circuit"].endswith("2 heads: L0H1, L1H0.")
    assert "Removing 1 head, L0H1, raises" in said["<b>planted", "Pruning heads"]
    assert "no clear gain" in said["other"].iloc[0]
    assert set(said["other"].iloc[1:]) == {inspection.NO_CLAIM}
    page = (tmp_path / "r.html").read_text()
    assert "<b>planted" not in page and "<script src" not in page
    assert page.count('class="plotly-graph-div"') == len(said) > 12
    circuit = next(own for own in report.sections if own.analysis == "circuit")
    scope = {"workbench": workbench, "interventions": workbench.interventions}
    exec(circuit.python, scope)
    assert scope["result"].size == len(circuit.table())


def test_a_stopped_run_goes_on_and_a_new_analysis_joins(monkeypatch):
    class Swapping(Surgery):
        title, inspected_with = "Swapping", {"surgery": "swap", "n_tasks": 4}

    only(monkeypatch, "rules")
    inspection.ANALYSES["swapping"] = Swapping

    def stop(what, done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workbench.inspect(planted_model(), CURVES, progress=stop)
    monkeypatch.setattr(ANALYSES["rules"], "inspected", None)
    assert workbench.inspect(planted_model(), CURVES).table()["title"].tolist()[1] == "Swapping"


@pytest.mark.parametrize("kind", ["series", "table"])
def test_the_command_takes_one_series_or_a_table_with_no_flag(
    kind, cli, tmp_path, monkeypatch, rng
):
    only(monkeypatch, "rules", "surgery")
    if kind == "series":
        model, rows = "dva-series", {"t": range(400), "sales": np.sin(np.arange(400) / 1.3)}
    else:
        a = rng.normal(size=80)
        model, rows = (
            "dva-table",
            {"a": a, "b": rng.normal(size=80), "sales": np.where(a > 0, "up", "no")},
        )
    pd.DataFrame(rows).to_csv(tmp_path / "own.csv", index=False)
    out = tmp_path / "r.html"
    out.write_text("somebody's own page")
    arguments = "inspect", model, "--data", tmp_path / "own.csv", "--y", "sales", "--out", out
    assert cli(*arguments)[0] == 2 and out.read_text() == "somebody's own page"
    status, printed, _ = cli(*arguments, "--force")
    assert status == 0 and ("log loss" in printed) == (kind == "table")
    assert "best simple rule" in printed and "own.csv" in out.read_text()
