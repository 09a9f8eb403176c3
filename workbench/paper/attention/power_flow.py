"""The IEEE 33-bus feeder: 64 loads in, 32 voltages out."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt, PositiveInt
from sklearn.linear_model import RidgeCV

from workbench.core.arrays import Array
from workbench.core.errors import InputError, missing_extra
from workbench.core.progress import Progress, in_notebook
from workbench.core.specs import Spec
from workbench.core.statistics import NORMAL_95, mean_interval
from workbench.kernels.exact import Prediction
from workbench.models.checkpoints import load
from workbench.models.pfn.model import HookedPFN
from workbench.paper.attention.results import Tables
from workbench.paper.attention.scoring import fitted_gp, with_interval

GPS = "32 exact GPs"
_N_LOADS = 64
_FIRST_BUS = 2
"""That of the first row of voltages. Bus 1 is the substation, whose voltage is fixed."""
_SAMPLES_SHOWN = 3
_N_TIMINGS = 3
_Query = Callable[[Array], Prediction]


class PowerFlow(Spec):
    kind: Literal["power-flow"] = "power-flow"
    description: str = ""
    models: tuple[str, ...] = ("dva-64d", "dva-64d-cnn")
    spread: float = Field(default=0.5, gt=0, le=1)
    """Each real and reactive load is uniform within this share of its nominal value."""
    n_context: int = Field(500, ge=12)
    n_query: PositiveInt = 200
    buses: tuple[Annotated[int, Field(ge=_FIRST_BUS, le=33)], ...] = (18, 33)
    """Whose predictive densities to keep."""
    seed: NonNegativeInt = 0


@dataclass(frozen=True)
class Flows:
    loads: Array
    """[samples, 64] on [-1, 1]: real, then reactive, as shares of the spread."""
    voltages: Array
    """[32, samples] per unit, at buses 2 to 33."""


def solve_feeder(loads: Array, spread: float, progress: Progress = in_notebook) -> Flows:
    """One AC power flow of `case33bw` for each row of `loads`."""
    try:
        import pandapower
        from pandapower.networks import case33bw
    except ImportError:
        raise missing_extra("pandapower", "pandapower") from None
    logging.getLogger("pandapower").setLevel(logging.ERROR)
    net, voltages = case33bw(), []
    nominal = net.load[["p_mw", "q_mvar"]].to_numpy(copy=True)
    for done, shares in enumerate(loads):
        progress("solving power flows", done, len(loads))
        net.load[["p_mw", "q_mvar"]] = nominal * (1 + spread * shares.reshape(2, -1).T)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            try:
                pandapower.runpp(net, numba=False)
            except pandapower.LoadflowNotConverged:
                raise InputError("A power flow did not converge; lower the spread.") from None
        voltages.append(net.res_bus["vm_pu"].to_numpy()[1:].copy())
    return Flows(loads, np.array(voltages).T)


def _mean(x: Array, y: Array) -> _Query:
    return lambda at: Prediction(np.tile(y.mean(1)[:, None], len(at)), None)


def _ridge(x: Array, y: Array) -> _Query:
    fit = RidgeCV(np.logspace(-6, 2, 9)).fit(x, y.T)
    return lambda at: Prediction(fit.predict(at).T, None)


def _gps(x: Array, y: Array) -> _Query:
    fits = [fitted_gp(x, row, per_input=False) for row in y]

    def query(at: Array) -> Prediction:
        mean, std = np.stack([gp.predict(at, return_std=True) for gp in fits], axis=1)
        return Prediction(mean, std)

    return query


def _pfn(model: HookedPFN, x: Array, y: Array) -> _Query:
    return partial(model.predict, x, y)


def _timed(query: _Query, x_query: Array) -> tuple[Prediction, float]:
    """The time is a median, so that first-call costs do not count."""
    seconds = []
    for _ in range(_N_TIMINGS):
        start = time.perf_counter()
        found = query(x_query)
        seconds.append(time.perf_counter() - start)
    return found, float(np.median(seconds))


def _densities(
    spec: PowerFlow, method: str, truth: Array, found: Prediction
) -> Iterator[tuple[str, int, int, float, float, float]]:
    """Rows of the table "densities"."""
    for bus, sample in product(spec.buses, range(min(_SAMPLES_SHOWN, spec.n_query))):
        at = bus - _FIRST_BUS, sample
        yield method, bus, sample, truth[at], found.mean[at], found.std[at]


def power_flow(
    spec: PowerFlow, device: str | None = None, progress: Progress = in_notebook
) -> Tables:
    """Every method sees the same solved samples, and predicts all 32 voltages of the rest."""
    methods: dict[str, Callable[[Array, Array], _Query]]
    methods = {"mean": _mean, "ridge": _ridge, GPS: _gps}
    methods |= {name: partial(_pfn, load(name, device)) for name in spec.models}
    n = spec.n_context
    loads = np.random.default_rng(spec.seed).uniform(-1, 1, (n + spec.n_query, _N_LOADS))
    flows = solve_feeder(loads, spec.spread, progress)
    truth = flows.voltages[:, n:]
    scores = []
    densities: list[tuple[object, ...]] = []
    for done, (name, fit) in enumerate(methods.items()):
        progress(f"fitting {name}", done, len(methods))
        start = time.perf_counter()
        query = fit(flows.loads[:n], flows.voltages[:, :n])
        fit_seconds = time.perf_counter() - start
        found, query_seconds = _timed(query, flows.loads[n:])
        errors = np.abs(found.mean - truth)
        line = {"method": name, **with_interval("mae", mean_interval(errors.mean(0)))}
        line |= {"fit_seconds": fit_seconds, "query_seconds": query_seconds}
        if found.std is not None:
            line["coverage"] = float(np.mean(errors < NORMAL_95 * found.std))
            densities += _densities(spec, name, truth, found)
        scores.append(line)
    table = pd.DataFrame(scores).set_index("method")
    total = table["fit_seconds"] + table["query_seconds"]
    table["speed_up"] = total[GPS] / total
    table["query_speed_up"] = table["query_seconds"][GPS] / table["query_seconds"]
    columns = ["method", "bus", "sample", "truth", "mean", "std"]
    return {"scores": table.reset_index(), "densities": pd.DataFrame(densities, columns=columns)}
