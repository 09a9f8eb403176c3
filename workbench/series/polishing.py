"""After the search: drop needless components, then sharpen and weigh the rest."""

from dataclasses import replace

import numpy as np

from workbench.kernels.linear_time import posterior_mean
from workbench.series.search_state import BRIEF_FIT, SearchState
from workbench.series.series import Series
from workbench.series.structure import N_BACKGROUND, Structure

KEEP_HARMONIC = 2.0
"""Nats that keep a harmonic in the kernel."""
REPORT_HARMONIC = 5.0
"""Nats that a harmonic needs to be reported: few, since its frequency was not searched for."""
_NEWTON_STEPS = 3
_LARGEST_STEP = 0.08
"""Of the frequency, for finite differences."""
_MAX_STEPS_MOVED = 3
"""In one Newton step. So many of the largest must not reach zero."""
_SETTLED = 0.5
"""Nats under which a Newton step is the last."""
_NEW_PEAK = 4.5
"""Nats, beyond the logarithm of the frequency."""
_MAX_POINTS_WEIGHED = 20_000
_STEADY_BANDWIDTH = 0.05
"""In cycles per span: a narrower line does not wander within the series."""
_LEEWAY = 2.0
"""Nats that an accepted peak may lose to later ones and still stay."""

# Giving back to the noise
_SHORT_MEMORY = 0.8
"""The correlation between neighbouring points under which a component could pass for noise."""
_NOTICEABLE = 0.05
"""Of the noise's variance."""
_BACKGROUND_EVIDENCE = 4.0
"""Nats that a weight and a bandwidth seldom gain by chance."""
_FADED = 1e-12


def needed_evidence(frequency: float) -> float:
    """Nats that a new peak must gain. The more cycles, the more frequencies could have won."""
    return float(np.log(frequency) + _NEW_PEAK)


def _could_be_noise(state: SearchState, components: slice) -> bool:
    part = state.structure.kernel.take(components)
    envelope = replace(part, frequencies=np.zeros_like(part.frequencies))
    variance = part.weights.sum()
    correlation = envelope.at(np.array(state.sampling.typical_step)) / variance
    return correlation < _SHORT_MEMORY and variance > _NOTICEABLE * state.structure.noise_var


def _try_as_noise(state: SearchState, without: Structure, evidence: float) -> None:
    freed = state.structure.kernel.weights.sum() - without.kernel.weights.sum()
    start = replace(without, noise_var=without.noise_var + freed)
    state.accept_if(start, gains=-evidence, iterations=BRIEF_FIT)


def reclaim_noise(state: SearchState) -> None:
    """Give back to the noise what only looks like structure, unless the likelihood needs it.

    A component that forgets itself within a step or two fits white noise as well as the noise term
    does. The fit may then leave it most of the noise, whose size would be understated.
    """
    end = N_BACKGROUND + len(state.structure.lines)
    for index in reversed(range(len(state.structure.families))):
        family = state.structure.families[index]
        start = end - len(family.lines)
        if _could_be_noise(state, slice(start, end)):
            without = state.structure.with_family(index, None)
            _try_as_noise(state, without, needed_evidence(family.frequency))
        end = start
    for index in range(N_BACKGROUND):
        if _could_be_noise(state, slice(index, index + 1)):
            weights = state.structure.background_weights.copy()
            weights[index] = _FADED
            without = replace(state.structure, background_weights=weights)
            _try_as_noise(state, without, _BACKGROUND_EVIDENCE)


def prune(structure: Structure, series: Series) -> Structure:
    """Drop lines that later ones made needless, and credit those that they made clearer."""
    value = structure.log_likelihood(series)
    for index in reversed(range(len(structure.families))):
        for position in reversed(range(len(structure.families[index].lines))):
            family = structure.families[index]
            line = family.lines[position]
            if line.is_frozen:
                continue
            before, after = family.lines[:position], family.lines[position + 1 :]
            without = structure.with_family(index, family.with_lines(*before, *after))
            loss = value - without.log_likelihood(series)
            is_alone = not (before or after)
            needed = needed_evidence(family.frequencies[0]) - _LEEWAY if is_alone else KEEP_HARMONIC
            if loss < needed:
                structure = without
                value -= loss
            elif line.evidence < min(REPORT_HARMONIC, loss):
                credited = family.with_lines(*before, replace(line, evidence=loss), *after)
                structure = structure.with_family(index, credited)
    return structure


def _shifted(structure: Structure, index: int, shift: float, std: float = 0.0) -> Structure:
    family = structure.families[index]
    moved = replace(family, frequency=family.frequency + shift, frequency_std=std)
    return structure.with_family(index, moved)


def sharpen(structure: Structure, series: Series) -> Structure:
    """Newton steps on each frequency; the likelihood's curvature is the precision."""
    centre = structure.log_likelihood(series)
    for index, family in enumerate(structure.families):
        strength = sum(line.evidence * line.multiple**2 for line in family.lines)
        step = (0.3 + family.bandwidth) / np.sqrt(strength + 1)
        step = min(step, _LARGEST_STEP * family.frequency)
        for _ in range(_NEWTON_STEPS):
            below, above = (
                _shifted(structure, index, s).log_likelihood(series) for s in (-step, step)
            )
            if not np.isfinite(below + above):
                break
            curvature = max((2 * centre - below - above) / step**2, (1 + family.bandwidth) ** -2)
            reach = _MAX_STEPS_MOVED * step
            shift = float(np.clip((above - below) / (2 * step * curvature), -reach, reach))
            gain = _shifted(structure, index, shift).log_likelihood(series) - centre
            structure = _shifted(structure, index, shift if gain > 0 else 0.0, curvature**-0.5)
            centre += max(gain, 0)
            if gain < _SETTLED:
                break
    return structure


def weigh(structure: Structure, series: Series) -> Structure:
    """Measure each line's share of the variance, and give sharp lines that as their weight.

    For a line that never wanders, the likelihood hardly tells a small weight from the right one
    so long as weight × bandwidth, the rate of its drift, stays the same.
    """
    kernel = structure.kernel
    alpha = structure.covariance(series).solve(series.z)
    at = series.thinned(_MAX_POINTS_WEIGHED).t
    parts = (kernel.take(slice(i, i + 1)) for i in range(N_BACKGROUND, len(kernel.weights)))
    shares = (float(posterior_mean(part, series.t, alpha, at).var()) for part in parts)
    for index, family in enumerate(structure.families):
        lines = [replace(line, share=next(shares)) for line in family.lines]
        rise = sum(line.share for line in lines) / sum(line.weight for line in lines)
        if family.bandwidths.max() < _STEADY_BANDWIDTH and rise > 1:
            lines = [replace(line, weight=max(line.share, line.weight)) for line in lines]
            family = replace(family, bandwidth=family.bandwidth / rise)
        structure = structure.with_family(index, replace(family, lines=tuple(lines)))
    return structure
