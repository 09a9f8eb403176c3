"""`explain`, and its result."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from probes.results import Result
from workbench.core.arrays import Array
from workbench.core.columns import in_order
from workbench.core.errors import InputError, Setting, unknown
from workbench.core.memory import require_memory
from workbench.core.progress import Progress, in_notebook
from workbench.core.threads import one_thread
from workbench.interventions.explaining.contributions import (
    DeletionCurves,
    background_cells,
    column_deletion,
    row_deletion,
    row_effects,
    shapley_values,
)
from workbench.interventions.explaining.predictors import Predictor, predictor_of
from workbench.tasks.own_labels import require_count

_DELETED = {"column deletion": "columns", "row deletion": "rows"}
TABLES = ("columns", "rows", "predictions", "layers", *_DELETED)
DEFAULT_BACKGROUND = 8
_MIN_ROWS = 3
_BYTES_PER_ROW_EFFECT = 64


@dataclass(frozen=True)
class _Names:
    """The user's own, with the new rows' values."""

    columns: pd.Index
    rows: pd.Index
    queries: pd.Index
    values: Array
    """[query, column]"""


def _deletion_table(curves: DeletionCurves) -> pd.DataFrame:
    random = curves.random.mean(1)
    shifts = {"explanation": curves.explained.mean(0), "random": random.mean(0)}
    ends = {"low": random.min(0), "high": random.max(0)}
    return pd.DataFrame({"deleted": curves.deleted, **shifts, **ends})


def _verdict(curves: DeletionCurves, what: str) -> str:
    own, random = curves.explained.mean(), curves.random.mean((1, 2))
    n_beaten = int((own > random + 1e-9 * np.abs(random)).sum())
    return (
        f"Deleting {what} in this order moves the prediction back by {own:.3g} on average, and in "
        f"a random order by {random.mean():.3g}; it beats {n_beaten} of {len(random)} such orders."
    )


@dataclass(frozen=True, eq=False, repr=False)
class PredictionExplanation(Result):
    """What each column and each training row contributed to each new row's prediction.

    The columns' part is ready. The others are computed when they are first asked for.
    """

    _predictor: Predictor
    _names: _Names
    _outputs: Array
    _predictions: Array
    _baselines: Array
    _by_column: Array
    _n_background: int
    _seed: int
    _computed: dict[str, Any] = field(default_factory=dict)

    def _is_stale(self) -> bool:
        predictor = self._predictor
        now = predictor.predict(predictor.queries)[range(len(self._outputs)), self._outputs]
        return not np.allclose(now, self._predictions, atol=1e-3 * predictor.y.std())

    def _once(self, key: str, compute: Callable[[Predictor], Any]) -> Any:
        if key not in self._computed:
            if self._predictor.shares_its_model and self._is_stale():
                raise InputError("The model's weights or hooks have changed. Call explain again.")
            self._computed[key] = compute(self._predictor)
        return self._computed[key]

    def _by_row(self, progress: Progress) -> tuple[Array, Array]:
        n_effects = len(self._outputs) * self._predictor.n_rows
        what = f"A table of {n_effects:,} contributions of rows"
        require_memory(_BYTES_PER_ROW_EFFECT * n_effects, what, "Explain fewer rows at once.")
        return self._once("rows", lambda own: row_effects(own, self._outputs, progress))

    def _deletion(self, kind: str, progress: Progress) -> DeletionCurves:
        outputs, signs = self._outputs, np.where(self._predictions < self._baselines, -1, 1)
        # The test draws its own background, so it does not share the explanation's chance errors.
        rng = np.random.default_rng([self._seed, 1])

        def curves(predictor: Predictor) -> DeletionCurves:
            if kind == "row deletion":
                effects = self._by_row(progress)[0]
                return row_deletion(predictor, outputs, signs, effects, rng, progress)
            background = background_cells(predictor, self._n_background, rng)
            return column_deletion(predictor, outputs, signs, self._by_column, background, rng)

        return self._once(kind, curves)

    def _for_each_query(self, **columns: Any) -> pd.DataFrame:
        """Each of `columns` has the first query's entries, then the second's, and so on."""
        size = len(next(iter(columns.values()))) // len(self._outputs)
        own = {"query": self._names.queries.repeat(size)}
        if (classes := self._predictor.classes) is not None:
            own["class"] = classes[self._outputs].repeat(size)
        return pd.DataFrame(own | columns)

    def _tiled(self, names: pd.Index) -> pd.Index:
        return names.take(np.tile(np.arange(len(names)), len(self._outputs)))

    def _columns_table(self) -> pd.DataFrame:
        return self._for_each_query(
            column=self._tiled(self._names.columns),
            value=self._names.values.ravel(),
            contribution=self._by_column.ravel(),
        )

    def _rows_table(self, progress: Progress) -> pd.DataFrame:
        (effects, is_exact), predictor = self._by_row(progress), self._predictor
        y = predictor.y if predictor.classes is None else predictor.classes[predictor.y]
        return self._for_each_query(
            row=self._tiled(self._names.rows),
            y=np.tile(y, len(effects)),
            contribution=effects.ravel(),
            exact=is_exact.ravel(),
        )

    def _layers_table(self) -> pd.DataFrame:
        lens = self._once("layers", lambda predictor: predictor.by_layer())
        values = np.stack(list(lens.values()), axis=1)
        own = values[range(len(values)), :, self._outputs]
        layers = self._tiled(pd.Index(list(lens)))
        return self._for_each_query(layer=layers, prediction=own.ravel())

    @one_thread()
    def table(self, kind: str = "columns", *, progress: Progress = in_notebook) -> pd.DataFrame:
        """Of "columns", "rows", "predictions", "layers", "column deletion" or "row deletion"."""
        match kind:
            case "columns":
                return self._columns_table()
            case "rows":
                return self._rows_table(progress)
            case "predictions":
                return self._for_each_query(prediction=self._predictions, baseline=self._baselines)
            case "layers":
                return self._layers_table()
            case "column deletion" | "row deletion":
                return _deletion_table(self._deletion(kind, progress))
        raise unknown("table", kind, TABLES)

    def _position(self, query: Any) -> int:
        found = [place for place, own in enumerate(self._names.queries) if own == query]
        if query is not None and len(found) != 1:
            raise InputError(Setting("query", query), " is not the index of one row of X_new.")
        return 0 if query is None else found[0]

    def _measure(self, position: int) -> str:
        if (classes := self._predictor.classes) is None:
            return "prediction"
        return f"probability of {classes[self._outputs[position]]}"

    def _headline(self, position: int) -> str:
        column = int(np.abs(self._by_column[position]).argmax())
        return (
            f"For row {self._names.queries[position]}, the {self._measure(position)} is "
            f"{self._predictions[position]:.4g}, against a baseline of "
            f"{self._baselines[position]:.4g}. The largest contribution is that of "
            f"{self._names.columns[column]}, {self._by_column[position, column]:+.3g}."
        )

    def _caption(self) -> str:
        return self._headline(0)

    @property
    @one_thread()
    def sentence(self) -> str:
        """The first prediction in words, and how both explanations fare in their tests."""
        tests = (_verdict(self._deletion(kind, in_notebook), of) for kind, of in _DELETED.items())
        return " ".join([self._headline(0), *tests])

    def plot(
        self, kind: str | None = None, query: Any = None, *, progress: Progress = in_notebook
    ) -> Any:
        """One of the tables, or else the columns and the rows, each above its deletion curve.

        `query` is the index of a row of X_new, and by default the first.
        """
        from workbench.interventions.explaining import plots

        position = self._position(query)
        if kind is None:
            return plots.overview(
                {own: self.plot(own, query, progress=progress) for own in plots.OVERVIEW}
            )
        table = self.table(kind, progress=progress)
        if kind == "predictions":
            return plots.predictions_figure(table)
        if what := _DELETED.get(kind):
            verdict = _verdict(self._deletion(kind, progress), what)
            return plots.deletion_figure(table, what, verdict)
        size = len(table) // len(self._outputs)
        own, measure = table.iloc[position * size :][:size], self._measure(position)
        if kind == "columns":
            return plots.columns_figure(own, self._headline(position))
        return (plots.rows_figure if kind == "rows" else plots.layers_figure)(own, measure)


def _names(X: Any, X_new: Any, n_rows: int) -> _Names:
    new = pd.DataFrame(X_new).copy()
    if not isinstance(X, pd.DataFrame):
        columns = pd.Index([f"x{number}" for number in range(new.shape[1])])
        return _Names(columns, pd.RangeIndex(n_rows), new.index, new.to_numpy(object))
    new = in_order(new, tuple(map(str, X.columns)))
    flat = (own.to_flat_index() for own in (X.columns, X.index, new.index))
    return _Names(*flat, new.to_numpy(object))  # type: ignore[call-arg]


def _output_of(predictor: Predictor, label: Any) -> int:
    if predictor.classes is None:
        raise InputError(Setting("label", label), " names a class, and y is predicted as a number.")
    if label not in (classes := predictor.classes.tolist()):
        raise unknown("class", label, map(repr, classes))
    return classes.index(label)


@one_thread()
def explain(
    model: Any,
    X: Any,
    y: Any,
    X_new: Any,
    *,
    label: Any = None,
    n_background: int = DEFAULT_BACKGROUND,
    seed: int = 0,
    progress: Progress = in_notebook,
) -> PredictionExplanation:
    """What each column, and each row of the table X and y, contributed at the rows of X_new.

    `model` is a model or its name, a `TableRegressor` or `TableClassifier`, or an estimator of
    TabPFN or TabICL. For classes, it explains the probability of `label`, or else of each row's
    likeliest class. Columns get Shapley values against `n_background` rows, and a row gets the
    change in the prediction from leaving it out.
    """
    require_count("n_background", n_background or 0, 1)
    require_count("seed", -1 if seed is None else seed, 0)
    if isinstance(X_new, pd.Series):  # one row, as from X.loc
        X_new = X_new.to_frame().T.infer_objects()
    predictor = predictor_of(model, X, y, X_new)
    if predictor.n_rows < _MIN_ROWS:
        raise InputError(f"X needs {_MIN_ROWS} or more rows, so that one can be left out.")
    output = None if label is None else _output_of(predictor, label)
    shares, baselines, predictions = shapley_values(predictor, n_background, seed, progress)
    queries = range(len(predictions))
    outputs = predictions.argmax(1) if output is None else np.full(len(queries), output)
    return PredictionExplanation(
        predictor,
        _names(X, X_new, predictor.n_rows),
        outputs,
        predictions[queries, outputs],
        baselines[outputs],
        shares[queries, :, outputs],
        n_background,
        seed,
    )
