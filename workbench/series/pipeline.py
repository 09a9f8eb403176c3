"""`discover`: a series of any length, scale and spacing to its periods and kernel."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.core.arrays import Array
from workbench.core.errors import InputError, Note, Setting, unknown
from workbench.core.progress import Progress, in_notebook
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.families import ZERO, SpectralMixture
from workbench.series.calendar_periods import with_events, without_mimics
from workbench.series.calendars.axis import Axis
from workbench.series.calendars.calendar import Calendar
from workbench.series.events import Event, event_levels, find_events
from workbench.series.fitting import Fitter
from workbench.series.history import History
from workbench.series.inputs import as_dataset
from workbench.series.periods import FAINTEST, Period, report_periods
from workbench.series.proposals import DECODER, PERIODOGRAM, propose
from workbench.series.reading.columns import Dataset
from workbench.series.result import MAX_ROWS_ADDITIVE, Discovery, Fit
from workbench.series.rows import Rows, prepare_rows
from workbench.series.sampling import Sampling
from workbench.series.search import Search
from workbench.series.search_state import SearchState
from workbench.series.series import MIN_ROWS, find_level_shifts, find_outliers, standardise
from workbench.series.structure import N_BACKGROUND, Structure

SOURCES = (DECODER, PERIODOGRAM)
_SEARCH_OPTIONS = ("log", "min_period", "max_period", "sources", "device")
_BACKFITTING_ROUNDS = 3
_MAX_PLACES_NAMED = 3
_NO_MIN_PERIOD = 1e-160
"""Shorter than any that can be resolved, and yet safe to divide a span by."""


@dataclass(frozen=True)
class _Settings:
    log: bool = False
    min_period: float | None = None
    max_period: float | None = None
    sources: Collection[str] = SOURCES
    device: str | None = None
    progress: Progress = in_notebook

    def __post_init__(self) -> None:
        for source in self.sources:
            if source not in SOURCES:
                raise unknown("source", source, SOURCES)
        if any(not (bound is None or bound > 0) for bound in (self.min_period, self.max_period)):
            raise InputError("Bounds on the period must be positive.")
        if (self.min_period or 0) >= (self.max_period or np.inf):
            raise InputError("The least period must be under the greatest.")


@dataclass(frozen=True)
class _Searched:
    """What the search found along one input."""

    fit: Fit
    periods: list[Period] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def _fit_input(x: Array, y: Array, errors: Array, settings: _Settings) -> _Searched:
    """x is sorted."""
    series, units = standardise(x, y, errors)
    band = (
        units.span / (settings.max_period or np.inf),
        units.span / (settings.min_period or _NO_MIN_PERIOD),
    )
    sampling = Sampling.of(series.t, band[1] if settings.min_period else None)
    if not series.z.any():  # y is constant, so its scale is zero and any structure serves
        ones = np.ones(N_BACKGROUND)
        return _Searched(Fit(series, units, Structure(ones, ones, noise_var=1.0)))
    if len(series.t) < MIN_ROWS:  # an input with a few levels
        structure, _ = Fitter(series, sampling, len(series.t)).fit_background()
        return _Searched(Fit(series, units, structure))
    proposals = propose(series, sampling, settings.device) if DECODER in settings.sources else []
    state = SearchState(series, sampling, proposals, settings.sources, band)
    search = Search(series, state)
    structure = search.run(settings.progress)
    warnings = []
    if state.fitter.is_subset:
        warnings.append(
            f"Long series, so the GP is approximate: weights, bandwidths and noise are fitted on "
            f"{len(state.subset.t):,} rows. Detection, periods and predictions use all."
        )
    if sampling.is_capped or (settings.min_period and band[1] > sampling.top * 1.001):
        warnings.append(f"Periods under {units.span / sampling.top:.4g} cannot be resolved here.")
    if len(structure.lines) >= state.max_lines:
        warnings.append(f"The search stopped at {state.max_lines} peaks; there may be more.")
    periods = report_periods(structure, series, sampling, units, band, search.contrast_test())
    return _Searched(Fit(series, units, structure), periods, warnings)


def _places(x: Array, axis: Axis) -> str:
    listed = ", ".join(map(str, axis.shown(x[:_MAX_PLACES_NAMED]))).replace("T00:00:00.000", "")
    return f"{listed} and others" if len(x) > _MAX_PLACES_NAMED else listed


def _shared_x_warnings(x: Array, data: Dataset) -> list[str]:
    shared = x[1:][np.diff(x) == 0]
    distinct = len(x) - len(shared)
    if distinct < MIN_ROWS:
        raise InputError(f"x needs at least {MIN_ROWS} distinct values; it has {distinct}.")
    if data.axis.zone:
        shared = shared[~data.axis.zone.is_repeated(shared)]
    if data.aggregate or not len(shared):
        return []
    return [
        Note(
            f"{len(shared)} row(s) share an x with another, and were averaged; ",
            Setting("aggregate", "sum"),
            " adds them up.",
        )
    ]


def _set_aside(rows: Rows, axis: Axis) -> tuple[Rows, list[Event]]:
    """The rows without their outliers, and the calendar's events, which are none of those."""
    events = find_events(rows.x[:, 0], rows.y) if axis.is_dates else []
    if events:
        listed = ", ".join(map(str, events))
        rows = rows.warning(
            f"These days stand out each time: {listed}. The kernel leaves that out."
        )
    wild = find_outliers(rows.y - event_levels(events, rows.x[:, 0]))
    if wild.any():
        places = _places(rows.x[wild, 0], axis)
        rows = rows.take(~wild).warning(f"Left out {wild.sum()} outlier(s), at x = {places}.")
    return rows, events


