"""The prior of `dva-table`: synthetic tables, with a number or a class to predict."""

from collections.abc import Callable

import numpy as np

from workbench.core.arrays import Array
from workbench.kernels.families import Rng
from workbench.tasks.registry import Range, Signal, log_uniform, register_prior

_N_WAVES = 96
_MAX_LEVELS = 12
"""A column with no more distinct values than this may be relabelled as categories."""
_TINY = 1e-9


def _standardised(values: Array) -> Array:
    return (values - values.mean(0)) / (values.std(0) + _TINY)


def _one_of(rng: Rng, values: Array, count: int) -> Array:
    """Rows drawn from `values`: thresholds and centres that lie among the data."""
    return values[rng.integers(len(values), size=count)]


# Inputs


def _from_factors(rng: Rng, n_rows: int, n_inputs: int) -> Array:
    """Noisy mixtures of a few factors, which may be clustered, and may act through a bend."""
    n_factors = int(log_uniform(rng, (1, n_inputs + 2)))
    factors = rng.standard_normal((n_rows, n_factors))
    if rng.random() < 0.35:
        centres = rng.standard_normal((rng.integers(2, 10), n_factors))
        factors = _one_of(rng, centres, n_rows) + log_uniform(rng, (0.15, 1)) * factors
    is_loaded = rng.random((n_factors, n_inputs)) < rng.uniform(0.3, 1.2)
    mixed = factors @ (rng.standard_normal(is_loaded.shape) * is_loaded)
    if rng.random() < 0.3:
        mixed = np.tanh(mixed + rng.standard_normal(n_inputs))
        mixed = mixed @ (np.eye(n_inputs) + rng.standard_normal((n_inputs,) * 2) / n_inputs**0.5)
    noise = log_uniform(rng, (0.15, 2.5)) * log_uniform(rng, (0.4, 2.5), n_inputs)
    return _standardised(mixed) + noise * rng.standard_normal(mixed.shape)


def _cut(rng: Rng, column: Array) -> Array:
    n_levels = int(log_uniform(rng, (2, _MAX_LEVELS + 1)))
    return np.searchsorted(np.sort(_one_of(rng, column, n_levels - 1)), column)


def table_inputs(rng: Rng, n_rows: int, n_inputs: int) -> Array:
    """Correlated, clustered, repeated and discrete columns, of mean 0 and variance 1."""
    if rng.random() < 0.2:
        x = rng.uniform(-1, 1, (n_rows, n_inputs))
    else:
        x = _from_factors(rng, n_rows, n_inputs)
    if rng.random() < 0.15:  # some columns describe one of a few subjects or designs
        shared = rng.random(n_inputs) < rng.uniform(0.3, 0.9)
        designs = x[: int(log_uniform(rng, (4, 80))), shared]
        x[:, shared] = _one_of(rng, designs, n_rows)
    if rng.random() < 0.2:  # many rows sit at a floor, such as zero
        floors = np.where(rng.random(n_inputs) < rng.random(), x[0], -np.inf)
        x = np.maximum(x, floors)
    if rng.random() < 0.6:
        for column in np.flatnonzero(rng.random(n_inputs) < rng.uniform(0, 1.15)):
            x[:, column] = _cut(rng, x[:, column])
    return _standardised(x)


def _as_recorded(rng: Rng, x: Array, missing_share: float) -> Array:
    """Skewed, relabelled and with gaps: y follows the values from before these changes."""
    x = x.copy()
    n_inputs = x.shape[1]
    if rng.random() < 0.6:
        skewed = np.flatnonzero(rng.random(n_inputs) < rng.random())
        x[:, skewed] = np.exp(x[:, skewed].clip(-6, 6) * rng.uniform(-0.6, 1.4, len(skewed)))
    if rng.random() < 0.4:
        for column in np.flatnonzero(rng.random(n_inputs) < rng.random()):
            levels, codes = np.unique(x[:, column], return_inverse=True)
            if len(levels) <= _MAX_LEVELS:
                x[:, column] = rng.permutation(len(levels))[codes]
    if missing_share:
        chance = missing_share * rng.exponential(2, n_inputs) * (rng.random(n_inputs) < 0.5)
        if rng.random() < 0.4:  # whether a value is missing depends on it
            chance = chance * (1 + np.tanh(_standardised(x) * rng.normal(0, 2, n_inputs)))
        x[rng.random(x.shape) < np.minimum(chance, 0.9)] = np.nan
    return x


# Functions. Each takes x and its inputs' shares of the variance, and returns [rows, n_outputs].


def _mixture(rng: Rng, terms: Array, n_outputs: int) -> Array:
    return terms @ rng.standard_normal((terms.shape[1], n_outputs))


def _linear(rng: Rng, x: Array, shares: Array, n_outputs: int) -> Array:
    return _mixture(rng, x * shares**0.5, n_outputs)


