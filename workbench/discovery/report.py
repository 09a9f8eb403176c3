"""The report of a discovery, for a file or a page."""

from dataclasses import dataclass
from html import escape
from pathlib import Path

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from workbench.discovery import plots as figures
from workbench.discovery.diagnostics import diagnose
from workbench.discovery.findings import describe_input, periods_table, table_legend
from workbench.discovery.result import Discovery
from workbench.support.files import write_text
from workbench.tables.columns import Dataset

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


def sections(found: Discovery, data: Dataset) -> list[Section]:
    if found.fit is None or not found.kernel.total_variance:
        return []
    seen, x, y = diagnose(found), data.x_names[0], data.y_names[0]
    listed = [
        Section(
            "Fit and forecast",
            "The band holds 95% of new observations.",
            figures.fit_figure(seen, x, y),
        ),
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
    if test := seen.back_test:
        caption = (
            f"Fitted again on the first 90%, it forecasts the rest with RMSE {test.rmse:.3g} "
            f"(repeating the last value: {test.last_value_rmse:.3g}); the 95% band holds "
            f"{test.coverage:.0%}."
        )
        listed.append(Section("Back-test", caption, figures.back_test_figure(test, x, y)))
    return listed


def _article(found: Discovery, data: Dataset) -> str:
    sentences = [describe_input(data, found), *found.summary(data.x_names)]
    parts = [f"<p>{'<br>'.join(map(escape, sentences))}</p>"]
    if found.periods:
        parts.append(periods_table(found, data).to_html(index=False, border=0))
        parts.append(f"<p>{escape(table_legend(found))}</p>")
    parts += [f'<p class="warning">{escape(warning)}</p>' for warning in found.warnings]
    for section in sections(found, data):
        parts.append(f"<h2>{section.title}</h2><p>{escape(section.caption)}</p>")
        config = {"displaylogo": False}
        parts.append(section.figure.to_html(include_plotlyjs=False, full_html=False, config=config))
    return "\n".join(parts)


def write_report(results: list[tuple[Discovery, Dataset]], title: str, path: Path) -> None:
    """One HTML file that needs nothing else."""
    articles = "<hr>".join(_article(found, data) for found, data in results)
    head = f'<meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style>'
    body = f"<h1>{escape(title)}</h1>{articles}"
    script = f"<script>{get_plotlyjs()}</script>"
    write_text(
        path,
        f'<!doctype html><html lang="en"><head>{head}{script}</head><body>{body}</body></html>',
    )
