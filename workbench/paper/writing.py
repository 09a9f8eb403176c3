"""Build each item, write it with its data and provenance, and list all in a gallery."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from workbench.core.errors import InputError
from workbench.core.files import (
    check_writable,
    is_ours,
    package_versions,
    read_bytes,
    read_text,
    read_versioned,
    refuse_foreign,
    write_text,
    write_versioned,
)
from workbench.core.plotting.data import figure_data
from workbench.core.plotting.export import STATIC_FORMATS, Exporter
from workbench.core.plotting.layout import for_print
from workbench.core.progress import Progress, silent
from workbench.core.tables import write_csv
from workbench.paper.catalogue import catalogue
from workbench.paper.items import Item
from workbench.paper.run import Options, Run
from workbench.paper.tables import Table

_GALLERY_FILE = "index.html"
_HEAD = '<!doctype html><html lang="en"><title>PFN Workbench figures</title>'
_FILE_KINDS = ("pdf", "svg", "png", "html", "md", "tex", "csv", "json")
_STYLE = """<meta charset="utf-8"><style>
body { font: 15px/1.45 system-ui, sans-serif; color: #212529; max-width: 60rem; margin: 2rem auto; }
section { border-top: 1px solid #dee2e6; margin-top: 1.5rem; overflow-x: auto; }
h2 { font-size: 1.1rem; } a { color: #0072b2; } iframe { border: 0; width: 100%; }
table { border-collapse: collapse; font-size: 13px; }
th, td { text-align: left; padding: 3px 10px 3px 0; border-bottom: 1px solid #e9ecef; }
.note { color: #495057; font-size: 13px; } .failed { color: #a61e00; }
</style>"""
_SCRIPT = "plotly.min.js"


@dataclass(frozen=True)
class Written:
    names: list[str]
    failures: dict[str, str]
    warnings: list[str]


def _sources(run: Run, kind: str) -> dict[str, Any]:
    return {name: value for (group, name), value in run.sources.items() if group == kind}


def _marks(run: Run) -> list[str]:
    """What a reader must know about how an item was made, short enough to print on it."""
    shipped = _sources(run, "shipped_results")
    is_computed = not shipped or ("computed", "") in run.sources
    marks = []
    if is_computed and run.options.size != "full":
        marks.append("Quick run: few samples.")
    if shipped:
        marks.append("Partly from shipped results." if is_computed else "From shipped results.")
    return marks


def _provenance(entry: Item, run: Run, command: str) -> dict[str, Any]:
    models, shipped = _sources(run, "models"), _sources(run, "shipped_results")
    notes = _marks(run) + [f"Made by: {record['command']}." for record in shipped.values()]
    if models:
        notes.append(f"Models: {', '.join(models)}.")
    if run.options.model and run.options.model not in models:
        notes.append("It does not depend on the model that was chosen.")
    return {
        "name": entry.name,
        "title": entry.title,
        "caption": entry.caption,
        "notes": notes,
        "command": command,
        "seed": run.options.seed,
        "size": run.options.size,
        "model_hashes": models,
        "shipped_results": shipped,
        "versions": package_versions() | {"plotly": version("plotly")},
    }


def _write_table(table: Table, path: Path, marks: str) -> None:
    write_csv(table.data, path.with_suffix(".csv"))
    markdown, latex = table.markdown(), table.latex()
    if marks:
        markdown += f"\n{marks}\n"
        latex = f"% {marks}\n{latex}"
    write_text(path.with_suffix(".md"), markdown)
    write_text(path.with_suffix(".tex"), latex)
    write_text(path.with_suffix(".html"), _STYLE + table.html())


def _write_figure(figure: go.Figure, path: Path) -> None:
    write_csv(figure_data(figure), path.with_suffix(".csv"))
    config = {"displaylogo": False}
    page = figure.to_html(include_plotlyjs=_SCRIPT, div_id=path.name, config=config)
    write_text(path.with_suffix(".html"), page)
    for kind in STATIC_FORMATS:  # they would no longer match the data
        image = path.with_suffix(f".{kind}")
        if image.is_file():
            image.resolve().unlink()  # a link stays, for the export to write through


def _make(entry: Item, run: Run, command: str, exporter: Exporter | None) -> None:
    run.sources = {}
    made, path, size = entry.build(run), run.out / entry.name, None
    marks = " ".join(_marks(run))
    if not isinstance(made, Table):
        made = for_print(made, run.options.width_px, marks)
        size = made.layout.width, made.layout.height
    # The record goes first, so that the files of a run that is stopped are still known as ours.
    record = _provenance(entry, run, command) | {"size_px": size}
    write_versioned(path.with_suffix(".json"), "figure", record)
    if isinstance(made, Table):
        _write_table(made, path, marks)
        return
    _write_figure(made, path)
    if exporter:
        exporter.add(entry.name, made)


def _section(entry: Item, out: Path, failure: str | None) -> str:
    """Items of earlier runs keep their place, so that making one again leaves the rest listed."""
    name, parts = entry.name, []
    if failure:
        parts.append(f'<p class="failed">Failed in the last run: {escape(failure)}</p>')
    try:
        record = read_versioned(out / f"{name}.json", "figure", "caption", "notes")
        width, height = map(int, record.get("size_px") or (0, 0))
        if not width:
            parts.append(read_text(out / f"{name}.html").partition("</style>")[2])
        elif (out / f"{name}.png").exists():
            parts.append(f'<img src="{name}.png" width="{width}" alt="{escape(entry.title)}">')
        else:
            frame = f'height="{height + 30}" loading="lazy" title="{escape(entry.title)}"'
            parts.append(f'<iframe src="{name}.html" {frame}></iframe>')
        kinds = [kind for kind in _FILE_KINDS if (out / f"{name}.{kind}").exists()]
        links = " · ".join(f'<a href="{name}.{kind}">{kind.upper()}</a>' for kind in kinds)
        parts.append(f"<p>{escape(record['caption'])}</p>")
        parts.append(f'<p class="note">{escape(" ".join(record["notes"]))}<br>{links}</p>')
    except InputError:
        if not failure:
            return ""
    return f'<section id="{name}"><h2>{name}: {escape(entry.title)}</h2>{"".join(parts)}</section>'


def _write_gallery(items: list[Item], out: Path, failures: dict[str, str]) -> None:
    sections = [_section(entry, out, failures.get(entry.name)) for entry in items]
    heading = "<h1>PFN Workbench figures</h1>"
    write_text(out / _GALLERY_FILE, "\n".join([_HEAD + _STYLE, heading, *sections]))


def _is_gallery(path: Path) -> bool:
    return path.is_file() and read_text(path).startswith(_HEAD)


def _check_folder(items: list[Item], out: Path, force: bool) -> None:
    """An item's record vouches for the files of its name."""
    script, gallery = out / _SCRIPT, out / _GALLERY_FILE
    files = {e.name: [out / f"{e.name}.{kind}" for kind in _FILE_KINDS] for e in items}
    for path in chain([script, gallery], *files.values()):
        check_writable(path)
    if force:
        return
    unknown = [name for name in files if not is_ours(out / f"{name}.json", "figure")]
    foreign = [path for name in unknown for path in files[name]]
    if not _is_gallery(gallery):
        is_same_script = script.is_file() and read_bytes(script) == get_plotlyjs().encode()
        foreign += [gallery] if is_same_script else [gallery, script]
    refuse_foreign(foreign)


def make_figures(
    names: list[str] | None,
    out: Path,
    options: Options,
    command: str,
    static: bool = True,
    progress: Progress = silent,
    force: bool = False,
    own: Sequence[Item] = (),
) -> Written:
    """Write the items called `names`, or all, or one's `own`. A failure stops no other."""
    items, run, failures = list(own) or catalogue(names), Run(options, out), {}
    _check_folder(items, out, force)
    if options.model and not run.model(options.model).takes(n_inputs=1):
        raise InputError(f"The figures need a model of one input, and {options.model} is not one.")
    if options.decoder:
        run.decoder(options.decoder)
    write_text(out / _SCRIPT, get_plotlyjs())
    exporter = Exporter(out)
    try:
        for done, entry in enumerate(items):

            def report(what: str, *_: int, done: int = done, name: str = entry.name) -> None:
                progress(f"{name}: {what}", done, len(items))

            run.progress = report
            report("starting")
            try:
                _make(entry, run, command, exporter if static else None)
            except InputError as error:
                failures[entry.name] = str(error)
            except Exception as error:
                failures[entry.name] = f"{type(error).__name__}: {error}"
    finally:
        exporter.close()
    failures |= exporter.failed
    _write_gallery([*own, *catalogue()], out, failures)
    written = [entry.name for entry in items if entry.name not in failures]
    return Written(written, failures, [exporter.warning] if exporter.warning else [])
