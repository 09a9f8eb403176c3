"""The dashboard's server side, without a browser."""

import base64
import inspect
import json
import socket
import threading
from pathlib import Path

import numpy as np
import peers
import plotly.graph_objects as go
import pytest
from conftest import Transformer, tiny_model
from hypothesis import given
from hypothesis import strategies as st

import workbench
from workbench import InputError, interventions
from workbench.benchmarks.dashboard import wrong_answers
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Slider
from workbench.dashboard.jobs import Jobs
from workbench.dashboard.server import create_app, listen, pages_of
from workbench.models.checkpoints import save_model
from workbench.plotting.data import figure_data
from workbench.support.errors import MissingPart

UNUSUAL = {
    "n_tasks": "100",
    "learned": True,
    "f1": 2.1,
    "noise": 0.2,
    "pooling": "max",
    "kind": "zero",
}
"""Settings off their defaults, so that a snippet which dropped one would draw another figure."""


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_model(tiny_model(), folder / "tiny")
    return create_app(folder)


@pytest.fixture(scope="module")
def pages(app):
    return {page.name: page for page in pages_of(app)}


@pytest.mark.parametrize(
    "name",
    ["Explore", "Geometry", "Probes", "Intervene", "Attention", "Decode", "Discover", "Sweeps"],
)
def test_each_views_code_runs_and_gives_a_valid_labelled_figure(pages, name, monkeypatch, capsys):
    page = pages[name]
    monkeypatch.setattr(go.Figure, "show", lambda figure: None)
    for view in page.views:
        model = "dva" if view.key == "spectrum" else "yours/tiny"
        calls, scope = page.calls(view, {"model": model, **UNUSUAL}), {}
        exec(view.code(calls), scope)
        # Drawn anew, even if the view remembers its figures.
        shown, drawn = scope["view"], inspect.unwrap(view.function)(**calls[0])
        assert shown is not drawn
        if view.is_table:
            assert len(shown.table) > 0
            assert str(drawn) in capsys.readouterr().out
            continue
        assert figure_data(shown).equals(figure_data(drawn))
        go.Figure(shown.to_dict())  # raises on any property that Plotly does not know
        assert any(axis.title.text for axis in shown.select_xaxes())


def test_a_snippet_follows_the_controls_and_its_figure_is_the_users_own(pages, monkeypatch):
    monkeypatch.setattr(go.Figure, "show", lambda figure: None)
    (view,) = (view for view in pages["Intervene"].views if view.key == "ablation")

    def run(kind):
        scope, calls = {}, pages["Intervene"].calls(view, {"model": "yours/tiny", "kind": kind})
        exec(view.code(calls), scope)
        return scope["view"], calls[0]["model"]

    for kind in ("zero", "mean"):
        shown, model = run(kind)
        table = interventions.ablation_map(
            model, interventions.make_pairs("frequency", 16, 64), kind
        )
        assert np.ravel(shown.data[0].z) == pytest.approx(table["mse_rise"], rel=1e-3)
    shown.update_layout(title_text="edited")
    assert run("mean")[0].layout.title.text != "edited"


@pytest.mark.parametrize("rule", ["vanilla", "relevance", "spectral"])
def test_every_view_of_a_model_serves_the_other_rules(tmp_path, pages, rule):
    save_model(tiny_model(rule), tmp_path)
    for name in ("Explore", "Geometry", "Probes", "Intervene"):
        for view in (v for v in pages[name].views if "model" in v.needs and v.key != "spectrum"):
            (call,) = pages[name].calls(view, {"n_tasks": "100", "learned": False})
            if view.key not in ("pooling", "reading"):  # slow, and they read only H and V
                assert len(figure_data(view.run([call | {"model": str(tmp_path)}])[0])) > 1


@pytest.mark.parametrize("site", ["spectrum", "gain"])
def test_the_frequency_stream_is_a_site_on_every_page(tmp_path, pages, site):
    model = tiny_model("spectral")
    save_model(model, tmp_path)
    for name, key in (("Explore", "site"), ("Probes", "layers"), ("Intervene", "patching")):
        (view,) = (view for view in pages[name].views if view.key == key)
        (call,) = pages[name].calls(view, {"n_tasks": "100", "site": site})
        (drawn,) = view.run([call | {"model": str(tmp_path)}])
        assert call["site"] == site
        if name == "Explore":
            assert list(drawn.data[0].x) == pytest.approx(model.frequencies)


