"""Running a benchmark by name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.benchmarks import (
    BENCHMARKS,
    Measurement,
    Settings,
    attention,
    chronos,
    circuits,
    dashboard,
    decoders,
    discovery,
    features,
    forecasts,
    interventions,
    models,
    speed,
    sweep,
    tables,
)
from workbench.core.errors import unknown
from workbench.core.tables import write_csv

PARTS: dict[str, Mapping[str, Any]] = {
    "models": models.PARTS,
    "interventions": interventions.PARTS,
    "features": features.PARTS,
    "circuits": circuits.PARTS,
    "chronos": chronos.PARTS,
    "sweep": sweep.PARTS,
    "decoders": decoders.PARTS,
    "discovery": discovery.PARTS,
    "forecasts": forecasts.PARTS,
    "tables": tables.PARTS,
    "dashboard": dashboard.PARTS,
    "attention": attention.PARTS,
    "speed": speed.PARTS,
}


def run_benchmark(
    name: str, settings: Settings, parts: list[str] | None = None
) -> list[Measurement]:
    if name not in BENCHMARKS:
        raise unknown("benchmark", name, BENCHMARKS)
    available = PARTS[name]
    for part in parts or []:
        if part not in available:
            raise unknown(f"part of {name}", part, available)
    return [figure for part in parts or available for figure in available[part](settings)]


def write_table(figures: list[Measurement], path: Path) -> None:
    rows = [(f.name, f.value, *(f.interval or (None, None)), f.unit) for f in figures]
    write_csv(pd.DataFrame(rows, columns=["name", "value", "low", "high", "unit"]), path)
