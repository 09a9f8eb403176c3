"""Heads, layers, lenses and simple rules, on networks whose workings are known."""

import numpy as np
import pytest
import torch
from conftest import Transformer, stirred, tiny_model
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import workbench
from workbench import TaskSet, interventions
from workbench.benchmarks.planted import planted_model
from workbench.interventions.circuits.circuit import Circuit, Point
from workbench.interventions.circuits.names import Edge
from workbench.interventions.held_out import held_out

MOTIFS = TaskSet(prior="motifs", n_context=48)
CURVES = TaskSet(
    prior="frequency", options={"band": (0.3, 1)}, n_context=48, n_query=8, spacing="random"
)


class Copying(nn.Module):
    """Head 0 attends whole periods back, head 1 to the last point, and head 2 evenly."""

    def forward(self, stream, y):
        steps = torch.arange(stream.shape[1])
        misses = torch.stack([(y[:, p:] - y[:, :-p]).square().mean(1) for p in range(6, 16)])
        period = 6 + (misses < 0.1).float().argmax(0)
        lag = steps[:, None] - steps[: y.shape[1]]
        back = (lag % period[:, None, None] == 0).float()
        last = (steps[: y.shape[1]] == y.shape[1] - 1).float().expand_as(back)
        v = stream[:, None, : y.shape[1]].expand(-1, 3, -1, -1)
        q = torch.zeros(len(y), 3, len(steps), 2)
        mask = 30 * torch.stack([back, last, 0 * back], 1)
        z = nn.functional.scaled_dot_product_attention(q, 0 * v, v, mask)
        return stream + z[:, 0].flip(-1)


