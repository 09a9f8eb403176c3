import json
import tomllib

import numpy as np
import pytest
import torch
from conftest import skipped_without_the_hub, stirred, tiny_model
from peers import slow_if_adapted

import workbench
from workbench.models.checkpoints import fingerprint, save_checkpoint, save_model, shipped
from workbench.models.training import ModelRecipe, evaluate, train_model
from workbench.tasks import TaskSet

FORMS = ["cross", "strict", "stationary", "vanilla", "relevance"]
TINY_CONFIG = """
name = "tiny"
snapshots = [2]
model = { d_model = 16, n_layers = 2, n_heads = 2, d_mlp = 16 }
tasks = { prior = "spectral-mixture", n_context = 16, n_query = 8, batch_size = 4 }
schedule = { steps = 8, save_every = 2 }
"""


@pytest.fixture
def task(rng):
    return tuple(torch.tensor(rng.uniform(-1, 1, (3, n))).float() for n in (20, 20, 7))


def test_the_papers_four_and_every_layers_hooks_are_cached(dva, task):
    _, cache = dva.run_with_cache(*task)
    assert [cache[site].shape for site in "qkvh"] == [(3, n, 64) for n in (7, 20, 20, 7)]
    assert torch.equal(cache["h"], cache["blocks.5.hook_resid_post"])
    assert set(cache) == set(dva.hook_dict)


@pytest.mark.parametrize("form", FORMS)
def test_only_strict_attention_is_free_of_y(form, task):
    model, (x, y, queries) = stirred(tiny_model(form)), task
    first, second = (model.run_with_cache(x, values, queries)[1] for values in (y, y**2))
    for name in (n for n in first if n.endswith(("hook_q", "hook_k", "hook_pattern"))):
        assert torch.equal(first[name], second[name]) == model.ignores_y(name)
        assert form not in ("strict", "stationary") or model.ignores_y(name)
    assert not torch.equal(first["h"], second["h"])


@pytest.mark.parametrize("form", FORMS)
def test_order_company_and_hooks_change_nothing(form, task):
    model, (x, y, queries) = stirred(tiny_model(form)), task
    plain, order = model(x, y, queries), torch.randperm(20)
    for same in (model(x[:, order], y[:, order], queries), model.run_with_cache(x, y, queries)[0]):
        torch.testing.assert_close(same, plain, atol=1e-4, rtol=0)
    torch.testing.assert_close(model(x, y, queries[:, 2:3]), plain[:, 2:3], atol=1e-4, rtol=0)
    own = model(x, y, x + 1e-7 * (torch.arange(20) == 0))
    torch.testing.assert_close(model(x, y, x), own, atol=1e-4, rtol=0)
    shared = model(x[0], y, queries[0])
    torch.testing.assert_close(shared[2], model(x[0], y[2], queries[0])[0], atol=1e-4, rtol=0)


def test_queries_cannot_see_each_other_through_an_open_relevance_gate(rng):
    model = stirred(tiny_model("relevance", n_inputs=3, n_layers=3))
    x, y, queries = rng.random((20, 3)), rng.random(20), rng.random((7, 3))
    out, cache = model.run_with_cache(x, y, queries)
    other = model.run_with_cache(x, y**3, queries)[1]
    assert not torch.allclose(cache["relevance", 2], other["relevance", 2], rtol=1e-3)
    strangers = np.vstack([50 * queries[:2], queries[2:3]])
    for company, row in ((queries[2:3], 0), (strangers, 2)):
        torch.testing.assert_close(model(x, y, company)[:, row], out[:, 2], atol=1e-4, rtol=0)


def test_stationary_attention_ignores_a_shift_of_x(task):
    model, (x, y, queries) = tiny_model(), task
    torch.testing.assert_close(
        model(x + 0.3, y, queries + 0.3), model(x, y, queries), atol=1e-3, rtol=0
    )


