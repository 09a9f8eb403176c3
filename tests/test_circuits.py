"""Edges, paths and circuits, against a network wired by hand and against plain hooks."""

import json
import os
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import plotly.graph_objects as go
import pytest
import torch
from conftest import Transformer, stirred, tiny_model

import workbench
from workbench import InputError, interventions
from workbench.benchmarks.planted import PLANTED, planted_model
from workbench.core import files
from workbench.core.errors import MissingPart
from workbench.core.plotting.data import figure_data
from workbench.interventions import make_pairs, patch_path
from workbench.interventions.circuits.edges import EdgeRuns

PAIRS = make_pairs(n_pairs=4, n_context=20, vary="frequency", n_query=6)
RULES = ["cross", "strict", "stationary", "vanilla", "relevance", "spectral", "series"]
QUIET = {"controls": False}
STORED = Path(__file__).parent / "fixtures/circuit-v1.json"
SAVED = json.loads(STORED.read_text())


@pytest.fixture(scope="module")
def planted():
    return planted_model().double()


@pytest.fixture(scope="module")
def circuit(planted):
    return interventions.find_circuit(planted, PAIRS)


def test_the_planted_edges_are_found_and_no_others(circuit):
    assert set(circuit.edges) == PLANTED
    assert circuit.faithfulness.value == pytest.approx(1)
    assert circuit.random < 0.3
    assert circuit.at(circuit.sizes[0]).faithfulness.value == pytest.approx(0)
    assert set(circuit.nodes()["node"]) == {"input", "L0H1", "M0", "L1H0", "M1", "output"}


def test_the_effects_of_all_paths_sum_to_the_whole(planted):
    stages = [("L0H0", "L0H1", None), ("M0", None), ("L1H0", "L1H1", None), ("M1", None)]
    paths = [("input", *filter(None, nodes), "output") for nodes in product(*stages)]
    effects = {path[1:-1]: patch_path(planted, PAIRS, path, **QUIET).value for path in paths}
    assert sum(effects.values()) == pytest.approx(1)
    carrying = {path for path, effect in effects.items() if abs(effect) > 1e-9}
    assert carrying == {("L0H1", "M0"), ("L0H1", "L1H0", "M1")}
    onwards = patch_path(planted, PAIRS, ["L0H1", "L1H0:v"], **QUIET)
    assert onwards.value == pytest.approx(effects["L0H1", "L1H0", "M1"])
    direct = interventions.direct_attribution(planted, PAIRS).table().set_index("node")["effect"]
    assert direct["M0"] == pytest.approx(effects["L0H1", "M0"])


@pytest.mark.parametrize("method", ["integrated", "gradient"])
def test_in_a_linear_network_gradients_are_exact(planted, method):
    exact = interventions.edge_attribution(planted, PAIRS, method="exact", **QUIET).table()
    found = interventions.edge_attribution(planted, PAIRS, method=method, n_checked=0).table()
    np.testing.assert_allclose(found["effect"], exact["effect"], atol=1e-9)
    assert exact["is_exact"].all()
    assert not found["is_exact"].any()


@pytest.fixture(scope="module", params=[*RULES, "attached"])
def model(request):
    if request.param == "attached":
        return workbench.attach(Transformer(batch_first=False).double())
    return stirred(tiny_model(request.param)).double()


def test_all_edges_give_the_donor_and_none_the_base(model):
    runs = EdgeRuns(model, PAIRS, "log_std")
    none = runs.gates([])
    scores = [runs.keeping(none), runs.keeping(1 - none), runs.inserting(1 - none, none)]
    assert [runs.metric.gap_closed(out).item() for out in scores] == pytest.approx(
        [0, 1, 1], abs=1e-9
    )


@pytest.mark.parametrize("rule", RULES)
def test_cutting_every_edge_out_of_a_node_is_patching_that_node(rule):
    model = stirred(tiny_model(rule)).double()
    node, place = ("L0H1", ("z", 0, 1)) if model.head_wiring(0) else ("M0", ("mlp_out", 0))
    raw = {"metric": torch.clone}
    patched = interventions.patch(model, PAIRS, *place, reverse=True, **raw, **QUIET)
    found = interventions.carried(model, PAIRS, node, **raw)
    assert found.effect.value == pytest.approx(patched.value)


def test_the_gradient_is_the_slope_of_each_edge(model):
    runs, step = EdgeRuns(model, PAIRS, "log_std"), 1e-6
    slopes = [
        (1 - runs.metric.normalised_effect(runs.cutting(step * runs.gates([edge]))).item()) / step
        for edge in range(len(runs.graph.edges))
    ]
    np.testing.assert_allclose(runs.gradient(), slopes, atol=1e-4)


