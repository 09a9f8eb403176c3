"""Train small PFNs that differ in one thing, for equal times, and measure each."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pandas as pd
from joblib import Parallel, delayed
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from workbench.core.files import read_versioned
from workbench.core.progress import Progress, in_notebook
from workbench.core.specs import OneOrMore, Spec, digest
from workbench.models.checkpoints import CARD_FILE, fingerprint, load
from workbench.models.loop import check_same_priors
from workbench.models.training import CURVE_FILE, ModelRecipe, train_model
from workbench.paper.attention.localisation import (
    attention_by_distance,
    theorem_applies,
    theorem_errors,
)
from workbench.paper.attention.results import Tables
from workbench.paper.attention.scoring import order_dependence, paired_scores, summarise

_TEST_SEED = 6100
_PATTERN_CONTEXT = 100
Settings = dict[str, Any]


class Grid(Spec):
    """Every list is an axis. `model` and `schedule` replace keys of the comparison's own."""

    study: str
    rules: OneOrMore[str] = ("strict", "vanilla")
    weightings: OneOrMore[str] = ("softmax",)
    backbones: OneOrMore[str] = ("transformer",)
    n_inputs: OneOrMore[PositiveInt] = (5,)
    scales: OneOrMore[PositiveFloat] = (0.6,)
    """The prior's lengthscale over √n_inputs."""
    seeds: OneOrMore[NonNegativeInt] = (0,)
    model: Settings = {}
    schedule: Settings = {}


class Comparison(Spec):
    kind: Literal["comparison"] = "comparison"
    description: str = ""
    model: Settings = {}
    tasks: Settings
    schedule: Settings
    grids: OneOrMore[Grid]
    contexts: OneOrMore[Annotated[int, Field(ge=2)]] = (100,)
    """Context sizes to test at."""
    n_test_tasks: PositiveInt = 200
    n_pattern_tasks: PositiveInt = 16
    """For what needs whole attention patterns, and for the dependence on order."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not isinstance(self.tasks.get("options", {}), dict):
            raise ValueError("tasks.options must be a table")
        list(self.runs())  # parses every recipe, so that a bad one fails before any training
        return self

    def runs(self) -> Iterator[tuple[Settings, ModelRecipe]]:
        """Each run's settings and recipe. A run that two grids share has one name."""
        for grid in self.grids:
            axes = grid.rules, grid.weightings, grid.backbones, grid.n_inputs, grid.scales
            for seed, rule, weighting, backbone, n_inputs, scale in product(grid.seeds, *axes):
                varied = {"weighting": weighting, "backbone": backbone}
                shared = {"n_inputs": n_inputs, "seed": seed}
                options = {**self.tasks.get("options", {}), "scale": scale}
                values = {
                    "model": {**self.model, **grid.model, "attention": rule, **varied, **shared},
                    "tasks": {**self.tasks, **shared, "options": options},
                    "schedule": {**self.schedule, **grid.schedule},
                }
                recipe = ModelRecipe.parse({"name": "", **values}, f"study {grid.study!r}")
                name = f"{rule}-{backbone}-{n_inputs}d-{digest(recipe.identity())[:8]}"
                settings = {"study": grid.study, "rule": rule, **varied, "scale": scale, **shared}
                yield settings | {"d_model": recipe.model.d_model}, recipe.replace(name=name)


def _measure(recipe: ModelRecipe, spec: Comparison, folder: Path, device: str | None) -> Tables:
    if not (folder / CARD_FILE).exists():
        train_model(recipe, folder, device)
    model = load(folder, device)
    facts = read_versioned(folder / CARD_FILE, "card")["facts"]
    tests = recipe.tasks.replace(seed=_TEST_SEED, draw="exact", n_tasks=spec.n_test_tasks)
    batch = tests.replace(n_context=_PATTERN_CONTEXT).batch(0, spec.n_pattern_tasks)
    common = {key: facts[key] for key in ("parameters", "tasks_seen", "cpu_minutes")}
    common |= {"order_dependence": order_dependence(model, batch), "model": fingerprint(model)}
    scores = [
        {"n_context": n, **summarise(paired_scores(model, tests.replace(n_context=n))), **common}
        for n in spec.contexts
    ]
    tables = {
        "scores": pd.DataFrame(scores),
        "curves": pd.read_csv(folder / CURVE_FILE),
        "localisation": attention_by_distance(model, batch),
    }
    if theorem_applies(model):
        both = {"untrained": model.untrained_twin(), "trained": model}
        tables["theorem"] = pd.concat(
            theorem_errors(network, batch).assign(weights=name) for name, network in both.items()
        )
    return tables


def compare(
    spec: Comparison,
    out: Path,
    jobs: int = 1,
    device: str | None = None,
    progress: Progress = in_notebook,
) -> Tables:
    """Train or resume every run under `out/runs`, and stack their measurements."""
    runs = list(spec.runs())
    recipes = {recipe.name: recipe for _, recipe in runs}
    for name, recipe in recipes.items():
        if (out / "runs" / name / CARD_FILE).exists():  # finished, so it will not be resumed
            check_same_priors(out / "runs" / name, [recipe.tasks])
    work = (delayed(_measure)(r, spec, out / "runs" / name, device) for name, r in recipes.items())
    measured: dict[str, Tables] = {}
    progress("training and measuring", 0, len(recipes))
    parallel = Parallel(jobs, return_as="generator", batch_size=1)
    for name, tables in zip(recipes, parallel(work), strict=True):
        measured[name] = tables
        progress("training and measuring", len(measured), len(recipes))
    return _stacked([(settings, measured[recipe.name]) for settings, recipe in runs])


def _stacked(runs: list[tuple[Settings, Tables]]) -> Tables:
    """One table of each name, whose first columns are the runs' settings."""
    stacked: dict[str, list[pd.DataFrame]] = {}
    for settings, tables in runs:
        for name, table in tables.items():
            labelled = table.assign(**settings)[[*settings, *table.columns]]
            stacked.setdefault(name, []).append(labelled)
    return {name: pd.concat(parts, ignore_index=True) for name, parts in stacked.items()}
