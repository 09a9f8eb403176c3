"""The experiments behind docs/findings.md, as tables of `effect`, `low` and `high`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from workbench import interventions
from workbench.core.arrays import Array
from workbench.core.statistics import mean_interval
from workbench.interventions.circuits.circuit import Circuit
from workbench.interventions.pairs import usual_metric
from workbench.interventions.weights import NOISY_TASKS, tasks_with_kernels
from workbench.models.hooked import Hooked
from workbench.models.twins import TWIN
from workbench.paper.run import Run, shared
from workbench.tasks import TaskSet

SPECTRAL = "dva-spectral"
SNAPSHOTS = {"dva": (30, 300, 3000), SPECTRAL: (30, 300, 3000, 10000)}
LAST_STEPS = {"dva": 13000, SPECTRAL: 18000}
"""About where each shipped run ended."""
_HALF_A_TONE_HZ = 0.5
_NOISE_BANDS_HZ = ((0.0, 5.4), (5.5, 18.0))
"""The rows where the probed signals lie, and those above."""


def pairs(run: Run, vary: str, task: str | None = None, **options: Any) -> interventions.Pairs:
    sizes = run.size(32, 8, 2), run.size(64, 48, 12)
    return interventions.make_pairs(task, *sizes, run.seed(1), vary=vary, **options)


@shared
def circuit(run: Run, usual: str, vary: str) -> Circuit:
    options: dict[str, Any] = {"seed": run.seed(0), "progress": run.progress}
    return interventions.find_circuit(
        run.model(usual), pairs(run, vary), usual_metric(vary), **options
    )


def kernel_tasks(run: Run) -> tuple[TaskSet, int]:
    tasks = NOISY_TASKS.replace(n_context=run.size(40, 40, 8), n_query=run.size(16, 8, 2))
    return tasks, run.size(20, 4, 1)


def _cosines_with_the_truth(run: Run, model: Hooked) -> Array:
    """By task: between the model's weights on y and the true kernel's."""
    batch, kernels = tasks_with_kernels(*kernel_tasks(run), run.seed(0))
    tasks = zip(batch.x, batch.y, batch.x_query, kernels, batch.noise_std, strict=True)
    found = [interventions.effective_weights(model, *task, controls=False) for task in tasks]
    return np.array([weights.agreement()["cosine"].item() for weights in found])


def _rows_of_the_tones(model: Hooked, tones: interventions.Pairs) -> Array:
    """[pairs, n_frequencies]: those near the base's frequency or the donor's."""
    hertz = np.column_stack([tones.base_labels["frequency"], tones.donor_labels["frequency"]])
    return (np.abs(model.frequencies[:, None] - hertz[:, None]) <= _HALF_A_TONE_HZ).any(2)


def _every_layer(
    model: Hooked, matched: interventions.Pairs, site: str = "spectrum", **options: Any
) -> interventions.Effect:
    return interventions.patch(model, matched, site, list(model.layers), **options)


def stream_edits(run: Run) -> pd.DataFrame:
    """The frequency stream of every layer, from a donor with one thing changed."""
    model = run.shipped_model(SPECTRAL)
    tones, turned = (pairs(run, vary, queries="beyond") for vary in ("frequency", "phase"))
    near, noisy = _rows_of_the_tones(model, tones), pairs(run, "noise")
    exact: dict[str, Any] = {"metric": "mean", "against": "gp"}
    edits: dict[tuple[str, str], tuple[interventions.Pairs, dict[str, Any]]] = {
        ("frequency", "all"): (tones, exact),
        ("frequency", "tones"): (tones, exact | {"positions": near}),
        ("frequency", "others"): (tones, exact | {"positions": ~near}),
        ("phase", "all"): (turned, {"metric": "mean"}),
        ("phase", "V instead"): (turned, {"metric": "mean", "site": "v"}),
        ("noise", "all"): (noisy, {"metric": "log_std", "against": "gp"}),
    }
    for low, high in _NOISE_BANDS_HZ:
        options = {"metric": "log_std", "against": "gp", "band": (low, high)}
        edits["noise", f"{low:g}–{high:g}"] = (noisy, options)
    tables = [
        _every_layer(model, matched, **options).table().assign(vary=vary, rows=rows)
        for (vary, rows), (matched, options) in edits.items()
    ]
    return pd.concat(tables, ignore_index=True)


def noise_by_position(run: Run, model: Hooked) -> pd.DataFrame:
    """The stream after each layer, from a noisier donor: at the context, and at the queries."""
    matched, tables = pairs(run, "noise"), []
    for positions in ("context", "queries"):
        options: dict[str, Any] = {"metric": "log_std", "positions": positions, "controls": False}
        table = interventions.patching_map(model, matched, "resid_post", **options)
        tables.append(table.assign(source=f"at the {positions}"))
    return pd.concat(tables, ignore_index=True).drop(columns="head")


def _abilities(run: Run, model: Hooked) -> Iterator[tuple[str, tuple[float, float, float]]]:
    yield "kernel", mean_interval(_cosines_with_the_truth(run, model))
    noisy = pairs(run, "noise", queries="inside")
    found = interventions.patch(model, noisy, "h", metric="log_std", against="gp", controls=False)
    yield "noise", (found.value, found.low, found.high)
    if "spectrum" in model.sites:
        tones = pairs(run, "frequency", queries="beyond")
        near = _rows_of_the_tones(model, tones)
        found = _every_layer(
            model, tones, metric="mean", against="gp", positions=near, controls=False
        )
        yield "frequency", (found.value, found.low, found.high)


def emergence(run: Run) -> pd.DataFrame:
    """Each ability at each snapshot. The untrained twin is step 0."""
    rows = []
    for name, steps in SNAPSHOTS.items():
        final = run.shipped_model(name)
        models = {0: final.untrained_twin()}
        models |= {s: run.shipped_model(f"{name}@{s}") for s in run.size(steps, steps, ())}
        models[LAST_STEPS[name]] = final
        for done, (step, model) in enumerate(models.items(), 1):
            rows += [(name, step, ability, *found) for ability, found in _abilities(run, model)]
            run.progress(f"following {name}", done, len(models))
    return pd.DataFrame(rows, columns=["source", "step", "ability", "effect", "low", "high"])


def erasures(run: Run, model: Hooked) -> pd.DataFrame:
    """Frequency erased from H after a layer, in the first half of the model and the second."""
    sizes: dict[str, Any] = {"n_tasks": run.size(400, 100, 20), "n_context": run.size(48, 32, 8)}
    tables = []
    for layer in dict.fromkeys((model.n_layers // 4, 2 * model.n_layers // 3)):
        found = interventions.erasure_effect(model, layer=layer, seed=run.seed(0), **sizes)
        tables.append(found.table().assign(layer=layer))
    table = pd.concat(tables, ignore_index=True)
    return table[table["source"] != TWIN].rename(columns={"moved": "effect"})