def test_an_edge_into_an_mlp_is_what_torchs_own_hook_gives():
    model = stirred(tiny_model("strict")).double()
    base, donor = (
        model.run_with_cache(PAIRS.x, y, PAIRS.x_query) for y in (PAIRS.base, PAIRS.donor)
    )
    change = (donor[1]["result", 0] - base[1]["result", 0])[:, -6:, 1]
    with model.blocks[1].ln2.register_forward_pre_hook(lambda _, given: given[0] + change):
        moved = (model(PAIRS.x, PAIRS.base, PAIRS.x_query) - base[0])[..., 0]
    way = (donor[0] - base[0])[..., 0]
    expected = (moved * way).sum() / way.square().sum()
    assert patch_path(model, PAIRS, ["L0H1", "M1"]).value == pytest.approx(expected.item())


@pytest.mark.parametrize("output", ["gaussian", "bars"])
def test_direct_effects_sum_to_one_through_any_head(output):
    model = stirred(tiny_model("spectral", output=output)).double()
    found = interventions.direct_attribution(model, PAIRS, "log_std")
    assert found.table()[["effect", "twin"]].sum().tolist() == pytest.approx([1, 1], abs=1e-4)
    assert list(found.table()["node"][:5]) == ["input", "L0H0", "L0H1", "S0", "M0"]


def test_a_path_outside_the_layers_is_refused():
    model = stirred(tiny_model())
    model.register_forward_hook(lambda _, task, out: out + out.new_tensor(task[1][:, :1, None]))
    with pytest.raises(MissingPart, match="outside its layers"):
        interventions.find_circuit(model, PAIRS)


@pytest.mark.parametrize("metric", ["mean", "log_std", "nll"])
def test_a_model_that_scales_y_outside_has_the_effects_of_its_network_on_scaled_y(metric):
    def scaling(module, x, y, x_query):
        scale, level = torch.std_mean(y, dim=1, correction=0, keepdim=True)
        inner = module(x, (y - level) / scale, x_query)
        return torch.distributions.Normal(level + scale * inner.mean, scale * inner.stddev)

    def moved(level, scale):
        """Each side at mean 0 and deviation 1, and the donor then at this level and scale."""
        values = {}
        for side, shift, stretch in (("base", 0, 1), ("donor", level, scale)):
            y = getattr(PAIRS, side)
            for name in (side, f"{side}_query"):
                z = (getattr(PAIRS, name) - y.mean(1, keepdims=True)) / y.std(1, keepdims=True)
                values[name] = shift + stretch * z
        return replace(PAIRS, **values)

    def effects(model, pairs):
        edges = interventions.edge_attribution(model, pairs, metric, **QUIET).table()
        direct = interventions.direct_attribution(model, pairs, metric, **QUIET).table()
        return [*edges["effect"], *edges["estimate"], *direct["effect"]]

    module = Transformer().double()
    scaled = effects(workbench.attach(module, call=scaling), moved(400, 30))
    assert scaled == pytest.approx(effects(workbench.attach(module), moved(0, 1)), abs=1e-6)


@pytest.mark.parametrize("name", ["input", "L0H1", "S0", "S1>L1H0:gain", "M0>L1H1", "output"])
def test_what_a_part_carries_is_drawn_along_its_own_rows(name):
    found = interventions.carried(stirred(tiny_model("spectral")), PAIRS, name)
    axes = found.table().groupby("panel")["axis"].first()
    assert axes["message"] == ("frequency (Hz)" if name.startswith("S") else "x")
    assert figure_data(found.plot()).equals(found.table())
    if name in ("input", "output"):
        assert found.effect.value == pytest.approx(1, abs=1e-4)


def test_every_figure_is_valid_and_its_markers_name_their_parts(planted, circuit):
    figures = [
        circuit.plot(),
        circuit.plot_curve(),
        interventions.edge_attribution(planted, PAIRS).plot(),
        interventions.direct_attribution(planted, PAIRS).plot(),
    ]
    for figure in figures:
        go.Figure(figure.to_dict())
        assert len(figure_data(figure))
    named = {row[0] for trace in figures[0].data for row in trace.customdata or ()}
    assert named == {edge.name for edge in PLANTED} | set(circuit.nodes()["node"])


def test_a_circuit_survives_its_file_and_a_stored_one_opens(circuit, tmp_path):
    circuit.save(tmp_path / "circuit.json")
    assert interventions.load_circuit(tmp_path / "circuit.json") == circuit
    first, second = map(interventions.load_circuit, (STORED, STORED.with_name("circuit-v2.json")))
    assert set(first.edges) == set(second.edges) == second.exact_edges == PLANTED
    assert list(first.effects) == SAVED["effects"]
    assert not first.table()["is_exact"].any()


