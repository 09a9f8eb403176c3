"""The forecaster `dva-series`, on a real series that it never saw."""

import numpy as np
import plotly.graph_objects as go

from workbench.core.plotting.data import with_table
from workbench.dashboard.views.series import SeriesSpec, analyse
from workbench.paper.items import item
from workbench.paper.run import Run
from workbench.series import plots

_EXAMPLE = "elnino"
_STEPS = 12
_LEVEL = 0.95
_Y_NAME = "temperature (°C)"


@item("series-forecast", "A forecast by dva-series, and what it leans on")
def series_forecast(run: Run) -> go.Figure:
    """NOAA's monthly sea temperature off Peru. (a) Each of the last five years, forecast from the
    years before it, with its 95% band, beside seasonal naive. (b) How much muting one frequency
    changes the next year's forecast."""
    run.shipped_model("dva-series")
    found, _ = analyse(SeriesSpec(_EXAMPLE), run.progress)
    test = found.back_test(_STEPS, "pfn", _LEVEL)
    why = found.explain(_STEPS, method="pfn")
    frequencies = plots.frequencies_figure(why.frequencies, why.x_unit, _Y_NAME, joined=True)
    drawn_rows = why.frequencies[np.isfinite(why.frequencies["period"])]  # not the level's
    panels = {
        "(a) Back-test": plots.back_test_figure(test.table, "year", _Y_NAME),
        "(b) Frequencies": with_table(frequencies, drawn_rows),
    }
    return run.panels(panels)