LACKING = {
    "mine": {"spectrum"},
    "bare": {"map", "site", "attention", "similarity", "layers", "steered", "spectrum"}
    | {"patching", "ablation", "responses", "lens"},
    "forecaster": {"sites", "attention", "steered", "spectrum", "ablation", "responses", "lens"},
    "table": {"spectrum"},
}


@pytest.mark.parametrize("name", LACKING)
def test_a_foreign_model_draws_each_view_or_says_what_it_lacks(name, tmp_path):
    if name in ("forecaster", "table"):
        model = peers.write("chronos" if name == "forecaster" else "tabpfn", tmp_path)
        offered = create_app(Path(model))
    else:
        parts = (
            {"head": lambda net, h: net.read(h)} if name == "mine" else {"sites": {"h": "blocks.1"}}
        )
        workbench.register_model(model := name, lambda: workbench.attach(Transformer(), **parts))
        offered = create_app()
    lacking, raw = set(), {"model": model, "n_tasks": "100", "spacing": "even"}
    for page in pages_of(offered)[:4]:
        for view in (v for v in page.views if "model" in v.needs):
            (call,) = page.calls(view, raw)
            assert call["model"] == model
            if view.key in ("pooling", "reading") and name != "forecaster":
                continue  # slow, and a forecaster's rows are the hardest for them
            try:
                assert len(figure_data(view.run([call])[0])) > 1
            except MissingPart:
                lacking.add(view.key)
    assert lacking == LACKING[name]


@given(
    raw=st.none()
    | st.text()
    | st.floats()
    | st.integers()
    | st.lists(st.text())
    | st.just("../../etc")
)
def test_nothing_from_a_url_is_unbounded_or_a_path(pages, raw):
    for page in pages.values():
        for control in page.controls.values():
            value = control.clean(raw)
            assert len(json.dumps(value)) < 50_000
            assert not isinstance(control, Slider) or control.low <= value <= control.high
    assert pages["Explore"].controls["model"].argument(raw) == "dva"
    for page, key in (("Discover", "file"), ("Sweeps", "folder")):
        if pages[page].controls[key].clean(raw) == raw:
            with pytest.raises(InputError):
                pages[page].controls[key].argument(raw)


def test_a_foreign_host_is_refused(app):
    client = app.server.test_client()
    hosts = {
        "localhost:8050": 200,
        "127.0.0.1": 200,
        "[::1]:80": 200,
        "example.test": 403,
        "127.0.0.1.example.test": 403,
    }
    assert {host: client.get("/", headers={"Host": host}).status_code for host in hosts} == hosts
    assert not app.server.debug


def test_a_busy_port_is_named(app):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="--port"):
        listen(app, "127.0.0.1", taken.getsockname()[1])


def test_uploads_and_browser_sweeps_are_private():
    catalogue, url = Catalogue(), "data:text/csv;base64," + base64.b64encode(b"1\n2").decode()
    keys = [catalogue.keep_upload("same.csv", url) for _ in range(2)]
    assert keys[0] != keys[1]
    assert catalogue.file(keys[0]).content == b"1\n2"
    for guess in ("same.csv", "upload-", "run-../x"):
        for lookup in (catalogue.file, catalogue.sweep_folder):
            with pytest.raises(InputError):
                lookup(guess)


def test_a_new_request_cancels_only_its_owners_old_job():
    jobs, release = Jobs(), threading.Event()

    def work(progress):
        release.wait(10)
        progress("working", 1, 2)
        return "done"

    old, other = jobs.ensure("a", 1, work), jobs.ensure("b", 1, work)
    new = jobs.ensure("a", 2, work)
    release.set()
    assert all(job.finished.wait(10) for job in (old, other, new))
    assert [job.result for job in (old, other, new)] == [None, "done", "done"]


def test_simultaneous_clients_get_the_answers_they_would_get_alone(app, pages):
    server = listen(app, "127.0.0.1", 0)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        assert wrong_answers(f"http://127.0.0.1:{server.port}", pages, 3) == 0
    finally:
        server.shutdown()