def _fit_series(
    rows: Rows, events: list[Event], calendar: Calendar, settings: _Settings
) -> _Searched:
    """`_fit_input`, with the events and abrupt shifts of level taken out, and put back after."""
    x = rows.x[:, 0]
    ordinary = rows.y - event_levels(events, x) if events else rows.y
    jumps = find_level_shifts(x, ordinary)
    is_jump = jumps.any(1)
    if is_jump.any():
        ordinary = ordinary - jumps.cumsum(0)
    searched = _fit_input(x, ordinary, rows.errors, settings)
    options = {name: getattr(settings, name) for name in _SEARCH_OPTIONS}
    fit = replace(searched.fit, events=events, search_options=options)
    periods, warnings = searched.periods, searched.warnings
    if is_jump.any():
        places = _places(x[is_jump], calendar.axis)
        warnings.append(f"The level jumps at x = {places}; the kernel leaves that out.")
        fit = replace(fit, shift_x=x[is_jump], shifts=jumps[is_jump])
    if events or is_jump.any():
        share = min(fit.units.scale**2 / rows.y.var(0).mean(), 1)
        periods = [replace(peak, weight=float(peak.weight * share)) for peak in periods]
    periods = without_mimics(periods, calendar, fit.units.span)
    periods = with_events(periods, events, x, rows.y)
    low, high = settings.min_period or 0, settings.max_period or np.inf
    periods = [peak for peak in periods if low <= peak.period <= high and peak.weight > FAINTEST]
    return _Searched(fit, periods, warnings)


def _part(fit: Fit) -> SpectralMixture:
    return fit.structure.kernel.scaled(fit.units.scale**2, 1 / fit.units.span)


def _noise_std(fit: Fit) -> float:
    return fit.units.scale * float(np.sqrt(fit.structure.noise_var))


def _fit_additive(
    x: Array, y: Array, errors: Array, settings: _Settings
) -> tuple[DecodedKernel, list[Period], list[str]]:
    """Backfitting: search each input in what the others leave unexplained."""
    centred = y - y.mean(0)
    n_inputs = x.shape[1]
    effects = np.zeros((n_inputs, *y.shape))
    by_input: dict[int, _Searched] = {}
    for _ in range(_BACKFITTING_ROUNDS):
        for d in np.flatnonzero(np.ptp(x, axis=0)).tolist():
            order = np.argsort(x[:, d], kind="stable")
            left = centred - effects.sum(0) + effects[d]
            by_input[d] = _fit_input(x[order, d], left[order], errors[order], settings)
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
    parts = tuple(_part(by_input[d].fit) if d in by_input else ZERO for d in range(n_inputs))
    # Averaging an input's repeated levels hides their scatter, which the residual still shows.
    residual_std = (centred - effects.sum(0)).std()
    noise = max(residual_std, min(_noise_std(own.fit) for own in by_input.values()))
    kernel = DecodedKernel(parts, float(noise), "discover", refined=True)
    return kernel, sorted(periods, key=lambda peak: -peak.weight), warnings


