"""The cost of hooks, batched decoding, use of the CPU, and starting up."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from workbench.benchmarks import Measurement, Settings, measured
from workbench.benchmarks.decoders import gpytorch_seconds
from workbench.benchmarks.plain import PlainTwin
from workbench.benchmarks.plain_chronos import CHRONOS_2
from workbench.benchmarks.resources import timed
from workbench.benchmarks.threads import default_threads, worker
from workbench.core.specs import read_toml
from workbench.core.threads import one_thread
from workbench.core.words import counted
from workbench.decoders.decoding import decode, decode_many
from workbench.models.activations.collection import collect
from workbench.models.activations.store import Store
from workbench.models.checkpoints import build, config_path, load, resolve_device
from workbench.models.loop import fit
from workbench.models.pfn.model import HookedPFN
from workbench.models.training import ModelRecipe, loss_on
from workbench.paper.evaluation.comparison import SPECTRAL
from workbench.paper.evaluation.suites import forecast_test
from workbench.tasks import TaskSet

_Work = Callable[[], Any]
_SMALL_PROBE = "probe --n-tasks 30 --n-context 32"


def _median_seconds(works: list[_Work], repeats: int) -> list[float]:
    """In turns, so that a drift in the machine's speed touches all alike, after a warm-up."""

    def finished(work: _Work) -> None:
        work()
        if resolve_device(None).type != "cpu":
            torch.accelerator.synchronize()

    rounds = [[timed(finished, work)[1] for work in works] for _ in range(repeats + 1)]
    return np.median(rounds[1:], axis=0).tolist()


@torch.no_grad()
def hooks(settings: Settings) -> Iterator[Measurement]:
    tasks = TaskSet(prior="spectral-mixture", n_context=100, n_query=100, spacing="random")
    for name in ("dva", "vanilla"):
        model = load(name)
        twin = PlainTwin(model)
        for size in (1, 16):
            batch = tasks.batch(0, size)
            label = f"{name}, {counted(size, 'task')}"
            arrays = batch.x, batch.y, batch.x_query
            inputs = [torch.tensor(v, dtype=torch.float32, device=model.device) for v in arrays]
            works: list[_Work] = [partial(f, *inputs) for f in (twin, model, model.run_with_cache)]
            with one_thread():  # for the plain network too, so that only the hooks differ
                plain, unhooked, cached = _median_seconds(works, settings.size(40, 1))
            gap = (model(*inputs) - model.run_with_cache(*inputs)[0]).abs().max().item()
            yield measured(f"{label}: plain PyTorch", 1000 * plain, "ms")
            yield measured(f"{label}: no hook, over plain", unhooked / plain, "×", at_most=1.1)
            yield measured(f"{label}: caching every hook, over plain", cached / plain, "×")
            yield measured(f"{label}: largest change of output with hooks", gap, at_most=1e-3)


def batched_decoding(settings: Settings) -> Iterator[Measurement]:
    """Series of 100 points and 4 peaks, from arrays to kernel objects."""
    count, tasks = settings.size(1024, 4), forecast_test()[2].tasks
    one_grid = tasks.replace(tasks_per_grid=count, draw="features").batch(0, count)
    own_grids = tasks.batch(0, settings.size(256, 2))
    slow = min(gpytorch_seconds(settings).values())
    yield measured("GPyTorch fit", 1 / slow, "series/s")
    for decoder in (SPECTRAL, "density", "density-fast"):
        for label, batch in (("one grid", one_grid), ("a grid each", own_grids)):
            work = partial(decode_many, batch.x, batch.y, decoder=decoder)
            rate = len(batch.y) / _median_seconds([work], settings.size(3, 1))[0]
            least = 1000 if batch is one_grid and decoder == SPECTRAL else None
            yield measured(f"{decoder}, {label}", rate, "series/s")
            yield measured(f"{decoder}, {label}: over GPyTorch", rate * slow, "×", at_least=least)


