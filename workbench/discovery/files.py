"""`discover` on what a table holds, keeping the reader's notes with the result."""

from dataclasses import replace
from typing import Any

from workbench.discovery.pipeline import discover
from workbench.discovery.result import Discovery
from workbench.tables.columns import Dataset


def discover_dataset(data: Dataset, **options: Any) -> Discovery:
    found = discover(data.x, data.y, error=data.error, axis=data.axis, **options)
    return replace(found, warnings=data.notes + found.warnings)
