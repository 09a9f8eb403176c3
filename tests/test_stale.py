"""A result is never reused once what it came from has changed, and no user's file is replaced."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli_w
from conftest import tiny_model
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import workbench
from workbench import InputError, Signal, TaskSet
from workbench.kernels.families import RBF
from workbench.models.activations.store import Store
from workbench.models.checkpoints import save_model
from workbench.models.loop import STATE_FILE, check_same_priors
from workbench.paper.attention.results import write_results
from workbench.tasks import registry
from workbench.tasks.registry import is_shipped
from workbench.tasks.signatures import agree, signature

PLUGIN = """
import numpy as np, workbench

@workbench.register_prior("mine")
def mine(rng, x):
    f, other = rng.uniform(1, 2, 2)
    return workbench.Signal({{"f": {label}}}, lambda t: np.sin(f * t))  # {comment}
"""
RECIPE = {
    "name": "tiny",
    "model": {"d_model": 16, "n_layers": 1, "n_heads": 2, "d_mlp": 16},
    "tasks": {"prior": "mine", "n_context": 8, "n_query": 4, "batch_size": 2, "n_tasks": 20},
    "schedule": {"steps": 2},
}
SPEC = {"models": ["model"], "n_tasks": 40, "n_context": 12, "controls": ["raw y"]}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_PRIORS", dict(registry._PRIORS))
    save_model(tiny_model(), Path("model"))
    Path("spec.toml").write_text(tomli_w.dumps(SPEC | {"tasks": ["mine"]}))
    Path("recipe.toml").write_text(tomli_w.dumps(RECIPE))
    write_plugin()


def write_plugin(label="f", comment=""):
    Path("plugin.py").write_text(PLUGIN.format(label=label, comment=comment))


def contents(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"]
    return {path: path.read_bytes() for path in files}


def r2_of_raw_y(folder):
    return pd.read_csv(f"{folder}/results.csv").set_index("source")["r2"]["raw y"]


@pytest.mark.parametrize("command", ["sweep spec.toml", "train recipe.toml"])
def test_an_edited_prior_is_refused_and_a_new_comment_is_not(cli, command):
    words = [*command.split(), "--out", "out", "--plugin", "plugin.py"]
    assert cli(*words)[0] == 0
    before = contents("out")
    write_plugin(comment="tidied")
    assert cli(*words)[::2] == (0, "")
    write_plugin(label="other")
    status, _, error = cli(*words)
    assert (status, "'mine' has changed" in error) == (2, True)
    assert contents("out").keys() == before.keys()
    assert all(path.read_bytes() == old for path, old in before.items() if "state" not in path.name)


def test_a_forced_sweep_gives_what_a_fresh_folder_gives(cli):
    words = ["sweep", "spec.toml", "--plugin", "plugin.py", "--out"]
    cli(*words, "out")
    assert r2_of_raw_y("out") > 0.95
    write_plugin(label="other")
    assert cli(*words, "out", "--force")[0] == cli(*words, "fresh")[0] == 0
    assert r2_of_raw_y("out") == r2_of_raw_y("fresh") < 0.3


def test_a_signature_sees_an_edit_of_a_rare_branch_but_not_rounding():
    def drawn(rare=1.0, rounding=0.0):
        @workbench.register_prior("mine")
        def mine(rng, x):
            f = rare if rng.random() < 0.002 else 2 + rounding
            return Signal(function=lambda t: np.sin(f * t))

        return signature(TaskSet(prior="mine", n_context=8))

    assert agree(drawn(), drawn(rounding=1e-7))
    assert not agree(drawn(), drawn(rare=1.1))
    assert [is_shipped(name) for name in ("frequency", "spectral-mixture", "mine")] == [1, 1, 0]


def test_results_that_kept_no_signature_open_but_are_not_added_to(cli):
    words = ["--out", "out", "--plugin", "plugin.py"]
    cli("train", "recipe.toml", *words)
    cli("sweep", "spec.toml", *words)
    record, state = json.loads(Path("out/sweep.json").read_text()), Path("out", STATE_FILE)
    del record["checksum"], record["priors"]
    Path("out/sweep.json").write_text(json.dumps(record))
    with safe_open(state, "pt") as file:
        metadata = {key: value for key, value in file.metadata().items() if key != "priors"}
    save_file({name: value.clone() for name, value in load_file(state).items()}, state, metadata)
    before = contents("out")
    for command in (["train", "recipe.toml"], ["sweep", "spec.toml"]):
        status, _, error = cli(*command, *words)
        assert (status, "out has no record of what prior" in error) == (2, True)
    assert contents("out") == before
    assert workbench.load("out").n_layers == 1
    assert workbench.read_sweep("out")["r2"].notna().all()


def test_a_finished_run_can_be_checked_without_resuming_it(cli):
    cli("train", "recipe.toml", "--out", "out", "--plugin", "plugin.py")
    tasks = [TaskSet(**RECIPE["tasks"])]
    check_same_priors(Path("out"), tasks)
    workbench.register_prior("mine")(lambda rng, x: Signal({"f": 1}, np.cos))
    with pytest.raises(InputError, match="has changed"):
        check_same_priors(Path("out"), tasks)
    unseeded = np.random.default_rng(0)
    workbench.register_prior("mine")(
        lambda rng, x: Signal({"f": 1}, lambda t: t * unseeded.random())
    )
    with pytest.raises(InputError, match="`rng`"):
        workbench.sweep("spec.toml", "swept")
    with pytest.raises(InputError, match="`rng`"):
        check_same_priors(Path("elsewhere"), tasks)


def test_cells_without_their_record_are_not_reused():
    workbench.sweep(SPEC, "out")
    Path("out/sweep.json").unlink()
    larger = SPEC | {"n_tasks": 60}
    pd.testing.assert_frame_equal(workbench.sweep(larger, "out"), workbench.sweep(larger, "fresh"))


def test_a_model_replaced_during_a_sweep_fails_its_cells():
    def replace_model(what, done, total):
        if done == 1:
            save_model(tiny_model(seed=1), Path("model"))

    table = workbench.sweep(SPEC | {"seeds": [0, 1]}, "out", progress=replace_model)
    assert table.query("seed == 0")["r2"].notna().all()
    assert "other weights" in table.query("seed == 1")["error"].item()


@pytest.mark.parametrize("text", ["", "# nothing yet", 'description = "soon"'])
def test_an_empty_spec_is_refused(cli, text):
    Path("spec.toml").write_text(text)
    status, _, error = cli("sweep", "spec.toml", "--out", "out")
    assert (status, "is empty" in error, Path("out").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("sweep spec.toml", name) for name in ("results.csv", "results.parquet", "sweep.json")),
        *(("figures backbones", name) for name in ("index.html", "backbones.pdf", "plotly.min.js")),
        *(("train recipe.toml", name) for name in ("curve.csv", "MODEL_CARD.md")),
    ],
)
def test_a_file_of_the_users_is_replaced_only_by_force(cli, command, name, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CHROMIUM", "none")
    words, mine = [*command.split(), "--out", "out", "--plugin", "plugin.py"], Path("out", name)
    mine.parent.mkdir()
    mine.write_text("a,b\n1,2\n")
    status, _, error = cli(*words)
    assert (status, name in error, "--force" in error) == (2, True, True)
    assert contents("out") == {mine: b"a,b\n1,2\n"}
    assert cli(*words, "--force")[0] == cli(*words)[0] == 0
    assert b"a,b\n1,2\n" not in contents("out").values()


def test_an_experiment_keeps_off_a_table_that_it_did_not_write():
    origin, table = {"spec": {}, "models": {}}, pd.DataFrame({"mse": [0.5]})
    for _ in range(2):
        write_results(Path("out"), {"scores": table}, origin)
    Path("out/curves.csv").write_text("mine")
    with pytest.raises(InputError, match=r"curves\.csv"):
        write_results(Path("out"), {"curves": table}, origin)
    assert Path("out/curves.csv").read_text() == "mine"


@pytest.fixture
def store():
    store = Store(Path("store"))
    workbench.collect("model", TaskSet(prior="frequency", n_tasks=5, n_context=8), store=store)
    return store


def test_clearing_the_store_deletes_only_its_own_files(store):
    (entry,) = store.entries()
    for name in ("photos", "0123456789abcdef0123"):
        (entry.folder.parent / name).mkdir()
        (entry.folder.parent / name / "manifest.json").write_text('{"name": "mine"}')
        np.save(entry.folder.parent / name / "labels.npy", np.arange(9))
    (entry.folder / "notes.txt").write_text("mine")
    (entry.folder / "manifest.json").write_text("damaged")
    size, before = store.entries()[0].size_bytes, contents("store")
    assert store.clear() == size
    gone = before.keys() - contents("store").keys()
    assert {path.parent for path in gone if path.suffix != ".lock"} == {entry.folder}
    assert [path.name for path in entry.folder.iterdir()] == ["notes.txt"]


def test_a_file_that_cannot_be_deleted_is_not_counted_as_freed(store, monkeypatch):
    (entry,), unlink = store.entries(), Path.unlink

    def refusing(path, **options):
        if path.name == "labels.npy":
            raise PermissionError(path)
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", refusing)
    freed = store.clear()
    assert freed + store.entries()[0].size_bytes == entry.size_bytes > freed


def test_the_store_notices_an_edit_that_shows_in_few_tasks():
    found = []
    for rare in (1.0, 1.5):

        @workbench.register_prior("mine")
        def mine(rng, x, rare=rare):
            f = rare if rng.random() < 0.01 else 2.0
            return Signal({"f": f}, lambda t: np.sin(f * t))

        tasks = TaskSet(prior="mine", n_tasks=400, n_context=8, seed=1)
        assert set(tasks.batch(0, 17).params["f"]) == {2.0}
        found.append(workbench.collect("model", tasks, "h").labels["f"].min())
    assert found == [1.0, 1.5]


def test_an_experiment_keeps_a_users_table_and_refuses_an_edited_prior(cli):
    tasks = RECIPE["tasks"] | {"n_tasks": 4}
    grid = {"study": "s", "rules": ["vanilla"], "n_inputs": [1]}
    shared = {key: RECIPE[key] for key in ("model", "schedule")}
    spec = {"kind": "comparison", "tasks": tasks, "grids": [grid], "n_test_tasks": 4, **shared}
    Path("compare.toml").write_text(tomli_w.dumps(spec))

    def register(lengthscale):
        signal = Signal(kernel=RBF(lengthscale), noise_std=0.1)
        workbench.register_prior("mine")(lambda rng, x, scale: signal)

    words = ["experiment", "compare.toml", "--out", "out"]
    register(0.5)
    Path("out").mkdir()
    Path("out/scores.csv").write_text("mine")
    assert (cli(*words)[0], Path("out/scores.csv").read_text()) == (2, "mine")
    assert cli(*words, "--force")[0] == cli(*words)[0] == 0
    register(0.2)
    assert "has changed" in cli(*words)[2]
