"""`index.html`: every figure and table in a folder, with its caption and its files."""

from html import escape
from pathlib import Path

from workbench.core.errors import InputError
from workbench.core.files import read_text, read_versioned, write_text
from workbench.paper.items import Item

GALLERY_FILE = "index.html"
_HEAD = '<!doctype html><html lang="en"><title>PFN Workbench figures</title>'
FILE_KINDS = ("pdf", "svg", "png", "html", "md", "tex", "csv", "json")
STYLE = """<meta charset="utf-8"><style>
body { font: 15px/1.45 system-ui, sans-serif; color: #212529; max-width: 60rem; margin: 2rem auto; }
section { border-top: 1px solid #dee2e6; margin-top: 1.5rem; overflow-x: auto; }
h2 { font-size: 1.1rem; } a { color: #0072b2; } iframe { border: 0; width: 100%; }
table { border-collapse: collapse; font-size: 13px; }
th, td { text-align: left; padding: 3px 10px 3px 0; border-bottom: 1px solid #e9ecef; }
.note { color: #495057; font-size: 13px; } .failed { color: #a61e00; }
</style>"""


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
        kinds = [kind for kind in FILE_KINDS if (out / f"{name}.{kind}").exists()]
        links = " · ".join(f'<a href="{name}.{kind}">{kind.upper()}</a>' for kind in kinds)
        parts.append(f"<p>{escape(record['caption'])}</p>")
        parts.append(f'<p class="note">{escape(" ".join(record["notes"]))}<br>{links}</p>')
    except InputError:
        if not failure:
            return ""
    return f'<section id="{name}"><h2>{name}: {escape(entry.title)}</h2>{"".join(parts)}</section>'


def write_gallery(items: list[Item], out: Path, failures: dict[str, str]) -> None:
    sections = [_section(entry, out, failures.get(entry.name)) for entry in items]
    heading = "<h1>PFN Workbench figures</h1>"
    write_text(out / GALLERY_FILE, "\n".join([_HEAD + STYLE, heading, *sections]))


def is_gallery(path: Path) -> bool:
    return path.is_file() and read_text(path).startswith(_HEAD)