def _smooth(rng: Rng, x: Array, shares: Array, n_outputs: int) -> Array:
    """A GP by Fourier features. Student's t frequencies make its kernel a Matérn."""
    freedom = log_uniform(rng, (2, 60))
    stretch = log_uniform(rng, (0.4, 3.5)) * (freedom / rng.chisquare(freedom, _N_WAVES)) ** 0.5
    frequencies = rng.standard_normal((len(shares), _N_WAVES)) * shares[:, None] ** 0.5 * stretch
    angles = x @ frequencies + rng.uniform(0, 2 * np.pi, _N_WAVES)
    return _mixture(rng, np.cos(angles.astype(np.float32)), n_outputs)


def _steps(rng: Rng, x: Array, columns: Array, sharpness: float) -> Array:
    """For each entry of `columns`, a step from −1 to 1 at one of that column's values."""
    thresholds = x[rng.integers(len(x), size=columns.shape), columns] + rng.choice([-0.1, 0.1])
    return np.tanh((sharpness * (x[:, columns] - thresholds)).astype(np.float32))


def _additive(rng: Rng, x: Array, shares: Array, n_outputs: int) -> Array:
    columns = np.tile(np.arange(len(shares)), rng.integers(1, 5))
    curves = _steps(rng, x, columns, log_uniform(rng, (0.6, 6)))
    return _mixture(rng, curves * shares[columns] ** 0.5, n_outputs)


def _rules(rng: Rng, x: Array, shares: Array, n_outputs: int) -> Array:
    """Boxes of up to four thresholds, as the leaves of trees are."""
    shape = int(log_uniform(rng, (2, 24))), rng.integers(2, 5)
    steps = _steps(rng, x, rng.choice(len(shares), shape, p=shares), log_uniform(rng, (3, 100)))
    inside = (1 + steps * rng.choice([-1, 1], shape)) / 2
    return _mixture(rng, np.where(rng.random(shape) < 0.8, inside, 1).prod(-1), n_outputs)


def _parity(rng: Rng, x: Array, shares: Array, n_outputs: int) -> Array:
    """Products of two or three signs, none of which says anything alone."""
    shape = int(log_uniform(rng, (1, 9))), rng.integers(2, 4)
    signs = np.tanh(log_uniform(rng, (1, 30)) * x[:, rng.choice(len(shares), shape, p=shares)])
    return _mixture(rng, signs.prod(-1), n_outputs)


def _products(rng: Rng, x: Array, shares: Array, n_outputs: int) -> Array:
    shape = int(log_uniform(rng, (1, 12))), rng.integers(2, 4)
    factors = x[:, rng.choice(len(shares), shape, p=shares)].clip(-3, 3) + rng.normal(0, 1.5, shape)
    return _mixture(rng, factors.prod(-1), n_outputs)


def _network(rng: Rng, x: Array, shares: Array, n_outputs: int) -> Array:
    hidden = x * shares**0.5
    for _ in range(rng.integers(1, 4)):
        width = int(log_uniform(rng, (2, 24)))
        hidden = _standardised(_mixture(rng, hidden, width)) + rng.normal(0, 0.7, width)
        hidden = np.tanh(1.5 * hidden) if rng.random() < 0.5 else np.maximum(hidden, 0)
    return _mixture(rng, hidden, n_outputs)


def _prototypes(rng: Rng, x: Array, shares: Array, n_outputs: int) -> Array:
    """Nearness to the nearest of a few rows: each class is a union of clusters."""
    points = x * shares**0.5
    centres = _one_of(rng, points, n_outputs * int(log_uniform(rng, (1, 6))))
    squares = (points**2).sum(1, keepdims=True) - 2 * points @ centres.T + (centres**2).sum(1)
    return -np.sqrt(squares.reshape(len(x), n_outputs, -1).min(-1) + 0.1)


_FAMILIES: dict[str, tuple[Callable[[Rng, Array, Array, int], Array], float]] = {
    "linear": (_linear, 0.35),
    "smooth": (_smooth, 0.4),
    "additive": (_additive, 0.35),
    "rules": (_rules, 0.3),
    "parity": (_parity, 0.12),
    "products": (_products, 0.15),
    "network": (_network, 0.25),
    "prototypes": (_prototypes, 0.12),
}
"""Each with its concentration in the Dirichlet law of their weights."""
_MIN_WEIGHT = 0.03


def _whitened(x: Array) -> Array:
    """So that y may follow a small difference between two correlated inputs."""
    variances, axes = np.linalg.eigh(x.T @ x / len(x))
    return x @ (axes / np.sqrt(variances + 0.01)) @ axes.T


