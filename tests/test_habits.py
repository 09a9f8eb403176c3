"""What a user of TransformerLens will try."""

import inspect
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import torch
from conftest import stirred, tiny_model
from torch.nn.modules import module as torch_modules

from workbench import InputError
from workbench.models.named_hooks import NamedHooks
from workbench.models.points import HookPoint

RULES = ["cross", "strict", "stationary", "vanilla", "relevance", "spectral"]
X = torch.linspace(-1, 1, 10).expand(3, -1)
Y = torch.sin(torch.tensor([[2.0], [5.0], [9.0]]) * X + 1)
TASK = X, Y, X[:, :4] + 0.05
CLOSE = {"atol": 1e-8, "rtol": 1e-6}


@pytest.fixture(scope="module", params=RULES)
def model(request):
    return stirred(tiny_model(request.param)).double()


@pytest.fixture(scope="module")
def cache(model):
    return model.run_with_cache(*TASK)[1]


def test_pos_slice_takes_positions_and_never_tasks(model, cache):
    last = model.run_with_cache(*TASK, pos_slice=-1)[1]
    for name, whole in cache.items():
        if name.endswith(("spectrum", "gain", "inputs", "relevance")):
            expected = whole
        else:
            expected = whole[:, :, -1:] if name.endswith(("pattern", "scores")) else whole[:, -1:]
        assert torch.equal(last[name], expected), name
    torch.testing.assert_close(last.decompose_resid(), cache.decompose_resid()[:, :, -1:])
    with pytest.raises(InputError, match="give pos_slice to this method"):
        model.run_with_cache(*TASK, pos_slice=0)[1].decompose_resid()


def test_the_rows_of_the_context_and_of_the_queries_are_known(model, cache):
    moved = model.run_with_cache(X, Y, TASK[2] + 0.3)[1]
    for name in model.hook_dict:
        kind = model.rows(name)
        if kind in ("points", "context"):
            before, after = (model.context_rows(name, c[name], 10, 4) for c in (cache, moved))
            torch.testing.assert_close(before, after, **CLOSE)
        if kind in ("points", "context", "queries"):
            axis = -2 if name.endswith(("pattern", "scores")) else 1
            assert cache[name].shape[axis] == {"points": 14, "context": 10, "queries": 4}[kind]


def test_gradients_of_a_frozen_model_are_those_of_its_mean(model):
    found = model.run_with_cache(*TASK, incl_bwd=True)[1]
    torch.testing.assert_close(found["h_grad"], model.head.linear.weight[0].expand(3, 4, -1))
    for name in ("hook_v", "blocks.0.attn.hook_pattern", "blocks.0.attn.hook_result"):
        nudge = torch.zeros_like(found[name], requires_grad=True)
        with model.hooks([(name, lambda activation, hook, nudge=nudge: activation + nudge)]):
            model.readout(*TASK).sum().backward()
        torch.testing.assert_close(found[f"{name}_grad"], nudge.grad, **CLOSE)
    assert not any(weight.requires_grad for weight in model.parameters())


def test_a_backward_hook_runs_and_can_edit_the_gradient(model):
    seen = []
    hooks = [("h", lambda gradient, hook: 0 * gradient), ("v", lambda g, hook: seen.append(g))]
    with model.hooks(bwd_hooks=hooks):
        model(X, Y, X).sum().backward()
    assert len(seen) == 1
    assert not seen[0].any()


def test_torchs_global_and_backward_pre_hooks_reach_every_point(model):
    seen = set()
    with torch_modules.register_module_forward_hook(
        lambda part, inputs, output: seen.add(getattr(part, "name", None))
    ):
        model(X, Y, X)
    assert seen >= set(model.hook_dict)
    pattern, shapes = model.hook_dict["blocks.0.attn.hook_pattern"], []
    with pattern.register_full_backward_pre_hook(lambda _, given: shapes.append(given[0].shape)):
        model(X, Y, X).sum().backward()
    assert [shape[0] for shape in shapes] == [3]


