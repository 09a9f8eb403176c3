"""Views of a circuit. `model` is any name that `load` takes, and a `metric` of None the usual one.

`size` runs from −1, the fewest edges that were scored, through 0, the circuit found, to 1, all.
A `part` is a node or an edge by name, or None for the strongest edge.
"""

import numpy as np
import plotly.graph_objects as go

from workbench.core.memo import memoised
from workbench.core.progress import Progress, silent
from workbench.interventions.circuits.circuit import Circuit, load_circuit
from workbench.interventions.circuits.messages import Carried, carried
from workbench.interventions.circuits.search import find_circuit
from workbench.interventions.pairs import Pairs, make_pairs, usual_metric
from workbench.models.checkpoints import PRETRAINED, fingerprint, shipped
from workbench.models.pool import borrow

N_PAIRS, N_CONTEXT = 32, 64
N_SHOWN_PAIRS, _N_SHOWN_QUERIES = 6, 62
SHIPPED_CIRCUITS = PRETRAINED / "circuits"
"""MODEL-VARY-METRIC.json holds what `search` finds, so that the page opens at once.

After a change to the search, renew one with `search(model, vary, metric).save(path)`.
"""


@memoised(8)
def _shown_pairs(vary: str) -> Pairs:
    """Others than the search saw, with enough queries to draw a curve."""
    return make_pairs(None, N_SHOWN_PAIRS, N_CONTEXT, seed=1, vary=vary, n_query=_N_SHOWN_QUERIES)


def search(model: str, vary: str, metric: str, progress: Progress = silent) -> Circuit:
    pairs = make_pairs(n_pairs=N_PAIRS, n_context=N_CONTEXT, vary=vary)
    with borrow(model) as pfn:
        return find_circuit(pfn, pairs, metric, progress=progress)


@memoised(16)
def _found(model: str, vary: str, metric: str, progress: Progress = silent) -> Circuit:
    stored = SHIPPED_CIRCUITS / f"{model}-{vary}-{metric}.json"
    if model in shipped("model") and stored.exists():
        circuit = load_circuit(stored)
        with borrow(model) as pfn:
            if circuit.model_hash == fingerprint(pfn):
                return circuit
    return search(model, vary, metric, progress)


def _sized(model: str, vary: str, metric: str | None, size: float, progress: Progress) -> Circuit:
    found = _found(model, vary, metric or usual_metric(vary), progress=progress)
    sizes = found.sizes
    place = np.interp(size, [-1, 0, 1], [0, sizes.index(found.size), len(sizes) - 1])
    return found.at(sizes[round(float(place))])


def _strongest(circuit: Circuit) -> str:
    return circuit.ranking[int(np.abs(circuit.effects).argmax())].name


def graph(
    model: str,
    vary: str,
    metric: str | None,
    size: float,
    part: str | None,
    progress: Progress = silent,
) -> go.Figure:
    circuit = _sized(model, vary, metric, size, progress)
    return circuit.plot(part or _strongest(circuit))


def curve(
    model: str, vary: str, metric: str | None, size: float, progress: Progress = silent
) -> go.Figure:
    return _sized(model, vary, metric, size, progress).plot_curve()


def circuit_json(model: str, vary: str, metric: str | None, size: float) -> str:
    return _sized(model, vary, metric, size, silent).to_json()


@memoised(64)
def _carried(model: str, vary: str, metric: str, part: str, pair: int) -> Carried:
    with borrow(model) as pfn:
        return carried(pfn, _shown_pairs(vary), part, metric, pair)


def message(
    model: str,
    vary: str,
    metric: str | None,
    part: str | None,
    pair: int,
    progress: Progress = silent,
) -> go.Figure:
    """What `part` carries; `pair` counts from 1."""
    part = part or _strongest(_sized(model, vary, metric, 0, progress))
    return _carried(model, vary, metric or usual_metric(vary), part, pair - 1).plot()
