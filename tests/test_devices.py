"""Every everyday call on a stand-in for Apple's GPU, which has no float64."""

import numpy as np
import pytest
import torch
from conftest import Transformer
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

import workbench
from workbench import interventions
from workbench.benchmarks.threads import everyday_calls

MPS = torch.device("mps")
X = np.linspace(-1, 1, 48)
Y = np.sin(9 * X)


def is_there(value):
    return isinstance(value, Tensor) and getattr(value, "on_fake_mps", False)


def names_mps(value):
    return isinstance(value, str | torch.device) and str(value) == "mps"


class FakeMps(TorchFunctionMode):
    """Computes on the CPU, but marks the tensors that would be on the device, and checks them."""

    n_results = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = func.__name__
        if name in ("__get__", "__set__"):
            name = func.__self__.__name__
        if name == "device" and args and is_there(args[0]):
            return MPS
        if name == "is_cpu":
            return not is_there(args[0])
        if name in ("device", "_parse_to"):
            return func(*args, **(kwargs or {}))
        given = tree_leaves((args, kwargs))
        assert not (name in ("numpy", "__array__") and is_there(args[0])), "NumPy needs .cpu()"
        if name == "cpu" or any(
            isinstance(v, str | torch.device) and str(v) == "cpu" for v in given
        ):
            goes_there = False
        elif name == "to" and isinstance(given[1], Tensor):
            goes_there = is_there(given[1])
        else:
            goes_there = any(is_there(value) or names_mps(value) for value in given)
        args, kwargs = tree_map(lambda v: "cpu" if names_mps(v) else v, (args, kwargs or {}))
        result = func(*args, **kwargs)
        if (
            name in ("to", "cpu", "as_tensor")
            and result is args[0]
            and goes_there != is_there(result)
        ):
            result = result.clone()
        if func.__name__ == "__set__" and name == "data":  # as Module.to moves a parameter
            args[0].on_fake_mps = is_there(args[1])
        for tensor in tree_leaves(result):
            if goes_there and isinstance(tensor, Tensor):
                assert tensor.dtype not in (torch.float64, torch.complex128), f"float64 from {name}"
                tensor.on_fake_mps = True
                self.n_results += 1
        return result


@pytest.fixture
def mps(monkeypatch):
    monkeypatch.setenv("WORKBENCH_DEVICE", "mps")
    with FakeMps() as mode:
        yield mode


def test_the_stand_in_catches_the_fault(mps):
    there = torch.ones(3, device="mps") * 2
    assert there.cpu().double().numpy().sum() == 6
    with pytest.raises(AssertionError, match="float64"):
        there.double().cpu()
    with pytest.raises(AssertionError, match="float64"):
        torch.tensor(X, device=there.device)


def test_no_everyday_call_makes_float64_on_the_device(mps):
    for name, call in everyday_calls(is_tiny=True).items():
        before = mps.n_results
        call()
        assert mps.n_results > before or name == "a kernel's predict", name


@pytest.mark.parametrize("name", ["density", "filterbank-paper-multi", "filterbank-spectral-multi"])
def test_nor_does_another_decoder(mps, name):
    decoder = workbench.load_decoder(name)
    assert decoder.device == MPS
    found, expected = decoder.decode(X, Y), workbench.decode(X, Y, decoder=name, device="cpu")
    np.testing.assert_allclose(found(X), expected(X), atol=1e-4)


def test_nor_does_the_series_decoder(mps):
    found, expected = (workbench.load_decoder("series", d).spectrum(X, Y) for d in (None, "cpu"))
    np.testing.assert_allclose(found.density, expected.density, rtol=1e-3)


@pytest.mark.slow
def test_nor_do_the_analyses_that_read_weights_and_streams(mps):
    model, pairs = workbench.load("dva-spectral"), interventions.make_pairs("frequency", 4, 16)
    results = [
        interventions.read_stream(model, X, Y),
        interventions.effective_weights(model, X, Y, X[:2]),
        interventions.direct_attribution(model, pairs),
        interventions.frequency_responses("dva", 24),
    ]
    attached = workbench.attach(Transformer().to("mps"))
    results.append(interventions.patch(attached, pairs, "h", 0))
    assert model.device == attached.device == MPS
    assert all(len(result.table()) for result in results)
