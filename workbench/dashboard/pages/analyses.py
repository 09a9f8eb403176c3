"""A page for each entry in the table of analyses, whose controls are the fields of its spec."""

import inspect
from dataclasses import replace
from typing import Any

from workbench.core.progress import Progress
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import Choice, Control, Text, Toggle, plain
from workbench.dashboard.layout import ANALYSES_PATH
from workbench.dashboard.page import Page, Shown, View
from workbench.dashboard.pages import shared
from workbench.dashboard.python import loading, plotted, result_of
from workbench.sweeps.analyses import ANALYSES
from workbench.sweeps.analysis import DATA_FIELDS, Analysis, given

_INTRO = "A blank control keeps its default. The card's Python shows each one's keyword."
_LABELS = {
    "against": "An effect of 1 is the change of",
    "alpha": "Ridge penalty",
    "controls": "Run the controls too",
    "faithfulness": "Faithfulness to reach",
    "k": "Active features in a row",
    "kind": "Replace a head's output by",
    "max_epochs": "Most epochs",
    "n_checked": "How many to patch exactly",
    "n_context": "Context points",
    "n_features": "Number of features",
    "n_inputs": "Number of inputs",
    "n_pairs": "Number of pairs",
    "n_tasks": "Number of tasks",
    "order": "Remove heads in the order",
    "other": "Second model",
    "reverse": "Swap base and donor",
    "steps": "Training steps",
    "target": "Block attention to",
    "targets": "Labels to read",
    "task": "Prior",
    "vary": "The two tasks differ in",
}
"""Any other field's name is its label."""


def _control(catalogue: Catalogue, analysis: type[Analysis], name: str) -> Control:
    default = analysis.model_fields[name].default
    label = _LABELS.get(name, name.replace("_", " ").capitalize())
    if name == "site":
        is_on_pairs = "vary" in analysis.model_fields
        sites = shared.PATCHED_SITES if is_on_pairs else shared.SITES | shared.PATCHED_SITES
        return shared.site_choice(catalogue, label, default, sites)
    if name == "metric":  # this page draws its pairs from priors, whose y is a number
        return Choice(name, label, default, shared.METRIC_NAMES)
    if name == "other":
        return Choice(name, label, None, plain(*catalogue.models), convert=catalogue.models.get)
    if choices := analysis.choices(name):
        return Choice(name, label, default, plain(*choices))
    if isinstance(default, bool):
        return Toggle(name, label, default)
    typed = ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
    return Text(name, label, None, "" if default is None else typed)


def _page(catalogue: Catalogue, name: str, analysis: type[Analysis]) -> Page:
    def card(model: str, progress: Progress, **settings: Any) -> Shown:
        call = analysis.parse(given(**settings), analysis.title).call(loading(model))
        return plotted(call, progress, [getattr(result_of(call, progress), "sentence", "")])

    # A browser never names a path: its own files go to the pages that take uploads.
    fields = {name: own for name, own in analysis.model_fields.items() if name not in DATA_FIELDS}
    own_first = sorted(fields, key=lambda field: field in Analysis.model_fields)
    controls = [
        replace(_control(catalogue, analysis, field), help=fields[field].description)
        for field in own_first
    ]
    sidebar = [*shared.model_choices(catalogue, analysis.default_model), "Settings", *controls]
    caption = inspect.getdoc(analysis) or ""
    view = View("result", analysis.title, caption, card, is_wide=True, keywords=tuple(fields))
    return Page(analysis.title, f"{ANALYSES_PATH}/{name}", None, _INTRO, sidebar, [view], "model")


def pages(catalogue: Catalogue) -> list[Page]:
    return [_page(catalogue, name, analysis) for name, analysis in ANALYSES.items()]
