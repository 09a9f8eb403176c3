"""A report as one HTML page, which holds its own copy of Plotly."""

import json
from collections.abc import Mapping, Sequence
from html import escape
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import pandas as pd
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from workbench.core.calls import with_imports
from workbench.core.files import read_bytes
from workbench.core.plotting.data import Figure, with_table

_START = (
    '<!doctype html><html lang="en"><head><meta charset="utf-8">'
    '<meta name="generator" content="PFN Workbench">'
)
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #212529; max-width: 72rem; margin: 0 auto;
       padding: 1rem; overflow-wrap: anywhere }
h2 { border-top: 1px solid #dee2e6; padding-top: 1rem; margin-top: 2rem }
h3, h4 { margin: 1rem 0 0.25rem }
.side-by-side { display: grid; gap: 1.5rem;
                grid-template-columns: repeat(auto-fit, minmax(min(100%, 26rem), 1fr)) }
.side-by-side > div { min-width: 0 }
.aside, summary { color: #495057; font-size: 0.9rem; margin: 0.25rem 0 }
pre { background: #f8f9fa; padding: 0.75rem; overflow-x: auto; font-size: 0.85rem }
a { color: #0072B2 }
"""


def is_report(path: Path) -> bool:
    return path.is_file() and read_bytes(path).startswith(_START.encode())


def stored_figure(text: str, table: pd.DataFrame) -> go.Figure:
    return with_table(Figure(json.loads(text)), table)


def _on_one_scale(figures: Sequence[go.Figure]) -> None:
    ranges = [own.layout.yaxis.range for own in figures]
    if all(ranges):
        for own in figures:
            own.update_yaxes(range=[min(low for low, _ in ranges), max(high for _, high in ranges)])


def _card(section: Any, figure: go.Figure, is_named: bool) -> str:
    config = {"responsive": True, "displaylogo": False}
    parts = [
        f"<h4>{escape(section.model)}</h4>" if is_named else "",
        f"<p>{escape(section.sentence)}</p>",
        figure.to_html(full_html=False, include_plotlyjs=False, config=config),
        f'<p class="aside">Control: {escape(section.control)}</p>',
        *(f'<p class="aside">{escape(note)}</p>' for note in section.notes),
        "<details><summary>Python</summary>",
        f"<pre>{escape(with_imports(section.python))}</pre></details>",
    ]
    return f"<div>{''.join(parts)}</div>"


def page(
    models: Sequence[str], tasks: str, sections: Sequence[Any], skipped: Mapping[str, str]
) -> str:
    title, body, links = escape(" beside ".join(models)), [], []
    for number, (question, answers) in enumerate(groupby(sections, attrgetter("question"))):
        links.append(f'<li><a href="#q{number}">{escape(question)}</a></li>')
        body.append(f'<h2 id="q{number}">{escape(question)}</h2>')
        for name, group in groupby(answers, attrgetter("title")):
            figures = {own: own.plot() for own in group}
            _on_one_scale([*figures.values()])
            cards = "".join(_card(own, drawn, len(models) > 1) for own, drawn in figures.items())
            body.append(f'<h3>{escape(name)}</h3><div class="side-by-side">{cards}</div>')
    if skipped:
        reasons = "".join(f"<li>{escape(f'{name}: {why}')}</li>" for name, why in skipped.items())
        body.append(f"<h2>Left out</h2><ul>{reasons}</ul>")
    return (
        f"{_START}"
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title}</title><style>{_STYLE}</style><script>{get_plotlyjs()}</script></head>"
        f"<body><h1>{title}</h1><p>On {escape(tasks)}. Error bars are 95% intervals over tasks. "
        "MSE is in units of each context's variance, and the twin is the same network before "
        f"training.</p><ul>{''.join(links)}</ul>{''.join(body)}</body></html>"
    )
