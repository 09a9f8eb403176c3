import os
import threading
from types import SimpleNamespace

import peers
import pytest
from conftest import stirred, tiny_model
from playwright.sync_api import expect

import workbench
from workbench.benchmarks.serving import chromium, server_in_a_thread
from workbench.core.browser import find_chromium
from workbench.dashboard.jobs import JOB_THREAD
from workbench.dashboard.server import create_app
from workbench.models import registry
from workbench.models.checkpoints import save_model

PATIENCE_MS = 90_000
WIDE = {"width": 1280, "height": 620}
"""Low, so that only a page's first cards are computed until a test scrolls to others."""
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    """The server runs in this process, so that a test can hold up its work."""
    if not (find_chromium() or os.environ.get("CI")):
        pytest.skip("no Chromium on this machine")
    folder = tmp_path_factory.mktemp("served")
    save_model(tiny_model(), folder / "tiny")
    save_model(stirred(tiny_model()), folder / "2")
    models = [str(folder / "tiny"), str(folder / "2")]
    workbench.sweep({"models": models, "tasks": ["bandwidth"], "n_tasks": 20}, folder / "by-hand")
    forecaster = peers.write("chronos", folder)
    tasks = workbench.TaskSet(prior="frequency", n_tasks=8, n_context=16, n_query=4)
    for name, model in (("of-tiny", models[0]), ("of-forecaster", forecaster)):
        sizes = {"n_features": 6, "k": 2, "steps": 5, "controls": False}
        workbench.train_autoencoder(model, tasks=tasks, out=folder / name, **sizes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_FACTORIES", {"forecaster": lambda: workbench.load(forecaster)})
        app = create_app(folder, folder)
        with server_in_a_thread(app) as address, chromium(base_url=address) as tab:
            tab.context.set_default_timeout(PATIENCE_MS)
            faults = watch_for_faults(tab, address)
            yield SimpleNamespace(tab=tab, faults=faults, app=app, folder=folder)
        # Python aborts if it exits while a job is inside torch.
        for thread in threading.enumerate():
            if thread.name == JOB_THREAD:
                thread.join(PATIENCE_MS / 1000)


def watch_for_faults(tab, address):
    """Errors in the page, and requests to anywhere but its server."""
    faults, own = [], (address, "data:", "blob:")

    def logged(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    tab.on("console", logged)
    tab.on("pageerror", lambda error: faults.append(str(error)))
    tab.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    tab.on("response", lambda got: got.status in (404, 500) and faults.append(got.url))
    return faults


@pytest.fixture
def tab(site):
    """The same tab for every test, since loading the scripts takes longer than most do."""
    site.faults.clear()
    site.tab.set_viewport_size(WIDE)
    yield site.tab
    site.tab.context.set_offline(False)
    assert not site.faults
    assert site.tab.evaluate("document.documentElement.scrollWidth - innerWidth") <= 0


@pytest.fixture
def hold(monkeypatch):
    """`hold(owner, name)` makes that function wait, reporting progress, until `release` is set."""
    release = threading.Event()

    def holding(owner, name):
        function = getattr(owner, name)

        def waiting(*arguments, **options):
            holding.calls += 1
            while not release.wait(0.02):
                options.get("progress", lambda *_: None)("held up", 1, 2)
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, waiting)

    holding.release, holding.calls = release, 0
    yield holding
    release.set()
