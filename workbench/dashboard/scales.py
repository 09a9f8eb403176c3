"""One scale for two figures that are compared, so that equal values look equal."""

from collections import defaultdict
from typing import Any

import numpy as np

from workbench.core.arrays import Array
from workbench.core.plotting.theme import Sketch, Trace, padded_range


def _colour_range(trace: Trace) -> tuple[float, float]:
    if "zmin" in trace and "zmax" in trace:
        return trace["zmin"], trace["zmax"]
    values = np.nan_to_num(np.asarray(trace["z"], dtype=float))
    if trace.get("zmid") == 0:
        return -np.abs(values).max(), np.abs(values).max()
    return values.min(), values.max()


def _share_colours(traces: tuple[Trace, ...]) -> None:
    if all(trace.get("type") == "heatmap" for trace in traces):
        lows, highs = zip(*map(_colour_range, traces), strict=True)
        for trace in traces:
            trace.update(zmin=float(min(lows)), zmax=float(max(highs)))


def _key(axis: str) -> str:
    """The layout's "yaxis2" is a trace's "y2"."""
    return f"{axis[0]}axis{axis[1:]}"


def _value_axes(figure: Sketch) -> dict[str, list[Trace]]:
    """The traces of each axis that shows values. An axis that follows another counts as that."""
    found = defaultdict(list)
    for trace in figure["data"]:
        letter = "x" if trace.get("orientation") == "h" else "y"
        axis = trace.get(f"{letter}axis", letter)
        found[figure["layout"].get(_key(axis), {}).get("matches") or axis].append(trace)
    return found


def _reached(trace: Trace, letter: str) -> Array:
    """Its values, the ends of its intervals, and a bar's foot. Raises unless they are numbers."""
    values, errors = np.asarray(trace[letter], dtype=float), trace.get(f"error_{letter}", {})
    above = np.asarray(errors.get("array", 0), dtype=float)
    below = np.asarray(errors.get("arrayminus", above), dtype=float)
    foot = [0] if trace.get("type") == "bar" else []
    return np.concatenate([values, values + above, values - below, foot])


def _range(figure: Sketch, axis: str, traces: list[Trace]) -> list[float] | None:
    """None unless the axis is of numbers that ascend, each drawn at its own height."""
    layout = figure["layout"]
    look = layout.get(_key(axis), {})
    if "range" in look:
        low, high = look["range"]
        return [low, high] if None not in (low, high) and low < high else None
    is_plain = look.get("type", "linear") in ("linear", "log") and "autorange" not in look
    is_stacked = layout.get("barmode") in ("stack", "relative")
    kinds = {trace.get("type", "scatter") for trace in traces}
    if not is_plain or is_stacked or not kinds <= {"scatter", "scattergl", "bar"}:
        return None
    shapes = [own for own in layout.get("shapes", ()) if own.get(f"{axis[0]}ref") == axis]
    marks = [own[f"{axis[0]}{end}"] for own in shapes for end in (0, 1)]
    try:
        values = np.concatenate([marks, *(_reached(trace, axis[0]) for trace in traces)])
    except (KeyError, TypeError, ValueError):
        return None
    if look.get("type") == "log":
        values = np.log10(values[values > 0])
    elif look.get("rangemode") == "tozero":
        values = np.append(values, 0)
    values = values[np.isfinite(values)]
    return padded_range(values) if values.size else None


def _share_axis(figures: list[Sketch], axis: str, traces: list[list[Trace]]) -> None:
    looks: list[dict[str, Any]] = [figure["layout"].get(_key(axis), {}) for figure in figures]
    measures = [(look.get("title"), look.get("type")) for look in looks]
    ranges = [_range(figure, axis, own) for figure, own in zip(figures, traces, strict=True)]
    if not all(ranges) or any(measure != measures[0] for measure in measures):
        return
    ends = [float(end) for own in ranges if own for end in own]
    if min(ends) < max(ends):
        for figure, look in zip(figures, looks, strict=True):
            figure["layout"][_key(axis)] = look | {"range": [min(ends), max(ends)]}


def share_scales(figures: list[Sketch]) -> None:
    """The colours of matching maps, and the axes of values that have the same title."""
    for traces in zip(*(figure["data"] for figure in figures), strict=False):
        _share_colours(traces)
    axes = list(map(_value_axes, figures))
    for axis in axes[0]:
        if all(axis in own for own in axes):
            _share_axis(figures, axis, [own[axis] for own in axes])
