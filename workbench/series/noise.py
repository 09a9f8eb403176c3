"""Giving back to the noise what only looks like structure.

A component that forgets itself within a step or two fits white noise as well as the noise term
does. The fit may then leave it most of the noise, and the noise's size would be understated.
"""

from dataclasses import replace

import numpy as np

from workbench.series.polishing import needed_evidence
from workbench.series.search_state import BRIEF_FIT, SearchState
from workbench.series.structure import N_BACKGROUND, Structure

_SHORT_MEMORY = 0.8
"""The correlation between neighbouring points under which a component could pass for noise."""
_NOTICEABLE = 0.05
"""Of the noise's variance."""
_BACKGROUND_EVIDENCE = 4.0
"""Nats that a weight and a bandwidth seldom gain by chance."""
_FADED = 1e-12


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
    """Drop each such component unless the likelihood clearly needs it."""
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
