"""Finding a circuit: prune the graph on some pairs, and score what is left on others.

Like ACDC it prunes edges from the whole graph, but in rounds, by their attribution (EAP).
"""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch

from probes.arrays import plain_array
from workbench.core.arrays import Array
from workbench.core.errors import InputError, Setting
from workbench.core.progress import Progress, in_notebook
from workbench.core.specs import digest
from workbench.core.threads import one_thread
from workbench.interventions.circuits.circuit import CIRCUIT, RANDOM, Circuit, Point
from workbench.interventions.circuits.edges import MAX_CHEAP_EDGES, EdgeRuns
from workbench.interventions.metrics import Metric
from workbench.interventions.pairs import Pairs
from workbench.interventions.runs import on_twin, pairs_for
from workbench.models.checkpoints import fingerprint
from workbench.models.hooked import Hooked
from workbench.models.registry import Model, as_model
from workbench.models.twins import TWIN

_KEPT_EACH_ROUND = 0.62
"""The share of the edges that survives a round: about five rounds for each factor of ten."""
_N_RANDOM_SETS = 3


def _ladder(n_edges: int) -> list[int]:
    """The sizes that pruning passes through, from the whole graph down to one edge."""
    sizes = [n_edges]
    while sizes[-1] > 1:
        sizes.append(min(round(_KEPT_EACH_ROUND * sizes[-1]), sizes[-1] - 1))
    return sizes


@torch.enable_grad()
def _ranked(runs: EdgeRuns, ladder: Sequence[int], progress: Progress) -> Array:
    """Edges, those that survive longest first.

    Each round measures the edges within what is left, since an edge is worth nothing once the
    path that it lies on is cut elsewhere.
    """
    ranking = np.arange(ladder[0])
    for done, size in enumerate(ladder[:-1], 1):
        alive = ranking[:size]
        gates = runs.gates(alive).requires_grad_()
        (slopes,) = torch.autograd.grad(runs.metric.normalised_effect(runs.keeping(gates)), gates)
        worth = plain_array(slopes.abs())[alive]
        ranking[:size] = alive[np.argsort(-worth, kind="stable")]
        progress("pruning edges", done, len(ladder) - 1)
    return ranking


@torch.no_grad()
def _least_size(runs: EdgeRuns, ranking: Array, ladder: Sequence[int], wanted: float) -> int:
    """The first faithful size on the way up the ladder, then narrowed by bisection."""

    def is_faithful(size: int) -> bool:
        out = runs.keeping(runs.gates(ranking[:size]))
        return bool(min(runs.metric.normalised_effect(out), runs.metric.gap_closed(out)) >= wanted)

    whole_graph, *pruned = ladder
    enough = next((size for size in reversed(pruned) if is_faithful(size)), whole_graph)
    too_few = max((size for size in ladder if size < enough), default=0)
    while enough - too_few > 1:
        middle = (enough + too_few) // 2
        if is_faithful(middle):
            enough = middle
        else:
            too_few = middle
    return enough


@torch.no_grad()
def _curve(
    source: str,
    runs: EdgeRuns,
    rankings: Sequence[Array],
    sizes: Sequence[int],
    progress: Progress,
) -> list[Point]:
    """The mean over the rankings, at each size."""
    points = []
    for size in sizes:
        outputs = [runs.keeping(runs.gates(ranking[:size])) for ranking in rankings]
        changes = torch.stack([runs.metric.read(out) for out in outputs]) - runs.metric.of_base
        effect = runs.metric.effect_from(runs.metric.along_gap(changes.mean(0)))
        closed = np.mean([runs.metric.gap_closed(out).item() for out in outputs])
        points.append(Point(source, size, *effect.with_interval, float(closed)))
        progress(f"scoring {source}", len(points), len(sizes))
    return points


def _halves(pairs: Pairs) -> tuple[Pairs, Pairs]:
    if pairs.n_pairs < 2:
        raise InputError("A circuit is scored on fresh pairs, so it needs 2 or more.")
    return pairs[: pairs.n_pairs // 2], pairs[pairs.n_pairs // 2 :]


def search_hash(model: Hooked, pairs: Sequence[Pairs], **settings: object) -> str:
    """Alike for two searches of one model, on the same pairs and with the same plain settings."""
    usable = [pairs_for(model, own) for own in pairs]
    arrays = [array for own in usable for array in (own.x, own.base, own.donor, own.queries)]
    arrays += [own.donor_x for own in usable if own.donor_x is not None]
    content = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
    return digest([fingerprint(model), content, settings])


@one_thread()
def find_circuit(
    model: Model,
    pairs: Pairs,
    metric: Metric = None,
    *,
    faithfulness: float = 0.9,
    test_pairs: Pairs | None = None,
    controls: bool = True,
    seed: int = 0,
    progress: Progress = in_notebook,
) -> Circuit:
    """A small set of edges that carries the difference between base and donor.

    With every other edge given the base's value, the donor's run must keep a normalised effect
    and a gap closed of `faithfulness`. The circuit is found on the first half of `pairs` and scored
    on the second, or found on all and scored on `test_pairs`. Its 128 strongest edges are patched
    exactly.

    The controls are random sets of edges, drawn from `seed`, and the same edges in the twin.
    """
    if not 0 < faithfulness < 1:
        raise InputError(Setting("faithfulness", faithfulness), " must lie between 0 and 1.")
    if seed < 0:
        raise InputError(Setting("seed", seed), " must be zero or more.")
    model = as_model(model)
    pairs = pairs_for(model, pairs)
    fit_pairs, fresh_pairs = _halves(pairs) if test_pairs is None else (pairs, test_pairs)
    fit, fresh = EdgeRuns(model, fit_pairs, metric), EdgeRuns(model, fresh_pairs, metric)
    ladder = _ladder(len(fit.graph.edges))
    ranking = _ranked(fit, ladder, progress)
    size = _least_size(fit, ranking, ladder, faithfulness)

    sizes = sorted({size, *ladder})
    points = _curve(CIRCUIT, fresh, [ranking], sizes, progress)
    if controls:
        rng = np.random.default_rng(seed)
        shuffled = [rng.permutation(ranking) for _ in range(_N_RANDOM_SETS)]
        points += _curve(RANDOM, fresh, shuffled, sizes, progress)
    twin, notes = on_twin(model, lambda twin: EdgeRuns(twin, fresh_pairs, metric), controls)
    if twin:
        points += _curve(TWIN, twin, [ranking], sizes, progress)

    estimate, kept = fit.integrated(), ranking[:size]
    checked = kept[np.argsort(-np.abs(estimate[kept]), kind="stable")[:MAX_CHEAP_EDGES]]
    given = [pairs] if test_pairs is None else [pairs, test_pairs]
    named = fit.metric.name if callable(metric) else metric
    settings = {"faithfulness": float(faithfulness), "controls": bool(controls), "seed": int(seed)}
    return Circuit(
        size=size,
        ranking=tuple(fit.graph.edges[index] for index in ranking),
        effects=tuple(fit.with_exact(estimate, checked, progress)[ranking].tolist()),
        exact_edges=frozenset(fit.graph.edges[index] for index in checked),
        points=tuple(points),
        fixed_links=tuple(fit.graph.fixed_links()),
        metric=fit.metric.name,
        vary=pairs.vary,
        model_hash=fingerprint(model),
        search_hash=search_hash(model, given, metric=named, **settings),
        notes=notes,
    )
