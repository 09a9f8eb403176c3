"""Spectral attention, the shipped model, and edits of its frequency stream."""

import numpy as np
import pytest
import torch
from conftest import stirred, tiny_model

import workbench
from workbench import interventions
from workbench.benchmarks.spectral import amplitudes_in
from workbench.kernels.spectra import standardise
from workbench.models.pfn.config import ModelConfig
from workbench.models.pfn.spectral import HARMONIC_RATIOS, harmonic_links
from workbench.models.pfn.spectral_fast import frequency_streams
from workbench.models.training import Objective
from workbench.paper.evaluation import suites
from workbench.paper.evaluation.comparison import BLIND, TRUE, Method, compare, gap_closed, only

X, AHEAD = np.linspace(-1, 1, 100), np.linspace(1, 2, 50)
TONES = np.array([1.2, 2.6])


@pytest.fixture(scope="module")
def flagship():
    return workbench.load("dva-spectral")


@pytest.fixture
def tiny():
    return stirred(tiny_model("spectral", n_layers=3))


@pytest.fixture
def two_tones(rng):
    return np.sin(2 * np.pi * X[:, None] * TONES + [0.4, 2]).sum(1) + rng.normal(0, 0.05, len(X))


def test_a_head_is_the_stationary_kernel_of_its_gains(tiny, rng):
    x, y, x_query = rng.uniform(-1, 1, 20), rng.normal(size=20), rng.uniform(-1, 2, 5)
    out, cache = tiny.run_with_cache(x, y, x_query)
    assert cache["blocks.1.hook_spectrum"].shape == (1, len(tiny.frequencies), 24)
    lags = np.concatenate([x, x_query])[:, None] - x
    waves = np.cos(2 * np.pi * lags[..., None] * tiny.frequencies)
    expected = 2 / len(x) * np.einsum("pnf,fh->hpn", waves, cache["blocks.1.attn.hook_gain"][0])
    np.testing.assert_allclose(cache["blocks.1.attn.hook_pattern"][0], expected, atol=1e-4)
    torch.testing.assert_close(out, tiny(x, y, x_query), atol=1e-3, rtol=1e-3)


def test_no_pattern_is_formed_unless_it_is_hooked(tiny, rng):
    x = rng.uniform(-1, 1, 2000)
    with torch.profiler.profile(record_shapes=True) as profile:
        tiny.run_with_cache(x, np.sin(9 * x), x[:5], names_filter=["h", "spectrum"])
    sizes = [np.prod(shape) for event in profile.events() for shape in event.input_shapes]
    assert 2000 < max(sizes) < 2000**2


@pytest.mark.parametrize("move", [lambda x: x + 0.37, lambda x: -x])
def test_shifting_or_mirroring_x_changes_nothing(tiny, rng, move):
    x, y, x_query = rng.uniform(-1, 1, 30), rng.normal(size=30), rng.uniform(-1, 2, 5)
    moved = tiny(move(x), y, move(x_query))
    torch.testing.assert_close(moved, tiny(x, y, x_query), atol=2e-3, rtol=2e-3)


def test_queries_and_tasks_cannot_see_each_other(tiny, rng):
    x, y = rng.uniform(-1, 1, (2, 30))[[0, 0, 1, 1]], rng.normal(size=(4, 30))
    together = tiny(x, y, [0.1, 0.5, 1.5])
    for task in range(4):
        alone = tiny(x[task], y[task], [0.5])
        torch.testing.assert_close(together[task, 1], alone[0, 0], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("gains", "adapts"), [("inferred", True), ("fixed", False)])
def test_only_inferred_gains_depend_on_y(gains, adapts, rng):
    model = stirred(tiny_model("spectral", gains=gains))
    found = model.run_with_cache(X, rng.normal(size=(2, 100)), [0.0])[1]["blocks.1.attn.hook_gain"]
    assert torch.allclose(found[0], found[1]) is not adapts


@pytest.mark.parametrize(("n_grids", "n_points"), [(1, 40), (3, 40), (1, 5000)])
def test_the_fast_path_gives_the_hooked_streams(tiny, rng, n_grids, n_points):
    x, y = rng.uniform(-1, 1, (n_grids, n_points)), rng.normal(size=(3, n_points))
    names = tiny.layer_hooks("spectrum")
    _, cache = tiny.run_with_cache(np.broadcast_to(x, y.shape), y, [0.0], names_filter=names)
    hooked = [cache[name].permute(2, 0, 1) for name in names]
    streams = frequency_streams(tiny, x, standardise(y))
    np.testing.assert_allclose(streams, np.stack(hooked), atol=1e-3, rtol=1e-3)


def test_links_read_the_rows_at_each_harmonic():
    frequencies = np.array(ModelConfig(attention="spectral").frequencies)
    read = harmonic_links(tuple(frequencies)).numpy() @ frequencies
    wanted = np.outer(frequencies, HARMONIC_RATIOS).ravel()
    np.testing.assert_allclose(read, np.where(wanted <= 18, wanted, 0), atol=1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {"n_inputs": 2},
        {"weighting": "linear"},
        {"frequency_grid": []},
        {"frequency_grid": [(5, 0.1), (3, 0.1)]},
        {"frequency_grid": [(5, 1e-9)]},
        {"attention": "strict", "gains": "fixed"},
    ],
)
def test_a_senseless_config_is_refused(changes):
    with pytest.raises(workbench.InputError):
        ModelConfig.parse({"attention": "spectral"} | changes)


