"""Progress reporting that the command line, the dashboard and notebooks plug into."""

import sys
import threading
import time
from collections.abc import Callable
from html import escape
from typing import Any

Progress = Callable[[str, int, int], None]
"""Called with (what, done, total). It may raise to cancel the work."""
_SECONDS_BETWEEN_UPDATES = 0.5


def silent(what: str, done: int, total: int) -> None:
    """Report nothing."""


class _CellBar:
    """One bar for a running cell. It shows once the cell has taken a while, and goes with it."""

    def __init__(self) -> None:
        self._updated: float | None = None
        self._handle: Any = None

    def report(self, shell: Any, what: str, done: int, total: int) -> None:
        from IPython.display import HTML, display

        now = time.monotonic()
        if self._updated is None:
            self._updated = now
            shell.events.register("post_execute", self._clear)
        if now - self._updated < _SECONDS_BETWEEN_UPDATES:
            return
        self._updated = now
        bar = HTML(f'<progress value="{done}" max="{total}"></progress> {escape(what)}')
        if self._handle is None:
            self._handle = display(bar, display_id=True)
        else:
            self._handle.update(bar)

    def _clear(self) -> None:
        from IPython.display import HTML

        if self._handle is not None:
            self._handle.update(HTML(""))
        self._updated = self._handle = None


_BAR = _CellBar()


def in_notebook(what: str, done: int, total: int) -> None:
    """The default: a bar in Jupyter, and nothing elsewhere."""
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    if hasattr(shell, "kernel") and threading.current_thread() is threading.main_thread():
        _BAR.report(shell, what, done, total)
