"""A model with its training table, asked in the one way that explanations need.

The training rows and then the new rows form a pool. A query is given by its `cells`: for each
column, the row of the pool whose value it has. So rows can be mixed whatever their columns hold.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, clone, is_classifier
from torch import Tensor

from workbench.core.arrays import Array, as_finite
from workbench.core.columns import column_names, in_order
from workbench.core.errors import InputError, MissingPart, as_input_errors
from workbench.core.memory import require_memory
from workbench.core.threads import threads_for
from workbench.interventions.pairs import Inputs
from workbench.interventions.runs import lens_hooks, recorded, run_edited
from workbench.models.adapters.members import Member
from workbench.models.attached import attach
from workbench.models.domain import in_domain_units
from workbench.models.hooked import Hooked
from workbench.models.pfn.table import TablePFN
from workbench.models.registry import as_model
from workbench.models.table_columns import TableColumns, TargetMeans
from workbench.models.table_estimators import (
    MAX_QUERIES,
    TableEstimator,
    as_frame,
    as_target,
    checked_rows,
    in_float64,
    numbered_classes,
    regions,
)

N_FOLDS = 16
"""Of the cross-validation whose errors stand in for those of leaving each row out."""
MAX_NUMBERED_CLASSES = 10
_NO_ROWS = np.empty(0, int)
_QUERIES_WITH_GRAPH = 16
_PATTERNS_WITH_GRAPH = 8
"""Arrays of a pattern's size that each layer keeps for the backward pass."""
_OTHER_TABLE = "This estimator was fitted on another table: X and y must be those that fit got."


class Predictor:
    """An output is the mean, or the probability of one of the `classes`."""

    pool: pd.DataFrame
    classes: Array | None
    shares_its_model = False
    """Whether the model is the user's own object, which they may change, and no copy."""

    def __init__(self, y: Array, has_classes: bool) -> None:
        self.classes, self.y = numbered_classes(y) if has_classes else (None, as_finite(y, "y"))
        self.y = self.y.copy()
        self.n_rows, self.n_classes = len(y), 0 if self.classes is None else len(self.classes)
        self.target = as_target(self.y, self.n_classes)

    @cached_property
    def codes(self) -> Array:
        """[pool, column]: equal for equal values, and in their order."""
        coded = (pd.factorize(column, sort=True)[0] for _, column in self.pool.items())
        return np.column_stack(list(coded))

    @cached_property
    def queries(self) -> Array:
        """The cells of the new rows."""
        return np.arange(self.n_rows, len(self.pool))[:, None].repeat(self.pool.shape[1], 1)

    def predict(self, cells: Array, left_out: Array = _NO_ROWS) -> Array:
        """[query, output], without the training rows `left_out`."""
        raise NotImplementedError

    def influence(self, outputs: Array) -> Array:
        """[query, row]: up to a scale, a first-order estimate of what each row adds."""
        raise NotImplementedError

    def by_layer(self) -> dict[int, Array]:
        """[query, output] for each layer, by the output head on that layer's H."""
        raise NotImplementedError

    def _kept(self, left_out: Array) -> Array:
        return ~np.isin(np.arange(self.n_rows), left_out)


def _chunks(items: Array, size: int) -> list[Array]:
    return [items[first : first + size] for first in range(0, len(items), size)]


def _outputs(model: Hooked, out: Any, y: Any, n_classes: int) -> Tensor:
    """[query, output] of one task."""
    if n_classes:
        return model.logits(out)[0].softmax(-1)
    return model.moments(out, y)[0][0, :, None]


def _array(values: Tensor) -> Array:
    return values.detach().cpu().double().numpy()


def _gradients(values: Tensor, outputs: Array, by: Tensor) -> Array:
    """Of each query's own output. It takes one backward pass for each."""
    own = (row[output] for row, output in zip(values, outputs, strict=True))
    return np.stack([_array(torch.autograd.grad(one, by, retain_graph=True)[0]) for one in own])


@torch.enable_grad()
def _gate_gradients(model: Hooked, inputs: Inputs, outputs: Array) -> Array:
    """[query, row]: the gradient by a gate on each row's share of every attention pattern."""
    keys = model.rows_of_points(*inputs[:3])[0][0]
    gates = torch.ones(len(keys), device=model.device, requires_grad=True)

    def gated(pattern: Tensor) -> Tensor:
        on_keys = pattern.new_ones(pattern.shape[-1]).index_put((keys,), gates.to(pattern))
        weights = pattern * on_keys
        total = weights.sum(-1, keepdim=True)
        return weights * pattern.sum(-1, keepdim=True) / total.masked_fill(total == 0, 1)

    out = run_edited(model, inputs, dict.fromkeys(model.layer_hooks("pattern"), gated))
    return _gradients(_outputs(model, out, inputs.y, inputs.n_classes), outputs, gates)


