"""The dashboard's server side, without a browser."""

import gc
import json
import mimetypes
import re
import socket
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, stirred, tiny_model
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from workbench import InputError
from workbench.benchmarks.dashboard import wrong_answers
from workbench.benchmarks.serving import Client, server_in_a_thread
from workbench.core.errors import Note, Setting
from workbench.core.memo import Memo, memoised
from workbench.dashboard import uploads
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Slider
from workbench.dashboard.jobs import Jobs
from workbench.dashboard.pages import sweep_views
from workbench.dashboard.server import create_app, listen, pages_of
from workbench.models.checkpoints import save_model
from workbench.reading import files
from workbench.sweeps.folder import read_sweep


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_model(tiny_model(), folder / "tiny")
    save_model(stirred(tiny_model("spectral")), folder / "tiny-spectral")
    return create_app(folder)


@pytest.fixture(scope="module")
def pages(app):
    return {page.name: page for page in pages_of(app)}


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
    ("setting", "worded"),
    [
        (Setting("grid", True), "“Year-by-month grid”"),
        (Setting("y", "a --b"), "“y” = a --b"),
        (Setting("decimal", ","), "“Decimal mark” = comma"),
        (Setting("time", ["a", "b"]), "“Parts of the time” = a, b"),
        (Setting("group"), "“Group by”"),
        (Setting("where", ["a=1", "b=x y"]), "“Keep rows where” = 'a=1' 'b=x y'"),
        (Setting("device", "cpu"), "device='cpu' (in Python)"),
    ],
)
def test_a_setting_is_worded_as_the_control_of_its_name(pages, setting, worded):
    error = InputError("Not --y a: ", Note("try ", setting))
    assert pages["Discover"].worded(error) == f"Not --y a: try {worded}"


@given(st.lists(st.text("ab=' \"\\", min_size=1, max_size=8), min_size=1, max_size=3))
def test_conditions_that_a_message_advises_can_be_pasted(pages, conditions):
    assume(not conditions[0].startswith(" "))
    advised = pages["Discover"].worded(Note(Setting("where", conditions))).partition(" = ")[2]
    assert pages["Discover"].settings({"where": advised})["where"] == tuple(conditions)


def test_a_cards_error_names_the_control_that_mends_it(address):
    rows = [f"{t},{shop},{t % 7 + 9 * len(shop)}" for shop in ("Rye", "Ely Fen") for t in range(40)]
    client = Client(address)
    key = client.upload("shops.csv", "\n".join(["t,shop,sold", *rows]).encode())
    with pytest.raises(RuntimeError, match="“Group by” = shop"):
        client.views("discover", ["findings"], {"file": key})


def test_a_sweep_of_analyses_is_drawn_over_layers():
    folder = str(Path(__file__).parent / "fixtures/analysis-sweep-v1")
    own = read_sweep(folder).query("source == 'model'")
    shown = sweep_views.by_layer(sweep_views.PivotSpec(folder))
    means = shown.table().groupby("layer")["value"].mean()
    assert means.tolist() == pytest.approx(own.groupby("layer")["value"].mean().tolist())
    assert "unfinished" not in " ".join(shown.warnings)


def test_scripts_and_styles_keep_their_types_whatever_the_machine_says(app, monkeypatch):
    mimetypes.guess_type("a.js")  # which reads the machine's list, before it is spoilt
    for suffix in (".js", ".css"):
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    assert mimetypes.guess_type("a.js")[0] == "text/plain"
    client = app.server.test_client()
    addresses = re.findall(r'"(/[^"]+\.(js|css)(?:\?[^"]*)?)"', client.get("/").text)
    for name in ("plotly-", "workbench.css", "page.js", "dash_renderer"):
        assert any(name in address for address, _ in addresses)
    for address, suffix in addresses:
        with client.get(address) as response:
            expected = {"js": "text/javascript", "css": "text/css"}[suffix]
            assert (response.status_code, response.mimetype) == (200, expected)


def test_nothing_private_of_plotly_or_dash_is_used():
    scripts = "".join(path.read_text("utf-8") for path in (ROOT / "assets").glob("*.js"))
    assert not re.findall(r"\._\w+", scripts)
    for package in ("dashboard", "core/plotting"):
        for path in (ROOT / "workbench" / package).rglob("*.py"):
            private = re.findall(r"(?<!self)(?<!os)\._[a-z]\w*|_validate=", path.read_text("utf-8"))
            assert not private, path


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


def test_an_upload_frees_the_cycles_that_earlier_work_left():
    column = pd.Series(["a"])
    column.attrs["cycle"] = column
    left = weakref.ref(column)
    gc.collect()  # which makes it old, as a table that was remembered is
    del column
    uploads.Uploads().receive("a.csv", b"1\n2", "")
    assert left() is None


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


def test_nothing_holds_an_upload_or_its_table_beyond_the_caps(monkeypatch):
    monkeypatch.setattr(uploads, "MAX_HELD_BYTES", 250_000)
    monkeypatch.setattr(files, "TABLES", Memo(1))
    alive, keep, read = [], uploads.Uploads.keep, files.read_table

    def watched(thing):
        alive.append(weakref.ref(thing))
        return thing

    monkeypatch.setattr(uploads.Uploads, "keep", lambda own, *a: keep(own, watched(a[0]), *a[1:]))
    monkeypatch.setattr(files, "read_table", lambda *arguments: watched(read(*arguments)))
    with server_in_a_thread(create_app()) as address:
        for number in range(4):
            client, t = Client(address), np.arange(60)
            rows = "".join(f"{x},{np.sin(x + number):.3f}\n" for x in t)
            key = client.upload("series.csv", f"t,y\n{rows}".encode())
            client.views("discover", ["findings", "preview"], {"file": key})
        gc.collect()
        kinds = [type(thing()).__name__ for thing in alive if thing()]
        assert len(alive) >= 8
        assert (kinds.count("Upload"), kinds.count("Table")) == (2, 1)
