"""What a figure calls a model."""

from collections.abc import Iterable
from pathlib import PurePath

from workbench.models.checkpoints import shipped
from workbench.models.registry import registered_models


def _ending(source: str, n_parts: int) -> str:
    return "/".join(PurePath(source).parts[-n_parts:])


def _short(source: str, others: set[str]) -> str:
    if not PurePath(source).is_absolute():
        return source
    parts = PurePath(source).parts
    if len(parts) > 2 and parts[-2] == "steps" and parts[-1].isdecimal():
        run = str(PurePath(source).parents[1])
        return f"{_short(run, others - {source})}@{parts[-1]}"
    run, at, step = source.rpartition("@")
    if at and step.isdecimal():
        return f"{_short(run, others - {source})}@{step}"
    for n_parts in range(1, len(parts)):
        name = _ending(source, n_parts)
        is_shared = any(_ending(other, n_parts) == name for other in others - {source})
        if not (is_shared or name.isdecimal()):
            return name
    return source


def short_names(sources: Iterable[str]) -> dict[str, str]:
    """For each name or path, the shortest ending that tells it apart. A snapshot is RUN@STEP.

    A folder never gets the name of a shipped or registered model, even one that is not shown.
    """
    distinct = dict.fromkeys(sources)
    taken = {*distinct, *shipped("model"), *registered_models()}
    return {source: _short(source, taken) for source in distinct}
