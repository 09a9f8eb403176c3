"""What `discover` returns."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from workbench.discovery.events import Event, event_levels
from workbench.discovery.periods import Period
from workbench.discovery.series import Series, Units
from workbench.discovery.structure import Structure
from workbench.discovery.wording import every, length, percent
from workbench.gp import linear_time
from workbench.gp.decoded import DecodedKernel
from workbench.gp.exact import Prediction
from workbench.support.arrays import Array, as_finite
from workbench.support.errors import InputError
from workbench.tables.axis import Axis
from workbench.tables.calendars import Calendar

MOST_ROWS_ADDITIVE = 2000
_Z_95 = 1.96
_NOTABLY_MORE = 1.5
_RECENT_POINTS = 2500


@dataclass(frozen=True)
class Fit:
    """One input's fitted model, in standard units."""

    series: Series
    units: Units
    structure: Structure
    shift_x: Array = field(default_factory=lambda: np.empty(0))
    shifts: Array = field(default_factory=lambda: np.empty((0, 1)))
    """[shifts, realisations]: jumps of level at `shift_x`, which the kernel does not describe."""
    events: list[Event] = field(default_factory=list)
    """Nor does it describe these."""

    def level(self, x: Array) -> Array:
        """[points, realisations]"""
        shifted = self.units.level + (x[:, None] >= self.shift_x) @ self.shifts
        return shifted + event_levels(self.events, x)

    @cached_property
    def _alpha(self) -> Array:
        return self.structure.covariance(self.series).solve(self.series.z)

    def mean(self, x: Array, components: Array | slice = slice(None)) -> Array:
        """[points, realisations]: the posterior mean of some components, about y's level."""
        kernel, t = self.structure.kernel.take(components), self.units.to_t(x)
        return self.units.scale * linear_time.posterior_mean(kernel, self.series.t, self._alpha, t)

    def one_step_std(self) -> float:
        """The typical error in predicting a point from those before it."""
        recent = self.series.take(slice(-_RECENT_POINTS, None))
        variances = self.structure.covariance(recent).one_step_variances()
        return self.units.scale * float(np.sqrt(np.median(variances)))

    def std(self, x: Array) -> Array:
        """Of a new observation, with a typical stated error if errors were given."""
        series, structure = self.series, self.structure
        latent = structure.covariance(series).posterior_variance(self.units.to_t(x))
        std = self.units.scale * np.sqrt(latent + structure.noise_var + np.median(series.known_var))
        event_var = sum(event.size_var * event.falls_on(x) for event in self.events)
        return np.hypot(std, np.sqrt(event_var))


