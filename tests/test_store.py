from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import tiny_model

import workbench
from workbench import Signal, TaskSet
from workbench.models.activations.power import PowerPooling
from workbench.models.activations.store import Store

TASKS = TaskSet(prior="frequency", n_tasks=23, n_context=16, batch_size=10, spacing="mixed")


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def test_stored_activations_equal_the_cache_and_are_not_computed_twice(store, forward_passes):
    model, batch = tiny_model(), TASKS.batch(1)
    _, cache = model.run_with_cache(batch.x, batch.y, batch.x)
    pooled = workbench.collect(model, TASKS, ["h", "k"], store=store)
    whole = workbench.collect(model, TASKS, "h", "none", store)
    for site in "hk":
        np.testing.assert_allclose(pooled[site][10:20], cache[site].mean(1), atol=1e-4)
    np.testing.assert_allclose(whole["h"][10:20], cache["h"], atol=5e-3)
    assert whole["h"].dtype == np.float16
    np.testing.assert_array_equal(pooled.labels["frequency"][10:20], batch.params["frequency"])
    forward_passes.clear()
    np.testing.assert_array_equal(
        workbench.collect(model, TASKS, "h", store=store)["h"], pooled["h"]
    )
    assert not forward_passes


def test_a_changed_model_or_prior_never_reads_stale_activations(store):
    model, found = tiny_model(), []
    for frequency, nudge in ((3, 0), (3, 1), (9, 0)):
        workbench.register_prior("edited")(
            lambda rng, x, f=frequency: Signal(function=lambda t: np.sin(f * t))
        )
        model.blocks[1].mlp.down.bias += nudge
        found.append(workbench.collect(model, TASKS.replace(prior="edited"), "h", store=store)["h"])
    assert not np.allclose(found[0], found[1])
    assert not np.allclose(found[1], found[2])
    with model.hooks([("v", lambda v, hook: 0 * v)]), pytest.raises(ValueError, match="hooks"):
        workbench.collect(model, TASKS, store=store)


def test_an_interrupted_collection_leaves_nothing_behind(store):
    def stop(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workbench.collect(tiny_model(), TASKS, store=store, progress=stop)
    assert not list(store.root.rglob("*.npy"))
    assert len(workbench.collect(tiny_model(), TASKS, store=store)["h"]) == 23


def test_two_collectors_share_one_pass(store, forward_passes):
    with ThreadPoolExecutor(2) as pool:
        found = list(
            pool.map(
                lambda m: workbench.collect(m, TASKS, store=store), [tiny_model(), tiny_model()]
            )
        )
    assert sum(forward_passes) == 23
    np.testing.assert_array_equal(found[0]["h"], found[1]["h"])


def test_the_store_keeps_to_its_cap_and_names_damage(tmp_path):
    store = Store(tmp_path, cap_bytes=7000)
    for seed in range(4):
        workbench.collect(tiny_model(), TASKS.replace(seed=seed), store=store)
    assert 0 < sum(entry.size_bytes for entry in store.entries()) <= 7000
    with pytest.raises(ValueError, match="cap"):
        workbench.collect(tiny_model(), TASKS, pooling="none", store=store)
    for path in tmp_path.rglob("*.npy"):
        path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match="damaged"):
        workbench.collect(tiny_model(), TASKS.replace(seed=3), store=store)
    assert store.clear() > 0
    assert not store.entries()


def test_power_pooling_is_the_same_for_many_rows_as_for_one(rng):
    x = np.tile(rng.uniform(-1, 1, 80), (40, 1))
    values = np.sin(rng.uniform(1, 60, (40, 1, 3)) * x[..., None])
    many, one = PowerPooling(x)(values)[:1], PowerPooling(x[:1])(values[:1])
    np.testing.assert_allclose(many, one, rtol=1e-2, atol=1e-6)


def test_activations_plot_a_point_for_each_task_at_each_site(store):
    figure = workbench.collect(tiny_model(), TASKS, store=store).plot()
    assert [len(trace.x) for trace in figure.data] == [23, 23]


def test_a_new_kind_of_twin_reads_none_of_the_old_ones_entries(store):
    old, new = tiny_model(), tiny_model()
    old.blocks[0].attn.out.weight.mul_(0.05)
    found = [workbench.collect(twin, TASKS, "h", store=store)["h"] for twin in (old, new)]
    assert len(store.entries()) == 2
    assert not np.allclose(*found, atol=1e-3)


def test_activations_export_with_their_labels(store, tmp_path):
    found = workbench.collect(tiny_model(), TASKS, store=store)
    found.save(tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as saved:
        np.testing.assert_array_equal(saved["activations/h"], found["h"])
        np.testing.assert_array_equal(saved["labels/frequency"], found.labels["frequency"])


def test_activations_beyond_half_precision_are_refused(store):
    model = tiny_model()
    model.blocks[1].mlp.down.bias += 1e6
    with pytest.raises(workbench.InputError, match="half precision"):
        workbench.collect(model, TASKS, "h", "none", store)
