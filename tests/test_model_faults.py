"""Ways in which a model or an analysis could give a wrong answer without a word."""

from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from conftest import stirred, tiny_model
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression
from torch.nn.modules import module as torch_modules
from torch.overrides import TorchFunctionMode

import workbench
from workbench import InputError, interventions
from workbench.models.activations.collection import read_columns
from workbench.models.activations.store import Store
from workbench.models.pfn.backbones import MLP
from workbench.models.pfn.model import HookedPFN
from workbench.probing.study import ProbeStudy, Reading
from workbench.tasks import TaskSet

TASKS = TaskSet(prior="frequency", n_tasks=8, n_context=12, batch_size=8)
PAIRS = interventions.make_pairs(n_pairs=6, n_context=16)
X = np.linspace(-1, 1, 60)
Y = np.sin(2 * np.pi * X)


def negating_y(forward):
    return lambda self, x, y, x_query: forward(self, x, -y, x_query)


def only_later_tasks(part, inputs, output):
    return output * (torch.arange(len(output)) < 4)[:, None, None]


def halving(method):
    return lambda *arguments: 0.5 * method(*arguments)


def global_hook(model, patch):
    return torch_modules.register_module_forward_hook(
        lambda part, inputs, output: 0 * output if isinstance(part, MLP) else None
    )


EDITS = {
    "torch hook": lambda m, patch: m.blocks[0].register_forward_hook(lambda _, i, out: 0 * out),
    "hook on some tasks": lambda m, patch: m.blocks[0].register_forward_hook(only_later_tasks),
    "pre-hook": lambda m, patch: m.y_encoder.register_forward_pre_hook(lambda _, i: -i[0]),
    "global hook": global_hook,
    "a part's forward": lambda m, patch: patch.setitem(
        vars(m.blocks[0].mlp), "forward", halving(m.blocks[0].mlp.forward)
    ),
    "a class's forward": lambda m, patch: patch.setattr(MLP, "forward", halving(MLP.forward)),
    "the model's forward": lambda m, patch: patch.setattr(
        HookedPFN, "forward", negating_y(HookedPFN.forward)
    ),
    "a function": lambda m, patch: patch.setattr(torch.nn.functional, "silu", torch.tanh),
    "a setting": lambda m, patch: patch.setattr(m.blocks[0].ln2, "eps", 1.0),
}


@pytest.mark.parametrize("edited_first", [True, False])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_model_neither_reads_nor_writes_anothers_entries(edit, edited_first, tmp_path):
    batch, column, found = TASKS.batch(), ("blocks.1.hook_h", "mean"), []
    for is_edited in (edited_first, not edited_first):
        model = tiny_model()
        with pytest.MonkeyPatch.context() as patch, ExitStack() as undo:
            if is_edited and (handle := EDITS[edit](model, patch)):
                undo.callback(handle.remove)
            found.append(workbench.collect(model, TASKS, "h", store=Store(tmp_path))["h"])
            truth = read_columns(model, batch.x, batch.y, [column])[column]
        np.testing.assert_allclose(found[-1], truth, atol=1e-6)
    assert not np.allclose(*found, atol=1e-3)


def test_an_entry_from_before_edits_were_noticed_is_not_reused(tmp_path):
    store, model = Store(tmp_path), tiny_model()
    keys = []
    with pytest.MonkeyPatch.context() as patch:
        columns = Store.columns

        def as_before(self, key, *rest):
            keys.append({name: value for name, value in key.items() if name != "behaviour"})
            return columns(self, keys[-1], *rest)

        patch.setattr(Store, "columns", as_before)
        patch.setattr(MLP, "forward", halving(MLP.forward))
        spoilt = workbench.collect(model, TASKS, "h", store=store)["h"]
    assert not np.allclose(workbench.collect(model, TASKS, "h", store=store)["h"], spoilt)
    assert len(store.entries()) == 2


