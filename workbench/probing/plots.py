"""Figures of probes, and of tables of their scores."""

from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go

from probes.scoring import Score
from workbench.core.plotting import theme
from workbench.core.plotting.data import stacked, with_note, with_table
from workbench.core.plotting.theme import (
    COLOURS,
    GREY,
    axis,
    dots,
    error_bars,
    figure,
    line,
    log_axis,
)
from workbench.probing.controls import CONTROLS_OF_SIGNALS, MODEL

_DEFAULT_LOWEST_R2 = -0.15
_MAX_NUMBERED_LAYERS = 8
_IN_HERTZ = ("frequency", "bandwidth", "f1", "f2", "f3")


def r2_axis(table: pd.DataFrame) -> dict[str, object]:
    """The same for most figures, and longer where a score would fall off it."""
    lowest = min(_DEFAULT_LOWEST_R2, 1.1 * table["r2"].min())
    return axis("test R²", range=[float(lowest), 1.05])


def _scores(table: pd.DataFrame) -> tuple[pd.Series, dict[str, object]]:
    """R² of numbers or AUC of classes, and their axis."""
    if "auc" not in table:
        return table["r2"], r2_axis(table)
    if "r2" not in table:
        return table["auc"], axis("test AUC", range=[0, 1.05])
    either = table["r2"].fillna(table["auc"])
    return either, r2_axis(table) | {"title": {"text": "test R², or AUC of classes"}}


def _interval(table: pd.DataFrame, scores: pd.Series) -> theme.Trace:
    """An experiment's table has only r2_low and r2_high."""
    ends = table[["low", "high"] if "low" in table else ["r2_low", "r2_high"]]
    return error_bars(scores, ends.iloc[:, 0], ends.iloc[:, 1])


def with_unit(target: str) -> str:
    name = theme.text(target)
    return f"{name} (Hz)" if target in _IN_HERTZ else name


def _predictions(score: Score, targets: Sequence[str]) -> pd.DataFrame:
    """A row for each target and held-out task."""
    columns = zip(targets, score.truth.T, score.predicted.T, strict=True)
    tables = {
        target: pd.DataFrame({"truth": truth, "predicted": predicted})
        for target, truth, predicted in columns
    }
    return stacked(tables, "target")


def scatter_figure(score: Score, targets: Sequence[str]) -> go.Figure:
    ends = [score.truth.min(), score.truth.max()]
    traces = [line(ends, ends, "perfect", GREY, "dash", width=1)]
    for i, target in enumerate(targets):
        name = f"{with_unit(target)}: R² {score.per_target[i, 0]:.3f}"
        traces.append(
            dots(score.truth[:, i], score.predicted[:, i], name, COLOURS[i % len(COLOURS)])
        )
    drawn = figure(traces, "true value", "the probe's prediction")
    return with_table(drawn, _predictions(score, targets))


def _with_shares(pairs: pd.DataFrame) -> pd.DataFrame:
    counts = pairs.value_counts(sort=False).reset_index()
    return counts.assign(share=counts["count"] / counts.groupby("truth")["count"].transform("sum"))


def confusion_figure(score: Score) -> go.Figure:
    table = pd.DataFrame({"truth": score.truth, "predicted": score.predicted})
    drawn = figure(
        [score.plot().data[0].to_plotly_json()],
        axis("the probe's class", type="category"),
        axis("true class", type="category", autorange="reversed"),
    )
    return with_table(drawn, _with_shares(table))


def target_figure(score: Score, targets: Sequence[str], index: int) -> go.Figure:
    """`scatter_figure` for one of the targets, with its own axes."""
    table = _predictions(score, targets)
    target = targets[index]
    own = table[table["target"] == target]
    name = with_unit(target)
    ends = [own.truth.min(), own.truth.max()]
    traces = [
        dots(own.truth, own.predicted, "held-out tasks", theme.BLUE, 3),
        line(ends, ends, "perfect", GREY, "dash", width=1),
    ]
    return with_table(figure(traces, f"true {name}", f"probe: {name}"), own)


def _score_lines(table: pd.DataFrame, along: str, x_axis: object) -> go.Figure:
    """The score along one column of a probe table, a line for each source."""
    traces = []
    sources = list(dict.fromkeys([MODEL, *CONTROLS_OF_SIGNALS, *table["source"]]))
    for source, own in table.groupby("source", sort=False):
        colour = COLOURS[sources.index(source) % len(COLOURS)]
        scores = _scores(own)[0]
        bars = _interval(own, scores)
        dash, width = ("solid", 3) if source == MODEL else ("dot", 1.5)
        style = {"mode": "lines+markers", "error_y": bars, "width": width}
        traces.append(line(own[along], scores, source, colour, dash, **style))
    return with_table(figure(traces, x_axis, _scores(table)[1]), table)


def layers_figure(table: pd.DataFrame) -> go.Figure:
    return _score_lines(table, "layer", axis("layer", dtick=1))


def efficiency_figure(table: pd.DataFrame) -> go.Figure:
    ticks = log_axis("training tasks", tickvals=table["n_train"].unique())
    return _score_lines(table, "n_train", ticks)


def score_bars_figure(table: pd.DataFrame, along: str, by: str) -> go.Figure:
    """Bars of the score at each value of `along`, one for each value of `by`."""
    traces = []
    for name, own in table.groupby(by, sort=False):
        scores = _scores(own)[0]
        labels = [theme.text(value) for value in own[along]]
        traces.append(theme.bars(labels, scores, theme.text(name), error_y=_interval(own, scores)))
    drawn = figure(traces, axis(along, type="category"), _scores(table)[1], showlegend=True)
    return with_table(drawn, table)


def probe_figure(table: pd.DataFrame) -> go.Figure:
    notes = " ".join(table.attrs.get("notes", ()))
    return with_note(score_bars_figure(table, "source", "target"), notes)


def _layer_grids(
    table: pd.DataFrame, values: pd.Series, title: str, axes: tuple[str, str]
) -> go.Figure:
    """A heat map for each source, of `layer` against `other_layer`."""
    cells: dict[str, list[theme.Trace]] = {}
    for source, own in table.assign(value=values).groupby("source", sort=False):
        grid = own.pivot(index="layer", columns="other_layer", values="value")
        shown: theme.Trace = (
            {"texttemplate": "%{z:.2f}"} if max(grid.shape) <= _MAX_NUMBERED_LAYERS else {}
        )
        cells[source] = [theme.heatmap(grid, title, zmin=0, zmax=1, showscale=not cells, **shown)]
    across, up = map(theme.text, axes)
    drawn = theme.panels(cells, len(cells), across, up, 320)
    drawn.update_xaxes(dtick=1).update_yaxes(dtick=1)
    return with_note(with_table(drawn, table), " ".join(table.attrs.get("notes", ())))


def similarity_figure(table: pd.DataFrame, name: str, other: str) -> go.Figure:
    axes = f"layer of {other}", f"layer of {name}"
    return _layer_grids(table, table["cka"], "linear CKA", axes)


def transfer_figure(table: pd.DataFrame) -> go.Figure:
    title = "test AUC" if "auc" in table else "test R²"
    return _layer_grids(table, _scores(table)[0], title, ("layer tested on", "layer trained on"))
