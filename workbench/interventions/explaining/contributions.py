"""The contributions of columns and of rows, and the deletion curves that test them.

`outputs` says which of the predictor's outputs is explained for each query.
"""

from dataclasses import dataclass

import numpy as np

from workbench.core.arrays import Array
from workbench.core.errors import MissingPart
from workbench.core.progress import Progress
from workbench.interventions.explaining.predictors import N_FOLDS, Predictor

N_CHECKED_ROWS = 16
"""Of each query: so many of the heaviest rows are really left out."""
N_RANDOM_ORDERS = 6
MAX_TESTED_QUERIES = 8
_PASSES_IN_A_GRADIENT = 2
_MAX_CELLS_AT_ONCE = 2_000_000
_MAX_COLUMN_STEPS = 8
_DELETED_SHARES = (0.01, 0.03, 0.1)


def background_cells(predictor: Predictor, size: int, rng: np.random.Generator) -> Array:
    """Random training rows, with each column's values moved to its evenly spaced quantiles.

    A few rows then cover every column's range, and keep the ranks that tie the columns together.
    """
    codes = predictor.codes[: predictor.n_rows]
    chosen = rng.choice(len(codes), min(size, len(codes)), replace=False)
    drawn = codes[chosen] + rng.random((len(chosen), codes.shape[1]))  # ties fall at random
    ranks = drawn.argsort(0).argsort(0)
    quantiles = ((ranks + 0.5) * len(codes) / len(chosen)).astype(int)
    return np.take_along_axis(codes.argsort(0, kind="stable"), quantiles, 0)


def _predict_mixed(predictor: Predictor, cells: Array) -> Array:
    """[..., output] from [..., column]. Equal rows are predicted once."""
    flat = cells.reshape(-1, cells.shape[-1])
    values = np.take_along_axis(predictor.codes, flat, 0)
    _, firsts, places = np.unique(values, return_index=True, return_inverse=True, axis=0)
    return predictor.predict(flat[firsts])[places.reshape(cells.shape[:-1])]


