"""`attach` on modules with awkward habits: each is mended, or refused with its cause."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import workbench
from probes.seeding import seeded
from workbench import InputError, interventions

PAIRS = interventions.make_pairs("frequency", n_pairs=4, n_context=12, vary="frequency", n_query=6)
X, Y = PAIRS.x[0], PAIRS.base[0]
AHEAD = 1 + (X[1] - X[0]) * np.arange(1, 9)
QUICK = {"metric": "mean", "controls": False}


class Block(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.qkv, self.mlp = body, nn.Linear(8, 24), nn.Linear(8, 8)

    def added(self, h, source=None, **options):
        def by_head(rows):
            return [
                part.unflatten(-1, (2, 4)).transpose(1, 2) for part in self.qkv(rows).chunk(3, -1)
            ]

        q, (_, k, v) = by_head(h)[0], by_head(h if source is None else source)
        z = F.scaled_dot_product_attention(q, k, v, **options)
        return self.mlp(z.transpose(1, 2).flatten(2)).tanh()

    def forward(self, *arguments, **options):
        return self.body(self, *arguments, **options)


class Net(nn.Module):
    """`body` is a block's forward, and `step(block, h, first)` is how the network calls it."""

    def __init__(self, body=lambda b, h: h + b.added(h), step=lambda block, h, first: block(h)):
        super().__init__()
        with seeded(1):
            self.step, self.embed, self.head = step, nn.Linear(2, 8), nn.Linear(8, 1)
            self.blocks = nn.ModuleList(Block(body) for _ in range(3))

    def forward(self, x, y, x_query):
        points = [torch.cat([x, x_query], 1), torch.cat([y, 0 * x_query], 1)]
        h = first = self.embed(torch.stack(points, -1))
        for block in self.blocks:
            h = self.step(block, h, first)
        return self.head(h[:, y.shape[1] :])[..., 0]


def whole_patches(model, pairs=PAIRS, **options):
    places = [(site, layer) for site in ("resid_pre", "resid_post") for layer in model.layers]
    return [interventions.patch(model, pairs, *at, **QUICK | options).value for at in places]


def attributions(model):
    return interventions.attribution_map(model, PAIRS, "z", **QUICK)["effect"]


def without_gradients(context):
    def call(net, *task):
        with context():
            return net(*task)

    return call


SAME_NETWORK = {
    "stream second": Net(lambda b, places, h: h + b.added(h), lambda b, h, _: b(h * 0 + 1, h)),
    "stream by keyword": Net(
        lambda b, mask, h: h + b.added(h), lambda b, h, _: b(torch.ones(3), h=h)
    ),
    "returned second": Net(lambda b, h: (h.tanh(), h + b.added(h)), lambda b, h, _: b(h)[1]),
    "in a dictionary": Net(
        lambda b, h: {"size": h.norm(dim=2), "h": h + b.added(h)}, lambda b, h, _: b(h)["h"]
    ),
    "another handed on": Net(
        lambda b, p, h: (p, h + b.added(h)), lambda b, h, _: b(h * 0 + 1, h)[1]
    ),
    "forward called": Net(step=lambda b, h, _: b.forward(h)),
    "checkpointed": Net(step=lambda b, h, _: checkpoint(b, h, use_reentrant=False)),
    "checkpointed inside": Net(lambda b, h: h + checkpoint(b.added, h, use_reentrant=False)),
    "no_grad": Net(step=torch.no_grad()(lambda b, h, _: b(h))),
    "switches its mode": Net(step=lambda b, h, _: b.train()(h)),
}


@pytest.fixture(scope="module")
def plain():
    return workbench.attach(Net())


@pytest.mark.parametrize("habit", SAME_NETWORK)
def test_a_habit_changes_no_result_and_the_module_is_left_as_it_was(habit, plain):
    network = SAME_NETWORK[habit].eval()
    network.head.train()
    network.embed.requires_grad_(False)

    def state():
        parts = [
            (part.training, set(vars(part)), len(part._forward_pre_hooks))
            for part in network.modules()
        ]
        return parts, [(weight.requires_grad, weight.grad) for weight in network.parameters()]

    before, random_state = state(), torch.get_rng_state()
    model = workbench.attach(network)
    assert torch.get_rng_state().equal(random_state)
    assert whole_patches(model) == pytest.approx([1] * 6, abs=1e-4)
    np.testing.assert_allclose(attributions(model), attributions(plain), rtol=1e-5, atol=1e-5)
    ours, theirs = (m.run_with_cache(X, Y, AHEAD, incl_bwd=True)[1] for m in (model, plain))
    torch.testing.assert_close(
        ours["blocks.0.attn.hook_z_grad"], theirs["blocks.0.attn.hook_z_grad"]
    )
    assert state() == before


