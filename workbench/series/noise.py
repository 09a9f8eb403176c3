"""Giving back to the noise what only looks like structure.

A component that forgets itself within a step or two fits white noise as well as the noise term
does. The fit may then leave it most of the noise, and the noise's size would be understated.
"""

from dataclasses import replace

import numpy as np

from workbench.series.draft import BRIEF_FIT, Draft
from workbench.series.polishing import needed_evidence
from workbench.series.structure import N_BACKGROUND, Structure

_SHORT_MEMORY = 0.8
"""The correlation between neighbouring points under which a component could pass for noise."""
_NOTICEABLE = 0.05
"""Of the noise's variance."""
_BACKGROUND_EVIDENCE = 4.0
"""Nats that a weight and a bandwidth seldom gain by chance."""
_FADED = 1e-12


def _could_be_noise(draft: Draft, components: slice) -> bool:
    part = draft.structure.kernel.take(components)
    envelope = replace(part, frequencies=np.zeros_like(part.frequencies))
    variance = part.weights.sum()
    correlation = envelope.at(np.array(draft.sampling.typical_step)) / variance
    return correlation < _SHORT_MEMORY and variance > _NOTICEABLE * draft.structure.noise_var


def _try_as_noise(draft: Draft, without: Structure, evidence: float) -> None:
    freed = draft.structure.kernel.weights.sum() - without.kernel.weights.sum()
    start = replace(without, noise_var=without.noise_var + freed)
    draft.accept_if(start, gains=-evidence, iterations=BRIEF_FIT)


def reclaim_noise(draft: Draft) -> None:
    """Drop each such component unless the likelihood clearly needs it."""
    end = N_BACKGROUND + len(draft.structure.lines)
    for index in reversed(range(len(draft.structure.families))):
        family = draft.structure.families[index]
        start = end - len(family.lines)
        if _could_be_noise(draft, slice(start, end)):
            without = draft.structure.with_family(index, None)
            _try_as_noise(draft, without, needed_evidence(family.frequency))
        end = start
    for index in range(N_BACKGROUND):
        if _could_be_noise(draft, slice(index, index + 1)):
            weights = draft.structure.background_weights.copy()
            weights[index] = _FADED
            without = replace(draft.structure, background_weights=weights)
            _try_as_noise(draft, without, _BACKGROUND_EVIDENCE)
