"""Figures of merit, each beside its baseline. A benchmark is a module with a dict of `PARTS`."""

import math
from dataclasses import dataclass
from pathlib import Path

from workbench.core.progress import Progress, silent

BENCHMARKS = (
    "models",
    "interventions",
    "features",
    "circuits",
    "chronos",
    "sweep",
    "decoders",
    "discovery",
    "forecasts",
    "tables",
    "dashboard",
    "attention",
    "speed",
)
"""For `workbench --help`, which must not import them. `running.py` does."""


@dataclass(frozen=True)
class Settings:
    quick: bool = False
    data: Path | None = None
    progress: Progress = silent

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full


@dataclass(frozen=True)
class Measurement:
    name: str
    value: float | None
    unit: str = ""
    target: float | None = None
    met: bool | None = None
    interval: tuple[float, float] | None = None
    """95%, from resampling the tasks."""

    def describe(self) -> str:
        text = "undefined" if self.value is None else f"{self.value:.4g} {self.unit}".strip()
        if self.interval:
            text += " [{:.3g}, {:.3g}]".format(*self.interval)
        verdict = "met" if self.met else "MISSED"
        return text if self.target is None else f"{text}  (target {self.target:.4g}: {verdict})"


def measured(
    name: str,
    result: float | tuple[float, float, float],
    unit: str = "",
    at_least: float | None = None,
    at_most: float | None = None,
) -> Measurement:
    """From a value, or (value, low, high). With both bounds, the lower is shown as the target."""
    value, *bounds = map(float, result if isinstance(result, tuple) else [result])
    target = at_most if at_least is None else at_least
    met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
    has_interval = bool(bounds) and math.isfinite(sum(bounds)) and bounds[0] < bounds[1]
    return Measurement(
        name,
        value if math.isfinite(value) else None,
        unit,
        None if target is None else float(target),
        None if target is None else bool(met),
        (bounds[0], bounds[1]) if has_interval else None,
    )
