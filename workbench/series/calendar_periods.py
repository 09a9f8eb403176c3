"""Periods in the light of the calendar: those that closed hours mimic, and those of events."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from workbench.core.arrays import Array
from workbench.kernels.offsets import offset_levels
from workbench.reading.calendars.calendar import DAY, WEEK, Calendar
from workbench.reading.calendars.civil import DAYS_A_YEAR
from workbench.series.events import Event
from workbench.series.periods import Period
from workbench.series.proposals import CALENDAR
from workbench.series.wording import DAYS_IN

NO_COMPONENT = -1
_MIN_CYCLES_WHILE_OPEN = 2.5
"""A period that fits fewer times between two closures may be the closures' doing."""
_SIDEBAND_SHARE = 0.2
"""Of the weight of the peak that it flanks, at most."""
_STANDARD_ERRORS = 4
_MIN_SLACK = 0.005
_MAX_SLACK = 0.05
"""A ratio counts as whole within so many standard errors, kept between these two."""
_SAME_PERIOD = 0.01


def calendar_cycles(calendar: Calendar) -> list[float]:
    """The day, the week and the year in x's unit, if that is a time."""
    days = DAYS_IN.get(calendar.axis.unit)
    return [cycle / days for cycle in (DAY, WEEK, DAYS_A_YEAR)] if days else []


def _multiple(cycle: float, peak: Period) -> int:
    """How many times `peak` fits into `cycle`, or 0 if not a whole number of times."""
    ratio = cycle / peak.period
    slack = np.clip(
        _STANDARD_ERRORS * ratio * peak.period_std / peak.period, _MIN_SLACK, _MAX_SLACK
    )
    return round(ratio) if abs(ratio - round(ratio)) <= slack else 0


def _multiples(periods: list[Period], cycle: float) -> dict[Period, int]:
    """The peaks that divide `cycle`. Those that divide the day are its own, not the week's."""
    found = {peak: _multiple(cycle, peak) for peak in periods}
    return {peak: k for peak, k in found.items() if k and not (cycle == WEEK and k % 7 == 0)}


def _gathered(periods: list[Period], cycle: float, open_span: float) -> list[Period]:
    """With the fractions of `cycle` as its harmonics, unless one is plainly a cycle itself."""
    multiples = _multiples(periods, cycle)
    mimics = [peak for peak in multiples if open_span < _MIN_CYCLES_WHILE_OPEN * peak.period]
    whole = next((peak for peak, k in multiples.items() if k == 1), None)
    stand_in = whole or next(iter(mimics), None)
    if stand_in is None:
        return periods
    whole = whole or replace(
        stand_in,
        period=stand_in.period * multiples[stand_in],
        period_std=stand_in.period_std * multiples[stand_in],
        aliases=(stand_in.period,),
    )

    def placed(peak: Period) -> Period:
        if peak is stand_in:
            return replace(whole, harmonic_of=None)
        is_part = peak in mimics or peak.harmonic_of or peak.weight < whole.weight
        return replace(peak, harmonic_of=whole.period) if peak in multiples and is_part else peak

    return [placed(peak) for peak in periods]


def _is_sideband(peak: Period, periods: list[Period], cycle: float, span: float) -> bool:
    """Whether it lies a multiple of the closures' frequency from a far stronger peak."""
    if _multiple(cycle, peak) or _multiple(WEEK, peak):
        return False
    for strong in (other for other in periods if peak.weight < _SIDEBAND_SHARE * other.weight):
        error = np.hypot(peak.period_std / peak.period**2, strong.period_std / strong.period**2)
        slack = min(cycle * max(_STANDARD_ERRORS * error, 1 / span), _MAX_SLACK)
        for sign in (1, -1):
            turns = cycle * (1 / peak.period + sign / strong.period)
            if round(turns) and abs(turns - round(turns)) <= slack:
                return True
    return False


def without_mimics(periods: list[Period], calendar: Calendar, span: float) -> list[Period]:
    """With nine rows a day, a daily pattern fits a period of eight hours as well as one of a day.

    So a fraction of the day or week that is seldom seen between two closures is no period of its
    own. Nor are the sidebands that a cycle gets from pausing while the series is closed.
    """
    open_spans = calendar.open_spans
    if not open_spans:
        return periods
    for cycle in open_spans:
        periods = [peak for peak in periods if not _is_sideband(peak, periods, cycle, span)]
    for cycle in (DAY, WEEK):
        periods = _gathered(periods, cycle, open_spans.get(cycle, np.inf))
    fundamentals = {peak.period for peak in periods if peak.harmonic_of is None}
    return [p if p.harmonic_of in fundamentals else replace(p, harmonic_of=None) for p in periods]


def with_events(periods: list[Period], events: Sequence[Event], x: Array, y: Array) -> list[Period]:
    """Each cycle that has events, as a period. y is [points, realisations], with the events in."""
    for cycle in {event.cycle for event in events}:
        own = [event for event in events if event.cycle == cycle]
        weight = float(np.var(offset_levels(own, x), axis=0).mean() / y.var(0).mean())
        same = [peak for peak in periods if abs(peak.period / cycle - 1) < _SAME_PERIOD]
        if same:
            merged = replace(same[0], weight=same[0].weight + weight)
            periods = [merged if peak is same[0] else peak for peak in periods]
        else:
            evidence = sum(event.evidence for event in own)
            exact = Period(
                period=cycle,
                period_std=0.0,
                bandwidth=0.0,
                weight=weight,
                source=CALENDAR,
                harmonic_of=None,
                evidence=evidence,
                component=NO_COMPONENT,
            )
            periods = [*periods, exact]
    return sorted(periods, key=lambda peak: -peak.weight)
