"""Circuits: a planted one, faithfulness on shipped models, and the estimates beside exact patching.

Times are CPU times, and the controls are off on both sides of each comparison.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
import torch

from workbench import interventions
from workbench.benchmarks import Measurement, Settings, measured
from workbench.benchmarks.planted import PLANTED, planted_model
from workbench.benchmarks.resources import cpu_timed
from workbench.core.arrays import Array
from workbench.interventions.circuits.edges import EdgeRuns
from workbench.interventions.runs import PatchRun
from workbench.models.hooked import Hooked
from workbench.models.registry import load

QUESTIONS = (("dva", "noise"), ("dva-spectral", "frequency"))
_MAX_SHARE_OF_EDGES = 0.15
_MAX_PATCHED = 1500
"""Of a larger graph, the strongest third of this many are patched, and the rest drawn at random."""
_SEED = 1


def planted(settings: Settings) -> Iterator[Measurement]:
    model = planted_model()
    pairs = interventions.make_pairs(n_pairs=8, n_context=48, vary="frequency", queries="inside")
    found = set(interventions.find_circuit(model, pairs, controls=False).edges)
    yield measured("planted edges missed", len(PLANTED - found), at_most=0)
    yield measured("other edges found", len(found - PLANTED), at_most=0)
    stages = [("L0H0", "L0H1", ""), ("M0", ""), ("L1H0", "L1H1", ""), ("M1", "")]
    paths = [["input", *filter(None, nodes), "output"] for nodes in product(*stages)]
    effects = [interventions.patch_path(model, pairs, p, controls=False).value for p in paths]
    yield measured(f"sum of the effects of all {len(paths)} paths", sum(effects), "", 0.999, 1.001)


def faithfulness(settings: Settings) -> Iterator[Measurement]:
    for name, vary in QUESTIONS[: settings.size(2, 1)]:
        sizes = settings.size(32, 2), settings.size(64, 16)
        pairs = interventions.make_pairs(None, *sizes, _SEED, vary=vary)
        found = interventions.find_circuit(name, pairs, progress=settings.progress)
        small = found.at(max(s for s in found.sizes if s <= _MAX_SHARE_OF_EDGES * found.n_edges))
        label = f"{name}, {vary}, {small.size} of {small.n_edges} edges"
        yield measured(f"{label}: faithfulness", small.faithfulness.with_interval, at_least=0.8)
        yield measured(f"{label}: gap closed", small.gap_closed, at_least=0.8)
        for control, effect in small.faithfulness.controls.items():
            most = 0.3 if control == "random edges" else None
            yield measured(f"{label}: {control}", effect.with_interval, at_most=most)
        label = f"{name}, {vary}, the circuit found"
        yield measured(f"{label}: edges", found.size)
        yield measured(f"{label}: faithfulness", found.faithfulness.with_interval)


def _sample(estimate: Array, most: int) -> tuple[Array, Array]:
    """The edges to patch exactly, and how many edges each stands for."""
    order = np.argsort(-np.abs(estimate))
    if len(order) <= most:
        return order, np.ones(len(order))
    strong, weak = np.split(order, [most // 3])
    drawn = np.random.default_rng(0).choice(weak, most - len(strong), replace=False)
    weights = np.r_[np.ones(len(strong)), np.full(len(drawn), len(weak) / len(drawn))]
    return np.r_[strong, drawn], weights


def _correlation(first: Array, second: Array, weights: Array) -> float:
    covariance = np.cov(first, second, aweights=weights)
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


def _edges(settings: Settings, name: str, vary: str, reverse: bool) -> Iterator[Measurement]:
    model = load(name)
    pairs = interventions.make_pairs(None, settings.size(4, 1), 64, _SEED, vary=vary)
    runs = EdgeRuns(model, pairs, None, reverse)
    plain = runs.gradient()  # it also warms autograd up
    options = {"reverse": reverse, "controls": False}
    found, quick = cpu_timed(interventions.edge_attribution, model, pairs, **options)
    table = found.table()
    edges, weights = _sample(table["estimate"].to_numpy(), settings.size(_MAX_PATCHED, 12))
    exact, slow = cpu_timed(lambda: np.array([runs.exact(edge) for edge in edges]))

    question = f"{name}, {vary}, reversed" if reverse else f"{name}, {vary}"
    label = f"{question}, {len(edges)} of {len(table)} edges patched"
    estimates = {
        "edge attribution": table["effect"].to_numpy(),
        "integrated gradients alone": table["estimate"].to_numpy(),
        "a plain gradient": plain,
    }
    for method, values in estimates.items():
        least = 0.9 if method == "edge attribution" else None
        correlation = _correlation(values[edges], exact, weights)
        yield measured(f"{label}: correlation of {method}", correlation, at_least=least)
    yield measured(f"{label}: speed-up", slow / len(edges) * len(table) / quick, "×", 20)


def edges(settings: Settings) -> Iterator[Measurement]:
    for name, vary in (("dva-paper", "frequency"), *QUESTIONS)[: settings.size(3, 1)]:
        yield from _edges(settings, name, vary, reverse=False)


def hard_edges(settings: Settings) -> Iterator[Measurement]:
    """Where one edge can move the output most of the way, and far from linearly."""
    yield from _edges(settings, "dva", "noise", reverse=True)
    yield from _edges(settings, "dva-paper", "noise", reverse=False)


def _by_full_passes(model: Hooked, pairs: interventions.Pairs) -> list[float]:
    """The base's and the donor's run once, and then one whole pass for each head."""
    hooks = model.layer_hooks("z")
    run = PatchRun(model, pairs, hooks)

    def effect(hook: str, head: int) -> float:
        donated = run.donated[hook][:, :, head]
        return run.effect({hook: lambda z: torch.select_scatter(z, donated, 2, head)}).value

    return [effect(hook, head) for hook in hooks for head in model.heads]


def maps(settings: Settings) -> Iterator[Measurement]:
    pairs = interventions.make_pairs(None, settings.size(16, 1), 100, _SEED, vary="frequency")
    for name in ("dva", "dva-paper", "dva-spectral")[: settings.size(3, 1)]:
        model = load(name)
        interventions.patch(model, pairs, controls=False)  # warms up
        full, slow = cpu_timed(_by_full_passes, model, pairs)
        table, quick = cpu_timed(interventions.patching_map, model, pairs, controls=False)
        yield measured(f"{name}: speed-up of a map of heads", slow / quick, "×", 3)
        difference = (table["effect"] - full).abs().max()
        yield measured(f"{name}: largest difference in effect", difference, at_most=1e-5)


PARTS = {
    "planted": planted,
    "faithfulness": faithfulness,
    "edges": edges,
    "hard-edges": hard_edges,
    "maps": maps,
}
