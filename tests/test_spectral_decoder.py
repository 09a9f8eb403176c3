"""What is particular to the spectral decoders, and what no decoder may do with fast cycles."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from conftest import tiny_model
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench
from workbench.benchmarks.spectral import X_LAWS
from workbench.core.errors import InputWarning
from workbench.decoders.band import share_beyond
from workbench.decoders.training import DecoderRecipe, train_decoder
from workbench.decoders.windows import kept_points, onto_window
from workbench.kernels.exact import draw_exact
from workbench.kernels.families import Periodic
from workbench.kernels.spectra import periodogram
from workbench.models.checkpoints import save_model

DAYS = np.arange(1826.0)


def test_every_point_is_read(rng):
    """A tone this faint is lost in the noise of any 256 points."""
    x = rng.uniform(-1, 1, 20_000)
    y = 0.15 * np.sin(2 * np.pi * 2.2 * x) + rng.normal(size=len(x))
    kernel = workbench.decode(x, y)
    below, above = kernel.spectrum.power_below(np.array([[1.0, 2.0, 3.0], [1.4, 2.4, 3.4]]))
    assert (above - below).argmax() == 1
    assert kernel.noise_std == pytest.approx(1, rel=0.15)
    for point in rng.choice(len(x), 3):
        spiked = y + 30 * (np.arange(len(x)) == point)
        assert abs(workbench.decode(x, spiked).noise_std - kernel.noise_std) > 1e-3


@pytest.mark.parametrize("law", ["skewed", "clumped", "clustered", "tied"])
def test_crowded_x_is_decoded_alike_alone_in_company_and_under_a_hook(law, rng):
    x, even = onto_window(X_LAWS[law](rng, 180))[0], np.linspace(-1, 1, 180)
    y = np.sin(4 * x) + rng.normal(0, 0.1, len(x))
    kernel = workbench.decode(x, y)
    assert kernel.source == ("density" if law in ("skewed", "clumped") else "spectral")
    assert kernel.noise_std == pytest.approx(0.1, rel=0.35)
    assert np.std(kernel.predict(x, y, x).mean - np.sin(4 * x)) < 0.05
    decoder = workbench.load_decoder("spectral")
    with decoder.model.hooks([("spectrum", lambda rows, hook: rows)]):
        hooked = decoder.decode(x, y)
    plain = decoder.decode(x, y)
    np.testing.assert_allclose(hooked.spectrum.weights, plain.spectrum.weights, atol=1e-4)
    ordinary, in_company = workbench.decode_many([even, x], [np.sin(4 * even), y])
    assert ordinary.source == "spectral"
    np.testing.assert_allclose(in_company.spectrum.weights, kernel.spectrum.weights, atol=1e-4)


def test_harmonics_are_continued_above_the_band(rng):
    x, fundamental = rng.uniform(-1, 1, 150), 2.4
    y = draw_exact(Periodic(1 / fundamental, 0.2), x, rng) + rng.normal(0, 0.01, len(x))
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        spectrum = workbench.decode(x, y, decoder="spectral").spectrum
    harmonics = fundamental * np.arange(8, 11)

    def power_near(centres):
        return (spectrum.power_below(centres + 0.6) - spectrum.power_below(centres - 0.6)).sum()

    assert power_near(harmonics) > 5 * power_near(harmonics + fundamental / 2)


@pytest.mark.parametrize("decoder", ["spectral", "density", "density-fast"])
@pytest.mark.parametrize("period", [7, 7.3, 3.6])
def test_a_fast_cycle_is_refused_and_never_read_as_a_slow_peak(decoder, period):
    y = np.sin(2 * np.pi * DAYS / period)
    with pytest.raises(workbench.InputError, match=r"periods under 50.*discover"):
        workbench.decode(DAYS, y, decoder=decoder)
    kernel = workbench.load_decoder(decoder).ignoring_fast_cycles().decode(DAYS, y)
    assert kernel.spectrum.power_below(np.array(1 / 50)) < 0.1 * y.var()


def test_the_filter_bank_and_batches_refuse_too():
    slow, fast = np.sin(2 * np.pi * DAYS / [[400], [100]])
    with pytest.raises(workbench.InputError, match="6 cycles"):
        workbench.decode(DAYS, fast, decoder="filterbank-paper-single")
    with pytest.raises(workbench.InputError, match="Series 2"):
        workbench.decode_many(DAYS, [slow, fast, slow + np.sin(DAYS)])


@settings(max_examples=25)
@given(st.integers(600, 5000), st.floats(2.2, 12))
def test_thinning_folds_no_cycle_into_the_band(n_points, period):
    t = np.arange(n_points)
    kept = kept_points(t, 256)
    assert len(set(kept)) == 256
    x, y = 2 * kept / t[-1] - 1, np.sin(2 * np.pi * kept / period)
    assert 2 * periodogram(x[None], y[None], np.arange(0.1, 18, 0.1)).max() < 0.1


@pytest.mark.parametrize("n_points", [90, 300, 3000])
def test_noise_and_slow_cycles_are_not_taken_for_fast_ones(n_points, rng):
    x = rng.uniform(-1, 1, (100, n_points))
    tones = np.sin(2 * np.pi * rng.uniform(0.5, 17, (100, 1)) * x)
    y = rng.uniform(0, 3, (100, 1)) * tones + rng.normal(size=x.shape)
    assert (share_beyond(x, y[:, None], 18) < 0.1).all()
    fast = np.sin(2 * np.pi * 21 * x)[:, None]
    assert np.median(share_beyond(x, fast, 18)) > 0.7


@pytest.mark.parametrize("name", ["refiner", "density-wide"])
def test_a_decoder_that_gives_no_kernel_says_so(name):
    with pytest.raises(workbench.InputError, match="gives no kernel"):
        workbench.load_decoder(name).decode(DAYS[:20], np.sin(DAYS[:20]))


def test_a_decoder_finds_its_model_from_any_folder(tmp_path, monkeypatch):
    project = tmp_path / "project"
    save_model(tiny_model("spectral"), project / "runs/mine")
    monkeypatch.chdir(project)
    recipe = {
        "kind": "decoder",
        "name": "tiny",
        "decoder": {"architecture": "spectral-linear", "model": "runs/mine"},
        "tasks": [{"prior": "broad", "n_tasks": 4, "n_context": 16}],
        "schedule": {"steps": 1},
    }
    trained = train_decoder(DecoderRecipe.parse(recipe), Path("decoders/tiny"))
    x, y = DAYS[:20], np.sin(DAYS[:20])
    save_model(tiny_model("spectral", seed=1), tmp_path / "runs/mine")  # a namesake
    monkeypatch.chdir(tmp_path)
    shutil.copytree(project / "decoders/tiny", "copied")
    found = [workbench.decode(x, y, decoder="copied")]
    project.rename("moved")
    found.append(workbench.decode(x, y, decoder="moved/decoders/tiny"))
    for kernel in found:
        np.testing.assert_array_equal(kernel(x), trained.decode(x, y)(x))
    with pytest.raises(workbench.InputError, match="other weights"):
        workbench.load_decoder("copied")


@pytest.mark.parametrize("jitter", [0, 0.002])
def test_tied_or_clustered_x_is_not_taken_for_a_fast_cycle(jitter, rng):
    x = rng.choice(np.linspace(-0.99, 0.99, 21), (30, 400)) + rng.normal(0, jitter, (30, 400))
    y = np.sin(2 * np.pi * rng.uniform(0.5, 3, (30, 1)) * x) + rng.normal(0, 0.1, x.shape)
    assert (share_beyond(x, y[:, None], 18) < 0.1).all()


def test_a_fast_cycle_is_noticed_across_seasonal_gaps():
    days = DAYS[DAYS % 365 < 200]
    with pytest.raises(workbench.InputError, match="discover"):
        workbench.decode(days, np.sin(days))