def test_the_objective_caps_misses_and_weighs_by_deviation():
    nll, std = torch.tensor([1.0, 20 + np.e - 1]), torch.tensor([0.04, 0.64])
    assert Objective()(nll, std) == nll.mean()
    assert Objective(soft_cap=20)(nll, std).item() == pytest.approx((1 + 21) / 2)
    assert Objective(soft_cap=20, std_power=0.5)(nll, std).item() == pytest.approx(0.2 + 0.8 * 21)


def test_the_flagship_infers_its_kernel_and_its_control_does_not(flagship):
    fixed = workbench.load("dva-spectral-fixed")
    own = {"flagship": Method(lambda _: flagship.predict), "fixed": Method(lambda _: fixed.predict)}
    lines = compare(suites.forecast_test(seed=1)[0], 20, 0, only([TRUE, BLIND]) | own)
    nll = lines.pivot(index="task", columns="method", values="nll")
    assert gap_closed(nll, "flagship")[0] > 80
    assert gap_closed(nll, "fixed")[0] < 50


def forecast_amplitudes(model, y, stream):
    with model.hooks(stream.hooks()):
        return amplitudes_in(model.predict(X, y, AHEAD).mean, AHEAD, TONES)


def test_muting_a_tone_removes_it_from_the_forecast(flagship, two_tones):
    stream = interventions.read_stream(flagship, X, two_tones)
    kept, muted = forecast_amplitudes(flagship, two_tones, stream.mute(2.1, 3.1))
    assert muted < 0.1
    assert kept == pytest.approx(1, abs=0.1)
    doubled = forecast_amplitudes(flagship, two_tones, stream.boost(2.1, 3.1))
    assert doubled == pytest.approx([1, 2], abs=0.25)
    assert forecast_amplitudes(flagship, two_tones, stream) == pytest.approx([1, 1], abs=0.1)


def test_a_donors_stream_chooses_the_tone_and_the_data_its_phase(flagship, rng):
    donor = np.cos(2 * np.pi * TONES[1] * X) + rng.normal(0, 0.05, len(X))
    y = np.sin(2 * np.pi * TONES[:, None] * X + 4) + rng.normal(0, 0.05, len(X))
    with flagship.hooks(interventions.read_stream(flagship, X, donor).donor_hooks()):
        of_other_tone, of_donors_tone = flagship.predict(X, y, AHEAD).mean
    assert amplitudes_in(of_other_tone, AHEAD, TONES)[0] < 0.25
    assert np.corrcoef(of_donors_tone, np.sin(2 * np.pi * TONES[1] * AHEAD + 4))[0, 1] > 0.95


def test_the_decoded_kernel_follows_a_boost_and_a_move(two_tones):
    decoder = workbench.load_decoder("spectral")
    stream = interventions.read_stream(decoder.model, X, two_tones)

    def share(edited, centre):
        with decoder.model.hooks(edited.hooks()):
            spectrum = decoder.decode(X, two_tones).spectrum
        below, above = spectrum.power_below(np.array([centre - 0.3, centre + 0.3]))
        return (above - below) / spectrum.total_variance

    by_factor = [share(stream.boost(2.1, 3.1, factor), 2.6) for factor in (0, 1, 1.5)]
    assert by_factor[0] < 0.05 < 0.3 < by_factor[1] < by_factor[2]
    moved = stream.move(0.8, 1.6, by=0.6)
    assert share(moved, 1.2) < 0.05 < 0.3 < share(moved, 1.8)


def test_a_bad_edit_is_named(flagship, dva, two_tones):
    stream = interventions.read_stream(flagship, X, np.stack([two_tones] * 2))
    faults = {
        "no 'spectrum'|frequency stream": lambda: interventions.read_stream(dva, X, two_tones),
        "No row": lambda: stream.mute(3, 2),
        "from 41 to 42": lambda: stream.move(1, 2, by=40),
        "factor": lambda: stream.boost(1, 2, np.nan),
        "another y": lambda: forecast_amplitudes(flagship, -np.stack([two_tones] * 2), stream),
        "as many as": lambda: flagship.run_with_hooks(X, X, X, fwd_hooks=stream.donor_hooks()),
    }
    for message, call in faults.items():
        with pytest.raises(workbench.InputError, match=message):
            call()


def test_probes_read_the_stream_better_than_shuffled_labels():
    tasks = workbench.TaskSet(prior="frequency", n_tasks=200, n_context=30)
    found = workbench.collect("dva-spectral", tasks, "spectrum")
    assert found["spectrum"].shape == (200, 24)
    result = workbench.probe("dva-spectral", tasks, "spectrum", layer=3)
    assert result.score.r2 > 0.8 > 0.2 > result.controls["shuffled labels"].r2
