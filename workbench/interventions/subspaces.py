"""Patching a few directions of an activation, beside as many random ones."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy import linalg
from torch import Tensor

from probes.ridge import RidgeProbe
from probes.scaling import varies, without_rounding
from workbench.core.arrays import Array, as_finite
from workbench.core.errors import InputError, unknown
from workbench.core.progress import Progress, in_notebook
from workbench.core.tables import of_kind
from workbench.core.threads import one_thread
from workbench.interventions.metrics import Effect, Metric, measuring
from workbench.interventions.pairs import Pairs, make_pairs
from workbench.interventions.runs import Edit, PatchRun
from workbench.models.registry import Model, as_model

METHODS = ("probe", "principal", "learned", "random")
_DAS_STEPS = 60
_DAS_LEARNING_RATE = 0.05
_DAS_PAIRS = 24
"""Distributed alignment search (DAS) needs few pairs, and pays for each at every step."""
_RANDOM_DRAWS = 5
_SAME_DIRECTION = 1e-6
"""Unit columns that differ by less are one direction, up to the rounding of float32."""
_DEFAULT_COUNTS = (1, 2, 4, 8, 32)


def _swap(run: PatchRun, hook: str, basis: Tensor) -> dict[str, Edit]:
    """Take the donor's activation along the orthonormal columns of `basis`."""
    donated = run.donated[hook]
    basis = basis.to(donated)
    return {hook: lambda act: act + (donated - act) @ basis @ basis.T}


def _span(directions: Array) -> Array:
    """An orthonormal basis with as many columns as `directions` has independent ones."""
    lengths = np.linalg.norm(directions, axis=0)
    units = directions[:, lengths > 0] / lengths[lengths > 0]
    return linalg.orth(units, rcond=_SAME_DIRECTION) if units.size else units


def _effect_along(run: PatchRun, hook: str, directions: Array) -> Effect:
    width = run.donated[hook].shape[-1]
    if directions.ndim != 2 or len(directions) != width:
        raise InputError(f"directions must be [{width}, count], not {list(directions.shape)}.")
    return run.effect(_swap(run, hook, torch.as_tensor(_span(directions))))


@one_thread()
def patch_subspace(
    model: Model,
    pairs: Pairs,
    directions: Array,
    site: str = "h",
    layer: int | None = None,
    *,
    metric: Metric = None,
    score: str = "effect",
) -> Effect:
    """Patch only the span of `directions`, [width, count], at every point. See `patch`."""
    model, columns = as_model(model), as_finite(directions, "directions")
    hook = model.hook_at(site, layer)
    columns = columns[:, None] if columns.ndim == 1 else columns
    return _effect_along(PatchRun(model, pairs, [hook], metric, score=score), hook, columns)


def _first_label(pairs: Pairs, method: str) -> Array:
    if not pairs.donor_labels:
        raise InputError(f"{method.capitalize()} directions need pairs with donor_labels.")
    label = as_finite(next(iter(pairs.donor_labels.values())), "The donors' first label")
    if not np.ptp(label):
        raise InputError(
            f"Every donor has the same label, so it has no {method} direction. "
            "Fit on unrelated pairs, or use learned directions."
        )
    return label


def _probe_directions(pooled: Array, label: Array, count: int) -> Array:
    """A ridge probe's direction, then that of a probe on what is left, and so on."""
    basis = np.empty((pooled.shape[1], 0))
    for _ in range(count):
        direction = RidgeProbe(1.0).fit(pooled - pooled @ basis @ basis.T, label).coef_
        basis = np.linalg.qr(np.column_stack([basis, direction])).Q
    return basis


def _principal_directions(pooled: Array, label: Array, count: int) -> Array:
    """Principal components, ranked by their correlation with the label."""
    scores, _, components = np.linalg.svd(pooled - pooled.mean(0), full_matrices=False)
    if count > len(components):
        raise InputError(f"{count} principal directions need at least as many pairs.")
    return components[np.argsort(-np.abs(scores.T @ (label - label.mean())))[:count]].T


