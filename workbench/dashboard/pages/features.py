"""Features: what a sparse autoencoder finds in a model."""

from typing import Any

from workbench.core.calls import Call
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice, Options, Settings, Slider, plain
from workbench.dashboard.page import Click, Group, Page, Shown, View
from workbench.dashboard.pages import shared
from workbench.dashboard.python import drawn, lines, notes_of, plotted, result_of
from workbench.models.checkpoints import shipped
from workbench.probing.features.autoencoder import Autoencoder, load_autoencoder
from workbench.probing.features.measuring import N_TOP_TASKS
from workbench.probing.features.report import NO_MATCH, Feature, FeatureReport

_MOST_TELLING = "auto"
_EFFECT_TITLES = {"mean": "Δ mean (RMS)", "log_std": "Δ log deviation", "loss": "Δ loss"}


def _loading(autoencoder: str) -> Call:
    return Call(load_autoencoder, autoencoder)


def _report(autoencoder: str) -> Call:
    return Call(Autoencoder.report, _loading(autoencoder))


def _index(autoencoder: str, feature: int | None) -> int:
    """None is the most telling feature: it both follows a true quantity and moves the output."""
    if feature is not None:
        return feature
    table = result_of(_report(autoencoder)).features
    moved = table["ablated_mean"] + table["ablated_log_std"].abs().fillna(0)
    return int(table["feature"][(table["match"] * moved).idxmax()])


def _feature(autoencoder: str, feature: int | None) -> Call:
    return Call(FeatureReport.feature, _report(autoencoder), _index(autoencoder, feature))


def _feature_map(autoencoder: str, feature: int | None) -> Shown:
    chosen = result_of(_feature(autoencoder, feature))
    plot = Call(FeatureReport.plot_features, _report(autoencoder), marked=chosen.index)
    return drawn(plot, notes=[chosen.meaning])


def _steering(autoencoder: str, feature: int | None, task: int, factor: float) -> Shown:
    """`task` counts the feature's top tasks from 1."""
    found = _loading(autoencoder)
    example = Call(Autoencoder.example, found, _index(autoencoder, feature), rank=task - 1)
    return plotted(Call(Autoencoder.steered, found, example, factor=factor))


def _top_examples(autoencoder: str, feature: int | None) -> Shown:
    index = _index(autoencoder, feature)
    return plotted(Call(Autoencoder.top_examples, _loading(autoencoder), index))


def _tuning(autoencoder: str, feature: int | None) -> Shown:
    return plotted(_feature(autoencoder, feature))


def _effects(autoencoder: str, feature: int | None) -> Shown:
    chosen = _feature(autoencoder, feature)
    call = Call(Feature.effects, chosen)
    python = lines(call.assigned("table"), "print(table)")
    return Shown(result_of(call).rename(columns=_EFFECT_TITLES), python, [result_of(chosen).use])


def _best_matches(autoencoder: str) -> Shown:
    return plotted(_report(autoencoder))


def _fidelity(autoencoder: str) -> Shown:
    found, report = result_of(_loading(autoencoder)), result_of(_report(autoencoder))
    titles = {"variance_explained": "variance explained", "loss_rise": f"{report.loss_name} rise"}
    python = lines(_report(autoencoder).assigned("report"), "print(report.comparison)")
    notes = [f"It reads {found.hook} of {found.recipe.model}.", report.sentence, *notes_of(report)]
    return Shown(report.comparison.rename(columns=titles), python, notes)


def _features(settings: Settings) -> Options:
    """Those that follow a quantity best come first."""
    table = result_of(_report(settings["autoencoder"])).features
    options = {_MOST_TELLING: "The most telling"}
    for row in table.sort_values("match", ascending=False).itertuples():
        match = "no match" if row.quantity == NO_MATCH else f"{row.quantity}, R² {row.match:.2f}"
        options[str(row.feature)] = f"{row.feature}: {match}"
    return options


def _top_tasks(settings: Settings) -> tuple[int, int]:
    return 1, len(result_of(_feature(settings["autoencoder"], settings["feature"])).examples)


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
            _MOST_TELLING,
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
            _feature_map,
            on_click=_choose_feature,
        ),
        View(
            "steering",
            "Steer it",
            "One of its top tasks, predicted with the feature multiplied wherever it is active.",
            _steering,
        ),
        View(
            "examples",
            "Where it is most active",
            "Its top tasks; larger, redder dots are more active. Click a task to steer it.",
            _top_examples,
            on_click=_choose_task,
        ),
        View(
            "tuning",
            "Its tuning",
            "Its mean activity against the four true quantities that predict it best.",
            _tuning,
        ),
        View(
            "effects",
            "Does the model use it?",
            "The feature removed and doubled. The control moves the same rows as far as removing "
            "it does, in a random direction.",
            _effects,
            is_table=True,
        ),
        View(
            "matches",
            "Beside PCA, neurons and the twin",
            "For each true quantity, the best single unit of each kind. An autoencoder on the "
            "untrained twin shows what needs no training.",
            _best_matches,
        ),
        View(
            "fidelity",
            "How much it keeps",
            "Each row is rebuilt from as many units of each kind, and the model goes on from "
            "there. Low and high bound the rise of its loss at 95%.",
            _fidelity,
            is_wide=True,
            is_table=True,
        ),
    ]
    intro = (
        "A sparse autoencoder writes each activation as a sum of a few learned directions, its "
        "features. Pick one to see what it stands for, and turn it up or down to see what it does."
    )
    return Page("Features", "/features", Group.LOOK, intro, sidebar, views)
