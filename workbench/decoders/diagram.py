"""The paper's decoder as boxes and wires."""

import pandas as pd
import plotly.graph_objects as go

from workbench.core.plotting.data import with_table
from workbench.core.plotting.theme import BLUE, DARK_GREY, Trace, axis, figure, line

_HALF_BOX = 0.3
"""In rows. Every box has one line of text."""
_SPREAD = 0.1
"""Keeps apart the arrows that meet at one box."""


def _arrow(start: tuple[float, float], end: tuple[float, float]) -> Trace:
    """From the foot of one box to the top of another, a row below."""
    across = [start[0] + share * (end[0] - start[0]) for share in (_SPREAD, 1 - _SPREAD)]
    down = [start[1] + _HALF_BOX, end[1] - _HALF_BOX]
    head = {"symbol": "arrow", "angleref": "previous", "size": [0, 9], "opacity": 1}
    return line(across, down, "flow", DARK_GREY, width=1.2, mode="lines+markers", marker=head)


def decoder_diagram(d_model: int, width: int, n_bins: int) -> go.Figure:
    """The filter-bank decoder, from the top down, with the sizes of the one that ships."""
    boxes = {
        "data": (0, 0, "one function, or M of them"),
        "pfn": (0, 1, "frozen PFN"),
        "h": (-0.55, 2, f"H: N × {d_model}"),
        "v": (0.55, 2, f"V: N × {d_model}"),
        "pool h": (-0.55, 3, f"attention pooling: {width}"),
        "pool v": (0.55, 3, f"attention pooling: {width}"),
        "mlp": (0, 4, f"MLP: {width}"),
        "bins": (-0.75, 5, f"{n_bins} bins: peak?"),
        "shape": (0, 5, "offset, bandwidth"),
        "weight": (0.75, 5, "weight, if M > 1"),
        "spectrum": (0, 6, "spectral mixture S(ω)"),
        "kernel": (0, 7, "kernel, scaled by α = ‖y‖² / tr K"),
    }
    arrows = [("data", "pfn"), ("spectrum", "kernel")]
    for site in "hv":
        arrows += [("pfn", site), (site, f"pool {site}"), (f"pool {site}", "mlp")]
    for head in ("bins", "shape", "weight"):
        arrows += [("mlp", head), (head, "spectrum")]
    wires = [_arrow(boxes[start][:2], boxes[end][:2]) for start, end in arrows]
    look = {"showarrow": False, "bgcolor": "#dbeafe", "bordercolor": BLUE, "borderpad": 3}
    labels = [{"x": x, "y": y, "text": label, **look} for x, y, label in boxes.values()]
    frame = axis("", visible=False, range=[-1.1, 1.1]), axis("", visible=False, range=[7.5, -0.5])
    drawn = figure(wires, *frame, 400, annotations=labels, showlegend=False)
    names = {key: label for key, (_, _, label) in boxes.items()}
    table = pd.DataFrame([(names[a], names[b]) for a, b in arrows], columns=["from", "to"])
    return with_table(drawn, table)
