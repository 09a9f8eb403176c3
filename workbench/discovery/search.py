"""Add proposed peaks to the model one at a time, for as long as the likelihood supports them."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import find_peaks

from workbench.discovery.proposals import Proposal
from workbench.discovery.sampling import FEWEST_CYCLES, Sampling
from workbench.discovery.series import Series
from workbench.discovery.structure import N_BACKGROUND, SHARPEST, Family, Fitter, Line, Structure
from workbench.gp.linear_time import Covariance
from workbench.support.arrays import Array
from workbench.support.progress import Progress, silent

DECODER, PERIODOGRAM = "decoder", "periodogram"
MOST_POINTS_TO_FIT = 2500
HARMONIC_EVIDENCE = 5.0
"""Nats that a harmonic needs to be reported: few, since its frequency was not searched for."""
_KEEP_HARMONIC = 2.0
_MOST_FAILURES = 2
_MOST_SUBDIVISIONS = 8


def needed_evidence(frequency: float) -> float:
    """Nats that a new peak must gain. The more cycles, the more frequencies could have won."""
    return float(np.log(frequency) + 4.5)


@dataclass(frozen=True)
class _Trial:
    """A sharp line added to a model with everything else held fixed."""

    frequency: float
    weight: float
    gain: float


def try_lines(covariance: Covariance, series: Series, frequencies: Array) -> list[_Trial]:
    """Each line's best variance and its gain, in closed form from the whitened sinusoids."""
    trials, count = [], series.z.shape[1]
    at_once = max(int(4e6 / len(series.t)), 1)
    for number, frequency in enumerate(frequencies):
        if number % at_once == 0:
            turns = np.exp(2j * np.pi * np.outer(series.t, frequencies[number : number + at_once]))
            white, pairs = np.hsplit(covariance.whiten(np.hstack([series.z, turns.view(float)])), [count])
        waves = pairs[:, 2 * (number % at_once) :][:, :2]
        information, axes = np.linalg.eigh(waves.T @ waves)
        information = information.clip(1e-12)
        found = ((axes.T @ (waves.T @ white)) ** 2).mean(1)
        weight = max((found.sum() - information.sum()) / (information**2).sum(), 1e-12)
        spread = weight * information
        gain = 0.5 * count * (weight * found / (1 + spread) - np.log1p(spread)).sum()
        trials.append(_Trial(float(frequency), weight, float(gain)))
    return trials


