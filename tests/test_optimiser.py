"""Our Muon, against torch's own and against the singular value decomposition."""

import pytest
import torch

from workbench.models.optimiser import Muon

SHAPES = [(16, 24), (24, 16), (16, 24), (20, 20)]


def test_muon_takes_the_steps_of_torchs_own():
    generator = torch.Generator().manual_seed(0)
    start = [torch.randn(shape, generator=generator) for shape in SHAPES]
    ours, theirs = ([weight.clone() for weight in start] for _ in range(2))
    optimisers = [
        Muon(ours, lr=0.1, weight_decay=0.1),
        torch.optim.Muon(theirs, lr=0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(4):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = torch.randn(own.shape, generator=generator)
            other.grad = own.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    for first, own, other in zip(start, ours, theirs, strict=True):
        assert (own - other).norm() < 0.03 * (other - first).norm()  # theirs is in bfloat16


@pytest.mark.parametrize("shape", SHAPES[:2])
def test_a_first_step_applies_the_polynomial_to_each_singular_value(shape):
    weight = torch.zeros(shape, dtype=torch.float64)
    weight.grad = torch.randn(shape, generator=torch.Generator().manual_seed(1)).double()
    left, values, right = torch.linalg.svd(weight.grad, full_matrices=False)
    values = values / values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    Muon([weight], lr=1.0, weight_decay=0.0).step()
    torch.testing.assert_close(weight, -0.2 * 24**0.5 * left * values @ right)
