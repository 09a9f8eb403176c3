"""PDF, SVG and PNG through kaleido, in the background while later figures are computed."""

import asyncio
import threading
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import plotly.graph_objects as go

from workbench.core.browser import find_chromium
from workbench.core.files import write_bytes

STATIC_FORMATS = ("pdf", "svg", "png")
_PNG_SCALE = 3.125  # 300 dots an inch
BROWSER_ADVICE = (
    "For PDF, SVG and PNG, install Chromium or Chrome, or set WORKBENCH_CHROMIUM to its path."
)


class Exporter:
    """After `close`, `failed` has each figure's error and `warning` says if nothing could run."""

    def __init__(self, out: Path, formats: tuple[str, ...] = STATIC_FORMATS) -> None:
        self.out = out
        self.formats = formats
        self.failed: dict[str, str] = {}
        self.warning: str | None = None
        self._queue: SimpleQueue[tuple[str, dict[str, Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)

    def add(self, name: str, figure: go.Figure) -> None:
        if not self._thread.ident:
            self._thread.start()
        self._queue.put((name, figure.to_dict()))

    def close(self) -> None:
        if self._thread.ident:
            self._queue.put(None)
            self._thread.join()

    def _work(self) -> None:
        if (browser := find_chromium()) is None:
            self.warning = (
                f"No browser was found, so only HTML and data were written. {BROWSER_ADVICE}"
            )
            return
        try:
            asyncio.run(self._export(browser))
        except Exception as error:
            self.warning = (
                f"The browser {browser} failed ({type(error).__name__}). {BROWSER_ADVICE}"
            )

    async def _export(self, browser: str) -> None:
        from kaleido import Kaleido

        async with Kaleido(path=browser, mathjax=False) as kaleido:
            while job := await asyncio.to_thread(self._queue.get):
                name, figure = job
                try:
                    for kind in self.formats:
                        options: Any = {"format": kind, "scale": _PNG_SCALE if kind == "png" else 1}
                        content = await kaleido.calc_fig(figure, options)
                        write_bytes(self.out / f"{name}.{kind}", content)
                except Exception as error:
                    self.failed[name] = f"Export failed: {error}"
