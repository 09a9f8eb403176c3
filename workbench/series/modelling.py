"""From prepared rows to a fitted GP and its periods: along one input, or as a sum over several."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from workbench.core.errors import InputError, unknown
from workbench.core.progress import Progress, in_notebook
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.families import ZERO
from workbench.kernels.offsets import offset_levels
from workbench.series.calendar_periods import calendar_cycles, with_events, without_mimics
from workbench.series.fit import Fit
from workbench.series.fitting import Fitter
from workbench.series.history import History
from workbench.series.periods import FAINTEST, Period, report_periods
from workbench.series.proposals import DECODER, PERIODOGRAM, propose
from workbench.series.rows import Observations
from workbench.series.sampling import Sampling
from workbench.series.search import Search
from workbench.series.search_state import SearchState
from workbench.series.series import MIN_ROWS, standardise
from workbench.series.structure import N_BACKGROUND, Structure

SOURCES = (DECODER, PERIODOGRAM)
MAX_ROWS_ADDITIVE = 2000
_BACKFITTING_ROUNDS = 3
_NO_MIN_PERIOD = 1e-160
"""Shorter than any that can be resolved, and yet safe to divide a span by."""


@dataclass(frozen=True)
class SearchOptions:
    """The arguments of `discover` that steer the search."""

    log: bool = False
    min_period: float | None = None
    max_period: float | None = None
    sources: Collection[str] = SOURCES
    device: str | None = None

    def __post_init__(self) -> None:
        for source in self.sources:
            if source not in SOURCES:
                raise unknown("source", source, SOURCES)
        if any(not (bound is None or bound > 0) for bound in (self.min_period, self.max_period)):
            raise InputError("Bounds on the period must be positive.")
        if (self.min_period or 0) >= (self.max_period or np.inf):
            raise InputError("The least period must be under the greatest.")


@dataclass(frozen=True)
class Searched:
    """What the search found along one input."""

    fit: Fit
    periods: list[Period] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def _fit_input(
    rows: Observations, options: SearchOptions, progress: Progress, cycles: Collection[float] = ()
) -> Searched:
    """Along the rows' first input. `cycles` are the calendar's, in x's unit."""
    x = rows.x[:, 0]
    series, units = standardise(x, rows.y, rows.errors)
    points = x[series.repeats.cumsum() - 1]
    band = (
        units.span / (options.max_period or np.inf),
        units.span / (options.min_period or _NO_MIN_PERIOD),
    )
    sampling = Sampling.of(series.t, band[1] if options.min_period else None)
    if not series.z.any():  # y is constant, so its scale is zero and any structure serves
        ones = np.ones(N_BACKGROUND)
        return Searched(Fit(points, series, units, Structure(ones, ones, noise_var=1.0)))
    if len(series.t) < MIN_ROWS:  # an input with a few levels
        structure, _ = Fitter(series, sampling, len(series.t)).fit_background()
        return Searched(Fit(points, series, units, structure))
    proposals = propose(series, sampling, options.device) if DECODER in options.sources else []
    state = SearchState(series, sampling, proposals, options.sources, band)
    search = Search(series, state)
    structure = search.run([units.span / cycle for cycle in cycles], progress)
    warnings = []
    if state.fitter.is_subset:
        warnings.append(
            f"Long series, so the GP is approximate: weights, bandwidths and noise are fitted on "
            f"{len(state.subset.t):,} rows. Detection, periods and predictions use all."
        )
    if sampling.is_capped or (options.min_period and band[1] > sampling.top * 1.001):
        warnings.append(f"Periods under {units.span / sampling.top:.4g} cannot be resolved here.")
    if len(structure.lines) >= state.max_lines:
        warnings.append(f"The search stopped at {state.max_lines} peaks; there may be more.")
    periods = report_periods(structure, series, sampling, units, band, search.contrast_test())
    return Searched(Fit(points, series, units, structure), periods, warnings)


def fit_series(
    rows: Observations, history: History, options: SearchOptions, progress: Progress = in_notebook
) -> Searched:
    """Of rows without their outliers. Special days and shifts are taken out for the search.

    Left in, one jump would pass for a rough background and drown weak peaks.
    """
    x, calendar, anomalies = rows.x[:, 0], history.calendar, history.anomalies
    offsets = (*anomalies.events, *anomalies.shifts)
    ordinary = replace(rows, y=rows.y - offset_levels(offsets, x)) if offsets else rows
    searched = _fit_input(ordinary, options, progress, calendar_cycles(calendar))
    fit, periods = searched.fit.with_offsets(offsets), searched.periods
    if offsets:
        share = min(fit.units.scale**2 / rows.y.var(0).mean(), 1)
        periods = [replace(peak, weight=float(peak.weight * share)) for peak in periods]
    periods = without_mimics(periods, calendar, fit.units.span)
    periods = with_events(periods, anomalies.events, x, rows.y)
    low, high = options.min_period or 0, options.max_period or np.inf
    periods = [peak for peak in periods if low <= peak.period <= high and peak.weight > FAINTEST]
    return Searched(fit, periods, searched.warnings)


def fit_additive(
    rows: Observations, options: SearchOptions, progress: Progress
) -> tuple[DecodedKernel, list[Period], list[str]]:
    """Backfitting: search each input in what the others leave unexplained."""
    x, centred = rows.x, rows.y - rows.y.mean(0)
    n_inputs = x.shape[1]
    effects = np.zeros((n_inputs, *centred.shape))
    by_input: dict[int, Searched] = {}
    for _ in range(_BACKFITTING_ROUNDS):
        for d in np.flatnonzero(np.ptp(x, axis=0)).tolist():
            left = replace(rows, x=x[:, [d]], y=centred - effects.sum(0) + effects[d])
            order = np.argsort(x[:, d], kind="stable")
            by_input[d] = _fit_input(left.take(order), options, progress)
            fit = by_input[d].fit
            effects[d] = fit.mean(x[:, d]) + fit.units.level
    variance = centred.var() or 1.0
    periods = [
        replace(peak, input=d, weight=float(peak.weight * own.fit.units.scale**2 / variance))
        for d, own in by_input.items()
        for peak in own.periods
    ]
    warnings = list(dict.fromkeys(text for own in by_input.values() for text in own.warnings))
    if len(x) > MAX_ROWS_ADDITIVE:
        warnings.append(f"Predictions of an additive kernel use {MAX_ROWS_ADDITIVE:,} of the rows.")
    parts = tuple(by_input[d].fit.spectrum if d in by_input else ZERO for d in range(n_inputs))
    # Averaging an input's repeated levels hides their scatter, which the residual still shows.
    residual_std = (centred - effects.sum(0)).std()
    noise = max(residual_std, min(own.fit.noise_std for own in by_input.values()))
    kernel = DecodedKernel(parts, float(noise), "discover", refined=True)
    return kernel, sorted(periods, key=lambda peak: -peak.weight), warnings