@torch.no_grad()
def _lens(model: Hooked, inputs: Inputs) -> dict[int, Array]:
    hooks, n_classes = lens_hooks(model), inputs.n_classes
    streams = recorded(model, inputs, hooks.values())[1]
    outs = {i: model.output_from(streams[h], *inputs[:3], n_classes) for i, h in hooks.items()}
    return {i: _array(_outputs(model, out, inputs.y, n_classes)) for i, out in outs.items()}


class NetworkPredictor(Predictor):
    """A model with hooks. It gets the table as `TableRegressor` reads it."""

    shares_its_model = True

    def __init__(
        self, model: Hooked, table: pd.DataFrame, y: Array, new: pd.DataFrame, has_classes: bool
    ) -> None:
        super().__init__(y, has_classes)
        model.require_interpolation("an explanation")
        if has_classes and not model.classifies:
            raise MissingPart("This model has no classes: it predicts a number.")
        if not model.takes(table.shape[1]):
            raise InputError(f"X has {table.shape[1]} column(s), which this model does not take.")
        self.model = model
        columns, self.x = TableColumns.fit(table, self.target)
        self.pool = pd.DataFrame(np.vstack([columns(table), columns(new)]))
        self._target_means = [
            (place, reader, new.iloc[:, place].copy())
            for place, reader in enumerate(columns.readers)
            if isinstance(reader, TargetMeans)
        ]

    def _passes(self, x_query: Array) -> Iterator[tuple[Array, Array]]:
        """The training rows and the queries of each pass."""
        for queries in _chunks(np.arange(len(x_query)), MAX_QUERIES):
            yield np.arange(self.n_rows), queries

    def _inputs(self, rows: Array, x_query: Array) -> Inputs:
        x, y, queries = self.model.task_tensors(self.x[rows], self.y[rows], x_query)
        if domain := self.model.domain:
            x, queries = in_domain_units(x, queries, domain, self.model.is_stationary)
        return Inputs(x, y, queries, (), self.n_classes)  # type: ignore[arg-type]

    @torch.no_grad()
    def _run(self, rows: Array, x_query: Array) -> Array:
        if not self.n_classes:
            return self.model.predict(self.x[rows], self.y[rows], x_query).mean[:, None]
        out = run_edited(self.model, self._inputs(rows, x_query), {})
        return _array(_outputs(self.model, out, None, self.n_classes))

    def _values(self, cells: Array, left_out: Array = _NO_ROWS) -> Array:
        pool = self.pool.to_numpy(copy=True)
        for place, reader, column in self._target_means if len(left_out) else ():
            pool[self.n_rows :, place] = reader.keeping(self._kept(left_out))(column)
        return np.take_along_axis(pool, cells, 0)

    def predict(self, cells: Array, left_out: Array = _NO_ROWS) -> Array:
        is_kept, x_query = self._kept(left_out), self._values(cells, left_out)
        found = np.empty((len(cells), self.target.shape[1]))
        for rows, queries in self._passes(self._values(cells)):
            found[queries] = self._run(rows[is_kept[rows]], x_query[queries])
        return found

    def _errors(self, rows: Array) -> Array:
        """[row, output]: how far each row's target lies from its prediction by other rows."""
        folds = np.random.default_rng(0).permutation(len(rows)) % N_FOLDS
        errors = self.target[rows]
        for fold in range(N_FOLDS):
            errors[folds == fold] -= self._run(rows[folds != fold], self.x[rows[folds == fold]])
        return errors

    @torch.enable_grad()
    def _weights(self, rows: Array, x_query: Array, outputs: Array) -> tuple[Array, Array]:
        """The gradients by the targets, [query, row, output], and by the query, [query, column]."""
        x, y, queries = self.model.task_tensors(*self._inputs(rows, x_query)[:3])
        target = torch.tensor(self.target[None, rows]).to(y).requires_grad_()
        values = self._with_graph(x, target, queries.requires_grad_(bool(self._target_means)))
        weights = _gradients(values, outputs, target)[:, 0]
        if not self._target_means:
            return weights, np.zeros_like(x_query)
        # No query sees another, so one backward pass serves them all.
        own = values[range(len(values)), outputs].sum()
        return weights, _array(torch.autograd.grad(own, queries)[0][0])

    def _with_graph(self, x: Tensor, target: Tensor, x_query: Tensor) -> Tensor:
        y = target[..., 0]
        return _outputs(self.model, self.model.run_task(x, y, x_query), y, 0)

    def _by_weights(self, outputs: Array) -> Array:
        """Leaving a row out of a linear smoother moves the mean by its weight times its error."""
        x_query = self._values(self.queries)
        found, slopes = np.zeros((len(x_query), self.n_rows)), np.empty_like(x_query)
        for rows, served in self._passes(x_query):
            kept = 8 * _PATTERNS_WITH_GRAPH * self.model.n_layers * len(rows) ** 2
            require_memory(kept, f"The gradients by {len(rows):,} rows", "Use fewer rows.")
            errors = self._errors(rows)
            for part in _chunks(served, _QUERIES_WITH_GRAPH):
                weights, slopes[part] = self._weights(rows, x_query[part], outputs[part])
                found[np.ix_(part, rows)] = (weights * errors).sum(-1)
        for place, reader, column in self._target_means:
            found += slopes[:, place, None] * reader.pulls(column)
        return found

    def influence(self, outputs: Array) -> Array:
        if not self.n_classes:
            return self._by_weights(outputs)
        x_query, rows = self._values(self.queries), np.arange(self.n_rows)
        parts = _chunks(np.arange(len(outputs)), _QUERIES_WITH_GRAPH)
        return np.vstack(
            [_gate_gradients(self.model, self._inputs(rows, x_query[p]), outputs[p]) for p in parts]
        )

    def by_layer(self) -> dict[int, Array]:
        x_query = self._values(self.queries)
        found = {i: np.empty((len(x_query), self.target.shape[1])) for i in lens_hooks(self.model)}
        for rows, queries in self._passes(x_query):
            for layer, values in _lens(self.model, self._inputs(rows, x_query[queries])).items():
                found[layer][queries] = values
        return found


