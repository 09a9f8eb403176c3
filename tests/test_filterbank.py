"""The filter banks that sum their losses, and how their peaks are scored."""

import json

import numpy as np
import pytest
import torch
from conftest import ROOT, tiny_model
from scipy.special import expit

import workbench
from workbench import InputError, TaskSet
from workbench.core.progress import silent
from workbench.decoders.base import DecoderConfig
from workbench.decoders.filterbank import BIN_CENTRES, bin_targets, peak_counts, peak_scores
from workbench.decoders.filterbank_summed import LocalFilterBank, PooledFilterBank, RowReader
from workbench.decoders.training import DecoderRecipe, train_decoder
from workbench.kernels.exact import draw_exact
from workbench.kernels.families import SpectralMixture
from workbench.models.checkpoints import save_model
from workbench.paper.evaluation import suites
from workbench.paper.evaluation.comparison import TRUE, Method, compare, only
from workbench.paper.evaluation.peak_finding import BASELINES, peak_finding

X = np.linspace(-1, 1, 200)
TRUTH = SpectralMixture([0.6, 0.4], [1.12, 2.43], [0.03, 0.03])


def test_a_peak_is_found_by_its_own_bin_or_a_neighbour():
    is_active = np.array([[0, 1, 0, 0, 0, 0, 0, 1], [1, 1, 0, 0, 0, 0, 0, 0]], bool)
    is_peak = np.array([[1, 0, 0, 1, 0, 0, 0, 0], [1, 0, 0, 0, 0, 0, 0, 1]], bool)
    scores = peak_scores(peak_counts(is_active, is_peak))
    assert [value for value, _, _ in scores.values()] == [2 / 4, 3 / 4, 4 / 4]


def test_the_loss_is_the_sum_in_the_papers_appendix():
    cfg = DecoderConfig(architecture="filterbank-pooled", width=8, weight_head=True)
    decoder = PooledFilterBank(cfg, tiny_model("cross"), "tiny").eval()
    # The first of the two tasks is held out, so every step draws the second.
    tasks = TaskSet(prior="spectral-mixture", options={"peaks": (3, 3)}, n_tasks=2, n_context=24)
    loss = decoder.prepare([tasks], 4, 0, silent)(3).item()

    batch = tasks.batch(0, 2)
    logits, found = (part[0].detach().numpy() for part in decoder.read(batch.x[1], batch.y[1:]))
    is_peak, *truth = bin_targets(batch)[1]
    p = expit(logits)
    detection = -(30 * is_peak * np.log(p) + (1 - is_peak) * np.log(1 - p)).sum()
    regression = ([1, 10, 1] @ (found - truth) ** 2 * is_peak).sum()
    assert loss == pytest.approx(detection + 5 * regression, rel=2e-3)


@pytest.mark.parametrize(
    ("architecture", "site"), [("pooled", "h"), ("pooled", "spectrum"), ("local", "spectrum")]
)
def test_the_threshold_is_calibrated_on_held_out_tasks_and_saved(architecture, site, tmp_path):
    save_model(tiny_model("spectral"), tmp_path / "model")
    tasks = TaskSet(prior="spectral-mixture", options={"peaks": (2, 2)}, n_tasks=10, n_context=24)
    settings = {"architecture": f"filterbank-{architecture}", "site": site, "width": 8}
    decoder = settings | {"model": str(tmp_path / "model"), "weight_head": True}
    values = {"kind": "decoder", "name": "tiny", "decoder": decoder, "tasks": [tasks]}
    trained = train_decoder(
        DecoderRecipe.parse(values | {"schedule": {"steps": 4}}), tmp_path / "a"
    )
    loaded = workbench.load_decoder(tmp_path / "a")
    torch.testing.assert_close(loaded.state_dict(), trained.state_dict())
    held_out = tasks.batch(0, 1)
    assert len(loaded.decode(held_out.x[0], held_out.y).spectrum.weights) == 3  # 1.5 for each peak


