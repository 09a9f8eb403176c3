"""Matched pairs, metrics, places and controls."""

from itertools import product

import numpy as np
import pytest
import torch
from conftest import stirred, tiny_model
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import workbench
from workbench import InputError, interventions
from workbench.core.errors import MissingPart
from workbench.core.plotting.data import figure_data
from workbench.interventions import Pairs, make_pairs, patch, patching_map
from workbench.interventions.pairs import ahead_only, exact_predictions
from workbench.interventions.patching import _scrambled
from workbench.interventions.runs import PatchRun
from workbench.interventions.variations import VARIATIONS

NOISE = make_pairs(n_pairs=4, n_context=20, vary="noise", n_query=6)
TONES = make_pairs(n_pairs=4, n_context=20, vary="frequency", n_query=6)
RULES = ["cross", "strict", "stationary", "vanilla", "relevance", "spectral"]
QUIET = {"controls": False}
X = np.linspace(-1, 1, 12)


@pytest.fixture(scope="module")
def model():
    return stirred(tiny_model()).double()


def strongest_hz(x, y):
    hertz = np.arange(0.3, 6, 0.01)
    waves = np.exp(2j * np.pi * np.outer(hertz, x))
    fits = [np.linalg.lstsq(np.c_[wave.real, wave.imag], y)[1][0] for wave in waves]
    return hertz[np.argmin(fits)]


def test_pairs_that_differ_in_noise_share_their_signal_and_their_noise():
    quiet, loud = (make_pairs("noise", 3, 400, vary="noise", values=(0, v)) for v in (0.1, 0.2))
    np.testing.assert_allclose(loud.donor - loud.base, 2 * (quiet.donor - quiet.base), atol=1e-12)
    assert (loud.donor - loud.base).std() == pytest.approx(0.2, rel=0.1)


def test_one_frequency_moves_and_the_other_stays():
    pairs = make_pairs("two-frequencies", 1, 200, vary="frequency")
    x, (before, after) = (
        pairs.x[0],
        (truth[0][0] for truth in (pairs.base_truth, pairs.donor_truth)),
    )
    assert before.frequencies[1] == after.frequencies[1]
    moved = np.array([pairs.base_labels["frequency"][0], pairs.donor_labels["frequency"][0]])
    waves = np.exp(2j * np.pi * np.outer(x, moved))
    left = np.linalg.lstsq(np.c_[waves.real, waves.imag], pairs.donor[0] - pairs.base[0])[1]
    assert left < 1e-12
    one = make_pairs(n_pairs=1, vary="frequency", values=(1.5, 4))
    assert [strongest_hz(one.x[0], y[0]) for y in (one.base, one.donor)] == pytest.approx([1.5, 4])


def test_a_quarter_turn_an_outlier_and_an_idle_input_are_what_they_say():
    turned = make_pairs(n_pairs=3, vary="phase")
    np.testing.assert_allclose(turned.base**2 + turned.donor**2, 1)
    hit = make_pairs(n_pairs=5, vary="outlier")
    np.testing.assert_array_equal(np.nonzero(hit.donor - hit.base)[1], hit.donor_labels["point"])
    np.testing.assert_array_equal(hit.base_query, hit.donor_query)
    idle = make_pairs(n_pairs=2, vary="relevance")
    along_first = np.outer([0, 1], [1, 0, 0, 0])
    assert idle.base_truth[0][0](along_first).min() == 1 > idle.donor_truth[0][0](along_first).min()


def test_a_wider_band_has_the_covariance_of_its_kernel():
    pairs = make_pairs("lengthscale", 600, 5, vary="bandwidth", values=(0.1, 0.5), n_query=1)
    for y, truth in ((pairs.base, pairs.base_truth), (pairs.donor, pairs.donor_truth)):
        np.testing.assert_allclose(y.T @ y / len(y), truth[0][0](pairs.x[0]), atol=0.18)


