"""Work in the background, with progress and cancel."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

from workbench.support.errors import InputError, MissingPart
from workbench.support.progress import Progress

_MOST_KEPT, _MOST_RUNNING = 500, 64
_ABANDONED_AFTER_SECONDS = 150  # browsers poll a hidden tab only once a minute


class Cancelled(BaseException):
    """Raised inside the work; not an Exception, so that no handler there swallows it."""


def describe(error: Exception) -> str:
    """For the page. What is not the user's mistake is also logged in full."""
    if isinstance(error, InputError):
        return str(error)
    logging.getLogger(__name__).error("A view failed", exc_info=error)
    return f"Something went wrong ({type(error).__name__}); the server's log has the details."


class Job:
    def __init__(
        self, key: Hashable, work: Callable[[Progress], Any], needs_watching: bool
    ) -> None:
        self.key, self.needs_watching = key, needs_watching
        self.status = ("starting", 0, 1)
        self.result: Any = None
        self.error: str | None = None
        self.lacks_a_part = False
        self.is_cancelled, self.last_seen = False, time.monotonic()
        self.finished = threading.Event()
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def _report(self, what: str, done: int, total: int) -> None:
        is_abandoned = (
            self.needs_watching and time.monotonic() - self.last_seen > _ABANDONED_AFTER_SECONDS
        )
        if self.is_cancelled or is_abandoned:
            raise Cancelled
        self.status = (what, done, total)

    def _run(self, work: Callable[[Progress], Any]) -> None:
        try:
            self.result = work(self._report)
        except Cancelled:
            self.is_cancelled = True
        except Exception as error:
            self.error = describe(error)
            self.lacks_a_part = isinstance(error, MissingPart)
        finally:
            self.finished.set()


class Jobs:
    """At most one job for each owner: a view in one browser tab, or a sweep."""

    def __init__(self) -> None:
        self._jobs: OrderedDict[Hashable, Job] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, owner: Hashable) -> Job | None:
        return self._jobs.get(owner)

    def ensure(
        self,
        owner: Hashable,
        key: Hashable,
        work: Callable[[Progress], Any],
        restart: bool = False,
        needs_watching: bool = True,
    ) -> Job:
        """The owner's job for `key`; one for another key is cancelled and replaced."""
        with self._lock:
            job = self._jobs.pop(owner, None)
            if job is None or job.key != key or restart:
                if job:
                    job.is_cancelled = True
                running = [
                    other for other, held in self._jobs.items() if not held.finished.is_set()
                ]
                if len(running) >= _MOST_RUNNING:
                    raise InputError("The server is busy; try again in a moment.")
                if len(self._jobs) >= _MOST_KEPT:
                    del self._jobs[next(other for other in self._jobs if other not in running)]
                job = Job(key, work, needs_watching)
            job.last_seen = time.monotonic()
            self._jobs[owner] = job
            return job
