"""Progress reporting that the command line and the dashboard both plug into."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with (what, done, total). It may raise to cancel the work."""


def silent(what: str, done: int, total: int) -> None:
    """Report nothing."""
