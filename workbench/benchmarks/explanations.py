"""`explain` on real tables: its columns beside KernelSHAP, and its rows beside leaving each out.

Every method gets the table as numbers, and the same fitted model with up to 256 rows.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch

from workbench.benchmarks import Measurement, Settings, measured
from workbench.benchmarks.resources import cpu_timed
from workbench.core.arrays import Array
from workbench.core.errors import missing_extra
from workbench.core.statistics import mean_interval
from workbench.core.threads import one_thread
from workbench.interventions import explain
from workbench.interventions.explaining.contributions import without_columns
from workbench.interventions.explaining.predictors import predictor_of
from workbench.models.registry import load
from workbench.models.table_baselines import OURS, HeldOutSplit, split_table
from workbench.models.table_estimators import TableClassifier, TableRegressor

Tables = list[tuple[str, pd.DataFrame, bool]]
"""Each one's name, its rows, and whether y holds classes."""
_N_CONTEXT = 256
_N_EXPLAINED = 20
_KERNEL_SHAP_ROWS = {100: 1, 10: 3}
"""By the size of its background: how many rows of each table it explains."""
_N_TEST_BACKGROUND = 16
_N_ROW_QUERIES = 5
"""With many more, `explain` would itself leave every row out."""
_TASKS_AT_ONCE = 4


def _fitted(settings: Settings, tables: Tables) -> Iterator[tuple[str, Any, HeldOutSplit]]:
    model = load(OURS)
    for index, (name, table, has_classes) in enumerate(tables):
        settings.progress(name, index, len(tables))
        split = split_table(table, has_classes, settings.size(_N_CONTEXT, 40), seed=0)
        estimator = (TableClassifier if has_classes else TableRegressor)(model)
        reader = estimator.fit(split.x, split.y).columns_
        x, x_query = (pd.DataFrame(reader(part)) for part in (split.x, split.x_query))
        numbers = HeldOutSplit(x, x_query[:_N_EXPLAINED], split.y, split.y_query, has_classes)
        yield name, estimator.fit(x, split.y), numbers


def _ours(estimator: Any, split: HeldOutSplit, n_rows: int) -> Array:
    table = explain(estimator, split.x, split.y, split.x_query[:n_rows]).table("columns")
    return table["contribution"].to_numpy().reshape(-1, split.x.shape[1])


def _kernel_shap(estimator: Any, split: HeldOutSplit, n_background: int, n_rows: int) -> Array:
    """[query, column, output], by the package's defaults but for its limit of ten columns."""
    try:
        import shap
    except ImportError:
        raise missing_extra("shap", "dev") from None
    predict = estimator.predict_proba if split.has_classes else estimator.predict
    explainer = shap.KernelExplainer(predict, shap.sample(split.x.to_numpy(), n_background))
    values = explainer.shap_values(split.x_query[:n_rows].to_numpy(), l1_reg=False, silent=True)
    return values.reshape(n_rows, split.x.shape[1], -1)


def _deletion_areas(estimator: Any, split: HeldOutSplit, shares: dict[str, Array]) -> pd.DataFrame:
    """For each query and method, in deviations of the table's predictions.

    The deleted values come from training rows that are drawn anew.
    """
    predictor = predictor_of(estimator, split.x, split.y, split.x_query)
    rng, n_columns = np.random.default_rng(1), split.x.shape[1]
    rows = rng.choice(predictor.n_rows, min(_N_TEST_BACKGROUND, predictor.n_rows), replace=False)
    predictions = predictor.predict(predictor.queries)
    outputs = predictions.argmax(1)
    own = predictions[range(len(outputs)), outputs]
    signs = np.sign(own - predictor.target.mean(0)[outputs])
    areas, n_tested = {}, max(_KERNEL_SHAP_ROWS.values())
    for method, values in (shares | {"random order": rng.random((n_tested, n_columns))}).items():
        queries = np.arange(min(len(values), n_tested))
        values = values[queries, :, outputs[queries]] if values.ndim == 3 else values[queries]
        priorities = (signs[queries, None] * values)[:, None]
        background = rows[:, None].repeat(n_columns, 1)
        curves = without_columns(predictor, queries, outputs, priorities, background)[:, 0]
        areas[method] = pd.Series(signs[queries] * (own[queries] - curves.mean(1)))
    return pd.DataFrame(areas) / predictions.std(0).mean()


