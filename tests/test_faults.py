"""Kills, full disks, damaged files and nonsense in configs."""

import contextlib
import errno
import json
import multiprocessing
import os
import resource
import signal
import sys
import time

import numpy as np
import pytest
import torch
from conftest import tiny_model
from hypothesis import given
from hypothesis import strategies as st

import workbench
from workbench import InputError, TaskSet
from workbench.core.files import sole_use
from workbench.core.specs import read_toml
from workbench.kernels.families import RBF
from workbench.models.activations.store import Store
from workbench.models.checkpoints import config_path, fingerprint, save_model
from workbench.models.pfn.config import ModelConfig
from workbench.models.pfn.model import HookedPFN
from workbench.models.training import ModelRecipe, train_model
from workbench.paper.attention.comparison import Comparison
from workbench.sweeps.analyses import ANALYSES
from workbench.sweeps.spec import SweepSpec
from workbench.tasks import prior_names

TASKS = TaskSet(prior="frequency", n_tasks=400, n_context=16, batch_size=5)
RECIPE = {
    "name": "tiny",
    "model": {"d_model": 16, "n_layers": 2, "n_heads": 2, "d_mlp": 16},
    "tasks": {"prior": "spectral-mixture", "n_context": 16, "n_query": 8, "batch_size": 2},
    "schedule": {"steps": 30, "save_every": 1},
}


def training(folder):
    return fingerprint(train_model(ModelRecipe.parse(RECIPE), folder))


def collection(folder):
    return workbench.collect(tiny_model(), TASKS, "h", "none", Store(folder))["h"].tobytes()


def sweeping(folder):
    os.environ["WORKBENCH_CACHE"] = str(folder / "cache")
    spec = {"models": ["dva@30"], "layers": "all", "n_tasks": 20, "n_context": 12, "controls": []}
    return workbench.sweep(spec | {"seeds": [0, 1]}, folder).to_csv()


