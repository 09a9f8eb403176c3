import copy
import re

import numpy as np
import pytest
import torch
from conftest import ROOT, Transformer
from torch import nn

import workbench
from probes.seeding import seeded
from workbench import interventions
from workbench.models import registry
from workbench.models.checkpoints import fingerprint, save_model

PAIRS = interventions.make_pairs(n_pairs=4, n_context=12)
TASK = tuple(torch.tensor(v).float() for v in (PAIRS.x, PAIRS.base, PAIRS.x[:, :5] + 0.05))


@pytest.mark.parametrize("batch_first", [True, False])
def test_layers_heads_and_patterns_are_found_in_torchs_transformer(batch_first):
    network = Transformer(batch_first).eval()
    model = workbench.attach(network)
    out, cache = model.run_with_cache(*TASK)
    assert (model.n_layers, model.n_heads) == (2, 2)
    torch.testing.assert_close(out.mean, network(*TASK).mean, atol=1e-5, rtol=0)
    assert cache["resid_post", 0].shape == (4, 17, 8)
    assert torch.equal(cache["h"], cache["resid_post", 1][:, 12:])
    stream = cache["resid_pre", 1] if batch_first else cache["resid_pre", 1].transpose(0, 1)
    _, weights = network.blocks[1].self_attn(
        stream, stream, stream, attn_mask=network.mask(12, 5), average_attn_weights=False
    )
    torch.testing.assert_close(cache["pattern", 1], weights, atol=1e-6, rtol=0)
    np.testing.assert_allclose(
        model.predict(*(v[1].numpy() for v in TASK)).std, out.stddev[1].detach(), rtol=1e-4
    )


def test_silencing_a_head_equals_zeroing_its_output_weights():
    network = Transformer(batch_first=False).eval()
    cut = copy.deepcopy(network)
    cut.blocks[0].self_attn.out_proj.weight.data[:, 4:] = 0
    for site, axis in (("z", 2), ("v", 2), ("pattern", 1)):
        hook = (
            f"blocks.0.attn.hook_{site}",
            lambda a, hook, axis=axis: a.index_fill(axis, torch.tensor(1), 0),
        )
        out = workbench.attach(network).run_with_hooks(*TASK, fwd_hooks=[hook])
        torch.testing.assert_close(out.mean, cut(*TASK).mean, atol=1e-5, rtol=0)
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in network.modules())


def test_a_failing_hook_leaves_no_tap_behind():
    model = workbench.attach(Transformer())
    with pytest.raises(ZeroDivisionError):
        model.run_with_hooks(*TASK, fwd_hooks=[("blocks.0.attn.hook_z", lambda z, hook: 1 / 0)])
    assert not torch.overrides.has_torch_function((torch.zeros(1),))
    assert not any(part._forward_hooks for part in model.modules())


def test_sites_of_every_layer_are_named_with_a_star():
    network = Transformer(batch_first=False)
    sites = {"attn_out": "blocks.*.self_attn", "hidden": "blocks.*.linear2:input"}
    model = workbench.attach(network, sites, layers="blocks")
    cache = model.run_with_cache(*TASK)[1]
    assert cache["hidden", 1].shape == (4, 17, 16)
    projected = network.blocks[0].self_attn.out_proj(cache["z", 0].flatten(2))
    torch.testing.assert_close(cache["attn_out", 0], projected)


class Folding(nn.Module):
    """Three copies of each task, folded into the batch in either order."""

    def __init__(self, copies_first):
        super().__init__()
        self.encode, self.axis = nn.Linear(1, 4), 0 if copies_first else 1

    def forward(self, x, y, x_query):
        copies = torch.stack([y, 2 * y, 3 * y], dim=self.axis)
        encoded = self.encode(copies.flatten(0, 1)[..., None])
        return encoded.unflatten(0, copies.shape[:2]).sum((self.axis, -1))


@pytest.mark.parametrize("copies_first", [True, False])
def test_a_folded_batch_is_unfolded_task_by_task(copies_first):
    network = Folding(copies_first)
    model = workbench.attach(network, ["encode"])
    expected = network.encode(TASK[1][:, :, None, None] * torch.arange(1.0, 4)[:, None])
    out, cache = model.run_with_cache(*TASK)
    torch.testing.assert_close(cache["encode"], expected)
    assert torch.equal(out, network(*TASK))


class Twice(nn.Module):
    def __init__(self, n_points=None):
        super().__init__()
        self.shared, self.n_points = nn.Linear(1, 1), n_points

    def forward(self, x, y, x_query):
        assert self.n_points in (None, y.shape[1])
        return (self.shared(y[..., None]) + 10 * self.shared(x[..., None] ** 2))[..., 0]


