"""Saving a figure at the size at which a paper prints it."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import plotly.graph_objects as go

from workbench.core.browser import find_chromium
from workbench.core.errors import InputError, unknown
from workbench.core.files import check_writable, write_bytes
from workbench.core.plotting.export import BROWSER_ADVICE, STATIC_FORMATS, Exporter
from workbench.core.plotting.layout import COLUMN_WIDTHS_PX, for_print
from workbench.figures import plot

_FORMATS = (*STATIC_FORMATS, "html")


def _image(figure: go.Figure, kind: str) -> bytes:
    if find_chromium() is None:
        raise InputError(f"The {kind.upper()} could not be made with no browser. {BROWSER_ADVICE}")
    with TemporaryDirectory() as folder:
        exporter = Exporter(Path(folder), formats=(kind,))
        exporter.add("figure", figure)
        exporter.close()
        if fault := exporter.warning or exporter.failed.get("figure"):
            raise InputError(f"The {kind.upper()} could not be made. {fault}")
        return (Path(folder) / f"figure.{kind}").read_bytes()


def save_figure(result: Any, path: str | Path, width: str = "single") -> Path:
    """Save a figure, or anything that `plot` draws, as PDF, SVG, PNG or HTML by the path's suffix.

    `width` is "single" (3.33 inches) or "double" (6.88), in a paper's columns. Type is 8 points.
    """
    path = Path(path)
    kind = path.suffix.lower().removeprefix(".")
    if kind not in _FORMATS:
        raise unknown("kind of file", kind, _FORMATS)
    if width not in COLUMN_WIDTHS_PX:
        raise unknown("width", width, COLUMN_WIDTHS_PX)
    check_writable(path)
    sized = for_print(plot(result), COLUMN_WIDTHS_PX[width], stamp="")
    write_bytes(path, sized.to_html().encode() if kind == "html" else _image(sized, kind))
    return path
