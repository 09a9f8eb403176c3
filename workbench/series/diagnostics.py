"""The tables behind a discovery's figures: of its first realisation, and thinned for drawing."""

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.kernels.spectra import density
from workbench.reading.calendars.axis import Axis
from workbench.series.calendar_periods import NO_COMPONENT
from workbench.series.fit import Fit
from workbench.series.periods import Period
from workbench.series.sampling import Sampling
from workbench.series.wording import length

MAX_SHOWN = 4000
"""Points in one line of a figure."""
_SPECTRUM_BINS = 500
_MAX_CYCLES_APART = 4
"""Cycles that get a panel of their own among the components."""
_KERNEL_LAGS = 600
_KERNEL_PERIODS = 5


def shown_rows(count: int) -> Array:
    return np.unique(np.linspace(0, count - 1, MAX_SHOWN).astype(int))


def shown_grid(fit: Fit) -> Array:
    return np.linspace(fit.x[0], fit.x[-1], MAX_SHOWN)


def spectrum_table(fit: Fit) -> pd.DataFrame:
    """Columns period, periodogram and kernel: one-sided densities."""
    series, span = fit.series, fit.units.span
    frequencies, power = Sampling.of(series.t).plain_power(series.z)
    edges = np.unique(
        np.searchsorted(frequencies, np.geomspace(1, frequencies[-1], _SPECTRUM_BINS))
    )
    mean_power = np.add.reduceat(power[: edges[-1]], edges[:-1]) / np.diff(edges)
    per_unit = (frequencies[edges] - (frequencies[1] - frequencies[0]) / 2) / span
    to_density = 2 * span / len(series.t)
    kernel = density(fit.spectrum, per_unit) + fit.noise_std**2 * to_density
    period = 2 / (per_unit[1:] + per_unit[:-1])
    periodogram = mean_power * fit.units.scale**2 * to_density
    return pd.DataFrame({"period": period, "periodogram": periodogram, "kernel": kernel})


def components_table(fit: Fit, periods: list[Period], axis: Axis) -> pd.DataFrame:
    groups: dict[float, list[int]] = {}
    for peak in periods:
        if peak.component != NO_COMPONENT:
            groups.setdefault(peak.harmonic_of or peak.period, []).append(peak.component)
    shown = dict(list(groups.items())[:_MAX_CYCLES_APART])
    taken = [index for indices in shown.values() for index in indices]
    rest = [i for i in range(len(fit.structure.kernel.weights)) if i not in taken]
    x = shown_grid(fit)
    columns = {"trend and the rest": (fit.mean(x, np.array(rest)) + fit.level(x))[:, 0]}
    for period, indices in shown.items():
        columns[f"period {length(period, axis.unit)}"] = fit.mean(x, np.array(indices))[:, 0]
    return pd.DataFrame({"x": axis.shown(x), **columns})


def kernel_table(fit: Fit, periods: list[Period]) -> pd.DataFrame:
    span = fit.units.span
    longest = min(_KERNEL_PERIODS * periods[0].period, span) if periods else span / 2
    lag = np.linspace(0, longest, _KERNEL_LAGS)
    return pd.DataFrame({"lag": lag, "covariance": fit.spectrum.at(lag)})


def residual_table(fit: Fit, axis: Axis) -> pd.DataFrame:
    """Columns x and residual: the one-step error, in standard deviations."""
    rows = shown_rows(len(fit.x))
    errors = fit.covariance.whiten(fit.series.z)[:, 0]
    return pd.DataFrame({"x": axis.shown(fit.x[rows]), "residual": errors[rows]})
