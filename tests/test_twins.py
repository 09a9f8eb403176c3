"""A twin computes and keeps nothing trained, or there is none. Adapters' are in test_adapters."""

import numpy as np
import pytest
import torch
from conftest import Transformer, tiny_model
from torch import nn

import workbench
from workbench.models.pfn.block import BLOCKS
from workbench.models.twins import stream_change, twin_or_reason

X = np.linspace(-1, 1, 24)
Y = np.stack([np.sin(9 * X), X * np.cos(20 * X)])


def trained(network):
    for weight in network.parameters():
        weight.data += 0.1 * torch.rand_like(weight)
    return network


def assert_computes(twin):
    assert stream_change(twin, X, Y, X) > 0.1
    first, second = twin.run_with_cache(X, Y, X, names_filter="h")[1]["h"]
    assert (first - second).norm() > 1e-3 * first.norm()


@pytest.mark.parametrize("rule", BLOCKS)
def test_the_twin_of_each_of_our_networks_computes(rule):
    assert_computes(tiny_model(rule).untrained_twin())


class Gated(nn.Module):
    """It starts by writing nothing, through a zero matrix or a zero gate."""

    def __init__(self, starts_at_zero):
        super().__init__()
        self.starts_at_zero = starts_at_zero
        self.matrix, self.gate = nn.Parameter(torch.randn(8, 8)), nn.Parameter(torch.ones(8))

    def reset_parameters(self):
        nn.init.normal_(self.matrix)
        nn.init.ones_(self.gate)
        nn.init.zeros_(getattr(self, self.starts_at_zero))

    def forward(self, h, mask):
        return h + self.gate * (h + h.square().mean(1, keepdim=True)).tanh() @ self.matrix


def gated(starts_at_zero):
    network = Transformer()
    network.blocks = nn.ModuleList(Gated(starts_at_zero) for _ in range(2))
    return workbench.attach(network)


def test_an_attached_twin_computes_and_redraws_what_has_no_reset():
    network = Transformer()
    network.bare = nn.Parameter(torch.randn(5, 3))
    network.waves = nn.Parameter(torch.randn(4, dtype=torch.complex64))
    network.register_buffer("causal", torch.ones(4, 4).tril())
    twin = workbench.attach(trained(network)).untrained_twin()
    pairs = zip(twin.module.parameters(), network.parameters(), strict=True)
    assert not any((new == old).any() or new.isnan().any() for new, old in pairs)
    assert twin.module.causal.equal(network.causal)
    assert_computes(twin)
    assert_computes(gated("matrix").untrained_twin())


def with_temperature():
    network = Transformer()
    network.temperature = nn.Parameter(torch.tensor(1.0))
    return network


def test_a_twin_that_would_keep_a_trained_tensor_or_not_compute_is_left_out_with_the_reason():
    with_codebook, outside = Transformer(), nn.Linear(24, 24)
    with_codebook.register_buffer("codebook", torch.randn(3))
    leaky = {"call": lambda net, x, y, at: net(x, outside(y), at), "example": (X, Y[0], X[:5])}
    own = trained(Transformer())
    for model, cause in (
        (workbench.attach(trained(with_temperature())), "temperature"),
        (workbench.attach(with_codebook), "codebook"),
        (workbench.attach(Transformer(), **leaky), "from outside the module"),
        (workbench.attach(own, untrained=lambda: own), "model's own embed.weight"),
        (gated("gate"), "next to nothing"),
    ):
        twin, reason = twin_or_reason(model)
        assert twin is None
        assert cause in reason


def test_a_function_that_builds_the_network_gives_it_a_twin():
    twin, reason = twin_or_reason(
        workbench.attach(trained(with_temperature()), untrained=with_temperature)
    )
    assert (twin.module.temperature.item(), reason) == (1, "")
    assert_computes(twin)


def test_a_twin_leaves_hooks_on_its_model_and_takes_none():
    model = workbench.attach(Transformer())
    with model.hooks([("h", lambda h, hook: 0 * h)]):
        twin = model.untrained_twin()
        assert model(X, Y, X).mean.unique().numel() == 1
    assert twin(X, Y, X).mean.unique().numel() > 1
