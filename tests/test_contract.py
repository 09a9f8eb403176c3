"""Every analysis on every kind of model: a result, or an error that names what the model lacks."""

import numpy as np
import pandas as pd
import peers
import pytest
from conftest import Transformer, stirred, tiny_model
from torch import nn

import workbench
from probes.seeding import seeded
from workbench import interventions
from workbench.core.errors import MissingPart
from workbench.interventions.circuits.graph import Graph
from workbench.paper.attention.localisation import attention_by_distance
from workbench.probing.geometry import layouts

TASKS = workbench.TaskSet(prior="frequency", n_tasks=30, n_context=16)
PAIRS, OTHER_PAIRS = (interventions.make_pairs("frequency", 6, 16, seed) for seed in (0, 1))
SMALL_GP_TASKS = workbench.TaskSet(prior="spectral-mixture", n_context=16, n_query=3)
MATCHED = interventions.make_pairs(n_pairs=4, n_context=16, vary="frequency", n_query=6)
X, Y = PAIRS.x[0], PAIRS.base[0]
AHEAD = X[-1] + (X[1] - X[0]) * np.arange(1, 4)


def edited_prediction(model, make_hook):
    found = workbench.collect(model, TASKS, "h")
    hook = make_hook(model.hook_at("h"), found["h"], found.labels["frequency"])
    with model.hooks([hook]):
        edited = model.readout(PAIRS.x, PAIRS.base, PAIRS.x)
    change = (edited - model.readout(PAIRS.x, PAIRS.base, PAIRS.x)).detach()
    assert change.any()
    return change


def stream_parts(model):
    return model.run_with_cache(PAIRS.x, PAIRS.base, PAIRS.x)[1].decompose_resid()


def direct_effects(model):
    effects = interventions.direct_attribution(model, MATCHED, controls=False).table()["effect"]
    assert effects.sum() == pytest.approx(1, abs=0.02)
    return effects


def steered_feature(model):
    settings = {"n_features": 2, "k": 1, "steps": 2, "batch_size": 8, "controls": False}
    found = workbench.train_autoencoder(model, tasks=SMALL_GP_TASKS.replace(n_tasks=8), **settings)
    example = found.example(found.report().features["feature"][0], factor=0)
    return example.after.mean - example.before.mean


def last_edge(model):
    return Graph(model).edges[-1][:2]