def test_a_users_checkpoint_of_the_plain_architecture_opens_but_is_not_trained(tmp_path):
    stored, x = ROOT / "tests/fixtures/filterbank-v1", np.linspace(-1, 1, 40)
    expected = json.loads((stored / "expected.json").read_text())
    kernel = workbench.decode(x, np.sin(9 * x), decoder=stored / "decoder")
    np.testing.assert_allclose(kernel(x[:1], x[:5])[0], expected["gram"], rtol=1e-4)
    assert kernel.noise_std == pytest.approx(expected["noise_std"])
    recipe = {"kind": "decoder", "name": "mine", "decoder": {"architecture": "filterbank"}}
    recipe |= {"tasks": [{"prior": "spectral-mixture"}], "schedule": {"steps": 1}}
    with pytest.raises(InputError, match="filterbank-pooled"):
        workbench.train(recipe, tmp_path / "run")


def test_with_several_inputs_h_and_v_are_read_at_the_same_points():
    model = tiny_model("cross", n_inputs=2)
    tasks = TaskSet(prior="additive", n_inputs=2, options={"active": (2, 2)}, n_context=96)
    batch = tasks.replace(spacing="sorted").batch(0, 1)
    _, cache = model.run_with_cache(batch.x, batch.y, batch.x)
    every_other = batch.x[0, :, 0].argsort()[1::2]
    expected = torch.cat([cache["h"], cache["v"]], dim=2)[0, every_other]
    np.testing.assert_allclose(RowReader(model, "h")(batch.x, batch.y)[0], expected, atol=1e-5)


def test_what_a_filter_bank_cannot_read_is_named():
    local = DecoderConfig(architecture="filterbank-local", site="spectrum")
    few_rows = tiny_model("spectral", frequency_grid=((3.0, 0.5),))
    for cfg, model, message in (
        (local.replace(site="h"), tiny_model("spectral"), "frequency stream"),
        (local, tiny_model("strict"), "spectrum"),
        (local, few_rows, "48 rows"),
        (local, tiny_model("strict", n_inputs=2), "one input"),
    ):
        with pytest.raises(InputError, match=message):
            LocalFilterBank(cfg, model, "tiny")


def test_the_shipped_filter_bank_finds_peaks_and_few_others():
    decoder = workbench.load_decoder("filterbank-spectral-multi")
    tasks = TaskSet(prior="spectral-mixture", n_tasks=10, realisations=16, draw="exact", seed=5)
    table = peak_finding([decoder], tasks).query("threshold.str.contains('calibrated')")
    recall, precision, active = table["value"]
    assert min(recall, precision) > 0.8
    assert active < 2


def test_another_threshold_leaves_the_decoder_as_it_was(rng):
    decoder, y = workbench.load_decoder("filterbank-spectral-multi"), draw_exact(TRUTH, X, rng, 16)
    lax, usual = (d.decode(X, y).spectrum for d in (decoder.at_threshold(0.01), decoder))
    assert set(usual.frequencies) < set(lax.frequencies)
    assert np.abs(usual.frequencies[:, None] - TRUTH.frequencies).min(0).max() < 0.075
    with pytest.raises(InputError, match="between 0 and 1"):
        decoder.at_threshold(30)


@pytest.mark.parametrize("name", BASELINES)
def test_the_baselines_find_two_clear_peaks(name, rng):
    found = BIN_CENTRES[BASELINES[name](X, draw_exact(TRUTH, X, rng, 200))]
    assert np.abs(found[:, None] - TRUTH.frequencies).min(0).max() < 0.075
    assert len(found) < 8


def test_smooth_variants_lie_mostly_in_the_filter_banks_band():
    sharp = suites.table_1()[1]
    (smooth,) = suites.smooth_variants([sharp])
    in_band = [
        np.mean([kernel.power_below(3.0) for kernel in row.tasks.batch(0, 30).kernels])
        for row in (sharp, smooth)
    ]
    assert in_band[0] < 0.7 < 0.85 < in_band[1]


def test_a_method_can_be_shown_the_fixed_grid_and_scored_with_the_noise():
    seen, row = [], suites.table_6()[1]
    methods = only([TRUE]) | {"spy": Method(seen.append)}
    on_grid = suites.Row(row.name, row.tasks, n_support=16, support_points=200)
    lines = compare(on_grid, 2, 0, methods)
    np.testing.assert_array_equal(seen[0].x, X)
    assert seen[0].y.shape == (16, 200)
    np.testing.assert_allclose(lines["noisy_mse"] - lines["mse"], 0.01**2, rtol=0.2)
