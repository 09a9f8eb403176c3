"""The GP that the search fitted along one input, in the data's own units."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from workbench.core.arrays import Array
from workbench.kernels import linear_time
from workbench.kernels.exact import Prediction
from workbench.kernels.families import SpectralMixture
from workbench.kernels.offsets import SHIFT, Offset, indicators, offset_levels, offset_variances
from workbench.series.series import Series, Units
from workbench.series.structure import Structure

_RECENT_POINTS = 2500


@dataclass(frozen=True)
class Fit:
    x: Array
    """Of each point of `series`."""
    series: Series
    """Without the offsets."""
    units: Units
    structure: Structure
    offsets: tuple[Offset, ...] = ()

    @property
    def spectrum(self) -> SpectralMixture:
        return self.structure.kernel.scaled(self.units.scale**2, 1 / self.units.span)

    @property
    def noise_std(self) -> float:
        return self.units.scale * float(np.sqrt(self.structure.noise_var))

    @property
    def covariance(self) -> linear_time.Covariance:
        return self.structure.covariance(self.series)

    @cached_property
    def _alpha(self) -> Array:
        return self.covariance.solve(self.series.z)

    def _size_estimator(self, design: Array) -> Array:
        """[offsets, points]: generalised least squares, from values to the offsets' sizes."""
        solved = self.covariance.solve(design)
        return (np.linalg.pinv(design.T @ solved) @ solved.T)[1:]

    def with_offsets(self, offsets: tuple[Offset, ...]) -> "Fit":
        """With these, which were taken out of the series, and their sizes refined by the kernel."""
        if not offsets:
            return self
        series, units = self.series, self.units
        design = indicators(offsets, self.x)
        corrections = self._size_estimator(design) @ series.z
        z = series.z - design[:, 1:] @ corrections
        centre = np.average(z, axis=0, weights=series.repeats)
        refined = []
        for offset, correction in zip(offsets, corrections, strict=True):
            variance = offset.variance
            if offset.rule == SHIFT:  # a new level is known only from the rows since
                variance = self.noise_std**2 / series.repeats[offset.applies(self.x)].sum()
            sizes = offset.sizes + units.scale * correction
            refined.append(replace(offset, sizes=sizes, variance=float(variance)))
        return replace(
            self,
            series=replace(series, z=z - centre),
            units=replace(units, level=units.level + units.scale * centre),
            offsets=tuple(refined),
        )

    def level(self, x: Array) -> Array:
        """[points, realisations], with the offsets."""
        return self.units.level + offset_levels(self.offsets, x)

    def mean(self, x: Array, components: Array | slice = slice(None)) -> Array:
        """[points, realisations]: the posterior mean of some components, about y's level."""
        kernel, t = self.structure.kernel.take(components), self.units.to_t(x)
        return self.units.scale * linear_time.posterior_mean(kernel, self.series.t, self._alpha, t)

    def predict(self, x: Array) -> Prediction:
        """[realisations, points], of a new observation with a typical stated error, if any."""
        mean = (self.mean(x) + self.level(x)).T
        latent = self.covariance.posterior_variance(self.units.to_t(x))
        noise_var = self.structure.noise_var + np.median(self.series.known_var)
        std = self.units.scale * np.sqrt(latent + noise_var)
        std = np.hypot(std, np.sqrt(offset_variances(self.offsets, x)))
        return Prediction(mean, np.broadcast_to(std, mean.shape).copy())

    def weights(self, x: Array, mixes: Array) -> Array:
        """[points, mix]: each value's exact weight in sums of the predicted means, [x, mix]."""
        series, t = self.series, self.units.to_t(x)
        cross = linear_time.posterior_mean(self.structure.kernel, t, mixes, series.t)
        weights = self.covariance.solve(cross)
        left_to_level = mixes.sum(0) - weights.sum(0)
        weights += np.outer(series.repeats / series.repeats.sum(), left_to_level)
        design = indicators(self.offsets, self.x)
        left_to_offsets = indicators(self.offsets, x).T @ mixes - design.T @ weights
        return weights + self._size_estimator(design).T @ left_to_offsets[1:]

    def one_step_std(self) -> float:
        """The typical error in predicting a point from those before it."""
        recent = self.series.take(slice(-_RECENT_POINTS, None))
        variances = self.structure.covariance(recent).one_step_variances()
        return self.units.scale * float(np.sqrt(np.median(variances)))
