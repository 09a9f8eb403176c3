"""Results in a notebook: tables, figures, display and progress; and the tutorials."""

import json
import struct

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import pytest
from conftest import ROOT, skipped_without_the_hub, stirred, tiny_model
from public_api import RETURNED

import probes
import workbench
from probes.results import Result
from workbench import interventions
from workbench.core.browser import find_chromium
from workbench.core.plotting.data import figure_data
from workbench.core.plotting.layout import for_print
from workbench.kernels import RBF

X = np.linspace(-1, 1, 32)
Y = np.sin(9 * X) + np.random.default_rng(0).normal(0, 0.1, len(X))
TASKS = workbench.TaskSet(prior="frequency", n_tasks=30, n_context=16)
FEATURES = np.random.default_rng(0).normal(size=(60, 4))
PAIRS = interventions.make_pairs("frequency", 4, 16)
TUTORIALS = sorted((ROOT / "docs/tutorials").glob("*.ipynb"))
SMALL = """
N_TASKS, N_PAIRS, N_STEPS = 30, 4, 20
N_DAYS, HORIZON, N_SERIES, N_ROWS = 100, 7, 3, 60
"""

RESULTS = {
    "probe": lambda m: workbench.probe(m, TASKS),
    "collect": lambda m: workbench.collect(m, TASKS, ["h", "spectrum"]),
    "predict": lambda m: m.predict(X, Y, X[:5]),
    "read_stream": lambda m: interventions.read_stream(m, X, Y),
    "frequency_responses": lambda m: interventions.frequency_responses(m, 16),
    "patch": lambda m: interventions.patch(m, PAIRS),
    "decode": lambda m: workbench.decode(X, Y),
    "discover": lambda m: workbench.discover(X, Y),
    "evaluate": lambda m: probes.evaluate(FEATURES, FEATURES[:, :2]),
    "phase_invariance": lambda m: probes.phase_invariance(FEATURES.reshape(6, 10, 4)),
} | {
    name: lambda m, name=name: workbench.load_results(name)
    for name in ("attention", "power-flow", "any-dimension", "cookbook-time")
}
TABLES_AND_ARRAYS = {
    "patching_map": lambda m: interventions.patching_map(m, PAIRS, controls=False),
    "ablation_map": lambda m: interventions.ablation_map(m, PAIRS, controls=False),
    "subspace_curve": lambda m: interventions.subspace_curve(m, PAIRS, PAIRS, counts=[1]),
    "layer_lens": lambda m: interventions.layer_lens(m, 2),
    "a probe's table": lambda m: workbench.probe(m, TASKS).table(),
    "forecast": lambda m: workbench.discover(X, Y).forecast(3),
    "data_efficiency": lambda m: probes.data_efficiency(FEATURES, FEATURES[:, 0], [8, 16]),
    "evaluate_with_controls": lambda m: probes.evaluate_with_controls(FEATURES, FEATURES[:, 0], {}),
    "embed": lambda m: probes.embed(FEATURES, "pca"),
    "a tensor": lambda m: m.run_with_cache(X, Y, X)[1]["h"][0],
}


@pytest.fixture(scope="module")
def model():
    return stirred(tiny_model("spectral"))


def assert_is_drawn(figure, has_table=True):
    assert go.Figure(figure.to_dict()).data  # which validates it
    assert not has_table or len(figure_data(figure))


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_has_a_table_a_figure_and_a_display(name, model):
    result = RESULTS[name](model)
    assert_is_drawn(result.plot(), has_table=not type(result).__module__.startswith("probes"))
    assert f"<th>{result.table().columns[0]}</th>" in result._repr_html_()


@pytest.mark.parametrize("name", TABLES_AND_ARRAYS)
def test_plot_draws_what_is_no_result_object(name, model):
    assert_is_drawn(workbench.plot(TABLES_AND_ARRAYS[name](model)))


def test_whatever_has_a_table_is_a_result():
    assert all(issubclass(kind, Result) for kind in RETURNED if hasattr(kind, "table"))


@pytest.mark.parametrize(
    "trace",
    [go.Scatter(y=[1, 2]), go.Heatmap(z=[[1, 2]]), go.Table(), go.Sankey(), go.Surface(z=[[1, 2]])],
    ids=lambda trace: trace.type,
)
def test_a_users_own_plotly_figure_is_saved_with_its_title(trace, tmp_path):
    own = go.Figure(trace, {"title": {"text": "Mine"}})
    page = workbench.save_figure(own, tmp_path / "own.html").read_text("utf-8")
    assert '"width":320' in page and '"text":"Mine"' in page


def test_stacked_panels_keep_their_height_in_print():
    stacked = go.Figure(layout={"height": 440, "yaxis": {"domain": [0.6, 1]}})
    assert for_print(stacked, 320, "").layout.height < 440
    stacked.update_layout(yaxis2={"domain": [0, 0.4]})
    assert for_print(stacked, 320, "").layout.height == 440


