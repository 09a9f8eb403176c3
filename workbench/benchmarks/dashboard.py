"""The dashboard's speed, memory and isolation, measured on a real server over loopback."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import psutil

from workbench.benchmarks import Measurement, Settings, measured, plain_dash
from workbench.benchmarks.resources import timed
from workbench.benchmarks.serving import (
    PAGE_IS_READY,
    Client,
    chromium,
    running_server,
    server_in_a_thread,
)
from workbench.core.progress import Progress
from workbench.dashboard.pages.shared import DEFAULT_MODEL
from workbench.dashboard.python import MAX_QUICK_RESULTS
from workbench.dashboard.server import create_app, pages_of
from workbench.reading.files import table_of


@dataclass(frozen=True)
class Move:
    page: str
    path: str
    key: str
    low: float
    high: float
    views: list[str]
    """Those that it changes among the cards in a window of `_WINDOW`'s size."""
    n_steps: int = 30
    """How far it is moved in the browser, and then back."""

    def values(self, seed: int, count: int) -> list[float]:
        """Each is new, so that no answer is a remembered one."""
        return np.random.default_rng(seed).uniform(self.low, self.high, count).tolist()


MOVES = (
    Move("explore", "/", "f1", 0.5, 5, ["pfn", "stream"]),
    Move("intervene", "/intervene", "centre", 0.5, 5, ["forecast", "kernel"]),
    Move("intervene", "/intervene", "steer", -1.5, 4, ["steered"]),
)
_OF_OTHER_PAGES = (
    Move("discover", "/discover?level=0.6", "level", 0.5, 0.99, ["forecast"]),
    Move("geometry", "/geometry", "index", 0, 1999, ["embeddings"]),
    Move("features", "/features", "factor", 0, 4, ["steering"]),
    Move("decode", "/decode", "noise", 0.01, 0.5, ["spectra"]),
    Move("heads", "/heads", "task", 1, 16, ["attention", "prediction"], n_steps=15),
    Move("circuits", "/circuits?size=-1", "size", -1, 0, ["graph"], n_steps=10),
)
_WINDOW = {"width": 1280, "height": 800}
_WARMING_MOVES = 3
_PATIENCE_MS = 300_000
_ROWS_A_STATION = 200
_SMALL_FILE, _LARGE_FILE = 1000, 7000
"""Stations, which make about 6 and 40 MB of text. Parsed, a table takes nine times its file."""
_PAINTED = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
_TIME_A_KEY_PRESS = f"""async ([id, key, views]) => {{
    const cards = views.map((view) => document.getElementById(view));
    const thumb = document.querySelector(`#${{id}}-box [role=slider]`);
    const before = workbench.page.controls.values;
    const isDrawn = (card) => card.matches(".ready") && workbench.page.controls.values !== before;
    const start = performance.now();
    await new Promise((done) => {{
        const watch = new MutationObserver(() => cards.every(isDrawn) && done(watch.disconnect()));
        cards.forEach((card) => watch.observe(card, {{ attributeFilter: ["class"] }}));
        thumb.dispatchEvent(new KeyboardEvent("keydown", {{ key, bubbles: true }}));
    }});
    {_PAINTED};
    return performance.now() - start;
}}"""
_TIME_A_PLAIN_KEY_PRESS = f"""async ([id, key, views]) => {{
    const graphs = views.map((view) => document.querySelector(`#${{view}} .js-plotly-plot`));
    const drawn = graphs.map((own) => new Promise((done) => own.once("plotly_afterplot", done)));
    const thumb = document.querySelector(`#${{id}} [role=slider]`);
    const start = performance.now();
    thumb.dispatchEvent(new KeyboardEvent("keydown", {{ key, bubbles: true }}));
    await Promise.all(drawn);
    {_PAINTED};
    return performance.now() - start;
}}"""
_TIME_SINCE_NAVIGATION = f"""async () => {{
    while (!({PAGE_IS_READY})) await new Promise((done) => setTimeout(done, 10));
    {_PAINTED};
    return performance.now();
}}"""


def _spread(name: str, milliseconds: list[float], target: float) -> Iterator[Measurement]:
    yield measured(f"{name}, median", float(np.median(milliseconds)), "ms")
    slowest = float(np.percentile(milliseconds, 95))
    yield measured(f"{name}, 95th percentile", slowest, "ms", at_most=target)


