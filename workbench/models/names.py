"""What a figure calls a model."""

from collections.abc import Iterable
from pathlib import PurePath


def _ending(source: str, n_parts: int) -> str:
    return "/".join(PurePath(source).parts[-n_parts:])


def _short(source: str, others: set[str]) -> str:
    if not PurePath(source).is_absolute():
        return source
    parts = PurePath(source).parts
    if len(parts) > 2 and parts[-2] == "steps" and parts[-1].isdecimal():
        run = str(PurePath(source).parents[1])
        return f"{_short(run, others - {run})}@{parts[-1]}"
    for n_parts in range(1, len(parts)):
        name = _ending(source, n_parts)
        is_shared = any(_ending(other, n_parts) == name for other in others - {source})
        if not (is_shared or name.isdecimal()):
            return name
    return source


def short_names(sources: Iterable[str]) -> dict[str, str]:
    """For each name or path, the shortest ending that tells it apart. A snapshot is RUN@STEP."""
    distinct = dict.fromkeys(sources)
    return {source: _short(source, set(distinct)) for source in distinct}
