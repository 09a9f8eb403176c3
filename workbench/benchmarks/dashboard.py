"""The dashboard's speed and isolation, measured on a real server over loopback."""

import json
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np

from workbench.benchmarks import Measurement, Settings, measured
from workbench.benchmarks.resources import timed
from workbench.dashboard.page import Page
from workbench.dashboard.server import create_app, pages_of
from workbench.support.browser import find_chromium
from workbench.support.errors import InputError, missing_extra

PAGE_IS_READY = "document.querySelector('.card') && !document.querySelector('.card.loading')"
_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]
_SLIDERS = {"Explore": ("f1", 0.5, 5.0), "Intervene": ("steer", -4.0, 4.0)}
_OPENER = build_opener(ProxyHandler({}))


@contextmanager
def chromium() -> Iterator[Any]:
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        raise missing_extra("Playwright", "dev") from None
    if (path := find_chromium()) is None:
        raise InputError("This needs Chromium on the PATH, or its path in WORKBENCH_CHROMIUM.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_CHROMIUM_FLAGS)


@contextmanager
def running_server(*options: str) -> Iterator[tuple[str, Any]]:
    """The address of `workbench serve` on a free port, and its later lines of output."""
    command = [sys.executable, "-m", "workbench", "serve", "--port", "0", "--no-browser", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield (
                next(word for word in process.stdout.readline().split() if "://" in word),
                process.stdout,
            )
        finally:
            process.terminate()


class Client:
    """Calls the views' callbacks as one browser tab would."""

    def __init__(self, address: str) -> None:
        self.address, self.tab = address, secrets.token_hex(16)
        self.callbacks = self._send("_dash-dependencies")

    def _send(self, route: str, body: Any = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = Request(f"{self.address}/{route}", data, {"Content-Type": "application/json"})
        with _OPENER.open(request, timeout=120) as response:
            return json.load(response)

    def view(self, page: Page, view: str, values: dict[str, Any]) -> dict[str, Any]:
        """The finished answer of one view, by component."""
        id = page.id(view, "view")
        callback = next(c for c in self.callbacks if f"{id}-message.children" in c["output"])
        known = {page.id(key): value for key, value in values.items()} | {page.id("tab"): self.tab}
        outputs = [name.rsplit(".", 1) for name in callback["output"].strip(".").split("...")]
        body = {
            "output": callback["output"],
            "outputs": [{"id": component, "property": name} for component, name in outputs],
            "changedPropIds": [],
            **{
                kind: [{**item, "value": known.get(item["id"])} for item in callback[kind]]
                for kind in ("inputs", "state")
            },
        }
        for _ in range(400):
            answer = self._send("_dash-update-component", body)["response"]
            if "loading" not in answer[id]["className"]:
                return answer
        raise TimeoutError(f"{id} did not finish.")

    def move(self, page: Page, key: str, value: float) -> list[dict[str, Any]]:
        """Every view that a slider changes, one after the other."""
        answers = [self.view(page, v.key, {key: value}) for v in page.views if key in v.needs]
        if any(
            "failed" in part.get("className", "") for answer in answers for part in answer.values()
        ):
            raise RuntimeError(f"A view of {page.name} failed.")
        return answers


def wrong_answers(address: str, pages: dict[str, Page], n_moves: int) -> int:
    """How many of 8 simultaneous clients, half of them steering, get other answers than alone."""

    def visit(number: int) -> list[Any]:
        name = list(_SLIDERS)[number % 2]
        key, low, high = _SLIDERS[name]
        client, values = Client(address), np.random.default_rng(number).uniform(low, high, n_moves)
        return [client.move(pages[name], key, value) for value in values]

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(visit, range(8)))
    return sum(answers != visit(number) for number, answers in enumerate(together))


def _slider_times(
    address: str, pages: dict[str, Page], settings: Settings
) -> Iterator[Measurement]:
    client = Client(address)
    for name, (key, low, high) in _SLIDERS.items():
        values = np.random.default_rng(99).uniform(low, high, settings.size(200, 3))
        seconds = [timed(client.move, pages[name], key, value)[1] for value in values]
        yield measured(f"{name}: slider move, median", 1000 * float(np.median(seconds)), "ms")
        yield measured(
            f"{name}: slider move, 95th percentile",
            1000 * float(np.percentile(seconds, 95)),
            "ms",
            at_most=100,
        )


def _page_times(address: str, pages: dict[str, Page]) -> Iterator[Measurement]:
    with chromium() as browser:
        tab = browser.new_page(viewport={"width": 1280, "height": 900})
        tab.goto(address)  # the browser then holds the scripts, as on every visit but the first
        tab.wait_for_function(PAGE_IS_READY)
        for page in pages.values():
            start = time.perf_counter()
            tab.goto(address + page.path, wait_until="commit")
            tab.wait_for_selector(
                ".card.ready .scatterlayer .trace, .card.ready .barlayer .trace", state="attached"
            )
            yield measured(
                f"{page.name}: first example drawn", time.perf_counter() - start, "s", at_most=2
            )
            tab.wait_for_function(PAGE_IS_READY)
            yield measured(f"{page.name}: all views answered", time.perf_counter() - start, "s")


def everything(settings: Settings) -> Iterator[Measurement]:
    pages = {page.name: page for page in pages_of(create_app())}
    with running_server() as (address, output):
        settings.progress("waiting for the server to warm up", 0, 1)
        output.readline()
        yield from _slider_times(address, pages, settings)
        yield from _page_times(address, pages)
        wrong = wrong_answers(address, pages, settings.size(10, 1))
        yield measured("clients of 8 whose answers changed in company", wrong, at_most=0)


PARTS = {"all": everything}
