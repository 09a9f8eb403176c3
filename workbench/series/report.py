"""The report of a discovery, for a file or a page."""

from contextlib import suppress
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from workbench.core.errors import MissingPart, Wording, worded
from workbench.core.files import write_text
from workbench.reading.columns import Dataset
from workbench.series import explanation
from workbench.series.findings import describe_input, periods_table, table_legend
from workbench.series.methods import DEFAULT_LEVEL
from workbench.series.result import Discovery

TITLES = {
    "forecast": "Fit and forecast",
    "back-test": "Back-test",
    "points": "Points that the forecast leans on",
    "frequencies": "Frequencies that the forecast leans on",
    "muted": "The forecast with a season muted",
    "spectrum": "Spectrum",
    "kernel": "Kernel",
    "components": "Components",
    "residuals": "Residuals",
}
"""Of each part of a discovery's figures and of its explanation's, in the report's order."""
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #212529; max-width: 960px; margin: 2em auto; }
h2 { font-size: 1.1em; margin: 1.6em 0 0; } h2 + p { color: #495057; margin-top: .2em; }
table { border-collapse: collapse; } .warning { color: #8a4b00; }
th, td { text-align: right; padding: .25em .8em; border: 0; border-bottom: 1px solid #dee2e6; }
"""


@dataclass(frozen=True)
class Section:
    part: str
    figure: go.Figure

    @property
    def title(self) -> str:
        return TITLES[self.part]

    @property
    def caption(self) -> str:
        return str(self.figure.layout.meta)


def sections(
    found: Discovery, steps: int | None = None, method: str = "auto", level: float = DEFAULT_LEVEL
) -> list[Section]:
    if found.fit is None or not found.kernel.total_variance:
        return []
    steps = steps or found.default_steps
    choice = found.forecast_method(steps, method)
    why = found.explain(steps, method=choice)
    listed = []
    for part in TITLES:
        if part in why.telling_parts:
            listed.append(Section(part, why.plot(part)))
        elif part not in explanation.PARTS:
            with suppress(MissingPart):  # a short series has no back-test
                figure = found.plot(part, steps=steps, method=choice, level=level)
                listed.append(Section(part, figure))
    return listed


def _article(found: Discovery, data: Dataset, wording: Wording, **forecast: Any) -> str:
    sentences = [describe_input(data, found), *found.summary(data.x_names)]
    parts = [f"<p>{'<br>'.join(map(escape, sentences))}</p>"]
    if found.periods:
        parts.append(periods_table(found, data).to_html(index=False, border=0))
        parts.append(f"<p>{escape(table_legend(found))}</p>")
    parts += [f'<p class="warning">{escape(worded(own, wording))}</p>' for own in found.warnings]
    for section in sections(found, **forecast):
        parts.append(f"<h2>{section.title}</h2><p>{escape(section.caption)}</p>")
        config = {"displaylogo": False}
        parts.append(section.figure.to_html(include_plotlyjs=False, full_html=False, config=config))
    return "\n".join(parts)


def write_report(
    results: list[tuple[Discovery, Dataset]],
    title: str,
    path: Path,
    wording: Wording = str,
    **forecast: Any,
) -> None:
    """One HTML file that needs nothing else. `forecast` is as `sections` takes it."""
    articles = "<hr>".join(_article(found, data, wording, **forecast) for found, data in results)
    head = f'<meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style>'
    body = f"<h1>{escape(title)}</h1>{articles}"
    script = f"<script>{get_plotlyjs()}</script>"
    write_text(
        path,
        f'<!doctype html><html lang="en"><head>{head}{script}</head><body>{body}</body></html>',
    )
