"""Every analysis on every kind of model: a right result, or an error that names what it lacks.

An entry of the table of analyses is tested here without an edit, unless some model cannot take it.
"""

import numpy as np
import pandas as pd
import peers
import pytest
import torch
from conftest import Transformer, stirred, tiny_model
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from torch import nn

import workbench
from probes.seeding import seeded
from workbench import interventions
from workbench.core.errors import MissingPart
from workbench.interventions.circuits.graph import Graph
from workbench.models.checkpoints import fingerprint
from workbench.paper.attention.localisation import attention_by_distance
from workbench.probing.geometry import layouts
from workbench.sweeps.analyses import ANALYSES

TASKS = workbench.TaskSet(prior="frequency", n_tasks=30, n_context=16)
PAIRS, OTHER_PAIRS = (interventions.make_pairs("frequency", 6, 16, seed) for seed in (0, 1))
GP_TASKS = workbench.TaskSet(prior="spectral-mixture", n_context=16, n_query=3)
MATCHED = interventions.make_pairs(n_pairs=4, n_context=16, vary="frequency", n_query=6)
X, Y = PAIRS.x[0], PAIRS.base[0]
AHEAD = X[-1] + (X[1] - X[0]) * np.arange(1, 4)

SMALL = {"n_context": 16, "n_pairs": 4, "n_tasks": 2}
OWN_SETTINGS = {
    **{name: {"n_tasks": 30} for name in ("probe", "transfer", "similarity")},
    "erasure": {"n_tasks": 30},
    "tuned-lens": {"n_tasks": 8, "task": "seasons"},
    **{name: {"task": "seasons"} for name in ("rules", "surgery", "prune", "ablate", "knockout")},
    "head-scores": {"task": "seasons"},
    "weights": {"task": "spectral-mixture"},
    "implied-kernel": {"task": "spectral-mixture", "n_tasks": 1},
    "solver": {"task": "spectral-mixture"},
    "autoencoder": {
        "task": "noise",
        "n_tasks": 8,
        "n_features": 2,
        "k": 1,
        "steps": 2,
    },
}
TWIN_IS_NO_RERUN = {"circuit", "edges", "similarity", "prune", "rules"}
"""Their twin gets the model's own edges or heads, or is compared with the model itself."""
PLACE = ["quantity", "target", "layer", "head", "item"]


def rows_of(name, model, **changes):
    kind = ANALYSES[name]
    settings = {key: value for key, value in SMALL.items() if key in kind.model_fields}
    if name == "paths":
        settings["path"] = Graph(model).edges[-1][:2]
    run = kind.parse(settings | OWN_SETTINGS.get(name, {}) | changes)
    result = run.call(model).run()
    assert workbench.plot(result).data
    return pd.DataFrame(run.rows(result)).reindex(
        columns=["source", *PLACE, "value", "low", "high"]
    )


def values_of(rows, source):
    return rows[rows["source"] == source].set_index(PLACE)["value"]


def entry_of_the_table(name, model):
    """Its control must be what the same analysis finds in the twin, and not the model's own."""
    rows = rows_of(name, model)
    own = values_of(rows, "model")
    assert own.any() and own.index.is_unique
    assert not (rows["low"] > rows["high"]).any()
    if name == "direct":
        assert own.sum() == pytest.approx(1, abs=0.02)
    if name == "circuit":
        assert own["faithfulness by size"].iloc[-1] == pytest.approx(1, abs=0.05)  # every edge
    if name not in TWIN_IS_NO_RERUN:
        twin = rows[rows["source"].isin(["untrained twin", "twin's autoencoder"])]["value"]
        # Shuffled labels, and the blind kernel, are controls among each model's own rows.
        rerun = values_of(
            rows_of(name, model.untrained_twin(), controls=name in ("erasure", "weights")), "model"
        )
        assert_allclose(twin, rerun, rtol=1e-3, atol=1e-5)
        assert not np.array_equal(twin, own)


def predict(model):
    """In a batch and alone."""
    together = model.predict(PAIRS.x, PAIRS.base, AHEAD).mean
    assert_allclose(together[0], model.predict(X, Y, AHEAD).mean, atol=1e-4)
    assert np.ptp(together, axis=0).all()


def pooled_h(model):
    return workbench.collect(model, TASKS, "h")["h"].reshape(TASKS.n_tasks, -1)


def collect(model):
    batch = TASKS.batch(0, TASKS.n_tasks)
    h = model.run_with_cache(batch.x, batch.y, batch.x, names_filter="h")[1]["h"]
    expected = h.mean(1) if h.ndim > 2 else h
    assert_allclose(pooled_h(model), expected.flatten(1), atol=1e-4)


def probe_a_head(model):
    found = workbench.probe(model, TASKS, "z", layer=0, head=1, controls=())
    z = workbench.collect(model, TASKS, model.hook_at("z", 0)).arrays.popitem()[1]
    assert found.score.probe.n_features_in_ == z[0].size // model.n_heads