class TablePredictor(NetworkPredictor):
    """The table model as its estimators run it. Its soft labels give classes a gradient too."""

    model: TablePFN
    shares_its_model = False

    def _passes(self, x_query: Array) -> Iterator[tuple[Array, Array]]:
        return regions(self.x, self.target, x_query)

    @torch.no_grad()
    def _run(self, rows: Array, x_query: Array) -> Array:
        with threads_for(self.model.n_layers * len(rows) ** 3):
            out = self.model(self.x[rows], self.y[rows], x_query, self.n_classes)
        return _array(_outputs(self.model, out, self.y[rows], self.n_classes))

    def _with_graph(self, x: Tensor, target: Tensor, x_query: Tensor) -> Tensor:
        y = target if self.n_classes else target[..., 0]
        return _outputs(self.model, self.model.run_soft(x, y, x_query), y, self.n_classes)

    def influence(self, outputs: Array) -> Array:
        return self._by_weights(outputs)


class EnsemblePredictor(Predictor):
    """TabPFN's or TabICL's estimator, whole. Rows are left out by fitting it again."""

    def __init__(self, given: Any, table: pd.DataFrame, y: Array, new: pd.DataFrame) -> None:
        super().__init__(y, is_classifier(given))
        self.pool = pd.concat([table, new.set_axis(table.columns, axis=1)], ignore_index=True)
        self._table, self._labels = table.copy(), y.copy()
        self._is_named = hasattr(given, "feature_names_in_") or not _is_fitted(given)
        self._unfitted = clone(given)
        self.estimator = self._fitted(_NO_ROWS)
        self.n_members = self._member(0).n_members
        if _is_fitted(given) and not self._predicts_like(given):
            raise InputError(f"{_OTHER_TABLE} If they are, fit it with a fixed random_state.")

    def _member(self, number: int) -> Member:
        member = attach(self.estimator, member=number)
        assert isinstance(member, Member)
        return member

    def _as_given(self, table: pd.DataFrame) -> Any:
        return table if self._is_named else table.to_numpy()

    def _rows(self, cells: Array) -> Any:
        columns = (self.pool.iloc[rows, place] for place, rows in enumerate(cells.T))
        return self._as_given(pd.concat([own.reset_index(drop=True) for own in columns], axis=1))

    def _fitted(self, left_out: Array) -> Any:
        kept = self._kept(left_out)
        with as_input_errors():
            return clone(self._unfitted).fit(self._as_given(self._table[kept]), self._labels[kept])

    def _predicts_like(self, other: Any) -> bool:
        if self.classes is not None and not np.array_equal(other.classes_, self.classes):
            return False
        own, its = (self._asked(one, self.queries) for one in (self.estimator, other))
        return np.allclose(own, its, rtol=0, atol=1e-4 * self.y.std())

    def _asked(self, estimator: Any, cells: Array) -> Array:
        with as_input_errors():
            if self.classes is None:
                return estimator.predict(self._rows(cells)).astype(float)[:, None]
            # A class goes with its last row.
            is_there = estimator.classes_[:, None] == self.classes
            return estimator.predict_proba(self._rows(cells)).astype(float) @ is_there

    def predict(self, cells: Array, left_out: Array = _NO_ROWS) -> Array:
        estimator = self._fitted(left_out) if len(left_out) else self.estimator
        return np.vstack([self._asked(estimator, part) for part in _chunks(cells, MAX_QUERIES)])

    def _over_members(self, ask: Callable[[Member], Any]) -> list[Any]:
        return [ask(self._member(number)) for number in range(self.n_members)]

    def _inputs(self, member: Member, cells: Array) -> Inputs:
        return Inputs(*member.task(self._rows(cells)), (), self.n_classes)

    def _member_influence(self, outputs: Array, member: Member) -> Array:
        if member.classes is not None:
            outputs = np.argsort(member.classes)[outputs]
        found = [
            _gate_gradients(member, self._inputs(member, self.queries[part]), outputs[part])
            for part in _chunks(np.arange(len(outputs)), _QUERIES_WITH_GRAPH)
        ]
        return np.vstack(found)

    def influence(self, outputs: Array) -> Array:
        return np.mean(self._over_members(partial(self._member_influence, outputs)), axis=0)

    def _member_lens(self, member: Member) -> dict[int, Array]:
        lens = _lens(member, self._inputs(member, self.queries))
        if member.classes is None:
            return {layer: member.as_target(values) for layer, values in lens.items()}
        return {layer: values[:, np.argsort(member.classes)] for layer, values in lens.items()}

    def by_layer(self) -> dict[int, Array]:
        lenses = self._over_members(self._member_lens)
        return {layer: np.mean([lens[layer] for lens in lenses], axis=0) for layer in lenses[0]}


