"""Work in the background, with progress and cancel."""

import logging
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any

from workbench.core.errors import InputError
from workbench.core.progress import Cancelled, Progress
from workbench.core.threads import one_thread

Work = Callable[[Progress], Any]
JOB_THREAD = "workbench job"
_MAX_RUNNING = 64
_ABANDONED_AFTER_SECONDS = 20
"""Long enough for a page to be reloaded and find its job again."""


def describe(error: Exception, worded: Callable[[object], str] = str) -> str:
    """For the page. What is not the user's mistake is also logged in full."""
    if isinstance(error, InputError):
        return worded(error)
    logging.getLogger(__name__).error("A view failed", exc_info=error)
    return f"Something went wrong ({type(error).__name__}); the server's log has the details."


class Job:
    """It stops at its next report of progress once `is_wanted` says no."""

    def __init__(self, work: Work, is_wanted: Callable[[], bool] = lambda: True) -> None:
        self.status = ("working", 0, 1)
        self.result: Any = None
        self.error: str | None = None
        self.is_cancelled = False
        self.finished = threading.Event()
        self._is_wanted = is_wanted
        threading.Thread(target=self._run, args=(work,), name=JOB_THREAD, daemon=True).start()

    def _report(self, what: str, done: int, total: int) -> None:
        if self.is_cancelled or not self._is_wanted():
            self.is_cancelled = True
            raise Cancelled
        self.status = (what, done, total)

    def _run(self, work: Work) -> None:
        try:
            with one_thread():
                self.result = work(self._report)
        except Cancelled:
            pass
        except Exception as error:
            self.error = describe(error)
        finally:
            self.finished.set()


class Jobs:
    """One job for each key, shared by its watchers. A watcher is a card in one browser tab.

    A job that nobody watches is stopped and forgotten, so none holds on to a result.
    """

    def __init__(self) -> None:
        self._jobs: dict[Hashable, Job] = {}
        self._watching: dict[Hashable, tuple[Hashable, float]] = {}
        """For each watcher, its job's key and when it last asked."""
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._jobs)

    def watch(self, watcher: Hashable, key: Hashable, work: Work) -> Job:
        """The job for `key`, started if need be. The watcher leaves its last one."""
        with self._lock:
            self._watching[watcher] = (key, time.monotonic())
            self._forget_unwatched()
            if key not in self._jobs or self._jobs[key].is_cancelled:
                if sum(not job.finished.is_set() for job in self._jobs.values()) >= _MAX_RUNNING:
                    raise InputError("The server is busy; try again in a moment.")
                self._jobs[key] = Job(work, lambda: key in self._watched())
            return self._jobs[key]

    def leave(self, watcher: Hashable) -> None:
        with self._lock:
            self._watching.pop(watcher, None)
            self._forget_unwatched()

    def _watched(self) -> set[Hashable]:
        with self._lock:
            since = time.monotonic() - _ABANDONED_AFTER_SECONDS
            self._watching = {who: seen for who, seen in self._watching.items() if seen[1] > since}
            return {key for key, _ in self._watching.values()}

    def _forget_unwatched(self) -> None:
        watched = self._watched()
        for key, job in list(self._jobs.items()):
            if key not in watched and job.finished.is_set():
                del self._jobs[key]
