"""Spectral attention on ties, clumps, clusters and skews."""

import shutil

import numpy as np
import pytest
import torch
from conftest import stirred, tiny_model

import workbench
from workbench import InputError, interventions
from workbench.benchmarks.spectral import X_LAWS
from workbench.decoders.windows import onto_window
from workbench.kernels.exact import draw_exact, posterior
from workbench.models import checkpoints
from workbench.models.activations.store import Store
from workbench.models.pfn.crowding import Crowding, is_crowded
from workbench.models.training import ModelRecipe, train_model
from workbench.tasks import TaskSet
from workbench.tasks.priors.gaussian import random_mixture

CROWDED = TaskSet(prior="broad", n_context=40, n_query=8, spacing="crowded", batch_size=6)
GRID = np.linspace(-1.1, 1.5, 27)


@pytest.fixture(scope="module")
def flagship():
    return workbench.load("dva-spectral")


@pytest.fixture
def tiny():
    model = tiny_model("spectral")
    model.add_corrections()
    return stirred(model.requires_grad_(False))


def skewed(rng, n):
    return onto_window(X_LAWS["skewed"](rng, n))[0]


@pytest.mark.parametrize("n_points", [10, 16, 40, 100, 1000, 20_000])
def test_the_gate_is_shut_on_ordinary_x(n_points, rng):
    assert not is_crowded(rng.uniform(-1, 1, (min(300, 200_000 // n_points), n_points)))
    assert not is_crowded(np.linspace([-1, 0, -1.5], [1, 1, 1.5], n_points).T)


def test_a_weight_is_two_over_the_density(rng):
    x = skewed(rng, 400)
    density = 0
    for width in (0.03, 0.12):
        counts = np.exp(-0.5 * ((x[:, None] - x) / width) ** 2).sum(1)
        density = np.maximum(density, counts / (1 + 399 * width * np.sqrt(np.pi / 2)))
    grid = torch.tensor(x[None])
    found = Crowding.of(grid, grid, (-1, 1), like=grid)
    np.testing.assert_allclose(found.weights[0, :, 0], np.minimum(1, 2 / density), rtol=0.01)


def test_corrections_touch_crowded_tasks_alone(tiny, rng):
    bare = tiny_model("spectral")
    bare.load_state_dict(tiny.state_dict(), strict=False)
    x, y = np.stack([np.linspace(-1, 1, 60), skewed(rng, 60)]), rng.normal(size=(2, 60))
    corrected, plain = tiny(x, y, GRID), bare(x, y, GRID)
    assert torch.equal(corrected[0], plain[0])
    assert not torch.allclose(corrected[1], plain[1], atol=1e-2)
    torch.testing.assert_close(corrected[0], tiny(x[0], y[0], GRID)[0], atol=1e-4, rtol=1e-4)


def test_every_path_gives_the_same_output_on_crowded_x(tiny, rng):
    x, y = skewed(rng, 60), rng.normal(size=(2, 60))
    plain, order = tiny(x, y, GRID), rng.permutation(60)
    hooked, cache = tiny.run_with_cache(x, y, GRID, incl_bwd=True)
    resumed = tiny.resumable(x, y, GRID)
    outputs = [
        hooked.detach(),
        *(next(resumed(layer, [torch.clone])) for layer in tiny.layers),
        tiny(x[order], y[:, order], GRID),
        tiny(-x + 0.2, y, -GRID + 0.2),
        torch.cat([tiny(x, y, part) for part in np.split(GRID, [5])], dim=1),
        tiny.first_layers(2)(x, y, GRID),
    ]
    for out in outputs:
        torch.testing.assert_close(out, plain, atol=2e-3, rtol=2e-3)
    read = torch.einsum("bhpn,bnhd->bphd", cache["pattern", 0], cache["v", 0])
    torch.testing.assert_close(read, cache["z", 0], atol=1e-4, rtol=1e-4)


def test_gradients_on_crowded_x_are_those_of_the_output(tiny, rng):
    task = [torch.tensor(part) for part in (0.95 * skewed(rng, 40), rng.normal(size=40), GRID[:3])]
    assert is_crowded(task[0][None].numpy())
    inputs = [part.requires_grad_() for part in task]
    assert torch.autograd.gradcheck(tiny.double(), inputs, eps=1e-8, atol=1e-3, fast_mode=True)


def test_a_circuits_premise_holds_on_crowded_x(tiny, rng):
    x = skewed(rng, 40)
    base, donor = np.sin(rng.uniform(3, 15, (2, 4, 1)) * x)
    pairs = interventions.Pairs(x, base, donor)
    circuit = interventions.find_circuit(tiny, pairs, controls=False)
    whole = circuit.curve().query("share_of_edges == 1")
    assert whole["faithfulness"].tolist() == pytest.approx([1], abs=1e-3)


def strain(model, x, y, x_query):
    """The largest predicted mean, in units of the largest y."""
    y = np.atleast_2d(y)
    mean, std = model.moments(model(x, y, x_query), y)
    assert std.isfinite().all()
    level = y.mean(1, keepdims=True)
    return (np.abs(mean.numpy() - level).max(1) / np.abs(y - level).max(1)).max()


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("dva-spectral", (2, 3, 5, 13, 40, 300)),
        ("dva-spectral-fixed", (2, 3, 13, 100)),
        ("dva-spectral@3000", (10, 13, 100)),  # on fewer it can diverge, crowded or not
    ],
)
def test_no_crowded_x_diverges(name, sizes, rng):
    model = workbench.load(name)
    for n_points in sizes:
        batch = CROWDED.replace(n_context=n_points, seed=77).batch(n_points)
        assert strain(model, batch.x, batch.y, GRID) < 4
        for jitter in (0, 0.004):
            column = 0.3 + jitter * rng.normal(size=n_points)
            assert strain(model, column, np.linspace(-2, 2, n_points), GRID) < 4


def test_a_column_of_points_predicts_their_mean_and_spread(flagship):
    y = np.linspace(-2, 2, 13) + 5
    found = flagship.predict(np.full(13, 0.3), y, [0.3])
    assert found.mean == pytest.approx(5, abs=0.4)
    assert found.std == pytest.approx(y.std(), rel=0.4)


@pytest.mark.slow
def test_a_hundred_thousand_skewed_points_are_fitted(flagship, rng):
    x = skewed(rng, 100_000)
    y = np.sin(9 * x) + rng.normal(0, 0.1, len(x))
    found = flagship.predict(x, y, x[:200])
    assert np.std(found.mean - np.sin(9 * x[:200])) < 0.05
    assert np.median(found.std) == pytest.approx(0.1, rel=0.3)


@pytest.mark.parametrize("law", ["skewed", "clumped", "clustered"])
def test_crowded_x_is_predicted_almost_as_by_the_true_gp(flagship, law, rng):
    excess = []
    for _ in range(10):
        x, kernel = onto_window(X_LAWS[law](rng, 140))[0], random_mixture(rng, (2, 2))
        y = draw_exact(kernel, x, rng)[0] + rng.normal(0, 0.1, len(x))
        task = x[:100], y[:100], x[100:]
        own, best = flagship.predict(*task), posterior(kernel, *task, 0.1)
        excess.append(own.nll(y[100:]).mean() - best.nll(y[100:]).mean())
    assert np.median(excess) < 0.2
    assert max(excess) < 1


def test_corrections_train_alone_and_are_in_the_stores_key_but_not_the_hash(tmp_path):
    start = stirred(tiny_model("spectral"))
    checkpoints.save_model(start, tmp_path / "start")
    recipe = ModelRecipe(
        name="corrected",
        model=start.cfg,
        start_from=str(tmp_path / "start"),
        trains="crowding",
        tasks=CROWDED.replace(batch_size=2),
        schedule={"steps": 3},
    )
    trained = train_model(recipe, tmp_path / "run")
    loaded = workbench.load(tmp_path / "run")
    torch.testing.assert_close(loaded.corrections(), trained.corrections())
    assert loaded.corrections()["blocks.0.crowding.down.weight"].any()
    assert checkpoints.fingerprint(loaded) == checkpoints.fingerprint(start)
    store, ordinary = Store(tmp_path / "store"), TaskSet(prior="frequency", n_tasks=4, n_context=12)
    for model in (start, loaded):
        workbench.collect(model, ordinary, "h", store=store)
    assert len(store.entries()) == 2
    shutil.copy(tmp_path / "run/weights.safetensors", tmp_path / "run/crowding.safetensors")
    with pytest.raises(InputError, match=r"crowding\.safetensors is damaged"):
        workbench.load(tmp_path / "run")
    with pytest.raises(InputError, match="needs spectral attention, start_from"):
        recipe.replace(start_from=None)
