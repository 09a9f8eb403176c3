"""The model as it stands during the search, and where it may still gain a line.

Frequencies are in cycles per span, so two that differ by less than 1 cannot be told apart.
"""

from collections.abc import Collection

import numpy as np

from workbench.core.arrays import Array
from workbench.series.fitting import Fitter
from workbench.series.proposals import DECODER, PERIODOGRAM, Proposal, is_proposed
from workbench.series.sampling import MIN_CYCLES, Sampling
from workbench.series.series import Series
from workbench.series.structure import N_BACKGROUND, Family, Line, Structure
from workbench.series.trials import Trial, try_lines

MAX_POINTS_TO_FIT = 2500
BRIEF_FIT = 15
"""Iterations for a small change to a model that is already fitted."""
WORTH_A_LOOK = 0.5
"""Nats under which a trial is not followed up."""
_MIN_LINES_ALLOWED = 6
_MAX_LINES = 24
_MAX_LINE_POINTS = 2e7
"""Each line costs memory for every point."""
_POINTS_FOR_A_LINE = 4
_WIDEST_CLEARANCE = 0.02
"""Of its frequency: a line keeps others two bandwidths away, but no farther than this."""


class SearchState:
    def __init__(
        self,
        series: Series,
        sampling: Sampling,
        proposals: list[Proposal],
        sources: Collection[str],
        band: tuple[float, float],
    ) -> None:
        self.sampling = sampling
        self.proposals = proposals
        self.uses_periodogram = PERIODOGRAM in sources
        # A peak outside the band must still be modelled, or it would mask those inside. Where
        # sampling leaves aliases, the band serves to choose among them instead.
        lowest, highest = (0, np.inf) if sampling.is_dense_grid else band
        self.low = max(lowest, MIN_CYCLES)
        self.high = min(highest, sampling.top)
        # Off a grid there is no Nyquist limit, and a harmonic left out would return as an alias.
        self.highest_harmonic = min(highest, sampling.top + 0.5) if sampling.on_grid else highest
        n_points = len(series.t)
        most = min(_MAX_LINES, n_points // _POINTS_FOR_A_LINE + _MIN_LINES_ALLOWED)
        self.max_lines = int(np.clip(_MAX_LINE_POINTS / n_points, _MIN_LINES_ALLOWED, most))
        self.subset = series.thinned(MAX_POINTS_TO_FIT)
        self.fitter = Fitter(self.subset, sampling, n_points)
        self.structure, self.log_likelihood = self.fitter.fit_background()

    @property
    def room(self) -> int:
        """How many more lines the model may take."""
        return max(self.max_lines - len(self.structure.lines), 0)

    def in_band(self, frequencies: Array | float) -> Array:
        return np.logical_and(frequencies >= self.low, frequencies <= self.high)

    def is_free(self, frequencies: Array, *, are_harmonics: bool = False) -> Array:
        """Inside the band, allowed by the sources, and clear of the lines already there.

        A period brings its harmonics with it, so those need no proposal of their own.
        """
        kernel = self.structure.kernel
        centres = kernel.frequencies[N_BACKGROUND:]
        reach = 1 + np.minimum(2 * kernel.bandwidths[N_BACKGROUND:], _WIDEST_CLEARANCE * centres)
        is_clear = (np.abs(frequencies[:, None] - centres) >= reach).all(1)
        is_inside = (frequencies >= self.low) & (frequencies <= self.highest_harmonic)
        is_allowed = (
            are_harmonics | self.uses_periodogram | is_proposed(frequencies, self.proposals)
        )
        return is_clear & is_inside & is_allowed

    def try_free(self, frequencies: Array, *, are_harmonics: bool = False) -> list[Trial]:
        """Trials at those of `frequencies` that are free, in their order."""
        covariance = self.structure.covariance(self.subset)
        is_free = self.is_free(frequencies, are_harmonics=are_harmonics)
        return try_lines(covariance, self.subset, frequencies[is_free])

    def line(self, trial: Trial, family: Family) -> Line:
        """A peak that wanders is many weak lines, so a wider one starts with more variance."""
        multiple = round(trial.frequency / family.frequency)
        weight = trial.weight * (1 + family.bandwidth * multiple**family.growth)
        by_decoder = is_proposed(np.array([trial.frequency]), self.proposals)[0]
        return Line(multiple, weight, DECODER if by_decoder else PERIODOGRAM, trial.gain)

    def family(self, frequency: float, bandwidth: float, trials: list[Trial]) -> Family:
        """A new family, with a line for each trial."""
        empty = Family(frequency, bandwidth, ())
        return empty.with_lines(*(self.line(trial, empty) for trial in trials))

    def accept_if(self, start: Structure, *, gains: float, iterations: int) -> bool:
        """Fit from `start`, and keep the result if the log likelihood rises by over `gains`."""
        fitted, value = self.fitter.fit(start, iterations, goal=self.log_likelihood + gains)
        if value - self.log_likelihood <= gains:
            return False
        self.structure = fitted
        self.log_likelihood = value
        return True
