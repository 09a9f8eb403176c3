"""Growing a family of lines: by multiples of its frequency, and by a faint fundamental below it."""

from dataclasses import replace

import numpy as np

from workbench.series.polishing import KEEP_HARMONIC, REPORT_HARMONIC, needed_evidence
from workbench.series.search_state import BRIEF_FIT, WORTH_A_LOOK, SearchState
from workbench.series.structure import SHARPEST, Family
from workbench.series.trials import Trial

_MAX_ROUNDS = 4
_MULTIPLES_AHEAD = 6
_DIVISORS = np.arange(2, 9)
_LARGEST_LIKELY_DIVISOR = 3
_CYCLES_FOR_A_DIVISOR = 1.5
"""With few cycles of a slower fundamental, any slow peak would pass for it."""

# Telling a harmonic from the leakage of a line beside it
_SHARP_BANDWIDTH = 0.3
_NEIGHBOURS = np.array([-3, -2, -1.2, 1.2, 2, 3])
"""Where to look for that line, in cycles per span from the harmonic."""
_LEAKAGE_RATIO = 3
"""How many times the harmonic's gain it must have."""


def add_harmonics(state: SearchState, index: int) -> None:
    """Grow family `index` for as long as it gains."""
    for _ in range(_MAX_ROUNDS):
        is_lowered = _lower_fundamental(state, index)
        is_extended = _add_multiples(state, index)
        if not (is_lowered or is_extended):
            return


def _strongest_first(trials: list[Trial]) -> list[Trial]:
    return sorted(trials, key=lambda trial: -trial.gain)


def _is_leakage(state: SearchState, harmonic: Trial, family: Family) -> bool:
    """Whether a sharp family's harmonic only catches the edge of another line beside it."""
    if family.bandwidth > _SHARP_BANDWIDTH or harmonic.gain < KEEP_HARMONIC:
        return False
    enough = max(_LEAKAGE_RATIO * harmonic.gain, needed_evidence(harmonic.frequency))
    return any(trial.gain > enough for trial in state.try_free(harmonic.frequency + _NEIGHBOURS))


def _add_multiples(state: SearchState, index: int) -> bool:
    family = state.structure.families[index]
    value = state.log_likelihood
    added = 0
    multiples = np.arange(1, family.multiples.max() + _MULTIPLES_AHEAD + 1)
    for trial in _strongest_first(state.try_free(family.frequency * multiples, are_harmonics=True)):
        if trial.gain < WORTH_A_LOOK or added >= state.room:
            break
        if _is_leakage(state, trial, family):
            continue
        line = state.line(trial, family)
        larger = state.structure.with_family(index, family.with_lines(*family.lines, line))
        gain = larger.log_likelihood(state.subset) - value
        if gain > KEEP_HARMONIC:
            family = family.with_lines(*family.lines, replace(line, evidence=gain))
            value += gain
            added += 1
    if not added:
        return False
    grown = state.structure.with_family(index, family)
    return state.accept_if(grown, gains=0.0, iterations=BRIEF_FIT)


def _lower_fundamental(state: SearchState, index: int) -> bool:
    """Try the family's frequency as a harmonic of a slower, fainter line."""
    family = state.structure.families[index]
    fewest_cycles = _CYCLES_FOR_A_DIVISOR * _DIVISORS * family.multiples.max() ** 0.5
    divisors = _DIVISORS[family.frequency / _DIVISORS >= fewest_cycles]
    trials = _strongest_first(state.try_free(family.frequency / divisors))
    if not trials or trials[0].gain < KEEP_HARMONIC or not state.room:
        return False
    fundamental = trials[0]
    divisor = round(family.frequency / fundamental.frequency)
    lines = tuple(replace(line, multiple=line.multiple * divisor) for line in family.lines)
    bandwidth = max(family.bandwidth / divisor**family.growth, SHARPEST)
    lowered = Family(fundamental.frequency, bandwidth, lines, family.growth)
    lowered = lowered.with_lines(state.line(fundamental, lowered), *lines)
    if divisor <= _LARGEST_LIKELY_DIVISOR:
        needed = REPORT_HARMONIC + np.log(len(divisors))
    else:  # a small fraction is as good as a frequency that was searched for
        needed = needed_evidence(family.frequency)
    start = state.structure.with_family(index, lowered)
    return state.accept_if(start, gains=needed, iterations=BRIEF_FIT)
