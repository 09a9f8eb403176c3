"""Series attention, its prior and its decoder."""

import numpy as np
import pytest
import torch
from conftest import stirred, tiny_model
from scipy import signal, stats

import workbench
from workbench.core.errors import InputError, MissingPart
from workbench.decoders.series import true_density
from workbench.models.checkpoints import save_model
from workbench.tasks.priors import series as prior
from workbench.tasks.priors.series_grid import MAX_STEPS, horizon
from workbench.tasks.priors.series_laws import SeriesLaw

STEPS = np.arange(40.0)
AHEAD = np.arange(40.0, 46)


@pytest.fixture(scope="module")
def model():
    return stirred(tiny_model("series"))


@pytest.fixture(scope="module")
def shipped():
    return workbench.load("dva-series")


@pytest.fixture
def y(rng):
    return 20 + np.sin(STEPS) + rng.normal(0, 0.3, len(STEPS)).cumsum()


def test_the_head_is_scipys_johnson_su(model):
    out = torch.tensor([[0.3, -0.5, 1.2, -0.8]], dtype=torch.float64)
    median, width, tails, lean = (part.item() for part in model.head._parameters_of(out))
    scale = width / (tails * np.cosh(lean))
    peer = stats.johnsonsu(-lean / tails, 1 / tails, median - scale * np.sinh(lean), scale)
    z = torch.linspace(-6, 6, 13, dtype=torch.float64)
    assert model.head.nll(out, z).numpy() == pytest.approx(-peer.logpdf(z.numpy()))
    assert model.head.quantile(out, 1.5).item() == pytest.approx(peer.ppf(stats.norm.cdf(1.5)))


@pytest.mark.parametrize("offset", [0, -20])
def test_the_density_in_ys_units_agrees_with_the_quantiles(model, y, offset):
    y = y + offset
    out = model(STEPS, y, AHEAD[:1])
    low, high = model.quantiles(out, y, [0.1, 0.7]).ravel().tolist()
    grid = np.linspace(low, high, 2001)
    density = (-model.nll(out, y, grid[None])).exp()[0].numpy()
    assert np.trapezoid(density, grid) == pytest.approx(0.6, abs=1e-3)


def test_units_and_the_order_of_rows_do_not_matter(model, y, rng):
    plain, order = model.predict(STEPS, y, AHEAD), rng.permutation(len(y))
    other = model.predict(7 + 30 * STEPS[order], 1e6 * y[order], 7 + 30 * AHEAD)
    assert other.mean == pytest.approx(1e6 * plain.mean, rel=1e-5)
    assert other.std == pytest.approx(1e6 * plain.std, rel=1e-4)


def test_a_task_does_not_depend_on_its_batch_or_on_other_queries(model, y):
    gappy = np.delete(np.arange(60.0), np.arange(10, 30))
    x, periods = np.stack([STEPS, gappy]), np.array([[12, 0], [7, 21]])
    together = model(x, np.stack([y, y]), x[:, -1:] + [1, 5], periods)
    for task in range(2):
        alone = model.with_periods(*periods[task][periods[task] > 0])(x[task], y, x[task, -1:] + 5)
        assert torch.allclose(together[task, 1], alone[0, 0], atol=1e-4)


def test_hooks_change_nothing_and_the_pattern_ignores_y_but_for_the_gains(model, y):
    out, cache = model.run_with_cache(STEPS, y, AHEAD)
    assert torch.allclose(out, model(STEPS, y, AHEAD), atol=1e-4)
    assert cache["spectrum"].shape[1] == len(model.frequencies)
    gain = "blocks.0.attn.hook_gain"
    with model.hooks([(gain, lambda activation, hook: cache[gain])]):
        _, other = model.run_with_cache(STEPS, y[::-1].copy(), AHEAD)
    assert torch.equal(other["blocks.0.attn.hook_pattern"], cache["blocks.0.attn.hook_pattern"])


def test_a_told_period_moves_rows_onto_its_harmonics_and_is_saved(model, y, tmp_path):
    told = model.with_periods(7, 365.25)
    cycles, is_marked = told.rows_in_steps(len(y))
    assert cycles[is_marked] == pytest.approx([1 / 7, 2 / 7, 3 / 7])
    save_model(told, tmp_path)
    out = workbench.load(tmp_path)(STEPS, y, AHEAD)
    assert torch.equal(out, told(STEPS, y, AHEAD))
    assert not torch.equal(out, model(STEPS, y, AHEAD))