def embeddings(model):
    points = layouts.embeddings(model, TASKS, sites=["h"]).points["h"]
    assert_allclose(pdist(points), pdist(PCA(2).fit_transform(pooled_h(model))), atol=1e-4)


def phase_invariance(model):
    found = layouts.phase_invariance(model, ["h"], 16)["h"]
    assert 0 < found.loops.var(1).sum(1).mean() <= found.phase_variance * (1 + 1e-6)


def layer_similarity(model):
    table = workbench.layer_similarity(model, TASKS, controls=False).table()
    cka = table.pivot(index="layer", columns="other_layer", values="cka").to_numpy()
    assert_allclose(cka.diagonal(), 1)
    assert 0 < cka[0, -1] == pytest.approx(cka[-1, 0]) != 1


def patch(model):
    """The last H decides the output."""
    for pairs in (PAIRS, MATCHED):
        assert interventions.patch(model, pairs, "h").value == pytest.approx(1, abs=1e-4)


def patching_map(model):
    last = interventions.patching_map(model, PAIRS, controls=False).iloc[-1]
    alone = interventions.patch(model, PAIRS, "z", -1, model.n_heads - 1, controls=False)
    assert last["effect"] == pytest.approx(alone.value, abs=1e-4)


def carried(model):
    """What an edge carries is what is lost when it is cut."""
    edges = interventions.edge_attribution(model, MATCHED, n_checked=1, controls=False)
    top = edges.table().query("is_exact").iloc[0]
    name = f"{top.source}>{top.target}" + (f":{top.via}" if top.via else "")
    assert interventions.carried(model, MATCHED, name).effect.value == pytest.approx(top.effect)


def subspace_curve(model):
    """All the directions together are the whole site."""
    width = model.run_with_cache(X, Y, X, names_filter="h")[1]["h"].shape[-1]
    options = {"counts": [2, width], "methods": ["random"]}
    curve = interventions.subspace_curve(model, OTHER_PAIRS, PAIRS, **options)
    some, whole = curve["effect"]
    assert some != whole == pytest.approx(1, abs=1e-3)


def pooled_after(model, make_hook):
    found = workbench.collect(model, TASKS, "h")
    before, labels, batch = found["h"], found.labels["frequency"], TASKS.batch(0, TASKS.n_tasks)
    with model.hooks([make_hook(model.hook_at("h"), before, labels)]):
        out, cache = model.run_with_cache(batch.x, batch.y, batch.x, names_filter="h")
    assert not model.output_readout(out).equal(model.readout(batch.x, batch.y, batch.x))
    after = cache["h"].mean(1) if cache["h"].ndim > 2 else cache["h"]
    return before, after.numpy(), labels - labels.mean()


def erasure(model):
    before, after, labels = pooled_after(model, interventions.erasure)
    assert np.abs(labels @ after).max() < 0.1 * np.abs(labels @ before).max()


def steering(model):
    before, after, labels = pooled_after(model, lambda *fit: interventions.steering(*fit, 2.0))
    assert_allclose((after - before).mean(0), 2 * np.polyfit(labels, before, 1)[0], atol=1e-4)


def layer_lens(model):
    """Its last layer is the model's own prediction."""
    errors = interventions.solver_lens(model, GP_TASKS, 2, n_steps=1, controls=False).errors
    lens = interventions.layer_lens(model, 2, tasks=GP_TASKS)
    assert_allclose(lens["mse"], errors["model", "none"].mean(0))
    out, cache = model.run_with_cache(X, Y, AHEAD, names_filter="h")
    torch.testing.assert_close(model.moments(model.unembed(cache["h"]), Y), model.moments(out, Y))


def effective_weights(model):
    weights = interventions.effective_weights(model, X, Y, AHEAD, controls=False).weights
    step = 0.002 * np.cos(7 * X)  # a longer one crosses a ReLU's kink
    above, below = (model.predict(X, Y + sign * step, AHEAD).mean for sign in (1, -1))
    assert_allclose(2 * weights @ step, above - below, rtol=0.1, atol=1e-5)


def frequency_responses(model):
    gain = interventions.frequency_responses(model, 16).gain
    assert gain.shape[:2] == (model.n_layers, model.n_heads)
    assert_allclose(gain.max(-1), 1)
    assert np.ptp(gain, axis=-1).all()


def distance_bands(model):
    table = attention_by_distance(model, TASKS.replace(n_query=8).batch(0, 2))
    for _, layer in table.groupby("layer"):
        assert layer["distance"].is_monotonic_increasing and layer["weight"].nunique() > 1
    assert table["layer"].nunique() == model.n_layers


def steer_a_feature(model):
    settings = {"n_features": 2, "k": 1, "steps": 2, "batch_size": 8, "controls": False}
    found = workbench.train_autoencoder(model, tasks=GP_TASKS.replace(n_tasks=8), **settings)
    feature = found.report().features["feature"][0]
    kept, removed = (found.example(feature, factor=factor) for factor in (1, 0))
    assert_allclose(kept.after.mean, kept.before.mean, atol=1e-5)
    assert (removed.after.mean != removed.before.mean).any()