def _is_fitted(estimator: Any) -> bool:
    return hasattr(estimator, "n_features_in_")


def holds_classes(y: Array) -> bool:
    """Labels, two whole numbers, or up to ten integers that count from 0 or 1."""
    values = pd.Series(y).infer_objects()
    if values.dtype.kind not in "iuf":
        return True
    levels = np.unique(as_finite(values, "y"))
    if len(levels) == 2:
        return not (levels % 1).any()
    is_counted = levels[0] in (0, 1) and bool((np.diff(levels) == 1).all())
    return values.dtype.kind != "f" and is_counted and 2 < len(levels) <= MAX_NUMBERED_CLASSES


def _of_table_estimator(given: Any, table: pd.DataFrame, y: Array, new: pd.DataFrame) -> Predictor:
    fitted = given if _is_fitted(given) else clone(given).fit(table, y)
    predictor = TablePredictor(fitted.network_, table, y, new, is_classifier(fitted))
    pairs = (predictor.x, fitted.X_train_), (predictor.y, fitted.y_train_)
    has_its_classes = predictor.classes is None or np.array_equal(
        predictor.classes, fitted.classes_
    )
    if not (has_its_classes and all(np.array_equal(*pair, equal_nan=True) for pair in pairs)):
        raise InputError(_OTHER_TABLE)
    return predictor


def predictor_of(model: Any, X: Any, y: Any, X_new: Any) -> Predictor:
    is_labelled = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
    table, y = checked_rows(X, y)
    new = in_order(as_frame(X_new, "X_new"), column_names(table))
    if new.shape[1] != table.shape[1]:
        raise InputError(f"X has {table.shape[1]} column(s), and X_new has {new.shape[1]}.")
    if isinstance(model, TableEstimator):
        return _of_table_estimator(model, table, y, new)
    if isinstance(model, BaseEstimator):
        return EnsemblePredictor(model, table, y, new)
    model = as_model(model)
    if isinstance(model, Member):
        raise InputError("This is one member of an estimator. Explain its .estimator instead.")
    if isinstance(model, TablePFN):
        return TablePredictor(in_float64(model), table, y, new, is_labelled or holds_classes(y))
    is_text = is_labelled or pd.Series(y).infer_objects().dtype.kind not in "iufb"
    has_classes = is_text or not model.regresses or (model.classifies and holds_classes(y))
    return NetworkPredictor(model, table, y, new, has_classes)