def test_short_names_survive_batch_operations_and_misspellings_do_not(model, cache):
    one = model.run_with_cache(*(part[1] for part in TASK), remove_batch_dim=True)[1]
    for same in (one, cache.apply_slice_to_batch_dim(1)):
        torch.testing.assert_close(same["h"], cache["h"][1], **CLOSE)
        torch.testing.assert_close(same.decompose_resid(), cache.decompose_resid()[:, 1], **CLOSE)
    assert cache["pattern", -1] is cache["blocks.1.attn.hook_pattern"]
    assert cache["q", 0, "attn"] is cache["blocks.0.attn.hook_q"]
    assert [name for name, _ in model.get_caching_hooks("h")[1]] == ["blocks.1.hook_h"]
    with pytest.raises(InputError, match="Unknown hook"):
        model.get_caching_hooks("hh")
    with pytest.raises(InputError, match="there are 3"):
        model.run_with_cache(*TASK, remove_batch_dim=True)


def test_the_parts_sum_to_the_stream(model, cache):
    parts, labels = cache.decompose_resid(return_labels=True)
    assert labels == ["embed", "0_attn_out", "0_mlp_out", "1_attn_out", "1_mlp_out"]
    torch.testing.assert_close(parts.sum(0), cache["h"], **CLOSE)
    torch.testing.assert_close(cache.decompose_resid(1).sum(0), cache["resid_pre", 1], **CLOSE)
    torch.testing.assert_close(cache.accumulated_resid(incl_mid=True), parts.cumsum(0), **CLOSE)
    assert torch.equal(cache.decompose_resid(mode="mlp", incl_embeds=False), parts[2::2])
    heads, labels = cache.stack_head_results(incl_remainder=True, return_labels=True)
    assert labels == ["L0H0", "L0H1", "L1H0", "L1H1", "remainder"]
    torch.testing.assert_close(heads.sum(0), cache["h"], **CLOSE)
    assert cache.stack_activation("pattern").shape == (2, 3, 2, 4, 10)
    assert torch.equal(cache.stack_activation("v")[1], cache["v", 1])


def test_a_heads_result_is_what_it_writes(model, cache):
    def without_head_1(site):
        hook = model.hook_at(site, 0), lambda a, hook: a.index_fill(2, torch.tensor(1), 0)
        return model.run_with_hooks(X, Y, X, fwd_hooks=[hook])

    torch.testing.assert_close(without_head_1("result"), without_head_1("z"), **CLOSE)
    assert not torch.allclose(without_head_1("result"), model(X, Y, X))
    from_z = model.run_with_cache(*TASK, names_filter=lambda name: "result" not in name)[1]
    torch.testing.assert_close(from_z.stack_head_results(), cache.stack_head_results())
    if model.cfg.attention != "cross":
        values = model.blocks[1].ln1(cache["resid_pre", 1][:, :10])
        v = torch.einsum("bnd,hde->bnhe", values, model.W_V[1]) + model.b_V[1]
        torch.testing.assert_close(v, cache["v", 1], **CLOSE)


def test_scores_are_the_logits_of_the_pattern(model, cache):
    if model.cfg.attention == "spectral":
        with pytest.raises(InputError, match=r"no 'attn_scores' site.*pattern"):
            cache["attn_scores", 0]
        return
    scores = cache["attn_scores", 0]
    if model.cfg.attention in ("stationary", "relevance"):
        scores = torch.nn.functional.pad(scores, (0, 1))  # the empty slot
    torch.testing.assert_close(scores.softmax(-1)[..., :10], cache["pattern", 0], **CLOSE)
    mask = (
        "blocks.0.attn.hook_attn_scores",
        lambda s, hook: s.index_fill(3, torch.tensor(2), -np.inf),
    )
    with model.hooks([mask]):
        assert model.run_with_cache(*TASK)[1]["pattern", 0][..., 2].max() < 1e-12


