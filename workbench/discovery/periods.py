"""Which of a fitted model's lines are true periods, and which are harmonics or aliases."""

from dataclasses import dataclass, replace

import numpy as np

from workbench.discovery.sampling import FEWEST_CYCLES, Sampling
from workbench.discovery.search import HARMONIC_EVIDENCE, try_lines
from workbench.discovery.series import Series, Units
from workbench.discovery.structure import N_BACKGROUND, Structure

_WIDEST_PEAK = 0.17
"""A line whose half-width is over this share of its frequency is background, not a period."""
_ALIAS_SHARE = 0.8
_FAINTEST = 1e-8


@dataclass(frozen=True)
class Period:
    """Periods are in x's unit."""

    period: float
    period_std: float
    bandwidth: float
    """The peak's half-width at half height, in cycles per unit of x."""
    weight: float
    """Its share of y's variance."""
    source: str
    """Who proposed it: "decoder" or "periodogram"."""
    harmonic_of: float | None
    """The fundamental's period."""
    evidence: float
    """The gain in log likelihood, in nats."""
    aliases: tuple[float, ...] = ()
    """Other periods that, at these times, fit nearly as well."""
    input: int = 0
    """The column of x, for an additive kernel."""
    component: int = 0
    """Its index in that input's part of the kernel."""


def _fundamental(peak: Period, others: list[Period]) -> float | None:
    """The longest period that this one divides, unless it is a strong cycle in its own right."""
    for base in sorted(others, key=lambda other: -other.period):
        ratio = base.period / peak.period
        multiple = round(ratio)
        slack = 3 * ratio * np.hypot(base.period_std / base.period, peak.period_std / peak.period)
        if multiple < 2 or abs(ratio - multiple) > min(slack + 1e-6, 0.05):
            continue
        # A day is a seventh of a week, but not its harmonic.
        lower = [
            other.weight
            for other in others
            if other.period > peak.period * 1.001
            and abs((k := base.period / other.period) - round(k)) < 0.05
        ]
        if multiple <= 4 or (peak.weight < 2 * max(lower) and multiple <= 6 * (len(lower) + 1)):
            return base.period
    return None


def _aliases(structure: Structure, index: int, series: Series, sampling: Sampling) -> list[float]:
    family = structure.families[index]
    frequency, echoes = family.frequencies[0], sampling.echoes()
    rivals = np.abs(frequency + np.concatenate([-echoes, echoes]))
    rivals = rivals[(rivals > FEWEST_CYCLES) & (np.abs(rivals - frequency) > 1)]
    if not len(rivals):
        return []
    covariance = structure.with_family(index, None).covariance(series)
    own, *trials = try_lines(covariance, series, np.array([frequency, *rivals]))
    close = [trial for trial in trials if trial.gain > max(_ALIAS_SHARE * own.gain, own.gain - 10)]
    return [trial.frequency for trial in sorted(close, key=lambda trial: -trial.gain)[:3]]


def report_periods(
    structure: Structure, series: Series, sampling: Sampling, units: Units, band: tuple[float, float]
) -> list[Period]:
    """The true peaks within `band` (cycles per span), strongest first."""
    # At Nyquist's frequency itself a period cannot be told from its alias.
    low, high = max(band[0], FEWEST_CYCLES), min(band[1], sampling.top - 0.5)
    total = max(sum(line.weight for line in structure.lines), 1.0)
    peaks, component = [], N_BACKGROUND - 1
    for index, family in enumerate(structure.families):
        for line, f, width in zip(family.lines, family.frequencies, family.bandwidths, strict=True):
            component += 1
            is_peak = width < _WIDEST_PEAK * f and line.evidence >= HARMONIC_EVIDENCE
            if not (is_peak and low <= f <= high and line.weight > _FAINTEST):
                continue
            is_first = line is family.lines[0] and len(series.t) <= 20_000
            aliases = _aliases(structure, index, series, sampling) if is_first else []
            peaks.append(
                Period(
                    period=float(units.span / f),
                    period_std=float(units.span / f * family.frequency_std / family.frequency),
                    bandwidth=float(width / units.span),
                    weight=float(line.weight / total),
                    source=line.source,
                    harmonic_of=None,
                    evidence=float(line.evidence),
                    aliases=tuple(units.span / alias for alias in aliases),
                    component=component,
                )
            )
    marked = [replace(peak, harmonic_of=_fundamental(peak, peaks)) for peak in peaks]
    return sorted(marked, key=lambda peak: -peak.weight)