def _at_the_server(address: str, settings: Settings) -> Iterator[Measurement]:
    for move in MOVES:
        client, name = Client(address), f"{move.page}, {move.key}"
        client.views(move.page, move.views, {})
        values = move.values(99, settings.size(200, 3))
        seconds = [timed(client.views, move.page, move.views, {move.key: v})[1] for v in values]
        yield from _spread(f"{name}: at the server", [1000 * own for own in seconds], 50)
        yield measured(f"{name}: sent a move", client.n_bytes / (1 + len(values)) / 1000, "kB")


def _to_the_figure(tab: Any, address: str, settings: Settings) -> Iterator[Measurement]:
    """From a key press on the slider until every figure in view that it changes is painted."""
    for move in MOVES + _OF_OTHER_PAGES:
        tab.goto(address + move.path)
        cards = [f"{move.page}-{view}-view" for view in move.views]
        tab.locator(f"#{cards[0]}").scroll_into_view_if_needed()
        for card in cards:
            tab.wait_for_selector(f"#{card}.ready", timeout=_PATIENCE_MS)
        tab.wait_for_function(PAGE_IS_READY, timeout=_PATIENCE_MS)
        n_steps = settings.size(move.n_steps, 1)
        keys = ["ArrowRight"] * n_steps + ["ArrowLeft"] * n_steps
        slider = f"{move.page}-{move.key}"
        times = [tab.evaluate(_TIME_A_KEY_PRESS, [slider, key, cards]) for key in keys]
        yield from _spread(f"{move.page}, {move.key}: to the drawn figures", times, 150)


def _page_times(tab: Any, address: str, settings: Settings) -> Iterator[Measurement]:
    for page in (page for page in pages_of(create_app()) if page.group):
        times = []
        for _ in range(settings.size(3, 1)):
            tab.goto(address + page.path, wait_until="commit")
            times.append(tab.evaluate(_TIME_SINCE_NAVIGATION) / 1000)
        if failed := tab.locator(".card.failed, .card.offline").all_inner_texts():
            raise RuntimeError(f"{page.name} failed: {failed}")
        yield measured(
            f"{page.name}: first screen drawn", float(np.median(times)), "s", at_most=1.5
        )


def wrong_answers(address: str, n_moves: int, model: str = DEFAULT_MODEL) -> int:
    """How many of 8 simultaneous clients, most of them editing, get other answers than alone."""

    def visit(number: int) -> list[Any]:
        move, client = MOVES[number % len(MOVES)], Client(address)
        values = move.values(number, n_moves)
        return [
            client.views(move.page, move.views, {"model": model, move.key: value})
            for value in values
        ]

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(visit, range(8)))
    # Results are remembered, so other values push them out before each is worked out again.
    for move in MOVES:
        client = Client(address)
        for value in move.values(100, MAX_QUICK_RESULTS):
            client.views(move.page, move.views, {"model": model, move.key: value})
    return sum(answers != visit(number) for number, answers in enumerate(together))


def _stations(n_stations: int) -> bytes:
    """A long table of many short series."""
    t = np.tile(np.arange(_ROWS_A_STATION), n_stations)
    station = np.repeat(np.arange(n_stations), _ROWS_A_STATION)
    value = np.sin(2 * np.pi * t / 12) + np.random.default_rng(0).normal(0, 0.1, len(t))
    table = pd.DataFrame({"station": [f"s{i}" for i in station], "t": t, "value": value})
    return table.to_csv(index=False).encode()


