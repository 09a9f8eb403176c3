"""Add proposed peaks to the model one at a time, for as long as the likelihood supports them."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from workbench.discovery.maxima import local_maxima
from workbench.discovery.polishing import (
    KEEP_HARMONIC,
    REPORT_HARMONIC,
    needed_evidence,
    prune,
    sharpen,
    weigh,
)
from workbench.discovery.proposals import Proposal
from workbench.discovery.sampling import FEWEST_CYCLES, Sampling
from workbench.discovery.series import Series
from workbench.discovery.structure import N_BACKGROUND, SHARPEST, Family, Fitter, Line, Structure
from workbench.discovery.trials import Trial, best_comb, try_aliases, try_lines
from workbench.support.arrays import Array
from workbench.support.progress import Progress, silent

DECODER, PERIODOGRAM = "decoder", "periodogram"
MOST_POINTS_TO_FIT = 2500
_MOST_FAILURES = 2
_MOST_SUBDIVISIONS = 8
_PLAIN_PEAK = 60
"""A periodogram peak this high goes first: combs would form from its leakage."""
_TRUSTED_PROPOSALS, _TRUSTED_PROBABILITY = 4, 0.35


def _is_proposed(frequencies: Array, proposals: list[Proposal]) -> Array:
    bands = np.array([(p.low, p.high) for p in proposals]).reshape(-1, 2, 1)
    return np.any((frequencies >= bands[:, 0]) & (frequencies <= bands[:, 1]), axis=0)


def _is_new(frequencies: Array, tried: list[float]) -> Array:
    return (np.abs(frequencies[:, None] - np.array(tried)) >= 1).all(1)


class Search:
    """Frequencies are in cycles per span, and `band` bounds them."""

    def __init__(
        self,
        series: Series,
        sampling: Sampling,
        proposals: list[Proposal],
        sources: Collection[str],
        band: tuple[float, float],
    ) -> None:
        self.series, self.sampling, self.proposals = series, sampling, proposals
        # A peak outside the band must still be modelled, or it would mask those inside. Where
        # sampling leaves aliases, the band serves to choose among them instead.
        band = (0, np.inf) if sampling.is_dense_grid else band
        self.uses_periodogram, self.band = PERIODOGRAM in sources, band
        self.low, self.high = max(band[0], FEWEST_CYCLES), min(band[1], sampling.top)
        self.subset = series.thinned(MOST_POINTS_TO_FIT)
        self.fitter = Fitter(self.subset, sampling, len(series.t))
        # Each line costs memory for every point.
        self.most_lines = int(np.clip(2e7 / len(series.t), 6, min(24, len(series.t) // 4 + 6)))
        self.structure, self.value = self.fitter.fit_background()
        self._tried_peaks: list[float] = []
        self._tried_combs: list[float] = []
        self._last_spectrum: tuple[Structure, Array, Array] | None = None
        self._first_spectrum = self._spectrum()

    def run(self, progress: Progress = silent) -> Structure:
        # A background can soak up a broad or slow peak and hide it from the periodogram, so the
        # decoder's surest proposals get a full fit whatever the periodogram says of them.
        trusted = [p for p in self.proposals if p.probability > _TRUSTED_PROBABILITY]
        trusted, failures = trusted[:_TRUSTED_PROPOSALS], 0
        while self._has_room:
            progress("testing peaks", len(self.structure.lines), self.most_lines)
            if self._add_comb(at_least=3):
                continue
            if failures < _MOST_FAILURES:
                failures += not self._add_peak(self.proposals, self.uses_periodogram)
            elif trusted:
                failures -= self._add_peak([trusted.pop(0)], False)
            elif not self._add_comb(at_least=2):
                break
        if not self.structure.families:
            return self.structure
        self._accept_if(self.fitter.revived(self.structure), 0.0)
        for index in range(len(self.structure.families)):
            self._add_harmonics(index)
        return weigh(sharpen(prune(self.structure, self.subset), self.series), self.series)

    def contrast_test(self) -> tuple[Array, Array, float]:
        """Frequencies, a periodogram, and the factor by which a true peak tops its flanks there."""
        errors = self.structure.covariance(self.subset).one_step_variances()
        if (
            np.median(errors) < 0.01 * np.mean(np.diff(self.subset.z, axis=0) ** 2)
            and self.structure.noise_var < 2 * self.fitter.least_noise
        ):
            # Any noise-free curve is a sum of lines, but only a periodic one has deep valleys.
            return *self.sampling.plain_power(self.series.z), 100.0
        return *self._first_spectrum, 6.0

    @property
    def _has_room(self) -> bool:
        return len(self.structure.lines) < self.most_lines

    def _line(self, trial: Trial, family: Family) -> Line:
        """A peak that wanders is many weak lines, so a wider one starts with more variance."""
        multiple = round(trial.frequency / family.frequency)
        weight = trial.weight * (1 + family.bandwidth * multiple**family.growth)
        is_proposed = _is_proposed(np.array([trial.frequency]), self.proposals)[0]
        return Line(multiple, weight, DECODER if is_proposed else PERIODOGRAM, trial.gain)

    def _is_free(self, frequencies: Array) -> Array:
        """Inside the band, allowed by the sources, and clear of the lines already there."""
        kernel = self.structure.kernel
        centres, widths = kernel.frequencies[N_BACKGROUND:], kernel.bandwidths[N_BACKGROUND:]
        reach = 1 + np.minimum(2 * widths, 0.02 * centres)
        # Off a grid there is no Nyquist limit, and a harmonic left out would return as an alias.
        high = min(self.band[1], self.sampling.top + 0.5 if self.sampling.on_grid else np.inf)
        free = (np.abs(frequencies[:, None] - centres) >= reach).all(1)
        free &= (frequencies >= self.low) & (frequencies <= high)
        return free & (self.uses_periodogram | _is_proposed(frequencies, self.proposals))

    def _spectrum(self) -> tuple[Array, Array]:
        """The periodogram of what the model leaves unexplained; it averages one if nothing is."""
        if self._last_spectrum is None or self._last_spectrum[0] is not self.structure:
            white = self.structure.covariance(self.series).whiten(self.series.z)
            self._last_spectrum = (self.structure, *self.sampling.power(white.clip(-10, 10)))
        return self._last_spectrum[1:]

    def _best_trial(self, proposals: list[Proposal], anywhere: bool) -> Trial | None:
        frequencies, power = self._spectrum()
        peaks = local_maxima(np.pad(power, 1), height=1.0) - 1
        peaks = peaks[(frequencies[peaks] >= self.low) & (frequencies[peaks] <= self.high)]
        promise = self.series.z.shape[1] * (power[peaks] - 1) - np.log(frequencies[peaks])
        ranked = frequencies[peaks[np.argsort(-promise)[:5000]]]
        ranked = ranked[self._is_free(ranked) & _is_new(ranked, self._tried_peaks)]
        width = 2 if self.sampling.on_grid else 8  # uneven times have aliases to choose among
        chosen = [*ranked[_is_proposed(ranked, proposals)][:2], *ranked[: width * anywhere]]
        covariance = self.structure.covariance(self.series)
        if not (trials := try_lines(covariance, self.series, np.unique(chosen))):
            return None
        best = max(trials, key=lambda trial: trial.gain - np.log(trial.frequency))
        nearby = (best.frequency + np.array([-0.08, 0.08])).clip(max=self.high)
        return max(
            [best, *try_lines(covariance, self.series, nearby)], key=lambda trial: trial.gain
        )

    def _accept_if(self, start: Structure, needed: float, iterations: int = 40) -> float | None:
        """Fit from `start`; keep the result, and return its gain, if it gains what is `needed`."""
        fitted, value = self.fitter.fit(start, iterations, self.value + needed)
        gain = value - self.value
        if gain <= needed:
            return None
        self.structure, self.value = fitted, value
        return gain

    def _add_family(self, frequency: float, trials: list[Trial], needed: float) -> bool:
        """Fit a family with a line for each trial, from the best of a few bandwidths."""
        index, starts = len(self.structure.families), []
        for width in np.unique(np.maximum(np.array([0, 0.003, 0.015, 0.06]) * frequency, 0.03)):
            empty = Family(frequency, width, ())
            lines = tuple(self._line(trial, empty) for trial in trials)
            starts.append(self.structure.with_family(index, replace(empty, lines=lines)))
        values = [start.log_likelihood(self.subset) for start in starts]
        # A peak that has passed already needs no exact fit yet: the last fit settles all.
        iterations = 10 if max(values) - self.value > needed else 30
        gain = self._accept_if(starts[int(np.argmax(values))], needed, iterations)
        if gain is None:
            return False
        family, claimed = self.structure.families[index], sum(trial.gain for trial in trials) + 1e-9
        total = max(gain, claimed * self.fitter.is_subset)
        shares = [line.evidence / claimed if len(trials) > 1 else 1 for line in family.lines]
        lines = tuple(
            replace(line, evidence=total * s) for line, s in zip(family.lines, shares, strict=True)
        )
        self.structure = self.structure.with_family(index, replace(family, lines=lines))
        if len(trials) == 1:
            self._choose_alias(index)
            self._split(index)
        for newest in range(index, len(self.structure.families)):
            self._add_harmonics(newest)
        return True

    def _choose_alias(self, index: int) -> None:
        """Gaps give a peak near-equal neighbours, which a fit cannot cross to."""
        for _ in range(3 if len(self.sampling.echoes) else 0):
            own, rivals = try_aliases(self.structure, index, self.subset, self.sampling)
            if (
                not rivals
                or rivals[0].gain <= own.gain
                or not self.low <= rivals[0].frequency <= self.high
            ):
                return
            moved = replace(
                self.structure.families[index], frequency=rivals[0].frequency, bandwidth=0.01
            )
            if self._accept_if(self.structure.with_family(index, moved), 0.0, 15) is None:
                return

    def _split(self, index: int) -> None:
        """A peak wider than the resolution may be two sharp ones side by side."""
        family = self.structure.families[index]
        if not 0.1 < family.bandwidth < 5 or not self._has_room:
            return
        reach = 3 * family.bandwidth + 2.5
        nearby = family.frequency + np.arange(-reach, reach, 0.15)
        nearby, split = nearby[(nearby >= self.low) & (nearby <= self.high)], self.structure
        split = split.with_family(index, None)
        for position in (index, index + 1):
            trials = try_lines(split.covariance(self.subset), self.subset, nearby)
            if not trials:
                return
            best = max(trials, key=lambda trial: trial.gain)
            empty = Family(best.frequency, 0.01, ())
            split = split.with_family(position, replace(empty, lines=(self._line(best, empty),)))
            nearby = nearby[np.abs(nearby - best.frequency) >= 1]
        if best.gain > needed_evidence(best.frequency):
            self._accept_if(split, REPORT_HARMONIC, 15)

    def _add_peak(self, proposals: list[Proposal], anywhere: bool) -> bool:
        if (trial := self._best_trial(proposals, anywhere)) is None:
            return False
        self._tried_peaks.append(trial.frequency)
        needed = needed_evidence(trial.frequency)
        if self._add_family(trial.frequency, [trial], needed):
            return True
        if not (self.fitter.is_subset and trial.gain > needed + 2):
            return False
        empty = Family(trial.frequency, SHARPEST, ())
        faint = replace(empty, lines=(replace(self._line(trial, empty), is_frozen=True),))
        self.structure = self.structure.with_family(len(self.structure.families), faint)
        self.value = self.structure.log_likelihood(self.subset)
        return True

    def _add_comb(self, at_least: int) -> bool:
        """Try the best set of harmonics, if `at_least` of them show and no one line beats them."""
        frequencies, power = self._spectrum()
        teeth = best_comb(frequencies, power, max(self.low, 3), self.high, KEEP_HARMONIC)
        if (
            len(teeth) < at_least
            or not _is_new(teeth[:1], self._tried_combs)[0]
            or power.max() > _PLAIN_PEAK
        ):
            return False
        covariance = self.structure.covariance(self.subset)
        trials = try_lines(covariance, self.subset, teeth[self._is_free(teeth)])
        trials = [trial for trial in trials if trial.gain > 0.5]
        trials = trials[: self.most_lines - len(self.structure.lines)]
        multiples = [round(trial.frequency / teeth[0]) for trial in trials]
        fewest = max(at_least, len(teeth) / 2, 0 if 1 in multiples else 5)
        if len(trials) < fewest or np.gcd.reduce(multiples) > 1:
            return False
        self._tried_combs.append(teeth[0])
        needed = needed_evidence(teeth[0]) + 1 + KEEP_HARMONIC * len(trials)
        return self._add_family(teeth[0], trials, needed)

    def _add_harmonics(self, index: int) -> None:
        """Try multiples of a family's frequency, and fractions: the fundamental may be faint."""
        for _ in range(4):
            divided = self._subdivide(index)
            if not self._extend(index) and not divided:
                return

    def _free_trials(self, frequencies: Array) -> list[Trial]:
        """Strongest first."""
        covariance = self.structure.covariance(self.subset)
        trials = try_lines(covariance, self.subset, frequencies[self._is_free(frequencies)])
        return sorted(trials, key=lambda trial: -trial.gain)

    def _is_outshone(self, harmonic: Trial, family: Family) -> bool:
        """Whether a sharp family's harmonic only catches the edge of another line beside it."""
        if family.bandwidth > 0.3 or harmonic.gain < KEEP_HARMONIC:
            return False
        beside = self._free_trials(harmonic.frequency + np.array([-3, -2, -1.2, 1.2, 2, 3]))
        enough = max(3 * harmonic.gain, needed_evidence(harmonic.frequency))
        return bool(beside) and beside[0].gain > enough

    def _extend(self, index: int) -> bool:
        family, value = self.structure.families[index], self.value
        room, before = self.most_lines - len(self.structure.lines), len(family.lines)
        for trial in self._free_trials(family.frequency * np.arange(1, family.multiples.max() + 7)):
            if trial.gain < 0.5 or len(family.lines) - before >= room:
                break
            if self._is_outshone(trial, family):
                continue
            line = self._line(trial, family)
            larger = self.structure.with_family(index, replace(family, lines=(*family.lines, line)))
            if (gain := larger.log_likelihood(self.subset) - value) > KEEP_HARMONIC:
                family = replace(family, lines=(*family.lines, replace(line, evidence=gain)))
                value += gain
        grown = self.structure.with_family(index, family)
        return len(family.lines) > before and self._accept_if(grown, 0.0, 15) is not None

    def _subdivide(self, index: int) -> bool:
        family = self.structure.families[index]
        parts = np.arange(2, _MOST_SUBDIVISIONS + 1)
        # With few cycles of the fraction, any slow peak would pass for it.
        parts = parts[family.frequency / parts >= 1.5 * parts * family.multiples.max() ** 0.5]
        trials = self._free_trials(family.frequency / parts)
        if not trials or trials[0].gain < KEEP_HARMONIC or not self._has_room:
            return False
        count = round(family.frequency / trials[0].frequency)
        lines = tuple(replace(line, multiple=line.multiple * count) for line in family.lines)
        width = max(family.bandwidth / count**family.growth, SHARPEST)
        finer = Family(trials[0].frequency, width, lines, family.growth)
        finer = replace(finer, lines=(self._line(trials[0], finer), *lines))
        start = self.structure.with_family(index, finer)
        # A small fraction is as good as a frequency that was searched for.
        needed = (
            REPORT_HARMONIC + np.log(len(parts))
            if count <= 3
            else needed_evidence(family.frequency)
        )
        return self._accept_if(start, needed, 15) is not None
