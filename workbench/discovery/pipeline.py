"""`discover`: a series of any length, scale and spacing to its periods and kernel."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.discovery.draft import Draft
from workbench.discovery.fitting import Fitter
from workbench.discovery.periods import Period, report_periods
from workbench.discovery.proposals import DECODER, PERIODOGRAM, propose
from workbench.discovery.result import MOST_ROWS_ADDITIVE, Discovery, Fit
from workbench.discovery.sampling import Sampling
from workbench.discovery.search import Search
from workbench.discovery.series import FEWEST_ROWS, find_level_shifts, find_outliers, standardise
from workbench.discovery.structure import Structure
from workbench.gp.decoded import DecodedKernel
from workbench.gp.kernels import ZERO, SpectralMixture
from workbench.support.arrays import Array, as_floats
from workbench.support.errors import InputError, unknown
from workbench.support.progress import Progress, silent
from workbench.tables.axis import DAYS, PLAIN, Axis, as_numbers

MOST_ROWS = 5_000_000
SOURCES = (DECODER, PERIODOGRAM)
_BACKFITTING_ROUNDS = 3


@dataclass(frozen=True)
class _Settings:
    min_period: float | None
    max_period: float | None
    sources: Collection[str]
    device: str | None
    progress: Progress

    def __post_init__(self) -> None:
        for source in self.sources:
            if source not in SOURCES:
                raise unknown("source", source, SOURCES)
        if any(not (bound is None or bound > 0) for bound in (self.min_period, self.max_period)):
            raise InputError("Bounds on the period must be positive.")
        if (self.min_period or 0) >= (self.max_period or np.inf):
            raise InputError("The least period must be under the greatest.")


def _rows(x: Array, y: Array, error: Any, log: bool) -> tuple[Array, Array, Array, list[str]]:
    """Usable rows, sorted: x [rows, inputs], y [rows, realisations], errors; and warnings."""
    if x.ndim not in (1, 2) or y.ndim not in (1, 2) or y.shape[-1] != len(x):
        raise InputError(
            "x must be [rows] or [rows, inputs], and y [rows] or [realisations, rows], not "
            f"{list(x.shape)} and {list(y.shape)}."
        )
    if len(x) > MOST_ROWS:
        raise InputError(f"There are {len(x):,} rows; the limit is {MOST_ROWS:,}.")
    errors = np.zeros(len(x)) if error is None else as_floats(error, "error")
    if errors.shape not in ((), (len(x),)) or (errors < 0).any():
        raise InputError("Measurement errors must be one non-negative number for each row.")
    if not (x.size and y.size):
        raise InputError("There are no rows.")
    n_inputs, warnings = x.size // len(x), []
    table = np.column_stack([x, y.T, np.broadcast_to(errors, len(x))])
    usable = np.isfinite(table).all(1)
    if not usable.all():
        warnings.append(f"Dropped {(~usable).sum()} row(s) with a missing or infinite value.")
    table = table[usable]
    if not (np.diff(table[:, 0]) > 0).all():
        table = table[np.lexsort(table.T[::-1])]
        is_copy = np.append(False, (np.diff(table, axis=0) == 0).all(1))[: len(table)]
        if len(table) >= FEWEST_ROWS and not np.ptp(table[:, :n_inputs], axis=0).any():
            raise InputError("x is constant, so there is nothing to find a period along.")
        if is_copy.any():
            warnings.append(f"Dropped {is_copy.sum()} row(s) that repeat another exactly.")
        table = table[~is_copy]
    if len(table) < FEWEST_ROWS:
        raise InputError(f"At least {FEWEST_ROWS} usable rows are needed; there are {len(table)}.")
    x, y, errors = table[:, :n_inputs], table[:, n_inputs:-1], table[:, -1]
    if not log:
        return x, y, errors, warnings
    if (y <= 0).any():
        raise InputError(f"A logarithm needs positive y, and the least is {y.min():g}.")
    return x, np.log(y), errors / y.mean(1), warnings


def _fit_input(
    x: Array, y: Array, errors: Array, settings: _Settings
) -> tuple[Fit, list[Period], list[str]]:
    """Search along one sorted input."""
    series, units = standardise(x, y, errors)
    band = (
        units.span / (settings.max_period or np.inf),
        units.span / (settings.min_period or 1e-160),
    )
    sampling = Sampling.of(series.t, band[1] if settings.min_period else None)
    step = sampling.typical_step * units.span
    if not series.z.any():
        return Fit(series, units, Structure(np.ones(3), np.ones(3), 1.0), step), [], []
    if len(series.t) < FEWEST_ROWS:  # an input with a few levels
        structure, _ = Fitter(series, sampling, len(series.t)).fit_background()
        return Fit(series, units, structure, step), [], []
    proposals = propose(series, settings.device) if DECODER in settings.sources else []
    draft = Draft(series, sampling, proposals, settings.sources, band)
    search = Search(series, draft)
    structure = search.run(settings.progress)
    warnings = []
    if draft.fitter.is_subset:
        warnings.append(
            f"Long series, so the GP is approximate: weights, bandwidths and noise are fitted on "
            f"{len(draft.subset.t):,} rows. Detection, periods and predictions use all."
        )
    if sampling.is_capped or (settings.min_period and band[1] > sampling.top * 1.001):
        warnings.append(f"Periods under {units.span / sampling.top:.4g} cannot be resolved here.")
    if len(structure.lines) >= draft.most_lines:
        warnings.append(f"The search stopped at {draft.most_lines} peaks; there may be more.")
    periods = report_periods(structure, series, sampling, units, band, search.contrast_test())
    return Fit(series, units, structure, step), periods, warnings


def _places(x: Array, axis: Axis) -> str:
    listed = ", ".join(map(str, axis.shown(x[:3]))).replace("T00:00:00.000", "")
    return listed + " and others" * (len(x) > 3)


def _fit_series(
    x: Array, y: Array, errors: Array, settings: _Settings, axis: Axis
) -> tuple[Fit, list[Period], list[str]]:
    """`_fit_input`, with abrupt shifts of level set aside."""
    if (distinct := 1 + np.count_nonzero(np.diff(x))) < FEWEST_ROWS:
        raise InputError(f"x needs at least {FEWEST_ROWS} distinct values; it has {distinct}.")
    jumps = find_level_shifts(x, y)
    fit, periods, warnings = _fit_input(x, y - jumps.cumsum(0), errors, settings)
    if distinct < len(x):
        warnings.append(f"{len(x) - distinct} row(s) share an x with another, and were averaged.")
    if (at := jumps.any(1)).any():
        warnings.append(
            f"The level jumps at x = {_places(x[at], axis)}; the kernel leaves that out."
        )
        share = fit.units.scale**2 / y.var(0).mean()
        periods = [replace(peak, weight=float(peak.weight * min(share, 1))) for peak in periods]
        fit = replace(fit, shift_x=x[at], shifts=jumps[at])
    return fit, periods, warnings


def _part(fit: Fit) -> SpectralMixture:
    return fit.structure.kernel.scaled(fit.units.scale**2, 1 / fit.units.span)


def _noise_std(fit: Fit) -> float:
    return fit.units.scale * float(np.sqrt(fit.structure.noise_var))


def _fit_additive(
    x: Array, y: Array, errors: Array, settings: _Settings
) -> tuple[DecodedKernel, list[Period], list[str]]:
    """Backfitting: search each input in what the others leave unexplained."""
    centred, n_inputs = y - y.mean(0), x.shape[1]
    effects = np.zeros((n_inputs, *y.shape))
    fits: dict[int, tuple[Fit, list[Period], list[str]]] = {}
    for _ in range(_BACKFITTING_ROUNDS):
        for d in np.flatnonzero(np.ptp(x, axis=0)).tolist():
            order = np.argsort(x[:, d], kind="stable")
            left = centred - effects.sum(0) + effects[d]
            fits[d] = _fit_input(x[order, d], left[order], errors[order], settings)
            effects[d] = fits[d][0].mean(x[:, d]) + fits[d][0].units.level
    variance = centred.var() or 1.0
    periods = [
        replace(peak, input=d, weight=float(peak.weight * fit.units.scale**2 / variance))
        for d, (fit, peaks, _) in fits.items()
        for peak in peaks
    ]
    warnings = list(dict.fromkeys(text for *_, texts in fits.values() for text in texts))
    if len(x) > MOST_ROWS_ADDITIVE:
        warnings.append(
            f"Predictions of an additive kernel use {MOST_ROWS_ADDITIVE:,} of the rows."
        )
    parts = tuple(_part(fits[d][0]) if d in fits else ZERO for d in range(n_inputs))
    # Averaging an input's repeated levels hides their scatter, which the residual still shows.
    noise = max((centred - effects.sum(0)).std(), min(_noise_std(fit) for fit, *_ in fits.values()))
    kernel = DecodedKernel(parts, float(noise), "discover", refined=True)
    return kernel, sorted(periods, key=lambda peak: -peak.weight), warnings


def discover(
    x: Any,
    y: Any,
    *,
    error: Any = None,
    log: bool = False,
    min_period: float | None = None,
    max_period: float | None = None,
    sources: Collection[str] = SOURCES,
    axis: Axis | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Discovery:
    """Find the periods of y, a kernel for it, and a model to forecast with.

    x is [rows] of numbers or dates (which count in days), or [rows, inputs] for an additive
    kernel. y is [rows], or [realisations, rows]. `error` is each row's measurement error as a
    standard deviation. `axis` is for the table reader, which has turned dates to days. Bad
    input raises ValueError.
    """
    settings = _Settings(min_period, max_period, sources, device, progress)
    (numbers, is_dates), values = as_numbers(x), as_floats(y, "y")
    axis = axis or Axis(is_dates, DAYS if is_dates else PLAIN)
    points, columns, errors, warnings = _rows(numbers, values, error, log)
    fit = None
    if points.shape[1] > 1:
        kernel, periods, notes = _fit_additive(points, columns, errors, settings)
    else:
        wild = find_outliers(columns)
        if wild.any():
            warnings.append(
                f"Left out {wild.sum()} outlier(s), at x = {_places(points[wild, 0], axis)}."
            )
        points, columns, errors = points[~wild, 0], columns[~wild], errors[~wild]
        fit, periods, notes = _fit_series(points, columns, errors, settings, axis)
        kernel = DecodedKernel((_part(fit),), _noise_std(fit), "discover", True, axis.unit)
    for peak in (peak for peak in periods if peak.aliases):
        rivals = ", ".join(f"{alias:.6g}" for alias in peak.aliases)
        notes.append(f"Period {peak.period:.6g} may be an alias: {rivals} fit(s) nearly as well.")
    rows = columns.T if values.ndim == 2 else columns[:, 0]
    return Discovery(periods, kernel, warnings + notes, axis, log, points, rows, fit)
