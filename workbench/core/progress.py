"""Progress reporting that the command line, the dashboard and notebooks plug into."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

Progress = Callable[[str, int, int], None]
"""Called with (what, done, total). It may raise to cancel the work."""
_SECONDS_BEFORE_SHOWING = 0.5


class Cancelled(BaseException):
    """Raised by a `Progress`; not an Exception, so that no handler in the work swallows it."""


def silent(what: str, done: int, total: int) -> None:
    """Report nothing."""


class Bar:
    """A `Progress` on stderr. It shows once the work has taken a while, and goes when closed."""

    def __init__(self, **options: Any) -> None:
        usual = {"delay": _SECONDS_BEFORE_SHOWING, "leave": False, "miniters": 0}
        self._bar = tqdm(**usual | options)

    def __call__(self, what: str, done: int, total: int) -> None:
        self._bar.total = total
        self._bar.set_description_str(what, refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        self._bar.close()


_cell_bars: list[Bar] = []
"""The running cell's, if it has reported anything."""


def _end_cell() -> None:
    while _cell_bars:
        _cell_bars.pop().close()


def in_notebook(what: str, done: int, total: int) -> None:
    """The default: a bar in Jupyter, and nothing elsewhere."""
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    if shell and hasattr(shell, "kernel") and threading.current_thread() is threading.main_thread():
        if not _cell_bars:
            _cell_bars.append(Bar())
            shell.events.register("post_execute", _end_cell)
        _cell_bars[0](what, done, total)