@pytest.mark.parametrize("vary", [*VARIATIONS, None])
def test_queries_are_held_out_inside_and_beyond(vary):
    pairs = make_pairs(n_pairs=2, n_context=12, vary=vary, queries="both", n_query=6)
    reach = np.abs(pairs.x_query[0].reshape(6, -1)).max(1)
    assert list(reach > 1) == [False] * 3 + [True] * 3
    assert not np.isin(pairs.x_query, pairs.x).any()
    np.testing.assert_array_equal(pairs.swapped().swapped()[1:].donor_query, pairs.donor_query[1:])


@pytest.mark.parametrize(("vary", "n_inputs"), [("noise", 1), ("relevance", 4)])
@pytest.mark.parametrize("n_context", [4, 20])
def test_default_queries_stay_within_a_models_reach(vary, n_inputs, n_context):
    pairs = make_pairs(n_pairs=2, n_context=n_context, vary=vary)
    assert pairs.x_query.shape[1] == 24
    assert patch(tiny_model("relevance", n_inputs=n_inputs), pairs).value == pytest.approx(1)


def test_a_forecaster_is_asked_only_within_its_horizon():
    pairs = make_pairs(n_pairs=2, n_context=40, vary="noise")
    kept = ahead_only(pairs, lambda x: x[-1] + (x[1] - x[0]) * np.arange(1, 9))
    np.testing.assert_array_equal(kept.donor_query, pairs.donor_query[:, 12:20])


def test_the_exact_gp_keeps_the_bases_data_and_agrees_with_scikit_learn():
    pairs = make_pairs("lengthscale", 1, 20, vary="noise", values=(0.1, 0.4))
    lengthscale = 1 / (2 * np.pi * pairs.base_truth[0][0].bandwidths[0])
    for found, noise in zip(exact_predictions(pairs), (0.1, 0.4), strict=True):
        kernel = kernels.RBF(lengthscale) + kernels.WhiteKernel(noise**2)
        fitted = GaussianProcessRegressor(kernel, optimizer=None).fit(pairs.x.T, pairs.base[0])
        expected = fitted.predict(pairs.x_query.T, return_std=True)
        np.testing.assert_allclose([found.mean[0], found.std[0]], expected, atol=1e-6)


@pytest.mark.parametrize("metric", ["mean", "log_std", "nll", lambda out: out.square()])
@pytest.mark.parametrize("reverse", [False, True])
def test_everything_is_the_whole_way_and_x_alone_is_none(model, metric, reverse):
    options = {"metric": metric, "reverse": reverse, **QUIET}
    effects = [patch(model, NOISE, site, **options).value for site in "vhk"]
    assert effects == pytest.approx([1, 1, 0], abs=1e-9)


def test_the_effect_is_as_computed_by_hand(model):
    task = NOISE.x, NOISE.base, NOISE.x_query
    donor, cache = model.run_with_cache(NOISE.x, NOISE.donor, NOISE.x_query)
    name = model.hook_at("attn_out", 0)
    patched = model.run_with_hooks(*task, fwd_hooks=[(name, lambda a, hook: cache[name])])
    base = model(*task)
    moved, way = (patched - base)[..., 1].numpy(), (donor - base)[..., 1].numpy()
    found = patch(model, NOISE, "attn_out", 0, metric="log_std")
    assert found.value == pytest.approx((moved * way).sum() / (way**2).sum())
    assert list(found.controls) == ["untrained twin", "random direction"]
    closed = patch(model, NOISE, "attn_out", 0, score="gap_closed", **QUIET)
    assert closed.value == pytest.approx(1 - ((moved - way) ** 2).sum() / (way**2).sum())
    assert str(closed).startswith("gap closed on log_std")
    assert figure_data(found.plot()).equals(found.table())

    own, changed = exact_predictions(NOISE)
    way = np.log(changed.std / own.std)
    exact = patch(model, NOISE, "attn_out", 0, metric="log_std", against="gp")
    assert exact.value == pytest.approx((moved * way).sum() / (way**2).sum())