def _learned_directions(run: PatchRun, hook: str, start: Array) -> Array:
    """Distributed alignment search: ascent on the gap closed, which no overshoot raises."""
    directions = torch.tensor(start / np.sqrt(len(start)), requires_grad=True)
    optimiser = torch.optim.Adam([directions], lr=_DAS_LEARNING_RATE)
    with torch.enable_grad():
        for _ in range(_DAS_STEPS):
            out = run.output(_swap(run, hook, torch.linalg.qr(directions).Q))
            loss = -run.metric.gap_closed(out)
            (directions.grad,) = torch.autograd.grad(loss, directions)
            optimiser.step()
    return directions.detach().cpu().numpy()


@one_thread()
def find_directions(
    model: Model,
    pairs: Pairs,
    method: str,
    count: int,
    site: str = "h",
    layer: int | None = None,
    seed: int = 0,
    *,
    metric: Metric = None,
) -> Array:
    """Orthonormal [width, count]. Probe and principal directions follow the task's first label.

    Fit on other pairs than you patch.
    """
    if method not in METHODS:
        raise unknown("kind of direction", method, METHODS)
    model = as_model(model)
    hook = model.hook_at(site, layer)
    if method in ("learned", "random"):
        pairs = pairs[:_DAS_PAIRS]
    run = PatchRun(model, pairs, [hook], metric)
    donated = run.donated[hook]
    width = donated.shape[-1]
    if not 1 <= count <= width:
        raise InputError(f"The number of directions must be between 1 and {width}, not {count}.")
    if method in ("probe", "principal"):
        label = _first_label(pairs, method)
        pooled = donated.reshape(len(donated), -1, width).mean(1).cpu().double().numpy()
        if not varies(pooled).any():
            raise InputError(f"The mean of {hook} is the same in every task, so no label moves it.")
        fit = _probe_directions if method == "probe" else _principal_directions
        return fit(without_rounding(pooled), label, count)
    drawn = np.random.default_rng(seed).standard_normal((width, count))
    return np.linalg.qr(drawn if method == "random" else _learned_directions(run, hook, drawn)).Q


@one_thread()
def subspace_curve(
    model: Model,
    fit_pairs: Pairs,
    test_pairs: Pairs,
    site: str = "h",
    layer: int | None = None,
    counts: Sequence[int] = _DEFAULT_COUNTS,
    methods: Sequence[str] = METHODS,
    progress: Progress = in_notebook,
    *,
    metric: Metric = None,
    score: str = "effect",
) -> pd.DataFrame:
    """Columns method, directions, effect, low and high; "random" is a mean over five draws.

    Counts beyond the site's width are left out.
    """
    if min(counts, default=0) < 1:
        raise InputError(f"counts must be one or more numbers, each 1 or more, not {counts}.")
    model = as_model(model)
    hook = model.hook_at(site, layer)
    run, rows = PatchRun(model, test_pairs, [hook], metric, score=score), []
    find = partial(find_directions, model, fit_pairs, site=site, layer=layer, metric=metric)
    width = run.donated[hook].shape[-1]
    # If none fits, find_directions says so.
    counts = [count for count in counts if count <= width] or counts
    for method in methods:
        draws = range(_RANDOM_DRAWS if method == "random" else 1)
        if method != "learned":  # nested: the first k of many are the best k
            bases = [find(method, max(counts), seed=seed) for seed in draws]
        for count in counts:
            if method == "learned":
                bases = [find(method, count)]
            effects = [_effect_along(run, hook, basis[:, :count]) for basis in bases]
            rows.append((method, count, *np.mean([one.with_interval for one in effects], axis=0)))
            progress("patching subspaces", len(rows), len(methods) * len(counts))
    table = pd.DataFrame(rows, columns=["method", "directions", "effect", "low", "high"])
    return measuring(of_kind(table, "subspace"), run.metric.measure)


@one_thread()
def subspace_study(
    model: Model,
    task: str = "frequency",
    layer: int | None = None,
    *,
    n_fit: int = 300,
    n_test: int = 64,
    n_context: int = 100,
    counts: Sequence[int] = _DEFAULT_COUNTS,
    learned: bool = True,
    seed: int = 1,
    progress: Progress = in_notebook,
) -> pd.DataFrame:
    """`subspace_curve` of H, on unrelated pairs from the prior `task`.

    Directions are fitted on other pairs than are patched.
    """
    test = make_pairs(task, n_test, n_context, seed)
    fit = make_pairs(task, n_fit, n_context, seed + 1)
    methods = [method for method in METHODS if learned or method != "learned"]
    return subspace_curve(model, fit, test, "h", layer, counts, methods, progress)
