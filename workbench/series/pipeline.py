"""`discover`: a series of any length, scale and spacing to its periods and kernel."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.core.arrays import Array
from workbench.core.errors import InputError, Note, Setting
from workbench.core.progress import Progress, in_notebook
from workbench.core.threads import one_thread
from workbench.kernels.decoded import DecodedKernel
from workbench.reading.calendars.axis import Axis
from workbench.reading.calendars.calendar import Calendar
from workbench.reading.columns import Dataset
from workbench.series.anomalies import count_leading_zeros
from workbench.series.history import History
from workbench.series.inputs import as_dataset
from workbench.series.modelling import SOURCES, SearchOptions, fit_additive, fit_series
from workbench.series.periods import Period
from workbench.series.result import Discovery
from workbench.series.rows import Observations, prepare_rows
from workbench.series.series import MIN_ROWS

_MAX_PLACES_NAMED = 3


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


def _alias_warnings(periods: list[Period]) -> list[str]:
    return [
        f"Period {peak.period:.6g} may be an alias: "
        f"{', '.join(f'{alias:.6g}' for alias in peak.aliases)} fit(s) nearly as well."
        for peak in periods
        if peak.aliases
    ]


def _since_launch(rows: Observations, axis: Axis) -> Observations:
    n_zeros = count_leading_zeros(rows.y)
    if not n_zeros:
        return rows
    x = rows.x[:, 0]
    is_live, start = x >= x[n_zeros], _places(x[[n_zeros]], axis)
    if (n_live := len(np.unique(x[is_live]))) < MIN_ROWS:
        raise InputError(
            f"y is zero until x = {start}. At least {MIN_ROWS} rows are needed from there on; "
            f"there are {n_live}."
        )
    note = f"Left out {(~is_live).sum():,} zero(s) before the series begins, at x = {start}."
    return replace(rows.take(is_live), start=float(x[n_zeros])).warning(note)


def _set_aside(rows: Observations, history: History) -> Observations:
    """The rows without their outliers, and with a note on each kind of anomaly."""
    anomalies, axis = history.anomalies, history.calendar.axis
    if anomalies.events:
        listed = ", ".join(f"{own.name} ({own.sizes.mean():+.3g})" for own in anomalies.events)
        rows = rows.warning(f"These days stand out each time: {listed}.")
    if anomalies.is_outlier.any():
        wild_x = history.x[anomalies.is_outlier]
        is_wild = np.isin(rows.x[:, 0], wild_x)
        note = f"Left out {is_wild.sum()} outlier(s), at x = {_places(wild_x, axis)}."
        rows = rows.take(~is_wild).warning(note)
    if anomalies.shifts:
        places = _places(np.array([shift.key for shift in anomalies.shifts]), axis)
        rows = rows.warning(f"The level jumps at x = {places}; forecasts keep the new level.")
    return rows


def prepare(data: Dataset, log: bool) -> tuple[Observations, History | None]:
    """The rows to analyse, with notes on them, and for a single input their history."""
    rows = prepare_rows(data.x, data.y, data.error, log, data.aggregate)
    if rows.x.shape[1] > 1:
        return rows, None
    for note in _shared_x_warnings(rows.x[:, 0], data):
        rows = rows.warning(note)
    blank_x = rows.blank_x if data.blank_x is None else data.blank_x
    calendar = Calendar.of(rows.x[:, 0], data.axis, blank_x)
    if calendar.end > rows.x[-1, 0]:
        last = _places(np.array([calendar.end]), data.axis)
        rows = rows.warning(
            f"The last rows have no value. Forecasts start after them, past {last}."
        )
    if not log:
        rows = _since_launch(rows, data.axis)
    history = History.of(rows, calendar, log)
    return _set_aside(rows, history), history


@one_thread()
def discover_dataset(data: Dataset, progress: Progress = in_notebook, **options: Any) -> Discovery:
    """`discover` on what the table reader gives, whose notes lead the warnings."""
    search_options = SearchOptions(**options)
    rows, history = prepare(data, search_options.log)
    fit = None
    if history is None:
        kernel, periods, notes = fit_additive(rows, search_options, progress)
        if len(data.x_names) == kernel.n_inputs:
            kernel = replace(kernel, input_names=tuple(data.x_names))
    else:
        searched = fit_series(rows, history, search_options, progress)
        fit, periods, notes = searched.fit, searched.periods, searched.warnings
        kernel = DecodedKernel(
            (fit.spectrum,),
            fit.noise_std,
            "discover",
            refined=True,
            x_unit=data.axis.unit,
            offsets=fit.offsets,
            start=rows.start,
        )
    return Discovery(
        periods=periods,
        kernel=kernel,
        warnings=[*data.notes, *rows.warnings, *notes, *_alias_warnings(periods)],
        axis=data.axis,
        log=search_options.log,
        x=rows.x if fit is None else rows.x[:, 0],
        y=rows.y.T if data.y.ndim == 2 else rows.y[:, 0],
        fit=fit,
        history=history,
        _axis_names=(data.x_names[0], data.y_names[0]),
        _options=search_options,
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

    Or x is a file's path, or a pandas Series or DataFrame, which is read as the command reads a
    file. Then y and `error` name columns, and `time`, `where`, `missing`, `date_order`, `decimal`
    and `grid` act as the flags do. `axis` is for x that is already in days. Bad input raises
    ValueError.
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