@pytest.mark.parametrize(("pairs", "usual"), [(NOISE, "log_std"), (TONES, "mean")])
def test_every_analysis_scores_a_complete_patch_as_one_on_the_usual_metric(model, pairs, usual):
    width = model.cfg.d_model
    curve = interventions.subspace_curve(model, pairs, pairs, counts=[width], methods=["random"])
    complete = [
        patch(model, pairs, "h").value,
        patching_map(model, pairs, "h")["effect"].iloc[-1],
        interventions.attribution_map(model, pairs, "h")["effect"].iloc[-1],
        interventions.patch_subspace(model, pairs, np.eye(width)).value,
        curve["effect"].item(),
        interventions.carried(model, pairs, "output").effect.value,
    ]
    assert complete == pytest.approx([1] * len(complete), abs=1e-6)
    part = patch(model, pairs, "mlp_out", 0, metric=usual)
    assert patch(model, pairs, "mlp_out", 0) == part
    assert patching_map(model, pairs, "mlp_out")["effect"][0] == pytest.approx(part.value)
    assert interventions.find_circuit(model, pairs, **QUIET).metric == usual


def test_a_base_that_is_constant_is_read_in_the_donors_units(model):
    assert patch(model, Pairs(X, np.full(12, 5.0), np.sin(4 * X))).value == pytest.approx(1)


def test_a_twin_that_is_no_control_is_left_out_with_the_reason(monkeypatch):
    def refuse():
        raise MissingPart("It keeps a trained weight.")

    model, x, y = stirred(tiny_model()), TONES.x[0], TONES.base[0]
    monkeypatch.setattr(model, "untrained_twin", refuse)
    tasks = workbench.TaskSet(prior="spectral-mixture", n_tasks=8, n_context=8, n_query=2)
    results = [
        patch(model, TONES),
        interventions.direct_attribution(model, TONES),
        interventions.edge_attribution(model, TONES, n_checked=0),
        interventions.patch_path(model, TONES, ["M0", "output"]),
        interventions.find_circuit(model, TONES),
        interventions.erasure_effect(model, n_tasks=20, n_context=8),
        interventions.effective_weights(model, x, y, [0.1]),
        interventions.weight_lens(model, tasks, 1),
        interventions.solver_lens(model, tasks, 1),
        interventions.kernel_alignment(model, tasks, 1),
        workbench.train_autoencoder(model, tasks=tasks, n_features=4, k=2, steps=1).report(),
    ]
    for result in results:
        assert str(result).endswith("It keeps a trained weight.")
        assert "twin" not in result.table().to_csv()
        assert len(figure_data(result.plot()))
    for analysis in (patching_map, interventions.attribution_map, interventions.ablation_map):
        table = analysis(model, TONES)
        assert (table.attrs["notes"], "twin" in table) == (["It keeps a trained weight."], False)


def test_effects_in_half_precision_still_sum_to_one():
    model, pairs = stirred(tiny_model()).bfloat16(), make_pairs(n_pairs=4, n_context=20)
    assert patching_map(model, pairs, "h")["effect"].iloc[-1] == pytest.approx(1)
    direct = interventions.direct_attribution(model, pairs).table()
    assert direct["effect"].sum() == pytest.approx(1, abs=0.05)
    assert interventions.find_circuit(model, pairs).faithfulness.value > 0.7


def test_the_random_direction_is_as_long_as_the_donors_change_in_every_layer(model):
    run = PatchRun(model, NOISE, model.layer_hooks("resid_post"))
    for hook, clean in run.original.items():
        already_edited = 3 * clean
        change = _scrambled(run)(hook, already_edited) - clean
        torch.testing.assert_close(change.abs(), run.change(hook).abs())
        assert 0.3 < (change * run.change(hook) > 0).double().mean() < 0.7


def test_reverse_is_the_other_direction(model):
    back, swapped, forth = (
        patch(model, pairs, "mlp_out", 0, metric="mean", reverse=reverse, **QUIET)
        for pairs, reverse in ((TONES, True), (TONES.swapped(), False), (TONES, False))
    )
    assert back == swapped != forth


