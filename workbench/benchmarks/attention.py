"""The feeder, and one PFN for any dimension."""

from collections.abc import Iterator
from pathlib import Path

from workbench.benchmarks import Measurement, Settings, measured
from workbench.core.errors import InputError
from workbench.core.files import read_bytes
from workbench.models.checkpoints import load
from workbench.paper.attention.any_dimension import AnyDimension, real_table, reference_family
from workbench.paper.attention.experiments import read_experiment
from workbench.paper.attention.power_flow import GPS, PowerFlow, power_flow
from workbench.reading.reading import read_table

_TARGET_DIMENSIONS = (2, 5, 10)
_TARGET = "y"


def feeder(settings: Settings) -> Iterator[Measurement]:
    spec = PowerFlow(n_context=settings.size(500, 30), n_query=settings.size(200, 5))
    for row in power_flow(spec, progress=settings.progress)["scores"].itertuples():
        is_pfn, mae = row.method in spec.models, (row.mae, row.mae_low, row.mae_high)
        yield measured(f"{row.method}: MAE", mae, "p.u.", at_most=1e-3 if is_pfn else None)
        yield measured(f"{row.method}: fit and query", row.fit_seconds + row.query_seconds, "s")
        if is_pfn:
            yield measured(f"{row.method}: speed-up over {GPS}", row.speed_up, "×", at_least=80)
            yield measured(f"{row.method}: the same, querying alone", row.query_speed_up, "×")


def tables_in(folder: Path) -> list[Path]:
    """The CSV files with a column `y` and several others. With only one other, it is a series."""
    found = []
    for path in sorted(folder.glob("*.csv")):
        names = read_table(read_bytes(path)).names
        if _TARGET in names and len(names) > 2:
            found.append(path)
    if not found:
        raise InputError(f"{folder} has no CSV file with several inputs and a column {_TARGET!r}.")
    return found


def any_dimension(settings: Settings) -> Iterator[Measurement]:
    """With `--data`, also the tables of several inputs in that folder."""
    spec = AnyDimension.parse(read_experiment("any-dimension"))
    if settings.quick:
        spec = spec.replace(n_inputs=_TARGET_DIMENSIONS, n_tasks=20, n_splits=1)
    model = load(spec.model)
    for row in reference_family(model, spec, settings.progress).itertuples():
        yield measured(
            f"{row.n_inputs} inputs: MSE over the exact GP's",
            (row.ratio, row.ratio_low, row.ratio_high),
            "×",
            at_most=1.5 if row.n_inputs in _TARGET_DIMENSIONS else None,
        )
    for path in tables_in(settings.data) if settings.data else []:
        table = real_table(model, path, spec, settings.progress).set_index("method")
        for row in table.itertuples():
            most = table["rmse"]["ridge"] if row.Index == spec.model else None
            rmse = (row.rmse, row.rmse_low, row.rmse_high)
            yield measured(f"{path.stem}: RMSE of {row.Index}", rmse, at_most=most)


PARTS = {"power-flow": feeder, "any-dimension": any_dimension}