def test_a_masked_or_missing_value_is_refused(dva):
    masked, pooled = np.ma.masked_greater(Y, 0.9), np.random.default_rng(0).random((60, 4))
    attempts = [
        lambda: dva.predict(X, masked, X),
        lambda: dva.run_with_cache(X, Y, np.ma.masked_greater(X, 0.9)),
        lambda: interventions.Pairs(X[None], masked[None], Y[None], {}),
        lambda: interventions.steering("h", pooled, masked, 1.0),
        lambda: interventions.steering("h", pooled, masked.filled(np.nan), 1.0),
        lambda: interventions.steering("h", pooled, Y, np.nan),
        lambda: interventions.erasure("h", pooled, masked.filled(np.nan)),
        lambda: interventions.patch_subspace(dva, PAIRS, np.full((64, 1), np.nan)),
    ]
    for attempt in attempts:
        with pytest.raises(InputError, match=r"NaN|mask"):
            attempt()
    with pytest.raises(InputError, match="same for every task"):
        interventions.steering("h", pooled, np.ones(60), 1.0)


def test_a_subspace_is_patched_by_its_span_alone(rng):
    model, (first, second) = stirred(tiny_model()), rng.standard_normal((2, 16, 1))

    def effect(*columns):
        return interventions.patch_subspace(model, PAIRS, np.hstack(columns)).value

    assert effect(*[first] * 16) == pytest.approx(effect(first), abs=1e-5)
    both = effect(first, second)
    assert effect(first, 0 * first, 1e-9 * second, first + second) == pytest.approx(both, abs=1e-5)
    assert effect(0 * first) == pytest.approx(0, abs=1e-6)
    assert abs(both - effect(first)) > 1e-3
    with pytest.raises(InputError, match=r"\[16, count\]"):
        effect(first.T)


def test_probe_takes_any_estimator():
    model, tasks = tiny_model(), TASKS.replace(n_tasks=60, n_context=30)
    result = workbench.probe(model, tasks, probe=LinearRegression(), controls=["raw y"])
    assert isinstance(result.controls["raw y"].probe, LinearRegression)
    study = ProbeStudy(model, tasks)
    h, train, test = study.features(Reading()), study.split.train, study.split.test
    by_hand = (
        LinearRegression().fit(h[train], study.labels[train]).score(h[test], study.labels[test])
    )
    assert result.score.r2 == pytest.approx(by_hand, abs=1e-3)
    assert workbench.probe(model, tasks, probe=DummyRegressor(), controls=()).score.r2 <= 0
    with pytest.raises(InputError, match="fit and predict"):
        workbench.probe(model, tasks, probe=LinearRegression)


@pytest.mark.parametrize("pooling", ["mean", "mean+std"])
def test_a_head_of_the_gains_is_that_heads_column(pooling):
    model, batch = stirred(tiny_model("spectral")), TASKS.replace(n_tasks=20).batch()
    study = ProbeStudy(model, TASKS.replace(n_tasks=20))
    gains = model.run_with_cache(batch.x, batch.y, batch.x)[1]["gain", 0][..., 1]
    expected = torch.stack([gains.mean(1), gains.std(1, correction=0)], 1)
    found = study.features(Reading(site="gain", layer=0, head=1, pooling=pooling))[:8]
    np.testing.assert_allclose(found, expected[:, : 1 if pooling == "mean" else 2], atol=1e-5)


def test_without_pooling_a_probe_reads_every_row_of_the_frequency_stream():
    model, tasks = tiny_model("spectral"), TASKS.replace(n_tasks=20)
    batch = tasks.batch()
    rows = model.run_with_cache(batch.x, batch.y, batch.x)[1]["spectrum"]
    found = ProbeStudy(model, tasks).features(Reading(site="spectrum", pooling="none"))
    np.testing.assert_allclose(found[:8], rows.flatten(1), atol=5e-3)