def test_chosen_positions_and_heads_add_up_where_the_rest_is_linear(model):
    def effect(site, layer, **place):
        return patch(model, TONES, site, layer, metric="mean", **QUIET, **place).value

    halves = [effect("h", 1, positions=rows) for rows in ([20, 21, 22], [-3, -2, -1])]
    assert sum(halves) == pytest.approx(1)
    assert 0 < halves[0] < 1
    assert effect("resid_post", 0, positions="queries") == pytest.approx(effect("h", 0))
    assert effect("z", [0, 1], head=[0, 1]) == pytest.approx(effect("attn_out", [0, 1]))
    by_layer = patching_map(model, TONES, "mlp_out", metric="mean", positions="context")["effect"]
    assert by_layer[0] != 0 == by_layer[1]
    hit = make_pairs(n_pairs=3, n_context=20, vary="outlier")
    changed = np.pad(hit.base != hit.donor, ((0, 0), (0, 24)))
    by_mask, by_number = changed[1:2], int(hit.donor_labels["point"][1])
    found = [patch(model, hit[1:2], "v", positions=rows, **QUIET) for rows in (by_mask, by_number)]
    assert found[0] == found[1] != patch(model, hit[1:2], "v", **QUIET)


def test_a_band_patches_its_own_rows_alone():
    model = stirred(tiny_model("spectral")).double()

    def effect(**place):
        return patch(model, TONES, "gain", 1, metric=lambda out: out, **QUIET, **place).value

    rows = np.flatnonzero((model.frequencies >= 1) & (model.frequencies <= 2))
    assert effect(band=(1, 2)) == effect(positions=rows) != effect() == effect(band=(0, 99))


@pytest.mark.parametrize(
    ("rule", "shared_grid"), [*product(RULES, [True, False]), ("series", True)]
)
def test_the_quick_map_has_the_values_of_a_full_pass_for_each_head(rule, shared_grid, rng):
    model = stirred(tiny_model(rule, n_layers=3)).double()
    x = TONES.x if shared_grid else rng.uniform(-1, 1, TONES.x.shape)
    pairs = Pairs(x, TONES.base, TONES.donor, x_query=TONES.x_query if shared_grid else None)
    assert model.resumable(pairs.x, pairs.base, pairs.x)
    table = patching_map(model, pairs, metric="log_std", **QUIET)
    full = [
        patch(model, pairs, "z", row.layer, row.head, metric="log_std", **QUIET).value
        for row in table.itertuples()
    ]
    np.testing.assert_allclose(table["effect"], full, atol=1e-9)


def test_a_map_heeds_a_users_own_hook(model):
    with model.hooks([("blocks.1.hook_attn_out", lambda out, hook: 0 * out)]):
        effects = patching_map(model, TONES, metric="mean", **QUIET).groupby("layer")["effect"]
    assert effects.get_group(0).all()
    assert not effects.get_group(1).any()


def test_ablation_is_scored_on_held_out_points(model):
    def error():
        mean = model.predict(NOISE.x, NOISE.base, NOISE.x_query).mean
        return np.mean(((mean - NOISE.base_query) ** 2).mean(1) / NOISE.base.var(1))

    clean = error()
    with model.hooks([("blocks.0.attn.hook_z", lambda z, hook: z * torch.tensor([[1], [0]]))]):
        rise = error() - clean
    table = interventions.ablation_map(model, NOISE, "zero")
    assert table["mse_rise"][1] == pytest.approx(rise)
    assert table["twin"].all()


def test_few_of_dvas_heads_seem_to_harm_it_once_points_are_held_out(dva):
    pairs = make_pairs("noise", 8, 48, queries="inside", n_query=16)
    table = interventions.ablation_map(dva, pairs, **QUIET)
    assert (table["high"] < 0).sum() <= 4


def test_erasure_blinds_a_probe_and_shuffled_labels_do_not(dva):
    found = interventions.erasure_effect(dva.first_layers(2), n_tasks=300, n_context=24)
    r2 = found.table().query("source == 'model'").set_index("erased")["probe_r2"]
    assert min(r2["nothing"], r2["shuffled labels"]) > 0.9 > 0.5 > r2["the concept"]
    assert figure_data(found.plot()).equals(found.table())


