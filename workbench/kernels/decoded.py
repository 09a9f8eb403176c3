"""The kernel that a decoder returns: explicit, portable and in the data's units."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat

from probes.results import Result
from workbench.core.arrays import Array, as_finite, as_points
from workbench.core.columns import ColumnNames, column_names, in_order
from workbench.core.dates import DAYS, as_numbers
from workbench.core.errors import InputError
from workbench.core.files import read_versioned, versioned_json, write_text
from workbench.core.specs import Spec
from workbench.core.threads import one_thread
from workbench.kernels.damped import DampedMixture
from workbench.kernels.exact import Prediction, posterior
from workbench.kernels.families import ARD, Additive, Kernel, Rng, SpectralMixture, WithLevel
from workbench.kernels.offsets import DAY_RULES, SHIFT, Offset, offset_levels, offset_variances

_LEVEL_OVER_VARIANCE = 1e8
"""A constant term this much larger than the signal is as good as a flat prior on the level."""
_LEVEL_OVER_NOISE = 1e11
"""Beyond this, rounding in a float64 Gram matrix would rival the noise."""
Form = Literal["additive", "ard"]


class Uncertainty(Spec):
    """How unsure the decoder was, before any refinement."""

    spectrum_error: NonNegativeFloat
    """Its own estimate of the Wasserstein distance to the true spectrum, in cycles per unit."""
    noise_std_low: NonNegativeFloat
    noise_std_high: NonNegativeFloat
    """A 95% interval."""


class _StoredPart(Spec):
    weights: list[NonNegativeFloat]
    frequencies: list[NonNegativeFloat]
    bandwidths: list[NonNegativeFloat]
    smooth: list[bool] | None = None
    """Given for Matérn envelopes, and null for Gaussian ones."""

    def build(self) -> SpectralMixture:
        columns = self.model_dump(exclude_none=True)
        return SpectralMixture(**columns) if self.smooth is None else DampedMixture(**columns)


class _StoredOffset(Spec):
    rule: Literal[(SHIFT, *DAY_RULES)]  # type: ignore[valid-type]
    key: float
    sizes: list[float] = Field(min_length=1)
    variance: NonNegativeFloat

    def build(self) -> Offset:
        return Offset(self.rule, self.key, np.array(self.sizes), self.variance)


class _Stored(Spec):
    parts: list[_StoredPart] = Field(min_length=1)
    noise_std: NonNegativeFloat
    source: str
    refined: bool
    x_unit: str | None
    uncertainty: Uncertainty | None
    input_names: ColumnNames | None = None
    offsets: list[_StoredOffset]
    start: float | None
    form: Form


def _with_no_offsets(version_1: dict[str, Any]) -> dict[str, Any]:
    return {**version_1, "offsets": [], "start": None}


def _as_additive(version_2: dict[str, Any]) -> dict[str, Any]:
    return {**version_2, "form": "additive"}


def _on_own_clock(x: Any) -> Any:
    """Dates without their time zone, as midnight on the 1st may be the 31st in UTC."""
    if not isinstance(x, pd.Series | pd.Index | list | tuple):
        return x
    dates = pd.Index(x)
    if len(dates) and getattr(dates[0], "tzinfo", None):
        return pd.DatetimeIndex([date.replace(tzinfo=None) for date in dates])
    return x


@dataclass(frozen=True, eq=False, repr=False)
class DecodedKernel(Kernel, Result):
    """A spectral mixture for each input, summed, or an RBF with a lengthscale for each input.

    `form` says which. `kernel(x1, x2)` leaves the noise out.
    """

    parts: tuple[SpectralMixture, ...]
    noise_std: float
    source: str
    """The decoder, or "discover"."""
    refined: bool = False
    """Whether it was improved on the marginal likelihood."""
    x_unit: str | None = None
    uncertainty: Uncertainty | None = None
    input_names: ColumnNames | None = None
    """If it was decoded from a DataFrame, whose columns may then come in any order."""
    offsets: tuple[Offset, ...] = ()
    """The special days and shifts of level that `discover` found, which `predict` adds."""
    start: float | None = None
    """The x before which y was zero, if the series began late."""
    form: Form = "additive"
    """In the form "ard" the inputs interact: k = v exp(−½ Σ τ²/ℓ²).

    Each part is then one peak at frequency 0, with bandwidth 1/2πℓ and its input's share of v.
    """

    def __post_init__(self) -> None:
        if self.form == "ard":
            is_rbf = all(
                type(part) is SpectralMixture and part.frequencies.tolist() == [0]
                for part in self.parts
            )
            if not (is_rbf and self.total_variance):
                raise InputError(
                    "A kernel of the form 'ard' needs some variance, and for each input one "
                    "Gaussian peak at frequency 0."
                )

    @property
    def n_inputs(self) -> int:
        return len(self.parts)

    @property
    def spectrum(self) -> SpectralMixture:
        """The weights, frequencies and bandwidths of a kernel of one input."""
        if self.n_inputs > 1:
            raise InputError("This kernel has a spectrum for each input: see its `parts`.")
        return self.parts[0]

    @property
    def total_variance(self) -> float:
        return float(sum(part.weights.sum() for part in self.parts))

    @property
    def relevance(self) -> Array:
        """Each input's share of the variance."""
        return np.array([part.weights.sum() for part in self.parts]) / (self.total_variance or 1)

    @property
    def lengthscales(self) -> Array:
        """Of a kernel of the form "ard", in each input's units; a constant input's is infinite."""
        if self.form != "ard":
            raise InputError(
                "This kernel is additive: see its `parts`, or decode with decoder='lengthscales'."
            )
        bandwidths = np.concatenate([part.bandwidths for part in self.parts])
        with np.errstate(divide="ignore"):
            return 1 / (2 * np.pi * bandwidths)

    @property
    def _covariance(self) -> Kernel:
        if self.form == "ard":
            return ARD(self.lengthscales, self.total_variance)
        return Additive(self.parts)

    @property
    def _has_dated_terms(self) -> bool:
        return bool(self.offsets) or self.start is not None

    def _points(self, x: Any) -> Array:
        x = in_order(x, self.input_names)
        if self._has_dated_terms:
            x = _on_own_clock(x)
        return as_points(as_numbers(x)[0] if self.x_unit == DAYS else x)

    def gram(self, a: Array, b: Array) -> Array:
        return self._covariance.gram(a, b)

    def features(self, rng: Rng, n: int) -> tuple[Array, Array]:
        return self._covariance.features(rng, n)

    @one_thread()
    def predict(self, x: Any, y: Any, x_query: Any) -> Prediction:
        """The exact GP posterior, with y's level treated as unknown, and with the offsets.

        If `x_unit` is "days", x and x_query may be dates.
        """
        x_query = in_order(x_query, column_names(x))
        x, x_query, values = self._points(x), self._points(x_query), as_finite(y, "y")
        if not len(x) or values.ndim not in (1, 2) or values.shape[-1] != len(x):
            raise InputError(f"x has {len(x)} points, but y has shape {list(values.shape)}.")
        if not self._has_dated_terms:
            return self._about_level(x, values, x_query)
        is_used, has_begun = (
            own[:, 0] >= (-np.inf if self.start is None else self.start) for own in (x, x_query)
        )
        if not is_used.any():
            raise InputError("This kernel is of a series that begins after the last of these x.")
        ordinary = values - self._offsets_at(x, values)
        found = self._about_level(x[is_used], ordinary[..., is_used], x_query)
        mean = found.mean + self._offsets_at(x_query, values)
        std = np.sqrt(found.std**2 + offset_variances(self.offsets, x_query[:, 0]))
        return Prediction(np.where(has_begun, mean, 0), np.where(has_begun, std, 0))

    def _offsets_at(self, x: Array, y: Array) -> Array:
        """For each of y's realisations; their mean, if y has others than the kernel's."""
        levels = offset_levels(self.offsets, x[:, 0]).T
        return levels if y.shape[:-1] == levels.shape[:-1] else levels.mean(0)

    def _about_level(self, x: Array, values: Array, x_query: Array) -> Prediction:
        level = values.mean(-1, keepdims=True)
        if self.total_variance + self.noise_std == 0:
            mean = level + np.zeros(len(x_query))
            return Prediction(mean, np.zeros_like(mean))
        kernel = WithLevel(self._covariance, self.total_variance)
        centred = posterior(kernel, x, values - level, x_query, self.noise_std)
        return Prediction(centred.mean + level, centred.std)

    def table(self) -> pd.DataFrame:
        """A row for each component of each input's spectrum, with `lengthscale` if "ard"."""
        columns = [
            {"frequency": part.frequencies, "bandwidth": part.bandwidths, "weight": part.weights}
            for part in self.parts
        ]
        tables = [pd.DataFrame({"input": number, **own}) for number, own in enumerate(columns)]
        table = pd.concat(tables, ignore_index=True)
        return table.assign(lengthscale=self.lengthscales) if self.form == "ard" else table

    def plot(self) -> Any:
        """The spectral density of each input; in the form "ard", its relevance and lengthscale."""
        from workbench.kernels import plots

        if self.form == "ard":
            table = self.table().assign(relevance=self.relevance)
            return plots.lengthscales_figure(table, self.input_names)
        return plots.kernel_figure(self.parts, self.table(), self.x_unit)

    def _caption(self) -> str:
        return repr(self)

    def to_json(self) -> str:
        """The text that `save` writes."""
        parts = [{name: column.tolist() for name, column in vars(p).items()} for p in self.parts]
        offsets = [
            {"rule": o.rule, "key": o.key, "sizes": o.sizes.tolist(), "variance": o.variance}
            for o in self.offsets
        ]
        stored = _Stored.parse({**vars(self), "parts": parts, "offsets": offsets}).plain()
        if not self.input_names:
            del stored["input_names"]
        return versioned_json("kernel", stored, version=3)

    def save(self, path: str | Path) -> None:
        """Write a JSON file that `load_kernel` opens."""
        write_text(Path(path), self.to_json())

    def _level_variance(self) -> float:
        """A constant term large enough to stand for any level, yet lost in no rounding."""
        variance, noise_var = self.total_variance, self.noise_std**2
        wanted = _LEVEL_OVER_VARIANCE * (variance + noise_var)
        return max(min(wanted, _LEVEL_OVER_NOISE * noise_var), variance) or 1.0

    def _refuse_to_drop(self, has_loss: bool) -> None:
        if has_loss:
            raise InputError(
                "This export would lose the kernel's special days, shifts or late start. Use its "
                "predict, or export dataclasses.replace(kernel, offsets=(), start=None)."
            )

    def to_sklearn(self, level: bool = True) -> Any:
        """A fixed kernel with which a plain `GaussianProcessRegressor` predicts as `predict` does.

        It holds the noise, and large terms for y's unknown level and offsets. `level=False` gives
        the bare kernel without those, for centred y and `alpha=kernel.noise_std**2`.
        """
        from workbench.kernels.sklearn_export import FixedKernel, OffsetKernel, with_level_and_noise

        self._refuse_to_drop(self.start is not None if level else self._has_dated_terms)
        if not level:
            return FixedKernel(self)
        level_var = self._level_variance()
        whole = with_level_and_noise(self, level_var, self.noise_std**2)
        return whole + OffsetKernel(self.offsets, level_var) if self.offsets else whole

    def to_gpytorch(self, level: bool = True) -> Any:
        """A float64 kernel with which a plain GPyTorch `ExactGP` predicts as `predict` does.

        The noise belongs to the likelihood: set its `noise` to `kernel.noise_std**2`. The kernel
        holds a large constant term for y's unknown level. `level=False` gives the bare
        `SpectralMixtureKernel`, or their sum for several inputs, or in the form "ard" a scaled
        `RBFKernel`.
        """
        from workbench.kernels.gpytorch_export import ard_kernel, mixture_kernel, with_level

        self._refuse_to_drop(self._has_dated_terms)
        if self.form == "ard":
            bare = ard_kernel(self.lengthscales, self.total_variance)
        else:
            bare = mixture_kernel([part.as_gaussians() for part in self.parts])
        return with_level(bare, self._level_variance()) if level else bare

    def __repr__(self) -> str:
        form = f"form={self.form!r}, " if self.n_inputs > 1 else ""
        return (
            f"DecodedKernel(source={self.source!r}, {form}refined={self.refined}, "
            f"n_inputs={self.n_inputs}, variance={self.total_variance:.3g}, "
            f"noise_std={self.noise_std:.3g})"
        )


def load_kernel(path: str | Path) -> DecodedKernel:
    """Open a file from a kernel's `save`, or from `workbench discover --save`."""
    body = read_versioned(Path(path), "kernel", migrations=[_with_no_offsets, _as_additive])
    stored = _Stored.parse(body, path)
    parts = tuple(part.build() for part in stored.parts)
    offsets = tuple(offset.build() for offset in stored.offsets)
    return DecodedKernel(**{**dict(stored), "parts": parts, "offsets": offsets})