def test_no_hook_outlives_an_exception(dva, task):
    with pytest.raises(ZeroDivisionError):
        dva.run_with_hooks(*task, fwd_hooks=[("h", lambda activation, hook: 1 / 0)])
    with pytest.raises(ValueError, match="points"):
        dva.run_with_cache(task[0][:, :5], *task[1:])
    with pytest.raises(ValueError, match="Unknown hook"):
        dva.run_with_hooks(*task, fwd_hooks=[("h", print), ("hh", print)])
    assert not any(point.has_hooks() for point in dva.hook_points())


def test_a_misspelt_hook_lists_the_valid_ones(dva, task):
    attempts = [
        lambda: dva.run_with_cache(*task, names_filter="blocks.0.hook_resid"),
        lambda: dva.run_with_cache(*task, names_filter=lambda name: False),
        lambda: dva.run_with_cache(*task)[1]["hook_resid"],
        lambda: dva.add_hook("nothing", print),
    ]
    for attempt in attempts:
        with pytest.raises(ValueError, match=r"blocks\.0\.hook_resid_post"):
            attempt()


def test_predictions_are_in_the_units_of_y(dva, task):
    x, y, queries = (values[0].double().numpy() for values in task)
    plain, moved = dva.predict(x, y, queries), dva.predict(x, 1e9 + 50 * y, queries)
    assert plain.mean.shape == (7,)
    np.testing.assert_allclose((moved.mean - 1e9) / 50, plain.mean, atol=1e-3)
    np.testing.assert_allclose(moved.std / 50, plain.std, rtol=1e-2)
    assert dva.predict(*task).mean.shape == (3, 7)
    np.testing.assert_array_equal(dva.predict(x, np.full(20, 1e12 + 0.1), queries).mean, 1e12 + 0.1)


@pytest.mark.parametrize("output", ["gaussian", "bars"])
def test_the_predictive_density_integrates_to_one_with_the_stated_mean(output, task):
    model, (x, y, queries) = tiny_model(output=output), task
    out, grid = model(x[0], y[0], queries[0, :1]), np.linspace(-15, 15, 60001)
    density = (-model.nll(out.expand(-1, len(grid), -1), y[0], grid[None]))[0].exp().numpy()
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=2e-3)
    assert np.trapezoid(density * grid, grid) == pytest.approx(
        model.moments(out, y[0])[0].item(), abs=2e-3
    )


@pytest.mark.parametrize(
    ("name", "most"), [("dva", 2e-4), ("dva-paper", 2e-3), ("dva-wide", 5e-2), ("vanilla", 2e-3)]
)
def test_shipped_models_regress(name, most):
    tasks = TaskSet(
        prior="spectral-mixture", n_tasks=20, n_context=100, n_query=30, spacing="random"
    )
    assert np.median(evaluate(workbench.load(name), tasks)[0]) < most


@pytest.mark.parametrize("name", shipped("model"))
def test_a_shipped_model_loads_and_has_a_card(name):
    workbench.load(name)
    card = shipped("model")[name] / "card.json"
    assert "@" in name or json.loads(card.read_text())["validation"]


@pytest.mark.parametrize("name", slow_if_adapted(shipped("decoder")))
def test_a_shipped_decoder_loads_and_has_a_card(name):
    with skipped_without_the_hub():
        workbench.load_decoder(name)
    assert json.loads((shipped("decoder")[name] / "card.json").read_text())["validation"]


def test_a_resumed_run_equals_an_unbroken_one(tmp_path, cli):
    (tmp_path / "tiny.toml").write_text(TINY_CONFIG)
    status, out, _ = cli("train", tmp_path / "tiny.toml", "--out", tmp_path / "whole")
    assert status == 0
    assert "| tasks seen | 32 |" in out
    recipe = ModelRecipe.parse(json.loads((tmp_path / "whole/card.json").read_text())["recipe"])
    steps = []

    def stop_once(what, done, total):
        steps.append(done)
        if steps == [1, 2, 3, 4, 5]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_model(recipe, tmp_path / "broken", progress=stop_once)
    resumed = train_model(recipe, tmp_path / "broken", progress=stop_once)
    assert steps[5:] == [5, 6, 7, 8]
    assert fingerprint(resumed) == fingerprint(workbench.load(tmp_path / "whole"))
    assert fingerprint(workbench.load(tmp_path / "whole/steps/2")) != fingerprint(resumed)
    status, _, error = cli(
        "train", tmp_path / "tiny.toml", "--out", tmp_path / "whole", "--steps", 9
    )
    assert status == 2
    assert "other settings" in error


