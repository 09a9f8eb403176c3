"""The dashboard's server side, without a browser."""

import gc
import inspect
import json
import socket
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import peers
import plotly.graph_objects as go
import pytest
from conftest import Transformer, stirred, tiny_model
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench
from workbench import InputError, interventions
from workbench.benchmarks.dashboard import wrong_answers
from workbench.benchmarks.serving import Client, server_in_a_thread
from workbench.core.errors import MissingPart
from workbench.core.memo import memoised
from workbench.core.plotting.data import figure_data
from workbench.dashboard import uploads
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Slider
from workbench.dashboard.jobs import Jobs
from workbench.dashboard.server import create_app, listen, pages_of
from workbench.dashboard.views import sweeps
from workbench.models.checkpoints import save_model
from workbench.series import files
from workbench.sweeps.folder import read_sweep

UNUSUAL = {
    "n_tasks": "100",
    "learned": True,
    "f1": 2.1,
    "noise": 0.2,
    "pooling": "max",
    "kind": "zero",
    "factor": 2,
    "vary": "frequency",
}
"""Settings off their defaults, so that a snippet which dropped one would draw another figure."""
OF_THE_STREAM = {"stream", "forecast", "kernel"}
OF_ANY_MODEL = ("Explore", "Geometry", "Probes", "Intervene")


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_model(tiny_model(), folder / "tiny")
    save_model(stirred(tiny_model("spectral")), folder / "tiny-spectral")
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
        if name == "Sweeps" and view.key in ("layers", "steps"):
            continue  # the shipped sweep has neither
        model = "dva" if view.key == "spectrum" else "yours/tiny"
        if view.key in OF_THE_STREAM:
            model += "-spectral"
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
    view = pages["Intervene"].view("ablation")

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
    lacking = {"spectrum"} | (set() if rule == "spectral" else OF_THE_STREAM)
    for name in OF_ANY_MODEL:
        for view in (v for v in pages[name].views if "model" in v.needs and v.key not in lacking):
            (call,) = pages[name].calls(view, {"model": "yours/tiny", "n_tasks": "100"})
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
    "bare": {"map", "attention", "similarity", "layers", "steered", "spectrum"}
    | {"patching", "ablation", "responses", "lens"},
    "chronos": {"sites", "attention", "steered", "spectrum", "ablation", "responses", "lens"},
    "tabpfn": {"spectrum"},
}


@pytest.mark.parametrize("name", peers.slow_if_adapted(LACKING))
def test_a_foreign_model_draws_each_view_or_says_what_it_lacks(name, tmp_path):
    if name in peers.FAMILIES:
        model = peers.write(name, tmp_path)
        offered = create_app(Path(model))
    else:
        parts = (
            {"head": lambda net, h: net.read(h)} if name == "mine" else {"sites": {"h": "blocks.1"}}
        )
        workbench.register_model(model := name, lambda: workbench.attach(Transformer(), **parts))
        offered = create_app()
    lacking, raw = set(), {"model": model, "n_tasks": "100", "spacing": "even"}
    for page in (page for page in pages_of(offered) if page.name in OF_ANY_MODEL):
        for view in (v for v in page.views if "model" in v.needs):
            (call,) = page.calls(view, raw)
            assert call["model"] == model
            if view.key in ("pooling", "reading") and name != "chronos":
                continue  # slow, and a forecaster's rows are the hardest for them
            try:
                assert len(figure_data(view.run([call])[0])) > 1
            except MissingPart:
                lacking.add(view.key)
    assert lacking == LACKING[name] | OF_THE_STREAM


@settings(max_examples=20)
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
        chosen = page.settings(dict.fromkeys(page.controls, raw))
        for key, control in page.controls.items():
            assert len(json.dumps(chosen.value(key))) < 50_000
            if isinstance(control, Slider) and not control.limits:
                assert control.low <= chosen.value(key) <= control.high
        assert all(len(notice) < 300 for notice in chosen.notices())
    assert pages["Explore"].settings({"model": raw})["model"] == "dva-spectral"
    for page, key in (("Discover", "file"), ("Sweeps", "folder")):
        chosen = pages[page].settings({key: raw})
        if chosen.value(key) == raw:
            with pytest.raises(InputError):
                chosen[key]


@pytest.mark.parametrize(
    ("name", "query", "meaning"),
    [
        ("Explore", {}, {"model": "dva-spectral"}),
        ("Explore", {"f1": "2"}, {"model": "dva", "f1": 2, "layer": 1, "head": 4}),
        ("Explore", {"edits": "0.5_0.1:2"}, {"edits": ((0.5,), (0.1, 2))}),
        ("Geometry", {"model": "dva-paper"}, {"panels": "sites"}),
        ("Intervene", {"steer": "1"}, {"model": "dva", "site": "z", "vary": None, "metric": None}),
        ("Discover", {"log": "true"}, {"file": "co2"}),
        ("Decode", {}, {"decoder": "spectral"}),
        ("Decode", {"seed": "3"}, {"decoder": "density"}),
    ],
)
def test_a_link_keeps_the_defaults_that_it_was_made_with(pages, name, query, meaning):
    chosen = pages[name].settings_of_link(query)
    assert {key: chosen[key] for key in meaning} == meaning
    assert not chosen.notices()


