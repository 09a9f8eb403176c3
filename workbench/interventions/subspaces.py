"""Patching a few directions of an activation, beside as many random ones."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probes import RidgeProbe
from workbench.activations.sites import hook_at
from workbench.interventions.patching import Edit, Effect, Pairs, PatchRun
from workbench.models.hooked import Hooked
from workbench.support.arrays import Array
from workbench.support.errors import InputError, unknown
from workbench.support.progress import Progress, silent

METHODS = ("probe", "principal", "learned", "random")
_DAS_STEPS = 60
_RANDOM_DRAWS = 5


def _swap(run: PatchRun, hook: str, directions: Tensor) -> dict[str, Edit]:
    donated = run.donated[hook]
    basis = torch.linalg.qr(directions.to(donated)).Q
    return {hook: lambda act: act + (donated - act) @ basis @ basis.T}


def patch_subspace(
    model: Hooked, pairs: Pairs, directions: Array, site: str = "h", layer: int | None = None
) -> Effect:
    """Patch only the span of `directions`, [width, count], at every point."""
    hook = hook_at(model, site, layer)
    run = PatchRun(model, pairs, [hook])
    return run.effect(_swap(run, hook, torch.as_tensor(directions)))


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
    """Distributed alignment search: gradient ascent on the patching effect."""
    directions = torch.tensor(start / np.sqrt(len(start)), requires_grad=True)
    optimiser = torch.optim.Adam([directions], lr=0.05)
    with torch.enable_grad():
        for _ in range(_DAS_STEPS):
            loss = run.remaining_gap(_swap(run, hook, directions)).mean()
            (directions.grad,) = torch.autograd.grad(loss, directions)
            optimiser.step()
    return directions.detach().cpu().numpy()


def find_directions(
    model: Hooked,
    pairs: Pairs,
    method: str,
    count: int,
    site: str = "h",
    layer: int | None = None,
    seed: int = 0,
) -> Array:
    """Orthonormal [width, count]. Probe and principal directions follow the task's first label.

    Fit on other pairs than you patch.
    """
    if method not in METHODS:
        raise unknown("kind of direction", method, METHODS)
    hook = hook_at(model, site, layer)
    if method in ("learned", "random"):  # they need few pairs, and DAS pays for each every step
        pairs = Pairs(pairs.x[:24], pairs.base[:24], pairs.donor[:24], {})
    run = PatchRun(model, pairs, [hook])
    donated = run.donated[hook]
    width = donated.shape[-1]
    if not 1 <= count <= width:
        raise InputError(f"The number of directions must be between 1 and {width}, not {count}.")
    if method in ("probe", "principal"):
        pooled = donated.reshape(len(donated), -1, width).mean(1).double().cpu().numpy()
        fit = _probe_directions if method == "probe" else _principal_directions
        return fit(pooled, next(iter(pairs.donor_labels.values())), count)
    drawn = np.random.default_rng(seed).standard_normal((width, count))
    return np.linalg.qr(drawn if method == "random" else _learned_directions(run, hook, drawn)).Q


def subspace_curve(
    model: Hooked,
    fit_pairs: Pairs,
    test_pairs: Pairs,
    site: str = "h",
    layer: int | None = None,
    counts: Sequence[int] = (1, 2, 4, 8, 32),
    methods: Sequence[str] = METHODS,
    progress: Progress = silent,
) -> pd.DataFrame:
    """Columns method, directions, effect, low and high; "random" is a mean over five draws."""
    hook = hook_at(model, site, layer)
    run, rows = PatchRun(model, test_pairs, [hook]), []
    for method in methods:
        draws = range(_RANDOM_DRAWS if method == "random" else 1)
        if method != "learned":  # nested: the first k of many are the best k
            bases = [
                find_directions(model, fit_pairs, method, max(counts), site, layer, seed)
                for seed in draws
            ]
        for count in counts:
            if method == "learned":
                bases = [find_directions(model, fit_pairs, method, count, site, layer)]
            effects = [run.effect(_swap(run, hook, torch.as_tensor(b[:, :count]))) for b in bases]
            mean = pd.DataFrame(map(asdict, effects)).mean().rename({"value": "effect"})
            rows.append({"method": method, "directions": count, **mean})
            progress("patching subspaces", len(rows), len(methods) * len(counts))
    return pd.DataFrame(rows)