class Copier(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.gain = nn.ModuleList([Copying()]), nn.Parameter(torch.ones(2))

    def forward(self, x, y, x_query):
        values = nn.functional.pad(y, (0, x_query.shape[1]))
        return (self.blocks[0](torch.stack([values, 0 * values], -1), y) * self.gain)[
            :, y.shape[1] :, 1
        ]


@pytest.fixture(scope="module")
def copier():
    return workbench.attach(Copier(), layers="blocks", horizon=16, bypass=True)


def test_each_planted_head_gets_its_role(copier):
    found = interventions.head_scores(copier, MOTIFS, controls=False)
    assert found.table()["role"].tolist() == ["copying", "recent", "nothing in particular"]
    assert found.ranked()[0] == "L0H0" and "L0H0" in found.sentence
    assert_allclose(found.table().loc[2, found.targets].astype(float), 0, atol=1e-6)


def test_one_period_for_all_tasks_cannot_show_copying(copier):
    found = interventions.head_scores(copier, MOTIFS.replace(options={"periods": (9, 9)}), 4)
    assert "copying" not in set(found.table()["role"]) and "fixed lag" in found.notes[-1]


def test_only_the_copying_head_and_its_points_are_needed(copier):
    lost = interventions.ablate(copier, MOTIFS, heads=["L0H0"]).table().set_index("source")
    assert lost["low"]["model"] > 0.5 and abs(lost["rise"]["random heads"]) < 1e-6
    assert interventions.prune_heads(copier, MOTIFS, controls=False).order[0] == "L0H0"
    assert interventions.prune_heads(copier, MOTIFS, "idle", controls=False).order[-1] == "L0H0"
    blocked = interventions.knockout(copier, MOTIFS, "copying").table().set_index("source")
    assert blocked["low"]["model"] > 3 * blocked["rise"]["blocking other points"]
    spared = interventions.knockout(copier, MOTIFS, "copying", heads=["L0H1"], controls=False)
    assert abs(spared.table()["rise"][0]) < 1e-6


def test_the_copier_follows_the_seasonal_mean(copier):
    found = interventions.compare_rules(copier, MOTIFS, 12, controls=False)
    table = found.table().set_index("source")
    assert table["agreement"]["the seasonal mean"] > 0.99 > table["agreement"]["the last value"]
    assert table["loss"]["copying the best motif"] < 0.05
    assert set(found.where("period")["rule"]) == set(found.where()["rule"])


def test_a_tone_sweep_of_a_copier_keeps_only_the_periods_that_it_knows(copier):
    found = interventions.tone_sweep(copier, [1 / 8, 1 / 12, 1 / 40], n_context=80, n_query=16)
    kept = found.kept["model"].mean(1)
    assert_allclose(kept[:2], 1, atol=0.05)
    assert abs(kept[2]) < 0.3 and found.strongest[0] == pytest.approx(1 / 8, abs=0.01)


def test_a_rule_is_scikit_learns():
    model = planted_model()
    pairs, found = held_out(model, CURVES, 3), interventions.compare_rules(model, CURVES, 3)
    y = pairs.base[0]
    knn = make_pipeline(StandardScaler(), KNeighborsRegressor()).fit(pairs.x[0, :, None], y)
    expected = (knn.predict(pairs.x_query[0, :, None]) - y.mean()) / y.std()
    assert_allclose(found.predicted["nearest neighbours"][0, :, 0], expected, atol=1e-9)


def test_the_exact_gp_is_scikit_learns():
    tasks = TaskSet(prior="rbf", n_context=20, n_query=3, spacing="random")
    model = planted_model()
    pairs, found = held_out(model, tasks, 2), interventions.compare_rules(model, tasks, 2)
    (kernel, noise_std), y = pairs.base_truth[0], pairs.base[0]
    gp = GaussianProcessRegressor(RBF(kernel.lengthscales, "fixed"), alpha=noise_std**2)
    expected = gp.fit(pairs.x[0, :, None], y).predict(pairs.x_query[0, :, None])
    assert_allclose(found.predicted["the exact GP"][0, :, 0] * y.std() + y.mean(), expected)


def test_named_heads_are_those_alone():
    model, pairs = stirred(tiny_model()), interventions.make_pairs("frequency", 4, 16)
    donor = model.run_with_cache(pairs.x, pairs.donor, pairs.x)[1]

    def patching(layer, head):
        index = torch.tensor([head])
        return model.hook_at("z", layer), lambda z, hook: z.index_copy(
            2, index, donor[hook.name][:, :, index]
        )

    base, target = (model.readout(pairs.x, y, pairs.x) for y in (pairs.base, pairs.donor))
    with model.hooks([patching(0, 1), patching(1, 0)]):
        moved = model.readout(pairs.x, pairs.base, pairs.x) - base
    found = interventions.patch(model, pairs, "z", heads=["L0H1", "L1H0"], controls=False)
    assert found.value == pytest.approx(
        float((moved * (target - base)).sum() / (target - base).square().sum()), abs=1e-5
    )
    for heads, complaint in (
        (["L2H0"], "Layer 2"),
        (["L0H2"], "Head 2"),
        (["h1"], "no head"),
        ([], "empty"),
    ):
        with pytest.raises(workbench.InputError, match=complaint):
            interventions.ablate(model, heads=heads)


@pytest.mark.parametrize(
    ("surgery", "order"), [("skip", [1]), ("repeat", [0, 0, 1]), ("swap", [1, 0])]
)
def test_surgery_equals_a_rearranged_network(surgery, order):
    model, other = workbench.attach(Transformer()), Transformer().eval()
    other.blocks = nn.ModuleList([other.blocks[index] for index in order])
    pairs = held_out(model, CURVES, 3)
    mean = other(*(torch.tensor(part).float() for part in pairs.base_inputs[:3])).mean.detach()
    expected = ((mean.numpy() - pairs.base_query) ** 2).mean(1) / pairs.base.var(1)
    found = interventions.layer_surgery(model, pairs, surgery, controls=False)
    assert_allclose(found.edited["model", 0], expected, rtol=1e-4)


def test_a_tuned_lens_reads_what_the_head_cannot():
    """After its first layer, the planted network holds smoothed y where its head reads a part."""
    model = planted_model()
    model.get_parameter("blocks.0.mlp.down.weight").zero_()
    found = interventions.tuned_lens(model, CURVES, 40, controls=False)
    loss = {source: own.mean(0) for source, own in found.losses.items()}
    assert loss["model"][0] == pytest.approx(loss["model"][-1], rel=0.1)
    assert loss["own head"][0] > 1.3 * loss["model"][-1]
    assert loss["model"][-1] == loss["own head"][-1]


def test_a_path_through_a_foreign_models_heads_is_path_patching_by_hand():
    model, pairs = workbench.attach(Transformer()), interventions.make_pairs("frequency", 4, 16)
    runs = [model.run_with_cache(pairs.x, y, pairs.x) for y in (pairs.base, pairs.donor)]
    (base, own), (donor, given) = ((out.mean.detach(), cache) for out, cache in runs)
    first, second = model.layer_hooks("z")
    hooks = [
        (first, lambda z, hook: torch.stack([z[:, :, 0], given[first][:, :, 1]], 2)),
        (second, lambda z, hook: torch.stack([z[:, :, 0], own[second][:, :, 1]], 2)),
        ("h", lambda h, hook: h - (changed["resid_post", 0] - own["resid_post", 0])[:, 16:]),
    ]
    with model.hooks(hooks[:1]):
        changed = model.run_with_cache(pairs.x, pairs.base, pairs.x)[1]
    moved = model.run_with_hooks(pairs.x, pairs.base, pairs.x, fwd_hooks=hooks).mean - base
    found = interventions.patch_path(model, pairs, ["L0H1", "L1H0", "output"], controls=False)
    moved, gap = (
        own.detach().numpy() / pairs.base.std(1)[:, None] for own in (moved, donor - base)
    )
    assert (
        found.value == pytest.approx((moved * gap).sum() / (gap**2).sum(), rel=1e-3) and found.value
    )
    with pytest.raises(workbench.InputError, match="no edge"):
        interventions.patch_path(model, pairs, ["L0H1", "L0H0"])


def test_the_areas_of_a_straight_faithfulness_curve_are_a_half():
    edges = tuple(Edge("input", f"M{index}") for index in range(10))
    points = tuple(Point("circuit", size, size / 10, 0, 1, 0) for size in (2, 10))
    circuit = Circuit(2, edges, (0,) * 10, frozenset(), points, (), "mean", None, "", "")
    assert_allclose(circuit.areas()[["cpr", "cmd"]], [[0.5, 0.499]], atol=1e-5)


@pytest.mark.parametrize("vary", ["period", "shape"])
def test_pairs_differ_in_period_or_in_shape_and_go_on_repeating(vary):
    pairs = interventions.make_pairs(n_pairs=6, n_context=60, vary=vary)
    periods = pairs.base_labels["period"], pairs.donor_labels["period"]
    assert ((periods[0] == periods[1]) == (vary == "shape")).all()
    for y, ahead, period in zip(
        pairs.donor, pairs.donor_query, periods[1].astype(int), strict=True
    ):
        assert_allclose(ahead[:period], y[-period:], atol=0.7)
    assert np.abs(pairs.base_query - pairs.donor_query).mean() > 0.4
