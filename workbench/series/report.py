"""The report of a discovery, for a file or a page."""

from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from workbench.core.files import write_text
from workbench.series import plots as figures
from workbench.series.backtest import BackTest, back_test
from workbench.series.diagnostics import Diagnostics, diagnose
from workbench.series.findings import describe_input, periods_table, table_legend
from workbench.series.methods import DEFAULT_LEVEL
from workbench.series.reading.columns import Dataset
from workbench.series.result import Discovery

_MIN_STEPS, _MAX_STEPS = 6, 100_000
_EXPLANATIONS = {
    "points": (
        "Points that the forecast leans on",
        "How far the PFN's forecast would move if one past value were larger by one.",
    ),
    "frequencies": (
        "Frequencies that the forecast leans on",
        "The root mean square change in the forecast when one frequency is muted in the PFN.",
    ),
    "muted": (
        "The forecast with a season muted",
        "The PFN's forecast when a period and its harmonics are muted in every layer.",
    ),
}
EXPLANATION_TITLES = tuple(title for title, _ in _EXPLANATIONS.values())
"""Of the sections that only a forecast by the PFN has."""
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #212529; max-width: 960px; margin: 2em auto; }
h2 { font-size: 1.1em; margin: 1.6em 0 0; } h2 + p { color: #495057; margin-top: .2em; }
table { border-collapse: collapse; } .warning { color: #8a4b00; }
th, td { text-align: right; padding: .25em .8em; border: 0; border-bottom: 1px solid #dee2e6; }
"""


@dataclass(frozen=True)
class Section:
    title: str
    caption: str
    figure: go.Figure


def usual_steps(found: Discovery) -> int:
    """How far a report forecasts unless it is told: a tenth of the series."""
    history = found.single_history()
    n_steps = (history.x[-1] - history.x[0]) / history.calendar.step
    return int(min(max(n_steps / 10, _MIN_STEPS), _MAX_STEPS))


def overview_figure(found: Discovery) -> go.Figure:
    """The fit and the forecast; for an additive kernel, each input's spectrum."""
    if found.fit is None:
        return found.kernel.plot()
    steps = usual_steps(found)
    seen = diagnose(found, steps, found.forecast_method(steps).method, DEFAULT_LEVEL)
    return figures.fit_figure(seen, "x", "y")


def _explanations(found: Discovery, steps: int, x: str, y: str) -> list[Section]:
    why = found.explain(steps)
    parts = ["points", "frequencies"]
    if found.seasons():
        parts.append("muted")
    return [
        Section(*_EXPLANATIONS[part], figures.explanation_figure(why, part, x, y)) for part in parts
    ]


def _back_test_caption(test: BackTest, found: Discovery, level: float) -> str:
    naive = "repeating the last value"
    if test.naive_period:
        naive = f"seasonal naive, which repeats the last {found.describe(test.naive_period)}"
    verdict = "" if test.error <= test.naive_error else " Here it does worse than that simple rule."
    return (
        f"From {test.n_origins} earlier origin(s), the same method forecast the next "
        f"{test.n_points} point(s) with a mean absolute error of {test.error:.3g}, against "
        f"{test.naive_error:.3g} for {naive}.{verdict} "
        f"Its {100 * level:g}% band held {test.coverage:.0%} of them."
    )


def sections(
    found: Discovery,
    data: Dataset,
    steps: int | None = None,
    method: str = "auto",
    level: float = DEFAULT_LEVEL,
) -> list[Section]:
    if found.fit is None or not found.kernel.total_variance:
        return []
    steps = steps or usual_steps(found)
    choice = found.forecast_method(steps, method)
    seen = diagnose(found, steps, choice.method, level)
    x, y = data.x_names[0], data.y_names[0]
    caption = f"{choice.reason} A band should hold {100 * level:g}% of new observations."
    listed = [Section("Fit and forecast", caption, figures.fit_figure(seen, x, y))]
    if test := back_test(found, steps, choice.method, level):
        caption = _back_test_caption(test, found, level)
        listed.append(Section("Back-test", caption, figures.back_test_figure(test, x, y)))
    if choice.method == "pfn":
        listed += _explanations(found, steps, x, y)
    return [*listed, *_kernel_sections(found, seen, x, y)]


def _kernel_sections(found: Discovery, seen: Diagnostics, x: str, y: str) -> list[Section]:
    return [
        Section(
            "Spectrum",
            "The kernel's spectrum over the periodogram of the data; triangles mark true periods.",
            figures.spectrum_figure(seen, found),
        ),
        Section(
            "Kernel",
            "How alike two values are, against the distance between them.",
            figures.kernel_figure(seen, found),
        ),
        Section(
            "Components",
            "The fit, split into its cycles (with their harmonics) and the rest.",
            figures.components_figure(seen, x, f"log {y}" if found.log else y),
        ),
        Section(
            "Residuals",
            "If the kernel is right, these show no pattern and mostly lie within ±2.",
            figures.residual_figure(seen, x),
        ),
    ]


def _article(found: Discovery, data: Dataset, **forecast: Any) -> str:
    sentences = [describe_input(data, found), *found.summary(data.x_names)]
    parts = [f"<p>{'<br>'.join(map(escape, sentences))}</p>"]
    if found.periods:
        parts.append(periods_table(found, data).to_html(index=False, border=0))
        parts.append(f"<p>{escape(table_legend(found))}</p>")
    parts += [f'<p class="warning">{escape(warning)}</p>' for warning in found.warnings]
    for section in sections(found, data, **forecast):
        parts.append(f"<h2>{section.title}</h2><p>{escape(section.caption)}</p>")
        config = {"displaylogo": False}
        parts.append(section.figure.to_html(include_plotlyjs=False, full_html=False, config=config))
    return "\n".join(parts)


def write_report(
    results: list[tuple[Discovery, Dataset]], title: str, path: Path, **forecast: Any
) -> None:
    """One HTML file that needs nothing else. `forecast` is as `sections` takes it."""
    articles = "<hr>".join(_article(found, data, **forecast) for found, data in results)
    head = f'<meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style>'
    body = f"<h1>{escape(title)}</h1>{articles}"
    script = f"<script>{get_plotlyjs()}</script>"
    write_text(
        path,
        f'<!doctype html><html lang="en"><head>{head}{script}</head><body>{body}</body></html>',
    )