def test_each_call_of_a_submodule_is_its_own_site():
    network = Twice()
    model = workbench.attach(network, ["shared"])
    effects = [interventions.patch(model, PAIRS, f"shared#{call}").value for call in (0, 1)]
    assert effects == pytest.approx([1, 0], abs=1e-5)
    assert not model.run_with_hooks(*TASK, fwd_hooks=[("shared", lambda a, hook: 0 * a)]).any()
    with pytest.raises(ValueError, match="same output"):
        interventions.patch(
            model, interventions.Pairs(PAIRS.x, PAIRS.base, PAIRS.base, {}), "shared"
        )


def test_calls_that_the_trial_run_could_not_count_are_refused():
    with pytest.raises(ValueError, match=r"ran 2 times.*example="):
        interventions.patch(workbench.attach(Twice(12), ["shared"]), PAIRS, "shared")
    model = workbench.attach(Twice(12), ["shared"], example=TASK)
    assert interventions.patch(model, PAIRS, "shared#0").value == pytest.approx(1)


class Loop(nn.Module):
    """One block, with attention written by hand, run three times."""

    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6))

    def forward(self, x, y, x_query):
        stream = y[..., None].expand(-1, -1, 6)
        for _ in range(3):
            stream = self.block(stream)
        return stream.sum(-1)


def test_a_block_in_a_loop_is_several_layers_and_a_named_z_is_split_into_heads():
    model = workbench.attach(Loop(), {"z": "block.2#*:input"}, layers="block", n_heads=3)
    cache = model.run_with_cache(*TASK)[1]
    assert torch.equal(cache["resid_pre", 2], cache["resid_post", 1])
    assert cache["z", 2].shape == (4, 12, 3, 2)
    assert len(interventions.patching_map(model, PAIRS)) == 9


def test_a_masked_input_does_not_reach_an_attached_module():
    masked = np.ma.masked_greater(PAIRS.base, 0.5)
    for model in (workbench.attach(Twice(), ["shared"]), workbench.attach(Transformer())):
        with pytest.raises(ValueError, match=r"NaN|mask"):
            model(PAIRS.x, masked, PAIRS.x)


def test_a_registered_name_works_wherever_a_model_is_named():
    workbench.register_model("mine", lambda: nn.Sequential(nn.Linear(1, 1)))
    with pytest.raises(ValueError, match="call="):
        workbench.load("mine")
    workbench.register_model("mine", Transformer)
    assert workbench.load("mine").n_layers == 2
    by_name, directly = (
        workbench.probe(model, n_tasks=40, layer=0, controls=()).score.r2
        for model in ("mine", workbench.attach(Transformer()))
    )
    assert by_name == pytest.approx(directly)
    assert interventions.patch("mine", PAIRS).value == pytest.approx(1, abs=1e-4)
    for name, factory, complaint in (
        ("dva", Transformer, "already"),
        ("m", Transformer(), "lambda"),
    ):
        with pytest.raises(ValueError, match=complaint):
            workbench.register_model(name, factory)
    with pytest.raises(ValueError, match="Did you mean 'mine'"):
        workbench.load("mien")


def test_a_factory_gives_the_same_weights_wherever_it_runs():
    workbench.register_model("mine")(lambda: workbench.attach(Twice(), ["shared"]))
    with seeded(1):
        first = registry.loader("mine")()
    assert fingerprint(first) == fingerprint(workbench.load("mine"))


def test_a_name_is_loaded_once_until_it_is_registered_anew():
    workbench.register_model("one", Transformer)
    assert registry.loaded("one") is registry.loaded("one")
    workbench.register_model("one", lambda: workbench.attach(Twice(), ["shared"]))
    assert registry.loaded("one").n_layers == 0


def test_a_folders_snapshot_is_named_by_its_step(tmp_path, dva):
    save_model(dva, tmp_path / "mine")
    save_model(dva.first_layers(1), tmp_path / "mine/steps/10")
    assert workbench.load(f"{tmp_path}/mine@10").n_layers == 1
    with pytest.raises(ValueError, match="at steps 10"):
        workbench.load(f"{tmp_path}/mine@11")


def test_the_docs_add_a_model_in_under_thirty_lines(tmp_path, cli):
    page = (ROOT / "docs/how-to/other-models.md").read_text("utf-8")
    code = re.findall(r"(?s)```python\n# mine.py\n(.*?)```", page)[0]
    assert len(code.splitlines()) < 30
    (tmp_path / "mine.py").write_text(code)
    small = "--n-tasks", 30, "--n-context", 12
    status, out, _ = cli("probe", "--plugin", tmp_path / "mine.py", "--model", "mine", *small)
    assert (status, out.count("untrained twin")) == (0, 1)
    assert len(interventions.patching_map("mine", PAIRS)) == 3 * 2
    assert len(interventions.layer_lens("mine", 2)) == 3