@dataclass(frozen=True)
class Discovery:
    periods: list[Period]
    """True peaks only, strongest first."""
    kernel: DecodedKernel
    """Of y about its mean (of log y with `log`), trend and background included."""
    warnings: list[str]
    axis: Axis
    log: bool
    x: Array = field(repr=False)
    """The rows used, ascending; dates are days since 1970."""
    y: Array = field(repr=False)
    """[rows], or [M, rows]; logarithms with `log`."""
    fit: Fit | None = field(repr=False)
    """None for an additive kernel."""
    calendar: Calendar | None = field(default=None, repr=False)
    """How the series is sampled; None for an additive kernel."""
    _least: float = field(default=-np.inf, repr=False)
    """Zero if y is never negative, and then no forecast is."""

    @property
    def rows_used(self) -> int:
        return len(self.x)

    @property
    def noise_std(self) -> float:
        return self.kernel.noise_std

    @property
    def x_unit(self) -> str:
        return self.axis.unit

    def _gaussian(self, x_new: Any) -> Prediction:
        points = as_finite(self.axis.numbers(x_new), "x_new")
        if self.fit is None:
            rows = np.linspace(0, len(self.x) - 1, min(len(self.x), MOST_ROWS_ADDITIVE)).astype(int)
            return self.kernel.predict(self.x[rows], self.y[..., rows], points)
        if points.size != len(points):
            raise InputError(f"x_new must be one column of points, not {list(points.shape)}.")
        points = points.ravel()
        mean = (self.fit.mean(points) + self.fit.level(points)).T
        mean = mean if self.y.ndim == 2 else mean[0]
        return Prediction(mean, np.broadcast_to(self.fit.std(points), mean.shape).copy())

    def predict(self, x_new: Any) -> Prediction:
        """Mean and standard deviation of new observations, in y's units also with `log`."""
        found = self._gaussian(x_new)
        if not self.log:
            return Prediction(found.mean.clip(self._least), found.std)
        mean = np.exp(found.mean + found.std**2 / 2)
        return Prediction(mean, mean * np.sqrt(np.expm1(found.std**2)))

    def _in_units_of_y(self, values: Array) -> Array:
        return np.exp(values) if self.log else values.clip(self._least)

    def table_at(self, x_new: Array) -> pd.DataFrame:
        """Columns x, forecast (the median), low and high (95%); realisations are numbered."""
        found = self._gaussian(x_new)
        x = self.axis.labels(self.axis.numbers(x_new))
        tables = []
        for mean, std in zip(np.atleast_2d(found.mean), np.atleast_2d(found.std), strict=True):
            bounds = {"forecast": mean, "low": mean - _Z_95 * std, "high": mean + _Z_95 * std}
            columns = {name: self._in_units_of_y(values) for name, values in bounds.items()}
            tables.append(pd.DataFrame({"x": x, **columns}))
        if self.y.ndim == 1:
            return tables[0]
        numbered = [table.assign(realisation=number) for number, table in enumerate(tables)]
        return pd.concat(numbered, ignore_index=True)

    def single_fit(self) -> Fit:
        if self.fit is None:
            raise InputError("Forecasts, gaps and reports need a single x column.")
        return self.fit

    def _single_calendar(self) -> Calendar:
        self.single_fit()
        assert self.calendar
        return self.calendar

    def forecast(self, steps: int) -> pd.DataFrame:
        """`table_at` the calendar's next `steps` points after the last row."""
        if steps < 1:
            raise InputError(f"The number of steps to forecast must be positive, not {steps}.")
        return self.table_at(self._single_calendar().following(steps))

    def fill_gaps(self) -> pd.DataFrame:
        """`table_at` the calendar's points that the series lacks."""
        return self.table_at(self._single_calendar().gaps(np.unique(self.x)))

    def describe(self, period: float) -> str:
        """Such as "365.2 days" or "12.4 hours"."""
        return length(period, self.x_unit)

    def summary(self, names: list[str] | None = None) -> list[str]:
        """The result in plain sentences; `names` are those of the inputs."""
        name = "log y" if self.log else "y"
        if not np.ptp(self.y, axis=-1).any():
            return [f"{name} is constant, at {self.y.flat[0]:.12g}. It has no period."]
        inputs = names or [f"input {d}" for d in range(self.kernel.n_inputs)]
        lines = []
        for peak in (p for p in self.periods if p.harmonic_of is None):
            harmonics = [p for p in self.periods if p.harmonic_of == peak.period]
            share = peak.weight + sum(p.weight for p in harmonics)
            along = f" along {inputs[peak.input]}" if self.fit is None else ""
            plural = "s" if len(harmonics) > 1 else ""
            extra = f" with its {len(harmonics)} harmonic{plural}" if harmonics else ""
            lines.append(
                f"It repeats {every(peak.period, self.x_unit)}{along}: "
                f"{percent(share)} of the variance{extra}."
            )
        lines = lines or ["No period stands out from trend, background and noise."]
        if self.fit is None:
            shares = zip(inputs, self.kernel.relevance, strict=True)
            lines.append(f"Relevance: {', '.join(f'{n} {percent(s)}' for n, s in shares)}.")
        lines.append(f"The noise in {name} has a standard deviation of {self.noise_std:.3g}.")
        if self.fit and (step_std := self.fit.one_step_std()) > _NOTABLY_MORE * self.noise_std:
            lines.append(f"With its quick changes, the next value is uncertain by {step_std:.3g}.")
        return lines

    def to_dict(self) -> dict[str, Any]:
        periods = [{k: v for k, v in asdict(p).items() if k != "component"} for p in self.periods]
        return {
            "x_unit": self.x_unit,
            "rows_used": self.rows_used,
            "noise_std": self.noise_std,
            "periods": periods,
            "warnings": self.warnings,
        }