class Search:
    def __init__(
        self,
        series: Series,
        sampling: Sampling,
        proposals: list[Proposal],
        sources: Collection[str],
        band: tuple[float, float],
    ) -> None:
        self.series, self.sampling, self.proposals, self.sources = series, sampling, proposals, sources
        self.low, self.high = max(band[0], FEWEST_CYCLES), min(band[1], sampling.top)
        self.fitter = Fitter(series.thinned(MOST_POINTS_TO_FIT), sampling, len(series.t))
        # Each line costs memory for every point.
        self.most_lines = int(np.clip(1.2e7 / len(series.t), 6, min(24, len(series.t) // 4 + 6)))
        self.structure, self.value = self.fitter.fit_background()
        self.rejected: list[float] = []

    def run(self, progress: Progress = silent) -> Structure:
        failures = 0
        while failures < _MOST_FAILURES and len(self.structure.lines) < self.most_lines:
            progress("testing peaks", len(self.structure.lines), self.most_lines)
            trial = self._best_candidate()
            if trial is None:
                break
            if self._add_family(trial):
                self._add_harmonics(len(self.structure.families) - 1)
            else:
                failures += 1
            self.rejected.append(trial.frequency)
        for index in range(len(self.structure.families)):
            self._add_harmonics(index)
        if self.structure.families:
            self._accept_if(self.fitter.revived(self.structure), 0.0)
            self._prune()
        return self._sharpened()

    def _source(self, frequency: float) -> str | None:
        if any(p.low <= frequency <= p.high for p in self.proposals):
            return DECODER
        return PERIODOGRAM if PERIODOGRAM in self.sources else None

    def _is_taken(self, frequencies: Array) -> Array:
        kernel = self.structure.kernel
        centres, widths = kernel.frequencies[N_BACKGROUND:], kernel.bandwidths[N_BACKGROUND:]
        reach = 1 + np.minimum(2 * widths, 0.02 * centres)
        return (np.abs(frequencies[:, None] - centres) < reach).any(1)

    def _best_candidate(self) -> _Trial | None:
        """Peaks of the periodogram of what the model leaves unexplained, ranked by their gain."""
        covariance = self.structure.covariance(self.series)
        frequencies, power = self.sampling.power(covariance.whiten(self.series.z).clip(-5, 5))
        peaks = find_peaks(np.pad(power, 1), height=1.0)[0] - 1
        peaks = peaks[(frequencies[peaks] >= self.low) & (frequencies[peaks] <= self.high)]
        promise = self.series.z.shape[1] * (power[peaks] - 1) - np.log(frequencies[peaks])
        ranked = frequencies[peaks[np.argsort(-promise)[:5000]]]
        tried = (np.abs(ranked[:, None] - np.array(self.rejected)) < 1).any(1)
        ranked = ranked[~tried & ~self._is_taken(ranked)]
        proposed = np.zeros(len(ranked), bool)
        for proposal in self.proposals:
            proposed |= (ranked >= proposal.low) & (ranked <= proposal.high)
        width = 3 if self.sampling.on_grid else 8  # uneven times have aliases to choose among
        chosen = [*ranked[proposed][:3], *ranked[: width * (PERIODOGRAM in self.sources)]]
        trials = try_lines(covariance, self.series, np.unique(chosen))
        if not trials:
            return None
        best = max(trials, key=lambda trial: trial.gain - np.log(trial.frequency))
        nearby = (best.frequency + np.array([-0.08, 0.08])).clip(max=self.high)
        return max([best, *try_lines(covariance, self.series, nearby)], key=lambda trial: trial.gain)

    def _accept_if(self, start: Structure, needed: float) -> float | None:
        """Fit from `start`; keep the result, and return its gain, if it gains what is `needed`."""
        fitted, value = self.fitter.fit(start)
        gain = value - self.value
        if gain <= needed:
            return None
        self.structure, self.value = fitted, value
        return gain

    def _add_family(self, trial: _Trial) -> bool:
        f, index = trial.frequency, len(self.structure.families)
        line = Line(1, trial.weight, self._source(f) or DECODER)
        needed = needed_evidence(f)
        # A peak that wanders is many weak lines, so wider starts carry more variance.
        shapes = [(0.03, 1.0), *((share * f, 1 + share * f) for share in (0.003, 0.015, 0.06))]
        starts = [
            self.structure.with_family(index, Family(f, width, (replace(line, weight=more * line.weight),)))
            for width, more in shapes
            if width >= 0.03
        ]
        start = max(starts, key=lambda structure: structure.log_likelihood(self.fitter.series))
        if (gain := self._accept_if(start, needed)) is not None:
            family = self.structure.families[index]
            lines = (replace(family.lines[0], evidence=max(gain, trial.gain * self.fitter.is_subset)),)
            self.structure = self.structure.with_family(index, replace(family, lines=lines))
        elif self.fitter.is_subset and trial.gain > needed + 2:
            faint = replace(line, evidence=trial.gain, is_frozen=True)
            self.structure = self.structure.with_family(index, Family(f, SHARPEST, (faint,)))
            self.value = self.structure.log_likelihood(self.fitter.series)
        return len(self.structure.families) > index

    def _add_harmonics(self, index: int) -> None:
        """Try multiples of a family's frequency, and fractions: the fundamental may be faint."""
        for _ in range(4):
            divided = self._subdivide(index)
            if not self._extend(index) and not divided:
                return

    def _usable(self, frequencies: Array) -> Array:
        inside = (frequencies >= self.low) & (frequencies <= self.high + 0.5)
        return inside & ~self._is_taken(frequencies) & [bool(self._source(f)) for f in frequencies]

    def _with_line(self, base: Structure, index: int, family: Family, trial: _Trial) -> Structure:
        multiple = round(trial.frequency / family.frequency)
        weight = trial.weight * (1 + family.bandwidth * multiple**family.growth)
        line = Line(multiple, weight, self._source(trial.frequency) or DECODER)
        return base.with_family(index, replace(family, lines=(*family.lines, line)))

    def _with_evidence(self, structure: Structure, index: int, evidence: float) -> Structure:
        family = structure.families[index]
        lines = (*family.lines[:-1], replace(family.lines[-1], evidence=evidence))
        return structure.with_family(index, replace(family, lines=lines))

    def _extend(self, index: int) -> bool:
        family, subset = self.structure.families[index], self.fitter.series
        frequencies = family.frequency * np.arange(1, family.multiples.max() + 7)
        frequencies = frequencies[self._usable(frequencies)]
        trials = try_lines(self.structure.covariance(subset), subset, frequencies)
        grown, value = self.structure, self.value
        for trial in sorted(trials, key=lambda trial: -trial.gain):
            if trial.gain < 0.5 or len(grown.lines) >= self.most_lines:
                break
            larger = self._with_line(grown, index, grown.families[index], trial)
            gain = larger.log_likelihood(subset) - value
            if gain > _KEEP_HARMONIC:
                grown, value = self._with_evidence(larger, index, gain), value + gain
        return grown is not self.structure and self._accept_if(grown, 0.0) is not None

    def _subdivide(self, index: int) -> bool:
        family, subset = self.structure.families[index], self.fitter.series
        frequencies = family.frequency / np.arange(2, _MOST_SUBDIVISIONS + 1)
        trials = try_lines(self.structure.covariance(subset), subset, frequencies[self._usable(frequencies)])
        best = max(trials, key=lambda trial: trial.gain, default=None)
        if best is None or best.gain < 2 or len(self.structure.lines) >= self.most_lines:
            return False
        parts = round(family.frequency / best.frequency)
        lines = tuple(replace(line, multiple=line.multiple * parts) for line in family.lines)
        width = max(family.bandwidth / parts**family.growth, SHARPEST)
        finer = Family(best.frequency, width, lines, family.growth)
        start = self._with_line(self.structure, index, finer, best)
        if (gain := self._accept_if(start, HARMONIC_EVIDENCE + np.log(len(frequencies)))) is None:
            return False
        self.structure = self._with_evidence(self.structure, index, gain)
        return True

    def _prune(self) -> None:
        """Drop lines that later ones made needless, and settle the evidence of harmonics."""
        subset = self.fitter.series
        for index in reversed(range(len(self.structure.families))):
            for position in reversed(range(len(self.structure.families[index].lines))):
                family = self.structure.families[index]
                before, line, after = family.lines[:position], family.lines[position], family.lines[position + 1 :]
                without = self.structure.with_family(index, replace(family, lines=before + after))
                value = without.log_likelihood(subset)
                loss = self.value - value
                needed = _KEEP_HARMONIC if before or after else needed_evidence(family.frequencies[0]) - 2
                if line.is_frozen:
                    continue
                if loss < needed:
                    self.structure, self.value = without, value
                elif before or after:
                    lines = (*before, replace(line, evidence=max(loss, line.evidence)), *after)
                    self.structure = self.structure.with_family(index, replace(family, lines=lines))

    def _sharpened(self) -> Structure:
        """A Newton step on each frequency over the whole series; its curvature is the precision."""
        structure = self.structure
        centre = structure.log_likelihood(self.series)
        for index, family in enumerate(structure.families):
            strength = np.sqrt(sum(line.evidence * line.multiple**2 for line in family.lines) + 1)
            step = (0.3 + family.bandwidth) / strength

            def moved(shift: float, std: float = 0.0, index: int = index) -> Structure:
                old = structure.families[index]  # noqa: B023
                new = replace(old, frequency=old.frequency + shift, frequency_std=std)
                return structure.with_family(index, new)  # noqa: B023

            below, above = (moved(shift).log_likelihood(self.series) for shift in (-step, step))
            curvature = max((2 * centre - below - above) / step**2, 1 / (1 + family.bandwidth) ** 2)
            shift = float(np.clip((above - below) / (2 * step * curvature), -2 * step, 2 * step))
            value = moved(shift).log_likelihood(self.series)
            structure = moved(shift if value > centre else 0.0, curvature**-0.5)
            centre = max(value, centre)
        return structure
