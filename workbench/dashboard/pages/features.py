"""Features: what a sparse autoencoder finds in a model."""

from dataclasses import dataclass, replace
from typing import Any

from workbench.core.calls import Call
from workbench.core.progress import Progress, silent
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice, Options, Settings, Slider, plain
from workbench.dashboard.page import Click, Group, Page, Shown, View
from workbench.dashboard.pages import own_tasks, shared
from workbench.dashboard.pages.own_tasks import File, Reading
from workbench.dashboard.python import drawn, lines, plotted, result_of
from workbench.models.checkpoints import shipped
from workbench.models.names import short_names
from workbench.probing.features.autoencoder import Autoencoder, load_autoencoder
from workbench.probing.features.measuring import N_TOP_TASKS
from workbench.probing.features.recipe import DEFAULT_TASKS, REPORT_TASKS
from workbench.probing.features.report import NO_MATCH, Feature, FeatureReport
from workbench.tasks import TaskSet

_DEFAULT_FEATURE = "auto"
_EFFECT_TITLES = {"mean": "Δ mean (RMS)", "log_std": "Δ log deviation", "loss": "Δ loss"}


@dataclass(frozen=True)
class _Chosen(Reading):
    """An autoencoder, and the tasks that it is measured on."""

    autoencoder: str
    source: str | File | None
    """None for the tasks of its own report."""

    @property
    def loaded(self) -> Call:
        found = Call(load_autoencoder, self.autoencoder)
        if self.source is None:
            return found
        if isinstance(self.source, File):
            return Call(Autoencoder.on, found, self.tasks(self.source, None))
        sizes = DEFAULT_TASKS.identity() | {"n_tasks": REPORT_TASKS, "options": {}}
        return Call(Autoencoder.on, found, Call(TaskSet, **sizes | {"prior": self.source}))

    @property
    def report(self) -> Call:
        return Call(Autoencoder.report, self.loaded)

    def index(self, feature: int | None, progress: Progress) -> int:
        """None is the most telling feature: it both follows a quantity and moves the output."""
        table = result_of(self.report, progress).features
        if feature is not None:
            return feature
        moved = table["ablated_mean"] + table["ablated_log_std"].abs().fillna(0)
        return int(table["feature"][(table["match"] * moved).idxmax()])

    def feature(self, feature: int | None, progress: Progress) -> Call:
        return Call(FeatureReport.feature, self.report, self.index(feature, progress))

    def named(self, shown: Shown, index: int | None = None) -> Shown:
        """With the autoencoder, and the feature if it is of one, for the names of its files."""
        (name,) = short_names([self.autoencoder]).values()
        return replace(shown, subject=name if index is None else f"{name} feature {index}")


def _feature_map(chosen: _Chosen, feature: int | None, progress: Progress) -> Shown:
    found = result_of(chosen.feature(feature, progress))
    plot = Call(FeatureReport.plot_features, chosen.report, marked=found.index)
    return chosen.named(drawn(plot, notes=[found.meaning]), found.index)


def _steering(
    chosen: _Chosen, feature: int | None, task: int, factor: float, progress: Progress
) -> Shown:
    """`task` counts the feature's top tasks from 1."""
    found, index = chosen.loaded, chosen.index(feature, progress)
    example = Call(Autoencoder.example, found, index, rank=task - 1)
    return chosen.named(plotted(Call(Autoencoder.steered, found, example, factor=factor)), index)


def _top_examples(chosen: _Chosen, feature: int | None, progress: Progress) -> Shown:
    index = chosen.index(feature, progress)
    return chosen.named(plotted(Call(Autoencoder.top_examples, chosen.loaded, index)), index)


def _tuning(chosen: _Chosen, feature: int | None, progress: Progress) -> Shown:
    found = chosen.feature(feature, progress)
    return chosen.named(plotted(found), result_of(found).index)


def _effects(chosen: _Chosen, feature: int | None, progress: Progress) -> Shown:
    chosen_feature = chosen.feature(feature, progress)
    call, found = Call(Feature.effects, chosen_feature), result_of(chosen_feature)
    python = lines(call.assigned("table"), "print(table)")
    table = result_of(call).rename(columns=_EFFECT_TITLES)
    return chosen.named(Shown(table, python, [found.use]), found.index)


def _best_matches(chosen: _Chosen, progress: Progress) -> Shown:
    return chosen.named(plotted(chosen.report, progress))


def _fidelity(chosen: _Chosen, progress: Progress) -> Shown:
    report, found = result_of(chosen.report, progress), result_of(chosen.loaded)
    titles = {"variance_explained": "variance explained", "loss_rise": f"{report.loss_name} rise"}
    python = lines(chosen.report.assigned("report"), "print(report.comparison)")
    notes = [f"It reads {found.hook} of {found.recipe.model}.", report.sentence]
    return chosen.named(Shown(report.comparison.rename(columns=titles), python, notes))


def _own_report(settings: Settings) -> _Chosen:
    return _Chosen(**vars(settings.as_a(Reading)), autoencoder=settings["autoencoder"], source=None)


def _features(settings: Settings) -> Options:
    """Those that follow a quantity best come first. None waits for a report on other tasks."""
    chosen, options = _own_report(settings), {_DEFAULT_FEATURE: "The most telling"}
    if settings["source"]:
        return {**options, **plain(*range(result_of(chosen.loaded).recipe.n_features))}
    for row in result_of(chosen.report).features.sort_values("match", ascending=False).itertuples():
        match = "no match" if row.quantity == NO_MATCH else f"{row.quantity}, R² {row.match:.2f}"
        options[str(row.feature)] = f"{row.feature}: {match}"
    return options


def _top_tasks(settings: Settings) -> tuple[int, int]:
    if settings["source"]:
        return 1, N_TOP_TASKS
    return 1, len(result_of(_own_report(settings).feature(settings["feature"], silent)).examples)


def _choose_feature(click: Click, settings: Settings) -> dict[str, Any]:
    return {"feature": str(click.customdata)}


def _choose_task(click: Click, settings: Settings) -> dict[str, Any]:
    return {"task": click.customdata}


def page(catalogue: Catalogue) -> Page:
    sources = {**plain(*shipped("autoencoder")), **catalogue.autoencoders}
    label = "Tasks (its own if none)"
    source, upload, *reading = own_tasks.controls(
        catalogue, "source", label, None, "feature", "task"
    )
    sidebar = [
        Choice(
            "autoencoder",
            "Autoencoder",
            shared.DEFAULT_MODEL,
            plain(*sources),
            convert=sources.get,
            resets=("feature", "task"),
        ),
        source,
        upload,
        Choice(
            "feature",
            "Feature",
            _DEFAULT_FEATURE,
            _features,
            convert=lambda value: int(value) if value.isdecimal() else None,
            resets=("task",),
        ),
        "Steering",
        Slider("factor", "Factor (0 ablates, 2 boosts)", 0.0, 0, 4, 0.1),
        Slider("task", "Top task to steer", 1, 1, N_TOP_TASKS, 1, limits=_top_tasks),
        *reading,
    ]
    views = [
        View(
            "map",
            "Every feature",
            "Click one. Its colour is the true quantity that predicts its activity best on half "
            "of the tasks, and its height says how well on the other half.",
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
