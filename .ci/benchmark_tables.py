"""The manual's tables of what `workbench bench NAME --part PART --out NAME-PART.csv` wrote."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from table_cells import grid, shipped

from workbench.paper.tables import interval, number

_UNSPACED_UNITS = ("%", "×")
_IMPLIED_UNITS = ("", "periods", "points of the gap", "nats")


@dataclass(frozen=True)
class Layout:
    files: str
    """Their stems, parted by spaces."""
    pattern: str = "(?P<row>.+)"
    """Picks measurements by name. Its groups `row` and, if it has one, `column` place each."""
    corner: str = "Measure"
    style: str = ".2g"
    has_intervals: bool = False

    def _cell(self, measurement: Any) -> str:
        value, unit = measurement.value, measurement.unit
        is_count = value % 1 == 0 and self.style == ".2g"
        written = number(value, ",.0f" if is_count else self.style)
        if self.has_intervals and pd.notna(measurement.low):
            written = interval((value, measurement.low, measurement.high), self.style)
        if unit in _IMPLIED_UNITS or not written:
            return written
        return written + unit if unit in _UNSPACED_UNITS else f"{written} {unit}"

    def __call__(self) -> pd.DataFrame:
        parts = [shipped(f"benchmarks/{stem}") for stem in self.files.split()]
        data = pd.concat(parts, ignore_index=True)
        data["unit"] = data["unit"].astype("string").fillna("")
        places = data["name"].str.extract(f"^{self.pattern}$").dropna(subset="row")
        if places.empty:
            raise ValueError(f"No measurement of {self.files} matches {self.pattern!r}.")
        if "column" not in places:
            places["column"] = "Result"
        cells = [self._cell(row) for row in data.loc[places.index].itertuples()]
        return grid(places.assign(cell=cells), self.corner)


_ROW_AND_COLUMN = "(?P<row>.+?): (?P<column>.+)"
_TEST = r"(?P<column>forecast|sparse), sm\d"
_CROWDED = "(?P<row>.+), (?:median|90th percentile) NLL: (?P<column>.+)"
_BOTH_TESTS = "decoders-forecast decoders-sparse"
_MAIN_DECODERS = "spectral|spectral on .+|Lomb-Scargle, refined|GPyTorch"
_FEATURES = "(?P<row>[^:]+): (?P<column>variance .+|NLL rise when .+|best R² for (?:{}))"
_TABLE_FILES = "tables-short tables-long"
_TABLE_METHOD = "(?P<row>.+ rows), (?!.+ on )(?P<column>.+)"

TABLES = {
    "accuracy": Layout("models-accuracy", r"(?P<row>.+), (?P<column>\d) peaks: mean MSE", "Peaks"),
    "inference": Layout(
        "models-inference",
        f"{_TEST}: (?!.+@30,)(?P<row>.+?)(?:, NLL gap closed)?",
        "Gap closed",
        ".0f",
    ),
    "long-contexts": Layout(
        "models-long-contexts",
        r"(?P<column>\d+ points), (?P<row>.+): 95% coverage",
        "Coverage",
        ".1f",
    ),
    "crowded-x": Layout("models-crowded-x", _CROWDED, "NLL", ".2f"),
    "crowded-decoding": Layout("models-crowded-decoding", _CROWDED, "NLL", ".2f"),
    "band-edits": Layout("models-band-edits", _ROW_AND_COLUMN, "Edit", ".3f"),
    "amplitudes": Layout("models-amplitudes", style=".2f"),
    "sweep-speed": Layout("sweep-speed sweep-memory"),
    "own-series": Layout("sweep-own-series", _ROW_AND_COLUMN, "Series", ".3g"),
    "patching": Layout(
        "interventions-patching interventions-seeds",
        r"(?P<column>dva|dva-paper|seed)(?: \d)?: (?:effect of )?"
        r"(?P<row>patching .+|(?:2|32) .+|correlation .+)",
        "Effect of",
        ".2f",
    ),
    "lens": Layout(
        "interventions-lenses", r"(?P<row>.+): lens .+, (?P<column>layer \d)", "MSE to the GP"
    ),
    "band-pass": Layout("interventions-lenses", "(?P<row>.+: band-pass .+)"),
    "planted-circuit": Layout("circuits-planted"),
    "edges": Layout(
        "circuits-edges circuits-hard-edges",
        r"(?P<row>.+), \d+ of \d+ edges patched: (?:correlation of )?(?P<column>.+)",
        "Correlation with exact patching",
    ),
    "maps": Layout("circuits-maps", _ROW_AND_COLUMN, "Model"),
    "features-dva": Layout(
        "features-shipped", "dva, " + _FEATURES.format("noise|frequency|distance|phase"), "dva"
    ),
    "features-spectral": Layout(
        "features-shipped",
        "dva-spectral, " + _FEATURES.format("noise|power|periodogram"),
        "dva-spectral",
    ),
    "planted-features": Layout("features-planted"),
    "gap-closed-by-others": Layout(
        _BOTH_TESTS,
        f"{_TEST}: (?!(?:{_MAIN_DECODERS}), NLL)(?P<row>.+), NLL gap closed",
        "Gap closed",
        ",.0f",
    ),
    "gap-closed": Layout(
        _BOTH_TESTS, f"{_TEST}: (?P<row>{_MAIN_DECODERS}), NLL gap closed", "Gap closed", ",.0f"
    ),
    "coverage": Layout(
        _BOTH_TESTS,
        f"{_TEST}: (?P<row>(?:spectral|density)(?:, refined)?), 95% coverage",
        "Coverage",
        ".1f",
    ),
    "worst": Layout(
        _BOTH_TESTS,
        f"{_TEST}: (?P<row>spectral|density|Lomb-Scargle, refined), NLL over .+",
        "Worst 1%",
        ".1f",
    ),
    "equal-time": Layout(
        "decoders-equal-time",
        r"sm(?P<column>\d): spectral's lead over (?P<row>.+(?:time|steps))",
        "Lead over, by peaks",
        ".1f",
        has_intervals=True,
    ),
    "realisations": Layout(
        "decoders-identifiability",
        r"(?P<row>.+), M = (?P<column>\d+): error in wasserstein",
        "Realisations",
        ".2f",
    ),
    "periods": Layout(
        "discovery-periods",
        r"(?P<row>discover|.+ alone|Lomb.+): (?P<column>found .+|reported .+)",
        "Method",
    ),
    "false-alarms": Layout("discovery-false-alarms"),
    "discovery-scaling": Layout(
        "discovery-scaling", "(?P<column>.+ rows): (?P<row>time|peak memory)"
    ),
    "competitions": Layout(
        "forecasts-competitions",
        "(?P<column>(?!AutoETS).+): (?P<row>MASE on .+)",
        "Over AutoETS's",
        ".2f",
        has_intervals=True,
    ),
    "competition-costs": Layout(
        "forecasts-competitions", "(?P<row>.+): (?P<column>coverage|CPU .+)", "Method", ".1f"
    ),
    "rivals": Layout(
        "forecasts-rivals",
        "(?P<row>.+): (?P<column>MASE over .+)",
        "Set",
        ".2f",
        has_intervals=True,
    ),
    "rivals-overall": Layout(
        "forecasts-rivals", "(?P<row>real sets): (?P<column>MASE over .+)", "", ".2f", True
    ),
    "competitions-overall": Layout(
        "forecasts-competitions",
        "(?!AutoETS)(?P<row>.+): (?P<column>.+ over AutoETS's)",
        "",
        ".2f",
        True,
    ),
    "rivals-coverage": Layout(
        "forecasts-rivals", "(?P<row>.+): (?P<column>coverage.*)", "Set", ".1f"
    ),
    "daily": Layout("forecasts-daily", "(?P<column>.+ histories): (?P<row>.+)"),
    "chronos-speed": Layout("chronos-speed", "(?P<row>.+): (?P<column>.+)", "Map"),
    "chronos-heads": Layout(
        "chronos-copying", "(?P<row>.+), (?P<column>copying over its null)", "Head", ".2f", True
    ),
    "chronos-ablation": Layout(
        "chronos-copying",
        "(?P<row>.+, .+): (?P<column>MSE intact|chosen|random heads)",
        "",
        ".2f",
        True,
    ),
    "chronos-hourly": Layout(
        "chronos-hourly",
        "without (?P<row>.+): (?P<column>chosen|random heads)",
        "Without",
        ".2f",
        True,
    ),
    "chronos-skipping": Layout(
        "chronos-hourly", "(?P<row>skipping): layer (?P<column>.+)", "Layer", ".1f"
    ),
    "chronos-rules": Layout(
        "chronos-behaviour chronos-hourly",
        "(?P<row>.+, (?:model|copying.+|.*seasonal.+)): (?P<column>loss|agreement|response)",
        "",
        ".2f",
    ),
    "chronos-lens": Layout(
        "chronos-behaviour", "(?P<row>.+): layer (?P<column>.+)", "Layer", ".2f"
    ),
    "chronos-tones": Layout(
        "chronos-behaviour", "(?P<row>.+): amplitude kept of (?P<column>.+)", "", ".2f", True
    ),
    "chronos-decoder": Layout(
        "chronos-decoder", "(?P<row>.+): (?P<column>.+)", "Gap closed", ".0f", True
    ),
    "decisions": Layout(
        "tables-decisions", "(?P<row>.+): (?P<column>agreement|response)", "Rule", ".2f", True
    ),
    "decisions-by-layer": Layout(
        "tables-decisions", "(?P<row>.+): layer (?P<column>.+)", "Layer", ".2f"
    ),
    "decisions-knockout": Layout(
        "tables-decisions", "(?P<row>blocking.+): (?P<column>loss .+)", "", ".2f", True
    ),
    "tables-large": Layout("tables-large", ".+ columns, (?P<row>.+): (?P<column>.+)", "Method"),
    "tables-rmse": Layout(
        _TABLE_FILES, f"{_TABLE_METHOD}: RMSE .+", "RMSE over the forest's", ".2f", True
    ),
    "tables-auc": Layout(
        _TABLE_FILES, f"{_TABLE_METHOD}: AUC less .+", "AUC less the forest's", ".3f", True
    ),
    "tables-log-loss": Layout(_TABLE_FILES, f"{_TABLE_METHOD}: mean log loss", "Log loss", ".3f"),
    "tables-coverage": Layout(_TABLE_FILES, f"{_TABLE_METHOD}: inside .+", "Coverage", ".1f"),
    "tables-time": Layout(_TABLE_FILES, f"{_TABLE_METHOD}: fit and .+", "Median time"),
    "tables-kernels": Layout("tables-kernels", "(?P<row>.+): (?P<column>me.+)", "Kernel", ".2f"),
    "tables-kernels-against-fit": Layout(
        "tables-kernels", "(?P<row>.+): (?P<column>.+ the fit's)", "Kernel", ".2f", True
    ),
    "explanations": Layout(
        "tables-explanations",
        "(?P<row>.+): (?P<column>CPU .+|deletion area)",
        "Method",
        ".2g",
        True,
    ),
    "explanations-paired": Layout(
        "tables-explanations", "(?P<row>.+): (?P<column>its .+|explain's .+)", "Method", ".3g", True
    ),
    "row-explanations": Layout(
        "tables-row-explanations", "(?P<row>all .+): (?P<column>correlation .+)", "", ".2f", True
    ),
    "batched-decoding": Layout(
        "speed-batched-decoding", "(?P<column>.+), (?P<row>.+): over GPyTorch", "Over GPyTorch"
    ),
    "one-series": Layout("decoders-speed", "(?P<row>GPyTorch fit|.+: speed-up .+)"),
    "threads": Layout(
        "speed-threads",
        "(?P<row>worst call): (?P<column>.+), default over that",
        "Over one thread",
        ".2f",
    ),
    "long-series": Layout("speed-long-series", "(?P<row>[^,]+), (?P<column>.+ points)", "Time"),
    "hooks": Layout("speed-hooks", "(?P<row>.+): (?P<column>.+), over plain", "Time", ".2f"),
    "matrix-share": Layout("speed-matrix-share"),
    "inspect": Layout("speed-inspect", corner="workbench inspect"),
    "start-up": Layout("speed-start-up"),
    "sliders": Layout("dashboard-all", "(?P<row>.+): (?P<column>.+), 95th percentile", "Slider"),
    "pages": Layout("dashboard-all", "(?P<column>.+): (?P<row>first screen drawn)"),
    "server": Layout(
        "dashboard-all dashboard-large-uploads", "(?P<row>.+ uploads): (?P<column>size.+|growth)"
    ),
}
