"""Add proposed peaks to the model one at a time, for as long as the likelihood supports them.

Frequencies are in cycles per span, and gains are in nats of log likelihood.
"""

from dataclasses import replace

import numpy as np

from workbench.core.arrays import Array
from workbench.core.progress import Progress
from workbench.kernels.spectra import peaks_of
from workbench.series.fitting import FULL_FIT, Fitter
from workbench.series.harmonics import add_harmonics
from workbench.series.periods import Contrast
from workbench.series.polishing import (
    KEEP_HARMONIC,
    REPORT_HARMONIC,
    needed_evidence,
    prune,
    reclaim_noise,
    sharpen,
    weigh,
)
from workbench.series.proposals import CALENDAR, Proposal, is_proposed
from workbench.series.sampling import Sampling
from workbench.series.search_state import BRIEF_FIT, WORTH_A_LOOK, SearchState
from workbench.series.series import Series
from workbench.series.structure import SHARPEST, Family, Line, Structure
from workbench.series.trials import Trial, best_harmonics, try_aliases, try_lines

_MAX_FAILURES = 2
_TRUSTED_PROPOSALS = 4
_TRUSTED_PROBABILITY = 0.35

# Choosing the next peak
_WILDEST_RESIDUAL = 10
"""In standard deviations. Larger ones would flood the periodogram."""
_MAX_RANKED = 5000
_TRIALS_ON_GRID = 2
_TRIALS_OFF_GRID = 8
"""Uneven times have aliases to choose among."""
_NUDGES = np.array([-0.08, 0.08])
"""To either side of a periodogram's bin, which is a quarter of a cycle wide."""
_FAINT_MARGIN = 2
"""The extra gain that a line needs if only the whole of a long series shows it."""
_NEGLIGIBLE_SHARE = 1e-7
_NEGLIGIBLE_BESIDE_A_LINE = 1e-3
"""A new peak is left out if it is under both: of y's variance, and of the strongest line's."""

# Starting a family
_STARTING_WIDTHS = np.array([0, 0.003, 0.015, 0.06])
"""Bandwidths as shares of the frequency."""
_MIN_STARTING_WIDTH = 0.03
_SHARP_START = 0.01
_ITERATIONS_IF_PASSED = 10
"""A peak that passes before any fit needs no exact one yet: the last fit settles all."""
_ITERATIONS_IF_DOUBTFUL = 30
_MAX_ALIAS_MOVES = 3
_SPLITTABLE_WIDTHS = (0.1, 5)
_SPLIT_SPACING = 0.15

# Sets of harmonics
_PLAIN_PEAK = 60
"""A periodogram peak this high goes first: sets of harmonics would form from its leakage."""
_MIN_CYCLES_OF_A_SET = 3
_MIN_SHARE_SEEN = 0.5
"""Of a set's harmonics, in their trials."""
_MIN_WITHOUT_FUNDAMENTAL = 5

# Slow cycles of the calendar
_SLOW_CYCLES = (2, 8)
_CELLS_A_CYCLE = 24
_MIN_CELLS_FILLED = 0.8
_MAX_DRIFT = 0.25
"""In cycles per span: how far the fitted line may lie from the calendar's, and how wide."""
_CALENDAR_EVIDENCE = 4.0
"""Nats. Under one random walk in a hundred gains so much."""

# Telling a peak from a plateau
_PREDICTABLE = 0.01
"""The one-step error's variance, as a share of a step's, under which a series is a curve."""
_CONTRAST = 6.0
_NOISE_FREE_CONTRAST = 100.0
_LOBE = 1.2
_TAPERED_LOBE = 2.2
"""The Hann taper doubles the width of a line."""


def _is_new(frequencies: Array, tried: list[float]) -> Array:
    return (np.abs(frequencies[:, None] - np.array(tried)) >= 1).all(1)