def _scores(rng: Rng, x: Array, shares: Array, weights: Array, n_outputs: int) -> Array:
    x, shares = _standardised(x[:, shares > 0]), shares[shares > 0]
    if rng.random() < 0.2:
        x = _whitened(x)
    total = np.zeros((len(x), n_outputs))
    for (family, _), weight in zip(_FAMILIES.values(), weights, strict=True):
        if weight:
            total += weight**0.5 * _standardised(family(rng, x, shares, n_outputs))
    return _standardised(total)


# Targets. Each returns the value without noise, and with it.


def _noise(rng: Rng, scores: Array, std: float) -> Array:
    """Student's t, which in some tasks grows with the score."""
    freedom = log_uniform(rng, (3, 100))
    noise = rng.standard_t(freedom, scores.shape) * (1 - 2 / freedom) ** 0.5
    if rng.random() < 0.25:
        noise *= np.exp(rng.normal(0, 0.5) * scores.clip(-2, 2))
    return std * noise


def _numbers(rng: Rng, scores: Array, noise_std: float) -> tuple[Array, Array]:
    both = np.hstack([scores, scores + _noise(rng, scores, noise_std)]) / np.hypot(1, noise_std)
    link = rng.choice(["none", "skew", "squash", "floor", "round"], p=[0.5, 0.27, 0.08, 0.07, 0.08])
    if link == "skew":
        both = np.exp(rng.uniform(-0.5, 1.2) * both.clip(-4, 4))
    elif link == "squash":
        both = np.tanh(log_uniform(rng, (0.7, 5)) * (both - rng.normal(0, 0.5)))
    elif link == "floor":
        both = np.maximum(both, rng.uniform(-1.5, 0.3))
    elif link == "round":
        both = np.round(both * rng.uniform(0.8, 3) + rng.random())
    f, y = ((both - both[:, 1].mean()) / (both[:, 1].std() + _TINY)).T
    return f, y + 0.01 * rng.standard_normal(len(y))  # an exact y has no finite likelihood


def _classes(rng: Rng, scores: Array, noise_std: float, n_classes: int) -> tuple[Array, Array]:
    """Slices of one score, or the largest of a score for each class."""
    both = np.stack([scores, scores + _noise(rng, scores, noise_std)])
    if scores.shape[1] == 1:
        sizes = rng.dirichlet(np.full(n_classes, log_uniform(rng, (1.5, 20))))
        labels = np.searchsorted(np.quantile(both[1], sizes.cumsum()[:-1].clip(0, 1)), both[..., 0])
    else:
        labels = (both + rng.normal(0, rng.uniform(0, 0.5), n_classes)).argmax(-1)
    f, y = rng.permutation(n_classes)[labels].astype(float)
    return f, y


def _input_shares(rng: Rng, n_inputs: int, sparse_share: float) -> Array:
    spread = log_uniform(rng, (1.5, 40))
    variances = log_uniform(rng, (1, spread), n_inputs) ** 2
    if rng.random() < sparse_share:
        n_used = int(log_uniform(rng, (1, n_inputs + 1)) ** 0.7 * n_inputs**0.15 + 0.5)
        variances[rng.permutation(n_inputs) >= n_used] = 0
    return variances / variances.sum()


@register_prior("table")
def table(
    rng: Rng,
    x: Array,
    n_classes: int = 0,
    noise: Range = (0.015, 1.6),
    sparse_share: float = 0.45,
    incomplete_share: float = 0.0,
) -> Signal:
    """A mixture of smooth, additive, tree-like and interacting functions.

    A `sparse_share` of the tasks ignore some inputs, and an `incomplete_share` have missing values.
    `relevance_j` is input j's share of the weight, and `share_F` that of the family F.
    """
    shares = _input_shares(rng, x[0].size, sparse_share)
    weights = rng.dirichlet([concentration for _, concentration in _FAMILIES.values()])
    weights[weights < _MIN_WEIGHT] = 0
    weights /= weights.sum()
    noise_std = log_uniform(rng, noise, int(rng.integers(1, 3))).max()  # real tables are noisy
    missing_share = log_uniform(rng, (0.01, 0.3)) * (rng.random() < incomplete_share)
    n_scores = n_classes if n_classes and rng.random() < (0.3 if n_classes == 2 else 0.75) else 1

    def sample(grid: Array) -> tuple[Array, Array, Array]:
        inputs = grid.reshape(len(grid), -1)
        scores = _scores(rng, inputs, shares, weights, n_scores)
        if n_classes:
            f, y = _classes(rng, scores, noise_std, n_classes)
        else:
            f, y = _numbers(rng, scores, noise_std)
        return _as_recorded(rng, inputs, missing_share).reshape(grid.shape), f, y

    params = {"log10_noise_std": np.log10(noise_std)}
    params |= {f"share_{name}": weight for name, weight in zip(_FAMILIES, weights, strict=True)}
    params |= {f"relevance_{index}": share for index, share in enumerate(shares)}
    return Signal(params, sample=sample, noise_std=noise_std)