def test_a_bfloat16_module_passes_the_checks():
    model = workbench.attach(Net().bfloat16())
    assert (model.scales_y, model.is_forecaster) == (False, False)
    assert whole_patches(model) == pytest.approx([1] * 6, abs=1e-4)


class TwoTensors(Net):
    def forward(self, x, y, x_query):
        branch = self.embed(
            torch.stack([torch.cat([x, x_query], 1), F.pad(y, (0, x_query.shape[1]))], -1)
        )
        stream = torch.zeros_like(branch)
        for block in self.blocks:
            branch, stream = block(branch, stream)
        return self.head((branch + stream)[:, y.shape[1] :])


def queries_first(net, x, y, x_query):
    h = net.embed(torch.stack([torch.cat([x_query, x], 1), torch.cat([0 * x_query, y], 1)], -1))
    for block in net.blocks:
        h = block(h)
    return net.head(h[:, : x_query.shape[1]])


@pytest.mark.parametrize(
    ("network", "call", "cause"),
    [
        (
            Net(lambda b, h: h + b.added(h, dropout_p=0.3)),
            None,
            r"passes differ.*blocks\.0\.mlp.*dropout",
        ),
        (Net(), lambda net, x, y, at: net(x, y + torch.randn_like(y), at), "passes differ.*embed"),
        (TwoTensors(lambda b, new, h: (b.added(h + new), h + new)), None, "more than one tensor"),
        (Net(lambda b, h: b.added(h), lambda b, h, _: h + b(h)), None, "only what it adds"),
        (
            Net(lambda b, h, e: h + b.added(h + e), lambda b, h, e: b(h, e)),
            None,
            "another way.*bypass=True",
        ),
        (Net(step=lambda b, h, _: h + b.added(h)), None, "never called"),
        (Net(), lambda net, x, y, at: net(x, y - y.mean(), at), "other tasks in its batch"),
        (Net(), queries_first, "queries before the context"),
        (Net(), lambda net, x, y, at: net(x, (-y).log(), at), "NaN.*example="),
    ],
)
def test_what_cannot_be_mended_is_refused_with_its_cause(network, call, cause):
    with pytest.raises(InputError, match=cause):
        workbench.attach(network, call=call)


def test_a_module_that_learns_as_it_runs_is_refused_and_put_back():
    network = Net()
    network.register_buffer("level", torch.zeros(1))
    with pytest.raises(InputError, match="buffer level"):
        workbench.attach(network, call=lambda net, x, y, at: net(x, y, at) + net.level.add_(1))
    assert network.level == 0


def test_a_second_way_for_y_is_fine_if_declared_or_if_it_is_cross_attention():
    injected = Net(lambda b, h, e: h + b.added(h + e), lambda b, h, e: b(h, e))
    assert whole_patches(workbench.attach(injected, bypass=True))[-1] == pytest.approx(1)

    def crossing(net, x, y, x_query):
        context = net.embed(torch.stack([x, y], -1))
        h = net.embed(torch.stack([x_query, 0 * x_query], -1))
        for block in net.blocks:
            h = block(context, h)
        return net.head(h)

    model = workbench.attach(Net(lambda b, c, h: h + b.added(h, c)), call=crossing)
    effects = whole_patches(model)
    assert (effects[0], effects[-1]) == pytest.approx((0, 1), abs=1e-5)


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize(
    ("network", "call", "cause"),
    [
        (
            Net(step=lambda b, h, _: checkpoint(b, h, use_reentrant=True)),
            None,
            "gradient checkpointing",
        ),
        (Net(), without_gradients(torch.inference_mode), "inference_mode"),
        (Net(), lambda net, *task: net(*task).detach(), "detach"),
        (Net(lambda b, h: h + b.added(h).detach()), None, "detach"),
    ],
)
def test_gradients_that_would_be_wrong_are_refused_and_patching_still_works(network, call, cause):
    model = workbench.attach(network, call=call)
    assert whole_patches(model) == pytest.approx([1] * 6, abs=1e-4)
    assert model.run_with_cache(X, Y, X)[1]["h"].any()
    with pytest.raises(InputError, match=cause):
        attributions(model)
    with pytest.raises(InputError, match=cause):
        model.run_with_cache(X, Y, X, incl_bwd=True)


