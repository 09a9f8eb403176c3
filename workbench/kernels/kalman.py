"""The Kalman filter of a `DampedMixture` and its adjoint, compiled.

Component k has two states, k and K + k, each of stationary variance w. An observation is the sum
of the first K. The filter carries D, the stationary covariance less the current one, which needs
no process noise: a step in time is D ← T D Tᵀ.

`model` is (weights, rates, speeds, smooth), each [K]: a rate is 2πσ and a speed 2πμ. In the
adjoint, `by_a` is the derivative of the log likelihood by a.

celerite2 has the same algebra, but its 0.3.3 gradients are wrong beyond two components.
"""

from functools import partial, wraps
from typing import Any

import numba
import numpy as np

from workbench.core.arrays import Array
from workbench.core.paths import cache_root

_SAME_STEP = 3e-13
"""Steps in x that differ by no more than this rounding share one transition matrix."""
_LARGEST_DECAY = 100.0
"""As an exponent. More would make slow denormal numbers."""


_jit: Any = partial(numba.njit, nogil=True, fastmath={"reassoc", "contract"})


def _cached(function: Any) -> Any:
    """Compile once for each user, and keep the result out of the package's folder."""
    default = numba.config.CACHE_DIR  # type: ignore[attr-defined]
    numba.config.CACHE_DIR = default or str(cache_root() / "compiled")  # type: ignore[attr-defined]
    try:
        return _jit(cache=True)(function)
    except RuntimeError:  # no folder is writable, so each process compiles for itself
        return _jit(function)
    finally:
        numba.config.CACHE_DIR = default  # type: ignore[attr-defined]