def test_what_it_cannot_read_is_refused(model, y, rng):
    with pytest.raises(MissingPart, match="evenly spaced"):
        model.predict(np.sort(rng.uniform(0, 39, 40)), y, AHEAD)
    for x_query in ([10.0], [40.5], [60.0]):
        with pytest.raises(MissingPart, match="1 to 20 whole steps"):
            model.predict(STEPS, y, x_query)
    with pytest.raises(InputError, match=f"at most {model.most_steps} steps"):
        model.predict(np.arange(700), np.arange(700), [700])
    with pytest.raises(InputError, match="6 or more"):
        model.predict(STEPS[:5], y[:5], [5])
    with pytest.raises(InputError, match="periods"):
        model.with_periods(1.5)


def test_the_prior_stays_within_what_the_shipped_model_reads(shipped):
    assert shipped.most_steps == MAX_STEPS
    tasks = workbench.TaskSet(prior="series", spacing="steps", n_context=(6, 80, 601), n_query=8)
    for index in range(40):
        batch = tasks.batch(index, 3)
        assert np.ptp(batch.y, axis=1).all()
        for x, x_query in zip(batch.x, batch.x_query, strict=True):
            step = np.diff(x).min()
            n_steps = round(2 / step) + 1
            assert n_steps <= MAX_STEPS
            assert 0.99 < (x_query.min() - 1) / step <= (x_query.max() - 1) / step
            assert (x_query.max() - 1) / step < horizon(n_steps) + 0.01


def test_a_laws_spectrum_is_that_of_its_draws(rng, monkeypatch):
    monkeypatch.setattr(prior, "_has", lambda rng, trait: False)
    sizes = {"slope_std": 0.02, "level_std": 0.1, "noise_std": 0.3, "cycle_std": 0.5}
    memories = {"slope_memory": 0.8, "level_memory": 0.3, "noise_memory": 0.4, "cycle_memory": 0.9}
    zeros = dict.fromkeys(SeriesLaw.__dataclass_fields__, 0.0)
    law = SeriesLaw(**zeros | sizes | memories | {"cycle_period": 8.0})
    cycles, power = signal.welch(np.diff(prior._latent(rng, law, 200_000)), nperseg=256)
    expected = 2 * true_density(law, cycles[3:-1], 256) * (2 * np.sin(np.pi * cycles[3:-1])) ** 2
    assert power[3:-1] == pytest.approx(expected, rel=0.15)


def test_the_shipped_model_is_calibrated_and_beats_its_twin(shipped):
    tasks = workbench.TaskSet(prior="series", spacing="steps", n_context=48, n_query=8, seed=77)
    batch = tasks.replace(batch_size=300).batch()
    out = shipped.run_batch(batch)
    low, high = shipped.quantiles(out, batch.y, [0.05, 0.95]).numpy()
    assert np.mean((low <= batch.y_query) & (batch.y_query <= high)) == pytest.approx(0.9, abs=0.03)
    twin = shipped.untrained_twin()
    gain = twin.nll(twin.run_batch(batch), batch.y, batch.y_query)
    assert (gain - shipped.nll(out, batch.y, batch.y_query)).median() > 0.3


def test_the_decoder_finds_an_untold_period_and_the_noise_floor(rng):
    x = np.arange(200) / 4
    noise = rng.normal(0, 0.5, len(x))
    decoder = workbench.load_decoder("series")
    spectrum = decoder.spectrum(x, np.sin(2 * np.pi * x / 3.3) + noise)
    first = spectrum.peaks().iloc[0]
    assert first.period == pytest.approx(3.3, rel=0.02)
    assert first.probability > 0.7
    white = 2 * 0.5**2 / 4
    assert np.median(spectrum.density[spectrum.frequencies > 1]) == pytest.approx(white, rel=0.35)
    assert not (decoder.spectrum(x, noise).peaks().probability > 0.5).any()
    assert len(spectrum.plot().data) == 2


def test_the_prior_refuses_points_that_share_their_x(rng):
    with pytest.raises(InputError, match="share their x"):
        prior.series(rng, np.repeat(STEPS, 3))
