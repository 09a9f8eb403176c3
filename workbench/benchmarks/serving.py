"""A dashboard to measure or test: its server, a browser, and a client without one."""

import json
import secrets
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

from dash import Dash

from workbench.core.browser import find_chromium
from workbench.core.errors import InputError, missing_extra
from workbench.dashboard.routes import PREFIX
from workbench.dashboard.server import listen

PAGE_IS_READY = "document.querySelector('.card') && !document.querySelector('.card.loading')"
"""Every card in view has its answer."""
_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]
_OPENER = build_opener(ProxyHandler({}))
_MAX_POLLS = 2000


@contextmanager
def chromium(**options: Any) -> Iterator[Any]:
    """A tab in a new profile, which caches scripts on disk as a user's does."""
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        raise missing_extra("Playwright", "dev") from None
    if (path := find_chromium()) is None:
        raise InputError("This needs Chromium on the PATH, or its path in WORKBENCH_CHROMIUM.")
    with TemporaryDirectory() as profile, sync_playwright() as playwright:
        launch = playwright.chromium.launch_persistent_context
        with closing(
            launch(profile, executable_path=path, args=_CHROMIUM_FLAGS, **options)
        ) as context:
            yield context.pages[0]


@contextmanager
def running_server() -> Iterator[tuple[str, subprocess.Popen[str]]]:
    """The address of `workbench serve` on a free port, and its process."""
    command = [sys.executable, "-m", "workbench", "serve", "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield next(word for word in process.stdout.readline().split() if "://" in word), process
        finally:
            process.terminate()


@contextmanager
def server_in_a_thread(app: Dash) -> Iterator[str]:
    """The address of the same server in this process, which works nothing out in advance."""
    server = listen(app, "127.0.0.1", 0)
    threading.Thread(target=server.run, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.effective_port}"
    finally:
        server.task_dispatcher.shutdown()
        # Its own thread closes the sockets, which ends its loop.
        server.trigger.pull_trigger(lambda: server.asyncore.close_all(server._map))


class Client:
    """Asks for views as one browser tab would."""

    def __init__(self, address: str) -> None:
        self.address, self.tab = address, secrets.token_hex(16)
        self.n_bytes = 0
        """Received so far."""

    def _post(self, route: str, body: bytes, kind: str) -> Any:
        request = Request(f"{self.address}{PREFIX}/{route}", body, {"Content-Type": kind})
        with _OPENER.open(request, timeout=600) as response:
            content = response.read()
        self.n_bytes += len(content)
        answer = json.loads(content)
        if "refusal" in answer:
            raise RuntimeError(answer["refusal"])
        return answer

    def upload(self, name: str, content: bytes) -> str:
        return self._post(f"upload?name={quote(name)}", content, "application/octet-stream")["key"]

    def views(self, page: str, keys: list[str], values: dict[str, Any]) -> dict[str, Any]:
        """The finished answer of each view. It raises unless all could be drawn."""
        answers: dict[str, Any] = {}
        for _ in range(_MAX_POLLS):
            waiting = [key for key in keys if key not in answers]
            if not waiting:
                return answers
            asked = {"views": waiting, "controls": True}
            body = json.dumps({"tab": self.tab, "values": values, **asked}).encode()
            found = self._post(f"{page}/update", body, "application/json")
            for key, answer in found["views"].items():
                if answer["state"] == "ready":
                    answers[key] = answer
                elif answer["state"] != "working":
                    raise RuntimeError(f"{page}, {key}: {answer['message']}")
        raise TimeoutError(f"The views of {page} did not finish.")