def decompose_resid(model):
    cache = model.run_with_cache(PAIRS.x, PAIRS.base, PAIRS.x)[1]
    total, stream = cache.decompose_resid().sum(0), cache["resid_post", -1]
    assert_allclose(total, stream[:, -total.shape[1] :], atol=1e-3 * stream.abs().max().item())


def read_stream(model):
    stream = interventions.read_stream(model, X, Y)
    changed = (stream.mute(1, 2).rows != stream.rows).any(3).any(1).any(0).numpy()
    assert changed.any() and (abs(stream.frequencies[changed] - 1.5) <= 0.5).all()


CHECKS = {
    check.__name__: check
    for check in (
        *(predict, collect, probe_a_head, embeddings, phase_invariance, layer_similarity, patch),
        *(patching_map, carried, subspace_curve, erasure, steering, layer_lens, effective_weights),
        *(frequency_responses, distance_bands, steer_a_feature, decompose_resid, read_stream),
    )
} | {f"table: {name}": lambda m, name=name: entry_of_the_table(name, m) for name in ANALYSES}

LENSES = ("layer_lens", "table: lens", "table: weights", "table: solver")
NEED_INTERPOLATION = ("layer_lens", *LENSES[2:], "frequency_responses", "distance_bands")
NEED_LAYERS = (
    *NEED_INTERPOLATION,
    *(f"table: {name}" for name in ("lens", "tuned-lens", "surgery", "prune", "ablate")),
    *("table: head-scores", "table: knockout"),
    *("probe_a_head", "layer_similarity", "patching_map", "carried", "decompose_resid"),
    *(f"table: {name}" for name in ("patching", "attribution", "direct", "edges", "paths")),
    *("table: ablation", "table: circuit", "table: transfer", "table: similarity"),
)
NEED_PREDICTIONS = (
    *("predict", "effective_weights", "steer_a_feature"),
    *("table: implied-kernel", "table: autoencoder", "table: rules", "table: tones"),
)
FORECASTER = dict.fromkeys(NEED_INTERPOLATION, "no prediction inside its context")
FORECASTER["table: implied-kernel"] = "evenly spaced x"
LACKS = {
    "stationary": {},
    "spectral": {},
    "relevance": {},
    "table": {},
    "plain": dict.fromkeys(NEED_LAYERS, "no layers")
    | dict.fromkeys(NEED_PREDICTIONS, "no prediction for each query"),
    "attached": dict.fromkeys([*LENSES, "table: tuned-lens"], "no output head")
    | {"decompose_resid": "no known parts"},
    "chronos": dict(FORECASTER),
    "chronos-2": dict(FORECASTER),
    "series": dict(FORECASTER),
    "pfns": {},
    "tabicl": {},
    "tabpfn": {},
}
for name in set(LACKS) - {"spectral", "series"}:
    LACKS[name]["read_stream"] = "no frequency stream"


@pytest.fixture(scope="module", params=peers.slow_if_adapted(LACKS))
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def model(kind, tmp_path_factory):
    """None is its own twin."""
    if kind == "plain":
        with seeded(7):
            network = nn.Sequential(nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 1))
        return workbench.attach(network, {"h": "1"}, call=lambda net, x, y, x_query: net(y))
    if kind == "attached":
        return workbench.attach(Transformer(batch_first=False))
    if kind == "chronos-2":
        return workbench.load(peers.write("chronos", tmp_path_factory.mktemp(kind), version=2))
    if kind in peers.FAMILIES:
        return workbench.load(peers.write(kind, tmp_path_factory.mktemp(kind)))
    return stirred(tiny_model(kind))


@pytest.mark.parametrize("check", CHECKS)
def test_an_analysis_is_right_or_names_what_the_model_lacks(check, kind, model):
    weights = fingerprint(model)
    if check in LACKS[kind]:
        with pytest.raises(MissingPart, match=LACKS[kind][check]):
            CHECKS[check](model)
    else:
        CHECKS[check](model)
    assert fingerprint(model) == weights
    assert not any(part._forward_hooks for part in model.modules())


def test_the_contract_covers_every_public_intervention():
    in_the_table = {kind().call(None).function.__name__ for kind in ANALYSES.values()}
    within_others = {"make_pairs", "find_directions", "patch_subspace", "Effect", "Pairs"}
    within_others |= {"subspace_study", "steer_frequency"}  # they only choose what the rest run on
    within_others |= {"head_attention", "ablated_prediction"}  # single tasks of two analyses
    within_others.add("explain")  # it takes a table; test_explanations.py tries each kind of model
    within_others.add("load_circuit")  # it takes no model
    within_others.add("explain")  # it takes a table, as in test_explanations.py
    assert set(interventions.__all__) - within_others <= in_the_table | set(CHECKS)