def numbers_in(result):
    table = result.table() if hasattr(result, "table") else result
    return np.asarray(table.select_dtypes("number") if hasattr(table, "columns") else table)


def test_every_intervention_takes_a_name_and_refuses_a_bare_module(dva):
    assert interventions.patch("dva", PAIRS, layer=1) == interventions.patch(dva, PAIRS, layer=1)
    other = workbench.load("dva@300")
    calls = [
        lambda model: interventions.patching_map(model, PAIRS, "h"),
        lambda model: interventions.attribution_map(model, PAIRS),
        lambda model: interventions.ablation_map(model, PAIRS),
        lambda model: interventions.patch_subspace(model, PAIRS, np.eye(64)[:, :8]),
        lambda model: interventions.find_directions(model, PAIRS, "probe", 1),
        lambda model: interventions.subspace_curve(model, PAIRS, PAIRS, methods=["random"]),
        lambda model: interventions.layer_lens(model, 1),
        lambda model: interventions.frequency_responses(model, 12),
    ]
    for call in calls:
        by_name, by_model, by_other = (numbers_in(call(one)) for one in ("dva", dva, other))
        np.testing.assert_allclose(by_name, by_model, atol=1e-6)
        assert not np.allclose(by_name, by_other, atol=1e-3, equal_nan=True)
        with pytest.raises(InputError, match="attach"):
            call(torch.nn.Linear(1, 1))


def test_what_cannot_fit_is_refused_before_any_work(dva):
    long = np.linspace(-1, 1, 300_000)
    attempts = [
        lambda: workbench.probe(dva, n_tasks=2_000_000_000),
        lambda: workbench.probe(dva, TaskSet.parse({"prior": "frequency", "n_context": 300_000})),
        lambda: workbench.collect(dva, TaskSet.parse({"prior": "frequency", "n_context": 300_000})),
        lambda: workbench.collect(dva, TaskSet.parse({"prior": "frequency", "n_tasks": 10**10})),
        lambda: dva.predict(long, long, [0.0]),
        lambda: interventions.make_pairs(n_pairs=10**10),
    ]
    for attempt in attempts:
        with pytest.raises(InputError, match=r"GB|at most|less than|limit is"):
            attempt()


def test_the_memory_guard_counts_every_layer_that_is_kept(monkeypatch):
    model, x = tiny_model("spectral", n_layers=8), np.linspace(-1, 1, 2300)
    one_pattern = 4 * model.n_heads * 2 * len(x) ** 2
    memory = SimpleNamespace(total=6 * one_pattern)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    with pytest.raises(InputError, match="names_filter='h'"):
        model.run_with_cache(x, np.sin(x), x)
    cache = model.run_with_cache(x, np.sin(x), x, names_filter="blocks.0.attn.hook_pattern")[1]
    assert cache["pattern", 0].nbytes == one_pattern


class NoFloat64OffTheCpu(TorchFunctionMode):
    """As Apple's GPUs behave; the meta device stands in for one."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.is_meta:
            assert result.dtype != torch.float64, func
        return result


@pytest.mark.parametrize("rule", ["cross", "stationary", "relevance", "spectral"])
def test_no_float64_reaches_a_device_that_may_lack_it(rule):
    model = tiny_model(rule, output="bars").to("meta")
    with NoFloat64OffTheCpu():
        out, cache = model.run_with_cache(X, Y, X)
        assert model.nll(model(X, Y, X), Y, Y).is_meta
    assert out.is_meta
    assert cache["h"].dtype == torch.float32


def test_loading_a_model_leaves_the_allocator_alone(monkeypatch):
    sizes, empty = [], np.empty
    monkeypatch.setattr(
        np, "empty", lambda shape, *a, **k: sizes.append(shape) or empty(shape, *a, **k)
    )
    workbench.load("dva").predict(X, Y, X)
    assert all(np.prod(size) < 2**20 for size in sizes)
