"""Priors on several inputs, each with its own lengthscale."""

import numpy as np

from workbench.core.arrays import Array
from workbench.kernels.families import ARD, Rng
from workbench.tasks.registry import Range, Signal, log_uniform, register_prior


def table_like(rng: Rng, n_points: int, n_inputs: int) -> Array:
    """Correlated, skewed and discrete columns, with the mean and spread of uniform on [-1, 1]."""
    mixing = (
        np.eye(n_inputs) + rng.random() * rng.standard_normal((n_inputs, n_inputs)) / n_inputs**0.5
    )
    points = rng.standard_normal((n_points, n_inputs)) @ (mixing / np.linalg.norm(mixing, axis=0))
    step = rng.uniform(0.4, 1.5, n_inputs)
    points = np.where(rng.random(n_inputs) < 0.3, np.floor(points / step) * step, points)
    skew = rng.uniform(-0.8, 0.8, n_inputs)
    points = np.expm1(skew * points) / skew
    return (points - points.mean(0)) / (3**0.5 * points.std(0) + 1e-12)


def _signal(lengthscales: Array, noise_std: float) -> Signal:
    """An input's relevance is its share of Σ 1/ℓ²."""
    shares = lengthscales**-2 / (lengthscales**-2).sum()
    params = {f"relevance_{index}": share for index, share in enumerate(shares)}
    return Signal(params, kernel=ARD(lengthscales), noise_std=noise_std)


@register_prior("rbf")
def rbf(
    rng: Rng, x: Array, scale: float = 0.6, spread: float = 1.5, noise: Range = (0.1, 0.1)
) -> Signal:
    """Lengthscales within a factor `spread` of scale·√d. The defaults are the reference family."""
    n_inputs = x[0].size
    lengthscales = scale * n_inputs**0.5 * log_uniform(rng, (1 / spread, spread), n_inputs)
    return _signal(lengthscales, log_uniform(rng, noise))


@register_prior("relevance")
def relevance(
    rng: Rng,
    x: Array,
    scales: Range = (0.25, 1.3),
    spreads: Range = (1.2, 4.0),
    sparse_share: float = 0.4,
    noise: Range = (0.03, 0.4),
) -> Signal:
    """Like `rbf`, with its scale and spread drawn; a `sparse_share` of tasks ignore some inputs."""
    n_inputs = x[0].size
    n_used = n_inputs
    if rng.random() < sparse_share:
        n_used = int(log_uniform(rng, (1, n_inputs + 1)))
    spread = log_uniform(rng, spreads)
    lengthscales = log_uniform(rng, (1 / spread, spread), n_inputs)
    lengthscales[rng.permutation(n_inputs) >= n_used] = np.inf
    # The scale fixes the total roughness, however unevenly the inputs share it.
    lengthscales *= log_uniform(rng, scales) * np.sqrt((lengthscales**-2).sum())
    return _signal(lengthscales, log_uniform(rng, noise))
