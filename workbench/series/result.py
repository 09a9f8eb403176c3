"""What `discover` returns."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probes.results import Result
from workbench.core.arrays import Array, as_finite
from workbench.core.errors import InputError
from workbench.kernels import linear_time
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.exact import Prediction
from workbench.series.calendars.axis import Axis
from workbench.series.calendars.calendar import Calendar
from workbench.series.events import Event, event_levels
from workbench.series.forecasting import bounds_table, next_labels, pfn_bounds
from workbench.series.history import History
from workbench.series.methods import (
    DEFAULT_LEVEL,
    Choice,
    check_level,
    check_pfn_can_forecast,
    check_request,
    choose,
)
from workbench.series.periods import Period
from workbench.series.series import Series, Units
from workbench.series.structure import Structure
from workbench.series.wording import every, length, percent

if TYPE_CHECKING:
    from workbench.series.explanation import Explanation

MAX_ROWS_ADDITIVE = 2000
_MAX_SEASONS_MUTED = 3
_NEAR_THE_CALENDAR = 0.03
"""The relative distance within which a period is taken for the calendar's own."""
_NOTABLY_MORE = 1.5
"""The ratio of the next value's error to the noise, from which the summary gives both."""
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
    search_options: dict[str, Any] = field(default_factory=dict)
    """The arguments of `discover` that steered the search."""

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
class Discovery(Result):
    """A series' periods and kernel, and its forecasts."""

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
    history: History | None = field(default=None, repr=False)
    """What the PFN forecasts from, outliers included; None for an additive kernel."""
    device: str | None = field(default=None, repr=False)

    @property
    def rows_used(self) -> int:
        """How many rows were left after cleaning."""
        return len(self.x)

    @property
    def noise_std(self) -> float:
        """The scatter that is independent from row to row; of log y with `log`."""
        return self.kernel.noise_std

    @property
    def x_unit(self) -> str:
        """The unit of the periods: "days" for dates."""
        return self.axis.unit

    def _gaussian(self, x_new: Any) -> Prediction:
        points = as_finite(self.axis.numbers(x_new), "x_new")
        if self.fit is None:
            rows = np.linspace(0, len(self.x) - 1, min(len(self.x), MAX_ROWS_ADDITIVE)).astype(int)
            return self.kernel.predict(self.x[rows], self.y[..., rows], points)
        if points.size != len(points):
            raise InputError(f"x_new must be one column of points, not {list(points.shape)}.")
        points = points.ravel()
        mean = (self.fit.mean(points) + self.fit.level(points)).T
        mean = mean if self.y.ndim == 2 else mean[0]
        return Prediction(mean, np.broadcast_to(self.fit.std(points), mean.shape).copy())

    def predict(self, x_new: Any) -> Prediction:
        """The GP's mean and standard deviation of new values, in y's units also with `log`."""
        found = self._gaussian(x_new)
        if not self.log:
            return Prediction(found.mean.clip(self._least), found.std)
        mean = np.exp(found.mean + found.std**2 / 2)
        return Prediction(mean, mean * np.sqrt(np.expm1(found.std**2)))

    def _in_units_of_y(self, values: Array) -> Array:
        return np.exp(values) if self.log else values.clip(self._least)

    def table_at(self, x_new: Array, level: float = DEFAULT_LEVEL) -> pd.DataFrame:
        """The GP's columns x, forecast (the median), low and high; realisations are numbered."""
        check_level(level)
        found = self._gaussian(x_new)
        mean, std = np.atleast_2d(found.mean), np.atleast_2d(found.std)
        n_deviations = round(NormalDist().inv_cdf((1 + level) / 2), 4)  # 1.96 exactly, at 95%
        reach = n_deviations * std
        bounds = self._in_units_of_y(np.stack([mean, mean - reach, mean + reach], axis=1))
        return bounds_table(self.axis.labels(self.axis.numbers(x_new)), bounds, self.y.ndim == 2)

    def single_fit(self) -> Fit:
        """`fit`, or an error if x has several columns."""
        if self.fit is None:
            raise InputError("Forecasts, gaps and reports need a single x column.")
        return self.fit

    def single_history(self) -> History:
        self.single_fit()
        assert self.history
        return self.history

    def forecast_method(self, steps: int, method: str = "auto") -> Choice:
        """Which of the PFN and the GP `forecast` uses, and why."""
        check_request(steps, method)
        return choose(self.single_history(), steps, method)

    def forecast(
        self, steps: int, method: str = "auto", level: float = DEFAULT_LEVEL
    ) -> pd.DataFrame:
        """The calendar's next `steps` points, with the columns of `table_at`.

        `method` is "pfn", "gp", or "auto" for the PFN where it serves. The table's
        `attrs["method"]` says which it was. `level` is the share that low and high should hold.
        """
        check_request(steps, method, level)
        history = self.single_history()
        if method == "auto":
            method = choose(history, steps).method
        if method == "pfn":
            check_pfn_can_forecast(history, steps)
            bounds = pfn_bounds([history], steps, level, self.device)[0]
            table = bounds_table(next_labels(history, steps), bounds, self.y.ndim == 2)
        else:
            table = self.table_at(history.calendar.following(steps), level)
        table.attrs["method"] = method
        return table

    def seasons(self) -> list[float]:
        """The periods that are no harmonic, strongest first. One near the calendar's is that."""
        calendar = self.single_history().calendar
        exact = [calendar.step * steps for steps in calendar.periods]
        return [
            next((p for p in exact if abs(peak.period / p - 1) < _NEAR_THE_CALENDAR), peak.period)
            for peak in self.periods
            if peak.harmonic_of is None
        ]

    def explain(self, steps: int, mute: Iterable[float] | None = None) -> "Explanation":
        """What the PFN's forecast leans on. `mute` are periods in x's unit; by default its own."""
        from workbench.series.explanation import explain

        check_request(steps, "pfn")
        history = self.single_history()
        check_pfn_can_forecast(history, steps)
        given = self.seasons()[:_MAX_SEASONS_MUTED] if mute is None else as_finite(mute, "mute")
        periods = np.ravel(given).tolist()
        if mute is not None and min(periods, default=np.inf) < 2 * history.calendar.step:
            raise InputError(f"A period to mute must be two steps or more, in {self.x_unit}.")
        return explain(history, steps, {self.describe(p): p for p in periods}, self.device)

    def fill_gaps(self, level: float = DEFAULT_LEVEL) -> pd.DataFrame:
        """`table_at` the calendar's points that the series lacks."""
        return self.table_at(self.single_history().calendar.gaps(np.unique(self.x)), level)

    def describe(self, period: float) -> str:
        """Such as "365.2 days" or "12.4 hours"."""
        return length(period, self.x_unit)

    def _sentence(self, peak: Period, inputs: list[str]) -> str:
        harmonics = [p for p in self.periods if p.harmonic_of == peak.period]
        share = peak.weight + sum(p.weight for p in harmonics)
        along = f" along {inputs[peak.input]}" if self.fit is None else ""
        plural = "s" if len(harmonics) > 1 else ""
        extra = f" with its {len(harmonics)} harmonic{plural}" if harmonics else ""
        return (
            f"It repeats {every(peak.period, self.x_unit)}{along}: "
            f"{percent(share)} of the variance{extra}."
        )

    def summary(self, names: list[str] | None = None) -> list[str]:
        """The result in plain sentences; `names` are those of the inputs."""
        name = "log y" if self.log else "y"
        if not np.ptp(self.y, axis=-1).any():
            return [f"{name} is constant, at {self.y.flat[0]:.12g}. It has no period."]
        inputs = names or [f"input {d}" for d in range(self.kernel.n_inputs)]
        lines = [self._sentence(peak, inputs) for peak in self.periods if peak.harmonic_of is None]
        lines = lines or ["No period stands out from trend, background and noise."]
        if self.fit is None:
            shares = zip(inputs, self.kernel.relevance, strict=True)
            lines.append(f"Relevance: {', '.join(f'{n} {percent(s)}' for n, s in shares)}.")
        lines.append(f"The noise in {name} has a standard deviation of {self.noise_std:.3g}.")
        if self.fit and (step_std := self.fit.one_step_std()) > _NOTABLY_MORE * self.noise_std:
            lines.append(f"With its quick changes, the next value is uncertain by {step_std:.3g}.")
        return lines

    def table(self) -> pd.DataFrame:
        """A row for each period."""
        columns = [own.name for own in fields(Period) if own.name != "component"]
        return pd.DataFrame(self.to_dict()["periods"], columns=columns)

    def _caption(self) -> str:
        return "\n".join([*self.summary(), *self.warnings])

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain values, as `workbench discover --json` prints them."""
        periods = [{k: v for k, v in asdict(p).items() if k != "component"} for p in self.periods]
        return {
            "x_unit": self.x_unit,
            "rows_used": self.rows_used,
            "noise_std": self.noise_std,
            "periods": periods,
            "warnings": self.warnings,
        }
