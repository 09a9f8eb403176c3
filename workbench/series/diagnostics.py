"""What a report shows of a discovery: its parts, spectrum, kernel and residuals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.kernels.spectra import density
from workbench.series.calendar_periods import NO_COMPONENT
from workbench.series.result import Discovery
from workbench.series.sampling import Sampling
from workbench.series.structure import N_BACKGROUND

MAX_SHOWN = 4000
"""Points in one line of a figure."""
_SPECTRUM_BINS = 500
_MAX_CYCLES_APART = 4
"""Cycles that get a panel of their own among the components."""
_KERNEL_LAGS = 600
_KERNEL_PERIODS = 5


@dataclass(frozen=True)
class Diagnostics:
    """Of the first realisation; long series are thinned for drawing."""

    observed: pd.DataFrame
    """Columns x, y and residual (the one-step error, in standard deviations)."""
    fit: pd.DataFrame
    """As `Discovery.table_at`, over the data."""
    ahead: pd.DataFrame
    """The forecast."""
    components: pd.DataFrame
    spectrum: pd.DataFrame
    """Columns period, periodogram and kernel: one-sided densities."""
    kernel: pd.DataFrame


def _spread(count: int) -> Array:
    return np.unique(np.linspace(0, count - 1, MAX_SHOWN).astype(int))


def _shown(found: Discovery, table: pd.DataFrame, x: Array) -> pd.DataFrame:
    """Of the first realisation, and on the series' own clock, as the figures' other dates are."""
    return table[["x", "forecast", "low", "high"]].head(len(x)).assign(x=found.axis.shown(x))


def _ahead(found: Discovery, steps: int, method: str, level: float) -> pd.DataFrame:
    x = found.single_history().calendar.following(steps)
    if method == "pfn":
        return _shown(found, found.forecast(steps, method, level), x)
    x = x[_spread(steps)]
    return _shown(found, found.table_at(x, level), x)


def _spectrum(found: Discovery) -> pd.DataFrame:
    fit = found.single_fit()
    series, span = fit.series, fit.units.span
    frequencies, power = Sampling.of(series.t).plain_power(series.z)
    edges = np.unique(
        np.searchsorted(frequencies, np.geomspace(1, frequencies[-1], _SPECTRUM_BINS))
    )
    mean_power = np.add.reduceat(power[: edges[-1]], edges[:-1]) / np.diff(edges)
    per_unit = (frequencies[edges] - (frequencies[1] - frequencies[0]) / 2) / span
    to_density = 2 * span / len(series.t)
    kernel = density(found.kernel.spectrum, per_unit) + found.noise_std**2 * to_density
    period = 2 / (per_unit[1:] + per_unit[:-1])
    periodogram = mean_power * fit.units.scale**2 * to_density
    return pd.DataFrame({"period": period, "periodogram": periodogram, "kernel": kernel})


def _components(found: Discovery, x: Array) -> pd.DataFrame:
    fit = found.single_fit()
    groups: dict[float, list[int]] = {}
    for peak in found.periods:
        if peak.component != NO_COMPONENT:
            groups.setdefault(peak.harmonic_of or peak.period, []).append(peak.component)
    shown = dict(list(groups.items())[:_MAX_CYCLES_APART])
    taken = [index for indices in shown.values() for index in indices]
    rest = [i for i in range(N_BACKGROUND + len(fit.structure.lines)) if i not in taken]
    columns = {"trend and the rest": (fit.mean(x, np.array(rest)) + fit.level(x))[:, 0]}
    for period, indices in shown.items():
        columns[f"period {found.describe(period)}"] = fit.mean(x, np.array(indices))[:, 0]
    return pd.DataFrame({"x": found.axis.shown(x), **columns})


def _kernel(found: Discovery) -> pd.DataFrame:
    span = found.single_fit().units.span
    longest = min(_KERNEL_PERIODS * found.periods[0].period, span) if found.periods else span / 2
    lag = np.linspace(0, longest, _KERNEL_LAGS)
    return pd.DataFrame({"lag": lag, "covariance": found.kernel.spectrum.at(lag)})


def diagnose(found: Discovery, steps: int, method: str, level: float) -> Diagnostics:
    """`method` is "pfn" or "gp"."""
    fit = found.single_fit()
    y = np.atleast_2d(np.exp(found.y) if found.log else found.y)[0]
    rows = _spread(len(y))
    errors = fit.structure.covariance(fit.series).whiten(fit.series.z)[:, 0]
    residual = np.interp(fit.units.to_t(found.x[rows]), fit.series.t, errors)
    grid = np.linspace(found.x[0], found.x[-1], MAX_SHOWN)
    return Diagnostics(
        observed=pd.DataFrame(
            {"x": found.axis.shown(found.x[rows]), "y": y[rows], "residual": residual}
        ),
        fit=_shown(found, found.table_at(grid, level), grid),
        ahead=_ahead(found, steps, method, level),
        components=_components(found, grid),
        spectrum=_spectrum(found),
        kernel=_kernel(found),
    )