def on_a_full_disk(job, folder, max_bytes):
    """No file may grow past `max_bytes`; the write then fails as it would on a full disk."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))
    try:
        job(folder)
    except OSError as error:
        os._exit(2 if error.errno == errno.EFBIG else 1)


def announced(job, folder, started):
    started.set()
    job(folder)


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")
    # Optimisers import torch._dynamo on first use, which would outlast the work itself.
    context.set_forkserver_preload(["workbench.sweeps.grid", "torch._dynamo", "pytest"])
    return context


@pytest.fixture(autouse=True)
def restored_cache(monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", os.environ["WORKBENCH_CACHE"])


@pytest.mark.parametrize("job", [training, collection, sweeping])
@pytest.mark.slow
def test_kills_and_a_full_disk_change_no_answer(job, processes, tmp_path, rng):
    job(tmp_path / "warm")
    start = time.monotonic()
    expected = job(tmp_path / "whole")
    seconds, folder, codes = time.monotonic() - start, tmp_path / "broken", []
    for share in [0.05, *rng.uniform(0.1, 0.5, 2)]:
        started = processes.Event()
        process = processes.Process(target=announced, args=(job, folder, started))
        process.start()
        assert started.wait(120)
        time.sleep(share * seconds)
        process.kill()
        process.join()
        codes.append(process.exitcode)
    assert -signal.SIGKILL in codes
    assert job(folder) == expected
    process = processes.Process(target=on_a_full_disk, args=(job, tmp_path / "full", 3000))
    process.start()
    process.join()
    assert process.exitcode == 2 or (
        job is sweeping and workbench.read_sweep(tmp_path / "full")["error"].notna().any()
    )
    assert job(tmp_path / "full") == expected


def test_a_full_disk_leaves_the_earlier_file_whole(processes, tmp_path):
    expected = training(tmp_path)
    process = processes.Process(target=on_a_full_disk, args=(training, tmp_path, 100))
    process.start()
    process.join()
    assert (process.exitcode, fingerprint(workbench.load(tmp_path))) == (2, expected)


def test_two_processes_share_one_store(processes, tmp_path):
    pair = [processes.Process(target=collection, args=(tmp_path / "both",)) for _ in range(2)]
    for action in ("start", "join"):
        for process in pair:
            getattr(process, action)()
    assert [process.exitcode for process in pair] == [0, 0]
    assert len(Store(tmp_path / "both").entries()) == 1
    assert collection(tmp_path / "both") == collection(tmp_path / "alone")


def test_training_keeps_out_of_a_busy_folder_and_off_a_finished_checkpoint(cli, tmp_path):
    with sole_use(tmp_path, "training"):
        assert "Another training" in cli("train", "dva", "--out", tmp_path)[2]
    save_model(tiny_model(), tmp_path)
    assert "holds a checkpoint" in cli("train", "dva", "--out", tmp_path)[2]
    assert fingerprint(workbench.load(tmp_path)) == fingerprint(tiny_model())


def flip_a_bit(content):
    return content[:-40] + bytes([content[-40] ^ 1]) + content[-39:]


def replacing(old, new):
    return lambda content: content.replace(old, new)


NEWER = replacing(b'"version": 1', b'"version": 2')


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("model/weights.safetensors", lambda content: content[:-9], "damaged"),
        ("model/weights.safetensors", flip_a_bit, "damaged"),
        ("model/config.json", lambda content: content[:40], "not JSON"),
        ("model/config.json", NEWER, "upgrade"),
        ("model/config.json", replacing(b'"n_heads": 2', b'"n_heads": 4'), "edited"),
        ("kernel.json", lambda content: content[:-9], "not JSON"),
        ("kernel.json", replacing(b'"version": 3', b'"version": 4'), "upgrade"),
        ("kernel.json", replacing(b'"refined": false', b'"refined": true'), "edited"),
        ("activations/*/blocks*.npy", lambda content: content[:-9], "damaged"),
        ("activations/*/blocks*.npy", flip_a_bit, "edited"),
        ("activations/*/manifest.json", NEWER, "upgrade"),
        ("activations/*/manifest.json", replacing(b'"rows": 20', b'"rows": 21'), "edited"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, rng, file, damage, message):
    def read_all():
        workbench.load(tmp_path / "model")
        workbench.load_kernel(tmp_path / "kernel.json")
        workbench.collect(tiny_model(), TASKS.replace(n_tasks=20), store=Store(tmp_path))

    save_model(tiny_model(), tmp_path / "model")
    workbench.decode(np.arange(12), rng.random(12)).save(tmp_path / "kernel.json")
    read_all()
    (path,) = tmp_path.glob(file)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message) as fault:
        read_all()
    assert path.name in str(fault.value)


def test_a_reformatted_or_deliberately_edited_kernel_loads(tmp_path, rng):
    path = tmp_path / "kernel.json"
    workbench.decode(np.arange(12), rng.random(12)).save(path)
    body = json.loads(path.read_text())
    path.write_text(json.dumps(body, sort_keys=True), "utf-16")
    assert workbench.load_kernel(path).noise_std == body["noise_std"]
    del body["checksum"]
    path.write_text(json.dumps(body | {"noise_std": 3}))
    assert workbench.load_kernel(path).noise_std == 3


WORDS = st.sampled_from([*prior_names(), "all", "h", "strict", "relevance", "linear", "cnn", ""])
KEYS = st.sampled_from(["band", "peaks", "noise", "scale", "families", "steps", "study", "x"])
VALUES = st.recursive(
    st.booleans() | st.integers(-2, 9) | st.floats(-3, 3) | st.just(float("nan")) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=5,
)


def changes(kind):
    return st.dictionaries(st.sampled_from(list(kind.model_fields)), VALUES, max_size=2)


SETTINGS = sorted({field for kind in ANALYSES.values() for field in kind.model_fields})
SWEEP_KEYS = st.sampled_from([*SweepSpec.model_fields, *SETTINGS, *(f"{s}s" for s in SETTINGS)])


@given(sweep=st.dictionaries(SWEEP_KEYS, VALUES, max_size=2), comparison=changes(Comparison))
def test_any_spec_parses_to_itself_or_gets_a_clear_error(sweep, comparison):
    shipped = read_toml(config_path("attention", "experiments", "experiment"))
    for kind, values in ((SweepSpec, sweep), (Comparison, shipped | comparison)):
        with contextlib.suppress(InputError):
            spec = kind.parse(values)
            assert kind.parse(spec.model_dump()).model_dump_json() == spec.model_dump_json()


@given(
    model=changes(ModelConfig),
    tasks=changes(TaskSet),
    options=st.dictionaries(KEYS, VALUES, max_size=1),
    prior=WORDS,
)
def test_any_recipe_that_parses_gives_a_loss_or_a_clear_error(model, tasks, options, prior):
    for changed in (
        {"model": RECIPE["model"] | model},
        {"tasks": RECIPE["tasks"] | tasks},
        {"tasks": RECIPE["tasks"] | {"options": options}},
        {
            "tasks": RECIPE["tasks"] | {"prior": prior, "n_inputs": 2},
            "model": {"attention": "strict", "n_inputs": 2},
        },
    ):
        with contextlib.suppress(InputError):
            recipe = ModelRecipe.parse(RECIPE | changed)
            batch = recipe.tasks.batch(0)
            assert HookedPFN(recipe.model)(batch.x, batch.y, batch.x_query).isfinite().all()


@given(content=st.binary(max_size=60) | st.text("a=[]{}\"'.,1e-\n ", max_size=40).map(str.encode))
def test_any_bytes_are_a_spec_or_a_clear_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "fuzzed.toml"
    path.write_bytes(content)
    with contextlib.suppress(InputError):
        assert SweepSpec.parse(read_toml(path)).model_names


@pytest.mark.parametrize(
    "command",
    [
        "serve",
        "discover co2",
        "probe",
        "sweep layers --out x",
        "experiment power-flow --out x",
        "train dva",
        "figures",
        "bench models",
    ],
)
def test_every_command_takes_a_device_and_names_a_missing_one(cli, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, _, error = cli(*command.split(), "--device", "cuda:99")
    assert (status, "'cuda:99' is not available" in error) == (2, True)


@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [
        ("pandapower", "experiment power-flow --out x", "pandapower"),
        ("gpytorch", "bench speed --part batched-decoding --quick", "gpytorch"),
        ("distributed", "sweep layers --out x --scheduler none", "dask"),
    ],
)
def test_a_missing_extra_names_its_install_command(
    cli, monkeypatch, tmp_path, module, command, extra
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    # An earlier test may have imported this, and with it the package.
    monkeypatch.delitem(sys.modules, "workbench.kernels.gpytorch_export", raising=False)
    status, _, error = cli(*command.split())
    assert (status, f"pip install '.[{extra}]'" in error) == (2, True)


@pytest.mark.parametrize("sizes", ["n_tasks = 20_000_000_000", "n_context = 10_000_000_000"])
def test_a_sweep_too_large_for_any_machine_is_refused_before_it_starts(cli, tmp_path, sizes):
    (tmp_path / "spec.toml").write_text(sizes)
    status, _, error = cli("sweep", tmp_path / "spec.toml", "--out", tmp_path / "out")
    assert (status, "GB" in error, (tmp_path / "out").exists()) == (2, True, False)


def test_tasks_and_gram_matrices_too_large_for_any_machine_are_refused():
    with pytest.raises(InputError, match="GB"):
        TASKS.replace(n_context=10**12).batch()
    with pytest.raises(InputError, match="GB"):
        RBF(1.0)(np.zeros(10**6))


def test_torch_running_out_of_memory_is_one_line(cli, monkeypatch):
    monkeypatch.setattr(Store, "entries", lambda store: torch.empty(10**17))
    assert cli("cache")[::2] == (2, "Error: Out of memory; try smaller sizes.\n")