@pytest.mark.parametrize(
    ("hint", "reworded"),
    [
        (
            "Pass --grid to read it, or --y 'a b' to",
            "Set “Year-by-month grid” to read it, or “y” = a b to",
        ),
        (
            "with --decimal . or --decimal ,",
            "with “Decimal mark” = point or “Decimal mark” = comma",
        ),
        ("if so, pass --missing=-99.99", "if so, set “Missing-value mark” = -99.99"),
        ("--time a --time b joins it", "“Parts of the time” = a, b joins it"),
        ("--where a=1 --where 'b=x y' keeps", "“Keep rows where” = 'a=1' 'b=x y' keeps"),
    ],
)
def test_a_hint_names_a_control_and_not_a_flag(pages, hint, reworded):
    assert pages["Discover"].reword(hint) == reworded


def test_a_sweep_of_analyses_is_drawn_over_layers():
    folder = str(Path(__file__).parent / "fixtures/analysis-sweep-v1")
    own = read_sweep(folder).query("source == 'model'")
    drawn = sweeps.by_layer(sweeps.PivotSpec(folder))
    means = figure_data(drawn).groupby("layer")["value"].mean()
    assert means.tolist() == pytest.approx(own.groupby("layer")["value"].mean().tolist())
    assert "unfinished" not in drawn.layout.meta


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
    catalogue = Catalogue()
    keys = [catalogue.uploads.receive("same.csv", b"1\n2", "")["key"] for _ in range(2)]
    assert keys[0] != keys[1]
    assert catalogue.file(keys[0]).content == b"1\n2"
    for guess in ("same.csv", "upload-", keys[0][:13], "run-../x"):
        for lookup in (catalogue.file, catalogue.sweep_folder):
            with pytest.raises(InputError):
                lookup(guess)


def test_a_form_on_another_site_can_send_nothing(app):
    client = app.server.test_client()
    for route in ("upload?name=a.csv", "sweeps/press"):
        answer = client.post(f"/_workbench/{route}", data="{}", content_type="text/plain")
        assert "refusal" in answer.json


def test_a_job_is_shared_and_stops_when_its_last_watcher_leaves():
    jobs, release = Jobs(), threading.Event()

    def work(progress):
        release.wait(10)
        progress("working", 1, 2)
        return "done"

    shared, again = jobs.watch("a", 1, work), jobs.watch("b", 1, work)
    dropped, new = jobs.watch("a", 2, work), jobs.watch("a", 3, work)
    release.set()
    assert shared is again
    assert all(job.finished.wait(10) for job in (shared, dropped, new))
    assert [job.result for job in (shared, dropped, new)] == ["done", None, "done"]
    for watcher in "ab":
        jobs.leave(watcher)
    assert len(jobs) == 0


def test_a_thread_that_waits_for_anothers_result_hears_its_progress():
    heard, release = [], threading.Event()

    @memoised(2)
    def slow(progress):
        progress("fitting", 1, 4)
        return release.wait(10)

    def listen_in(*status):
        heard.append(status)
        release.set()

    first = threading.Thread(
        target=slow, kwargs={"progress": lambda *status: heard.append("began")}
    )
    first.start()
    while not heard:
        time.sleep(0.01)
    assert slow(progress=listen_in)
    assert heard[1] == ("fitting", 1, 4)


@pytest.fixture(scope="module")
def address(app):
    with server_in_a_thread(app) as served:
        yield served


def test_simultaneous_clients_get_the_answers_they_would_get_alone(address):
    assert wrong_answers(address, 2, "yours/tiny-spectral") == 0


def test_only_what_changed_is_sent_again(address):
    client = Client(address)
    first = client.views("intervene", ["forecast"], {})["forecast"]
    moved = client.views("intervene", ["forecast"], {"centre": 1.2})["forecast"]
    _, context, unedited, edited = moved["slots"][0]["figure"]["data"]
    assert {context["y"]["$part"], unedited["y"]["$part"]} < set(first["parts"])
    assert set(moved["parts"]) == {edited["y"]["$part"], moved["code"]["$part"]}


def test_nothing_holds_an_upload_or_its_table_beyond_the_caps(address, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_HELD_BYTES", 250_000)
    monkeypatch.setattr(files.TABLES, "_max_bytes", 10_000)
    alive, keep, read = [], uploads.Uploads.keep, files.read_table

    def watched(thing):
        alive.append(weakref.ref(thing))
        return thing

    monkeypatch.setattr(uploads.Uploads, "keep", lambda own, *a: keep(own, watched(a[0]), *a[1:]))
    monkeypatch.setattr(files, "read_table", lambda *arguments: watched(read(*arguments)))
    for number in range(4):
        client, t = Client(address), np.arange(60)
        rows = "".join(f"{x},{np.sin(x + number):.3f}\n" for x in t)
        key = client.upload("series.csv", f"t,y\n{rows}".encode())
        client.views("discover", ["findings", "preview"], {"file": key})
    gc.collect()
    kinds = [type(thing()).__name__ for thing in alive if thing()]
    assert len(alive) >= 8
    assert (kinds.count("Upload"), kinds.count("Table")) == (2, 1)