def _best(trials: list[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.gain)


class Search:
    def __init__(self, series: Series, state: SearchState) -> None:
        self.series = series
        self.sampling = state.sampling
        self.state = state
        self._tried_peaks: list[float] = []
        self._tried_fundamentals: list[float] = []
        self._periodogram_of: Structure | None = None
        self._first_periodogram = self._residual_periodogram()

    def run(self, calendar_frequencies: list[float], progress: Progress) -> Structure:
        state = self.state
        self._add_families(progress)
        if state.structure.families:
            state.accept_if(state.fitter.revived(state.structure), gains=0.0, iterations=FULL_FIT)
        for index in range(len(state.structure.families)):
            add_harmonics(state, index)
        reclaim_noise(state)
        if state.structure.families:
            state.structure = sharpen(prune(state.structure, state.subset), self.series)
        for frequency in calendar_frequencies:
            self._add_slow_cycle(frequency)
        return weigh(state.structure, self.series) if state.structure.families else state.structure

    def contrast_test(self) -> Contrast:
        structure, subset = self.state.structure, self.state.subset
        error_var = np.median(structure.covariance(subset).one_step_variances())
        is_predictable = error_var < _PREDICTABLE * np.mean(np.diff(subset.z, axis=0) ** 2)
        if is_predictable and structure.noise_var < 2 * self.state.fitter.least_noise:
            # Any noise-free curve is a sum of lines, but only a periodic one has deep valleys.
            tapered = self.sampling.plain_power(self.series.z)
            return Contrast(*tapered, factor=_NOISE_FREE_CONTRAST, lobe=_TAPERED_LOBE)
        return Contrast(*self._first_periodogram, factor=_CONTRAST, lobe=_LOBE)

    def _add_families(self, progress: Progress) -> None:
        state = self.state
        # A background can soak up a broad or slow peak and hide it from the periodogram, so the
        # decoder's surest proposals get a full fit whatever the periodogram says of them.
        trusted = [p for p in state.proposals if p.probability > _TRUSTED_PROBABILITY]
        trusted = trusted[:_TRUSTED_PROPOSALS]
        failures = 0
        while state.room:
            progress("testing peaks", len(state.structure.lines), state.max_lines)
            if self._add_set_of_harmonics(at_least=3):
                continue
            if failures < _MAX_FAILURES:
                if not self._add_peak(state.proposals, anywhere=state.uses_periodogram):
                    failures += 1
            elif trusted:
                if self._add_peak([trusted.pop(0)], anywhere=False):
                    failures -= 1  # the model has changed, so the periodogram gets another turn
            elif not self._add_set_of_harmonics(at_least=2):
                return

    def _add_slow_cycle(self, frequency: float) -> None:
        """Test a cycle of the calendar that a finely sampled series shows only a few times.

        The background is fitted to the many quick changes, and is then large enough to hide it. So
        the test is on means over longer cells. A frequency that was not searched for needs less.
        """
        state = self.state
        fewest, most = _SLOW_CYCLES
        n_cells = round(_CELLS_A_CYCLE * frequency)
        if not (fewest <= frequency <= most and n_cells <= len(self.series.t)):
            return
        if not (state.room and state.is_free(np.array([frequency]))[0]):
            return
        coarse = self.series.averaged(n_cells)
        if len(coarse.t) < _MIN_CELLS_FILLED * n_cells:
            return
        fitter = Fitter(coarse, Sampling.of(coarse.t), len(coarse.t))
        background, before = fitter.fit_background()
        start = replace(background, background_weights=background.background_weights / 3)
        line = Line(1, float(coarse.z.var()) / 2, CALENDAR)
        fitted, after = fitter.fit(start.plus(Family(frequency, _MIN_STARTING_WIDTH, (line,))))
        (family,) = fitted.families
        is_there = abs(family.frequency - frequency) < _MAX_DRIFT and family.bandwidth < _MAX_DRIFT
        if is_there and after - before > _CALENDAR_EVIDENCE:
            line = replace(family.lines[0], evidence=after - before, is_frozen=True)
            exact = replace(family, frequency=frequency, lines=(line,))
            state.structure, state.log_likelihood = state.fitter.fit(state.structure.plus(exact))

    def _residual_periodogram(self) -> tuple[Array, Array]:
        """Of what the model leaves unexplained; its power averages one if nothing is."""
        structure = self.state.structure
        if self._periodogram_of is not structure:
            white = structure.covariance(self.series).whiten(self.series.z)
            white = white.clip(-_WILDEST_RESIDUAL, _WILDEST_RESIDUAL)
            self._periodogram = self.sampling.power(white)
            self._periodogram_of = structure
        return self._periodogram

    def _promising_frequencies(self) -> Array:
        """The periodogram's peaks that are free and untried, best first."""
        frequencies, power = self._residual_periodogram()
        peaks = peaks_of(np.pad(power, 1), height=1.0) - 1
        peaks = peaks[self.state.in_band(frequencies[peaks])]
        n_realisations = self.series.z.shape[1]
        promise = n_realisations * (power[peaks] - 1) - np.log(frequencies[peaks])
        ranked = frequencies[peaks[np.argsort(-promise)[:_MAX_RANKED]]]
        return ranked[self.state.is_free(ranked) & _is_new(ranked, self._tried_peaks)]

    def _best_trial(self, proposals: list[Proposal], *, anywhere: bool) -> Trial | None:
        ranked = self._promising_frequencies()
        chosen = [*ranked[is_proposed(ranked, proposals)][:_TRIALS_ON_GRID]]
        if anywhere:
            chosen.extend(ranked[: _TRIALS_ON_GRID if self.sampling.on_grid else _TRIALS_OFF_GRID])
        covariance = self.state.structure.covariance(self.series)
        trials = try_lines(covariance, self.series, np.unique(chosen))
        if not trials:
            return None
        best = max(trials, key=lambda trial: trial.gain - np.log(trial.frequency))
        nearby = (best.frequency + _NUDGES).clip(max=self.state.high)
        return _best([best, *try_lines(covariance, self.series, nearby)])

    def _is_negligible(self, trial: Trial) -> bool:
        """Where a series is nearly free of noise, any number of minute lines gain likelihood."""
        strongest = max((line.weight for line in self.state.structure.lines), default=0.0)
        return trial.weight < min(_NEGLIGIBLE_SHARE, _NEGLIGIBLE_BESIDE_A_LINE * strongest)

    def _add_peak(self, proposals: list[Proposal], *, anywhere: bool) -> bool:
        trial = self._best_trial(proposals, anywhere=anywhere)
        if trial is None:
            return False
        self._tried_peaks.append(trial.frequency)
        if self._is_negligible(trial):
            return False
        needed = needed_evidence(trial.frequency)
        if self._add_family(trial.frequency, [trial], needed):
            return True
        if self.state.fitter.is_subset and trial.gain > needed + _FAINT_MARGIN:
            self._add_frozen_line(trial)
            return True
        return False

    def _add_frozen_line(self, trial: Trial) -> None:
        state = self.state
        family = state.family(trial.frequency, SHARPEST, [trial])
        frozen = family.with_lines(replace(family.lines[0], is_frozen=True))
        state.structure = state.structure.plus(frozen)
        state.log_likelihood = state.structure.log_likelihood(state.subset)

    def _add_set_of_harmonics(self, *, at_least: int) -> bool:
        """Try the best set, if `at_least` of its lines show and no one line beats them."""
        state = self.state
        frequencies, power = self._residual_periodogram()
        lowest = max(state.low, _MIN_CYCLES_OF_A_SET)
        harmonics = best_harmonics(frequencies, power, lowest, state.high, KEEP_HARMONIC)
        if len(harmonics) < at_least or power.max() > _PLAIN_PEAK:
            return False
        if not _is_new(harmonics[:1], self._tried_fundamentals)[0]:
            return False
        fundamental = harmonics[0]
        has_proposal = is_proposed(harmonics[:1], state.proposals)[0]
        tried = state.try_free(harmonics, are_harmonics=has_proposal)
        trials = [trial for trial in tried if trial.gain > WORTH_A_LOOK][: state.room]
        multiples = [round(trial.frequency / fundamental) for trial in trials]
        if len(trials) < max(at_least, _MIN_SHARE_SEEN * len(harmonics)):
            return False
        if all(map(self._is_negligible, trials)):
            return False
        if 1 not in multiples and len(trials) < _MIN_WITHOUT_FUNDAMENTAL:
            return False
        if np.gcd.reduce(multiples) > 1:  # they belong to a faster fundamental
            return False
        self._tried_fundamentals.append(fundamental)
        needed = needed_evidence(fundamental) + 1 + KEEP_HARMONIC * len(trials)
        return self._add_family(fundamental, trials, needed)

    def _add_family(self, frequency: float, trials: list[Trial], needed: float) -> bool:
        """Fit a family with a line for each trial, from the best of a few bandwidths."""
        state = self.state
        index = len(state.structure.families)
        before = state.log_likelihood
        widths = np.unique(np.maximum(_STARTING_WIDTHS * frequency, _MIN_STARTING_WIDTH))
        starts = [state.structure.plus(state.family(frequency, w, trials)) for w in widths]
        gains = [start.log_likelihood(state.subset) - before for start in starts]
        iterations = _ITERATIONS_IF_PASSED if max(gains) > needed else _ITERATIONS_IF_DOUBTFUL
        if not state.accept_if(starts[int(np.argmax(gains))], gains=needed, iterations=iterations):
            return False
        self._share_evidence(index, state.log_likelihood - before)
        if len(trials) == 1:
            self._choose_alias(index)
            self._split(index)
        for newest in range(index, len(state.structure.families)):
            add_harmonics(state, newest)
        return True

    def _share_evidence(self, index: int, gain: float) -> None:
        """Divide a new family's gain among its lines, in proportion to their trials' gains."""
        state = self.state
        family = state.structure.families[index]
        claimed = sum(line.evidence for line in family.lines) + 1e-9
        total = max(gain, claimed) if state.fitter.is_subset else gain  # trials saw every point
        if len(family.lines) == 1:
            lines = [replace(family.lines[0], evidence=total)]
        else:
            lines = [replace(k, evidence=total * (k.evidence / claimed)) for k in family.lines]
        state.structure = state.structure.with_family(index, family.with_lines(*lines))

    def _choose_alias(self, index: int) -> None:
        """Gaps give a peak near-equal neighbours, which a fit cannot cross to."""
        state = self.state
        if not len(self.sampling.window_peaks):
            return
        for _ in range(_MAX_ALIAS_MOVES):
            own, rivals = try_aliases(state.structure, index, state.subset, self.sampling)
            if not rivals or rivals[0].gain <= own.gain or not state.in_band(rivals[0].frequency):
                return
            family = state.structure.families[index]
            moved = replace(family, frequency=rivals[0].frequency, bandwidth=_SHARP_START)
            start = state.structure.with_family(index, moved)
            if not state.accept_if(start, gains=0.0, iterations=BRIEF_FIT):
                return

    def _split(self, index: int) -> None:
        """A peak wider than the resolution may be two sharp ones side by side."""
        state = self.state
        family = state.structure.families[index]
        narrowest, widest = _SPLITTABLE_WIDTHS
        if not (narrowest < family.bandwidth < widest and state.room):
            return
        reach = 3 * family.bandwidth + 2.5
        nearby = family.frequency + np.arange(-reach, reach, _SPLIT_SPACING)
        nearby = nearby[state.in_band(nearby)]
        split = state.structure.with_family(index, None)
        for _ in range(2):
            trials = try_lines(split.covariance(state.subset), state.subset, nearby)
            if not trials:
                return
            best = _best(trials)
            split = split.plus(state.family(best.frequency, _SHARP_START, [best]))
            nearby = nearby[_is_new(nearby, [best.frequency])]
        if best.gain > needed_evidence(best.frequency):
            state.accept_if(split, gains=REPORT_HARMONIC, iterations=BRIEF_FIT)
