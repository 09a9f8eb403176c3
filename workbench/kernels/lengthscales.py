"""An RBF kernel with a lengthscale for each input, improved on the marginal likelihood."""

import numpy as np
from scipy import linalg, optimize
from scipy.spatial.distance import cdist

from workbench.core.arrays import Array
from workbench.kernels.exact import cholesky
from workbench.kernels.families import ARD

LOG_BOUNDS = {"lengthscale": (-4.0, 7.0), "std": (-4.0, 4.0), "noise_std": (-7.0, 1.0)}
"""For standardised inputs and y."""
DOUBT_DEGREES = 4
"""Of Student's t about a decoded log. Its heavy tails let the data overrule a wrong one."""
_LEVEL_VARIANCE = 1.0
"""A constant term, which frees the level that was removed from y."""


def as_kernel(logs: Array) -> tuple[ARD, float]:
    """The kernel and the noise, from the logs of the lengthscales, the deviation and the noise."""
    *lengthscales, std, noise_std = np.exp(logs)
    return ARD(np.array(lengthscales), std**2), float(noise_std)


def _cost(logs: Array, x: Array, z: Array) -> tuple[float, Array]:
    """−log p(z) without its constant, and the gradient, summed over z's realisations."""
    scaled, noise_var = x / np.exp(logs[:-2]), np.exp(2 * logs[-1])
    gram = np.exp(2 * logs[-2] - 0.5 * cdist(scaled, scaled, "sqeuclidean").clip(max=400))
    factor = cholesky(gram + _LEVEL_VARIANCE + noise_var * np.eye(len(x)))
    inverse = linalg.cho_solve((factor, True), np.eye(len(x)), check_finite=False)
    alpha = z @ inverse
    slope = len(z) * inverse - alpha.T @ alpha  # twice the gradient by the Gram matrix
    weighted = slope * gram
    of_lengthscales = weighted.sum(1) @ scaled**2 - ((weighted @ scaled) * scaled).sum(0)
    gradient = [*of_lengthscales, weighted.sum(), noise_var * np.trace(slope)]
    return 0.5 * (alpha * z).sum() + len(z) * np.log(factor.diagonal()).sum(), np.array(gradient)


def improved(
    x: Array, z: Array, start: Array | None = None, steps: int = 30, doubt: Array | None = None
) -> Array:
    """The logs that `as_kernel` takes, for standardised x, [points, n_inputs], and z, [M, points].

    With `doubt`, each log has a Student's t prior of that scale about its `start`.
    """
    n_inputs = x.shape[1]
    first = np.log([*[n_inputs**0.5] * n_inputs, 1, 0.3]) if start is None else start
    unit = np.ones_like(first) if doubt is None else doubt  # steps in these are well scaled
    pull = 0 if doubt is None else DOUBT_DEGREES + 1

    def cost(moves: Array) -> tuple[float, Array]:
        value, gradient = _cost(first + unit * moves, x, z)
        spread = DOUBT_DEGREES + moves**2
        return value + pull / 2 * np.log(spread).sum(), unit * gradient + pull * moves / spread

    lengthscale, std, noise_std = LOG_BOUNDS.values()
    bounds = (np.array([*[lengthscale] * n_inputs, std, noise_std]).T - first) / unit
    options = {"maxiter": steps, "maxfun": 2 * steps}
    found = optimize.minimize(cost, 0 * first, jac=True, bounds=bounds.T, options=options)
    return first + unit * found.x