def shapley_values(
    predictor: Predictor, n_background: int, seed: int, progress: Progress
) -> tuple[Array, Array, Array]:
    """[query, column, output]; the baseline, [output]; and their sum, the predictions.

    A background row is turned into the query one column at a time, in a random order and in its
    reverse, which is exact where no more than two columns interact (Mitchell et al. 2022).
    """
    rng = np.random.default_rng(seed)
    background = background_cells(predictor, n_background, rng)
    n_columns = background.shape[1]
    turns = rng.random(background.shape).argsort(1)
    turns = np.concatenate([turns, n_columns - 1 - turns])  # [path, column]
    has_turned = turns[:, None] < np.arange(n_columns + 1)[:, None]  # [path, step, column]
    starts = np.tile(background, (2, 1))[:, None]

    queries, shares, predictions = predictor.queries, [], []
    at_once = max(_MAX_CELLS_AT_ONCE // has_turned.size, 1)
    for first in range(0, len(queries), at_once):
        progress("explaining columns", first, len(queries))
        cells = np.where(has_turned, queries[first : first + at_once, None, None], starts)
        values = _predict_mixed(predictor, cells)  # [query, path, step, output]
        steps = np.take_along_axis(np.diff(values, axis=2), turns[None, :, :, None], 2)
        shares.append(steps.mean(1))
        predictions.append(values[:, 0, -1])
    return np.concatenate(shares), values[0, :, 0].mean(0), np.concatenate(predictions)


def left_out_effects(
    predictor: Predictor, outputs: Array, is_wanted: Array, progress: Progress
) -> Array:
    """[query, row], where wanted: the prediction less that without the row."""
    predictions = predictor.predict(predictor.queries)[range(len(outputs)), outputs]
    effects, rows = np.zeros(is_wanted.shape), np.flatnonzero(is_wanted.any(0))
    for done, row in enumerate(rows):
        progress("leaving rows out", done, len(rows))
        asking = np.flatnonzero(is_wanted[:, row])
        without = predictor.predict(predictor.queries[asking], np.array([row]))
        effects[asking, row] = predictions[asking] - without[range(len(asking)), outputs[asking]]
    return effects


def _estimate(predictor: Predictor, outputs: Array) -> Array | None:
    """None where leaving every row out takes no more passes, or is the only way."""
    if predictor.n_rows <= N_FOLDS + len(outputs) * (N_CHECKED_ROWS + _PASSES_IN_A_GRADIENT):
        return None
    try:
        estimate = predictor.influence(outputs)
    except MissingPart:  # it has no gradients, or no attention that can be gated
        return None
    return estimate if np.isfinite(estimate).all() else None  # a constant y has no gradient


def row_effects(predictor: Predictor, outputs: Array, progress: Progress) -> tuple[Array, Array]:
    """[query, row]: the effect of leaving each row out, and whether it was measured or estimated.

    The measured effects also set the scale of each query's estimates.
    """
    is_exact = np.ones((len(outputs), predictor.n_rows), bool)
    if (estimate := _estimate(predictor, outputs)) is None:
        return left_out_effects(predictor, outputs, is_exact, progress), is_exact
    is_exact = (-np.abs(estimate)).argsort(1).argsort(1) < N_CHECKED_ROWS
    exact = left_out_effects(predictor, outputs, is_exact, progress)
    agreement, power = (exact * estimate).sum(1), np.square(estimate * is_exact).sum(1)
    scale = np.divide(agreement.clip(0), power, out=np.zeros_like(power), where=power > 0)
    return np.where(is_exact, exact, scale[:, None] * estimate), is_exact


@dataclass(frozen=True)
class DeletionCurves:
    """How far the prediction moves back as the first of an order are deleted."""

    deleted: Array
    """[step]"""
    explained: Array
    """[query, step]"""
    random: Array
    """[order, query, step]"""


def tested_queries(n_queries: int) -> Array:
    return np.linspace(0, n_queries - 1, min(n_queries, MAX_TESTED_QUERIES)).round().astype(int)


def column_steps(n_columns: int) -> Array:
    return np.unique(np.linspace(0, n_columns, _MAX_COLUMN_STEPS + 1).round().astype(int))


def without_columns(
    predictor: Predictor, queries: Array, outputs: Array, priorities: Array, background: Array
) -> Array:
    """[query, order, step]: the mean output when the first columns get the background's values.

    `priorities` is [query, order, column], and the highest goes first.
    """
    turns = (-priorities).argsort(-1, kind="stable").argsort(-1)
    is_deleted = turns[:, :, None] < column_steps(turns.shape[-1])[:, None]
    own = predictor.queries[queries, None, None, None]
    cells = np.where(is_deleted[:, :, :, None], background, own)
    return _predict_mixed(predictor, cells)[range(len(queries)), ..., outputs[queries]].mean(-1)


def column_deletion(
    predictor: Predictor,
    outputs: Array,
    signs: Array,
    shares: Array,
    background: Array,
    rng: np.random.Generator,
) -> DeletionCurves:
    """`signs` says in which direction each prediction lies from its baseline."""
    queries = tested_queries(len(outputs))
    random = rng.random((len(queries), N_RANDOM_ORDERS, shares.shape[1]))
    priorities = np.concatenate([(signs[:, None] * shares)[queries, None], random], axis=1)
    values = without_columns(predictor, queries, outputs, priorities, background)
    shifts = (signs[queries, None, None] * (values[..., :1] - values)).swapaxes(0, 1)
    return DeletionCurves(column_steps(shares.shape[1]), shifts[0], shifts[1:])


def row_deletion(
    predictor: Predictor,
    outputs: Array,
    signs: Array,
    shares: Array,
    rng: np.random.Generator,
    progress: Progress,
) -> DeletionCurves:
    queries = tested_queries(len(outputs))
    counts = np.unique([0, *(max(round(s * predictor.n_rows), 1) for s in _DELETED_SHARES)])

    def shifts(asking: Array, order: Array) -> Array:
        cells, own = predictor.queries[asking], (range(len(asking)), outputs[asking])
        values = np.column_stack([predictor.predict(cells, order[:n])[own] for n in counts])
        return signs[asking, None] * (values[:, :1] - values)

    runs = [(query[None], (-signs[query] * shares[query]).argsort()) for query in queries]
    runs += [(queries, rng.permutation(predictor.n_rows)) for _ in range(N_RANDOM_ORDERS)]
    curves: list[Array] = []
    for run in runs:
        progress("deleting rows", len(curves), len(runs))
        curves.append(shifts(*run))
    explained, random = curves[: len(queries)], curves[len(queries) :]
    return DeletionCurves(counts, np.vstack(explained), np.stack(random))