def _memory(
    address: str, server: psutil.Process, n_uploads: int, n_stations: int, progress: Progress
) -> Iterator[Measurement]:
    """Each file comes from a new tab, and is read and analysed."""
    content, label = _stations(n_stations), f"{n_uploads} uploads"
    yield measured(f"{label}: size of each", len(content) / 1e6, "MB")
    yield measured(f"{label}: server's memory before", server.memory_info().rss / 1e6, "MB")
    sizes = []
    for number in range(n_uploads):
        progress("uploading", number, n_uploads)
        client = Client(address)
        key = client.upload("stations.csv", content + b"new,0,%d\n" % number)
        client.views("discover", ["findings", "preview"], {"file": key, "where": "station=s0"})
        sizes.append(server.memory_info().rss / 1e6)
    first, second = max(sizes[: n_uploads // 2]), max(sizes[n_uploads // 2 :])
    yield measured(f"{label}: its most in the first half", first, "MB")
    yield measured(f"{label}: its most in the second half", second, "MB")
    yield measured(f"{label}: growth", 100 * (second / first - 1), "%", at_most=5)


@contextmanager
def _warm_server(settings: Settings) -> Iterator[tuple[str, psutil.Process]]:
    with running_server() as (address, process):
        settings.progress("waiting for the server to warm up", 0, 1)
        assert process.stdout
        process.stdout.readline()
        yield address, psutil.Process(process.pid)


def everything(settings: Settings) -> Iterator[Measurement]:
    with _warm_server(settings) as (address, server):
        yield from _at_the_server(address, settings)
        with chromium(viewport=_WINDOW) as tab:
            # This also leaves the scripts in the browser's cache, as on every visit but the first.
            yield from _to_the_figure(tab, address, settings)
            yield from _page_times(tab, address, settings)
        wrong = wrong_answers(address, settings.size(10, 1))
        yield measured("clients of 8 whose answers changed in company", wrong, at_most=0)
        yield from _memory(address, server, settings.size(100, 2), _SMALL_FILE, settings.progress)


def large_uploads(settings: Settings) -> Iterator[Measurement]:
    with _warm_server(settings) as (address, server):
        n_stations = settings.size(_LARGE_FILE, _SMALL_FILE)
        yield from _memory(address, server, settings.size(26, 2), n_stations, settings.progress)


def _cpu_clock(tab: Any) -> Callable[[], float]:
    """Milliseconds of this process, which serves, and of the page's own thread.

    They work in turn, so their sum is near the time taken, and a busy machine changes it little.
    """
    session = tab.context.new_cdp_session(tab)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def read() -> float:
        metrics = session.send("Performance.getMetrics")["metrics"]
        of_the_page = next(own["value"] for own in metrics if own["name"] == "TaskDuration")
        return 1000 * (time.process_time() + of_the_page)

    return read


def _moves(
    name: str, tab: Any, script: str, slider: str, cards: list[str], n_moves: int
) -> Iterator[Measurement]:
    for _ in range(_WARMING_MOVES):
        tab.evaluate(script, [slider, "ArrowRight", cards])
    clock = _cpu_clock(tab)
    start = clock()
    times = [tab.evaluate(script, [slider, "ArrowRight", cards]) for _ in range(n_moves)]
    yield measured(f"{name}, CPU", (clock() - start) / n_moves, "ms")
    yield measured(f"{name}, time", float(np.median(times)), "ms")


def _upload(name: str, tab: Any, button: str, path: Path) -> Iterator[Measurement]:
    with tab.expect_file_chooser() as choosing:
        tab.click(button)
    clock = _cpu_clock(tab)
    cpu_start, start = clock(), time.perf_counter()
    choosing.value.set_files(path)
    tab.wait_for_selector(f"text=rows from {path.name}")
    yield measured(f"{name}, CPU", clock() - cpu_start, "ms")
    yield measured(f"{name}, time", 1000 * (time.perf_counter() - start), "ms")


def beside_plain_dash(settings: Settings) -> Iterator[Measurement]:
    """The same figures and the same file, through our scripts and through Dash's components."""
    app, n_moves = create_app(), settings.size(24, 1)
    pages = {page.id(): page for page in pages_of(app)}
    with (
        server_in_a_thread(app) as ours,
        chromium(viewport=_WINDOW) as tab,
        TemporaryDirectory() as folder,
    ):
        tab.set_default_timeout(_PATIENCE_MS)
        for move in MOVES[:2]:
            name, slider = f"{move.page}, {move.key}", f"{move.page}-{move.key}"
            tab.goto(ours + move.path)
            tab.wait_for_function(PAGE_IS_READY)
            cards = [f"{move.page}-{view}-view" for view in move.views]
            yield from _moves(f"{name}: ours", tab, _TIME_A_KEY_PRESS, slider, cards, n_moves)
            for way in plain_dash.WAYS:
                plain = plain_dash.with_graphs(pages[move.page], move.key, move.views, way)
                with server_in_a_thread(plain) as address:
                    tab.goto(address)
                    tab.wait_for_selector(f"#{move.views[-1]} .trace")
                    script = _TIME_A_PLAIN_KEY_PRESS
                    yield from _moves(f"{name}: {way}", tab, script, slider, move.views, n_moves)

        path = Path(folder) / "stations.csv"
        path.write_bytes(_stations(settings.size(_LARGE_FILE, 1)))
        table_of(path.as_posix())  # remembered, so that only the sending is timed
        with server_in_a_thread(plain_dash.with_an_upload()) as address:
            tab.goto(address)
            yield from _upload("upload of 40 MB: plain", tab, "button", path)
        tab.goto(f"{ours}/discover?file=nile")
        tab.wait_for_function(PAGE_IS_READY)
        tab.route("**/update", lambda route: None)  # or the analysis would be timed too
        yield from _upload("upload of 40 MB: ours", tab, "#discover-upload", path)


PARTS = {"all": everything, "large-uploads": large_uploads, "plain-dash": beside_plain_dash}
