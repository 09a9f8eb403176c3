"""What a column is for, by its heading and its values: time, a label, or a measurement."""

import re

import numpy as np

from workbench.core.arrays import Array
from workbench.reading.table import Column, Table

TOTAL = re.compile(r"(grand |sub-?)?totals?\b.*|sum(me)?|(ins)?gesamt|totale|totaal|合計", re.I)
"""The label of a row that adds up others."""
_TIME_WORD = re.compile(
    r"time\w*|date\w*|\w+date|ds|dt|ts|years?|yr|yyyy\w*|dec(imal)?(year|yr)|month|week|days?|doy|"
    r"year(month|week)|hours?|minutes?|seconds?|secs?|[bhmr]?jd\w*|epoch|unix\w*|utc|elapsed|"
    r"created|updated|datum|zeit|jahr|monat|fecha|año|mes|mois|année|anno|mese|jaar|maand"
)
_BARE_X = re.compile(r"[xt](\W.*)?", re.IGNORECASE)
_IDENTIFIER_WORD = re.compile(r"ids?|uu?id|code|key|rownames|serial")
_MAYBE_COUNTER_WORD = re.compile(r"\w*id|index|idx|row|no|nr|num|number|n|seq|record|unnamed")
_SERIES_WORD = re.compile(
    r"(pass)?band|filter\w*|fid|series|sensor|channel|device|meter|instrument|station|site|shop|"
    r"store|branch|region|country|entity|ticker|symbol|product|sku|variable|parameter|element"
)
_ASIDE_WORD = re.compile(
    r"\w*(err|error|flag)s?|sigma|std|stdev|sd|unc|uncertainty|quality|qc|status|"
    r"lat|latitude|lon|lng|longitude|elevation"
)
_Y_NAME = re.compile(r"y|(obs_)?values?|target", re.IGNORECASE)
_MOSTLY = 0.9
"""Not all, since a table of several series starts afresh for each."""
_LONG_NUMBER = 1e6


def words(heading: str) -> list[str]:
    """In lower case, without a unit in brackets: "stationId (WMO)" gives station and id."""
    plain = re.sub(r"[(\[].*", "", heading) or heading
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain).lower())


def is_headed(heading: str, pattern: str) -> bool:
    """Whether the pattern matches all its words, with spaces between them."""
    return bool(re.fullmatch(pattern, " ".join(words(heading))))


def is_time_heading(heading: str) -> bool:
    return bool(_BARE_X.fullmatch(heading)) or any(map(_TIME_WORD.fullmatch, words(heading)))


def is_y_heading(heading: str) -> bool:
    return bool(_Y_NAME.fullmatch(heading))


def is_aside_heading(heading: str) -> bool:
    """Whether it says how or where something else was measured."""
    return any(map(_ASIDE_WORD.fullmatch, words(heading)))


def is_identifier_heading(heading: str) -> bool:
    return any(map(_IDENTIFIER_WORD.fullmatch, words(heading)[-1:]))


def is_series_heading(heading: str) -> bool:
    """Such as "shop", "sensor id" or "station name"."""
    own = [word for word in words(heading) if word not in ("name", "id", "code", "no", "number")]
    return any(map(_SERIES_WORD.fullmatch, own[-1:]))


def is_label_heading(heading: str) -> bool:
    """Whether it could be a counter's or an identifier's; "#" has no words at all."""
    could_count = all(map(_MAYBE_COUNTER_WORD.fullmatch, words(heading)[-1:]))
    return could_count or is_identifier_heading(heading)


def _steps(values: Array) -> Array:
    return np.diff(values[np.isfinite(values)])


def are_whole(values: Array) -> bool:
    return not (values[np.isfinite(values)] % 1).any()


def rises(values: Array) -> bool:
    """Whether they run one way, up or down."""
    steps = _steps(values)
    moves = np.sign(steps[steps != 0])
    return bool(len(moves)) and max((moves > 0).mean(), (moves < 0).mean()) > _MOSTLY


def is_counter(values: Array) -> bool:
    steps = _steps(values)
    if len(steps) < 2 or not are_whole(values):
        return False
    return max((steps == 1).mean(), (steps == -1).mean()) > _MOSTLY


def is_label(column: Column, table: Table) -> bool:
    """Whether a column of numbers counts or identifies rows, and so measures nothing."""
    values = column.head
    if is_y_heading(column.name) or not are_whole(values):
        return False
    if is_counter(values) or is_identifier_heading(column.name):
        return True
    if not len(steps := _steps(values)):
        return False
    runs_one_way = bool((steps >= 0).all() or (steps <= 0).all())
    is_long = np.nanmin(values) > _LONG_NUMBER and np.nanmax(values) < 10 * np.nanmin(values)
    if not column.is_named:
        return runs_one_way and (table.has_header or is_long)
    return is_label_heading(column.name) and (runs_one_way or is_long)
