"""A discovery in words and a table. The terminal needs no more, and so loads no Plotly."""

import pandas as pd

from workbench.reading.columns import Dataset
from workbench.series.result import Discovery
from workbench.series.wording import percent


def describe_input(data: Dataset, found: Discovery) -> str:
    return describe_rows(data, found.rows_used)


def describe_columns(data: Dataset) -> str:
    x, y = (", ".join(map(repr, names)) for names in (data.x_names, data.y_names))
    return f"x = {x} and y = {y}"


def describe_rows(data: Dataset, rows_used: int) -> str:
    group = "" if data.group is None else f"Group {data.group!r}: "
    return f"{group}Used {rows_used:,} rows, with {describe_columns(data)}."


def named_realisations(table: pd.DataFrame, data: Dataset) -> pd.DataFrame:
    """With the name of its y column in place of each realisation's number."""
    if "realisation" not in table:
        return table
    return table.assign(realisation=[data.y_names[number] for number in table["realisation"]])


def periods_table(found: Discovery, data: Dataset) -> pd.DataFrame:
    """As text, rounded for reading."""
    unit = found.x_unit
    rows = [
        {
            **({"input": data.x_names[peak.input]} if found.fit is None else {}),
            f"period ({unit})": f"{peak.period:.6g}",
            "±": f"{peak.period_std:.2g}",
            "bandwidth": f"{peak.bandwidth:.2g}",
            "weight": percent(peak.weight),
            "evidence": f"{peak.evidence:.0f}",
            "source": peak.source,
            "harmonic of": f"{peak.harmonic_of:.6g}" if peak.harmonic_of else "",
        }
        for peak in found.periods
    ]
    return pd.DataFrame(rows)


def table_legend(found: Discovery) -> str:
    return (
        f"Bandwidth is a peak's half-width in cycles per unit of x ({found.x_unit}), weight its "
        "share of the variance, and evidence its gain in log likelihood."
    )
