"""What `discover` returns."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from probes.results import Result
from workbench.core.arrays import Array, as_finite
from workbench.core.columns import in_order
from workbench.core.errors import InputError, MissingPart, unknown
from workbench.core.threads import one_thread
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.exact import Prediction
from workbench.reading.calendars.axis import Axis
from workbench.reading.calendars.calendar import Calendar
from workbench.series import diagnostics
from workbench.series.backtest import BackTest, back_test
from workbench.series.explanation import Explanation, explain_empirical, explain_gp, explain_pfn
from workbench.series.fit import Fit
from workbench.series.forecasting import bounds_table, direct_bounds, gaussian_bounds, next_labels
from workbench.series.history import History
from workbench.series.methods import DEFAULT_LEVEL, Choice, check_level, check_request, choose
from workbench.series.modelling import MAX_ROWS_ADDITIVE, SearchOptions
from workbench.series.periods import Period
from workbench.series.wording import every, length, percent

PARTS = ("forecast", "back-test", "spectrum", "kernel", "components", "residuals")
_MIN_DEFAULT_STEPS, _MAX_DEFAULT_STEPS = 6, 100_000
_MAX_SEASONS_MUTED = 3
_NEAR_THE_CALENDAR = 0.03
"""The relative distance within which a period is taken for the calendar's own."""
_NOTABLY_MORE = 1.5
"""The ratio of the next value's error to the noise, from which the summary gives both."""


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
    history: History | None = field(repr=False)
    """What forecasts start from; None for an additive kernel."""
    _axis_names: tuple[str, str] = field(repr=False)
    _options: SearchOptions = field(repr=False)

    @property
    def calendar(self) -> Calendar | None:
        """How the series is sampled; None for an additive kernel."""
        return self.history.calendar if self.history else None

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
        points = as_finite(self.axis.numbers(in_order(x_new, self.kernel.input_names)), "x_new")
        if self.fit is None:
            rows = np.linspace(0, len(self.x) - 1, min(len(self.x), MAX_ROWS_ADDITIVE)).astype(int)
            return self.kernel.predict(self.x[rows], self.y[..., rows], points)
        if points.size != len(points):
            raise InputError(f"x_new must be one column of points, not {list(points.shape)}.")
        points = points.ravel()
        found, start = self.fit.predict(points), self.kernel.start
        has_begun = start is None or points >= start
        realisations = slice(None) if self.y.ndim == 2 else 0
        mean, std = (np.where(has_begun, own[realisations], 0) for own in (found.mean, found.std))
        return Prediction(mean, std)

    def _in_units_of_y(self, values: Array) -> Array:
        """A series that is never negative gets no negative prediction."""
        if self.log:
            return np.exp(values)
        return values.clip(0) if self.y.min() >= 0 else values

    @one_thread()
    def predict(self, x_new: Any) -> Prediction:
        """The GP's mean and standard deviation of new values, in y's units also with `log`."""
        found = self._gaussian(x_new)
        if not self.log:
            return Prediction(self._in_units_of_y(found.mean), found.std)
        mean = np.exp(found.mean + found.std**2 / 2)
        return Prediction(mean, mean * np.sqrt(np.expm1(found.std**2)))

    @one_thread()
    def table_at(self, x_new: Array, level: float = DEFAULT_LEVEL) -> pd.DataFrame:
        """The GP's columns x, forecast (the median), low and high; realisations are numbered."""
        check_level(level)
        bounds = self._in_units_of_y(gaussian_bounds(self._gaussian(x_new), level))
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

    @property
    def default_steps(self) -> int:
        """How far a figure forecasts unless it is told: a tenth of the series."""
        history = self.single_history()
        n_steps = (history.x[-1] - history.x[0]) / history.calendar.step
        return int(np.clip(n_steps / 10, _MIN_DEFAULT_STEPS, _MAX_DEFAULT_STEPS))

    def forecast_method(self, steps: int, method: str | Choice = "auto") -> Choice:
        """Which forecaster `forecast` uses, and why. The answer may be passed on as a `method`."""
        if isinstance(method, Choice):
            return method
        check_request(steps, method)
        return choose(self.single_history(), steps, method)

    @one_thread()
    def forecast(
        self, steps: int, method: str | Choice = "auto", level: float = DEFAULT_LEVEL
    ) -> pd.DataFrame:
        """The calendar's next `steps` points, with the columns of `table_at`.

        `method` is "pfn", "gp", "empirical", or "auto" for the one that suits the series. The
        table's `attrs["method"]` says which it was. `level` is the share that the band should hold.
        """
        check_level(level)
        history, method = self.single_history(), self.forecast_method(steps, method).method
        if method == "gp":
            table = self.table_at(history.calendar.following(steps), level)
        else:
            x = next_labels(history, steps)
            (bounds,) = direct_bounds([history], [method], steps, level, self._options.device)
            table = bounds_table(x, bounds, self.y.ndim == 2)
        table.attrs["method"] = method
        return table

    @one_thread()
    def back_test(
        self, steps: int, method: str | Choice = "auto", level: float = DEFAULT_LEVEL
    ) -> BackTest:
        """Forecasts of the series' own past by the same method, beside seasonal naive."""
        check_level(level)
        method = self.forecast_method(steps, method).method
        return back_test(self.single_history(), steps, method, level, self.seasons(), self._options)

    def seasons(self) -> list[float]:
        """The periods that are no harmonic, strongest first. One near the calendar's is that."""
        calendar = self.single_history().calendar
        exact = [calendar.step * steps for steps in calendar.periods]
        return [
            next((p for p in exact if abs(peak.period / p - 1) < _NEAR_THE_CALENDAR), peak.period)
            for peak in self.periods
            if peak.harmonic_of is None
        ]

    @one_thread()
    def explain(
        self, steps: int, mute: Iterable[float] | None = None, method: str | Choice = "auto"
    ) -> Explanation:
        """What `forecast` leans on. `mute` are periods in x's unit; by default the series' own."""
        history, method = self.single_history(), self.forecast_method(steps, method).method
        if mute is None:
            fitted = [peak.period for peak in self.periods if peak.harmonic_of is None]
            periods = (fitted if method == "gp" else self.seasons())[:_MAX_SEASONS_MUTED]
        else:
            periods = np.ravel(as_finite(mute, "mute")).tolist()
            if min(periods, default=np.inf) < 2 * history.calendar.step:
                raise InputError(f"A period to mute must be two steps or more, in {self.x_unit}.")
        seasons = {self.describe(period): period for period in periods}
        if method == "pfn":
            why = explain_pfn(history, steps, seasons, self._options.device)
        elif method == "gp":
            why = explain_gp(self.single_fit(), history, steps, seasons)
        else:
            why = explain_empirical(history, steps, seasons)
        return replace(why, axis_names=self._axis_names)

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

    @one_thread()
    def plot(
        self,
        part: str = "forecast",
        *,
        steps: int | None = None,
        method: str | Choice = "auto",
        level: float = DEFAULT_LEVEL,
    ) -> Any:
        """`part` is "forecast", "back-test", "spectrum", "kernel", "components" or "residuals".

        The first two take the arguments of `forecast`. An additive kernel shows its spectra.
        """
        from workbench.core.plotting.data import with_note
        from workbench.series import plots

        if part not in PARTS:
            raise unknown("part", part, PARTS)
        if self.fit is None and part == "forecast":
            return self.kernel.plot()
        if self.fit is None or (part != "forecast" and not self.kernel.total_variance):
            raise MissingPart("There is nothing to draw: y is constant, or x has several columns.")
        if part not in ("forecast", "back-test"):
            return self._kernel_figure(part, self.fit)
        steps = steps or self.default_steps
        choice = self.forecast_method(steps, method)
        if part == "back-test":
            test = self.back_test(steps, choice, level)
            drawn = plots.back_test_figure(test.table, *self._axis_names)
            return with_note(drawn, test.describe(self.x_unit, level))
        drawn = plots.fit_figure(*self._forecast_tables(steps, choice, level), *self._axis_names)
        note = f"{choice.reason} A band should hold {100 * level:g}% of new observations."
        return with_note(drawn, note)

    def _kernel_figure(self, part: str, fit: Fit) -> Any:
        from workbench.series import plots

        x_name, y_name = self._axis_names
        if part == "spectrum":
            periods = np.array([peak.period for peak in self.periods])
            return plots.spectrum_figure(diagnostics.spectrum_table(fit), periods, self.x_unit)
        if part == "kernel":
            return plots.kernel_figure(diagnostics.kernel_table(fit, self.periods), self.x_unit)
        if part == "residuals":
            return plots.residual_figure(diagnostics.residual_table(fit, self.axis), x_name)
        table = diagnostics.components_table(fit, self.periods, self.axis)
        return plots.components_figure(table, x_name, f"log {y_name}" if self.log else y_name)

    def _forecast_tables(
        self, steps: int, choice: Choice, level: float
    ) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """The data, the fit and the forecast: of the first realisation, on the series' clock."""

        def shown(table: pd.DataFrame, x: Array) -> pd.DataFrame:
            return table[["x", "forecast", "low", "high"]].head(len(x)).assign(x=self.axis.shown(x))

        rows = diagnostics.shown_rows(self.rows_used)
        y = self._in_units_of_y(np.atleast_2d(self.y)[0, rows])
        data = pd.DataFrame({"x": self.axis.shown(self.x[rows]), "y": y})
        grid = diagnostics.shown_grid(self.single_fit())
        following = self.single_history().calendar.following(steps)
        ahead = shown(self.forecast(steps, choice, level), following)
        ahead = ahead.iloc[diagnostics.shown_rows(steps)]
        return data, shown(self.table_at(grid, level), grid), ahead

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
