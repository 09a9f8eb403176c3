import numpy as np
import pytest
import torch
from conftest import tiny_model
from torch import nn

import workbench
from probes.seeding import seeded
from workbench import interventions
from workbench.interventions.editing import FrequencyEditor

PAIRS = interventions.make_pairs(n_pairs=8, n_context=24)


@pytest.mark.parametrize("form", ["cross", "strict", "stationary"])
def test_patching_a_run_with_itself_changes_nothing(form):
    model, inputs = tiny_model(form), (PAIRS.x, PAIRS.base, PAIRS.x)
    out, cache = model.run_with_cache(*inputs)
    hooks = [(lambda name: True, lambda activation, hook: cache[hook.name].clone())]
    assert torch.equal(model.run_with_hooks(*inputs, fwd_hooks=hooks), out)


def test_v_and_h_carry_the_task_and_k_does_not(dva):
    effects = [interventions.patch(dva, PAIRS, site).value for site in "vhk"]
    assert effects == pytest.approx([1, 1, 0], abs=1e-3)


def test_attribution_equals_exact_patching_for_a_small_change():
    model = tiny_model("strict").double()
    for block in model.blocks:
        block.attn.out.weight[:, :8] *= 1e-3  # head 0 now moves the output only a little
    exact, linear = (
        method(model, PAIRS).query("head == 0")["effect"]
        for method in (interventions.patching_map, interventions.attribution_map)
    )
    assert exact.abs().min() > 1e-6
    np.testing.assert_allclose(linear, exact, rtol=0.02)


def test_ablating_a_silent_head_costs_nothing():
    model = tiny_model()
    model.blocks[1].attn.out.weight[:, :8] = 0
    for kind in ("mean", "zero"):
        table = interventions.ablation_map(model, PAIRS, kind)
        rise = table.set_index(["layer", "head"])["mse_rise"]
        assert rise[1, 0] == 0 != rise[1, 1]


def test_learned_directions_find_the_one_that_the_head_reads():
    model, other = tiny_model(), interventions.make_pairs(n_pairs=40, n_context=24, seed=1)
    read = model.head.linear.weight[:1].T.numpy()
    assert interventions.patch_subspace(model, PAIRS, read).value == pytest.approx(1, abs=1e-4)
    curve = interventions.subspace_curve(model, other, PAIRS, counts=(1, 16))
    effect = curve.set_index(["method", "directions"])["effect"]
    assert effect["learned", 1] > 0.95 > 0.5 > effect["random", 1]
    np.testing.assert_allclose(effect[:, 16], 1, atol=1e-3)


@pytest.fixture(scope="module")
def editor(dva):
    return FrequencyEditor(dva)


def test_after_erasure_a_linear_probe_is_at_chance(editor):
    assert editor.probe_after([], 200).r2 > 0.98
    assert editor.probe_after([editor.erasure()], 200).r2 < 0.05


def test_steering_moves_the_reading_and_a_signals_own_path_moves_everything(editor):
    assert editor.run(2.0, [editor.steering(1.0)]).probe_hz == pytest.approx(3, abs=0.15)
    found = interventions.steer_frequency(editor.model, 2.0, by=1.0, layer=0, along="own")
    assert (found.after.prediction_hz, found.after.decoded_hz) == pytest.approx((3, 3), abs=0.1)
    assert (found.before.prediction_hz, found.before.decoded_hz) == pytest.approx((2, 2), abs=0.1)
    assert "edited, it oscillates at 3.0" in found.plot().layout.meta
    assert len(found.plot_spectrum().data) == 2


def test_the_lens_nears_the_exact_gp_by_the_last_layer(dva):
    mse = interventions.layer_lens(dva, 8)["mse"]
    assert mse.iloc[-1] < 1e-3 < mse.iloc[0]


def test_a_planted_filter_shows_in_the_frequency_response():
    model = tiny_model()
    attention = model.blocks[0].attn
    attention.series.zero_()
    attention.series[0, 1, 3], attention.log_width[1], attention.log_width[0] = 2.0, 3.0, -2.0
    table = interventions.frequency_responses(model).table()
    assert list(table["kind"][:2]) == ["low-pass", "band-pass"]
    assert table["peak_hz"][1] == pytest.approx(model.x_encoder.frequencies[3].item(), abs=0.06)


class Plain(nn.Module):
    """No hook points, and an in-place activation."""

    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(1, 8), nn.Dropout(0.5), nn.ReLU(inplace=True))
        self.read = nn.Linear(8, 1)

    def forward(self, x, y, x_query):
        steps = y.diff(dim=1, prepend=y[:, :1])
        return self.read(self.encode(10 * steps[..., None]))[..., 0]


def test_an_attached_model_gets_caches_probes_and_patching():
    with seeded(0):
        module = Plain()
    model = workbench.attach(module, {"linear": "encode.0", "rectified": "encode"})
    _, cache = model.run_with_cache(PAIRS.x, PAIRS.base, PAIRS.x)
    assert cache["linear"].min() < 0 == cache["rectified"].min()
    assert interventions.patch(model, PAIRS, "rectified").value == pytest.approx(1)
    result = workbench.probe(model, "frequency", "rectified", n_tasks=100)
    assert result.score.r2 > 0.95 > 0.1 > result.controls["shuffled labels"].r2
    assert module.training
    assert not any(part._forward_hooks for part in module.modules())
    with pytest.raises(ValueError, match=r"encode\.0"):
        workbench.attach(module, ["encoder"])


def test_the_editor_reads_and_predicts_as_separate_passes_would():
    model = workbench.load("dva-spectral")
    editor = FrequencyEditor(model, 2)
    found = editor.run(1.5, [])
    _, cache = model.run_with_cache(found.x, found.y, found.x)
    assert found.probe_hz == pytest.approx(editor.probe.predict(cache["h"].mean(1))[0], abs=1e-3)
    expected = model.predict(found.x, found.y, found.x_query).mean
    np.testing.assert_allclose(found.mean, expected, atol=1e-4)