def _compiled(function: Any) -> Any:
    """`_cached`, which starts its cache afresh if that is damaged."""
    compiled = _cached(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        try:
            return compiled(*arguments)
        except ArithmeticError:
            raise
        except Exception:  # a damaged pickle may raise anything; a true fault recurs below
            compiled.recompile()
            return compiled(*arguments)

    return call


@_jit
def _set_transition(T: Array, rates: Array, speeds: Array, smooth: Array, step: float) -> None:
    """Rows of T, [4, K]: the entries (0, 0), (0, 1), (1, 0) and (1, 1) of each 2 × 2 block."""
    for k in range(len(rates)):
        r = min(rates[k] * step, _LARGEST_DECAY)
        decay = np.exp(-r)
        if smooth[k]:
            first, cross, second = 1 + r, r, 1 - r
        else:
            first = second = np.cos(speeds[k] * step)
            cross = np.sin(speeds[k] * step)
        T[0, k], T[1, k] = decay * first, decay * cross
        T[2, k], T[3, k] = -decay * cross, decay * second


@_jit
def _apply(T: Array, sign: float, rows: Array, both_sides: bool) -> None:
    """Each row ← T row (Tᵀ with sign −1); with `both_sides`, the columns too."""
    K = T.shape[1]
    for i in range(len(rows)):
        for k in range(K):
            a, b = rows[i, k], rows[i, K + k]
            rows[i, k] = T[0, k] * a + sign * T[1, k] * b
            rows[i, K + k] = sign * T[2, k] * a + T[3, k] * b
    if not both_sides:
        return
    for k in range(K):
        t00, t01, t10, t11 = T[0, k], sign * T[1, k], sign * T[2, k], T[3, k]
        for j in range(2 * K):
            a, b = rows[k, j], rows[K + k, j]
            rows[k, j], rows[K + k, j] = t00 * a + t01 * b, t10 * a + t11 * b


@_compiled
def forward(model: Any, x: Array, y: Array, noise: Array, gains: Array, history: Array) -> Any:
    """Prediction errors [n, columns] and their variances [n]; infinite noise marks a query.

    Fills `gains`, [n, 2K], and `history`, [n, 2K + columns, 2K], unless they are empty.
    """
    weights, rates, speeds, smooth = model
    n, columns = y.shape
    K = len(weights)
    J = 2 * K
    T = np.zeros((4, K))
    D = np.zeros((J, J))
    mean = np.zeros((columns, J))
    g = np.zeros(J)  # the state's covariance with the observation
    errors = np.zeros((n, columns))
    variances = np.zeros(n)
    step = -1.0  # no transition yet
    for t in range(n):
        if t:
            if abs(x[t] - x[t - 1] - step) > _SAME_STEP:
                step = x[t] - x[t - 1]
                _set_transition(T, rates, speeds, smooth, step)
            _apply(T, 1.0, D, both_sides=True)
            _apply(T, 1.0, mean, both_sides=False)
        if len(history):
            for i in range(J + columns):
                for j in range(J):
                    history[t, i, j] = D[i, j] if i < J else mean[i - J, j]
        F = noise[t]
        for i in range(J):
            total = weights[i] if i < K else 0.0
            for k in range(K):
                total -= D[i, k]
            g[i] = total
            F += total if i < K else 0.0
            if len(gains):
                gains[t, i] = total
        variances[t] = F
        if not F > 0:
            break
        for c in range(columns):
            error = y[t, c]
            for k in range(K):
                error -= mean[c, k]
            errors[t, c] = error
            pull = error / F
            for j in range(J):
                mean[c, j] += g[j] * pull
        for i in range(J):
            share = g[i] / F
            for j in range(J):
                D[i, j] += share * g[j]
    return errors, variances


@_compiled
def backward(
    model: Any, x: Array, errors: Array, variances: Array, gains: Array, history: Array
) -> Any:
    """The adjoint of `forward`'s log likelihood.

    Returns K⁻¹y; the derivative by each noise variance; gᵀ(∂/∂D)g, which for y = 0 is half the
    variance that later points explain; and, given a history, the derivatives by each component's
    weight, log rate and speed, [3, K].
    """
    weights, rates, speeds, smooth = model
    n, columns = errors.shape
    K = len(weights)
    J = 2 * K
    T = np.zeros((4, K))
    by_D = np.zeros((J, J))
    by_mean = np.zeros((columns, J))
    by_g = np.zeros(J)
    alpha = np.zeros((n, columns))
    by_noise = np.zeros(n)
    explained = np.zeros(n)
    slopes = np.zeros((3, K))
    step = -1.0  # no transition yet
    for t in range(n - 1, -1, -1):
        precision = 1 / variances[t]
        quadratic = 0.0
        for i in range(J):
            total = 0.0
            for j in range(J):
                total += by_D[i, j] * gains[t, j]
            by_g[i] = 2 * total * precision
            quadratic += total * gains[t, i]
        by_F = -(quadratic * precision + 0.5 * columns) * precision
        for c in range(columns):
            pull = errors[t, c] * precision
            along = 0.0
            for j in range(J):
                along += by_mean[c, j] * gains[t, j]
                by_g[j] += by_mean[c, j] * pull
            by_F += (0.5 * pull - along * precision) * pull
            alpha[t, c] = pull - along * precision
            for k in range(K):
                by_mean[c, k] += alpha[t, c]
        by_noise[t], explained[t] = by_F, quadratic
        for k in range(K):
            by_g[k] += by_F
            slopes[0, k] += by_g[k]
        for i in range(J):
            for k in range(K):
                by_D[i, k] -= 0.5 * by_g[i]
        for k in range(K):
            for j in range(J):
                by_D[k, j] -= 0.5 * by_g[j]
        if not t:
            break
        if abs(x[t] - x[t - 1] - step) > _SAME_STEP:
            step = x[t] - x[t - 1]
            _set_transition(T, rates, speeds, smooth, step)
        # A change of rate or speed multiplies T by a generator; these are its four sensitivities.
        for k in range(K if len(history) else 0):
            s00 = s01 = s10 = s11 = 0.0
            for j in range(J):
                s00 += 2 * by_D[k, j] * history[t, k, j]
                s01 += 2 * by_D[k, j] * history[t, K + k, j]
                s10 += 2 * by_D[K + k, j] * history[t, k, j]
                s11 += 2 * by_D[K + k, j] * history[t, K + k, j]
            for c in range(columns):
                s00 += by_mean[c, k] * history[t, J + c, k]
                s01 += by_mean[c, k] * history[t, J + c, K + k]
                s10 += by_mean[c, K + k] * history[t, J + c, k]
                s11 += by_mean[c, K + k] * history[t, J + c, K + k]
            slopes[1, k] += rates[k] * step * (s01 - s10 - 2 * s11 if smooth[k] else -s00 - s11)
            slopes[2, k] += 0.0 if smooth[k] else step * (s01 - s10)
        _apply(T, -1.0, by_D, both_sides=True)
        _apply(T, -1.0, by_mean, both_sides=False)
    return alpha, by_noise, explained, slopes


@_compiled
def lower_product(model: Any, x: Array, alpha: Array) -> Array:
    """Σ over j < i of k(x[i] − x[j]) α[j]."""
    weights, rates, speeds, smooth = model
    K = len(weights)
    T = np.zeros((4, K))
    state = np.zeros((alpha.shape[1], 2 * K))
    total = np.zeros(alpha.shape)
    step = -1.0  # no transition yet
    for t in range(1, len(x)):
        if abs(x[t] - x[t - 1] - step) > _SAME_STEP:
            step = x[t] - x[t - 1]
            _set_transition(T, rates, speeds, smooth, step)
        for c in range(len(state)):
            for k in range(K):
                state[c, k] += weights[k] * alpha[t - 1, c]
        _apply(T, 1.0, state, both_sides=False)
        for c in range(len(state)):
            for k in range(K):
                total[t, c] += state[c, k]
    return total