def test_a_model_just_trained_has_the_domain_of_its_tasks(tmp_path):
    values = tomllib.loads(TINY_CONFIG) | {"schedule": {"steps": 1}}
    values["tasks"]["domain"] = (0, 5)
    model = train_model(ModelRecipe.parse(values), tmp_path)
    assert model.domain == workbench.load(tmp_path).domain == (0, 5)


@pytest.mark.parametrize(
    ("rule", "n_inputs", "fits"),
    [
        ("strict", 3, True),
        ("strict", 2, False),
        ("strict", (1, 3, 3), False),
        ("relevance", (1, 2, 3), True),
        ("relevance", (1, 2, 4), False),
    ],
)
def test_a_recipes_tasks_must_have_inputs_that_its_model_takes(rule, n_inputs, fits):
    values = tomllib.loads(TINY_CONFIG)
    values["model"] |= {"attention": rule, "n_inputs": 3}
    values["tasks"]["n_inputs"] = n_inputs
    if fits:
        assert ModelRecipe.parse(values).tasks.n_inputs == n_inputs
    else:
        with pytest.raises(workbench.InputError, match=r"tasks\.n_inputs"):
            ModelRecipe.parse(values)


def test_weights_that_do_not_fit_their_config_are_named(tmp_path):
    model = tiny_model()
    save_checkpoint(model.state_dict(), model.cfg.replace(n_layers=3), "model", tmp_path)
    with pytest.raises(ValueError, match="do not fit"):
        workbench.load(tmp_path)


def test_a_time_budget_ends_training(tmp_path):
    schedule = {"steps": 10**9, "cpu_minutes": 1e-3}
    train_model(ModelRecipe.parse(tomllib.loads(TINY_CONFIG) | {"schedule": schedule}), tmp_path)
    assert json.loads((tmp_path / "card.json").read_text())["facts"]["tasks_seen"] < 1000


def test_the_first_layers_alone_hold_the_same_h(dva, task):
    short = dva.first_layers(2).run_with_cache(*task)[1]["h"]
    torch.testing.assert_close(short, dva.run_with_cache(*task)[1]["blocks.1.hook_h"])


def test_h_can_be_edited_in_place(dva, task):
    outputs = [
        dva.run_with_hooks(*task, fwd_hooks=[("blocks.2.hook_h", edit)])
        for edit in (lambda h, hook: h * 0.5, lambda h, hook: h.mul_(0.5), lambda h, hook: h)
    ]
    assert torch.equal(outputs[0], outputs[1])
    assert not torch.equal(outputs[0], outputs[2])


def test_training_starts_from_a_checkpoints_weights(tmp_path):
    start = stirred(tiny_model())
    save_model(start, tmp_path / "start")
    schedule = {"steps": 1, "learning_rate": 1e-9}
    values = tomllib.loads(TINY_CONFIG) | {"schedule": schedule}
    recipe = ModelRecipe.parse(values | {"start_from": str(tmp_path / "start")})
    trained = train_model(recipe, tmp_path / "run")
    torch.testing.assert_close(trained.state_dict(), start.state_dict())
    save_model(tiny_model(), tmp_path / "start")
    with pytest.raises(workbench.InputError, match="other settings"):
        train_model(recipe, tmp_path / "run")
    with pytest.raises(workbench.InputError, match="'dva' do not fit"):
        train_model(recipe.replace(start_from="dva"), tmp_path / "other")
