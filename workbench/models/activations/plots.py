"""The figure of collected activations."""

import pandas as pd
import plotly.graph_objects as go

import probes
from workbench.core.arrays import Array
from workbench.core.plotting.data import with_table
from workbench.core.plotting.layout import combine
from workbench.core.plotting.theme import BLUE, SEQUENTIAL, dots, figure, text

_WIDTH_PX, _PANEL_HEIGHT_PX = 800, 260


def principal_plane(features: Array, label: str, values: Array | None) -> go.Figure:
    points = probes.embed(features.reshape(len(features), -1), "pca")
    bar = {"title": {"text": text(label), "side": "right"}, "thickness": 12}
    marker = {} if values is None else {"colorscale": SEQUENTIAL, "colorbar": bar}
    colour = BLUE if values is None else values
    trace = dots(points[:, 0], points[:, 1], "tasks", colour, marker=marker, showlegend=False)
    table = pd.DataFrame({"pc1": points[:, 0], "pc2": points[:, 1], "label": values})
    return with_table(figure([trace], "principal component 1", "principal component 2"), table)


def principal_planes(arrays: dict[str, Array], labels: dict[str, Array]) -> go.Figure:
    label, values = next(iter(labels.items()), ("", None))
    planes = {text(site): principal_plane(array, label, values) for site, array in arrays.items()}
    return combine(planes, min(len(planes), 2), _WIDTH_PX, _PANEL_HEIGHT_PX)
