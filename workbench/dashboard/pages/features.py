"""Features: what a sparse autoencoder finds in a model."""

from typing import Any

from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice, Options, Slider, plain
from workbench.dashboard.page import Click, Group, Page, View
from workbench.dashboard.pages import shared
from workbench.dashboard.settings import Settings
from workbench.dashboard.views import features
from workbench.models.checkpoints import shipped
from workbench.probing.features.measuring import N_TOP_TASKS
from workbench.probing.features.report import NO_MATCH

_MAX_TELLING = "auto"


def _features(settings: Settings) -> Options:
    """Those that follow a quantity best come first."""
    table = features.report_of(settings["autoencoder"]).features
    options = {_MAX_TELLING: "The most telling"}
    for row in table.sort_values("match", ascending=False).itertuples():
        match = "no match" if row.quantity == NO_MATCH else f"{row.quantity}, R² {row.match:.2f}"
        options[str(row.feature)] = f"{row.feature}: {match}"
    return options


def _top_tasks(settings: Settings) -> tuple[int, int]:
    return 1, len(features.feature_of(settings["autoencoder"], settings["feature"]).examples)


def _choose_feature(click: Click, settings: Settings) -> dict[str, Any]:
    return {"feature": str(click.customdata)}


def _choose_task(click: Click, settings: Settings) -> dict[str, Any]:
    return {"task": click.customdata}


def page(catalogue: Catalogue) -> Page:
    sources = {**plain(*shipped("autoencoder")), **catalogue.autoencoders}
    sidebar = [
        Choice(
            "autoencoder",
            "Autoencoder",
            shared.DEFAULT_MODEL,
            plain(*sources),
            convert=sources.get,
            resets=("feature", "task"),
        ),
        Choice(
            "feature",
            "Feature",
            _MAX_TELLING,
            _features,
            convert=lambda value: int(value) if value.isdecimal() else None,
            resets=("task",),
        ),
        "Steering",
        Slider("factor", "Factor (0 ablates, 2 boosts)", 0.0, 0, 4, 0.1),
        Slider("task", "Top task", 1, 1, N_TOP_TASKS, 1, limits=_top_tasks),
    ]
    views = [
        View(
            "map",
            "Every feature",
            "Click one. Its colour is the true quantity that predicts its activity best, and its "
            "height says how well, on other tasks.",
            features.feature_map,
            on_click=_choose_feature,
        ),
        View(
            "steering",
            "Steer it",
            "One of its top tasks, predicted with the feature multiplied wherever it is active.",
            features.steering,
        ),
        View(
            "examples",
            "Where it is most active",
            "Its top tasks; larger, redder dots are more active. Click a task to steer it.",
            features.top_examples,
            on_click=_choose_task,
        ),
        View(
            "tuning",
            "Its tuning",
            "Its mean activity against the four true quantities that predict it best.",
            features.tuning,
        ),
        View(
            "effects",
            "Does the model use it?",
            "The feature removed and doubled. The control moves the same rows as far as removing "
            "it does, in a random direction.",
            features.effects,
            is_table=True,
        ),
        View(
            "matches",
            "Beside PCA, neurons and the twin",
            "For each true quantity, the best single unit of each kind. An autoencoder on the "
            "untrained twin shows what needs no training.",
            features.best_matches,
        ),
        View(
            "fidelity",
            "How much it keeps",
            "Each row is rebuilt from as many units of each kind, and the model goes on from "
            "there. Low and high bound the rise of its loss at 95%.",
            features.fidelity,
            is_wide=True,
            is_table=True,
        ),
    ]
    intro = (
        "A sparse autoencoder writes each activation as a sum of a few learned directions, its "
        "features. Pick one to see what it stands for, and turn it up or down to see what it does."
    )
    return Page("Features", "/features", Group.LOOK, intro, sidebar, views)
