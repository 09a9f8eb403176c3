"""Benchmarks run at a tiny size. Their timings are never asserted."""

import json
import os

import numpy as np
import pandas as pd
import pytest

from workbench.benchmarks import BENCHMARKS, Settings, circuits, measured
from workbench.benchmarks.attention import tables_in
from workbench.benchmarks.running import PARTS, run_benchmark
from workbench.benchmarks.threads import worker
from workbench.kernels import RBF
from workbench.models.pfn.model import HookedPFN
from workbench.paper.evaluation import theory
from workbench.paper.evaluation.comparison import BLIND, TRUE


def bench(cli, *arguments):
    status, out, _ = cli("bench", *arguments, "--quick", "--json")
    figures = json.loads(out)
    assert status == 0
    assert all({"name", "value", "unit", "target", "met"} <= set(figure) for figure in figures)
    return {figure["name"]: figure for figure in figures}


def test_a_target_can_be_missed():
    verdicts = [measured("x", value, "", 92, 98).met for value in (91, 95, 99, np.nan)]
    assert verdicts == [False, True, False, False]
    assert measured("x", 1).target is None


def test_the_sweep_scores_equal_the_plain_ways_and_can_be_saved(cli, tmp_path):
    figures = bench(cli, "sweep", "--part", "speed", "--out", tmp_path / "new/speed.csv")
    assert figures["largest difference in R²"]["met"]
    saved = pd.read_csv(tmp_path / "new/speed.csv").set_index("name")["value"]
    assert saved.to_dict() == pytest.approx({name: f["value"] for name, f in figures.items()})


def test_real_tables_are_found_by_their_columns(tmp_path):
    (tmp_path / "series.csv").write_text("x,y\n1,2\n2,3\n")
    (tmp_path / "other.csv").write_text("a,b,c\n1,2,3\n2,3,5\n")
    with pytest.raises(ValueError, match="several inputs"):
        tables_in(tmp_path)
    (tmp_path / "table.csv").write_text("a,b,y\n1,2,3\n2,3,5\n")
    assert tables_in(tmp_path) == [tmp_path / "table.csv"]


def test_discovery_reads_an_index(cli, tmp_path, rng):
    x = np.arange(120)
    pd.DataFrame({"x": x, "y": np.sin(np.pi * x / 6) + rng.normal(0, 0.1, 120)}).to_csv(
        tmp_path / "a.csv", index=False
    )
    entry = {"name": "a", "file": "a.csv", "x_unit": "months", "known_periods": [12, 31]}
    (tmp_path / "index.json").write_text(json.dumps([entry]))
    figures = bench(
        cli, "discovery", "--data", tmp_path, "--part", "periods", "--part", "forecasts"
    )
    found = figures["discover: found of 2 known"]
    assert (found["value"], found["met"]) == (1, False)
    assert figures["median RMSE of discover"]["value"] < 0.3
    assert cli("bench", "discovery")[0] == 2


def values(name, part):
    return {f.name: f.value for f in run_benchmark(name, Settings(quick=True), [part])}


def test_help_names_every_benchmark():
    assert tuple(PARTS) == BENCHMARKS


def test_the_exact_gp_errs_as_its_noise_allows_and_no_model_beats_it():
    found = values("models", "accuracy")
    # With noise 0.01 on 100 points, each degree of freedom adds 1e-6, and a peak has two to ten.
    one, four = (found[f"exact GP, {peaks} peaks: mean MSE"] for peaks in (1, 4))
    assert 2e-6 < one < 1e-5 < four < 4e-5
    assert four < found["dva-spectral, 4 peaks: mean MSE"] < found["dva-paper, 4 peaks: mean MSE"]


def test_erasure_and_steering_move_the_probe_by_what_they_should():
    found, site = values("interventions", "editing"), "dva, blocks.5.hook_h"
    assert found[f"{site}: probe R² before erasure"] > 0.95
    assert found[f"{site}: probe R² after erasure"] < 0.3
    assert found[f"{site}, steering by 1 Hz: change in probe_hz"] == pytest.approx(1, abs=0.05)


def test_the_planted_circuit_is_compared_edge_by_edge(monkeypatch):
    truth = sorted(circuits.PLANTED)
    monkeypatch.setattr(circuits, "PLANTED", {*truth[1:], "no such edge", "nor this"})
    found = values("circuits", "planted")
    assert (found["planted edges missed"], found["other edges found"]) == (2, 1)
    assert found["sum of the effects of all 36 paths"] == pytest.approx(1, abs=1e-3)


def test_a_map_is_compared_with_full_passes(monkeypatch):
    slow = circuits._by_full_passes
    monkeypatch.setattr(circuits, "_by_full_passes", lambda *given: np.add(slow(*given), 0.25))
    difference = values("circuits", "maps")["dva: largest difference in effect"]
    assert difference == pytest.approx(0.25, abs=1e-5)


def test_a_pass_with_hooks_is_compared_with_one_without(monkeypatch):
    cached = HookedPFN.run_with_cache
    monkeypatch.setattr(HookedPFN, "run_with_cache", lambda *given: [cached(*given)[0] + 0.25])
    changes = [value for name, value in values("speed", "hooks").items() if "change" in name]
    assert changes == pytest.approx([0.25] * 4, abs=1e-3)


@pytest.mark.slow
def test_timing_inspect_leaves_the_users_folder_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert list(values("speed", "inspect")) == ["dva"]
    assert not list(tmp_path.iterdir())


def test_one_pfn_is_near_the_exact_gp_and_not_ahead_of_it():
    assert 1 < values("attention", "any-dimension")["5 inputs: MSE over the exact GP's"] < 1.6


@pytest.mark.parametrize(
    ("part", "row", "decoder"),
    [("table6", "Table 6, periodic", "spectral"), ("table2", "Table 2, rbf 5-D", "density")],
)
def test_a_decoded_kernel_lies_between_the_true_and_the_blind_one(part, row, decoder):
    found = values("decoders", part)
    true, blind = (found[f"{row}: {name} (told the noise), MSE"] for name in (TRUE, BLIND))
    assert 1e-6 < true < found[f"{row}: {decoder}, MSE"] < min(blind, 1e-2)


def test_the_theorys_figures_can_go_either_way(monkeypatch):
    found = values("decoders", "identifiability")
    assert found["density: change of shape when y is rescaled"] < 1e-4
    assert found["analytic scale over the true scale"] == pytest.approx(1, abs=0.25)

    def scale_bound(x, y, decoder):
        return RBF(float(y.std()))

    monkeypatch.setattr(theory, "decode", scale_bound)
    assert theory.rescaling_change("density", 1) == pytest.approx(1)


def test_a_timing_worker_has_the_threads_that_it_was_asked_for(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    for n_threads, expected in ((1, "1"), (None, None)):
        with worker(n_threads) as pool:
            assert pool.submit(os.getenv, "OMP_NUM_THREADS").result() == expected
    assert os.environ["OMP_NUM_THREADS"] == "7"