def columns(settings: Settings, tables: Tables) -> Iterator[Measurement]:
    """Times are CPU seconds for each explained row. KernelSHAP's do not fall with more rows."""
    rivals = {
        f"KernelSHAP with {size} background rows": (settings.size(size, 2), settings.size(rows, 1))
        for size, rows in _KERNEL_SHAP_ROWS.items()
    }
    times: dict[str, dict[str, float]] = {}
    areas = []
    with one_thread():
        for name, estimator, split in _fitted(settings, tables):
            if not times:  # no method pays for an import
                _kernel_shap(estimator, split, 1, 1)
            shares, seconds = cpu_timed(_ours, estimator, split, _N_EXPLAINED)
            found, own = {"explain": shares}, {"explain": seconds / len(shares)}
            own["explain, one row alone"] = cpu_timed(_ours, estimator, split, 1)[1]
            for rival, (size, n_rows) in rivals.items():
                found[rival], seconds = cpu_timed(_kernel_shap, estimator, split, size, n_rows)
                own[rival] = seconds / n_rows
            times[name] = own
            areas.append(_deletion_areas(estimator, split, found))
    costs, area = pd.DataFrame(times).T, pd.concat(areas)
    for method in costs:
        yield measured(f"{method}: CPU time for a row", costs[method].mean(), "s")
    for method in area:
        yield measured(f"{method}: deletion area", mean_interval(area[method].dropna().to_numpy()))
    usual = next(iter(rivals))
    for rival in rivals:
        speedup = costs[rival].sum() / costs["explain"].sum()
        target = 100 if rival == usual else None
        yield measured(f"{rival}: its time over explain's", speedup, at_least=target)
        gain = mean_interval((area["explain"] - area[rival]).dropna().to_numpy())
        yield measured(f"{rival}: explain's deletion area less its own", gain)
    for name, own in costs.iterrows():
        yield measured(f"on {name}: KernelSHAP's time over explain's", own[usual] / own["explain"])


@torch.no_grad()
def _leave_one_out(estimator: Any, x_query: Array) -> Array:
    """[query, row], from the network itself."""
    model, x, y = estimator.model, estimator.X_train_, estimator.y_train_
    n_classes = len(getattr(estimator, "classes_", ()))

    def outputs(rows: Array) -> Array:
        out = model(x[rows], y[rows], x_query, n_classes)
        own = out[..., 0].softmax(-1) if n_classes else model.moments(out, y[rows])[0][..., None]
        return own.cpu().numpy()

    every = np.arange(len(y))
    whole, others = outputs(every[None]), np.stack([np.delete(every, row) for row in every])
    parts = np.array_split(others, len(y) // _TASKS_AT_ONCE)
    effects = whole - np.concatenate([outputs(part) for part in parts])
    return effects[:, range(len(x_query)), whole[0].argmax(1)].T


def rows(settings: Settings, tables: Tables) -> Iterator[Measurement]:
    """Pearson's correlation over the training rows, for each explained row."""
    correlations, shares = {}, []
    with one_thread():
        for name, estimator, split in _fitted(settings, tables):
            new = split.x_query[: settings.size(_N_ROW_QUERIES, 1)]
            table = explain(estimator, split.x, split.y, new).table("rows")
            found = table["contribution"].to_numpy().reshape(len(new), -1)
            pairs = zip(found, _leave_one_out(estimator, new.to_numpy()), strict=True)
            correlations[name] = np.mean([np.corrcoef(*pair)[0, 1] for pair in pairs])
            shares.append(table["exact"].mean())
    overall = mean_interval(np.array(list(correlations.values())))
    yield measured("all tables: correlation with leaving each row out", overall, at_least=0.9)
    for name, correlation in correlations.items():
        yield measured(f"{name}: correlation with leaving each row out", correlation)
    yield measured("contributions that explain measures by a pass", 100 * np.mean(shares), "%")
