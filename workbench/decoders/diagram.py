"""The paper's decoder as boxes and wires."""

import pandas as pd
import plotly.graph_objects as go

from workbench.plotting.data import with_table
from workbench.plotting.theme import BLUE, GREY, axis, figure, line


def decoder_diagram(d_model: int, width: int, n_bins: int) -> go.Figure:
    """The filter-bank decoder, from the top down, with the sizes of the one that ships."""
    boxes = {
        "data": (0, 0, "one function, or M of them"),
        "pfn": (0, 1, "frozen PFN"),
        "h": (-0.55, 2, f"H: N × {d_model}"),
        "v": (0.55, 2, f"V: N × {d_model}"),
        "pool h": (-0.55, 3, f"attention<br>pooling: {width}"),
        "pool v": (0.55, 3, f"attention<br>pooling: {width}"),
        "mlp": (0, 4, f"MLP: {width}"),
        "bins": (-0.75, 5, f"{n_bins} bins:<br>peak or not"),
        "shape": (0, 5, "offset and<br>bandwidth"),
        "weight": (0.75, 5, "weight,<br>if M > 1"),
        "spectrum": (0, 6, "spectral mixture S(ω)"),
        "kernel": (0, 7, "kernel, scaled by α = ‖y‖² / tr K"),
    }
    arrows = [("data", "pfn"), ("spectrum", "kernel")]
    for site in "hv":
        arrows += [("pfn", site), (site, f"pool {site}"), (f"pool {site}", "mlp")]
    for head in ("bins", "shape", "weight"):
        arrows += [("mlp", head), (head, "spectrum")]
    wires = [
        line([boxes[a][0], boxes[b][0]], [boxes[a][1], boxes[b][1]], f"{a} to {b}", GREY, width=1.2)
        for a, b in arrows
    ]
    look = {"showarrow": False, "bgcolor": "#dbeafe", "bordercolor": BLUE, "borderpad": 3}
    labels = [{"x": x, "y": y, "text": label, **look} for x, y, label in boxes.values()]
    frame = axis("", visible=False, range=[-1.1, 1.1]), axis("", visible=False, range=[7.5, -0.5])
    drawn = figure(wires, *frame, 420, annotations=labels, showlegend=False)
    names = {key: label.replace("<br>", " ") for key, (_, _, label) in boxes.items()}
    table = pd.DataFrame([(names[a], names[b]) for a, b in arrows], columns=["from", "to"])
    return with_table(drawn, table)