def long_series(settings: Settings) -> Iterator[Measurement]:
    """How the time of one series grows with its points, none of which is left out."""
    sizes = (100, 1000, 10_000, 100_000)[: settings.size(4, 2)]
    model, tasks = load("dva-spectral"), TaskSet(prior="spectral-mixture", spacing="random")
    batches = [tasks.replace(n_context=size, n_query=100).batch(0, 1) for size in sizes]
    jobs: dict[str, list[_Work]] = {
        SPECTRAL: [partial(decode, b.x[0], b.y[0], decoder=SPECTRAL) for b in batches],
        "dva-spectral": [partial(model.predict, b.x, b.y, b.x_query) for b in batches],
    }
    for name, works in jobs.items():
        seconds = _median_seconds(works, settings.size(9, 1))
        for size, taken in zip(sizes, seconds, strict=True):
            yield measured(f"{name}, {size:,} points", 1000 * taken, "ms")
        growth = np.divide(seconds[1:], seconds[:-1]).max()
        yield measured(f"{name}: most growth for ten times the points", growth, "×", at_most=12)


def _train(name: str, steps: int) -> None:
    recipe = ModelRecipe.parse(read_toml(config_path(name, "configs", "config")))
    model = build(recipe.model).to(resolve_device(None))
    with TemporaryDirectory() as folder:
        loss_at = partial(loss_on, model, recipe.tasks)
        fit(model, loss_at, recipe.schedule.replace(steps=steps), Path(folder), name)


def _collect(model: HookedPFN, n_tasks: int) -> None:
    with TemporaryDirectory() as folder:
        collect(model, TaskSet(prior="frequency", n_tasks=n_tasks), store=Store(Path(folder)))


class _FlopCounter(TorchDispatchMode):
    """Torch's own counter hooks every module, and a hooked model takes no shortcuts."""

    total = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = func(*args, **(kwargs or {}))
        if count := flop_registry.get(func.overloadpacket):
            self.total += count(*args, **(kwargs or {}), out_val=out)
        return out


def _matrix_shares(settings: Settings) -> Iterator[Measurement]:
    square = torch.rand(1024, 1024, device=resolve_device(None))
    peak = 2 * len(square) ** 3 / _median_seconds([lambda: square @ square], 15)[0]
    yield measured("a 1024 × 1024 matrix product", peak / 1e9, "GFLOP/s")
    for name in ("dva", "dva-paper"):
        jobs = {
            "training": partial(_train, name, settings.size(20, 1)),
            "collection": partial(_collect, load(name), settings.size(400, 2)),
        }
        for job, work in jobs.items():
            # The counter does not see inside the fused kernel.
            with sdpa_kernel(SDPBackend.MATH), _FlopCounter() as counter:
                work()
            share = 100 * counter.total / _median_seconds([work], 1)[0] / peak
            yield measured(f"{name}, {job}: share of that rate", share, "%", at_least=50)


def _listed_shares(is_quick: bool) -> list[Measurement]:
    return list(_matrix_shares(Settings(is_quick)))


def matrix_share(settings: Settings) -> Iterator[Measurement]:
    """Of one core: operations in matrix products over the whole time, tasks and files included."""
    with worker(1) as pool:
        yield from pool.submit(_listed_shares, settings.quick).result()


def _python(*words: str, **variables: str) -> None:
    environment = os.environ | variables
    subprocess.run([sys.executable, *words], check=True, capture_output=True, env=environment)


def start_up(settings: Settings) -> Iterator[Measurement]:
    commands = {
        "importing torch": ["-c", "import torch"],
        "workbench discover co2": ["-m", "workbench", "discover", "co2"],
        "workbench probe, on 30 short tasks": ["-m", "workbench", *_SMALL_PROBE.split()],
        "workbench --help": ["-m", "workbench", "--help"],
    }
    works: list[_Work] = [partial(_python, *words) for words in commands.values()]
    seconds = _median_seconds(works, settings.size(5, 1))
    for name, value in zip(commands, seconds, strict=True):
        yield measured(name, value, "s")


def inspecting(settings: Settings) -> Iterator[Measurement]:
    """The whole command, with an empty activation store."""
    shipped = ("dva", "dva-spectral", "dva-series", "dva-table")
    limits = dict.fromkeys(shipped, 60) | {CHRONOS_2: 900}
    for name in list(limits)[: settings.size(len(limits), 1)]:
        with TemporaryDirectory() as folder:
            words = ["-m", "workbench", "inspect", name, "--out", f"{folder}/report.html"]
            _, seconds = timed(_python, *words, WORKBENCH_CACHE=f"{folder}/cache")
            yield measured(name, seconds, "s", at_most=limits[name])


PARTS = {
    "hooks": hooks,
    "batched-decoding": batched_decoding,
    "long-series": long_series,
    "matrix-share": matrix_share,
    "start-up": start_up,
    "inspect": inspecting,
    "threads": default_threads,
}