@pytest.mark.parametrize(
    "call",
    [
        lambda **told: workbench.probe(tiny_model(), TASKS, **told),
        lambda **told: workbench.decode_many(X, [Y, -Y], **told),
        lambda **told: workbench.decode_many(X, [Y, -Y], decoder="filterbank-paper-single", **told),
    ],
    ids=["probe", "decode_many", "a filter bank"],
)
def test_a_long_call_reports_its_progress_to_the_end(call):
    reports = []
    call(progress=lambda what, done, total: reports.append(done / total))
    assert reports[-1] == 1


def test_what_cannot_be_drawn_or_saved_is_named(tmp_path):
    for given, named in ((pd.DataFrame({"a": [1]}), "table of a"), ("text", "a str"), ({}, "dict")):
        with pytest.raises(workbench.InputError, match=named):
            workbench.plot(given)
    with pytest.raises(workbench.InputError, match="pdf, svg, png, html"):
        workbench.save_figure(FEATURES, tmp_path / "figure.jpg")


def test_an_empty_array_is_refused_and_a_gap_hides_no_sign():
    with pytest.raises(workbench.InputError, match="empty"):
        workbench.plot(np.empty((0, 3)))
    assert workbench.plot(np.array([[-1, np.nan, 2]])).data[0].zmid == 0


def test_with_no_browser_saving_claims_to_have_written_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.figures.find_chromium", lambda: None)
    with pytest.raises(workbench.InputError, match="install Chromium") as refusal:
        workbench.save_figure(FEATURES, tmp_path / "figure.png")
    assert "written" not in str(refusal.value)


def test_a_users_text_stays_text_in_the_display():
    shown = workbench.discover(pd.DataFrame({"t": X, "y": Y, "<script>": Y**2}))._repr_html_()
    assert "&lt;script&gt;" in shown and "<script>" not in shown


def test_the_layer_lens_takes_a_users_tasks(model, monkeypatch):
    monkeypatch.setattr("workbench.tasks.registry._PRIORS", {})
    workbench.register_prior("flat")(lambda rng, x: workbench.Signal({}, None, RBF(9, 1e-8), 1e-5))
    tasks = workbench.TaskSet(prior="flat", n_context=12, n_query=4)
    assert interventions.layer_lens(model, 3, tasks=tasks).mse.max() < 1e-6


@pytest.mark.skipif(not find_chromium(), reason="needs Chromium")
@pytest.mark.slow
def test_a_sweep_over_snapshots_is_drawn_by_step_at_a_columns_width(cli, tmp_path):
    spec = {"models": ["dva@30", "dva@300"], "n_tasks": 20, "n_context": 12, "sites": ["h"]}
    table = workbench.sweep(spec | {"controls": ["shuffled labels"]}, tmp_path / "sweep")
    assert set(table.step) == {30, 300}
    own = table[(table.source == "model") & (table.target == "all")]
    assert list(workbench.plot(own).data[0].y) == pytest.approx(list(own.sort_values("step").r2))
    picture = workbench.save_figure(table, tmp_path / "figure.png").read_bytes()
    assert struct.unpack(">I", picture[16:20])[0] == 1000  # 3.33 inches at 300 dots each

    status, *_ = cli("figures", "--sweep", tmp_path / "sweep", "--out", tmp_path / "figures")
    (drawn,) = (tmp_path / "figures").glob("sweep-*.csv")
    assert status == 0 and drawn.with_suffix(".pdf").exists()
    assert set(pd.read_csv(drawn).step) == {30, 300}


def test_the_version_is_the_same_everywhere(cli):
    version = cli("--version")[1].split()[-1]
    assert f'version = "{version}"' in (ROOT / "pyproject.toml").read_text()
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


def executed(notebook, folder):
    from nbclient import NotebookClient

    return NotebookClient(notebook).execute(cwd=folder)


@pytest.mark.slow
@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_a_tutorial_runs_and_keeps_its_pictures(path, tmp_path):
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    if "chronos" in path.stem:
        with skipped_without_the_hub():
            workbench.load("chronos:amazon/chronos-2")
    n_pictures = json.dumps(notebook).count('"image/png"')
    (sizes,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    sizes.source = SMALL
    n_figures = json.dumps(executed(notebook, tmp_path)).count('"application/vnd.plotly.v1+json"')
    assert n_figures == n_pictures >= 3


@pytest.mark.slow
def test_a_long_call_shows_a_bar_that_goes_with_its_cell(tmp_path):
    from nbformat import v4

    source = """
import time
from workbench.core.progress import in_notebook
for done in range(3):
    in_notebook("working", done, 3)
    time.sleep(0.55)
"""
    (cell,) = executed(v4.new_notebook(cells=[v4.new_code_cell(source)]), tmp_path).cells
    *_, last_bar, blank = filter(None, "".join(o.text for o in cell.outputs).split("\r"))
    assert (last_bar[:8], "2/3" in last_bar, blank.strip()) == ("working:", True, "")
