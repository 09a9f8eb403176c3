import os
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run in two processes

import numpy as np
import pytest
import torch
from hypothesis import settings

import workbench
from workbench.cli import main
from workbench.models.pfn.config import ModelConfig
from workbench.models.pfn.model import HookedPFN

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # Compiled code is shared between processes, since compiling takes seconds.
        patch.setenv("NUMBA_CACHE_DIR", str(ROOT / ".pytest_cache" / "numba"))
        patch.setenv("WORKBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def dva():
    return workbench.load("dva")


def tiny_model(attention="stationary", **changes):
    sizes = {"d_model": 16, "n_layers": 2, "n_heads": 2, "d_mlp": 16}
    model = HookedPFN(ModelConfig(attention=attention, **sizes | changes))
    return model.eval().requires_grad_(False)


def stirred(model):
    """Weights that start at zero would hide a dependence."""
    torch.manual_seed(0)
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight)
    return model


@pytest.fixture
def cli(capsys):
    """Run the command in this process: (exit status, stdout, stderr)."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def forward_passes(monkeypatch):
    """The number of tasks in each forward pass of any PFN."""
    calls, forward = [], HookedPFN.forward

    def counting(self, x, y, x_query):
        calls.append(len(y))
        return forward(self, x, y, x_query)

    monkeypatch.setattr(HookedPFN, "forward", counting)
    return calls