def test_an_edges_effect_is_exact_or_marked_as_an_estimate(planted):
    assert interventions.edge_attribution(planted, PAIRS, **QUIET).table()["is_exact"].all()
    model = stirred(tiny_model("vanilla", n_layers=4)).double()
    runs = EdgeRuns(model, PAIRS[:2], None)
    quick = interventions.edge_attribution(model, PAIRS[:2], **QUIET)
    found = interventions.find_circuit(model, PAIRS, **QUIET)
    whole = found.at(found.n_edges)
    assert quick.table()["is_exact"].sum() == 8
    assert found.table()["is_exact"].all()
    for table in (quick.table(), whole.table()):
        # The output is linear in its edges, so their estimates are right too.
        for is_exact, own in table.query("target != 'output'").groupby("is_exact"):
            *edge, effect = own.loc[own["effect"].abs().idxmax()].iloc[:4]
            exact = runs.exact(runs.graph.edges.index(tuple(edge)))
            assert (effect == pytest.approx(exact, abs=1e-9)) == is_exact
    assert "estimates" in str(quick)
    assert quick.plot().data[0].x[-1].endswith("(estimate)")
    assert "carries (estimated)" in {trace.name for trace in whole.plot().data}


def test_the_command_keeps_another_circuit_and_never_mixes_two(cli, tmp_path, monkeypatch):
    def held():
        return {path.name: path.read_bytes() for path in tmp_path.glob("*.*")}

    workbench.register_model("planted", planted_model)
    sizes = ["--n-pairs", 2, "--n-context", 12, "--no-controls"]
    command = ["circuit", "--model", "planted", *sizes, "--out", tmp_path]
    assert cli(*command)[0] == cli(*command)[0] == 0
    before = held()
    assert "another circuit" in cli(*command, "--seed", 1)[2]
    assert "limit is 5,000 pairs" in cli(*command, "--n-pairs", 100_000)[2]
    with files.sole_use(tmp_path, "search"):
        assert "is running" in cli(*command, "--force")[2]

    rename, renamed = os.replace, []

    def interrupted(source, target):
        renamed.append(target)
        if len(renamed) == 3:
            raise KeyboardInterrupt
        rename(source, target)

    monkeypatch.setattr(os, "replace", interrupted)
    assert cli(*command, "--seed", 1, "--force")[0] != 0
    assert held() == before
    assert cli(*command, "--seed", 1, "--force")[0] == 0
    assert held()["edges.csv"] != before["edges.csv"]


def test_a_circuit_that_another_program_saved_again_is_the_same(tmp_path):
    all_floats = json.loads(STORED.read_text(), parse_int=float)
    (tmp_path / "again.json").write_text(json.dumps(all_floats, sort_keys=True), "utf-16")
    assert interventions.load_circuit(tmp_path / "again.json") == interventions.load_circuit(STORED)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 3}, "version"),
        ({"size": 99}, "on the curve"),
        ({"effects": [1.0]}, "an effect for each"),
        ({"fixed_links": ["<b>x</b>"]}, "names no edge"),
        ({"curve": "none"}, "curve"),
        ({"edges": ["M0>output"] * len(SAVED["edges"])}, "M0>output is listed more than once"),
        ({"curve": [SAVED["curve"][0] | {"source": "Circuit"}]}, "Did you mean 'circuit'"),
        ({"curve": SAVED["curve"][::-1]}, "must rise"),
        ({"curve": SAVED["curve"] + SAVED["curve"][-1:]}, "must rise"),
        ({"curve": [*SAVED["curve"][:-1], SAVED["curve"][-1] | {"size": 99}]}, "at most 26"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, change, cause):
    body = SAVED | change
    del body["checksum"]
    (tmp_path / "bad.json").write_text(json.dumps(body))
    with pytest.raises(InputError, match=cause):
        interventions.load_circuit(tmp_path / "bad.json")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: patch_path(m, PAIRS, ["M1", "L0H0"]), "no edge M1>L0H0"),
        (lambda m: patch_path(m, PAIRS, ["L7H0", "output"]), "no node"),
        (lambda m: patch_path(m, PAIRS, "output"), "two or more"),
        (lambda m: interventions.find_circuit(m, PAIRS[:1]), "fresh pairs"),
        (lambda m: interventions.find_circuit(m, PAIRS, faithfulness=80), "between 0 and 1"),
        (lambda m: interventions.find_circuit(m, PAIRS, "log_std"), "same output"),
        (lambda m: interventions.edge_attribution(m, PAIRS, method="ig"), "Unknown method"),
        (lambda m: interventions.carried(m, PAIRS, "M0", pair=4), "0 to 3"),
    ],
)
def test_a_mistake_is_named(planted, call, cause):
    with pytest.raises(InputError, match=cause), torch.no_grad():
        call(planted)
