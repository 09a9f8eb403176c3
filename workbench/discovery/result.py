"""What `discover` returns."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from workbench.discovery.periods import Period
from workbench.discovery.series import Series, Units
from workbench.discovery.structure import Structure
from workbench.gp import linear_time
from workbench.gp.decoded import DecodedKernel
from workbench.gp.exact import Prediction
from workbench.support.arrays import Array, as_finite
from workbench.support.errors import InputError
from workbench.tables.axis import DAYS, Axis, as_numbers

MOST_ROWS_ADDITIVE = 2000
_LARGER_UNITS = (("years", 365.25), ("days", 1.0), ("hours", 1 / 24), ("minutes", 1 / 1440))


@dataclass(frozen=True)
class Fit:
    """One input's fitted model, in standard units."""

    series: Series
    units: Units
    structure: Structure
    step: float
    """The usual distance between points, in x's unit."""
    shift_x: Array = field(default_factory=lambda: np.empty(0))
    shifts: Array = field(default_factory=lambda: np.empty((0, 1)))
    """[shifts, realisations]: jumps of level at `shift_x`, which the kernel does not describe."""

    def level(self, x: Array) -> Array:
        """[points, realisations]"""
        return self.units.level + (x[:, None] >= self.shift_x) @ self.shifts

    @cached_property
    def _alpha(self) -> Array:
        return self.structure.covariance(self.series).solve(self.series.z)

    def mean(self, x: Array, components: Array | slice = slice(None)) -> Array:
        """[points, realisations]: the posterior mean of some components, about y's level."""
        kernel, t = self.structure.kernel.take(components), self.units.to_t(x)
        return self.units.scale * linear_time.posterior_mean(kernel, self.series.t, self._alpha, t)

    def std(self, x: Array) -> Array:
        """Of a new observation, with a typical stated error if errors were given."""
        series, structure = self.series, self.structure
        latent = structure.covariance(series).posterior_variance(self.units.to_t(x))
        return self.units.scale * np.sqrt(
            latent + structure.noise_var + np.median(series.known_var)
        )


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
        points = np.atleast_1d(as_finite(as_numbers(x_new)[0], "x_new"))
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
            return found
        mean = np.exp(found.mean + found.std**2 / 2)
        return Prediction(mean, mean * np.sqrt(np.expm1(found.std**2)))

    def table_at(self, x_new: Array) -> pd.DataFrame:
        """Columns x, forecast (the median), low and high (95%); realisations are numbered."""
        found, tables = self._gaussian(x_new), []
        back = np.exp if self.log else np.asarray
        for mean, std in zip(np.atleast_2d(found.mean), np.atleast_2d(found.std), strict=True):
            bounds = {"forecast": mean, "low": mean - 1.96 * std, "high": mean + 1.96 * std}
            columns = {name: back(values) for name, values in bounds.items()}
            tables.append(pd.DataFrame({"x": self.axis.shown(x_new), **columns}))
        if self.y.ndim == 1:
            return tables[0]
        numbered = [table.assign(realisation=number) for number, table in enumerate(tables)]
        return pd.concat(numbered, ignore_index=True)

    def single_fit(self) -> Fit:
        if self.fit is None:
            raise InputError("Forecasts, gaps and reports need a single x column.")
        return self.fit

    def forecast(self, steps: int) -> pd.DataFrame:
        """`table_at` the next `steps` points, at the series' usual spacing."""
        if steps < 1:
            raise InputError(f"The number of steps to forecast must be positive, not {steps}.")
        step = self.single_fit().step
        return self.table_at(self.axis.steps_from(self.x, self.x[-1], step, steps))

    def fill_gaps(self) -> pd.DataFrame:
        """`table_at` the points missing from the series."""
        step = self.single_fit().step
        return self.table_at(self.axis.gaps(np.unique(self.x), step))

    def describe(self, period: float) -> str:
        """Such as "365.2 days" or "0.5175 days (12.42 hours)"."""
        text = f"{period:.4g} {self.x_unit}" if period < 1e4 else f"{period:.6g} {self.x_unit}"
        if self.x_unit != DAYS or 1.5 <= period < 700:
            return text
        unit, size = next(
            (u for u in _LARGER_UNITS if period >= 1.5 * u[1]), ("seconds", 1 / 86400)
        )
        return f"{text} ({period / size:.4g} {unit})"

    def summary(self, names: list[str] | None = None) -> list[str]:
        """The result in plain sentences; `names` are those of the inputs."""
        name = "log y" if self.log else "y"
        if self.kernel.total_variance == 0:
            return [f"{name} is constant, at {self.y.flat[0]:.12g}. It has no period."]
        inputs = names or [f"input {d}" for d in range(self.kernel.n_inputs)]
        lines = []
        for peak in (p for p in self.periods if p.harmonic_of is None):
            harmonics = [p for p in self.periods if p.harmonic_of == peak.period]
            share = peak.weight + sum(p.weight for p in harmonics)
            along = f" along {inputs[peak.input]}" if self.fit is None else ""
            extra = f" with its {len(harmonics)} harmonic{'s' * (len(harmonics) > 1)}" * bool(
                harmonics
            )
            lines.append(
                f"It repeats every {self.describe(peak.period)}{along}: "
                f"{percent(share)} of the variance{extra}."
            )
        lines = lines or ["No period stands out from trend, background and noise."]
        if self.fit is None:
            shares = zip(inputs, self.kernel.relevance, strict=True)
            lines.append(f"Relevance: {', '.join(f'{n} {percent(s)}' for n, s in shares)}.")
        return [*lines, f"The noise in {name} has a standard deviation of {self.noise_std:.3g}."]

    def to_dict(self) -> dict[str, Any]:
        periods = [{k: v for k, v in asdict(p).items() if k != "component"} for p in self.periods]
        return {
            "x_unit": self.x_unit,
            "rows_used": self.rows_used,
            "noise_std": self.noise_std,
            "periods": periods,
            "warnings": self.warnings,
        }


def percent(share: float) -> str:
    return (
        f"{share:.0%}" if share >= 0.095 else f"{100 * share:.2g}%" if share >= 1e-4 else "<0.01%"
    )
