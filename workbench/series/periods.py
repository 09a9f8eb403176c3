"""Which of a fitted model's lines are true periods, and which are harmonics or aliases."""

from dataclasses import dataclass, replace

import numpy as np

from workbench.core.arrays import Array
from workbench.series.polishing import REPORT_HARMONIC, needed_evidence
from workbench.series.proposals import CALENDAR
from workbench.series.sampling import MIN_CYCLES, Sampling
from workbench.series.series import Series, Units
from workbench.series.structure import N_BACKGROUND, Family, Line, Structure
from workbench.series.trials import try_aliases

_WIDEST_PEAK = 0.17
"""A line whose half-width is over this share of its frequency is background, not a period."""
FAINTEST = 1e-12
_AT_NYQUIST = 0.5
"""In cycles per span."""

# Marking harmonics
_STANDARD_ERRORS = 3
_MAX_SLACK = 0.05
"""A ratio of periods counts as whole within so many standard errors, but no farther than this."""
_LAST_LOW_HARMONIC = 4
_MAX_RISE_IF_LOW = 30
"""How many times stronger than all before it a low harmonic may be."""
_NEAR_HARMONICS = 3
_MAX_RISE_IF_HIGH = 3
"""How many times stronger than the near ones before it a high harmonic may be."""

# Naming aliases
_MAX_ALIASES = 3
_ALIAS_SHARE = 0.8
_ALIAS_NATS = 10
"""An alias has at least that share of the line's gain, and falls short of it by less than this."""
_LONGEST_FOR_ALIASES = 20_000

# A peak's flanks in the periodogram
_FLANK_SHARE = 0.3
_NARROWEST_FLANK = 6
"""A flank's width is that share of the frequency, and at least so many cycles per span."""
_MIN_FLANK_BINS = 8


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
    """Who proposed it: "decoder", "periodogram" or "calendar"."""
    harmonic_of: float | None
    """The fundamental's period."""
    evidence: float
    """The gain in log likelihood, in nats."""
    aliases: tuple[float, ...] = ()
    """Other periods that, at these times, fit nearly as well."""
    input: int = 0
    """The column of x, for an additive kernel."""
    component: int = 0
    """Its index in that input's part of the kernel; −1 for the calendar's, which has none."""


@dataclass(frozen=True)
class Contrast:
    """A periodogram in which a true peak tops both its flanks by `factor`."""

    frequencies: Array
    power: Array
    factor: float
    lobe: float
    """The half-width of a sharp line there; the flanks start beyond it."""


def _multiple(base: Period, peak: Period) -> int:
    """How many times `peak` fits into `base`, or 0 if not a whole number of times."""
    ratio = base.period / peak.period
    error = np.hypot(base.period_std / base.period, peak.period_std / peak.period)
    slack = min(_STANDARD_ERRORS * ratio * error + 1e-6, _MAX_SLACK)
    return round(ratio) if abs(ratio - round(ratio)) <= slack else 0


def _is_harmonic(peak: Period, base: Period, others: list[Period]) -> bool:
    multiple = _multiple(base, peak)
    weights = {_multiple(base, other): other.weight for other in others}
    lower = {k: weight for k, weight in weights.items() if 0 < k < multiple}
    if multiple <= _LAST_LOW_HARMONIC:
        return bool(lower) and peak.weight < _MAX_RISE_IF_LOW * max(lower.values())
    # A day is a seventh of a week, but not its harmonic: it towers over the ones before it.
    near = [weight for k, weight in lower.items() if k >= multiple - _NEAR_HARMONICS]
    return bool(near) and peak.weight < _MAX_RISE_IF_HIGH * max(near)


def _fundamental(peak: Period, others: list[Period]) -> float | None:
    """The longest period that this one divides, unless it is a strong cycle in its own right."""
    return max((base.period for base in others if _is_harmonic(peak, base, others)), default=None)


def _aliases(structure: Structure, index: int, series: Series, sampling: Sampling) -> list[float]:
    if len(series.t) > _LONGEST_FOR_ALIASES or not len(sampling.window_peaks):
        return []
    own, rivals = try_aliases(structure, index, series, sampling)
    enough = max(_ALIAS_SHARE * own.gain, own.gain - _ALIAS_NATS)
    return [rival.frequency for rival in rivals[:_MAX_ALIASES] if rival.gain > enough]


def _stands_out(family: Family, contrast: Contrast) -> bool:
    """Whether a line rises above the periodogram on both its sides.

    The model's background cannot follow a spectrum that ends in a cliff, as a smoothed series'
    does. It then fills the plateau with lines, which fit well but are not peaks.
    """
    for centre, width in zip(family.frequencies, family.bandwidths, strict=True):
        near = max(2 * width, contrast.lobe)
        far = near + max(_FLANK_SHARE * centre, _NARROWEST_FLANK)
        cuts = np.searchsorted(contrast.frequencies, centre + np.array([-far, -near, near, far]))
        _, left, peak, right, _ = np.split(contrast.power, cuts)
        floors = [np.median(side) for side in (left, right) if len(side) >= _MIN_FLANK_BINS]
        if peak.max(initial=0) > contrast.factor * max(floors, default=0):
            return True
    return False


def _is_sure(line: Line, frequency: float, sampling: Sampling) -> bool:
    """A faint fundamental is vouched for by its harmonics, and a harmonic by its fundamental.

    That fails from two typical steps down, where a harmonic may be the alias of anything slower.
    """
    if line.multiple == 1:
        return True
    if frequency < 0.5 / sampling.typical_step - _AT_NYQUIST:
        return line.evidence >= REPORT_HARMONIC
    return not sampling.on_grid and line.evidence >= needed_evidence(frequency)


def report_periods(
    structure: Structure,
    series: Series,
    sampling: Sampling,
    units: Units,
    band: tuple[float, float],
    contrast: Contrast,
) -> list[Period]:
    """The true peaks within `band` (cycles per span), strongest first."""
    low, high = max(band[0], MIN_CYCLES), band[1]
    total = max(sum(line.share for line in structure.lines), 1.0)
    peaks = []
    component = N_BACKGROUND - 1
    for index, family in enumerate(structure.families):
        # Elsewhere strong lines leak all over the periodogram, and would mask weak ones.
        is_clear = not sampling.is_dense_grid or _stands_out(family, contrast)
        for line, f, width in zip(family.lines, family.frequencies, family.bandwidths, strict=True):
            component += 1
            is_peak = _is_sure(line, f, sampling) and width < _WIDEST_PEAK * f
            is_peak &= is_clear or line.source == CALENDAR
            if sampling.on_grid and f > sampling.top - _AT_NYQUIST:
                f = sampling.top  # so near, a line and its alias are one: a cycle of two rows
            if not (is_peak and low <= f <= high and line.share > FAINTEST):
                continue
            is_first = line is family.lines[0]
            aliases = _aliases(structure, index, series, sampling) if is_first else []
            peaks.append(
                Period(
                    period=float(units.span / f),
                    period_std=float(units.span / f * family.frequency_std / family.frequency),
                    bandwidth=float(width / units.span),
                    weight=float(line.share / total),
                    source=line.source,
                    harmonic_of=None,
                    evidence=float(line.evidence),
                    aliases=tuple(units.span / alias for alias in aliases),
                    component=component,
                )
            )
    marked = [replace(peak, harmonic_of=_fundamental(peak, peaks)) for peak in peaks]
    return sorted(marked, key=lambda peak: -peak.weight)
