"""Discover: the periods, kernel and forecast of a file."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.controls import (
    Choice,
    Choices,
    Control,
    Count,
    Number,
    Options,
    Settings,
    Slider,
    Text,
    Toggle,
    UploadButton,
    plain,
)
from workbench.dashboard.page import Download, Group, Link, Page, View
from workbench.dashboard.pages import discover_views as series
from workbench.dashboard.pages.signals import address_in_explore
from workbench.reading.choosing import ROW_NUMBER
from workbench.reading.examples import EXAMPLES
from workbench.reading.files import sheets_of, table_of
from workbench.series import explanation
from workbench.series.report import TITLES

_OF_THE_FORECAST = ("forecast", "back-test")
_METHODS = {
    "auto": "The one that suits the series",
    "pfn": "The PFN",
    "gp": "The GP",
    "empirical": "Past values, for sparse counts",
}
_MAX_STEPS = 10_000
_LIST_MARKS = ("--where", "'")


@dataclass(frozen=True)
class _Conditions(Text):
    """One condition as it stands, or any number in the shell's single quotes."""

    def argument(self, value: Any) -> Any:
        if value and value.lstrip().startswith(_LIST_MARKS):
            with suppress(ValueError):
                return tuple(word for word in shlex.split(value) if word != "--where")
        return (value,) if value else ()

    def in_words(self, value: Any, settings: Settings) -> str:
        return value

    def raw_of(self, argument: Any, settings: Settings) -> Any:
        """Advised conditions join those that there are. Plain text only shows their form."""
        return None if isinstance(argument, str) else self.spelt([*settings[self.key], *argument])

    def spelt(self, value: Any) -> str:
        conditions = [value] if isinstance(value, str) else value
        if len(conditions) == 1 and not conditions[0].lstrip().startswith(_LIST_MARKS):
            return conditions[0]
        # shlex would leave a plain first condition without the quote that marks a list.
        return " ".join("'" + own.replace("'", "'\"'\"'") + "'" for own in conditions)


def _files(catalogue: Catalogue, settings: Settings) -> Options:
    return {**EXAMPLES, **catalogue.upload_names(settings, "file")}


def _columns(settings: Settings) -> Options:
    table = table_of(settings["file"], settings["decimal"], settings["sheet"])
    return plain(*table.names)


def _time_parts(settings: Settings) -> Options:
    return {**_columns(settings), ROW_NUMBER: ROW_NUMBER}


def _members(settings: Settings) -> Options:
    if not settings["group"]:
        return {}
    return plain(*series.members_of(settings.changed({"member": None}).as_a(series.SeriesSpec)))


def _unused(*reasons: tuple[str, bool, str]) -> Callable[[Settings], str | None]:
    """The first reason whose control is set, or with False is not."""

    def reason(settings: Settings) -> str | None:
        return next((why for key, is_set, why in reasons if bool(settings[key]) == is_set), None)

    return reason


def _reading_controls() -> list[object]:
    by_grid = ("grid", True, "A grid has its own columns.")
    by_time = ("time", True, "The parts of the time make x.")
    return [
        "Columns (guessed if none)",
        Choice(
            "sheet",
            "Sheet",
            None,
            lambda settings: plain(*sheets_of(settings["file"])),
            unused=lambda settings: None if sheets_of(settings["file"]) else "Only for xlsx files.",
            resets=("x", "y", "error", "time", "more_x", "more_y", "where", "group", "member"),
        ),
        Choice("x", "x", None, _columns, unused=_unused(by_grid, by_time)),
        Choice("y", "y", None, _columns, unused=_unused(by_grid)),
        Choice("error", "Measurement error", None, _columns, unused=_unused(by_grid)),
        Choices("time", "Parts of the time", (), _time_parts, unused=_unused(by_grid)),
        Choices(
            "more_x",
            "More x, for an additive kernel",
            (),
            _columns,
            unused=_unused(by_grid, by_time, ("x", False, "Choose x first.")),
        ),
        Choices(
            "more_y",
            "More y, as realisations",
            (),
            _columns,
            unused=_unused(by_grid, ("y", False, "Choose y first.")),
        ),
        "Rows",
        _Conditions("where", "Keep rows where", None, "band=g, or 'a=1' 'b=2'"),
        Choices("group", "Group by", (), _columns, resets=("member",)),
        Choice(
            "member",
            "Group to show (the first if none)",
            None,
            _members,
            unused=_unused(("group", False, "Choose “Group by” first.")),
        ),
        Choice("aggregate", "Rows that share an x", None, plain("mean", "sum")),
        "Periods",
        Toggle("log", "Model log y", False),
        Number("min_period", "Shortest period", None, "in x's unit; dates in days"),
        Number("max_period", "Longest period", None, "in x's unit; dates in days"),
        "If the file is ambiguous",
        Choice("date_order", "Date order", None, plain("dmy", "mdy", "ymd")),
        Choice("decimal", "Decimal mark", None, {".": "point", ",": "comma"}),
        Text("missing", "Missing-value mark", None, "-99.99"),
        Toggle("grid", "Year-by-month grid", False),
    ]


def _in_explore(catalogue: Catalogue, settings: Settings) -> str | None:
    """The series as it was analysed: with its rows combined, and as logarithms if so modelled."""
    found = series.discovery_of(settings.as_a(series.SeriesSpec))
    if found.fit is None:
        return None
    return address_in_explore(catalogue, found.x, found.y[0] if found.y.ndim > 1 else found.y)


def _section(part: str) -> View:
    """One of the report's figures."""
    function: Callable[..., Any] = series.of_the_kernel
    if part in explanation.PARTS:
        function = series.of_the_explanation
    elif part in _OF_THE_FORECAST:
        function = series.of_the_forecast
    return View(part, TITLES[part], "", function, is_wide=part == "forecast", fixed={"part": part})


def page(catalogue: Catalogue) -> Page:
    reading = _reading_controls()
    of_the_file = {item.key: item for item in reading if isinstance(item, Control)}
    sidebar = [
        Choice(
            "file",
            "Series",
            "sunspots",
            partial(_files, catalogue),
            is_open=True,
            convert=catalogue.file,
            resets=("steps", "method", "level", *of_the_file),
        ),
        UploadButton("file", "Upload a CSV, xlsx or Parquet file"),
        "Forecast",
        Count("steps", "Points to forecast", None, "a tenth of the series", _MAX_STEPS),
        Choice("method", "Method", "auto", _METHODS),
        Slider("level", "Share that the band holds", 0.95, 0.5, 0.99, 0.01, is_live=False),
        *reading,
    ]
    findings = View(
        "findings",
        "Periods",
        "Weight is the share of the variance, and evidence the gain in log likelihood.",
        series.findings,
        is_wide=True,
        is_table=True,
        downloads=(
            Download("Forecast (CSV)", "forecast.csv", series.forecast_csv),
            Download("Gaps (CSV)", "gaps.csv", series.gaps_csv),
            Download("Kernel (JSON)", "kernel.json", series.kernel_json),
            Download("Findings (JSON)", "findings.json", series.findings_json),
            Download("Report (HTML)", "report.html", series.report_html),
        ),
        link=Link("Open this series in Explore", partial(_in_explore, catalogue)),
    )
    views = [
        findings,
        *map(_section, TITLES),
        View(
            "preview",
            "The file",
            "Its first rows, as they were read.",
            series.preview,
            is_table=True,
        ),
    ]
    intro = (
        "Bring a series and get its periods, a kernel and a forecast. An upload stays in this "
        "server's memory, and only you can open it."
    )
    return Page("Discover", "/discover", Group.START, intro, sidebar, views)