def test_a_module_built_inside_inference_mode_can_be_patched():
    with torch.inference_mode():
        model = workbench.attach(Net())
    assert whole_patches(model) == pytest.approx([1] * 6, abs=1e-4)
    with pytest.raises(InputError, match="built inside"):
        attributions(model)


def test_a_compiled_module_is_hooked_like_its_original(plain):
    model = workbench.attach(torch.compile(Net(), backend="eager"))
    np.testing.assert_allclose(attributions(model), attributions(plain), rtol=1e-5, atol=1e-5)


def scaled_by(units):
    def call(net, x, y, x_query):
        level, scale = units(y)
        return level + scale * net(x, (y - level) / scale, x_query)

    return call


def standardised(y):
    return y.mean(1, keepdim=True), y.std(1, keepdim=True)


SCALINGS = {
    "mean and deviation": scaled_by(standardised),
    "range": scaled_by(lambda y: (y.amin(1, True), y.amax(1, True) - y.amin(1, True))),
    "mean size": scaled_by(lambda y: (0, y.abs().mean(1, True))),
    "latest values": scaled_by(lambda y: standardised(y[:, -5:])),
    "logarithm": lambda net, x, y, at: scaled_by(standardised)(net, x, y.log(), at).exp(),
}


@pytest.mark.parametrize("scaling", SCALINGS)
def test_a_whole_stream_scores_one_when_y_is_scaled_outside_the_layers(scaling):
    network, call = Net(), SCALINGS[scaling]
    model = workbench.attach(network, call=call)
    levels = np.array([[50.0], [300.0], [20.0], [4000.0]])
    base, donor = levels * (1 + 0.1 * PAIRS.base), levels[::-1] * (1 + 0.2 * PAIRS.donor)
    assert whole_patches(model, interventions.Pairs(PAIRS.x, base, donor)) == pytest.approx(
        [1] * 6, abs=1e-3
    )
    task = [torch.tensor(part).float() for part in (PAIRS.x, base, PAIRS.x)]
    assert model(*task).equal(call(network, *task))


def test_detached_statistics_of_y_spoil_only_the_gradients_of_y():
    call = scaled_by(lambda y: standardised(y.detach()))
    model = workbench.attach(Net(), call=call)
    assert attributions(model).any()
    with pytest.raises(InputError, match=r"gradients of y.*detach"):
        interventions.effective_weights(model, X, Y, AHEAD)


def test_a_head_that_does_not_give_the_output_serves_no_lens():
    right = workbench.attach(Net(), head=lambda net, h: net.head(h))
    assert len(interventions.layer_lens(right, 2)) == 3
    wrong = workbench.attach(Net(), head=lambda net, h: net.head(2 * h))
    with pytest.raises(InputError, match="does not return the model's output"):
        interventions.layer_lens(wrong, 2)


def next_eight(net, x, y, x_query):
    """As most forecasters are written: from y alone."""
    places = torch.arange(-y.shape[1], 8.0).expand(len(y), -1) / 10
    return net(places[:, :-8], y, places[:, -8:])


@pytest.mark.parametrize(
    "how",
    [
        {"call": next_eight},
        {"call": lambda net, x, y, at: next_eight(net, x, y, at)[:, : at.shape[1]]},
        {"call": next_eight, "horizon": 8},
        {"horizon": 8},
    ],
)
def test_a_forecaster_is_asked_only_about_its_next_steps(how):
    network = Net()
    model = workbench.attach(network, **how)
    np.testing.assert_allclose(model.forecast_points(X), AHEAD)
    task = [torch.tensor(part).float()[None] for part in (X, Y, AHEAD)]
    own = how.get("call", Net.forward)(network, *task)[0].detach()
    np.testing.assert_allclose(model.predict(X, Y, AHEAD[[7, 2]]).mean, own[[7, 2]], atol=1e-6)
    for queries in (X, X[:8], [AHEAD[-1] + 1]):
        with pytest.raises(InputError, match="no prediction"):
            model.predict(X, Y, queries)
    inside = interventions.make_pairs(n_pairs=4, n_context=12, vary="frequency", queries="inside")
    with pytest.raises(InputError, match="only forecasts"):
        interventions.patch(model, inside)
    assert whole_patches(model) == pytest.approx([1] * 6, abs=1e-4)
    tasks = workbench.TaskSet(prior="frequency", n_tasks=3, n_context=12)
    assert workbench.collect(model, tasks, "h")["h"].shape == (3, 8)