def test_every_other_method_of_a_cache_works_or_says_what_to_use():
    from transformer_lens import ActivationCache

    cache = tiny_model().run_with_cache(*TASK)[1]
    given = {"activation_name": "z", "layer": 1, "device": "cpu", "batch_slice": 0, "tokens": 0}
    refused = {}
    for name, method in inspect.getmembers(ActivationCache, inspect.isfunction):
        is_apart = "ssm" in name or name in ("toggle_autodiff", "remove_batch_dim")
        if not (name.startswith("_") or is_apart):
            listed = list(inspect.signature(method).parameters.values())[1:]
            needed = [p for p in listed if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
            try:
                getattr(cache, name)(*(given.get(p.name) for p in needed))
            except InputError as error:
                refused[name] = str(error)
    assert "logit_attrs" in refused
    assert all("Use " in advice for advice in refused.values())


def chain(root, point):
    """x → a → ×3 → b, from either package's parts."""

    class Chain(root):
        def __init__(self):
            super().__init__()
            self.blocks = torch.nn.ModuleList([point(), point()])
            self.setup()

        def forward(self, x):
            return self.blocks[1](3 * self.blocks[0](x))

    return Chain()


def hooked_history(model, seed):
    """The output and the gradient after each of some random ways to add and remove hooks."""
    rng, history = np.random.default_rng(seed), []

    def record():
        x = torch.ones(1, requires_grad=True)
        out = model(x)
        counts = {name: len(hooks) for name, hooks in model.list_hooks().items()}
        history.append((out.item(), torch.autograd.grad(out, x)[0].item(), counts))

    def act(depth):
        name, dir = f"blocks.{rng.integers(2)}", str(rng.choice(["fwd", "bwd"]))
        shift, choice, flag = rng.integers(9), rng.integers(5), rng.random() < 0.3

        def hook(value, hook):
            hook.ctx["calls"] = hook.ctx.get("calls", 0) + 1
            return 0.5 * value + shift + hook.layer() + hook.ctx["calls"]

        if choice == 0:
            model.add_hook(name, hook, dir, is_permanent=flag, prepend=shift < 4)
        elif choice == 1:
            model.reset_hooks(shift < 4, dir, including_permanent=flag)
        elif choice == 2:
            every = [(lambda name: True, hook)]
            history.append(model.run_with_hooks(torch.ones(1), fwd_hooks=every).item())
        elif depth < 3:
            given = {f"{dir}_hooks": [(name, hook)]}
            with model.hooks(**given, reset_hooks_end=not flag, clear_contexts=shift < 4):
                act(depth + 1)
        record()

    for _ in range(12):
        act(0)
    return history


@pytest.mark.parametrize("seed", range(10))
def test_hooks_are_added_ordered_and_removed_as_in_transformer_lens(seed):
    import transformer_lens as theirs

    expected = hooked_history(chain(theirs.HookedRootModule, theirs.hook_points.HookPoint), seed)
    assert hooked_history(chain(NamedHooks, HookPoint), seed) == expected


@pytest.mark.parametrize(
    "given", [None, -1, np.int64(1), (2,), (0, 4, 2), slice(-2, None), [0, 3], torch.tensor([1, 2])]
)
def test_positions_are_sliced_as_in_transformer_lens(given):
    from transformer_lens.utilities import Slice

    model = tiny_model()
    whole = model.run_with_cache(*TASK)[1]
    sliced = model.run_with_cache(*TASK, pos_slice=given)[1]
    assert torch.equal(sliced["h"], Slice.unwrap(given).apply(whole["h"], 1))
    expected = Slice(given).apply(whole.decompose_resid(), 2)
    assert torch.equal(whole.decompose_resid(pos_slice=given), expected)


def test_caching_hooks_stay_until_they_are_reset():
    model = tiny_model()
    entries = model.add_caching_hooks("h", incl_bwd=True)
    model(*TASK).sum().backward()
    assert set(entries) == {"blocks.1.hook_h", "blocks.1.hook_h_grad"}
    model.reset_hooks()
    assert not model.list_hooks()


def test_threads_that_share_a_model_never_see_each_others_hooks():
    model = stirred(tiny_model())
    clean, is_hooked = model(*TASK), threading.Event()

    def elsewhere():
        is_hooked.wait()
        return model(*TASK), model.is_edited

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(elsewhere)
        with model.hooks([("h", lambda h, hook: 0 * h)]):
            is_hooked.set()
            wait([other], timeout=0.2)
            assert model.is_edited
            assert not torch.equal(model(*TASK), clean)
        out, is_edited = other.result()
    assert torch.equal(out, clean)
    assert not is_edited


def test_gradients_inside_inference_mode_are_refused_by_name():
    model = tiny_model()
    with torch.inference_mode():
        assert model(*TASK).isfinite().all()
        with pytest.raises(InputError, match="inference_mode"):
            model.run_with_cache(*TASK, incl_bwd=True)