def _alias_warnings(periods: list[Period]) -> list[str]:
    return [
        f"Period {peak.period:.6g} may be an alias: "
        f"{', '.join(f'{alias:.6g}' for alias in peak.aliases)} fit(s) nearly as well."
        for peak in periods
        if peak.aliases
    ]


def check_options(**options: Any) -> None:
    _Settings(**options)


def prepare(data: Dataset, log: bool) -> tuple[Rows, History | None, list[str]]:
    """The rows to analyse and, for a single input, their history and notes on it."""
    rows = prepare_rows(data.x, data.y, data.error, log, data.aggregate)
    if rows.x.shape[1] > 1:
        return rows, None, []
    notes = _shared_x_warnings(rows.x[:, 0], data)
    blank_x = rows.blank_x if data.blank_x is None else data.blank_x
    calendar = Calendar.of(rows.x[:, 0], data.axis, blank_x)
    if calendar.end > rows.x[-1, 0]:
        last = _places(np.array([calendar.end]), data.axis)
        notes.append(f"The last rows have no value. Forecasts start after them, past {last}.")
    return rows, History.of(rows, calendar, log), notes


def discover_dataset(data: Dataset, **options: Any) -> Discovery:
    """`discover` on what the table reader gives, whose notes lead the warnings."""
    settings = _Settings(**options)
    rows, history, notes = prepare(data, settings.log)
    is_never_negative = not settings.log and bool(rows.y.min() >= 0)
    fit = None
    if history is None:
        kernel, periods, notes = _fit_additive(rows.x, rows.y, rows.errors, settings)
    else:
        rows, events = _set_aside(rows, data.axis)
        searched = _fit_series(rows, events, history.calendar, settings)
        fit, periods = searched.fit, searched.periods
        notes = searched.warnings + notes
        kernel = DecodedKernel(
            (_part(fit),), _noise_std(fit), "discover", refined=True, x_unit=data.axis.unit
        )
    return Discovery(
        periods=periods,
        kernel=kernel,
        warnings=[*data.notes, *rows.warnings, *notes, *_alias_warnings(periods)],
        axis=data.axis,
        log=settings.log,
        x=rows.x if fit is None else rows.x[:, 0],
        y=rows.y.T if data.y.ndim == 2 else rows.y[:, 0],
        fit=fit,
        calendar=history.calendar if history else None,
        _least=0.0 if is_never_negative else -np.inf,
        history=history,
        device=settings.device,
    )


def discover(
    x: Any,
    y: Any = None,
    *,
    error: Any = None,
    log: bool = False,
    min_period: float | None = None,
    max_period: float | None = None,
    sources: Collection[str] = SOURCES,
    axis: Axis | None = None,
    device: str | None = None,
    progress: Progress = in_notebook,
    **choices: Any,
) -> Discovery:
    """Find the periods of y, a kernel for it, and a model to forecast with.

    x is [rows] of numbers or dates (which count in days), or [rows, inputs] for an additive
    kernel. y is [rows], or [realisations, rows]. `error` is each row's measurement error as a
    standard deviation. `aggregate` is "mean" or "sum", for rows that share an x.

    Or x is a pandas Series or DataFrame, which is read as the command reads a file. Then y and
    `error` name columns, and `time`, `where`, `missing`, `date_order`, `decimal` and `grid` act
    as the flags do. `axis` is for x that is already in days. Bad input raises ValueError.
    """
    return discover_dataset(
        as_dataset(x, y, error, axis, choices),
        log=log,
        min_period=min_period,
        max_period=max_period,
        sources=sources,
        device=device,
        progress=progress,
    )