def test_erasure_without_controls_reports_its_progress_to_the_end(model):
    said = []
    sizes = {"n_tasks": 24, "n_context": 12}
    interventions.erasure_effect(model, **sizes, **QUIET, progress=lambda *p: said.append(p))
    assert said == [("erasing", 1, 1)]


def test_a_users_own_pair_may_be_one_task_or_share_one_grid(model):
    one = Pairs(TONES.x[0], TONES.base[0], TONES.donor[0], x_query=TONES.x_query[0])
    assert patch(model, one, "h", 0) == patch(model, TONES[:1], "h", 0)
    shared = Pairs(TONES.x[0], TONES.base, TONES.donor, x_query=TONES.x_query[0])
    assert patch(model, shared, "h", 0) == patch(model, TONES, "h", 0)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: make_pairs(vary="nosie"), "Did you mean 'noise'"),
        (lambda m: make_pairs("triangle", vary="frequency"), "no peak"),
        (lambda m: make_pairs("frequency", vary="bandwidth"), "pure tones"),
        (lambda m: make_pairs("rbf", vary="relevance", n_inputs=1), "several inputs"),
        (lambda m: make_pairs(vary="noise", values=(0.1, 0.1)), "two different"),
        (lambda m: make_pairs(vary="noise", values=(-1, 1)), "negative"),
        (lambda m: make_pairs(values=(1, 2)), "needs vary"),
        (lambda m: Pairs(TONES.x[:, 1:], TONES.base, TONES.donor), "x is"),
        (lambda m: Pairs(TONES.x, TONES.base, TONES.donor, base_query=TONES.base), "x_query"),
        (lambda m: make_pairs(n_pairs=100_000), "limit is 5,000 pairs"),
        (lambda m: make_pairs(n_context=100_000), "limit is 10,000 points"),
        (lambda m: make_pairs(vary="noise", n_query=100_000), "limit is 10,000 points"),
        (lambda m: make_pairs(n_pairs=4000, n_context=4000), "500,000 points in all"),
        (lambda m: Pairs(*np.ones((3, 100_000))), "limit is 10,000 points"),
        (lambda m: interventions.erasure_effect(m, n_tasks=100_000), "limit is 5,000 tasks"),
        (lambda m: interventions.ablation_map(m, TONES[:1]), "kind='zero'"),
        (lambda m: interventions.ablation_map(m, Pairs(X, [X, 2 * X], [-X, X])), "kind='zero'"),
        (lambda m: patch(m, Pairs(X, X**2, 0.1 + 3 * X**2)), "same output"),
        (lambda m: patch(m, TONES, score="closed"), "Unknown score"),
        (lambda m: patch(m, TONES, metric="std"), "Unknown metric"),
        (lambda m: patch(m, TONES, metric=lambda out: out.sum()), "a row for each"),
        (lambda m: patch(m, make_pairs(n_pairs=2), metric="nll"), "held-out"),
        (lambda m: patch(m, make_pairs(n_pairs=2), against="gp"), "kernel"),
        (lambda m: patch(m, make_pairs(n_pairs=2, vary="phase"), against="gp"), "same exact GP"),
        (lambda m: patch(m, TONES, positions="context"), "No row"),
        (lambda m: patch(m, TONES, positions=[26]), "below 26"),
        (lambda m: patch(m, TONES, band=(1, 2)), "no frequency stream"),
        (lambda m: patch(m, TONES, "z", 0, head=[]), "empty"),
        (lambda m: interventions.subspace_curve(m, TONES, TONES, counts=[]), "counts"),
        (lambda m: interventions.subspace_curve(m, TONES, TONES, counts=[-1, 2]), "counts"),
    ],
)
def test_a_mistake_is_named(model, call, cause):
    with pytest.raises(InputError, match=cause):
        call(model)
