"""The tables of the findings, from the CSV files of their figures in `workbench figures`."""

import pandas as pd
from table_cells import grid, shipped, with_intervals, written

_CIRCUITS = {"Noise in dva": "noise-circuit", "Frequency in dva-spectral": "frequency-circuit"}


def _last(data: pd.DataFrame, column: str, *within: str) -> pd.DataFrame:
    return data[data[column] == data.groupby(list(within))[column].transform("max")]


def _effects(data: pd.DataFrame, row: pd.Series, column: pd.Series, corner: str) -> pd.DataFrame:
    cells = with_intervals(data, "effect", "low", "high")
    return grid(data.assign(row=row, column=column, cell=cells), corner)


def kernel_inference() -> pd.DataFrame:
    data = _last(shipped("findings/kernel-inference"), "layer", "panel")
    column = data["source"].map({"model": "", "twin": "twin, "}) + data["kernel"] + " kernel"
    return _effects(data.assign(effect=data["cosine"]), data["panel"], column, "Cosine")


def stream_edits() -> pd.DataFrame:
    data = shipped("findings/stream-edits").query("rows in ('all', 'tones', 'others')")
    return _effects(data, data["panel"] + ", rows: " + data["rows"], data["source"], "Donor")


def erasure() -> pd.DataFrame:
    data = shipped("findings/erasure").query("erased != 'nothing'")
    row = data["panel"] + ", after layer " + data["layer"].astype(str)
    return _effects(data, row, data["erased"], "Change of the mean, erasing")


def noise_route() -> pd.DataFrame:
    data = _last(shipped("findings/noise-route").dropna(subset="twin"), "layer", "panel")
    cells = data.melt("panel", ["effect", "twin", "random"], "column")
    cells = cells.assign(row=cells["panel"], cell=written(cells["value"], ".2f"))
    return grid(cells, "Last layer")


def faithfulness() -> pd.DataFrame:
    data = shipped("findings/faithfulness")
    sizes = {panel: len(shipped(f"findings/{name}")) for panel, name in _CIRCUITS.items()}
    data = data[data["size"] == data["panel"].map(sizes)]
    share = written(100 * data["share_of_edges"], ".0f")
    row = data["panel"] + ", " + data["size"].astype(str) + " edges (" + share + "%)"
    return _effects(data.assign(effect=data["faithfulness"]), row, data["source"], "Faithfulness")


TABLES = {
    "kernel-inference": kernel_inference,
    "stream-edits": stream_edits,
    "erasure": erasure,
    "noise-route": noise_route,
    "faithfulness": faithfulness,
}
FILES = [*TABLES, *_CIRCUITS.values()]