ANALYSES = {
    "predict": lambda m: m.predict(X, Y, AHEAD).mean,
    "collect": lambda m: workbench.collect(m, TASKS, "h")["h"],
    "probe": lambda m: workbench.probe(m, TASKS).table(),
    "probe a head": lambda m: workbench.probe(m, TASKS, "z", layer=0, head=1, controls=()).table(),
    "embeddings": lambda m: layouts.embeddings(m, TASKS, sites=["h"]).points["h"],
    "phase_invariance": lambda m: layouts.phase_invariance(m, ["h"], 16)["h"].ratio,
    "layer_similarity": lambda m: layouts.layer_similarity(m, m.untrained_twin(), TASKS),
    "patch": lambda m: interventions.patch(m, PAIRS).value,
    "patch matched pairs": lambda m: interventions.patch(m, MATCHED, metric="mean").table(),
    "erasure_effect": lambda m: interventions.erasure_effect(m, n_tasks=30, n_context=16).table(),
    "patching_map": lambda m: interventions.patching_map(m, PAIRS),
    "attribution_map": lambda m: interventions.attribution_map(m, PAIRS, "pattern"),
    "ablation_map": lambda m: interventions.ablation_map(m, PAIRS),
    "direct_attribution": direct_effects,
    "edge_attribution": lambda m: interventions.edge_attribution(m, MATCHED, n_checked=1).table(),
    "patch_path": lambda m: interventions.patch_path(m, MATCHED, last_edge(m)).table(),
    "carried": lambda m: interventions.carried(m, MATCHED, last_edge(m)[0]).table(),
    "find_circuit": lambda m: interventions.find_circuit(m, MATCHED, controls=False).curve(),
    "subspace_curve": lambda m: interventions.subspace_curve(m, OTHER_PAIRS, PAIRS, counts=[2]),
    "erasure": lambda m: edited_prediction(m, interventions.erasure),
    "steering": lambda m: edited_prediction(m, lambda *fit: interventions.steering(*fit, 1.0)),
    "layer_lens": lambda m: interventions.layer_lens(m, 2),
    "effective_weights": lambda m: interventions.effective_weights(m, X, Y, AHEAD).table(),
    "weight_lens": lambda m: interventions.weight_lens(m, SMALL_GP_TASKS, 2).table(),
    "solver_lens": lambda m: interventions.solver_lens(m, SMALL_GP_TASKS, 2, n_steps=2).table(),
    "frequency_responses": lambda m: interventions.frequency_responses(m, 16).gain,
    "attention_by_distance": lambda m: attention_by_distance(
        m, TASKS.replace(n_query=8).batch(0, 2)
    ),
    "train_autoencoder": steered_feature,
    "decompose_resid": stream_parts,
    "read_stream": lambda m: interventions.read_stream(m, X, Y).mute(1, 2).rows,
}
NEED_LAYERS = {
    "probe a head",
    "layer_similarity",
    "patching_map",
    "attribution_map",
    "ablation_map",
    "layer_lens",
    "frequency_responses",
    "attention_by_distance",
    "decompose_resid",
    *("direct_attribution", "edge_attribution", "patch_path", "carried", "find_circuit"),
}
NEED_INTERPOLATION = {"ablation_map", "layer_lens", "frequency_responses", "attention_by_distance"}
LACKS = {
    "stationary": {},
    "spectral": {},
    "relevance": {},
    "table": {},
    "plain": dict.fromkeys(NEED_LAYERS, "no layers") | {"predict": "no prediction for each query"},
    "attached": {"layer_lens": "no output head", "decompose_resid": "no known parts"},
    "chronos": dict.fromkeys(NEED_INTERPOLATION, "no prediction inside its context"),
    "series": dict.fromkeys(NEED_INTERPOLATION, "no prediction inside its context"),
    "pfns": {},
    "tabicl": {},
    "tabpfn": {},
}
for lacks in LACKS.values():
    if "layer_lens" in lacks:
        lacks["weight_lens"] = lacks["solver_lens"] = lacks["layer_lens"]
for name in ("effective_weights", "train_autoencoder"):
    LACKS["plain"][name] = LACKS["plain"]["predict"]
for name in set(LACKS) - {"spectral", "series"}:
    LACKS[name]["read_stream"] = "no frequency stream"


@pytest.fixture(scope="module", params=peers.slow_if_adapted(LACKS))
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def model(kind, tmp_path_factory):
    if kind == "plain":
        with seeded(0):
            network = nn.Sequential(nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 1))
        return workbench.attach(network, {"h": "1"}, call=lambda net, x, y, x_query: net(y))
    if kind == "attached":
        return workbench.attach(Transformer(batch_first=False))
    if kind in ("stationary", "spectral", "series", "relevance", "table"):
        return stirred(tiny_model(kind))
    return workbench.load(peers.write(kind, tmp_path_factory.mktemp(kind)))


@pytest.mark.parametrize("analysis", ANALYSES)
def test_an_analysis_gives_a_result_or_names_what_the_model_lacks(analysis, kind, model):
    if analysis in LACKS[kind]:
        with pytest.raises(MissingPart, match=LACKS[kind][analysis]):
            ANALYSES[analysis](model)
    else:
        result = ANALYSES[analysis](model)
        numbers = result.select_dtypes("number") if isinstance(result, pd.DataFrame) else result
        assert np.isfinite(np.asarray(numbers)).all()
        assert np.asarray(numbers).any()
    assert not any(part._forward_hooks for part in model.modules())


def test_the_last_h_decides_the_output(model):
    assert interventions.patch(model, PAIRS, "h").value == pytest.approx(1, abs=1e-4)


def test_the_contract_covers_every_public_intervention():
    within_others = {"make_pairs", "find_directions", "patch_subspace", "Effect", "Pairs"}
    within_others.add("load_circuit")  # it takes no model
    assert set(interventions.__all__) - within_others <= set(ANALYSES)
