"""`workbench figures`, at a tiny size."""

import json
import os
import re

import numpy as np
import pandas as pd
import pytest
import renew_tables
from conftest import ROOT, tiny_model

import workbench
from workbench import interventions
from workbench.core.browser import find_chromium
from workbench.core.plotting.data import grid_table
from workbench.models.checkpoints import fingerprint, save_model
from workbench.models.pfn.model import HookedPFN
from workbench.paper import items
from workbench.paper.catalogue import catalogue
from workbench.paper.run import Options
from workbench.paper.tables import Table, number
from workbench.paper.verdicts import at_least, at_most, error_within
from workbench.paper.writing import make_figures

NAMES = [entry.name for entry in catalogue()]


def make(names, out, **options):
    return make_figures(names, out, Options(size="tiny", **options), "a command", static=False)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "<b>mine"
    save_model(tiny_model("strict", y_encoder="mlp"), folder)
    return str(folder)


@pytest.fixture(scope="module")
def out(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("figures")
    assert make(None, folder, model=model).failures == {}
    return folder


def test_the_list_has_all_of_the_papers_figures_and_tables(cli):
    listed = [line.split()[0] for line in cli("figures", "--list")[1].splitlines()]
    assert {f"figure-{n}" for n in range(1, 15)} | {f"table-{n}" for n in "12346"} < set(listed)
    status, _, error = cli("figures", "figure-15")
    assert (status, "figure-14" in error) == (2, True)


@pytest.mark.parametrize("name", NAMES)
def test_each_has_data_provenance_and_a_place_in_the_gallery(out, name):
    data, record = pd.read_csv(out / f"{name}.csv"), json.loads((out / f"{name}.json").read_text())
    assert len(data) > 1
    assert (record["command"], record["seed"], "torch" in record["versions"]) == (
        "a command",
        0,
        True,
    )
    assert record["caption"]
    assert record["model_hashes"] or record["shipped_results"]
    assert f'id="{name}"' in (out / "index.html").read_text("utf-8")
    if record["size_px"]:
        numbers = data.select_dtypes("number")
        assert not np.isinf(numbers).any(axis=None)
        assert numbers.nunique().max() > 1 or name == "figure-2"
        page = (out / f"{name}.html").read_text("utf-8")
        assert ("From shipped results" in page) == bool(record["shipped_results"])
        assert "Quick run" in page or record["shipped_results"] or name == "figure-2"
    else:
        assert "\\toprule" in (out / f"{name}.tex").read_text("utf-8")
        assert "nan" not in re.findall(r"\w+", (out / f"{name}.md").read_text("utf-8"))


def test_the_numbers_are_the_librarys_for_the_chosen_model(out, model):
    tasks = workbench.TaskSet(prior="frequency", n_tasks=30, n_context=24)
    expected = workbench.probe(model, tasks, alpha=1.0).score.r2
    table = pd.read_csv(out / "table-3.csv").set_index(["task", "site", "source"])
    assert table["r2"]["frequency", "h", "model"] == pytest.approx(expected)
    colours = pd.read_csv(out / "figure-1.csv").query("site == 'h'")["true_frequency"]
    np.testing.assert_allclose(colours, tasks.batch(0, 30).params["frequency"])
    hashes = json.loads((out / "table-4.json").read_text())["model_hashes"]
    assert hashes == {model: fingerprint(workbench.load(model))}
    assert "<b>mine" not in (out / "index.html").read_text("utf-8")
    mse = pd.read_csv(out / "table-1.csv").pivot(index="row", columns="method", values="mse")
    assert mse["true kernel"].median() < mse["PFN"].median()


def test_a_figures_csv_is_the_results_table_with_all_its_digits(out, model):
    pairs = interventions.make_pairs("frequency", 4, 16, 1)
    expected = interventions.patching_map(workbench.load(model), pairs, "z")
    written = pd.read_csv(out / "patching.csv")
    pd.testing.assert_frame_equal(written, expected, check_dtype=False, rtol=1e-12)
    tasks = workbench.TaskSet(prior="two-frequencies", n_tasks=30, n_context=24)
    score = workbench.probe(model, tasks, layer=0).score
    rows = pd.read_csv(out / "controls.csv").query("layer == 0 and source == 'model'")
    assert rows["panel"].item() == "By layer"
    np.testing.assert_allclose(
        rows[["r2", "r2_low", "r2_high"]], [[score.r2, score.low, score.high]]
    )


def test_a_grids_table_pairs_each_cell_with_its_coordinates():
    table = grid_table([[1, 2, 3], [4, 5, 6]], "value", row=["b", "a"], column=[9, 7, 7])
    assert table.to_numpy().tolist()[2:4] == [["b", 7, 3], ["a", 9, 4]]


def test_a_seed_fixes_the_data_and_a_second_run_reads_the_store(out, model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        # Counting calls of `forward` would edit the model, which then gets entries of its own.
        patch.setattr(HookedPFN, "run_with_cache", lambda *_, **__: pytest.fail("collected again"))
        make(["figure-1", "table-3"], tmp_path, model=model)
    make(["figure-4", "figure-7"], tmp_path, model=model)
    for name in ("figure-1", "table-3", "figure-4", "figure-7"):
        assert (tmp_path / f"{name}.csv").read_text() == (out / f"{name}.csv").read_text()
    make(["figure-1"], tmp_path, model=model, seed=1)
    assert (tmp_path / "figure-1.csv").read_text() != (out / "figure-1.csv").read_text()
    assert 'id="figure-7"' in (tmp_path / "index.html").read_text("utf-8")


def test_one_failure_does_not_stop_the_rest(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CHROMIUM", str(tmp_path / "none"))
    broken = items.Item("figure-1", "", "", lambda run: 1 / 0)
    monkeypatch.setitem(items.ITEMS, "figure-1", broken)
    status, _, error = cli("figures", "figure-1", "backbones", "--out", tmp_path)
    assert (status, len(error.splitlines())) == (1, 2)
    assert "install Chromium" in error
    assert "ZeroDivisionError" in error
    assert {p.suffix for p in tmp_path.glob("backbones.*")} == {".csv", ".html", ".json"}


def test_recompute_redoes_shipped_results(tmp_path):
    assert make(["any-dimension"], tmp_path, recompute=True).failures == {}
    assert json.loads((tmp_path / "any-dimension.json").read_text())["shipped_results"] == {}
    assert (tmp_path / "recomputed/any-dimension-tiny/reference.csv").exists()


@pytest.mark.skipif(not (find_chromium() or os.environ.get("CI")), reason="no Chromium")
def test_a_pdf_is_vector_and_one_column_wide(cli, tmp_path):
    assert cli("figures", "training-100d", "--width", "single", "--out", tmp_path)[0] == 0
    pdf = (tmp_path / "training-100d.pdf").read_bytes()
    assert float(re.search(rb"/MediaBox \[0 0 ([\d.]+)", pdf)[1]) / 72 == pytest.approx(
        3.33, abs=0.05
    )
    assert b"/Subtype /Image" not in pdf
    assert "CPU minutes" in (tmp_path / "training-100d.svg").read_text("utf-8")
    assert (tmp_path / "training-100d.png").read_bytes().startswith(b"\x89PNG")


def test_names_stay_text_in_tables():
    cells = pd.DataFrame({"a_b": [r"50% & $x^2$ | <i> \y"]}).rename_axis(columns="unseen")
    table = Table(cells, cells)
    assert r"50\% \& \$x\textasciicircum{}2\$ \textbar{}" in table.latex()
    assert r"a\_b" in table.latex()
    assert table.markdown().splitlines()[2] == r"| 50% \& \$x^2\$ \| \<i\> \\y |"
    assert "<i>" not in table.html()
    assert "unseen" not in table.html()
    assert [number(v) for v in (2.5e-4, 0.5, -1234.5)] == ["2.5e−4", "0.50", "−1,234"]


def test_verdicts_can_go_each_way_and_the_docs_have_every_claim(out):
    each = ["reproduced", "partly", "not reproduced"]
    assert [at_least(ours, 0.9) for ours in (0.88, 0.8, 0.5)] == each
    assert [at_most(ours, 0.2) for ours in (0.0, 0.3, 0.5)] == each
    assert [error_within(ours, 1) for ours in (2, 5, 20)] == each
    page = (ROOT / "docs/findings/reproduction.md").read_text("utf-8")
    rows = (out / "reproduction.md").read_text("utf-8").splitlines()
    for row in (row for row in rows if row.startswith("| ")):
        assert (row if row.startswith("| Slides") else row.split(" | ")[0]) in page


def test_shipped_verdicts_have_enough_tasks_and_failures_have_causes():
    claims = pd.read_csv(renew_tables.RESULTS / "paper/reproduction.csv")
    assert claims["n_tasks"].min() >= 30
    is_explained = claims["cause"].fillna("").str.contains("Likeliest cause: .* Tried: ")
    assert is_explained.equals(claims["verdict"] == "not reproduced")
