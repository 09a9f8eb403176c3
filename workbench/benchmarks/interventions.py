"""Patching, erasure, steering and lenses on the shipped models, and over training seeds."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from workbench import interventions
from workbench.benchmarks import Measurement, Settings, measured
from workbench.benchmarks.models import MODELS, PROBE_TARGETS
from workbench.core.specs import read_toml
from workbench.core.statistics import mean_interval
from workbench.interventions.editing import FrequencyEditor
from workbench.models.checkpoints import PRETRAINED, load
from workbench.models.pfn.model import HookedPFN
from workbench.models.training import ModelRecipe, train_model
from workbench.probing.study import ProbeStudy, Reading
from workbench.tasks import TaskSet


def _patching(
    name: str, model: HookedPFN, settings: Settings, learned: bool
) -> Iterator[Measurement]:
    pairs = interventions.make_pairs(n_pairs=settings.size(64, 4), seed=1)
    for site in ("v", "k"):
        yield measured(
            f"{name}: effect of patching {site.upper()}",
            interventions.patch(model, pairs, site, controls=False).with_interval,
        )
    for layer in model.layers:
        effect = interventions.patch(model, pairs, "h", layer, controls=False)
        yield measured(f"{name}: effect of patching H at layer {layer}", effect.with_interval)
    curve = interventions.subspace_study(
        model,
        n_fit=settings.size(300, 40),
        n_test=len(pairs.base),
        counts=(2, 4, 32),
        learned=learned,
        progress=settings.progress,
    )
    for row in curve.itertuples():
        label = f"{name}: effect of {row.directions} {row.method} directions of H"
        yield measured(label, (row.effect, row.low, row.high))


def patching(settings: Settings) -> Iterator[Measurement]:
    for name in MODELS[: settings.size(2, 1)]:
        model, pairs = load(name), interventions.make_pairs(n_pairs=settings.size(32, 2), seed=1)
        yield from _patching(name, model, settings, learned=not settings.quick)
        patched = interventions.patching_map(model, pairs, "z", settings.progress, controls=False)
        exact = patched["effect"]
        linear = interventions.attribution_map(model, pairs, controls=False)["effect"]
        yield measured(
            f"{name}: correlation of attribution with exact patching of heads", exact.corr(linear)
        )


def editing(settings: Settings) -> Iterator[Measurement]:
    for name in MODELS[: settings.size(2, 1)]:
        for layer in (2, -1):
            editor, count = FrequencyEditor(load(name), layer), settings.size(30, 2)
            label = f"{name}, {editor.hook_name}"
            for when, hooks in (("before", []), ("after", [editor.erasure()])):
                score = editor.probe_after(hooks, settings.size(600, 40))
                yield measured(
                    f"{label}: probe R² {when} erasure", (score.r2, score.low, score.high)
                )
            for edit, hook in (
                ("steering by 1 Hz", editor.steering(1.0)),
                ("erasure", editor.erasure()),
            ):
                for column, values in editor.effects(hook, count).dropna(axis=1).items():
                    moved = values.to_numpy() if edit != "erasure" else np.abs(values.to_numpy())
                    yield measured(f"{label}, {edit}: change in {column}", mean_interval(moved))


def lenses(settings: Settings) -> Iterator[Measurement]:
    for name in MODELS:
        model = load(name)
        for row in interventions.layer_lens(model, settings.size(200, 4)).itertuples():
            yield measured(
                f"{name}: lens MSE to the exact GP, layer {row.layer}", (row.mse, row.low, row.high)
            )
        for label, network in ((name, model), (f"{name} untrained", model.untrained_twin())):
            kinds = interventions.frequency_responses(network).table()["kind"]
            yield measured(
                f"{label}: band-pass heads of {len(kinds)}", (kinds == "band-pass").sum()
            )


def seeds(settings: Settings) -> Iterator[Measurement]:
    """The headline figures for three short runs of dva's recipe."""
    recipe = ModelRecipe.parse(read_toml(PRETRAINED / "configs" / "dva.toml"))
    for seed in range(1, 1 + settings.size(3, 1)):
        short = recipe.replace(
            model=recipe.model.replace(seed=seed),
            tasks=recipe.tasks.replace(seed=seed, batch_size=settings.size(24, 2)),
            schedule=recipe.schedule.replace(steps=settings.size(400, 2)),
            snapshots=(),
        )
        with TemporaryDirectory() as folder:
            model = train_model(short, Path(folder), progress=settings.progress)
        for task, least in PROBE_TARGETS.items():
            study = ProbeStudy(model, TaskSet(prior=task, n_tasks=settings.size(600, 30)))
            for row in (
                study.compare([Reading(site="h"), Reading(site="v")], ())
                .query("target == 'all'")
                .itertuples()
            ):
                label = f"seed {seed}, {task}: R² from {row.site.upper()}"
                yield measured(
                    label, (row.r2, row.r2_low, row.r2_high), "", least if row.site == "h" else None
                )
        yield from _patching(f"seed {seed}", model, settings, learned=False)


PARTS = {"patching": patching, "editing": editing, "lenses": lenses, "seeds": seeds}
