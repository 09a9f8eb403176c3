import os
import threading
from contextlib import contextmanager
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run in two processes

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import settings
from torch import nn

import workbench
from probes.seeding import seeded
from workbench.cli import main
from workbench.models import registry
from workbench.models.activations import identity
from workbench.models.adapters.files import DownloadFailed
from workbench.models.checkpoints import build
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


@contextmanager
def skipped_without_the_hub():
    try:
        yield
    except DownloadFailed as error:
        pytest.skip(str(error))


def tiny_model(attention="stationary", **changes):
    sizes = {"d_model": 16, "n_layers": 2, "n_heads": 2, "d_mlp": 16}
    if attention == "series":
        sizes |= {"output": "skewed", "frequency_grid": ((25, 1 / 3),)}
    model = build(ModelConfig(attention=attention, **sizes | changes))
    return model.eval().requires_grad_(False)


def stirred(model):
    """Weights that start at zero would hide a dependence."""
    torch.manual_seed(0)
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight)
    return model


def planted_series(count=80, has_gaps=False):
    """Slow and fast waves, of three lengths."""
    rng = np.random.default_rng(0)
    kinds, series = np.resize(["slow", "fast"], count), []
    for kind in kinds:
        x = np.linspace(0, 1, rng.choice([24, 30, 44]))
        y = np.sin({"slow": 7, "fast": 30}[kind] * x + rng.uniform(0, 7))
        y[rng.integers(2, 12, has_gaps * rng.integers(3))] = np.nan
        series.append(y + 0.1 * rng.normal(size=len(x)))
    labels = {"kind": kinds, "length": list(map(len, series))}
    return series, labels


def long_table(count):
    series, labels = planted_series(count)
    parts = [
        pd.DataFrame({"id": f"s{number}", "t": range(len(y)), "value": y, "kind": kind})
        for number, (y, kind) in enumerate(zip(series, labels["kind"], strict=True))
    ]
    return pd.concat(parts).assign(odd=lambda table: table["id"].str[-1] > "4")


class Transformer(nn.Module):
    """A PFN as somebody else would write it, from torch's own layers."""

    def __init__(self, batch_first=True):
        super().__init__()
        self.batch_first = batch_first
        with seeded(3):
            self.embed, self.head = nn.Linear(2, 8), nn.Linear(8, 2)
            self.blocks = nn.ModuleList(
                nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first) for _ in range(2)
            )

    def mask(self, n_context, n_query):
        n = n_context + n_query
        return (torch.arange(n) >= n_context).expand(n, n)

    def read(self, h):
        mean, log_std = self.head(h).unbind(-1)
        return torch.distributions.Normal(mean, log_std.exp())

    def forward(self, x, y, x_query):
        values = nn.functional.pad(y, (0, x_query.shape[1]))
        stream = self.embed(torch.stack([torch.cat([x, x_query], 1), values], -1))
        stream = stream if self.batch_first else stream.transpose(0, 1)
        for block in self.blocks:
            stream = block(stream, self.mask(y.shape[1], x_query.shape[1]))
        stream = stream if self.batch_first else stream.transpose(0, 1)
        return self.read(stream[:, y.shape[1] :])


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    """Models registered in a test are forgotten after it."""
    monkeypatch.setattr(registry, "_FACTORIES", dict(registry._FACTORIES))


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
    """The number of tasks in each forward pass of any PFN, but for the store's trial runs."""
    calls, forward = [], HookedPFN.forward
    # An earlier test's dashboard may still be finishing a job.
    left_over = set(threading.enumerate()) - {threading.current_thread()}

    trial_run, in_trial = identity.trial_run, set()

    def uncounted(*arguments):
        in_trial.add(threading.current_thread())
        try:
            return trial_run(*arguments)
        finally:
            in_trial.remove(threading.current_thread())

    def counting(self, x, y, x_query):
        if threading.current_thread() not in left_over | in_trial:
            calls.append(len(y))
        return forward(self, x, y, x_query)

    monkeypatch.setattr(HookedPFN, "forward", counting)
    monkeypatch.setattr(identity, "trial_run", uncounted)
    return calls
